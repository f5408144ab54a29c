"""Reading real public files, each compared with a direct read of the file."""

import re

import numpy as np
import pandas as pd
import pytest
import pyvista as pv
from advice import read_with_suggested_options
from netCDF4 import Dataset
from scipy.io import loadmat
from synthetic import get_metrics_row, get_quick_settings, read_test_dataset

import bench


def assert_snapshot_matches_rows(dataset, time_index, rows):
    """Assert that snapshot `time_index` of `dataset` matches `rows`, whose columns are x, y and the variables."""
    y, x = dataset.layout.coordinates
    y_indices = np.searchsorted(y, rows[:, 1])
    x_indices = np.searchsorted(x, rows[:, 0])
    np.testing.assert_allclose(dataset.values[time_index, y_indices, x_indices], rows[:, 2:], rtol=1e-12)


def test_cylinder_wake_sample_is_forecast_far_better_than_by_persistence(samples):
    (path,) = samples.glob("modelflows-cyl/*.mat")
    assert np.array_equal(
        read_test_dataset(path, axes="cyxt").values, loadmat(path)["Downsampled"].transpose(3, 1, 2, 0)
    )
    results = bench.run(path, axes="cyxt", settings={"cnn.steps": 600})
    ratios = {
        name: get_metrics_row(results, name).rrmse / get_metrics_row(results, "persistence").rrmse
        for name in ("cnn", "pod", "dmd")
    }
    assert ratios["cnn"] < 0.5 and max(ratios["pod"], ratios["dmd"]) < 0.1


def test_storm_sample_has_mask_and_two_missing_snapshots(samples):
    dataset = read_test_dataset(samples / "ncar-storm")
    expected = [
        Dataset(samples / f"ncar-storm/{name.upper()}storm.cdf")[name][:].filled(np.nan) for name in "puv"
    ]
    np.testing.assert_array_equal(dataset.values, np.stack(expected, -1))
    assert dataset.values.shape == (64, 33, 36, 3) and (~dataset.layout.valid).any(-1).sum() == 224
    results = bench.run(samples / "ncar-storm", "pod,dmd,cnn", settings=get_quick_settings("cnn"))
    assert "RMSE/std" in repr(results) and f"{2 * (33 * 36 - 224)} intermittently" in repr(results)
    assert all(get_metrics_row(results, "persistence", variable=name).r2 < 0 for name in "puv")


def test_surface_temperature_sample_is_read_and_forecast(samples):
    (path,) = samples.glob("ncar-trefht/*.nc")
    assert np.array_equal(read_test_dataset(path).values[..., 0], Dataset(path)["TREFHT"][:])
    assert get_metrics_row(bench.run(path, "pod"), "pod").r2 > 0.99


def test_flattened_heat_equation_sample_is_read_and_forecast(samples):
    path = samples / "pydmd-heat/heat_90.npy"
    options = {"axes": "nt", "grid": "21x21", "order": "C"}
    assert np.array_equal(read_test_dataset(path, **options).values, np.load(path).T.reshape(100, 21, 21, 1))
    assert bench.run(path, "dmd", **options).runs.skill[0] > 0.9


def test_paraview_csv_sample_is_read_as_scattered_points(samples, tmp_path):
    dataset = read_test_dataset(samples / "pydmd-csv")
    expected = pd.read_csv(samples / "pydmd-csv/velocity0.23.csv")
    assert dataset.values.shape == (20, 7219, 7) and dataset.layout.dt == pytest.approx(0.01)
    np.testing.assert_allclose(np.c_[dataset.values[3], dataset.layout.points], expected)
    results = bench.run(samples / "pydmd-csv", variables="U:0,U:1", k=3, p=1, out=tmp_path)
    assert results.runs.status.tolist() == ["not-applicable", "ok", "ok", "ok"]


def test_tsi_vec_sample_is_read_and_forecast(samples):
    dataset = read_test_dataset(samples / "podbox-vec")
    path = sorted(samples.glob("podbox-vec/*.vec"))[4]
    assert dataset.values.shape == (11, 36, 49, 2)
    assert_snapshot_matches_rows(dataset, 4, np.loadtxt(path, delimiter=",", skiprows=1)[:, :4])
    assert not bench.run(samples / "podbox-vec", "pod,dmd", k=2, p=1).has_failures


def test_matlab_workspace_sample_requires_variables_option(samples):
    path = samples / "spatialbox-mat/test.mat"
    options = {"axes": "yxt", "variables": "uf,vf"}
    assert np.array_equal(
        read_test_dataset(path, **options).values[..., 1], loadmat(path)["vf"].transpose(2, 0, 1)
    )
    assert not bench.run(path, "pod,dmd", k=2, p=1, **options).has_failures
    with pytest.raises(bench.InputError, match=r"--variables among.*uf \(39×38×11\)"):
        read_test_dataset(path, axes="yxt")


