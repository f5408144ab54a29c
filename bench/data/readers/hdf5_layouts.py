"""Readers for the HDF5 layouts of two public collections of simulations: The Well and PDEBench."""

import h5py
import numpy as np

from bench.data.readers.contents import Field, FileContents, LazyStack
from bench.data.readers.the_well import has_well_layout, read_the_well


def read_collection_layout(file: h5py.File) -> FileContents | None:
    """Return the contents of `file` if it has a layout of The Well or PDEBench, and otherwise None."""
    if has_well_layout(file):
        return read_the_well(file)
    if "t-coordinate" in file:
        return _read_pdebench_tensors(file)
    if {"velocity", "particles", "force", "t"} <= set(file):
        return _read_pdebench_incompressible(file)
    if len(file) and all(
        isinstance(item, h5py.Group) and "data" in item and "grid" in item for item in file.values()
    ):
        return _read_pdebench_groups(file)
    return None


def _read_pdebench_tensors(file: h5py.File) -> FileContents:
    """Read a PDEBench `file` with one (trajectory, t, *space) array per variable."""
    spatial_axes = "".join(axis for axis in "xyz" if f"{axis}-coordinate" in file)
    fields = [
        Field(name, item, f"rt{spatial_axes}")
        for name, item in file.items()
        if getattr(item, "ndim", 0) == 2 + len(spatial_axes)
    ]
    coordinates = {axis: file[f"{axis}-coordinate"][()] for axis in f"t{spatial_axes}"}
    if fields:  # these files list one more time than they have snapshots
        coordinates["t"] = coordinates["t"][: fields[0].array.shape[1]]
    return FileContents(fields, coordinates)


def _read_pdebench_incompressible(file: h5py.File) -> FileContents:
    """Read a `file` of PDEBench's incompressible Navier-Stokes data, using its times only if they increase."""
    fields = [
        Field("velocity", file["velocity"], "rtxyc", ("velocity_x", "velocity_y")),
        Field("particles", file["particles"], "rtxyc", ("particles",)),
    ]
    times = file["t"][()]
    is_increasing = bool((np.diff(times) > 0).all())
    roles = {
        "force": "has no time axis",
        "t": "time" if is_increasing else "does not rise, so it is not used as time",
    }
    return FileContents(fields, {"t": times} if is_increasing else {}, roles=roles)


def _read_pdebench_groups(file: h5py.File) -> FileContents:
    """Read a PDEBench `file` with one group per trajectory."""
    groups = list(file.values())
    data = LazyStack([group["data"] for group in groups])
    grid = groups[0]["grid"]
    coordinates = {axis: grid[axis][()] for axis in "txyz" if axis in grid}
    spatial_axes = "xyz"[: len(data.shape) - 3]
    if spatial_axes == "xy":
        # The shallow-water solver stores x first; the diffusion-reaction solver, which has two species, y first.
        is_square = data.shape[2] == data.shape[3]
        is_y_first = data.shape[-1] == 2 if is_square else data.shape[2] == len(coordinates.get("y", ()))
        if is_y_first:
            spatial_axes = "yx"
    return FileContents([Field("data", data, f"rt{spatial_axes}c")], coordinates)
