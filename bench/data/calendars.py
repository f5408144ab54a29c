"""Extrapolating the times of a data set whose snapshots are whole calendar months apart."""

from typing import Any

import cftime
import numpy as np

from bench.data.dataset import FlowDataset

RECENT_DATE_COUNT = 48
"""The number of final snapshots from which the pattern of dates is inferred."""


def find_month_step(dataset: FlowDataset) -> int | None:
    """Return the number of calendar months between the snapshots of `dataset`, or None if it has another step."""
    dates = _get_recent_dates(dataset)
    month_steps = set(np.diff([12 * date.year + date.month for date in dates]).tolist())
    if len(month_steps) != 1 or min(month_steps) < 1:
        return None
    # Steps of 30 or 365 days can also fall in successive months or years.
    has_fixed_duration = len(set(np.diff(dates))) == 1
    is_at_month_ends = all(date.day == date.daysinmonth for date in dates)
    has_fixed_day = len({date.day for date in dates}) == 1 or is_at_month_ends
    return min(month_steps) if has_fixed_day or not has_fixed_duration else None


def compute_month_duration(dataset: FlowDataset) -> float:
    """Return the mean duration of a month in the calendar and time units of `dataset`."""
    start = _get_recent_dates(dataset)[-1].replace(day=1)
    return float(np.ptp(_convert_dates(dataset, [start, start.replace(year=start.year + 4)]))) / 48


def extrapolate_monthly_times(dataset: FlowDataset, month_step: int, count: int) -> np.ndarray:
    """Return the `count` times that follow those of `dataset`, `month_step` months apart, in its time units.

    They keep the recent dates' offset from the month's start, or else from its end, or else their fraction of it.
    """
    dates = _get_recent_dates(dataset)
    starts, ends = np.array([[_shift_month(date, 0), _shift_month(date, 1)] for date in dates]).T
    shifts = range(month_step, month_step * count + 1, month_step)
    next_starts, next_ends = np.array(
        [[_shift_month(dates[-1], shift), _shift_month(dates[-1], shift + 1)] for shift in shifts]
    ).T
    since_start, until_end = dates - starts, ends - dates
    if len(set(until_end)) == 1 and (len(set(since_start)) > 1 or dates[-1].day > 28):
        return _convert_dates(dataset, next_ends - until_end[-1])
    if len(set(since_start)) == 1:
        return _convert_dates(dataset, next_starts + since_start[-1])
    fraction = since_start[-1] / (ends[-1] - starts[-1])
    return _convert_dates(dataset, next_starts + (next_ends - next_starts) * fraction)


def _get_recent_dates(dataset: FlowDataset) -> np.ndarray:
    """Return the last times of the last trajectory of `dataset` as cftime dates; empty if they are not dates."""
    attributes = dataset.attributes.get("t", {})
    times = dataset.times[dataset.run_starts[-1] :][-RECENT_DATE_COUNT:]
    try:
        return cftime.num2date(times, attributes["units"], attributes.get("calendar", "standard"))
    except KeyError, ValueError, OverflowError:
        return np.empty(0, object)


def _convert_dates(dataset: FlowDataset, dates: Any) -> np.ndarray:
    """Return cftime `dates` in the time units of `dataset`."""
    return np.asarray(cftime.date2num(dates, dataset.attributes["t"]["units"], dates[0].calendar), float)


def _shift_month(date: Any, month_count: int) -> Any:
    """Return the start of the month that is `month_count` after that of `date`."""
    year, month_index = divmod(12 * date.year + date.month - 1 + month_count, 12)
    return cftime.datetime(year, month_index + 1, 1, calendar=date.calendar, has_year_zero=date.has_year_zero)
