"""Column statistics of a `DataOperator`, computed block by block."""

import numpy as np
from scipy import sparse

from . import Array, Matrix
from .linalg import compute_top_eigenpairs, sum_segments
from .operator import DataOperator
from .tables import to_dense


def compute_group_sums(operator: DataOperator, groups: Array) -> tuple[Array, Array]:
    """Return the column sums of each group, (n_groups, n), and the total sums of squares, (n,)."""
    sums = sum(operator.map_blocks(_sum_block, groups.max() + 1, row_args=[groups]), np.zeros(()))
    return sums[:-1], sums[-1]


def compute_moments(operator: DataOperator) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of each column."""
    low, high = operator.bounds
    n_samples = operator.shape[0]
    sums, squares = compute_group_sums(operator, np.zeros(n_samples, int))
    mean = sums[0] / n_samples
    # The upper bound removes the rounding error of constant columns.
    return mean, np.sqrt((squares / n_samples - mean**2).clip(0, ((high - low) / 2) ** 2))


def compute_principal_axes(operator: DataOperator, rank: int) -> tuple[Array, Array]:
    """Return at least min(rank, n) leading eigenpairs of the covariance of the rows."""

    def center(Z: Array) -> Array:
        return (Z - Z.mean(axis=0, dtype=float).astype(Z.dtype)) / len(Z)

    if rank not in operator.principal_axes:
        scaled = operator * operator.dtype.type(1 / operator.scale)
        variances, axes = compute_top_eigenpairs(scaled, rank, center)
        operator.principal_axes[rank] = variances * operator.scale**2, axes
    return operator.principal_axes[rank]


def _sum_block(block: Matrix, group_count: int, groups: Array) -> Array:
    block = block.astype(float, copy=False)
    is_sparse = sparse.issparse(block)
    squares = (block * block).sum(axis=0) if is_sparse else np.einsum("ij,ij->j", block, block)
    return np.vstack([to_dense(sum_segments(block, groups, group_count)), squares])
