"""Step 5: shrink toward the initial factor, and map the result to the features of X."""

from .._utils import Array
from .._utils.frozen import replace_fields
from ..metric import Metric
from .config import COSINE_SHRINKAGE, LOW_DIMENSION, SPHERICITY_SHRINKAGE, Config
from .initialization import Initialization
from .preprocessing import Features


def compute_trust(
    features: Features, initialization: Initialization, config: Config, error_count: float
) -> float:
    """Return the fraction of the solver's update to keep, 1/(1 + shrinkage)."""
    if config.has_penalty:  # it must apply to the map that is returned
        return 1.0
    p = features.n_components
    # With spherical noise and few validation errors, the update fits only the training classes.
    shrinkage = (
        config.shrinkage + SPHERICITY_SHRINKAGE * initialization.sphericity * p / error_count
    )
    if features.center is not None:  # a cosine overfits sooner, through the norms of the rows
        shrinkage += COSINE_SHRINKAGE * p / (p + LOW_DIMENSION)
    return float(1 / (1 + shrinkage))


def make_metric(
    features: Features, initialization: Initialization, factor: Array, trust: float
) -> Metric:
    """Order the components in the used columns, then scatter them into all columns once."""
    factor = trust * factor + (1 - trust) * initialization.factor
    L = initialization.to_features.matmat(factor).T
    selection_matrix, center = features.selection_matrix, features.center
    metric = Metric.from_components(L, centre=None if center is None else center @ selection_matrix)
    metric = replace_fields(metric, components=L).ordered(features.operator)
    return replace_fields(
        metric,
        W=selection_matrix @ metric.W,
        components=metric.components @ selection_matrix.T,
        spreads=selection_matrix @ metric.spreads,
        centre=center,
        feature_names=features.names,
    )
