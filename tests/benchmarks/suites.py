"""Defaults on clean or corrupted data, beside no learning and a peer for each kind of target.

A set is NAME or NAME+KIND, where KIND is wrong, copies, noise, flags, skewed or fewK.
"""

import numpy as np
import peers
from protocol import (
    compute_error_ratio,
    compute_row_norm,
    load_sets,
    measure_time,
    parse_arguments,
    print_table,
)
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import label_ranking_average_precision_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from drml.estimators import DRML, KernelDRML

MAX_SAMPLE_COUNT = 3000


def corrupt(kind, train, test, y, rng):
    """The training rows, the test rows and the training labels, with one common defect."""
    if kind == "wrong":
        y = np.where(rng.random(len(y)) < 0.3, rng.integers(y.max() + 1, size=len(y)), y)
    if kind == "copies":
        source = np.repeat(np.arange(min(500, len(y))), 6)
        train, y = train[source], y[source]
        train = train + 0.02 * train.std(axis=0) * rng.normal(size=train.shape)
    if kind.startswith("few"):
        indices = [np.flatnonzero(y == label)[: int(kind[3:])] for label in np.unique(y)]
        train, y = train[np.concatenate(indices)], y[np.concatenate(indices)]
    mean, std = train.mean(axis=0), train.std(axis=0) + 1e-12
    change = {
        "noise": lambda X: np.hstack([X, rng.normal(size=(len(X), 50))]),
        "flags": lambda X: np.hstack([X, rng.integers(2, size=(len(X), 20))]),
        "skewed": lambda X: np.exp(2 * np.clip((X - mean) / std, -4, 4)),
    }.get(kind, np.asarray)
    return change(train), change(test), y


def is_classification(y):
    return y.ndim == 1 and y.dtype.kind in "iu"


def iter_splits(X, y, kind):
    """(train, test, training targets, test targets): three splits, or nine of little data."""
    y = y.astype(int) if is_classification(y) else y

    def split(X, y, **options):
        return train_test_split(X, y, stratify=y if is_classification(y) else None, **options)

    if len(X) > MAX_SAMPLE_COUNT:
        X, _, y, _ = split(X, y, train_size=MAX_SAMPLE_COUNT, random_state=0)
    for seed in range(9 if len(X) < 500 or kind.startswith("few") else 3):
        train, test, y_train, y_test = split(X, y, test_size=0.3, random_state=seed)
        yield *corrupt(kind, train, test, y_train, np.random.default_rng(seed)), y_test


def compute_error(transform, kind, train, test, y_train, y_test):
    """Of distance-weighted neighbors, in percent."""
    k = 3 if is_classification(y_train) else 5 if y_train.ndim == 1 else 10
    k = 1 if kind.startswith("few") else 10 if kind == "wrong" else k
    model = KNeighborsClassifier if is_classification(y_train) else KNeighborsRegressor
    model = model(k, weights="distance", algorithm="brute").fit(transform(train), 1 * y_train)
    predicted = model.predict(transform(test))
    if is_classification(y_train):
        return 100 * np.mean(predicted != y_test)
    score_function = r2_score if y_train.ndim == 1 else label_ranking_average_precision_score
    return 100 * (1 - score_function(y_test, predicted))


def fit_peer(X, y):
    """NCA for classes, MLKR for a number and PLS for label sets, on standardized columns."""
    scaler, p = StandardScaler().fit(X), min(30, *X.shape)
    Z = scaler.transform(X)
    if y.ndim == 2:
        L = PLSRegression(p, scale=False).fit(Z, y).x_rotations_.T
    else:
        L = (
            peers.fit_nca(Z, y, p, 3)
            if is_classification(y)
            else peers.fit_mlkr(3 * Z / compute_row_norm(Z), y, p)
        )
    return lambda rows: scaler.transform(rows) @ L.T


METRICS = {
    "raw": lambda X, y: np.asarray,
    "standardized": lambda X, y: StandardScaler().fit(X).transform,
    "peer": fit_peer,
    "drml": lambda X, y: DRML().fit(X, y).transform,
    "kernel": lambda X, y: KernelDRML().fit(X, y).transform,
}
CLASSIFIERS = {
    "SVM": make_pipeline(StandardScaler(), SVC(C=10)),
    "trees": HistGradientBoostingClassifier(random_state=0),
}


def measure(method, kind, folds):
    """The mean error and the median seconds of a fit."""
    results = []
    for train, test, y_train, y_test in folds:
        if method in CLASSIFIERS:
            model, seconds = measure_time(CLASSIFIERS[method].fit, train, y_train)
            results.append((100 * (1 - model.score(test, y_test)), seconds))
        else:
            transform, seconds = measure_time(METRICS[method], train, y_train)
            results.append((compute_error(transform, kind, train, test, y_train, y_test), seconds))
    errors, seconds = np.transpose(results)
    return errors.mean(), np.median(seconds)


def main():
    choice = {"nargs": "+", "default": ["peer", "drml"], "choices": [*METRICS, *CLASSIFIERS]}
    arguments = parse_arguments(__doc__, methods=choice)
    cases = arguments.sets or [name for name, *_ in load_sets(arguments.data_directory)]
    methods, errors, rows = arguments.methods, [], []
    for case in cases:
        name, _, kind = case.partition("+")
        folds = list(iter_splits(*next(load_sets(arguments.data_directory, [name]))[1:], kind))
        none = min(measure(method, kind, folds)[0] for method in ("raw", "standardized"))
        scores, seconds = zip(*(measure(method, kind, folds) for method in methods))
        errors.append([none, *scores])
        rows.append([case, *(f"{value:.2f}" for value in (none, *scores, *seconds))])
    print_table(["set", "no learning", *methods, *(f"{method}, s" for method in methods)], rows)
    *others, drml_value = np.transpose(errors)
    for name, other_errors in zip(["no learning", *methods], others):
        ratio = compute_error_ratio(drml_value, other_errors)
        print(f"{methods[-1]} makes {ratio:.3f} of the errors of {name}")


if __name__ == "__main__":
    main()
