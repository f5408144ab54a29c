"""One flow, written in every supported format, is read with the same values."""

import gzip
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import pyvista as pv
import xarray as xr
from scipy.io import savemat
from synthetic import METRICS, create_test_task, create_waves, read_test_dataset

import bench
from bench.data.readers.formats import find_plugin_readers
from bench.support.errors import InputError

FLOW = create_waves(60, 5, 6, float, noise=0.05)
T, Y, X = np.arange(60) * 0.5, np.arange(5) * 0.2, np.arange(6) * 0.1
U, V = np.moveaxis(FLOW, -1, 0)
XARRAY_FLOW = xr.Dataset(
    {"u": (("time", "y", "x"), U), "v": (("time", "y", "x"), V)}, {"time": T, "y": Y, "x": X}
)
WRITERS = {}


def register_writer(source, **options):
    """Return a decorator that adds a writer to WRITERS, with the `source` and `options` that read its output."""

    def register(write):
        WRITERS[write.__name__.removeprefix("write_")] = write, source, options
        return write

    return register


@register_writer("a.npy")
def write_npy():
    np.save("a.npy", FLOW)


@register_writer("a.npy", axes="cnt", grid="5x6", order="F")
def write_matlab_style_snapshot_matrix():
    matrices = [np.column_stack([snapshot.ravel("F") for snapshot in component]) for component in (U, V)]
    np.save("a.npy", np.array(matrices))


@register_writer("a.npy", axes="tnc", grid="5x6", order="C")
def write_numpy_style_snapshot_matrix():
    np.save("a.npy", FLOW.reshape(60, -1, 2))


@register_writer("a.npz", axes="tyx")
def write_npz():
    np.savez_compressed("a.npz", u=U, v=V, t=T, reynolds=100)


@register_writer("*.npy", axes="tyx")
def write_npy_per_variable():
    np.save("u.npy", U)
    np.save("v.npy", V)


@register_writer("f_*.npy")
def write_npy_per_snapshot():
    for index, snapshot in enumerate(FLOW):
        np.save(f"f_{index}.npy", snapshot)


@register_writer("*.npy", axes="yx")
def write_npy_per_variable_and_snapshot():
    for index in range(60):
        np.save(f"u_{index}.npy", U[index])
        np.save(f"v_{index}.npy", V[index])


@register_writer("a.mat", axes="yxt")
def write_matlab_5():
    savemat("a.mat", {"u": U.transpose(1, 2, 0), "v": V.transpose(1, 2, 0), "x": X, "note": "text"})


@register_writer("a.mat", axes="cyxt")
def write_matlab_73():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["Tensor"] = FLOW.transpose(3, 1, 2, 0).T


@register_writer("a.h5", axes="tyx", variables="flow/u,flow/v")
def write_hdf5():
    with h5py.File("a.h5", "w") as file:
        file.update({"flow/u": U, "flow/v": V, "flow/p": U, "time": T})


@register_writer("a.hdf5")
def write_the_well():
    with h5py.File("a.hdf5", "w") as file:
        file.update(
            {
                "dimensions/time": T,
                "dimensions/x": X,
                "dimensions/y": Y,
                "t1_fields/velocity": FLOW.swapaxes(1, 2)[None],
            }
        )
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        file["t0_fields/depth"] = U[:1].swapaxes(1, 2)
        file["t0_fields/depth"].attrs["time_varying"] = False


@register_writer("a.hdf5")
def write_pdebench_tensors():
    with h5py.File("a.hdf5", "w") as file:
        file.update({"Vx": U.swapaxes(1, 2)[None], "Vy": V.swapaxes(1, 2)[None]})
        file.update({"t-coordinate": np.r_[T, 30], "x-coordinate": X, "y-coordinate": Y})


@register_writer("a.h5")
def write_pdebench_groups():
    with h5py.File("a.h5", "w") as file:
        file.update({"0000/data": FLOW.swapaxes(1, 2), "0000/grid/t": T, "0000/grid/x": X, "0000/grid/y": Y})


@register_writer("a.nc")
def write_netcdf():
    XARRAY_FLOW.transpose("x", "time", "y").to_netcdf("a.nc")


