"""MRR@10 with an index that cannot be rebuilt, and with one of sign bits."""

from itertools import product

import numpy as np
import peers
import torch
from protocol import SEEDS, parse_arguments, print_table
from search import split_matches

import drml

SETTINGS = list(product((0.0003, 0.001), (5, 20)))  # the query adapter's rates and epochs


def run_trial(Q, D, train, test):
    def mrr(queries, documents):
        return 100 * drml.rank_matches(queries, documents, test).mrr(10)

    metric = drml.learn_matches(Q, D, train).metric
    adapters = [mrr(Q @ peers.fit_query_adapter(Q, D, train, *each).T, D) for each in SETTINGS]
    maps = np.asarray, metric.transform, metric.rotated().transform
    bits = [mrr(np.sign(each(Q)), np.sign(each(D))) for each in maps]
    return *adapters, mrr(Q, D), mrr(metric.transform_queries(Q), D), *bits


if __name__ == "__main__":
    arguments, rows = parse_arguments(__doc__), {}
    torch.set_num_threads(arguments.threads or torch.get_num_threads())
    for name in arguments.sets:
        with np.load(arguments.data_directory / f"{name}.npz") as file:
            Q, D = (file[side].astype("f4") for side in ("queries", "documents"))
            splits = [split_matches(file["matches"], len(Q), seed, None) for seed in SEEDS]
        means = np.mean([run_trial(Q, D, *split) for split in splits], axis=0)
        rows[name] = [means[4], means[:4].max(), *means[5:]]
    rows["mean"] = np.mean(list(rows.values()), axis=0)
    header = "set", "original", "query adapter", "`transform_queries`"
    header += "bits: original", "learned", "learned, `rotated`"
    print_table(header, [[name, *(f"{v:.1f}" for v in row)] for name, row in rows.items()])
