"""Every input type gives the same result as a plain array, through every interface."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from helpers import compute_relative_error, make_planted_classes
from scipy import sparse
from scipy.sparse.linalg import LinearOperator
from scipy.spatial.distance import pdist
from sklearn.compose import make_column_transformer

import drml
from drml.estimators import DRML, PairDRML

X, y = make_planted_classes(200, 10)
X = np.round(4 * X + 128)
PAIRS = drml.Pairs.sample(X, y, 600)
INTERFACES = {
    "solve": lambda X: (
        drml.solve(drml.Problem(drml.Pairs.from_labels(X, y), 3), max_iterations=4).metric
    ),
    "learn": lambda X: drml.learn(X, y, 3).metric,
    "learn_pairs": lambda X: (
        drml.learn_pairs(drml.Pairs(X, PAIRS.index, PAIRS.similar), 3, max_iterations=4).metric
    ),
    "learn_matches": lambda X: drml.learn_matches(X, X, PAIRS.index[:300], 3).metric,
    "DRML": lambda X: DRML(3).fit(X, y),
    "PairDRML": lambda X: PairDRML(3, preprocessor=X, max_iter=4).fit(PAIRS.index, PAIRS.similar),
}
KINDS = {
    "uint8": lambda X: X.astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "float32 far from the origin": lambda X: (X + 1e7).astype(np.float32),
    "sparse and far from the origin": lambda X: sparse.csr_array((X + 1e7).astype(np.float32)),
    "big-endian": lambda X: X.astype(">f8"),
    "lists": np.ndarray.tolist,
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "csr_matrix": sparse.csr_matrix,
    "csc_array of integers": lambda X: sparse.csc_array(X.astype(np.uint8)),
    "coo_array": sparse.coo_array,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "mixed frame": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "u1", 3: object}),
    "polars": lambda X: pl.DataFrame(X),
    "pyarrow": lambda X: pa.table(pd.DataFrame(X).add_prefix("x")),
    "xarray": xr.DataArray,
    "xarray with a dimension called columns": lambda X: xr.DataArray(X, dims=["rows", "columns"]),
    "a Series of vectors": lambda X: pd.Series(list(X)),
    "a frame with a column of vectors": lambda X: pd.DataFrame({"embedding": list(X)}),
    "a polars Array": lambda X: pl.DataFrame({"embedding": X}),
    "an Arrow list": lambda X: pa.chunked_array([pa.array(X.tolist())]),
    "Arrow decimals": lambda X: pd.DataFrame(X).astype(pd.ArrowDtype(pa.decimal128(9, 2))),
    "bfloat16": lambda X: jnp.asarray(X, jnp.bfloat16),
    "lazy xarray": lambda X: xr.DataArray(X).chunk(70),
    "sparse floats and booleans": lambda X: pd.DataFrame(
        {**pd.DataFrame(X).astype(pd.SparseDtype(float, 0)), 10: pd.arrays.SparseArray(X[:, 0] < 0)}
    ),
    "an object array of vectors": lambda X: pd.DataFrame({"a": list(X)}).to_numpy(),
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
}


def assert_same(interface, array_like):
    actual, expected = (
        pdist(INTERFACES[interface](each).transform(each)) for each in (array_like, X)
    )
    single = getattr(array_like, "dtype", float) in (np.float16, np.float32, jnp.bfloat16)
    assert compute_relative_error(actual, expected) < (
        2e-2 if single else 1e-7
    )  # rounding changes tie-breaking


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("kind", KINDS)
def test_in_memory_formats_are_equivalent(kind, interface):
    if interface == "learn_matches" and "far" in kind:
        pytest.skip("float32 cannot hold the centre of such rows")
    assert_same(interface, KINDS[kind](X))


@pytest.mark.parametrize("interface", INTERFACES)
def test_read_only_memory_map(interface, tmp_path):
    np.save(tmp_path / "X.npy", X)
    assert_same(interface, np.load(tmp_path / "X.npy", mmap_mode="r"))


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_are_matched_by_column_name(table, interface):
    columns = {f"x{i}": column for i, column in enumerate(X.T)}
    fitted = INTERFACES[interface](table(columns))
    assert np.allclose(
        fitted.transform(table(dict(reversed(columns.items())))), fitted.transform(table(columns))
    )
    with pytest.raises(ValueError, match="other"):
        fitted.transform(table(dict(zip(["other", *columns][:-1], X.T))))


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("values", "message"),
    [(["1"] * 200, "'odd' of X holds"), ([None, *range(199)], "NaN or inf in column 'odd'")],
)
def test_invalid_table_column_raises(table, values, message):
    with pytest.raises(ValueError, match=message):
        drml.learn(table({"fine": X[:, 0], "odd": values}), y)


class NoDtype(LinearOperator):
    def _matvec(self, v):
        return X @ v


@pytest.mark.parametrize(
    ("array_like", "message"),
    [
        (pl.LazyFrame(X), "collect"),
        (pd.DataFrame({"a": X[:, 0], "b": [pd.NA, *X[1:, 1]]}), "NaN or inf in column 'b'"),
        (pa.table({"b": pa.array([None, *y[1:]]).dictionary_encode()}), "NaN or inf in column 'b'"),
        (pd.DataFrame(X[:, :2], columns=["a", "a"]), "several columns named 'a'"),
        (da.ma.masked_equal(da.from_array(X), 128), "masked Dask array"),
        (NoDtype(None, X.shape), "dtype None"),
        (pd.Series([X[0, :3], *X[1:]]), "vectors of one length"),
    ],
    ids=range(7),
)
def test_invalid_input_raises(array_like, message):
    with pytest.raises((TypeError, ValueError), match=message):
        drml.learn(array_like, y)


def test_large_dense_sparse_and_dask_data_agree():
    rng, labels = np.random.default_rng(0), np.arange(1500) % 5
    counts = rng.poisson(0.03, (1500, 12_000)).astype(np.uint8)  # above the size of a working copy
    counts[np.arange(1500), labels] += 2
    counts[7, 0] = 255
    array_like = sparse.csr_array(counts), counts, da.from_array(counts, chunks=(800, 12_000))
    expected, *others = (
        pdist(drml.learn(each, labels, 4).metric.transform(counts[:99])) for each in array_like
    )
    assert max(compute_relative_error(actual, expected) for actual in others) < 1e-3


def test_dask_products_run_concurrently():
    both, metric = threading.Barrier(2, timeout=20), drml.learn(X, y, 3).metric

    def wait_at_barrier(block):
        both.wait()
        return block

    lazy = da.from_array(X, chunks=-1).map_blocks(wait_at_barrier, meta=X[:0])
    with ThreadPoolExecutor(2) as pool:
        for Z in pool.map(metric.transform, [lazy, lazy]):
            assert np.allclose(Z, metric.transform(X))


def test_booleans_equal_zeros_and_ones():
    bits, numbers = (drml.learn(each, y, 3) for each in (X > 128, 1.0 * (X > 128)))
    assert np.allclose(bits.metric.components, numbers.metric.components)


def test_float32_applies_only_to_products():
    single = X.astype(np.float32)
    metric = drml.learn(single, y, 3).metric
    assert (metric.W.dtype, metric.M.dtype) == (np.float64, np.float64)
    assert metric.transform(single).dtype == np.float32


def test_single_row_distance_is_accurate_with_large_offset():
    metric, offset = drml.learn(X, y, 3).metric, (X + 1e7).astype(np.float32)
    assert metric.distances(offset[:1], offset[1:2]) == pytest.approx(
        metric.distances(X[:1], X[1:2])
    )


def test_duplicate_sparse_entries_are_summed_without_mutation():
    halves = np.repeat(X.ravel() / 2, 2), np.tile(np.repeat(range(10), 2), 200), range(0, 4001, 20)
    array_like = sparse.csr_array(halves)
    assert_same("learn", array_like)
    assert all(
        map(np.array_equal, (array_like.data, array_like.indices, array_like.indptr), halves)
    )


@pytest.mark.parametrize("kind", ["sparse", "uint8", "float32"])
def test_large_data_is_not_copied(kind):
    rng = np.random.default_rng(0)
    if kind == "sparse":
        array_like = sparse.random_array((3000, 8000), density=1e-3, rng=rng)
    else:
        array_like = rng.integers(255, size=(3000, 8000), dtype=np.uint8).astype(kind)
    tracemalloc.start()
    drml.learn(array_like, np.arange(3000) % 5, 10, max_iterations=1).metric.transform(array_like)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 8000 * 2  # half of a float32 copy


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as local, Client(local) as client:
        yield client


@pytest.mark.parametrize("interface", INTERFACES)
def test_dask_array_is_never_gathered(cluster, interface, monkeypatch):
    array_like = da.from_array(X, chunks=(70, 6)).persist()
    compute = da.Array.compute

    def compute_if_small(array, **options):
        assert array.shape[0] < len(X)
        return compute(array, **options)

    monkeypatch.setattr(da.Array, "compute", compute_if_small)  # NumPy's conversions call it too
    assert_same(interface, array_like)


@pytest.mark.filterwarnings("error")
def test_large_dask_arguments_cause_no_warning(cluster):
    lazy = da.random.default_rng(0).standard_normal((50_000, 32), chunks=(25_000, 32)).persist()
    actual, expected = (
        drml.Problem(drml.Pairs(array_like, PAIRS.index, PAIRS.similar), 2).initial_point[0]
        for array_like in (lazy, lazy.compute())
    )
    assert np.allclose(actual @ actual.T, expected @ expected.T)


@pytest.mark.parametrize("interface", INTERFACES)
def test_duplicate_csr_entries_equal_their_sum(interface):
    split = np.column_stack([X.ravel() + 500, np.full(X.size, -500)]).ravel()
    matrix = sparse.csr_array((split, np.tile(np.repeat(range(10), 2), 200), range(0, 4001, 20)))
    assert_same(interface, matrix)
    assert (drml.rank_matches(X[:50] + 1e-3, matrix).ranks == 1).all()


@pytest.mark.parametrize(
    "columns",
    [{"text": list(X[:, :4]), "image": list(X[:, 4:])}, {"a": X[:, 0], 1: X[:, 1], 2: X[:, 2]}],
)
def test_vector_columns_and_mixed_names_are_matched_by_name(columns):
    table = pd.DataFrame(columns)
    model = DRML(2).fit(table, y)
    assert np.allclose(model.transform(table.iloc[:, ::-1]), model.transform(table))


def test_single_vector_column_may_have_any_name():
    metric = drml.learn(pd.DataFrame({"query": list(X)}), y, 2).metric
    assert np.allclose(metric.transform(pd.DataFrame({"document": list(X)})), metric.transform(X))


@pytest.mark.parametrize("selector", ["embedding", ["embedding"]])
def test_vector_column_in_column_transformer(selector):
    table = pd.DataFrame({"embedding": list(X), "size": X[:, 0]})
    transformer = make_column_transformer((DRML(2), selector)).set_output(transform="pandas")
    assert np.allclose(transformer.fit_transform(table, y), DRML(2).fit_transform(X, y))
    assert list(transformer.get_feature_names_out()) == ["drml__drml0", "drml__drml1"]


@pytest.mark.parametrize("name", ["index", "similar", "weight", "group"])
def test_dictionary_null_raises_in_any_argument(name):
    column = pa.chunked_array([pa.array([1, None, 0]).dictionary_encode()])
    arguments = {"index": [[0, 1], [1, 2], [2, 3]], "similar": [1, 0, 1]}
    arguments[name] = pa.table({"i": column, "j": [2, 3, 4]}) if name == "index" else column
    with pytest.raises(ValueError, match=f"{name} .*missing"):
        drml.Pairs(X, **arguments)
