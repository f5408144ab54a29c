"""Statistics of each column's values over time, from which the column's role is inferred."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from bench.data.assembly.lazy_dataset import LazyDataset, Trajectory, allocate_snapshots
from bench.data.readers.names import is_flag_name
from forecasters.core.chunks import iterate_chunks

MAX_CODE_COUNT = 16
"""The maximum number of distinct integers in a column of categorical codes."""
MAX_FLAG_CODE_COUNT = 4096
"""The limit that replaces MAX_CODE_COUNT for a column that is named like a flag, which may be a bit field."""


@dataclass
class ColumnStatistics:
    """Running statistics of one column, over the snapshots added so far."""

    max_code_count: int
    is_time_varying: bool = False
    """Whether any cell changes within a trajectory."""
    code_counts: Counter[int] | None = field(default_factory=Counter)
    """The frequency of each value; None once a value is not an integer, or over `max_code_count` are distinct."""
    uniform_values: list[float] | None = field(default_factory=list)
    """The single value of each snapshot; None once a snapshot is not uniform in space."""
    is_integer: bool = True
    is_point_id: bool = True
    """Whether each point has a distinct integer, from a set that never changes."""
    _point_ids: np.ndarray | None = None
    _initial_values: np.ndarray | None = None

    def start_trajectory(self) -> None:
        """Reset the initial values, so that a difference between trajectories does not count as a change in time."""
        self._initial_values = None

    def add_block(self, block: np.ndarray) -> None:
        """Update the statistics with `block`, the next snapshots of the current trajectory as (t, points)."""
        if not self.is_time_varying:
            reference = np.fmin.reduce(block)
            if self._initial_values is not None:
                reference = np.where(np.isnan(self._initial_values), reference, self._initial_values)
            self._initial_values = reference
            self.is_time_varying = bool((abs(block - reference) > 0).any())
        if self.uniform_values is not None:
            minima, maxima = np.fmin.reduce(block, 1), np.fmax.reduce(block, 1)
            self.uniform_values = None if (minima < maxima).any() else self.uniform_values + minima.tolist()
        values = block[~np.isnan(block)]
        if self.is_integer:
            self.is_integer = bool((values == np.rint(values)).all() and np.isfinite(values).all())
        if self.code_counts is not None and self.is_integer:
            codes, counts = np.unique(values, return_counts=True)
            codes = codes[: self.max_code_count + 1]  # enough to exceed the limit
            self.code_counts.update(dict(zip(map(int, codes), counts.tolist(), strict=False)))
        if not self.is_integer or len(self.code_counts or ()) > self.max_code_count:
            self.code_counts = None
        if self.is_point_id:
            self.is_point_id = self.is_integer and self._has_same_point_ids(np.sort(block))

    def _has_same_point_ids(self, sorted_block: np.ndarray) -> bool:
        """Return whether every row of `sorted_block` equals the first row ever added, of over two distinct values."""
        if self._point_ids is None:
            self._point_ids = sorted_block[0]
        point_ids = self._point_ids
        return len(point_ids) > 2 and bool(
            (np.diff(point_ids) > 0).all() and (sorted_block == point_ids).all()
        )


def sample_columns(lazy_dataset: LazyDataset, columns: list[int]) -> dict[int, ColumnStatistics]:
    """Return the statistics of `columns`, by index, over the first and last snapshots of the first trajectory.

    That is enough to classify most columns, as most are clearly fields.
    """
    trajectory = lazy_dataset.trajectories[0]
    statistics = _create_statistics(lazy_dataset, columns)
    for index in sorted({0, trajectory.length - 1}):
        _update_statistics(statistics, trajectory.read(slice(index, index + 1)))
    return statistics


def scan_columns(
    lazy_dataset: LazyDataset, columns: list[int]
) -> tuple[LazyDataset, dict[int, ColumnStatistics]]:
    """Return `lazy_dataset` and the statistics of `columns`, by index, over all snapshots.

    The returned data set keeps the snapshots that were read unless it is streamed, so that no file is parsed twice.
    """
    if not lazy_dataset.is_view and not lazy_dataset.is_streamed:
        lazy_dataset = replace(lazy_dataset, trajectories=_load_trajectories(lazy_dataset), is_view=True)
    statistics = _create_statistics(lazy_dataset, columns)
    for trajectory in lazy_dataset.trajectories:
        for column_statistics in statistics.values():
            column_statistics.start_trajectory()
        for rows in iterate_chunks(trajectory.length, math.prod(lazy_dataset.shape)):
            _update_statistics(statistics, trajectory.read(rows))
    return lazy_dataset, statistics


def _create_statistics(lazy_dataset: LazyDataset, columns: list[int]) -> dict[int, ColumnStatistics]:
    """Return empty statistics for each of `columns`, by index."""
    names = lazy_dataset.variables
    return {
        index: ColumnStatistics(MAX_FLAG_CODE_COUNT if is_flag_name(names[index]) else MAX_CODE_COUNT)
        for index in columns
    }


def _update_statistics(statistics: dict[int, ColumnStatistics], block: np.ndarray) -> None:
    """Add the snapshots in `block`, (t, *space, c), to the `statistics` of each column."""
    with np.errstate(invalid="ignore"):
        for index, column_statistics in statistics.items():
            column_statistics.add_block(block[..., index].reshape(len(block), -1).astype(float))


def _load_trajectories(lazy_dataset: LazyDataset) -> list[Trajectory]:
    """Read all snapshots of `lazy_dataset` into one array, and return trajectories that are views of it."""
    trajectories, lengths = lazy_dataset.trajectories, lazy_dataset.lengths
    values = allocate_snapshots((sum(lengths), *lazy_dataset.shape), trajectories[0].read(slice(1)))
    loaded_trajectories = []
    for trajectory, destination in zip(trajectories, np.split(values, np.cumsum(lengths[:-1])), strict=True):
        for rows in iterate_chunks(trajectory.length, math.prod(lazy_dataset.shape)):
            destination[rows] = trajectory.read(rows)
        loaded_trajectories.append(replace(trajectory, read=destination.__getitem__))
    return loaded_trajectories
