"""Random sampling of rows and pairs, by class."""

import numpy as np

from . import Array, Generator


def rank_within_classes(labels: Array, rng: Generator) -> Array:
    """Return each row's position in a random permutation of its class."""
    order = np.argsort(labels + rng.random(len(labels)))
    sizes = np.bincount(labels)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return ranks


def sample_pairs(labels: Array, count: int, similar: bool, rng: Generator) -> Array:
    """Draw up to `count` distinct pairs uniformly, within classes or across them; shape (m, 2)."""
    order = np.argsort(labels, kind="stable")
    # In class order, a row is followed by one run of its own class, then one of other classes.
    class_ends = np.bincount(labels).cumsum()[labels[order]]
    starts = np.arange(1, len(labels) + 1) if similar else class_ends
    ends = np.cumsum((class_ends if similar else len(labels)) - starts)
    drawn = rng.choice(ends[-1], min(count, ends[-1]), replace=False)
    first = ends.searchsorted(drawn, side="right")
    return order[np.column_stack([first, starts[first] + ends[first] - 1 - drawn])]
