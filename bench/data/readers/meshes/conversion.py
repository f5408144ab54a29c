"""Converting the meshes of one snapshot to `FileContents`."""

from functools import cached_property
from typing import Any

import numpy as np
import pyvista
import xxhash

from bench.data.readers.contents import Field, FileContents
from bench.data.readers.failures import DAMAGE_ADVICE
from bench.data.readers.lattice import find_unique_point_indices
from bench.data.readers.names import find_name_index, is_time_name
from bench.support.errors import InputError

DUPLICATE, HIDDEN_POINT, REFINED_CELL, HIDDEN_CELL = 1, 2, 8, 32
"""Bit flags of VTK's ghost array, from vtkDataSetAttributes."""

_latest_rows: dict[str, slice | np.ndarray] = {}
"""The `rows` of the latest snapshot by its digest, because finding shared points is slower than reading them."""


class Snapshot:
    """The cell data or the point data of `blocks`, whichever has `variables`. `scalars` is their field data.

    With `is_partitioned`, a block consists of pieces that repeat the points which they share.
    """

    def __init__(
        self,
        blocks: list[Any],
        scalars: dict[str, np.ndarray],
        variables: tuple[str, ...],
        is_partitioned: bool,
    ):
        for block in blocks:
            _require_matching_lengths(block)
        self.mesh, self.notes = _merge_interior_blocks(blocks)
        self.scalars = scalars
        point_arrays = _get_numeric_arrays(self.mesh.point_data)
        cell_arrays = _get_numeric_arrays(self.mesh.cell_data)
        self.on_cells = _is_cell_data_preferred(point_arrays, cell_arrays, variables)
        self.arrays, self.unused_arrays = (
            (cell_arrays, point_arrays) if self.on_cells else (point_arrays, cell_arrays)
        )
        self.data = self.mesh.cell_data if self.on_cells else self.mesh.point_data
        self.ghost_flags = _get_ghost_flags(self.data)
        self.has_shared_points = not self.on_cells and (is_partitioned or len(blocks) > 1)
        self.has_cell_sizes = bool(_get_dimension(self.mesh))
        self.digest = _compute_digest(self.mesh, self.on_cells, self.has_shared_points, self.ghost_flags)

    @cached_property
    def points(self) -> np.ndarray:
        """The positions of all values, ghost and repeated ones included."""
        return np.asarray(self.mesh.cell_centers().points if self.on_cells else self.mesh.points)

    @property
    def rows(self) -> slice | np.ndarray:
        """The index that selects from `points` those that are neither ghosts nor repeats."""
        if self.digest not in _latest_rows:
            is_kept = self.ghost_flags & (DUPLICATE | REFINED_CELL) == 0
            indices = np.flatnonzero(np.broadcast_to(is_kept, len(self.points)))
            if self.has_shared_points:
                indices = indices[find_unique_point_indices(self.points[indices])]
            _latest_rows.clear()
            _latest_rows[self.digest] = slice(None) if len(indices) == len(self.points) else indices
        return _latest_rows[self.digest]

    def create_contents(self, include_points: bool) -> FileContents:
        """Return the arrays at `rows`, with NaN at hidden entries, and their points if `include_points`."""
        hidden_mask = (self.ghost_flags & (HIDDEN_CELL if self.on_cells else HIDDEN_POINT) > 0) | (
            np.asarray(self.data.get("vtkValidPointMask", 1)) == 0
        )
        fields = []
        for name, values in self.arrays.items():
            masked_values = np.where(hidden_mask, np.nan, values.T).T if hidden_mask.any() else values
            fields.append(_build_field(name, masked_values[self.rows]))
        time_arrays = [values for name, values in self.scalars.items() if is_time_name(name)]
        unused_location = "points" if self.on_cells else "cells"
        unused_role = f"stored at the {unused_location}; --variables can choose those in place of these"
        return FileContents(
            fields,
            {"t": time_arrays[0].ravel()} if time_arrays and time_arrays[0].size == 1 else {},
            self.points[self.rows] if include_points else None,
            roles={name: unused_role for name in self.unused_arrays if name not in self.arrays},
            notes=(f"values at {'cell centres' if self.on_cells else 'points'}", *self.notes),
            scalars=self.scalars,
        )

    def compute_cell_sizes(self) -> np.ndarray:
        """Return the volume, area or length of each of `rows`. A point has an equal share of each of its cells."""
        grid = self.mesh.cast_to_unstructured_grid()
        measures = grid.compute_cell_sizes().cell_data
        sizes = np.asarray(
            next(
                (abs(measures[name]) for name in ("Volume", "Area") if measures[name].any()),
                measures["Length"],
            )
        )
        if self.on_cells:
            return sizes[self.rows]
        point_labels = np.arange(grid.n_points)
        if (
            self.has_shared_points
        ):  # a shared point has cells in each piece, and a ghost cell repeats one of them
            point_labels = np.unique(self.points, axis=0, return_inverse=True)[1]
            sizes = np.where(_get_ghost_flags(grid.cell_data) & DUPLICATE, 0, sizes)
        point_counts = np.diff(pyvista.convert_array(grid.GetCells().GetOffsetsArray()))
        shares = np.repeat(sizes / point_counts, point_counts)
        return np.bincount(point_labels[grid.cell_connectivity], shares, grid.n_points)[
            point_labels[self.rows]
        ]


def _get_ghost_flags(data: Any) -> np.ndarray:
    """Return the ghost array of `data`, a mesh's point or cell data, or a scalar 0 if it has none."""
    return np.asarray(data.get("vtkGhostType", 0)).astype(np.uint8)


def _get_dimension(mesh: Any) -> int:
    return mesh.get_cell(0).dimension if mesh.n_cells else 0


