"""Detection of snapshots that a validation or test data set shares with an earlier split."""

from typing import NamedTuple

import numpy as np

from bench.data.assembly.file_discovery import list_source_files
from bench.data.config import DatasetConfig
from bench.data.dataset import FlowDataset
from bench.support.errors import InputError
from forecasters.core.streaming import iterate_blocks

PROJECTION_COUNT = 8
MAX_SAMPLED_SNAPSHOT_COUNT = 32
EXACT_DISTANCE, ROUND_OFF_DISTANCE, MATCH_DISTANCE = 1e-10, 1e-6, 1e-5
"""Root-mean-square distances, relative to the fluctuations. MATCH_DISTANCE allows for a copy saved as text."""
RECURRENCE_FACTOR = 10
"""A match counts only if it is this many times closer than the flow comes to itself within one trajectory."""
MIN_DISTINCTIVE_VALUE_COUNT = 4
"""Snapshots with fewer values than this can be equal by chance."""


class _Split(NamedTuple):
    dataset: FlowDataset
    config: DatasetConfig
    projections: np.ndarray


class OverlapChecker:
    """Checks holdout data sets against the `training` data set of `config`, and against each other.

    A periodic or steady flow may recur in another file. So may a trajectory's initial state, and up to k snapshots
    with which two trajectories both start, as none of those is a target.
    """

    def __init__(self, training: FlowDataset, config: DatasetConfig):
        stride = -(-len(training.values) // MAX_SAMPLED_SNAPSHOT_COUNT)
        sample = np.nan_to_num(training.values[::stride]).astype(np.float32)
        space_axes = tuple(range(1, sample.ndim - 1))
        # Medians, so that a corrupt snapshot cannot make all others look alike.
        self._centre = np.median(sample, 0).astype(float)
        scale = np.median(np.sqrt(np.square(sample - self._centre).mean(space_axes)), 0)
        directions = np.random.default_rng(0).standard_normal((PROJECTION_COUNT, *self._centre.shape))
        directions /= np.where(scale > 0, scale, 1) * np.sqrt(directions.size)
        self._directions = directions.reshape(PROJECTION_COUNT, -1)
        self._k = config.k
        self._earlier_splits = [_Split(training, config, self._project_snapshots(training))]

    def add_validation(self, dataset: FlowDataset, config: DatasetConfig) -> None:
        """Raise InputError if `dataset` of `config` shares snapshots with the training data set; else remember it."""
        split = _Split(dataset, config, self._project_snapshots(dataset))
        _require_disjoint_splits(self._earlier_splits[0], split, "validation", self._k)
        self._earlier_splits.append(split)

    def check_test(self, dataset: FlowDataset, config: DatasetConfig) -> None:
        """Raise InputError if `dataset` of `config` shares snapshots with the training or validation data set."""
        split = _Split(dataset, config, self._project_snapshots(dataset))
        for earlier_split in self._earlier_splits:
            _require_disjoint_splits(earlier_split, split, "test", self._k)

    def _project_snapshots(self, dataset: FlowDataset) -> np.ndarray:
        """Return random projections, (t, PROJECTION_COUNT), that keep the distances among snapshots of `dataset`."""
        projections = []
        for _, block in iterate_blocks(dataset.values):
            deviations = block.astype(np.float32, copy=False) - self._centre
            if dataset.missing_count:
                np.nan_to_num(deviations, copy=False)
            projections.append(deviations.reshape(len(block), -1) @ self._directions.T)
        return np.vstack(projections)


def _require_disjoint_splits(earlier: _Split, later: _Split, split_name: str, k: int) -> None:
    """Raise InputError if `later`, the split `split_name`, shares snapshots with `earlier` beyond a start of `k`."""
    earlier_paths = {path.resolve() for path in list_source_files(earlier.config)}
    common_paths = earlier_paths & {path.resolve() for path in list_source_files(later.config)}
    is_same_flow = bool(earlier.config.flow) and earlier.config.flow == later.config.flow
    matches = _find_shared_snapshots(
        (earlier.dataset, later.dataset),
        earlier.projections,
        later.projections,
        k,
        has_same_source=bool(common_paths) or is_same_flow,
    )
    if len(matches):
        location = f" in {min(common_paths)}" if common_paths else ""
        raise InputError(
            f"the {split_name} data set {later.dataset.name} shares {len(matches)} snapshots{location} with"
            f" {earlier.dataset.name}, so a fit would see its targets: its snapshot {matches[0, 0]} is snapshot"
            f" {matches[0, 1]} there. Remove them from one of the two, or drop a common start with --skip"
        )


def _find_shared_snapshots(
    datasets: tuple[FlowDataset, FlowDataset],
    earlier_projections: np.ndarray,
    later_projections: np.ndarray,
    k: int,
    has_same_source: bool,
) -> np.ndarray:
    """Return the index in the later and in the earlier of `datasets` of each shared snapshot, as (matches, 2).

    With `has_same_source`, a match counts even where the flow recurs.
    """
    from scipy.spatial import KDTree

    earlier_dataset, later_dataset = datasets
    distances, nearest_indices = KDTree(earlier_projections).query(later_projections)
    is_shared = distances < MATCH_DISTANCE
    if is_shared.any() and not has_same_source:
        recurrence = np.minimum(
            _measure_recurrence(earlier_dataset, earlier_projections)[nearest_indices],
            _measure_recurrence(later_dataset, later_projections),
        )
        is_shared &= recurrence > RECURRENCE_FACTOR * distances + ROUND_OFF_DISTANCE
    earlier_offsets, later_offsets = map(_compute_trajectory_offsets, datasets)
    is_common_start = (later_offsets < k) & (later_offsets == earlier_offsets[nearest_indices])
    is_shared &= (later_offsets > 0) & ~is_common_start
    # A blank snapshot carries no information on the flow.
    indices = np.array(
        [index for index in np.flatnonzero(is_shared) if not _is_blank(later_dataset.values[index])], int
    )
    matches = np.column_stack([indices, nearest_indices[indices]])
    # A flow with few degrees of freedom has near matches by chance, but not three at even steps.
    has_progression = not np.diff(matches, 2, axis=0).any(1).all()
    is_distinctive = earlier_dataset.values[0].size >= MIN_DISTINCTIVE_VALUE_COUNT
    has_exact_match = is_distinctive and (distances[indices] < EXACT_DISTANCE).any()
    return matches if has_progression or has_exact_match else matches[:0]


def _measure_recurrence(dataset: FlowDataset, projections: np.ndarray) -> np.ndarray:
    """Return, from `projections`, the distance from each snapshot of `dataset` to the nearest in its trajectory."""
    from scipy.spatial import KDTree

    recurrences = []
    for trajectory in np.split(projections, dataset.run_starts[1:]):
        distances, neighbours = KDTree(trajectory).query(trajectory, 2)
        recurrence = distances[:, 1]
        period = max(len(trajectory) - 1 - neighbours[-1].min(), 1)
        # If the trajectory ends in a cycle, its whole last period would recur in a longer trajectory.
        recurrence[-period:] = np.minimum(recurrence[-period:], recurrence[-2:].max())
        recurrences.append(recurrence)
    return np.concatenate(recurrences)


def _compute_trajectory_offsets(dataset: FlowDataset) -> np.ndarray:
    """Return the index of each snapshot of `dataset` within its trajectory."""
    length = len(dataset.values)
    return np.arange(length) - np.repeat(dataset.run_starts, np.diff([*dataset.run_starts, length]))


def _is_blank(snapshot: np.ndarray) -> bool:
    """Return whether `snapshot` contains only zeros and NaN."""
    return not np.nan_to_num(snapshot).any()
