import inspect
import re

import autograd
import numpy as np
import pytest
from helpers import make_planted_classes
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from drml import Pairs

X = np.arange(12.0).reshape(4, 3) ** 2
INDEX = [[0, 1], [1, 2], [2, 3]]


@pytest.mark.parametrize(
    "similar", [[True, False, False], [1, 0, 0], [1, -1, -1], [[1.0], [0], [0]]]
)
def test_default_weights_are_balanced(similar):
    pairs = Pairs(X, INDEX, similar)
    assert pairs.similar.tolist() == [True, False, False]
    assert pairs.weight.tolist() == [0.5, 0.25, 0.25]


def test_given_weights_are_unchanged():
    assert Pairs(X, INDEX, [1, 0, 0], [3, 0, 7]).weight.tolist() == [3, 0, 7]


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix, np.ndarray.tolist])
def test_from_arrays_pairs_rows_by_position(kind):
    pairs = Pairs.from_arrays(kind(X[:2]), kind(X[2:]), [1, 0])
    assert np.array_equal(sparse.csr_array(pairs.X).toarray()[pairs.index[:, 1]], X[2:])


@pytest.mark.parametrize(("n_rows", "n_classes"), [(60, 3), (1500, 2), (1500, 700)])
def test_from_labels_finds_nearest_neighbors(n_rows, n_classes):
    X, y = make_planted_classes(n_rows, n_classes=n_classes)
    pairs, D = Pairs.from_labels(X, y, 3, 4), cdist(X, X)
    np.fill_diagonal(D, np.inf)
    for side, allowed, k in zip(
        (pairs.similar, ~pairs.similar), (y[:, None] == y, y[:, None] != y), (3, 4)
    ):
        nearest, actual = np.sort(np.where(allowed, D, np.inf))[:, :k], pairs.index[side].T
        assert allowed[*actual].all() and len(actual.T) == np.isfinite(nearest).sum()
        assert np.allclose(
            np.bincount(actual[0], D[*actual]), nearest.sum(axis=1, where=nearest < np.inf)
        )


def test_from_labels_is_exact_within_distant_clusters():
    X, y = make_planted_classes()
    halves = [Pairs.from_labels(X[half], y[half]).index for half in (np.s_[:120], np.s_[120:])]
    X[120:, 5] += 1e5
    expected = np.vstack([halves[0], halves[1] + 120])
    assert sorted(Pairs.from_labels(X, y).index.tolist()) == sorted(expected.tolist())


def test_partitioned_search_approximates_neighbors():
    X, y = make_planted_classes(9000, 3, n_classes=2)
    pairs = Pairs.from_labels(X, y, 3, 3)
    assert np.array_equal(np.bincount(pairs.group), np.full(9000, 6))
    assert np.array_equal(np.equal(*y[pairs.index.T]), pairs.similar)
    actual = pairs.index[pairs.similar & (pairs.group % 20 == 0)]
    exact = np.sort(cdist(X[::20], X[::2]))[:, 1:4].mean()
    assert exact <= np.linalg.norm(np.diff(X[actual], axis=1), axis=2).mean() < 1.1 * exact


def test_from_labels_samples_anchors_above_limit(monkeypatch):
    monkeypatch.setattr("drml._utils.neighbors.MAX_SAMPLE_COUNT", 500)
    X, y = make_planted_classes(600, 2)
    first, second, other = (set(Pairs.from_labels(X, y, 1, 1, seed).group) for seed in (1, 1, 2))
    assert len(first) == 500
    assert first == second != other


def test_partitioned_search_finds_positives_in_other_cells():
    X, y = np.random.default_rng(0).normal(size=(9000, 2)), np.arange(9000) // 3
    pairs = Pairs.from_labels(X, y, 2, 1)
    assert np.array_equal(np.equal(*y[pairs.index.T]), pairs.similar)
    assert len(np.unique(pairs.group[pairs.similar])) == 9000


def test_single_class_cell_finds_negatives():
    y = np.arange(9000) < 10
    pairs = Pairs.from_labels(np.random.default_rng(0).random((9000, 2)) + 9 * y[:, None], y, 1, 1)
    assert np.array_equal(np.sort(pairs.group[~pairs.similar]), np.arange(9000))


