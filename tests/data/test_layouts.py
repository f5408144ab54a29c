"""One flow, written in random layouts, is read exactly, either directly or with the options that errors suggest."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from advice import read_with_suggested_options
from scipy.io import savemat
from synthetic import create_waves, read_test_dataset

from bench.support.errors import InputError

FLOW = create_waves(9, 5, 7, np.float64).round(5)
T, Y, X = 0.25 * np.arange(9), 0.5 * np.arange(5), 1 + 0.2 * np.arange(7)
COMPONENT_NAMES = [
    ("u", "v"), ("Vx", "Vy"), ("U:0", "U:1"), ("u1", "u2"), ("vel_x", "vel_y"), ("x-velocity", "y-velocity"),
    ("B[i]", "B[j]"), ("q.x", "q.y"), ("uvel", "vvel"), ("Momentum_0", "Momentum_1"), ("U_mean", "V_mean"),
]  # fmt: skip
COORDINATE_NAMES = [
    ("x", "y"),
    ("X", "Y"),
    ("Points:0", "Points:1"),
    ("x-coordinate", "y-coordinate"),
    ("CoordinateX", "CoordinateY"),
]
CONSTANT_NAMES = ["cell_area", "wall distance", "node", "Index", "depth0"]
QUALITY_NAMES = ["Residual", "correlation", "peak ratio", "uncertainty", "s2n"]
# (column name, code of a valid vector, code of an invalid vector)
FLAG_COLUMNS = [
    ("CHC", 1, -1),
    ("isValid", 1, 0),
    ("Status", 0, 16),
    ("code", 3, 5),
    ("qc", 1, 4),
    ("flag", 1, 0),
]


class RandomLayout:
    """FLOW with random variable names and extra arrays. `expected` has NaN where a flag rejects a vector."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.expected = FLOW.copy()
        self.arrays = dict(zip(self.choose_item(COMPONENT_NAMES), np.moveaxis(FLOW, -1, 0), strict=True))
        shape = FLOW.shape[:-1]
        if self.draw_boolean():
            numbers = np.arange(35.0).reshape(5, 7)
            constant = self.choose_item([numbers, numbers / 3])
            self.arrays[self.choose_item(CONSTANT_NAMES)] = np.broadcast_to(constant, shape)
        if self.draw_boolean():
            self.arrays[self.choose_item(QUALITY_NAMES)] = self.rng.random(shape).round(5)
        if self.draw_boolean():
            name, valid_code, invalid_code = self.choose_item(FLAG_COLUMNS)
            invalid_mask = self.rng.random(shape) < 0.1
            self.arrays[name] = np.where(invalid_mask, invalid_code, valid_code)
            self.expected[invalid_mask] = np.nan
        self.arrays = self.shuffle_keys(self.arrays)

    def choose_item(self, choices):
        return choices[self.rng.integers(len(choices))]

    def draw_boolean(self):
        return self.rng.random() < 0.5

    def shuffle_keys(self, arrays):
        return {name: arrays[name] for name in map(str, self.rng.permutation(list(arrays)))}

    def create_paths(self, suffix):
        """Create the directory `series`, and return a path with `suffix` for each snapshot."""
        Path("series").mkdir()
        template = self.choose_item(["s_{0}", "B{0:05}", "run3_{0:03}_left", "t={1:g}", "flow.{2}"])
        return [
            Path("series", template.format(index, time, 95 + 5 * index) + suffix)
            for index, time in enumerate(T)
        ]

    def create_columns(self):
        """Return the shuffled column names, coordinates included, and the values as (t, points, columns)."""
        coordinates = (np.broadcast_to(axis, FLOW.shape[:-1]) for axis in (X, Y[:, None]))
        arrays = self.shuffle_keys(
            dict(zip(self.choose_item(COORDINATE_NAMES), coordinates, strict=True)) | self.arrays
        )
        return list(arrays), np.stack(list(arrays.values()), -1).reshape(len(T), -1, len(arrays))


def write_tables(layout):
    names, values = layout.create_columns()
    separator = layout.choose_item([",", ";", "\t", ", "])
    row_order = layout.rng.permutation(values.shape[1])
    template = layout.choose_item(["{}", '"{}"', "{} [SI]", '"{} (a.u.)"'])
    prefix = layout.choose_item(["", "# ", "Wake of a plate\n", "% Model 3\n% "])
    header = prefix + separator.join(map(template.format, names)) + layout.choose_item(["", separator])
    decimal_mark = layout.choose_item(".,") if "," not in separator else "."
    encoding = layout.choose_item(["utf-8", "utf-8-sig", "utf-16"])
    newline = layout.choose_item(["\n", "\r\n"])
    paths = layout.create_paths(layout.choose_item([".csv", ".txt", ".dat"]))
    for path, rows in zip(paths, values[:, row_order], strict=True):
        lines = [separator.join(f"{value:.6f}".replace(".", decimal_mark) for value in row) for row in rows]
        path.write_text("\n".join([header, *lines, ""]), encoding, newline=newline)
    return "series"


