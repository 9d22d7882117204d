import inspect

import numpy as np
import pymanopt
import pytest
from helpers import compute_gram, compute_relative_error, make_rotation, rotate
from pymanopt.manifolds.manifold import Manifold
from scipy.linalg import null_space, solve_sylvester

import drml
from drml._utils.linalg import skew, sym
from drml.core.manifold import TangentVector

inv = np.linalg.inv


def make_case(seed, condition=None, shape=None):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 12))
    n, p = shape or [(n, 1), (n, n), (n, int(rng.integers(1, n + 1))), (n + 2, 3)][seed % 4]
    manifold, U = drml.StiefelSPDQuotient(n, p, seed), make_rotation(p, seed + 1)
    e = np.geomspace(1, condition or 10 ** rng.uniform(0, 3), p) * 10 ** rng.uniform(-6, 6)
    return manifold, (manifold.random_point()[0], sym(U * e @ U.T)), rng


@pytest.fixture(params=range(12))
def case(request):
    return make_case(request.param)


def draw_vertical_vector(point, rng):
    (W, M), theta = point, skew(rng.standard_normal(point[1].shape))
    return TangentVector(W @ theta, M @ theta - theta @ M)


def draw_tangent_vector(manifold, point, rng):
    return manifold.random_tangent_vector(point) + draw_vertical_vector(point, rng)


def compute_eq7_residual(point, vector):
    (W, M), (xi_W, xi_M) = point, vector
    return np.linalg.norm(skew(2 * xi_W.T @ W + inv(M) @ xi_M - xi_M @ inv(M)))


def test_projection_is_horizontal_and_idempotent(case):
    manifold, (W, M), rng = case
    raw = rng.standard_normal(W.shape), M @ rng.standard_normal(M.shape)
    once = manifold.projection((W, M), raw)
    assert compute_eq7_residual((W, M), once) < 1e-8
    assert np.abs(sym(W.T @ once.W)).max() < 1e-12
    assert manifold.norm((W, M), manifold.projection((W, M), once) - once) < 1e-9


@pytest.mark.parametrize("p", [2, 70])
def test_projection_solves_sylvester_equation(p):
    manifold, (W, M), rng = make_case(0, 100, (80, p))
    xi = draw_tangent_vector(manifold, (W, M), rng)
    right = M @ (W.T @ xi.W - xi.W.T @ W + xi.M @ inv(M) - inv(M) @ xi.M) @ M
    theta = solve_sylvester(M @ M, M @ M, right)
    assert compute_relative_error(manifold.projection((W, M), xi).W, xi.W - W @ theta) < 1e-9


def test_transport_equals_projection(case):
    manifold, point, _ = case
    xi = manifold.random_tangent_vector(point)
    destination = manifold.retraction(point, xi / 2)
    moved = manifold.transport(point, destination, xi)
    assert (
        compute_eq7_residual(destination, moved) < 1e-8
        and np.abs(sym(destination[0].T @ moved.W)).max() < 1e-12
    )
    other = manifold.random_tangent_vector(destination)
    assert abs(manifold.inner_product(destination, xi - moved, other)) < 1e-8


@pytest.mark.parametrize("seed", range(5))
def test_group_action_is_free(seed):
    """Each orbit has the dimension of O(p), even at M = I, which every rotation fixes."""
    manifold, rng = drml.StiefelSPDQuotient(7, 3, seed), np.random.default_rng(seed)
    point = manifold.random_point()[0], np.eye(3)
    vectors = [draw_tangent_vector(manifold, point, rng) for _ in range(8)]
    verticals = [vector - manifold.projection(point, vector) for vector in vectors]
    products = [[manifold.inner_product(point, a, b) for a in verticals] for b in verticals]
    assert np.linalg.matrix_rank(products, tol=1e-9) == 3


@pytest.mark.parametrize("seed", range(5))
def test_remark_1_basis_is_not_orthogonal(seed):
    manifold, (W, M), _ = make_case(seed, 10, (5, 3))
    units = np.eye(9).reshape(9, 3, 3)
    symmetric = [sym(units[3 * j + k]) for j, k in zip(*np.triu_indices(3))]
    basis = [(W @ (inv(M) @ V - V @ inv(M)) / 2, V) for V in symmetric]
    basis += [(null_space(W.T) @ B, 0 * M) for B in np.eye(6).reshape(6, 2, 3)]
    basis = [TangentVector(*vector) / manifold.norm((W, M), vector) for vector in basis]
    products = np.array([[manifold.inner_product((W, M), a, b) for a in basis] for b in basis])
    assert max(compute_eq7_residual((W, M), vector) for vector in basis) < 1e-10
    assert np.linalg.matrix_rank(products) == len(basis) == manifold.dim
    assert np.abs(products - np.eye(len(basis))).max() > 0.05


