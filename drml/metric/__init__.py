"""A learned metric: its linear map, its file format, and ranking by it."""

from .metric import Metric
from .ranking import Ranks, rank_matches

__all__ = ["Metric", "Ranks", "rank_matches"]
