import autograd.numpy as anp
import numpy as np
import pytest
from helpers import (
    compute_all_distances,
    compute_gram,
    compute_knn_error,
    compute_relative_error,
    make_planted_classes,
)
from pymanopt.optimizers import NelderMead, TrustRegions
from scipy import sparse
from scipy.stats import spearmanr
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

import drml
from drml import Pairs, learn, learn_pairs


def test_learn_beats_pca_on_digits(digits):
    pca = drml.Metric.from_components(PCA(8).fit(digits[0]).components_)
    assert compute_knn_error(learn(*digits[:2], 8).metric, *digits) < 0.8 * compute_knn_error(
        pca, *digits
    )


def test_two_components_beat_lda_on_digits(digits):
    lda = LinearDiscriminantAnalysis().fit(*digits[:2]).scalings_[:, :2].T
    actual = compute_knn_error(learn(*digits[:2], 2).metric, *digits)
    assert actual < compute_knn_error(drml.Metric.from_components(lda), *digits)


def test_multimodal_classes_are_separated():
    X = np.random.default_rng(0).uniform(-1, 1, (1600, 8))
    y = X[:, 0] * X[:, 1] > 0  # the class means coincide
    assert (
        compute_knn_error(learn(X[:800], y[:800], 2).metric, X[:800], y[:800], X[800:], y[800:])
        < 0.08
    )


def test_settings_report_selected_values(digits):
    result = learn(*digits[:2])
    assert (
        result.settings["n_components"]
        == len(result.metric.components)
        == np.sum(np.ptp(digits[0], axis=0) > 0)
    )
    assert result.settings["regularizer"].prior > 0
    assert result.settings["ridge"] > 0 and 0 < result.settings["trust"] <= 1
    assert "Comparison" in repr(result)


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_raw_features_match_standardized_accuracy(load):
    X, y = load(return_X_y=True)
    raw, standard = (
        compute_knn_error(learn(Y[::2], y[::2], 10).metric, Y[::2], y[::2], Y[1::2], y[1::2])
        for Y in (X, (X - X.mean(axis=0)) / X.std(axis=0))
    )
    assert raw <= min(standard + 0.01, 0.07)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": drml.Softmax()},
        {"loss": drml.WeightedSum((0.6, drml.Softmax()), (0.4, drml.Logistic()))},
        {"regularizer": drml.Burg(weight=0.01)},
        {"optimizer": TrustRegions(max_iterations=8, verbosity=0)},
    ],
)
def test_options_are_used(options):
    X, y = make_planted_classes()
    result = learn(X, y, 2, **options)
    assert compute_knn_error(result.metric, X, y, *make_planted_classes(seed=1)) < 0.02
    assert result.cost != learn(X, y, 2).cost


LEARNERS = {
    "learn": lambda X, y, **options: learn(X, y, **options),
    "learn_pairs": lambda X, y, **options: learn_pairs(Pairs.sample(X, y, 300), **options),
    "learn_matches": lambda X, y, **options: drml.learn_matches(
        X, X, Pairs.sample(X, y, 300).index[:150], **options
    ),
}


@pytest.fixture(params=LEARNERS)
def learner(request):
    return LEARNERS[request.param]


def test_settings_reproduce_fit(learner):
    X, y = datasets.load_wine(return_X_y=True)
    first = learner(X, y)
    repeated = learner(
        X, y, **{name: first.settings[name] for name in ("n_components", "loss", "regularizer")}
    )
    assert np.array_equal(repeated.metric.components, first.metric.components)


@pytest.mark.parametrize("regularizer", [lambda M: 0.01 * anp.trace(M), drml.Burg(0.01, 2)])
def test_custom_regularizer_is_scale_invariant(learner, regularizer):
    X, y = datasets.load_wine(return_X_y=True)
    baseline, scaled = (
        compute_all_distances(learner(Y, y, n_components=3, regularizer=regularizer), Y)
        for Y in (X, 1e3 * X)
    )
    assert compute_relative_error(scaled, baseline) < 1e-6


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_components_are_uncorrelated_and_ordered(load):
    X, y = load(return_X_y=True)
    units = 1e4
    baseline, scaled = learn(X, y).metric, learn(X * units, y).metric
    covariance = np.cov(baseline.transform(X).T, bias=True)
    assert np.allclose(covariance, np.diag(baseline.variances))
    assert (np.diff(baseline.variances) <= 0).all()
    assert compute_relative_error(scaled.transform(X * units), baseline.transform(X)) < 1e-5
    assert np.allclose(scaled.feature_importances, baseline.feature_importances, atol=1e-6)


