"""Unseen identities: ROC AUC beside ITML, KISSME and XQDA; rank-1 and false-accept rates."""

import numpy as np
import peers
from protocol import SEEDS, load_sets, measure_time, normalize, parse_arguments, print_table
from sklearn.metrics import roc_auc_score

import drml
from drml.estimators import PairDRML

PAIRS, COMPONENTS = 10_000, 30


def draw(y, rng):
    """Up to PAIRS distinct pairs of each kind."""
    same = y[:, None] == y
    sides = [rng.permutation(np.argwhere(np.triu(kind, 1)))[:PAIRS] for kind in (same, ~same)]
    index = np.concatenate(sides)
    return index, np.arange(len(index)) < len(sides[0])


def get_methods(p):
    """Each method's settings, of which a peer gets the best in hindsight."""
    results = {
        "Euclidean": [lambda X, *_: np.eye(X.shape[1])],
        "ITML": [peers.fit_itml],
        "KISSME": [lambda *data, k=k: peers.fit_kissme(*data, k) for k in (30, 70)],
        "XQDA": [lambda *data, ridge=ridge: peers.fit_xqda(*data, p, ridge) for ridge in (0.01, 1)],
        "drml": [lambda *data: drml.learn_pairs(drml.Pairs(*data), p).metric.components],
    }
    return {
        name: each for name, each in results.items() if name != "ITML" or peers.HAVE_METRIC_LEARN
    }


def score(method, X, y):
    """Return the mean AUC in percent and the mean seconds, over splits of the identities."""
    scores = []
    for seed in SEEDS:
        rng, identities = np.random.default_rng(seed), np.unique(y)
        is_train = np.isin(y, rng.permutation(identities)[: len(identities) // 2])
        train, test = normalize(X[is_train], X[~is_train])
        L, seconds = measure_time(method, train, *draw(y[is_train], rng))
        index, similar = draw(y[~is_train], rng)
        distances = np.linalg.norm(np.diff((test @ L.T)[index], axis=1), axis=2)
        scores.append((100 * roc_auc_score(similar, -distances), seconds))
    return tuple(np.mean(scores, axis=0))


def split_identities(X, y, count):
    for seed in range(count):
        identities = np.unique(y)
        is_train = np.isin(
            y, np.random.default_rng(seed).permutation(identities)[: len(identities) // 2]
        )
        yield X[is_train], y[is_train], X[~is_train], y[~is_train]


def report_two_views(X, y):
    """With two rows for each identity, report rank-1 and the false-accept rates."""
    order, rows = np.argsort(y, kind="stable"), []
    for A, a, B, b in split_identities(X[order], y[order], 10):
        pairs, test = drml.Pairs.sample(A, a), drml.Pairs.sample(B, b, n_dissimilar=10**6)
        many = draw(a, np.random.default_rng(0))
        metrics = [
            drml.Metric.from_components(np.eye(A.shape[1])),
            *(drml.Metric.from_components(peers.fit_kissme(A, *many, k)) for k in (30, 70)),
            drml.learn(A, a).metric,
            drml.learn_pairs(pairs).metric,
        ]
        row = [drml.rank_matches(B[::2], B[1::2], metric=metric).recall(1) for metric in metrics]
        for rate in (0.01, 0.001):
            params = {"strategy": "max_tpr", "min_rate": 1 - rate}
            model = PairDRML(preprocessor=A).fit(pairs.index, pairs.similar, None, params)
            row.append(np.mean(model.metric_.within(test)[~test.similar] <= model.threshold_))
        rows.append(row)
    header = ["rank-1, %: Euclidean", "KISSME, 30", "KISSME, 70", "`learn`", "`learn_pairs`"]
    header += ["false accepts, %: 1 asked", "0.1 asked"]
    print_table(header, [[f"{100 * value:.3g}" for value in np.mean(rows, axis=0)]])


def main():
    arguments = parse_arguments(__doc__)
    table = {}
    for name, X, y in load_sets(arguments.data_directory, arguments.sets):
        if set(np.bincount(y)) == {2}:
            report_two_views(X, y)
        if len(np.unique(y)) >= 4:  # two identities on each side
            best = {
                method: max(score(setting, X, y) for setting in settings)
                for method, settings in get_methods(min(COMPONENTS, X.shape[1])).items()
            }
            tuned = max(best["KISSME"], best["XQDA"])
            table[name] = [*(auc for auc, _ in best.values()), tuned[0], best["drml"][1]]
    table["mean"] = np.mean(list(table.values()), axis=0)
    header = ["set", *get_methods(1), "better of KISSME, XQDA", "drml, s"]
    print_table(header, [[name, *(f"{v:.2f}" for v in row)] for name, row in table.items()])


if __name__ == "__main__":
    main()
