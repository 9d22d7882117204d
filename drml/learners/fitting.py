"""A fit: preprocess, select hyperparameters, initialize, train and shrink (docs/learning.md)."""

import numpy as np

from ..metric import Metric
from ..optimize import History, Result, Status, run_interruptibly
from .config import Options, resolve_config
from .initialization import initialize
from .model_selection import select_hyperparameters
from .output import compute_trust, make_metric
from .preprocessing import select_features
from .supervision import Supervision
from .training import Trainer


def fit_metric(supervision: Supervision, options: Options) -> Result:
    features = select_features(supervision, options)
    config = resolve_config(supervision.config, options, features)
    scaling, ridge, validation_error = select_hyperparameters(features, supervision)
    initialization = initialize(features, supervision, config, scaling, ridge)
    error_count = supervision.effective_size * validation_error
    trust = compute_trust(features, initialization, config, error_count)
    trainer = Trainer(features, supervision, initialization, config, options, trust)

    def make_result(status: Status, reason: str) -> Result:
        if not trainer.monitors:  # interrupted before the first evaluation
            raise KeyboardInterrupt
        if features.initial_map is None or trainer.iterations:
            metric = make_metric(features, initialization, trainer.get_factor(), trust)
        else:
            metric = Metric.from_components(
                features.initial_map, features.names, centre=features.center
            )
            metric = metric.ordered(supervision.operator)
        records = [record for monitor in trainer.monitors for record in monitor.records]
        settings = {
            "n_components": features.n_components,
            "loss": config.loss,
            "regularizer": trainer.regularizer,
            **({} if options.penalty is None else {"penalty": options.penalty}),
            **supervision.settings,
            "columns": scaling,
            "ridge": float(f"{ridge:.2g}"),
            "trust": round(trust, 2),
            "optimizer": str(trainer.optimizer),
            "pairs": len(trainer.pairs.local_index),
            "rounds": len(trainer.monitors),
        }
        return Result(
            metric,
            (metric.W, metric.M),
            trainer.monitors[-1].value,
            status,
            reason,
            trainer.iterations,
            options.criteria.elapsed,
            History(*np.reshape(records, (-1, 3)).T),
            settings,
        )

    return run_interruptibly(trainer.run, make_result)
