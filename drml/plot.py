"""Plots. Each function draws on the given `Axes`, or on a new one, and returns it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ._utils import ArrayLike, Matrix
from ._utils.operator import as_operator
from ._utils.targets import read_target
from ._utils.validation import check_instance, check_integer, require_extra
from .core import Check, Pairs
from .metric import Metric, Ranks
from .optimize import Result

with require_extra("plot"):
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator, PercentFormatter

__all__ = ["convergence", "distances", "embedding", "importances", "recall", "spectrum", "taylor"]


def convergence(
    results: Mapping[str, Result],
    against: Literal["iterations", "time"] = "iterations",
    ax: Axes | None = None,
) -> Axes:
    """Plot each run's cost above the lowest cost of all runs.

    Parameters
    ----------
    results : dict of name to Result
        Runs of gradient solvers on one cost.
    against : {"iterations", "time"}
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if against not in ("iterations", "time"):
        raise ValueError(f"against must be 'iterations' or 'time', got {against!r}.")
    if not isinstance(results, Mapping) or not all(len(r.history.cost) for r in results.values()):
        raise ValueError("results must be a dict of names to results of gradient solvers.")
    label = "seconds" if against == "time" else against
    ax = _prepare_axes(ax, xlabel=label, ylabel="cost above the lowest", yscale="log")
    lowest = min(result.cost for result in results.values())
    for result in results.values():
        cost, _, time = result.history
        excess = np.where(cost > lowest, cost - lowest, np.nan)
        ax.plot(time if against == "time" else np.arange(len(cost)), excess)
    _add_legend(ax, ax.lines[-len(results) :], results)
    return ax


