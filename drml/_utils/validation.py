"""Validation of every argument other than X and y."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np

from . import Array, ArrayLike, Generator, Seed
from .tables import to_numpy

STORAGE_TOL = 1e-6  # a matrix stored in float32 still counts as symmetric or orthonormal


def make_rng(seed: Seed) -> Generator:
    """Return a generator for any seed, including scikit-learn's `RandomState`."""
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31)
    return np.random.default_rng(seed)


def check_integer(name: str, value: Any, low: int, high: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"of at least {low}" if high == np.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {bounds}, got {value!r}.")
    return int(value)


def check_positive(name: str, value: Any, allow_zero: bool = False) -> float:
    if not (isinstance(value, Real) and (0 < float(value) < np.inf or (allow_zero and value == 0))):
        sign = "non-negative" if allow_zero else "positive"
        raise ValueError(f"{name} must be a finite, {sign} number, got {value!r}.")
    return float(value)


def check_callables(**values: Any) -> None:
    """Require each value to be None, or a callable that is not a class."""
    for name, value in values.items():
        if isinstance(value, type) or not (value is None or callable(value)):
            raise TypeError(f"{name} must be a function or a callable instance, got {value!r}.")


def check_instance(name: str, value: Any, expected_type: type) -> Any:
    if not isinstance(value, expected_type):
        package = expected_type.__module__.partition(".")[0]
        raise TypeError(
            f"{name} must be a {package}.{expected_type.__name__} instance, "
            f"got {value if isinstance(value, type) else type(value).__name__}."
        )
    return value


def check_finite(name: str, value: ArrayLike) -> Array:
    """Return a float64 copy without NaN or inf."""
    try:
        array = to_numpy(value)
        array = array.astype(float, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers and no missing values: {error}") from error
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN, inf or a missing value.")
    return array


def check_vector(name: str, value: ArrayLike, length: int, unit: str = "pair") -> Array:
    """Return shape (length,), from a vector or a single column."""
    array = to_numpy(value)
    if array.shape not in ((length,), (length, 1)):
        raise ValueError(
            f"{name} must have one entry for each of the {length} {unit}s, got shape {array.shape}."
        )
    return array.ravel()


def check_indices(name: str, value: ArrayLike, row_counts: Any, widths: Any = (2,)) -> Array:
    """Return a copy of row indices, shape (m, width). `row_counts` bounds all columns, or each."""
    array = to_numpy(value)
    numbers = array if array.dtype.kind in "iu" else check_finite(name, array)
    if numbers.ndim != 2 or numbers.shape[1] not in widths or len(numbers) == 0:
        shapes = " or ".join(f"(m, {width})" for width in widths)
        raise ValueError(f"{name} must have shape {shapes} with m ≥ 1, got {numbers.shape}.")
    if (invalid := (numbers < 0) | (numbers >= row_counts)).any():
        raise ValueError(
            f"{name} is negative or out of range: column {invalid.nonzero()[1][0]} holds "
            f"{numbers[invalid][0]:.0f}, and the row count is {row_counts}."
        )
    indices = numbers.astype(np.intp)
    if array.dtype == bool or (indices != numbers).any():
        raise ValueError(f"{name} must hold integer row indices, got dtype {array.dtype}.")
    return indices


def check_matches(matches: ArrayLike, queries: Any, documents: Any) -> Array:
    """Return (query, document) row indices, shape (m, 2). By default row i matches row i."""
    query_count, n_features = queries.shape
    if n_features != documents.shape[1]:
        raise ValueError(
            f"queries have {n_features} features and documents have {documents.shape[1]}. "
            "Both must be vectors of the same space."
        )
    if matches is None:
        if query_count > documents.shape[0]:
            raise ValueError(
                f"matches=None pairs query i with document i, but there are {query_count} queries "
                f"and {documents.shape[0]} documents. Pass matches, as (query, document) indices."
            )
        matches = np.column_stack([np.arange(query_count)] * 2)
    return check_indices("matches", matches, (query_count, documents.shape[0]))


def check_binary(name: str, value: ArrayLike, pair_count: int) -> Array:
    """Return booleans, from booleans, 0/1 or ±1."""
    labels = check_finite(name, check_vector(name, value, pair_count))
    if not ((abs(labels) == 1).all() or ((labels == 0) | (labels == 1)).all()):
        raise ValueError(f"{name} must be boolean, 0/1 or ±1, got values {np.unique(labels)[:5]}.")
    return labels == 1


def check_weights(name: str, value: ArrayLike, pair_count: int) -> Array:
    weights = check_finite(name, check_vector(name, value, pair_count))
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            f"{name} must be non-negative and not all zero, "
            f"got values from {weights.min()} to {weights.max()}."
        )
    return weights


def check_positive_definite(name: str, value: ArrayLike) -> Array:
    matrix = check_finite(name, value)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(f"{name} must be a square matrix, got shape {matrix.shape}.")
    if abs(matrix - matrix.T).max() > STORAGE_TOL * abs(matrix).max():
        raise ValueError(f"{name} must be symmetric positive definite, but is not symmetric.")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} is not positive definite: it has an eigenvalue ≤ 0.") from None
    return (matrix + matrix.T) / 2


def check_point(W: ArrayLike, M: ArrayLike) -> tuple[Array, Array]:
    """Return copies of W, with orthonormal columns, and of M, positive definite."""
    W = check_finite("W", W)
    M = check_positive_definite("M", M)
    if W.ndim != 2 or W.shape[1] != len(M):
        raise ValueError(f"W must have shape (n, {len(M)}) to match M, got {W.shape}.")
    if abs(W.T @ W - np.eye(len(M))).max() > STORAGE_TOL:
        raise ValueError("W must have orthonormal columns; Metric.from_components takes any map.")
    return W, M


def unpack_metric(metric: Any) -> tuple[Array, Array]:
    """Return (W, M), from a `Metric` or a tuple."""
    if hasattr(metric, "W"):
        return metric.W, metric.M
    if not isinstance(metric, tuple | list) or len(metric) != 2:
        raise TypeError(
            "initial_point must be a Result, a Metric or a tuple (W, M), got "
            f"{type(metric).__name__}. Metric.from_components converts a linear map."
        )
    return check_point(*metric)


@contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Report which extra provides an optional dependency that fails to import."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{error.name} is required, from drml's extra '{name}'. "
            f'In a clone of drml, with your environment active, run: pip install -e ".[{name}]"'
        ) from error
