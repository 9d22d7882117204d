"""`rank_matches`."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from helpers import make_collection, measure_peak_bytes
from scipy import sparse
from scipy.spatial.distance import cdist

import drml
from drml import learn_matches, rank_matches
from drml._utils.duplicates import hash_rows
from drml._utils.operator import as_operator

QUERIES, DOCUMENTS = make_collection()
UNSEEN = np.column_stack([np.arange(400, 800)] * 2)


@pytest.fixture(scope="module")
def metric():
    return learn_matches(QUERIES[:400], DOCUMENTS, n_components=24).metric


@pytest.mark.parametrize("learned", [False, True])
def test_ranks_match_full_sort(learned):
    rng = np.random.default_rng(0)
    queries, documents = (1e4 * learned + rng.random((N, 4)) for N in (700, 9000))  # two blocks
    matches = np.column_stack([rng.integers(700, size=1500), rng.integers(9000, size=1500)])
    metric = drml.Metric.from_components(rng.random((2, 4))) if learned else None
    D = (
        metric.pairwise_distances(queries, documents)
        if learned
        else cdist(queries, documents, "cosine")
    )
    nearest = np.full(700, np.inf)
    np.minimum.at(nearest, matches[:, 0], D[tuple(matches.T)])
    expected = 1 + np.sum(nearest[:, None] > D, axis=1)[np.unique(matches[:, 0])]
    ranks = rank_matches(queries, documents, matches, metric)
    assert np.array_equal(ranks.ranks, expected)
    assert ranks.recall(500) == np.mean(expected <= 500)
    assert ranks.mrr(500) == pytest.approx(np.mean((expected <= 500) / expected))


def test_tie_counts_against_match_unless_copy():
    documents = [[1, 1], [1, 1], [1, -1], [0, 1]]
    assert rank_matches([[1, 0]], documents, [[0, 0]]).ranks.tolist() == [2]


@pytest.mark.parametrize("learned", [False, True])
def test_ranks_ignore_copies_self_matches_and_zero_vectors(metric, learned):
    metric = metric if learned else None
    baseline = rank_matches(QUERIES, DOCUMENTS, None, metric).ranks
    twice = rank_matches(
        np.tile(QUERIES, (2, 1)), np.vstack([DOCUMENTS[:800], DOCUMENTS]), None, metric
    )
    assert twice.recall(1) == np.mean(baseline == 1)
    padded = np.vstack([DOCUMENTS, np.tile(metric.centre if learned else np.zeros(48), (10, 1))])
    assert np.array_equal(rank_matches(QUERIES, padded, None, metric).ranks, baseline)
    both, matches = np.vstack([QUERIES[:1], DOCUMENTS]), [[0, 1]]
    assert rank_matches(both[:9], np.vstack([both, both[:1]]), matches, metric).ranks == baseline[0]


def test_memory_is_bounded_in_match_count():
    matches = np.argwhere(np.ones((800, 500)))
    tracemalloc.start()
    ranks = rank_matches(QUERIES, DOCUMENTS[:500], matches).ranks
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (ranks == 1).all()
    assert peak < len(matches) * 48 * 8 / 2  # half of the matched documents' vectors


@pytest.mark.parametrize("learned", [False, True])
def test_outlier_does_not_change_other_ranks(metric, learned):
    metric = drml.Metric(metric.W, metric.M) if learned else None
    queries, documents = QUERIES.astype(float), np.vstack([DOCUMENTS, np.full(48, 1e15)])
    queries[0, 0] = 1e9
    actual, baseline = (
        rank_matches(*each, UNSEEN, metric).ranks
        for each in [(queries, documents), (QUERIES, DOCUMENTS)]
    )
    assert (
        np.abs(actual - baseline).max() <= 1 - learned
    )  # by cosine, the outlier is an ordinary row


def test_sparse_rows_stay_sparse():
    queries, documents = (
        sparse.csr_array(np.where(rows > 0.1, rows, 0)) for rows in make_collection()
    )
    wide = (
        sparse.csr_array((A.data, A.indices, A.indptr), (A.shape[0], 2**20))
        for A in (queries, documents)
    )
    assert np.array_equal(
        rank_matches(*wide).ranks, rank_matches(queries.toarray(), documents.toarray()).ranks
    )


def test_float32_copy_does_not_retrieve_itself():
    rows = np.random.default_rng(0).normal(size=(200, 8))
    duplicated = np.vstack([rows, rows + 1e-3])
    matches = np.column_stack([np.arange(200), np.arange(200, 400)])
    assert rank_matches(duplicated.astype("f4"), duplicated, matches).recall(1) == 1


def test_hash_collisions_do_not_change_ranks(monkeypatch):
    documents = np.sign(DOCUMENTS)
    expected = rank_matches(QUERIES, documents).ranks
    monkeypatch.setattr(
        "drml._utils.duplicates._hash_block", lambda block, *_: np.zeros(len(block))
    )
    assert np.array_equal(rank_matches(QUERIES, documents).ranks, expected)


def test_sign_vectors_have_distinct_hashes():
    documents = np.random.default_rng(0).choice(np.int8([-1, 1]), (300_000, 64))
    assert len(np.unique(hash_rows(as_operator(documents)))) == 300_000


@pytest.mark.parametrize("learned", [False, True])
def test_memory_is_bounded_in_document_count(learned):
    documents = np.random.default_rng(0).integers(100, size=(150_000, 128), dtype=np.int8)
    metric = drml.Metric.from_components(np.eye(128)) if learned else None
    peak = measure_peak_bytes(lambda: rank_matches(documents[:5] + 0.1, documents, None, metric))
    assert peak < documents.size * 4  # a float32 copy of the documents


def test_dask_array_of_sparse_matrices_is_ranked():
    documents = da.from_array(DOCUMENTS, (1000, 48)).map_blocks(sparse.csr_matrix)
    assert np.array_equal(
        rank_matches(QUERIES, documents).ranks, rank_matches(QUERIES, DOCUMENTS).ranks
    )
