"""Supervision by given pairs, and by matches between queries and documents."""

from typing import Any

import numpy as np

from .._utils import Array, Function, Generator
from .._utils.graph import deduplicate_pairs, make_adjacency
from .._utils.linalg import make_operator, make_sketch_matrix
from .._utils.neighbors import find_neighbors
from .._utils.operator import DataOperator, stack_rows
from ..core import Comparison, Pairs
from .config import (
    MAX_NORM_RATIO,
    MAX_SAMPLED_NEGATIVES,
    MIN_COVERAGE,
    MIN_IDENTITY_COUNT,
    NEGATIVE_COUNT,
    PAIR_LOSS,
    POSITIVE_COUNT,
    PRIOR_SAMPLE_COUNT,
    Config,
)
from .identities import find_identities, sample_negatives
from .preprocessing import find_inliers
from .supervision import Supervision, TrainingPairs


class GraphSupervision(Supervision):
    """The positives are the edges of a graph, whose connected components are identities."""

    def _set_graph(self, pairs: Pairs, identities: Array, rng: Generator) -> Array:
        """Keep the inliers that are in a pair. Return each row's new index, or −1."""
        rows = np.flatnonzero(identities >= 0)
        self.rows = rows[find_inliers(pairs.operator, rows, identities[rows])]
        self.operator = pairs.operator.select(self.rows)
        self.identity_count = identities.max() + 1
        new_indices = np.full(len(identities), -1)
        new_indices[self.rows] = np.arange(len(self.rows))
        self._positives, negatives = (
            index[(index >= 0).all(axis=1)]
            for index in (
                new_indices[pairs.index[kind]] for kind in (pairs.positives, pairs.negatives)
            )
        )
        if len(self._positives) == 0:
            raise ValueError(
                "pairs holds no similar pair with nonzero weight and without outliers."
            )
        self._is_positive = make_adjacency(self._positives, len(self.rows))
        self._is_negative = make_adjacency(negatives, len(self.rows))
        self._identities = identities[self.rows]
        self._rng = rng
        return new_indices

    def get_masks(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        negative = self._identities[rows, None] != self._identities[columns]
        negative |= self._is_negative[rows][:, columns].toarray()
        return self._is_positive[rows][:, columns].toarray(), negative

    def split_folds(self, sample_count: int) -> tuple[Array, Array, Array]:
        priorities = self._rng.random(self.identity_count)[self._identities]
        order = self._rng.permutation(len(self._positives))[: NEGATIVE_COUNT * sample_count]
        endpoints = self._positives[order].ravel()
        rows = endpoints[np.sort(np.unique(endpoints, return_index=True)[1])[:sample_count]]
        identities = np.unique(priorities[rows], return_inverse=True)[1]
        in_first_fold = np.zeros(len(self.rows), bool)
        if identities.max() >= 3:  # each fold needs two identities
            in_first_fold[rows] = identities % 2 == 0
        else:
            in_first_fold[rows[: len(rows) // 4 * 2]] = True
        return np.sort(rows), in_first_fold, np.ones_like(in_first_fold)


class PairSupervision(GraphSupervision):
    """Trains for one round on the given pairs. Adds sampled negatives if few are dissimilar."""

    def __init__(self, pairs: Pairs, rng: Generator) -> None:
        self.source = pairs.operator
        identities = find_identities(pairs)
        new_indices = self._set_graph(pairs, identities, rng)
        self.effective_size = max(len(self.rows) - self.identity_count, 1)

        pair_sets = _add_negatives(pairs, identities, rng)
        index = new_indices[np.concatenate([each.index for each in pair_sets])]
        index[(index < 0).any(axis=1)] = -1
        self._pairs = TrainingPairs(pair_sets, index)
        self.settings = {"added_pairs": len(index) - len(pairs)}
        # The identities are valid to the extent that dissimilar pairs have two different ones.
        negatives = pair_sets[0].index[pair_sets[0].negatives]
        consistency = np.not_equal(*identities[negatives.T]).mean()
        self.config = Config(
            Comparison() if pairs.are_comparisons else PAIR_LOSS,
            initial_distance=PAIR_LOSS.threshold,
            round_count=1,
            step_count=30,
            tol=1e-2,
            shrinkage=consistency * (MIN_IDENTITY_COUNT / self.identity_count) ** 2,
            # A comparison does not fix the scale, which overfits when it grows.
            burg_sample_weight=10 * pairs.are_comparisons,
        )

    def mine_pairs(self, embed: Function, config: Config, previous: Any = None) -> TrainingPairs:
        return self._pairs


class MatchSupervision(GraphSupervision):
    """The rows are the matched queries, then the matched documents.

    A query's negatives are its nearest documents that do not match it.
    """

    def __init__(
        self, queries: DataOperator, documents: DataOperator, matches: Array, rng: Generator
    ) -> None:
        matches = deduplicate_pairs(matches)
        query_rows, document_rows = map(np.unique, matches.T)
        if len(document_rows) <= NEGATIVE_COUNT or len(matches) == len(query_rows) * len(
            document_rows
        ):
            # Too few negatives: add unmatched documents.
            count = min(documents.shape[0], len(document_rows) + PRIOR_SAMPLE_COUNT)
            document_rows = np.union1d(document_rows, rng.choice(documents.shape[0], count, False))
        Q = queries.X[query_rows]
        query_norm = _estimate_norm(queries.select(query_rows))
        ratio = _estimate_norm(documents.select(document_rows)) / query_norm
        if not 1 / MAX_NORM_RATIO < ratio < MAX_NORM_RATIO:
            # For example int8 documents and float queries. About zero, a cosine ignores scale.
            Q = Q * ratio
            self.center = np.zeros(queries.shape[1])
        names = queries.feature_names or documents.feature_names
        stacked = stack_rows(Q, documents.X[document_rows], names, "queries or documents")

        query_count = queries.shape[0]
        source_rows = np.concatenate([query_rows, query_count + document_rows])
        index = source_rows.searchsorted(matches + np.array([0, query_count]))
        pairs = Pairs(stacked, index, np.ones(len(index)))
        identities = find_identities(pairs)
        identities[identities < 0] = identities.max() + 1  # the added documents
        self._set_graph(pairs, identities, rng)
        self.rows = source_rows[self.rows]
        self._is_query = self.rows < query_count

        def multiply(V: Array) -> Array:
            return np.concatenate([side @ V + side.offset @ V for side in (queries, documents)])

        shape = query_count + documents.shape[0], queries.shape[1]
        self.source = DataOperator(make_operator(shape, float, multiply, None), None, names)
        self.effective_size = len(matches)
        self.settings = {"matches": len(matches)}
        # This ridge gives better retrieval than a cross-validated one. The rank is high because
        # the eigenvalues of embeddings decay slowly.
        ridge = 0.7 + PRIOR_SAMPLE_COUNT / len(matches)
        self.config = Config(round_count=2, step_count=2, ridges=(ridge,), whitening_rank=256)

    def get_masks(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        positive = self._is_positive[rows][:, columns].toarray()
        return positive, (self._is_query[rows, None] != self._is_query[columns]) & ~positive

    def mine_pairs(self, embed: Function, config: Config, previous: Any = None) -> TrainingPairs:
        documents = np.flatnonzero(~self._is_query)
        count = POSITIVE_COUNT + NEGATIVE_COUNT
        _, negatives = find_neighbors(
            embed(), self._is_query, documents, self.get_masks, 0, count, 0
        )
        return self._make_pairs(self._positives, negatives, previous)


def _add_negatives(pairs: Pairs, identities: Array, rng: Generator) -> list[Pairs]:
    """Return the pairs for the loss, then any sampled negatives that form a term of their own."""
    count = min(NEGATIVE_COUNT * int(np.sum(identities >= 0)), MAX_SAMPLED_NEGATIVES)
    # A row without a positive may belong to any identity.
    identities = np.where(np.bincount(identities + 1)[identities + 1] > 1, identities, -1)
    if len(pairs.negatives) == 0:
        index = sample_negatives(pairs, identities, max(count, len(pairs.positives)), rng)
        if len(index) == 0:
            raise ValueError(
                "pairs has no dissimilar pair, and none can be sampled because all of its rows "
                "are similar to each other. Add dissimilar pairs, or pairs of other identities."
            )
        padding = 0, len(index)
        weight = np.pad(pairs.weight, padding, constant_values=pairs.weight.sum() / len(index))
        group = np.concatenate([pairs.group, index[:, 0]])
        index = np.concatenate([pairs.index, index])
        return [Pairs(pairs.operator, index, np.pad(pairs.similar, padding), weight, group)]

    # With a sparse sample of similar pairs, the connected components are fragments of classes.
    coverage = np.mean(identities[pairs.index[pairs.negatives]] >= 0)
    if len(pairs.negatives) < count / 2 and (coverage >= MIN_COVERAGE or pairs.are_comparisons):
        index = sample_negatives(pairs, identities, count - len(pairs.negatives), rng)
        if len(index):
            weight = np.full(len(index), pairs.weight[pairs.negatives].sum() / len(index))
            return [pairs, Pairs(pairs.operator, index, np.zeros(len(index)), weight)]
    return [pairs]


def _estimate_norm(operator: DataOperator) -> float:
    """Return the median row norm."""
    sketch = make_sketch_matrix(operator.shape[1])
    return (
        float(np.median(np.linalg.norm(operator @ sketch + operator.offset @ sketch, axis=1))) or 1
    )
