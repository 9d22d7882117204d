"""Time each public entry point on a small and a large input."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from growth import make_blobs
from protocol import measure_time, parse_arguments, print_table

import drml
from drml.estimators import DRML, KernelDRML, PairDRML

SIZES = {"400 × 24, p = 10": (400, 24, 20, 10), "24,000 × 320, p = 48": (24_000, 320, 200, 48)}


def make_entry_points(N, n, classes, p, path):
    X, y = make_blobs(N, n, classes)
    pairs = drml.Pairs.sample(X, y, 5 * N)
    problem, metric = drml.Problem(pairs, p), drml.learn(X, y, p).metric
    model, verifier = DRML(p).fit(X, y), PairDRML(p, preprocessor=X)
    kernel, queries = KernelDRML(p), X[: N // 10] + np.roll(X[: N // 10], 1, axis=0)
    cosine, rate = drml.learn(X, y, p, cosine=True).metric, {"strategy": "max_tpr", "min_rate": 0.9}
    return {
        "`Pairs`": lambda: drml.Pairs(X, pairs.index, pairs.similar),
        "`Pairs.sample`": lambda: drml.Pairs.sample(X, y, 5 * N),
        "`Pairs.from_labels`": lambda: drml.Pairs.from_labels(X, y),
        "`Pairs` and `Problem`": lambda: drml.Problem(drml.Pairs(X, pairs.index, pairs.similar), p),
        "`solve`": lambda: drml.solve(problem),
        "`check_gradient`": lambda: drml.check_gradient(problem),
        "`check_hessian`": lambda: drml.check_hessian(problem),
        "`learn`": lambda: drml.learn(X, y, p),
        "`learn`, default p": lambda: drml.learn(X, y),
        "`learn`, cosine": lambda: drml.learn(X, y, p, cosine=True),
        "`DRML.fit`": lambda: DRML(p).fit(X, y),
        "`learn_pairs`": lambda: drml.learn_pairs(pairs, p),
        "`PairDRML.fit`": lambda: verifier.fit(pairs.index, pairs.similar),
        "`PairDRML.fit`, with a rate": lambda: verifier.fit(pairs.index, pairs.similar, None, rate),
        "`PairDRML.predict`": lambda: verifier.predict(pairs.index),
        "`learn`, a continuous target": lambda: drml.learn(X, X[:, 0] * X[:, 1], p),
        "`learn`, label sets": lambda: drml.learn(X, X[:, :8] > 0.5, p),
        "`KernelDRML.fit`": lambda: kernel.fit(X, y),
        "`KernelDRML.transform`": lambda: kernel.transform(X),
        "`learn_matches`, a tenth of the rows matched": lambda: drml.learn_matches(
            queries, X, None, p
        ),
        "`rank_matches`, the same": lambda: drml.rank_matches(queries, X, None, metric),
        "`Metric.within`": lambda: metric.within(pairs),
        "`Metric.pairwise_distances`, 100 rows to all": lambda: metric.pairwise_distances(
            X[:100], X
        ),
        "`X @ L.T`, for scale": lambda: X @ metric.components.T,
        "`Metric.transform`": lambda: metric.transform(X),
        "`Metric.transform_queries`": lambda: cosine.transform_queries(X),
        "`Metric.rotated`": cosine.rotated,
        "`Metric.transform`, one row": lambda: metric.transform(X[:1]),
        "`DRML.transform`, one row": lambda: model.transform(X[:1]),
        "`Metric.save`": lambda: metric.save(path),
        "`Metric.load`": lambda: drml.Metric.load(path),
    }


def measure_milliseconds(call):
    first = measure_time(call)[1]
    best = min([first, *(measure_time(call)[1] for _ in range(int(min(50, 1 / first))))])
    return np.format_float_positional(1e3 * best, 2, fractional=False, trim="-")


if __name__ == "__main__":
    parse_arguments(__doc__, data=False)
    with tempfile.TemporaryDirectory() as data_directory:
        columns = [
            make_entry_points(*size, Path(data_directory, "metric.npz")) for size in SIZES.values()
        ]
        rows = [
            [name, *(measure_milliseconds(each[name]) for each in columns)] for name in columns[0]
        ]
        print_table(["milliseconds", *SIZES], rows)
    for modules in ("drml", "pymanopt", "sklearn.neighbors"):
        command = [sys.executable, "-c", f"import {modules}"]
        milliseconds = measure_milliseconds(partial(subprocess.run, command, check=True))
        print(f"import {modules}: {milliseconds} ms")
