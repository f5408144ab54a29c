"""The metadata of NetCDF, Zarr, HDF5, MATLAB and GRIB files, and of xarray objects, is applied."""

import struct
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from advice import read_with_suggested_options
from scipy.io import savemat
from synthetic import create_waves, read_test_dataset

from bench.data.assembly.array_selection import assemble_dataset
from bench.data.config import DatasetConfig
from bench.data.readers.cf.grib import read_grib
from bench.support.errors import InputError

FLOW = create_waves(9, 5, 7, np.float64)
U, V = np.moveaxis(FLOW, -1, 0)
DIMENSIONS = ("time", "y", "x")


def test_valid_range_masks_markers_but_not_values_after_arithmetic():
    values = U.copy()
    values[3, 2, 1] = 99
    xr.Dataset({"p": (DIMENSIONS, values, {"valid_range": [-9.0, 9.0]})}).to_netcdf("flow.nc")
    for data in (xr.open_dataset("flow.nc"), xr.load_dataset("flow.nc")):
        assert np.argwhere(np.isnan(read_test_dataset(data).values)).tolist() == [[3, 2, 1, 0]]
    in_place = xr.open_dataset("flow.nc")
    in_place["p"] *= 100
    for data in (in_place, 100 * xr.open_dataset("flow.nc")):
        assert np.array_equal(read_test_dataset(data).values[..., 0], 100 * values)


@pytest.mark.parametrize(
    "attributes",
    [
        {"_Unsigned": "true", "valid_range": np.array([0, 250], "u1").view("i1")},
        {"valid_range": np.array([0, 250], "i2")},
        {"valid_range": np.array([0, 250], "i2"), "scale_factor": 0.5},
    ],
)
def test_unsigned_bytes_keep_their_values_and_range(attributes):
    counts = (np.arange(U.size) % 256).reshape(U.shape)
    with netCDF4.Dataset("flow.nc", "w", format="NETCDF3_CLASSIC") as file:
        for name, size in zip(DIMENSIONS, U.shape, strict=True):
            file.createDimension(name, size)
        file.createVariable("dye", "i1", DIMENSIONS)[:] = counts.astype("i1")
        file["dye"].setncatts(attributes)
    expected = np.where(counts > 250, np.nan, counts * attributes.get("scale_factor", 1))
    for source in ("flow.nc", xr.open_dataset("flow.nc")):
        np.testing.assert_array_equal(read_test_dataset(source).values[..., 0], expected)


def test_packed_zarr_keeps_fill_value_of_zero():
    values = np.where(V > 0.2, np.nan, 280 + U)
    packing = {"dtype": "u2", "scale_factor": 0.01, "add_offset": 200.0, "_FillValue": 0}
    data = xr.Dataset({"sst": (DIMENSIONS, values)})
    data.to_zarr("sst.zarr", zarr_format=2, encoding={"sst": packing}, consolidated=False)
    np.testing.assert_allclose(read_test_dataset("sst.zarr").values[..., 0], values, atol=0.006)


def test_netcdf_group_is_listed_and_read_with_its_own_times():
    xr.Dataset({"p": (DIMENSIONS, U)}, {"time": np.arange(9)}).to_netcdf("flow.nc")
    xr.Dataset({"q": (DIMENSIONS, V)}, {"time": np.arange(9) / 4}).to_netcdf("flow.nc", "a", group="fine")
    assert "--variables" in read_test_dataset("flow.nc").roles["fine/q"]
    dataset = read_test_dataset("flow.nc", variables="fine/q")
    assert np.array_equal(dataset.values[..., 0], V) and dataset.layout.dt == 0.25


