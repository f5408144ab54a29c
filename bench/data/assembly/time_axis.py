"""The order and selection of a data set's snapshots, their times, and the step between them."""

from dataclasses import replace

import numpy as np

from bench.data.assembly.lazy_dataset import LazyDataset, Trajectory
from bench.data.assembly.time_spacing import compute_even_step
from bench.data.config import DatasetConfig
from bench.support.errors import InputError


def select_time_range(lazy_dataset: LazyDataset, config: DatasetConfig) -> LazyDataset:
    """Return `lazy_dataset` in time order, with the snapshots that --skip, --stop and --every in `config` select."""
    min_length = min(lazy_dataset.lengths)
    if config.skip >= min_length:
        raise InputError(f"--skip {config.skip} drops all {min_length} snapshots")
    if config.stop is not None and config.stop <= config.skip:
        raise InputError(
            f"--stop {config.stop} must be greater than --skip {config.skip}, as both count from the first snapshot"
        )
    lazy_dataset = reverse_descending_times(lazy_dataset)
    rows = slice(config.skip, config.stop, config.every)
    trajectories = [trajectory.select_snapshots(rows) for trajectory in lazy_dataset.trajectories]
    return replace(lazy_dataset, trajectories=trajectories)


def reverse_descending_times(lazy_dataset: LazyDataset) -> LazyDataset:
    """Return `lazy_dataset` with each trajectory reversed whose times descend."""
    if not any(map(_has_descending_times, lazy_dataset.trajectories)):
        return lazy_dataset
    trajectories = [
        _reverse_trajectory(trajectory) if _has_descending_times(trajectory) else trajectory
        for trajectory in lazy_dataset.trajectories
    ]
    result = replace(lazy_dataset, trajectories=trajectories, is_view=False)
    return result.add_note("the times descend, so the snapshots are read in reverse order")


def _has_descending_times(trajectory: Trajectory) -> bool:
    times = trajectory.times
    return times is not None and bool(times[-1] < times[0] and (times[1:] <= times[:-1]).all())


def _reverse_trajectory(trajectory: Trajectory) -> Trajectory:
    """Return `trajectory` from its last snapshot to its first, without reading it."""

    def read_snapshots(rows: slice) -> np.ndarray:
        indices = range(trajectory.length)[::-1][rows]
        # HDF5 and Zarr accept only positive steps.
        return trajectory.read(slice(indices[-1], indices[0] + 1, -indices.step))[::-1]

    times, stored_times = (
        None if values is None else values[::-1] for values in (trajectory.times, trajectory.stored_times)
    )
    return Trajectory(trajectory.length, read_snapshots, times, trajectory.labels[::-1], stored_times)


def _get_file_times(trajectory: Trajectory) -> np.ndarray | None:
    """Return the times stored in the snapshot files of `trajectory`, or its `times` if they are absent or all equal."""
    stored_times = trajectory.stored_times
    return stored_times if stored_times is not None and np.ptp(stored_times) > 0 else trajectory.times


def compute_snapshot_times(trajectory: Trajectory, config: DatasetConfig) -> np.ndarray:
    """Return the times of `trajectory` from its files, or, without any or with --dt, from 0 at the first snapshot.

    That first snapshot is the first in the files, before --skip.
    """
    file_times = None if config.dt else _get_file_times(trajectory)
    if file_times is not None:
        return file_times.astype(float)
    return (config.skip + config.every * np.arange(trajectory.length)) * (config.dt or 1.0)


def compute_time_step(trajectories: list[Trajectory], config: DatasetConfig) -> float | None:
    """Return the time step of `trajectories`, or None if it is unknown.

    Raise InputError if the times of one are not evenly spaced, or if their steps differ by over 1%.
    """
    selected_rows = slice(config.skip, None, config.every)
    steps = []
    for trajectory in trajectories:
        times = _get_file_times(trajectory)
        if times is not None and (step := compute_even_step(times, trajectory.labels, selected_rows)):
            steps.append(step)
    if steps and max(steps) > 1.01 * min(steps):
        raise InputError(
            f"the runs have time steps from {min(steps):g} to {max(steps):g}, but must share one; read only runs with"
            " the same step, or resample the others to it"
        )
    return steps[0] if steps else None
