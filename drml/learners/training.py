"""Step 4: alternate between solving on the quotient manifold and mining new pairs."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from .._utils import Array, Function
from .._utils.autodiff import call_term, compute_gradient, multiply
from .._utils.linalg import compute_polar, compute_squared_norms
from .._utils.operator import DataOperator
from ..core import Burg, Logistic, Pairs, Problem
from ..optimize import Monitor, Status, make_default_optimizer, report_progress
from .config import BURG_WEIGHT, PAIR_LOSS, PRIOR_SAMPLE_COUNT, Config, Options
from .initialization import Initialization, embed_rows
from .output import make_metric
from .preprocessing import Features
from .supervision import Supervision


@dataclass
class RoundLoss:
    """The sum of each loss on its pair set, at d + offset. The sets use the user's row indices."""

    losses: list[Function]
    pair_sets: list[Pairs]
    offset: Array  # the squared distance in the components that stay fixed
    threshold: float

    def __call__(self, d: Array, _: Pairs) -> Any:
        return sum(self._map_losses(call_term, d))

    def gradient(self, d: Array, _: Pairs) -> Array:
        return np.concatenate(self._map_losses(compute_gradient, d))

    def _map_losses(self, function: Function, d: Array) -> list[Any]:
        d = d + self.offset
        count = len(self.pair_sets[0])
        return list(map(function, self.losses, (d[:count], d[count:]), self.pair_sets))


@dataclass
class Trainer:
    """Optimizes the leading columns of the factor. `monitors` records one run for each round."""

    features: Features
    supervision: Supervision
    initialization: Initialization
    config: Config
    options: Options
    trust: float

    def __post_init__(self) -> None:
        X, _, factor, self.pairs, *_ = self.initialization
        self.optimizer = self.options.optimizer or make_default_optimizer()
        self.monitors: list[Monitor] = []
        self._initial_factor, self._fixed_factor = np.hsplit(factor, [self.config.optimized_count])
        self._fixed_scores = (
            X.matmat(self._fixed_factor)
            if self._fixed_factor.size
            else np.empty((X.shape[0], 0), X.dtype)
        )
        self.regularizer = Burg() if self.options.regularizer is None else self.options.regularizer
        if isinstance(self.regularizer, Burg):
            sample_count = max(self.supervision.effective_size, PRIOR_SAMPLE_COUNT)
            weight = BURG_WEIGHT + self.config.burg_sample_weight / sample_count
            total_weight = self.pairs.pair_sets[0].weight.sum()
            self.regularizer = self.regularizer.with_defaults(weight * total_weight, 1)

    @property
    def iterations(self) -> int:
        return sum(monitor.iterations for monitor in self.monitors)

    def get_factor(self) -> Array:
        """Return the factor at the last accepted step."""
        if not self.monitors:
            return self.initialization.factor
        W, M = self.monitors[-1].point
        solution = W @ np.linalg.cholesky(M)
        # Align the factors by Procrustes, so that shrinkage can average them.
        rotation = compute_polar(solution.T @ self._initial_factor)[0]
        return np.hstack([solution @ rotation, self._fixed_factor])

    def run(self) -> tuple[Status, str]:
        config, criteria = self.config, self.options.criteria
        iteration_limit = np.inf if criteria.max_iterations is None else criteria.max_iterations
        with report_progress(self.options.progress) as update_progress:
            for round_number in range(1, config.round_count + 1):
                step_count = min(config.step_count, iteration_limit - self.iterations)
                status, reason = self._run_round(step_count, update_progress)
                is_stalled = status is Status.NO_PROGRESS and round_number == 1
                if is_stalled or status in (Status.CALLBACK, Status.MAX_TIME):
                    return status, reason
                is_truncated = step_count < config.step_count and status is not Status.CONVERGED
                is_unfinished = is_truncated or round_number < config.round_count
                if is_unfinished and self.iterations >= iteration_limit:
                    return Status.MAX_ITERATIONS, "max_iterations was reached"
        if criteria.tol is None or status is Status.CONVERGED:
            return Status.CONVERGED, "the planned rounds are complete"
        return Status.STOPPED, "the planned rounds are complete, but the last did not meet tol"

    def _run_round(self, step_count: Any, update_progress: Function) -> tuple[Status, str]:
        factor = self.get_factor()
        if self.monitors:
            embed = partial(embed_rows, self.initialization.X, factor, self.features)
            self.pairs = self.supervision.mine_pairs(embed, self.config, self.pairs)
            self.monitors[-1].problem = None  # release its caches
        initial_factor = factor[:, : self.config.optimized_count]
        problem = self._make_problem(initial_factor)
        criteria = replace(
            self.options.criteria,
            tol=self.config.tol,
            max_iterations=None if step_count == np.inf else step_count,
            callback=None if self.options.criteria.callback is None else self._run_callback,
        )
        W, H = compute_polar(initial_factor)
        self.monitors.append(Monitor(problem, (W, H @ H), criteria, update_progress))
        self._initial_factor = initial_factor
        return self.monitors[-1].run(self.optimizer)

    def _make_problem(self, initial_factor: Array) -> Problem:
        X, fixed_scores = self.initialization.X, self._fixed_scores
        if self.features.center is not None:
            # On rows of equal norm, the squared distance is proportional to 1 − cosine.
            squares = compute_squared_norms(X.matmat(initial_factor))
            squares = (squares + compute_squared_norms(fixed_scores)).clip(1e-12)
            row_scales = np.sqrt(squares.mean() / squares)[:, None]
            fixed_scores = row_scales * fixed_scores
            X = DataOperator(DataOperator(sparse.diags_array(row_scales[:, 0], format="csr")) @ X)
        pair_sets, index = self.pairs
        pairs = Pairs(X, index.clip(0), self.pairs.similar, self.pairs.weight)
        distance = self.initialization.distance
        offset = distance * (index[:, 0] < 0)  # a pair with a dropped row has a constant distance
        if fixed_scores.size:
            offset = offset + pairs.graph.compute_products(fixed_scores)
        sampled_loss = Logistic(PAIR_LOSS.beta * PAIR_LOSS.threshold / distance, distance)
        return Problem(
            pairs,
            initial_factor.shape[1],
            RoundLoss([self.config.loss, sampled_loss], pair_sets, offset, distance),
            self.regularizer,
            penalty=None if self.options.penalty is None else self._evaluate_penalty,
        )

    def _evaluate_penalty(self, L: Array) -> Any:
        factor = multiply(self.initialization.to_features, anp.hstack([L.T, self._fixed_factor]))
        factor = multiply(aslinearoperator(self.features.selection_matrix), factor)
        return call_term(self.options.penalty, factor.T)

    def _run_callback(self, point: Any, cost: float) -> Any:
        metric = make_metric(self.features, self.initialization, self.get_factor(), self.trust)
        return self.options.criteria.callback((metric.W, metric.M), cost)  # type: ignore[misc]
