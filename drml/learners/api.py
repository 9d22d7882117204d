"""The three learners. Each validates its input and passes a `Supervision` to `fit_metric`."""

from __future__ import annotations

from typing import Any

from pymanopt.optimizers.optimizer import Optimizer

from .._utils import ArrayLike, Function, Matrix, Seed
from .._utils.operator import as_operator, check_training_data
from .._utils.targets import TargetType, encode_groups, read_target
from .._utils.validation import check_instance, check_matches, make_rng
from ..core import Pairs
from ..optimize import Result, StoppingCriteria
from .config import Options
from .fitting import fit_metric
from .pair_supervision import MatchSupervision, PairSupervision
from .supervision import ClassSupervision, ContinuousSupervision, MultilabelSupervision

SUPERVISION_TYPES = {
    "classes": ClassSupervision,
    "continuous": ContinuousSupervision,
    "labels": MultilabelSupervision,
}


def learn(
    X: Matrix,
    y: Any,
    n_components: int | None = None,
    *,
    target: TargetType = "auto",
    unlabelled: Any = "auto",
    groups: ArrayLike = None,
    cosine: bool = False,
    optimizer: Optimizer | None = None,
    loss: Function | None = None,
    regularizer: Function | None = None,
    penalty: Function | None = None,
    initial_point: Any = None,
    tol: float | None = None,
    max_iterations: int | None = None,
    max_time: float | None = None,
    callback: Function | None = None,
    progress: bool = False,
    seed: Seed = 0,
) -> Result:
    """Learn a metric under which the nearest neighbors of a row have similar targets.

    Parameters
    ----------
    X : array of shape (N, n)
        Dense, sparse, memory-mapped or Dask, or a table; in any units.
    y : array of shape (N,) or (N, t), or N collections of labels
        One or more columns of class labels of any type, or of numbers, dates or durations; or
        label sets, as a dense or sparse indicator matrix or as a list of labels for each row.
        Rows of X and y are paired by position.
    n_components : int, optional
        By default the number of non-constant features, up to 256; for a cosine metric, n.
    target : {"auto", "classes", "continuous", "labels"}
        The type of y. With "auto", integers are class labels if adjacent values have clearly
        different mean rows in X, and otherwise a quantity. See docs/guide.md.
    unlabelled : value, list of values, None or "auto"
        The marker of rows to ignore: ``np.nan`` for any missing value, and ``[]`` for an empty
        label set. "auto" means −1, if there are at least three other classes.
    groups : array of shape (N,), optional
        The subject of each row, for repeated measurements. Rows of one group are never paired with
        each other, and share a validation fold.
    cosine : bool
        Learn a cosine metric, which centers, projects and normalizes each row. It suits
        embeddings. An ``initial_point`` that is a cosine metric always gives one.
    optimizer : pymanopt optimizer, optional
        Runs as configured in each round. By default a few steps of conjugate gradients.
    loss : callable, optional
        ``loss(d, pairs)``, where the pairs hold row indices of X. By default `Comparison`.
    regularizer : callable, optional
        ``regularizer(M)``, by default `Burg`. It receives M in scaled and whitened coordinates,
        where the fit starts near M = I.
    penalty : callable, optional
        ``penalty(L)``, added to the cost. L has shape (p, n), and is in the units of X.
    initial_point : Result, Metric or (W, M), optional
        The metric to continue from. The rows may be new.
    tol : float, optional
        As in `solve`, within each round.
    max_iterations : int, optional
        Maximum number of steps over all rounds.
    max_time : float, optional
        Seconds from the call. The preparation of the first round always completes.
    callback : callable, optional
        ``callback((W, M), cost)`` is called after each step, with the point in the units of X. The
        fit stops if it returns true.
    progress : bool
        Show a progress bar with the cost. Requires the extra ``progress``.
    seed : int or numpy.random.Generator
        For the validation folds and the anchors.

    Returns
    -------
    Result
        Its metric applies to X as given, and its ``settings`` show what was selected.

    Raises
    ------
    Interrupted
        On Ctrl-C, with the best result so far.

    Examples
    --------
    >>> X, y = drml.datasets.load_digits()
    >>> drml.learn(X, y, n_components=10).metric.transform(X).shape
    (1797, 10)
    """
    criteria = StoppingCriteria(tol, max_iterations, max_time, callback)
    options = Options(
        n_components,
        cosine,
        optimizer,
        loss,
        regularizer,
        penalty,
        initial_point,
        criteria,
        progress,
    )
    operator = check_training_data(X)
    if groups is not None:
        groups = encode_groups("groups", groups, operator.shape[0], "row")
    encoded = read_target(y, operator, target, unlabelled)
    supervision = SUPERVISION_TYPES[encoded.kind](operator, encoded, groups, make_rng(seed))
    return fit_metric(supervision, options)


