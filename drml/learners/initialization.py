"""Step 3: whiten by the positive pairs, and initialize with the axes of highest contrast.

The contrast is the scatter matrix of the negative pairs, minus a multiple of that of the positives.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from .._utils import Array, Function, linalg
from .._utils.graph import PairGraph
from .._utils.linalg import SKETCH_RANK, SpectralOperator, compute_top_eigenpairs, make_operator
from .._utils.operator import DataOperator
from .._utils.statistics import compute_principal_axes
from ..core import Pairs
from .config import (
    CONTRAST_WEIGHT,
    MAX_CONTRAST_RANK,
    MAX_INITIAL_SCALE,
    MAX_SPAN_DIMENSION,
    Config,
)
from .preprocessing import Features, make_scalings, scale_features
from .supervision import Supervision, TrainingPairs


class Initialization(NamedTuple):
    """The coordinates of a fit, and its initial state. A factor F embeds the rows as X·F."""

    X: DataOperator  # centered, scaled and whitened, shape (n_samples, k)
    to_features: LinearOperator  # maps a factor to the one for `Features.operator`
    factor: Array  # (k, n_components)
    pairs: TrainingPairs
    distance: float  # the mean squared distance of the pairs in X
    sphericity: float  # w/(1 − w), for the Ledoit–Wolf shrinkage w of the positives' covariance


def initialize(
    features: Features, supervision: Supervision, config: Config, scaling: str, ridge: float
) -> Initialization:
    n_samples, n_features = features.operator.shape
    weights = make_scalings(features, supervision.strata, np.ones(n_samples, bool))[scaling]
    X, to_features = _make_coordinates(features, weights, config)

    initial_factor: Any = None
    if features.initial_map is not None:
        initial_factor = (
            features.initial_map @ features.selection_matrix / np.where(weights, weights, np.inf)
        ).T

    def embed_initial() -> Array:
        axes = (
            compute_top_eigenpairs(X, SKETCH_RANK)[1]
            if initial_factor is None
            else _condition_factor(initial_factor)
        )
        return embed_rows(X, axes, features)

    pairs = supervision.mine_pairs(embed_initial, config)
    positive_laplacian = _make_mean_laplacian(X, pairs, pairs.similar)
    negative_laplacian = _make_mean_laplacian(X, pairs, ~pairs.similar)

    # Whiten by the covariance of the positives, plus a ridge.
    eigenvalues, axes = compute_top_eigenpairs(X, config.whitening_rank, positive_laplacian)
    sketch = linalg.make_sketch_matrix(X.shape[1], 32).astype(X.dtype)
    trace = (
        eigenvalues.sum()
        if len(axes.T) == len(axes)
        else _compute_trace(X @ sketch, positive_laplacian)
    )
    gains = (eigenvalues + ridge * trace / n_features + 1e-6) ** -0.5
    sphericity = _estimate_sphericity(eigenvalues, trace, n_features, supervision.effective_size)

    # Scale the mean squared pair distance to what the loss expects.
    Z = X @ (SpectralOperator(gains, axes) @ sketch)
    mean_distance = (
        _compute_trace(Z, positive_laplacian) + _compute_trace(Z, negative_laplacian)
    ) / 2
    if not mean_distance > 1e-9 * np.mean(Z**2):
        raise ValueError("Every pair joins identical rows, so there is no distance to learn.")
    distance = config.initial_distance
    if config.loss is not supervision.config.loss:
        distance = _find_loss_scale(config.loss, pairs.pair_sets[0], distance)
    squared_scale = float(distance / mean_distance)
    gains *= np.sqrt(squared_scale)
    whitening = SpectralOperator(gains, axes)
    X = DataOperator(X @ whitening)

    if initial_factor is None:
        # Wiener gains, shrunk toward 1 if the identities are few or the noise is spherical.
        floor = n_features / (n_features + 2 * supervision.identity_count)
        factor = _compute_contrast_factor(
            X,
            lambda Z: (
                (negative_laplacian(Z) - CONTRAST_WEIGHT * positive_laplacian(Z)) / squared_scale
            ),
            features.n_components,
            config.whitening_rank,
            max(floor, sphericity / (1 + sphericity)),
        )
    else:
        factor = _condition_factor(SpectralOperator(1 / gains, axes) @ initial_factor)
    return Initialization(X, to_features @ whitening, factor, pairs, distance, sphericity)


def embed_rows(X: LinearOperator, factor: Array, features: Features) -> Array:
    """Return the float32 vectors among which neighbors are mined."""
    Z = X.matmat(factor[:, : 2 * SKETCH_RANK])
    return (Z if features.center is None else linalg.normalize_rows(Z)).astype(np.float32)


def _make_coordinates(
    features: Features, weights: Array, config: Config
) -> tuple[DataOperator, LinearOperator]:
    """Return the scaled rows, and the map from their factors to those of `features.operator`."""
    X = scale_features(features, weights)
    to_features = aslinearoperator(sparse.diags_array(weights))
    is_wide = features.n_components < X.shape[0] <= min(X.shape[1] / 2, MAX_SPAN_DIMENSION)
    # Reduce wide data to the span of its rows, which only an initial point or a penalty can leave.
    if (
        is_wide
        and isinstance(X, np.ndarray)
        and features.initial_map is None
        and not config.has_penalty
    ):
        root = linalg.compute_gram_root(X)
        basis = make_operator(
            X.T.shape, float, lambda V: X.T @ solve_triangular(root.T, V.astype(X.dtype)), None
        )
        return DataOperator(root), to_features @ basis
    return DataOperator(X), to_features


def _make_mean_laplacian(X: LinearOperator, pairs: TrainingPairs, mask: Array) -> Function:
    weights = pairs.weight[mask]
    graph = PairGraph(pairs.local_index[mask].clip(0), X.shape[0])
    return graph.make_laplacian((weights / weights.sum()).astype(X.dtype))


def _compute_trace(Z: Array, laplacian: Function) -> float:
    return float(np.vdot(Z, laplacian(Z)))


def _estimate_sphericity(
    eigenvalues: Array, trace: float, n_features: int, n_samples: int
) -> float:
    """Return w/(1 − w), at most 100, for the Ledoit–Wolf shrinkage w of a covariance."""
    remaining_count = max(min(n_features, n_samples) - len(eigenvalues), 1)
    sum_squares = np.sum(eigenvalues**2) + max(trace - eigenvalues.sum(), 0) ** 2 / remaining_count
    noise = (sum_squares + trace**2) / (n_samples + 1)
    dispersion = sum_squares - trace**2 / n_features
    weight = noise / dispersion if dispersion > noise else 1.0
    return weight / max(1 - weight, 0.01)


def _find_loss_scale(loss: Function, pairs: Pairs, default: float) -> float:
    """Return the squared distance that minimizes `loss` when all pairs have it, or `default`."""
    scales = default * 2.0 ** np.arange(-10, 11)
    values = np.array([np.sum(loss(np.full(len(pairs), scale), pairs)) for scale in scales])
    has_minimum = values.min() < values[[0, 10, -1]].min() - 1e-9 * abs(values[10])
    return scales[values.argmin()] if has_minimum else default


def _compute_contrast_factor(
    X: DataOperator, contrast: Function, n_components: int, rank: int, floor: float
) -> Array:
    """Return the leading axes of the contrast scatter, within the principal subspace of X."""
    rank = max(n_components, rank)
    is_full_width = n_components == X.shape[1]
    basis = compute_principal_axes(X, min(rank, MAX_CONTRAST_RANK) if is_full_width else rank)[1]
    values, axes = linalg.compute_ritz_pairs(X, basis[:, :rank], contrast)
    signal = (values / (values + 1))[:n_components]
    gains = np.sqrt(floor + (1 - floor) * signal / (signal[0] or 1))
    factor: Any = axes[:, :n_components] * gains
    if len(gains) < n_components:  # the last gain applies to the orthogonal complement
        complement = qr(axes)[0][:, len(gains) :]
        factor = np.hstack([factor, gains[-1] * complement])
    return factor


def _condition_factor(factor: Array) -> Array:
    """Bound the scale and the condition number of a user's factor, so that the solver can move."""
    U, values, _ = np.linalg.svd(factor, full_matrices=False)
    scale = np.sqrt(np.mean(values**2)) or 1.0
    values *= np.clip(scale, 1 / MAX_INITIAL_SCALE, MAX_INITIAL_SCALE) / scale
    return U * values.clip(MAX_INITIAL_SCALE**-2)
