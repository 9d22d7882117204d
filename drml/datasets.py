"""An example data set."""

from __future__ import annotations

from importlib.resources import files

import numpy as np

from ._utils import Array


def load_digits() -> tuple[Array, Array]:
    """Load handwritten digits, as 8×8 images of counts from 0 to 16.

    The test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
    (UCI Machine Learning Repository, 1998), under CC BY 4.0. See ``drml/data/NOTICE``.

    Returns
    -------
    X : array of shape (1797, 64), float64
    y : array of shape (1797,), the digits 0 to 9
    """
    with (files("drml") / "data" / "digits.npz").open("rb") as file, np.load(file) as data:
        return data["X"].astype(float), data["y"].astype(int)