def test_horizontal_is_orthogonal_to_vertical(case):
    manifold, point, rng = case
    vertical = draw_vertical_vector(point, rng)
    assert (
        abs(manifold.inner_product(point, manifold.random_tangent_vector(point), vertical)) < 1e-9
    )
    assert manifold.norm(point, manifold.projection(point, vertical)) < 1e-9


def test_dimension_equals_rank_of_tangent_space(case):
    manifold, point, _ = case
    vectors = [manifold.random_tangent_vector(point) for _ in range(manifold.dim + 4)]
    products = [[manifold.inner_product(point, a, b) for a in vectors] for b in vectors]
    assert np.linalg.matrix_rank(products, tol=1e-9) == manifold.dim


@pytest.mark.parametrize(("condition", "tolerance"), [(1e6, 1e-9), (1e10, 1e-4)])
@pytest.mark.parametrize("seed", range(10))
def test_projection_is_accurate_when_ill_conditioned(condition, tolerance, seed):
    manifold, (W, M), rng = make_case(seed, condition, (20, 8))
    e, U = np.linalg.eigh(M)
    # Remark 1 in the eigenbasis gives a horizontal vector without any projection.
    V = sym(rng.standard_normal(M.shape)) * np.sqrt(np.outer(e, e))
    K = (V / e[:, None] - V / e) / 2
    exact = TangentVector(W @ U @ K @ U.T, U @ V @ U.T)
    vertical = draw_vertical_vector((W, M), rng)
    length = manifold.norm((W, M), exact)
    actual = manifold.projection(
        (W, M), exact + vertical * (length / manifold.norm((W, M), vertical))
    )
    assert manifold.norm((W, M), actual - exact) < tolerance * length


@pytest.mark.parametrize("move", ["retraction", "exp"])
def test_retraction_and_exp_are_first_order(case, move):
    manifold, point, _ = case
    xi, move = manifold.random_tangent_vector(point), getattr(manifold, move)
    W, M = move(point, 3 * xi)
    assert np.allclose(W.T @ W, np.eye(manifold.p), atol=1e-10)
    assert np.linalg.eigvalsh(M).min() > 0
    rate = (TangentVector(*move(point, 1e-5 * xi)) - move(point, -1e-5 * xi)) / 2e-5
    assert manifold.norm(point, rate - xi) < 1e-5


def test_retraction_handles_rank_deficient_step():
    manifold = drml.StiefelSPDQuotient(4, 2, 0)
    W, M = manifold.random_point()
    assert np.linalg.eigvalsh(manifold.retraction((W, M), (0 * W, -2 * M))[1]).min() > 0


def test_geodesics_are_horizontal_with_constant_speed(case):
    manifold, point, _ = case
    xi = manifold.random_tangent_vector(point)
    before, destination, after = (
        manifold.exp(point, t * xi) for t in (0.7 - 1e-5, 0.7, 0.7 + 1e-5)
    )
    rate = (TangentVector(*after) - before) / 2e-5
    assert manifold.norm(destination, manifold.projection(destination, rate)) == pytest.approx(
        1, abs=1e-6
    )


def test_operations_are_rotation_equivariant(case):
    manifold, a, rng = case
    xi, raw = manifold.random_tangent_vector(a), draw_tangent_vector(manifold, a, rng)
    b = manifold.exp(a, 0.5 * manifold.random_tangent_vector(a))
    R, S = make_rotation(manifold.p, 5), make_rotation(manifold.p, 6)
    aR, bR, bS = rotate(a, R), rotate(b, R), rotate(b, S)
    for point, rotated, baseline, by in [
        (aR, manifold.projection(aR, rotate(raw, R)), manifold.projection(a, raw), R),
        (aR, manifold.log(aR, bS), manifold.log(a, b), R),
        (bR, manifold.transport(aR, bR, rotate(xi, R)), manifold.transport(a, b, xi), R),
    ]:
        assert manifold.norm(point, rotated - rotate(baseline, by)) < 1e-8
    for move in (manifold.retraction, manifold.exp):
        assert (
            compute_relative_error(compute_gram(move(aR, rotate(xi, R))), compute_gram(move(a, xi)))
            < 1e-9
        )
    assert (
        compute_relative_error(
            compute_gram(manifold.pair_mean(aR, bS)), compute_gram(manifold.pair_mean(a, b))
        )
        < 1e-9
    )
    assert manifold.dist(bS, aR) == pytest.approx(manifold.dist(a, b))
    assert manifold.dist(a, aR) < 1e-9


