"""`predict` and `forecast` on short buffers with gaps, spikes, name collisions and calendar dates."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import create_test_task, create_waves

import bench


def create_dataset(times):
    return xr.Dataset({"u": (("time", "y", "x"), create_waves(len(times))[..., 0])}, {"time": times})


@pytest.mark.parametrize("missing_marker", [np.nan, -999])
def test_predict_and_forecast_impute_missing_values_as_scoring_does(missing_marker):
    trajectories = create_waves(200, noise=0.05).reshape(5, 40, 7, 9, 2)
    trajectories[np.random.default_rng(0).random(trajectories.shape) < 0.05] = trajectories[4, :10, 3, 3] = (
        missing_marker
    )
    options = {
        "axes": "rtyxc",
        "split": "60,20,20",
        "missing_value": None if np.isnan(missing_marker) else missing_marker,
    }
    bench.run(trajectories, "pod", out="out", figures=False, save_models=True, **options)
    model = bench.load("out/models/data-pod-seed0.npz")
    buffer = trajectories[4, :10]
    expected = model.forecaster.predict(create_test_task(trajectories, **options).test[:1].past)
    np.testing.assert_allclose(model.predict(buffer[None]), expected, atol=1e-5)
    actual = bench.forecast(model, buffer, axes="tyxc").to_dataarray().transpose(..., "variable")
    np.testing.assert_allclose(actual, expected[0], atol=1e-5)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (np.s_[0, 3, 3, 3], np.inf, "infinite"),
        (np.s_[..., 1], np.nan, "c1 is missing"),
        (np.s_[0, -1], 3e38, "diverged"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_predict_raises_where_it_would_return_nan(index, value, message):
    history = create_waves(10)[None]
    history[index] = value
    with pytest.raises(bench.InputError, match=message):
        bench.run(create_waves(), "linear").fitted("linear").predict(history)


@pytest.mark.parametrize(("outliers", "expected_jump"), [(None, 5), ("mask", 0)])
def test_forecast_keeps_the_newest_snapshot_unless_masking_is_requested(outliers, expected_jump, capsys):
    values = create_waves(300, noise=0.02)
    model = bench.run(values, "persistence").fitted("persistence")
    values_with_jump = values.copy()
    values_with_jump[-1] += 5
    forecast = bench.forecast(model, values_with_jump, outliers=outliers)
    np.testing.assert_allclose(forecast.c0[0] - values[-1, ..., 0], expected_jump, atol=0.2)
    assert "all of snapshot 299" in capsys.readouterr().out


def test_prediction_interval_names_never_overwrite_a_variable():
    wave = create_waves(200)[..., 0]
    dataset = xr.Dataset({"T": (("time", "y", "x"), wave), "T_low": (("time", "y", "x"), 100 + wave)})
    forecast = bench.forecast(bench.run(dataset, "mean").fitted("mean"), dataset, interval=0.9)
    assert len(forecast.data_vars) == 6 and forecast.T_low.mean() == pytest.approx(101, abs=0.1)
    assert (forecast.T_low_ < forecast["T"]).all()


MONTH_STARTS = pd.date_range("2000-01-01", periods=79, freq="MS")
TIME_AXES = {
    "month start": MONTH_STARTS,
    "month end": pd.date_range("2000-01-01", periods=79, freq="ME"),
    "fifteenth at noon": MONTH_STARTS + pd.Timedelta(days=14.5),
    "mid-month": MONTH_STARTS + pd.to_timedelta(MONTH_STARTS.days_in_month / 2, "D"),
    "quarters": pd.date_range("2000-01-01", periods=79, freq="QS"),
    "years": pd.date_range("1950-01-01", periods=79, freq="YS"),
    "no leap years": xr.date_range("2000-01-01", periods=79, freq="MS", calendar="noleap"),
    "30 days": pd.date_range("2000-01-20", periods=79, freq="30D"),
}


@pytest.mark.parametrize("name", TIME_AXES)
@pytest.mark.parametrize("buffer_length", [4, 75])
def test_forecast_times_continue_the_calendar(name, buffer_length):
    dataset = create_dataset(TIME_AXES[name])
    model = bench.run(dataset.isel(time=slice(75)), "mean", k=4, p=4).fitted("mean")
    forecast = bench.forecast(model, dataset.isel(time=slice(75 - buffer_length, 75)))
    assert list(xr.decode_cf(forecast).indexes["time"]) == list(TIME_AXES[name][75:])
