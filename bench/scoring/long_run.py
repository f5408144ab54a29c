"""Long runs: whether a rollout keeps the statistics of the flow, long after its pointwise accuracy is lost."""

import math
from dataclasses import dataclass

import numpy as np

from bench.data.task import Task
from bench.scoring.accumulators import DivergenceDetector
from bench.scoring.physics import compute_spectrum
from bench.scoring.predictor import Predictor
from bench.scoring.rollout import select_rollout_windows
from bench.support.errors import InputError
from forecasters.core.chunks import allocate_scratch, map_snapshots
from forecasters.core.layout import Layout
from forecasters.core.scaling import Statistics
from forecasters.core.windows import Windows

LONG_RUN_HEADINGS = {
    "long_mean_error": "Mean",
    "long_variance": "Variance",
    "long_peak": "Peak",
    "long_space_error": "Spectrum in space",
    "long_time_error": "Spectrum in time",
}
"""The table heading of each long-run statistic, by its column in runs.csv."""
MAX_LONG_RUN_COUNT = 8
"""How many long runs are started at most, and how many segments of the truth they are compared with."""
MIN_SEGMENT_SNAPSHOTS, MAX_SEGMENT_SNAPSHOTS = 8, 1024
SHELL_COUNT, MAX_SPECTRUM_SNAPSHOTS = 16, 32
"""The spatial spectrum's number of wavenumber shells, and the most snapshots that it is computed from."""
MAX_SPECTRUM_CELLS, MAX_WELCH_SNAPSHOTS = 256, 128
"""The most cells that the temporal spectrum is computed from, and the longest segment of Welch's method."""


@dataclass(frozen=True)
class FlowStatistics:
    """Statistics of a segment of consecutive snapshots, in units of each variable's training fluctuations."""

    mean_field: np.ndarray
    variance: np.ndarray
    peak: np.ndarray
    """The greatest distance of any value from the training mean field."""
    spatial_spectrum: np.ndarray
    """The energy by wavenumber shell, from 0 to the Nyquist wavenumber; empty for scattered points."""
    temporal_spectrum: np.ndarray
    """The energy by frequency, from 0 to the Nyquist frequency."""

    @classmethod
    def from_snapshots(cls, snapshots: np.ndarray, task: Task) -> FlowStatistics:
        """Compute the statistics of `snapshots`, (t, *space, c). NaN counts as the training mean of `task`."""
        layout, training = task.test.layout, task.statistics
        inverse_std = np.divide(
            task.ranked_mask,
            training.fluctuation_std,
            out=np.zeros(len(task.ranked_mask)),
            where=training.fluctuation_std > 0,
        )
        gain = inverse_std * layout.valid * layout.sqrt_weights
        scaled = map_snapshots(
            lambda block: np.nan_to_num((block - training.mean_field) * gain).astype(np.float32), snapshots
        )
        statistics = Statistics.from_snapshots(scaled, layout.valid)
        spatial_spectrum: np.ndarray = np.zeros(0)
        if task.dataset.axes != "n":
            spatial_spectrum = _compute_spatial_spectrum(scaled, statistics.mean_field, layout)
        return cls(
            mean_field=statistics.mean_field,
            variance=np.square(statistics.fluctuation_std).sum(),
            peak=np.abs([statistics.low, statistics.high]).max(),
            spatial_spectrum=spatial_spectrum,
            temporal_spectrum=_compute_temporal_spectrum(scaled, layout),
        )


