"""Run a pymanopt optimizer on a problem, and report."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymanopt
from pymanopt.optimizers import ConjugateGradient
from pymanopt.optimizers.optimizer import Optimizer

from .._utils import Function
from .._utils.manifolds import get_manifold
from .._utils.validation import check_instance
from ..core.points import locate_metric, resolve_initial_point
from ..metric import Metric
from .line_search import ParabolicLineSearcher
from .monitor import Monitor
from .result import History, Result, Status, run_interruptibly
from .stopping import StoppingCriteria, report_progress


def solve(
    problem: pymanopt.Problem,
    optimizer: Optimizer | None = None,
    initial_point: Any = None,
    *,
    tol: float | None = None,
    max_iterations: int | None = None,
    max_time: float | None = None,
    callback: Function | None = None,
    progress: bool = False,
) -> Result:
    """Minimize a problem's cost.

    Parameters
    ----------
    problem : pymanopt.Problem
        A `Problem`, or any other, on any manifold. Its ``initial_point`` and ``settings`` are used
        if it has them.
    optimizer : pymanopt optimizer, optional
        Runs as configured, with its own limits and output. By default, silent conjugate gradients.
    initial_point : Result, Metric or point of the manifold, optional
        By default the problem's ``initial_point``, or else a random point. Nelder–Mead and
        particle swarm start from points scattered around it.
    tol : float, optional
        Stop when the mean decrease of the cost over the last tenth of the steps, and at least
        three, is below this fraction of both the cost and its total decrease. By default 1e-6, or
        no such test if an optimizer is given.
    max_iterations : int, optional
        Maximum steps of a gradient solver. By default 1,000, or the optimizer's own limit.
    max_time : float, optional
        Seconds; checked before each evaluation.
    callback : callable, optional
        ``callback(point, cost)`` is called after each accepted step, or at each new best point of
        a derivative-free solver. The run stops if it returns true.
    progress : bool
        Show a progress bar with the cost. Requires the extra ``progress``.

    Returns
    -------
    Result

    Raises
    ------
    Interrupted
        On Ctrl-C, with the best result so far.

    Examples
    --------
    >>> X, y = drml.datasets.load_digits()
    >>> result = drml.solve(drml.Problem(drml.Pairs.sample(X, y, 1000), 2), tol=1e-3)
    >>> result.converged, result.metric
    (True, Metric(n_features=64, n_components=2))
    """
    if optimizer is None:
        optimizer = make_default_optimizer()
        tol = 1e-6 if tol is None else tol
        max_iterations = 1000 if max_iterations is None else max_iterations
    check_instance("optimizer", optimizer, Optimizer)
    criteria = StoppingCriteria(tol, max_iterations, max_time, callback)
    location = locate_metric(get_manifold(problem))
    initial_point = resolve_initial_point(problem, location, initial_point)

    def make_result(status: Status, reason: str) -> Result:
        point = monitor.point
        metric: Any = None
        settings: dict[str, Any] = {"optimizer": str(optimizer)}
        if location is not None:
            operator = getattr(problem, "operator", None)
            W, M = location.get(point)
            metric = Metric(W, M, getattr(operator, "feature_names", None))
            metric = metric if operator is None else metric.ordered(operator)
            point = location.replace(point, (metric.W, metric.M))
            settings["n_components"] = len(M)
        return Result(
            metric,
            point,
            monitor.value,
            status,
            reason,
            monitor.iterations,
            criteria.elapsed,
            History(*np.reshape(monitor.records, (-1, 3)).T),
            settings | getattr(problem, "settings", {}),
        )

    max_step_size = np.inf if location is None else 1.0  # other manifolds have no unit of length
    with report_progress(progress) as update_progress:
        monitor = Monitor(problem, initial_point, criteria, update_progress)
        return run_interruptibly(lambda: monitor.run(optimizer, max_step_size), make_result)


def make_default_optimizer() -> ConjugateGradient:
    """Disable pymanopt's absolute limits, because `Monitor` applies relative ones."""
    return ConjugateGradient(
        "PolakRibiere",
        line_searcher=ParabolicLineSearcher(),
        min_gradient_norm=0,
        max_iterations=np.inf,
        max_time=np.inf,
        verbosity=0,
    )
