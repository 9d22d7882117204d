import io
import os
import resource
import signal
import zipfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from helpers import compute_gram, compute_relative_error, make_random_pairs, make_rotation, rotate

import drml
from drml import Metric

DATA = Path(__file__).parents[1] / "data"
W = drml.StiefelSPDQuotient(6, 3, 0).random_point()[0]
M = np.array([[2.0, 1, 0], [1, 3, 0], [0, 0, 9]])


@pytest.mark.parametrize("M", [M, np.eye(3), np.diag([1.0, 1, 5])])
def test_components_are_canonical(M):
    L = Metric(W, M).components
    assert np.allclose(L.T @ L, compute_gram((W, M)))
    assert np.allclose(L @ L.T, np.diag(np.linalg.eigvalsh(M)[::-1]))
    assert np.array_equal(L.max(axis=1), np.abs(L).max(axis=1))
    assert np.allclose(Metric(*rotate((W, M), make_rotation(3))).components, L)


def test_all_distance_methods_agree():
    metric, pairs = Metric(W, M), make_random_pairs()
    A, B = pairs.X[pairs.index.T]
    expected = np.sqrt(np.einsum("ij,jk,ik->i", A - B, compute_gram((W, M)), A - B))
    assert np.allclose(metric.distances(A, B), expected)
    assert np.allclose(metric.within(pairs), expected)
    assert np.allclose(np.diag(metric.pairwise_distances(A, B)), expected)
    assert np.allclose(metric.transform(A + 1e4), (A + 1e4) @ metric.components.T, rtol=1e-12)


def test_from_components_handles_different_units():
    rng, units = np.random.default_rng(0), np.array([1e-20, 1, 1e20, 1e-9, 1e9])
    L, X = rng.standard_normal((4, 5)), rng.standard_normal((9, 5))
    actual = Metric.from_components(L / units).pairwise_distances(X * units)
    assert compute_relative_error(actual, Metric.from_components(L).pairwise_distances(X)) < 1e-12


def test_from_components_handles_wide_rank_deficient_map():
    L = np.zeros((3, 2**20))
    L[0, -1], L[1, 5] = 2, 1e-9
    assert np.allclose(Metric.from_components(L).components[:2, [-1, 5]] / [2, 1e-9], np.eye(2))


def test_cosine_metric_centers_and_normalizes():
    pairs = make_random_pairs()
    metric, X = Metric(W, M, centre=pairs.X[0]), pairs.X
    Z, linear = metric.transform(X), (X[1:] - X[0]) @ metric.components.T
    assert np.allclose(Z[1:], linear / np.linalg.norm(linear, axis=1, keepdims=True))
    assert not Z[0].any()  # the center has no direction
    expected = np.linalg.norm(np.subtract(*Z[pairs.index.T]), axis=1)
    assert np.allclose(metric.within(pairs), expected)
    assert np.allclose(metric.distances(*X[pairs.index.T]), expected)
    assert np.allclose(metric.pairwise_distances(X)[tuple(pairs.index.T)], expected)


def test_ordered_decorrelates_and_truncated_keeps_prefix():
    X = make_random_pairs().X * [1, 2, 3, 4, 5, 6]
    metric = Metric(W, M).ordered(X)
    assert np.allclose(metric.components.T @ metric.components, compute_gram((W, M)))
    assert np.allclose(np.cov(metric.transform(X).T, bias=True), np.diag(metric.variances))
    assert (np.diff(metric.variances) < 0).all()
    assert np.allclose(metric.truncated(2).transform(X), metric.transform(X)[:, :2])
    shares = np.diag(compute_gram((W, M))) * X.var(axis=0)
    assert np.allclose(metric.feature_importances, shares / shares.sum())


@pytest.mark.parametrize(
    ("X", "message"),
    [(np.ones((2, 5)), "5 features"), (np.full((2, 6), np.nan), "NaN"), (np.ones(6), "reshape")],
)
def test_transform_rejects_invalid_input(X, message):
    with pytest.raises(ValueError, match=message):
        Metric(W, M).transform(X)


@pytest.fixture
def saved(tmp_path):
    Metric(W, M, list("abcdeé")).save(path := tmp_path / "metric")
    return path


def is_original(metric):
    same = np.array_equal(metric.W, W) and np.array_equal(metric.M, M)
    return same and metric.feature_names == tuple("abcdeé")


