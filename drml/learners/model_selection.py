"""Step 2: select the feature scaling and the ridge by two-fold cross-validation."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from .._utils import Array
from .._utils.graph import PairGraph
from .._utils.linalg import SKETCH_RANK, compute_gram_root, compute_top_eigenpairs
from .._utils.neighbors import (
    collect_pairs,
    compute_squared_distances,
    find_nearest,
    mask_duplicates,
)
from .config import DUPLICATE_RATIO, POSITIVE_COUNT, get_sample_count
from .preprocessing import Features, make_scalings
from .supervision import Supervision


class Fold(NamedTuple):
    rows: Array  # mask of the validation sample
    positive: Array  # (n_rows, n_rows) masks
    negative: Array


def select_hyperparameters(
    features: Features, supervision: Supervision
) -> tuple[str, float, float]:
    """Return the best scaling and ridge, and the fraction of anchors that have an impostor."""
    rows, in_first_fold, is_anchor = supervision.split_folds(get_sample_count(len(features.std)))
    X = (features.operator.select(rows).toarray() - features.mean) * features.inverse_std
    X = X.astype(np.float32)
    masks = in_first_fold, ~in_first_fold
    folds = []
    for mask in masks:
        fold_rows = rows[mask[rows]]
        positive, negative = supervision.get_masks(fold_rows, fold_rows)
        positive &= is_anchor[fold_rows, None]
        # Mask the duplicates of both scalings, so that both are scored on the same task.
        for Z in X[mask[rows]] * (features.std / features.std.max()).astype(X.dtype), X[mask[rows]]:
            distances = compute_squared_distances(Z, Z)
            nearest = np.min(distances, axis=1, keepdims=True, where=negative, initial=np.inf)
            positive = mask_duplicates(positive, distances, DUPLICATE_RATIO * nearest)
        folds.append(Fold(mask[rows], positive, negative))

    ridges = supervision.config.ridges
    impostors = defaultdict(list)
    for mask, train, test in zip(masks, folds, folds[::-1]):
        # The F statistic must not see the test fold, or "rescaled" wins by leakage.
        for name, weights in make_scalings(features, supervision.strata, mask).items():
            scaled = X * (weights * features.std).astype(X.dtype)
            for ridge, counts in zip(ridges, count_impostors(scaled, train, test, ridges)):
                impostors[name, ridge].extend(counts)
    name, ridge = min(impostors, key=lambda key: np.log1p(impostors[key]).sum())
    counts = impostors[name, ridge]
    if len(counts) == 0:  # too few samples to validate on
        return "rescaled", ridge, 1.0
    return name, ridge, (np.count_nonzero(counts) or 1) / len(counts)


def count_impostors(X: Array, train: Fold, test: Fold, ridges: tuple[float, ...]) -> Array:
    """Whiten by the positives of `train`, and count the negatives that precede those of `test`.

    Returns shape (n_ridges, n_anchors).
    """
    anchors = test.positive.any(axis=1) & test.negative.any(axis=1)
    if not anchors.any() or not train.positive.any():
        return np.empty((len(ridges), 0))
    n_samples, n_features = X.shape
    X = compute_gram_root(X) if n_features > 2 * n_samples else X
    X_train, X_test = X[train.rows], X[test.rows]

    distances = compute_squared_distances(X_train, X_train)
    columns, values = find_nearest(distances, train.positive, POSITIVE_COUNT)
    index = collect_pairs(np.arange(len(X_train)), columns, values)
    weights = np.full(len(index), 1 / len(index), np.float32)
    laplacian = PairGraph(index, len(X_train)).make_laplacian(weights)
    eigenvalues, axes = compute_top_eigenpairs(X_train, SKETCH_RANK, laplacian)
    mean_eigenvalue = values[values < np.inf].clip(0).mean() / n_features + 1e-9

    scores = X_test @ axes
    residual = compute_squared_distances(X_test[anchors], X_test)
    residual -= compute_squared_distances(scores[anchors], scores)
    # Half of the samples need twice the ridge. The leading axis runs over the ridges.
    gains = 1 / (1 + eigenvalues / (2 * mean_eigenvalue * np.reshape(ridges, (-1, 1, 1))))
    gains = gains.astype(np.float32)
    distances = (-2 * gains * scores[anchors]) @ scores.T
    distances += gains @ scores.T**2
    distances += gains[..., -1:] * residual
    # Each anchor's own norm is omitted, as it does not affect the ranking.
    nearest = np.sort(np.where(test.positive[anchors], distances, np.inf))[..., :POSITIVE_COUNT]
    radius = np.mean(nearest, axis=2, where=nearest < np.inf, keepdims=True)
    return np.sum(test.negative[anchors] & (distances <= radius), axis=2)