def write_single_table(layout):
    names, values = layout.create_columns()
    rows = np.column_stack([np.repeat(T, values.shape[1]), values.reshape(-1, len(names))])
    header = ",".join([layout.choose_item(["t", "Time", "time [s]"]), *names])
    np.savetxt("all.csv", layout.rng.permutation(rows), "%.6f", ",", header=header, comments="")
    return "all.csv"


def write_tecplot(layout):
    names, values = layout.create_columns()
    packing = layout.choose_item(["POINT", "BLOCK"])
    lines = ["VARIABLES = " + ", ".join(f'"{name}"' for name in names)]
    for index in layout.rng.permutation(len(T)):
        lines.append(f'ZONE T="a", I=7, J=5, DATAPACKING={packing}, SOLUTIONTIME={T[index]}')
        rows = values[index] if packing == "POINT" else values[index].T.reshape(-1, 5)
        lines += [" ".join(f"{value:.6e}" for value in row) for row in rows]
    Path("zones.dat").write_text("\n".join(lines))
    return "zones.dat"


def write_netcdf(layout):
    time, y, x = layout.choose_item(
        [("time", "y", "x"), ("a", "b", "d"), ("ocean_time", "eta_rho", "xi_rho")]
    )
    coordinates = {
        time: (time, T, {"units": "seconds since 2001-01-01"}),
        y: (y, Y, {"axis": "Y"}),
        x: (x, X, {"axis": "X"}),
    }
    data = xr.Dataset({name: ((time, y, x), array) for name, array in layout.arrays.items()}, coordinates)
    data = data.transpose(*layout.rng.permutation([time, y, x]).tolist())
    file_count = layout.choose_item([1, 3, 9])
    for path, rows in zip(layout.create_paths(".nc"), np.split(np.arange(9), file_count), strict=False):
        data.isel({time: rows}).to_netcdf(path)
    return "series"


def write_unlabelled_arrays(layout):
    order = layout.rng.permutation(3)
    arrays = {name: array.transpose(order) for name, array in layout.arrays.items()}
    arrays |= {"x": X, "y": Y, "t": T}
    path = layout.choose_item(["flow.npz", "flow.mat", "flow.h5"])
    if path == "flow.h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path == "flow.mat":
        savemat(path, arrays)
    else:
        np.savez(path, **arrays)
    return path


def write_matlab_snapshots(layout):
    for index, path in enumerate(layout.create_paths(".mat")):
        meshgrid = dict(zip("XY", np.meshgrid(X, Y), strict=True))
        savemat(
            path,
            {name: array[index] for name, array in layout.arrays.items()} | meshgrid | {"time": T[index]},
        )
    return "series"


def write_vtk(layout):
    pyvista = pytest.importorskip("pyvista")
    for index, path in enumerate(layout.create_paths(layout.choose_item([".vtr", ".vtk"]))):
        mesh = pyvista.RectilinearGrid(X, Y, np.zeros(1))
        mesh.point_data.update({name: array[index].ravel() for name, array in layout.arrays.items()})
        mesh.save(path)
    return "series"


def create_xarray(layout):
    arrays = {name: (("time", "y", "x"), array) for name, array in layout.arrays.items()}
    return xr.Dataset(arrays, {"time": T, "y": Y, "x": X})


def write_group(layout):
    data = create_xarray(layout)
    tree = xr.DataTree.from_dict({"/": data.coords.to_dataset(), "results/flow": data})
    if layout.draw_boolean():
        tree.to_netcdf("groups.nc")
        return "groups.nc"
    tree.to_zarr("groups.zarr", zarr_format=layout.choose_item([2, 3]), consolidated=False)
    return "groups.zarr"


def write_versions(layout):
    data = create_xarray(layout)
    is_final = data.time < layout.choose_item(T)
    versions = xr.concat([data.where(is_final), data.where(~is_final)], xr.DataArray([1, 5], dims="expver"))
    versions.transpose(*layout.rng.permutation(list(versions.dims)).tolist()).to_netcdf("versions.nc")
    return "versions.nc"


def write_numbered_groups(layout):
    template = layout.choose_item(["step_{0}/{2}", "{2}/{0:04}", "data/{0}/{2}", "t={1:g}/{2}"])
    with h5py.File("steps.h5", "w") as file:
        file.update({"x": X, "y": Y})
        for index, time in enumerate(T):
            for name, array in layout.arrays.items():
                file[template.format(95 + 5 * index, time, name)] = array[index]
    return "steps.h5"


def write_complex_matlab(layout):
    arrays = {
        name: np.fft.ifft(np.fft.fft(array)) if np.shares_memory(array, FLOW) else array
        for name, array in layout.arrays.items()
    }
    savemat("complex.mat", arrays | {"x": X, "y": Y, "t": T})
    return "complex.mat"


