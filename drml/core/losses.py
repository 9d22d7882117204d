"""Losses: autograd functions ``loss(d, pairs)`` of the pairs' squared distances d, shape (m,)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import autograd.numpy as anp
import numpy as np
from scipy.special import expit

from .._utils import Array, Function
from .._utils.autodiff import compute_gradient, compute_segment_logsumexp, gather, softplus
from .._utils.frozen import set_fields
from .._utils.validation import check_callables, check_positive
from .pairs import Pairs

DEFAULT_THRESHOLD = 4.0  # in units of 1/β: two equal rows are then similar with probability 0.98


@dataclass(frozen=True, repr=False)
class Logistic:
    """Σ w log(1 + exp(±β(d − τ))), with + for similar pairs: the loss behind Eqs. 8–9.

    Parameters
    ----------
    beta : float, optional
        Sharpness β > 0. By default 4/τ, or 1 if τ is 0 or omitted.
    threshold : float, optional
        The squared distance τ ≥ 0 that separates similar from dissimilar pairs. By default 4/β.

    Examples
    --------
    >>> drml.Logistic(threshold=2)
    Logistic(beta=2, threshold=2)
    """

    beta: Any = None
    threshold: Any = None

    def __post_init__(self) -> None:
        threshold = self.threshold
        if threshold is not None:
            threshold = check_positive("threshold", threshold, allow_zero=True)
        default_beta = DEFAULT_THRESHOLD / (threshold or DEFAULT_THRESHOLD)
        beta = check_positive("beta", default_beta if self.beta is None else self.beta)
        threshold = DEFAULT_THRESHOLD / beta if threshold is None else threshold
        set_fields(self, beta=beta, threshold=threshold)

    def __call__(self, d: Array, pairs: Pairs) -> Any:
        """Return the loss, from the squared distances d of the pairs, shape (m,)."""
        return anp.dot(pairs.weight, softplus(self._get_slopes(pairs) * (d - self.threshold)))

    def gradient(self, d: Array, pairs: Pairs) -> Array:
        """Return c = ∂loss/∂d at the squared distances d of the pairs, both of shape (m,)."""
        slopes = self._get_slopes(pairs)
        return pairs.weight * slopes * expit(slopes * (d - self.threshold))

    def _get_slopes(self, pairs: Pairs) -> Array:
        return pairs.similar * (2 * self.beta) - self.beta

    def __repr__(self) -> str:
        return f"{type(self).__name__}(beta={self.beta:.3g}, threshold={self.threshold:.3g})"


@dataclass(frozen=True)
class Softmax:
    """Σ_groups w log 1/(ε + Σ_similar e⁻ᵈ / Σ_all e⁻ᵈ): a row should select a similar neighbor.

    By default a group is the pairs with the same first row, and w is their total weight.

    Parameters
    ----------
    epsilon : float
        ε > 0 bounds the loss of a group.
    """

    epsilon: float = 0.3

    def __post_init__(self) -> None:
        check_positive("epsilon", self.epsilon)

    def __call__(self, d: Array, pairs: Pairs) -> Any:
        """Return the loss, from the squared distances d of the pairs, shape (m,)."""
        positive = _compute_soft_minimum(d, pairs, pairs.positives)
        negative = _compute_soft_minimum(d, pairs, pairs.negatives)
        probability = anp.exp(-softplus(positive - negative))
        weight = np.bincount(pairs.group_codes, pairs.weight)
        return -anp.sum(weight * anp.log(self.epsilon + probability))


@dataclass(frozen=True)
class Comparison:
    """Each similar pair should be nearer than all the dissimilar pairs of its group.

    With u = log Σ_dissimilar exp(d + margin − d_dissimilar), the loss of a similar pair is
    w log((1 + ε) / (ε + 1/(1 + eᵘ))), which for ε = 0 is w log(1 + eᵘ). A group is a triplet or a
    quadruplet, or by default the pairs with the same first row.

    Parameters
    ----------
    margin : float
        The required difference in squared distance.
    epsilon : float
        ε > 0 bounds the loss of a pair, which limits the influence of wrong labels.
    """

    margin: float = 1.0
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        check_positive("margin", self.margin, allow_zero=True)
        check_positive("epsilon", self.epsilon, allow_zero=True)

    def __call__(self, d: Array, pairs: Pairs) -> Any:
        """Return the loss, from the squared distances d of the pairs, shape (m,)."""
        losses = softplus(self._compute_violations(d, pairs)[0])
        if self.epsilon:
            losses = anp.log1p(self.epsilon) - anp.log(self.epsilon + anp.exp(-losses))
        return anp.dot(pairs.weight[pairs.positives], losses)

    def gradient(self, d: Array, pairs: Pairs) -> Array:
        """Return c = ∂loss/∂d at the squared distances d of the pairs, both of shape (m,)."""
        positives, negatives, groups = pairs.positives, pairs.negatives, pairs.group_codes
        u, minimum = self._compute_violations(d, pairs)
        c = np.zeros(len(d))
        c[positives] = pairs.weight[positives] * expit(u)
        if self.epsilon:
            c[positives] *= 1 - self.epsilon / (self.epsilon + expit(-u))
        # Within a group, the negatives share the opposite of the positives' total by softmax.
        totals = np.bincount(groups, c)[groups[negatives]]
        c[negatives] = -totals * np.exp(minimum[groups[negatives]] - d[negatives])
        return c

    def _compute_violations(self, d: Array, pairs: Pairs) -> tuple[Array, Array]:
        """Return u for each positive, and the soft minimum of each group's negatives."""
        minimum = _compute_soft_minimum(d, pairs, pairs.negatives)
        groups = pairs.group_codes[pairs.positives]
        return gather(d, pairs.positives) + self.margin - gather(minimum, groups), minimum


