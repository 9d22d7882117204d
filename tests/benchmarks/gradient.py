"""One cost and gradient, beside the two products that no method can avoid."""

import tracemalloc

import numpy as np
from protocol import measure_time, parse_arguments, print_table

import drml

CASES = [(2_000, 1_024, 30, "float64"), (100_000, 768, 64, "float32"), (10_000, 256, 30, "float64")]


def measure(N, n, p, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, n), dtype=dtype)
    pairs = drml.Pairs(X, rng.integers(N, size=(10 * N, 2)), rng.random(10 * N) < 0.5)
    problem = drml.Problem(pairs, p)

    def evaluate(point):
        return problem.cost(point), problem.euclidean_gradient(point)

    seconds = []
    for _ in range(15):
        point = problem.manifold.random_point()  # a new one, so that nothing is cached
        products = measure_time(lambda W: X.T @ (X @ W), point[0].astype(dtype))[1]
        seconds.append((products, measure_time(evaluate, point)[1]))
    products, drml_value = np.median(seconds, axis=0)
    tracemalloc.start()
    evaluate(problem.initial_point)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    figures = f"{1e3 * products:.1f}", f"{1e3 * drml_value:.1f}", f"{drml_value / products:.2f}"
    return (
        f"{N:,} × {n:,}, {dtype}, p = {p}",
        *figures,
        f"{peak / 1e6:.0f}",
        f"{X.nbytes / 1e6:.0f}",
    )


if __name__ == "__main__":
    parse_arguments(__doc__, data=False)
    header = "X", "products, ms", "cost and gradient, ms", "ratio", "peak, MB", "X, MB"
    print_table(header, [measure(*case) for case in CASES])
