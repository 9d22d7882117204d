"""scikit-learn estimators: `DRML` and `KernelDRML` for targets, and `PairDRML` for pairs."""

from .._utils.validation import require_extra

with require_extra("sklearn"):
    from .kernel import KernelDRML
    from .pairwise import PairDRML
    from .supervised import DRML

__all__ = ["DRML", "KernelDRML", "PairDRML"]
