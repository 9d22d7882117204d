"""The cost, written once in autograd, and its hand-coded derivatives (Eqs. 8–9).

d_i = δ_iᵀWMWᵀδ_i        f = loss(d) + regularizer(M) + penalty(L)
c_i = ∂f/∂d_i            A = Σ c_i δ_i δ_iᵀ, which is never formed
"""

from dataclasses import dataclass
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from .._utils import Array, Function
from .._utils.autodiff import (
    cache_last_call,
    call_term,
    compute_gradient,
    evaluate_term,
    make_hessian,
    multiply,
)
from .._utils.linalg import sym
from .manifold import Point, TangentVector, Vector
from .pairs import Pairs


@dataclass
class Cost:
    pairs: Pairs
    loss: Function
    regularizer: Function
    penalty: Function | None

    def __reduce__(self) -> Any:  # the caches hold closures
        return Cost, (self.pairs, self.loss, self.regularizer, self.penalty)

    def evaluate(self, point: Point) -> Any:
        W, M = point
        _, d = self._compute_distances(W, M)
        value = evaluate_term(self.loss, d, self.pairs) + evaluate_term(self.regularizer, sym(M))
        if self.penalty is not None:
            value = value + evaluate_term(self.penalty, compute_map(W, M))
        if shape := np.shape(getval(value)):
            raise ValueError(
                f"loss, regularizer and penalty must each return one number, got shape {shape}."
            )
        return value

    def gradient(self, point: Point) -> Vector:
        W, M = point
        _, AW = self._compute_scatter(W, M)
        G_W = 2 * AW @ M  # Eq. 8
        G_M = W.T @ AW + compute_gradient(self.regularizer, M)  # Eq. 9
        gradient = TangentVector(G_W, sym(G_M))
        return gradient if self.penalty is None else gradient + self._differentiate_penalty((W, M))

    def hessian(self, point: Point, vector: Vector) -> Vector:
        """Differentiate Eqs. 8–9 along (ξ_W, ξ_M). The suffix "dot" marks such a derivative."""
        W, M = point
        xi_W, xi_M = vector
        XW, _ = self._compute_distances(W, M)
        c, AW = self._compute_scatter(W, M)
        loss_hessian, regularizer_hessian = self._make_hessians(W, M)
        XW_dot = self.pairs.operator.matmat(xi_W)
        d_dot = self.pairs.graph.compute_products(XW, 2 * XW_dot @ M + XW @ xi_M)
        AW_dot = self._apply_scatter((loss_hessian(d_dot), XW), (c, XW_dot))
        H_W = 2 * (AW_dot @ M + AW @ xi_M)
        H_M = xi_W.T @ AW + W.T @ AW_dot + regularizer_hessian(xi_M)
        product = TangentVector(H_W, sym(H_M))
        if self.penalty is None:
            return product
        return product + autograd.make_vjp(self._differentiate_penalty)((W, M))[0]((xi_W, xi_M))

    @cache_last_call
    def _compute_distances(self, W: Array, M: Array) -> tuple[Array, Array]:
        XW = multiply(self.pairs.operator, W)
        return XW, self.pairs.graph.compute_squared_distances(XW, M)

    @cache_last_call
    def _compute_scatter(self, W: Array, M: Array) -> tuple[Array, Array]:
        XW, d = self._compute_distances(W, M)
        c = compute_gradient(self.loss, d, self.pairs)
        return c, self._apply_scatter((c, XW))

    @cache_last_call
    def _make_hessians(self, W: Array, M: Array) -> tuple[Function, Function]:
        _, d = self._compute_distances(W, M)
        return make_hessian(self.loss, d, self.pairs), make_hessian(self.regularizer, M)

    def _apply_scatter(self, *terms: tuple[Array, Array]) -> Array:
        """Return (Σ c_i δ_i δ_iᵀ)V = XᵀΛ(c)·XV, summed over the terms (c, XV)."""
        operator, graph = self.pairs.operator, self.pairs.graph
        scale = max(abs(c).max() for c, _ in terms) * operator.scale or 1  # keeps float32 in range
        first, *others = (graph.make_laplacian((c / scale).astype(Z.dtype))(Z) for c, Z in terms)
        return np.float64(scale) * operator.rmatmat(sum(others, first))

    def _differentiate_penalty(self, point: Point) -> Vector:
        return autograd.grad(lambda point: call_term(self.penalty, compute_map(*point)))(point)


def compute_map(W: Array, M: Array) -> Array:
    """Return an L of shape (p, n) with LᵀL = WMWᵀ."""
    return anp.dot(W, anp.linalg.cholesky(sym(M))).T
