"""Conversion of arrays and tables, from any library, to canonical arrays and feature names."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from . import Array, ArrayLike, FeatureNames, Matrix


def is_dask(X: Matrix) -> bool:
    # xarray has this method too, and returns None for data in memory.
    return hasattr(X, "__dask_graph__") and X.__dask_graph__() is not None


def is_missing(value: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas.NA compares as NA.
    return value is None or (not hasattr(value, "__len__") and str(value == value) != "True")


def to_dense(X: Matrix) -> Any:
    """Compute a Dask collection, and densify a sparse array."""
    X = X.compute() if is_dask(X) else X
    return X.toarray() if sparse.issparse(X) else X


def to_csr(X: Matrix) -> sparse.csr_array:
    """Return CSR without duplicate entries. Summing them in place would modify the caller's X."""
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def get_columns(table: Any) -> list[tuple[Any, Any]]:
    """Return the (name, column) items of a pandas, polars or pyarrow table; else an empty list."""
    # Look at the class: a Series or an xarray exposes its own labels as attributes.
    table_type = type(table)
    if not hasattr(table_type, "columns"):
        return []
    if hasattr(table_type, "collect"):
        raise TypeError(f"A {table_type.__name__} has no values yet. Call its collect() method.")
    if hasattr(table_type, "items"):
        return list(table.items())
    if hasattr(table_type, "column_names"):
        return list(zip(table.column_names, table.columns))
    return [(name, table[name]) for name in table.columns]


def to_numpy(value: ArrayLike) -> Array:
    """Convert an array, a column or a table to NumPy. Missing values become None, NaN or NA."""
    if type(value) is np.ndarray:
        return value
    value = to_dense(value)
    if columns := get_columns(value):
        return np.column_stack([to_numpy(column) for _, column in columns])
    if hasattr(type(value), "detach"):  # PyTorch
        value = value.detach()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    # np.asarray drops masks, and turns the nulls of a pyarrow dictionary into real values.
    if np.ma.is_masked(value):
        return np.array(value.tolist(), object)
    if hasattr(type(value), "to_pylist") and value.null_count:
        return np.array(value.to_pylist(), object)
    array = np.asarray(value)
    # It also rounds an integer column that has a null to float64.
    if array.dtype == float and hasattr(type(value), "to_list") and np.isnan(array).any():
        return np.array(value.to_list(), object)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def convert_matrix(X: Matrix, name: str = "X") -> tuple[Matrix, FeatureNames]:
    """Return X as a real 2-D NumPy, CSR or Dask array or `LinearOperator`, and its feature names.

    Numeric arrays are not copied.
    """
    feature_names = None
    if is_dask(X):
        X = _convert_dask(X, name)
    elif hasattr(type(X), "columns"):
        X, feature_names = _convert_table(X, name)
    elif not sparse.issparse(X) and not isinstance(X, LinearOperator):
        if np.ma.is_masked(X):
            raise ValueError(f"{name} has masked entries. Impute them, or drop their rows.")
        X = _convert_numbers(X, name)
    if X.dtype is None or X.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {X.dtype}.")
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(
            f"{name} must have shape (n_samples, n_features), with at least one of each, got "
            f"{X.shape}. Use reshape(-1, 1) for a single feature, or reshape(1, -1) for a single "
            "row (frame.iloc[[i]] in pandas)."
        )
    return to_csr(X) if sparse.issparse(X) else X, feature_names


def _convert_dask(X: Matrix, name: str) -> Matrix:
    if hasattr(type(X), "columns") or np.isnan(X.shape).any():
        raise ValueError(
            f"{name} must be a Dask array with known chunk sizes. Call compute_chunk_sizes() "
            "on an array, or to_dask_array(lengths=True) on a DataFrame."
        )
    X = X.data if hasattr(X, "dims") else X  # xarray wraps the Dask array
    if np.ma.isMaskedArray(to_dense(X[(slice(0),) * X.ndim])):
        raise ValueError(f"{name} is a masked Dask array. Impute it with dask.array.ma.filled.")
    return X


def _convert_table(table: Any, name: str) -> tuple[Matrix, FeatureNames]:
    # pandas can convert plain columns in one call, which matters for wide tables.
    dtypes = set(table.dtypes) if hasattr(type(table), "iloc") else set()
    if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        table = table if len(dtypes) == 1 else table.astype(type(dtypes.pop())(float, 0))
        return table.sparse.to_coo(), _check_feature_names(list(table), name)
    if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        X = table.to_numpy(np.float32 if dtypes == {np.dtype(np.float32)} else float)
        return X, _check_feature_names(list(table), name)

    arrays, labels = [], []
    for label, column in get_columns(table):
        description = f"Column {label!r} of {name}"
        array = _convert_numbers(column, description)
        dtype = getattr(column, "dtype", array.dtype)
        if array.dtype.kind not in "biuf" or str(dtype) == "category":
            raise _make_type_error(description, dtype)
        arrays.append(array)
        labels += [f"{label}[{i}]" for i in range(array.shape[1])] if array.ndim > 1 else [label]
    is_float32 = all(array.dtype == np.float32 for array in arrays)
    X = np.column_stack(arrays).astype(np.float32 if is_float32 else float, copy=False)
    # A single column of vectors has no order to get wrong, so its name may differ between calls.
    return X, None if len(arrays) == 1 < len(labels) else _check_feature_names(labels, name)


def _check_feature_names(labels: list[Any], name: str) -> FeatureNames:
    """Return the labels as strings, or None if they are all integers, as pandas' defaults are."""
    if all(isinstance(label, int | np.integer) for label in labels):
        return None
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        raise ValueError(
            f"{name} has several columns named {Counter(names).most_common(1)[0][0]!r}. "
            "Rename or drop them."
        )
    return names


def _convert_numbers(value: ArrayLike, description: str) -> Array:
    """Convert objects to floats, with NaN for missing values, and stack a column of vectors."""
    try:
        array = to_numpy(value)
        if array.dtype == object and any(map(np.ndim, array[:1].flat)):
            array = np.stack([np.hstack(list(row)) for row in array.reshape(len(array), -1)])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{description} must be a rectangular table of numbers, or vectors of one length: "
            f"{error}"
        ) from error
    if array.dtype != object:
        return array
    entries = [np.nan if is_missing(entry) else entry for entry in array.flat]
    for entry_type in set(map(type, entries)):
        if issubclass(entry_type, str) or not hasattr(entry_type, "__float__"):
            raise _make_type_error(description, entry_type.__name__)
    return np.array(entries, float).reshape(array.shape)


def _make_type_error(description: str, dtype: Any) -> ValueError:
    return ValueError(
        f"{description} holds {dtype} values, not numbers. "
        "Drop or encode them, for example with pandas.get_dummies."
    )


def find_column_order(names: FeatureNames, expected_names: FeatureNames) -> list[int] | None:
    """Return the index in `names` of each expected name, or None if no reordering is needed."""
    if names is None or expected_names is None or names == expected_names:
        return None
    if sorted(names) != sorted(expected_names):
        raise ValueError(
            f"Feature names differ: missing={sorted({*expected_names} - {*names})[:10]}, "
            f"unexpected={sorted({*names} - {*expected_names})[:10]}. "
            "Rename the columns, or pass a plain array."
        )
    indices = {name: index for index, name in enumerate(names)}
    return [indices[name] for name in expected_names]
