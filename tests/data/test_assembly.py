"""Assembly of a data set in any format: column roles, axes, file order, and the advice in error messages."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from advice import read_with_suggested_options
from scipy.io import savemat
from synthetic import create_test_task, create_waves, read_test_dataset

import bench
from bench.data.config import create_config_from_files
from bench.data.description import describe_dataset
from bench.support.errors import InputError

FLOW = create_waves(12, 4, 5, np.float64)
U, V = np.moveaxis(FLOW, -1, 0)
Y, X = np.indices((4, 5)) / 2
DIMENSIONS = ("time", "y", "x")


def write_series(**columns):
    """Write a CSV file per snapshot of x, y, u, v and `columns`, and return their glob pattern."""
    columns = {"x": X, "y": Y, "u": U, "v": V} | columns
    values = np.stack(np.broadcast_arrays(*columns.values()), -1).reshape(12, 20, -1)
    for step, rows in enumerate(values):
        np.savetxt(f"s_{step}.csv", rows, delimiter=",", header=",".join(columns), comments="")
    return "s_*.csv"


def expand_to_grid(values):
    """Return `values`, one per snapshot, in a shape that broadcasts over the grid."""
    return np.reshape(values, (-1, 1, 1))


def test_column_uniform_in_first_and_last_snapshots_is_a_variable():
    dataset = read_test_dataset(write_series(T=300 + U * expand_to_grid([0, *[1] * 10, 0]), area=X + 1))
    assert (
        dataset.layout.variables == ("u", "v", "T") and dataset.roles["area"] == "the same in every snapshot"
    )


@pytest.mark.parametrize("name", ["area", "Residual", "isValid", "z"])
def test_variables_option_overrides_inferred_role(name):
    dataset = read_test_dataset(write_series(**{name: X + 1}), variables=f"u,{name}")
    assert np.array_equal(dataset.values[3], np.dstack([U[3], X + 1]))


@pytest.mark.parametrize(
    "names", ["Y1 Y2", "rho1 rho2", "T1 T2", "Y_0 Y_1", "Y:0 Y:1", "mode_1 mode_2", "a1 a2"]
)
def test_numbered_scalars_are_not_a_vector(names):
    data = xr.Dataset(dict(zip(names.split(), [(DIMENSIONS, U), (DIMENSIONS, V)], strict=True)))
    assert read_test_dataset(data).directions == ""


@pytest.mark.parametrize(
    "names", ["u1 u2", "U:0 U:1", "velocity_0 velocity_1", "mom1 mom2", "B1 B2", "D[0] D[1]"]
)
def test_numbered_components_are_a_vector(names):
    data = xr.Dataset(dict(zip(names.split(), [(DIMENSIONS, U), (DIMENSIONS, V)], strict=True)))
    assert read_test_dataset(data).directions == "xy"


@pytest.mark.parametrize(("name", "expected"), [("D", "xy"), ("species", "")])
def test_array_components_are_a_vector_unless_named_as_scalars(name, expected):
    data = xr.Dataset({name: ((*DIMENSIONS, "component"), FLOW), "area": (DIMENSIONS, 0 * U + X)})
    assert read_test_dataset(data).directions == expected


@pytest.mark.parametrize("names", ["Y1,Y2", "NOx,NOy"])
def test_trace_species_is_not_removed_as_round_off(names):
    values = (2 + create_waves(dtype=np.float64)) * [0.1, 1e-8]
    task = create_test_task(values, variables=names)
    assert task.ranked_mask.all() and np.array_equal(task.observed_values, values)


@pytest.mark.parametrize("name", ["vtkOriginalCellIds", "partition", "node_number"])
def test_index_column_that_changes_in_time_is_excluded(name):
    dataset = read_test_dataset(write_series(**{name: np.random.default_rng(0).integers(99, size=U.shape)}))
    assert dataset.layout.variables == ("u", "v") and "indices" in dataset.roles[name]


def test_connectivity_alone_is_not_forecast():
    np.savez("mesh.npz", triangles=np.random.default_rng(0).integers(99, size=(60, 3)))
    with pytest.raises(InputError, match="triangles"):
        read_with_suggested_options("mesh.npz")


def test_index_name_with_fractional_values_is_a_variable():
    assert read_test_dataset(write_series(refractive_index=U)).layout.variables[-1] == "refractive_index"


def test_unknown_variable_advice_suggests_the_vector():
    np.savez("flow.npz", id=U.astype(int), u=U, v=V)
    assert np.array_equal(read_with_suggested_options("flow.npz", axes="tyx", variables="w")[0].values, FLOW)


def test_unknown_code_column_is_rejected_and_both_suggested_options_work():
    pattern = write_series(phase=U > 0.5)
    with pytest.raises(InputError, match=r"'phase'.*--valid-flag 1.*--variables u,v,phase"):
        read_test_dataset(pattern)
    assert np.array_equal(np.isnan(read_test_dataset(pattern, valid_flag=1).values[..., 0]), U <= 0.5)
    assert np.array_equal(read_test_dataset(pattern, variables="u,v,phase").values[..., 2], U > 0.5)


def test_data_info_lists_role_of_every_excluded_column(cli):
    _, output, _ = cli(
        "data info", write_series(area=X + 1, Residual=abs(U), CHC=1, step=expand_to_grid(range(12)))
    )
    for role in ("x (the x coordinate", "area (the same", "Residual (a measure", "CHC (a flag", "step (time"):
        assert f"not forecast: {role}" in output


@pytest.mark.parametrize(
    "option",
    ["--axes tyx", "--valid-flag 1", "--missing-value 77", "--order F", "--threshold 0.5", "--noise-seed 3"],
)
def test_unused_option_is_rejected(option, cli):
    status, _, errors = cli("run --forecasters pod -k 1 -p 1 --dataset", write_series(), option)
    assert status == 2 and f"{option.split()[0]} has no effect" in errors


def test_card_format_1_keeps_component_order_and_allows_unused_options(cli):
    np.savez("flow.npz", v=V, u=U)
    card_text = "source = 'flow.npz'\naxes = 'tyx'\nvalid_flag = 1\n"
    Path("old.toml").write_text(f"format = 1\n{card_text}")
    Path("new.toml").write_text(f"format = 2\n{card_text}")
    assert read_test_dataset("old.toml").layout.variables == ("v", "u") and cli("data info old.toml")[0] == 0
    assert read_test_dataset("new.toml").layout.variables == ("u", "v") and cli("data info new.toml")[0] == 2


def test_description_locates_first_intermittently_missing_value():
    values = FLOW.copy()
    values[7, 2, 3, 1] = np.nan
    assert "v in snapshot 7 at y=2, x=3" in describe_dataset(read_test_dataset(values, variables="u,v"))[-1]


def test_header_with_too_few_names_is_rejected_and_suggested_option_works():
    np.savetxt(
        "f.csv", np.dstack([X, Y, U[0], V[0]]).reshape(20, 4), delimiter=",", header="x,y,u", comments=""
    )
    with pytest.raises(InputError, match="names 3 columns"):
        read_test_dataset("f.csv")
    assert np.array_equal(read_with_suggested_options("f.csv")[0].values, FLOW[:1])


def test_text_column_advice_keeps_flag_applied():
    rows = (
        f"{x},{y},{u},{v},{int(x > 0)},fine\n" for x, y, u, v in np.dstack([X, Y, U[0], V[0]]).reshape(20, 4)
    )
    Path("f.csv").write_text("x,y,u,v,isValid,remarks\n" + "".join(rows))
    np.testing.assert_allclose(
        read_with_suggested_options("f.csv")[0].values[0], np.where(X[..., None] > 0, FLOW[0], np.nan)
    )


def test_cell_bounds_are_excluded_and_variable_may_be_named_z():
    corners = (("y", "x", "corner"), np.ones((4, 5, 4)))
    assert read_test_dataset(xr.Dataset({"z": (DIMENSIONS, U), "vertices": corners})).layout.variables == (
        "z",
    )


@pytest.mark.parametrize("attributes", [{"valid_range": [-9.0, 9.0]}, {"valid_max": 9.0}, {}])
def test_netcdf_out_of_range_and_unwritten_values_are_missing(attributes):
    with netCDF4.Dataset("f.nc", "w") as file:
        for name, size in zip(DIMENSIONS, U.shape, strict=True):
            file.createDimension(name, size)
        u = file.createVariable("u", "f8", DIMENSIONS)
        u.setncatts(attributes)
        u[:, 1:] = U[:, 1:]
        if attributes:
            u[:, 0] = 99
    np.testing.assert_array_equal(read_test_dataset("f.nc").values[..., 0], np.where(Y == 0, np.nan, U))


def test_degree_coordinates_and_staggered_grids_are_not_cartesian():
    cartesian = xr.Dataset({"u": (DIMENSIONS, U), "v": (DIMENSIONS, V)}, {"x": X[0], "y": Y[:, 0]})
    degrees = cartesian.assign_coords(x=cartesian.x.assign_attrs(units="degrees_east"))
    staggered = xr.Dataset({"u": (("time", "yc", "xg"), U), "v": (("time", "yg", "xc"), V)})
    assert [read_test_dataset(data).cartesian for data in (cartesian, degrees, staggered)] == [
        True,
        False,
        False,
    ]


def test_axes_are_inferred_from_descending_meshgrid_and_dt():
    savemat("f.mat", {"u": U.transpose(2, 1, 0), "x": X.T, "y": -Y.T, "dt": 0.01})
    dataset = read_test_dataset("f.mat")
    assert np.array_equal(dataset.values[..., 0], U) and dataset.layout.dt == pytest.approx(0.01)
    assert np.array_equal(dataset.layout.coordinates[0], -Y[:, 0])


def test_time_gap_in_noleap_calendar_is_reported():
    days = xr.date_range("2000-02-20", periods=13, calendar="noleap", use_cftime=True).delete(5)
    with pytest.raises(bench.InputError, match="gap in time between snapshots 4 and 5"):
        read_test_dataset(xr.DataArray(U, {"time": days}, DIMENSIONS))


def test_file_order_prefers_stored_times_to_file_numbers():
    dataset = read_test_dataset(write_series(Time=expand_to_grid(3 - 0.25 * np.arange(12))))
    assert np.array_equal(dataset.values, FLOW[::-1]) and dataset.layout.dt == 0.25


def test_uneven_time_advice_skips_to_evenly_spaced_tail():
    dataset, options = read_with_suggested_options(
        write_series(Time=expand_to_grid([0, 0.1, 0.3, *range(1, 10)]))
    )
    assert options == {"skip": "3"} and np.array_equal(dataset.values, FLOW[3:])


def test_explicit_file_list_keeps_its_order():
    np.save("re100.npy", FLOW)
    np.save("re60.npy", 2 * FLOW)
    assert np.array_equal(
        read_test_dataset(create_config_from_files(["re100.npy", "re60.npy"]), axes="tyxc").values[:12], FLOW
    )
    assert np.array_equal(read_test_dataset("re*.npy", axes="tyxc").values[12:], FLOW)


def test_mixed_directory_advice_selects_snapshot_series():
    write_series()
    Path("forces.csv").write_text("time,lift\n0,1.5\n1,2.5\n")
    assert np.array_equal(read_with_suggested_options(".")[0].values, FLOW)


def test_missing_value_advice_masks_marker_values():
    assert (
        np.isnan(read_with_suggested_options(np.where(FLOW > 2, -1e34, FLOW))[0].values).sum()
        == (FLOW > 2).sum()
        > 0
    )


TECPLOT_CONNECTIVITY = "1 2 5 4\n2 3 6 5\n"
TECPLOT_NODES = "0 1 2 0 1 2\n3*0 3*1\n"


def read_tecplot(text, **options):
    Path("f.dat").write_text('TITLE = "a"\nVARIABLES = "x" "y" "p"\n' + text)
    return read_test_dataset("f.dat", **options)


def test_tecplot_zones_share_nodes_and_have_cell_centred_values():
    zone = "ZONE N=6, E=2, DATAPACKING=BLOCK, ZONETYPE=FEQUADRILATERAL, VARLOCATION=([3]=CELLCENTERED)"
    dataset = read_tecplot(
        f"{zone}, SOLUTIONTIME=1\n{TECPLOT_NODES}1.5D0 2.5\n{TECPLOT_CONNECTIVITY}"
        f"{zone}, SOLUTIONTIME=1.5, VARSHARELIST=([1-2]=1), CONNECTIVITYSHAREZONE=1\n3.5 4.5\n"
    )
    assert dataset.values[..., 0].tolist() == [[1.5, 2.5], [3.5, 4.5]] and dataset.layout.dt == 0.5
    assert dataset.layout.coordinates[0].tolist() == [0.5, 1.5]


def test_tecplot_adjacent_zones_form_one_snapshot():
    zones = (
        "ZONE I=2, J=2, F=POINT\n"
        + "".join(f"{x} {y} {x + y / 2}\n" for y in (0, 1) for x in (x_start, x_start + 1))
        for x_start in (0, 1)
    )
    assert read_tecplot("".join(zones)).values[..., 0].tolist() == [[[0, 1, 2], [0.5, 1.5, 2.5]]]


def format_zone(settings, value, x_start=0):
    """Return an ordered 2×2 zone with `settings`, whose p is `value`."""
    rows = "".join(f"{x_start + x} {y} {value}\n" for y in (0, 1) for x in (0, 1))
    return f"ZONE I=2, J=2, F=POINT, {settings}\n{rows}"


@pytest.mark.parametrize(
    ("static_zone", "strand"), [(format_zone("STRANDID=0, SOLUTIONTIME=0", 9, 5), 1), ("", 0)]
)
def test_tecplot_transient_zones_are_snapshots_at_fortran_times(static_zone, strand):
    zones = (format_zone(f"STRANDID={strand}, SOLUTIONTIME={step}.0D-03", step + 0.5) for step in range(3))
    dataset = read_tecplot(static_zone + "".join(zones))
    assert np.array_equal(dataset.values[..., 0], expand_to_grid([0.5, 1.5, 2.5]) + np.zeros((2, 2)))
    assert dataset.layout.dt == 0.001 and ("zone 1" in dataset.roles) == bool(static_zone)


def test_eilmer_blocks_are_joined_at_their_cell_centres():
    for step in range(3):
        blocks = (
            f"ZONE I=3 J=2 K=1 DATAPACKING=BLOCK\n SOLUTIONTIME={step / 4:e}\n"
            ' VARLOCATION=([4, 5, 6]=CELLCENTERED) T="b"\n'
            f"# cell-vertex pos.x\n{f' {x} {x + 1} {x + 2}\n' * 2}# pos.y\n 0 0 0\n 1 1 1\n# pos.z\n 0 0 0\n 0 0 0\n"
            f"# vel.x\n {step + x + 0.5} {step + x + 1.5}\n# vel.y\n {step / 8} {step / 8}\n"
            for x in (0, 2)
        )
        header = 'TITLE="Job=duct"\nVARIABLES= "X", "Y", "Z", "vel.x", "vel.y"\n'
        Path(f"duct-{step:04}.tec").write_text(header + "".join(blocks))
    dataset = read_test_dataset("duct-*.tec")
    assert np.array_equal(dataset.values[..., 0], np.add.outer(range(3), dataset.layout.coordinates[0]))
    assert dataset.values.shape == (3, 4, 2) and dataset.layout.dt == 0.25 and dataset.directions == "xy"


def test_gems_cell_values_without_coordinates_are_snapshots():
    for step in range(3):
        Path(f"gems_{step}.dat").write_text(
            f'TITLE ="GEMS DATA"\nVARIABLES ="P"\n"CH4_mc"\nZONE T="zone 1"\n STRANDID=0, SOLUTIONTIME={step / 4}\n'
            " Nodes=6, Elements=2, ZONETYPE=FEQuadrilateral\n DATAPACKING=BLOCK\n VARLOCATION=([1-2]=CELLCENTERED)\n"
            f" DT=(SINGLE SINGLE )\n{step}.5 {step}.25\n{step}e-9 0\n{TECPLOT_CONNECTIVITY}"
        )
    dataset = read_test_dataset("gems_*.dat")
    assert dataset.values[2].tolist() == [[2.5, 2e-9], [2.25, 0]] and dataset.layout.dt == 0.25


def test_tecplot_repeated_time_is_reported():
    with pytest.raises(InputError, match="Repeated times: 2"):
        read_tecplot("".join(format_zone(f"SOLUTIONTIME={time}", time + 0.5) for time in (1, 2, 2, 3)))


def test_tecplot_cell_centred_zone_without_sizes_is_rejected():
    with pytest.raises(InputError, match=r"zone 1 .* no I, J or K"):
        read_tecplot("ZONE VARLOCATION=([3]=CELLCENTERED)\n0 1 2\n0 0 0\n1.5 2.5\n")


def test_vtk_multiblock_excludes_boundary_patches_and_ghost_cells():
    pyvista = pytest.importorskip("pyvista")
    blocks = [pyvista.Plane(i_resolution=2, j_resolution=2)]
    for x_start in (0, 2):
        block = pyvista.ImageData(dimensions=(4, 2, 2), origin=(x_start, 0, 0))
        block.cell_data["p"] = x_start + np.arange(3) + 0.5
        block.cell_data["vtkGhostType"] = np.array([0, 0, x_start == 0], np.uint8)
        blocks.append(block)
    pyvista.MultiBlock(blocks).save("case.vtm")
    assert read_test_dataset("case.vtm").values.ravel().tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
