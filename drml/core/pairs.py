"""Similar and dissimilar pairs of rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._utils import Array, ArrayLike, FeatureNames, Matrix, Seed, autodiff, neighbors
from .._utils.frozen import Frozen, set_fields
from .._utils.graph import PairGraph, join_pairs
from .._utils.linalg import SKETCH_RANK
from .._utils.operator import DataOperator, as_operator, check_training_data, stack_rows
from .._utils.sampling import sample_pairs
from .._utils.statistics import compute_principal_axes
from .._utils.targets import check_classes, encode_groups, read_target
from .._utils.validation import check_binary, check_indices, check_integer, check_weights, make_rng

DUPLICATE_RATIO = 1e-4  # of the squared distance to the nearest negative: within rounding error


@dataclass(frozen=True, repr=False, eq=False)
class Pairs(Frozen):
    """Pairs of rows of X, each similar or dissimilar.

    Parameters
    ----------
    X : array of shape (N, n)
        Dense, sparse, memory-mapped or Dask; a table; or a SciPy ``LinearOperator``. It is not
        copied.
    index : array of shape (m, 2)
        Row indices.
    similar : array of shape (m,)
        Booleans, 0/1 or ±1.
    weight : array of shape (m,), optional
        Non-negative, and used as given. By default the similar pairs have a total weight of ½, and
        so do the dissimilar pairs.
    group : array of shape (m,), optional
        Labels of the sets of pairs that a loss compares. By default each pair's first row.

    Attributes
    ----------
    X, index, similar, weight, group
        As above, and read-only. ``similar`` is boolean, and ``group`` holds integers.
    feature_names : tuple of n strings, or None
        The column names of X.
    are_comparisons : bool
        Whether the pairs come from `from_comparisons`.
    operator, graph, positives, negatives, group_codes, has_mixed_group
        Internal views of the same data.

    Examples
    --------
    >>> drml.Pairs(np.eye(3), index=[[0, 1], [0, 2]], similar=[True, False])
    Pairs(1 similar, 1 dissimilar, X: 3 x 3)
    """

    X: Matrix
    index: ArrayLike
    similar: ArrayLike
    weight: ArrayLike = None
    group: ArrayLike = None

    are_comparisons = False

    def __post_init__(self) -> None:
        operator = self.operator
        index = np.asfortranarray(check_indices("index", self.index, operator.shape[0]))
        count = len(index)
        similar = check_binary("similar", self.similar, count)
        if self.weight is None:
            weight = 0.5 / np.where(similar, similar.sum(), count - similar.sum())
        else:
            weight = check_weights("weight", self.weight, count)
        group = index[:, 0]
        if self.group is not None:
            group = encode_groups("group", self.group, count, "pair")
        set_fields(self, X=operator.X, index=index, similar=similar, weight=weight, group=group)

    @classmethod
    def from_arrays(
        cls, A: Matrix, B: Matrix, similar: ArrayLike, weight: ArrayLike = None
    ) -> Pairs:
        """Pair row i of A with row i of B. They are stacked into a new X.

        Parameters
        ----------
        A, B : arrays of shape (m, n)
        similar, weight : arrays of shape (m,)
            As in `Pairs`.

        Returns
        -------
        Pairs
        """
        A = as_operator(A, "A")
        B = as_operator(B, "B", A.feature_names)
        if A.shape != B.shape:
            raise ValueError(f"A and B must have the same shape, got {A.shape} and {B.shape}.")
        operator = stack_rows(A.X, B.X, A.feature_names)
        return cls(operator, np.arange(operator.shape[0]).reshape(2, -1).T, similar, weight)

    @classmethod
    def from_labels(
        cls,
        X: Matrix,
        y: ArrayLike,
        n_similar: int = 10,
        n_dissimilar: int = 20,
        seed: Seed = 0,
        *,
        unlabelled: Any = "auto",
    ) -> Pairs:
        """Pair each row with its nearest rows of the same class, and of other classes.

        Parameters
        ----------
        X : array of shape (N, n)
            Above 128 features, distances are measured along the 64 leading principal axes.
        y : array of shape (N,)
            Class labels of any type.
        n_similar, n_dissimilar : int
            Maximum number of neighbors of each kind for each row. Duplicates of a row are skipped
            if it has another similar row.
        seed : int or numpy.random.Generator
            Above 50,000 rows, it selects the 50,000 that get neighbors.
        unlabelled : label, None or "auto"
            As in `learn`. Unlabeled rows are in no pair.

        Returns
        -------
        Pairs
        """
        n_similar = check_integer("n_similar", n_similar, 1)
        n_dissimilar = check_integer("n_dissimilar", n_dissimilar, 1)
        operator, rows, labels = _read_classes(X, y, unlabelled)
        axes = compute_principal_axes(operator, SKETCH_RANK)[1]
        Z = operator.matmat(axes / operator.scale)[rows]
        positives, negatives = neighbors.find_neighbors(
            Z.astype(np.float32 if len(Z) > neighbors.MAX_CELL_SIZE else float),
            make_rng(seed).permutation(len(Z)) < neighbors.MAX_SAMPLE_COUNT,
            np.argsort(labels, kind="stable"),
            partial(neighbors.get_class_masks, labels),
            n_similar,
            n_dissimilar,
            DUPLICATE_RATIO,
        )
        return cls(operator, *join_pairs(rows[positives], rows[negatives]))

    @classmethod
    def sample(
        cls,
        X: Matrix,
        y: ArrayLike,
        n_pairs: int = 20_000,
        seed: Seed = 0,
        *,
        n_dissimilar: int | None = None,
        unlabelled: Any = "auto",
    ) -> Pairs:
        """Draw distinct random pairs, within classes and across them.

        Parameters
        ----------
        X : array of shape (N, n)
        y : array of shape (N,)
            Class labels or identities of any type.
        n_pairs : int
            Half are similar and half dissimilar. If fewer of either kind exist, both kinds get
            that number.
        seed : int or numpy.random.Generator
        n_dissimilar : int, optional
            Draw this many dissimilar pairs instead, or all that exist.
        unlabelled : label, None or "auto"
            As in `learn`. Unlabeled rows are in no pair.

        Returns
        -------
        Pairs
        """
        n_similar = check_integer("n_pairs", n_pairs, 2) // 2
        operator, rows, labels = _read_classes(X, y, unlabelled)
        if n_dissimilar is None:
            sizes = np.bincount(labels)
            available = int(min(sizes @ (sizes - 1), sizes @ (len(labels) - sizes))) // 2
            n_similar = n_dissimilar = min(n_similar, available)
        rng = make_rng(seed)
        positives = sample_pairs(labels, n_similar, True, rng)
        negatives = sample_pairs(labels, check_integer("n_dissimilar", n_dissimilar, 1), False, rng)
        return cls(operator, *join_pairs(rows[positives], rows[negatives]))

    @classmethod
    def from_comparisons(cls, X: Matrix, index: ArrayLike, weight: ArrayLike = None) -> Pairs:
        """Make two pairs for each comparison: the nearer is similar, the farther dissimilar.

        Parameters
        ----------
        X : array of shape (N, n)
        index : array of shape (t, 3) or (t, 4)
            Triplets (a, b, c), "a is nearer to b than to c", or quadruplets (a, b, c, d),
            "a is nearer to b than c is to d".
        weight : array of shape (t,), optional

        Returns
        -------
        Pairs
            The t nearer pairs, then the t farther ones. Each comparison is a group.
        """
        operator = check_training_data(X)
        index = check_indices("index", index, operator.shape[0], (3, 4))
        if weight is not None:
            weight = np.tile(check_weights("weight", weight, len(index)), 2)
        farther = index[:, [0, 2] if index.shape[1] == 3 else [2, 3]]
        group = np.tile(np.arange(len(index)), 2)
        pairs = cls(operator, *join_pairs(index[:, :2], farther), weight, group)
        return set_fields(pairs, are_comparisons=True)

    def squared_distances(self, W: Array, M: Array) -> Array:
        """Return δᵀWMWᵀδ for each pair. Autograd can differentiate it twice.

        Parameters
        ----------
        W : array of shape (n, p)
        M : array of shape (p, p)

        Returns
        -------
        array of shape (m,)
        """
        return self.graph.compute_squared_distances(autodiff.multiply(self.operator, W), M)

    def group_sum(self, values: Array) -> Array:
        """Return, for each pair, the sum of the values in its group. Twice differentiable.

        Parameters
        ----------
        values : array of shape (m,)

        Returns
        -------
        array of shape (m,)
        """
        groups = self.group_codes
        return autodiff.gather(autodiff.sum_segments(values, groups, groups.max() + 1), groups)

    def group_logsumexp(self, values: Array, where: ArrayLike = None) -> Array:
        """Return, for each pair, log Σ exp(values) over its group. Stable and differentiable.

        Parameters
        ----------
        values : array of shape (m,)
        where : booleans of shape (m,), optional
            Sum over these pairs only. A group that has none gets −1e300, in place of log 0.

        Returns
        -------
        array of shape (m,)
        """
        groups = self.group_codes
        selected = np.arange(len(self))
        if where is not None:
            selected = selected[check_binary("where", where, len(self))]
        values = autodiff.gather(values, selected)
        totals = autodiff.compute_segment_logsumexp(values, groups[selected], groups.max() + 1)
        return autodiff.gather(totals, groups)

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return (
            f"Pairs({self.similar.sum()} similar, {(~self.similar).sum()} dissimilar, "
            f"X: {self.X.shape[0]} x {self.X.shape[1]})"
        )

    @property
    def feature_names(self) -> FeatureNames:
        return self.operator.feature_names

    @cached_property
    def operator(self) -> DataOperator:
        """X, validated. Pairs that drml makes receive it ready, and do not read X again."""
        return self.X if isinstance(self.X, DataOperator) else check_training_data(self.X)

    @cached_property
    def graph(self) -> PairGraph:
        return PairGraph(self.index, self.X.shape[0])

    @cached_property
    def positives(self) -> Array:
        """Indices of the similar pairs with nonzero weight."""
        return np.flatnonzero(self.similar & (self.weight > 0))

    @cached_property
    def negatives(self) -> Array:
        """Indices of the dissimilar pairs with nonzero weight."""
        return np.flatnonzero(~self.similar & (self.weight > 0))

    @cached_property
    def group_codes(self) -> Array:
        """`group` as consecutive integers from 0."""
        return np.unique(self.group, return_inverse=True)[1]

    @cached_property
    def has_mixed_group(self) -> np.bool_:
        """Whether any group has both a positive and a negative."""
        return np.isin(self.group_codes[self.positives], self.group_codes[self.negatives]).any()


def _read_classes(X: Matrix, y: ArrayLike, unlabelled: Any) -> tuple[DataOperator, Array, Array]:
    """Return X as an operator, the indices of the labeled rows, and their class codes."""
    operator = check_training_data(X)
    kind, rows, labels, _ = read_target(y, operator, "auto", unlabelled, infer_from_data=False)
    if kind != "classes":
        raise ValueError(
            f"y must be one column of class labels, but its type is {kind!r}. Pass it to "
            "drml.learn, bin it into classes, or use integers or strings as labels."
        )
    check_classes(labels)
    return operator, rows, labels
