"""Pairs, a loss, a regularizer and a penalty, joined into a `pymanopt.Problem`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import autograd
import numpy as np
import pymanopt
from autograd.tracer import getval
from pymanopt.manifolds.manifold import Manifold

from .._utils import Function, Seed
from .._utils.frozen import set_fields
from .._utils.linalg import SKETCH_RANK, compute_polar, make_sketch_matrix
from .._utils.operator import DataOperator
from .._utils.statistics import compute_principal_axes
from .._utils.validation import check_callables, check_instance, check_integer
from .cost import Cost, compute_map
from .losses import DEFAULT_THRESHOLD, Comparison, Logistic
from .manifold import Point, StiefelSPDQuotient, Vector, is_rotation_invariant
from .pairs import Pairs
from .points import locate_metric
from .preconditioner import Preconditioner, estimate_curvature
from .regularizers import Burg

DEFAULT_BURG_WEIGHT = 3e-4  # for each unit of pair weight: enough to keep M of full rank
MAX_DISTANCE_RATIO = 100  # m₀ clips squared distances at this multiple of their 90th percentile


# This overrides each attribute that pymanopt's constructor sets. Those are closures, which cannot
# be pickled, and whose reference cycles would keep X alive.
@dataclass(frozen=True, repr=False, eq=False)
class Problem(pymanopt.Problem):
    """Minimize loss(d, pairs) + regularizer(M) + penalty(L) over (W, M).

    Here d_i = δ_iᵀWMWᵀδ_i is the squared distance within pair i, and LᵀL = WMWᵀ. Each term is
    written in ``autograd.numpy``, or has a ``gradient`` method with the same arguments.

    Parameters
    ----------
    pairs : Pairs
    n_components : int
        p, from 1 to the number of features n.
    loss : callable, optional
        ``loss(d, pairs)``. By default `Logistic`, or `Comparison` for pairs from
        `Pairs.from_comparisons`.
    regularizer : callable, optional
        ``regularizer(M)``. By default `Burg`.
    penalty : callable, optional
        ``penalty(L)``, for the map L of shape (p, n). It must depend on L only through LᵀL.
    manifold : pymanopt.manifolds.Product, optional
        ``Product([Stiefel(n, p), SymmetricPositiveDefinite(p)])``, in place of the quotient.
    autodiff : bool
        Give solvers autograd's derivatives of the whole cost, instead of the hand-coded ones.
    precondition : bool or callable
        Whether solvers get drml's preconditioner; or a function ``(point, tangent_vector)``.
    seed : int or numpy.random.Generator
        For the quotient's random points and vectors.

    Attributes
    ----------
    pairs, n_components, loss, regularizer, penalty, manifold, autodiff
        As above, with the defaults filled in. They are read-only.
    initial_point, operator, settings
        Used by `solve`.

    Examples
    --------
    >>> X, y = drml.datasets.load_digits()
    >>> problem = drml.Problem(drml.Pairs.sample(X, y, 1000), n_components=2)
    >>> W, M = problem.initial_point
    >>> W.shape, problem.loss
    ((64, 2), Logistic(beta=1, threshold=4))
    """

    pairs: Pairs
    n_components: int
    loss: Any = None
    regularizer: Any = None
    _: KW_ONLY
    penalty: Any = None
    manifold: Manifold = None
    autodiff: bool = False
    precondition: bool | Function = True
    seed: Seed = 0

    def __post_init__(self) -> None:
        pairs = check_instance("pairs", self.pairs, Pairs)
        n = pairs.X.shape[1]
        p = check_integer("n_components", self.n_components, 1, n)
        check_callables(loss=self.loss, regularizer=self.regularizer, penalty=self.penalty)
        set_fields(self, n_components=p)
        if self.loss is None:
            set_fields(self, loss=_get_default_loss(pairs))
        regularizer = Burg() if self.regularizer is None else self.regularizer
        if isinstance(regularizer, Burg):
            prior = self._data_scale if regularizer.prior is None else regularizer.prior
            regularizer = regularizer.with_defaults(DEFAULT_BURG_WEIGHT * pairs.weight.sum(), prior)
        set_fields(self, regularizer=regularizer)

        product = f"Product([Stiefel({n}, {p}), SymmetricPositiveDefinite({p})])"
        if self.manifold is None:
            set_fields(self, manifold=StiefelSPDQuotient(n, p, self.seed, scale=self._prior_scale))
        if locate_metric(self.manifold) != ([0, 1], (n, p), True):
            raise ValueError(
                f"manifold must be None or pymanopt's {product}, got {self.manifold}. "
                "For a product with further variables, write the cost as a pymanopt.Problem."
            )
        self._check_invariance(product)

    @property
    def initial_point(self) -> Point:
        """(W, M), of shapes (n, p) and (p, p): the principal axes, and the multiple of I that puts
        the mean pair at the loss's threshold."""
        p = self.n_components
        axes = compute_principal_axes(self.operator, max(p, SKETCH_RANK))[1]
        return compute_polar(axes[:, :p].astype(float))[0], self._data_scale * np.eye(p)

    @property
    def operator(self) -> DataOperator:
        """X, which gives a result its feature names and the order of its components."""
        return self.pairs.operator

    @property
    def settings(self) -> dict[str, Any]:
        """Entries for `Result.settings`."""
        penalty = {} if self.penalty is None else {"penalty": self.penalty}
        return dict(loss=self.loss, regularizer=self.regularizer, **penalty, pairs=len(self.pairs))

    def cost(self, point: Point) -> Any:
        """Return the cost at (W, M), or inf where M is not positive definite."""
        # Line searches treat NaN as a decrease, and inf as a step that was too long.
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                value = self._cost.evaluate(point)
        except np.linalg.LinAlgError:
            return np.inf
        return np.inf if np.isnan(getval(value)) else value

    def euclidean_gradient(self, point: Point) -> Vector:
        """Return (∇_W, ∇_M) at (W, M), of shapes (n, p) and (p, p)."""
        if self.autodiff:
            return autograd.grad(self._cost.evaluate)(tuple(point))
        return self._cost.gradient(point)

    def euclidean_hessian(self, point: Point, tangent_vector: Vector) -> Vector:
        """Return the derivative of (∇_W, ∇_M) at (W, M) along (ξ_W, ξ_M)."""
        if self.autodiff:
            return autograd.make_hvp(self._cost.evaluate)(tuple(point))[0](tuple(tangent_vector))
        return self._cost.hessian(point, tangent_vector)

    def riemannian_gradient(self, point: Point) -> Vector:
        """Return the Riemannian gradient at (W, M)."""
        return self.manifold.euclidean_to_riemannian_gradient(point, self.euclidean_gradient(point))

    def riemannian_hessian(self, point: Point, tangent_vector: Vector) -> Vector:
        """Return the Riemannian Hessian at (W, M), applied to (ξ_W, ξ_M)."""
        derivatives = self.euclidean_gradient(point), self.euclidean_hessian(point, tangent_vector)
        return self.manifold.euclidean_to_riemannian_hessian(point, *derivatives, tangent_vector)

    @cached_property
    def preconditioner(self) -> Function:
        """The function ``(point, tangent_vector)`` that solvers apply to gradients."""
        if callable(self.precondition):
            return self.precondition
        if not self.precondition:
            return _apply_identity
        # Where X does not vary, the regularizer and the penalty give all of the curvature.
        total_weight = self.pairs.weight.sum()
        weight = self.regularizer.weight if isinstance(self.regularizer, Burg) else 0
        ridge = max(weight / total_weight, DEFAULT_BURG_WEIGHT) / self._prior_scale
        if self.penalty is not None:
            shape = self.n_components, self.operator.shape[1]
            ridge += estimate_curvature(self.penalty, shape, self._prior_scale) / total_weight
        return Preconditioner(self.manifold, self.operator, self._threshold, ridge)

    def __repr__(self) -> str:
        penalty = "" if self.penalty is None else f", penalty={self.penalty!r}"
        return (
            f"Problem({self.pairs!r}, n_components={self.n_components}, "
            f"loss={self.loss!r}, regularizer={self.regularizer!r}{penalty})"
        )

    @cached_property
    def _cost(self) -> Cost:
        return Cost(self.pairs, self.loss, self.regularizer, self.penalty)

    @property
    def _threshold(self) -> float:
        return getattr(self.loss, "threshold", 0) or DEFAULT_THRESHOLD

    @property
    def _prior_scale(self) -> float:
        is_burg = isinstance(self.regularizer, Burg)
        return np.max(self.regularizer.prior) if is_burg else self._data_scale

    @cached_property
    def _data_scale(self) -> float:
        """m₀: the threshold over the weighted mean of ‖δ‖², which is sketched if X is wide."""
        pairs, operator = self.pairs, self.operator
        sketch = make_sketch_matrix(operator.shape[1]) / operator.scale
        d = pairs.graph.compute_products(operator.matmat(sketch))
        nonzero = d[(d > 0) & (pairs.weight > 0)]
        if len(nonzero) == 0:
            raise ValueError("Every pair joins identical rows, so there is no distance to learn.")
        d = np.minimum(d, MAX_DISTANCE_RATIO * np.quantile(nonzero, 0.9, method="lower"))
        return self._threshold / (float(np.average(d, weights=pairs.weight)) * operator.scale**2)

    def _check_invariance(self, product: str) -> None:
        """A loss sees only distances, so only the other terms can depend on the representative."""

        def is_invariant(term: Function, n: int, *scales: float) -> bool:
            W, M = StiefelSPDQuotient(n, self.n_components, seed=0).random_point()
            return all(is_rotation_invariant(term, (W, scale * M)) for scale in scales)

        penalty, regularizer = self.penalty, self.regularizer
        if penalty is not None and not is_invariant(
            lambda W, M: penalty(compute_map(W, M)), self.operator.shape[1], self._prior_scale
        ):
            raise ValueError(
                "penalty is not invariant: it changes when L becomes RL for an orthogonal R, "
                "although the metric does not. Write it in terms of LᵀL, the norms of the columns "
                "of L, or the norms of vectors Lx."
            )
        is_isotropic = type(regularizer) is Burg and np.ndim(regularizer.prior) == 0
        if is_isotropic or not isinstance(self.manifold, StiefelSPDQuotient):
            return
        # At the wrong scale, one part of a regularizer can hide another.
        scales = self._data_scale, self._prior_scale, 1
        if not is_invariant(lambda _, M: regularizer(M), self.n_components, *scales):
            raise ValueError(
                "regularizer is not invariant: it changes when M becomes RᵀMR for an orthogonal R, "
                "as Burg does unless its prior is a multiple of I. It is therefore not a function "
                f"on the quotient. Pass manifold={product}, from pymanopt.manifolds, to "
                "drml.Problem."
            )


def _apply_identity(point: Point, tangent_vector: Vector) -> Vector:
    return tangent_vector


def _get_default_loss(pairs: Pairs) -> Function:
    if len(pairs.positives) == 0 or len(pairs.negatives) == 0:
        raise ValueError(
            f"pairs.similar has one class only: {len(pairs.positives)} similar and "
            f"{len(pairs.negatives)} dissimilar pairs have nonzero weight, and the default loss "
            "needs both. Add pairs, or pass loss. learn_pairs accepts similar pairs alone."
        )
    return Comparison() if pairs.are_comparisons else Logistic()
