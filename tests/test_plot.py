import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import make_planted_classes

import drml
from drml import plot

X, y = make_planted_classes()
PAIRS = drml.Pairs.sample(X, y, 400)
PROBLEM = drml.Problem(PAIRS, 3)
RESULT = drml.solve(PROBLEM, max_iterations=10)


@pytest.fixture(autouse=True)
def never_shown(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    yield
    plt.close("all")


def test_convergence_draws_on_given_axes():
    ax = plt.subplots()[1]
    assert plot.convergence({"a": RESULT, "b": RESULT}, "time", ax) is ax
    time, compute_squared_error = ax.lines[1].get_data()
    assert np.array_equal(time, RESULT.history.time)
    assert compute_squared_error[0] == RESULT.history.cost[0] - RESULT.cost


def test_taylor_draws_expected_slope():
    steps, expected = np.log(plot.taylor(drml.check_hessian(PROBLEM)).lines[1].get_data())
    assert np.polyfit(steps, expected, 1)[0] == pytest.approx(3)


def test_embedding_draws_components_and_legend():
    ax = plot.embedding(RESULT.metric, X, np.array(list("abcd"))[y])
    assert np.allclose(ax.collections[0].get_offsets(), RESULT.metric.transform(X)[:, :2])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list("abcd")


def test_embedding_adds_colorbar_for_continuous_target():
    dots = plot.embedding(RESULT.metric, X, X[:, 0]).collections[0]
    assert np.array_equal(dots.get_array(), X[:, 0])
    assert dots.colorbar is not None


def test_spectrum_draws_variances_or_eigenvalues():
    drawn = plot.spectrum(RESULT.metric).lines[0].get_ydata()
    assert np.allclose(drawn, RESULT.metric.transform(X).var(axis=0))
    drawn = plot.spectrum(drml.Metric(*RESULT.point)).lines[0].get_ydata()
    assert np.allclose(drawn, np.linalg.eigvalsh(RESULT.metric.M)[::-1])


def test_importances_shows_top_features():
    ax = plot.importances(drml.learn(pd.DataFrame(X).add_prefix("x"), y).metric, top=2)
    assert {label.get_text() for label in ax.get_yticklabels()} == {"x0", "x1"}


def test_recall_draws_cmc_curve():
    ranks = drml.rank_matches(X[:40], X[40:])
    lengths, actual = plot.recall({"none": ranks}, k=50).lines[0].get_data()
    assert np.array_equal(actual, np.mean(ranks.ranks <= lengths[:, None], axis=1))


def test_distances_draws_histograms_and_threshold():
    ax = plot.distances(RESULT.metric, PAIRS, threshold=2)
    nearby, offset = (np.argmax([bar.get_height() for bar in side]) for side in ax.containers)
    assert nearby < offset
    assert ax.lines[0].get_xdata()[0] == 2


@pytest.mark.parametrize("names", [["$", "$$", "$$$", "_other"], [1, 2, "a", "b"]])
def test_names_are_drawn_literally(names):
    axes = [
        plot.embedding(RESULT.metric, X, [names[label] for label in y]),
        plot.convergence(dict.fromkeys(names, RESULT)),
        plot.recall(dict.fromkeys(names, drml.rank_matches(X[:40], X[40:]))),
    ]
    for ax in axes:
        ax.figure.canvas.draw()
        assert [text.get_text() for text in ax.get_legend().get_texts()] == list(map(str, names))
    metric = drml.Metric(*RESULT.point, [f"$${index}" for index in range(12)]).ordered(X)
    plot.importances(metric).figure.canvas.draw()
