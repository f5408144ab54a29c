"""Selecting the arrays of one file that are read, and assembling them into a LazyDataset."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bench.data.assembly.axes import get_axis_sizes, is_point_data, read_field_snapshots, resolve_axes
from bench.data.assembly.complex_values import extract_real_part
from bench.data.assembly.field_geometry import apply_geometry, select_coordinates
from bench.data.assembly.flags import find_conventional_rule
from bench.data.assembly.inputs import find_input_fields
from bench.data.assembly.lazy_dataset import UNSELECTED_ROLE, Column, LazyDataset, Trajectory
from bench.data.config import DatasetConfig
from bench.data.readers.contents import SPATIAL_AXES, UNKNOWN_AXIS, Field, FileContents, format_shape
from bench.data.readers.names import find_name_index, group_vector_components
from bench.support.errors import InputError


def assemble_dataset(contents: FileContents, config: DatasetConfig, in_series: bool = False) -> LazyDataset:
    """Return a lazy data set of the arrays of `contents` that may be variables, with any flags and known inputs.

    `assign_roles` later classifies its columns by their values. With `in_series`, the file needs no time axis.
    """
    if not contents.fields:
        roles_text = "; ".join(f"{name} is {role}" for name, role in list(contents.roles.items())[:5])
        raise InputError(f"the data has no numeric array{f' ({roles_text})' if roles_text else ''}")
    candidates = [field for field in contents.fields if find_name_index(field.name, config.inputs) is None]
    if not candidates:
        raise InputError(
            "the file contains only known inputs; save them in the file that contains the fields"
        )
    requested_fields = _find_requested_fields(candidates, config.variables)
    selected_fields = requested_fields or _infer_variable_fields(candidates, config.variables)
    fields = [
        replace(field, axes=resolve_axes(field, config.axes, in_series))
        for field in map(extract_real_part, selected_fields)
    ]
    reference = fields[0]
    contents = apply_geometry(contents, reference)
    sizes = get_axis_sizes(reference)
    if any(get_axis_sizes(field) != sizes for field in fields):
        raise InputError(f"the arrays differ in shape; {_format_selection_advice(selected_fields)}")
    flag_fields = _find_flag_fields(candidates, fields, config, contents.is_table)
    space_sizes = {axis: sizes[axis] for axis in SPATIAL_AXES if axis in sizes}
    coordinates, notes = select_coordinates(contents, reference, selected_fields[0].axes)
    notes += [
        f"the real part of {field.name}, whose imaginary part is round-off"
        for field in selected_fields
        if field.array.dtype.kind == "c"
    ]
    is_staggered = _is_staggered(fields)
    if is_staggered:
        notes.append("the arrays lie on staggered grids; the coordinates are the first one's")
    fields += flag_fields
    notes += [
        f"{field.name} {format_shape(field.array.shape)} as {field.axes}"
        for field in fields
        if not is_point_data(field)
    ]
    all_fields = fields + find_input_fields(contents, config.inputs, reference)
    trajectories = [
        Trajectory(
            sizes.get("t", 1),
            partial(_read_fields, all_fields, index),
            _get_times(contents, coordinates, sizes, index),
        )
        for index in range(sizes.get("r", 1))
    ]
    is_only_array = len(selected_fields) == 1
    return LazyDataset(
        trajectories=trajectories,
        columns=tuple(column for field in all_fields for column in _create_columns(field, is_only_array)),
        sizes=space_sizes or {"n": 1},
        coordinates={axis: values for axis, values in coordinates.items() if axis in space_sizes},
        points=contents.points if "n" in space_sizes else None,
        periodic=contents.periodic,
        cartesian=contents.cartesian and not is_staggered,
        time_units=contents.time_units,
        is_table=contents.is_table,
        roles=contents.roles | _get_unselected_roles(candidates, fields, bool(requested_fields)),
        notes=(*contents.notes, *notes),
        used_options=frozenset() if is_point_data(selected_fields[0]) else frozenset({"axes"}),
        attributes=contents.attributes,
        compute_cell_sizes=contents.cell_sizes,
        measured_axes=contents.measured_axes,
        is_view=len(all_fields) == 1 and isinstance(reference.array, np.ndarray),
    )


def _find_requested_fields(fields: list[Field], requested_names: Sequence[str]) -> list[Field]:
    """Return the `fields` that are, or have a component, in `requested_names`, whatever role the file gives them."""
    field_names = [field.name for field in fields]
    matches: dict[str, Field] = {}
    for name in requested_names:
        index = find_name_index(name, field_names)
        if index is not None:
            matches[field_names[index]] = fields[index]
            continue
        for field in fields:
            if find_name_index(name, field.components) is not None or name.rpartition("_")[0] == field.name:
                matches[field.name] = field
                break
    return list(matches.values())


def _infer_variable_fields(fields: list[Field], requested_names: Sequence[str]) -> list[Field]:
    """Return the `fields` with a time axis and the most dimensions. The others are constants, geometry or subdomains.

    `requested_names`, which match no field, are only for the error message.
    """
    top_priority = max(map(_compute_priority, fields))
    candidates = [field for field in fields if _compute_priority(field) == top_priority]
    if any(UNKNOWN_AXIS not in field.axes for field in candidates if field.dimensions):
        candidates = [field for field in candidates if UNKNOWN_AXIS not in field.axes or "t" in field.axes]
    if all(field.exclusion_reason for field in candidates):
        reasons = "; ".join(f"{field.name} is {field.exclusion_reason}" for field in candidates[:5])
        raise InputError(
            f"no array is a field ({reasons}); if one is a field after all, name it in --variables"
        )
    has_unknown_axes = any(not field.axes or UNKNOWN_AXIS in field.axes for field in candidates)
    if has_unknown_axes and len({field.array.shape for field in candidates}) > 1:
        cause = (
            f"there is no variable {requested_names[0]!r}" if requested_names else "there are several arrays"
        )
        raise InputError(f"{cause}; {_format_selection_advice(candidates)}")
    return candidates


def _compute_priority(field: Field) -> tuple[bool, bool, int]:
    """Return a sort key of `field` as a variable: whether it is eligible, whether it has time, and its rank."""
    axes = field.axes or UNKNOWN_AXIS * len(field.array.shape)
    is_eligible, has_time = not field.exclusion_reason, "t" in axes
    if is_point_data(field):
        return is_eligible, has_time, 1
    ignored_axes = "c"
    # Without a time axis, a named dimension of unknown meaning is auxiliary, such as the corners of a cell.
    if not has_time and field.dimensions and set(axes) & set(SPATIAL_AXES):
        ignored_axes += UNKNOWN_AXIS
    dimension_count = sum(
        size > 1 and axis not in ignored_axes for axis, size in zip(axes, field.array.shape, strict=True)
    )
    return is_eligible, has_time and bool(field.dimensions) and dimension_count > 1, dimension_count


def _format_selection_advice(fields: list[Field]) -> str:
    """Return advice that lists `fields` and suggests some of equal shape for --variables: a vector, if there is one."""
    names_by_shape: dict[tuple[int, ...], list[str]] = {}
    for field in sorted(fields, key=lambda field: -math.prod(field.array.shape)):
        names_by_shape.setdefault(tuple(field.array.shape), []).append(field.name)
    example = max(names_by_shape.values(), key=len)
    for names in names_by_shape.values():
        if vectors := group_vector_components(names):
            example = [names[index] for index in vectors[0]]
            break
    listing = ", ".join(f"{field.name} ({format_shape(field.array.shape)})" for field in fields)
    return f"choose with --variables among {listing}, as in --variables {shlex.quote(','.join(example))}"


def _find_flag_fields(
    candidates: list[Field], variable_fields: list[Field], config: DatasetConfig, is_table: bool
) -> list[Field]:
    """Return the other `candidates` that may be flags, with one value for each vector of `variable_fields`."""
    reference = variable_fields[0]
    shape = tuple(
        size for axis, size in zip(reference.axes, reference.array.shape, strict=True) if axis != "c"
    )
    variable_names = {field.name for field in variable_fields}
    flag_fields = []
    for field in candidates:
        if field.name in variable_names or tuple(field.array.shape) != shape or field.components:
            continue
        has_flag_name = field.name.lower() == "flag" or find_conventional_rule(field.name, is_table)
        if has_flag_name or config.valid_flag is not None:
            flag_fields.append(replace(field, axes=reference.axes.replace("c", "")))
    return flag_fields


def _get_times(
    contents: FileContents, coordinates: dict[str, np.ndarray], sizes: dict[str, int], trajectory_index: int
) -> np.ndarray | None:
    """Return one trajectory's times, from `coordinates` or else from the time step of `contents`; None if unknown."""
    if "t" in coordinates:
        return coordinates["t"] if coordinates["t"].ndim == 1 else coordinates["t"][trajectory_index]
    return (
        contents.time_step * np.arange(sizes["t"]) if contents.time_step and sizes.get("t", 1) > 1 else None
    )