def test_sample_is_balanced_distinct_and_seeded():
    X, y = make_planted_classes(40)
    pairs = Pairs.sample(X, y, 100, seed=1)
    assert (len(pairs), pairs.similar.sum()) == (100, 50)
    assert np.array_equal(np.equal(*y[pairs.index.T]), pairs.similar)
    assert np.array_equal(pairs.index, Pairs.sample(X, y, 100, seed=1).index)
    everything = Pairs.sample(X, y, 10**6)
    assert len({frozenset(pair) for pair in everything.index.tolist()}) == 2 * 4 * 45


def test_sample_respects_n_dissimilar():
    X, y = make_planted_classes(40, n_classes=20)
    assert np.bincount(Pairs.sample(X, y, n_dissimilar=500).similar).tolist() == [500, 20]
    assert np.bincount(Pairs.sample(X, y, n_dissimilar=10**6).similar).tolist() == [760, 20]


@pytest.mark.parametrize("draw", [Pairs.sample, Pairs.from_labels])
def test_unlabeled_rows_are_in_no_pair(draw):
    X, y = make_planted_classes()
    pairs = draw(X, np.where(np.arange(240) < 100, -1, y))
    assert np.array_equal(pairs.index, 100 + draw(X[100:], y[100:]).index)


@pytest.mark.parametrize("group", [[7, 2, 7, 7, 10**12], list("abaac"), [-1, 0, -1, -1, 3]])
def test_group_reductions_handle_ragged_groups(group):
    pairs = Pairs(X, [[0, 1]] * 5, [1, 1, 0, 0, 0], group=group)
    values = np.array([1.0, 2, 3, 4, 5]) + 1000
    first, negatives = logsumexp(values[[0, 2, 3]]), logsumexp(values[[2, 3]])
    assert pairs.group_sum(values).tolist() == [3008, 1002, 3008, 3008, 1005]
    assert np.allclose(pairs.group_logsumexp(values), [first, 1002, first, first, 1005])
    among_negatives = pairs.group_logsumexp(values, where=~pairs.similar)
    assert np.allclose(among_negatives, [negatives, -1e300, negatives, negatives, 1005])
    shares = autograd.grad(lambda v: pairs.group_logsumexp(v)[0])(values)
    assert np.allclose(shares, np.exp(values - first) * [1, 0, 1, 1, 0])


def test_public_attributes_are_documented():
    section = inspect.getdoc(Pairs).partition("Attributes")[2].partition("Examples")[0]
    headers = re.findall(r"^(\w[\w, ]*)", section, re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(headers)))
    pairs = Pairs(X, INDEX, [1, 0, 0])
    names = {name for name in dir(pairs) if not name.startswith("_")}
    assert {name for name in names if not inspect.ismethod(getattr(pairs, name))} == documented


def test_comparisons_become_two_pairs():
    assert Pairs.from_comparisons(X, [[0, 1, 2]]).index.tolist() == [[0, 1], [0, 2]]
    quadruplets = Pairs.from_comparisons(X, [[0, 1, 2, 3], [0, 2, 1, 3]])
    assert quadruplets.index.tolist() == [[0, 1], [0, 2], [2, 3], [1, 3]]
    assert quadruplets.group.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.where(X == 16, np.nan, X)}, "X contains NaN or inf in column 1"),
        ({"X": sparse.csr_array(np.where(X == 16, np.inf, X))}, "X contains NaN or inf"),
        ({"X": X[0]}, "X must have shape"),
        ({"X": X * 1j}, "X must hold real numbers"),
        ({"X": [[1, 2], [3]]}, "X must be a rectangular table"),
        ({"X": np.ma.masked_equal(X, 16)}, "X has masked entries"),
        ({"X": np.ones((4, 3))}, "All rows of X are identical"),
        ({"index": [[0, 1], [1, 2], [2, 4]]}, "index is negative or out of range"),
        ({"index": [[0, 1], [1, 2], [2, -1]]}, "index is negative or out of range"),
        ({"index": [[0, 1], [1, 2], [2, 0.5]]}, "index must hold integer row indices"),
        ({"index": [0, 1, 2]}, "index must have shape"),
        ({"similar": [1, 0]}, "similar must have one entry for each of the 3 pairs"),
        ({"similar": [1, 0, -1]}, "similar must be boolean"),
        ({"weight": [1, -1, 1]}, "weight must be non-negative"),
        ({"weight": [1, np.nan, 1]}, "weight contains NaN"),
        ({"weight": [0, 0, 0]}, "not all zero"),
    ],
)
def test_invalid_input_raises(change, message):
    with pytest.raises(ValueError, match=message):
        Pairs(**{"X": X, "index": INDEX, "similar": [1, 0, 0]} | change)
