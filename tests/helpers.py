import tracemalloc

import numpy as np
from pymanopt.manifolds import Product, Stiefel, SymmetricPositiveDefinite
from scipy.spatial.distance import cdist, pdist
from scipy.stats import ortho_group

import drml


def make_planted_classes(n_rows=240, n=12, n_classes=4, seed=0):
    """Return classes that differ in the first two features, with larger noise in the others."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    X = 5 * rng.standard_normal((n_rows, n))
    angle = 2 * np.pi * y / n_classes
    X[:, :2] = 4 * np.column_stack([np.cos(angle), np.sin(angle)]) + X[:, :2] / 10
    return X, y


def make_random_pairs(seed=0, n=6, scale=1.0, m=80):
    rng = np.random.default_rng(seed)
    X = scale * rng.standard_normal((30, n))
    return drml.Pairs(X, rng.integers(30, size=(m, 2)), np.arange(m) % 2, rng.uniform(0.1, 1, m))


def make_product_manifold(n, p):
    return Product([Stiefel(n, p), SymmetricPositiveDefinite(p)])


def rotate(point_or_vector, R):
    return point_or_vector[0] @ R, R.T @ point_or_vector[1] @ R


def make_rotation(p, seed=0):
    return ortho_group.rvs(p, random_state=seed) if p > 1 else -np.eye(1)


def compute_gram(point):
    return point[0] @ point[1] @ point[0].T


def compute_relative_error(actual, expected):
    size = np.abs(expected).max()
    return np.linalg.norm((actual - expected) / size) / np.linalg.norm(expected / size)


def compute_all_distances(result, X):
    return pdist(result.metric.transform(X))


def compute_knn_error(metric, X, y, X_test, y_test):
    """Return the nearest-neighbor error on the test rows."""
    nearest = cdist(metric.transform(X_test), metric.transform(X)).argmin(axis=1)
    return np.mean(np.asarray(y)[nearest] != y_test)


def make_collection(seed=0):
    """Return 800 queries and 2,000 documents of unit norm. Query i matches document i.

    Documents form clusters, and a query differs from its document most along six directions.
    """
    rng = np.random.default_rng(seed)
    documents = rng.standard_normal((2000, 48))
    documents[:, 6:22] += 1.5 * rng.standard_normal((30, 16))[np.arange(2000) % 30]
    documents[:, 6:22] -= 0.8 * (documents[:, 6:22] - documents[:30, 6:22][np.arange(2000) % 30])
    documents[:, 22:38] *= 1.3
    queries = documents[:800] + rng.standard_normal((800, 48)) * np.r_[[5] * 6, [0.8] * 42]
    rotated = (rows @ make_rotation(48) for rows in (queries, documents))
    return [(rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f4") for rows in rotated]


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
