"""`learn_matches`, and serving its metric."""

import faiss
import numpy as np
import pandas as pd
import pymanopt
import pytest
from helpers import compute_relative_error, make_collection

import drml
from drml import learn_matches, rank_matches

QUERIES, DOCUMENTS = make_collection()
UNSEEN = np.column_stack([np.arange(400, 800)] * 2)


def mrr(metric):
    return rank_matches(QUERIES, DOCUMENTS, UNSEEN, metric).mrr()


@pytest.fixture(scope="module")
def metric():
    return learn_matches(QUERIES[:400], DOCUMENTS, n_components=24).metric


def test_reduced_vectors_improve_search(metric):
    assert mrr(metric) > mrr(None) + 0.1
    assert np.allclose(np.linalg.norm(metric.transform(DOCUMENTS), axis=1), 1)


def test_truncated_metric_matches_direct_fit(metric):
    assert (
        mrr(metric.truncated(12))
        > mrr(learn_matches(QUERIES[:400], DOCUMENTS, None, 12).metric) - 0.04
    )


@pytest.mark.parametrize("count", [20, 50, 400])
@pytest.mark.parametrize("kind", ["matches", "similar pairs", "triplets"])
def test_defaults_do_not_degrade_search(kind, count):
    X, query = np.vstack([QUERIES, DOCUMENTS]), np.arange(count)
    index = np.column_stack([query, 800 + query, 1300 + query])
    result = {
        "matches": lambda: learn_matches(QUERIES[:count], DOCUMENTS),
        "similar pairs": lambda: drml.learn_pairs(drml.Pairs(X, index[:, :2], [1] * count)),
        "triplets": lambda: drml.learn_pairs(drml.Pairs.from_comparisons(X, index)),
    }[kind]()
    assert mrr(result.metric) > mrr(None) - 0.01


def test_matches_may_be_unordered_and_repeated(metric):
    matches = np.column_stack([np.arange(400)] * 2)[::-1]
    repeated = learn_matches(QUERIES, DOCUMENTS, [*matches.tolist(), [0, 0]], 24).metric
    assert np.array_equal(repeated.components, metric.components)


def test_unmatched_documents_are_ignored(metric):
    documents = np.vstack([DOCUMENTS[:400], np.full((10, 48), np.nan, np.float32)])
    actual = learn_matches(QUERIES[:400], documents, n_components=24).metric
    assert np.array_equal(actual.components, metric.components)


@pytest.mark.parametrize("query_count", [1, 5])
def test_single_matched_document_gets_negatives(query_count):
    matches = np.column_stack([np.arange(query_count), np.zeros(query_count, int)])
    assert mrr(learn_matches(QUERIES, DOCUMENTS, matches).metric) > mrr(None) - 0.05


def test_triplets_with_hardest_negatives_improve_search():
    scores = QUERIES[:400] @ DOCUMENTS.T
    np.fill_diagonal(scores, -np.inf)
    triplets = np.column_stack([range(400), range(800, 1200), 800 + scores.argmax(axis=1)])
    pairs = drml.Pairs.from_comparisons(np.vstack([QUERIES, DOCUMENTS]), triplets)
    assert mrr(drml.learn_pairs(pairs).metric) > mrr(None) + 0.1


def test_matches_are_never_negatives():
    received = []

    def compute_loss(d, pairs):
        received.append(pairs)
        return drml.Comparison()(d, pairs)

    duplicated, query = np.vstack([DOCUMENTS, DOCUMENTS + 1e-3]), np.arange(100)
    learn_matches(
        QUERIES,
        duplicated,
        np.c_[np.tile(query, 2), np.r_[query, query + 2000]],
        8,
        loss=compute_loss,
    )
    query, document = received[-1].index.T
    assert np.array_equal((document - 800) % 2000 == query, received[-1].similar)


def test_cosine_cost_has_correct_derivatives():
    outcomes = []

    class Checking(pymanopt.optimizers.ConjugateGradient):
        def run(self, problem, *, initial_point):
            outcomes.extend(check(problem) for check in (drml.check_gradient, drml.check_hessian))
            return super().run(problem, initial_point=initial_point)

    learn_matches(
        QUERIES[:30, :9].astype(float),
        DOCUMENTS[:60, :9],
        None,
        3,
        optimizer=Checking(max_iterations=2, verbosity=0),
    )
    assert outcomes
    assert all(outcomes), outcomes


