"""The manifold, the cost with its derivatives, and the derivative checks. It tunes nothing."""

from .diagnostics import Check, check_gradient, check_hessian
from .losses import Comparison, Logistic, Softmax, WeightedSum
from .manifold import StiefelSPDQuotient
from .pairs import Pairs
from .problem import Problem
from .regularizers import Burg

__all__ = [
    "Burg",
    "Check",
    "Comparison",
    "Logistic",
    "Pairs",
    "Problem",
    "Softmax",
    "StiefelSPDQuotient",
    "WeightedSum",
    "check_gradient",
    "check_hessian",
]
