import pickle

import autograd.numpy as anp
import numpy as np
import pytest
import scipy.linalg
from helpers import (
    compute_all_distances,
    compute_relative_error,
    make_planted_classes,
    make_product_manifold,
    make_random_pairs,
    make_rotation,
    rotate,
)
from pymanopt.optimizers import TrustRegions
from scipy.sparse.linalg import aslinearoperator

import drml
from drml import Burg, Logistic, Pairs, Problem

LOSSES = [
    Logistic(),
    drml.Softmax(),
    drml.Comparison(),
    drml.Comparison(0.5, epsilon=0.1),
    drml.WeightedSum((0.6, drml.Softmax()), (0.4, Logistic())),
    lambda d, pairs: anp.sum(anp.where(pairs.similar, d, 1 / (1 + d))),
    lambda d, pairs: anp.dot(pairs.similar, d),
]


def compute_differences(pairs):
    return pairs.X[pairs.index[:, 0]] - pairs.X[pairs.index[:, 1]]


@pytest.mark.parametrize("weight", [1, 0.3])
def test_cost_and_gradient_match_eqs_8_and_9(weight):
    given = make_random_pairs()
    pairs = Pairs(given.X, given.index, given.similar, np.ones(80))
    problem = Problem(pairs, 3, Logistic(beta=0.7, threshold=0), Burg(weight, prior=2))
    W, M = problem.manifold.random_point()
    delta = compute_differences(pairs)
    p = np.exp(0.7 * np.einsum("ij,jk,ik->i", delta @ W, M, delta @ W))
    burg = np.trace(M / 2) - np.log(np.linalg.det(M / 2)) - 3
    cost = np.log(1 + np.where(pairs.similar, p, 1 / p)).sum() + weight * burg
    A = delta.T * (0.7 * np.where(pairs.similar, p, -1) / (1 + p)) @ delta
    burg_gradient = np.eye(3) / 2 - np.linalg.inv(M)
    G_W, G_M = problem.euclidean_gradient((W, M))
    assert problem.cost((W, M)) == pytest.approx(cost, rel=1e-12)
    assert compute_relative_error(G_W, 2 * A @ W @ M) < 1e-12
    assert compute_relative_error(G_M, W.T @ A @ W + weight * burg_gradient) < 1e-12
    assert np.allclose(G_M, W.T @ A @ W + burg_gradient) == (
        weight == 1
    )  # Eq. 9 is printed without λ


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("regularizer", [None, lambda M: anp.sum(M**2), anp.trace, lambda M: 0.0])
@pytest.mark.parametrize("p", [1, 3, 6])
@pytest.mark.filterwarnings("error")
def test_hand_coded_derivatives_match_autograd(loss, regularizer, p):
    hand, auto = (
        Problem(make_random_pairs(p), p, loss, regularizer, autodiff=a) for a in (False, True)
    )
    point = hand.manifold.random_point()
    xi = hand.manifold.random_tangent_vector(point)
    actual = *hand.euclidean_gradient(point), *hand.euclidean_hessian(point, xi)
    expected = *auto.euclidean_gradient(point), *auto.euclidean_hessian(point, xi)
    assert max(map(compute_relative_error, actual, expected)) < 1e-10


def test_autodiff_ignores_hand_coded_gradients():
    class Wrong:
        def gradient(self, x, *_):
            return np.full_like(x, np.nan)

    class WrongLoss(Wrong, Logistic): ...

    class WrongBurg(Wrong, Burg): ...

    right = Problem(make_random_pairs(), 2)
    point = right.manifold.random_point()
    hand, auto = (Problem(right.pairs, 2, WrongLoss(), WrongBurg(), autodiff=a) for a in (0, 1))
    assert np.isnan(hand.euclidean_gradient(point)[0]).all()
    assert (
        max(
            map(
                compute_relative_error,
                auto.euclidean_gradient(point),
                right.euclidean_gradient(point),
            )
        )
        < 1e-10
    )


