"""Regularizers: autograd functions ``regularizer(M)`` of the p×p metric."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import autograd.numpy as anp
import numpy as np

from .._utils import Array
from .._utils.frozen import Frozen, replace_fields, set_fields
from .._utils.validation import check_positive, check_positive_definite


@dataclass(frozen=True, repr=False, eq=False)
class Burg(Frozen):
    """λ (tr(M M₀⁻¹) − log det(M M₀⁻¹) − p), which keeps M near a prior and of full rank.

    Parameters
    ----------
    weight : float, optional
        λ ≥ 0. By default proportional to the sum of the pairs' weights.
    prior : float or array of shape (p, p), optional
        M₀, or m₀ for M₀ = m₀I. By default the m₀ that puts the mean pair at the loss's threshold.
        A prior that is not a multiple of I requires the product manifold.

    Examples
    --------
    >>> float(drml.Burg(weight=1, prior=2)(2 * np.eye(3)))
    0.0
    """

    weight: Any = None
    prior: Any = None

    def __post_init__(self) -> None:
        if self.weight is not None:
            set_fields(self, weight=check_positive("weight", self.weight, allow_zero=True))
        if np.ndim(self.prior):
            set_fields(self, prior=check_positive_definite("prior", self.prior))
        elif self.prior is not None:
            set_fields(self, prior=check_positive("prior", np.asarray(self.prior).item()))

    def with_defaults(self, weight: float, prior: float) -> Self:
        """Return a copy in which these values replace the omitted ones.

        Parameters
        ----------
        weight, prior : float

        Returns
        -------
        Burg
        """
        filled = Burg(
            weight if self.weight is None else self.weight,
            prior if self.prior is None else self.prior,
        )
        return replace_fields(self, **vars(filled))  # a subclass may take other arguments

    def __call__(self, M: Array) -> Any:
        """Return the value at M, shape (p, p)."""
        inverse = self._invert_prior(len(M))
        ratio = anp.dot(M, inverse) if np.ndim(self.prior) else M / self.prior
        return self.weight * (anp.trace(ratio) - anp.linalg.slogdet(ratio)[1] - len(M))

    def gradient(self, M: Array) -> Array:
        """Return the regularizer's term of Eq. 9 at M, shape (p, p)."""
        return self.weight * (self._invert_prior(len(M)) - np.linalg.inv(M))

    def _invert_prior(self, p: int) -> Array:
        if self.weight is None or self.prior is None:
            raise ValueError(f"Outside a Problem, Burg needs both weight and prior, got {self}.")
        if np.ndim(self.prior) == 0:
            return np.eye(p) / self.prior
        if len(self.prior) != p:
            raise ValueError(f"prior must have shape ({p}, {p}), got {self.prior.shape}.")
        return np.linalg.inv(self.prior)

    def __repr__(self) -> str:
        weight, prior = (
            f"<{len(value)} x {len(value)}>" if np.ndim(value) else value and f"{value:.3g}"
            for value in (self.weight, self.prior)
        )
        return f"{type(self).__name__}(weight={weight}, prior={prior})"
