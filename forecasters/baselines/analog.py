"""Nearest-neighbour forecasting. A good score shows that memorising the training data is enough for the flow."""

from dataclasses import replace

import numpy as np

from forecasters.core.capabilities import Capabilities
from forecasters.core.interface import Forecaster
from forecasters.core.windows import Windows, gather_windows, map_window_snapshots
from forecasters.modal.basis import Basis
from forecasters.modal.gappy import reestimate_gaps

RANK = 64
"""The number of POD coefficients per snapshot by which histories are compared."""


class Analog(Forecaster):
    """The method of analogues (Lorenz, 1969): the targets of the training window with the nearest history.

    The search covers the training windows at every stride. The forecaster has no settings.
    """

    capabilities = Capabilities(deterministic=True)

    def memory(self, train: Windows) -> int:
        """Estimate the bytes for the POD and for the coefficients of every training history."""
        return Basis.estimate_memory(train, RANK) + 8 * len(train.snapshots) * train.k * RANK

    def fit(self, train: Windows, validation: Windows) -> None:
        """Store the training snapshots and the POD coefficients of every history in them."""
        # Use stride 1: a larger stride could omit the training window that a test window repeats.
        train = replace(train, origins=np.union1d(train.origins, train.find_all_origins(train.k, train.p)))
        train, _ = reestimate_gaps(train, train)
        basis = Basis.from_windows(train, RANK)
        histories = gather_windows(
            basis.encode(train.snapshots).astype(float), train.origins - train.k, train.k
        )
        self.state.update(
            basis.to_state(),
            snapshots=np.asarray(train.snapshots),
            histories=histories.reshape(len(train), -1),
        )
        self.state["targets"] = train.origins[:, None] + np.arange(train.p)
        self.summary.parameters = train.snapshots.size

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Return the training snapshots that follow the nearest neighbour of each history in `past`."""
        histories = self.state["histories"]
        queries = map_window_snapshots(Basis.from_state(self.state).encode, past).reshape(len(past), -1)
        # The squared distance, without the query's norm, which does not affect the argmin.
        nearest_indices = (np.einsum("ij,ij->i", histories, histories) - 2 * queries @ histories.T).argmin(1)
        return self.state["snapshots"][self.state["targets"][nearest_indices]]
