"""Checking that times are evenly spaced, and advice on how to read a series whose times are not."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from bench.support.errors import InputError

MAX_JITTER_STEPS = 0.1
"""How far a time may be from an even spacing: enough for rounded file names and for calendar months."""
MIN_KEPT_FRACTION = 0.25
"""Advice never keeps a smaller part of a trajectory than this."""
MAX_LISTED_TIME_COUNT = 5
DATE_FORMAT_BY_LENGTH = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def compute_even_step(times: np.ndarray, labels: Sequence[str], selected_rows: slice) -> float | None:
    """Return the step of `times`, or None if there are under two. Raise InputError if they are not evenly spaced.

    The message names snapshots by their `labels`, if any. `selected_rows` is the slice that --skip and --every applied.
    """
    if len(times) < 2:
        return None
    if _is_evenly_spaced(times):
        return (float(times[-1]) - float(times[0])) / (len(times) - 1)
    indices = selected_rows.start + selected_rows.step * np.arange(len(times))
    dates = _parse_dates(times)
    if dates is not None and _is_evenly_spaced(dates):
        raise InputError(
            f"the times from {format_time(times[0])} to {format_time(times[-1])} are evenly spaced dates, written as"
            " numbers; give the time step in a unit of your choice, as in --dt 1"
        )
    elapsed_times = times if dates is None else dates
    problem = _describe_problem(times, np.diff(elapsed_times.astype(float)), indices, labels)
    raise InputError(f"{problem}. {_format_advice(elapsed_times, indices)}")


def format_time(time: float) -> str:
    """Return `time` to 15 significant digits, or to those that its dtype holds, so that close times differ."""
    return f"{float(str(time)):.15g}"


def _compute_rounding_error(times: np.ndarray) -> float:
    """Return a bound on the error that the dtype of `times` causes in the difference of two of them."""
    max_magnitude = abs(times.astype(float)).max(where=np.isfinite(times), initial=0)
    return 2 * float(np.finfo(np.result_type(times, np.float32)).eps) * max_magnitude


def _compute_max_deviation(times: np.ndarray) -> float:
    """Return the largest distance of `times` from an even spacing between the first and the last."""
    return abs(times - np.linspace(float(times[0]), float(times[-1]), len(times))).max()


def _is_evenly_spaced(times: np.ndarray) -> bool:
    """Return whether `times` increase, and are within MAX_JITTER_STEPS of an even spacing."""
    steps = np.diff(times.astype(float))
    if not (np.isfinite(steps) & (steps > 0)).all():
        return False
    tolerance = MAX_JITTER_STEPS * float(steps.mean()) + _compute_rounding_error(times)
    return _compute_max_deviation(times) <= tolerance


def _parse_dates(times: np.ndarray) -> np.ndarray | None:
    """Return `times` in seconds if all are dates written as numbers, such as 20200131; else None."""
    texts = list(map(format_time, times))
    try:
        dates = [datetime.strptime(text, DATE_FORMAT_BY_LENGTH[len(text)]) for text in texts]
    except KeyError, ValueError:
        return None
    return np.array(dates, "datetime64[s]").astype(float) if 1800 <= min(dates).year < 2200 else None


def _describe_problem(
    times: np.ndarray, steps: np.ndarray, indices: np.ndarray, labels: Sequence[str]
) -> str:
    """Describe the worst of the `steps` between `times`, whose snapshots have `indices` in the files, and `labels`."""
    median_step = _compute_median_step(steps)
    if not np.isfinite(steps).all():
        index, problem = int(np.isfinite(steps).argmin()), "a missing value"
    elif (steps <= 0).any():
        index = int(steps.argmin())
        problem = "a repeat" if steps[index] == 0 else "a step back"
    else:
        index = int(abs(steps - median_step).argmax())
        problem = "a gap" if steps[index] > 1.5 * median_step else "an uneven step"
    location = f" ({' and '.join(dict.fromkeys(labels[index : index + 2]))})" if labels else ""
    description = (
        f"there is {problem} in time between snapshots {indices[index]} and {indices[index + 1]}{location}:"
        f" {format_time(times[index])} to {format_time(times[index + 1])}"
    )
    if median_step:
        description += f", where the median step is {_compute_median_step(np.diff(times.astype(float))):g}"
    unique_times, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    if len(repeated_times := unique_times[counts > 1]):
        description += (
            f". Repeated times: {', '.join(map(format_time, repeated_times[:MAX_LISTED_TIME_COUNT]))}"
        )
        if len(repeated_times) > MAX_LISTED_TIME_COUNT:
            description += f" and {len(repeated_times) - MAX_LISTED_TIME_COUNT} more"
    return description


def _compute_median_step(steps: np.ndarray) -> float:
    """Return the lower median of the positive `steps`, or 0 if there are none."""
    positive_steps = steps[steps > 0]
    return float(np.quantile(positive_steps, 0.5, method="lower")) if len(positive_steps) else 0.0


def _format_advice(times: np.ndarray, indices: np.ndarray) -> str:
    """Return advice for the unevenly spaced `times` of the snapshots at `indices` in the files.

    It suggests --dt only if rounding can explain `times`, because --dt would hide a gap, a repeat or a step back.
    """
    start, stop = _find_even_range(times)
    if stop - start >= max(3, MIN_KEPT_FRACTION * len(times)):
        options = [f"--skip {indices[start]}"] if start else []
        options += [f"--stop {indices[stop - 1] + 1}"] if stop < len(times) else []
        return (
            f"Repair the series, or keep its longest evenly spaced part, {stop - start} of {len(times)} snapshots,"
            f" as in {' '.join(options)}"
        )
    steps = np.diff(times.astype(float))
    if not (steps >= 0).all():
        return "Save the snapshots in time order, each time once, with a file for each independent run"
    repair = "Remove the repeated snapshots" if (steps == 0).any() else "Interpolate to evenly spaced times"
    if not _may_be_rounded(times):
        return repair
    time_step = steps.sum() / (indices[-1] - indices[0]) or 1
    return (
        f"{repair} or, if the snapshots are evenly spaced and only their stored times are imprecise, give the time"
        f" step, as in --dt {time_step:g}"
    )


def _may_be_rounded(times: np.ndarray) -> bool:
    """Return whether `times`, which never decrease, may be evenly spaced times that were rounded or logged late."""
    steps, max_deviation = np.diff(times.astype(float)), _compute_max_deviation(times)
    # Rounded steps take the two multiples of the resolution that enclose the true step.
    resolution = float(np.ptp(steps))
    return max_deviation <= float(steps.mean()) / 2 or (
        max_deviation <= resolution
        and np.allclose(steps, resolution * np.rint(steps / resolution), rtol=0.01)
    )


def _find_even_range(times: np.ndarray) -> tuple[int, int]:
    """Return the start and stop of the longest evenly spaced part of `times` that has their median step."""
    steps = np.diff(times.astype(float))
    median_step = _compute_median_step(steps)
    # Steps within the wider tolerance may still add up to a drift.
    for tolerance in (2 * MAX_JITTER_STEPS, 1e-3):
        is_regular = abs(steps - median_step) <= tolerance * median_step + _compute_rounding_error(times)
        boundaries = np.r_[0, np.flatnonzero(~(is_regular & (steps > 0))) + 1, len(times)]
        index = np.diff(boundaries).argmax()
        start, stop = boundaries[index : index + 2]
        if stop - start > 1 and _is_evenly_spaced(times[start:stop]):
            return start, stop
    return 0, 0
