from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import (
    compute_all_distances,
    compute_knn_error,
    compute_relative_error,
    make_planted_classes,
    measure_peak_bytes,
)
from scipy import sparse

import drml
from drml import Pairs
from drml.estimators import DRML, PairDRML

X, y = make_planted_classes()
X_TEST, Y_TEST = make_planted_classes(seed=1)


def fit_pair_estimator(X, y, p):
    pairs = Pairs.sample(X, y, 4000)
    return PairDRML(p, preprocessor=X).fit(pairs.index, pairs.similar).result_


@pytest.fixture(
    params=[
        lambda X, y, p: drml.solve(drml.Problem(Pairs.sample(X, y, 4000), p)),
        drml.learn,
        lambda X, y, p: drml.learn_pairs(Pairs.sample(X, y, 4000), p),
        lambda X, y, p: DRML(p).fit(X, y).result_,
        fit_pair_estimator,
    ],
    ids=["solve", "learn", "learn_pairs", "DRML", "PairDRML"],
)
def fit(request):
    return request.param


@pytest.fixture(params=[drml.learn, lambda X, y, p: drml.learn_pairs(Pairs.sample(X, y, 4000), p)])
def learner(request):
    return request.param


def assert_learns(fit, change=lambda X: X, train=(X, y), p=2):
    """Require an error below 2%, where Euclidean distance has over 33%."""
    metric = fit(change(train[0]), train[1], p).metric
    assert metric.components.shape[0] == p
    assert compute_knn_error(metric, change(X), y, change(X_TEST), Y_TEST) < 0.02


def test_more_features_than_samples(fit):
    rng, labels = np.random.default_rng(0), np.arange(100) % 5
    wide = 0.3 * rng.standard_normal((5, 12_000))[labels] + rng.standard_normal((100, 12_000))
    metric = fit(wide[:50], labels[:50], 4).metric
    assert compute_knn_error(metric, wide[:50], labels[:50], wide[50:], labels[50:]) == 0


@pytest.mark.parametrize(("n", "p"), [(40, 40), (300, 20), (300, 100)])
def test_n_components_above_rank(fit, n, p):
    mixing = np.random.default_rng(0).standard_normal((12, n))
    assert_learns(fit, lambda X: X @ mixing, p=p)


def test_single_feature(fit):
    column = X[:, :1] + 2 * X[:, 1:2]
    metric = fit(column, y, 1).metric
    assert np.allclose(metric.transform(column), column * np.sqrt(metric.M))
    assert metric.distances([[0]], [[4]]) > 0.5  # adjacent classes are separated


def test_single_distinct_row(fit):
    single, labels = np.eye(10)[:, 5:6], [0, 1, 0, 1, 1, 0, 0, 1, 0, 0]
    assert 1e-3 < fit(single, labels, 1).metric.distances([[0]], [[1]]) < 100
    assert drml.solve(drml.Problem(Pairs.from_labels(single, labels), 1)).converged


def test_two_samples_per_identity_in_float32(fit):
    rng, ids = np.random.default_rng(0), np.arange(1200) // 2
    embeddings = 3 * rng.standard_normal((1200, 10))
    embeddings[:, :5] = rng.standard_normal((600, 5))[ids] + embeddings[:, :5] / 100
    embeddings = embeddings.astype(np.float32)
    metric = fit(embeddings[:1000], ids[:1000], 5).metric
    assert (
        compute_knn_error(
            metric, embeddings[1000::2], ids[1000::2], embeddings[1001::2], ids[1001::2]
        )
        < 0.1
    )


def test_singleton_classes(fit):
    assert_learns(fit, train=(X, np.where(np.arange(240) < 10, 10 + np.arange(240), y)))


def test_imbalanced_classes(fit):
    many, labels = make_planted_classes(4000)
    keep = (labels == 0) | (np.arange(4000) < 40)
    assert_learns(fit, train=(many[keep], labels[keep]))


