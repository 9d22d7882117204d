"""Exact detection of duplicate rows, in blocks."""

import numpy as np
from scipy import sparse

from . import Array, Matrix
from .operator import BLOCK_SIZE, DataOperator, make_slices


def hash_rows(operator: DataOperator, dtype: type = float) -> Array:
    """Return a 64-bit hash of each row of X in `dtype`, the same for dense and sparse storage."""
    n_features = operator.shape[1]
    salts = 2 * np.random.default_rng(0).integers(2**63, size=n_features, dtype=np.uint64) + 1
    unshifted = DataOperator(operator.X, np.zeros(n_features))
    return np.concatenate(list(unshifted.map_blocks(_hash_block, salts, dtype)))


def find_copies(
    operator: DataOperator, among: DataOperator, hashes: Array, dtype: type = float
) -> Array:
    """Return each row's first copy in `among`, whose `hashes` are given, or −1 if it has none."""
    row_hashes = hashes if operator is among else hash_rows(operator, dtype)
    distinct, first = np.unique(hashes, return_index=True)
    copies = first[distinct[:-1].searchsorted(row_hashes)]
    copies[hashes[copies] != row_hashes] = -1
    # Equal hashes only suggest equal rows.
    is_trivial = (copies == np.arange(len(copies))) & (operator is among)
    rows = np.flatnonzero((copies >= 0) & ~is_trivial)
    for block in make_slices(len(rows), 128 + BLOCK_SIZE // operator.shape[1]):
        A = operator.read_rows(rows[block]).astype(dtype)
        B = among.read_rows(copies[rows[block]]).astype(dtype)
        copies[rows[block][abs(A - B).sum(axis=1) > 0]] = -1
    return copies


def find_originals(operator: DataOperator, hashes: Array) -> Array:
    """Return the index of the first row that equals each row."""
    copies = find_copies(operator, operator, hashes)
    return np.where(copies < 0, np.arange(len(copies)), copies)


def _hash_block(block: Matrix, salts: Array, dtype: type) -> Array:
    block = block.astype(dtype, copy=False)
    is_sparse = sparse.issparse(block)
    # Adding 0 turns −0 into 0. Small integers use only the high bits, so move those down.
    bits = np.add(block.data if is_sparse else block, 0.0, dtype=float).view(np.uint64)
    bits += bits.byteswap()
    if is_sparse:
        bits = sparse.csr_array((bits, block.indices, block.indptr), block.shape)
    return bits @ salts
