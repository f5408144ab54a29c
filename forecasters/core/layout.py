"""The variables, mask and geometry of a snapshot."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Layout:
    """The variables, mask and geometry that all snapshots of a dataset share. Available as `Windows.layout`.

    A snapshot has the shape (*space, c): one to three grid axes, or one axis of scattered points, and c variables.
    """

    variables: tuple[str, ...]
    """The names of the c variables, in the order of a snapshot's last axis."""
    valid: np.ndarray
    """A boolean mask, (*space, c), that is False where a value is always missing, as inside a solid body."""
    coordinates: tuple[np.ndarray, ...] = ()
    """The grid coordinates, as one 1-D array per spatial axis in the order z, y, x. Empty if they are unknown."""
    points: np.ndarray | None = None
    """The x, y, z positions of n scattered points, as (n, 1 to 3), or None for a grid."""
    dt: float | None = None
    """The time between consecutive snapshots, or None if it is unknown."""
    periodic: tuple[int, ...] = ()
    """The indices in `space` of the axes with periodic boundaries."""
    axisymmetric: bool = False
    """Whether the flow is axisymmetric, with y as the radial coordinate."""
    weights: np.ndarray | None = None
    """The weight of each cell's squared error, (*space): its size over the mean size. None if all sizes are equal."""
    inputs: tuple[str, ...] = ()
    """The names of the known inputs, such as an actuator's signal or a trajectory's parameter."""
    static_fields: tuple[str, ...] = ()
    """The names of the known fields that are constant in each trajectory, such as a material property or a mask."""

    @classmethod
    def from_grid(
        cls, coordinates: tuple[np.ndarray, ...], variables: tuple[str, ...], **fields: Any
    ) -> Layout:
        """Return the layout of a grid with these `coordinates` and no masked cells. `fields` sets other fields."""
        valid_mask = np.ones((*map(len, coordinates), len(variables)), bool)
        return cls(variables, valid_mask, coordinates, **fields)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one snapshot, (*space, c)."""
        return self.valid.shape

    @property
    def sqrt_weights(self) -> np.ndarray:
        """The square roots of `weights` (1 if that is None), in a shape that broadcasts against a snapshot.

        Multiply errors by this array before squaring them, to weight them by cell size as the score does.
        """
        if self.weights is None:
            return np.ones((), np.float32)
        return np.sqrt(self.weights, dtype=np.float32)[..., None]

    @property
    def space(self) -> tuple[int, ...]:
        """The number of points along each spatial axis."""
        return self.valid.shape[:-1]
