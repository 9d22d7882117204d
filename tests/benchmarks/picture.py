"""Draw the README's picture, docs/digits.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import peers
from protocol import compute_knn_error

import drml
import drml.plot

X, y = drml.datasets.load_digits()
is_selected = np.isin(y, (3, 5, 8, 9))
train, test, y_train, y_test = (
    X[is_selected][::2],
    X[is_selected][1::2],
    y[is_selected][::2],
    y[is_selected][1::2],
)
metrics = {
    "PCA": drml.Metric.from_components(peers.fit_pca(train, 2)),
    "drml": drml.learn(train, y_train, 2).metric,
}
figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, (name, metric) in zip(axes, metrics.items()):
    error = compute_knn_error(metric.components, train, test, y_train, y_test)
    drml.plot.embedding(metric, test, y_test, ax).set_title(f"{name}: {error:.0f}% errors")
figure.savefig(Path(__file__).parents[2] / "docs" / "digits.png", dpi=90)
