"""A test of whether spikes and corrupt snapshots are only the tail of a dataset's heavy-tailed noise.

A generalised Pareto distribution is fitted to the largest brief excursions that are not suspect. The suspects belong
to it unless more of them exceed some size than it could plausibly produce.
"""

import numpy as np

from bench.data.dataset import FlowDataset
from bench.data.preprocessing.outliers import Outlier, SuspectValues
from bench.data.preprocessing.robust_scales import compute_nan_quantile
from forecasters.core.chunks import iterate_cache_chunks

MIN_TAIL_COUNT, MAX_TAIL_COUNT = 8, 300
SPIKE_TAIL_FRACTION, SNAPSHOT_TAIL_FRACTION = 0.05, 0.4
SHAPE_MARGIN = 1.5
"""How many standard errors are added to the fitted shape parameter, whose sample lacks its largest values."""
SIGNIFICANCE_LEVEL = 1e-3
MIN_EXCURSION_FRACTION = 0.03
"""The fraction of the snapshots that must be brief excursions before noise can explain a corrupt one."""


def remove_heavy_tails(
    suspects: SuspectValues, dataset: FlowDataset, masked_dataset: FlowDataset
) -> SuspectValues:
    """Return `suspects` without its spikes and corrupt snapshots if the noise of `dataset` explains them all.

    `masked_dataset` is `dataset` with NaN at `suspects`.
    """
    variables = dataset.layout.variables
    shape = (len(dataset.values), -1, len(variables))
    raw_values, masked_values = dataset.values.reshape(shape), masked_dataset.values.reshape(shape)
    corrupt_times = np.array(
        [outlier.snapshot for outlier in suspects.outliers if outlier.cell_index is None], int
    )
    for column, name in enumerate(variables):
        spikes = [outlier for outlier in suspects.outliers if outlier.variable == name]
        if not spikes and not len(corrupt_times):
            continue
        excursions, rms_steps, excursion_fraction = _measure_noise(masked_values[..., column])
        if spikes and not _is_within_tail(
            _measure_spikes(spikes, dataset, masked_dataset, column), excursions
        ):
            return suspects
        if len(corrupt_times):
            jumps = _measure_jumps(raw_values[..., column], corrupt_times)
            tail_count = min(MAX_TAIL_COUNT, int(SNAPSHOT_TAIL_FRACTION * len(rms_steps)))
            tail = np.sort(rms_steps)[::-1][:tail_count]
            if excursion_fraction < MIN_EXCURSION_FRACTION or not _is_within_tail(jumps, tail):
                return suspects
    return SuspectValues(zero_mask=suspects.zero_mask)


def _measure_noise(series: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return three noise statistics of `series`, (t, cells), which has NaN at its missing and suspect values.

    They are its largest brief excursions, descending; each snapshot's root-mean-square step; and the fraction of
    snapshots that are brief excursions as a whole. A flow that is smooth in time has no brief excursion.
    """
    tail_count = min(MAX_TAIL_COUNT, int(SPIKE_TAIL_FRACTION * series.size))
    excursions = np.empty(0)
    step_chunks = [np.empty(0)]
    excursion_count = 0
    for rows in iterate_cache_chunks(len(series) - 4, series.shape[1]):
        changes = np.diff(series[rows.start : rows.stop + 4].astype(float), axis=0)
        incoming, outgoing = changes[1:-2], changes[2:-1]
        heights = np.minimum(abs(incoming), abs(outgoing)) * (incoming * outgoing < 0)
        excess = heights - np.maximum(abs(changes[:-3]), abs(changes[3:]))
        excursions = np.sort(np.append(excursions, excess[excess > 0]))[::-1][:tail_count]
        rms_steps = _compute_rms(changes)
        steps_before, steps_after = rms_steps[:-3], rms_steps[3:]
        excursion_count += int(
            np.count_nonzero(_compute_rms(heights) > np.maximum(steps_before, steps_after))
        )
        step_chunks.append(steps_before[~np.isnan(steps_before)])
    return excursions, np.concatenate(step_chunks), excursion_count / len(series)


def _measure_spikes(
    spikes: list[Outlier], dataset: FlowDataset, masked_dataset: FlowDataset, column: int
) -> np.ndarray:
    """Return each snapshot's largest height of `spikes` in `dataset`, minus the nearby steps in `masked_dataset`."""
    times, *cell_indices = np.array([(spike.snapshot, *(spike.cell_index or ())) for spike in spikes]).T
    nearby_times = (times + np.arange(-3, 4)[:, None]).clip(0, len(dataset.values) - 1)
    nearby_values = masked_dataset.values[nearby_times, *cell_indices, column].T
    heights = abs(dataset.values[times, *cell_indices, column] - compute_nan_quantile(nearby_values, 0.5))
    heights -= np.fmax.reduce(abs(np.diff(nearby_values)), 1, initial=0)
    max_heights = np.zeros(len(dataset.values))
    np.maximum.at(max_heights, times, np.nan_to_num(heights, nan=np.inf))
    return max_heights[np.unique(times)]


def _measure_jumps(series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the root-mean-square step of `series`, (t, cells), to each of `times`; infinite for a blank snapshot."""
    jumps = []
    for time in times:
        snapshot = series[time].astype(float)
        is_blank = len(snapshot) > 1 and np.fmin.reduce(snapshot) == np.fmax.reduce(snapshot)
        jumps.append(np.inf if is_blank else _compute_rms(snapshot - series[abs(time - 1)]))
    return np.nan_to_num(jumps, posinf=np.inf)


def _compute_rms(values: np.ndarray) -> np.ndarray:
    """Return the root mean square of `values` along the last axis, ignoring NaN; NaN where all values are NaN."""
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.nansum(values**2, -1) / (~np.isnan(values)).sum(-1))


def _is_within_tail(sizes: np.ndarray, tail: np.ndarray) -> bool:
    """Return whether events of these `sizes` are plausible under a fit to the descending sample `tail`."""
    from scipy.stats import genpareto, poisson

    if len(np.unique(tail)) < MIN_TAIL_COUNT:
        return False
    exceedances = tail[:-1] - tail[-1]
    mean_exceedance = exceedances.mean()
    shape, _, scale = genpareto.fit(exceedances / mean_exceedance, floc=0)
    shape = max(shape, 0) + SHAPE_MARGIN / np.sqrt(len(exceedances))
    sorted_sizes = np.sort(sizes)[::-1]
    expected_counts = len(tail) * genpareto.sf(
        (sorted_sizes - tail[-1]) / mean_exceedance, shape, scale=scale
    )
    return bool((poisson.sf(np.arange(len(sizes)), expected_counts) > SIGNIFICANCE_LEVEL).all())
