"""Concatenating the files of one data set, in time or as variables."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bench.data.assembly.alignment import FileAligner, is_close
from bench.data.assembly.lazy_dataset import LazyDataset, Trajectory
from bench.data.assembly.time_axis import reverse_descending_times
from bench.data.assembly.time_spacing import format_time
from bench.support.errors import InputError

READER_THREAD_COUNT = 2


def join_snapshots(
    reference: LazyDataset,
    loaders: Sequence[Callable[[], LazyDataset]],
    times: np.ndarray | None,
    labels: list[str],
    use_threads: bool = False,
) -> Trajectory:
    """Return a trajectory with one snapshot from each of `loaders`, which must match the layout of `reference`.

    Reading a snapshot fills in its entry of `stored_times`. `labels` name the snapshots in error messages.
    """
    reference_times = reference.trajectories[0].times
    aligner = FileAligner(reference, "other files")
    stored_times = None
    if reference_times is not None:
        stored_times = np.full(len(loaders), np.nan, np.result_type(reference_times, np.float32))

    def read_snapshot(index: int) -> np.ndarray:
        snapshot = aligner.align_dataset(loaders[index](), labels[index])
        if snapshot.lengths != [1]:
            raise InputError(
                f"{labels[index]} holds several snapshots where other files hold one; narrow the pattern"
            )
        if stored_times is not None and (file_times := convert_times(snapshot, reference)[0]) is not None:
            stored_times[index] = file_times[0]
        return snapshot.trajectories[0].read(slice(None))

    def read_snapshots(rows: slice) -> np.ndarray:
        with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
            map_function = executor.map if use_threads else map
            return np.concatenate(list(map_function(read_snapshot, range(len(loaders))[rows])))

    return Trajectory(len(loaders), read_snapshots, times, labels, stored_times)


def convert_times(lazy_dataset: LazyDataset, reference: LazyDataset) -> list[np.ndarray | None]:
    """Return the times of each trajectory of `lazy_dataset` in the time units of `reference`."""
    source_units, target_units = lazy_dataset.time_units, reference.time_units
    all_times = [trajectory.times for trajectory in lazy_dataset.trajectories]
    if not source_units or not target_units or source_units == target_units:
        return all_times
    scale = source_units.unit_seconds / target_units.unit_seconds
    offset = (source_units.epoch_seconds - target_units.epoch_seconds) / target_units.unit_seconds
    return [None if times is None else scale * times.astype(float) + offset for times in all_times]


def join_trajectories(lazy_datasets: list[LazyDataset], paths: list[Path]) -> LazyDataset:
    """Join `lazy_datasets`, opened from `paths`, which each have many snapshots.

    They form one trajectory if their times are consecutive, and else independent trajectories in the order of `paths`.
    """
    reference = lazy_datasets[0]
    aligner = FileAligner(reference, paths[0])
    trajectories = []
    for lazy_dataset, path in zip(lazy_datasets, paths, strict=True):
        aligned_dataset = reverse_descending_times(aligner.align_dataset(lazy_dataset, path))
        for trajectory, times in zip(
            aligned_dataset.trajectories, convert_times(aligned_dataset, reference), strict=True
        ):
            trajectories.append(
                replace(trajectory, times=times, labels=trajectory.labels or [str(path)] * trajectory.length)
            )
    start_times = [trajectory.times[0] for trajectory in trajectories if trajectory.times is not None]
    if len(start_times) == len(trajectories) == len(paths):
        sorted_trajectories = [trajectories[index] for index in np.argsort(start_times, kind="stable")]
        # Increasing start times are joined even across a gap or an overlap, so that the time step check reports it.
        has_increasing_starts = all(earlier < later for earlier, later in itertools.pairwise(start_times))
        if _has_consecutive_times(sorted_trajectories) or has_increasing_starts:
            trajectory, repeated_times = _concatenate_in_time(sorted_trajectories)
            note = f"{len(paths)} files, joined in time"
            if repeated_times:
                note += (
                    f", without the second snapshot at each repeated time: {_abbreviate_list(repeated_times)}"
                )
            return replace(reference, trajectories=[trajectory], is_view=False).add_note(note)
    listing = _abbreviate_list([path.name for path in paths])
    result = replace(reference, trajectories=trajectories, is_view=False)
    return result.add_note(f"{len(paths)} files, as independent runs: {listing}")


def _abbreviate_list(items: list[str]) -> str:
    return ", ".join(items) if len(items) < 6 else f"from {items[0]} to {items[-1]}"


def _has_consecutive_times(trajectories: list[Trajectory]) -> bool:
    """Return whether each of `trajectories` starts from 0 to 1.5 time steps after the previous one ends."""
    all_times = [
        trajectory.times.astype(float) for trajectory in trajectories if trajectory.times is not None
    ]
    step = max(np.diff(times).max(initial=0) for times in all_times)
    return all(0 <= later[0] - earlier[-1] <= 1.5 * step for earlier, later in itertools.pairwise(all_times))


def _concatenate_in_time(trajectories: list[Trajectory]) -> tuple[Trajectory, list[str]]:
    """Return `trajectories` as one, and the formatted times of the snapshots that it drops.

    Those are first snapshots that repeat the previous time, as after a restart.
    """
    segments, repeated_times = trajectories[:1], []
    for earlier, later in itertools.pairwise(trajectories):
        assert earlier.times is not None and later.times is not None
        has_duplicate = later.times[0] == earlier.times[-1] and later.length > 1
        segments.append(later.select_snapshots(slice(1, None)) if has_duplicate else later)
        if has_duplicate:
            repeated_times.append(format_time(later.times[0]))
    offsets = np.cumsum([0] + [segment.length for segment in segments])

    def read_snapshots(rows: slice) -> np.ndarray:
        indices = np.arange(offsets[-1])[rows]
        segment_indices = np.searchsorted(offsets, indices, "right") - 1
        blocks = []
        for segment_index in np.unique(segment_indices):
            local_indices = indices[segment_indices == segment_index] - offsets[segment_index]
            local_rows = slice(int(local_indices[0]), int(local_indices[-1]) + 1, rows.step)
            blocks.append(segments[segment_index].read(local_rows))
        return np.concatenate(blocks)

    times = np.concatenate([segment.times for segment in segments if segment.times is not None])
    labels = [label for segment in segments for label in segment.labels]
    return Trajectory(int(offsets[-1]), read_snapshots, times, labels), repeated_times


def join_variables(lazy_datasets: list[LazyDataset], paths: list[Path]) -> LazyDataset:
    """Join `lazy_datasets`, opened from `paths`, which have different variables on the same points and times."""
    lazy_datasets = list(map(reverse_descending_times, lazy_datasets))
    reference = lazy_datasets[0]
    aligner = FileAligner(reference, paths[0])
    parts = [
        aligner.align_points(lazy_dataset, path)
        for lazy_dataset, path in zip(lazy_datasets, paths, strict=True)
    ]
    names = [name for part in parts for name in part.variables]
    if duplicate_names := [name for name in names if names.count(name) > 1]:
        raise InputError(f"more than one series of files holds {duplicate_names[0]}; narrow the pattern")
    for part, path in zip(parts, paths, strict=True):
        if not _has_same_times(part, reference):
            raise InputError(
                f"{path} and {paths[0]} have different times, and variables must be sampled together"
            )

    def read_snapshots(trajectory_index: int, rows: slice) -> np.ndarray:
        return np.concatenate([part.trajectories[trajectory_index].read(rows) for part in parts], -1)

    return replace(
        reference,
        trajectories=[
            replace(trajectory, read=partial(read_snapshots, index))
            for index, trajectory in enumerate(reference.trajectories)
        ],
        columns=tuple(column for part in parts for column in part.columns),
        roles={name: role for part in parts for name, role in part.roles.items() if name not in names},
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        attributes={name: values for part in reversed(parts) for name, values in part.attributes.items()},
        cartesian=all(part.cartesian for part in parts),
        is_view=False,
    )


def _has_same_times(lazy_dataset: LazyDataset, reference: LazyDataset) -> bool:
    """Return whether `lazy_dataset` has the trajectory lengths of `reference`, and its times where both have any."""
    return lazy_dataset.lengths == reference.lengths and all(
        times is None or trajectory.times is None or is_close(times, trajectory.times)
        for times, trajectory in zip(
            convert_times(lazy_dataset, reference), reference.trajectories, strict=True
        )
    )
