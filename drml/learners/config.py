"""The learners' constants, the user's options, and the hyperparameters that follow from both."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pymanopt.optimizers.optimizer import Optimizer

from .._utils import Function
from .._utils.linalg import SKETCH_RANK
from .._utils.validation import check_callables, check_instance
from ..core import Burg, Comparison, Logistic
from ..optimize import StoppingCriteria

# Preprocessing and cross-validation.
OUTLIER_RANGE_RATIO = 20  # in units of the feature's trimmed range
MIN_OUTLIER_TEST_SIZE = 10  # fewer rows give no trimmed range
F_STATISTIC_EXPONENT = 0.35
PRIOR_SAMPLE_COUNT = 50  # sample size at which an estimate has half its full weight
RIDGE_GRID = (50, 5, 1.5, 0.5, 0.15, 0.015)  # in mean eigenvalues; ties go to the largest
VALIDATION_SIZE = 320  # more rows selected no better
SAMPLES_PER_STRATUM = 8  # are drawn together, so that each has positives in the sample
MIN_CLASSES_FOR_CLASS_SPLIT = 16  # from here, the folds share no class

# Pair mining.
POSITIVE_COUNT, NEGATIVE_COUNT = 6, 8  # for each anchor: enough to outvote wrong labels
DUPLICATE_RATIO = 0.05  # of the squared distance to the nearest negative
MIN_ANCHOR_COUNT, ANCHORS_PER_PARAMETER = 1000, 0.15
MAX_CLASS_RATIO = 3  # anchors of one class, relative to the second largest class
POSITIVE_QUANTILE, NEGATIVE_QUANTILE = 0.05, 0.25  # of the distances between graded targets
TARGET_BIN_COUNT = 10
MAX_SAMPLED_NEGATIVES = 20_000  # for given pairs; more did not help
MIN_COVERAGE = 0.9  # the fraction of pairs that must agree with the inferred identities
MAX_NORM_RATIO = 1.5  # queries and documents whose norms differ by more share no center

# Optimization.
MAX_LINEAR_COMPONENTS = 256  # by default; new classes may differ in any direction
MAX_OPTIMIZED_COMPONENTS = 64  # the others keep their initial value
LOW_DIMENSION = 10  # below it, neighbors change faster, so negatives and rounds increase
CONTRAST_WEIGHT = 0.4  # of the positive scatter, subtracted from the negative scatter
BURG_WEIGHT = 3e-3
SPHERICITY_SHRINKAGE, COSINE_SHRINKAGE = 0.05, 0.7
MIN_IDENTITY_COUNT = 12  # with this many identities, given pairs get half of the update
MAX_INITIAL_SCALE = 4  # of a user's initial point; beyond it the loss saturates
PENALTY_STEP_COUNT, PENALTY_TOL = 100, 1e-4  # a penalty takes effect only near the optimum
NEIGHBOR_LOSS = Comparison(margin=0.25, epsilon=0.05)  # bounded, against wrong labels
PAIR_LOSS = Logistic(beta=1, threshold=3)  # soft, so that all pairs count

# Bounds on time and memory.
MAX_DENSE_SIZE = 2**24  # entries of the working copy of X, and of a default map
MAX_SAMPLE_SIZE = 2**20  # entries of a dense sample of X
MIN_FLOAT32_SIZE = 2**16  # entries; a smaller working copy is no slower in float64
MAX_SPAN_DIMENSION = 1024  # rows of a wide X whose Gram matrix is still worth factoring
MAX_CONTRAST_RANK = 512  # axes of a full-width metric that get their own initial gain


@dataclass(frozen=True)
class Options:
    """The user's arguments, as described in `learn`."""

    n_components: int | None
    cosine: bool
    optimizer: Optimizer | None
    loss: Function | None
    regularizer: Any
    penalty: Any
    initial_point: Any
    criteria: StoppingCriteria
    progress: bool

    def __post_init__(self) -> None:
        check_callables(loss=self.loss, regularizer=self.regularizer, penalty=self.penalty)
        if self.optimizer is not None:
            check_instance("optimizer", self.optimizer, Optimizer)
        prior: Any = self.regularizer.prior if isinstance(self.regularizer, Burg) else None
        if np.ndim(prior) and (prior != prior[0, 0] * np.eye(len(prior))).any():
            raise ValueError(
                "A learner selects its own axes, so Burg's prior must be a multiple of I. "
                "Express any other prior as a penalty on the map L."
            )


@dataclass(frozen=True)
class Config:
    """Hyperparameters. Each kind of supervision has its own, which `resolve_config` adapts."""

    loss: Any = NEIGHBOR_LOSS
    initial_distance: float = 7  # mean squared pair distance at initialization
    round_count: int = 3
    step_count: float = 4  # in each round; stopping early regularizes W
    tol: float = 0
    ridges: tuple[float, ...] = RIDGE_GRID
    whitening_rank: int = SKETCH_RANK
    shrinkage: float = 0
    burg_sample_weight: float = 2  # over the effective sample size; added to BURG_WEIGHT
    optimized_count: int = MAX_OPTIMIZED_COMPONENTS
    anchor_count: int = MIN_ANCHOR_COUNT
    negative_count: int = NEGATIVE_COUNT
    has_penalty: bool = False


def resolve_config(config: Config, options: Options, features: Any) -> Config:
    """Adapt `config` to the options and to the size of the problem."""
    n_samples, n_features = features.operator.shape
    n_components = features.n_components
    has_penalty = False
    if options.penalty is not None:  # unless it is negligible at a random map of typical scale
        L = np.random.default_rng(0).normal(0, n_features**-0.5, (n_components, n_features))
        value = options.penalty(L * features.inverse_std @ features.selection_matrix.T)
        has_penalty = np.max(abs(value)) > PENALTY_TOL
    effort = max(1, min(n_features, LOW_DIMENSION) / n_components)
    parameter_count = n_features * min(n_components, MAX_OPTIMIZED_COMPONENTS)
    changes: dict[str, Any] = {
        "anchor_count": int(max(MIN_ANCHOR_COUNT, ANCHORS_PER_PARAMETER * parameter_count)),
        "negative_count": round(NEGATIVE_COUNT * effort),
        "has_penalty": has_penalty,
    }
    if has_penalty:
        changes.update(step_count=PENALTY_STEP_COUNT, tol=PENALTY_TOL, optimized_count=n_components)
    if options.optimizer is not None:  # it has its own limits
        changes.update(step_count=np.inf, tol=0)
    if config.round_count > 1:
        # Few rows of many features are separable, and a third round changes little.
        is_separable = n_samples < min(n_features, MAX_SPAN_DIMENSION)
        round_count = 2 if is_separable else config.round_count
        changes.update(round_count=round(round_count * np.sqrt(effort)))
    elif options.criteria.max_iterations is not None:
        changes.update(step_count=np.inf)
    if options.criteria.tol is not None:
        changes.update(tol=options.criteria.tol)
    if options.loss is not None:
        changes.update(loss=options.loss)
    return replace(config, **changes)


def get_sample_count(n_features: int) -> int:
    """Return the number of rows in a dense sample of X."""
    return min(max(MAX_SAMPLE_SIZE // n_features, SKETCH_RANK), VALIDATION_SIZE)