WRITERS = [
    write_tables,
    write_single_table,
    write_tecplot,
    write_netcdf,
    write_unlabelled_arrays,
    write_matlab_snapshots,
    write_vtk,
]
NESTED_WRITERS = [write_group, write_versions, write_numbered_groups, write_complex_matlab]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("write", WRITERS)
def test_random_layout_is_read_exactly(write, seed):
    layout = RandomLayout([seed, WRITERS.index(write)])
    dataset, options = read_with_suggested_options(write(layout))
    np.testing.assert_allclose(
        dataset.values, layout.expected, atol=1e-12, err_msg=f"{layout.arrays.keys()} {options}"
    )
    assert dataset.directions == "xy"
    np.testing.assert_allclose(np.concatenate(dataset.layout.coordinates), np.r_[Y, X])
    assert layout.arrays.keys() <= {*dataset.layout.variables, *dataset.roles}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("write", NESTED_WRITERS)
def test_random_nested_layout_is_read_exactly(write, seed):
    layout = RandomLayout([seed, len(WRITERS) + NESTED_WRITERS.index(write)])
    dataset, options = read_with_suggested_options(write(layout))
    np.testing.assert_allclose(
        dataset.values, layout.expected, atol=1e-12, err_msg=f"{layout.arrays.keys()} {options}"
    )
    np.testing.assert_allclose(np.concatenate(dataset.layout.coordinates), np.r_[Y, X])


@pytest.mark.parametrize("seed", range(12))
def test_random_member_dimension_is_read_as_trajectories(seed):
    layout = RandomLayout(seed)
    name = ["number", "Re", "member_id", "alpha", "k", "phi"][seed % 6]
    labels = 0.5 + 100 * np.arange(layout.choose_item([2, 3, 6]))
    members = FLOW[..., 0] + labels.reshape(-1, 1, 1, 1)
    data = xr.DataArray(members, {name: labels, "time": T, "y": Y, "x": X}, name="p")
    dataset, _ = read_with_suggested_options(data.transpose(*layout.rng.permutation(data.dims).tolist()))
    assert dataset.axes == "yx" and len(dataset.run_starts) == len(labels)
    assert np.array_equal(dataset.values.reshape(members.shape), members)


@pytest.mark.parametrize("seed", range(8))
def test_random_layered_mesh_is_read_as_scattered_points(seed):
    layout = RandomLayout(seed)
    layer = layout.choose_item(["depth", "siglay", "nVertLevels", "mesh2d_nLayers"])
    element = layout.choose_item(["nele", "nCells", "mesh2d_nFaces", "m"])
    names = layout.choose_item([("lonc", "latc"), ("x", "y"), ("mesh2d_face_x", "mesh2d_face_y")])
    positions = layout.rng.random((2, 7))
    data = xr.Dataset({name: (element, values) for name, values in zip(names, positions, strict=True)})
    data["p"] = ("time", layer, element), FLOW[..., 0]
    data["corners"] = (element, "three"), np.ones((7, 3), int), {"cf_role": "face_node_connectivity"}
    dataset = read_test_dataset(data.transpose(*layout.rng.permutation(list(data.dims)).tolist()))
    assert np.array_equal(dataset.values, FLOW[..., :1].reshape(9, 35, 1))
    assert np.array_equal(dataset.layout.points, np.c_[np.tile(positions, 5).T, np.arange(35) // 7])
    assert "connectivity" in dataset.roles["corners"]


BINARY_FORMATS = [
    "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4", "h5", "mat", "mat73", "zarr"
]  # fmt: skip


def write_binary_file(file_format, has_records):
    """Write the first component of FLOW, and return the data set's source and the file that holds its values."""
    data = xr.Dataset({"p": (("time", "y", "x"), FLOW[..., 0])}, {"time": T})
    if file_format.startswith("NETCDF"):
        with netCDF4.Dataset("flow.nc", "w", format=file_format) as file:
            for name, size in data.sizes.items():
                file.createDimension(name, None if has_records and name == "time" else size)
            file.createVariable("step", "i2", "time")[:] = np.arange(9)
            file.createVariable("p", "f8", data.p.dims)[:] = data.p.values
        return "flow.nc", Path("flow.nc")
    if file_format == "zarr":
        data.to_zarr("flow.zarr", zarr_format=2, consolidated=False)
        return "flow.zarr", Path("flow.zarr/p/0.0.0")
    path = Path(f"flow.{file_format[:3]}")
    if file_format == "mat":
        savemat(path, {"p": data.p.values}, do_compression=has_records)
    else:
        with h5py.File(path, "w") as file:
            file["p"] = data.p.values.T if file_format == "mat73" else data.p.values
    return str(path), path


@pytest.mark.parametrize("has_records", [False, True])
@pytest.mark.parametrize("file_format", BINARY_FORMATS)
def test_truncated_binary_file_is_read_exactly_or_refused(file_format, has_records):
    source, path = write_binary_file(file_format, has_records)
    content = path.read_bytes()
    for size in [
        1,
        40,
        len(content) - 1,
        *np.random.default_rng(0).integers(len(content), size=4),
        len(content),
    ]:
        path.unlink()  # a library may still hold the former file open
        path.write_bytes(content[:size])
        try:
            values = read_test_dataset(source, axes="tyx").values
        except InputError as error:
            assert size < len(content) and "flow" in str(error)
        else:
            assert np.array_equal(values, FLOW[..., :1])
