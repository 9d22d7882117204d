"""The estimator that learns from similar and dissimilar pairs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.utils.validation import check_is_fitted

from .._utils import Array, ArrayLike, Matrix
from .._utils.duplicates import find_originals, hash_rows
from .._utils.operator import as_operator
from .._utils.tables import to_numpy
from .._utils.validation import check_binary, check_indices, check_positive, check_weights, make_rng
from ..core import Pairs
from ..learners import learn_pairs
from ..learners.config import PAIR_LOSS
from ..optimize import Interrupted, Result
from .base import MetricEstimator
from .calibration import (
    CalibrationConfig,
    DistanceSample,
    TooFewPairsError,
    compute_threshold,
    find_threshold,
    split_pairs,
)


@dataclass(repr=False, eq=False, kw_only=True)
class PairDRML(ClassifierMixin, MetricEstimator):
    """`drml.learn_pairs` as a classifier of pairs, in place of metric-learn's pair learners.

    Parameters
    ----------
    preprocessor : array of shape (N, n), or callable, optional
        The rows, or a function from an array of keys, such as file names or IDs, to their rows.
        Pairs may then be row indices or keys of shape (m, 2), as well as rows of shape (m, 2, n).
    n_components, cosine, loss, regularizer, penalty, optimizer, initial_point, warm_start, \
