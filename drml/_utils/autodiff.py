"""Primitives that autograd lacks or runs slowly, and derivatives of user-defined terms.

A term is a loss, a regularizer or a penalty: a scalar function ``term(x, *args)`` of one array.
Either autograd can trace it, or it has a method ``gradient`` with the same arguments.
"""

import sys
from functools import partial, wraps
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.numpy.numpy_vspaces import ArrayVSpace
from autograd.tracer import getval, isbox

from . import Array, Function, linalg
from .operator import FORCE_FLOAT64

LOG_ZERO = -1e300  # finite, so that a zero weight cancels it
FINITE_DIFFERENCE_STEP = 1e-6  # relative to the norm of x


@primitive
def multiply(operator: Any, V: Array) -> Array:
    return operator.matmat(V)


@primitive
def gather(values: Array, index: Array) -> Array:
    return values.take(index, axis=0)


@primitive
def softplus(x: Array) -> Array:
    """Return log(1 + eˣ), several times faster than `logaddexp`."""
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


sum_segments = primitive(linalg.sum_segments)
defvjp(multiply, lambda _, operator, V: partial(multiply, operator.H), argnums=[1])
defvjp(gather, lambda _, values, index: lambda G: sum_segments(G, index, len(values)))
defvjp(sum_segments, lambda _, values, segments, count: lambda G: gather(G, segments))
defvjp(softplus, lambda y, x: lambda G: G * anp.exp(x - y))


def compute_segment_logsumexp(values: Array, segments: Array, segment_count: int) -> Array:
    """Return log Σ exp(values) for each segment, and LOG_ZERO for an empty one."""
    shift = np.full(segment_count, LOG_ZERO)
    np.maximum.at(shift, segments, getval(values))
    total = sum_segments(anp.exp(values - shift[segments]), segments, segment_count)
    return shift + anp.log(total + (shift == LOG_ZERO))


class _GuardedArray(np.ndarray):
    """An array that autograd wraps in `_GuardedBox`, as it does the arrays derived from it."""


class _GuardedBox(ArrayBox):
    """Rejects NumPy's conversion to an object array, which is slow and can lose derivatives."""

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("numpy."):
            frame = frame.f_back
        # autograd's own wrappers, such as `select` and `r_`, use the conversion correctly.
        if not frame.f_globals.get("__name__", "").startswith("autograd."):
            raise TypeError("a plain NumPy function received a traced array")
        entries = (self[index] for index in np.ndindex(self.shape))
        return np.fromiter(entries, object).reshape(self.shape)


_GuardedBox.register(_GuardedArray)
ArrayVSpace.register(_GuardedArray)


def compute_gradient(term: Any, x: Array, *args: Any) -> Array:
    """Return the gradient in x, from ``term.gradient`` if it exists, else from autograd."""
    # A subclass that overrides only __call__ inherits the gradient of a different function.
    for owner in (term, *type(term).__mro__):
        attributes = getattr(owner, "__dict__", ())
        if "gradient" in attributes:
            return term.gradient(x, *args)
        if "__call__" in attributes:
            break
    return _compute_autograd_gradient(term, x, *args)


def make_hessian(term: Function, x: Array, *args: Any) -> Function:
    """Return the Hessian product in x: autograd's if it is finite, else a finite difference."""
    exact = None
    with np.errstate(invalid="ignore", divide="ignore"):
        if _is_traceable(term, x, *args):
            exact = autograd.make_vjp(autograd.grad(partial(_trace, term, args)))(x)[0]

    @np.errstate(invalid="ignore", divide="ignore")
    def apply_hessian(vector: Array) -> Array:
        if exact is not None and np.isfinite(product := exact(vector)).all():
            return product
        step = FINITE_DIFFERENCE_STEP * np.linalg.norm(x) / (np.linalg.norm(vector) or 1)
        forward = compute_gradient(term, x + step * vector, *args)
        return (forward - compute_gradient(term, x - step * vector, *args)) / (2 * step)

    return apply_hessian


@primitive
def call_term(term: Function, x: Array, *args: Any) -> Any:
    """Evaluate a term inside a traced function, whose derivatives then use the two above."""
    return term(x, *args) + 0.0  # autograd rejects an integer


_call_gradient = primitive(compute_gradient)
defvjp(call_term, lambda _, *args: lambda G: G * _call_gradient(*args), argnums=[1])
defvjp(_call_gradient, lambda _, *args: make_hessian(*args), argnums=[1])


def evaluate_term(term: Function, x: Array, *args: Any) -> Any:
    """Like `call_term`, but ignore ``term.gradient`` wherever autograd can trace the term."""
    if isbox(x) and not _is_traceable(term, getval(x), *args):
        return call_term(term, x, *args)
    return term(x, *args)


def _trace(term: Function, args: Any, x: Array) -> Any:
    # Without a term in x², autograd warns about constant and linear functions.
    return term(x, *args) + anp.sum(0 * x) ** 2


def _compute_autograd_gradient(term: Function, x: Array, *args: Any) -> Array:
    try:
        vjp, value = autograd.make_vjp(partial(_trace, term, args))(x.view(_GuardedArray))
        gradient = np.asarray(vjp(1.0))
        if isbox(value) or gradient.dtype == object:  # NumPy converted an array without a guard
            raise TypeError("a plain NumPy function received a traced array")
        return gradient
    except Exception as error:  # the term already ran on plain arrays, so tracing is the cause
        raise TypeError(
            f"autograd cannot differentiate {term!r}: {error}. Write it with autograd.numpy in "
            "place of numpy, or give it a `gradient` method."
        ) from error


def _is_traceable(term: Function, x: Array, *args: Any) -> bool:
    try:
        _compute_autograd_gradient(term, x, *args)
    except TypeError:
        return False
    return True


def cache_last_call(method: Function) -> Function:
    """Cache a method of arrays: solvers request several quantities at the same point."""
    attribute = f"_last_{method.__name__}"

    @wraps(method)
    def call_cached(self: Any, *arrays: Array) -> Any:
        if any(map(isbox, arrays)):
            return method(self, *arrays)
        key: Any = FORCE_FLOAT64.get(), *arrays
        entry = getattr(self, attribute, None)
        if entry is None or not all(map(np.array_equal, entry[0], key)):
            entry = list(map(np.array, key)), method(self, *arrays)
            setattr(self, attribute, entry)
        return entry[1]

    return call_cached