def learn_pairs(
    pairs: Pairs,
    n_components: int | None = None,
    *,
    cosine: bool = False,
    optimizer: Optimizer | None = None,
    loss: Function | None = None,
    regularizer: Function | None = None,
    penalty: Function | None = None,
    initial_point: Any = None,
    tol: float | None = None,
    max_iterations: int | None = None,
    max_time: float | None = None,
    callback: Function | None = None,
    progress: bool = False,
    seed: Seed = 0,
) -> Result:
    """Learn a metric under which similar pairs are nearer than dissimilar ones.

    Parameters
    ----------
    pairs : Pairs
        Rows that are in no pair are ignored. If dissimilar pairs are few or absent, more are
        sampled across the connected components of the similar pairs.
    n_components : int, optional
        As in `learn`.
    cosine : bool
        As in `learn`.
    optimizer : pymanopt optimizer, optional
        Runs as configured. By default up to 30 steps of conjugate gradients, with ``tol=0.01``.
    loss : callable, optional
        By default `Logistic`, or `Comparison` for comparisons. Any loss gets the pairs exactly
        as given, unless none of them is dissimilar.
    regularizer, penalty, initial_point, tol, max_iterations, max_time, callback, progress, seed
        As in `learn`.

    Returns
    -------
    Result
        Its metric applies to X as given, and its ``settings`` show what was selected.

    Raises
    ------
    Interrupted
        On Ctrl-C, with the best result so far.

    Examples
    --------
    >>> X, y = drml.datasets.load_digits()
    >>> drml.learn_pairs(drml.Pairs.sample(X, y, 2000), n_components=10).metric
    Metric(n_features=64, n_components=10)
    """
    criteria = StoppingCriteria(tol, max_iterations, max_time, callback)
    options = Options(
        n_components,
        cosine,
        optimizer,
        loss,
        regularizer,
        penalty,
        initial_point,
        criteria,
        progress,
    )
    supervision = PairSupervision(check_instance("pairs", pairs, Pairs), make_rng(seed))
    return fit_metric(supervision, options)


def learn_matches(
    queries: Matrix,
    documents: Matrix,
    matches: ArrayLike = None,
    n_components: int | None = None,
    *,
    optimizer: Optimizer | None = None,
    loss: Function | None = None,
    regularizer: Function | None = None,
    penalty: Function | None = None,
    initial_point: Any = None,
    tol: float | None = None,
    max_iterations: int | None = None,
    max_time: float | None = None,
    callback: Function | None = None,
    progress: bool = False,
    seed: Seed = 0,
) -> Result:
    """Learn a metric under which a query's nearest documents are its matches.

    Parameters
    ----------
    queries : array of shape (Q, n)
    documents : array of shape (D, n)
        Only the matched documents are read.
    matches : array of shape (m, 2), optional
        Row indices (query, document), many to many. By default query i matches document i.
    n_components : int, optional
        By default n, up to 4,096; fewer for wider data.
    loss : callable, optional
        By default `Comparison`. Its d is 1 − cosine over a temperature, to first order. In its
        pairs, query i is row i and document j is row Q + j.
    optimizer, regularizer, penalty, initial_point, tol, max_iterations, max_time, callback, \
progress, seed
        As in `learn`.

    Returns
    -------
    Result
        Its metric centers, projects and normalizes each row, so that Euclidean distance, cosine
        and inner product give the same ranking.

    Raises
    ------
    Interrupted
        On Ctrl-C, with the best result so far.

    Examples
    --------
    >>> documents, noise = np.random.default_rng(0).normal(size=(2, 200, 16))
    >>> drml.learn_matches(documents + noise, documents, n_components=8).metric
    Metric(n_features=16, n_components=8, cosine)
    """
    criteria = StoppingCriteria(tol, max_iterations, max_time, callback)
    options = Options(
        n_components, True, optimizer, loss, regularizer, penalty, initial_point, criteria, progress
    )
    queries = as_operator(queries, "queries")
    documents = as_operator(documents, "documents", queries.feature_names)
    matches = check_matches(matches, queries, documents)
    return fit_metric(MatchSupervision(queries, documents, matches, make_rng(seed)), options)
