import pickle
import time

import autograd.numpy as anp
import numpy as np
import pymanopt
import pytest
from helpers import (
    compute_gram,
    compute_relative_error,
    make_planted_classes,
    make_product_manifold,
    make_random_pairs,
    make_rotation,
    rotate,
)
from pymanopt import optimizers
from pymanopt.manifolds import Euclidean, Product
from scipy.linalg import subspace_angles

import drml

GRADIENT_SOLVERS = [
    optimizers.SteepestDescent,
    optimizers.ConjugateGradient,
    optimizers.TrustRegions,
]


@pytest.fixture(scope="module")
def problem():
    return drml.Problem(
        drml.Pairs.sample(*make_planted_classes(n=6), 600), 2, regularizer=drml.Burg(0.01)
    )


@pytest.mark.parametrize("solver", GRADIENT_SOLVERS)
def test_gradient_solvers_agree(problem, solver):
    direct = solver(verbosity=0).run(problem, initial_point=problem.initial_point)
    wrapped, default = drml.solve(problem, solver(verbosity=0)), drml.solve(problem, tol=1e-10)
    assert wrapped.converged
    assert direct.cost == pytest.approx(default.cost, rel=1e-6)
    assert compute_relative_error(compute_gram(wrapped.point), compute_gram(default.point)) < 1e-3
    assert wrapped.history.cost[[0, -1]] == pytest.approx([default.history.cost[0], direct.cost])
    assert (np.diff(wrapped.history.time) > 0).all()


def test_product_manifold_has_same_optimum(problem):
    other = drml.Problem(
        problem.pairs, 2, None, problem.regularizer, manifold=make_product_manifold(6, 2)
    )
    assert drml.solve(other).cost == pytest.approx(drml.solve(problem).cost, rel=1e-5)


def test_planted_subspace_is_recovered():
    X, y = make_planted_classes(600, 30)
    R = make_rotation(30)
    result = drml.solve(drml.Problem(drml.Pairs.sample(X @ R, y), 2))
    assert subspace_angles(result.metric.W, R.T[:, :2]).max() < 0.05


@pytest.mark.parametrize(
    "optimizer",
    [
        optimizers.NelderMead(max_iterations=40, verbosity=0),
        optimizers.ParticleSwarm(
            max_iterations=40, population_size=25, nostalgia=0.5, social=0.5, verbosity=0
        ),
    ],
)
def test_derivative_free_solvers_approach_optimum(optimizer, capsys):
    np.random.seed(0)  # noqa: NPY002 (the swarm draws from the global generator)
    X, y = make_planted_classes(n=3, n_classes=2)
    problem = drml.Problem(drml.Pairs.sample(1000 * X, y, 200), 1, regularizer=drml.Burg(0.01))
    best, result = drml.solve(problem), drml.solve(problem, optimizer)
    assert result.cost - best.cost < 0.1 * (best.history.cost[0] - best.cost)
    assert len(result.history.cost) == 0
    assert capsys.readouterr().out == ""  # a given population would print a warning


def test_result_is_independent_of_representative(problem):
    first, second = (drml.solve(problem, max_iterations=5) for _ in range(2))
    assert np.array_equal(first.metric.W, second.metric.W)
    rotated = drml.solve(
        problem, None, rotate(problem.initial_point, make_rotation(2)), max_iterations=5
    )
    assert compute_relative_error(rotated.metric.components, first.metric.components) < 1e-8


def test_default_tolerance_is_relative(problem):
    pairs = problem.pairs
    tiny = drml.Pairs(pairs.X, pairs.index, pairs.similar, 1e-12 * pairs.weight)
    tiny, baseline = drml.Problem(tiny, 2), drml.Problem(pairs, 2)
    assert drml.solve(tiny).cost == pytest.approx(
        1e-12 * drml.solve(baseline).cost, rel=1e-4, abs=0
    )
    stopped = drml.solve(tiny, optimizers.ConjugateGradient(verbosity=0))
    assert not stopped.converged
    assert "no progress" in stopped.reason


def test_wrong_gradient_gives_no_progress():
    class Flipped(drml.Logistic):
        def gradient(self, d, pairs):
            return -super().gradient(d, pairs)

    result = drml.solve(drml.Problem(make_random_pairs(), 2, Flipped()))
    assert result.status is drml.Status.NO_PROGRESS
    assert "no progress" in result.reason


