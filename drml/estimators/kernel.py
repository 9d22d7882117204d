"""A nonlinear metric: `drml.learn` on the Nyström features of two Gaussian kernels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_union
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, QuantileTransformer, StandardScaler

from .._utils import Array, ArrayLike, Function, Matrix
from .._utils.operator import DataOperator, check_training_data, make_slices
from .._utils.tables import to_dense
from .._utils.targets import read_target
from .._utils.validation import make_rng
from ..learners import learn
from ..learners.config import MAX_OPTIMIZED_COMPONENTS, VALIDATION_SIZE
from ..learners.preprocessing import find_inliers
from .base import Transformer

LANDMARK_COUNT = 350  # for each kernel; twice as many doubled the time and gained nothing
MAX_TABLE_FEATURES = 60  # up to here, quantiles are added to undo skew
BLOCK_ROWS = 4096  # whose kernel features are in memory at once


@dataclass(repr=False, eq=False)
class KernelDRML(Transformer):
    """A nonlinear metric without hyperparameters.

    It first learns a linear metric on the features and, for a narrow table, their quantiles. It
    then learns a second metric on the Nyström features of two Gaussian kernels: one under the
    linear metric, and one on the scaled features.

    Parameters
    ----------
    n_components, target, unlabelled, random_state
        As in `DRML`. ``n_components`` is 64 by default, and may exceed the number of features.

    Attributes
    ----------
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from drml.estimators import KernelDRML
    >>> X, y = drml.datasets.load_digits()
    >>> KernelDRML().fit(X[:200], y[:200]).transform(X).shape
    (1797, 64)
    """

    n_components: int | None = None
    _: KW_ONLY
    target: Any = "auto"
    unlabelled: Any = "auto"
    random_state: Any = None

    @config_context(transform_output="default")
    def fit(self, X: Matrix, y: Any, groups: ArrayLike = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X, y, groups
            As in `DRML.fit`.

        Returns
        -------
        self
        """
        operator = check_training_data(self._validate_input(X, is_fitting=True))
        seed = int(make_rng(self.random_state or 0).integers(2**31))
        # Both fits must use the target type that the original features imply.
        kind = read_target(y, operator, self.target, self.unlabelled).kind
        target = self.target if kind == "labels" else kind
        fit = partial(
            learn, y=y, target=target, unlabelled=self.unlabelled, groups=groups, seed=seed
        )

        feature_map = _KernelFeatureMap(operator, fit, seed)
        features = np.vstack(
            [block.astype(np.float32) for block in feature_map.iter_blocks(operator.X)]
        )
        p = (
            min(MAX_OPTIMIZED_COMPONENTS, features.shape[1])
            if self.n_components is None
            else self.n_components
        )
        self._metric = fit(features, n_components=p).metric
        self._feature_map = feature_map
        self._set_dimensions(p, operator.shape[1], operator.feature_names)
        return self

    @config_context(transform_output="default")
    def transform(self, X: Matrix) -> Array:
        """Map rows to vectors whose Euclidean distances are those of the metric.

        Parameters
        ----------
        X : array of shape (N, n)

        Returns
        -------
        array of shape (N, p)
        """
        operator = self._validate_input(X)
        operator.check_finite()
        blocks = self._feature_map.iter_blocks(operator.X)
        return np.concatenate(list(map(self._metric.transform, blocks)))


class _KernelFeatureMap:
    """The features of two kernels: one under a linear metric, and one on the scaled features."""

    def __init__(self, operator: DataOperator, fit: Function, seed: int) -> None:
        n_samples, n_features = operator.shape
        is_table = n_features <= MAX_TABLE_FEATURES
        self._is_sparse = sparse.issparse(operator.X) and not is_table
        X = self._convert(operator.X)
        self._expander = make_union("passthrough")
        self._scaler = MaxAbsScaler() if self._is_sparse else MinMaxScaler()
        if is_table:
            quantiles = QuantileTransformer(
                n_quantiles=min(n_samples, VALIDATION_SIZE), random_state=seed
            )
            self._expander = make_union("passthrough", quantiles)
            self._scaler = StandardScaler()
        self._linear_metric = fit(self._expander.fit_transform(X)).metric

        # Outliers must not determine a scale or a bandwidth.
        inliers = find_inliers(operator, np.arange(n_samples), np.zeros(n_samples, int))
        self._scaler.fit(X[inliers])
        self._kernels = []
        for index, Z in enumerate(self._embed(X[inliers])):
            # γ is the inverse of the mean squared distance.
            gamma = 1 / (2 * StandardScaler(with_mean=False).fit(Z).var_.sum())
            count = min(Z.shape[0], LANDMARK_COUNT)
            kernel = Nystroem(gamma=gamma, n_components=count, random_state=seed + index)
            self._kernels.append(kernel.fit(Z))

    def iter_blocks(self, X: Matrix) -> Iterator[Array]:
        for block in make_slices(X.shape[0], BLOCK_ROWS):
            embeddings = self._embed(self._convert(X[block]))
            features = [kernel.transform(Z) for kernel, Z in zip(self._kernels, embeddings)]
            yield np.hstack(features)

    def _convert(self, X: Matrix) -> Matrix:
        return (sparse.csr_array(X) if self._is_sparse else to_dense(X)).astype(float, copy=False)

    def _embed(self, X: Matrix) -> tuple[Array, Matrix]:
        return self._linear_metric.transform(self._expander.transform(X)), self._scaler.transform(X)
