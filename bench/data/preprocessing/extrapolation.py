"""Linear extrapolation of missing snapshots from the preceding ones."""

from collections.abc import Iterator

import numpy as np

HISTORY_VALUE_COUNT = 2**22
"""How many values of the history are used, subject to the limits on its snapshot count."""
MIN_HISTORY_SNAPSHOTS, MAX_HISTORY_SNAPSHOTS = 24, 128
MIN_EXAMPLE_COUNT = 8
RELATIVE_RIDGES = 10.0 ** np.arange(-9, 2)
"""The candidate ridge penalties, relative to the largest eigenvalue of the examples' Gram matrix."""


def extrapolate_snapshots(history: np.ndarray, measured_mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the snapshots after `history`, (t, *space), without end, by ridge regression on the previous two.

    `measured_mask`, (t,), marks the snapshots that may be regression targets. With fewer than MIN_EXAMPLE_COUNT of
    them, the last snapshot is repeated. That is only a fallback, as it puts a plateau and a jump into every history
    that spans the gap.
    """
    cell_count = history[0].size
    snapshot_count = min(max(HISTORY_VALUE_COUNT // cell_count, MIN_HISTORY_SNAPSHOTS), MAX_HISTORY_SNAPSHOTS)
    recent = history[-snapshot_count:].reshape(-1, cell_count).astype(float)
    targets = np.flatnonzero(measured_mask[-snapshot_count:][2:]) + 2
    mean, low, high = recent.mean(0), recent.min(0), recent.max(0)
    while len(targets) < MIN_EXAMPLE_COUNT or (low == high).all():
        yield history[-1]
    recent -= mean
    products = recent @ recent.T
    intercept = products.diagonal().mean()  # a constant in the kernel acts as an intercept
    gram = products[np.ix_(targets - 1, targets - 1)] + products[np.ix_(targets - 2, targets - 2)] + intercept
    inverse = _select_ridge_inverse(gram, products[np.ix_(targets, targets)])
    lag_2_products, lag_1_products = products[-2], products[-1]
    weights = np.zeros(len(recent))
    while True:
        weights[targets] = inverse @ (lag_1_products[targets - 1] + lag_2_products[targets - 2] + intercept)
        # Clipping to the recent range keeps a long extrapolation from diverging.
        field = np.clip(mean + weights @ recent, low, high)
        lag_2_products, lag_1_products = lag_1_products, recent @ (field - mean)
        yield field.reshape(history.shape[1:])


def _select_ridge_inverse(gram: np.ndarray, target_products: np.ndarray) -> np.ndarray:
    """Return (`gram` + ridge · I)⁻¹ for the ridge with the lowest leave-one-out error.

    `target_products` is the Gram matrix of the regression targets.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram)

    def invert_gram(relative_ridge: float) -> np.ndarray:
        return eigenvectors / (eigenvalues + relative_ridge * eigenvalues[-1]) @ eigenvectors.T

    def compute_leave_one_out_error(inverse: np.ndarray) -> float:
        return float((((inverse @ target_products) * inverse).sum(1) / inverse.diagonal() ** 2).sum())

    return min(map(invert_gram, RELATIVE_RIDGES), key=compute_leave_one_out_error)
