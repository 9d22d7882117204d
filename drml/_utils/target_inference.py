"""Whether a numeric target is a quantity, or holds class labels."""

import numpy as np

from . import Array
from .linalg import compute_squared_norms, make_sketch_matrix, normalize_rows, sum_segments
from .operator import DataOperator
from .statistics import compute_moments

MIN_VALUE_COUNT = 6  # fewer distinct values are classes
SMALL_VALUE_COUNT = 20  # without evidence, up to this many integers are classes
MARGIN = 0.25  # of the variance within values: the evidence required to overrule that default
RUN_LENGTH = 64  # large data is sampled as this many runs of this many rows, in order of value


def is_continuous(values: Array, operator: DataOperator, infer_from_data: bool) -> bool:
    """Return whether `values`, shape (N,), is a quantity. NaN and −1 are ignored.

    Along a quantity, the mean row changes gradually. Adjacent class labels have means that are as
    far apart as any other two.
    """
    rows = np.flatnonzero(~np.isnan(values) & (values != -1))
    distinct, sizes = np.unique(values[rows], return_counts=True)
    is_integer = bool((distinct == distinct.round()).all())
    if not is_integer and len(distinct) ** 2 > len(values):
        return True
    if not infer_from_data or len(distinct) < MIN_VALUE_COUNT:
        return False
    is_few = is_integer and len(distinct) <= SMALL_VALUE_COUNT
    # Class codes start at 0 or 1, repeat, and are about as evenly distributed as random draws.
    resembles_codes = is_integer and distinct[0] <= 1 and sizes.mean() > max(sizes.var() / 2, 1.25)
    if resembles_codes and (is_few or sizes.var() == 0):
        return False

    if len(rows) > RUN_LENGTH**2:
        is_sampled = np.arange(len(rows)) % (len(rows) // RUN_LENGTH) < RUN_LENGTH
        rows = np.sort(rows[np.argsort(values[rows])[is_sampled]])
    sample = operator.select(rows)
    std = compute_moments(sample)[1]
    weights = 1 / np.where(std > 0, std, np.inf)
    Z = sample @ (weights[:, None] * make_sketch_matrix(len(std)))
    Z = normalize_rows(Z - Z.mean(axis=0))  # limits the influence of outliers
    Z -= Z.mean(axis=0)
    _, codes, sizes = np.unique(values[rows], return_inverse=True, return_counts=True)
    means = sum_segments(Z, codes, len(sizes)) / sizes[:, None]

    # Three mean squares, as in ANOVA. They have the same expectation if X is independent of y.
    norms = compute_squared_norms(means)
    pair_weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1]) / (len(sizes) - 1)
    adjacent = pair_weights @ compute_squared_norms(np.diff(means, axis=0))
    unrelated = pair_weights @ (norms[1:] + norms[:-1])
    # The pseudo-count keeps a few tied values from deciding the result.
    within = np.sum(Z**2) - sizes @ norms + SMALL_VALUE_COUNT * adjacent
    within /= len(Z) - len(sizes) + SMALL_VALUE_COUNT
    margin = -MARGIN if is_few or resembles_codes else MARGIN
    return bool(adjacent - within < (unrelated - within) / 2 + margin * within)
