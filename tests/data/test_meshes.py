"""Mesh formats are read with their own names, times and precision, and a damaged file is refused by name."""

import multiprocessing
import os
import re
from pathlib import Path

import mesh_writers as writers
import numpy as np
import pytest
from mesh_writers import FLOW, MESH_WRITERS, X, Y
from synthetic import read_test_dataset

from bench.data.config import DatasetConfig
from bench.data.readers.formats import read_file
from bench.data.readers.meshes import process
from bench.support.errors import InputError

UNTIMED_WRITERS = (writers.write_xcompact3d, writers.write_fluent_legacy, writers.write_fluent_cff)
ROUNDING_WRITERS = (writers.write_ensight, writers.write_ensight_ascii, writers.write_legacy_ascii)


@pytest.mark.parametrize("write", MESH_WRITERS)
def test_mesh_format_keeps_values_coordinates_and_times(write, capfd):
    dataset = read_test_dataset(write())
    np.testing.assert_allclose(dataset.values, FLOW, rtol=1e-7 if write in ROUNDING_WRITERS else 0)
    assert dataset.axes == "yx" and dataset.layout.dt == (1 if write in UNTIMED_WRITERS else 0.25)
    np.testing.assert_allclose(np.concatenate(dataset.layout.coordinates), np.r_[Y, X])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("write", MESH_WRITERS)
def test_truncated_mesh_file_gives_the_flow_or_input_error(write):
    source = write()
    expected = read_test_dataset(source).values
    path = max(
        filter(Path.is_file, Path().rglob("*")),
        key=lambda path: ("3" in path.stem + path.suffix, path.stat().st_size),
    )
    content = path.read_bytes()
    for size in [len(content) - 3, *np.random.default_rng(0).integers(len(content), size=2)]:
        path.write_bytes(content[:size])
        try:
            assert np.array_equal(read_test_dataset(source).values, expected)
        except InputError:
            continue


def test_ensight_text_file_cut_between_lines_is_refused():
    source = writers.write_ensight_ascii()
    Path("a.q2").write_text("".join(Path("a.q2").read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match=r"a\.q2 has fewer values"):
        read_test_dataset(source)


def test_ensight_variable_with_fewer_times_is_refused():
    path = Path(writers.write_ensight())
    time_set = "time set: 2\nnumber of steps: 2\nfilename numbers: 0 2\ntime values: 0.25 0.75\n"
    path.write_text(path.read_text().replace("1 q", "2 q") + time_set)
    with pytest.raises(InputError, match="time sets, of 2 and 4"):
        read_test_dataset(path)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (writers.write_pvtu, "a2_2.vtu"),
        (writers.write_multiblock, "a1/a1_1.vti"),
        (writers.write_legacy, "a1.vtk"),
        (writers.write_xdmf, "a.h5"),
        (writers.write_xcompact3d, "q-2.bin"),
        (writers.write_nek5000_big_endian_parts, "a1.f00003"),
    ],
)
def test_absent_piece_is_named(write, name):
    source = write()
    Path(name).unlink()
    with pytest.raises(InputError, match=re.escape(name)):
        read_test_dataset(source)


@pytest.mark.parametrize("kind", ["pvd", "series", "xdmf", "exodus"])
def test_repeated_time_is_named(kind):
    writers.write_legacy()
    write = getattr(writers, f"write_{kind}")
    names = [[f"a{step}.vtk" for step in range(4)]] if kind in ("pvd", "series") else []
    with pytest.raises(InputError, match=r"time 7\b.* is repeated"):
        read_test_dataset(write(*names, times=[6, 7, 7, 8]))


@pytest.mark.parametrize("step", [1, 3])
def test_xdmf_variable_absent_at_one_time_is_not_filled_in(step):
    source = writers.write_xdmf(lambda index: "p" if index == step else "pq")
    with pytest.raises(InputError, match=f"at time {writers.T[step]:g} has p, not p, q"):
        read_test_dataset(source)
    assert np.array_equal(read_test_dataset(source, variables="p").values, FLOW[..., :1])


def test_xdmf_join_declared_without_component_axis_is_a_vector():
    path = Path(writers.write_xdmf())
    pattern = r'<Attribute Name="p">(.*?)</Attribute><Attribute Name="q">(.*?)</Attribute>'
    joined = (
        r'<Attribute Name="U" AttributeType="Vector">'
        r'<DataItem ItemType="Function" Dimensions="20" Function="JOIN($0, $1, 0*$1)">\1\2</DataItem></Attribute>'
    )
    path.write_text(re.sub(pattern, joined, path.read_text()))
    assert np.array_equal(read_test_dataset(path, variables="U_x,U_y").values, FLOW)


def test_cgns_times_without_solution_pointers_are_refused():
    with pytest.raises(InputError, match="FlowSolutionPointers"):
        read_test_dataset(writers.write_cgns(has_pointers=False))


def test_exodus_displacement_keeps_its_names_and_does_not_move_the_mesh():
    Path(writers.write_exodus(arrays={"disp_x": FLOW[..., 0], "disp_y": FLOW[..., 1]})).rename("a.nc")
    dataset = read_test_dataset("a.nc")
    assert dataset.layout.variables == ("disp_x", "disp_y") and np.array_equal(dataset.values, FLOW)


@pytest.mark.parametrize("write", [writers.write_pvtu, writers.write_nek5000])
def test_shared_point_has_the_area_of_its_cells_in_all_pieces(write):
    contents = read_file(Path(write()), DatasetConfig())[0.25]()
    x, y = contents.points[:, :2].T
    expected = 0.125 * np.where(np.isin(x, X[[0, -1]]), 0.5, 1) * np.where(np.isin(y, Y[[0, -1]]), 0.5, 1)
    np.testing.assert_allclose(contents.cell_sizes(), expected)


def test_nek5000_three_dimensional_velocity_has_its_components_in_order():
    coordinates = np.indices((2, 3, 4), float)[::-1]
    header = f"#std 8  4  3  2 {1:10} {1:10}  0.5000000000000E+00 {1:9} {0:6} {1:6} XU"
    arrays = (np.float32(6.54321), np.int32(1), coordinates, 0.1 * coordinates, np.zeros(12, "f4"))
    Path("a0.f00001").write_bytes(header.ljust(132).encode() + b"".join(array.tobytes() for array in arrays))
    assert np.array_equal(read_test_dataset("a0.f00001").values[0], np.moveaxis(0.1 * coordinates, 0, -1))


def test_rewritten_file_is_read_again():
    for step in range(2):
        writers.create_mesh(step).save("a.vti")
        assert np.array_equal(read_test_dataset("a.vti").values[0], FLOW[step])


def test_crash_and_stall_of_the_child_are_input_errors(monkeypatch):
    monkeypatch.setattr(process, "STALL_TIMEOUT_SECONDS", 0.1)
    child = process._get_process(os.getpid())
    pid = child.call("os:getpid")
    assert child.call("os:getpid") == pid != os.getpid()
    with pytest.raises(InputError, match="no progress"):
        child.call("builtins:exec", "while True: pass", {})
    monkeypatch.undo()
    with pytest.raises(InputError, match="crashed"):
        child.call("os:abort")


def test_mesh_is_read_in_a_daemon_process_without_importing_pyvista():
    writers.create_mesh(0).save("a.vti")
    script = (
        "import sys, pathlib; from bench.data.readers.formats import read_file, DatasetConfig;"
        "assert read_file(pathlib.Path('a.vti'), DatasetConfig()).fields and 'pyvista' not in sys.modules"
    )
    worker = multiprocessing.get_context("spawn").Process(target=exec, args=(script, {}), daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