@dataclass(frozen=True, init=False, repr=False, eq=False)
class WeightedSum:
    """A sum of losses, such as ``WeightedSum((0.6, Softmax()), (0.4, Logistic()))``.

    Parameters
    ----------
    *terms : (float, loss)
        Non-negative weights, each with a built-in or user-defined loss.
    """

    if TYPE_CHECKING:  # not a field, which the estimators would offer as a parameter
        terms: tuple[tuple[float, Function], ...]

    def __init__(self, *terms: tuple[float, Function]) -> None:
        if not terms or not all(isinstance(term, tuple) and len(term) == 2 for term in terms):
            raise ValueError("WeightedSum takes one or more terms, each a tuple (weight, loss).")
        for weight, loss in terms:
            check_positive("weight", weight, allow_zero=True)
            check_callables(loss=loss)
        threshold = max(getattr(loss, "threshold", 0) for _, loss in terms)
        set_fields(self, terms=terms, threshold=threshold)

    def __call__(self, d: Array, pairs: Pairs) -> Any:
        """Return the loss, from the squared distances d of the pairs, shape (m,)."""
        return sum(weight * loss(d, pairs) for weight, loss in self.terms)

    def gradient(self, d: Array, pairs: Pairs) -> Any:
        """Return c = ∂loss/∂d at the squared distances d of the pairs, both of shape (m,)."""
        return sum(weight * compute_gradient(loss, d, pairs) for weight, loss in self.terms)

    def __repr__(self) -> str:
        return f"WeightedSum({', '.join(map(repr, self.terms))})"


def _compute_soft_minimum(d: Array, pairs: Pairs, selected: Array) -> Array:
    """Return −log Σ e⁻ᵈ over the selected pairs of each group; 1e300 if it has none."""
    if not pairs.has_mixed_group:
        raise ValueError(
            "This loss compares the similar and dissimilar pairs within a group, but no group has "
            "both. Use Logistic, pass group= to Pairs, or use Pairs.from_labels or "
            "Pairs.from_comparisons."
        )
    groups = pairs.group_codes
    return -compute_segment_logsumexp(-gather(d, selected), groups[selected], groups.max() + 1)
