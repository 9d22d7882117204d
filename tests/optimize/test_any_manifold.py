"""`solve` and the checks accept any pymanopt problem."""

import autograd.numpy as anp
import numpy as np
import pymanopt
import pytest
from pymanopt import manifolds as m
from pymanopt import optimizers

import drml

A = np.random.default_rng(0).standard_normal((4, 4))
S = A @ A.T
EIGENVALUES, SINGULAR = np.linalg.eigvalsh(S), np.linalg.svd(A, compute_uv=False)
ROTATION = np.linalg.qr(A)[0] * [np.linalg.det(np.linalg.qr(A)[0]), 1, 1, 1]
CORRELATION = np.cos(np.subtract.outer(range(4), range(4)))
SPD = m.SymmetricPositiveDefinite


def compute_squared_error(a, b):
    return anp.sum((a - b) ** 2)


# A manifold, a cost on it, and its minimum.
CASES = {
    "sphere": (m.Sphere(4), lambda x: x @ S @ x, EIGENVALUES[0]),
    "a quadratic": (m.Euclidean(3), lambda x: 1 + compute_squared_error(x, 1), 1),
    "Grassmann": (m.Grassmann(4, 2), lambda U: anp.trace(U.T @ S @ U), EIGENVALUES[:2].sum()),
    "no exp: fixed rank": (
        m.FixedRankEmbedded(4, 4, 2),
        lambda u, s, vt: compute_squared_error(u * s @ vt, A),
        np.sum(SINGULAR[2:] ** 2),
    ),
    "no exp: elliptope": (
        m.Elliptope(4, 3),
        lambda Y: 1 + compute_squared_error(Y @ Y.T, CORRELATION),
        1,
    ),
    "no transport": (m.PoincareBall(2), lambda x: 1 + compute_squared_error(x, 0.3), 1),
    "rotations beside the quotient": (
        m.Product([drml.StiefelSPDQuotient(4, 2, 0), m.SpecialOrthogonalGroup(4)]),
        lambda W, M, R: compute_squared_error(W @ M @ W.T, S) + compute_squared_error(R, ROTATION),
        np.sum(EIGENVALUES[:2] ** 2),
    ),
    "one W, and two M": (
        m.Product([m.Stiefel(4, 2), SPD(2), SPD(2)]),
        lambda W, M, N: (
            compute_squared_error(W @ M @ W.T, S) + compute_squared_error(W @ N @ W.T, 2 * S)
        ),
        5 * np.sum(EIGENVALUES[:2] ** 2),
    ),
    "W and M beside a number": (
        m.Product([m.Euclidean(1), m.Stiefel(4, 2), SPD(2)]),
        lambda t, W, M: compute_squared_error(W @ M @ W.T, S) + compute_squared_error(t, 3),
        np.sum(EIGENVALUES[:2] ** 2),
    ),
}


def make_problem(name):
    manifold, cost, _ = CASES[name]
    return pymanopt.Problem(manifold, pymanopt.function.autograd(manifold)(cost))


@pytest.mark.parametrize("name", CASES)
def test_problem_is_checked_solved_and_resumed(name):
    problem = make_problem(name)
    check, result = drml.check_gradient(problem), drml.solve(problem, tol=1e-10)
    assert check.passed, check
    assert result.cost == pytest.approx(CASES[name][2], rel=1e-4)
    for start in (result, result.point):
        assert drml.solve(problem, None, start).history.cost[0] == pytest.approx(result.cost)
    if "beside" in name:
        L, (values, axes) = result.metric.components, np.linalg.eigh(S)
        assert np.allclose(L.T @ L, axes[:, 2:] * values[2:] @ axes[:, 2:].T, atol=1e-2)
    else:
        assert result.metric is None


@pytest.mark.parametrize("name", ["sphere", "a quadratic", "Grassmann", "one W, and two M"])
def test_hessian_is_checked_and_used(name):
    assert drml.check_hessian(make_problem(name)).passed
    result = drml.solve(make_problem(name), optimizers.TrustRegions(verbosity=0))
    assert result.cost == pytest.approx(CASES[name][2], rel=1e-6)


def test_particle_swarm_requires_logarithm():
    swarm = optimizers.ParticleSwarm(max_iterations=60, nostalgia=0.5, social=0.5, verbosity=0)
    assert drml.solve(make_problem("sphere"), swarm).cost < EIGENVALUES[:2].mean()
    assert drml.solve(make_problem("a quadratic"), swarm).cost < 2
    with pytest.raises(ValueError, match="no implementation for 'log'"):
        drml.solve(make_problem("one W, and two M"), swarm)


def test_initial_point_of_wrong_shape_raises():
    with pytest.raises(ValueError, match=r"of shapes \(4,\)"):
        drml.solve(make_problem("sphere"), initial_point=np.ones(3))
