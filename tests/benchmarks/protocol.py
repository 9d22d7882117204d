"""Data, splits, scores and tables that the benchmarks share."""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

SEEDS = range(3)
BUNDLED = ("digits", "iris", "wine", "breast_cancer")


def parse_arguments(description, data=True, **extra):
    """Parse the arguments, and limit the threads as they ask."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data_directory", nargs="?", type=Path, help="of NAME.npz files")
        parser.add_argument("--sets", nargs="+", help="names to run (default: all)")
    parser.add_argument("--threads", type=int, default=1, help="0 leaves the default (default: 1)")
    for name, options in extra.items():
        parser.add_argument(f"--{name}", **options)
    arguments = parser.parse_args()
    threadpool_limits(arguments.threads or None)
    return arguments


def compute_error_ratio(errors, others):
    """The geometric mean of the ratios of errors in percent, softened near zero."""
    return np.exp(np.mean(np.log(np.add(errors, 0.5) / np.add(others, 0.5))))


def load_sets(data_directory, names=None):
    """Yield (name, X, y) from the directory, or from scikit-learn where it has the name."""
    for name in names or (
        sorted(f.stem for f in data_directory.glob("*.npz")) if data_directory else BUNDLED
    ):
        if name in BUNDLED:
            X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        else:
            with np.load(data_directory / f"{name}.npz") as file:
                X, y = file["X"], file["y"]
        yield name, X.astype(float), y


def compute_row_norm(X):
    return np.sqrt(np.mean(np.sum(X**2, axis=1)))


def normalize(train, test):
    """Center and scale both by the training rows."""
    is_narrow = train.shape[1] < 64
    scaler = StandardScaler(with_std=is_narrow).fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    scale = 1 if is_narrow else compute_row_norm(train)
    return train / scale, test / scale


def get_n_components(X):
    return min(X.shape[1], 10 if X.shape[1] < 64 else 30)


def iter_splits(X, y):
    """Yield (train, test, train labels, test labels) for three 70/30 splits."""
    if len(X) > 5000:
        X, _, y, _ = train_test_split(X, y, train_size=5000, stratify=y, random_state=0)
    for seed in SEEDS:
        train, test, *labels = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
        yield *normalize(train, test), *labels


def compute_knn_error(L, train, test, y_train, y_test):
    """Error of distance-weighted 3-NN after x -> Lx, in percent."""
    classifier = KNeighborsClassifier(3, weights="distance").fit(train @ L.T, y_train)
    return 100 * (1 - classifier.score(test @ L.T, y_test))


def measure_time(function, *args, **kwargs):
    start = time.perf_counter()
    value = function(*args, **kwargs)
    return value, time.perf_counter() - start


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
