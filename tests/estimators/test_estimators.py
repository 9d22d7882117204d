import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import compute_knn_error, make_planted_classes
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import fbeta_score, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import drml
from drml.estimators import DRML, KernelDRML, PairDRML

X, y = make_planted_classes(n_classes=12)
PAIRS = drml.Pairs.sample(X, y, 600)
POINTS, SIGNS = X[PAIRS.index], np.where(PAIRS.similar, 1, -1)


@parametrize_with_checks([DRML(), KernelDRML()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_estimator_matches_learn():
    model = DRML(n_components=3, max_iter=50, tol=1e-5, random_state=3)
    expected = drml.learn(X, y, 3, max_iterations=50, tol=1e-5, seed=3).metric.components
    assert np.allclose(model.fit_transform(X, y), X @ expected.T)
    assert DRML(max_iter=4, random_state=np.random.RandomState(0)).fit(X, y).n_iter_ == 4


def test_grid_search_finds_planted_dimension():
    pipeline = make_pipeline(DRML(), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"drml__n_components": [1, 2]}, cv=2).fit(X, y)
    assert search.best_params_ == {"drml__n_components": 2}


@pytest.mark.parametrize("given", [{}, {"loss": drml.Comparison(), "regularizer": drml.Burg()}])
def test_grid_search_sets_nested_term_parameters(given):
    grid = {"drml__regularizer__weight": [1e-3, 1e-1], "drml__loss__margin": [0.5, 2]}
    search = GridSearchCV(make_pipeline(DRML(2, **given), KNeighborsClassifier()), grid, cv=2).fit(
        X, y
    )
    used = search.best_estimator_["drml"].result_.settings
    assert used["regularizer"].weight == search.best_params_["drml__regularizer__weight"]
    assert used["loss"].margin == search.best_params_["drml__loss__margin"]
    assert given.get("loss", drml.Comparison()).margin == 1
    with pytest.raises(ValueError, match="Invalid parameters"):
        DRML(**given).set_params(loss__width=1)


def test_pipeline_improves_regressor():
    target = X[:, 2] - X[:, 3]
    baseline, actual = (
        make_pipeline(step, KNeighborsRegressor()).fit(X[::2], target[::2])
        for step in (None, DRML())
    )
    assert baseline.score(X[1::2], target[1::2]) < 0.8 < 0.95 < actual.score(X[1::2], target[1::2])
    assert set(np.argsort(actual["drml"].feature_importances_)[-2:]) == {2, 3}


@pytest.mark.parametrize("kind", ["classes", "continuous", "labels"])
def test_kernel_metric_learns_nonlinear_target(kind):
    rows = np.random.default_rng(0).standard_normal((1000, 10))
    radius = np.linalg.norm(rows, axis=1)
    outer = radius > np.median(radius)
    target = {"classes": outer, "continuous": radius, "labels": np.c_[outer, ~outer]}[kind]
    linear, kernel = (
        compute_knn_error(
            model.fit(rows[:600], target[:600]), rows[:600], outer[:600], rows[600:], outer[600:]
        )
        for model in (DRML(), KernelDRML())
    )
    assert kernel < linear / 2


def test_pandas_input_and_output():
    frame = pd.DataFrame(X, index=range(5, 245)).add_prefix("x")
    model = DRML(2).set_output(transform="pandas").fit(frame, y)
    out = model.transform(frame.iloc[:, ::-1])
    assert list(model.feature_names_in_) == list(frame)
    assert (list(out), out.index[0]) == (["drml0", "drml1"], 5)
    assert np.allclose(out, X @ model.components_.T)


@pytest.mark.parametrize(("kind", "data"), [(DRML, (X, y)), (PairDRML, (POINTS, SIGNS))])
def test_warm_start_resumes_previous_fit(kind, data):
    model = kind(2, warm_start=True).fit(*data)
    earlier = model.metric_.pairwise_distances(X)
    model.set_params(max_iter=0).fit(*data)
    assert np.allclose(model.metric_.pairwise_distances(X), earlier)


@pytest.fixture(scope="module")
def model():
    return PairDRML(2).fit(POINTS, SIGNS)


def test_metric_learn_interface(model):
    L, delta = model.components_, POINTS[:, 0] - POINTS[:, 1]
    distances = np.linalg.norm(delta @ L.T, axis=1)
    assert np.allclose(model.transform(X), X @ L.T)
    assert np.allclose(model.get_mahalanobis_matrix(), L.T @ L)
    assert np.allclose(model.pair_distance(POINTS), distances)
    assert np.allclose(model.pair_score(POINTS), -distances)
    assert np.allclose(model.decision_function(POINTS), model.threshold_ - distances)
    assert np.array_equal(model.predict(POINTS), np.where(distances <= model.threshold_, 1, -1))
    assert model.score(POINTS, SIGNS) == pytest.approx(roc_auc_score(SIGNS, -distances))
    metric = pickle.loads(pickle.dumps(model.get_metric()))
    assert metric(*POINTS[0], squared=True) == pytest.approx(distances[0] ** 2)
    assert metric(np.uint8([0] * 12), np.uint8([1] * 12)) == pytest.approx(
        metric([1] * 12, [0] * 12)
    )
    assert (pickle.loads(pickle.dumps(model)).set_threshold(0).predict(POINTS) == -1).all()
    with pytest.raises(NotFittedError):
        clone(model).predict(POINTS)


@pytest.mark.parametrize("preprocessor", [X, X.tolist(), pd.DataFrame(X), X.__getitem__])
def test_preprocessor_and_binary_labels_give_same_metric(model, preprocessor):
    indexed = PairDRML(2, preprocessor=preprocessor).fit(PAIRS.index, (SIGNS + 1) // 2)
    for subset in (np.s_[:3], np.s_[:]):
        assert np.allclose(
            indexed.pair_distance(PAIRS.index[subset]), model.pair_distance(POINTS[subset])
        )
    assert np.allclose(indexed.transform([3, 1]), model.transform(X[[3, 1]]))
    assert set(indexed.predict(PAIRS.index)) == {0, 1}


def test_negative_row_index_raises():
    with pytest.raises(ValueError, match="negative"):
        PairDRML(2, preprocessor=X).fit([[0, -1]], [1])


def test_callable_preprocessor_accepts_string_keys(model):
    files = {f"{row:03}.png": values for row, values in enumerate(X)}
    names = np.array(list(files))
    keyed = PairDRML(2, preprocessor=lambda keys: [files[key] for key in keys])
    keyed.fit(names[PAIRS.index].tolist(), SIGNS)
    assert np.allclose(keyed.pair_distance(names[PAIRS.index]), model.pair_distance(POINTS))
    assert np.allclose(keyed.transform(["003.png"]), model.transform(X[[3]]))


def test_decision_function_agrees_with_predict():
    wrapped = FixedThresholdClassifier(PairDRML(2, preprocessor=X)).fit(PAIRS.index, SIGNS)
    assert np.array_equal(wrapped.predict(PAIRS.index), wrapped.estimator_.predict(PAIRS.index))
    assert np.mean(wrapped.predict(PAIRS.index) == SIGNS) > 0.9


def test_sample_weight_multiplies_default_weights():
    weight = np.random.default_rng(0).integers(3, size=600)
    expected = drml.learn_pairs(drml.Pairs(X, PAIRS.index, SIGNS, weight * PAIRS.weight), 2)
    actual = PairDRML(2).fit(POINTS, SIGNS, sample_weight=weight)
    assert np.allclose(actual.components_, expected.metric.components)


@pytest.mark.parametrize("scoring", ["roc_auc", "accuracy", None])
def test_pair_estimator_supports_grid_search(scoring):
    search = GridSearchCV(PairDRML(preprocessor=X), {"n_components": [1, 2]}, scoring=scoring, cv=2)
    assert search.fit(PAIRS.index, PAIRS.similar).best_score_ > 0.85


@pytest.mark.parametrize(
    ("options", "objective"),
    [
        ({"strategy": "accuracy"}, lambda predicted: np.mean(predicted == PAIRS.similar)),
        (
            {"strategy": "f_beta", "beta": 2},
            lambda predicted: fbeta_score(PAIRS.similar, predicted, beta=2),
        ),
        (
            {"strategy": "max_tpr", "min_rate": 0.99},
            lambda predicted: predicted[:300].sum() * (predicted[300:].sum() <= 3),
        ),
        (
            {"strategy": "max_tnr", "min_rate": 0.9},
            lambda predicted: (~predicted[300:]).sum() * (predicted[:300].sum() >= 270),
        ),
    ],
)
def test_calibration_finds_optimal_threshold(model, options, objective):
    model = pickle.loads(pickle.dumps(model)).calibrate_threshold(POINTS, SIGNS, **options)
    distances = model.pair_distance(POINTS)
    best = max(objective(distances <= threshold) for threshold in distances)
    assert objective(model.predict(POINTS) == 1) == pytest.approx(best)


def test_default_threshold_generalizes_to_new_identities():
    actual = []
    for seed in range(12):
        rng, ids = np.random.default_rng(seed), np.arange(600) // 5
        embeddings = rng.standard_normal((120, 300))[ids] + 1.2 * rng.standard_normal((600, 300))
        train, test = (
            drml.Pairs.sample(embeddings[part], ids[part]) for part in (ids < 60, ids >= 60)
        )
        model = PairDRML(30).fit(train.X[train.index], train.similar)
        thresholds = [model.threshold_] + [
            model.calibrate_threshold(each.X[each.index], each.similar).threshold_
            for each in (train, test)
        ]
        distances = model.metric_.within(test)
        actual.append([np.mean((distances <= each) == test.similar) for each in thresholds])
    default, overfitted, best = np.mean(actual, axis=0)
    assert overfitted + 0.05 < default > best - 0.08


def make_identities(seed, count, views=2):
    """Return training rows and identities, then those of as many new identities."""
    rng, ids = np.random.default_rng(seed), np.arange(2 * count * views) // views
    rows = rng.standard_normal((2 * count, 30))[ids]
    rows += rng.standard_normal(rows.shape) * np.linspace(0.4, 2, 30)
    return rows[ids < count], ids[ids < count], rows[ids >= count], ids[ids >= count]


def measure_accept_rates(params, count, views, corrupt_labels=lambda pairs, rng: pairs.similar):
    """Return the mean false- and true-accept rates on new identities, over ten fits."""
    actual = []
    for seed in range(10):
        rows, ids, new_rows, new_ids = make_identities(seed, count, views)
        train, test = (
            drml.Pairs.sample(rows, ids),
            drml.Pairs.sample(new_rows, new_ids, n_dissimilar=10**5),
        )
        similar = corrupt_labels(train, np.random.default_rng(seed))
        model = PairDRML(preprocessor=rows).fit(train.index, similar, calibration_params=params)
        accepted = model.metric_.within(test) <= model.threshold_
        actual.append([accepted[~test.similar].mean(), accepted[test.similar].mean()])
    return np.mean(actual, axis=0)


@pytest.mark.parametrize(
    ("rate", "count", "views"), [(0.01, 300, 2), (0.001, 300, 2), (0.01, 30, 8)]
)
def test_false_accept_rate_holds_on_new_identities(rate, count, views):
    assert (
        rate / 10
        < measure_accept_rates({"strategy": "max_tpr", "min_rate": 1 - rate}, count, views)[0]
        < 1.1 * rate
    )


def test_true_accept_rate_holds_on_new_identities():
    assert 0.93 < measure_accept_rates({"strategy": "max_tnr", "min_rate": 0.95}, 45, 8)[1] < 0.985


def test_mislabeled_pairs_do_not_merge_identities():
    def corrupt_labels(pairs, rng):
        return pairs.similar | (rng.random(len(pairs)) < 60 / (~pairs.similar).sum())

    assert (
        0.001
        < measure_accept_rates({"strategy": "max_tpr", "min_rate": 0.99}, 45, 14, corrupt_labels)[0]
        < 0.011
    )


def make_records(seed):
    """Return training pairs and all test pairs of records, a fifth of which are singletons."""
    rng, ids = np.random.default_rng(seed), np.r_[np.arange(800) // 2, 400:600]
    old, new = (rng.normal(size=(600, 20))[ids] + rng.normal(0, 0.4, (1000, 20)) for _ in range(2))
    return drml.Pairs.sample(old, ids), drml.Pairs.sample(new, ids, n_dissimilar=10**6)


def test_prevalence_adapts_threshold():
    scores = []
    for train, test in map(make_records, range(3)):
        for prevalence in (None, test.similar.mean()):
            params = {"strategy": "f_beta", "prevalence": prevalence}
            model = PairDRML(preprocessor=train.X).fit(train.index, train.similar, None, params)
            accepted = model.metric_.within(test) <= model.threshold_
            scores.append(fbeta_score(test.similar, accepted, beta=1))
    assert np.mean(scores[::2]) + 0.1 < np.mean(scores[1::2]) > 0.9


def test_singleton_identities_allow_rate_constraint():
    (train, test), params = make_records(0), {"strategy": "max_tpr", "min_rate": 0.999}
    model = PairDRML(preprocessor=train.X).fit(train.index, train.similar, None, params)
    assert np.mean(model.metric_.within(test)[~test.similar] <= model.threshold_) < 0.002


def test_calibration_error_leaves_model_unchanged(model):
    def compute_loss(d, pairs):
        if len(pairs) < 600:
            raise ValueError("custom error")
        return drml.Logistic()(d, pairs)

    repeated = pickle.loads(pickle.dumps(model)).set_params(loss=compute_loss, n_components=3)
    with pytest.raises(ValueError, match="custom error"):
        repeated.fit(POINTS, SIGNS)
    assert np.array_equal(repeated.decision_function(POINTS), model.decision_function(POINTS))


@pytest.mark.parametrize("kind", [DRML, KernelDRML])
def test_failed_refit_leaves_model_unchanged(kind):
    frame = pd.DataFrame(X).add_prefix("x")
    model = kind(2).fit(frame, y)
    before = model.transform(frame)
    for bad_y, p in [(np.ones(240), 2), (y, 10**6)]:
        with pytest.raises(ValueError):
            model.set_params(n_components=p).fit(5 * X[:, :4], bad_y)
        assert np.array_equal(model.transform(frame.iloc[:, ::-1]), before)


def test_kernel_metric_ignores_outlier_and_matches_columns():
    with_outlier, target = X.copy(), X[:, 2] * X[:, 3]
    with_outlier[5, 2] = 999_999
    batch = pa.RecordBatch.from_pandas(pd.DataFrame(with_outlier).add_prefix("x"))
    clean, corrupted = KernelDRML().fit(X, target), KernelDRML().fit(batch, target)
    assert np.allclose(
        corrupted.transform(batch.select(range(11, -1, -1))), corrupted.transform(batch)
    )
    new = make_planted_classes(1000, seed=1)[0]
    scores = [
        KNeighborsRegressor()
        .fit(m.transform(X), target)
        .score(m.transform(new), new[:, 2] * new[:, 3])
        for m in (clean, corrupted)
    ]
    assert scores[1] > scores[0] - 0.1


def test_kernel_transform_has_bounded_memory():
    model, many = KernelDRML(2).fit(X, y), np.tile(X, (200, 1))
    tracemalloc.start()
    Z = model.transform(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.allclose(Z[-240:], model.transform(X))
    assert peak < 48_000 * 480 * 8 / 2  # half of all the features


@pytest.mark.parametrize(("kind", "data"), [(DRML, (X, y)), (PairDRML, (POINTS, SIGNS))])
def test_cosine_estimator_distances_are_consistent(kind, data):
    model = kind(3, cosine=True).fit(*data)
    assert np.allclose(np.linalg.norm(model.transform(X), axis=1), 1)
    assert model.get_metric()(*POINTS[0]) == pytest.approx(model.pair_distance(POINTS)[0])


def test_ambiguous_single_row_raises():
    model = PairDRML(2, preprocessor=np.abs(X).round()).fit(PAIRS.index, SIGNS)
    with pytest.raises(ValueError, match="single row"):
        model.transform(model.preprocessor[0])


def test_unsupported_rate_raises_and_keeps_metric():
    rows, ids, *_ = make_identities(0, 30)
    train, model = drml.Pairs.sample(rows, ids), PairDRML(preprocessor=rows)
    params = {"strategy": "max_tpr", "min_rate": 0.9999}
    with pytest.raises(ValueError, match="needs at least 20,000 dissimilar pairs"):
        model.fit(train.index, train.similar, calibration_params=params)
    with pytest.raises(NotFittedError, match="calibrate_threshold"):
        model.predict(train.index)
    with pytest.raises(ValueError, match=r"20,000 .* there are 30 "):
        model.calibrate_threshold(train.index, train.similar, **params)
    assert model.calibrate_threshold(train.index, train.similar).predict(train.index).any()


def test_sampled_negatives_exclude_true_pairs():
    rows, ids, new_rows, new_ids = make_identities(0, 90, views=8)
    index = (train := drml.Pairs.sample(rows, ids)).index[train.similar]
    params, test = {"strategy": "max_tpr", "min_rate": 0.99}, drml.Pairs.sample(new_rows, new_ids)
    model = PairDRML(preprocessor=rows).fit(index, np.ones(len(index)), calibration_params=params)
    # True pairs among the sampled negatives would lower the threshold to nearly zero.
    assert np.mean(model.metric_.within(test)[test.similar] <= model.threshold_) > 0.1


def test_class_fragments_are_not_sampled_as_negatives():
    rows, labels = make_planted_classes(4800)
    sparse_pairs = drml.Pairs.sample(rows, labels, 2400)
    model = PairDRML(2, preprocessor=rows)
    model.fit(
        sparse_pairs.index, sparse_pairs.similar, None, {"strategy": "max_tpr", "min_rate": 0.95}
    )
    assert model.predict(sparse_pairs.index)[sparse_pairs.similar].mean() > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: clone(model).fit(PAIRS.index, SIGNS), "preprocessor"),
        (lambda model: model.calibrate_threshold(POINTS, SIGNS, prevalence=2), "prevalence"),
        (lambda model: clone(model).fit(POINTS, SIGNS + 1), "y must be"),
        (lambda model: clone(model).fit(POINTS, SIGNS, -np.ones(600)), "sample_weight"),
        (lambda model: model.calibrate_threshold(POINTS, SIGNS, "best"), "strategy must be"),
        (lambda model: model.calibrate_threshold(POINTS, SIGNS, "max_tpr"), "min_rate"),
        (lambda model: model.calibrate_threshold(POINTS, SIGNS, min_rate=0.9), "max_tpr"),
        (lambda model: model.calibrate_threshold(POINTS, SIGNS, beta=2), "f_beta"),
        (lambda model: model.calibrate_threshold(POINTS[:9], SIGNS[:9]), "both similar and"),
    ],
)
def test_invalid_input_raises(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


def test_low_rate_with_few_identities_raises():
    rows, ids, *_ = make_identities(0, 14, views=20)
    train, params = drml.Pairs.sample(rows, ids), {"strategy": "max_tpr", "min_rate": 0.999}
    with pytest.raises(ValueError, match="needs at least 2,000"):
        PairDRML(preprocessor=rows).fit(train.index, train.similar, calibration_params=params)


@pytest.mark.parametrize("offset", [-100, 10**15, 2**63 - 100])
def test_callable_preprocessor_keys_are_opaque(model, offset):
    rows = {offset + index: row for index, row in enumerate(X)}
    keys = (PAIRS.index.astype(object) + offset).tolist()
    keyed = PairDRML(
        2, preprocessor=lambda keys: [rows[key] for key in keys], loss=drml.Logistic(1, 3)
    )
    assert np.allclose(keyed.fit(keys, SIGNS).pair_distance(keys), model.pair_distance(POINTS))


def make_candidate_pairs(seed):
    """Return each record with its five nearest candidates, as a blocking step does."""
    rng = np.random.default_rng(seed)
    right = rng.normal(size=(1000, 12))
    left = right + 0.7 * rng.normal(size=(1000, 12))
    candidates = np.argsort(cdist(left, right))[:, :5].ravel()
    records = np.repeat(np.arange(1000), 5)
    return np.stack([left[records], right[candidates]], axis=1), records == candidates


def test_threshold_applies_to_candidate_pairs():
    params = {"strategy": "max_tpr", "min_rate": 0.95}
    scores = []
    for seed in range(4):
        train, (pairs, similar) = make_candidate_pairs(seed), make_candidate_pairs(seed + 10)
        accuracy = np.mean(PairDRML().fit(*train).predict(pairs) == similar)
        model = PairDRML().fit(*train, calibration_params=params)
        scores.append([accuracy - np.mean(~similar), model.predict(pairs[~similar]).mean()])
    gain, false_accept_rate = np.mean(scores, axis=0)
    assert gain > 0
    assert 0.03 < false_accept_rate < 0.065


def test_pair_estimator_supports_set_output():
    pipeline = make_pipeline(FunctionTransformer(), PairDRML(2, preprocessor=X))
    pipeline.set_output(transform="pandas").fit(PAIRS.index.tolist(), SIGNS)
    assert pipeline.score(PAIRS.index.tolist(), SIGNS) > 0.9
    assert list(pipeline[-1].transform(X)) == ["pairdrml0", "pairdrml1"]


def test_pairs_object_raises_with_instructions():
    with pytest.raises(ValueError, match=r"preprocessor=pairs\.X"):
        PairDRML().fit(PAIRS, PAIRS.similar)


def test_kernel_estimator_rejects_zero_components():
    with pytest.raises(ValueError, match="n_components"):
        KernelDRML(0).fit(X, y)


@pytest.mark.parametrize("cosine", [False, True])
def test_get_metric_accepts_labeled_and_sparse_rows(cosine):
    frame = pd.DataFrame(X).add_prefix("x")
    model = DRML(3, cosine=cosine).fit(frame, y)
    expected = pytest.approx(model.metric_.distances(X[:1], X[1:2])[0])
    assert model.get_metric()(frame.iloc[0, ::-1], frame.iloc[[1], ::-1]) == expected
    assert model.get_metric()(sparse.csr_array(X[:1]), sparse.coo_array(X[1])) == expected


@pytest.mark.parametrize("kind", [DRML, KernelDRML])
def test_groups_are_routed_through_pipeline(kind):
    groups = np.arange(240) % 120
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(kind(2).set_fit_request(groups=True), KNeighborsClassifier())
        actual = pipeline.fit(X, y, groups=groups)[0].transform(X)
    assert np.array_equal(actual, kind(2).fit(X, y, groups=groups).transform(X))
    assert not np.allclose(actual, kind(2).fit_transform(X, y))
