"""Metrics without tuning. The learners select pairs and hyperparameters, then call the core."""

from .api import learn, learn_matches, learn_pairs

__all__ = ["learn", "learn_matches", "learn_pairs"]