@pytest.mark.parametrize("kind", [Logistic, drml.Comparison, Burg])
def test_subclass_overriding_call_does_not_inherit_gradient(kind):
    class Tripled(kind):
        def __call__(self, *arguments):
            return 3 * super().__call__(*arguments)

    if kind is Burg:
        actual, same = ({"regularizer": term} for term in (Tripled(0.1), Burg(0.3)))
    else:
        actual, same = ({"loss": term} for term in (Tripled(), drml.WeightedSum((3, kind()))))
    actual, same = (Problem(make_random_pairs(), 2, **terms) for terms in (actual, same))
    point = actual.manifold.random_point()
    assert (
        max(
            map(
                compute_relative_error,
                actual.euclidean_gradient(point),
                same.euclidean_gradient(point),
            )
        )
        < 1e-10
    )
    assert drml.solve(actual).converged


def test_cost_includes_outliers_and_matches_explicit_defaults():
    X, y = make_planted_classes()
    X[7] *= 100
    pairs = Pairs.sample(X, y, 2000)
    baseline = Problem(pairs, 2)
    named = Problem(
        Pairs(X, pairs.index, pairs.similar, pairs.weight, pairs.group), 2, Logistic(), Burg()
    )
    W, M = point = baseline.manifold.random_point()
    d = np.einsum("ij,jk,ik->i", compute_differences(pairs) @ W, M, compute_differences(pairs) @ W)
    loss = pairs.weight @ np.logaddexp(0, np.where(pairs.similar, d - 4, 4 - d))
    assert baseline.cost(point) == pytest.approx(loss + baseline.regularizer(M), rel=1e-12)
    assert baseline.cost(point) == named.cost(point)


@pytest.mark.parametrize("manifold", [None, make_product_manifold(6, 3)])
def test_penalty_adds_to_cost_and_derivatives(manifold):
    def compute_penalty(L):
        return anp.sum(anp.sqrt(anp.sum(L**2, axis=0) + 0.1))

    baseline = Problem(make_random_pairs(), 3)
    hand, auto = (
        Problem(baseline.pairs, 3, penalty=compute_penalty, manifold=manifold, autodiff=a)
        for a in (0, 1)
    )
    W, M = point = baseline.manifold.random_point()
    xi = baseline.manifold.random_tangent_vector(point)
    assert hand.cost(point) - baseline.cost(point) == pytest.approx(
        np.sqrt(np.diag(W @ M @ W.T) + 0.1).sum()
    )
    actual = *hand.euclidean_gradient(point), *hand.euclidean_hessian(point, xi)
    expected = *auto.euclidean_gradient(point), *auto.euclidean_hessian(point, xi)
    assert max(map(compute_relative_error, actual, expected)) < 1e-10


def test_linear_operator_is_valid_input():
    pairs = make_random_pairs()
    lazy = Pairs(aslinearoperator(pairs.X), pairs.index, pairs.similar, pairs.weight)
    actual, expected = (drml.solve(Problem(each, 2), max_iterations=5) for each in (lazy, pairs))
    assert (
        compute_relative_error(
            compute_all_distances(actual, pairs.X), compute_all_distances(expected, pairs.X)
        )
        < 1e-9
    )


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        *[("problem", name) for name in ("loss", "regularizer", "penalty", "pairs", "autodiff")],
        *[("pairs", name) for name in ("X", "index", "weight", "group")],
        *[("metric", name) for name in ("W", "M", "components", "feature_names")],
        ("loss", "beta"),
        ("regularizer", "weight"),
    ],
)
def test_attributes_are_read_only(owner, name):
    problem = Problem(make_random_pairs(), 2)
    others = {"problem": problem, "metric": drml.Metric(*problem.initial_point)}
    owner = others.get(owner) or getattr(problem, owner)
    with pytest.raises(AttributeError):
        setattr(owner, name, None)
    if isinstance(value := getattr(owner, name), np.ndarray):
        assert value.flags.writeable == (name == "X")  # X is the caller's


def test_softmax_and_comparison_match_formulas():
    pairs = Pairs(
        np.eye(5), [[0, 1], [0, 2], [0, 3], [0, 4], [1, 2]], [1, 0, 0, 0, 1], [1, 1, 1, 0, 2]
    )
    d, e = np.array([1.0, 2, 3, 0, 5]), np.exp
    softmax = -3 * np.log(0.1 + e(-1) / (e(-1) + e(-2) + e(-3))) - 2 * np.log(1.1)
    for offset in (0, 1e4):  # e⁻ᵈ underflows, but the losses see only differences
        assert drml.Softmax(0.1)(d + offset, pairs) == pytest.approx(softmax)
        bounded = np.log(1.1 / (0.1 + 1 / (1 + e(-0.5) + e(-1.5))))
        assert drml.Comparison(0.5, 0.1)(d + offset, pairs) == pytest.approx(bounded)
        assert drml.Comparison(0.5)(d + offset, pairs) == pytest.approx(
            np.log(1 + e(-0.5) + e(-1.5))
        )