def test_loss_receives_original_row_indices(learner):
    X, y = make_planted_classes(480)
    X[5] *= 1e4
    labels, received = np.where(np.arange(480) % 3 == 0, -1, y), []

    def compute_loss(d, pairs):
        received.append(pairs)
        return drml.Logistic()(d, pairs)

    learner(X, labels, n_components=2, loss=compute_loss)
    for pairs in received:
        rows = pairs.index % 480  # documents follow the queries
        assert np.equal(*y[rows[pairs.similar].T]).all()
        assert np.allclose((pairs.X @ np.eye(12))[pairs.index], X[rows])


def test_loss_can_index_targets_by_row():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 6))
    index, targets = rng.integers(200, 400, (3000, 2)), X[:, 0] - X[:, 1]

    def compute_stress(d, pairs):
        return anp.mean((d - np.subtract(*targets[pairs.index.T]) ** 2) ** 2)

    pairs = Pairs(X, index, np.arange(3000) % 2)
    actual = learn_pairs(pairs, 1, loss=compute_stress).metric.transform(X)
    assert abs(np.corrcoef(actual[:, 0], targets)[0, 1]) > 0.999


def test_penalty_uses_units_of_x(learner):
    X, y = make_planted_classes()
    X *= np.logspace(1, -1, 12)

    def compute_penalty(L):
        return 1e6 * anp.sum((anp.sum(L[:, 10:] ** 2, axis=0) - np.array([0.01, 0.04])) ** 2)

    L = learner(X, y, n_components=6, penalty=compute_penalty).metric.components
    assert np.allclose(np.diag(L.T @ L)[10:], [0.01, 0.04], rtol=0.05)


def test_callback_uses_units_of_x_and_can_stop(learner):
    X, y = make_planted_classes(n_classes=40)
    seen = []
    result = learner(
        1000 * X, y, n_components=3, callback=lambda *step: seen.append(step) or len(seen) == 2
    )
    assert (result.status, result.iterations) == (drml.Status.CALLBACK, 2)
    assert compute_relative_error(compute_gram(seen[-1][0]), compute_gram(result.point)) < 1e-9
    assert seen[-1][1] == result.cost


@pytest.mark.parametrize("constant", [0, 30])
def test_poor_initial_point_does_not_stall(digits, constant):
    X, y, X_test, y_test = digits
    X, X_test = (np.pad(rows, ((0, 0), (constant, 0))) for rows in (X, X_test))
    start = drml.Metric.from_components(np.eye(X.shape[1])[:10])
    actual, usual = (
        compute_knn_error(learn(X, y, 10, initial_point=at).metric, X, y, X_test, y_test)
        for at in (start, None)
    )
    assert actual < usual + 0.03


def test_minus_one_marks_unlabeled_rows(digits):
    X, y = digits[:2]
    known = np.arange(len(y)) % 5 == 0
    marked, dropped = learn(X, np.where(known, y, -1)), learn(X[known], y[known])
    assert marked.settings["unlabelled_rows"] == 360
    assert (
        compute_relative_error(compute_all_distances(marked, X), compute_all_distances(dropped, X))
        < 1e-9
    )


@pytest.mark.parametrize(
    ("names", "unlabelled", "count"),
    [
        ([-1, 1, 1, 1], "auto", 0),
        ([-2, -1, 0, 1], None, 0),
        ([-2, -1, 0, 1], [-1, -2], 120),
        ([np.nan, 0, 1, 2], np.nan, 60),
        (["a", "b", "c", "d"], "unknown", 0),
        ([-1.0, 0.0, 1.0, 2.0], "auto", 60),
        ([-1, 0, 1, 2], None, 0),
        ([-1, 0, 1, 1], None, 0),
        ([-1, 0, 1, 1], -1, 60),
        (["?", "a", "b", "c"], "?", 60),
    ],
)
def test_unlabeled_row_count(names, unlabelled, count):
    X, y = make_planted_classes()
    assert learn(X, np.array(names)[y], unlabelled=unlabelled).settings["unlabelled_rows"] == count


def test_hashed_text_with_million_features():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    columns = np.column_stack([y, rng.integers(2**20, size=(200, 9))])
    X = sparse.csr_array((np.ones(2000), columns.ravel(), 10 * np.arange(201)), (200, 2**20))
    assert set(np.argsort(learn(X, y, 2).metric.feature_importances)[-2:]) == {0, 1}