@pytest.mark.parametrize(
    "extra",
    [
        lambda X: np.full((len(X), 2), [0, 1e12]),
        lambda X: (0.1 * np.arange(1, len(X) + 1) / np.arange(1, len(X) + 1))[:, None],
        lambda X: X[:, [0, 5, 5]],
        lambda X: X[:, 2:5] - X[:, 3:6],
    ],
    ids=["constant", "constant but for rounding", "duplicated", "dependent"],
)
def test_redundant_features(fit, extra):
    assert_learns(fit, lambda X: np.hstack([X, extra(X)]))


def test_duplicate_rows_with_equal_labels(fit):
    assert_learns(fit, train=(np.tile(X, (8, 1)), np.tile(y, 8)))


def test_duplicate_rows_with_conflicting_labels(fit):
    assert_learns(fit, train=(np.vstack([X, X[:12]]), np.concatenate([y, y[1:13]])))


def test_classes_without_variance(fit):
    points = X[:4] * np.geomspace(1, 100, 12)
    distances = fit(points[y], y, 3).metric.pairwise_distances(points)[np.triu_indices(4, 1)]
    assert 1 < distances.min() <= distances.max() < 30  # about one margin


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f8", 1e100), ("f8", 1e-100), ("f4", 1e15), ("f4", 1e-15)]
)
def test_extreme_scales(fit, dtype, scale):
    scaled = (scale * X).astype(dtype)
    assert (
        compute_relative_error(
            compute_all_distances(fit(scaled, y, 2), scaled), compute_all_distances(fit(X, y, 2), X)
        )
        < 0.01
    )


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f8", 1e200), ("f8", 1e-200), ("f4", 1e30), ("f4", 1e-30)]
)
def test_unrepresentable_scale_raises(fit, dtype, scale):
    with pytest.raises(ValueError, match="Rescale X"):
        fit((scale * X).astype(dtype), y, 2)


@pytest.mark.parametrize("where", [np.s_[0], np.s_[7, 0], np.s_[7, 5]])
@pytest.mark.parametrize("size", [1e3, 1e6, 1e12])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_single_outlier(learner, where, size, dtype):
    with_outlier = X.astype(dtype)
    with_outlier[where] = size
    assert_learns(learner, train=(with_outlier, y))


@pytest.mark.parametrize("value", [500, -999])
def test_fill_values_do_not_erase_feature(learner, value):
    corrupted = X.copy()
    corrupted[:7, 0] = value
    result = learner(corrupted, y, 2)
    assert compute_knn_error(result.metric, X, y, X_TEST, Y_TEST) < 0.05  # 25% without that feature


@pytest.mark.parametrize("offset", [np.s_[:, 11], np.s_[:, 0]])
def test_rare_class_with_extreme_values_is_kept(learner, offset):
    labels, marked = np.where(np.arange(240) < 4, 9, y), np.column_stack([X[:, :11], np.zeros(240)])
    marked[offset] += 1000 * (labels == 9)
    result = learner(marked, labels, 3)
    assert compute_knn_error(result.metric, marked[2:], labels[2:], marked[:2], labels[:2]) == 0


def test_outlier_row_in_sparse_data():
    thinned = np.where(np.abs(X) > 2, X, 0)
    thinned[3] *= 1e9
    result = drml.learn(sparse.csr_array(thinned), y, 2)
    assert compute_knn_error(result.metric, X, y, X_TEST, Y_TEST) < 0.02


def test_features_in_different_units():
    assert_learns(drml.learn, lambda X: X * np.logspace(-20, 20, 12))


@pytest.fixture(
    params=[
        lambda pairs: drml.solve(drml.Problem(pairs, 2)),
        lambda pairs: drml.learn_pairs(pairs, 2),
    ]
)
def fit_pairs(request):
    return request.param


