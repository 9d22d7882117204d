"""Time to come within 1% of the optimum, beside the pymanopt baseline."""

import time
from contextlib import suppress

import autograd.numpy as anp
import numpy as np
import pymanopt
from protocol import (
    get_n_components,
    iter_splits,
    load_sets,
    measure_time,
    parse_arguments,
    print_table,
)
from pymanopt.manifolds import Product, Stiefel, SymmetricPositiveDefinite
from pymanopt.optimizers import ConjugateGradient
from scipy.stats import gmean

import drml

WEIGHT, THRESHOLD = 3e-4, 4


def measure_baseline_seconds(pairs, prior, start, target):
    """Product manifold, autograd on the differences, and default conjugate gradients."""
    n, p = start[0].shape
    differences = pairs.X[pairs.index[:, 0]] - pairs.X[pairs.index[:, 1]]
    signs = np.where(pairs.similar, 1, -1)
    manifold = Product([Stiefel(n, p), SymmetricPositiveDefinite(p)])

    @pymanopt.function.autograd(manifold)
    def cost(W, M):
        Z = differences @ W
        loss = anp.mean(anp.logaddexp(0, signs * (anp.sum(Z @ M * Z, axis=1) - THRESHOLD)))
        value = loss + WEIGHT * (anp.trace(M) / prior - anp.linalg.slogdet(M / prior)[1] - p)
        if isinstance(value, float) and value <= target:
            raise StopIteration
        return value

    began = time.perf_counter()
    with suppress(StopIteration):
        optimizer = ConjugateGradient(verbosity=0)
        optimizer.run(pymanopt.Problem(manifold, cost), initial_point=list(start))
        raise RuntimeError("The baseline stopped short of the target.")
    return time.perf_counter() - began


def sample_pairs(X, y):
    """4,000 of each kind, with replacement: small classes have fewer distinct ones."""
    rng, same = np.random.default_rng(0), y[:, None] == y
    sides = np.argwhere(np.triu(same, 1)), np.argwhere(~same)
    index = np.concatenate([rng.choice(side, 4000) for side in sides])
    return drml.Pairs(X, index, np.arange(8000) < 4000)


def measure(X, y):
    """drml's iterations, its set-up and solver seconds, and the baseline's seconds."""
    pairs = sample_pairs(X, y)
    prior = THRESHOLD / np.mean(np.sum(np.diff(X[pairs.index], axis=1) ** 2, axis=2))
    cost = drml.Logistic(1, THRESHOLD), drml.Burg(WEIGHT, prior)
    problem, setup_time = measure_time(drml.Problem, pairs, get_n_components(X), *cost)
    best = drml.solve(problem)
    target = best.cost + 0.01 * (best.history.cost[0] - best.cost)
    steps = np.argmax(best.history.cost <= target)
    drml_value = np.median(
        [drml.solve(problem, max_iterations=steps).history.time[-1] for _ in range(3)]
    )
    return (
        steps,
        setup_time,
        drml_value,
        measure_baseline_seconds(pairs, prior, problem.initial_point, target),
    )


def main():
    arguments = parse_arguments(__doc__)
    rows, gains = [], []
    for name, X, y in load_sets(arguments.data_directory, arguments.sets):
        train, _, labels, _ = next(iter_splits(X, y))
        steps, setup_time, drml_value, plain = measure(train, labels)
        gains.append(plain / drml_value)
        milliseconds = (f"{1e3 * seconds:,.1f}" for seconds in (setup_time, drml_value, plain))
        rows.append([name, steps, *milliseconds, f"{gains[-1]:.0f}"])
    print_table(
        ["set", "iterations", "set-up, ms", "drml, ms", "baseline, ms", "times faster"], rows
    )
    print(f"Geometric mean: {gmean(gains):.0f} times faster")


if __name__ == "__main__":
    main()
