"""The quotient manifold St(p, n) × S₊₊ᵖ / O(p). Equation numbers are those of docs/maths.md."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import scipy.linalg
from pymanopt.manifolds import Stiefel
from pymanopt.manifolds.manifold import Manifold

from .._utils import Array, Function, Seed
from .._utils.autodiff import cache_last_call
from .._utils.linalg import compute_polar, compute_spd_power, decompose_spd, skew, sym
from .._utils.operator import make_slices
from .._utils.validation import check_integer, check_positive, make_rng

Point = Sequence[Array]  # (W, M)
Vector = Sequence[Array]  # (ξ_W, ξ_M)

INVARIANCE_RTOL = 1e-9
SYLVESTER_TILE_SIZE = 32  # solve_sylvester takes cubic time even on diagonal matrices


class TangentVector(NamedTuple):
    """A tangent vector (ξ_W, ξ_M), with the arithmetic that solvers use."""

    W: Array
    M: Array

    def __add__(self, other: Vector) -> TangentVector:  # type: ignore[override]
        return TangentVector(self.W + other[0], self.M + other[1])

    def __sub__(self, other: Vector) -> TangentVector:
        return TangentVector(self.W - other[0], self.M - other[1])

    def __mul__(self, scalar: float) -> TangentVector:  # type: ignore[override]
        return TangentVector(scalar * self.W, scalar * self.M)

    def __rmul__(self, scalar: float) -> TangentVector:  # type: ignore[override]
        return self * scalar

    def __truediv__(self, scalar: float) -> TangentVector:
        return self * (1 / scalar)

    def __neg__(self) -> TangentVector:
        return self * -1


TangentVector.__array_ufunc__ = None  # type: ignore[attr-defined]  # NumPy defers to __rmul__


class StiefelSPDQuotient(Manifold):
    """Rank-p Mahalanobis metrics on n features, as a pymanopt manifold.

    A point is (W, M): W of shape (n, p) with orthonormal columns, and M of shape (p, p),
    symmetric positive definite. It represents the class {(WR, RᵀMR) : R orthogonal}, whose
    members share WMWᵀ. A tangent vector is stored as its horizontal lift (ξ_W, ξ_M), and the
    Riemannian metric is 2 tr(ξ_Wᵀς_W) + tr(M⁻¹ξ_M M⁻¹ς_M). A cost is a function ``f(W, M)``
    that is constant on each class.

    Parameters
    ----------
    n, p : int
        Numbers of features and components, with 1 ≤ p ≤ n.
    seed : int or numpy.random.Generator, optional
        Source of random points and vectors.
    scale : float
        Typical eigenvalue of M at a random point.

    Examples
    --------
    >>> manifold = drml.StiefelSPDQuotient(5, 2, seed=0)
    >>> W, M = manifold.random_point()
    >>> W.shape, M.shape, manifold.dim
    ((5, 2), (2, 2), 9)
    """

    def __init__(self, n: int, p: int, seed: Seed = None, *, scale: float = 1.0) -> None:
        self.n = n = check_integer("n", n, 1)
        self.p = p = check_integer("p", p, 1, n)
        self._scale = check_positive("scale", scale)
        self._rng = make_rng(seed)
        super().__init__(f"St({p},{n}) x SPD({p}) / O({p})", n * p - p * (p - 1) // 2, 2)

    def __repr__(self) -> str:
        return f"StiefelSPDQuotient(n={self.n}, p={self.p})"

    @property
    def typical_dist(self) -> float:
        """The length scale of a cost: about 2 for each component."""
        return 2 * np.sqrt(self.p)

    @cache_last_call
    def _decompose(self, M: Array) -> tuple[Array, Array]:
        return decompose_spd(M)

    @cache_last_call
    def _invert_cholesky(self, M: Array) -> Array:
        return np.linalg.inv(np.linalg.cholesky(M))

    def inner_product(
        self, point: Point, tangent_vector_a: Vector, tangent_vector_b: Vector
    ) -> np.float64:
        """The weighted metric of Eq. 4."""
        a_W, a_M = tangent_vector_a
        b_W, b_M = tangent_vector_b
        C = self._invert_cholesky(point[1])  # M⁻¹ = CᵀC
        return 2 * np.vdot(a_W, b_W) + np.vdot(C @ a_M @ C.T, C @ b_M @ C.T)

    def norm(self, point: Point, tangent_vector: Vector) -> np.float64:
        """The norm that Eq. 4 induces."""
        return np.sqrt(self.inner_product(point, tangent_vector, tangent_vector))

    def projection(self, point: Point, vector: Vector) -> TangentVector:
        """The horizontal part of any (n×p, p×p) pair: remove its normal and vertical parts.

        The vertical part is (WΘ, MΘ − ΘM), for the skew Θ that solves the Sylvester equation
        ΘM² + M²Θ = M(K − Kᵀ + ξ_M M⁻¹ − M⁻¹ξ_M)M with K = Wᵀξ_W.
        """
        W, M = point
        K = W.T @ vector[0]
        xi_M = sym(vector[1])
        eigenvalues, U = self._decompose(M)
        scale = eigenvalues[-1]  # products of eigenvalues must not overflow
        e = eigenvalues / scale
        differences = e[:, None] - e
        C = np.outer(e, e) * (U.T @ (K - K.T) @ U) + differences * (U.T @ xi_M @ U) / scale
        theta = _solve_diagonal_sylvester(e, C)
        return TangentVector(
            vector[0] - W @ (sym(K) + U @ theta @ U.T),
            xi_M - scale * sym(U @ (differences * theta) @ U.T),
        )

    to_tangent_space = projection

    def euclidean_to_riemannian_gradient(
        self, point: Point, euclidean_gradient: Vector
    ) -> TangentVector:
        """Eq. 5, with the ½ that the weight in Eq. 4 requires. Horizontal if f is invariant."""
        W, M = point
        G_W, G_M = euclidean_gradient
        return TangentVector((G_W - W @ sym(W.T @ G_W)) / 2, sym(M @ G_M @ M))

    def euclidean_to_riemannian_hessian(
        self,
        point: Point,
        euclidean_gradient: Vector,
        euclidean_hessian: Vector,
        tangent_vector: Vector,
    ) -> TangentVector:
        """The horizontal part of (½ Stiefel Hessian, SPD Hessian)."""
        W, M = point
        G_W, G_M = euclidean_gradient
        H_W, H_M = euclidean_hessian
        xi_W, xi_M = tangent_vector
        return self.projection(
            point, ((H_W - xi_W @ sym(W.T @ G_W)) / 2, M @ H_M @ M + xi_M @ sym(G_M) @ M)
        )

    def retraction(self, point: Point, tangent_vector: Vector) -> Point:
        """Move the factor of WMWᵀ along a straight line. First order only; see `exp`."""
        W, M = point
        xi_W, xi_M = tangent_vector
        C = self._invert_cholesky(M)
        S = xi_M @ C.T @ C / 2
        W, H = compute_polar(W + xi_W + W @ S)
        # The polar decomposition rotates the representative by skew(S): apply the Cayley inverse.
        identity = np.eye(self.p)
        R = np.linalg.solve(identity + skew(S) / 2, identity - skew(S) / 2)
        HR = H @ R
        return W @ R, sym(HR.T @ M @ HR)

    def exp(self, point: Point, tangent_vector: Vector) -> Point:
        """Follow the geodesic, which pairs those of the Stiefel and SPD factors."""
        W, M = point
        xi_W, xi_M = tangent_vector
        inverse_root = compute_spd_power(M, -0.5)
        e, U = np.linalg.eigh(inverse_root @ xi_M @ inverse_root)
        factor = compute_spd_power(M, 0.5) @ U * np.exp(e / 2)
        return Stiefel(self.n, self.p).exp(W, xi_W), factor @ factor.T

    def transport(self, point_a: Point, point_b: Point, tangent_vector_a: Vector) -> TangentVector:
        """The horizontal projection at `point_b`."""
        return self.projection(point_b, tangent_vector_a)

    def log(self, point_a: Point, point_b: Point) -> TangentVector:
        """The logarithm to first order, for derivative-free solvers. It has no closed form."""
        W, M = point_a
        W_b, M_b = point_b
        root = compute_spd_power(M, 0.5)
        inverse_root = compute_spd_power(M, -0.5)
        # Procrustes: choose the representative of point_b with the nearest factor W·M^½.
        R = compute_polar((W_b @ compute_spd_power(M_b, 0.5)).T @ W @ root / np.trace(M))[0]
        e, U = decompose_spd(inverse_root @ R.T @ M_b @ R @ inverse_root)
        U = root @ U
        return self.projection(point_a, (W_b @ R - W, U * np.log(e) @ U.T))

    def dist(self, point_a: Point, point_b: Point) -> np.float64:
        """The distance to first order: the norm of `log`, averaged over both directions."""
        forward = self.norm(point_a, self.log(point_a, point_b))
        return (forward + self.norm(point_b, self.log(point_b, point_a))) / 2

    def pair_mean(self, point_a: Point, point_b: Point) -> Point:
        """The midpoint, to first order."""
        return self.exp(point_a, self.log(point_a, point_b) / 2)

    def random_point(self) -> Point:
        """(W, M), with W uniform and the eigenvalues of M near ``scale``."""
        W = compute_polar(self._rng.standard_normal((self.n, self.p)))[0]
        e, U = np.linalg.eigh(sym(self._rng.standard_normal((self.p, self.p))))
        return W, sym(U * (self._scale * np.exp(e / (2 * np.sqrt(self.p)))) @ U.T)

    def random_tangent_vector(self, point: Point) -> TangentVector:
        """A horizontal vector of norm 1."""
        G_W = self._rng.standard_normal((self.n, self.p)) / np.sqrt(self.n)
        G_M = self._rng.standard_normal((self.p, self.p)) / np.sqrt(self.p)
        root = compute_spd_power(point[1], 0.5)
        vector = self.projection(point, (G_W, root @ G_M @ root))
        return vector / self.norm(point, vector)

    def zero_vector(self, point: Point) -> TangentVector:
        """Zeros of shapes (n, p) and (p, p)."""
        return TangentVector(np.zeros((self.n, self.p)), np.zeros((self.p, self.p)))


def _solve_diagonal_sylvester(e: Array, C: Array) -> Array:
    """Solve ΘE² + E²Θ = C, for E = diag(e) and a skew C.

    Squaring e would lose twice the digits, so this uses Re 1/(e_j + i·e_k) = e_j/(e_j² + e_k²).
    With diagonal coefficients the equation splits into independent tiles.
    """
    theta = np.zeros(C.shape)
    for j, k in combinations_with_replacement(make_slices(len(e), SYLVESTER_TILE_SIZE), 2):
        theta[j, k] = scipy.linalg.solve_sylvester(np.diag(e[j]), np.diag(1j * e[k]), C[j, k]).real
    theta = np.triu(theta / e[:, None], 1)
    return theta - theta.T


def is_rotation_invariant(cost: Function, point: Point) -> bool:
    """Return whether ``cost(W, M)`` is the same at a random representative (WR, RᵀMR)."""
    W, M = point
    R = np.linalg.qr(np.random.default_rng(0).standard_normal(M.shape))[0]
    if np.linalg.det(R) > 0:  # reflections generate O(p), and are the only test for p = 1
        R[:, 0] *= -1
    with np.errstate(all="ignore"):
        expected = float(cost(W, M))
        actual = float(cost(W @ R, sym(R.T @ M @ R)))
    # Solvers and checks report a non-finite cost themselves.
    return not np.isfinite(expected) or abs(actual - expected) <= INVARIANCE_RTOL * abs(expected)
