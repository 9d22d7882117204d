"""An approximate inverse Hessian. It changes the solver's path, never the optimum."""

import numpy as np
from pymanopt.manifolds.manifold import Manifold

from .._utils import Function
from .._utils.linalg import SKETCH_RANK, SpectralOperator, decompose_spd, sym
from .._utils.operator import DataOperator
from .._utils.statistics import compute_principal_axes
from .manifold import Point, StiefelSPDQuotient, TangentVector, Vector

LOSS_CURVATURE = 0.4  # as a multiple of the covariance of X over the loss's threshold
MIN_RELATIVE_RIDGE = 1e-6  # of the largest curvature


class Preconditioner:
    """Applies P, the inverse curvature of the cost in one column of the factor of WMWᵀ."""

    def __init__(
        self, manifold: Manifold, operator: DataOperator, threshold: float, ridge: float
    ) -> None:
        variances, axes = compute_principal_axes(operator, SKETCH_RANK)
        curvatures = variances * (LOSS_CURVATURE / threshold)
        ridge = max(ridge, MIN_RELATIVE_RIDGE * curvatures[0])
        self._P = SpectralOperator(1 / (curvatures + ridge), axes.astype(float))
        self._manifold = manifold

    def __call__(self, point: Point, tangent_vector: Vector) -> Vector:
        if isinstance(self._manifold, StiefelSPDQuotient):
            return self._precondition_horizontal(point, tangent_vector)
        # The product's metric lacks the 2 of Eq. 4. The vertical part stays unchanged.
        vector = TangentVector(tangent_vector[0] / 2, tangent_vector[1])
        horizontal = StiefelSPDQuotient(*point[0].shape).projection(point, vector)
        vector = vector - horizontal + self._precondition_horizontal(point, horizontal)
        return self._manifold.projection(point, vector)

    def _precondition_horizontal(self, point: Point, tangent_vector: Vector) -> Vector:
        W, M = point
        xi_W, xi_M = tangent_vector
        eigenvalues, U = decompose_spd(M)
        M_inverse = U / eigenvalues @ U.T
        Y = self._P.matmat(xi_W + W @ (M_inverse @ xi_M - W.T @ xi_W)) @ (2 * M_inverse)
        # Lift Y to the horizontal vector (WΩ + (I − WWᵀ)Y, V) of Remark 1 that changes WMWᵀ at the
        # same rate: ΩM − MΩ + V = 2 sym(WᵀYM), which is diagonal in the eigenbasis of M.
        K = W.T @ Y
        e = eigenvalues / eigenvalues[-1]
        S = 2 * sym(U.T @ K @ U * e) / (e[:, None] ** 2 + e**2)
        omega = S * (e - e[:, None])
        V = 2 * S * np.outer(e, eigenvalues)
        return TangentVector(Y + W @ (U @ omega @ U.T - K), sym(U @ V @ U.T))


def estimate_curvature(penalty: Function, shape: tuple[int, int], scale: float) -> float:
    """Return a penalty's mean curvature, by a second difference at a map with M near scale·I."""
    L, step = np.random.default_rng(0).normal(0, np.sqrt(scale / shape[1]), (2, *shape))
    difference = penalty(L + step) - 2 * penalty(L) + penalty(L - step)
    return float(np.nan_to_num(abs(difference), posinf=0) / (2 * np.sum(step**2)))