@register_writer("a.nc")
def write_netcdf_without_coordinates():
    XARRAY_FLOW.drop_vars(["time", "x", "y"]).expand_dims("lev").to_netcdf("a.nc", format="NETCDF3_64BIT")


@register_writer("part*.nc")
def write_netcdf_in_parts():
    for part in range(3):
        XARRAY_FLOW.isel(time=slice(20 * part, 20 * part + 20)).to_netcdf(f"part{part}.nc")


@register_writer("s*.nc")
def write_netcdf_per_snapshot():
    for index in range(60):
        XARRAY_FLOW.isel(time=[index]).to_netcdf(f"s{index}.nc", engine="scipy")


@register_writer("a.zarr")
def write_zarr():
    XARRAY_FLOW.to_zarr("a.zarr", consolidated=False)


def create_snapshot_table(index):
    y, x = np.meshgrid(Y, X, indexing="ij")
    return pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "u": U[index].ravel(), "v": V[index].ravel()})


@register_writer("*/field.csv")
def write_shuffled_csv_in_time_directories():
    for index, time in enumerate(T):
        Path(f"{150 + time:g}").mkdir()
        create_snapshot_table(index).sample(frac=1, random_state=index).to_csv(
            f"{150 + time:g}/field.csv", index=False
        )


@register_writer(".", variables="2,3")
def write_headerless_text():
    for index in range(60):
        np.savetxt(f"B{index:04}.txt", create_snapshot_table(index))


@register_writer("*.dat")
def write_tecplot():
    for index in range(60):
        np.savetxt(
            f"f{index}.dat",
            create_snapshot_table(index),
            header='TITLE = "a"\nVARIABLES = "X"\n"Y", "U" "V"\nZONE I=6, J=5\nF=POINT',
            comments="",
        )


def write_vtk_snapshot(index):
    """Write snapshot `index` as a .vtr file, and return its entry for a .pvd collection."""
    mesh = pv.RectilinearGrid(X, Y, [0.0])
    mesh["u"], mesh["v"] = U[index].ravel(), V[index].ravel()
    mesh.save(f"f{index}.vtr")
    return f'<DataSet timestep="{T[index]}" part="0" file="f{index}.vtr"/>'


@register_writer("*.vtr")
def write_vtk_series():
    for index in range(60):
        write_vtk_snapshot(index)


