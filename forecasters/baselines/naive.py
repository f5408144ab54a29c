"""The naive baselines: persistence, linear extrapolation and the mean field."""

import numpy as np

from forecasters.core.capabilities import Capabilities
from forecasters.core.interface import Forecaster, NotApplicable
from forecasters.core.scaling import Statistics
from forecasters.core.windows import Windows


class Persistence(Forecaster):
    """The baseline that repeats the last snapshot. Skill is measured relative to it. It has no settings."""

    capabilities = Capabilities(deterministic=True, needs_fit=False)

    def fit(self, train: Windows, validation: Windows) -> None:
        """Store the horizons 1 to `train.p`."""
        self.state["horizons"] = np.arange(1, train.p + 1)

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Return the last snapshot of `past`, repeated p times."""
        return np.repeat(past[:, -1:], len(self.state["horizons"]), 1)


class Linear(Persistence):
    """The baseline that extrapolates the last two snapshots linearly. It has no settings."""

    def check(self, train: Windows) -> None:
        """Raise NotApplicable if `train.k` is less than 2."""
        if train.k < 2:
            raise NotApplicable("extrapolation needs at least two past snapshots: -k 2")

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Return the last snapshot of `past` plus its last increment times the horizon."""
        increment = past[:, -1] - past[:, -2]
        return np.stack([past[:, -1] + int(horizon) * increment for horizon in self.state["horizons"]], 1)


class Mean(Forecaster):
    """The baseline that forecasts the mean training field for any history. It has no settings."""

    capabilities = Capabilities(deterministic=True)

    def fit(self, train: Windows, validation: Windows) -> None:
        """Store the time average of each cell's measured values in `train`."""
        mean_field = Statistics.from_windows(train).mean_field.astype(train.snapshots.dtype)
        self.state["forecast"] = np.stack([mean_field] * train.p)
        self.summary.parameters = mean_field.size

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Return the mean field for every window of `past` and every horizon."""
        return np.repeat(self.state["forecast"][None], len(past), 0)
