"""X as a linear operator, read in blocks of rows wherever it is stored."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from . import Array, FeatureNames, Function, Matrix
from .linalg import make_sketch_matrix
from .tables import convert_matrix, find_column_order, is_dask, to_csr, to_dense

BLOCK_SIZE = 2**17  # entries; a converted block stays in the cache until it is multiplied
MIN_BLOCK_ROWS = 128  # BLAS is slow on fewer
MAX_GRAPH_BYTES = 2**20  # Dask warns about task graphs that embed ten times as much
OFFSET_SAMPLE_COUNT = 15
MAX_FEATURE_RANGE = {4: 1e25, 8: 1e135}  # by itemsize; M must hold the inverse square

FORCE_FLOAT64 = ContextVar("force_float64", default=False)


@contextmanager
def use_float64() -> Iterator[None]:
    """Run this thread's products in float64, whatever the dtype of X."""
    token = FORCE_FLOAT64.set(True)
    try:
        yield
    finally:
        FORCE_FLOAT64.reset(token)


class DataOperator(LinearOperator):
    """X[rows][:, columns] − offset as a linear operator, with no copy of X.

    Distances depend only on differences of rows, so the offset is arbitrary. It is zero, except in
    columns so far from zero that a product would round their differences away. Its dtype is that
    of the products.
    """

    def __init__(
        self,
        X: Matrix,
        offset: Array | None = None,
        feature_names: FeatureNames = None,
        name: str = "X",
        rows: Array | None = None,
        columns: Array | None = None,
    ) -> None:
        self.X = X
        self.offset = np.zeros(X.shape[1], _get_float_dtype(X)) if offset is None else offset
        self.feature_names = feature_names
        self.name = name
        self.principal_axes: dict[int, Any] = {}  # cache of `compute_principal_axes`
        self._rows = rows
        self._columns = columns
        n_samples = X.shape[0] if rows is None else len(rows)
        super().__init__(self.offset.dtype, (n_samples, len(self.offset)))

    def select(self, rows: Array | None = None, columns: Array | None = None) -> "DataOperator":
        """Return the operator of some rows and columns, given as ascending indices."""
        rows = None if rows is None or len(rows) == self.shape[0] else rows
        columns = None if columns is None or len(columns) == self.shape[1] else columns
        if rows is None and columns is None:
            return self
        offset = _take(self.offset, columns)
        if isinstance(self.X, np.ndarray):  # indexing would copy it
            rows = rows if self._rows is None else _take(self._rows, rows)
            columns = columns if self._columns is None else _take(self._columns, columns)
            return DataOperator(self.X, offset, rows=rows, columns=columns)
        X = _take(self.X, rows)
        return DataOperator(X if columns is None else X[:, columns], offset)

    def map_blocks(
        self, function: Function, *args: Any, row_args: Any = (), is_product: bool = False
    ) -> Iterable[Any]:
        """Evaluate `function(block, *args, *row_args)`, with `row_args` sliced like the block."""
        X = self.X
        offset = self.offset.astype(float) if FORCE_FLOAT64.get() else self.offset
        task = partial(_apply_to_block, function, offset, self._columns)
        if isinstance(X, LinearOperator):
            if not is_product:
                raise TypeError("X is a LinearOperator, which only Pairs and Problem accept.")
            return [function(X, *args, *row_args)]
        if is_dask(X):
            return _map_chunks(task, X, args, row_args)
        needs_copy = X.dtype != offset.dtype or X.shape != self.shape or offset.any()
        if sparse.issparse(X) or (is_product and X.flags.forc and not needs_copy):
            return [task(X, *args, *row_args)]
        step = max(BLOCK_SIZE // X.shape[1], MIN_BLOCK_ROWS)
        return (
            task(X[s if self._rows is None else self._rows[s]], *args, *(a[s] for a in row_args))
            for s in make_slices(self.shape[0], step)
        )

    def read_rows(self, rows: Array) -> Matrix:
        """Return any rows of X as stored, in a NumPy or CSR array."""
        block = self.X[rows].compute() if is_dask(self.X) else self.X[rows]
        return to_csr(block) if sparse.issparse(block) else block

    def toarray(self) -> Array:
        return np.concatenate(list(self.map_blocks(to_dense)))

    def _matmat(self, V: Array) -> Array:
        blocks = list(self.map_blocks(_multiply, self._cast(V), is_product=True))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _rmatmat(self, G: Array) -> Array:
        terms = self.map_blocks(_multiply_transposed, row_args=[self._cast(G)], is_product=True)
        terms = iter(terms)
        return sum(terms, next(terms))

    def _cast(self, V: Array) -> Array:
        return V if FORCE_FLOAT64.get() else V.astype(self.dtype, copy=False)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The minimum and maximum of each column, in float64. Raises on NaN and inf."""
        low = np.full(self.shape[1], np.inf)
        high = -low
        with np.errstate(invalid="ignore", over="ignore"):
            for block_low, block_high in self.map_blocks(_compute_bounds):
                low = np.minimum(low, block_low)
                high = np.maximum(high, block_high)
        for column in np.flatnonzero(~np.isfinite(low) | ~np.isfinite(high)):
            raise ValueError(
                f"{self.name} contains NaN or inf in column "
                f"{repr(self.feature_names[column]) if self.feature_names else column}. "
                "Impute the missing values, or drop their rows."
            )
        return low, high

    def check_finite(self) -> None:
        _ = self.bounds

    @cached_property
    def scale(self) -> float:
        """About the largest range of a column. Dividing by it prevents overflow."""
        if isinstance(self.X, LinearOperator):
            probe = make_sketch_matrix(self.shape[1], 1) / np.sqrt(self.shape[1])
            return float(np.ptp(self.matmat(probe)))
        low, high = self.bounds
        return 2 * float(np.max(high / 2 - low / 2))


def as_operator(X: Matrix, name: str = "X", expected_names: FeatureNames = None) -> DataOperator:
    """Convert any X, reading only a few rows. Named columns are reordered to `expected_names`."""
    if not isinstance(X, DataOperator):
        X, feature_names = convert_matrix(X, name)
        X = DataOperator(X, _estimate_offset(X), feature_names, name)
    order = find_column_order(X.feature_names, expected_names)
    if order is None:
        return X
    return DataOperator(X.X[:, order], X.offset[order], expected_names, name)


def check_training_data(X: Matrix, name: str = "X") -> DataOperator:
    """Convert any X, and read all of it to verify that a metric can be learned."""
    operator = as_operator(X, name)
    limit = MAX_FEATURE_RANGE[operator.dtype.itemsize]
    if operator.scale == 0:
        raise ValueError(f"All rows of {name} are identical, so there is no distance to learn.")
    if not 1 / limit <= operator.scale <= limit:
        raise ValueError(
            f"The largest feature range of {name} is {operator.scale:.0e}. For {operator.dtype} "
            f"data it must be from {1 / limit:.0e} to {limit:.0e}, because M scales as its "
            f"inverse square. Rescale {name}."
        )
    return operator


def stack_rows(A: Matrix, B: Matrix, feature_names: FeatureNames, name: str = "X") -> DataOperator:
    """Return validated training data that holds the rows of A above those of B."""
    is_sparse = (sparse.issparse(A) or sparse.issparse(B)) and not is_dask(A)
    X = sparse.vstack([A, B], format="csr") if is_sparse else np.concatenate([A, B])
    X = convert_matrix(X, name)[0]
    return check_training_data(DataOperator(X, _estimate_offset(X), feature_names, name), name)


def make_slices(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _get_float_dtype(X: Matrix) -> type:
    return np.float32 if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else np.float64


def _estimate_offset(X: Matrix) -> Array | None:
    """Return a sample's median in the columns where a sixth of the digits would cancel, else 0."""
    if isinstance(X, LinearOperator):
        return None
    sample = np.sort(to_dense(X[:: -(-X.shape[0] // OFFSET_SAMPLE_COUNT)]), axis=0)
    sample = sample.astype(_get_float_dtype(X))
    trim = len(sample) // 5  # use a trimmed range to exclude outliers
    median = sample[len(sample) // 2]
    with np.errstate(invalid="ignore", over="ignore"):  # `bounds` reports NaN and inf
        ranges = sample[~trim] - sample[trim]
        ranges = np.where(ranges > 0, ranges, ranges.max() or np.inf)
        return np.where(abs(median) * np.finfo(sample.dtype).eps ** (1 / 6) > ranges, median, 0)


def _take(array: Any, indices: Array | None) -> Any:
    return array if indices is None else array[indices]


def _apply_to_block(
    function: Function, offset: Array, columns: Array | None, block: Matrix, *args: Any
) -> Any:
    if columns is not None:
        block = block.take(columns, axis=1)
    if sparse.issparse(block):
        block = to_csr(block).astype(offset.dtype, copy=False)
        if offset.any():  # only in columns that are mostly nonzero already
            ones = np.ones((block.shape[0], 1), offset.dtype)
            block = block - sparse.csr_array(ones) @ sparse.csr_array(offset[None])
    elif offset.any():
        block = np.subtract(block, offset, dtype=offset.dtype)
    else:
        block = block.astype(offset.dtype, copy=not block.flags.forc)
    return function(block, *args)


def _map_chunks(task: Function, X: Matrix, args: Any, row_args: Any) -> Iterable[Any]:
    """Run `task` on the Dask workers, once for each chunk of rows."""
    import dask

    client: Any = getattr(dask.base.get_scheduler(collections=[X]), "__self__", None)

    def scatter(array: Any, total: Any) -> Any:
        is_large = isinstance(total, np.ndarray) and total.nbytes > MAX_GRAPH_BYTES
        return (
            client.scatter(array, hash=False) if is_large and hasattr(client, "scatter") else array
        )

    args = [scatter(value, value) for value in args]
    chunks = X.rechunk({1: X.shape[1]}).to_delayed().ravel()
    tasks = [
        dask.delayed(task)(chunk, *args, *(scatter(a[start:stop], a) for a in row_args))
        for chunk, (start, stop) in zip(chunks, pairwise(np.cumsum((0, *X.chunks[0]))))
        if stop > start
    ]
    return dask.compute(*tasks)


def _multiply(block: Matrix, V: Array) -> Array:
    return block @ V


def _multiply_transposed(block: Matrix, G: Array) -> Array:
    return block.rmatmat(G) if isinstance(block, LinearOperator) else block.T @ G


def _compute_bounds(block: Matrix) -> tuple[Array, Array]:
    block = block.tocsc() if sparse.issparse(block) else block
    return to_dense(block.min(axis=0)).ravel(), to_dense(block.max(axis=0)).ravel()
