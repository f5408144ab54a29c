"""Reading tables with a row per time: probes, forces, loggers and modal amplitudes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from advice import read_with_suggested_options
from synthetic import read_test_dataset

import bench
from bench.support.errors import InputError

TIMES = 0.25 * np.arange(1, 21)
SIGNALS = np.sin(0.7 * np.arange(20)[:, None] + np.arange(12)).round(5)


def write_series(header, column_count, *leading_columns, separator=",", name="series.csv"):
    """Write `header`, and rows of `leading_columns` and then `column_count` signals. Return the file's `name`."""
    rows = [
        separator.join(map(str, row)) for row in zip(*leading_columns, *SIGNALS.T[:column_count], strict=True)
    ]
    Path(name).write_text("\n".join([header, *rows, ""]).lstrip(" "))
    return name


def assert_series_matches(dataset, variables, expected, dt=0.25):
    assert dataset.layout.variables == tuple(variables.split())
    np.testing.assert_allclose(dataset.values, expected, atol=1e-12)
    assert dataset.layout.dt == pytest.approx(dt) and not dataset.unused_options


@pytest.mark.parametrize("axes", [None, "tn"])
@pytest.mark.parametrize(
    ("header", "variables", "shape"),
    [
        ("time,p1,p2,p3,p4", "p", (4, 1)),
        ("Time [s],T(1) [K],T(2) [K],T(3) [K],T(4) [K]", "T", (4, 1)),
        ("t,u_1,v_1,u_2,v_2", "u v", (2, 2)),
        ("time,-0.5,0,0.5,1", "data", (4, 1)),
        ("time,Cd,Cl,Cm,Cs", "Cd Cl Cm Cs", (1, 4)),
        ("time,ch1 [Pa],ch2 [K],ch3 [V],ch4 [V]", "ch1 ch2 ch3 ch4", (1, 4)),
        ("time,ch1,ch2,ch3,ch4\ns,Pa,K,Pa,K", "ch1 ch2 ch3 ch4", (1, 4)),
    ],
)
def test_columns_are_points_only_if_they_hold_one_quantity(header, variables, shape, axes):
    dataset = read_test_dataset(write_series(header, 4, TIMES), axes=axes)
    assert_series_matches(dataset, variables, SIGNALS[:, :4].reshape(20, *shape))


@pytest.mark.parametrize(
    ("header", "leading_columns", "variable", "dt"),
    [
        ("", [], "data", None),
        ("", [TIMES], "data", 0.25),
        ("", [range(20), TIMES], "data", 0.25),
        ("a1,a2,a3", [], "a", None),
        ("Zeit,a1,a2,a3", [TIMES], "a", 0.25),
        (",0,1,2", [range(20)], "data", 1),
    ],
)
def test_series_without_named_time_is_read_with_suggested_axes(header, leading_columns, variable, dt):
    dataset, options = read_with_suggested_options(write_series(header, 3, *leading_columns))
    assert options == {"axes": "tn"}
    assert_series_matches(dataset, variable, SIGNALS[:, :3, None], dt)


def test_snapshot_matrix_is_read_with_axes_nt():
    np.savetxt("matrix.txt", SIGNALS.T)
    assert_series_matches(read_test_dataset("matrix.txt", axes="nt"), "data", SIGNALS[..., None], None)


@pytest.mark.parametrize(("variables", "columns"), [("p1,p3", [0, 2]), ("1,3", [0, 2]), ("p", [0, 1, 2])])
def test_variables_option_chooses_probe_columns(variables, columns):
    dataset = read_test_dataset(write_series("time,p1,p2,p3,T", 4, TIMES), variables=variables)
    assert_series_matches(dataset, "p", SIGNALS[:, columns, None])


def test_series_column_can_be_known_input():
    dataset = read_test_dataset(write_series("time,p1,p2,pitch", 3, TIMES), inputs="pitch")
    assert_series_matches(dataset, "p", SIGNALS[:, :2, None])
    np.testing.assert_allclose(dataset.inputs, SIGNALS[:, 2:3])


def test_state_named_like_coordinates_is_read_as_variables():
    assert_series_matches(read_test_dataset(write_series("t,x,y,z", 3, TIMES)), "x y z", SIGNALS[:, None, :3])


def test_series_with_gap_or_ambiguous_empty_row_is_refused():
    with pytest.raises(InputError, match="a gap"):
        read_test_dataset(write_series("", 3, TIMES + (TIMES > 3)), axes="tn")
    Path("series.csv").write_text("a1,a2\n0.5,0.1\n,\n0.2,0.7\n")
    with pytest.raises(InputError, match="empty rows"):
        read_test_dataset("series.csv", axes="tn")


