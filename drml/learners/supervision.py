"""The interface of every kind of supervision, and supervision by a target for each row."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._utils import Array, Function, Generator
from .._utils.graph import deduplicate_pairs, join_pairs
from .._utils.neighbors import MAX_SAMPLE_COUNT, find_neighbors, get_class_masks
from .._utils.operator import DataOperator
from .._utils.sampling import rank_within_classes
from .._utils.targets import Target, check_classes, encode_values
from ..core import Pairs
from .config import (
    DUPLICATE_RATIO,
    MAX_CLASS_RATIO,
    MIN_CLASSES_FOR_CLASS_SPLIT,
    NEGATIVE_QUANTILE,
    POSITIVE_COUNT,
    POSITIVE_QUANTILE,
    SAMPLES_PER_STRATUM,
    TARGET_BIN_COUNT,
    VALIDATION_SIZE,
    Config,
)
from .preprocessing import find_inliers


class TrainingPairs(NamedTuple):
    # In the user's row indices: the pairs that the loss receives, then any sampled negatives.
    pair_sets: list[Pairs]
    local_index: Array  # of all of them, among the training rows; −1 for a pair with a dropped row

    @property
    def similar(self) -> Array:
        return np.concatenate([pairs.similar for pairs in self.pair_sets])

    @property
    def weight(self) -> Array:
        return np.concatenate([pairs.weight for pairs in self.pair_sets])


class Supervision(ABC):
    """Defines the positives and negatives. Methods take indices among the training rows."""

    source: DataOperator  # X as the user gave it
    rows: Array  # indices of the training rows in `source`
    operator: DataOperator  # the training rows
    effective_size: int  # the number of independent differences between positives
    settings: dict[str, Any]  # entries for Result.settings
    identity_count = 0
    config = Config()
    strata: Any = None  # class or bin of each training row, for the F statistic
    center: Array | None = None  # of a cosine metric, if not the mean

    @abstractmethod
    def get_masks(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Return the positive and the negative mask, of shape (len(rows), len(columns))."""

    @abstractmethod
    def split_folds(self, sample_count: int) -> tuple[Array, Array, Array]:
        """Return the sorted validation rows, and masks of the first fold and of the anchors."""

    @abstractmethod
    def mine_pairs(self, embed: Function, config: Config, previous: Any = None) -> TrainingPairs:
        """Return the pairs of a round. ``embed()`` gives the rows under the current metric."""

    def _make_pairs(self, positives: Array, negatives: Array, previous: Any) -> TrainingPairs:
        """Keep the previous negatives of the current anchors; without them the rounds oscillate."""
        if previous is not None:
            negatives = np.concatenate([negatives, previous.local_index[~previous.similar]])
        negatives = deduplicate_pairs(negatives[np.isin(negatives[:, 0], positives[:, 0])])
        if len(negatives) == 0:
            raise ValueError(
                "No row has both a positive and a negative. Add rows; with groups, each class "
                "needs rows from at least two groups."
            )
        index, similar = join_pairs(positives, negatives)
        return TrainingPairs([Pairs(self.source, self.rows[index], similar)], index)


