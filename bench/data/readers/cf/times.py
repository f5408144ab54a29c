"""The times of a CF data set, as numbers with their units."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from bench.data.readers.cf.geometry import get_descriptive_attributes
from bench.data.readers.contents import TimeUnits
from bench.data.readers.names import is_time_name

UNIX_TIME_UNITS = "seconds since 1970-01-01"


def convert_to_utc(dataset: xr.Dataset) -> xr.Dataset:
    """Return `dataset` with the dates that have a time zone as NumPy dates in UTC."""
    for name, variable in list(dataset.variables.items()):
        if isinstance(variable.dtype, pd.DatetimeTZDtype):
            dates = pd.to_datetime(np.asarray(variable.data).ravel(), utc=True).tz_localize(None).to_numpy()
            dataset = dataset.assign_coords(
                {name: (variable.dims, dates.reshape(variable.shape), variable.attrs)}
            )
    return dataset


def describe_times(times: xr.Variable) -> dict[str, str]:
    """Return the descriptive attributes of `times`, with the units that `to_numeric` gives dates and durations."""
    attributes = get_descriptive_attributes(times)
    if times.dtype.kind == "m":
        attributes["units"] = "seconds"
    first_time = times.values.flat[0]
    if isinstance(first_time, np.datetime64 | cftime.datetime):
        calendar = getattr(first_time, "calendar", "proleptic_gregorian")
        attributes |= {"units": UNIX_TIME_UNITS, "calendar": calendar}
    return attributes


def has_dates(variable: xr.Variable) -> bool:
    """Return whether `variable` holds dates, decoded or not."""
    return variable.dtype.kind == "M" or " since " in str(variable.attrs.get("units"))


def find_time_variable(dataset: xr.Dataset, time_dimensions: Sequence[Hashable]) -> xr.Variable | None:
    """Return the times along `time_dimensions` of `dataset` or, if it has none, its scalar time, or None.

    A dimension coordinate takes precedence, and then a variable that is named like a time.
    """
    time_dims: list[tuple[Hashable, ...]] = [(name,) for name in time_dimensions] or [()]
    names = [
        name
        for name, variable in dataset.variables.items()
        if variable.dims in time_dims
        and (name in dataset.dims or has_dates(variable) or (is_time_name(str(name)) and name != "T"))
        and to_numeric(variable) is not None
    ]
    if not names:
        return None
    return dataset.variables[
        min(names, key=lambda name: (name not in dataset.dims, not is_time_name(str(name))))
    ]


def to_numeric(variable: xr.Variable) -> np.ndarray | None:
    """Return the values of `variable`, with durations and dates (since 1970) in seconds, or None if not numeric."""
    values = variable.values
    if values.dtype.kind in "mM":
        return np.asarray((values - values.dtype.type(0, "s")) / np.timedelta64(1, "s"))
    if values.size and isinstance(values.flat[0], cftime.datetime):
        return np.asarray(cftime.date2num(values, UNIX_TIME_UNITS, values.flat[0].calendar), float)
    return values if values.dtype.kind in "fiu" else None


def parse_time_units(times: xr.Variable) -> TimeUnits | None:
    """Return the unit and epoch of `times`, which may differ between files of a series, or None without CF units."""
    calendar = times.attrs.get("calendar", "standard")
    with suppress(KeyError, ValueError):
        dates = cftime.num2date([0, 1], times.attrs["units"], calendar)
        epoch_seconds, next_seconds = cftime.date2num(dates, UNIX_TIME_UNITS, calendar)
        return TimeUnits(float(next_seconds - epoch_seconds), float(epoch_seconds))
    return None
