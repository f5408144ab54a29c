"""Conversion of xarray objects, whether in memory or opened from a file, following the CF conventions."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import cf_xarray  # noqa: F401 (registers the `cf` accessor)
import numpy as np
import xarray as xr

from bench.data.readers.cf.geometry import describe_geometry, get_descriptive_attributes, parse_cell_measures
from bench.data.readers.cf.positions import Position, find_positions
from bench.data.readers.cf.times import (
    convert_to_utc,
    describe_times,
    find_time_variable,
    has_dates,
    parse_time_units,
    to_numeric,
)
from bench.data.readers.cf.valid_range import mask_invalid_values
from bench.data.readers.contents import UNKNOWN_AXIS, Field, FileContents, LazyArray
from bench.data.readers.dimensions import complete_axes, infer_dimension_axis, is_geographic
from bench.data.readers.names import is_time_name
from bench.data.readers.units import has_spatial_units
from bench.data.readers.unlabelled_arrays import CONNECTIVITY_ROLE, is_connectivity

AXIS_BY_CF_KEY = {
    "longitude": "x",
    "latitude": "y",
    "vertical": "z",
    "time": "t",
    "X": "x",
    "Y": "y",
    "Z": "z",
    "T": "t",
}
VERSION_DIMENSION = "expver"
"""ERA5's dimension for its final and its preliminary version. Each time has values in one, and NaN in the other."""
DimensionAxes = dict[Hashable, str]
"""The axis letter of each dimension, by the dimension's name."""


def from_xarray(
    data: xr.Dataset | xr.DataArray, netcdf_stores: Mapping[Hashable, Any] | None = None
) -> FileContents:
    """Convert `data` to `FileContents` lazily. `netcdf_stores` has the store of each variable from a NetCDF file."""
    dataset = convert_to_utc(
        data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "data")
    )
    declared_axes = _find_declared_axes(dataset)
    axes = {
        name: declared_axes.get(name) or infer_dimension_axis(str(name), size)
        for name, size in dataset.sizes.items()
    }
    time_dimensions = [name for name, axis in axes.items() if axis == "t"]
    positions = find_positions(dataset, time_dimensions)
    axes |= {name: "n" for name in _find_point_dimensions(positions) if axes[name] == UNKNOWN_AXIS}
    times = find_time_variable(dataset, time_dimensions)
    dimension_variables = {name: array for name, array in dataset.variables.items() if array.dims == (name,)}
    coordinates = {name: to_numeric(variable) for name, variable in dimension_variables.items()}
    if times is not None and times.ndim and coordinates.get(times.dims[0]) is None:
        coordinates[times.dims[0]] = to_numeric(times)
    spatial_dimensions = {
        str(name) for name, variable in dimension_variables.items() if has_spatial_units(variable.attrs)
    } | {
        str(name) for position in positions if position.variable.ndim == 2 for name in position.variable.dims
    }
    exclusion_reasons = _find_exclusion_reasons(dataset, axes, positions, times)
    fields, roles = [], {}
    for name, variable in dataset.variables.items():
        if variable.dtype.kind not in "fiubc" or not variable.ndim:
            default_role = "not numbers" if variable.ndim else "a single number"
            roles[str(name)] = exclusion_reasons.get(name) or default_role
            continue
        array = mask_invalid_values(str(name), variable, (netcdf_stores or {}).get(name))
        if VERSION_DIMENSION in variable.dims and variable.ndim > 1:
            array = _merge_versions(array, variable.dims.index(VERSION_DIMENSION))
            variable = variable.isel({VERSION_DIMENSION: 0})
        dimensions = tuple(map(str, variable.dims))
        dimension_coordinates = tuple(map(coordinates.get, variable.dims))
        letters = "".join(axes[dimension] for dimension in variable.dims)
        components = tuple(
            str(label)
            for dimension in variable.dims
            if axes[dimension] == "c" and dataset[dimension].dtype.kind in "UOT"
            for label in dataset[dimension].values
        )
        field = Field(
            str(name),
            array,
            complete_axes(letters, variable.shape, dimensions, dimension_coordinates, spatial_dimensions),
            components,
            dimensions=dimensions,
            dimension_coordinates=dimension_coordinates,
            exclusion_reason=exclusion_reasons.get(name, ""),
            standard_name=str(variable.attrs.get("standard_name", "")),
            describe_geometry=partial(describe_geometry, dataset, positions, variable),
        )
        fields.append(field)
    snapshot_time = None if times is None or times.ndim else to_numeric(times)
    dt = dataset.attrs.get("dt")
    has_geographic_coordinates = dataset.cf.coordinates.keys() & {"latitude", "longitude"}
    scalar_variables = {
        str(name): variable.values for name, variable in dataset.variables.items() if not variable.ndim
    }
    attributes = {
        str(name): get_descriptive_attributes(variable) for name, variable in dataset.variables.items()
    }
    if times is not None and times.size:
        attributes["t"] = describe_times(times)
    return FileContents(
        _exclude_scalar_series(fields),
        {} if snapshot_time is None else {"t": snapshot_time.reshape(1)},
        time_step=float(dt) if isinstance(dt, float | np.floating) and dt > 0 else None,
        time_units=None if times is None else parse_time_units(times),
        cartesian=not (has_geographic_coordinates or any(is_geographic(str(name)) for name in dataset.dims)),
        roles=roles,
        notes=(f"the versions along {VERSION_DIMENSION} are merged",)
        if VERSION_DIMENSION in dataset.dims
        else (),
        scalars=dataset.attrs | scalar_variables,
        attributes=attributes,
    )


