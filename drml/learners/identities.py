"""Identities: the connected components of the graph of similar pairs."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._utils import Array, Generator
from .._utils.graph import make_adjacency
from .._utils.sampling import sample_pairs
from ..core import Pairs
from .config import MIN_COVERAGE


def find_identities(pairs: Pairs) -> Array:
    """Return a code for each row of X, in order of appearance; −1 for a row that is in no pair.

    One wrong similar pair merges two identities, which shows as dissimilar pairs inside a
    component. If removing the similar pairs that are in no triangle separates most of those, they
    are removed.
    """
    n_samples = pairs.X.shape[0]
    positives = pairs.index[pairs.positives]
    negatives = pairs.index[pairs.negatives]
    adjacency = make_adjacency(positives, n_samples)
    components = connected_components(adjacency)[1]
    conflicts = negatives[np.equal(*components[negatives.T])]
    if (
        len(conflicts) > 1
        and (in_triangle := _find_triangles(adjacency, positives)).mean() > MIN_COVERAGE
    ):
        repaired = connected_components(make_adjacency(positives[in_triangle], n_samples))[1]
        if np.equal(*repaired[conflicts.T]).mean() < 0.5:
            components = repaired
    positions = _find_first_positions(components[pairs.index], n_samples)
    return np.where(positions < pairs.index.size, positions.argsort().argsort(), -1)[components]


def sample_negatives(pairs: Pairs, identities: Array, count: int, rng: Generator) -> Array:
    """Draw up to `count` new pairs across identities, shape (m, 2), ignoring the code −1.

    If all pairs are similar and connected, as the frames of a video are, any two rows qualify.
    """
    n_samples = len(identities)
    rows = np.flatnonzero(identities >= 0)
    if len(rows) < 2:
        return np.empty((0, 2), int)
    rows = rows[_find_first_positions(pairs.index, n_samples)[rows].argsort()]
    labels = identities[rows]
    if np.ptp(labels) == 0 and len(pairs.negatives) == 0:
        labels = np.arange(len(rows))
    index = rows[sample_pairs(labels, count, False, rng)]
    drawn, given = (np.sort(each, axis=1) @ [n_samples, 1] for each in (index, pairs.index))
    return index[~np.isin(drawn, given)]


def _find_triangles(adjacency: sparse.csr_array, edges: Array, probe_count: int = 32) -> Array:
    """Return which edges (i, j) have a common neighbor, among `probe_count` neighbors of i."""
    in_triangle = np.zeros(len(edges), bool)
    degrees = np.diff(adjacency.indptr)
    pending = np.flatnonzero(degrees[edges[:, 0]])
    for probe in range(probe_count):
        if len(pending) == 0:
            break
        i, j = edges[pending].T
        neighbors = adjacency.indices[adjacency.indptr[i] + probe * degrees[i] // probe_count]
        in_triangle[pending] = adjacency[neighbors, j]
        pending = pending[~in_triangle[pending]]
    return in_triangle


def _find_first_positions(codes: Array, code_count: int) -> Array:
    """Return the first index of each code in the flattened `codes`, or their size if absent."""
    positions = np.full(code_count, codes.size)
    np.minimum.at(positions, codes.ravel(), np.arange(codes.size))
    return positions
