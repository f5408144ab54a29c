"""Reading arrays and series of array files, and rejecting invalid input."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from scipy.io import savemat
from synthetic import METRICS, create_ramp, create_test_task, create_waves, get_metrics_row, read_test_dataset

import bench
from bench.support.errors import InputError

FLOW = create_waves(60, 5, 6, float, noise=0.05)
U = FLOW[..., 0]


@pytest.mark.parametrize(
    "conversion",
    [np.asfortranarray, lambda array: np.repeat(array, 2, 1)[:, ::2], ">f4", np.float16, np.int16, np.int64],
)
def test_memory_order_and_dtype_do_not_change_scores(conversion):
    data = (50 * FLOW).round().astype(np.float32)
    converted = data.astype(conversion) if isinstance(conversion, str | type) else conversion(data)
    np.save("a.npy", converted)
    expected = bench.run(data, "pod").metrics[METRICS]
    for source in ("a.npy", converted):
        np.testing.assert_allclose(bench.run(source, "pod").metrics[METRICS], expected, rtol=1e-3)
    assert converted.flags.writeable


def test_masked_cells_do_not_affect_scores():
    data = FLOW.copy()
    valid_mask = np.hypot(*np.ogrid[-2:3, -2:4]) > 1.2
    data[:, ~valid_mask] = np.nan
    actual = bench.run(data, "pod,dmd,mean")
    expected = bench.run(FLOW[:, valid_mask], "pod,dmd,mean", axes="tnc")
    np.testing.assert_allclose(actual.metrics[METRICS], expected.metrics[METRICS], rtol=1e-4)


def test_intermittently_missing_value_is_forward_filled_counted_and_not_scored():
    data = create_ramp(100, (2, 2, 1))
    data[90, 0, 0] = data[99] = np.nan
    assert create_test_task(data).observed_values[89:92, 0, 0, 0].tolist() == [89, 89, 91]
    results = bench.run(data, "persistence", p=1)
    # Of 60 targets 5 are missing, and one is forecast from an imputed value that is two snapshots old.
    assert get_metrics_row(results, "persistence").mse == pytest.approx((54 + 4) / 55)
    assert "5 intermittently missing" in repr(results)


def test_windows_never_cross_trajectories():
    trajectories = np.array([create_ramp(30) + 1000 * index for index in range(7)])
    task = create_test_task(trajectories, axes="rtyxc", k=4, p=3)
    for windows in (task.train, task.validation, task.test):
        assert (np.diff(np.concatenate([windows.past, windows.future], 1), axis=1) == 1).all()
        assert len(windows.snapshots) == windows.origins[-1] + 3
    assert get_metrics_row(bench.run(trajectories, "dmd", axes="rtyxc", k=4, p=3), "dmd").mse < 1e-4


@pytest.mark.parametrize(
    ("axes", "shape", "hint"), [("txc", (60, 30, 2), "--grid"), ("tzyx", (60, 5, 6, 2), "--crop z=0")]
)
def test_1d_and_3d_grids_run_pod_and_give_hint_for_cnn(axes, shape, hint, tmp_path):
    runs = bench.run(FLOW.reshape(shape), "cnn,pod", axes=axes, out=tmp_path).runs
    assert runs.status.tolist() == ["not-applicable", "ok", "ok"] and hint in runs.reason[0]


def test_single_series_is_forecast():
    lift = np.sin(0.3 * np.arange(60))
    named = xr.Dataset(
        {"cl": ("time", lift), "iteration": ("time", np.arange(60))}, {"time": np.arange(60) / 2}
    )
    named.to_netcdf("lift.nc")
    savemat("lift.mat", {"cl": lift, "t": np.arange(60) / 2})
    for source in (named, named.cl, "lift.nc", "lift.mat"):
        dataset = read_test_dataset(source)
        assert np.array_equal(dataset.values, lift[:, None, None]) and dataset.layout.dt == 0.5
    assert bench.run(lift, "dmd", axes="t").runs.skill[0] > 0.99


def test_resampling_scattered_points_is_exact_for_linear_field():
    points = np.r_[np.random.default_rng(0).random((50, 2)), [[0, 0], [0, 1], [1, 0], [1, 1]]]
    data = xr.Dataset(
        {"p": (("t", "n"), np.outer(np.arange(60), points @ [2, 3]))},
        {"x": ("n", points[:, 0]), "y": ("n", points[:, 1])},
    )
    assert "--resample" in bench.run(data, "cnn").runs.reason[0]
    np.testing.assert_allclose(
        read_test_dataset(data, resample="3x5").values[1, ..., 0],
        2 * np.linspace(0, 1, 5) + 3 * np.linspace(0, 1, 3)[:, None],
        atol=1e-12,
    )


def test_variables_option_names_only_anonymous_arrays():
    np.save("u.npy", FLOW)
    np.savez("a.npz", u=U)
    assert read_test_dataset("u.npy", variables="u,v").directions == "xy"
    assert np.array_equal(read_test_dataset("u.npy", variables="1,0").values, FLOW[..., ::-1])
    with pytest.raises(InputError, match="no variable 'p'"):
        read_test_dataset("a.npz", axes="tyx", variables="p")


def test_float32_times_are_accepted_as_uniform():
    times = np.linspace(0, 5, 1999, dtype=np.float32)
    dataset = read_test_dataset(xr.DataArray(np.zeros((1999, 3)), {"time": times}, ("time", "x")))
    assert len(dataset.values) == 1999 and dataset.layout.dt == pytest.approx(5 / 1998)


@pytest.mark.parametrize(
    "names",
    [
        ["f_9", "f_10", "f_11"],
        ["0.25", "0.5", "0.75"],
        ["t=-1", "t=0", "t=1"],
        ["a5e-05", "a0.0001", "a0.00015"],
        ["s9_0.1", "s10_0.2", "s11_0.3"],
    ],
)
def test_file_series_is_sorted_numerically(names):
    for index, name in enumerate(names):
        np.save(f"{name}.npy", np.full((2, 2, 1), index))
    assert read_test_dataset("*.npy").values[:, 0, 0, 0].tolist() == [0, 1, 2]


def test_numbered_directories_are_read_as_trajectories():
    for number in (2, 10):
        Path(f"run{number}").mkdir()
        for time in range(3):
            np.save(f"run{number}/f{time}.npy", np.full((2, 2, 1), number + time))
    dataset = read_test_dataset("run*/f*.npy")
    assert dataset.run_starts == (0, 3) and dataset.values[:, 0, 0, 0].tolist() == [2, 3, 4, 10, 11, 12]


@pytest.mark.parametrize(
    ("names", "message"), [("1 2 4 5", r"gap.*f2\.npy.*f4\.npy"), ("1 2 02 3", "repeated")]
)
def test_file_series_with_gap_or_duplicate_time_raises(names, message):
    for name in names.split():
        np.save(f"f{name}.npy", FLOW[0])
    with pytest.raises(InputError, match=message):
        read_test_dataset("*.npy")


class UnpickleDetector:
    """An object that creates the file `unpickled` when it is unpickled."""

    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros((1476, 128)), "", "--axes nt"),
        (np.zeros((2, 7, 15, 151)), "", "--axes cyxt"),
        (FLOW, "--axes tyx", "one letter for each"),
        (FLOW, "--axes ttyx", "at most once"),
        (FLOW[:20], "", "at least 44"),
        (FLOW + 0.01j, "", "complex"),
        (FLOW[:, 0, 0, 0], "", "for example --axes t."),
        (np.array([UnpickleDetector()]), "", "pickled"),
        (np.where(FLOW > 2, np.inf, FLOW), "", "--missing-value"),
        (FLOW * [1, np.nan], "", "c1 is missing"),
        (FLOW, "--variables b,c,d", "no variable 'b'"),
        (FLOW, "--split 0.5,0.2,0.1", "adds up to 0.8"),
        (FLOW, "-k 0", "greater than 0"),
        (FLOW, "--crop x=9:", "selects none"),
        (FLOW.reshape(60, -1), "--axes tn --grid 6x10", "--order"),
        (FLOW, "--forecasters pdo", "Did you mean pod"),
        (FLOW, "--set pod.rnak=3", "rank, delays, ridge"),
        (FLOW, "--set pod.rank=-3", "greater than 0"),
        (FLOW, "--set dmd.delays=11", "-k 11"),
        (FLOW, "--rollout 50", "past the end"),
        (FLOW, "--out a.npy", "--out"),
        (FLOW, "--set cnn.width=10000000000", "GB of memory"),
    ],
)
def test_invalid_input_exits_with_status_2_and_one_message_before_training(array, options, message, cli):
    np.save("a.npy", array)
    status, _, stderr = cli("run --dataset a.npy", options)
    assert status == 2 and message in stderr and stderr.count("\n") == 1
    assert not Path("unpickled").exists() and not Path("reports").exists()


def test_reported_minimum_snapshot_count_is_exact():
    assert len(create_test_task(FLOW[:44]).validation) == 1
    with pytest.raises(InputError):
        create_test_task(FLOW[:43])


@pytest.mark.parametrize("shape", [(100, 10**5, 10**5, 2), (10**8, 300, 300, 2)])
def test_dataset_larger_than_memory_raises_before_reading(shape):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("u", shape, "f4", chunks=True)
    with pytest.raises(InputError, match=r"GB.*--downsample"):
        read_test_dataset("a.h5")
