"""Detection of corrupt snapshots: those that the flow jumps to and back from, and blank (uniform) ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.data.preprocessing.robust_scales import (
    compute_nan_quantile,
    estimate_outlier_threshold,
    select_candidates,
)

MIN_CORRUPT_JUMP = 3.0
"""The lowest threshold for a corrupt snapshot's jump, as a multiple of the median step between snapshots."""
MIN_CANDIDATE_JUMP = 2.0
"""The smallest jump that is examined, in median steps. A smaller one cannot raise the threshold."""
MIN_JUMP_STDS = 0.3
"""The smallest corrupt jump, in standard deviations. A smaller one is harmless, however smooth the dataset is."""
MIN_CELL_FRACTION = 0.2
"""The fraction of the cells that must jump. A jump in fewer cells is left to spike detection."""
MAX_CORRUPT_SNAPSHOTS = 2
"""The longest corrupt segment. A longer deviation counts as part of the flow."""


@dataclass(frozen=True)
class CorruptionSearch:
    """A search for corrupt snapshots in one variable."""

    values: np.ndarray
    """The variable's snapshots, (t, points)."""
    rms_steps: np.ndarray
    """Each snapshot's RMS change from the previous one, (t,), from `compute_step_sizes`."""
    step_std: np.ndarray
    """The variable's part of `RobustScales.step_std`, (points,)."""
    scale: np.ndarray
    """The variable's part of `RobustScales.scale`, (points,)."""
    time_bounds: np.ndarray
    """The half-open range of snapshots that each snapshot may be compared with, (t, 2)."""
    training_end: int

    def find_corrupt_snapshots(self) -> np.ndarray:
        """Return a mask, (t,), of the corrupt snapshots."""
        corrupt_mask = np.zeros(len(self.values), bool)
        if not self._median_step > 0:
            return corrupt_mask
        jumps = np.array(list(self._iterate_jumps())).reshape(-1, 2)
        times, sizes = jumps[:, 0].astype(int), jumps[:, 1]
        is_training = times < self.training_end
        threshold = estimate_outlier_threshold(
            times[is_training], sizes[is_training], MIN_CANDIDATE_JUMP, MIN_CORRUPT_JUMP
        )
        corrupt_mask[times[sizes > threshold]] = True
        corrupt_mask[list(self._iterate_blank_times())] = True
        return corrupt_mask

    @cached_property
    def _median_step(self) -> float:
        return float(compute_nan_quantile(self.rms_steps[: self.training_end], 0.5))

    def _iterate_jumps(self) -> Iterator[tuple[int, float]]:
        """Yield the time and jump size of each snapshot in a short segment that the flow jumps to and back from."""
        has_jump = self.rms_steps > max(MIN_CANDIDATE_JUMP * self._median_step, MIN_JUMP_STDS)
        for time in np.flatnonzero(select_candidates(has_jump, self.time_bounds)).tolist():
            size = max(
                self._measure_jump(time, start, start + length)
                for length in range(1, MAX_CORRUPT_SNAPSHOTS + 1)
                for start in range(time, time - length, -1)
            )
            if size:
                yield time, size

    def _measure_jump(self, time: int, start: int, stop: int) -> float:
        """Return the jump to the segment `start:stop` in median steps, or 0 if its snapshot `time` is no candidate."""
        first, end = self.time_bounds[time]
        if start < first or stop > end:
            return 0

        def get_step(index: int) -> float:
            return self.rms_steps[index] if first < index < end else np.nan

        jump = np.fmin(get_step(start), get_step(stop))
        outer_step = np.fmin(get_step(start - 1), get_step(stop + 1))
        local_step = max(outer_step, self._median_step)
        # Large steps just outside the segment indicate a gradual event, so they discount the jump up to 5 times more.
        size = jump / (local_step * np.clip(outer_step / self._median_step, 1, 5))
        adjacent_times = [
            adjacent for adjacent, edge in ((start - 1, start), (stop, stop)) if not np.isnan(get_step(edge))
        ]
        if len(adjacent_times) == 1:
            size /= 1.5  # a one-sided jump may be the onset of a real event
        if not (size > MIN_CANDIDATE_JUMP and jump > MIN_JUMP_STDS):
            return 0

        current = self.values[time].astype(float)
        before = self.values[adjacent_times[0]].astype(float)
        after = self.values[adjacent_times[-1]].astype(float)
        # A trajectory may start from rest or from noise, so its first snapshot needs a much larger variance.
        if start == first and not _compute_nan_std(current) > 5 * _compute_nan_std(after):
            return 0
        distance = np.minimum(abs(current - before), abs(current - after))
        # After the segment, the flow must resume from its earlier state at its earlier rate of change.
        net_change = _compute_nan_rms((after - before) / self.scale)
        if not net_change < 1.5 * min(
            _compute_nan_rms(distance / self.scale), local_step * (stop - start + 1)
        ):
            return 0
        is_varying = (self.step_std > 0) & ~np.isnan(distance)
        has_jump = distance > np.maximum(MIN_CANDIDATE_JUMP * self.step_std, abs(after - before))
        return size if (has_jump & is_varying).sum() > MIN_CELL_FRACTION * is_varying.sum() else 0

    def _iterate_blank_times(self) -> Iterator[int]:
        """Yield the times of blank snapshots between normal ones. In a fast flow they cause no unusual jump."""
        blank_mask = self._find_blank_snapshots()
        if not blank_mask.any() or blank_mask[: self.training_end].mean() > 0.25:
            return
        sample = self.values[: self.training_end : 1 + self.training_end // 32]
        median_std = compute_nan_quantile(np.array([_compute_nan_std(snapshot) for snapshot in sample]), 0.5)
        blank_segments = np.flatnonzero(np.diff(blank_mask, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in blank_segments:
            for time in range(start, stop):
                first, end = self.time_bounds[time]
                if start <= first or (stop >= end and end - start > MAX_CORRUPT_SNAPSHOTS):
                    continue  # the flow starts from rest, or has stopped
                before = self.values[start - 1]
                after = self.values[stop] if stop < end else before
                # A standing wave also passes through a blank field, but changes sign, so that the sum cancels.
                if min(map(_compute_nan_std, (before, after, before + after))) > median_std / 2:
                    yield time

    def _find_blank_snapshots(self) -> np.ndarray:
        """Return a mask, (t,), of the snapshots whose measured values are all equal."""
        # The cells that vary most rule out nearly all snapshots cheaply.
        probe_cells = np.argsort(-np.nan_to_num(self.step_std))[:8]
        probe_values = self.values[:, probe_cells]
        blank_mask = np.fmin.reduce(probe_values, 1) == np.fmax.reduce(probe_values, 1)
        for time in np.flatnonzero(blank_mask).tolist():
            measured = self.values[time][~np.isnan(self.values[time])]
            blank_mask[time] = len(measured) >= len(probe_cells) and measured.min() == measured.max()
        return blank_mask


def _compute_nan_rms(field: np.ndarray) -> float:
    measured = field[~np.isnan(field)]
    return float(np.sqrt(np.square(measured).mean())) if len(measured) else np.nan


def _compute_nan_std(field: np.ndarray) -> float:
    measured = field[~np.isnan(field)]
    return float(measured.std(dtype=float)) if len(measured) else np.nan
