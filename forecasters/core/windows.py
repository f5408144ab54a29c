"""Forecasting windows: one snapshot array and the integer origins of windows into it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from forecasters.core.chunks import allocate_scratch, iterate_chunks, iterate_model_chunks
from forecasters.core.layout import Layout
from forecasters.core.streaming import StreamedArray


@dataclass(frozen=True, eq=False)
class Windows:
    """A sequence of windows, each a history of k snapshots and the p target snapshots that follow it.

    `Forecaster.fit` receives the training and validation data in this form, and all its arrays are read-only.
    `len(windows)` is the number of windows, and `windows[rows]` selects some without copying a snapshot.
    """

    snapshots: np.ndarray
    """All snapshots up to the split's last target, (t, *space, c), in physical units.

    Values are zero where `layout.valid` is False, and gaps are imputed. A data set of 2 GiB or more stays in its
    files: indexing then reads the selected snapshots, and `np.asarray` copies all of them to scratch space.
    """
    origins: np.ndarray
    """The index in `snapshots` of each window's first target. The history is the k snapshots before that index."""
    k: int
    """The number of snapshots in a history."""
    p: int
    """The number of snapshots to forecast."""
    layout: Layout
    """The variables, mask and geometry of a snapshot."""
    run_starts: tuple[int, ...] = (0,)
    """The index in `snapshots` at which each independent trajectory starts. No window spans two trajectories."""
    filled: np.ndarray | None = None
    """A boolean mask, shaped like `snapshots`, of the imputed values, or None if there are none.

    Do not use an imputed value as a target; see `scored`.
    """
    skipped: np.ndarray | None = None
    """A boolean mask, (t,), of the snapshots that are excluded as targets because of their gaps, or None."""
    inputs: np.ndarray | None = None
    """The known inputs at each snapshot, (t, inputs), or None if the dataset has none."""
    static_fields: np.ndarray | None = None
    """The fields that are constant in each trajectory, (trajectories, *space, fields), or None if there are none."""

    def __len__(self) -> int:
        """Return the number of windows."""
        return len(self.origins)

    @property
    def past(self) -> np.ndarray:
        """The histories, (windows, k, *space, c). To bound the memory, index the windows first or use `batches`."""
        return gather_windows(self.snapshots, self.origins - self.k, self.k)

    @property
    def future(self) -> np.ndarray:
        """The targets, (windows, p, *space, c). To bound the memory, index the windows first or use `batches`."""
        return gather_windows(self.snapshots, self.origins, self.p)

    @property
    def known_inputs(self) -> np.ndarray | None:
        """The known inputs at each window's history and target times, (windows, k + p, inputs), or None."""
        return (
            None
            if self.inputs is None
            else gather_windows(self.inputs, self.origins - self.k, self.k + self.p)
        )

    @property
    def known_fields(self) -> np.ndarray | None:
        """The static fields of each window's trajectory, (windows, *space, fields), or None."""
        if self.static_fields is None:
            return None
        return self.static_fields[np.searchsorted(self.run_starts, self.origins, "right") - 1]

    @property
    def arguments(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """All that is known when the windows are forecast: `past`, `known_inputs` and `known_fields`."""
        return self.past, self.known_inputs, self.known_fields

    @property
    def scored(self) -> np.ndarray:
        """A boolean mask, which broadcasts against `future`, of the targets that are neither masked nor imputed.

        Multiply errors by this mask, so as to fit and tune on measured values only.
        """
        if self.filled is None:
            return self.layout.valid
        return self.layout.valid & ~gather_windows(self.filled, self.origins, self.p)

    def kept(self, series: np.ndarray) -> np.ndarray:
        """Return `series`, which has one row per snapshot, without the rows where `skipped` is True."""
        if self.skipped is None or not self.skipped.any():
            return series
        times = np.flatnonzero(~self.skipped)
        result = allocate_scratch((len(times), *series.shape[1:]), series.dtype)
        for rows in iterate_chunks(len(times), series[0].size):
            result[rows] = series[times[rows]]
        return result

    def find_all_origins(self, k: int, p: int) -> np.ndarray:
        """Return the origins, at stride 1, of all windows of `k` past and `p` future snapshots in `snapshots`.

        Windows that span two trajectories or contain a skipped snapshot are excluded.
        """
        end = len(self.snapshots)
        origins = filter_valid_origins(np.arange(end), k, p, self.run_starts, end)
        return (
            origins
            if self.skipped is None
            else origins[~find_overlapping_windows(origins, k, p, self.skipped)]
        )

    def __getitem__(self, rows: slice | np.ndarray) -> Windows:
        """Return the windows that `rows` selects: a slice, an index array or a boolean mask."""
        return replace(self, origins=self.origins[rows])

    def batches(self) -> Iterator[Windows]:
        """Yield the windows in order, in batches whose `past` and `future` take a few tens of megabytes."""
        values_per_window = max(self.p, self.k // 2) * math.prod(self.snapshots.shape[1:])
        return (self[rows] for rows in iterate_model_chunks(len(self), values_per_window, max_growth=2))

    def subsample_evenly(self, max_count: int) -> Windows:
        """Return at most `max_count` evenly spaced windows, starting with the first."""
        stride = -(-len(self) // max_count)
        return self[::stride]


def filter_valid_origins(
    origins: np.ndarray, k: int, p: int, run_starts: tuple[int, ...], end: int
) -> np.ndarray:
    """Return the `origins` whose `k` past and `p` future snapshots lie in one trajectory and before index `end`."""
    first_trajectory = np.searchsorted(run_starts, origins - k, "right")
    last_trajectory = np.searchsorted(run_starts, origins + (p - 1), "right")
    return origins[(first_trajectory == last_trajectory) & (origins >= k) & (origins + p <= end)]


def find_overlapping_windows(origins: np.ndarray, k: int, p: int, snapshot_mask: np.ndarray) -> np.ndarray:
    """Return, for each origin, whether `snapshot_mask[origin - k : origin + p]` contains True."""
    cumulative_counts = np.concatenate([[0], np.cumsum(snapshot_mask)])
    return cumulative_counts[origins + p] > cumulative_counts[origins - k]


def gather_windows(series: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """Stack `series[start : start + length]` for all `starts`, as a read-only view if they are evenly spaced."""
    if isinstance(series, StreamedArray):
        times = np.unique(starts[:, None] + np.arange(length))
        is_contiguous = times[-1] - times[0] + 1 == len(times)
        series = np.asarray(series[times[0] : times[-1] + 1] if is_contiguous else series[times])
        starts = np.searchsorted(times, starts)
    all_windows = as_strided(
        series,
        (len(series) - length + 1, length, *series.shape[1:]),
        (series.strides[0], *series.strides),
        writeable=False,
    )
    step = int(starts[1] - starts[0]) if len(starts) > 1 else 1
    if step > 0 and (np.diff(starts) == step).all():
        return all_windows[starts[0] : starts[-1] + 1 : step]
    return all_windows[starts]


def get_shared_snapshots(windows: np.ndarray) -> np.ndarray | None:
    """Return the distinct snapshots of `windows`, (batch, t, ...), if it is a stride-1 sliding view, else None."""
    if min(windows.shape[:2]) < 2 or windows.strides[0] != windows.strides[1]:
        return None
    shape = (len(windows) + windows.shape[1] - 1, *windows.shape[2:])
    return as_strided(windows, shape, windows.strides[1:], writeable=False)


def map_window_snapshots(function: Callable[[np.ndarray], np.ndarray], windows: np.ndarray) -> np.ndarray:
    """Apply `function`, which maps (n, *space, c) to (n, ...), to every snapshot of `windows`, (batch, t, *space, c).

    If `windows` is a stride-1 sliding view, a snapshot that several windows share is processed once.
    """
    snapshots = get_shared_snapshots(windows)
    if snapshots is not None:
        return gather_windows(function(snapshots), np.arange(len(windows)), windows.shape[1])
    result = function(windows.reshape(-1, *windows.shape[2:]))
    return result.reshape(*windows.shape[:2], *result.shape[1:])