def test_openfast_output_keeps_channels_and_units():
    header = "\nPredictions were generated on 03-Mar-2026 at 10:15:00 using OpenFAST\n\n"
    header += "Time\tRotSpeed\tGenPwr\n(s)\t(rpm)\t(kW)"
    dataset = read_test_dataset(write_series(header, 2, TIMES, separator="\t", name="turbine.out"))
    assert_series_matches(dataset, "RotSpeed GenPwr", SIGNALS[:, None, :2])
    assert dataset.attributes["GenPwr"]["units"] == "kW"


def test_campbell_logger_table_excludes_record_number():
    header = (
        '"TOA5","mast","CR1000","1","Std.32","CPU:a.CR1","7","Fast"\n"TIMESTAMP","RECORD","T(1)","T(2)"\n'
    )
    header += '"TS","RN","Deg C","Deg C"\n"","","Avg","Avg"'
    stamps = [
        f'"2026-03-01 00:00:{time:02g}"' if time % 1 == 0 else f'"2026-03-01 00:00:{time:05.2f}"'
        for time in TIMES
    ]
    dataset = read_test_dataset(write_series(header, 2, stamps, range(20), name="mast.dat"))
    assert_series_matches(dataset, "T", SIGNALS[:, :2, None])


def test_date_and_time_under_one_name_are_joined():
    stamps = pd.date_range("2026-03-01", periods=20, freq="min")
    dataset = read_test_dataset(write_series("Time p1 p2", 2, stamps, separator=" "))
    assert_series_matches(dataset, "p", SIGNALS[:, :2, None], 60)


def test_fluent_report_file_takes_times_from_flow_time():
    rows = [f"{step} {SIGNALS[step, 0]} {time}\n" for step, time in enumerate(TIMES)]
    header = '"cl-rfile"\n"Time Step" "cl etc.."\n("Time Step" "cl" "flow-time")\n'
    Path("cl-rfile.out").write_text(header + "".join(rows))
    assert_series_matches(read_test_dataset("cl-rfile.out"), "cl", SIGNALS[:, None, :1])


def write_function_output(name, header, row_template):
    """Write OpenFOAM's `header`, and a row for each time with the signals in `row_template`. Return `name`."""
    rows = [f"{time}\t{row_template.format(*row)}\n" for time, row in zip(TIMES, SIGNALS, strict=True)]
    Path(name).write_text(header + "\n" + "".join(rows))
    return name


def test_openfoam_probes_have_positions_and_omit_probe_outside_mesh():
    header = "# Probe 0 (1 0 0)\n# Probe 1 (9 9 9)  # Not Found\n# Probe 2 (2 0.5 0)\n#  Probe 0 1 2\n#  Time"
    pressure = read_test_dataset(write_function_output("p", header, "{} -1e+300 {}"), axes="tn")
    assert_series_matches(pressure, "p", SIGNALS[:, :2, None])
    velocity = read_test_dataset(write_function_output("U", header, "({} {} {})  ({} {} {})"), variables="U")
    assert_series_matches(velocity, "U_x U_y U_z", SIGNALS[:, :6].reshape(20, 2, 3))
    assert velocity.directions == "xyz"
    assert velocity.layout.points.tolist() == pressure.layout.points.tolist() == [[1, 0, 0], [2, 0.5, 0]]


@pytest.mark.parametrize(
    ("titles", "row_template", "name"),
    [
        (
            "forces(pressure viscous)\tmoments(pressure viscous)",
            "(({} {} {}) ({} {} {}))\t(({} {} {}) ({} {} {}))",
            "forces_viscous_y",
        ),
        (
            "(total_x total_y total_z)\t(pressure_x pressure_y pressure_z)",
            "({} {} {})\t({} {} {})",
            "pressure_y",
        ),
        ("total_x total_y total_z\tpressure_x pressure_y pressure_z", "{} {} {}\t{} {} {}", "pressure_y"),
    ],
)
def test_openfoam_force_components_are_named(titles, row_template, name):
    write_function_output("force.dat", f"# Force\n# CofR : (0 0 0)\n#\n# Time \t{titles}", row_template)
    assert_series_matches(read_test_dataset("force.dat", variables=name), name, SIGNALS[:, None, 4:5])


def test_lift_coefficient_is_forecast():
    times = 0.1 * np.arange(120)
    pd.DataFrame({"time": times, "Cl": np.sin(3 * times)}).to_csv("lift.csv", index=False)
    metrics = bench.run("lift.csv", "persistence,dmd").metrics
    assert set(metrics["forecaster"]) >= {"persistence", "dmd"}
