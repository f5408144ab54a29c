"""The base class of a simulated flow, whose fields are the keys of a card's [flow] table."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt

from forecasters.core.layout import Layout


class Flow(BaseModel, frozen=True, extra="forbid"):
    """A solver and its settings. A subclass implements `create_layout` and `simulate_snapshots`.

    A subclass's name and field names identify a built-in task, so renaming either changes the task.
    """

    reynolds: PositiveFloat
    snapshots: PositiveInt
    """The number of snapshots in each trajectory."""
    steps_per_snapshot: PositiveInt
    version: ClassVar[int] = 1
    """The solver's version. Increment it with any change that alters the snapshots by more than round-off."""

    @property
    def trajectory_count(self) -> int:
        """The number of trajectories that `simulate_snapshots` yields consecutively."""
        return 1

    @abstractmethod
    def create_layout(self) -> Layout:
        """Return the grid and the time step at which the flow is sampled."""

    @abstractmethod
    def simulate_snapshots(self) -> Iterator[np.ndarray]:
        """Yield at least `trajectory_count` × `snapshots` snapshots of shape (y, x, c)."""

    def resume_snapshots(self, first_trajectory: int) -> Iterator[np.ndarray]:
        """Yield the snapshots from `first_trajectory` on. A subclass may skip simulating the earlier ones."""
        return itertools.islice(self.simulate_snapshots(), first_trajectory * self.snapshots, None)
