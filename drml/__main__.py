"""``python -m drml``: check a gradient, compare solvers, and score a metric on the digits."""

import numpy as np
from pymanopt.optimizers import ConjugateGradient, TrustRegions
from scipy.spatial.distance import cdist

import drml

N_COMPONENTS = 10


def main() -> None:
    X, y = drml.datasets.load_digits()
    test, train = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) // 3])
    problem = drml.Problem(drml.Pairs.from_labels(X[train], y[train], 5, 10), N_COMPONENTS)
    print("UCI optical digits (E. Alpaydin and C. Kaynak, CC BY 4.0)")
    print(problem.pairs, drml.check_gradient(problem), sep="\n")

    print(f"\n{'solver':<20}{'cost':>10}{'iterations':>12}{'seconds':>9}  converged")
    solvers = {
        "drml's default": None,
        "ConjugateGradient": ConjugateGradient(verbosity=0),
        "TrustRegions": TrustRegions(verbosity=0),
    }
    for name, solver in solvers.items():
        result = drml.solve(problem, solver, tol=1e-6)
        print(
            f"{name:<20}{result.cost:>10.6f}{result.iterations:>12}"
            f"{result.time:>9.2f}  {result.converged}"
        )

    print(f"\nNearest-neighbor error on {len(test)} held-out rows, in {N_COMPONENTS} dimensions")
    axes = np.linalg.svd(X[train] - X[train].mean(axis=0), full_matrices=False)[2]
    embeddings = {
        "PCA": X @ axes[:N_COMPONENTS].T,
        "drml.solve": result.metric.transform(X),
        "drml.learn": drml.learn(X[train], y[train], N_COMPONENTS).metric.transform(X),
    }
    for name, Z in embeddings.items():
        predicted = y[train][cdist(Z[test], Z[train]).argmin(axis=1)]
        print(f"{name:<20}{np.mean(predicted != y[test]):>10.2%}")


if __name__ == "__main__":
    main()
