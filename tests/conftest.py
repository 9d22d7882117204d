import matplotlib
import pytest

import drml

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def digits():
    """Return read-only training rows and labels, then test rows and labels."""
    X, y = drml.datasets.load_digits()
    X.flags.writeable = y.flags.writeable = False
    return X[:900:2], y[:900:2], X[1::2], y[1::2]
