"""The reader for each file format. To add a format, write a reader module and add it to `SUFFIXES_BY_READER`.

Another package adds one with an entry point in `ENTRY_POINT_GROUP`. Its name is the suffix, and its value is a function
that takes the file's Path and returns what `bench.run` accepts: a NumPy array or an xarray object.
"""

import pkgutil
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from bench.data.config import DatasetConfig
from bench.data.readers import format_detection
from bench.data.readers.contents import FileContents, TimedContents
from bench.data.readers.in_memory import wrap_in_memory_data
from bench.data.readers.unread_formats import ADVICE_BY_UNREAD_SUFFIX
from bench.support.errors import InputError

ENTRY_POINT_GROUP = "flowcast_bench.readers"
TABLE_READER = "tables.text:read_table"
SUFFIXES_BY_READER = {
    "arrays:read_npy": ".npy",
    "arrays:read_npz": ".npz",
    "matlab:read_matlab": ".mat",
    "hdf5:read_hdf5": format_detection.HDF5_SUFFIXES,
    "cf.netcdf:read_netcdf": ".nc .nc4 .cdf .netcdf",
    "cf.netcdf:read_zarr": ".zarr",
    "cf.grib:read_grib": ".grib .grb .grib2 .grb2",
    "tables.parquet:read_parquet": ".parquet .pq",
    "tensors:read_torch": ".pt .pth",
    TABLE_READER: format_detection.TABLE_SUFFIXES,
    "meshes.series:read_mesh": (
        ".vtk .vti .vtr .vts .vtu .vtp .vtm .vtmb .vtpd .pvtk .pvti .pvtr .pvts .pvtu .pvtp .vtkhdf .xdmf .xmf"
        " .foam .case .encas .cgns .cas .cas.h5 .dat.h5 .p3d"
    ),
    "meshes.series:read_pvd": ".pvd",
    "meshes.series:read_file_series": ".series",
    "meshes.exodus:read_exodus": ".e .exo .ex2 .exii",
    "meshes.nek5000:read_index": ".nek5000",
    "meshes.nek5000:read_field_file": format_detection.NEK5000_FIELD_SUFFIX,
}
READER_BY_SUFFIX = {
    suffix: reader for reader, suffixes in SUFFIXES_BY_READER.items() for suffix in suffixes.split()
}


@cache
def find_plugin_readers() -> dict[str, EntryPoint]:
    """Return the readers of other packages by suffix. None replaces a built-in one, which could change a result."""
    plugins = {f".{entry.name.lower().lstrip('.')}": entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return {suffix: entry for suffix, entry in plugins.items() if suffix not in READER_BY_SUFFIX}


def list_readable_suffixes() -> list[str]:
    """Return the suffixes that have a built-in reader or a plug-in."""
    return [*READER_BY_SUFFIX, *find_plugin_readers()]


def detect_format(path: Path) -> str:
    """Return the usual suffix of the format at `path`, which may have another suffix or none."""
    own_suffix = path.suffix.lower()
    suffix = format_detection.detect_suffix(path, list_readable_suffixes())
    # A text file is a table whatever its suffix: Tecplot's ASCII files are sometimes named .plt.
    is_unidentified = suffix == format_detection.RAW_SUFFIX or path.is_dir()
    return own_suffix if is_unidentified and own_suffix in ADVICE_BY_UNREAD_SUFFIX else suffix


def is_table(path: Path) -> bool:
    """Return whether the table reader reads `path`."""
    return READER_BY_SUFFIX.get(detect_format(path)) == TABLE_READER


def read_file(path: Path, config: DatasetConfig) -> FileContents | TimedContents:
    """Read `path` with its format's reader, which is imported on demand because some libraries load slowly.

    Raise InputError, with a way to convert the file, if the format has no reader.
    """
    suffix = detect_format(path)
    if suffix in READER_BY_SUFFIX:
        return pkgutil.resolve_name(f"bench.data.readers.{READER_BY_SUFFIX[suffix]}")(path, config)
    if plugin := find_plugin_readers().get(suffix):
        return wrap_in_memory_data(plugin.load()(path), path.stem)
    raise InputError(f"it is {ADVICE_BY_UNREAD_SUFFIX[suffix]}")
