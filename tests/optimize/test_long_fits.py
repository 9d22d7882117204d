import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import (
    compute_all_distances,
    compute_knn_error,
    compute_relative_error,
    make_planted_classes,
)
from pymanopt.optimizers import TrustRegions
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import drml
from drml.estimators import DRML, PairDRML

X, y = make_planted_classes()
PAIRS = drml.Pairs.sample(X, y, 1000)


@pytest.fixture(
    params=[
        lambda loss=None, **options: drml.solve(drml.Problem(PAIRS, 2, loss), **options),
        lambda **options: drml.learn(X, y, 2, **options),
        lambda **options: drml.learn_pairs(PAIRS, 2, **options),
        lambda **options: DRML(2, **options).fit(X, y).result_,
        lambda **options: PairDRML(2, **options).fit(X[PAIRS.index], PAIRS.similar).result_,
    ],
    ids=["solve", "learn", "learn_pairs", "DRML", "PairDRML"],
)
def fit(request):
    return request.param


def make_interrupting_options(steps):
    """Return options whose loss raises KeyboardInterrupt after `steps` steps."""
    done = []

    def compute_loss(d, pairs):
        if len(done) == steps:
            done.append(None)
            raise KeyboardInterrupt
        return drml.Logistic()(d, pairs)

    return {"loss": compute_loss, "callback": lambda *step: done.append(step)}


def test_progress_bar_shows_cost(fit, capsys):
    result = fit(progress=True)
    assert f"cost={result.history.cost[-1]:.6g}" in capsys.readouterr().err


@pytest.mark.parametrize("optimizer", [None, TrustRegions(verbosity=0)])
def test_max_time_is_respected(fit, optimizer):
    result = fit(max_time=0.3, optimizer=optimizer, callback=lambda *_: time.sleep(0.3))
    assert result.status is drml.Status.MAX_TIME
    assert result.iterations <= 1


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_interrupt_keeps_best_point(fit, steps):
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(**make_interrupting_options(steps))
    result, received = caught.value.result, []
    baseline = make_interrupting_options(np.inf)["loss"]
    stopped = fit(
        loss=baseline, callback=lambda *step: received.append(step) or len(received) == steps
    )
    assert result.iterations == steps
    assert result.cost < result.history.cost[0]
    assert (
        compute_relative_error(compute_all_distances(result, X), compute_all_distances(stopped, X))
        < 1e-6
    )


def test_interrupt_fits_estimator_and_stops_grid_search():
    model = DRML(2, **make_interrupting_options(2))
    with pytest.raises(drml.Interrupted):
        model.fit(X, y)
    assert model.transform(X).shape == (240, 2)
    model = PairDRML(2, **make_interrupting_options(2))
    with pytest.raises(drml.Interrupted):
        model.fit(X[PAIRS.index], PAIRS.similar)
    assert np.mean(model.predict(X[PAIRS.index]) == PAIRS.similar) > 0.7
    pipeline = make_pipeline(DRML(**make_interrupting_options(2)), KNeighborsClassifier())
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(pipeline, {"drml__n_components": [1, 2]}).fit(X, y)


def test_fit_resumes_from_saved_metric(fit, tmp_path):
    earlier = drml.learn(*make_planted_classes(seed=5), 2).metric
    earlier.save(tmp_path / "metric.npz")
    loaded = drml.Metric.load(tmp_path / "metric.npz")
    unchanged = fit(initial_point=loaded, max_time=0).metric
    assert np.allclose(unchanged.pairwise_distances(X), earlier.pairwise_distances(X))
    assert (
        compute_knn_error(fit(initial_point=loaded).metric, X, y, *make_planted_classes(seed=1))
        < 0.02
    )


def test_threaded_fits_match_sequential_fits(fit):
    with ThreadPoolExecutor(4) as pool:
        costs = list(pool.map(lambda _: fit().cost, range(8)))
    assert costs == pytest.approx([fit().cost] * 8, rel=1e-9)


def test_parallel_cross_validation_matches_sequential():
    for model, *data in [
        (make_pipeline(DRML(2), KNeighborsClassifier()), X, y),
        (PairDRML(2, preprocessor=X), PAIRS.index, PAIRS.similar),
    ]:
        assert np.allclose(*(cross_val_score(model, *data, cv=2, n_jobs=jobs) for jobs in (1, 2)))


def test_interrupt_after_last_step_keeps_result(fit, monkeypatch):
    expected = fit()
    order_components = drml.Metric.ordered

    def interrupt_once(*args):
        monkeypatch.setattr(drml.Metric, "ordered", order_components)
        raise KeyboardInterrupt

    monkeypatch.setattr(drml.Metric, "ordered", interrupt_once)
    with pytest.raises(drml.Interrupted) as caught:
        fit()
    assert np.array_equal(caught.value.result.metric.components, expected.metric.components)