def test_matrix_prior_requires_product_manifold():
    prior = Burg(1, np.diag([1.0, 2, 3]))
    for scale in (1e-9, 1, 1e9):
        with pytest.raises(ValueError, match=r"not invariant.*manifold=Product"):
            Problem(make_random_pairs(scale=scale), 3, regularizer=prior)
    problem = Problem(
        make_random_pairs(), 3, regularizer=prior, manifold=make_product_manifold(6, 3)
    )
    point = problem.initial_point[0], np.diag([3.0, 1, 2])
    assert problem.cost(rotate(point, make_rotation(3))) != pytest.approx(problem.cost(point))
    assert drml.solve(problem).converged
    scalar, matrix = (Problem(make_random_pairs(), 3, None, Burg(1, m)) for m in (2, 2 * np.eye(3)))
    assert matrix.cost(point) == pytest.approx(scalar.cost(point))


@pytest.mark.parametrize("manifold", [None, make_product_manifold(6, 3)])
@pytest.mark.parametrize("weight", [None, 0])
def test_preconditioner_is_symmetric_positive_definite(manifold, weight):
    problem = Problem(make_random_pairs(), 3, regularizer=Burg(weight), manifold=manifold)
    manifold, rng = problem.manifold, np.random.default_rng(0)
    point = drml.StiefelSPDQuotient(6, 3, 0).random_point()
    draws = (np.vsplit(G, [6]) for G in rng.standard_normal((manifold.dim, 9, 3)))
    vectors = [manifold.projection(point, draw) for draw in draws]
    images = [problem.preconditioner(point, vector) for vector in vectors]
    matrix = np.array([[manifold.inner_product(point, a, b) for a in vectors] for b in images])
    assert np.allclose(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix).min() > 0


@pytest.mark.parametrize(
    "terms",
    [
        {"regularizer": Burg(0), "penalty": lambda L: 0.01 * anp.sum(L**2)},
        {"regularizer": Burg(0), "penalty": lambda L: 100 * anp.sum(L**2)},
        {"penalty": lambda L: 1e4 * anp.sum(anp.dot(L, L.T) ** 2)},
        {"regularizer": lambda M: 0.01 * anp.trace(M)},
    ],
)
def test_preconditioner_does_not_change_optimum(digits, terms):
    pairs = Pairs.sample(*digits[:2], 2000)  # some features are constant
    actual, baseline = (
        drml.solve(Problem(pairs, 5, precondition=on, **terms)) for on in (True, False)
    )
    assert actual.converged
    assert actual.cost < baseline.cost * (1 + 1e-3)


def test_custom_preconditioner_is_used():
    calls, baseline = [], Problem(make_random_pairs(), 2, precondition=False)
    custom = Problem(baseline.pairs, 2, precondition=lambda point, xi: calls.append(xi) or xi)
    assert drml.solve(custom, max_iterations=5).cost == drml.solve(baseline, max_iterations=5).cost
    assert calls


def test_default_solver_calls_solve_sylvester(monkeypatch):
    calls, solver = [], scipy.linalg.solve_sylvester
    monkeypatch.setattr(scipy.linalg, "solve_sylvester", lambda *a: calls.append(a) or solver(*a))
    drml.solve(Problem(make_random_pairs(), 2), max_iterations=3)
    assert calls


@pytest.mark.parametrize("autodiff", [False, True])
@pytest.mark.parametrize(
    "terms",
    [
        {"loss": lambda d, pairs: np.asarray(d, float).sum()},
        {"loss": lambda d, pairs: np.dot(pairs.weight, d)},
        {"loss": lambda d, pairs: np.sum(np.where(pairs.similar, d, 1 / (1 + d)) + d)},
        {"loss": lambda d, pairs: anp.sum(np.where(pairs.similar, pairs.group_sum(d), 0) + d)},
        {"loss": drml.WeightedSum((1, Logistic()), (1, lambda d, pairs: np.dot(d, d)))},
        {"regularizer": lambda M: np.trace(M)},
        {"penalty": lambda L: np.linalg.norm(L)},
    ],
)
def test_numpy_term_without_gradient_raises(terms, autodiff):
    with pytest.raises(TypeError, match=r"Write it with autograd\.numpy"):
        drml.solve(Problem(make_random_pairs(), 2, autodiff=autodiff, **terms))


