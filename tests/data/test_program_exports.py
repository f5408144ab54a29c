"""Reading the output of PIV programs and solvers, mocked from their source code or from public files."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from advice import read_with_suggested_options
from scipy.io import savemat
from synthetic import create_waves, read_test_dataset

from bench.support.errors import InputError

FLOW = create_waves(6, 4, 5, np.float64).round(5)
T, Y, X = 0.25 * np.arange(6), 0.5 * np.arange(4), 1 + 0.2 * np.arange(5)
J, I = np.indices((4, 5))  # noqa: E741
INVALID_MASK = np.random.default_rng(0).random(FLOW.shape[:-1]) < 0.15
MASKED_FLOW = np.where(INVALID_MASK[..., None], np.nan, FLOW)


def write_tables(name_template, header, create_columns, separator=" ", footer=""):
    """Write one table per snapshot, and return their directory. NOW in `header` is replaced by the time.

    `create_columns` maps a snapshot's x, y, u, v and mask of invalid vectors to the table's columns.
    """
    Path("out").mkdir()
    for step, time in enumerate(T):
        arrays = np.broadcast_arrays(
            *create_columns(X[I], Y[J], *np.moveaxis(FLOW[step], -1, 0), INVALID_MASK[step])
        )
        rows = [
            separator.join(f"{value:.7g}" for value in row) for row in np.stack(arrays, -1).reshape(20, -1)
        ]
        text = "\n".join([header.replace("NOW", f"{time:e}"), *rows, footer])
        Path("out", name_template.format(step=step + 1, time=time)).write_text(text)
    return "out"


def assert_values_match(dataset, expected, dt=None):
    np.testing.assert_allclose(dataset.values, expected, atol=1e-6)
    assert dt is None or dataset.layout.dt == pytest.approx(dt)


def assert_coordinates_match(dataset):
    np.testing.assert_allclose(np.concatenate(dataset.layout.coordinates), np.r_[Y, X], atol=1e-6)


# Each value holds the expected flow, followed by the arguments of `write_tables`.
PROGRAM_TABLES = {
    "PIVlab stereo": (
        MASKED_FLOW, "PIVlab_{step:04}.txt",
        "PIVlab, ASCII chart output - 14-Mar-2017\n"
        "x [m],y [m],u [m/s],v [m/s],Vector type [-],correlation coefficient [-]",
        lambda x, y, u, v, invalid: (x, y, u, v, 1 + invalid, abs(u) / 3), ",",
    ),
    "PIVlab Tecplot": (
        MASKED_FLOW, "PIVlab_{step:04}.dat",
        '# x [m] y [m] u [m/s] v [m/s] isNaN?\nTITLE = "PIVlab frame: 1"\nVARIABLES = "x", "y", "u", "v", "isNaN"\n'
        'ZONE I=5, J=4, K=1, F=POINT, T="1"',
        lambda x, y, u, v, invalid: (x, y, u * ~invalid, v * ~invalid, invalid),
    ),
    "DaVis 10": (
        MASKED_FLOW, "B{step:05}.txt", '#DaVis 10.x 2C vector field 4 4 5 "x [mm]";"y [mm]";"Vx [m/s]";"Vy [m/s]"',
        lambda x, y, u, v, invalid: (x, y, u * ~invalid, v * ~invalid), ";",
    ),
    "DaVis Tecplot": (
        MASKED_FLOW, "B{step:04}.dat",
        'TITLE = "B0001"\nVARIABLES = "x [mm]", "y [mm]", "Velocity u [m/s]", "Velocity v [m/s]", "isValid"\n'
        'ZONE T="Frame 0", I=5, J=4, F=POINT\nSTRANDID=1, SOLUTIONTIME=NOW',
        lambda x, y, u, v, invalid: (x, y, u * ~invalid, v * ~invalid, ~invalid),
    ),
    "Dantec": (
        MASKED_FLOW, "img.3b4olxqo.{step:06}.csv",
        ">>*HEADER*<<\nFileID:DSExport.CSV\nVersion:2\nGridSize:{Width=5, Height=4}\nTimeStamp:NOW\n>>*DATA*<<\n"
        "x,y,x (mm)[mm],y (mm)[mm],U[m/s],V[m/s],Status",
        lambda x, y, u, v, invalid: (I, J, x, y, u, v, 16 * invalid), ",",
    ),
    "PIVview": (
        MASKED_FLOW, "E{step:03}.dat",
        "# var 8: 'flag' - status flag: 0=Disabled, 2=Outlier, 3=ValidData\nTITLE = \"PIV Velocity Data\"\n"
        'VARIABLES = "x", "y", "z", "u", "v", "flag", "count", "valid"\nZONE I=5, J=4, K=1, F=POINT, T="E"',
        lambda x, y, u, v, invalid: (x, y, 0, u, v, 3 - invalid, 8, 1),
    ),
    "Fluent": (
        FLOW, "wake-{step:04}", "cellnumber,    x-coordinate,    y-coordinate,      y-velocity,      x-velocity",
        lambda x, y, u, v, invalid: (1 + I + 5 * J, x, y, v, u), ", ",
    ),
    "SU2": (
        FLOW, "restart_flow_{step:05}.dat", '"PointID"\t"x"\t"y"\t"Momentum_x"\t"Momentum_y"',
        lambda x, y, u, v, invalid: (I + 5 * J, x, y, u, v), "\t", "EXT_ITER= 12\nAOA= 1.25\n",
    ),
    "STAR-CCM+": (
        FLOW, "XYZ_Internal_Table_table_{time:e}.csv",
        '"Velocity[i] (m/s)","Velocity[j] (m/s)","Position[X] (m)","Position[Y] (m)","X (m)","Y (m)","Z (m)"',
        lambda x, y, u, v, invalid: (u, v, x, y, x, y, 0), ",",
    ),
    "Basilisk": (FLOW, "field-{time:g}", "# 1:x 2:y 3:u.x 4:u.y", lambda x, y, u, v, invalid: (x, y, u, v)),
    "Athena++": (
        FLOW, "kh.block0.out2.{step:05}.tab",
        "# Athena++ data at time=NOW  cycle=175  variables=prim \n# i       x1v      j       x2v     vel1     vel2",
        lambda x, y, u, v, invalid: (I + 2, x, J + 2, y, u, v),
    ),
}  # fmt: skip


@pytest.mark.parametrize("program", PROGRAM_TABLES)
def test_program_table_export_is_read(program):
    expected, name_template, header, *arguments = PROGRAM_TABLES[program]
    dataset, options = read_with_suggested_options(write_tables(name_template, header, *arguments))
    has_times = "NOW" in header or "{time" in name_template
    assert_values_match(dataset, expected, 0.25 if has_times else 1)
    assert_coordinates_match(dataset)
    assert dataset.directions == "xy" and bool(options) == (program in ("Dantec", "PIVview"))


def test_tsi_insight_stereo_export_excludes_residual():
    header = (
        'TITLE="04BA" VARIABLES="X mm", "Y mm", "Z mm", "U m/s", "V m/s", "W m/s", "CHC", "Residual pixels",'
        ' ZONE T="3D Velocity" I=5, J=4, K=1, F=POINT'
    )

    def create_columns(x, y, u, v, invalid):
        velocity = [np.where(invalid, 9.99e9, component) for component in (u, v, u + v)]
        return x, y, 0, *velocity, 1 - 2 * invalid, abs(v)

    dataset = read_test_dataset(write_tables("Ely{step:05}.v3d", header, create_columns, ", "))
    assert_values_match(dataset, np.concatenate([MASKED_FLOW, MASKED_FLOW.sum(-1, keepdims=True)], -1))
    assert dataset.roles["Residual"] == "a measure of quality"


def test_comsol_spreadsheet_with_column_per_time_is_read():
    names = "".join(f"{name} (m/s) @ t={time:g}    " for time in T for name in "uv")
    rows = np.column_stack([X[I].ravel(), Y[J].ravel(), FLOW.transpose(1, 2, 0, 3).reshape(20, -1)])
    np.savetxt(
        "wake.txt", rows, header=f"Model:  wake.mph\nDimension:  2\nx     y     {names}", comments="% "
    )
    assert_values_match(read_test_dataset("wake.txt"), FLOW, 0.25)


def test_su2_binary_restart_files_are_read():
    names = b"".join(name.ljust(33, b"\0") for name in (b"x", b"y", b"Momentum_x", b"Momentum_y"))
    for step, snapshot in enumerate(FLOW):
        rows = np.dstack([X[I], Y[J], snapshot]).astype("<f8")
        Path(f"restart_{step:05}.dat").write_bytes(
            struct.pack("<5i", 535532, 4, 20, 0, 0) + names + rows.tobytes()
        )
    assert_values_match(read_test_dataset("restart_*.dat"), FLOW)
    path = Path("restart_00005.dat")
    data = path.read_bytes()
    for length in np.random.default_rng(0).integers(len(data), size=8):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=path.name):
            read_test_dataset("restart_*.dat")


def to_cell_array(arrays):
    column = np.empty((len(arrays), 1), object)
    column[:, 0] = list(arrays)
    return column


def test_pivlab_cell_arrays_give_original_vectors():
    variables = {"x": [X[I]] * 6, "y": [Y[J]] * 6, "u_original": FLOW[..., 0], "v_original": FLOW[..., 1]}
    variables |= {
        "typevector_original": 1 - INVALID_MASK,
        "u_filtered": 2 * FLOW[..., 0],
        "vorticity": FLOW[..., 1] ** 2,
    }
    savemat(
        "PIVlab.mat",
        {name: to_cell_array(arrays) for name, arrays in variables.items()} | {"units": "[m]", "calxy": 2.0},
    )
    assert_values_match(read_test_dataset("PIVlab.mat"), MASKED_FLOW)


def test_matlab_struct_array_is_read_as_time_series():
    frames = np.zeros(6, [(name, object) for name in ("x", "y", "vx", "vy", "t")])
    for step in range(6):
        frames[step] = (X[I], Y[J], *np.moveaxis(FLOW[step], -1, 0), T[step])
    savemat("frames.mat", {"frames": frames})
    assert_values_match(read_test_dataset("frames.mat"), FLOW, 0.25)


def test_dedalus_sets_with_unlabelled_component_axis_form_one_trajectory():
    for number, rows in enumerate(np.split(np.arange(6), 2), 1):
        with h5py.File(f"snapshots_s{number}.h5", "w") as file:
            task = file.create_dataset("tasks/velocity", data=FLOW[rows].transpose(0, 3, 2, 1))
            scales = [
                (0, "t", "sim_time", T[rows]),
                (0, "t", "iteration", rows),
                (2, "x", "x_hash_1", X),
                (3, "y", "y_hash_2", Y),
            ]
            for axis, label, name, values in scales:
                file.create_dataset(f"scales/{name}", data=values).make_scale(name)
                task.dims[axis].attach_scale(file["scales"][name])
                task.dims[axis].label = label
    dataset = read_test_dataset("snapshots_s*.h5")
    assert_values_match(dataset, FLOW, 0.25)
    assert_coordinates_match(dataset)
    assert dataset.run_starts == (0,)


def test_roms_staggered_variables_are_resolved_by_suggested_option():
    data = xr.Dataset(
        {
            "zeta": (("ocean_time", "eta_rho", "xi_rho"), FLOW[..., 0]),
            "ubar": (("ocean_time", "eta_u", "xi_u"), FLOW[..., 1:, 1]),
            "vbar": (("ocean_time", "eta_v", "xi_v"), FLOW[:, 1:, :, 1]),
            "mask_rho": (("eta_rho", "xi_rho"), np.ones((4, 5))),
        },
        {
            "ocean_time": (
                "ocean_time",
                T,
                {"units": "seconds since 0001-01-01 00:00:00", "calendar": "360_day"},
            )
        },
    )
    data.to_netcdf("ocean_his.nc")
    dataset, options = read_with_suggested_options("ocean_his.nc")
    assert options == {"variables": "zeta"}
    assert_values_match(dataset, FLOW[..., :1], 0.25)


def test_wrf_files_without_suffix_take_times_from_xtime():
    Path("out").mkdir()
    for step in range(6):
        dims = ("Time", "south_north", "west_east")
        fields = {
            "U10": (dims, FLOW[[step], ..., 0]),
            "V10": (dims, FLOW[[step], ..., 1]),
            "HGT": (dims, 0.3 * I[None]),
        }
        coordinates = {
            "XTIME": ("Time", [60.0 * step], {"units": "minutes since 2018-07-14 00:00:00"}),
            "XLAT": (dims, Y[J][None], {"units": "degree_north"}),
            "XLONG": (dims, X[I][None], {"units": "degree_east"}),
        }
        xr.Dataset(fields, coordinates).to_netcdf(
            f"out/wrfout_d01_2018-07-14_{step:02}_00_00", engine="netcdf4"
        )
    dataset = read_test_dataset("out")
    assert_values_match(dataset, FLOW, 60)
    assert not dataset.cartesian and dataset.roles["HGT"] == "the same in every snapshot"


def test_dolfinx_xdmf_with_series_per_function_is_read():
    pytest.importorskip("pyvista")
    connectivity = (I + 5 * J)[:-1, :-1].reshape(-1, 1) + np.array([0, 1, 6, 5])
    with h5py.File("flow.h5", "w") as file:
        file.update({"topology": connectivity, "geometry": np.dstack([X[I], Y[J]]).reshape(20, 2)})
        for step, snapshot in enumerate(FLOW):
            file.update(
                {f"p/{step}": snapshot[..., 0].reshape(20, 1), f"q/{step}": snapshot[..., 1].reshape(20, 1)}
            )

    def format_item(name, shape, number_type="Float"):
        attributes = f'Dimensions="{shape}" NumberType="{number_type}" Precision="8" Format="HDF"'
        return f"<DataItem {attributes}>flow.h5:/{name}</DataItem>"

    mesh = "xpointer(/Xdmf/Domain/Grid[@GridType='Uniform'][1]/*[self::Topology or self::Geometry])"
    series = ""
    for name in "pq":
        snapshots = "".join(
            f'<Grid Name="{name}" GridType="Uniform"><xi:include xpointer="{mesh}"/><Time Value="{time}"/>'
            f'<Attribute Name="{name}" AttributeType="Scalar" Center="Node">'
            f"{format_item(f'{name}/{step}', '20 1')}</Attribute></Grid>"
            for step, time in enumerate(T)
        )
        series += f'<Grid Name="{name}" GridType="Collection" CollectionType="Temporal">{snapshots}</Grid>'
    topology = format_item("topology", "12 4", "Int")
    geometry = format_item("geometry", "20 2")
    Path("flow.xdmf").write_text(
        '<Xdmf Version="3.0" xmlns:xi="http://www.w3.org/2001/XInclude"><Domain><Grid Name="mesh" GridType="Uniform">'
        f'<Topology TopologyType="Quadrilateral" NumberOfElements="12">{topology}</Topology>'
        f'<Geometry GeometryType="XY">{geometry}</Geometry></Grid>{series}</Domain></Xdmf>'
    )
    assert_values_match(read_test_dataset("flow.xdmf"), FLOW, 0.25)


def write_foam_file(path, class_name, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = f"FoamFile {{ version 2.0; format ascii; class {class_name}; object {path.name}; }}"
    path.write_text(f"{header}\n{body}\n")


def write_foam_cube(root, x_offset, pressures):
    """Write an OpenFOAM case in `root`: one unit cell at `x_offset`, with a time directory for each of `pressures`."""
    corners = " ".join(f"({x_offset + x} {y} {z})" for z in (0, 1) for y in (0, 1) for x in (0, 1))
    mesh = root / "constant/polyMesh"
    write_foam_file(mesh / "points", "vectorField", f"8({corners})")
    write_foam_file(
        mesh / "faces", "faceList", "6(4(0 2 3 1) 4(4 5 7 6) 4(0 1 5 4) 4(2 6 7 3) 4(0 4 6 2) 4(1 3 7 5))"
    )
    write_foam_file(mesh / "owner", "labelList", "6(0 0 0 0 0 0)")
    write_foam_file(mesh / "neighbour", "labelList", "0()")
    write_foam_file(mesh / "boundary", "polyBoundaryMesh", "1(walls { type wall; nFaces 6; startFace 0; })")
    for time, pressure in zip(T, pressures, strict=False):
        field = f"dimensions [0 2 -2 0 0 0 0]; internalField uniform {pressure};"
        field += " boundaryField { walls { type zeroGradient; } }"
        write_foam_file(root / f"{time:g}/p", "volScalarField", field)


def test_openfoam_decomposed_case_without_system_directory_is_read(capfd):
    pytest.importorskip("pyvista")
    write_foam_cube(Path("case"), 0, [0])
    for part in range(2):
        write_foam_cube(Path(f"case/processor{part}"), part, FLOW[:, 0, part, 0])
    assert_values_match(read_test_dataset("case"), FLOW[:, 0, :2, :1], 0.25)
    assert capfd.readouterr().err == ""
