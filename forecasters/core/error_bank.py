"""An analog ensemble (Delle Monache and others, 2013): a forecast plus the errors of similar earlier forecasts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forecasters.core.rollout import PredictFunction
from forecasters.core.windows import Windows

MIN_WINDOW_COUNT, MAX_WINDOW_COUNT = 16, 128
"""The range of the number of stored errors. Fewer would repeat members in an ensemble of the default size."""
MAX_ERROR_VALUES = 2**23
"""The limit on the array elements of the stored errors, within that range, which bounds a saved model's size."""
NEIGHBOUR_COUNT = 32
"""How many of the most similar forecasts members are drawn from, unless more members are requested."""


@dataclass(frozen=True)
class ErrorBank:
    """A forecaster's errors on some windows, indexed by the first snapshot of each forecast."""

    errors: np.ndarray
    """Truth minus forecast, (windows, p, *space, c), with zeros where the truth was not measured."""
    first_snapshots: np.ndarray
    """The first snapshot of each forecast, (windows, *space, c)."""
    distance_scale: np.ndarray
    """The factor on each cell's difference, (*space, c), in the distance between two snapshots."""

    @classmethod
    def from_windows(cls, predict: PredictFunction, windows: Windows, inverse_std: np.ndarray) -> ErrorBank:
        """Return the errors of `predict` on evenly spaced `windows`. `inverse_std`, (c,), normalises the distances."""
        layout = windows.layout
        window_count = np.clip(
            MAX_ERROR_VALUES // (windows.p * layout.valid.size), MIN_WINDOW_COUNT, MAX_WINDOW_COUNT
        )
        errors, first_snapshots = [], []
        for batch in windows.subsample_evenly(int(window_count)).batches():
            forecast = np.where(layout.valid, predict(batch.past, batch.known_inputs), 0)
            errors.append(((batch.future - forecast) * batch.scored).astype(forecast.dtype))
            first_snapshots.append(forecast[:, 0])
        distance_scale = layout.valid * layout.sqrt_weights * inverse_std
        return cls(np.concatenate(errors), np.concatenate(first_snapshots), distance_scale)

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> ErrorBank:
        """Return the bank that `to_state` stored in `state`."""
        return cls(state["errors"], state["first_snapshots"], state["distance_scale"])

    def to_state(self) -> dict[str, np.ndarray]:
        """Return the bank's arrays under their stored keys."""
        return {
            "errors": self.errors,
            "first_snapshots": self.first_snapshots,
            "distance_scale": self.distance_scale,
        }

    def create_members(
        self, forecasts: np.ndarray, member_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return `member_count` members around each of `forecasts`, as (batch, member_count, p, *space, c)."""
        ensembles = []
        for forecast in forecasts:
            differences = (self.first_snapshots - forecast[0]) * self.distance_scale
            distances = np.square(differences).reshape(len(differences), -1).sum(1)
            neighbours = np.argsort(distances, kind="stable")[: max(NEIGHBOUR_COUNT, member_count)]
            indices = rng.choice(neighbours, member_count, replace=len(neighbours) < member_count)
            ensembles.append(forecast + self.errors[indices])
        return np.stack(ensembles)
