"""MRR@10 and time of `drml.learn_matches`, beside the original vectors and a PyTorch adapter.

Each NAME.npz holds queries, documents and matches. A set is NAME, or NAME/M for M training matches.
With no directory, this times a million memory-mapped documents instead.
"""

import tempfile
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import peers
import torch
from protocol import SEEDS, compute_error_ratio, measure_time, parse_arguments, print_table
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import drml

SETTINGS = list(product((0.001, 0.005), (10, 40)))  # the adapter's rates and epochs


def split_matches(matches, n_queries, seed, max_match_count):
    """Training and test matches that share no query and no document."""
    query, document = matches.T
    size, rng = n_queries + document.max() + 1, np.random.default_rng(seed)
    edges = sparse.coo_array((np.ones(len(query)), (query, n_queries + document)), (size, size))
    count, components = connected_components(edges)
    is_test = (rng.random(count) < 0.3)[components[query]]
    return rng.permutation(matches[~is_test])[:max_match_count], matches[is_test]


def run_trial(Q, D, train, test, p):
    """MRR@10 of each method, then the seconds of the adapter's 40 epochs and of drml."""

    def mrr(metric):
        return 100 * drml.rank_matches(Q, D, test, metric).mrr(10)

    query_rows, query = np.unique(train[:, 0], return_inverse=True)
    matches, adapters = np.column_stack([query, train[:, 1]]), []
    for setting in SETTINGS:
        (L, centre), seconds = measure_time(
            peers.fit_adapter, Q[query_rows], D, matches, p or 128, *setting
        )
        adapters.append(mrr(drml.Metric.from_components(L, centre=centre)))
    result, drml_value = measure_time(drml.learn_matches, Q, D, train, p)
    cut = drml.learn_matches(Q, D, train, 128).metric.truncated(p) if p else result.metric
    edges = train + np.array([0, len(Q)])
    pairs = drml.learn_pairs(drml.Pairs(np.vstack([Q, D]), edges, np.ones(len(edges))), p)
    return (
        *adapters,
        mrr(None),
        mrr(result.metric),
        mrr(cut),
        mrr(pairs.metric),
        seconds,
        drml_value,
    )


def compare(data_directory, names):
    rows = {}
    for case, p in product(names, (32, 64, None)):
        name, _, max_match_count = case.partition("/")
        with np.load(data_directory / f"{name}.npz") as file:
            Q, D, matches = (
                file["queries"].astype("f4"),
                file["documents"].astype("f4"),
                file["matches"],
            )
        splits = (
            split_matches(matches, len(Q), seed, int(max_match_count) if max_match_count else None)
            for seed in SEEDS
        )
        means = np.mean([run_trial(Q, D, *split, p) for split in splits], axis=0)
        rows[f"{case} | {p or 'default'}"] = [means[4], means[:4].max(), *means[5:]]
    header = (
        "set | p",
        "original",
        "adapter",
        "drml",
        "cut from 128",
        "`learn_pairs`",
        "adapter, s",
        "drml, s",
    )
    print_table(header, [[case, *(f"{value:.2f}" for value in row)] for case, row in rows.items()])
    _, adapter, drml_value, _, _, peer_seconds, drml_seconds = np.transpose(list(rows.values()))
    speed = np.exp(np.log(peer_seconds / drml_seconds).mean())
    error = compute_error_ratio(100 - drml_value, 100 - adapter)
    print(f"{error:.3f} of the adapter's error, at {speed:.2f} times its speed")


def measure_million_documents():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as data_directory:
        D = np.memmap(Path(data_directory, "documents"), "f4", "w+", shape=(10**6, 384))
        for block in np.split(D, 100):
            block[:] = rng.standard_normal(block.shape, "f4") * np.geomspace(2, 0.5, 384)
        matches = np.column_stack([np.arange(50_000), rng.choice(10**6, 50_000, replace=False)])
        Q = D[matches[:, 1]] + 1.5 * rng.standard_normal((50_000, 384), "f4")
        W = np.ones((384, 64), "f4")
        products = min(measure_time(lambda: D.T @ (D @ W))[1] for _ in range(3))
        tracemalloc.start()
        seconds = measure_time(drml.learn_matches, Q, D, matches, 64)[1]
        peak = tracemalloc.get_traced_memory()[1]
    print(f"{seconds:.1f} s, which is {seconds / products:.0f} products; {peak / 1e6:,.0f} MB")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    torch.set_num_threads(arguments.threads or torch.get_num_threads())
    compare(
        arguments.data_directory, arguments.sets
    ) if arguments.data_directory else measure_million_documents()
