"""Nearest-neighbor error and time of `drml.learn`, beside PCA, LDA, NCA and LMNN."""

from contextlib import suppress
from functools import partial

import numpy as np
import peers
from protocol import (
    compute_knn_error,
    get_n_components,
    iter_splits,
    load_sets,
    measure_time,
    parse_arguments,
    print_table,
)
from scipy.stats import gmean

import drml


def score(method, folds, p):
    """The error on each split, and the mean seconds."""
    errors, seconds = [], []
    for train, test, y_train, y_test in folds:
        L, elapsed = measure_time(method, train, y_train, p or get_n_components(train))
        errors.append(compute_knn_error(L, train, test, y_train, y_test))
        seconds.append(elapsed)
    return np.array(errors), np.mean(seconds)


def compare(folds, p):
    scores = {
        "PCA": score(lambda X, y, p: peers.fit_pca(X, p), folds, p),
        "LDA": score(peers.fit_lda, folds, p),
        "NCA": min(
            (score(partial(peers.fit_nca, norm=norm), folds, p) for norm in (1, 3, 10)),
            key=lambda each: each[0].mean(),
        ),
    }
    if peers.HAVE_METRIC_LEARN:
        with suppress(TimeoutError):
            scores["LMNN"] = score(peers.fit_lmnn, folds, p)
    return scores, score(lambda X, y, p: drml.learn(X, y, p).metric.components, folds, p)


def main():
    arguments = parse_arguments(__doc__, components={"type": int, "help": "p, for all sets"})
    error_rows, time_rows, ratios, lmnn_gains = [], [], [], []
    for name, X, y in load_sets(arguments.data_directory, arguments.sets):
        folds = list(iter_splits(X, y))
        scores, (errors, seconds) = compare(folds, arguments.components)
        means = {peer: results.mean() for peer, (results, _) in scores.items()}
        best = min(means, key=means.get)
        difference = errors - scores[best][0]
        shown = [
            f"{means[peer]:.2f}" if peer in means else "–" for peer in ("PCA", "LDA", "NCA", "LMNN")
        ]
        standard_error = difference.std(ddof=1) / np.sqrt(len(difference))
        error_rows.append(
            [
                name,
                *shown,
                f"{errors.mean():.2f}",
                f"{difference.mean():+.2f} ± {standard_error:.2f}",
            ]
        )
        nca, lmnn = scores["NCA"][1], scores.get("LMNN", (None, None))[1]
        ratios.append(
            [
                *((errors.mean() + 0.5) / (means[peer] + 0.5) for peer in ("NCA", best)),
                nca / seconds,
            ]
        )
        lmnn_gains.append((lmnn or peers.LMNN_SECONDS) / seconds)
        shape = "{:,} × {:,}".format(*folds[0][0].shape)
        time_rows.append(
            [name, shape, f"{seconds:.3f}", f"{nca:.3f}", f"{lmnn:.1f}" if lmnn else "–"]
        )
    print_table(["set", "PCA", "LDA", "NCA", "LMNN", "drml", "drml − best peer"], error_rows)
    print_table(["set", "training rows × features", "drml, s", "NCA, s", "LMNN, s"], time_rows)
    to_nca, to_best, speed = gmean(ratios)
    print(f"Geometric means: {to_nca:.3f} of NCA's error, {to_best:.3f} of the best peer's,")
    print(f"{speed:.1f} times NCA's speed")
    if peers.HAVE_METRIC_LEARN:
        print(f"and {gmean(lmnn_gains):.0f} times LMNN's, counting a time-out as its limit.")
    else:
        print("LMNN was left out: it needs the extra 'peers'.")


if __name__ == "__main__":
    main()
