import re

import autograd.numpy as anp
import jax.numpy as jnp
import numpy as np
import pymanopt
import pytest
from helpers import make_product_manifold, make_random_pairs
from pymanopt.manifolds import Euclidean, Product

import drml


def make_problem(seed):
    """Return problems of many sizes, scales, losses and precisions, on both manifolds."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([1, 3, 10, 200]))
    p, single = int(rng.integers(1, min(n, 5) + 1)), seed % 5 == 0
    given = make_random_pairs(seed, n, 10 ** rng.uniform(*((-12, 12) if single else (-90, 90))))
    weight = given.weight * 10 ** rng.uniform(-9, 9)
    pairs = drml.Pairs(given.X.astype("f4" if single else "f8"), given.index, given.similar, weight)
    loss = [drml.Logistic(), drml.Softmax(), drml.Comparison()][seed % 3]
    return drml.Problem(
        pairs, p, loss, manifold=make_product_manifold(n, p) if seed % 7 == 6 else None
    )


def scale_derivatives(problem, gradient=(1, 1), hessian=(1, 1)):
    """Return a plain pymanopt problem whose W and M derivatives are multiplied by factors."""
    decorate = pymanopt.function.numpy(problem.manifold)

    def scale_blocks(blocks, factors):
        return [factor * part for factor, part in zip(factors, blocks)]

    return pymanopt.Problem(
        problem.manifold,
        decorate(lambda *x: problem.cost(x)),
        euclidean_gradient=decorate(
            lambda *x: scale_blocks(problem.euclidean_gradient(x), gradient)
        ),
        euclidean_hessian=decorate(
            lambda *x: scale_blocks(problem.euclidean_hessian(x[:2], x[2:]), hessian)
        ),
    )


@pytest.mark.parametrize("seed", range(40))
def test_correct_derivatives_pass(seed):
    for check in (drml.check_gradient, drml.check_hessian):
        outcome = check(make_problem(seed), seed=seed)
        assert outcome.passed, outcome
        assert outcome.autograd_distance < 1e-10


@pytest.mark.parametrize("seed", range(30))
def test_wrong_derivatives_fail(seed):
    problem = make_problem(seed)
    assert drml.check_hessian(scale_derivatives(problem), seed=seed).passed
    for factor in [-1, 0.5, 1.01]:
        factors = (factor, factor) if seed % 2 else (1, factor)
        assert drml.check_gradient(scale_derivatives(problem, factors), seed=seed).slope < 1.75
        assert not drml.check_hessian(scale_derivatives(problem, hessian=factors), seed=seed).passed


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("autodiff", [False, True])
def test_wrong_loss_gradient_differs_from_autograd(dtype, autodiff):
    class Off(drml.Logistic):
        def gradient(self, d, pairs):
            return 1.01 * super().gradient(d, pairs)

    given = make_random_pairs()
    pairs = drml.Pairs(given.X.astype(dtype), given.index, given.similar)
    outcome = drml.check_gradient(drml.Problem(pairs, 2, Off(), autodiff=autodiff))
    assert outcome.autograd_distance == pytest.approx(0.01, rel=0.05)
    assert "FAILED" in str(outcome)


@pytest.mark.parametrize("check", [drml.check_gradient, drml.check_hessian])
@pytest.mark.parametrize(
    ("cost", "fault"),
    [
        (lambda W, M: M[0, 0] + anp.sum(W**4), "not invariant"),
        (lambda W, M: 1 + 0 * anp.sum(M**2), "No slope"),
    ],
)
def test_invalid_cost_is_reported(check, cost, fault):
    manifold = drml.StiefelSPDQuotient(4, 2, 0)
    outcome = check(pymanopt.Problem(manifold, pymanopt.function.autograd(manifold)(cost)))
    assert fault in str(outcome)
    assert not outcome.passed


def test_checks_pass_at_optimum():
    problem = drml.Problem(make_random_pairs(), 2)
    optimum = drml.solve(
        problem, pymanopt.optimizers.TrustRegions(min_gradient_norm=1e-10, verbosity=0)
    )
    assert drml.check_gradient(problem, optimum).passed
    assert drml.check_hessian(problem, optimum).passed


def test_zero_cost_is_invariant():
    manifold = drml.StiefelSPDQuotient(4, 2, 0)
    W0, M0 = point = manifold.random_point()

    @pymanopt.function.autograd(manifold)
    def cost(W, M):
        return anp.sum((W @ M @ W.T - W0 @ M0 @ W0.T) ** 2)

    assert drml.check_hessian(pymanopt.Problem(manifold, cost), point).passed


def test_subclass_override_is_checked():
    class Flipped(drml.Problem):
        def euclidean_gradient(self, point):
            return [-part for part in super().euclidean_gradient(point)]

    assert not drml.check_gradient(Flipped(make_problem(5).pairs, 1)).passed


@pytest.mark.parametrize("check", [drml.check_gradient, drml.check_hessian])
def test_nan_derivative_names_term(check):
    pairs = drml.Pairs(make_random_pairs().X, [[0, 0], [0, 1], [1, 2]], [1, 1, 0])
    (fault,) = check(drml.Problem(pairs, 2, lambda d, pairs: anp.sum(anp.sqrt(d)))).faults
    assert "NaN" in fault
    assert "of the loss is" in fault


def test_kink_is_attributed_to_hessian_only():
    pairs = make_random_pairs()
    point = drml.Problem(pairs, 2).initial_point
    kink = pairs.squared_distances(*point)

    def compute_squared_hinge(d, pairs):  # differentiable once, but not twice, at `kink`
        return anp.sum(d + anp.maximum(0, d - kink) ** 2)

    problem = drml.Problem(pairs, 2, compute_squared_hinge)
    assert drml.check_gradient(problem, point).passed
    assert set(find_ratios(drml.check_hessian(problem, point))) == {"Hessian of the loss"}


@pytest.mark.parametrize("seed", range(6))
def test_hinge_loss_passes_gradient_check(digits, seed):
    def compute_hinge_loss(d, pairs):
        return anp.dot(pairs.weight, anp.maximum(0, anp.where(pairs.similar, d - 3, 5 - d)))

    problem = drml.Problem(drml.Pairs.sample(*digits[:2], seed=seed), 3, compute_hinge_loss)
    assert drml.check_gradient(problem, seed=seed).passed


def test_jax_cost_is_checked_and_solved():
    manifold, target = drml.StiefelSPDQuotient(4, 2, 0), np.diag([4.0, 3, 1, 0])
    cost = pymanopt.function.jax(manifold)(lambda W, M: jnp.sum((W @ M @ W.T - target) ** 2))
    problem = pymanopt.Problem(manifold, cost)
    assert drml.check_gradient(problem).passed
    assert drml.check_hessian(problem).passed
    assert drml.solve(problem).cost == pytest.approx(1, rel=1e-5)


def find_ratios(check):
    matches = re.findall(r"The (.*) is wrong.*= (\S+)\.$", str(check), re.MULTILINE)
    return {name: float(ratio) for name, ratio in matches}


class NumpyTerm:
    """Σ log(1 + x²) in plain NumPy, with a gradient that is multiplied by `factor`."""

    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x, *_):
        return np.log1p(np.linalg.norm(x) ** 2)

    def gradient(self, x, *_):
        return self.factor * 2 * x / (1 + np.linalg.norm(x) ** 2)


@pytest.mark.parametrize("autodiff", [False, True])
@pytest.mark.parametrize("check", [drml.check_gradient, drml.check_hessian])
@pytest.mark.parametrize("name", ["loss", "regularizer", "penalty"])
def test_numpy_term_is_checked_and_located(name, check, autodiff):
    correct, doubled = (
        check(drml.Problem(make_random_pairs(), 2, autodiff=autodiff, **{name: NumpyTerm(factor)}))
        for factor in (1, 2)
    )
    assert correct.passed, correct
    assert find_ratios(doubled) == {f"gradient of the {name}": pytest.approx(2)}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("block", "factors"), [("W", (2, 1)), ("M", (1, 2))])
def test_wrong_block_is_located(block, factors, seed):
    problem = scale_derivatives(drml.Problem(make_random_pairs(seed), 3), factors)
    ratios = find_ratios(drml.check_gradient(problem, seed=seed))
    assert ratios == {f"gradient of block {block}": pytest.approx(2, rel=1e-4)}


def test_wrong_factor_of_product_is_located():
    manifold = Product([Euclidean(2), Euclidean(3)])
    decorate = pymanopt.function.numpy(manifold)
    problem = pymanopt.Problem(
        manifold,
        decorate(lambda a, b: np.sum(a**2) + np.sum(b**4)),
        euclidean_gradient=decorate(lambda a, b: (2 * a, 12 * b**3)),
    )
    ((name, ratio),) = find_ratios(drml.check_gradient(problem)).items()
    assert "point[1]" in name
    assert ratio == pytest.approx(3)


def test_check_does_not_change_precision_of_problem():
    problem = make_problem(5)
    point = problem.initial_point
    expected = problem.cost(point)
    assert drml.check_gradient(problem, point).passed
    assert problem.cost(point) == expected