def test_hdf5_run_groups_are_trajectories():
    with h5py.File("flow.h5", "w") as file:
        for number in (1, 2, 10):
            arrays = {"p": U + number, "t": number + np.arange(9) / 4, "y": np.arange(5), "x": np.arange(7)}
            file.create_group(f"run{number}").update(arrays)
    dataset = read_test_dataset("flow.h5")
    assert np.array_equal(dataset.values[..., 0], np.r_[U + 1, U + 2, U + 10])
    assert dataset.run_starts == (0, 9, 18) and dataset.layout.dt == 0.25


def test_hdf5_numbered_groups_beside_shared_times_are_trajectories():
    with h5py.File("flow.h5", "w") as file:
        file.update({"t": np.arange(9.0), "x": np.arange(7.0)} | {f"{row}/p": U[:, row] for row in range(5)})
    assert np.array_equal(read_test_dataset("flow.h5").values[..., 0], U.swapaxes(0, 1).reshape(45, 7))


def test_openpmd_iterations_take_times_from_attributes():
    with h5py.File("flow.h5", "w") as file:
        for index, snapshot in enumerate(FLOW):
            iteration = file.create_group(f"data/{50 * index}")
            iteration.attrs.update(time=index / 4, dt=0.005, timeUnitSI=1.0)
            iteration.update({"meshes/E/x": snapshot[..., 0], "meshes/E/y": snapshot[..., 1]})
    dataset, _ = read_with_suggested_options("flow.h5")
    assert np.array_equal(dataset.values, FLOW) and dataset.layout.dt == 0.25


def test_connectivity_array_is_not_forecast():
    np.savez("flow.npz", p=U.reshape(9, 35), triangles=np.arange(180).reshape(60, 3) % 35)
    dataset, _ = read_with_suggested_options("flow.npz")
    assert (
        np.array_equal(dataset.values, U.reshape(9, 35, 1)) and "connectivity" in dataset.roles["triangles"]
    )


def test_fvcom_nodes_and_elements_have_their_own_positions():
    nodes, centres = np.random.default_rng(0).random((2, 4)), np.random.default_rng(1).random((2, 7))
    with netCDF4.Dataset("flow.nc", "w", format="NETCDF3_CLASSIC") as file:
        for name, size in {"time": None, "siglay": 5, "nele": 7, "node": 4, "three": 3}.items():
            file.createDimension(name, size)
        for suffix, dimension, positions in (("", "node", nodes), ("c", "nele", centres)):
            for name, values in zip(("lon", "lat", "x", "y"), [*positions, 0, 0], strict=True):
                file.createVariable(name + suffix, "f8", dimension)[:] = values
        file.createVariable("siglay", "f8", ("siglay", "node"))[:] = -np.arange(5)[:, None] / 5
        file.createVariable("nv", "i4", ("three", "nele"))[:] = 1
        for name, values in {"u": U, "v": V, "temp": U[..., :4]}.items():
            dimensions = ("time", "siglay", "node" if name == "temp" else "nele")
            file.createVariable(name, "f8", dimensions)[:] = values
    dataset, _ = read_with_suggested_options("flow.nc")
    assert np.array_equal(dataset.values, FLOW.reshape(9, 35, 2))
    assert np.array_equal(dataset.layout.points[:7, :2], centres.T)
    assert np.array_equal(read_test_dataset("flow.nc", variables="temp", crop="z=0").layout.points, nodes.T)
    assert read_test_dataset("flow.nc", variables="u", resample="4x6").values.shape == (9, 5, 4, 6, 1)


def test_times_with_zone_are_evenly_spaced_across_clock_change():
    times = pd.date_range("2020-03-28 22:00", periods=9, freq="h", tz="Europe/London")
    dataset = read_test_dataset(xr.Dataset({"p": (DIMENSIONS, U)}, {"time": times}))
    assert dataset.layout.dt == 3600 and dataset.times[0] == times[0].timestamp()