@register_writer("a.pvd")
def write_vtk_collection():
    entries = "".join(map(write_vtk_snapshot, range(60)))
    Path("a.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')


@pytest.mark.parametrize("name", WRITERS)
def test_file_format_does_not_change_values_or_scores(name):
    write, source, options = WRITERS[name]
    write()
    np.testing.assert_allclose(read_test_dataset(source, **options).values, FLOW, rtol=1e-12)
    settings = {"pod.rank": 6, "pod.delays": 2}
    actual = bench.run(source, "pod", settings=settings, **options)
    expected = bench.run(FLOW, "pod", settings=settings, refit=True)
    np.testing.assert_allclose(actual.metrics[METRICS], expected.metrics[METRICS], rtol=1e-4)


def test_xarray_input_provides_names_coordinates_and_time_step():
    with_dates = XARRAY_FLOW.assign_coords(time=pd.date_range("2020", periods=60, freq="6h"))
    for data in (with_dates, with_dates.to_dataarray()):
        dataset = read_test_dataset(data)
        assert np.array_equal(dataset.values, FLOW) and np.array_equal(dataset.layout.coordinates[1], X)
        assert (dataset.layout.variables, dataset.layout.dt, dataset.directions) == (("u", "v"), 21600, "xy")


@pytest.mark.parametrize("name", ["npy", "npz", "matlab_5", "hdf5", "netcdf", "netcdf_without_coordinates"])
def test_truncated_file_raises_input_error(name):
    write, source, options = WRITERS[name]
    write()
    Path(source).write_bytes(Path(source).read_bytes()[:-3000])
    with pytest.raises(InputError, match="cut short"):
        read_test_dataset(source, **options)


@pytest.mark.parametrize("name", ["npy", "npz", "matlab_5", "hdf5", "netcdf", "netcdf_without_coordinates"])
def test_file_without_suffix_is_identified_by_its_contents(name):
    write, source, options = WRITERS[name]
    write()
    Path(source).rename("download")
    np.testing.assert_allclose(read_test_dataset("download", **options).values, FLOW)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.plt", b"#!TDV112\1\0\0\0", "Tecplot.*ASCII"),
        ("a.dat", b"#!TDV112\1\0\0\0", "Tecplot.*ASCII"),
        ("B00001.vc7", bytes(256), "DaVis.*text"),
        ("a.xlsx", b"PK\3\4" + bytes(26) + b"[Content_Types].xml", "Excel.*CSV"),
        ("a.pkl", pickle.dumps(U), "pickle.*savez"),
        ("a.csv.gz", gzip.compress(b"x,y,u"), "compressed.*extract"),
        ("a.raw", U.tobytes(), "numpy.fromfile"),
        ("a.e.4.0", b"CDF\2", "Exodus.*epu"),
        ("a.bp/md.idx", bytes(64), "ADIOS2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unread_format_is_refused_by_name_with_a_conversion(name, content, message):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_test_dataset(Path(name).parts[0])


def test_zip_archive_without_suffix_is_not_taken_for_npz():
    with zipfile.ZipFile("download", "w") as archive:
        archive.writestr("a.csv", "x,y,u")
    with pytest.raises(InputError, match="archive"):
        read_test_dataset("download")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_table_is_read_whatever_its_suffix_or_first_word(encoding):
    create_snapshot_table(0).set_axis(["x", "y", "PAR1", "q"], axis=1).iloc[:, [2, 3, 0, 1]].to_csv(
        "a.plt", index=False, encoding=encoding
    )
    np.testing.assert_allclose(read_test_dataset("a.plt").values, FLOW[:1])


def test_log_and_checkpoint_in_a_directory_are_not_data():
    write_npy_per_snapshot()
    Path("slurm-1.out").write_text("started")
    Path("model.pt").touch()
    assert np.array_equal(read_test_dataset(".").values, FLOW)


def test_entry_point_adds_a_reader_for_a_suffix(monkeypatch, request):
    Path("site/plug-1.dist-info").mkdir(parents=True)
    Path("site/plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    Path("site/plug-1.dist-info/entry_points.txt").write_text(
        "[flowcast_bench.readers]\nvc7 = plug_reader:read\n"
    )
    Path("site/plug_reader.py").write_text(
        "import numpy\nread = lambda path: numpy.fromfile(path).reshape(5, 6, 2)"
    )
    monkeypatch.syspath_prepend("site")
    find_plugin_readers.cache_clear()
    request.addfinalizer(find_plugin_readers.cache_clear)
    Path("run").mkdir()
    for index, snapshot in enumerate(FLOW):
        snapshot.tofile(f"run/B{index:05}.vc7")
    assert np.array_equal(read_test_dataset("run").values, FLOW)


def test_export_never_overwrites_its_input(cli):
    write_npy_per_snapshot()
    assert cli("data export f_0.npy f_1.npy f_2.npy")[0] == cli("data export f_*.npy f_2.npy")[0] == 2
    assert np.array_equal(np.load("f_2.npy"), FLOW[2])


def test_saved_card_reproduces_subsetting_options(cli):
    write_netcdf()
    Path("cards").mkdir()
    status, _, _ = cli(
        "data info a.nc --crop x=1:,y=:4 --downsample 2 --skip 3 --every 2 --variables V -k 2 -p 1"
        " --save-card cards/a.toml --preview a.png"
    )
    assert status == 0
    assert cli("data export cards/a.toml b.npy")[0] == 0
    assert np.array_equal(np.load("b.npy"), FLOW[3::2, :4:2, 1::2, 1:]) and Path("a.png").stat().st_size
    task = create_test_task("cards/a.toml")
    assert task.config.k == 2
    assert task.dataset.layout.dt == 1
    assert task.dataset.layout.coordinates[1].tolist() == X[1::2].tolist()
    assert read_test_dataset(FLOW[..., None], axes="tzyxc", crop="z=3").values.shape == (60, 6, 2, 1)
