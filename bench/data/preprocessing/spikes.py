"""Detection of spikes: values far from their cell's values just before and after, and part of no larger structure."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bench.data.preprocessing.robust_scales import (
    RobustScales,
    compute_nan_quantile,
    compute_robust_maxima,
    estimate_outlier_threshold,
    select_candidates,
)
from forecasters.core.chunks import iterate_chunks
from forecasters.core.layout import Layout

MIN_SPIKE_STDS = 7.0
"""The lowest spike threshold, in standard deviations. Normal noise exceeds it less than once in 10¹⁰ values."""
MIN_EVENT_STDS = 4.5
"""The smallest event that is examined, in standard deviations. A smaller one cannot raise the threshold."""
SEGMENT_LENGTH = 7
"""A value is compared with its cell's median over this many surrounding snapshots."""
RADIUS_BY_DIMENSION = {1: 12, 2: 4, 3: 2}
"""How many cells a neighbourhood extends in each direction, by the grid's dimension."""
MAX_NEIGHBOUR_COUNT = 64
"""The size of a neighbourhood of scattered points."""


@dataclass(frozen=True)
class SpikeSearch:
    """A search for spikes in all cells of a dataset. An event is a time and a cell that deviates briefly."""

    values: np.ndarray
    """The snapshots, (t, cells), flattened with the variables last."""
    layout: Layout
    scales: RobustScales
    """The variability of the training split."""
    time_bounds: np.ndarray
    """The half-open range of snapshots that each snapshot may be compared with, (t, 2)."""
    corrupt_mask: np.ndarray
    """A mask, (t,), of the snapshots to treat as missing."""

    def find_spikes(self, max_steps: np.ndarray, training_end: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and flat cell indices of the spikes in order, by thresholds from before `training_end`.

        `max_steps`, (t,), is each snapshot's largest change, from `compute_step_sizes`.
        """
        times, cells, sizes = self._find_events(max_steps)
        variable_count = len(self.layout.variables)
        is_spike = np.zeros(len(times), bool)
        for column in range(variable_count):
            events = cells % variable_count == column
            is_spike[events] = self._classify_events(
                times[events], cells[events], sizes[events], training_end
            )
        return times[is_spike], cells[is_spike]

    def _classify_events(
        self, times: np.ndarray, cells: np.ndarray, sizes: np.ndarray, training_end: int
    ) -> np.ndarray:
        """Return a mask of the spikes among one variable's events, which have these `times`, `cells` and `sizes`."""
        is_training = times < training_end
        threshold = estimate_outlier_threshold(
            times[is_training], sizes[is_training], MIN_EVENT_STDS, MIN_SPIKE_STDS
        )
        is_large = sizes > threshold
        large_events = np.flatnonzero(is_large)
        is_isolated = is_large.copy()
        for rows in iterate_chunks(len(large_events), 2**13):
            events = large_events[rows]
            is_isolated[events] = self._is_isolated(times[events], cells[events])
        # Where thin, fast structures are common, one that enters the domain only appears to be isolated.
        is_structure = is_training & is_large & ~is_isolated
        if is_structure.sum() > (is_training & is_isolated).sum():
            max_structure_size = compute_robust_maxima(times[is_structure], sizes[is_structure])[0]
            return is_isolated & (sizes > 2 * max_structure_size)
        return is_isolated

    def _find_events(self, max_steps: np.ndarray) -> list[np.ndarray]:
        """Return the times, cells and sizes, in standard deviations, of deviations that last one or two snapshots."""
        has_jump = max_steps > MIN_EVENT_STDS
        has_jump[0] = True  # the first snapshot has no step to test
        candidate_times = np.flatnonzero(select_candidates(has_jump, self.time_bounds) & ~self.corrupt_mask)
        event_chunks = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
        for rows in iterate_chunks(len(candidate_times), 16 * self.values.shape[1]):
            times, cells = self._find_jumps(candidate_times[rows])
            segments, positions = self._extract_segments(times, cells[:, None])
            deviations = _subtract_median(segments[:, 0]) / self.scales.scale[cells, None]
            sizes = abs(deviations[np.arange(len(times)), positions])
            is_event = (sizes > MIN_EVENT_STDS) & _is_brief(deviations, positions, sizes)
            event_chunks.append((times[is_event], cells[is_event], sizes[is_event]))
        return [np.concatenate(arrays) for arrays in zip(*event_chunks, strict=True)]

    def _find_jumps(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and cells of the values at `times` that differ by over MIN_EVENT_STDS from an adjacent one.

        Where the next snapshot is out of bounds, the second previous one replaces it.
        """
        snapshots = self.values[times]
        has_jump = np.zeros(snapshots.shape, bool)
        first, end = self.time_bounds[times].T
        for reference_times in (times - 1, np.where(times + 1 < end, times + 1, times - 2)):
            reference = self.values[np.maximum(reference_times, first)]
            np.copyto(reference, self.scales.median, where=np.isnan(reference))
            has_jump |= abs(snapshots - reference) > MIN_EVENT_STDS * self.scales.scale
        rows, cells = np.nonzero(has_jump)
        return times[rows], cells

    def _extract_segments(self, times: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `cells`, (events, n), around `times`, and each time's position in its segment.

        The values are (events, n, SEGMENT_LENGTH), with NaN for a snapshot that is corrupt or out of bounds.
        """
        first, end = self.time_bounds[times].T
        starts = np.maximum(np.minimum(times - SEGMENT_LENGTH // 2, end - SEGMENT_LENGTH), first)
        segment_times = starts[:, None] + np.arange(SEGMENT_LENGTH)
        clipped_times = np.minimum(segment_times, end[:, None] - 1)
        is_missing = (segment_times != clipped_times) | self.corrupt_mask[clipped_times]
        segments = np.where(
            is_missing[:, None], np.nan, self.values[clipped_times[:, None], cells[..., None]]
        )
        return segments, times - starts

    def _is_isolated(self, times: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return whether each event at `times` and `cells` is outside any wide or moving structure, burst or front."""
        variable_count = len(self.layout.variables)
        events = np.arange(len(times))
        neighbours = self._find_neighbours(cells // variable_count)
        neighbour_count = neighbours.shape[1]
        neighbour_cells = neighbours.clip(0) * variable_count + cells[:, None] % variable_count
        cell_segments, positions = self._extract_segments(times, cells[:, None])
        neighbour_segments, _ = self._extract_segments(times, neighbour_cells)
        neighbour_segments[neighbours < 0] = np.nan
        baseline = compute_nan_quantile(cell_segments, 0.5)[..., None]
        height = cell_segments[events, :, positions][..., None] - baseline
        relative_heights = _subtract_median(neighbour_segments) / height
        profile = relative_heights[events, :, positions]
        adjacent = slice(1, max(3, neighbour_count // 9))

        is_wide = (profile > 0.3).sum(1) > max(5, neighbour_count // 6)
        is_moving = _is_persistent((relative_heights > 0.5).any(1), positions)
        # When a front oscillates, a cell briefly takes the value that its neighbours across the front hold.
        adjacent_heights = (neighbour_segments[:, adjacent] - baseline) / height
        is_front = _is_persistent((adjacent_heights > 0.7).any(1), positions)
        # A burst decays gradually in space, and also in time unless the trajectory's end truncates it.
        is_intermediate = (profile[:, adjacent] > 0.2) & (profile[:, adjacent] < 0.8)
        is_gradual = (((cell_segments - baseline) / height)[:, 0] > 0.15).sum(1) > 1
        is_truncated = np.isin(positions, (0, SEGMENT_LENGTH - 1))
        is_burst = (is_intermediate.mean(1) > 0.3) & (is_gradual | is_truncated)
        return ~(is_wide | is_moving | is_front | is_burst)

    def _find_neighbours(self, points: np.ndarray) -> np.ndarray:
        """Return the flat indices of the points around each of `points`, by distance, so the point itself is first.

        The index is -1 beyond the edge of a grid.
        """
        space, coordinates = self.layout.space, self.layout.points
        if coordinates is not None:
            neighbour_count = min(MAX_NEIGHBOUR_COUNT, len(coordinates))
            return self._tree.query(coordinates[points], range(1, neighbour_count + 1))[1]
        dimension = max(1, sum(size > 1 for size in space))
        radius = RADIUS_BY_DIMENSION[dimension]
        axis_offsets = [range(-radius, radius + 1) if size > 1 else range(1) for size in space]
        offsets = np.array(sorted(itertools.product(*axis_offsets), key=lambda offset: math.hypot(*offset)))
        indices = np.column_stack(np.unravel_index(points, space))[:, None] + offsets
        for axis in self.layout.periodic:
            if space[axis] > 2 * radius:
                indices[..., axis] %= space[axis]
        is_inside = ((indices >= 0) & (indices < space)).all(-1)
        flat_indices = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), space, "clip")
        return np.where(is_inside, flat_indices, -1)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import, and seldom needed

        return KDTree(self.layout.points)


def _subtract_median(segments: np.ndarray) -> np.ndarray:
    return segments - compute_nan_quantile(segments, 0.5)[..., None]


def _is_brief(deviations: np.ndarray, positions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return whether the event at each of `positions` in `deviations`, (events, SEGMENT_LENGTH), lasts 1 or 2 steps.

    `deviations` and the events' `sizes` are in standard deviations.
    """
    is_elevated = abs(deviations) > np.maximum(3, 0.1 * sizes)[:, None]
    measured_counts = (~np.isnan(deviations)).sum(1)
    is_brief = ~_is_persistent(is_elevated, positions) & (is_elevated.sum(1) <= 3) & (measured_counts >= 4)
    # At the ends of a trajectory only half of a burst is visible: a first value that decays, or a last that has grown.
    for outer, inner in ((0, 1), (SEGMENT_LENGTH - 1, SEGMENT_LENGTH - 2)):
        ratio = deviations[:, inner] / deviations[:, outer]
        is_brief &= ~(
            np.isin(positions, (outer, inner)) & is_elevated[:, inner] & (ratio > 0) & (ratio < 0.6)
        )
    return is_brief


def _is_persistent(is_elevated: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return whether each row of `is_elevated` has three consecutive True values that include its `positions` entry."""
    is_triple = is_elevated[:, :-2] & is_elevated[:, 1:-1] & is_elevated[:, 2:]
    includes_position = abs(np.arange(1, SEGMENT_LENGTH - 1) - positions[:, None]) <= 1
    return (is_triple & includes_position).any(1)