def test_well_tensor_components_are_variables():
    tensor = np.random.default_rng(0).random((1, 9, 7, 5, 2, 2))
    with h5py.File("well.hdf5", "w") as file:
        file.update(
            {f"dimensions/{name}": np.arange(size) for name, size in {"time": 9, "x": 7, "y": 5}.items()}
        )
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        file["t2_fields/D"] = tensor
    dataset = read_test_dataset("well.hdf5")
    assert dataset.layout.variables == ("D_xx", "D_xy", "D_yx", "D_yy") and not dataset.vector_columns
    assert np.array_equal(dataset.values[..., 1], tensor[0, ..., 0, 1].swapaxes(1, 2))


def test_matlab_double_stored_as_bytes_keeps_its_class():
    savemat("f0.mat", {"p": np.zeros((5, 7), "u1")})
    content = bytearray(Path("f0.mat").read_bytes())
    struct.pack_into("I", content, 144, 6)  # the array's class becomes mxDOUBLE_CLASS
    Path("f0.mat").write_bytes(content)
    assert read_test_dataset("f0.mat", axes="tx").values.dtype == np.float64


def test_matlab_unsigned_times_do_not_wrap_around():
    for number in (1, 2):
        savemat(f"run{number}.mat", {"p": np.zeros((256, 3)), "t": np.arange(256, dtype="u1")})
    assert read_test_dataset("run*.mat", axes="tx").run_starts == (0, 256)


def test_matlab_73_complex_round_off_is_dropped_with_note():
    with h5py.File("flow.mat", "w") as file:
        file["p"] = np.rec.fromarrays([U.T, 1e-12 * V.T], names="real,imag")
    dataset = read_test_dataset("flow.mat", axes="tyx")
    assert np.array_equal(dataset.values[..., 0], U) and "real part" in dataset.notes[0]


def write_grib(start_hours, steps):
    """Write FLOW as 10 m winds, and U as a 2 m temperature, with one snapshot for each start time and step."""
    eccodes = pytest.importorskip("eccodes")
    grid = {"Ni": 7, "Nj": 5, "iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1}
    for corner, (latitude, longitude) in {"First": (54, 0), "Last": (50, 6)}.items():
        grid |= {
            f"latitudeOf{corner}GridPointInDegrees": latitude,
            f"longitudeOf{corner}GridPointInDegrees": longitude,
        }
    with Path("flow.grib").open("wb") as file:
        for index, (hour, step) in enumerate((hour, step) for hour in start_hours for step in steps):
            for name, values in {"10u": U, "10v": V, "2t": U}.items():
                message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
                keys = {"shortName": name, "dataTime": 100 * hour, "step": step, "bitsPerValue": 24}
                for key, value in (grid | keys).items():
                    eccodes.codes_set(message, key, value)
                eccodes.codes_set_values(message, values[index].ravel())
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)


def open_grib():
    config = DatasetConfig(name="flow")
    return assemble_dataset(read_grib(Path("flow.grib"), config), config)


@pytest.mark.parametrize(
    ("start_hours", "steps", "lengths"),
    [(range(4), [0], [4]), ([0], range(4), [4]), ([0, 2], range(2), [4]), ([0, 1], range(2), [2, 2])],
)
def test_grib_messages_are_ordered_by_valid_time(start_hours, steps, lengths):
    write_grib(start_hours, steps)
    dataset = open_grib()
    values = np.concatenate([trajectory.read(slice(None)) for trajectory in dataset.trajectories])
    columns = [dataset.variables.index(name) for name in ("u10", "v10", "t2m")]
    np.testing.assert_allclose(values[..., columns], np.stack([U, V, U], -1)[:4], atol=1e-5)
    assert dataset.lengths == lengths and not list(Path().glob("*.idx"))


def test_truncated_grib_file_is_refused():
    write_grib(range(2), [0])
    content = Path("flow.grib").read_bytes()
    for size in np.random.default_rng(0).integers(len(content), size=4):
        Path("flow.grib").write_bytes(content[:size])
        with pytest.raises(InputError, match="cut short"):
            open_grib()
