"""Input conversion, linear algebra and other utilities. This module holds their type aliases."""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
ArrayLike = Any  # an array, a list, or a column of pandas, polars or pyarrow
Matrix = Any  # dense, memory-mapped, sparse or Dask; a table; nested lists; a LinearOperator
FeatureNames = tuple[str, ...] | None
Function = Callable[..., Any]
Generator = np.random.Generator
Seed = int | Generator | np.random.RandomState | None