def test_save_and_load_round_trip(saved):
    assert is_original(Metric.load(saved))
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("is_cosine", [False, True])
def test_fitted_metric_round_trip(tmp_path, is_cosine):
    X = make_random_pairs().X
    metric = Metric(W, M, centre=X[0] if is_cosine else None).ordered(X)
    metric.save(tmp_path / "metric")
    loaded = Metric.load(tmp_path / "metric")
    assert np.array_equal(loaded.transform(X), metric.transform(X))
    assert np.array_equal(loaded.variances, metric.variances)
    assert np.array_equal(loaded.feature_importances, metric.feature_importances)


def test_format_version_1_loads_and_round_trips(tmp_path):
    metric = Metric.load(DATA / "version-1.npz")
    assert np.allclose(metric.components, [[0, 0, 3], [1.2, 1.6, 0]])
    assert metric.feature_names == ("a", "b", "c")
    metric.save(tmp_path / "again")
    assert np.array_equal(Metric.load(tmp_path / "again").components, metric.components)


def test_format_version_2_loads():
    metric = Metric.load(DATA / "version-2.npz")
    assert np.allclose(metric.components, [[1.2, 1.6, 0], [0, 0, 3]])
    assert np.allclose(metric.transform([[1, 3.5, 2]]), [[0.8, 0.6]])
    assert np.allclose(metric.variances, [2 / 3, 1 / 3])
    assert np.allclose(metric.feature_importances, np.array([2.88, 5.12, 9]) / 17)
    assert metric.feature_names == ("a", "b", "c")


def test_failed_save_keeps_previous_file(saved):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))  # as on a full disk
    try:
        with pytest.raises(OSError, match="too large") as caught:
            Metric(W, 2 * M).save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.filename == str(saved)
    assert is_original(Metric.load(saved))
    assert list(saved.parent.iterdir()) == [saved]


def test_save_preserves_file_mode(saved):
    saved.chmod(0o600)
    Metric(W, M).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("feature_names", "<U0", (10**9,)),
        ("feature_names", "<U99999999", (6,)),
        ("format", "<U0", (10**9,)),
        ("version", "<i8", (10**9,)),
        ("W", "<f8", (10**9, 3)),
        ("W", "<f8", (10**9, 0)),
        ("M", "|V0", (3, 3)),
    ],
)
def test_invalid_header_raises_before_allocation(saved, name, dtype, shape):
    header, modified = io.BytesIO(), saved.with_name("forged")
    np.lib.format.write_array_header_1_0(
        header, {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(modified, "w") as new:
        for member in old.namelist():
            new.writestr(member, header.getvalue() if member == f"{name}.npy" else old.read(member))
    with pytest.raises(ValueError, match=f"damaged.*: {name} (has dtype|declares|is empty)"):
        Metric.load(modified)


def test_truncated_file_raises(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 7):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            Metric.load(saved)


def test_corrupted_byte_raises_or_is_harmless(saved):
    whole = saved.read_bytes()
    for position in range(len(whole)):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 5]) + whole[position + 1 :])
        try:
            assert is_original(Metric.load(saved))
        except ValueError as error:
            assert str(saved) in str(error)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a drml metric"),
        ({"version": 3}, "newer drml"),
        ({"M": -M}, "damaged: M is not positive definite"),
        ({"W": 2 * W}, "damaged: W must have orthonormal"),
        ({"components": np.ones((3, 6))}, "damaged: its components"),
        ({"variances": np.ones(4)}, "damaged.*variances"),
        ({"W": np.array([{}], dtype=object)}, "damaged"),
    ],
)
def test_invalid_or_newer_file_raises(saved, change, message):
    with np.load(saved) as file:
        np.savez(other := saved.with_suffix(".npz"), **{**file, **change})
    with pytest.raises(ValueError, match=message):
        Metric.load(other)


def test_copy_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        deepcopy(Metric(W, M)).M[0, 0] = 5


def test_save_does_not_replace_protected_or_special_file(saved):
    saved.chmod(0o444)
    os.mkfifo(fifo := saved.with_name("fifo"))
    for path in saved, fifo:
        with pytest.raises(OSError, match="writable regular file"):
            Metric(W, 2 * M).save(path)
    assert is_original(Metric.load(saved))
    assert fifo.is_fifo()
    assert set(saved.parent.iterdir()) == {saved, fifo}


def test_truncating_cosine_metric_to_one_component_raises():
    with pytest.raises(ValueError, match="from 2 to 3"):
        Metric(W, M, centre=np.zeros(6)).truncated(1)
