"""Withholding windows from a fit and its model selection, to calibrate its prediction intervals on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bench.data.task import Task
from bench.support.digests import compute_digest
from forecasters.core.windows import Windows

MIN_RESERVED_WINDOW_COUNT = 32
"""A third of the validation split is withheld only if that gives at least this many windows, and at least 4 p."""
MIN_SHIFTED_WINDOW_COUNT = 9
"""The minimum number of windows that give a 90% prediction interval."""


class CalibrationSplit(NamedTuple):
    """The task to fit and tune on, and later windows, if any, of which that fit sees no target."""

    task: Task
    windows: Windows | None = None


def reserve_calibration_windows(task: Task) -> CalibrationSplit:
    """Withhold the last third of the validation windows of `task` from its fits, unless they are too few."""
    validation = task.validation
    reserved_count = len(validation) // 3
    if reserved_count < max(MIN_RESERVED_WINDOW_COUNT, 4 * validation.p):
        return CalibrationSplit(task)
    reserved_windows = validation[-reserved_count:]
    remaining_windows = _truncate_windows(validation, reserved_windows)
    return CalibrationSplit(_replace_windows(task, task.train, remaining_windows), reserved_windows)


def shift_validation_windows(task: Task) -> CalibrationSplit:
    """Withhold all validation windows of `task` from a fit that validates on its last training windows instead."""
    train, validation = task.train, task.validation
    shifted_count = min(len(validation), len(train) // 3)
    if len(validation) < MIN_SHIFTED_WINDOW_COUNT or shifted_count < 1:
        return CalibrationSplit(task)
    shifted_windows = train[-shifted_count:]
    if train.origins[0] + train.p > shifted_windows.origins[0]:
        return CalibrationSplit(task)
    remaining_windows = _truncate_windows(train, shifted_windows)
    return CalibrationSplit(_replace_windows(task, remaining_windows, shifted_windows), validation)


def _truncate_windows(windows: Windows, later_windows: Windows) -> Windows:
    """Return the `windows` that end before the first target of `later_windows`, with arrays that end with them."""
    origins = windows.origins[windows.origins + windows.p <= later_windows.origins[0]]
    end = origins[-1] + windows.p

    run_starts = tuple(start for start in windows.run_starts if start < end)

    def truncate_array(array: np.ndarray | None) -> np.ndarray | None:
        return None if array is None else array[:end]

    return replace(
        windows,
        origins=origins,
        run_starts=run_starts,
        snapshots=windows.snapshots[:end],
        filled=truncate_array(windows.filled),
        skipped=truncate_array(windows.skipped),
        inputs=truncate_array(windows.inputs),
        static_fields=None if windows.static_fields is None else windows.static_fields[: len(run_starts)],
    )


def _replace_windows(task: Task, train: Windows, validation: Windows) -> Task:
    """Return `task` with `train` and `validation` as its windows, and a distinct `fit_key`."""
    fit_key = compute_digest(task.fit_key, len(train), len(validation))
    return replace(task, train=train, validation=validation, fit_key=fit_key)
