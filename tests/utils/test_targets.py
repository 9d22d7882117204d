"""The type and the values of y are inferred correctly, or the error says what to pass."""

from decimal import Decimal
from functools import partial

import dask.dataframe as dd
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import compute_all_distances, compute_relative_error
from scipy import sparse
from sklearn.model_selection import KFold

from drml import learn

RNG = np.random.default_rng(0)
X = RNG.standard_normal((600, 8))
SIZE, MARKS = X[:, 0] + X[:, 1], X[:, :3] > 0.3
RANKS, IS_MISSING = np.argsort(np.argsort(SIZE)), np.arange(600) % 5 == 0
CLASSES = MARKS[:, 0] + 2 * MARKS[:, 1]
ANSWERS = np.where(MARKS[:, :2], "yes", "no")


def assert_same(first, second):
    assert (
        compute_relative_error(compute_all_distances(first, X), compute_all_distances(second, X))
        < 1e-6
    )


@pytest.mark.parametrize(
    "y",
    [
        [Decimal(int(rank)) / 100 for rank in RANKS],
        pl.Series([Decimal(int(rank)) / 100 for rank in RANKS]),
        np.datetime64("2020-01-01", "ns") + RANKS.astype("m8[D]"),
        pd.Series(pd.to_datetime(RANKS, unit="D", utc=True)),
        pd.to_timedelta(RANKS, unit="h"),
        pd.Series(pd.period_range("2000", periods=600, freq="M")[RANKS]),
        1000 * RANKS,
    ],
    ids=["Decimal", "polars Decimal", "dates", "zoned dates", "durations", "periods", "prices"],
)
def test_quantities_of_any_type_are_continuous(y):
    assert_same(learn(X, y), learn(X, SIZE))


