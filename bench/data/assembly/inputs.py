"""Known inputs: scalars with one value per snapshot or per trajectory, and fields that are static in each trajectory.

They are carried as columns while files are ordered and joined, and `InputExtractor` then removes them.
"""

import glob
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.data.assembly.axes import get_axis_sizes, is_point_data
from bench.data.readers.contents import SPATIAL_AXES, Field, FileContents, format_shape, read_full_array
from bench.data.readers.names import find_name_index
from bench.support.errors import InputError


def add_card_parameters(
    contents: FileContents, path: Path, parameters: Mapping[str, Mapping[str, float]] | None
) -> FileContents:
    """Return `contents`, of the file at `path`, with the scalars that a card's `parameters` give that file.

    Raise InputError unless exactly one pattern matches `path`, or if the file has a value of the same name.
    """
    if not parameters:
        return contents
    patterns = [pattern for pattern in parameters if path.match(pattern) or path.match(glob.escape(pattern))]
    if len(patterns) != 1:
        raise InputError(
            f"exactly one of the card's [parameters] must match this file, but {len(patterns)} do;"
            f" they are for {', '.join(patterns or parameters)}"
        )
    values = parameters[patterns[0]]
    own_names = [*contents.scalars, *(field.name for field in contents.fields)]
    for name in values:
        if find_name_index(name, own_names) is not None:
            raise InputError(
                f"both this file and the card's [parameters] have {name}; remove or rename the latter"
            )
    return replace(contents, scalars={**contents.scalars, **values})


def find_input_fields(contents: FileContents, names: tuple[str, ...], reference: Field) -> list[Field]:
    """Return the inputs among `names` that `contents` has, with axes that broadcast against those of `reference`."""
    fields_by_name = {name: Field(name, values) for name, values in contents.scalars.items()}
    fields_by_name |= {field.name: field for field in contents.fields}
    available_names = list(fields_by_name)
    input_fields = {}
    for name in names:
        index = find_name_index(name, available_names)
        if index is not None:
            input_fields[name] = replace(fields_by_name[available_names[index]], name=name)
    return [_broadcast_input(field, reference) for field in input_fields.values()]


def _broadcast_input(field: Field, reference: Field) -> Field:
    """Return the input `field` with axes that broadcast against the points and times of `reference`."""
    axes = field.axes if is_point_data(field) else _infer_field_axes(field, reference)
    if axes and field.array.dtype.kind in "fiub":
        return Field(field.name, field.array, axes)
    sizes = get_axis_sizes(reference)
    dtype = np.result_type(reference.array.dtype, np.float32)
    values = read_full_array(field.array) if getattr(field.array, "shape", ()) else np.asarray(field.array)
    if values.dtype.kind not in "fiub":
        raise InputError(f"--inputs {field.name}: expected real numbers, but the dtype is {values.dtype}")
    trajectory_count, snapshot_count = sizes.get("r", 1), sizes.get("t", 1)
    series_shape = (trajectory_count, snapshot_count)
    values = values.squeeze()
    if trajectory_count == snapshot_count > 1 and values.ndim == 1 and not set(field.axes) & set("rt"):
        raise InputError(
            f"--inputs {field.name}: the values may be one per run or one per snapshot;"
            f" save them as {trajectory_count}×{snapshot_count}"
        )
    if values.shape == (trajectory_count,) and "t" not in field.axes:
        values = values[:, None]
    elif values.ndim == 2 and (field.axes == "tr" or values.shape != series_shape):
        values = values.T
    if values.shape not in ((), (snapshot_count,), (trajectory_count, 1), series_shape):
        alternative = f" or {trajectory_count} runs" if trajectory_count > 1 else ""
        raise InputError(
            f"--inputs {field.name}: it has shape {format_shape(field.array.shape)}, but needs one number for each of"
            f" {snapshot_count} snapshots{alternative}, or for each point"
        )
    space_sizes = {axis: sizes[axis] for axis in SPATIAL_AXES if axis in sizes}
    series = np.broadcast_to(values.astype(dtype), series_shape).reshape(
        *series_shape, *[1] * len(space_sizes)
    )
    array = np.broadcast_to(series, (*series_shape, *space_sizes.values()))
    return Field(field.name, array, f"rt{''.join(space_sizes)}")


def _infer_field_axes(field: Field, reference: Field) -> str:
    """Return the axes of the input `field` if it spans the points of `reference`, and otherwise an empty string."""
    shape, sizes = tuple(getattr(field.array, "shape", ())), get_axis_sizes(reference)
    candidates = [field.axes]
    if field.dimensions and set(field.dimensions) <= set(reference.dimensions):
        candidates.insert(
            0, "".join(reference.axes[reference.dimensions.index(name)] for name in field.dimensions)
        )
    elif shape not in ((sizes.get("t"),), (sizes.get("r"),), (sizes.get("r"), sizes.get("t"))):
        candidates += ["".join(axis for axis in sizes if axis not in omitted) for omitted in ("", "t", "rt")]
    space_axes = sizes.keys() & set(SPATIAL_AXES)
    for axes in candidates:
        if space_axes and space_axes <= set(axes) and shape == tuple(map(sizes.get, axes)):
            return axes
    return ""
