"""`learn` from continuous targets and label sets."""

import numpy as np
import pandas as pd
import pytest
from helpers import compute_all_distances, compute_relative_error
from scipy import sparse
from sklearn.neighbors import KNeighborsRegressor

from drml import learn

X, X_TEST = np.random.default_rng(0).standard_normal((2, 400, 15))
MARKS = X[:, :3] > 0.3
SETS = [[name for name, has in zip("abc", row) if has] for row in MARKS]


def compute_regression_error(transform, target):
    model = KNeighborsRegressor().fit(transform(X), target(X))
    return 1 - model.score(transform(X_TEST), target(X_TEST))


@pytest.mark.parametrize(
    "target",
    [
        lambda X: np.sin(X[:, 0] - X[:, 1]),
        lambda X: X[:, 0] ** 2,
        lambda X: np.maximum(X[:, 0], 0.5),
        lambda X: 1.0 * (X[:, 0] > 1.5),
        lambda X: X[:, :2] * [1e-6, 1e6],
    ],
    ids=["smooth", "no trend", "mostly tied", "two values", "two units"],
)
def test_continuous_target_halves_regression_error(target):
    metric = learn(X, target(X), target="continuous").metric
    assert (
        compute_regression_error(metric.transform, target)
        < compute_regression_error(np.asarray, target) / 2
    )


def test_fit_is_invariant_to_monotonic_target_transform():
    baseline, skewed = learn(X, X[:, 0]), learn(X, 1e9 * np.exp(5 * X[:, 0]), target="continuous")
    assert (
        compute_relative_error(compute_all_distances(skewed, X), compute_all_distances(baseline, X))
        < 1e-9
    )


def test_empty_label_set_is_a_label():
    baseline, with_none = learn(X, MARKS), learn(X, np.c_[MARKS, ~MARKS.any(axis=1)])
    assert baseline.metric.feature_importances[:3].sum() > 0.7
    assert (
        compute_relative_error(
            compute_all_distances(baseline, X), compute_all_distances(with_none, X)
        )
        < 1e-9
    )
    assert learn(X, SETS, unlabelled=[]).settings["unlabelled_rows"] == np.sum(~MARKS.any(axis=1))


def test_one_hot_labels_approximate_classes(digits):
    rows, y = digits[:2]
    classes, sets = (compute_all_distances(learn(rows, each), rows) for each in (y, np.eye(10)[y]))
    assert compute_relative_error(sets, classes) < 0.05


@pytest.mark.parametrize(
    "array_like",
    [
        MARKS.astype(int).tolist(),
        np.where(MARKS, 1, -1),
        sparse.coo_matrix(MARKS),
        pd.DataFrame(MARKS),
        SETS,
        list(map(set, SETS)),
        pd.Series(SETS),
        [[ord(name) for name in 2 * names] for names in SETS],
    ],
)
def test_label_set_formats_are_equivalent(array_like):
    assert (
        compute_relative_error(
            compute_all_distances(learn(X, array_like), X),
            compute_all_distances(learn(X, MARKS), X),
        )
        < 1e-6
    )