@pytest.mark.parametrize("solver", GRADIENT_SOLVERS)
def test_zero_gradient_converges(solver):
    manifold = drml.StiefelSPDQuotient(3, 2, 0)
    cost = pymanopt.function.autograd(manifold)(lambda W, M: 0 * anp.trace(M))
    assert "vanished" in drml.solve(pymanopt.Problem(manifold, cost), solver(verbosity=0)).reason


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda d, pairs: d, "one number"),
        (lambda d, pairs: -anp.sum(d), "no lower bound"),
        (drml.Comparison(), "no group has both"),
    ],
)
def test_invalid_loss_raises(loss, message):
    X = make_planted_classes()[0]
    pairs = drml.Pairs.from_arrays(X[:120], X[120:], np.arange(120) % 2)
    with pytest.raises(ValueError, match=message):
        drml.solve(drml.Problem(pairs, 2, loss))


def test_check_rejects_non_scalar_loss():
    pairs = drml.Pairs.sample(*make_planted_classes())
    with pytest.raises(ValueError, match="one number"):
        drml.check_gradient(drml.Problem(pairs, 2, lambda d, pairs: d))


def test_run_resumes_from_result(problem):
    first = drml.solve(problem, max_iterations=3)
    assert (first.iterations, first.converged) == (3, False)
    assert drml.solve(problem, initial_point=first).history.cost[0] == pytest.approx(first.cost)


def test_output_and_global_rng_are_untouched(problem, capsys):
    state = np.random.get_state()[1].copy(), np.random.get_state()[2]  # noqa: NPY002
    drml.solve(problem), drml.check_gradient(problem), drml.learn(*make_planted_classes())
    assert capsys.readouterr() == ("", "")
    assert all(map(np.array_equal, state, np.random.get_state()[1:3]))  # noqa: NPY002


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": optimizers.TrustRegions}, "optimizer must be"),
        ({"initial_point": (np.eye(6)[:, :3], np.eye(3))}, "initial_point has W of shape"),
        ({"initial_point": (np.ones((6, 2)), np.eye(2))}, "orthonormal"),
        ({"max_time": -1}, "max_time must be"),
    ],
)
def test_invalid_input_raises(problem, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        drml.solve(problem, **options)


@pytest.mark.parametrize("solver", [None, *GRADIENT_SOLVERS])
def test_callback_receives_accepted_points_and_can_stop(problem, solver):
    received = []

    def record_step(point, cost):
        received.append((problem.cost(point), cost))
        return len(received) == 3

    result = drml.solve(problem, solver and solver(verbosity=0), callback=record_step)
    assert (result.status, result.iterations) == (drml.Status.CALLBACK, 3)
    assert np.allclose(received, result.history.cost[1:, None])
    assert problem.cost(result.point) == pytest.approx(received[-1][1])


def test_last_steepest_descent_step_is_counted(problem):
    result = drml.solve(problem, optimizers.SteepestDescent(max_iterations=4, verbosity=0))
    assert (result.iterations, result.status) == (4, drml.Status.MAX_ITERATIONS)
    assert result.history.cost[-1] == result.cost
    steps, descent = [], optimizers.SteepestDescent(max_iterations=2, verbosity=0)
    drml.learn(
        *make_planted_classes(n_classes=40),
        1,
        optimizer=descent,
        max_iterations=3,
        callback=lambda *step: steps.append(step),
    )
    assert len(steps) == 3


@pytest.mark.parametrize("seed", range(3))
def test_trust_regions_stops_at_float32_rounding_error(seed):
    X, y = make_planted_classes(seed=seed)
    calls = []

    def compute_loss(d, pairs):
        calls.append(None)
        return drml.Logistic()(d, pairs)

    single = drml.Problem(drml.Pairs.sample(X.astype("f4"), y, 1000), 2, compute_loss)
    result = drml.solve(single, optimizers.TrustRegions(min_gradient_norm=0, verbosity=0))
    assert result.converged
    assert len(calls) < 200
    double = drml.solve(drml.Problem(drml.Pairs.sample(X, y, 1000), 2), tol=1e-9)
    assert result.cost == pytest.approx(double.cost, rel=1e-4)


@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize("solver", GRADIENT_SOLVERS)
def test_riemannian_derivatives_may_be_plain_sequences(problem, kind, solver):
    decorate = pymanopt.function.numpy(problem.manifold)
    by_hand = pymanopt.Problem(
        problem.manifold,
        decorate(lambda *x: problem.cost(x)),
        riemannian_gradient=decorate(lambda *x: kind(problem.riemannian_gradient(x))),
        riemannian_hessian=decorate(lambda *x: kind(problem.riemannian_hessian(x[:2], x[2:]))),
    )
    assert drml.check_hessian(by_hand).passed
    result = drml.solve(by_hand, solver(verbosity=0), problem.initial_point)
    assert result.cost == pytest.approx(drml.solve(problem).cost, rel=1e-4)


@pytest.mark.parametrize("solver", [None, optimizers.TrustRegions(verbosity=0)])
@pytest.mark.parametrize("slot", [0, 1])
def test_extra_variables_are_solved_with_metric(solver, slot):
    factors = [drml.StiefelSPDQuotient(3, 1, 0), Euclidean(2)]
    manifold = Product(factors[::-1] if slot else factors)

    @pymanopt.function.autograd(manifold)
    def cost(*arguments):
        W, M, v = arguments[slot:] + arguments[:slot]
        return anp.sum((W @ M @ W.T - np.diag([5, 0, 0])) ** 2) + anp.sum((v - M[0, 0]) ** 2)

    joint, state = pymanopt.Problem(manifold, cost), np.random.get_state()[1].copy()  # noqa: NPY002
    assert drml.check_gradient(joint).passed
    assert drml.check_hessian(joint).passed
    result = drml.solve(joint, solver)
    assert np.allclose(result.point[1 - slot], 5, atol=1e-3)
    assert np.allclose(result.metric.components, [[5**0.5, 0, 0]], atol=1e-3)
    assert drml.solve(joint, solver, result).history.cost[0] == pytest.approx(result.cost)
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002


@pytest.mark.parametrize("seed", range(12))
def test_result_matches_last_history_entry(seed):
    """Trust regions can end on a trial that lowers the cost, but that it rejects."""
    X, y = drml.datasets.load_digits()
    problem, received = drml.Problem(drml.Pairs.sample(X, y, 600, seed), 3), []
    solver = optimizers.TrustRegions(max_iterations=5, verbosity=0)
    result = drml.solve(problem, solver, callback=lambda point, cost: received.append(cost))
    direct = solver.run(problem, initial_point=problem.initial_point)
    assert result.cost == result.history.cost[-1] == received[-1] == direct.cost


def test_interrupted_swarm_counts_best_points(problem):
    received = []

    def sleep_at_second_step(point, cost):
        received.append(cost)
        time.sleep(1 if len(received) == 2 else 0)

    swarm = optimizers.ParticleSwarm(nostalgia=0.5, social=0.5, verbosity=0)
    result = drml.solve(problem, swarm, max_time=1, callback=sleep_at_second_step)
    assert (result.status, result.iterations) == (drml.Status.MAX_TIME, 2)


def test_result_is_read_only_after_pickling(problem):
    result = drml.solve(problem, max_iterations=2)
    for each in (result, pickle.loads(pickle.dumps(result))):
        with pytest.raises(ValueError, match="read-only"):
            each.history.cost[0] = 0
        with pytest.raises(TypeError):
            each.settings["pairs"] = 0
        assert each.settings["pairs"] == 600


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"nostalgia": 0.5, "social": 0.5}])
def test_particle_swarm_does_not_diverge(problem, options, seed):
    np.random.seed(seed)  # noqa: NPY002 (the swarm draws from the global generator)
    swarm = optimizers.ParticleSwarm(max_iterations=80, population_size=5, verbosity=0, **options)
    result = drml.solve(problem, swarm)
    assert result.status is drml.Status.MAX_ITERATIONS
    assert result.cost < problem.cost(problem.initial_point)