@pytest.mark.parametrize(
    ("y", "target", "taken"),
    [
        (X[:, :1], "auto", "continuous"),
        (X[:, 0].tolist(), "auto", "continuous"),
        (pd.DataFrame(X[:, :2]), "auto", "continuous"),
        (np.round(50 + 10 * SIZE), "auto", "continuous"),
        ((1 + RANKS // 60) / 2, "auto", "continuous"),
        (np.round(50 + 10 * X[:, :2]), "auto", "continuous"),
        (pd.Categorical(RANKS // 10 + 5), "auto", "classes"),
        (RNG.permutation(60)[RANKS // 10] + 5, "auto", "classes"),
        (np.round(SIZE, 1), "classes", "classes"),
        (MARKS, "auto", "labels"),
        (MARKS, "continuous", "continuous"),
        ([[i % 3, 3 + i % 2] for i in range(600)], "labels", "labels"),
        ([["a", "bc"[i % 2]] for i in range(600)], "auto", "labels"),
    ],
    ids=range(13),
)
def test_settings_report_target_type(y, target, taken):
    assert learn(X, y, target=target, max_iterations=0).settings["target"] == taken


def test_class_and_identity_numbers_are_classes(digits):
    ids = np.r_[np.arange(500) // 2, np.arange(100)]
    embeddings = RNG.standard_normal((250, 8))[ids] + X / 2
    for rows, y in [digits[:2], (embeddings, ids)]:
        assert learn(rows, y, max_iterations=0).settings["target"] == "classes"


@pytest.mark.parametrize(
    ("y", "marker"),
    [
        (SIZE, np.nan),
        (10 + SIZE, -1),
        (10 + X[:, :2], -1),
        (SIZE.astype("f4"), -999.9),
        (CLASSES, np.nan),
        (1 * MARKS, np.nan),
        (1 * MARKS, -1),
    ],
    ids=range(7),
)
def test_any_target_type_accepts_unlabeled_rows(y, marker):
    marked = learn(X, np.where(IS_MISSING, marker, y.T).T, unlabelled=marker)
    assert marked.settings["unlabelled_rows"] == 120
    assert_same(marked, learn(X[~IS_MISSING], y[~IS_MISSING]))


def test_dictionary_nulls_are_missing():
    y = pa.chunked_array([pa.array(CLASSES.astype(str), mask=IS_MISSING).dictionary_encode()])
    assert_same(learn(X, y, unlabelled=np.nan), learn(X[~IS_MISSING], CLASSES[~IS_MISSING]))


@pytest.mark.parametrize(
    "y",
    [
        ANSWERS,
        ANSWERS.tolist(),
        pd.DataFrame(ANSWERS),
        pl.DataFrame(ANSWERS),
        pd.Series(list(ANSWERS)),
    ],
)
def test_class_columns_become_separate_labels(y):
    assert_same(learn(X, y), learn(X, np.c_[MARKS[:, :2], ~MARKS[:, :2]]))


def test_column_of_vectors_equals_matrix():
    assert_same(learn(X, pd.Series(list(1 * MARKS))), learn(X, MARKS))


def test_absent_marker_is_accepted():
    y = np.array(["classified", "b", "c", "d"])[CLASSES]
    assert learn(X, y, unlabelled="unclassified").settings["unlabelled_rows"] == 0


def test_list_of_scalar_arrays_equals_values():
    assert_same(learn(X, list(jnp.asarray(CLASSES))), learn(X, CLASSES))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.full(600, 0.5), {"target": "continuous"}, "constant"),
        (np.r_[SIZE[1:], np.nan], {}, "missing .* in row 599. Pass unlabelled=np.nan"),
        (np.r_[X[1:, :2], [[0, np.inf]]], {}, "infinite target in row 599"),
        (np.where(IS_MISSING, -1, 10 + SIZE), {}, "unlabelled=-1"),
        (np.where(IS_MISSING, -1, RANKS), {}, "unlabelled=-1"),
        (CLASSES - 2, {}, r"unlabelled=\[-1, -2\]"),
        (np.where(IS_MISSING, "unknown", CLASSES), {"unlabelled": "Unknown"}, "holds 'unknown'"),
        (np.where(IS_MISSING, -1, CLASSES).astype(str), {"unlabelled": -1}, "holds '-1'"),
        (list("ab" * 300), {"target": "continuous"}, "numbers"),
        ([["a", "b"]] * 600, {}, "same labels"),
        ([[]] * 600, {}, "same labels"),
        ([[i] for i in range(600)], {"target": "labels"}, "share a label"),
        ([[i % 3, 3 + i % 2] for i in range(600)], {}, 'target="labels"'),
        ([["a", "b"], ["b", "c"]] * 300, {}, 'target="labels"'),
        (np.c_[CLASSES, CLASSES[::-1]], {}, 'target="classes"'),
        (pd.DataFrame({"size": SIZE, "answer": ANSWERS[:, 0]}), {}, "different types"),
        (2 * sparse.csr_array(MARKS), {}, "only 0 and 1"),
        (MARKS[1:], {}, "each of the 600 rows"),
        (SIZE, {"target": "ranks"}, "target must be"),
    ],
    ids=range(19),
)
def test_invalid_or_ambiguous_target_raises(y, options, message):
    with pytest.raises(ValueError, match=message):
        learn(X, y, **options)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", ["tenure", "amount", "age", "price"])
def test_integer_quantity_is_continuous_in_every_fold(name, seed):
    noisy = SIZE + np.random.default_rng(seed).normal(0, 1.5, 600)
    y = {
        "tenure": np.round(30 + 20 * noisy).clip(1, 72),  # large classes at both ends
        "amount": 50 * np.round(np.exp(3 + noisy / 4)),
        "age": np.round(45 + 5 * noisy),
        "price": np.round(np.exp(10 + noisy / 3)),
    }[name].astype(int)
    for train, _ in KFold(3).split(X):
        assert learn(X[train], y[train], max_iterations=0).settings["target"] == "continuous"


@pytest.mark.parametrize(
    "make_column",
    [
        partial(pd.Series, dtype="Int64"),
        lambda values: pd.Series(values, dtype="Int64").astype("category"),
        lambda values: pd.DataFrame({"id": pd.array(values, dtype="Int64")}),
        pl.Series,
        pa.array,
        lambda values: pa.chunked_array([values]),
    ],
)
def test_nullable_int64_labels_keep_precision(make_column):
    y = make_column([None, *(2**60 + CLASSES[1:]).tolist()])
    assert_same(learn(X, y, unlabelled=np.nan), learn(X[1:], CLASSES[1:]))


@pytest.mark.parametrize("unit", ["D", "ns"])
def test_datetime64_marker_is_unlabeled(unit):
    marker = np.datetime64("1900-01-01", unit)
    dates = np.where(IS_MISSING, marker, np.datetime64("2020-01-01", "ns") + RANKS.astype("m8[D]"))
    assert learn(X, dates, unlabelled=marker).settings["unlabelled_rows"] == 120


@pytest.mark.parametrize("y", [dd.from_pandas(pd.Series(CLASSES), 3), sparse.coo_array(CLASSES)])
def test_dask_series_and_sparse_vector_are_valid_targets(y):
    assert_same(learn(X, y), learn(X, CLASSES))
