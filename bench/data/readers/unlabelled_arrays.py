"""Classification of arrays without dimension names. Coordinate arrays in the same file may identify the axes."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bench.data.readers.contents import UNKNOWN_AXIS, Field, FileContents, read_full_array
from bench.data.readers.names import infer_coordinate_axis, is_time_name, normalise_name

TIME_STEP_NAME = re.compile(r"dt|deltat")
CONNECTIVITY_NAME = re.compile(
    r"\w*connect(ivity)?\d*|conn|topology|tri(angle)?s?|tets?|quads|simplices|cells|faces|edges|elem(ent)?s?|nv"
)
CONNECTIVITY_ROLE = "the connectivity of a mesh"
MeshgridLayout = tuple[tuple[int, ...], int]
"""The shape of a coordinate array from `meshgrid`, and the index of the only dimension along which it varies."""


def classify_arrays(arrays: Mapping[str, Any], roles: Mapping[str, str] | None = None) -> FileContents:
    """Split `arrays` into fields, coordinates, scalars and a time step, and infer the fields' axes.

    A value of `arrays` may be a Field with some axes already set. `roles` describes the file's other entries.
    """
    roles = dict(roles or {})
    fields = []
    coordinates: dict[str, np.ndarray] = {}
    meshgrid_layouts: dict[str, MeshgridLayout] = {}
    scalars = {}
    time_step = None
    for name, item in arrays.items():
        field = item if isinstance(item, Field) else Field(name, item)
        array = field.array
        if array.dtype.kind not in "fiubc" or array.shape is None or not math.prod(array.shape):
            roles[name] = "not numbers"
            continue
        base_name = name.rpartition(".")[2]
        axis = "t" if is_time_name(base_name) else infer_coordinate_axis(base_name)
        is_scalar = math.prod(array.shape) == 1
        if (
            is_scalar
            and TIME_STEP_NAME.fullmatch(normalise_name(base_name))
            and read_full_array(array).real.item() > 0
        ):
            time_step = float(read_full_array(array).real.item())
            roles[name] = "the time step, for a file of many snapshots without their times"
        elif axis and axis not in coordinates and (result := _extract_coordinates(field, axis, base_name)):
            coordinates[axis], meshgrid_layout = result
            if meshgrid_layout:
                meshgrid_layouts[axis] = meshgrid_layout
            fields.append(
                replace(field, exclusion_reason="time" if axis == "t" else f"the {axis} coordinate")
            )
        elif is_scalar:
            roles[name] = "a single number"
            scalars[name] = read_full_array(array)
        elif is_connectivity(base_name, array):
            fields.append(replace(field, exclusion_reason=CONNECTIVITY_ROLE))
        else:
            fields.append(field)
    return FileContents(
        [_assign_axes(field, coordinates, meshgrid_layouts) for field in fields],
        coordinates,
        time_step=time_step,
        roles=roles,
        scalars=scalars,
    )


def is_connectivity(name: str, array: Any) -> bool:
    """Return whether `array` is named like a table of vertex numbers, by `name`, and starts with whole numbers."""
    if (
        not CONNECTIVITY_NAME.fullmatch(normalise_name(name))
        or len(array.shape) < 2
        or array.dtype.kind not in "fiu"
    ):
        return False
    corner = np.asarray(array[(slice(8),) * len(array.shape)])
    return array.dtype.kind != "f" or bool(
        np.array_equal(corner, corner.round(), equal_nan=True) and corner.any()
    )


def _extract_coordinates(
    field: Field, axis: str, name: str
) -> tuple[np.ndarray, MeshgridLayout | None] | None:
    """Return the 1D coordinates along `axis` in `field`, and its layout if it comes from `meshgrid`.

    Return None if `field` is neither a vector nor a meshgrid, such as a snapshot matrix whose `name` is X.
    """
    array = field.array
    if field.axes[:1] in ("t", "r") and field.axes[0] != axis:  # repeated for each snapshot or trajectory
        array = array[(0, *[slice(None)] * (len(array.shape) - 1))]
    shape = tuple(array.shape)
    is_period_or_temperature = name == "T" and math.prod(shape) == 1
    if array.dtype.kind == "c" or is_period_or_temperature:
        return None
    if max(shape, default=1) == math.prod(shape):
        if axis == "t" and field.axes.startswith("r"):
            return read_full_array(field.array).reshape(field.array.shape[0], -1), None
        return read_full_array(array).ravel(), None
    corner = np.asarray(array[(slice(2),) * len(shape)])
    varying_dims = [dim for dim in range(len(shape)) if np.ptp(corner.astype(float), axis=dim).any()]
    if len(varying_dims) != 1 or (axis == "t" and (name == "T" or len(shape) > 2)):
        return None
    (varying_dim,) = varying_dims
    values = np.moveaxis(read_full_array(array), varying_dim, 0).reshape(shape[varying_dim], -1)
    coordinates = values[:, 0]
    is_meshgrid = np.allclose(values, coordinates[:, None], rtol=0, atol=1e-5 * np.ptp(coordinates))
    if not is_meshgrid or not _is_monotonic(coordinates):
        return None
    return coordinates, (shape, varying_dim)


def _is_monotonic(values: np.ndarray) -> bool:
    """Return whether `values` is strictly increasing or strictly decreasing."""
    differences = np.diff(values.astype(float))
    return bool((differences > 0).all() or (differences < 0).all())


def _assign_axes(
    field: Field, coordinates: dict[str, np.ndarray], meshgrid_layouts: dict[str, MeshgridLayout]
) -> Field:
    """Return `field` with each axis whose `coordinates` match exactly one dimension, which no other axis matches."""
    shape = tuple(field.array.shape)
    axes = list(field.axes or UNKNOWN_AXIS * len(shape))
    unknown_dims = [dim for dim, axis in enumerate(axes) if axis == UNKNOWN_AXIS]
    dim_by_axis = {}
    for axis, values in coordinates.items():
        grid_shape, varying_dim = meshgrid_layouts.get(axis, (values.shape[-1:], 0))
        matching_dims = [
            start + varying_dim
            for start in unknown_dims
            if shape[start : start + len(grid_shape)] == grid_shape
        ]
        if (
            len(matching_dims) == 1
            and values.shape[-1] > 1
            and axis not in axes
            and (axis == "t" or _is_monotonic(values))
        ):
            dim_by_axis[axis] = matching_dims[0]
    for axis, dim in dim_by_axis.items():
        if list(dim_by_axis.values()).count(dim) == 1:
            axes[dim] = axis
    return replace(field, axes="".join(axes))
