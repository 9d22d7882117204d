"""The line search that `solve` passes to pymanopt's conjugate gradients."""

from typing import Any

import numpy as np
from pymanopt.manifolds.manifold import Manifold

from .._utils import Function

INITIAL_STEP_SIZE = 1.3  # in the manifold's norm; a step of exactly 2 can retract M to 0
ACCEPTANCE_RATIO = 1.5  # a step within this factor of the minimizer gains 3/4 of the decrease
MIN_STEP_RATIO, MAX_STEP_RATIO = 0.1, 4  # between consecutive trials
MAX_TRIAL_COUNT = 30


class ParabolicLineSearcher:
    """Steps to the minimum of the parabola through the cost, its slope and one trial point.

    Conjugate directions need steps near the minimum, which backtracking does not find. The first
    trial is the best step of the previous search.
    """

    def __init__(self) -> None:
        self._alpha: float | None = None

    def search(
        self, objective: Function, manifold: Manifold, x: Any, d: Any, f0: float, df0: float
    ) -> tuple[float, Any]:
        """Return the step size and the new point, from x along d, as pymanopt expects."""
        norm = manifold.norm(x, d)
        best = 0.0, x
        if not norm > 0:
            return best
        alpha = self._alpha or INITIAL_STEP_SIZE / norm
        best_cost = f0
        for trial in range(MAX_TRIAL_COUNT):
            point = manifold.retraction(x, alpha * d)
            cost = objective(point)
            curvature = cost - f0 - alpha * df0
            ratio = -alpha * df0 / (2 * curvature) if curvature > 0 else np.inf
            ratio = min(max(ratio, MIN_STEP_RATIO), MAX_STEP_RATIO)
            if cost < best_cost:
                best = alpha * norm, point
                best_cost = cost
                self._alpha = alpha * ratio
            if best_cost < f0 and (trial > 0 or 1 / ACCEPTANCE_RATIO < ratio < ACCEPTANCE_RATIO):
                break
            alpha *= ratio
        return best
