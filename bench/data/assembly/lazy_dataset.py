"""A data set whose metadata is known, and whose snapshots are read on demand."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bench.data.readers.contents import TimeUnits
from bench.support import memory
from bench.support.errors import InputError
from forecasters.core.chunks import allocate_scratch
from forecasters.core.streaming import needs_streaming, stream_segments

UNSELECTED_ROLE = "not named in --variables"
MAX_STREAMED_BYTES = 10**13
"""The largest data set that is read. One pass over it takes hours."""


@dataclass(frozen=True)
class Column:
    """One scalar along the last axis of the snapshots: an array, a table's column, or a component."""

    name: str
    array_name: str
    """The name of the array that the column comes from."""
    standard_name: str = ""
    is_unnamed: bool = False
    """Whether the file gives the column no name, so that --variables may name it."""


@dataclass(frozen=True)
class Trajectory:
    """Consecutive snapshots of one experiment or simulation."""

    length: int
    read: Callable[[slice], np.ndarray]
    """A function that returns a slice of the snapshots as (t, *space, c)."""
    times: np.ndarray | None = None
    labels: Sequence[str] = ()
    """Each snapshot's file, for error messages."""
    stored_times: np.ndarray | None = None
    """The times stored inside the files of a series. Each is NaN until its snapshot is read."""

    def select_snapshots(self, rows: slice) -> Trajectory:
        """Return the trajectory of the snapshots at `rows`, without reading them."""
        indices = range(self.length)[rows]

        def read_snapshots(selected_rows: slice) -> np.ndarray:
            parent_indices = indices[selected_rows]
            return self.read(slice(parent_indices.start, parent_indices[-1] + 1, parent_indices.step))

        times = None if self.times is None else self.times[rows]
        stored_times = None if self.stored_times is None else self.stored_times[rows]
        return Trajectory(len(indices), read_snapshots, times, self.labels[rows], stored_times)


@dataclass(frozen=True)
class LazyDataset:
    """Unread trajectories that share their columns and their points."""

    trajectories: list[Trajectory]
    columns: tuple[Column, ...]
    sizes: dict[str, int]
    """The size of each space axis, in the order z, y, x, n."""
    coordinates: dict[str, np.ndarray]
    points: np.ndarray | None = None
    periodic: str = ""
    cartesian: bool = True
    time_units: TimeUnits | None = None
    is_table: bool = False
    roles: dict[str, str] = field(default_factory=dict)
    """The role, by name, of each array or column that is not among the `columns`."""
    notes: tuple[str, ...] = ()
    directions: str = ""
    """Each column's direction, such as "xy", if they are the components of one vector."""
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)
    compute_cell_sizes: Callable[[], np.ndarray] | None = None
    """A function that returns the cell sizes that the file states, (*space)."""
    measured_axes: str = "n"
    """The axes whose extent those sizes include."""
    used_options: frozenset[str] = frozenset()
    """The options that had an effect, among those that do not apply to every file."""
    is_view: bool = False
    """Whether reading needs no parsing or copying, as for a memory-mapped file."""
    has_snapshot_files: bool = False
    """Whether each snapshot has its own file, which is too slow to parse again at every pass over the data."""

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the columns."""
        return tuple(column.name for column in self.columns)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one snapshot, (*space, c)."""
        return (*self.sizes.values(), len(self.columns))

    @property
    def lengths(self) -> list[int]:
        """The number of snapshots in each trajectory."""
        return [trajectory.length for trajectory in self.trajectories]

    @property
    def is_streamed(self) -> bool:
        """Whether the snapshots stay in their files, as a float32 copy would be too large."""
        return not self.has_snapshot_files and needs_streaming(4 * sum(self.lengths) * math.prod(self.shape))

    def stream_snapshots(self, sample: np.ndarray) -> np.ndarray:
        """Return all snapshots, read on demand, in the floating-point dtype that suits `sample`."""
        byte_count = sum(self.lengths) * math.prod(self.shape) * _select_dtype(sample).itemsize
        if byte_count > MAX_STREAMED_BYTES:
            raise InputError(
                f"the data has {byte_count / 1e9:.0f} GB, and the limit is {MAX_STREAMED_BYTES / 1e9:.0f} GB;"
                f" {memory.SHRINK_ADVICE}"
            )
        readers = [trajectory.read for trajectory in self.trajectories]
        return stream_segments(self.lengths, readers, self.shape, _select_dtype(sample))

    def map_values(self, function: Callable[[np.ndarray], np.ndarray], **changes: Any) -> LazyDataset:
        """Return a copy that applies `function` to every block that it reads, with the fields in `changes` replaced."""

        def map_trajectory(trajectory: Trajectory) -> Trajectory:
            return replace(trajectory, read=lambda rows: function(trajectory.read(rows)))

        changes.setdefault("is_view", False)
        if "sizes" in changes:  # the stated sizes belong to the former cells
            changes.setdefault("compute_cell_sizes", None)
        return replace(self, trajectories=list(map(map_trajectory, self.trajectories)), **changes)

    def add_note(self, note: str) -> LazyDataset:
        """Return a copy with `note` appended to the notes that `data info` prints."""
        return replace(self, notes=(*self.notes, note))


def _select_dtype(sample: np.ndarray) -> np.dtype:
    """Return float64 if the dtype of `sample` needs that precision, else float32."""
    return np.result_type(sample.dtype, np.float32) if sample.itemsize <= 8 else np.dtype(float)


def allocate_snapshots(shape: tuple[int, ...], sample: np.ndarray) -> np.ndarray:
    """Return an array of `shape`, in the floating-point dtype that suits `sample`."""
    try:
        return allocate_scratch(shape, _select_dtype(sample))
    except OSError as error:
        raise InputError(f"the data is too large: {error.strerror}, or {memory.SHRINK_ADVICE}") from error