class ClassSupervision(Supervision):
    """Rows of one class are positives, and all others negatives, unless they share a group."""

    def __init__(self, source: DataOperator, target: Target, groups: Any, rng: Generator) -> None:
        self.source = source
        self._rng = rng
        strata = self._compute_strata(target.values)
        kept = np.arange(len(strata))
        if len(kept) > MAX_SAMPLE_COUNT:
            kept = np.sort(_interleave_strata(strata, rng)[0][:MAX_SAMPLE_COUNT])
        kept = kept[find_inliers(source, target.rows[kept], strata[kept])]
        self.rows = target.rows[kept]
        self.operator = source.select(self.rows)
        self.strata = _compact_codes(strata[kept])
        self._groups = None if groups is None else _compact_codes(groups[self.rows])
        self.settings = {"target": target.kind, "unlabelled_rows": source.shape[0] - len(strata)}

        sizes = np.bincount(self.strata)
        # A majority class must not outweigh a rare one.
        self._max_anchor_count = MAX_CLASS_RATIO * np.sort(sizes)[-2:][0]
        self._set_targets(target.values[kept])
        sample_count = np.minimum(sizes, self._max_anchor_count).sum()
        self.effective_size = max(sample_count - max(self.identity_count, 1), 1)

    def _compute_strata(self, values: Any) -> Array:
        check_classes(values)
        return values

    def _set_targets(self, values: Any) -> None:
        self.identity_count = self.strata.max() + 1

    def _compare_targets(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        return get_class_masks(self.strata, rows, columns)

    def get_masks(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        positive, negative = self._compare_targets(rows, columns)
        if self._groups is None:
            return positive, negative
        is_independent = self._groups[rows, None] != self._groups[columns]
        return positive & is_independent, negative & is_independent

    def split_folds(self, sample_count: int) -> tuple[Array, Array, Array]:
        order, ranks, folds = _interleave_strata(self.strata, self._rng)
        if self._groups is not None:
            folds = self._rng.permutation(self._groups.max() + 1)[self._groups]
        elif self.identity_count < MIN_CLASSES_FOR_CLASS_SPLIT:
            folds += ranks // 2
        return np.sort(order[:sample_count]), folds % 2 == 0, ranks < self._max_anchor_count

    def mine_pairs(self, embed: Function, config: Config, previous: Any = None) -> TrainingPairs:
        ranks = rank_within_classes(self.strata, self._rng)
        is_eligible = ranks < self._max_anchor_count
        if self.identity_count:  # a singleton class has no positive
            is_eligible &= np.bincount(self.strata)[self.strata] > 1
        is_anchor = np.zeros(len(ranks), bool)
        is_anchor[self._rng.permutation(np.flatnonzero(is_eligible))[: config.anchor_count]] = True
        positives, negatives = find_neighbors(
            embed(),
            is_anchor,
            np.lexsort((ranks, self.strata)),
            self.get_masks,
            POSITIVE_COUNT,
            config.negative_count,
            DUPLICATE_RATIO,
        )
        return self._make_pairs(positives, negatives, previous)


class GradedSupervision(ClassSupervision):
    """Positives and negatives by quantiles of each row's distances to the other targets."""

    @abstractmethod
    def _compute_target_distances(self, rows: Array, columns: Array) -> Array: ...

    def _set_thresholds(self) -> None:
        n_samples = len(self.strata)
        reference = np.argsort(self.strata, kind="stable")[:: 1 + n_samples // VALIDATION_SIZE]
        ranks = [max(1, int(q * len(reference))) for q in (POSITIVE_QUANTILE, NEGATIVE_QUANTILE)]
        quantiles = []
        for rows in np.array_split(np.arange(n_samples), 1 + n_samples // VALIDATION_SIZE):
            distances = self._compute_target_distances(rows, reference)
            if self._groups is not None:  # a row's own group must not fill its quantile
                is_same_group = self._groups[rows, None] == self._groups[reference]
                distances = np.where(is_same_group, distances.max(axis=1, keepdims=True), distances)
            quantiles.append(np.sort(distances)[:, [*ranks, -1]])
        low, high, maximum = np.concatenate(quantiles).T
        # Despite ties, equal targets stay positives, and the most distant ones negatives.
        tolerance = 1e-6
        self._min_negative = np.maximum(
            np.minimum(high + tolerance, maximum - tolerance), tolerance
        )
        self._max_positive = np.minimum(low + tolerance, self._min_negative)

    def _compare_targets(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        distances = self._compute_target_distances(rows, columns)
        positive = (distances < self._max_positive[rows, None]) & (rows[:, None] != columns)
        return positive, distances >= self._min_negative[rows, None]


class ContinuousSupervision(GradedSupervision):
    """One or more continuous targets. Only their ranks count, so units and skew do not."""

    def _compute_strata(self, values: Array) -> Array:
        ranks = _compute_ranks(values)
        bins = (ranks * max(2, round(TARGET_BIN_COUNT ** (1 / len(ranks))))).astype(int)
        return np.unique(bins, axis=1, return_inverse=True)[1].ravel()

    def _set_targets(self, values: Array) -> None:
        self._ranks = _compute_ranks(values)
        self._set_thresholds()

    def _compute_target_distances(self, rows: Array, columns: Array) -> Array:
        distances = (abs(ranks[rows, None] - ranks[columns]) for ranks in self._ranks)
        return sum(distances, next(distances))


class MultilabelSupervision(GradedSupervision):
    """A set of labels for each row. Sets are compared by their cosine."""

    def _compute_strata(self, values: sparse.csr_array) -> Array:
        label_sets = np.split(values.indices, values.indptr[1:-1])
        return encode_values(labels.tobytes() for labels in label_sets)[0]

    def _set_targets(self, values: sparse.csr_array) -> None:
        norms = np.sqrt(np.diff(values.indptr))
        self._unit_vectors = sparse.csr_array(values / norms[:, None], dtype=np.float32)
        self._set_thresholds()

    def _compute_target_distances(self, rows: Array, columns: Array) -> Array:
        vectors = self._unit_vectors[rows]
        labels = np.unique(vectors.indices)
        cosines = self._unit_vectors[columns][:, labels] @ vectors[:, labels].T.toarray()
        return np.subtract(1, cosines.T, order="C")


def _interleave_strata(strata: Array, rng: Generator) -> tuple[Array, Array, Array]:
    """Return a random order that takes a few rows of each stratum at a time, singletons last.

    Also return each row's rank within its stratum, and the position of its stratum in each cycle.
    """
    ranks = rank_within_classes(strata, rng)
    sizes = np.bincount(strata)
    positions = rng.permutation(len(sizes))[strata]
    return (
        np.lexsort((positions, ranks // SAMPLES_PER_STRATUM, sizes[strata] == 1)),
        ranks,
        positions,
    )


def _compact_codes(codes: Array) -> Array:
    return np.unique(codes, return_inverse=True)[1].astype(np.int32)


def _compute_ranks(values: Array) -> Array:
    """Return shape (n_targets, n_samples), from 0 to 1. Ties get their mean rank."""
    ranks = []
    for column in values.T:
        _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks.append((counts.cumsum() - counts / 2)[inverse] / len(column))
    return np.array(ranks, np.float32)
