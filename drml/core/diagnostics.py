"""Checks of a problem's derivatives, which locate the faulty term or block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymanopt

from .._utils import Array, Function, Generator, Seed, manifolds
from .._utils.autodiff import compute_gradient, make_hessian
from .._utils.frozen import replace_fields
from .._utils.manifolds import as_tangent_vector, evaluate_cost
from .._utils.operator import use_float64
from .._utils.validation import make_rng
from .cost import compute_map
from .directions import draw_direction, split_direction
from .manifold import StiefelSPDQuotient, is_rotation_invariant
from .points import MetricLocation, locate_metric, resolve_initial_point
from .problem import Problem
from .taylor import STEPS, TaylorTest

DERIVATIVE_NAMES = {1: "gradient", 2: "Hessian"}
AUTOGRAD_RTOL = 1e-7
MISMATCH_RTOL = 1e-3  # tolerates the kinks of a hinge loss
TANGENT_RTOL = 1e-4  # the error of a projection at cond(M) = 1e10
MIN_RELATIVE_NORM = 1e-4  # of the cost; at an optimum, the gradient itself is rounding error
SLOPE_TOL = 0.25  # a wrong derivative lowers the slope by 1


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """The outcome of a derivative check. Print it for a summary.

    Attributes
    ----------
    name : {"gradient", "Hessian"}
    passed : bool
    slope, expected_slope : float
        The log-log slope of the Taylor model's error against the step, and its expected minimum:
        2 for a gradient, 3 for a Hessian.
    autograd_distance : float or None
        For a `Problem`, the relative distance from the hand-coded derivative to autograd's. A term
        that autograd cannot trace contributes nothing to it.
    invariant : bool
        Whether the cost is the same for all representatives of the metric. Only the quotient
        requires that.
    faults : tuple of str
        What failed. A wrong derivative is reported with its term or block, and with the ratio of
        the computed directional derivative to the measured one.
    steps, errors : arrays of shape (20,)
        The Taylor curve.
    """

    name: str
    slope: float
    expected_slope: float
    autograd_distance: float | None
    invariant: bool
    faults: tuple[str, ...]
    steps: Array
    errors: Array

    @property
    def passed(self) -> bool:
        """Whether there is no fault."""
        return not self.faults

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        summary = (
            f"{self.name} check {'passed' if self.passed else 'FAILED'}: "
            f"Taylor slope {self.slope:.2f} (expected {self.expected_slope})"
        )
        if self.autograd_distance is not None:
            summary += f", distance to autograd {self.autograd_distance:.0e}"
        return "\n  ".join([summary, *self.faults])


def check_gradient(problem: pymanopt.Problem, point: Any = None, seed: Seed = 0) -> Check:
    """Check a problem's gradient against its cost, in float64.

    Parameters
    ----------
    problem : pymanopt.Problem
        On any manifold.
    point : Result, Metric or point of the manifold, optional
        Where to check. By default a random step away from the initial point of `solve`.
    seed : int or numpy.random.Generator
        For that step and for the directions.

    Returns
    -------
    Check

    Examples
    --------
    >>> X, y = drml.datasets.load_digits()
    >>> drml.check_gradient(drml.Problem(drml.Pairs.sample(X, y, 1000), 2)).passed
    True
    """
    return _check_derivative(problem, point, seed, 1)


def check_hessian(problem: pymanopt.Problem, point: Any = None, seed: Seed = 0) -> Check:
    """Check a problem's Hessian products against its cost, in float64.

    Parameters
    ----------
    problem, point, seed
        As in `check_gradient`.

    Returns
    -------
    Check
    """
    return _check_derivative(problem, point, seed, 2)


@use_float64()
@np.errstate(invalid="ignore", divide="ignore")
def _check_derivative(problem: Any, requested_point: Any, seed: Seed, order: int) -> Check:
    name = DERIVATIVE_NAMES[order]
    # Use a different random stream from that of a manifold with the same seed.
    rng = np.random.default_rng(make_rng(seed).integers(2**32))
    location = locate_metric(manifolds.get_manifold(problem))
    manifold = manifolds.add_fallback_methods(problem.manifold)
    point = resolve_initial_point(problem, location, requested_point)
    evaluate_cost(problem, point)  # a malformed cost gives a clearer error than its derivative
    if requested_point is None:
        if location is not None:
            point = _reduce_metric_scale(problem, location, point)
        point = manifold.exp(point, draw_direction(manifold, point, rng))  # M = m₀I hides errors
    direction = draw_direction(manifold, point, rng)
    invariant = location is None or is_rotation_invariant(
        lambda *metric: problem.cost(location.replace(point, metric)),
        location.get(manifold.exp(point, direction)),
    )

    def differentiate(source: Any, vector: Any) -> list[Any]:
        """Return the gradient and, in a Hessian check, the Hessian applied to `vector`."""
        gradient = as_tangent_vector(manifold, point, source.riemannian_gradient(point))
        return (
            [gradient] if order == 1 else [gradient, manifolds.apply_hessian(source, point, vector)]
        )

    def run_test(vector: Any) -> TaylorTest:
        return TaylorTest(
            lambda t: evaluate_cost(problem, manifold.exp(point, vector * t)),
            [
                manifold.inner_product(point, image, vector)
                for image in differentiate(problem, vector)
            ],
        )

    def measure_distance(other: Any) -> float:
        floor = MIN_RELATIVE_NORM * abs(evaluate_cost(problem, point))
        scale = max(manifold.norm(point, derivative), floor) or 1
        return float(manifold.norm(point, derivative - other) / scale)

    derivatives = differentiate(problem, direction)
    gradient, derivative = derivatives[0], derivatives[-1]
    if isinstance(problem, Problem):
        tests = dict(_test_terms(problem, point, direction, order, rng))
    else:
        tests = {
            block: run_test(vector) for block, vector in split_direction(manifold, point, direction)
        }
    if not np.isfinite(manifold.norm(point, derivative)):
        names = [part for part, test in tests.items() if not np.isfinite(test.derivatives).all()]
        fault = (
            f"The {name} of {' and '.join(names) or 'the cost'} is NaN or inf. Look for a square "
            "root or logarithm of 0, or a division by 0."
        )
        return Check(
            name, np.nan, order + 1, None, invariant, (fault,), STEPS.copy(), np.nan * STEPS
        )

    # In many dimensions a random direction is nearly orthogonal to the gradient, so add the latter.
    sign = np.copysign(1, manifold.inner_product(point, direction, gradient))
    weight = sign / (manifold.norm(point, gradient) or 1)
    cost_test = run_test((direction + manifold.to_tangent_space(point, gradient) * weight) * 0.5)
    slope, errors = cost_test.measure_slope(order)
    faults = []
    if np.isnan(slope):
        faults.append("No slope can be measured: the cost is constant, NaN or inf near the point.")
    elif slope < order + 1 - SLOPE_TOL:
        faults.append("The Taylor test failed: a derivative is wrong, or the cost is not smooth.")
        if order == 2 and manifolds.is_method_missing(manifold, "exp"):
            faults.append("The manifold has no exp, and its retraction may be first order only.")
    factors = manifolds.get_factors(manifold)
    if not invariant and any(isinstance(factor, StiefelSPDQuotient) for factor in factors):
        faults.append("The cost is not invariant under (WR, RᵀMR): use the product manifold.")
    elif measure_distance(manifold.to_tangent_space(point, derivative)) > TANGENT_RTOL:
        faults.append(f"The {name} does not lie in the manifold's tangent space.")
    distance = None
    if isinstance(problem, Problem):
        other = replace_fields(problem, autodiff=not problem.autodiff)
        distance = measure_distance(differentiate(other, direction)[-1])
        if distance > AUTOGRAD_RTOL:  # false for NaN, where autograd has no derivative
            faults.append(f"The hand-coded {name} differs from autograd's.")

    rtol = AUTOGRAD_RTOL if faults else MISMATCH_RTOL
    located_faults = [*_find_faults(tests, order, rtol)] or _find_faults(
        {"the cost": cost_test}, order, rtol
    )
    return Check(
        name,
        slope,
        order + 1,
        distance,
        invariant,
        (*located_faults, *faults),
        STEPS.copy(),
        errors,
    )


def _reduce_metric_scale(problem: Any, location: MetricLocation, point: Any) -> Any:
    """Divide M by 100 while that lowers the cost at least tenfold, so that no term dominates."""
    candidate = point
    for _ in range(150):
        W, M = location.get(candidate)
        smaller = location.replace(candidate, (W, M / 100))
        if not 0 <= 10 * evaluate_cost(problem, smaller) <= evaluate_cost(problem, candidate):
            return candidate
        candidate = smaller
    return point  # the cost is homogeneous in M


def _find_faults(tests: dict[str, TaylorTest], order: int, rtol: float) -> Iterator[str]:
    """Describe the lowest wrong derivative of each part."""
    for part, test in tests.items():
        for tested_order in range(1, order + 1):
            if (ratio := test.find_mismatch(tested_order, rtol)) is not None:
                yield (
                    f"The {DERIVATIVE_NAMES[tested_order]} of {part} is wrong: "
                    f"computed / measured directional derivative = {ratio:.6g}."
                )
                break


def _test_terms(
    problem: Problem, point: Any, direction: Any, order: int, rng: Generator
) -> Iterator[tuple[str, TaylorTest]]:
    """Test each term in its own variable, along a line that stays in its domain."""

    def run_test(term: Function, x: Array, vector: Array, *args: Any) -> TaylorTest:
        derivative_vectors = [compute_gradient(term, x, *args)]
        if order == 2:
            derivative_vectors.append(make_hessian(term, x, *args)(vector))
        derivatives = [np.vdot(image, vector) for image in derivative_vectors]
        return TaylorTest(lambda t: float(term(x + t * vector, *args)), derivatives)

    d = problem.pairs.squared_distances(*point)
    yield "the loss", run_test(problem.loss, d, d * rng.random(len(d)), problem.pairs)
    yield "the regularizer", run_test(problem.regularizer, point[1], direction[1])
    if problem.penalty is not None:
        L = compute_map(*point)
        yield "the penalty", run_test(problem.penalty, L, L * rng.random(L.shape))
