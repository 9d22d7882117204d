"""The adapter between a problem and its optimizer.

pymanopt's optimizers have no callback and no relative stopping criteria. The monitor replaces the
problem, records the steps that it observes, and ends the run by raising `StopOptimization`.
"""

from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from pymanopt.optimizers import NelderMead, ParticleSwarm
from pymanopt.optimizers.optimizer import Optimizer

from .._utils import Function, manifolds
from .._utils.manifolds import as_tangent_vector, evaluate_cost
from .result import Status
from .stopping import StoppingCriteria

ZERO_GRADIENT_RTOL = 1e-12  # relative to the cost; solvers divide by the gradient norm
SMALL_GRADIENT_RTOL = 1e-3  # of the initial gradient norm, or of a tenth of the cost
MAX_RELATIVE_DECREASE = 1e12  # beyond it, the cost is considered unbounded
MAX_REJECTED_STEPS = 10  # of trust regions; they shrink its radius a million times
OPTIMIZER_LIMITS = {  # phrases of pymanopt's stopping_criterion
    "max time": Status.MAX_TIME,
    "max iterations": Status.MAX_ITERATIONS,
    "max cost evals": Status.MAX_ITERATIONS,
}


class StopOptimization(Exception):
    """Ends the optimizer's run. Its arguments are a status and a reason."""


