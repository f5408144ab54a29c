"""Assigning an axis letter to each dimension of an array: from --axes, or else from the file's metadata and shape."""

import math

import numpy as np

from bench.data.readers.contents import SINGLETON_AXIS, SPATIAL_AXES, UNKNOWN_AXIS, Field, format_shape
from bench.support.errors import InputError

AXIS_LETTERS_HELP = (
    "t (time), z y x (space), n (flattened or scattered points), c (component), r (independent run)"
)
MAX_INFERRED_COMPONENT_COUNT = 4


def is_point_data(field: Field) -> bool:
    """Return whether `field` comes from a table or a mesh, whose axes are unambiguous."""
    return field.axes in ("n", "nc", "tn") and not field.dimensions


def resolve_axes(field: Field, requested_axes: str | None, in_series: bool) -> str:
    """Return a letter for each dimension of `field`: from `requested_axes` (--axes), or else inferred.

    With `in_series`, the file is one of several and needs no time axis. Raise InputError if the array is empty or not
    real, or if its axes are ambiguous or invalid.
    """
    shape = tuple(field.array.shape)
    shape_message = f"{field.name} has shape {format_shape(shape)}"
    if field.array.dtype.kind not in "fiub":
        raise InputError(f"{field.name} has the dtype {field.array.dtype}; save real numbers")
    if 0 in shape:
        raise InputError(f"{shape_message}, so it is empty")
    if is_point_data(field):
        return field.axes
    inferred_axes = _infer_axes(field, in_series)
    advice = _format_axes_advice(field, inferred_axes, in_series)
    if not requested_axes:
        if UNKNOWN_AXIS not in inferred_axes and (_has_space_axis(inferred_axes) or "t" in inferred_axes):
            return inferred_axes
        cause = "its axes have no known names"
        if inferred_axes.strip(UNKNOWN_AXIS):
            cause = f"of its axes only these are known: {inferred_axes}"
        if any(field.dimensions):
            shape_message += f" ({', '.join(field.dimensions)})"
        raise InputError(f"{shape_message} and {cause}; pass {advice}. Letters: {AXIS_LETTERS_HELP}")
    axes = requested_axes
    if set(axes) - set("tzyxncr") or len(set(axes)) < len(axes):
        raise InputError(f"--axes {axes}: use each letter at most once, from {AXIS_LETTERS_HELP}")
    if not (_has_space_axis(axes) or "t" in axes) or ("n" in axes and set(axes) & set("yx")):
        raise InputError(
            f"--axes {axes}: name the space axes, with z, y and x, or else with n and z for any layers"
        )
    if in_series and len(axes) == len(shape) + 1:  # --axes may include the axis along which the files lie
        axes = axes.replace("r" if "r" in axes else "t", "")
    if len(axes) == sum(size > 1 for size in shape) < len(shape):  # an axis of length one needs no letter
        letters = iter(axes)
        axes = "".join(next(letters) if size > 1 else SINGLETON_AXIS for size in shape)
    if len(axes) != len(shape) or not ("t" in axes or in_series):
        raise InputError(
            f"{shape_message}; --axes needs one letter for each dimension, including t: {advice}"
        )
    return axes


def _format_axes_advice(field: Field, inferred_axes: str, in_series: bool) -> str:
    """Return advice on --axes for `field`, with the likeliest way to complete `inferred_axes` first."""
    shape = tuple(field.array.shape)
    advice = (
        f"--axes with the right order, for example --axes {_suggest_axes(inferred_axes, shape, in_series)}"
    )
    index = inferred_axes.find(UNKNOWN_AXIS)
    if index >= 0 and field.dimensions and field.dimensions[index] and "r" not in inferred_axes:
        # A named dimension that nothing marks as spatial usually numbers members or a parameter's values.
        is_only_unknown = inferred_axes.count(UNKNOWN_AXIS) == 1 and ("t" in inferred_axes or in_series)
        has_parameter_values = field.dimension_coordinates[index] is not None or index == 0
        if index < inferred_axes.find("t") < len(shape) - 1 or (
            is_only_unknown and has_parameter_values and _has_space_axis(inferred_axes)
        ):
            run_axes = _suggest_axes(inferred_axes.replace(UNKNOWN_AXIS, "r", 1), shape, in_series)
            advice = (
                f"--axes, for example --axes {run_axes} if {field.dimensions[index]} labels independent runs,"
                " or with z or y for r if it is a direction in space"
            )
    if in_series and "t" not in inferred_axes and len(shape) > 2:
        advice += (
            f" or, if each file holds many snapshots, --axes {_suggest_axes(inferred_axes, shape, False)}"
        )
    return advice


def _has_space_axis(axes: str | list[str]) -> bool:
    return any(axis in SPATIAL_AXES for axis in axes)


