"""Brute-force search for each anchor's nearest positives and negatives, in bounded time."""

from collections.abc import Iterator

import numpy as np

from . import Array, Function, Matrix
from .linalg import compute_squared_norms
from .operator import make_slices
from .tables import to_dense

MAX_CELL_SIZE = 4096  # candidates for each anchor; the search is exact up to this many rows
BLOCK_ROWS = 64  # their distances to a cell fit the cache
MAX_SAMPLE_COUNT = 50_000  # rows that take part in a search


def compute_squared_distances(A: Matrix, B: Matrix, B_norms: Array | None = None) -> Array:
    """Return shape (len(A), len(B)). `B_norms` may hold the squared row norms of B."""
    distances = to_dense((-2 * A) @ B.T)
    distances += compute_squared_norms(B) if B_norms is None else B_norms
    distances += compute_squared_norms(A)[:, None]
    return distances


def find_nearest(distances: Array, mask: Array, count: int) -> tuple[Array, Array]:
    """Return the columns and values of each row's `count` smallest distances within `mask`.

    Missing entries have the value inf. On masked rows, repeated argmin beats argpartition.
    """
    distances = np.where(mask, distances, np.inf)
    rows = np.arange(len(distances))
    columns = np.empty((len(rows), count), int)
    values = np.empty(columns.shape, distances.dtype)
    for rank in range(count):
        columns[:, rank] = nearest = distances.argmin(axis=1)
        values[:, rank] = distances[rows, nearest]
        distances[rows, nearest] = np.inf
    return columns, values


def mask_duplicates(positive: Array, distances: Array, min_distance: Array) -> Array:
    """Remove the positives within `min_distance`, in rows that have another positive."""
    distinct = positive & (distances >= min_distance)
    return distinct | (positive & ~distinct.any(axis=1, keepdims=True))


def collect_pairs(anchors: Array, neighbors: Array, distances: Array) -> Array:
    """Return the (anchor, neighbor) indices that have a finite distance, shape (m, 2)."""
    is_valid = distances < np.inf
    return np.column_stack([anchors[is_valid.nonzero()[0]], neighbors[is_valid]])


def find_neighbors(
    Z: Array,
    is_anchor: Array,
    candidates: Array,
    get_masks: Function,
    positive_count: int,
    negative_count: int,
    duplicate_ratio: float,
) -> tuple[Array, Array]:
    """Return the indices of positive pairs and of negative pairs, each of shape (m, 2).

    `get_masks(rows, columns)` gives the positive and the negative mask. `candidates` lists the rows
    that can be found, sorted by target. A positive is a duplicate if its squared distance is below
    `duplicate_ratio` times that of the nearest negative.
    """
    ranks = np.full(len(Z), -1)
    ranks[candidates] = np.arange(len(candidates))
    window = np.arange(-positive_count, positive_count + 1)
    positives, negatives = [], []
    for cell in _partition_rows(Z, np.argsort(ranks).astype(np.int32), ranks >= 0):
        anchors = cell[is_anchor[cell]]
        members = cell[ranks[cell] >= 0]
        center = np.median(Z[members[:: 1 + len(members) // 16]], axis=0)  # against cancellation
        cell_vectors = Z[members] - center
        # Anchors are sorted by target, so the positives of a block lie in few columns.
        for block in make_slices(len(anchors), BLOCK_ROWS):
            rows = anchors[block]
            columns, B = members, cell_vectors
            if len(members) < len(candidates):
                # The cell may hold no positive or no negative for an anchor. Add the candidates
                # with adjacent targets, and those with extreme ones.
                is_extra = np.zeros(len(Z), bool)
                is_extra[candidates.take(ranks[rows, None] + window, mode="wrap")] = True
                is_extra[candidates[:negative_count]] = is_extra[candidates[-negative_count:]] = (
                    True
                )
                is_extra[members] = False
                extra = np.flatnonzero(is_extra)
                columns = np.concatenate([members, extra], dtype=np.int32)
                B = np.concatenate([B, Z[extra] - center])
            distances = compute_squared_distances(Z[rows] - center, B)
            positive, negative = get_masks(rows, columns)
            nearest, values = find_nearest(distances, negative, negative_count)
            negatives.append(collect_pairs(rows, columns[nearest], values))

            is_used = positive.any(axis=0)
            is_used[0] = True  # argmin needs a column
            distances = distances.compress(is_used, axis=1)
            positive = positive.compress(is_used, axis=1)
            positive = mask_duplicates(positive, distances, duplicate_ratio * values[:, :1])
            nearest, values = find_nearest(distances, positive, positive_count)
            positives.append(collect_pairs(rows, columns[is_used][nearest], values))
    return np.concatenate(positives), np.concatenate(negatives)


def _partition_rows(Z: Array, rows: Array, is_candidate: Array) -> Iterator[Array]:
    """Split `rows` along principal axes into cells of few candidates, keeping their order."""
    candidate_count = is_candidate[rows].sum()
    cell_count = -(-candidate_count // MAX_CELL_SIZE)
    if cell_count <= 1:
        yield rows
        return
    sample = Z[rows[:: 1 + 8 * len(rows) // MAX_CELL_SIZE]]
    axis = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))[1][:, -1]
    order = np.argsort(Z[rows] @ axis.astype(Z.dtype))
    left_count = candidate_count * (cell_count // 2) // cell_count
    for part in np.split(order, [1 + is_candidate[rows[order]].cumsum().searchsorted(left_count)]):
        yield from _partition_rows(Z, rows[np.sort(part)], is_candidate)


def get_class_masks(labels: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Return masks for `find_neighbors`: other rows of the same class, and other classes."""
    negative = labels[rows, None] != labels[columns]
    return ~negative & (rows[:, None] != columns), negative