def _is_staggered(fields: list[Field]) -> bool:
    """Return whether `fields` use differently named dimensions for the same space axis."""
    axis_dimension_pairs = {
        (axis, dimension)
        for field in fields
        for axis, dimension in zip(field.axes, field.dimensions, strict=False)
        if axis in SPATIAL_AXES
    }
    return len(axis_dimension_pairs) > len(dict(axis_dimension_pairs))


def _create_columns(field: Field, is_only_array: bool) -> list[Column]:
    """Return a column for each component of `field`. Unnamed ones are c0, c1… if `is_only_array`, else NAME_0…"""
    if "c" not in field.axes:
        return [Column(field.name, field.name, field.standard_name, field.anonymous)]
    if field.components:
        return [Column(name, field.name) for name in field.components]
    component_count = field.array.shape[field.axes.index("c")]
    is_unnamed = is_only_array and (field.anonymous or component_count > 1)
    prefix = "c" if is_only_array else f"{field.name}_"
    return [Column(f"{prefix}{index}", field.name, is_unnamed=is_unnamed) for index in range(component_count)]


def _get_unselected_roles(
    candidates: list[Field], selected_fields: list[Field], is_explicit_selection: bool
) -> dict[str, str]:
    """Return the role, by name, of each of `candidates` that is not among `selected_fields`."""
    selected_names = {field.name for field in selected_fields}
    has_time = "t" in selected_fields[0].axes

    def get_role(field: Field) -> str:
        if field.exclusion_reason:
            return field.exclusion_reason
        if is_explicit_selection:
            return UNSELECTED_ROLE
        if has_time and field.dimensions and "t" not in field.axes:
            return "has no time axis"
        return "has fewer dimensions"

    return {field.name: get_role(field) for field in candidates if field.name not in selected_names}


def _read_fields(fields: list[Field], trajectory_index: int, rows: slice) -> np.ndarray:
    """Return the snapshots at `rows` of one trajectory, (t, *space, c), with the components of all `fields`."""
    blocks = [read_field_snapshots(field, trajectory_index, rows) for field in fields]
    if len(blocks) == 1:
        return blocks[0]
    # A static input has one snapshot, which is repeated. Stacking whole columns is faster than interleaving them.
    shape = blocks[0].shape[:-1]
    columns = [np.broadcast_to(column, shape) for block in blocks for column in np.moveaxis(block, -1, 0)]
    return np.moveaxis(np.stack(columns), 0, -1)
