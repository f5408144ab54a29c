"""Benchmarks of each file reader, and of the library call that it wraps as a baseline."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cfgrib
import eccodes
import h5py
import numpy as np
import pandas as pd
import pyvista as pv
import torch
import xarray as xr
from scipy.io import loadmat, savemat

from bench.data.config import resolve_config
from bench.data.dataset import load_dataset

from .inputs import BenchmarkBase

SHAPES = {"small": (20, 7, 15), "large": (1500, 128, 128)}
MAX_SERIES_FILES = 24
"""The limit on the snapshots that are written in the formats with one file per snapshot."""
LIBRARY_READERS: dict[str, Callable[[Path], Any]] = {
    "npy": np.load,
    "npz": lambda path: dict(np.load(path)),
    "mat": loadmat,
    "pt": lambda path: torch.load(path, weights_only=True),
    "h5": lambda path: h5py.File(path)["u"][()],
    "nc": xr.load_dataset,
    "zarr": lambda path: xr.open_zarr(path, chunks=None, consolidated=False).load(),
    "csv": pd.read_csv,
    "vtu": pv.read,
    "parquet": pd.read_parquet,
    "grib": lambda path: cfgrib.open_dataset(path, indexpath="").load(),
    "probes": pd.read_csv,
    "long": pd.read_csv,
}
PATTERNS = {"probes": "probes.txt", "long": "long.txt"}
"""The files of the formats that are not named after their suffix."""
AXES = {"mat": "xyt", "probes": "tn", "parquet": None, "grib": None, "long": None}
"""The value of --axes for each format in which it is not tyx."""
PROBE_COUNT = 1024
MAX_GRIB_MESSAGES = 200


def write_all_formats(directory: Path, shape: tuple[int, ...]) -> None:
    """Create `directory`, and write one random field of `shape` (t, y, x) into it in every format."""
    directory.mkdir()
    u = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.save(directory / "u.npy", u)
    np.savez(directory / "u.npz", u=u)
    torch.save(torch.from_numpy(u), directory / "u.pt")
    savemat(directory / "u.mat", {"u": u.T})
    with h5py.File(directory / "u.h5", "w") as file:
        file["u"] = u
    dataset = xr.Dataset({"u": (("t", "y", "x"), u)})
    dataset.to_netcdf(directory / "u.nc")
    dataset.to_zarr(directory / "u.zarr", consolidated=False)
    mesh = pv.ImageData(dimensions=(shape[2], shape[1], 1)).cast_to_unstructured_grid()
    for index, snapshot in enumerate(u[:MAX_SERIES_FILES]):
        mesh["u"] = snapshot.ravel()
        mesh.save(directory / f"{index}.vtu")
        pd.DataFrame({"x": mesh.points[:, 0], "y": mesh.points[:, 1], "u": mesh["u"]}).to_csv(
            directory / f"{index}.csv", index=False
        )
    write_tables(directory, u)
    write_grib(directory / "u.grib", u[:MAX_GRIB_MESSAGES])


def write_tables(directory: Path, u: np.ndarray) -> None:
    """Write parts of `u`, (t, y, x), into `directory`: a table with a row per time, and long tables."""
    probes = pd.DataFrame(u.reshape(len(u), -1)[:, :PROBE_COUNT]).add_prefix("p")
    probes.to_csv(directory / PATTERNS["probes"], index_label="time")
    snapshots = u[:MAX_SERIES_FILES]
    time, y, x = np.indices(snapshots.shape, float).reshape(3, -1)
    long_table = pd.DataFrame({"time": time, "x": x, "y": y, "u": snapshots.ravel()})
    long_table.to_csv(directory / PATTERNS["long"], index=False)
    long_table.to_parquet(directory / "u.parquet")


def write_grib(path: Path, u: np.ndarray) -> None:
    """Write `u`, (t, y, x), to `path` as the hourly steps of one forecast, on a grid of half degrees."""
    keys = {"shortName": "10u", "bitsPerValue": 16, "Nj": u.shape[1], "Ni": u.shape[2]}
    for axis, coordinate, first, last in [
        ("j", "latitude", (u.shape[1] - 1) / 2, 0),
        ("i", "longitude", 0, (u.shape[2] - 1) / 2),
    ]:
        keys[f"{axis}DirectionIncrementInDegrees"] = 0.5
        keys[f"{coordinate}OfFirstGridPointInDegrees"] = first
        keys[f"{coordinate}OfLastGridPointInDegrees"] = last
    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    for key, value in keys.items():
        eccodes.codes_set(message, key, value)
    with path.open("wb") as file:
        for step, snapshot in enumerate(u):
            eccodes.codes_set(message, "step", step)
            eccodes.codes_set_values(message, snapshot.ravel().astype(float))
            eccodes.codes_write(message, file)
    eccodes.codes_release(message)


class Readers(BenchmarkBase):
    """Loading and validation of a data set from its config."""

    params = (list(LIBRARY_READERS), list(SHAPES))
    param_names = ("format", "size")

    def setup_cache(self) -> str:
        for size, shape in SHAPES.items():
            write_all_formats(Path(size), shape)
        return os.getcwd()

    def setup(self, cache_directory: str, format_name: str, size: str) -> None:
        directory, pattern = Path(cache_directory, size), PATTERNS.get(format_name, f"*.{format_name}")
        self.paths = list(directory.glob(pattern))
        self.config = resolve_config(directory / pattern).override_options(axes=AXES.get(format_name, "tyx"))
        load_dataset(self.config)

    def time_read(self, *_: str) -> None:
        load_dataset(self.config)

    def time_bare_library(self, cache_directory: str, format_name: str, size: str) -> None:
        for path in self.paths:
            LIBRARY_READERS[format_name](path)

    def peakmem_read(self, *_: str) -> None:
        self.time_read()
