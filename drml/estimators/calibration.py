"""Calibration of a distance threshold on held-out identities."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import ks_2samp
from sklearn.metrics import roc_curve

from .._utils import Array, Generator
from .._utils.linalg import make_sketch_matrix
from .._utils.validation import check_positive
from ..core import Pairs
from ..learners import learn_pairs
from ..learners.config import MIN_IDENTITY_COUNT
from ..learners.identities import find_identities, sample_negatives
from ..metric import Metric

STRATEGIES = ("accuracy", "f_beta", "max_tpr", "max_tnr")
RATE_TOL = 1e-12  # 1 − 0.07 rounds to less than 0.93
TEST_FRACTION = 1 / 3  # of the identities
SAMPLED_NEGATIVE_COUNT = 200_000  # enough for a false-accept rate of 1e-5
SIGNIFICANCE_LEVEL = 1e-3  # at which sampled and given negatives differ in distribution
MAX_PAIRS_PER_IDENTITY_PAIR = 10  # further pairs are not independent
MIN_EXPECTED_ERRORS = 2  # with fewer, an estimated rate can be off by over a half
# Errors cluster in a few hard identities, which a small sample tends to lack. With this many
# held-out identities, the threshold aims at half of the allowed error rate.
PRIOR_IDENTITY_COUNT = 15


class TooFewPairsError(ValueError):
    """The pairs are too few to estimate the requested rate."""


@dataclass(frozen=True)
class CalibrationConfig:
    """The objective of a threshold, as described in `PairDRML.calibrate_threshold`."""

    strategy: str = "accuracy"
    min_rate: Any = None
    beta: float = 1.0
    prevalence: float | None = None

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise ValueError(f"strategy must be one of {STRATEGIES}, got {self.strategy!r}.")
        if self.has_rate_constraint != (self.strategy in ("max_tpr", "max_tnr")):
            raise ValueError(
                'min_rate is required by the strategies "max_tpr" and "max_tnr", and invalid for '
                f"the others; got strategy={self.strategy!r} and min_rate={self.min_rate}."
            )
        if not 0 <= (self.min_rate or 0) < 1:
            raise ValueError(f"min_rate must be at least 0 and less than 1, got {self.min_rate}.")
        if check_positive("beta", self.beta) != 1 and self.strategy != "f_beta":
            raise ValueError(f'beta requires strategy="f_beta", got {self.strategy!r}.')
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            raise ValueError(f"prevalence must be between 0 and 1, got {self.prevalence}.")

    @property
    def has_rate_constraint(self) -> bool:
        return self.min_rate is not None


class DistanceSample(NamedTuple):
    distances: Array
    similar: Array
    weight: Array
    identity_count: float = 1e100  # effectively infinite: the pairs count as independent


def split_pairs(pairs: Pairs, config: CalibrationConfig, rng: Generator) -> tuple[Pairs, Pairs]:
    """Return training and test pairs that share no identity, or `pairs` twice if they are too few.

    A few identities may be classes that new data will share. Without a rate constraint, the rows of
    those are split instead.
    """
    groups = find_identities(pairs)
    if not config.has_rate_constraint and _count_identities(groups) <= MIN_IDENTITY_COUNT:
        groups = np.argsort(np.argsort(groups + rng.random(len(groups))))
    group_count = groups.max() + 1
    is_test = (rng.permutation(group_count) < TEST_FRACTION * group_count)[groups]
    projection = pairs.operator @ (make_sketch_matrix(pairs.X.shape[1], 1) / pairs.operator.scale)
    is_distinct = pairs.graph.compute_products(projection) > 0
    subsets = []
    for is_selected in ~is_test, is_test:
        mask = is_selected[pairs.index].all(axis=1) & (pairs.weight > 0)
        counts = [mask[kind].sum() for kind in (pairs.positives, pairs.negatives) if len(kind)]
        if min(counts) < 2 or not is_distinct[mask].any():
            return pairs, pairs
        subsets.append(
            Pairs(pairs.operator, pairs.index[mask], pairs.similar[mask], pairs.weight[mask])
        )
    return subsets[0], subsets[1]


def compute_threshold(
    metric: Metric,
    pairs: Pairs,
    split: tuple[Pairs, Pairs],
    config: CalibrationConfig,
    options: dict[str, Any],
    rng: Generator,
) -> float:
    """Return the distance threshold for `metric`.

    The metric was fitted on ``split[0]`` if `config.min_rate` is set, and otherwise on `pairs`.
    """
    train, test = split
    # The default weights of each class sum to ½, so count × weight is proportional to its total
    # sample_weight. Without dissimilar pairs, the totals are equal.
    totals: Array = np.ones(2)
    if not pairs.similar.all():
        totals = np.bincount(pairs.similar) * np.bincount(pairs.similar, pairs.weight)
    if config.has_rate_constraint or test is pairs:
        sample = _measure_distances(test, metric, rng)
        if test is pairs:  # training pairs give no evidence for a rate
            sample = sample._replace(identity_count=0)
        return find_threshold(sample, totals, config)

    # Calibrate a second fit on the held-out pairs, and transfer its threshold by their scales.
    options = options | {"n_components": len(metric.M), "cosine": metric.centre is not None}
    options.update(initial_point=None, callback=None, progress=False)
    try:
        calibration_metric = learn_pairs(train, **options).metric
    except Exception as error:
        error.add_note("PairDRML was fitting a subset of the pairs, to calibrate its threshold.")
        raise
    scale = metric.within(train).mean() / calibration_metric.within(train).mean()
    return scale * find_threshold(_measure_distances(test, calibration_metric, rng), totals, config)


def find_threshold(sample: DistanceSample, totals: Array, config: CalibrationConfig) -> float:
    """Return the best point of the ROC curve, midway between two distances of the sample.

    `totals` holds the total weights of the dissimilar and of the similar pairs.
    """
    distances, similar, weight, _ = sample
    max_error_rate = _compute_max_error_rate(sample, config) if config.has_rate_constraint else 1
    if similar.all() or not similar.any():
        raise ValueError("Calibration requires both similar and dissimilar pairs.")
    if config.prevalence is not None:
        totals = np.array([1 - config.prevalence, config.prevalence])
    fpr, tpr, scores = roc_curve(similar, -distances, sample_weight=weight, drop_intermediate=False)
    false_accepts = fpr * totals[0]
    true_accepts = tpr * totals[1]
    objectives = {
        "accuracy": true_accepts - false_accepts,
        "f_beta": true_accepts / (true_accepts + false_accepts + config.beta**2 * totals[1]),
        "max_tpr": np.where(fpr <= max_error_rate, tpr, -1),
        "max_tnr": np.where(1 - tpr <= max_error_rate, 1 - fpr, -1),
    }
    sorted_distances = -scores[1:]
    thresholds = np.r_[
        np.nextafter(sorted_distances[0], -1),
        (sorted_distances[:-1] + sorted_distances[1:]) / 2,
        sorted_distances[-1],
    ]
    return float(thresholds[objectives[config.strategy].argmax()])


def _compute_max_error_rate(sample: DistanceSample, config: CalibrationConfig) -> float:
    """Return the error rate to aim at. Raise if the sample is too small to estimate it."""
    k = sample.identity_count
    is_similar = config.strategy == "max_tnr"
    independent_count = MAX_PAIRS_PER_IDENTITY_PAIR * (k if is_similar else k * (k - 1) / 2)
    count = int(min(np.sum(sample.similar == is_similar), independent_count))
    rate = 1 - config.min_rate + RATE_TOL
    if count < (required_count := math.ceil(MIN_EXPECTED_ERRORS / rate)):
        raise TooFewPairsError(
            f"A false-{'reject' if is_similar else 'accept'} rate of {100 * rate:.3g}% needs at "
            f"least {required_count:,} {'' if is_similar else 'dis'}similar pairs of held-out "
            f"identities, and there are {count:,} independent ones. Use more identities, lower "
            "min_rate, or pass that many pairs to calibrate_threshold (Pairs.sample takes "
            "n_dissimilar)."
        )
    return rate / (1 + (PRIOR_IDENTITY_COUNT / k) ** 2)


def _measure_distances(pairs: Pairs, metric: Metric, rng: Generator) -> DistanceSample:
    """Return the distances of `pairs` and of sampled negatives.

    The latter are omitted if a Kolmogorov–Smirnov test distinguishes them from the given negatives.
    """
    identities = find_identities(pairs)
    mask = pairs.weight > 0
    distances, similar, weight = metric.within(pairs)[mask], pairs.similar[mask], pairs.weight[mask]
    index = sample_negatives(pairs, identities, SAMPLED_NEGATIVE_COUNT, rng)
    if len(index):
        sampled = metric.within(Pairs(pairs.operator, index, np.zeros(len(index))))
        # Candidates from a blocking step are nearer than sampled pairs. If the identities are
        # fragments of classes, the sampled pairs include true matches, and are the nearer ones.
        if (
            similar.all()
            or ks_2samp(distances[~similar], sampled, method="asymp").pvalue > SIGNIFICANCE_LEVEL
        ):
            mean_weight = 1.0 if similar.all() else weight[~similar].mean()
            distances = np.concatenate([distances, sampled])
            weight = np.pad(weight, (0, len(index)), constant_values=mean_weight)
            similar = np.pad(similar, (0, len(index)))
    return DistanceSample(distances, similar, weight, _count_identities(identities))


def _count_identities(identities: Array) -> float:
    """Return the effective number of identities, to which small ones contribute little."""
    sizes = np.bincount(identities[identities >= 0])
    return float(sizes.sum() ** 2 / np.sum(sizes**2))