def test_identical_and_contradictory_pairs(fit_pairs):
    pairs = Pairs.sample(X, y, 2000)
    index = np.vstack([pairs.index, [[0, 0], [1, 1]], pairs.index[:20]])
    metric = fit_pairs(Pairs(X, index, [*pairs.similar, True, False, *[False] * 20])).metric
    assert compute_knn_error(metric, X, y, X_TEST, Y_TEST) < 0.02


def test_repeated_pair_equals_double_weight(fit_pairs):
    pairs, repeated = Pairs.sample(X, y, 2000), np.r_[:2000, :500]
    twice = Pairs(X, pairs.index[repeated], pairs.similar[repeated], np.ones(2500))
    weighted = Pairs(X, pairs.index, pairs.similar, np.bincount(repeated))
    assert (
        compute_relative_error(
            compute_all_distances(fit_pairs(twice), X),
            compute_all_distances(fit_pairs(weighted), X),
        )
        < 1e-6
    )


def test_only_similar_pairs():
    pairs = Pairs.sample(X, y, 2000)
    index = pairs.index[pairs.similar]
    assert (
        compute_knn_error(
            drml.learn_pairs(Pairs(X, index, [1] * 1000), 2).metric, X, y, X_TEST, Y_TEST
        )
        < 0.02
    )
    model = PairDRML(2, preprocessor=X).fit(index, [1] * 1000)
    assert np.mean((model.predict(pairs.index) == 1) == pairs.similar) > 0.95
    with pytest.raises(ValueError, match="no similar pair"):
        drml.learn_pairs(Pairs(X, index, [0] * 1000))


def test_frames_are_matched_by_column_name(fit):
    frame = pd.DataFrame(X).add_prefix("x")
    metric = fit(frame, y, 2).metric
    assert np.allclose(metric.transform(frame.iloc[:, ::-1]), metric.transform(X))
    with pytest.raises(ValueError, match="x3"):
        metric.transform(frame.rename(columns={"x3": "other"}))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["a"] * 240, "Column 'odd' of X holds"),
        (pd.Series(["1"] * 240, dtype=object), "Column 'odd' of X holds"),
        (pd.Categorical(y), "Column 'odd' of X holds"),
        (pd.array([None, *range(239)], dtype="Int64"), "NaN or inf in column 'odd'"),
    ],
)
def test_invalid_column_raises(fit, column, message):
    with pytest.raises(ValueError, match=message):
        fit(pd.DataFrame(X).add_prefix("x").assign(odd=column), y, 2)


@pytest.mark.parametrize(
    "labels",
    [
        list("dcba" * 60),
        pd.Categorical(list("dcba" * 60)),
        pd.Series(list("dcba" * 60), index=range(240, 0, -1), dtype="string"),
        pd.DataFrame({"label": y}),
        y[:, None],
        y / 2 - 1,
        ["a", 1, 2.5, "b"] * 60,
    ],
)
def test_labels_of_any_type(fit, labels):
    assert fit(X, labels, 2).cost == fit(X, y, 2).cost


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([*y[1:], np.nan], "missing label .* in row 239"),
        ([None, *"abc"] * 60, "missing label"),
        ([np.nan, *"abc"] * 60, "missing label"),
        (pd.array([None, 1, 2, 3] * 60, dtype="Int64"), "missing label"),
        (pd.array([None, *"abc"] * 60, dtype="string"), "missing label"),
        (np.ma.masked_equal(y, 3), "missing"),
        (y % 3 - 1, "unlabelled=None"),
        (np.arange(240).astype(str), "class of its own"),
        (np.ones(240), "one class only"),
        (y[1:], "y must have one entry for each of the 240 rows"),
    ],
)
def test_invalid_labels_raise(fit, labels, message):
    with pytest.raises(ValueError, match=message):
        fit(X, labels, 2)


def test_sampling_pairs_from_continuous_target_raises():
    with pytest.raises(ValueError, match="continuous"):
        Pairs.sample(X, np.round(X[:, 3], 1))