def test_zero_vectors_and_affine_changes_are_handled(metric):
    documents = DOCUMENTS.copy()
    documents[[0, 1000]] = 0
    assert mrr(learn_matches(QUERIES[:400], documents, None, 24).metric) > mrr(metric) - 0.02
    moved = learn_matches(1e3 * QUERIES[:400] + 5, 1e3 * DOCUMENTS + 5, None, 24).metric
    assert (
        compute_relative_error(
            moved.pairwise_distances(1e3 * QUERIES + 5), metric.pairwise_distances(QUERIES)
        )
        < 0.01
    )


def test_faiss_finds_same_neighbors(metric):
    index = faiss.IndexFlatL2(24)
    index.add(metric.transform(DOCUMENTS))
    squares, actual = index.search(metric.transform(QUERIES[400:]), 10)
    exact = metric.pairwise_distances(QUERIES[400:], DOCUMENTS)
    assert np.array_equal(actual[:, 0], exact.argmin(axis=1))
    assert np.allclose(squares, np.sort(exact)[:, :10] ** 2, atol=1e-5)


def test_transformed_queries_search_original_documents(metric):
    vectors = metric.transform_queries(QUERIES)
    assert vectors.shape == QUERIES.shape and vectors.dtype == np.float32
    assert rank_matches(vectors, DOCUMENTS, UNSEEN).mrr() > mrr(None)
    with pytest.raises(ValueError, match="cosine"):
        drml.Metric(metric.W, metric.M).transform_queries(QUERIES)


def test_rotated_metric_keeps_distances_and_equalizes_variances(metric, tmp_path):
    linear = drml.Metric(metric.W, metric.M).ordered(DOCUMENTS)
    assert np.allclose(
        linear.rotated().transform(DOCUMENTS).var(axis=0), linear.variances.mean(), rtol=1e-4
    )
    metric.rotated().save(tmp_path / "metric")
    rotated = drml.Metric.load(tmp_path / "metric").rotated()
    assert np.array_equal(rotated.components, metric.rotated().components)
    assert np.allclose(rotated.pairwise_distances(QUERIES), metric.pairwise_distances(QUERIES))


def test_default_width_includes_constant_features():
    queries, documents = (np.pad(rows, ((0, 0), (2, 0))) for rows in (QUERIES[:400], DOCUMENTS))
    assert learn_matches(queries, documents).metric.transform(queries).shape == (400, 50)


def test_wide_vectors_keep_full_rank():
    wider = np.linalg.qr(np.random.default_rng(0).normal(size=(1100, 48)))[0].T
    queries, documents = QUERIES @ wider, DOCUMENTS @ wider
    actual = learn_matches(queries[:400], documents).metric
    assert np.linalg.matrix_rank(actual.components) == 1100
    assert rank_matches(queries, documents, UNSEEN, actual).mrr() > mrr(None) + 0.1


def test_int8_documents_match_float_queries(metric):
    quantized = np.round(127 * DOCUMENTS).astype(np.int8)
    actual = learn_matches(QUERIES[:400], quantized, None, 24).metric
    assert rank_matches(QUERIES, quantized, UNSEEN, actual).mrr() > mrr(metric) - 0.02


@pytest.mark.parametrize("call", [learn_matches, rank_matches])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"matches": [[0, 2000]]}, "out of range: column 1 holds 2000"),
        ({"matches": [[-1, 0]]}, "out of range: column 0 holds -1"),
        ({"matches": [0, 1]}, "matches must have shape"),
        ({"documents": DOCUMENTS[:, 1:]}, "48 features and documents have 47"),
        ({"documents": DOCUMENTS[:5]}, "Pass matches"),
        ({"documents": np.vstack([np.full(48, np.nan), DOCUMENTS])}, "NaN"),
        ({"documents": pd.DataFrame(DOCUMENTS).assign(title="a")}, "'title' of documents"),
    ],
)
def test_invalid_input_raises(call, change, message):
    with pytest.raises(ValueError, match=message):
        call(**{"queries": QUERIES, "documents": DOCUMENTS} | change)
