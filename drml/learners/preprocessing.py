"""Step 1: drop outlier rows and constant features, and compute candidate feature scalings."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from .._utils import Array, FeatureNames
from .._utils.linalg import SKETCH_RANK, make_operator
from .._utils.operator import MAX_FEATURE_RANGE, DataOperator, make_slices
from .._utils.statistics import compute_group_sums, compute_moments
from .._utils.tables import find_column_order, to_dense
from .._utils.validation import check_integer
from ..metric import Metric
from .config import (
    F_STATISTIC_EXPONENT,
    MAX_DENSE_SIZE,
    MAX_LINEAR_COMPONENTS,
    MAX_OPTIMIZED_COMPONENTS,
    MIN_FLOAT32_SIZE,
    MIN_OUTLIER_TEST_SIZE,
    OUTLIER_RANGE_RATIO,
    PRIOR_SAMPLE_COUNT,
    Options,
    get_sample_count,
)


class Features(NamedTuple):
    """The columns that a fit uses: those that vary, and enough others to reach `n_components`."""

    operator: DataOperator  # the training rows, in those columns
    selection_matrix: sparse.csc_array  # 0/1, shape (columns of X, selected columns)
    names: FeatureNames  # of all columns
    mean: Array  # of `operator`; for a cosine metric, its center
    std: Array  # 0 in constant columns
    inverse_std: Array  # also 0 there
    ranges: Array  # in standard deviations
    n_components: int
    center: Array | None  # of a cosine metric, in all columns of X
    initial_map: Array | None  # the user's initial L, in all columns of X


def find_inliers(operator: DataOperator, rows: Array, strata: Array) -> Array:
    """Return the mask of the `rows` that have no value far outside its feature's trimmed range.

    If most rows of a stratum, and more than two, are outside, that is their distribution, and all
    of them are kept.
    """
    is_outlier = np.zeros(len(rows), bool)
    if len(rows) < MIN_OUTLIER_TEST_SIZE:
        return ~is_outlier
    minimum, maximum = operator.bounds
    columns = np.flatnonzero(maximum > minimum)
    count = min(len(rows), get_sample_count(len(columns)))
    sampled_rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    sample = operator.select(sampled_rows, columns).toarray().T.copy()
    sample.sort()
    # Trim 1% of the values, or a repeated extreme that is rare enough to be a fill value.
    tie_counts = np.array([np.count_nonzero(sample == sample[:, [end]], axis=1) for end in (0, -1)])
    low_trim, high_trim = np.maximum(1 + count // 100, tie_counts * (tie_counts < count // 10))
    low = sample[np.arange(len(columns)), low_trim]
    high = sample[np.arange(len(columns)), ~high_trim]
    # The trimmed range underestimates a rarely active feature, such as a ReLU output.
    active_fraction = (count + 1 - tie_counts.max(axis=0)) / count
    margin = np.where(high > low, OUTLIER_RANGE_RATIO * (high - low) / active_fraction, np.inf)
    low, high = low - margin, high + margin

    exceeded = np.flatnonzero((minimum[columns] < low) | (maximum[columns] > high))
    for block in make_slices(len(exceeded), SKETCH_RANK):
        selected = exceeded[block]
        values = operator.select(rows, columns[selected]).toarray()
        is_outlier |= np.any((values < low[selected]) | (values > high[selected]), axis=1)
    is_typical = np.bincount(strata, is_outlier) > np.maximum(np.bincount(strata) / 2, 2)
    return ~is_outlier | is_typical[strata]


def select_features(supervision: Any, options: Options) -> Features:
    """Compute the statistics of the training rows, and resolve `n_components` and the center."""
    operator = supervision.operator
    names = supervision.source.feature_names
    n_features = operator.shape[1]
    mean, std = compute_moments(operator)
    rounding = max(4 * np.finfo(operator.dtype).eps, 1e-13) * abs(operator.offset + mean)
    is_varying = std > np.maximum(rounding, 0.01 / MAX_FEATURE_RANGE[operator.dtype.itemsize])
    if not is_varying.any():
        raise ValueError("The training rows of X are equal up to rounding error.")

    n_components, center, initial_map = options.n_components, supervision.center, None
    if options.initial_point is not None:
        metric = Metric.of(options.initial_point)
        if metric.W.shape != (expected := (n_features, n_components or len(metric.M))):
            raise ValueError(
                f"initial_point, or the metric of warm_start, has (n_features, n_components) = "
                f"{metric.W.shape}, expected {expected}."
            )
        order = find_column_order(metric.feature_names, names) or slice(None)
        initial_map = metric.components[:, order]
        n_components = len(initial_map)
        center = center if metric.centre is None else metric.centre[order]
    if center is not None:
        mean = center - operator.offset
    elif options.cosine:
        center = operator.offset + mean
    if n_components is None:
        n_components = (
            n_features if options.cosine else min(is_varying.sum(), MAX_LINEAR_COMPONENTS)
        )
        n_components = min(
            n_components, max(MAX_DENSE_SIZE // n_features, MAX_OPTIMIZED_COMPONENTS)
        )
    n_components = check_integer("n_components", n_components, 1, n_features)
    if center is not None and min(n_components, is_varying.sum()) < 2:
        raise ValueError("A cosine metric needs at least 2 components and 2 varying features.")

    padding_count = n_components - is_varying.sum()
    columns = np.flatnonzero(is_varying | (np.cumsum(~is_varying) <= padding_count))
    std = (std * is_varying)[columns]
    inverse_std = 1 / np.where(std, std, np.inf)
    ranges = np.ptp(operator.bounds, axis=0)[columns] * inverse_std
    entries = np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    return Features(
        operator.select(columns=columns),
        sparse.csc_array(entries, (n_features, len(columns))),
        names,
        mean[columns],
        std,
        inverse_std,
        ranges,
        n_components,
        center,
        initial_map,
    )


def make_scalings(features: Features, strata: Array | None, mask: Array) -> dict[str, Array]:
    """Return candidate feature weights. The F statistic uses only the rows in `mask`."""
    relevance = 1 if strata is None else compute_relevance(features, strata, mask)
    # With few samples, the standard deviation of a rarely active feature is unreliable, so the
    # scale moves toward the range.
    range_weight = np.hypot(3, features.ranges) ** -min(PRIOR_SAMPLE_COUNT / len(mask), 2)
    scalings = {
        "as given": np.sign(features.std),
        "rescaled": relevance * range_weight * features.inverse_std,
    }
    return {name: w / np.sqrt(np.mean((w * features.std) ** 2)) for name, w in scalings.items()}


def compute_relevance(features: Features, strata: Array, mask: Array) -> Array | float:
    """Return a power of 1 + each feature's one-way ANOVA F statistic, over the largest strata."""
    sizes = np.bincount(strata, mask)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))[strata]
    rows = np.flatnonzero(mask & (ranks < get_sample_count(len(features.std))))
    sizes = np.bincount(ranks[rows])
    n_samples = len(rows)
    dof = n_samples - len(sizes)
    if len(sizes) < 2 or dof == 0:
        return 1.0
    sums, squares = compute_group_sums(features.operator.select(rows), ranks[rows])
    explained = (1 / sizes) @ sums**2
    between = (explained - sums.sum(axis=0) ** 2 / n_samples).clip(0) * features.inverse_std**2
    within = (squares - explained).clip(0) * features.inverse_std**2 + 1e-3 * n_samples
    f_statistic = between / (len(sizes) - 1) / (within / dof)
    return (1 + f_statistic) ** (F_STATISTIC_EXPONENT * dof / (dof + PRIOR_SAMPLE_COUNT))


def scale_features(features: Features, weights: Array) -> Array | LinearOperator:
    """Return (X − mean)·weights: a dense copy if that is small, else a linear operator."""
    operator = features.operator
    size = np.prod(operator.shape)
    if size <= MAX_DENSE_SIZE:
        dtype = np.float32 if size > MIN_FLOAT32_SIZE else float
        mean, weights = np.array([features.mean, weights], operator.dtype)
        return np.concatenate(list(operator.map_blocks(_scale_block, mean, weights, dtype)))
    shift = (features.mean * weights).astype(operator.dtype)
    weights = weights[:, None].astype(operator.dtype)

    def multiply(V: Array) -> Array:
        Z = operator.matmat(weights * V)
        Z -= shift @ V
        return Z

    def multiply_transposed(G: Array) -> Array:
        return weights * operator.rmatmat(G) - np.outer(shift, G.sum(axis=0))

    return make_operator(operator.shape, operator.dtype, multiply, multiply_transposed)


def _scale_block(block: Any, mean: Array, weights: Array, dtype: type) -> Array:
    return np.multiply(to_dense(block) - mean, weights, out=np.empty(block.shape, dtype))
