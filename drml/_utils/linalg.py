"""Dense linear algebra, and operators that are known only through their products."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from . import Array, Function, Matrix

SKETCH_RANK = 64  # of randomized decompositions, which are exact up to twice as many features
MAX_GRAM_CONDITION = 1e6  # up to here, a Gram matrix gives columns orthonormal to ten digits
MIN_SINGULAR_VALUE = 1e-7  # its square stays above rounding error


def sym(A: Array) -> Array:
    return (A + A.T) / 2


def skew(A: Array) -> Array:
    return (A - A.T) / 2


def decompose_spd(M: Array) -> tuple[Array, Array]:
    """Return ascending eigenvalues, kept positive despite rounding, and eigenvectors."""
    values, vectors = np.linalg.eigh(M)
    return np.where(values > 0, values, np.finfo(float).eps * values[-1]), vectors


def compute_spd_power(M: Array, exponent: float) -> Array:
    values, vectors = decompose_spd(M)
    return vectors * values**exponent @ vectors.T


def compute_polar(Y: Array) -> tuple[Array, Array]:
    """Return W with orthonormal columns, and H positive definite, such that Y = WH."""
    squares, V = np.linalg.eigh(Y.T @ Y)
    if squares[0] * 1e3 > squares[-1]:  # several times faster than the SVD
        return Y @ (V / np.sqrt(squares) @ V.T), V * np.sqrt(squares) @ V.T
    U, singular_values, Vt = np.linalg.svd(Y, full_matrices=False)
    return U @ Vt, Vt.T * singular_values.clip(MIN_SINGULAR_VALUE) @ Vt


def compute_squared_norms(Z: Matrix) -> Array:
    return (Z * Z).sum(axis=1) if sparse.issparse(Z) else np.einsum("ij,ij->i", Z, Z)


def normalize_rows(Z: Array) -> Array:
    return Z / np.sqrt(compute_squared_norms(Z))[:, None].clip(np.finfo(Z.dtype).tiny)


def sum_segments(values: Matrix, segments: Array, segment_count: int) -> Matrix:
    """Add `values[i]` to entry or row `segments[i]` of `segment_count` zeros."""
    if values.ndim == 1:
        return np.bincount(segments, values, segment_count).astype(float, copy=False)
    count = len(segments)
    entries = np.ones(count), segments, np.arange(count + 1)
    return sparse.csc_array(entries, (segment_count, count)) @ values


def make_sketch_matrix(n_features: int, rank: int = SKETCH_RANK) -> Array:
    """Return Ω with ‖Ωᵀx‖ ≈ ‖x‖: the identity up to 2·rank features, else `rank` random columns."""
    if n_features <= 2 * rank:
        return np.eye(n_features)
    bound = np.sqrt(3 / rank)
    return np.random.default_rng(0).uniform(-bound, bound, (n_features, rank))


def compute_top_eigenpairs(X: Any, rank: int, weigh: Function = np.asarray) -> tuple[Array, Array]:
    """Return eigenpairs of Xᵀ·weigh(X), descending: all up to 2·rank features, else `rank`."""
    basis = make_sketch_matrix(X.shape[1], rank).astype(X.dtype, copy=False)
    if basis.shape[1] < len(basis):  # randomized range finder
        basis = np.linalg.qr(X.T @ weigh(X @ basis))[0]
    return compute_ritz_pairs(X, basis, weigh)


def compute_ritz_pairs(X: Any, basis: Array, weigh: Function) -> tuple[Array, Array]:
    """Return the descending eigenpairs of Xᵀ·weigh(X) within the span of an orthonormal basis."""
    scores = X @ basis
    values, vectors = np.linalg.eigh((scores.T @ weigh(scores)).astype(float))
    return values[::-1].clip(0), basis @ vectors[:, ::-1].astype(X.dtype)


def compute_gram_root(X: Array) -> Array:
    """Return a square B with BBᵀ ≈ XXᵀ: the rows of a wide X, in a basis of their span."""
    gram = (X @ X.T).astype(float)
    # Centered rows are linearly dependent, and B must be invertible despite rounding.
    jitter = max(np.finfo(X.dtype).eps, 1e-8) * (np.trace(gram) or 1)
    np.fill_diagonal(gram, gram.diagonal() + jitter)
    return np.linalg.cholesky(gram).astype(X.dtype)


def make_operator(shape: Any, dtype: Any, matmat: Function, rmatmat: Any) -> LinearOperator:
    return LinearOperator(shape, matmat, rmatmat, matmat, dtype, rmatmat)


class SpectralOperator(LinearOperator):
    """The symmetric matrix with eigenvalues `values` along `axes`, and the last one elsewhere."""

    def __init__(self, values: Array, axes: Array) -> None:
        super().__init__(axes.dtype, (len(axes), len(axes)))
        self.values = values.astype(axes.dtype)
        self.axes = axes

    def _matmat(self, V: Array) -> Array:
        result = self.axes @ ((self.values - self.values[-1])[:, None] * (self.axes.T @ V))
        result += self.values[-1] * V
        return result

    def _adjoint(self) -> LinearOperator:
        return self