def test_log_and_dist_invert_exp_to_first_order(case):
    manifold, point, _ = case
    xi = 1e-5 * manifold.random_tangent_vector(point)
    nearby = manifold.exp(point, xi)
    assert manifold.norm(point, manifold.log(point, nearby) - xi) < 1e-8
    assert manifold.dist(point, nearby) == pytest.approx(1e-5, rel=1e-3)


@pytest.mark.parametrize("condition", [1, 1e2, 1e4, 1e6, 1e10])
@pytest.mark.parametrize("seed", range(5))
def test_log_inverts_exp_when_ill_conditioned(condition, seed):
    manifold, point, _ = make_case(seed, condition, (12, 4))
    xi = 0.2 * manifold.random_tangent_vector(point)
    destination = rotate(manifold.exp(point, xi), make_rotation(4, seed))
    assert manifold.norm(point, manifold.log(point, destination) - xi) < 0.05 * 0.2
    assert manifold.dist(point, destination) == pytest.approx(0.2, rel=0.05)


def test_seed_determines_random_points_and_vectors():
    first, second = (drml.StiefelSPDQuotient(5, 2, seed=3) for _ in range(2))
    point = first.random_point()
    assert np.array_equal(compute_gram(point), compute_gram(second.random_point()))
    assert np.array_equal(*(each.random_tangent_vector(point).W for each in (first, second)))


def test_manifold_solves_low_rank_approximation():
    manifold, target = drml.StiefelSPDQuotient(5, 2, 0), np.diag([5.0, 4, 1, 0.5, 0.1])
    cost = pymanopt.function.autograd(manifold)(lambda W, M: ((W @ M @ W.T - target) ** 2).sum())
    result = drml.solve(pymanopt.Problem(manifold, cost), tol=1e-12)
    assert np.allclose(compute_gram(result.point), np.diag([5, 4, 0, 0, 0]), atol=1e-4)


class TestCorrections:
    """The implemented formula passes each test, and the printed one fails it."""

    @pytest.fixture(autouse=True)
    def create_point(self):
        self.manifold, self.rng = drml.StiefelSPDQuotient(7, 3, 0), np.random.default_rng(1)
        self.point = self.manifold.random_point()[0], np.diag([0.5, 1, 3])

    def test_sylvester_equation_sign(self):
        (W, M), xi = self.point, draw_tangent_vector(self.manifold, self.point, self.rng)
        printed = M @ (xi.W.T @ W - W.T @ xi.W + inv(M) @ xi.M - xi.M @ inv(M)) @ M
        theta = solve_sylvester(M @ M, M @ M, printed)
        step = TangentVector(W @ theta, M @ theta - theta @ M)
        assert compute_eq7_residual(self.point, xi - step) == pytest.approx(
            2 * compute_eq7_residual(self.point, xi)
        )
        assert np.allclose((xi + step).W, self.manifold.projection(self.point, xi).W)

    def test_gradient_has_factor_one_half(self):
        G = self.rng.standard_normal((7, 3)), np.zeros((3, 3))
        xi = self.manifold.random_tangent_vector(self.point)
        gradient = self.manifold.euclidean_to_riemannian_gradient(self.point, G)
        slope = pytest.approx(np.vdot(G[0], xi.W))
        assert self.manifold.inner_product(self.point, gradient, xi) == slope
        assert self.manifold.inner_product(self.point, (2 * gradient.W, gradient.M), xi) != slope

    def test_remark_1_is_horizontal(self):
        (W, M), V = self.point, sym(self.rng.standard_normal((3, 3)))
        right, printed = (W @ (inv(M) @ V - V @ inv(M)) / 2, V), (W @ (V @ inv(M) - inv(M) @ V), V)
        assert np.allclose(self.manifold.projection(self.point, right).W, right[0])
        assert (
            compute_eq7_residual(self.point, right)
            < 1e-12
            < 0.1
            < compute_eq7_residual(self.point, printed)
        )

    def test_vertical_vector_has_one_skew_matrix(self):
        (W, M), (theta, omega) = self.point, map(skew, self.rng.standard_normal((2, 3, 3)))
        right, printed = (
            self.manifold.norm((W, M), self.manifold.projection((W, M), (W @ theta, xi_M)))
            for xi_M in (M @ theta - theta @ M, M @ omega - theta @ M)
        )
        assert right < 1e-12 < 0.1 < printed


def test_methods_use_pymanopt_argument_names():
    for name, method in inspect.getmembers(drml.StiefelSPDQuotient, inspect.isfunction):
        if not name.startswith("_"):
            expected = inspect.signature(getattr(Manifold, name)).parameters
            assert list(inspect.signature(method).parameters) == list(expected), name
