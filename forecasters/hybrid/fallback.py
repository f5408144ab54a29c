"""Falling back from a blend to one member when the history is unlike those of the validation windows.

In a rollout, a regression can amplify a network's errors, which the network alone would damp. A long rollout may
therefore come from the fallback member alone, and be less accurate than the score over p steps suggests.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forecasters.core.archive import extract_by_prefix


@dataclass(frozen=True)
class Fallback:
    """The rule that interpolates from a blend to one member. All its arrays broadcast against (p, *space, c)."""

    member_name: str
    """The name of the fallback member."""
    max_distance: np.ndarray
    """The RMS distance between the blend and the fallback member above which the fallback starts."""
    max_spread: np.ndarray
    """The RMS distance between the members and the blend above which the fallback starts.

    Regressions disagree strongly on an unphysical history.
    """
    decay_exponent: float
    """Above either threshold, the blend's weight is the squared ratio to the threshold, raised to minus this power."""
    mean_field: np.ndarray
    inflation: float = 0
    """The fraction by which the fallback member's fluctuations are amplified where it replaces the blend.

    This compensates for a small bias in amplitude, which would accumulate over a long rollout.
    """

    def constrain_increment(
        self,
        blend_increment: np.ndarray,
        weights: Mapping[str, np.ndarray],
        member_increments: Mapping[str, np.ndarray],
        last_snapshot: np.ndarray,
    ) -> np.ndarray:
        """Return `blend_increment`, moved towards the fallback member's increment where it exceeds a threshold.

        An increment is a forecast minus `last_snapshot`.
        """
        fallback_increment = member_increments[self.member_name]
        window_axes = tuple(range(1, last_snapshot.ndim))
        space_axes = window_axes[1:-1]
        squared_distance = np.square((blend_increment - fallback_increment) / self.max_distance).mean(
            space_axes, keepdims=True
        )
        weighted_deviations = (
            member_weights * np.square((member_increments[name] - blend_increment) / self.max_spread)
            for name, member_weights in weights.items()
        )
        squared_spread = sum(deviation.mean(window_axes, keepdims=True) for deviation in weighted_deviations)
        blend_weight = np.maximum(squared_distance, squared_spread).clip(1) ** -self.decay_exponent
        return (
            fallback_increment
            + blend_weight * (blend_increment - fallback_increment)
            + (1 - blend_weight) * self.inflation * (last_snapshot - self.mean_field + fallback_increment)
        )

    def to_state(self) -> dict[str, np.ndarray]:
        """Return the fallback as entries for a forecaster's `state`."""
        return {
            f"length/{self.member_name}": self.max_distance,
            "width": self.max_spread,
            "mean_field": self.mean_field,
            "constants": np.array([self.decay_exponent, self.inflation]),
        }

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Fallback:
        """Restore a fallback from the entries that `to_state` returned."""
        ((member_name, max_distance),) = extract_by_prefix(state, "length").items()
        decay_exponent, inflation = state["constants"].tolist()
        return cls(member_name, max_distance, state["width"], decay_exponent, state["mean_field"], inflation)
