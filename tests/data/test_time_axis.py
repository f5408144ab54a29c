"""The order of snapshots, and the advice for times that are not evenly spaced."""

import numpy as np
import pytest
import xarray as xr
from advice import read_with_suggested_options
from synthetic import create_waves, read_test_dataset

from bench.support.errors import InputError

U = create_waves(200, 3, 4)[..., 0]


def create_dataset(times, values=U, units="days since 1950-01-01"):
    """Return the first of `values` at `times`."""
    time = ("time", times, {"units": units})
    return xr.Dataset({"u": (("time", "y", "x"), values[: len(times)])}, {"time": time})


@pytest.mark.parametrize("options", [{}, {"dt": 1}, {"skip": 3, "stop": 50, "every": 4}])
def test_descending_times_are_read_in_reverse(options):
    create_dataset(np.arange(200.0)[::-1], U[::-1]).to_netcdf("flow.nc")
    dataset = read_test_dataset("flow.nc", **options)
    rows = slice(*map(options.get, ("skip", "stop", "every")))
    assert np.array_equal(dataset.values[..., 0], U[rows])
    assert np.array_equal(dataset.times, np.arange(200)[rows])


def test_descending_files_are_joined_and_repeated_time_is_named():
    create_dataset(np.arange(100.0, 200)[::-1], U[100:][::-1]).to_netcdf("part1.nc")
    create_dataset(np.arange(101.0)[::-1], U[:101][::-1]).to_netcdf("part2.nc")
    dataset = read_test_dataset("part*.nc")
    assert np.array_equal(dataset.values[..., 0], U) and "repeated time: 100" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("steps", "options", "expected_rows"),
    [
        (np.r_[:198, 208, 209], {}, slice(198)),
        (np.r_[:10, 15:195, 200:210], {}, slice(10, 190)),
        (np.r_[:10, 15:195, 200:210], {"skip": 1, "every": 2}, slice(11, 190, 2)),
        (np.r_[:150, 140:190], {}, slice(150)),
        (np.r_[:20, 19:199], {}, slice(20, None)),
        (np.r_[:199, np.nan], {}, slice(199)),
    ],
)
def test_uneven_time_advice_keeps_longest_even_part(steps, options, expected_rows):
    data = create_dataset(26570 + steps / 1440)
    with pytest.raises(InputError) as error:
        read_test_dataset(data, **options)
    assert "--dt" not in str(error.value)
    assert np.array_equal(read_with_suggested_options(data, **options)[0].values[..., 0], U[expected_rows])


def test_gap_message_distinguishes_close_times():
    with pytest.raises(InputError, match="1700000003 to 1700000006"):
        read_test_dataset(create_dataset(1.7e9 + np.r_[:4, 6:9]))


@pytest.mark.parametrize(
    "times",
    [np.cumsum(1.02 ** np.arange(200)), np.random.default_rng(0).permutation(200), np.arange(200) % 24],
)
def test_irregular_times_get_no_option_as_advice(times):
    with pytest.raises(InputError) as error:
        read_test_dataset(create_dataset(times))
    assert "--" not in str(error.value)


@pytest.mark.parametrize("time_step", [0.4, 1.25])
def test_rounded_time_advice_gives_true_step(time_step):
    dataset, _ = read_with_suggested_options(create_dataset(np.rint(time_step * np.arange(200))))
    assert np.array_equal(dataset.values[..., 0], U)
    assert dataset.layout.dt == pytest.approx(time_step, rel=0.01)


@pytest.mark.parametrize(("days", "expected_length"), [(np.r_[:20], 20), (np.r_[:17, 18:21], 17)])
def test_dates_in_file_names_get_advice_that_spans_months(days, expected_length):
    for date, snapshot in zip(np.datetime64("2020-01-25") + days, U, strict=False):
        np.save(f"u_{date.item():%Y%m%d}.npy", snapshot)
    dataset, _ = read_with_suggested_options("u_*.npy", axes="yx")
    assert np.array_equal(dataset.values[..., 0], U[:expected_length])


def test_jittered_time_advice_keeps_every_snapshot():
    times = np.arange(200) + np.random.default_rng(0).uniform(0, 0.4, 200)
    assert np.array_equal(read_with_suggested_options(create_dataset(times))[0].values[..., 0], U)


def test_stop_before_skip_is_rejected():
    with pytest.raises(InputError, match="--stop 5 must be greater than --skip 5"):
        read_test_dataset(create_dataset(np.arange(9.0)), skip=5, stop=5)
