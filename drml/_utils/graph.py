"""Sums over the edges of the pair graph, which avoid forming the m×n differences."""

import autograd.numpy as anp
import numpy as np
from autograd.tracer import isbox
from scipy import sparse

from . import Array, Function
from .autodiff import gather
from .operator import make_slices

BLOCK_BYTES = 2**18  # differences are formed in blocks that fit the cache


class PairGraph:
    """m edges (i, j) between rows. They are visited in order of i, for memory locality."""

    def __init__(self, index: Array, n_samples: int) -> None:
        self._order = np.argsort(index[:, 0])
        self._inverse_order = np.empty_like(self._order)
        self._inverse_order[self._order] = np.arange(len(index))
        self._i = index[:, 0][self._order]
        self._j = index[:, 1][self._order]
        self._row_starts = np.bincount(self._i + 1, minlength=n_samples + 1).cumsum()

    def compute_products(self, Z: Array, Y: Array | None = None) -> Array:
        """Return (z_i − z_j)·(y_i − y_j) for each edge, shape (m,). By default Y = Z."""
        edge_count = len(self._order)
        # Autograd would keep every block, and give each an N×p gradient.
        step = edge_count if isbox(Z) else 1 + BLOCK_BYTES // Z[0].nbytes
        products = []
        for block in make_slices(edge_count, step):
            left = self._compute_differences(Z, block)
            right = left if Y is None else self._compute_differences(Y, block)
            products.append(anp.einsum("ij,ij->i", left, right))
        return gather(anp.concatenate(products), self._inverse_order).astype(float)

    def compute_squared_distances(self, XW: Array, M: Array) -> Array:
        """Return δᵀWMWᵀδ for each edge, shape (m,)."""
        root = anp.linalg.cholesky((M + M.T) / 2)
        return self.compute_products(anp.dot(XW, root.astype(XW.dtype)))

    def make_laplacian(self, weights: Array) -> Function:
        """Return Z ↦ ΛZ, where XᵀΛX = Σ weights_i δ_i δ_iᵀ. `weights` has the dtype of Z."""
        n_samples = len(self._row_starts) - 1
        edges = sparse.csr_array((weights[self._order], self._j, self._row_starts), [n_samples] * 2)
        reversed_edges = edges.T
        ones = np.ones((n_samples, 1), weights.dtype)
        degrees = edges @ ones + reversed_edges @ ones

        def apply_laplacian(Z: Array) -> Array:
            result = degrees * Z
            result -= edges @ Z
            result -= reversed_edges @ Z
            return result

        return apply_laplacian

    def _compute_differences(self, Z: Array, block: slice) -> Array:
        differences = gather(Z, self._i[block])
        differences -= gather(Z, self._j[block])
        return differences


def deduplicate_pairs(index: Array) -> Array:
    """Return the distinct rows of `index`, sorted. Much faster than `np.unique(axis=0)`."""
    base = index.max(initial=0) + 1
    codes = np.sort(index @ [base, 1])
    return np.column_stack(np.divmod(codes[np.diff(codes, prepend=-1) > 0], base))


def make_adjacency(index: Array, n_samples: int) -> sparse.csr_array:
    """Return whether a pair joins two different rows: symmetric, shape (N, N)."""
    edges = sparse.csr_array((index[:, 0] != index[:, 1], index.T), (n_samples, n_samples))
    return edges + edges.T


def join_pairs(positives: Array, negatives: Array) -> tuple[Array, Array]:
    """Return `index` and `similar` for `Pairs`, from the indices of each kind of pair."""
    index = np.concatenate([positives, negatives])
    return index, np.arange(len(index)) < len(positives)
