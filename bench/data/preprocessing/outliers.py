"""Suspect values: spikes, corrupt snapshots and dropped vectors. Under `--outliers mask` they count as missing."""

import itertools
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bench.data.dataset import FlowDataset
from bench.data.preprocessing.corruption import CorruptionSearch
from bench.data.preprocessing.robust_scales import RobustScales, compute_step_sizes
from bench.data.preprocessing.spikes import SpikeSearch
from bench.data.preprocessing.zeros import find_dropped_vectors, get_vector_columns
from bench.support.validation import declare_stored_keys
from forecasters.core.streaming import iterate_blocks, make_read_only, needs_streaming, stream_array

MIN_TRAINING_SNAPSHOTS = 8
"""The shortest training split from which thresholds can be estimated. With a shorter one, no value is suspect."""
MAX_LISTED_OUTLIERS = 5
"""How many outliers a message gives the location of."""


@dataclass(frozen=True)
class Outlier:
    """The location of one spike, dropped vector or corrupt snapshot."""

    __pydantic_config__ = declare_stored_keys("snapshot variable", cell_index="place")

    snapshot: int
    cell_index: tuple[int, ...] | None
    """The index on the space axes; None for a corrupt snapshot."""
    variable: str | None
    """The name of a spike's variable; None for a dropped vector or a corrupt snapshot."""


@dataclass(frozen=True, eq=False)
class SuspectValues:
    """The suspect values of one dataset. `len` counts spikes, corrupt snapshots and dropped vectors together."""

    outliers: tuple[Outlier, ...] = ()
    """The spikes and corrupt snapshots, in time order."""
    zero_mask: np.ndarray | None = None
    """A mask, (t, *space), of the dropped vectors, which can be too many to list."""

    def __len__(self) -> int:
        return len(self.outliers) + self.zero_count

    @property
    def zero_count(self) -> int:
        """The number of dropped vectors."""
        return 0 if self.zero_mask is None else int(np.count_nonzero(self.zero_mask))

    def select_snapshots(self, snapshot_mask: np.ndarray) -> SuspectValues:
        """Return the suspect values of the snapshots where `snapshot_mask`, (t,), is True."""
        outliers = tuple(outlier for outlier in self.outliers if snapshot_mask[outlier.snapshot])
        zero_mask = None if self.zero_mask is None else (self.zero_mask.T & snapshot_mask).T
        return SuspectValues(outliers, zero_mask)

    def list_earliest_outliers(self, count: int) -> tuple[Outlier, ...]:
        """Return the earliest `count` suspect values in time order, including dropped vectors."""
        candidates = [*self.outliers[:count], *itertools.islice(self._iterate_dropped_vectors(), count)]
        return tuple(sorted(candidates, key=lambda outlier: outlier.snapshot)[:count])

    def _iterate_dropped_vectors(self) -> Iterator[Outlier]:
        if self.zero_mask is None:
            return
        for time, mask in enumerate(self.zero_mask):
            for cell_index in np.argwhere(mask):
                yield Outlier(time, tuple(cell_index.tolist()), None)


def find_suspects(
    dataset: FlowDataset, split_ends: Sequence[int] = (), causal: bool = False
) -> SuspectValues:
    """Return the suspect values of `dataset`, whose splits end at `split_ends`; by default it is all training.

    Thresholds come from the training split, and no snapshot is compared with one of a later split. With `causal`, a
    snapshot after the training split is compared with no later one at all.
    """
    split_ends = split_ends or (len(dataset.values),)
    training_end = split_ends[0]
    if training_end < MIN_TRAINING_SNAPSHOTS:
        return SuspectValues()
    time_bounds = _compute_time_bounds(dataset, split_ends, causal)
    zero_mask = find_dropped_vectors(dataset, training_end, time_bounds)
    # Masking the dropped vectors keeps them from being detected again as spikes.
    masked_dataset = mask_suspects(dataset, SuspectValues(zero_mask=zero_mask))
    return SuspectValues(_find_outliers(masked_dataset, training_end, time_bounds), zero_mask)


