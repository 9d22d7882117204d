"""Conversion of y to class labels, continuous values or label sets."""

from collections.abc import Collection
from datetime import date, timedelta
from decimal import Decimal
from difflib import get_close_matches
from itertools import chain
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from scipy import sparse

from . import Array, ArrayLike
from .operator import DataOperator
from .tables import get_columns, is_dask, is_missing, to_csr, to_numpy
from .target_inference import is_continuous
from .validation import check_vector

TargetType = Literal["auto", "classes", "continuous", "labels"]


class Target(NamedTuple):
    kind: Any
    rows: Array  # indices of the labeled rows
    values: Any  # of those rows: class codes; floats (rows, t); or a sparse indicator matrix
    class_names: Any = None


class Column(NamedTuple):
    codes: Array  # indices into `names`; −1 in unlabeled rows
    names: list[Any]
    numbers: Any  # `names` as floats, or None if they are not numeric


def encode_values(values: Any) -> tuple[Array, list[Any]]:
    """Return codes from 0, in order of first appearance, and the value of each code."""
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], int), list(codes)


def encode_groups(name: str, groups: ArrayLike, length: int, unit: str) -> Array:
    """Return integers unchanged, and other labels as codes from 0."""
    values = check_vector(name, groups, length, unit)
    if values.dtype.kind in "iu":
        return values.astype(np.intp)
    codes, names = encode_values(_to_objects(groups).ravel())
    if any(map(is_missing, names)):
        raise ValueError(f"{name} has a missing value. Drop the {unit}s that have none.")
    return codes


def check_classes(labels: Array) -> None:
    """Require class codes that give both a positive and a negative pair."""
    if labels.max() == 0:
        raise ValueError("y holds one class only; at least two are required.")
    if labels.max() + 1 == len(labels):
        raise ValueError(
            "y gives every row a class of its own, so there is no similar pair. "
            'If y is continuous, call drml.learn with target="continuous".'
        )


def read_target(
    y: Any, operator: DataOperator, kind: str, unlabelled: Any, infer_from_data: bool = True
) -> Target:
    """Infer the target type and encode y. Without `infer_from_data`, integers are classes."""
    if kind not in get_args(TargetType):
        raise ValueError(f"target must be one of {get_args(TargetType)}, got {kind!r}.")
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    y = y.compute() if is_dask(y) else y
    is_sparse = sparse.issparse(y) and y.ndim == 2
    values = to_csr(y) if is_sparse else _to_objects(y)
    n_samples = operator.shape[0]
    if values.ndim not in (1, 2) or values.shape[0] != n_samples:
        raise ValueError(
            f"y must have one entry for each of the {n_samples} rows, got shape {values.shape}."
        )
    if is_sparse:
        if not np.isin(values.data, (0, 1)).all():
            raise ValueError("A sparse y is a label indicator matrix, and must hold only 0 and 1.")
        return _make_label_sets(values, np.ones(n_samples, bool), unlabelled)

    values = values.reshape(n_samples, -1) if values.size else np.zeros((n_samples, 2))
    sources = [column for _, column in get_columns(y)]
    is_nested = isinstance(y, list | tuple)
    if any(map(_is_collection, {type(entry): entry for entry in values[:, 0]}.values())):
        lengths = {len(entry) if np.ndim(entry) == 1 else 0 for entry in values[:, 0]}
        if len(lengths) > 1 or lengths <= {0, 1}:
            return _read_collections(values[:, 0], unlabelled)
        values = _to_objects(list(values[:, 0]))  # a column of vectors
        sources = []
        is_nested = True
    columns = [_read_column(column, unlabelled) for column in values.T]
    is_labeled = _find_labeled(columns)

    if len(columns) > 1 and kind in ("auto", "labels"):
        names = set(values[is_labeled].flat)
        if names <= {0, 1} or names <= {-1, 1}:
            indicator = np.where(is_labeled[:, None], values, 0) == 1
            return _make_label_sets(sparse.csr_array(indicator), is_labeled, unlabelled)
        if kind == "auto" and is_nested and _has_label_lists(values, columns, names):
            kind = "labels"
    if kind == "labels":
        return _read_collections(values, unlabelled)
    if kind == "auto":
        kind = _infer_kind(columns, sources or [y] * len(columns), operator, infer_from_data)
    if kind == "continuous":
        return _make_continuous(columns, is_labeled, unlabelled)

    if _is_auto(unlabelled):
        columns = list(map(_drop_minus_one, columns))
        is_labeled = _find_labeled(columns)
    if len(columns) == 1:
        codes, class_names, _ = columns[0]
        return Target("classes", np.flatnonzero(is_labeled), codes[is_labeled], class_names)
    # Each class of each column becomes a label.
    blocks = [sparse.eye_array(len(column.names), format="csr")[column.codes] for column in columns]
    return _make_label_sets(sparse.hstack(blocks, format="csr"), is_labeled, unlabelled)