def taylor(check: Check, ax: Axes | None = None) -> Axes:
    """Plot a check's Taylor error against the step, beside a line of the expected slope.

    Parameters
    ----------
    check : Check
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    title = f"{check.name} check {'passed' if check.passed else 'failed'}"
    ax = _prepare_axes(
        ax, xlabel="step", ylabel="Taylor error", xscale="log", yscale="log", title=title
    )
    steps, errors = check.steps, np.where(check.errors > 0, check.errors, np.nan)
    ax.plot(steps, errors, "o-", markersize=4, label=f"measured: slope {check.slope:.2f}")
    ax.set_ylim(ax.get_ylim())  # the expected line falls far below rounding
    expected = errors[-2] * (steps / steps[-2]) ** check.expected_slope
    ax.plot(steps, expected, "--", color="grey", label=f"expected: slope {check.expected_slope}")
    ax.legend()
    return ax


def embedding(
    metric: Metric,
    X: Matrix,
    y: ArrayLike = None,
    ax: Axes | None = None,
    *,
    target: Literal["auto", "classes", "continuous"] = "auto",
) -> Axes:
    """Plot the rows in the first two components.

    Parameters
    ----------
    metric : Metric
    X : array of shape (N, n)
    y : array of shape (N,), optional
        Colors the rows: classes get a legend, and a continuous target gets a color bar.
    ax : Axes, optional
    target : {"auto", "classes", "continuous"}
        The type of y, as in `drml.learn`.

    Returns
    -------
    Axes
    """
    if len(check_instance("metric", metric, Metric).M) < 2:
        raise ValueError("embedding needs a metric with at least two components.")
    if target not in ("auto", "classes", "continuous"):
        raise ValueError(f"target must be 'auto', 'classes' or 'continuous', got {target!r}.")
    operator = as_operator(X)
    first, second = metric.transform(operator)[:, :2].T
    ax = _prepare_axes(ax, xlabel="component 1", ylabel="component 2")
    names, codes = [""], np.zeros(len(first), int)
    if y is not None:
        kind, _, codes, names = read_target(y, operator, target, None)
        if kind == "labels" or codes.size > len(first):
            raise ValueError("y must have one class label or one number for each row.")
        if kind == "continuous":
            points = ax.scatter(first, second, c=codes.ravel(), s=8)
            ax.figure.colorbar(points, ax=ax).set_label(getattr(y, "name", ""), parse_math=False)
            return ax
    order = sorted(range(len(names)), key=lambda code: _make_sort_key(names[code]))
    cmap = plt.get_cmap("tab10" if len(names) <= 10 else "tab20")
    colors = np.argsort(order)[codes] % cmap.N
    points = ax.scatter(first, second, c=colors, cmap=cmap, vmin=0, vmax=cmap.N, s=8)
    if 1 < len(names) <= cmap.N:
        handles = points.legend_elements(num=list(range(len(names))))[0]
        labels = [names[code] for code in order]
        _add_legend(ax, handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def spectrum(metric: Metric, ax: Axes | None = None) -> Axes:
    """Plot each component's variance on the training rows. A flat tail suggests a smaller p.

    Parameters
    ----------
    metric : Metric
        If it has no ``variances``, the eigenvalues of M are drawn instead.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    values, name = check_instance("metric", metric, Metric).variances, "variance"
    if values is None:
        values, name = np.sum(metric.components**2, axis=1), "eigenvalue of M"
    ax = _prepare_axes(ax, xlabel="component", ylabel=name, yscale="log")
    ax.plot(1 + np.arange(len(values)), values, "o-")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def importances(metric: Metric, top: int = 20, ax: Axes | None = None) -> Axes:
    """Plot the largest feature importances of a fitted metric.

    Parameters
    ----------
    metric : Metric
    top : int
        The number of features to show.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    values = check_instance("metric", metric, Metric).feature_importances
    if values is None:
        raise ValueError("metric.feature_importances is None; call metric.ordered(X) first.")
    shown = np.argsort(-values, kind="stable")[: check_integer("top", top, 1)][::-1]
    names = [metric.feature_names[i] if metric.feature_names else str(i) for i in shown]
    ax = _prepare_axes(ax, xlabel="importance", ylabel="feature")
    ax.barh(np.arange(len(shown)), values[shown], tick_label=names)
    plt.setp(ax.get_yticklabels(), parse_math=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def recall(results: Mapping[str, Ranks], k: int = 100, ax: Axes | None = None) -> Axes:
    """Plot recall at k against k: the CMC curves of several searches.

    Parameters
    ----------
    results : dict of name to Ranks
        From `drml.rank_matches`.
    k : int
        The largest k.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not isinstance(results, Mapping) or not all(isinstance(r, Ranks) for r in results.values()):
        raise TypeError("results must be a dict of names to results of drml.rank_matches.")
    cutoffs = range(1, 1 + check_integer("k", k, 1))
    ax = _prepare_axes(ax, xlabel="results shown, k", ylabel="recall at k", xscale="log")
    for ranks in results.values():
        ax.plot(cutoffs, [ranks.recall(cutoff) for cutoff in cutoffs])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(ax, ax.lines[-len(results) :], results)
    return ax


def distances(
    metric: Metric, pairs: Pairs, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot histograms of the similar and the dissimilar pairs' distances.

    Parameters
    ----------
    metric : Metric
    pairs : Pairs
    threshold : float, optional
        A distance to mark: ``PairDRML.threshold_``, or the square root of `Logistic`'s.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    ax = _prepare_axes(ax, xlabel="distance", ylabel="density")
    values = check_instance("metric", metric, Metric).within(pairs)
    bins = np.histogram_bin_edges(values, 50).tolist()
    for name, kind in {"similar": pairs.similar, "dissimilar": ~pairs.similar}.items():
        if (mask := kind & (pairs.weight > 0)).any():
            ax.hist(values[mask], bins, density=True, alpha=0.6, label=name)
    if threshold is not None:
        ax.axvline(threshold, color="black", linestyle="--", label="threshold")
    ax.legend()
    return ax


def _make_sort_key(name: Any) -> tuple[float, str]:
    """Sort numbers by value, followed by all other names as text."""
    return name if isinstance(name, int | float) else np.inf, str(name)


def _add_legend(ax: Axes, handles: Any, names: Any, **options: Any) -> None:
    """Show names literally: matplotlib would parse $…$, and hide a name that starts with _."""
    legend = ax.legend(handles, [""] * len(names), **options)
    for text, name in zip(legend.get_texts(), names):
        text.set(text=str(name), parse_math=False)


def _prepare_axes(ax: Axes | None, **properties: str) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set(**properties)
    return ax
