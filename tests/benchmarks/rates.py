"""The rates that `PairDRML.fit` sets, measured on new identities over ten 50/50 splits."""

import numpy as np
from protocol import load_sets, parse_arguments, print_table
from verification import split_identities

import drml
from drml.estimators import PairDRML

RATE_PARAMS = {
    "1% false accepts": {"strategy": "max_tpr", "min_rate": 0.99},
    "95% true accepts": {"strategy": "max_tnr", "min_rate": 0.95},
}
MISLABELED_FRACTION = 0.006  # of the similar pairs


def measure_rates(X, y, params, mislabeled_fraction):
    """Return the mean false and true accepts in percent, over the splits that are not refused."""
    results = []
    for seed, (A, a, B, b) in enumerate(split_identities(X, y, 10)):
        train, test = drml.Pairs.sample(A, a), drml.Pairs.sample(B, b, n_dissimilar=100_000)
        similar, rng = train.similar.copy(), np.random.default_rng(seed)
        similar[
            rng.choice(np.flatnonzero(~similar), round(mislabeled_fraction * similar.sum()))
        ] = True
        try:
            model = PairDRML(preprocessor=A).fit(train.index, similar, calibration_params=params)
        except ValueError:
            continue
        accepted = model.metric_.within(test) <= model.threshold_
        results.append([accepted[~test.similar].mean(), accepted[test.similar].mean()])
    if not results:
        return "refused"
    false, true = 100 * np.mean(results, axis=0)
    return f"{false:.2f}, {true:.1f}" + (f" ({len(results)} splits)" if len(results) < 10 else "")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    cases = [
        *((params, 0) for params in RATE_PARAMS.values()),
        (RATE_PARAMS["1% false accepts"], MISLABELED_FRACTION),
    ]
    rows = [
        [name, len(np.unique(y)) // 2, *(measure_rates(X, y, *case) for case in cases)]
        for name, X, y in load_sets(arguments.data_directory, arguments.sets)
    ]
    print_table(["set", "training identities", *RATE_PARAMS, "1%, with wrong pairs"], rows)
