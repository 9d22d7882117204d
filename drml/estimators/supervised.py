"""The estimator that learns from a target for each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from sklearn.utils import Tags

from .._utils import Array, ArrayLike, Matrix
from ..learners import learn
from ..optimize import Interrupted
from .base import MetricEstimator


@dataclass(repr=False, eq=False, kw_only=True)
class DRML(MetricEstimator):
    """`drml.learn` as a transformer, in place of NCA, MLKR or metric-learn's supervised learners.

    Parameters
    ----------
    n_components, target, unlabelled, cosine, loss, regularizer, penalty, optimizer, \
initial_point, tol, max_time, callback, progress
        As in `drml.learn`.
    warm_start : bool
        Continue from the previous fit.
    max_iter : int, optional
        Maximum number of solver steps over all rounds.
    random_state : int or RandomState, optional
        None is a fixed seed, so that fits are reproducible.

    Attributes
    ----------
    components_ : array of shape (p, n)
        Uncorrelated on the training rows, in order of decreasing variance.
    feature_importances_ : array of shape (n,)
        Each feature's share of the metric, independent of units. They sum to 1.
    metric_ : drml.Metric
    result_ : drml.Result
    n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from drml.estimators import DRML
    >>> X, y = drml.datasets.load_digits()
    >>> DRML(n_components=10).fit_transform(X, y).shape
    (1797, 10)
    """

    target: Any = "auto"
    unlabelled: Any = "auto"

    def fit(self, X: Matrix, y: Any, groups: ArrayLike = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array of shape (N, n)
        y : array of shape (N,) or (N, t), or N collections of labels
            Classes, continuous targets or label sets, as in `drml.learn`.
        groups : array of shape (N,), optional
            As in `drml.learn`. With metadata routing, call ``set_fit_request(groups=True)``.

        Returns
        -------
        self
        """
        operator = self._validate_input(X, is_fitting=True)
        options = self._get_options()
        try:
            result = learn(
                operator,
                y,
                target=self.target,
                unlabelled=self.unlabelled,
                groups=groups,
                **options,
            )
        except Interrupted as interrupt:
            self._set_fitted_attributes(interrupt.result)
            raise
        self._set_fitted_attributes(result)
        return self

    def transform(self, X: Matrix) -> Array:
        """Apply `drml.Metric.transform`: ``X @ components_.T``, unless the metric is a cosine.

        Parameters
        ----------
        X : array of shape (N, n)

        Returns
        -------
        array of shape (N, p)
        """
        operator = self._validate_input(X)
        return self.metric_.transform(operator)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
