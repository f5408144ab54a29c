"""`forecast` reads a data set with the options of the fit, and rejects an incompatible one."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import create_waves

SNAPSHOTS = create_waves(330, dtype=float)
MODEL_PATH = "out/models/flow-dmd-seed0.npz"


def write_netcdf(path, step=None, **columns_by_name):
    times = {"time": step * np.arange(300)} if step else {}
    variables = {
        name: (("time", "y", "x"), SNAPSHOTS[:300, ..., column]) for name, column in columns_by_name.items()
    }
    xr.Dataset(variables, times).to_netcdf(path)


def fit_and_save_model(cli, options="", dataset="flow.nc"):
    command = f"run --dataset {dataset} --forecasters dmd --save-models --no-figures --out out"
    assert cli(command, options)[0] == 0


@pytest.mark.parametrize("step", [None, 0.5])
def test_forecast_inherits_read_options_from_the_fit(step, cli):
    write_netcdf("flow.nc", step, p=1, u=0)
    fit_and_save_model(cli, "--variables u --every 3 --crop x=2:7")
    assert cli("forecast", MODEL_PATH, "flow.nc --out next.npy")[0] == 0
    np.testing.assert_allclose(np.load("next.npy"), SNAPSHOTS[300:318:3, :, 2:7, :1], atol=1e-4)


def test_forecast_does_not_crop_or_subsample_a_preprocessed_dataset_again(cli):
    write_netcdf("flow.nc", 0.5, u=0)
    fit_and_save_model(cli, "--every 3 --crop x=2:7")
    xr.load_dataset("flow.nc").isel(time=slice(None, None, 3), x=slice(2, 7)).to_netcdf("cropped.nc")
    assert cli("forecast", MODEL_PATH, "cropped.nc --out next.npy")[0] == 0
    np.testing.assert_allclose(np.load("next.npy"), SNAPSHOTS[300:318:3, :, 2:7, :1], atol=1e-4)


@pytest.mark.parametrize(
    ("fit_options", "netcdf_arguments", "forecast_options", "message"),
    [
        ("", {"p": 1}, "", "takes u, not p"),
        ("--variables u", {"u": 0, "p": 1}, "--variables p", "takes u, not p"),
        ("", {"u": 0, "step": 0.7}, "", "time step is 0.5, but the data set's is 0.7"),
        ("--every 3", {"u": 0}, "--every 1", "leave out --every"),
        ("--crop x=0:4", {"u": 0}, "--crop x=4:8", "fitted with --crop x=0:4"),
    ],
)
def test_forecast_rejects_mismatched_variable_time_step_or_crop(
    fit_options, netcdf_arguments, forecast_options, message, cli
):
    write_netcdf("flow.nc", 0.5, u=0)
    write_netcdf("other.nc", **netcdf_arguments)
    fit_and_save_model(cli, fit_options)
    status, _, stderr = cli("forecast", MODEL_PATH, "other.nc --out next.npy", forecast_options)
    assert status == 2 and message in stderr and not Path("next.npy").exists()


def test_forecast_matches_file_named_variables_that_differ_only_in_digits(cli):
    for name in ("flow", "flow2", "p"):
        np.save(f"{name}.npy", SNAPSHOTS[..., 0])
    fit_and_save_model(cli, "--axes tyx", "flow.npy")
    argument_sets = ["flow2.npy", "p.npy", "p.npy --variables flow"]
    statuses = [cli("forecast", MODEL_PATH, arguments, "--out next.npy")[0] for arguments in argument_sets]
    assert statuses == [0, 2, 0]
