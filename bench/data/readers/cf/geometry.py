"""The geometry that CF metadata gives a variable: its points, its axes' attributes, and its cells' sizes."""

import re
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import xarray as xr

from bench.data.readers.cf.positions import Position, select_positions
from bench.data.readers.contents import SPATIAL_AXES, Geometry
from bench.data.readers.dimensions import POLAR_DIMENSIONS, is_geographic
from bench.data.readers.units import get_degrees_per_unit, get_units, is_latitude

DESCRIPTIVE_ATTRIBUTES = ("units", "calendar", "long_name", "standard_name", "positive")
GEOGRAPHIC_UNITS = {"x": "degrees_east", "y": "degrees_north"}
MAX_NEIGHBOUR_AREA_RATIO = 3
SizeFactor = Callable[[], xr.Variable]
"""A function that computes one factor of the cell sizes, such as their area, on the dimensions that it depends on."""


def get_descriptive_attributes(variable: xr.Variable) -> dict[str, str]:
    """Return the attributes of `variable` that are kept with a data set."""
    return {key: str(variable.attrs[key]) for key in DESCRIPTIVE_ATTRIBUTES if key in variable.attrs}


def describe_geometry(
    dataset: xr.Dataset, positions: list[Position], variable: xr.Variable, axes: str
) -> Geometry:
    """Return the geometry of `variable` of `dataset`, whose dimensions are `axes`. `positions` may locate it."""
    dimensions = {axis: variable.dims[axes.index(axis)] for axis in SPATIAL_AXES if axis in axes}
    attributes = {
        axis: _describe_dimension(str(dimension), dataset.variables[dimension])
        for axis, dimension in dimensions.items()
        if dimension in dataset.variables
    }
    horizontal_dimensions = {dimension for axis, dimension in dimensions.items() if axis != "z"}
    system = select_positions(positions, variable, horizontal_dimensions)
    points = None
    if "n" in dimensions and system:
        zeros = np.zeros(variable.sizes[dimensions["n"]], np.float32)
        point_axes = "xyz"[: "xyz".index(max(system)) + 1]
        points = np.column_stack(
            [system[axis].read_values() if axis in system else zeros for axis in point_axes]
        )
        for axis, position in system.items():
            attributes[axis] = get_descriptive_attributes(position.variable)
            if position.is_geographic:
                attributes[axis]["units"] = GEOGRAPHIC_UNITS[axis]
    is_curvilinear = len(horizontal_dimensions) == 2 and bool(system.keys() & set("xy"))

    factors: list[SizeFactor] = []
    measured_dimensions: set[Hashable] = set()
    if (measure := _find_cell_measure(dataset, variable)) is not None:
        first_indices = {name: 0 for name in measure.dims if name not in dimensions.values()}
        factors.append(partial(measure.isel, first_indices))
        measured_dimensions |= set(measure.dims)
    if (
        is_curvilinear
        and not measured_dimensions & horizontal_dimensions
        and not is_latitude(attributes.get("y", {}))
    ):
        if system.keys() >= set("xy"):
            factors.append(partial(_compute_curvilinear_areas, system["x"], system["y"]))
            measured_dimensions |= horizontal_dimensions
        elif "y" in system and system["y"].is_geographic:
            factors.append(partial(_compute_latitude_cosines, system["y"]))
    for axis, dimension in dimensions.items():
        if dimension not in measured_dimensions and (bounds := _find_bounds(dataset, dimension)) is not None:
            factors.append(partial(_compute_bounded_widths, bounds, attributes[axis]))
            measured_dimensions.add(dimension)
    shape = {dimension: variable.sizes[dimension] for dimension in dimensions.values()}
    has_polar_dimension = any(str(dimension).lower() in POLAR_DIMENSIONS for dimension in dimensions.values())
    is_geographic_system = any(position.is_geographic for position in system.values())
    return Geometry(
        points,
        attributes,
        cartesian=not (is_curvilinear or has_polar_dimension or is_geographic_system),
        cell_sizes=partial(_multiply_factors, factors, shape) if factors else None,
        measured_axes="".join(axis for axis in dimensions if dimensions[axis] in measured_dimensions),
    )


def _describe_dimension(name: str, coordinate: xr.Variable) -> dict[str, str]:
    """Return the descriptive attributes of `coordinate`, with those that its `name` implies."""
    attributes = get_descriptive_attributes(coordinate)
    if is_geographic(name):
        axis = "y" if "lat" in name.lower() else "x"
        if get_units(attributes).startswith(("deg", "rad")) and not is_latitude(attributes) and axis == "y":
            attributes["standard_name"] = "grid_latitude" if name.startswith("r") else "latitude"
        attributes.setdefault("units", GEOGRAPHIC_UNITS[axis])
    elif name.lower().startswith("depth") or attributes.get("standard_name") == "depth":
        attributes.setdefault("positive", "down")
    return attributes


