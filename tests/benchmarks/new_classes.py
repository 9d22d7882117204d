"""Search among classes that a fit never saw, beside no learning and a tuned whitening.

A set is NAME/K/R, for R training rows from each of K classes. The score is 100 less MAP@R.
"""

from itertools import product

import numpy as np
from protocol import SEEDS, compute_error_ratio, load_sets, parse_arguments, print_table
from scipy.spatial.distance import pdist, squareform

import drml

NEW_CLASSES, NEW_ROWS = 40, 15


def split(y, K, R, rng):
    members = [
        rng.permutation(np.flatnonzero(y == label)) for label in rng.permutation(np.unique(y))
    ]
    new = members[K : K + NEW_CLASSES]
    count = max(NEW_ROWS, 400 // len(new))
    return np.concatenate([rows[:R] for rows in members[:K]]), np.concatenate(
        [rows[:count] for rows in new]
    )


def compute_error(Z, y):
    """A row with r positives scores the mean precision at those in its first r results."""
    order = np.argsort(squareform(pdist(Z)) - np.eye(len(Z)))[:, 1:]
    precisions = []
    for hits in y[order] == y[:, None]:
        ranks = 1 + np.flatnonzero(hits[: hits.sum()])
        precisions.append(np.sum(np.arange(1, len(ranks) + 1) / ranks) / hits.sum())
    return 100 * (1 - np.mean(precisions))


def iter_whitenings(X, y):
    """Maps for raw and standardized columns: no whitening, then that within classes, by ridge."""
    within = X - np.array([X[y == label].mean(axis=0) for label in y])
    for ridge, unit in product((1e9, 0.1, 1, 10), (np.ones(X.shape[1]), X.std(axis=0) + 1e-9)):
        values, axes = np.linalg.eigh(np.cov((within / unit).T))
        yield axes / np.sqrt(1 + values.clip(0) / (ridge * values.mean())) / unit[:, None]


def run_trial(X, y, train, new):
    A, a, B, b = X[train], y[train], X[new], y[new]
    results = (
        drml.learn(A, a),
        drml.learn_pairs(drml.Pairs.sample(A, a)),
        drml.learn(A, a, cosine=True),
    )
    vectors = [*(B @ L for L in iter_whitenings(A, a)), *(r.metric.transform(B) for r in results)]
    return [compute_error(Z, b) for Z in vectors]


if __name__ == "__main__":
    arguments, table = parse_arguments(__doc__), {}
    for case in arguments.sets or ["digits/5/100"]:
        name, K, R = case.split("/")
        _, X, y = next(load_sets(arguments.data_directory, [name]))
        splits = (split(y, int(K), int(R), np.random.default_rng(seed)) for seed in SEEDS)
        means = np.mean([run_trial(X, y, *each) for each in splits], axis=0)
        table[case] = [means[:2].min(), means[2:8].min(), *means[8:]]
    header = "set", "no learning", "whitening", "`learn`", "`learn_pairs`", "`cosine=True`"
    print_table(header, [[case, *(f"{v:.1f}" for v in row)] for case, row in table.items()])
    none, whitening, *drml_value = np.transpose(list(table.values()))
    for name, each in zip(header[3:], drml_value):
        print(f"{name}: {compute_error_ratio(each, none):.3f} of no learning's errors,", end=" ")
        print(f"{compute_error_ratio(each, whitening):.3f} of the whitening's")