def _compute_digest(mesh: Any, *other_values: Any) -> str:
    """Return a digest of the points and cells of `mesh`, and of `other_values`, without expanding a regular grid."""
    if isinstance(mesh, pyvista.ImageData):
        geometry = [mesh.extent, mesh.index_to_physical_matrix]
    elif isinstance(mesh, pyvista.RectilinearGrid):
        geometry = [mesh.dimensions, mesh.x, mesh.y, mesh.z]
    elif isinstance(mesh, pyvista.UnstructuredGrid):
        geometry = [mesh.points, mesh.n_cells, mesh.cell_connectivity]
    elif isinstance(mesh, pyvista.PolyData):
        geometry = [mesh.points, mesh.verts, mesh.lines, mesh.faces, mesh.strips]
    else:
        geometry = [mesh.points, mesh.dimensions]
    digest = xxhash.xxh3_128()
    for values in (*geometry, *other_values):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _require_matching_lengths(mesh: Any) -> None:
    """Raise InputError unless each array of `mesh` has one entry for each point or each cell."""
    for data, count, noun in (
        (mesh.GetPointData(), mesh.n_points, "points"),
        (mesh.GetCellData(), mesh.n_cells, "cells"),
    ):
        for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays())):
            if array.GetNumberOfTuples() != count:
                raise InputError(
                    f"{array.GetName()} has {array.GetNumberOfTuples()} entries for {count} {noun}; correct the"
                    " dimensions that the file declares, or write it again"
                )


def _get_numeric_arrays(data: Any) -> dict[str, np.ndarray]:
    """Return the numeric arrays in `data`, a mesh's point or cell data, except VTK's internal arrays."""
    return {
        name: np.asarray(array)
        for name, array in data.items()
        if not name.startswith("vtk") and array.dtype.kind in "fiu"
    }


def _merge_interior_blocks(blocks: list[Any]) -> tuple[Any, list[str]]:
    """Merge the `blocks` of the highest dimension. Return the mesh, and notes on what was left out."""
    if not blocks:
        raise InputError(f"the file contains no mesh; {DAMAGE_ADVICE}")
    if len(blocks) == 1:
        return blocks[0], []
    dimension = max(map(_get_dimension, blocks))
    interior_blocks = [block for block in blocks if _get_dimension(block) == dimension]
    boundary_count = len(blocks) - len(interior_blocks)
    notes = [f"left out {boundary_count} boundary blocks"] if boundary_count else []
    meshes_by_digest: dict[str, Any] = {}
    for block in interior_blocks:  # a file may store one mesh with a block per variable
        _copy_arrays(block, meshes_by_digest.setdefault(_compute_digest(block), block.copy(deep=False)))
    # VTK gives each face zone of a Fluent case a copy of its adjacent cells, without data.
    meshes = [mesh for mesh in meshes_by_digest.values() if mesh.point_data or mesh.cell_data] or blocks[:1]
    if empty_count := len(meshes_by_digest) - len(meshes):
        notes.append(f"left out {empty_count} blocks without data")
    if len(meshes) == 1:
        return meshes[0], notes
    mesh = pyvista.MultiBlock(meshes).combine()
    if lost_names := {name for block in meshes for name in block.array_names} - set(mesh.array_names):
        notes.append(f"left out {', '.join(sorted(lost_names))}, which some blocks lack")
    return mesh, notes


def _copy_arrays(source: Any, target: Any) -> None:
    """Add the arrays of the mesh `source` to the same mesh `target`. Raise InputError if their values differ."""
    for source_data, target_data in (
        (source.point_data, target.point_data),
        (source.cell_data, target.cell_data),
    ):
        target_arrays = _get_numeric_arrays(target_data)
        for name, values in _get_numeric_arrays(source_data).items():
            if name in target_arrays and not np.array_equal(values, target_arrays[name], equal_nan=True):
                raise InputError(
                    f"this time is repeated, with different values of {name}, as after a restart; remove the entries"
                    " that were superseded, or correct their times"
                )
        target_data.update(source_data)


def _is_cell_data_preferred(
    point_arrays: dict[str, np.ndarray], cell_arrays: dict[str, np.ndarray], variables: tuple[str, ...]
) -> bool:
    """Return whether to read `cell_arrays` and not `point_arrays`. If only one has all `variables`, it is read.

    If the fields are stored both ways, the cells hold the solver's values and the points an interpolation.
    """
    cells_have_variables = _has_variables(cell_arrays, variables)
    if cells_have_variables != _has_variables(point_arrays, variables):
        return cells_have_variables
    float_point_names = {name for name, array in point_arrays.items() if array.dtype.kind == "f"}
    has_float_cell_array = any(array.dtype.kind == "f" for array in cell_arrays.values())
    return not point_arrays or (has_float_cell_array and float_point_names <= set(cell_arrays))


def _has_variables(arrays: dict[str, np.ndarray], variables: tuple[str, ...]) -> bool:
    """Return whether each of `variables` names one of `arrays` or one of their components."""
    fields = [_build_field(name, values) for name, values in arrays.items()]
    names = [name for field in fields for name in (field.name, *field.components)]
    return all(find_name_index(variable, names) is not None for variable in variables)


def _build_field(name: str, values: np.ndarray) -> Field:
    """Wrap `values`, (n,) or (n, c), as a field. Components are suffixed x, y, z, or numbered if c exceeds 3."""
    if values.ndim == 1:
        return Field(name, values, "n")
    suffixes = "xyz"[: values.shape[1]] if values.shape[1] <= 3 else range(values.shape[1])
    return Field(name, values, "nc", tuple(f"{name}_{suffix}" for suffix in suffixes))
