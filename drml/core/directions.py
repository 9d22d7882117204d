"""Tangent vectors along which to check derivatives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pymanopt.manifolds import Product, SymmetricPositiveDefinite
from pymanopt.manifolds.manifold import Manifold

from .._utils import Generator
from .._utils.linalg import sym
from .._utils.manifolds import as_tangent_vector, call_with_seed
from .manifold import StiefelSPDQuotient, TangentVector


def split_direction(manifold: Manifold, point: Any, direction: Any) -> Iterator[tuple[str, Any]]:
    """Yield a name and a tangent vector for each block of a point that has several."""
    if isinstance(manifold, StiefelSPDQuotient):  # both vectors must be horizontal
        W, M = point
        U = np.linalg.eigh(M)[1]
        if manifold.p < manifold.n:
            yield "block W", TangentVector(direction.W - W @ (W.T @ direction.W), 0 * M)
        yield "block M", TangentVector(0 * W, U * np.diag(U.T @ direction.M @ U) @ U.T)
    elif isinstance(manifold, Product):
        for index, factor in enumerate(manifold.manifolds):
            blocks = dict(split_direction(factor, point[index], direction[index]))
            for block, entry in (blocks or {f"the block ({factor})": direction[index]}).items():
                vector = manifold.zero_vector(point)
                vector[index] = entry
                yield f"{block} at point[{index}]", vector


def draw_direction(manifold: Manifold, point: Any, rng: Generator) -> Any:
    """Return a tangent vector of norm 1, in which all factors have equal weight."""
    if manifold.dim == 0:
        return manifold.zero_vector(point)
    if isinstance(manifold, Product):
        entries = [draw_direction(*factor, rng) for factor in zip(manifold.manifolds, point)]
        vector = as_tangent_vector(manifold, point, entries)
    elif isinstance(manifold, StiefelSPDQuotient):
        vector = StiefelSPDQuotient(manifold.n, manifold.p, rng).random_tangent_vector(point)
    elif isinstance(manifold, SymmetricPositiveDefinite) and point.ndim == 2:
        root = np.linalg.cholesky(point)  # pymanopt's random vector ignores the point's scale
        vector = root @ sym(rng.standard_normal(point.shape)) @ root.T
    else:
        seed = rng.integers(2**32)
        vector = call_with_seed(seed, manifold.random_tangent_vector, point)
    return vector * (1 / manifold.norm(point, vector))
