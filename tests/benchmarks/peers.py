"""The methods that drml is measured against. Each returns L, of shape (p, n)."""

import signal
import warnings
from importlib.util import find_spec

import numpy as np
from protocol import compute_row_norm
from scipy.linalg import eigh
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NeighborhoodComponentsAnalysis

HAVE_METRIC_LEARN = find_spec("metric_learn") is not None
LMNN_SECONDS = 45
warnings.filterwarnings("ignore", category=FutureWarning)  # from metric-learn's use of sklearn


def fit_pca(X, p):
    return PCA(min(p, *X.shape), random_state=0).fit(X).components_


def fit_lda(X, y, p):
    span = np.linalg.svd(X, full_matrices=False)[2]
    model = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1).fit(X @ span.T, y)
    return model.scalings_[:, : min(p, len(model.classes_) - 1)].T @ span


def fit_nca(X, y, p, norm):
    model = NeighborhoodComponentsAnalysis(n_components=p, random_state=0)
    return model.fit(X * (norm / compute_row_norm(X)), y).components_


def fit_lmnn(X, y, p):
    """Raises TimeoutError after LMNN_SECONDS."""
    from metric_learn import LMNN

    def raise_timeout(*_):
        raise TimeoutError

    basis = fit_pca(X, 100)
    reduced = X @ basis.T * (np.sqrt(X.shape[1]) / compute_row_norm(X))
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(LMNN_SECONDS)
    try:
        model = LMNN(n_neighbors=3, n_components=p, random_state=0)
        return model.fit(reduced, y).components_ @ basis
    finally:
        signal.alarm(0)


def fit_itml(X, index, similar):
    from metric_learn import ITML

    basis = fit_pca(X, 30)
    chosen = np.random.default_rng(0).permutation(len(index))[:1000]
    points = (X @ basis.T)[index[chosen]]
    return ITML(random_state=0).fit(points, np.where(similar[chosen], 1, -1)).components_ @ basis


def compute_covariances(Z, index, similar):
    differences = Z[index[:, 0]] - Z[index[:, 1]]
    return [side.T @ side / len(side) for side in (differences[similar], differences[~similar])]


def factorize_inverse_difference(within, between):
    """A factor of the positive part of inv(within) - inv(between)."""
    values, vectors = eigh(np.linalg.pinv(within) - np.linalg.pinv(between))
    return (vectors * np.sqrt(values.clip(0))).T


def fit_kissme(X, index, similar, dimensions):
    basis = fit_pca(X, dimensions)
    return factorize_inverse_difference(*compute_covariances(X @ basis.T, index, similar)) @ basis


def fit_xqda(X, index, similar, p, ridge):
    span = np.linalg.svd(X, full_matrices=False)[2]
    within, between = compute_covariances(X @ span.T, index, similar)
    within += ridge * np.trace(within) / len(within) * np.eye(len(within))
    top = eigh(between, within)[1][:, -p:]
    return factorize_inverse_difference(top.T @ within @ top, top.T @ between @ top) @ top.T @ span


def fit_mlkr(X, y, p):
    from metric_learn import MLKR

    return MLKR(p, max_iter=50, random_state=0).fit(X, (y - y.mean()) / y.std()).components_


def fit_query_adapter(queries, documents, matches, rate, epochs):
    """A square layer for the queries alone, trained from I against all documents. Returns it."""
    import torch
    from torch.nn.functional import cross_entropy, normalize

    A, generator = torch.nn.Parameter(torch.eye(queries.shape[1])), torch.Generator().manual_seed(0)
    Q, D, truth = map(torch.tensor, (queries[matches[:, 0]], documents, matches[:, 1].astype(int)))
    optimizer = torch.optim.AdamW([A], lr=rate)
    for _ in range(epochs):
        for batch in torch.randperm(len(Q), generator=generator).split(128):
            optimizer.zero_grad()
            cross_entropy(20 * normalize(Q[batch] @ A.T) @ D.T, truth[batch]).backward()
            optimizer.step()
    return A.detach().numpy()


def fit_adapter(queries, documents, matches, p, rate, epochs):
    """A linear layer trained in PyTorch, from PCA, with in-batch InfoNCE. Returns (L, centre)."""
    import torch
    from torch.nn.functional import cross_entropy, normalize

    rows = np.vstack([queries, documents])
    centre, generator = rows.mean(axis=0), torch.Generator().manual_seed(0)
    L = torch.nn.Parameter(torch.tensor(fit_pca(rows, p).copy()))
    Q, D = (torch.tensor(X[side] - centre) for X, side in zip((queries, documents), matches.T))
    optimizer = torch.optim.AdamW([L], lr=rate)
    for _ in range(epochs):
        for batch in torch.randperm(len(Q), generator=generator).split(128):
            logits = 20 * normalize(Q[batch] @ L.T) @ normalize(D[batch] @ L.T).T
            optimizer.zero_grad()
            cross_entropy(logits, torch.arange(len(batch))).backward()
            optimizer.step()
    return L.detach().numpy(), centre