def _infer_axes(field: Field, in_series: bool) -> str:
    """Return the axes of `field`, with each unknown one filled in if its shape and other axes determine it."""
    shape = tuple(field.array.shape)
    axes = list(field.axes or UNKNOWN_AXIS * len(shape))
    default_axes = "yxc" if in_series else "tyxc"
    has_default_shape = len(shape) == len(default_axes) and shape[-1] <= MAX_INFERRED_COMPONENT_COUNT
    if (
        has_default_shape
        and not field.dimensions
        and all(axis in (UNKNOWN_AXIS, expected) for axis, expected in zip(axes, default_axes, strict=True))
    ):
        return default_axes
    is_single_series = "t" in axes and math.prod(shape) == shape[axes.index("t")] > 1
    if _has_space_axis(axes) or is_single_series:
        axes = [
            SINGLETON_AXIS if axis == UNKNOWN_AXIS and size == 1 else axis
            for axis, size in zip(axes, shape, strict=True)
        ]
    has_time = "t" in axes or in_series
    if axes.count(UNKNOWN_AXIS) == 1:
        index = axes.index(UNKNOWN_AXIS)
        space_axis_count = sum(axis in SPATIAL_AXES for axis in axes)
        is_too_long_for_components = shape[index] > MAX_INFERRED_COMPONENT_COUNT
        has_coordinates = bool(field.dimensions) and field.dimension_coordinates[index] is not None
        if has_time and shape[index] == space_axis_count and "c" not in axes and not has_coordinates:
            axes[index] = "c"
        elif "t" not in axes and space_axis_count > 1 and is_too_long_for_components and not field.dimensions:
            axes[index] = "t"
    return "".join(axes)


def _suggest_axes(inferred_axes: str, shape: tuple[int, ...], in_series: bool) -> str:
    """Return a value for --axes: `inferred_axes` with a likely letter, given `shape`, for each unknown one."""
    if "t" not in inferred_axes and not in_series and math.prod(shape) == max(shape, default=0) > 1:
        return "t"
    axes = list(inferred_axes)
    unknown_indices = [index for index, axis in enumerate(axes) if axis == UNKNOWN_AXIS]
    needs_time = "t" not in axes and not in_series
    needs_space = not _has_space_axis(axes)

    def assign_axis(index: int, axis: str) -> None:
        axes[index] = axis
        unknown_indices.remove(index)

    if "c" not in axes and len(unknown_indices) > needs_time + needs_space:
        short_indices = [index for index in unknown_indices if shape[index] <= MAX_INFERRED_COMPONENT_COUNT]
        if len(shape) - 1 in short_indices:
            assign_axis(len(shape) - 1, "c")
        elif short_indices:
            assign_axis(min(short_indices, key=shape.__getitem__), "c")
    if len(unknown_indices) > 3 and shape[unknown_indices[0]] < shape[unknown_indices[1]] and "r" not in axes:
        assign_axis(unknown_indices[0], "r")
    if needs_time and unknown_indices:
        outer_indices = sorted({unknown_indices[0], unknown_indices[-1]}, key=shape.__getitem__)
        # A snapshot matrix usually has more points than times.
        is_snapshot_matrix = len(unknown_indices) == 2 and needs_space
        assign_axis(outer_indices[0] if is_snapshot_matrix else outer_indices[-1], "t")
    is_flattened = len(unknown_indices) == 1 and needs_space
    available_axes = "zrc" if "n" in axes else "xyzrc"
    remaining_axes = ["n"] if is_flattened else [axis for axis in available_axes if axis not in axes]
    for index, axis in zip(reversed(unknown_indices), remaining_axes, strict=False):
        axes[index] = axis
    return "".join(axes).replace(SINGLETON_AXIS, "")


def get_axis_sizes(field: Field) -> dict[str, int]:
    """Return the size of each axis of `field`, by letter, except the component axis and dropped singleton axes."""
    return {
        axis: size
        for axis, size in zip(field.axes, field.array.shape, strict=True)
        if axis not in ("c", SINGLETON_AXIS)
    }


def read_field_snapshots(field: Field, trajectory_index: int, rows: slice) -> np.ndarray:
    """Return the snapshots at `rows` of one trajectory of `field`, as (t, *space, c)."""
    indexers = {"t": rows, "r": trajectory_index, SINGLETON_AXIS: 0}
    values = np.asarray(field.array[tuple(indexers.get(axis, slice(None)) for axis in field.axes)])
    axes = [axis for axis in field.axes if axis not in ("r", SINGLETON_AXIS)]
    for axis in "tc" if _has_space_axis(axes) else "tnc":  # a single series is one point
        if axis not in axes:
            values = values[..., None]
            axes.append(axis)
    return values.transpose([axes.index(axis) for axis in f"t{SPATIAL_AXES}c" if axis in axes])