def test_pair_metric_generalizes_to_new_identities():
    X, y = make_planted_classes(600, 20, n_classes=12)
    seen = y % 2 == 0
    metric = learn_pairs(Pairs.sample(X[seen], y[seen], 2000)).metric
    test = Pairs.sample(X[~seen], y[~seen], 2000)
    assert roc_auc_score(test.similar, -metric.within(test)) > 0.98


@pytest.mark.parametrize("width", [3, 4])
def test_comparisons_recover_true_distance(width):
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((200, 8)), drml.Metric.from_components(rng.random((2, 8)))
    a, b, c, d = rng.integers(200, size=(4, 3000))
    index = np.column_stack([a, b, a if width == 3 else c, d])
    swap = truth.distances(X[a], X[b]) > truth.distances(X[index[:, 2]], X[d])
    index[swap] = index[swap][:, [2, 3, 0, 1]]
    pairs = Pairs.from_comparisons(X, index[:, [0, 1, 3]] if width == 3 else index)
    for result in (learn_pairs(pairs, 2), drml.solve(drml.Problem(pairs, 2))):
        assert spearmanr(result.metric.within(pairs), truth.within(pairs)).statistic > 0.98


def test_unpaired_rows_are_ignored():
    X, y = make_planted_classes()
    pairs = Pairs.sample(X, y, 2000)
    padded = Pairs(np.vstack([X, 50 * X]), pairs.index, pairs.similar)
    assert (
        compute_relative_error(
            *(compute_all_distances(learn_pairs(each, 3), X) for each in (padded, pairs))
        )
        < 1e-8
    )


def test_seed_determines_anchors():
    X, y = make_planted_classes(3000)
    starts = []

    def compute_loss(d, pairs):
        starts.append(np.unique(pairs.group))
        return drml.Logistic()(d, pairs)

    first, repeated, other = (
        (learn(X, y, 1, loss=compute_loss, max_iterations=0, seed=seed), starts[-1])[1]
        for seed in (1, 1, 2)
    )
    assert len(first) == 1000
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("seed", range(6))
def test_distances_are_invariant_to_label_names_shift_and_scale(learner, seed):
    rng = np.random.default_rng(seed)
    n_samples, n_features = rng.integers(60, 300), rng.choice([3, 20, 200])
    X, y = make_planted_classes(n_samples, n_features, rng.integers(2, 9), seed)
    transformed = (X + rng.uniform(-1e3, 1e3, n_features)) * 10 ** rng.uniform(-30, 30)
    names = rng.permutation(list("abcdefghi"))
    expected = compute_all_distances(learner(X, y, n_components=3), X)
    actual = compute_all_distances(learner(transformed, names[y], n_components=3), transformed)
    assert compute_relative_error(actual, expected) < 1e-6


@pytest.mark.parametrize("copied", [False, True])
def test_sparse_pair_sample_gets_no_false_negatives(copied):
    X, y = drml.datasets.load_digits()
    X, y = X[np.isin(y, (3, 8))], y[np.isin(y, (3, 8))]
    train, test = Pairs.sample(X[::2], y[::2], 100), Pairs.sample(X[1::2], y[1::2])
    result = learn_pairs(
        Pairs.from_arrays(*train.X[train.index.T], train.similar) if copied else train
    )
    assert result.settings["added_pairs"] == 0
    assert roc_auc_score(test.similar, -result.metric.within(test)) > 0.9


def test_zero_penalty_has_no_effect(learner, digits):
    baseline, zero = (
        learner(*digits[:2], penalty=each) for each in (None, lambda L: 0 * anp.sum(L**2))
    )
    assert zero.iterations == baseline.iterations
    assert compute_relative_error(compute_gram(zero.point), compute_gram(baseline.point)) < 1e-6


@pytest.mark.parametrize("loss", [drml.Logistic(1, 3), drml.Logistic(threshold=50)])
def test_fit_is_independent_of_loss_type(learner, loss):
    X, y = make_planted_classes(n_classes=120)
    equals = loss, drml.WeightedSum((1, loss)), lambda d, pairs: loss(d, pairs)
    first, *others = (learner(X, y, n_components=3, loss=each) for each in equals)
    assert first.settings.get("added_pairs", 1) > 0
    assert (
        max(
            compute_relative_error(compute_gram(other.point), compute_gram(first.point))
            for other in others
        )
        < 1e-6
    )


def test_unmet_tol_is_not_converged(learner, digits):
    result = learner(*digits[:2], n_components=5, tol=1e-12, max_iterations=12)
    assert not result.converged


