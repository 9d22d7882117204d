"""Numerical tests of the derivatives of a scalar function along a curve."""

from typing import Any

import numpy as np

from .._utils import Array, Function

STEPS = np.logspace(-10, -0.5, 20)
MIN_SIGNAL_TO_NOISE = 100


class TaylorTest:
    """Samples `function(t)` at ±STEPS. `derivatives` are the claimed first and second at t = 0."""

    def __init__(self, function: Function, derivatives: list[Any]) -> None:
        self.derivatives = derivatives
        value = function(0.0)
        self._changes = np.array([[function(t), function(-t)] for t in STEPS]).T - value
        # At the smallest steps, the second difference is pure rounding error.
        rounding = np.finfo(float).eps * (abs(value) + abs(derivatives[0]))
        self._noise = max(rounding, abs(self._changes[:, :3].sum(axis=0)).max())

    def measure_slope(self, order: int) -> tuple[float, Array]:
        """Return the log-log slope of the Taylor model's error, and the error at each step."""
        # Step both ways, so that odd and even terms cannot cancel.
        model = np.outer([1, -1], STEPS) * self.derivatives[0]
        if order == 2:
            model += STEPS**2 / 2 * self.derivatives[1]
        errors = abs(self._changes - model).max(axis=0)
        # A wrong derivative shows at the smallest steps whose error exceeds the noise.
        floor = MIN_SIGNAL_TO_NOISE * max(self._noise, errors[:3].max())
        used = np.flatnonzero((errors > floor) & (errors < np.inf))[:3]
        if len(used) > 1:
            return np.polyfit(np.log(STEPS[used]), np.log(errors[used]), 1)[0], errors
        # The model is exact, as for a quadratic, or the function is constant.
        is_exact = abs(model).max() > MIN_SIGNAL_TO_NOISE * floor and errors.max() < np.inf
        return order + 1 if is_exact else np.nan, errors

    def find_mismatch(self, order: int, rtol: float) -> float | None:
        """Return claimed/measured for a derivative that differs from its central difference."""
        forward, backward = self._changes
        estimates = (forward - backward) / 2 if order == 1 else forward + backward
        estimates = estimates / STEPS**order
        # Use the step with the least sum of truncation and rounding error.
        uncertainties = abs(np.diff(estimates)) + self._noise / STEPS[:-1] ** order
        best = np.argmin(np.nan_to_num(uncertainties, nan=np.inf))
        claimed, measured = self.derivatives[order - 1], estimates[best]
        tolerance = MIN_SIGNAL_TO_NOISE / 3 * uncertainties[best] + rtol * abs(measured)
        return claimed / measured if abs(claimed - measured) > tolerance else None
