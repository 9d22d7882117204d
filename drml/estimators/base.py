"""What the estimators share: input validation, parameters, and metric-learn's methods."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from .._utils import Array, ArrayLike, FeatureNames, Function, Matrix
from .._utils.operator import DataOperator, as_operator
from .._utils.tables import to_dense, to_numpy
from ..core import Burg
from ..learners.config import NEIGHBOR_LOSS
from ..metric import Metric
from ..optimize import Result

TERM_NAMES = ("loss", "regularizer", "penalty")


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    def get_feature_names_out(self, input_features: ArrayLike = None) -> Array:
        """Return the names of the components.

        Parameters
        ----------
        input_features : array of strings, optional
            Ignored, since one column of vectors can hold many features.

        Returns
        -------
        array of shape (p,)
        """
        return super().get_feature_names_out()

    def _validate_input(self, X: Matrix, is_fitting: bool = False) -> DataOperator:
        """Apply scikit-learn's checks, and reorder named columns to those seen in `fit`."""
        if not is_fitting:
            check_is_fitted(self)
        # check_array would gather a Dask array, and accepts fewer kinds of table and of number.
        is_plain = type(X) is np.ndarray and X.dtype.kind != "V"
        if sparse.issparse(X) or (is_plain and not any(map(np.ndim, X.flat[:1]))):
            X = check_array(
                X, accept_sparse=True, ensure_all_finite=False, ensure_min_samples=1 + is_fitting
            )
        if is_fitting:
            return as_operator(X)
        operator = as_operator(X, "X", self._feature_names)
        if operator.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {operator.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return operator

    def _set_dimensions(self, n_components: int, n_features: int, names: FeatureNames) -> None:
        self._n_features_out = n_components
        self.n_features_in_ = n_features
        self._feature_names = names
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags


@dataclass(repr=False, eq=False)  # generates the signature that scikit-learn reads
class MetricEstimator(Transformer):
    n_components: int | None = None
    _: KW_ONLY
    cosine: bool = False
    loss: Any = None
    regularizer: Any = None
    penalty: Any = None
    optimizer: Any = None
    initial_point: Any = None
    warm_start: bool = False
    max_iter: int | None = None
    tol: float | None = None
    max_time: float | None = None
    callback: Any = None
    progress: bool = False
    random_state: Any = None

    _default_loss: ClassVar[Any] = NEIGHBOR_LOSS

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, as in scikit-learn.

        Parameters
        ----------
        deep : bool
            Include the fields of the loss, the regularizer and the penalty, if those are
            dataclasses: ``loss__margin``, ``regularizer__weight`` and so on.

        Returns
        -------
        dict
        """
        params = super().get_params(deep)
        for name in TERM_NAMES if deep else ():
            term = getattr(self, name)
            params |= {f"{name}__{field}": getattr(term, field) for field in _get_field_names(term)}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn.

        Parameters
        ----------
        **params
            Any that `get_params` returns. A name such as ``loss__margin`` replaces the loss, or the
            default loss if none was given, with a modified copy.

        Returns
        -------
        self
        """
        for name, default in zip(TERM_NAMES, (self._default_loss, Burg(), None)):
            keys = [key for key in params if key.startswith(f"{name}__")]
            term: Any = params.get(name, getattr(self, name))
            term = default if term is None else term
            if keys and (field_names := _get_field_names(term)):
                changes = {key.removeprefix(f"{name}__"): params.pop(key) for key in keys}
                if unknown := sorted(changes.keys() - field_names):
                    raise ValueError(f"Invalid parameters {unknown} for {term}; use {field_names}.")
                params[name] = replace(term, **changes)
        return super().set_params(**params)

    def _get_options(self) -> dict[str, Any]:
        """Return the parameters as keyword arguments of the learners."""
        options = {field.name: getattr(self, field.name) for field in fields(MetricEstimator)}
        if options.pop("warm_start") and hasattr(self, "metric_"):
            options["initial_point"] = self.metric_
        options["optimizer"] = deepcopy(self.optimizer)  # a run modifies it
        options["max_iterations"] = options.pop("max_iter")
        options["seed"] = options.pop("random_state") or 0
        return options

    def _set_fitted_attributes(self, result: Result) -> None:
        """Nothing is set before this call, so a failed fit leaves the previous model intact."""
        self.result_ = result
        self.n_iter_ = result.iterations
        self.metric_: Metric = result.metric
        self.components_ = result.metric.components
        self.feature_importances_ = result.metric.feature_importances
        self._set_dimensions(*self.components_.shape, result.metric.feature_names)  # type: ignore[call-arg]

    def _resolve_pairs(self, pairs: ArrayLike) -> tuple[Matrix, Array]:
        """Return rows, and the indices of the pairs among them, shape (m, 2)."""
        points = to_numpy(pairs)
        if points.ndim != 3 or points.shape[1] != 2:
            raise ValueError(
                f"pairs must have shape (m, 2, n), got {type(pairs).__name__} of shape "
                f"{points.shape}. For row indices of shape (m, 2), use PairDRML(preprocessor=X). "
                "For a drml.Pairs, use PairDRML(preprocessor=pairs.X) with pairs.index and "
                "pairs.similar."
            )
        return points.reshape(-1, points.shape[2]), np.arange(2 * len(points)).reshape(-1, 2)

    def pair_distance(self, pairs: ArrayLike) -> Array:
        """Return the distance, not squared, within each pair.

        Parameters
        ----------
        pairs : array of shape (m, 2, n), or (m, 2) with a preprocessor

        Returns
        -------
        array of shape (m,)
        """
        check_is_fitted(self)
        X, index = self._resolve_pairs(pairs)
        Z = self.metric_.transform(X)
        return np.linalg.norm(Z[index[:, 0]] - Z[index[:, 1]], axis=1)

    def pair_score(self, pairs: ArrayLike) -> Array:
        """Return minus `pair_distance`, so that a higher score means more similar.

        Parameters
        ----------
        pairs : array of shape (m, 2, n), or (m, 2) with a preprocessor

        Returns
        -------
        array of shape (m,)
        """
        return -self.pair_distance(pairs)

    def get_mahalanobis_matrix(self) -> Array:
        """Return LᵀL, for L = ``components_``.

        Returns
        -------
        array of shape (n, n)
        """
        check_is_fitted(self)
        return self.components_.T @ self.components_

    def get_metric(self) -> Function:
        """Return the distance as a picklable function, for ``metric=`` arguments.

        Returns
        -------
        callable
            ``f(u, v, squared=False)``, for dense, sparse or labeled rows u and v of n features.
        """
        check_is_fitted(self)
        return partial(_compute_distance, self.metric_)


def _get_field_names(term: Any) -> list[str]:
    has_fields = (
        is_dataclass(term) and not isinstance(term, type) and not hasattr(term, "get_params")
    )
    return [field.name for field in fields(term)] if has_fields else []


def _compute_distance(metric: Metric, u: Matrix, v: Matrix, squared: bool = False) -> float:
    rows = np.array([_convert_row(row, metric.feature_names) for row in (u, v)], float)
    if metric.centre is None:  # neighbor searches call this for every pair, so skip validation
        difference = metric.components @ (rows[0] - rows[1])
    else:
        difference = np.subtract(*metric.transform(rows))
    return float(difference @ difference) ** (1 if squared else 0.5)


def _convert_row(row: Matrix, feature_names: FeatureNames) -> Array:
    if hasattr(type(row), "iloc") and row.ndim == 1:  # the index of a Series names the features
        row = row.to_frame().T
    if hasattr(type(row), "columns"):
        row = as_operator(row, "row", feature_names).X
    return np.ravel(to_dense(row))
