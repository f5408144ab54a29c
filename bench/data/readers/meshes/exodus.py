"""Reader for Exodus II files, which are NetCDF."""

from pathlib import Path

import netCDF4
import numpy as np

from bench.data.config import DatasetConfig
from bench.data.readers.cf.truncation import require_complete_netcdf
from bench.data.readers.contents import Field, FileContents, TimedContents
from bench.data.readers.meshes.series import read_mesh


def read_exodus(path: Path, config: DatasetConfig) -> FileContents | TimedContents:
    """Read the Exodus file at `path` through VTK or, if it has no elements, which VTK needs, read its nodes."""
    require_complete_netcdf(path)
    file = netCDF4.Dataset(path)
    if "num_el_blk" in file.dimensions or "vals_nod_var1" not in file.variables:
        file.close()
        return read_mesh(path, config)
    file.set_auto_mask(False)
    names = read_variable_names(path, "nod")
    return FileContents(
        [Field(name, file[f"vals_nod_var{number}"], "tn") for number, name in enumerate(names, 1)],
        {"t": file["time_whole"][:]},
        np.column_stack([file[f"coord{axis}"][:] for axis in "xyz" if f"coord{axis}" in file.variables]),
    )


def read_variable_names(path: Path, *kinds: str) -> list[str]:
    """Return the names of the variables of `kinds`, such as "nod" and "elem", in the Exodus file at `path`."""
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        file.set_auto_chartostring(False)
        tables = [file[f"name_{kind}_var"][:] for kind in kinds if f"name_{kind}_var" in file.variables]
    return [row.tobytes().partition(b"\0")[0].decode().strip() for table in tables for row in table]