def test_davis_sample_is_read_with_zero_vectors_missing(samples):
    dataset = read_test_dataset(samples / "pivpy-davis")
    rows = np.loadtxt((samples / "pivpy-davis/B00002.txt").read_text().replace(",", ".").splitlines())
    rows[~rows[:, 2:].any(1), 2:] = np.nan
    assert dataset.values.shape == (2, 64, 64, 2)
    assert_snapshot_matches_rows(dataset, 1, rows)


def test_openpiv_samples_are_read_with_and_without_header(samples):
    dataset = read_test_dataset(samples / "pivpy-openpiv/Open*.txt")
    rows = np.loadtxt(samples / "pivpy-openpiv/OpenPIVtxtFilePair1.txt")
    rows[rows[:, 4:].any(1), 2:] = np.nan
    assert dataset.values.shape == (2, 63, 79, 2)
    assert_snapshot_matches_rows(dataset, 1, rows[:, :4])
    for path in samples.glob("pivpy-openpiv/exp1*"):
        dataset = read_test_dataset(path, variables="2,3")
        assert dataset.values.shape == (1, 22, 30, 2)
        assert_snapshot_matches_rows(dataset, 0, np.loadtxt(path)[:, :4])


def test_tecplot_sample_matches_direct_read(samples):
    (path,) = samples.glob("vortexfitting-tecplot/*.dat")
    dataset = read_test_dataset(path)
    assert dataset.values.shape == (1, 214, 289, 3)
    assert_snapshot_matches_rows(dataset, 0, np.loadtxt(path, skiprows=3)[:, [0, 1, 3, 4, 5]])


def test_openfoam_sample_matches_direct_read(samples):
    dataset = read_test_dataset(samples / "openfoam-cavity", variables="U")
    text = (samples / "openfoam-cavity/cavity/1.5/U").read_text().partition("boundaryField")[0]
    expected = np.array(re.findall(r"\((\S+) (\S+) (\S+)\)", text), float).reshape(20, 20, 3)
    assert dataset.values.shape == (6, 20, 20, 3) and dataset.layout.dt == 0.5 and not dataset.values[0].any()
    np.testing.assert_allclose(dataset.values[3], expected, rtol=1e-6)


def test_nek5000_sample_matches_vtk_at_each_distinct_point(samples):
    dataset = read_test_dataset(samples / "nek5000-eddy")
    assert dataset.values.shape == (11, 113, 113, 3) and dataset.layout.dt == pytest.approx(0.01)
    reader = pv.get_reader(samples / "nek5000-eddy/eddy_uv.nek5000")
    reader.set_active_time_point(7)
    mesh = reader.read()
    rows = np.c_[mesh.points[:, :2], mesh["Velocity"][:, :2], mesh["Pressure"]]
    assert_snapshot_matches_rows(dataset, 7, rows[np.unique(mesh.points, axis=0, return_index=True)[1]])


def test_ensight_sample_has_its_times_and_each_shared_point_once(samples):
    dataset = read_test_dataset(samples / "ensight-naca")
    reader = pv.get_reader(samples / "ensight-naca/naca.bin.case")
    reader.set_active_time_value(3)
    mesh = reader.read().combine()
    indices = np.sort(np.unique(mesh.points, axis=0, return_index=True)[1])
    assert dataset.layout.dt == 2 and np.array_equal(dataset.values[1, :, 0], mesh["DENS"][indices])


@pytest.mark.parametrize(
    "source",
    [
        "pivpy-davis",
        "pivpy-openpiv/Open*",
        "vortexfitting-tecplot",
        "openfoam-cavity",
        "nek5000-eddy",
        "ensight-naca",
    ],
)
def test_short_sample_is_described_and_run_reports_minimum_snapshot_count(samples, source, cli):
    assert cli("data info", samples / source)[0] == 0
    status, _, stderr = cli("run --forecasters pod --dataset", samples / source)
    assert status == 2 and "at least 44" in stderr


def test_cavity_sample_has_time_step_coordinates_and_missing_value_hint(samples, cli):
    dataset, _ = read_with_suggested_options(samples / "spod-cavity")
    assert dataset.values.shape == (4000, 10, 26, 1) and dataset.layout.dt == pytest.approx(0.000125)
    assert list(map(len, dataset.layout.coordinates)) == [10, 26]
    assert "--missing-value 0" in cli("data info", samples / "spod-cavity")[1]