def _to_objects(y: Any) -> Array:
    """Convert to an object array, so that no value changes type to match another."""
    if columns := get_columns(y):
        return np.column_stack([_to_objects(column) for _, column in columns])
    if not hasattr(y, "__array__") and not sparse.issparse(y):
        return np.array(list(map(_to_python, y)), object)
    values = to_numpy(y)
    if values.dtype.kind in "mM":  # nanoseconds would become integers
        values = values.astype(f"{values.dtype.kind}8[us]")
    return values.astype(object)


def _to_python(value: Any) -> Any:
    return _to_objects(value).tolist() if hasattr(value, "ndim") else value


def _to_numbers(names: list[Any]) -> Array | None:
    """Return floats, with dates and durations in seconds, or None if a name is not numeric."""
    if all(issubclass(kind, Real | Decimal | np.bool_) for kind in set(map(type, names))):
        return np.array(names, float)
    if all(hasattr(name, "to_timestamp") for name in names):  # pandas.Period
        names = [name.to_timestamp() for name in names]
    if all(isinstance(name, date) for name in names):
        names = [name - names[0] for name in names]
    if all(isinstance(name, timedelta) for name in names):
        return np.array([name.total_seconds() for name in names])
    return None


def _is_collection(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _is_auto(unlabelled: Any) -> bool:
    return isinstance(unlabelled, str) and unlabelled == "auto"


def _read_column(values: Array, unlabelled: Any) -> Column:
    codes, names = encode_values(values.tolist())
    return _drop_names(codes, names, _find_markers(names, unlabelled, codes, range(len(codes))))


def _drop_names(codes: Array, names: list[Any], is_dropped: Array) -> Column:
    new_codes = np.append(np.where(is_dropped, -1, np.cumsum(~is_dropped) - 1), -1)
    names = [name for name, dropped in zip(names, is_dropped) if not dropped]
    return Column(new_codes[codes], names, _to_numbers(names))


def _drop_minus_one(column: Column) -> Column:
    """Treat −1 as unlabeled if it is the only negative class beside at least three others."""
    codes, names, numbers = column
    if numbers is None or len(numbers) < 3 or (numbers % 1).any():
        return column
    negatives = sorted(map(int, numbers[numbers < 0]), reverse=True)
    if negatives == [-1, -2] or (negatives == [-1] and len(numbers) == 3):
        raise ValueError(
            f"y holds {negatives}, which may be classes or may mark unlabeled rows. Pass "
            f"unlabelled=None if they are classes, or unlabelled={negatives} if they are markers."
        )
    return _drop_names(codes, names, numbers == -1) if negatives == [-1] else column


def _find_labeled(columns: list[Column]) -> Array:
    is_labeled = np.all([column.codes >= 0 for column in columns], axis=0)
    if not is_labeled.any():
        raise ValueError("Every row of y is unlabeled, so there is nothing to learn from.")
    return is_labeled


def _find_markers(names: list[Any], unlabelled: Any, codes: Array, rows: Any) -> Array:
    """Return which names mark unlabeled rows. Row `rows[i]` of y holds name `codes[i]`."""
    markers = [] if unlabelled is None or _is_auto(unlabelled) else [unlabelled]
    markers = list(map(_to_python, unlabelled if _is_collection(unlabelled) else markers))
    missing = np.array(list(map(is_missing, names)), bool)
    if missing.any() and not any(map(is_missing, markers)):
        raise ValueError(
            f"y has a missing label or target ({names[missing.argmax()]}) in row "
            f"{rows[missing[codes].argmax()]}. Pass unlabelled=np.nan to ignore such rows."
        )
    markers = [marker for marker in markers if not is_missing(marker)]
    markers += [float(np.float32(marker)) for marker in markers if isinstance(marker, float)]
    present = [name for name, absent in zip(names, missing) if not absent]
    for marker in markers:
        # A fold may lack the marker, so only a label that nearly matches it is an error.
        if marker not in present:
            _check_misspelling(marker, [name for name in present if name not in markers])
    return np.array([absent or name in markers for name, absent in zip(names, missing)], bool)


def _check_misspelling(marker: Any, names: list[Any]) -> None:
    """Raise if a name differs from the marker only in type, case, spacing or one character."""
    *words, word = (str(name).strip().casefold().removesuffix(".0") for name in (*names, marker))
    for match in get_close_matches(word, words, cutoff=0.9 if word.isalpha() else 1):
        if abs(len(match) - len(word)) < 2:  # "classified" is no misspelling of "unclassified"
            raise ValueError(
                f"No label equals unlabelled={marker!r}, but y holds "
                f"{names[words.index(match)]!r}. Pass that value."
            )


def _has_label_lists(values: Array, columns: list[Column], names: set[Any]) -> bool:
    """Return whether lists of equal length are label sets, rather than rows of a table."""
    numbers = _to_numbers(list(names))
    if numbers is None:
        if sum(len(column.names) for column in columns) == len(names):
            return True  # no name occurs in two columns, so both readings agree
        if any(len(set(row)) < len(row) for row in values):
            return False
    elif (numbers % 1).any():
        return False
    raise ValueError(
        "y is a list of lists of equal length, which may be label sets or rows of a table. Pass "
        'target="labels" for label sets, or target="classes" or "continuous" for a table.'
    )


def _infer_kind(
    columns: list[Column], sources: list[Any], operator: DataOperator, infer_from_data: bool
) -> str:
    kinds = set()
    for (codes, names, numbers), source in zip(columns, sources):
        dtype = str(getattr(source, "dtype", getattr(source, "type", ""))).lower()
        if numbers is None or dtype.startswith(("categor", "enum", "dict")):
            kinds.add("classes")
        elif len(columns) > 1 and len(names) <= 2:
            continue  # a binary column is compatible with either kind
        elif (
            hasattr(names[0], "year")
            or isinstance(names[0], timedelta)
            or is_continuous(np.append(numbers, np.nan)[codes], operator, infer_from_data)
        ):
            kinds.add("continuous")
        else:
            kinds.add("classes" if len(columns) == 1 else "ambiguous")
    if len(kinds) > 1 or "ambiguous" in kinds:
        raise ValueError(
            "y has several columns, with integer values or of different types. Pass "
            'target="continuous" for quantities, or target="classes" for class labels.'
        )
    return kinds.pop() if kinds else "classes"


def _make_continuous(columns: list[Column], is_labeled: Array, unlabelled: Any) -> Target:
    rows = np.flatnonzero(is_labeled)
    varying = []
    for codes, names, numbers in columns:
        if numbers is None:
            raise ValueError(f"A continuous y must hold numbers, dates or durations: {names[:3]}.")
        values = numbers[codes[rows]]
        for row in rows[np.isinf(values)]:
            raise ValueError(f"y has an infinite target in row {row}. Drop such rows.")
        if (
            _is_auto(unlabelled)
            and len(names) > 3
            and np.sum(values < 0) == np.sum(values == -1) > 1
        ):
            raise ValueError(
                "The only negative value of the continuous y is a repeated −1. Pass unlabelled=-1 "
                "if it marks unlabeled rows, or unlabelled=None if it is a value."
            )
        if np.ptp(values):
            varying.append(values)
    if not varying:
        raise ValueError("y is constant, so there is nothing to learn from.")
    return Target("continuous", rows, np.column_stack(varying))


def _read_collections(entries: Array, unlabelled: Any) -> Target:
    sets = [list(entry) if _is_collection(entry) else [entry] for entry in entries]
    rows = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    codes, names = encode_values(map(_to_python, chain(*sets)))
    indicator = sparse.csr_array((np.ones(len(rows)), (rows, codes)), (len(sets), len(names) + 1))
    is_marked = _find_markers(names, unlabelled, codes, rows)[codes]
    return _make_label_sets(indicator, np.bincount(rows, is_marked, len(sets)) == 0, unlabelled)


def _make_label_sets(indicator: sparse.csr_array, is_labeled: Array, unlabelled: Any) -> Target:
    """The empty set gets a label of its own, unless it marks unlabeled rows."""
    indicator = indicator > 0
    is_empty = np.diff(indicator.indptr) == 0
    if _is_collection(unlabelled) and len(unlabelled) == 0:
        is_labeled = is_labeled & ~is_empty
    rows = np.flatnonzero(is_labeled)
    indicator = sparse.hstack([indicator, sparse.csr_array(is_empty[:, None])], format="csr")[rows]
    counts = indicator.sum(axis=0)
    if np.isin(counts, (0, len(rows))).all():
        raise ValueError("All labeled rows of y have the same labels: nothing to learn from.")
    if counts.max() < 2:
        raise ValueError("No two rows of y share a label, so there is no similar pair.")
    return Target("labels", rows, to_csr(indicator))
