"""Learn a projection W and a Mahalanobis metric M together, on St(p, n) × S₊₊ᵖ / O(p)."""

from . import datasets
from .core import (
    Burg,
    Check,
    Comparison,
    Logistic,
    Pairs,
    Problem,
    Softmax,
    StiefelSPDQuotient,
    WeightedSum,
    check_gradient,
    check_hessian,
)
from .learners import learn, learn_matches, learn_pairs
from .metric import Metric, Ranks, rank_matches
from .optimize import History, Interrupted, Result, Status, solve

__version__ = "0.4.0"
__all__ = [
    "Burg",
    "Check",
    "Comparison",
    "History",
    "Interrupted",
    "Logistic",
    "Metric",
    "Pairs",
    "Problem",
    "Ranks",
    "Result",
    "Softmax",
    "Status",
    "StiefelSPDQuotient",
    "WeightedSum",
    "check_gradient",
    "check_hessian",
    "datasets",
    "learn",
    "learn_matches",
    "learn_pairs",
    "rank_matches",
    "solve",
]