class Monitor:
    """One run of an optimizer. `point` and `value` belong to the last accepted step.

    A gradient solver has accepted a point when it requests the gradient there. A derivative-free
    solver accepts each point with a new lowest cost.
    """

    def __init__(
        self, problem: Any, point: Any, criteria: StoppingCriteria, update_progress: Function
    ) -> None:
        self.problem = problem
        self.manifold = manifolds.add_fallback_methods(problem.manifold)
        self.point = point
        self.value = self._initial_value = evaluate_cost(problem, point)
        self.iterations = 0
        self.records: list[tuple[float, float, float]] = []  # rows of a History
        self._criteria = criteria
        self._update_progress = update_progress
        self._eps = np.finfo(getattr(getattr(problem, "operator", None), "dtype", float)).eps
        self._last_evaluation = point, self.value
        self._rejected_count = 0
        self._is_trial_pending = False
        if not np.isfinite(self.value):
            raise ValueError(
                "The cost is NaN or inf at the initial point. Check the loss, the regularizer and "
                "the penalty there, and that initial_point is in the units of X."
            )

    def run(self, optimizer: Optimizer, max_step_size: float = 1.0) -> tuple[Status, str]:
        """Return why the run ended.

        `max_step_size` bounds the steps of derivative-free solvers. Without it, M diverges
        under ParticleSwarm.
        """
        self._is_derivative_free = isinstance(optimizer, NelderMead | ParticleSwarm)
        try:
            # A step of size 0 makes conjugate gradients compute 0/0.
            with np.errstate(invalid="ignore", divide="ignore"):
                status, reason = self._run_optimizer(optimizer, max_step_size)
        except StopOptimization as stop:
            status, reason = stop.args
        except NotImplementedError as error:
            raise ValueError(
                f"{optimizer} cannot run on {self.manifold}. {error}. Choose another optimizer."
            ) from error
        if self._initial_value - self.value <= 100 * self._eps * abs(self._initial_value):
            reason = f"no progress: the cost is still that of the initial point ({reason})"
            status = Status.NO_PROGRESS if status is Status.STOPPED else status
        return status, reason

    def _run_optimizer(self, optimizer: Optimizer, max_step_size: float) -> tuple[Status, str]:
        if self._is_derivative_free:
            self._adapt_manifold(max_step_size)
            try:
                with np.errstate(over="raise"):
                    outcome = optimizer.run(self)
            except (FloatingPointError, np.linalg.LinAlgError) as error:
                return Status.STOPPED, f"the optimizer diverged: {error}"
            self.iterations = outcome.iterations
        else:
            outcome = optimizer.run(self, initial_point=self.point)
            if outcome.point is not self.point:
                with suppress(StopOptimization):  # record a last step that needed no gradient
                    self.riemannian_gradient(outcome.point)
        reason = outcome.stopping_criterion or ""
        for phrase, status in OPTIMIZER_LIMITS.items():
            if phrase in reason:
                return status, reason
        return self._assess_convergence() if " min " in reason else Status.STOPPED, reason

    def _adapt_manifold(self, max_step_size: float) -> None:
        """Draw a population around the initial point, and keep its velocities bounded."""
        original = manifolds.add_fallback_methods(self.manifold)
        center = self.point
        seeds = count()
        draw_vector = partial(original.random_tangent_vector, center)

        def clip_vector(point: Any, vector: Any) -> Any:
            return vector * min(1, max_step_size / original.norm(point, vector))

        vars(self.manifold).update(
            random_point=lambda: original.exp(
                center, manifolds.call_with_seed(next(seeds), draw_vector)
            ),
            retraction=lambda x, v: original.retraction(x, clip_vector(x, v)),
            transport=lambda x, y, v: clip_vector(y, original.transport(x, y, v)),
        )

    # The interface of pymanopt.Problem

    def __getattr__(self, name: str) -> Any:
        return getattr(self.problem, name)

    def cost(self, point: Any) -> float:
        if point is self._last_evaluation[0]:
            return self._last_evaluation[1]
        self._check_time()
        value = evaluate_cost(self.problem, point)
        value = np.inf if np.isnan(value) else value
        self._last_evaluation = point, value
        if self._is_derivative_free and value < self.value:
            self._accept_step(point, value)
        if self._is_trial_pending:  # within rounding error, trust regions would shrink forever
            self._is_trial_pending = False
            is_lower = value < self.value - self._eps * abs(self.value)
            self._rejected_count = 0 if is_lower else self._rejected_count + 1
            if self._rejected_count >= MAX_REJECTED_STEPS:
                reason = "no step lowers the cost by more than its rounding error"
                raise StopOptimization(self._assess_convergence(), reason)
        return value

    def riemannian_gradient(self, point: Any) -> Any:
        value = self.cost(point)
        gradient = as_tangent_vector(self.manifold, point, self.problem.riemannian_gradient(point))
        norm = self._check_norm("gradient", point, gradient)
        self.records.append((value, norm, self._criteria.elapsed))
        if value < -MAX_RELATIVE_DECREASE * max(abs(self._initial_value), self.records[0][1]):
            raise ValueError(
                f"The cost fell to {value:.0e}, and seems to have no lower bound. Check whether "
                "the loss rewards large distances without limit."
            )
        if len(self.records) > 1:
            self._accept_step(point, value)
        self._check_criteria(value, norm)
        return gradient

    def riemannian_hessian(self, point: Any, tangent_vector: Any) -> Any:
        self._check_time()
        self._is_trial_pending = True
        product = manifolds.apply_hessian(self.problem, point, tangent_vector)
        self._check_norm("Hessian", point, product)
        return product

    def preconditioner(self, point: Any, tangent_vector: Any) -> Any:
        vector = self.problem.preconditioner(point, tangent_vector)
        return as_tangent_vector(self.manifold, point, vector)

    def _check_norm(self, name: str, point: Any, vector: Any) -> float:
        norm = self.manifold.norm(point, vector)
        if not np.isfinite(norm):
            raise ValueError(
                f"The {name} is NaN or inf after {self.iterations} steps, although the cost is "
                "finite. Look for a square root or logarithm of 0 in the loss, the regularizer or "
                f"the penalty; drml.check_{name.lower()} names the term."
            )
        return norm

    def _accept_step(self, point: Any, value: float) -> None:
        self.point, self.value = point, value
        self.iterations += 1
        self._update_progress(value)
        if self._criteria.callback is not None and self._criteria.callback(point, value):
            raise StopOptimization(Status.CALLBACK, "the callback returned true")

    def _check_criteria(self, value: float, gradient_norm: float) -> None:
        if gradient_norm <= ZERO_GRADIENT_RTOL * abs(value):
            raise StopOptimization(Status.CONVERGED, "the gradient vanished")
        # A few short steps in a long descent do not imply convergence.
        window = max(3, len(self.records) // 10)
        tolerance = (self._criteria.tol or 0) * min(abs(value), self._initial_value - value)
        if (
            len(self.records) > window
            and 0 <= self.records[~window][0] - value < tolerance * window
        ):
            raise StopOptimization(Status.CONVERGED, "the relative decrease fell below tol")
        if self.iterations == self._criteria.max_iterations:
            raise StopOptimization(Status.MAX_ITERATIONS, "max_iterations was reached")

    def _check_time(self) -> None:
        max_time = self._criteria.max_time
        if max_time is not None and self._criteria.elapsed >= max_time:
            raise StopOptimization(Status.MAX_TIME, "max_time was reached")

    def _assess_convergence(self) -> Status:
        """pymanopt's tolerances are absolute, so confirm that the gradient is relatively small."""
        scale = max(self.records[0][1], abs(self.value) / 10)
        is_small = self.records[-1][1] <= SMALL_GRADIENT_RTOL * scale
        return Status.CONVERGED if is_small else Status.STOPPED