@pytest.mark.parametrize("options", [{}, {"autodiff": True}, {"precondition": False}])
def test_problem_is_picklable_after_solving(options):
    problem = Problem(make_random_pairs(), 2, **options)
    optimizer = TrustRegions(max_iterations=2, verbosity=0)
    expected = drml.solve(problem, optimizer).cost
    assert drml.solve(pickle.loads(pickle.dumps(problem)), optimizer).cost == expected


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (3, 1e6)])
def test_distances_are_invariant_to_scale_and_shift(scale, shift):
    X, y = make_planted_classes()
    baseline, moved = (
        compute_all_distances(drml.solve(Problem(Pairs.from_labels(Y, y), 3), max_iterations=15), Y)
        for Y in (X, scale * X + shift)
    )
    assert compute_relative_error(moved, baseline) < 1e-6


def test_default_regularizer_scales_with_weights():
    pairs = make_random_pairs()
    weighted = Pairs(pairs.X, pairs.index, pairs.similar, 1e9 * pairs.weight)
    unweighted, weighted = (
        drml.solve(Problem(each, 2), max_iterations=10) for each in (pairs, weighted)
    )
    assert weighted.cost == pytest.approx(1e9 * unweighted.cost)


def test_cost_is_infinite_off_manifold_and_cache_detects_mutation():
    problem = Problem(make_random_pairs(), 2)
    W, M = (part.copy() for part in problem.initial_point)
    before = problem.cost((W, M))
    M *= 2
    assert problem.cost((W, M)) != before
    assert problem.cost((W, -M)) == problem.cost((W * np.nan, M)) == np.inf


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda pairs: Problem(pairs, 0), "n_components must be an integer from 1 to 6"),
        (lambda pairs: Problem(pairs, 7), "n_components"),
        (lambda pairs: Problem(pairs, 2.5), "n_components"),
        (lambda pairs: Problem(pairs.X, 2), "pairs must be a drml.Pairs"),
        (lambda pairs: Problem(pairs, 2, loss=Logistic), "loss must be"),
        (lambda pairs: Problem(pairs, 2, manifold=make_product_manifold(6, 3)), "manifold must be"),
        (lambda pairs: Problem(pairs, 2, None, Burg(1, np.eye(3))), "prior must have shape"),
        (lambda pairs: Problem(Pairs(pairs.X, [[0, 1]], [1]), 2), "one class only"),
        (lambda pairs: Problem(Pairs(pairs.X, [[0, 0], [1, 1]], [1, 0]), 2), "identical rows"),
        (lambda _: Burg(prior=[[1, 2], [2, 1]]), "prior is not positive definite"),
        (lambda pairs: Problem(pairs, 2, penalty=lambda L: L[0, 0]), "penalty is not invariant"),
        (lambda _: Burg(prior=-1), "prior must be"),
        (lambda _: Burg(weight=-1), "weight must be"),
        (lambda _: Logistic(beta=0), "beta must be"),
        (lambda _: drml.WeightedSum(Logistic()), "each a tuple"),
    ],
)
def test_invalid_input_raises(construct, message):
    with pytest.raises((ValueError, TypeError), match=message):
        construct(make_random_pairs())


@pytest.mark.parametrize(
    "terms",
    [
        {
            "loss": lambda d, pairs: anp.mean(
                anp.select([pairs.similar, ~pairs.similar], [d, 1 / (1 + d)])
            )
        },
        {"loss": lambda d, pairs: anp.sum(anp.r_[d[:5], d[7:9]] ** 2)},
        {"loss": lambda d, pairs: anp.sum([anp.mean(d), anp.var(d)])},
        {"penalty": lambda L: 0},
    ],
)
def test_autograd_wrappers_are_accepted(terms):
    assert drml.check_hessian(Problem(make_random_pairs(), 2, **terms)).passed
