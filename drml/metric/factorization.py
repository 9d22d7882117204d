"""Conversions between a point (W, M) and a map L with LᵀL = WMWᵀ."""

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.lapack import dgejsv, dpocon, dpotrf

from .._utils import Array
from .._utils.linalg import MAX_GRAM_CONDITION

NEGLIGIBLE_RATIO = 1e-10  # to the smallest singular value; replaces zero, as M must be definite
EIGENVALUE_TIE_RTOL = 1e-11
ENTRY_TIE_RTOL = 1e-6


def factorize_map(L: Array) -> tuple[Array, Array]:
    """Return (W, M) for L of shape (p, n), in time linear in n."""
    p, n = L.shape
    is_used = L.any(axis=0)
    if (rank := is_used.sum()) < p:  # the remaining components go to unused features
        used_W, M = factorize_map(np.linalg.qr(L[:, is_used])[1])
        W = np.zeros((n, p))
        W[is_used, :rank] = used_W
        W[np.flatnonzero(~is_used)[: p - rank], np.arange(rank, p)] = 1
        return W, block_diag(M, NEGLIGIBLE_RATIO**2 * M.diagonal().min() * np.eye(p - rank))
    scale = abs(L).max()
    L = L / scale
    if p == n:  # any W is valid, and decomposing thousands of columns is slow
        M = L.T @ L
        root, failed = dpotrf(M)
        if not failed and dpocon(root, np.linalg.norm(M, 1))[0] * MAX_GRAM_CONDITION > 1:
            return np.eye(p), M * scale**2
    squares, V = np.linalg.eigh(L @ L.T)
    if squares[0] * MAX_GRAM_CONDITION > squares[-1]:
        return L.T @ (V / np.sqrt(squares))[:, ::-1], np.diag(squares[::-1] * scale**2)
    # The Jacobi SVD stays accurate for features in different units, if the largest come first.
    # LAPACK's own pivoting takes quadratic time.
    order = np.argsort(-abs(L).max(axis=0), kind="stable")
    values, U, _, scaling, *_ = dgejsv(L.T[order], joba=0, jobv=3, jobp=0)
    values *= scale * scaling[0] / scaling[1]
    values[values == 0] = NEGLIGIBLE_RATIO * values[values > 0].min()
    return U[np.argsort(order)], np.diag(values**2)


def compute_orthogonal_map(W: Array, M: Array) -> Array:
    """Return the L with orthogonal rows of decreasing norm, the same for every (WR, RᵀMR).

    This defines the components of format version 1, so its result must never change.
    """
    scale = M.max()
    values, U = np.linalg.eigh(M / scale)
    values = values[::-1]
    axes = W @ U[:, ::-1]
    # Equal eigenvalues leave their axes undetermined, so the feature order breaks the tie.
    boundaries = np.flatnonzero(values[1:] < values[:-1] * (1 - EIGENVALUE_TIE_RTOL)) + 1
    for tied in np.split(np.arange(len(values)), boundaries):
        if len(tied) > 1:
            basis = axes[:, tied]
            axes[:, tied] = basis @ np.linalg.eigh(basis.T * np.sqrt(range(len(W))) @ basis)[1]
    return (axes * (_compute_signs(axes) * np.sqrt(values.clip(0)) * np.sqrt(scale))).T


def decorrelate_map(L: Array, Z: Array, spreads: Array | None) -> tuple[Array, Array]:
    """Return the RL whose outputs are uncorrelated, and their variances, in decreasing order.

    Z holds the outputs of L on some rows, and `spreads` the standard deviations of their features.
    """
    Z = np.subtract(Z, Z.mean(axis=0, dtype=float), dtype=float)
    variances, R = np.linalg.eigh(Z.T @ Z / len(Z))
    axes = L.T @ R[:, ::-1].copy()
    axes *= _compute_signs(axes if spreads is None else axes * spreads[:, None])
    return axes.T, variances[::-1].clip(0)


def equalize_variances(L: Array, covariance: Array) -> Array:
    """Return an RL whose outputs have equal variances, given the covariance of the outputs of L.

    A random rotation mixes all components. Each Givens rotation then lowers the largest variance
    to the mean, by mixing it with the smallest.
    """
    R = np.linalg.qr(np.random.default_rng(0).standard_normal(covariance.shape))[0]
    excess = R @ covariance @ R.T / covariance.diagonal().mean() - np.eye(len(R))
    for _ in range(len(R) - 1):
        plane = [excess.diagonal().argmax(), excess.diagonal().argmin()]
        (high, cross), (_, low) = excess[np.ix_(plane, plane)]
        if high * low >= 0:
            break
        angle = np.arctan2(high, np.sqrt(cross**2 - high * low) - cross)
        givens = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        R[plane] = givens @ R[plane]
        excess[plane] = givens @ excess[plane]
        excess[:, plane] = excess[:, plane] @ givens.T
    return R @ L


def measure_inconsistency(W: Array, M: Array, L: Array) -> float:
    """Return the relative difference between LᵀL and WMWᵀ, without forming either."""
    scale = np.trace(M)
    inner = L @ W / np.sqrt(scale)
    return max(abs(inner.T @ inner - M / scale).max(), abs(np.sum(L**2) / scale - 1))


def _compute_signs(axes: Array) -> Array:
    """Return the signs that make the largest entry of each column positive."""
    magnitudes = abs(axes)
    largest = np.argmax(magnitudes > (1 - ENTRY_TIE_RTOL) * magnitudes.max(axis=0), axis=0)
    return np.where(axes[largest, np.arange(axes.shape[1])] < 0, -1.0, 1.0)