@pytest.mark.parametrize("name", ["learn", "learn_pairs"])
def test_cosine_metric_persists_through_initial_point(name, digits):
    X, y, X_test, y_test = digits
    first = LEARNERS[name](X, y, cosine=True)
    repeated = LEARNERS[name](X_test, y_test, initial_point=first)
    assert first.metric.components.shape == (64, 64)
    assert np.array_equal(repeated.metric.centre, first.metric.centre)
    assert np.allclose(np.linalg.norm(repeated.metric.transform(X), axis=1), 1)
    assert compute_knn_error(first.metric, *digits) < 0.07


def test_matrix_prior_raises():
    with pytest.raises(ValueError, match="as a penalty"):
        learn(*make_planted_classes(), 2, regularizer=drml.Burg(prior=np.diag([1.0, 2])))


def test_terms_receive_requested_n_components():
    X, y = make_planted_classes(n=3)
    shapes = set()
    learn(
        np.pad(X, ((0, 0), (0, 2))), y, 5, max_iterations=2,
        penalty=lambda L: shapes.add(L.shape) or anp.sum(L**2),
        callback=lambda point, cost: shapes.add(point[0].shape),
    )  # fmt: skip
    assert shapes == {(5, 5)}


def test_derivative_free_optimizer_respects_max_iterations():
    X, y = make_planted_classes(200, 2, n_classes=20)
    optimizer = NelderMead(max_iterations=15, verbosity=0)
    assert (
        learn(X, y, 1, optimizer=optimizer, max_iterations=5).status is drml.Status.MAX_ITERATIONS
    )


def test_completed_rounds_are_converged(learner, digits):
    assert learner(*digits[:2], n_components=5).status is drml.Status.CONVERGED
    assert learner(*digits[:2], n_components=5, tol=1e-12).status is drml.Status.STOPPED
    result = learner(*digits[:2], n_components=5, max_iterations=1)
    assert (result.status, result.iterations) == (drml.Status.MAX_ITERATIONS, 1)


def test_numpy_loss_with_gradient_is_accepted(learner):
    class NumpyLoss:
        def __call__(self, d, pairs):
            return drml.Logistic()(np.asarray(d), pairs)

        def gradient(self, d, pairs):
            return drml.Logistic().gradient(d, pairs)

    optimizer = TrustRegions(max_iterations=2, verbosity=0)
    expected, actual = (
        learner(*make_planted_classes(), n_components=2, loss=loss, optimizer=optimizer).cost
        for loss in (drml.Logistic(), NumpyLoss())
    )
    assert actual == pytest.approx(expected, rel=1e-4)


def make_panel(seed):
    """Return 120 subjects with seven rows each. Only feature 0 is related to the class."""
    rng, subjects = np.random.default_rng(seed), np.arange(840) // 7
    X = rng.normal(size=(120, 8))[subjects] + rng.normal(size=(840, 8)) * np.r_[0.7, [0.5] * 7]
    X[:, 0] += 2.5 * (subjects % 2)
    return X, subjects % 2, subjects


@pytest.mark.parametrize("target", ["classes", "continuous"])
def test_rows_of_one_group_are_never_paired(target):
    X, y, subjects = make_panel(0)
    received = []

    def compute_loss(d, pairs):
        received.append(pairs.index)
        return drml.Comparison()(d, pairs)

    learn(X, y, target=target, groups=subjects.astype(str), loss=compute_loss)
    assert np.not_equal(*subjects[np.concatenate(received).T]).all()


def test_groups_improve_accuracy_on_new_subjects():
    errors = []
    for seed in range(5):
        X, y, subjects = make_panel(seed)
        metrics = learn(X, y).metric, learn(X, y, groups=subjects).metric
        errors.append([compute_knn_error(m, X, y, *make_panel(seed + 10)[:2]) for m in metrics])
    without_groups, with_groups = np.mean(errors, axis=0)
    assert with_groups < without_groups


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.arange(240) % 4, "at least two groups"),
        (np.arange(239), "each of the 240 rows"),
        ([None, 1] * 120, "groups has a missing value"),
    ],
)
def test_invalid_groups_raise(groups, message):
    with pytest.raises(ValueError, match=message):
        learn(*make_planted_classes(), groups=groups)


def test_groups_with_one_continuous_target_each():
    subjects = np.arange(400) // 50
    X = np.random.default_rng(0).normal(size=(400, 5)) + np.outer(subjects, np.eye(5)[2])
    result = learn(X, subjects, target="continuous", groups=subjects)
    assert result.metric.feature_importances.argmax() == 2
