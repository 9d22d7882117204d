"""A learned metric: its linear map and its distances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator
from scipy.spatial.distance import cdist

from .._utils import Array, ArrayLike, Matrix, validation
from .._utils.frozen import Frozen, make_read_only, replace_fields, set_fields
from .._utils.linalg import normalize_rows
from .._utils.operator import DataOperator, as_operator, use_float64
from .._utils.statistics import compute_moments
from ..core import Pairs
from . import factorization, serialization

MAX_FLOAT32_OFFSET = 1e3  # relative to the outputs; a larger one costs float32 half of its digits
CENTER_ULPS = 16  # a row this near to the center has no direction


@dataclass(frozen=True, repr=False, eq=False)
class Metric(Frozen):
    """The distance ‖L(a − b)‖ between rows a and b, where LᵀL = WMWᵀ.

    Parameters
    ----------
    W : array of shape (n, p)
        Orthonormal columns.
    M : array of shape (p, p)
        Symmetric positive definite.
    feature_names : sequence of n strings, optional
        The columns of a table are then matched by name.
    centre : array of shape (n,), optional
        Makes it a cosine metric: a row x maps to L(x − centre), normalized to length 1.

    Attributes
    ----------
    W, M, feature_names, centre
        As above, and read-only.
    variances : array of shape (p,), or None
        The variance of each component on the training rows, if the metric is fitted or `ordered`.
    spreads : array of shape (n,), or None
        The standard deviation of each feature on those rows.

    Examples
    --------
    >>> metric = drml.Metric.from_components([[3, 0], [0, 4]])
    >>> metric.distances([[0, 0]], [[1, 1]])
    array([5.])
    """

    W: ArrayLike
    M: ArrayLike
    feature_names: Any = None
    _: KW_ONLY
    centre: ArrayLike = None
    variances: Any = field(default=None, init=False)
    spreads: Any = field(default=None, init=False)

    def __post_init__(self) -> None:
        W, M = validation.check_point(self.W, self.M)
        set_fields(self, W=W, M=M)
        if self.feature_names is not None:
            set_fields(self, feature_names=tuple(map(str, self.feature_names)))
            if len(self.feature_names) != len(W):
                raise ValueError(
                    f"feature_names must have one entry for each of {len(W)} features."
                )
        if self.centre is not None:
            center = validation.check_vector("centre", self.centre, len(W), "feature")
            set_fields(self, centre=validation.check_finite("centre", center))

    @classmethod
    def from_components(
        cls, L: ArrayLike, feature_names: Sequence[str] | None = None, *, centre: ArrayLike = None
    ) -> Metric:
        """Return the metric ‖L(a − b)‖ of any linear map.

        Parameters
        ----------
        L : array of shape (p, n), with p ≤ n
            If its rank is below p, M gets negligible eigenvalues in place of zeros.
        feature_names, centre
            As in `Metric`.

        Returns
        -------
        Metric
            Its ``components`` are a rotation of L.
        """
        L = validation.check_finite("L", L)
        if L.ndim != 2 or len(L) > L.shape[1] or not L.any():
            raise ValueError(f"L must be nonzero, of shape (p, n) with p ≤ n; got {L.shape}.")
        return cls(*factorization.factorize_map(L), feature_names, centre=centre)

    @classmethod
    def of(cls, start: Any) -> Metric:
        """Return the metric of any valid ``initial_point``.

        Parameters
        ----------
        start : Result, Metric or (W, M)

        Returns
        -------
        Metric
        """
        metric = getattr(start, "metric", start)
        return metric if isinstance(metric, Metric) else cls(*validation.unpack_metric(metric))

    @cached_property
    def components(self) -> Array:
        """L, of shape (p, n), most important row first; the same for every (WR, RᵀMR).

        A fitted metric is `ordered` on its training rows. Any other has orthogonal rows of
        decreasing norm. The largest entry of each row is positive.
        """
        return make_read_only(factorization.compute_orthogonal_map(self.W, self.M))

    @property
    def feature_importances(self) -> Array | None:
        """Each feature's share of the metric, shape (n,); None unless fitted or `ordered`.

        It is proportional to the squared distance that one standard deviation of the feature adds.
        """
        if self.spreads is None:
            return None
        importances = np.sum((self.components * self.spreads) ** 2, axis=0)
        return importances / (importances.sum() or 1)

    def ordered(self, X: Matrix) -> Metric:
        """Return the same metric, with components uncorrelated on X and of decreasing variance.

        Parameters
        ----------
        X : array of shape (N, n)

        Returns
        -------
        Metric
        """
        operator = self._convert(X)
        L = vars(self).get("components")  # any factor is valid, and this one may be cached
        L = (self.W @ np.linalg.cholesky(self.M)).T if L is None else L
        Z = self._embed(operator, L)
        spreads = None if isinstance(operator.X, LinearOperator) else compute_moments(operator)[1]
        L, variances = factorization.decorrelate_map(L, Z, spreads)
        return replace_fields(self, components=L, variances=variances, spreads=spreads)

    def truncated(self, n_components: int) -> Metric:
        """Return the metric of the first components.

        Parameters
        ----------
        n_components : int
            From 1 to p; at least 2 for a cosine metric, which in one dimension is only a sign.

        Returns
        -------
        Metric
        """
        minimum = 1 if self.centre is None else 2
        count = validation.check_integer("n_components", n_components, minimum, len(self.M))
        L = self.components[:count].copy("F")
        W, M = factorization.factorize_map(L)
        variances = None if self.variances is None else self.variances[:count]
        return replace_fields(self, W=W, M=M, components=L, variances=variances)

    def rotated(self) -> Metric:
        """Return the same metric, with equal variance in all components.

        Sign bits and product quantizers require that. The order of importance is lost, so truncate
        first. A metric that is not `ordered` assumes uncorrelated features of equal variance.

        Returns
        -------
        Metric
        """
        L, variances = self.components, self.variances
        if variances is None:
            return replace_fields(self, components=factorization.equalize_variances(L, L @ L.T))
        if np.ptp(variances) == 0:  # already rotated
            return self
        L = factorization.equalize_variances(L, np.diag(variances))
        return replace_fields(self, components=L, variances=np.full(len(L), variances.mean()))

    def transform(self, X: Matrix) -> Array:
        """Map rows to vectors whose Euclidean distances are those of the metric.

        The result is ``X @ components.T``, not centered. With a ``centre``, it is
        ``(X - centre) @ components.T`` with each row normalized to length 1.

        Parameters
        ----------
        X : array of shape (N, n), of any type that `Pairs` accepts

        Returns
        -------
        NumPy array of shape (N, p)
            float32 for float32 data, unless the rows are so far from the origin that float32 would
            round their differences away. Otherwise float64.
        """
        operator = self._convert(X)
        Z = self._embed(operator, self.components)
        if self.centre is not None or not operator.offset.any():
            return Z
        offset = self.components @ operator.offset
        is_large = abs(offset).max() > MAX_FLOAT32_OFFSET * abs(Z).max()
        return Z + (offset if is_large else offset.astype(Z.dtype))

    def transform_queries(self, queries: Matrix) -> Array:
        """Return vectors that search the untransformed documents by inner product.

        They rank the documents as the metric does, except for each document's norm under L.

        Parameters
        ----------
        queries : array of shape (Q, n)

        Returns
        -------
        NumPy array of shape (Q, n)
            Rows of length 1, with the features in the metric's order.

        Raises
        ------
        ValueError
            For a linear metric.
        """
        if self.centre is None:
            raise ValueError(
                "transform_queries requires a cosine metric, from learn_matches or cosine=True. "
                "For a linear metric, transform the documents too."
            )
        Z = self.transform(queries)
        return normalize_rows(Z @ self.components).astype(Z.dtype)

    @use_float64()  # a single float32 row does not show that it is far from the origin
    def distances(self, A: Matrix, B: Matrix) -> Array:
        """Return the distance from row i of A to row i of B.

        Parameters
        ----------
        A, B : arrays of shape (m, n)

        Returns
        -------
        array of shape (m,)
        """
        A, B = map(self.transform, (A, B))
        if len(A) != len(B):
            raise ValueError(
                f"A and B must have the same number of rows, got {len(A)} and {len(B)}. "
                "pairwise_distances compares every row with every row."
            )
        return np.linalg.norm(A - B, axis=1)

    def within(self, pairs: Pairs) -> Array:
        """Return the distance within each pair.

        Parameters
        ----------
        pairs : Pairs

        Returns
        -------
        array of shape (m,)
        """
        operator = self._convert(validation.check_instance("pairs", pairs, Pairs).operator)
        return np.sqrt(pairs.graph.compute_products(self._embed(operator, self.components)))

    @use_float64()
    def pairwise_distances(self, A: Matrix, B: Matrix = None) -> Array:
        """Return the distance from each row of A to each row of B.

        Parameters
        ----------
        A : array of shape (a, n)
        B : array of shape (b, n), optional
            By default A.

        Returns
        -------
        array of shape (a, b)
        """
        Z = self.transform(A)
        return cdist(Z, Z if B is None else self.transform(B))

    def save(self, path: serialization.PathLike) -> None:
        """Write a .npz file, atomically.

        Parameters
        ----------
        path : str or path
            Used exactly: no suffix is added.

        Raises
        ------
        OSError
            If ``path`` exists and is write-protected or not a regular file.
        """
        serialization.write_metric(path, self)

    @classmethod
    def load(cls, path: serialization.PathLike) -> Metric:
        """Read a file that `save` wrote, in this or any earlier version of drml.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        Metric

        Raises
        ------
        ValueError
            If the file is damaged, is not a metric, or is from a newer drml.
        """
        entries = serialization.read_entries(path)
        try:
            names = entries.pop("feature_names", None)
            metric = cls(entries.pop("W"), entries.pop("M"), names)
            for name, array in entries.items():
                set_fields(metric, **{name: validation.check_finite(name, array)})
            difference = factorization.measure_inconsistency(metric.W, metric.M, metric.components)
            if not difference < 10 * validation.STORAGE_TOL:
                raise ValueError("its components are inconsistent with its W and M.")
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        return metric

    def __repr__(self) -> str:
        kind = "" if self.centre is None else ", cosine"
        return f"Metric(n_features={len(self.W)}, n_components={len(self.M)}{kind})"

    def _convert(self, X: Matrix) -> DataOperator:
        operator = as_operator(X, "X", self.feature_names)
        if operator.shape[1] != len(self.W):
            raise ValueError(
                f"X has {operator.shape[1]} features, but the metric has {len(self.W)}."
            )
        return operator

    def _embed(self, operator: DataOperator, L: Array) -> Array:
        """Like `transform` with the map L, but a linear metric omits the operator's offset."""
        with np.errstate(invalid="ignore", over="ignore"):
            Z = operator.matmat(L.T)
        if not np.isfinite(Z).all():
            operator.check_finite()
            raise ValueError(f"The result overflows {Z.dtype}: X is not in the metric's units.")
        if self.centre is not None:
            offset = L @ (operator.offset - self.centre)
            Z += offset.astype(Z.dtype)
            norms = np.sqrt(np.einsum("ij,ij->i", Z, Z, dtype=float))
            norms[norms <= CENTER_ULPS * np.finfo(Z.dtype).eps * np.linalg.norm(offset)] = np.inf
            Z *= (1 / norms[:, None]).astype(Z.dtype)
        return Z
