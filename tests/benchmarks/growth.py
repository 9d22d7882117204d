"""Time and peak memory on large data. Each job runs in a fresh process. Linux only."""

import argparse
import resource
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from protocol import compute_knn_error, measure_time, print_table
from scipy import sparse
from threadpoolctl import threadpool_limits

import drml
from drml._utils import neighbors
from drml.estimators import KernelDRML


def make_blobs(N, n, classes, dtype="f8"):
    """Overlapping classes of two clusters each, which differ in 16 of the n columns."""
    rng = np.random.default_rng(0)
    cluster, X = rng.integers(2 * classes, size=N), rng.standard_normal((N, n), dtype=dtype)
    X[:, :16] += 1.3 * rng.standard_normal((2 * classes, 16), dtype=dtype)[cluster]
    return X, cluster // 2


def make_class_job(N=20_000, n=128, classes=100, p=16, dtype="f8"):
    X, y = make_blobs(N, n, classes, dtype)
    return X, lambda: drml.learn(X, y, p)


def make_pair_job(N=20_000, n=128, m=100_000, p=16, dtype="f8"):
    X, y = make_blobs(N, n, 100, dtype)
    drawn = drml.Pairs.sample(X, y, m)
    return X, lambda: drml.learn_pairs(drml.Pairs(X, drawn.index, drawn.similar), p)


def make_sparse_job():
    rng, y = np.random.default_rng(0), np.arange(20_000) % 20
    columns = rng.integers(100_000, size=(20_000, 100), dtype=np.int32)
    columns[:, :10] = columns[:, :10] % 500 + 500 * y[:, None]  # each class has its own words
    X = sparse.csr_array((np.ones(columns.size), columns.ravel(), 100 * np.arange(20_001)))
    return X, lambda: drml.learn(X, y, 30)


def make_continuous_job(N=20_000):
    X = make_blobs(N, 32, 1)[0]
    return X, lambda: drml.learn(X, X[:, 0] * X[:, 1], 16)


def make_kernel_job(N=5_000):
    X, y = make_blobs(N, 20, 10)
    return X, lambda: KernelDRML(16).fit(X, y)


JOBS = {
    "`learn`: 20,000 × 128, 100 classes": (make_class_job, {}),
    "with ten times the rows": (make_class_job, {"N": 200_000}),
    "with ten times the features": (make_class_job, {"n": 1280}),
    "with ten times the classes": (make_class_job, {"classes": 1000}),
    "`learn`: 20,000 × 32, a continuous target": (make_continuous_job, {}),
    "with 2.5 times the rows": (make_continuous_job, {"N": 50_000}),
    "`KernelDRML`: 5,000 × 20": (make_kernel_job, {}),
    "with four times the rows": (make_kernel_job, {"N": 20_000}),
    "`learn_pairs`: 20,000 × 128, 100,000 pairs": (make_pair_job, {}),
    "with ten times the pairs": (make_pair_job, {"m": 1_000_000}),
    "`learn_pairs`: 100,000 × 768 float32, 1,000,000 pairs, p = 64": (
        make_pair_job,
        {"N": 100_000, "n": 768, "m": 1_000_000, "p": 64, "dtype": "f4"},
    ),
    "`learn`: 20,000 × 100,000 sparse, p = 30": (make_sparse_job, {}),
    "`learn`: 1,000,000 × 64 float32": (make_class_job, {"N": 1_000_000, "n": 64, "dtype": "f4"}),
}


@threadpool_limits.wrap(limits=1)
def measure(name):
    make, options = JOBS[name]
    X, fit = make(**options)
    tracemalloc.start()
    result, seconds = measure_time(fit)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    p = len(result.metric.M) if isinstance(result, drml.Result) else result.n_components
    W = np.ones((X.shape[1], p), X.dtype)
    products = min(measure_time(lambda: X.T @ (X @ W))[1] for _ in range(3))
    size = (X.data if sparse.issparse(X) else X).nbytes
    megabytes = (f"{count / 1e6:,.0f}" for count in (size, peak_bytes, process))
    return name, f"{seconds:.2f}", f"{seconds / products:,.0f}", *megabytes


@threadpool_limits.wrap(limits=1)
def compare_searches(N):
    """The error with mining bounded, as it is by default, and with it exact."""
    X, y = make_blobs(N + 5000, 64, 100)
    row = [f"{N:,}"]
    for limit in (neighbors.MAX_CELL_SIZE, N):
        neighbors.MAX_CELL_SIZE = limit
        result = drml.learn(X[:N], y[:N], 16)
        error = compute_knn_error(result.metric.components, X[:N], X[N:], y[:N], y[N:])
        row += [f"{error:.2f}", f"{result.time:.1f}"]
    return row


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        header = "job", "seconds", "in products", "X, MB", "peak beyond X, MB", "process, MB"
        print_table(header, pool.map(measure, JOBS))
        header = "rows", "default: error, %", "seconds", "exact: error, %", "seconds"
        print_table(header, pool.map(compare_searches, (4_000, 4_200, 20_000)))


if __name__ == "__main__":
    main()
