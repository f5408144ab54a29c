"""Selecting the coordinates, points and cell sizes of a file that belong to the field that is read."""

from dataclasses import replace

import numpy as np

from bench.data.assembly.axes import get_axis_sizes
from bench.data.readers.contents import Field, FileContents


def apply_geometry(contents: FileContents, field: Field) -> FileContents:
    """Return `contents` with the geometry of `field`, whose axes are final, if it has one of its own."""
    if not field.describe_geometry:
        return contents
    geometry = field.describe_geometry(field.axes)
    return replace(
        contents,
        points=geometry.points,
        attributes=contents.attributes | geometry.attributes,
        cartesian=contents.cartesian and geometry.cartesian,
        cell_sizes=geometry.cell_sizes,
        measured_axes=geometry.measured_axes,
    )


def select_coordinates(
    contents: FileContents, field: Field, file_axes: str
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the coordinates that fit `field`, by axis letter, and a note on each that --axes contradicts.

    `file_axes` are the axes of `field` according to the file, before --axes was applied.
    """
    sizes = get_axis_sizes(field)
    coordinates, notes = {}, []
    for axis, values in contents.coordinates.items():
        is_common_axis = axis != "t" and axis in file_axes and axis in field.axes
        if is_common_axis and file_axes.index(axis) != field.axes.index(axis):
            notes.append(
                f"the file's {axis} lies along another dimension than --axes says, so it is not used"
            )
        elif values.shape[-1] == sizes.get(axis, 1):
            coordinates[axis] = values
    for axis, dimension_values in zip(field.axes, field.dimension_coordinates, strict=False):
        if dimension_values is not None and len(dimension_values) == sizes.get(axis, 1):
            coordinates[axis] = dimension_values
    # The differences of unsigned or narrow integers would wrap around.
    coordinates |= {
        axis: values.astype(np.int64) for axis, values in coordinates.items() if values.dtype.kind in "iu"
    }
    return coordinates, notes
