"""Time against the number of components, on one thread and with the default threads."""

import numpy as np
from protocol import load_sets, measure_time, parse_arguments, print_table
from threadpoolctl import threadpool_info, threadpool_limits

import drml

ROWS = 2500


def iter_jobs(X, y):
    for p in (32, 128, 384):
        if p <= X.shape[1]:
            yield f"`learn`, p = {p}", lambda p=p: drml.learn(X, y, p)
    pairs = drml.Pairs.sample(X, y)
    for p in (32, 128):
        if p <= X.shape[1]:
            problem = drml.Problem(pairs, p)
            yield (
                f"`solve`, 20 steps, p = {p}",
                lambda at=problem: drml.solve(at, max_iterations=20),
            )


def measure_seconds(job, threads):
    with threadpool_limits(threads):
        return f"{min(measure_time(job)[1] for _ in range(5)):.3f}"


if __name__ == "__main__":
    default = max(pool["num_threads"] for pool in threadpool_info())
    arguments, rows = parse_arguments(__doc__), []
    for name, X, y in load_sets(arguments.data_directory, arguments.sets):
        chosen = np.random.default_rng(0).permutation(len(X))[:ROWS]
        for label, job in iter_jobs(X[chosen], y[chosen]):
            rows.append([name, label, measure_seconds(job, 1), measure_seconds(job, default)])
    print_table(["set", "job", "one thread, s", f"{default} threads, s"], rows)
