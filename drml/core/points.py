"""Where the points of a pymanopt manifold store (W, M), and conversion of initial points."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from pymanopt.manifolds import Product, Stiefel, SymmetricPositiveDefinite
from pymanopt.manifolds.manifold import Manifold

from .._utils.manifolds import call_with_seed, get_factors
from .._utils.tables import find_column_order
from .._utils.validation import unpack_metric
from .manifold import Point, StiefelSPDQuotient


class MetricLocation(NamedTuple):
    indices: list[int]  # into a point: [i] for a nested (W, M), or [i, j] for W and M
    shape: tuple[int, int]  # of W
    is_whole_point: bool

    def get(self, point: Any) -> Point:
        entries = tuple(point[index] for index in self.indices)
        return entries[0] if len(entries) == 1 else entries

    def replace(self, point: Any, metric: Point) -> Any:
        if self.is_whole_point:
            return metric
        entries = dict(zip(self.indices, [metric] if len(self.indices) == 1 else metric))
        return [entries.get(index, entry) for index, entry in enumerate(point)]


def locate_metric(manifold: Manifold) -> MetricLocation | None:
    """Return None unless each point holds exactly one (W, M)."""
    factors = list(enumerate(get_factors(manifold)))
    is_product = isinstance(manifold, Product)
    locations = [
        MetricLocation([i] if is_product else [0, 1], (factor.n, factor.p), not is_product)
        for i, factor in factors
        if isinstance(factor, StiefelSPDQuotient)
    ] or [
        MetricLocation([i, j], shape, (i, j, len(factors)) == (0, 1, 2))
        for i, stiefel in factors
        for j, spd in factors
        if isinstance(stiefel, Stiefel) and isinstance(spd, SymmetricPositiveDefinite)
        if (shape := stiefel.zero_vector(None).shape)[1:] * 2 == spd.zero_vector(np.eye(1)).shape
    ]
    return locations[0] if len(locations) == 1 else None


def resolve_initial_point(problem: Any, location: MetricLocation | None, given: Any) -> Any:
    """Return a point of the problem's manifold, from None, a point, a `Result` or a `Metric`."""
    if given is None and (point := getattr(problem, "initial_point", None)) is not None:
        return point
    point = None
    if given is None or not (location and location.is_whole_point):
        point = call_with_seed(0, deepcopy(problem.manifold).random_point)
        if given is None:
            return point
        if _get_shapes(candidate := getattr(given, "point", given)) == _get_shapes(point):
            return candidate
    if location is None:
        raise ValueError(f"initial_point must be a point of shapes {_get_shapes(point)}.")
    metric = getattr(given, "metric", given)
    W, M = unpack_metric(metric)
    expected_names = getattr(getattr(problem, "operator", None), "feature_names", None)
    W = W[find_column_order(getattr(metric, "feature_names", None), expected_names) or slice(None)]
    if W.shape != location.shape:
        raise ValueError(f"initial_point has W of shape {W.shape}, expected {location.shape}.")
    return location.replace(point, (W, M))


def _get_shapes(point: Any) -> Any:
    return list(map(_get_shapes, point)) if isinstance(point, list | tuple) else np.shape(point)