def _find_outliers(dataset: FlowDataset, training_end: int, time_bounds: np.ndarray) -> tuple[Outlier, ...]:
    """Return the spikes and corrupt snapshots of `dataset` in time order, by thresholds from before `training_end`."""
    layout = dataset.layout
    variable_count = len(layout.variables)
    values = dataset.values.reshape(len(dataset.values), -1)
    corrupt_mask = np.zeros(len(values), bool)
    with np.errstate(all="ignore"):  # missing values give NaN, and corrupt ones can overflow
        scales = RobustScales.from_training_values(values[:training_end], variable_count)
        rms_steps, max_steps = compute_step_sizes(values, scales, variable_count)
        rms_steps[list(dataset.run_starts)] = np.nan
        for column in range(variable_count):
            cells = slice(column, None, variable_count)
            corruption_search = CorruptionSearch(
                values=values[:, cells],
                rms_steps=rms_steps[:, column],
                step_std=scales.step_std[cells],
                scale=scales.scale[cells],
                time_bounds=time_bounds,
                training_end=training_end,
            )
            corrupt_mask |= corruption_search.find_corrupt_snapshots()
        spike_search = SpikeSearch(values, layout, scales, time_bounds, corrupt_mask)
        spike_times, spike_cells = spike_search.find_spikes(max_steps, training_end)
    outliers = [Outlier(time, None, None) for time in np.flatnonzero(corrupt_mask).tolist()]
    spike_indices = np.column_stack([spike_times, *np.unravel_index(spike_cells, layout.shape)])
    for time, *cell_index, column in spike_indices.tolist():
        outliers.append(Outlier(time, tuple(cell_index), layout.variables[column]))
    return tuple(sorted(outliers, key=lambda outlier: outlier.snapshot))


def _compute_time_bounds(dataset: FlowDataset, split_ends: Sequence[int], causal: bool) -> np.ndarray:
    """Return the half-open range of snapshots that each snapshot of `dataset` may be compared with, as (t, 2)."""
    edges = np.array([*dataset.run_starts, len(dataset.values)])
    time_bounds = np.repeat(np.column_stack([edges[:-1], edges[1:]]), np.diff(edges), 0)
    for end in split_ends:
        time_bounds[:end] = np.minimum(time_bounds[:end], end)
    if causal:
        time_bounds[split_ends[0] :, 1] = np.arange(split_ends[0], len(time_bounds)) + 1
    return time_bounds


def mask_suspects(dataset: FlowDataset, suspects: SuspectValues) -> FlowDataset:
    """Return `dataset` with NaN at `suspects`. The result keeps the fingerprint of the unmasked data."""
    if not suspects:
        return dataset
    outlier_times = [outlier.snapshot for outlier in suspects.outliers]

    def read_masked_rows(rows: slice) -> np.ndarray:
        block = np.array(dataset.values[rows])
        for outlier in suspects.outliers[
            bisect_left(outlier_times, rows.start) : bisect_left(outlier_times, rows.stop)
        ]:
            index: tuple[int, ...] = (outlier.snapshot - rows.start,)
            if outlier.cell_index is not None and outlier.variable is not None:
                index += (*outlier.cell_index, dataset.layout.variables.index(outlier.variable))
            block[index] = np.nan
        if suspects.zero_mask is not None:
            for column in get_vector_columns(dataset):
                block[..., column][suspects.zero_mask[rows]] = np.nan
        return block

    values = stream_array(dataset.values.shape, dataset.values.dtype, read_masked_rows)
    if not needs_streaming(values.nbytes):
        values = make_read_only(np.asarray(values))
    missing_count = sum(int(np.count_nonzero(np.isnan(block))) for _, block in iterate_blocks(values))
    return replace(dataset, values=values, missing_count=missing_count)


def format_outliers(outliers: Sequence[Outlier], total_count: int) -> str:
    """Return the locations of the first MAX_LISTED_OUTLIERS `outliers`, and how many of `total_count` are omitted."""
    locations = [_format_outlier(outlier) for outlier in outliers[:MAX_LISTED_OUTLIERS]]
    if total_count > len(locations):
        locations.append(f"and {total_count - len(locations)} more")
    return f"{'; '.join(locations)} (indices start at 0)"


def _format_outlier(outlier: Outlier) -> str:
    if outlier.cell_index is None:
        return f"all of snapshot {outlier.snapshot}"
    subject = outlier.variable or "a zero vector"
    return f"{subject} at [{', '.join(map(str, outlier.cell_index))}] in snapshot {outlier.snapshot}"


def describe_masking(
    outliers: Sequence[Outlier], total_count: int, test_energy_fraction: float | None
) -> str:
    """Return sentences that give the `total_count` of masked values, the first `outliers` and any energy fraction."""
    subject = "1 outlier counts" if total_count == 1 else f"{total_count} outliers count"
    sentence = f"With --outliers mask, {subject} as missing: {format_outliers(outliers, total_count)}."
    if test_energy_fraction is None:
        return sentence
    return f"{sentence} That masks {100 * test_energy_fraction:.3g}% of the test energy of the variable most affected."