def test_similar_pairs_in_one_component():
    video = np.column_stack([np.linspace(0, 1, 240), X[:, 2:]])
    frames = np.column_stack([np.arange(239), np.arange(1, 240)])
    model = PairDRML(2, preprocessor=video).fit(frames, np.ones(239))
    assert model.feature_importances_.argmax() == 0
    assert model.predict([[5, 6], [5, 200]]).tolist() == [1, -1]


def test_feature_constant_up_to_rounding_has_no_weight(learner):
    shares = np.random.default_rng(0).random((240, 30))
    total = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(total) > 0
    assert not learner(np.column_stack([X, total]), y, 2).metric.components[:, -1].any()


def test_sparse_and_dense_data_with_outliers_give_same_metric(learner):
    rng = np.random.default_rng(0)
    data = np.column_stack([X, np.where(rng.random(240) < 0.05, 0, rng.normal(2000, 10, 240))])
    expected, actual = (
        compute_all_distances(learner(matrix, y, 3), data)
        for matrix in (data, sparse.csr_array(data))
    )
    assert compute_relative_error(actual, expected) < 1e-6


def test_fill_value_does_not_dominate_feature_importances(learner):
    with_fill_value = X.copy()
    with_fill_value[0, 5] = 999_999
    assert learner(with_fill_value, y, 2).metric.feature_importances[5] < 0.05


def test_mislabeled_pairs_do_not_increase_memory():
    index = np.column_stack(np.triu_indices(240, 1))
    similar = np.equal(*y[index.T] % 2)
    mislabeled = similar & (np.cumsum(similar) > 2)
    expected, actual = (
        measure_peak_bytes(partial(drml.learn_pairs, Pairs(X, index, labels)))
        for labels in (similar, mislabeled)
    )
    assert actual < 2 * expected


def test_memory_is_independent_of_target_count():
    Y = X @ np.random.default_rng(0).normal(size=(12, 100))
    expected, actual = (measure_peak_bytes(partial(drml.learn, X, y)) for y in (Y[:, :5], Y))
    assert actual < 3 * expected


def test_hashed_features_need_fewer_than_three_copies_of_map():
    n_features = 2**18
    entries = X.ravel(), np.tile(20_000 * np.arange(12), 240), 12 * np.arange(241)
    hashed = sparse.csr_array(entries, (240, n_features))
    assert measure_peak_bytes(lambda: drml.learn(hashed, y, 32)) < 3 * n_features * 32 * 8


def test_outlier_in_small_sample(learner):
    data = X[:44].copy()
    data[3, :2] = -9999
    assert compute_knn_error(learner(data, y[:44], 2).metric, X, y, X_TEST, Y_TEST) < 0.05


def test_identity_with_two_outlier_rows(learner):
    data, labels = X.copy(), np.where(np.arange(240) < 2, 9, y)
    data[:2, :2] = -99_999
    assert_learns(learner, train=(data, labels))


def test_unit_error_in_one_percent_of_rows(learner):
    data = X.copy()
    data[:3] *= 1000
    assert_learns(learner, train=(data, y))


def test_periodic_row_order_drops_no_rows():
    data = np.random.default_rng(0).normal(size=(900, 5))
    data[2::3, 0] *= 1000
    assert np.allclose(drml.learn(data, np.arange(900) % 2).metric.spreads, data.std(axis=0))


def test_frequent_spikes_do_not_degrade_neighbors():
    rng = np.random.default_rng(0)
    shape = 2, 1200, 3
    spikes = np.where(
        rng.random(shape) < 0.05, rng.exponential(1, shape), rng.normal(0, 1e-3, shape)
    )
    train, test = (
        np.hstack([np.tile(rows, (5, 1)), extra]) for rows, extra in zip((X, X_TEST), spikes)
    )
    labels = np.tile(y, 5)
    assert compute_knn_error(drml.learn(train, labels).metric, train, labels, test, labels) < 0.01