def _find_declared_axes(dataset: xr.Dataset) -> DimensionAxes:
    """Return the axis of each dimension of `dataset` that its coordinate's CF attributes or dates identify."""
    names_by_cf_key = dataset.cf.coordinates | dataset.cf.axes
    axes = {
        name: axis
        for cf_key, axis in AXIS_BY_CF_KEY.items()
        for name in names_by_cf_key.get(cf_key, [])
        if name in dataset.dims
    }
    for name, variable in dataset.variables.items():
        is_date_coordinate = has_dates(variable) and (name in dataset.dims or is_time_name(str(name)))
        if is_date_coordinate and variable.ndim == 1 and "t" not in axes.values():
            axes[variable.dims[0]] = "t"
        elif variable.ndim == 1 and variable.attrs.get("standard_name") == "realization":
            axes.setdefault(variable.dims[0], "r")
    return axes


def _find_point_dimensions(positions: list[Position]) -> list[Hashable]:
    """Return the dimensions that index scattered points: those with 1-D `positions` along two or three axes."""
    axes_by_dimension: dict[Hashable, set[str]] = {}
    for position in positions:
        if position.variable.ndim == 1:
            axes_by_dimension.setdefault(position.variable.dims[0], set()).add(position.axis)
    return [dimension for dimension, axes in axes_by_dimension.items() if len(axes) > 1]


def _find_exclusion_reasons(
    dataset: xr.Dataset, axes: DimensionAxes, positions: list[Position], times: xr.Variable | None
) -> dict[Hashable, str]:
    """Return the exclusion reason of each array that the metadata of `dataset` marks as not being a field."""
    reasons = dict.fromkeys(dataset.coords, "a coordinate")
    # Without a time axis, a 2-D array called z may be one snapshot of a field.
    reasons |= {
        position.name: "a coordinate"
        for position in positions
        if position.variable.ndim == 1 or position.is_geographic
    }
    for name, variable in dataset.variables.items():
        has_time = any(axes[dimension] == "t" for dimension in variable.dims)
        if str(name).endswith(("_bnds", "_bounds")):
            reasons[name] = "the bounds of cells"
        elif variable is times:
            reasons.setdefault(name, "time")
        elif str(variable.attrs.get("cf_role")).endswith("_connectivity") or (
            not has_time and is_connectivity(str(name), variable)
        ):
            reasons[name] = CONNECTIVITY_ROLE
        for key, value in variable.attrs.items():
            if key == "ancillary_variables":
                reasons |= dict.fromkeys(str(value).split(), "describes another variable")
            elif str(key).endswith("_connectivity"):
                reasons[str(value)] = CONNECTIVITY_ROLE
        for measure_name in parse_cell_measures(variable).values():
            if measure_name != name:
                reasons[measure_name] = "the sizes of cells"
    return reasons | {name: "the bounds of cells" for names in dataset.cf.bounds.values() for name in names}


def _exclude_scalar_series(fields: list[Field]) -> list[Field]:
    """Return `fields` with those along time alone excluded, unless no other array could be a variable."""
    if all(field.exclusion_reason or field.axes == "t" for field in fields):
        return fields
    return [
        replace(field, exclusion_reason=field.exclusion_reason or "one number for each snapshot")
        if field.axes == "t"
        else field
        for field in fields
    ]


def _merge_versions(array: Any, dimension: int) -> LazyArray:
    """Return a lazy view of `array` without `dimension`, with the first value along it that is not NaN."""

    def read_values(index: tuple[Any, ...]) -> np.ndarray:
        values = np.array(np.nan, np.float32)
        for version in range(array.shape[dimension]):
            version_values = np.asarray(array[(*index[:dimension], version, *index[dimension:])])
            values = np.where(np.isnan(values), version_values, values)
        return values

    return LazyArray(array.shape[:dimension] + array.shape[dimension + 1 :], array.dtype, read_values)