def _compute_spatial_spectrum(snapshots: np.ndarray, mean_field: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the energy about `mean_field` of evenly spaced `snapshots`, by wavenumber shell."""
    stride = math.ceil(len(snapshots) / MAX_SPECTRUM_SNAPSHOTS)
    amplitudes, wavenumbers = compute_spectrum(snapshots[::stride] - mean_field, layout)
    shell_indices = np.minimum(wavenumbers * SHELL_COUNT, SHELL_COUNT - 1).astype(int)
    return np.bincount(shell_indices.ravel(), np.square(amplitudes).ravel(), SHELL_COUNT)


def _compute_temporal_spectrum(snapshots: np.ndarray, layout: Layout) -> np.ndarray:
    """Return Welch's spectrum of `snapshots`, averaged over a fixed random sample of the valid cells."""
    from scipy.signal import welch

    cells = np.random.default_rng(0).permutation(np.flatnonzero(layout.valid))[:MAX_SPECTRUM_CELLS]
    series = snapshots.reshape(len(snapshots), -1)[:, cells].astype(float)
    return welch(series, nperseg=min(len(series), MAX_WELCH_SNAPSHOTS), axis=0)[1].mean(1)


def _average_statistics(segments: list[FlowStatistics]) -> FlowStatistics:
    """Return the mean of each statistic over `segments`, which must have equal lengths."""
    return FlowStatistics(
        mean_field=np.mean([segment.mean_field for segment in segments], 0),
        variance=np.mean([segment.variance for segment in segments], 0),
        peak=np.mean([segment.peak for segment in segments], 0),
        spatial_spectrum=np.mean([segment.spatial_spectrum for segment in segments], 0),
        temporal_spectrum=np.mean([segment.temporal_spectrum for segment in segments], 0),
    )


def validate_long_run_steps(task: Task, step_count: int) -> None:
    """Raise InputError if long runs of `step_count` steps on `task` are too short to compare, or lack known inputs."""
    if _compute_segment_length(task, step_count) < MIN_SEGMENT_SNAPSHOTS:
        raise InputError(
            f"--long-run needs {2 * MIN_SEGMENT_SNAPSHOTS} steps or more, and {MIN_SEGMENT_SNAPSHOTS} test snapshots"
            f" in a row (got {step_count} steps and {_count_consecutive_test_snapshots(task)} snapshots)"
        )
    if not len(_select_start_windows(task, step_count)):
        raise InputError(f"--long-run {step_count} runs past the end of the known inputs; lower it")


def _select_start_windows(task: Task, step_count: int) -> Windows:
    """Return the test windows that can start a long run. It needs no truth, but does need any known inputs."""
    return task.test if task.dataset.inputs is None else select_rollout_windows(task, step_count)


def _count_consecutive_test_snapshots(task: Task) -> int:
    return int(task.count_remaining_snapshots(task.test.origins).max())


def _compute_segment_length(task: Task, step_count: int) -> int:
    """Return how many snapshots are compared: half of `step_count`, if the test split has as many in a row."""
    return min(step_count // 2, _count_consecutive_test_snapshots(task), MAX_SEGMENT_SNAPSHOTS)


def evaluate_long_runs(
    predictor: Predictor, task: Task, step_count: int
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Compare the final segments of rollouts of `step_count` steps with segments of the test split of `task`.

    Return the columns of runs.csv, and the spectra as (2, n) arrays: the forecast's, then the truth's. The statistics
    exclude the rollouts that diverge.
    """
    windows = _select_start_windows(task, step_count).subsample_evenly(MAX_LONG_RUN_COUNT)
    segment_length = _compute_segment_length(task, step_count)
    forecast_segments = []
    for index in range(len(windows)):
        snapshots = _forecast_final_segment(
            predictor, task, windows[index : index + 1], step_count, segment_length
        )
        if snapshots is not None:
            forecast_segments.append(FlowStatistics.from_snapshots(snapshots, task))
    columns = {
        "long_steps": step_count,
        "blown_up": 1 - len(forecast_segments) / len(windows),
        "long_forced": predictor.get_forcing() is not None,
    }
    if not forecast_segments:
        return columns, {}

    truth_windows = task.test[
        task.count_remaining_snapshots(task.test.origins) >= segment_length
    ].subsample_evenly(MAX_LONG_RUN_COUNT)
    truth_segments = [
        FlowStatistics.from_snapshots(task.dataset.values[start : start + segment_length], task)
        for start in truth_windows.origins
    ]
    forecast, truth = _average_statistics(forecast_segments), _average_statistics(truth_segments)
    forecast_peak = max(segment.peak for segment in forecast_segments)
    truth_peak = max(segment.peak for segment in truth_segments)
    space_axes = tuple(range(truth.mean_field.ndim - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        squared_bias = np.square(forecast.mean_field - truth.mean_field).mean(
            space_axes, where=windows.layout.valid
        )
        columns |= {
            "long_mean_error": float(np.sqrt(squared_bias.sum() / truth.variance)),
            "long_variance": float(forecast.variance / truth.variance),
            "long_peak": float(forecast_peak / truth_peak),
            "long_space_error": _compute_relative_l1_error(forecast.spatial_spectrum, truth.spatial_spectrum),
            "long_time_error": _compute_relative_l1_error(
                forecast.temporal_spectrum, truth.temporal_spectrum
            ),
        }
    spectra = {
        "long_space": np.array([forecast.spatial_spectrum, truth.spatial_spectrum]),
        "long_time": np.array([forecast.temporal_spectrum, truth.temporal_spectrum]),
    }
    return columns, spectra


def _compute_relative_l1_error(spectrum: np.ndarray, true_spectrum: np.ndarray) -> float:
    return float(abs(spectrum - true_spectrum).sum() / true_spectrum.sum())


def _forecast_final_segment(
    predictor: Predictor, task: Task, window: Windows, step_count: int, segment_length: int
) -> np.ndarray | None:
    """Return the last `segment_length` of `step_count` snapshots of a rollout from `window`; None if it diverges."""
    segment = allocate_scratch((segment_length, *window.layout.shape), window.snapshots.dtype)
    divergence = DivergenceDetector(task)
    inputs = task.get_rollout_inputs(window.origins, step_count)
    completed_steps = 0
    for forecast in predictor.roll_out(
        window.past, step_count, inputs, window.known_fields, seed=int(window.origins[0])
    ):
        divergence.add_batch(forecast)
        indices = completed_steps + np.arange(forecast.shape[1]) - (step_count - segment_length)
        segment[indices[indices >= 0]] = forecast[0, indices >= 0]
        completed_steps += forecast.shape[1]
    return None if completed_steps < step_count or divergence.has_diverged() else segment