max_iter, tol, max_time, callback, progress, random_state
        As in `DRML`.

    Attributes
    ----------
    threshold_ : float
        The largest distance at which `predict` accepts a pair as similar.
    classes_ : array of shape (2,)
        The labels of dissimilar and similar, as `fit` saw them: ±1, 0/1 or booleans.
    components_, feature_importances_, metric_, result_, n_iter_, n_features_in_
        As in `DRML`.

    Examples
    --------
    >>> from drml.estimators import PairDRML
    >>> X, y = drml.datasets.load_digits()
    >>> pairs = drml.Pairs.sample(X, y, 2000)
    >>> model = PairDRML(preprocessor=X).fit(pairs.index, pairs.similar)
    >>> model.predict([[0, 10], [0, 1]])  # two zeros; a zero and a one
    array([ True, False])
    """

    preprocessor: Any = None

    _default_loss = PAIR_LOSS

    def fit(
        self,
        pairs: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        calibration_params: dict[str, Any] | None = None,
    ) -> Self:
        """Learn the metric, and calibrate ``threshold_`` on identities that are held out.

        With a ``min_rate``, the metric is learned without those identities, so that the rate is
        measured with the metric that is returned.

        Parameters
        ----------
        pairs : array of shape (m, 2, n), or (m, 2) with a preprocessor
        y : array of shape (m,)
            ±1, 0/1 or booleans; 1 is similar.
        sample_weight : array of shape (m,), optional
            Multiplies the default weights.
        calibration_params : dict, optional
            ``strategy``, ``min_rate``, ``beta`` and ``prevalence``, as in `calibrate_threshold`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If too few pairs can be held out to estimate the rate. The metric is then fitted on all
            pairs, so that `calibrate_threshold` can follow.
        """
        if isinstance(sample_weight, dict):
            raise TypeError("The third argument is sample_weight: pass calibration_params by name.")
        config = CalibrationConfig(**(calibration_params or {}))
        given = self._make_pairs(pairs, y, sample_weight)
        rng = make_rng(self.random_state or 0)
        split = split_pairs(given, config, rng)
        options = self._get_options()
        if self.max_time and not config.has_rate_constraint:  # calibration runs a second fit
            options["max_time"] /= 2

        result = None
        try:
            result = learn_pairs(split[0] if config.has_rate_constraint else given, **options)
            threshold = compute_threshold(result.metric, given, split, config, options, rng)
        except TooFewPairsError:
            self._set_classifier(learn_pairs(given, **options), y, None)
            raise
        except KeyboardInterrupt as interrupt:
            if (result := result or getattr(interrupt, "result", None)) is None:
                raise
            self._set_classifier(result, y, None)
            if not config.has_rate_constraint:  # calibrate on the training pairs
                self.threshold_ = compute_threshold(
                    result.metric, given, (given, given), config, {}, rng
                )
            raise Interrupted(result) from None
        self._set_classifier(result, y, threshold)
        return self

    def _set_classifier(self, result: Result, y: ArrayLike, threshold: float | None) -> None:
        self._set_fitted_attributes(result)
        labels = np.ravel(to_numpy(y).tolist())
        is_signed = labels.dtype != bool and (abs(labels) == 1).all()
        self.classes_ = np.array([-1 if is_signed else 0, 1], labels.dtype)
        self.__dict__.pop("threshold_", None)  # it belongs to the previous metric
        if threshold is not None:
            self.threshold_ = threshold

    def _make_pairs(self, pairs: ArrayLike, y: ArrayLike, sample_weight: ArrayLike) -> Pairs:
        X, index = self._resolve_pairs(pairs, is_fitting=True)
        given = Pairs(X, index, check_binary("y", y, len(index)))
        if sample_weight is None:
            return given
        weight = given.weight * check_weights("sample_weight", sample_weight, len(index))
        return Pairs(given.operator, index, given.similar, weight)

    def _resolve_pairs(self, pairs: ArrayLike, is_fitting: bool = False) -> tuple[Matrix, Array]:
        keys = _convert_keys(pairs)
        source = self.preprocessor
        if source is None or keys.ndim != 2:
            X, index = super()._resolve_pairs(keys)
            if not is_fitting:
                return X, index
            # Merge equal rows, so that the pairs that share a row are connected.
            operator = as_operator(X, "pairs")
            rows, index = _compact_keys(find_originals(operator, hash_rows(operator))[index])
            return operator.X[rows], index
        if keys.shape[1] != 2:
            raise ValueError(f"pairs must have shape (m, 2) or (m, 2, n), got {keys.shape}.")
        if callable(source):
            keys, index = _compact_keys(keys)
            return source(keys), index
        n_samples = source.shape[0] if hasattr(source, "shape") else len(source)
        index = check_indices("pairs", keys, n_samples)
        if is_fitting or index.size > n_samples / 2:
            return source, index
        rows, index = _compact_keys(index)
        return as_operator(source, "X", self._feature_names).select(rows), index

    def transform(self, X: Matrix) -> Array:
        """Apply `drml.Metric.transform`: ``X @ components_.T``, unless the metric is a cosine.

        Parameters
        ----------
        X : array of shape (N, n), or (N,) with a preprocessor

        Returns
        -------
        array of shape (N, p)
        """
        check_is_fitted(self)
        source = self.preprocessor
        if source is None or np.ndim(X) != 1 or np.ndim((keys := _convert_keys(X))[0]):
            return self.metric_.transform(X)
        row_dtypes = map(str, np.ravel(getattr(source, "dtypes", getattr(source, "dtype", float))))
        has_row_dtype = keys.dtype.kind == "f" or str(keys.dtype) in row_dtypes
        if has_row_dtype and len(keys) == self.n_features_in_:
            raise ValueError(
                f"X may be one row of {len(keys)} features, or {len(keys)} row indices. Use "
                "reshape(1, -1) for a single row, or pass the rows themselves."
            )
        rows, index = self._resolve_pairs(np.column_stack([keys, keys]))
        return self.metric_.transform(rows)[index[:, 0]]

    def decision_function(self, pairs: ArrayLike) -> Array:
        """Return ``threshold_`` minus the distance, which is non-negative for an accepted pair.

        Parameters
        ----------
        pairs : array of shape (m, 2, n), or (m, 2) with a preprocessor

        Returns
        -------
        array of shape (m,)
        """
        distances = self.pair_distance(pairs)
        if not hasattr(self, "threshold_"):
            raise NotFittedError("threshold_ is not set. Call calibrate_threshold first.")
        return self.threshold_ - distances.astype(float)

    def predict(self, pairs: ArrayLike) -> Array:
        """Accept a pair as similar if its distance is at most ``threshold_``.

        Parameters
        ----------
        pairs : array of shape (m, 2, n), or (m, 2) with a preprocessor

        Returns
        -------
        array of shape (m,), in the labels of ``classes_``
        """
        accepted = self.decision_function(pairs) >= 0
        return self.classes_[accepted.astype(int)]

    def score(self, pairs: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """Return the area under the ROC curve.

        Parameters
        ----------
        pairs, y, sample_weight
            As in `fit`.

        Returns
        -------
        float, from 0 to 1
        """
        scores = self.pair_score(pairs)
        similar = check_binary("y", y, len(scores))
        return float(roc_auc_score(similar, scores, sample_weight=sample_weight))

    def set_threshold(self, threshold: float) -> Self:
        """Set ``threshold_``.

        Parameters
        ----------
        threshold : float
            A distance, not squared.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.threshold_ = check_positive("threshold", threshold, allow_zero=True)
        return self

    def calibrate_threshold(
        self,
        pairs_valid: ArrayLike,
        y_valid: ArrayLike,
        strategy: str = "accuracy",
        min_rate: float | None = None,
        beta: float = 1.0,
        prevalence: float | None = None,
    ) -> Self:
        """Set ``threshold_`` from pairs that `fit` has not seen.

        Parameters
        ----------
        pairs_valid, y_valid
            As in `fit`.
        strategy : {"accuracy", "f_beta", "max_tpr", "max_tnr"}
            The objective. "max_tpr" keeps the true negative rate at ``min_rate`` or more, so
            ``min_rate=0.99`` is a false-accept rate of 1%. "max_tnr" does the reverse.
        min_rate : float, optional
        beta : float
            The weight of recall in "f_beta".
        prevalence : float, optional
            The fraction of similar pairs among the inputs of `predict`, for "accuracy" and
            "f_beta". By default it is their fraction of ``pairs_valid``.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If there are too few pairs to estimate the rate.
        """
        config = CalibrationConfig(strategy, min_rate, beta, prevalence)
        distances = self.pair_distance(pairs_valid)
        similar = check_binary("y_valid", y_valid, len(distances))
        sample = DistanceSample(distances, similar, np.ones(len(similar)))
        self.threshold_ = find_threshold(sample, np.bincount(similar), config)
        return self


def _convert_keys(keys: ArrayLike) -> Array:
    array = to_numpy(keys)
    # NumPy rounds a list of integers to float64 if it mixes the ranges of int64 and uint64.
    is_rounded = isinstance(keys, list) and array.ndim < 3 and array.dtype == float
    return np.array(keys, object) if is_rounded and abs(array).max(initial=0) > 2**53 else array


def _compact_keys(keys: Array) -> tuple[Array, Array]:
    """Return the distinct keys, and the index of each key among them, shape (m, 2)."""
    distinct, index = np.unique(keys, return_inverse=True)
    return distinct, index.reshape(-1, 2)