@pytest.mark.parametrize(
    "solver", [*GRADIENT_SOLVERS, optimizers.NelderMead, optimizers.ParticleSwarm]
)
def test_optimizer_limits_set_status(problem, solver):
    assert drml.solve(problem, solver(max_time=0, verbosity=0)).status is drml.Status.MAX_TIME
    result = drml.solve(problem, solver(max_iterations=2, verbosity=0))
    assert result.status is drml.Status.MAX_ITERATIONS


class LogEuclidean:
    """Σ log² of the eigenvalues of M. Autograd's Hessian of it is NaN at M = m·I."""

    def __call__(self, M):
        return 0.01 * anp.sum(anp.log(anp.linalg.eigh(M)[0]) ** 2)


class NumpyLogEuclidean:
    def __call__(self, M):
        return 0.01 * np.sum(np.log(np.linalg.eigvalsh(M)) ** 2)

    def gradient(self, M):
        values, vectors = np.linalg.eigh(M)
        return 0.02 * vectors * (np.log(values) / values) @ vectors.T


@pytest.mark.parametrize("regularizer", [LogEuclidean(), NumpyLogEuclidean()])
def test_trust_regions_falls_back_to_finite_differences(problem, regularizer):
    problem = drml.Problem(problem.pairs, 2, regularizer=regularizer)
    result = drml.solve(problem, optimizers.TrustRegions(verbosity=0))
    assert result.converged
    assert result.cost == pytest.approx(drml.solve(problem).cost, rel=1e-4)