def parse_cell_measures(variable: xr.Variable) -> dict[str, str]:
    """Return the names of the arrays that hold the cell measures of `variable`, by "area" or "volume" (CF 7.2)."""
    return dict(
        re.findall(r"(\w+):\s*(\S+)", str((variable.encoding | variable.attrs).get("cell_measures", "")))
    )


def _find_cell_measure(dataset: xr.Dataset, variable: xr.Variable) -> xr.Variable | None:
    """Return the cell volumes of `variable`, or else its cell areas, if `dataset` has them. They may be external."""
    names = parse_cell_measures(variable)
    for kind in ("volume", "area"):
        measure = dataset.variables.get(names.get(kind))
        if measure is not None and set(measure.dims) <= set(variable.dims):
            return measure
    return None


def _find_bounds(dataset: xr.Dataset, dimension: Hashable) -> xr.Variable | None:
    """Return the bounds, (cells, 2), of the coordinate of `dimension` in `dataset`, or None (CF 7.1)."""
    if dimension not in dataset.variables:
        return None
    coordinate = dataset.variables[dimension]
    bounds = dataset.variables.get((coordinate.encoding | coordinate.attrs).get("bounds"))
    if bounds is None or dimension not in bounds.dims:
        return None
    bounds = bounds.transpose(dimension, ...)
    if bounds.ndim == 3:  # xarray repeats bounds along time when it concatenates files
        bounds = bounds[:, 0]
    return bounds if bounds.shape[1:] == (2,) else None


def _compute_bounded_widths(bounds: xr.Variable, attributes: dict[str, str]) -> xr.Variable:
    """Return the widths of the cells between `bounds`, along an axis with `attributes`."""
    edges = bounds.values.astype(float)
    if is_latitude(attributes):
        edges = np.sin(np.radians(np.clip(edges * get_degrees_per_unit(attributes), -90, 90)))
    widths = abs(edges[:, 1] - edges[:, 0])
    if get_units(attributes).startswith("deg"):  # a cell may span the meridian at which longitudes wrap
        widths = np.minimum(widths, 360 - widths)
    return xr.Variable(bounds.dims[:1], widths)


def _compute_latitude_cosines(latitude: Position) -> xr.Variable:
    return xr.Variable(latitude.variable.dims, np.cos(np.radians(latitude.read_values(), dtype=float)))


def _compute_curvilinear_areas(x: Position, y: Position) -> xr.Variable:
    """Return the relative cell areas of a grid whose centres are at the 2-D positions `x` and `y`."""
    from scipy.ndimage import median_filter

    dimensions = x.variable.dims
    x_values = x.read_values().astype(float)
    y_values = xr.Variable(y.variable.dims, y.read_values()).transpose(*dimensions).values.astype(float)
    if min(x_values.shape) < 2:
        return xr.Variable(dimensions, np.ones(x_values.shape))
    if x.is_geographic:
        longitude, latitude = np.radians(x_values), np.radians(y_values)
        radius = np.cos(latitude)
        centres = np.dstack([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)])
    else:
        centres = np.dstack([x_values, y_values, np.zeros_like(x_values)])
    tangents = []
    for axis, size in enumerate(x_values.shape):
        # The length of a central difference would shrink with the curvature, so the steps' own lengths are averaged.
        steps = np.moveaxis(np.linalg.norm(np.diff(centres, axis=axis), axis=-1, keepdims=True), axis, 0)
        widths = np.moveaxis(np.r_[steps[:1], (steps[:-1] + steps[1:]) / 2, steps[-1:]], 0, axis)
        direction = np.gradient(centres, axis=axis, edge_order=2 if size > 2 else 1)
        norms = np.linalg.norm(direction, axis=-1, keepdims=True)
        tangents.append(widths * direction / np.where(norms > 0, norms, 1))
    areas = np.linalg.norm(np.cross(*tangents), axis=-1)
    # Ocean models put a constant in place of the positions over land, which inflates the cells beside it.
    limits = MAX_NEIGHBOUR_AREA_RATIO * median_filter(np.nan_to_num(areas), 5, mode="nearest")
    return xr.Variable(dimensions, np.where(limits > 0, np.minimum(areas, limits), np.nan))


def _multiply_factors(factors: list[SizeFactor], shape: dict[Hashable, int]) -> np.ndarray:
    """Return the product of `factors`, broadcast to `shape`, the size of each dimension in order."""
    sizes = np.ones(tuple(shape.values()))
    for compute_factor in factors:
        sizes = sizes * compute_factor().set_dims(shape).values
    return sizes
