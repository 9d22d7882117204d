"""Workarounds that let `solve` and the checks run on any pymanopt manifold."""

from copy import deepcopy
from threading import Lock
from typing import Any

import numpy as np
from pymanopt.manifolds import Product
from pymanopt.manifolds.manifold import Manifold

from . import Function

_GLOBAL_RNG_LOCK = Lock()


def get_manifold(problem: Any) -> Manifold:
    if not hasattr(problem, "manifold"):
        raise TypeError(f"problem must be a pymanopt.Problem, got {type(problem).__name__}.")
    return problem.manifold


def get_factors(manifold: Manifold) -> tuple[Manifold, ...]:
    return manifold.manifolds if isinstance(manifold, Product) else (manifold,)


def is_method_missing(manifold: Manifold, name: str) -> bool:
    abstract = getattr(Manifold, name)
    return any(getattr(type(factor), name) is abstract for factor in get_factors(manifold))


def add_fallback_methods(manifold: Manifold) -> Manifold:
    """Return a copy, with its own random state, in which missing methods have approximations."""
    manifold = deepcopy(manifold)
    for factor in get_factors(manifold):
        fallbacks = {
            "exp": factor.retraction,
            "retraction": factor.exp,
            "to_tangent_space": lambda x, v, m=factor: m.projection(x, m.embedding(x, v)),
            "transport": lambda x, y, v, m=factor: m.projection(y, m.embedding(x, v)),
        }
        for name, method in fallbacks.items():
            if is_method_missing(factor, name):
                setattr(factor, name, method)
    return manifold


def call_with_seed(seed: Any, function: Function, *args: Any) -> Any:
    """Seed NumPy's global generator, which pymanopt's manifolds use, and restore it afterwards."""
    with _GLOBAL_RNG_LOCK:
        state = np.random.get_state()  # noqa: NPY002
        try:
            np.random.seed(seed)  # noqa: NPY002
            return function(*args)
        finally:
            np.random.set_state(state)  # noqa: NPY002


def evaluate_cost(problem: Any, point: Any) -> float:
    # On a complex manifold, autograd gives a real cost a complex dtype.
    return float(np.real(problem.cost(point)))


def as_tangent_vector(manifold: Manifold, point: Any, vector: Any) -> Any:
    """Give arithmetic operators to the list or tuple that a hand-coded derivative returns."""
    return manifold.zero_vector(point) + vector if type(vector) in (list, tuple) else vector


def apply_hessian(problem: Any, point: Any, vector: Any) -> Any:
    try:
        product = problem.riemannian_hessian(point, vector)
    except (NotImplementedError, ValueError) as error:
        raise ValueError(
            f"The Hessian cannot be computed: {error}. {problem.manifold} may lack pymanopt's "
            "euclidean_to_riemannian_hessian."
        ) from error
    return as_tangent_vector(problem.manifold, point, product)
