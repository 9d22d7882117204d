"""Retrieval quality: the ranks of true matches among all documents."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .._utils import Array, ArrayLike, Matrix
from .._utils.duplicates import find_copies, find_originals, hash_rows
from .._utils.frozen import Frozen, make_read_only
from .._utils.linalg import compute_squared_norms
from .._utils.neighbors import compute_squared_distances
from .._utils.operator import MIN_BLOCK_ROWS, DataOperator, as_operator, make_slices, use_float64
from .._utils.validation import check_instance, check_integer, check_matches
from .metric import Metric

MAX_BLOCK_SIZE = 2**22  # entries of queries, or of documents, in memory at once
TIE_RTOL = 1e-12
ZERO_VECTOR_PENALTY = 5  # exceeds any squared distance between unit vectors


@dataclass(frozen=True, repr=False, eq=False)
class Ranks(Frozen):
    """The ranks of the true matches in a search. Print it for a summary.

    Attributes
    ----------
    ranks : array of shape (q,)
        For each query that has a match, the rank of its nearest match: 1 plus the number of other
        documents that are at least as near. A tie therefore counts against the match, unless it is
        with a copy of the match.
    queries : array of shape (q,)
        The row indices of those queries, ascending.
    """

    ranks: Array
    queries: Array

    def recall(self, k: int) -> float:
        """Return the fraction of queries with a match among their k nearest documents.

        Parameters
        ----------
        k : int

        Returns
        -------
        float, from 0 to 1
        """
        return float(np.mean(self.ranks <= check_integer("k", k, 1)))

    def mrr(self, k: int | None = None) -> float:
        """Return the mean reciprocal rank.

        Parameters
        ----------
        k : int, optional
            Ranks beyond k count as zero, as in MRR@10.

        Returns
        -------
        float, from 0 to 1
        """
        max_rank = np.inf if k is None else check_integer("k", k, 1)
        return float(np.mean((self.ranks <= max_rank) / self.ranks))

    def __repr__(self) -> str:
        return (
            f"Ranks({len(self.ranks)} queries: recall@1 {self.recall(1):.1%}, "
            f"recall@10 {self.recall(10):.1%}, MRR@10 {self.mrr(10):.1%})"
        )


@use_float64()
def rank_matches(
    queries: Matrix, documents: Matrix, matches: ArrayLike = None, metric: Metric | None = None
) -> Ranks:
    """Search all documents for each query, and return the ranks of its true matches.

    The search is exact, and runs in blocks. An exact copy of a matched document is a match too. If
    every query is also a document, a query does not retrieve itself.

    Parameters
    ----------
    queries : array of shape (Q, n)
    documents : array of shape (D, n)
    matches : array of shape (m, 2), optional
        Row indices (query, document). By default query i matches document i.
    metric : Metric, optional
        By default the cosine between the rows as given, with zero vectors last.

    Returns
    -------
    Ranks

    Examples
    --------
    >>> drml.rank_matches([[1, 0.1]], [[0, 1], [1, 0]], matches=[[0, 0]]).ranks
    array([2])
    """
    names = None if metric is None else check_instance("metric", metric, Metric).feature_names
    queries = as_operator(queries, "queries", names)
    documents = as_operator(documents, "documents", names or queries.feature_names)
    query, document = check_matches(matches, queries, documents).T
    queries.check_finite()
    documents.check_finite()

    # The first copy of each document represents all of its copies.
    hashes = hash_rows(documents)
    originals = find_originals(documents, hashes)
    shape = queries.shape[0], documents.shape[0]
    matched = excluded = sparse.csr_array((query >= 0, (query, originals[document])), shape)
    dtype = np.float32 if np.float32 in (queries.X.dtype, documents.X.dtype) else float
    if dtype is not float and documents.X.dtype != dtype:  # a float32 copy of a query counts
        hashes = hash_rows(documents, dtype)
    if (copies := find_copies(queries, documents, hashes, dtype)).min() >= 0:
        excluded += sparse.csr_array((copies >= 0, (np.arange(shape[0]), originals[copies])), shape)

    is_sparse = metric is None and sparse.issparse(documents.X)
    width = 0 if is_sparse else documents.shape[1] if metric is None else len(metric.M)
    step = 1 + MAX_BLOCK_SIZE // max(width, 512)
    rows = np.unique(query)
    ranks = []
    for block in make_slices(len(rows), step):
        search = _Search(_embed_rows(queries, rows[block], metric)[0], documents, metric, step)
        radii = search.compute_radii(matched[rows[block]])
        ranks.append(1 + search.count_within(radii, excluded[rows[block]], originals))
    return Ranks(make_read_only(np.concatenate(ranks)), make_read_only(rows))


class _Search:
    """A block of query vectors Q, compared with blocks of `step` documents."""

    def __init__(
        self, Q: Matrix, documents: DataOperator, metric: Metric | None, step: int
    ) -> None:
        self._documents = documents
        self._metric = metric
        self._step = step
        self._center: Any = 0  # subtracted from dense vectors, against cancellation
        if not sparse.issparse(Q) and not (metric is None and sparse.issparse(documents.X)):
            self._center = np.median(Q[:: 1 + len(Q) // 128], axis=0)
        self._Q = Q - self._center

    def compute_radii(self, matched: sparse.csr_array) -> Array:
        """Return each query's squared distance to its nearest match, plus the tie tolerance."""
        query, document = matched.nonzero()
        radii = np.full(self._Q.shape[0], np.inf)
        for block in make_slices(len(query), self._step):
            rows, inverse = np.unique(document[block], return_inverse=True)
            D, penalties = self._embed_documents(rows)
            distances = _check_norms(self._Q[query[block]] - D[inverse]) + penalties[inverse]
            np.minimum.at(radii, query[block], distances)
        return radii + TIE_RTOL * (radii + _check_norms(self._Q))

    def count_within(self, radii: Array, excluded: sparse.csr_array, originals: Array) -> Array:
        """Count the documents within each query's radius, except copies of the excluded ones."""
        counts = np.zeros(len(radii), int)
        for block in make_slices(len(originals), self._step):
            D, penalties = self._embed_documents(np.arange(block.start, block.stop))
            norms = _check_norms(D) + penalties
            block_excluded = excluded[:, originals[block]]
            for rows in make_slices(len(radii), MIN_BLOCK_ROWS):
                is_within = compute_squared_distances(self._Q[rows], D, norms) <= radii[rows, None]
                is_within[block_excluded[rows].nonzero()] = False
                counts[rows] += np.count_nonzero(is_within, axis=1)
        return counts

    def _embed_documents(self, rows: Array) -> tuple[Matrix, Array]:
        D, penalties = _embed_rows(self._documents, rows, self._metric)
        return D - self._center, penalties


def _embed_rows(operator: DataOperator, rows: Array, metric: Metric | None) -> tuple[Matrix, Any]:
    """Return vectors for Euclidean search, and a term that ranks rows without a direction last."""
    if metric is not None:
        Z = metric.transform(operator.select(rows))
        return Z, ZERO_VECTOR_PENALTY * ~Z.any(axis=1) * (metric.centre is not None)
    Z = operator.read_rows(rows).astype(float)
    norms = np.sqrt(_check_norms(Z))
    return sparse.diags_array(1 / np.where(norms, norms, 1)) @ Z, ZERO_VECTOR_PENALTY * (norms == 0)


def _check_norms(Z: Matrix) -> Array:
    """Return the squared row norms, which must not overflow."""
    with np.errstate(over="ignore"):
        norms = compute_squared_norms(Z)
    if not np.isfinite(norms).all():
        raise ValueError("The squared distances overflow. Rescale queries and documents.")
    return norms
