"""`--outliers check` changes no value, and `--outliers mask` cleans a history using only its past."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import create_test_task, create_waves

import bench
from bench.data.outlier_check import check_outliers


def create_front():
    time, x = np.ogrid[:1000, :200]
    noise = 0.01 * np.random.default_rng(0).standard_normal((1000, 200))
    return (np.exp(-(((x - 15 * time) % 200 - 100) ** 2.0)) + noise)[..., None]


def create_dropouts(fraction=0.1):
    return (2 + create_waves(400, noise=0.05)) * (np.random.default_rng(1).random((400, 7, 9, 1)) > fraction)


def test_outlier_check_rejects_thin_front_and_keep_mode_ranks_it():
    with pytest.raises(
        bench.InputError, match=r"\d+ suspect values: .* in snapshot \d+.*9\d\.?\d?% .*--outliers keep"
    ):
        bench.run(create_front(), "mean", axes="txc")
    assert bench.run(create_front(), "analog,mean", axes="txc", outliers="keep").ranking.label[0] == "analog"


@pytest.mark.parametrize("time", [100, 300, 380])
def test_outlier_check_reports_spike_location_and_energy_in_any_split(time, cli):
    values = create_waves(400, dtype=float, noise=0.01)
    values[time, 3, 4, 0] = 40
    np.save("flow.npy", values)
    start, end = next(split for split in [(0, 289), (289, 340), (340, 400)] if time < split[1])
    squares = np.square(values[..., 0] - create_waves(289, dtype=float)[..., 0].mean(0))
    expected = 100 * squares[time, 3, 4] / squares[start:end].sum()
    exit_code, _, stderr = cli("run --dataset flow.npy --forecasters mean")
    assert exit_code == 2 and f"1 suspect value: c0 at [3, 4] in snapshot {time}" in stderr
    assert float(stderr.partition("they hold ")[2].partition("%")[0]) == pytest.approx(expected, rel=0.01)
    for command in (
        "data info flow.npy",
        "data export flow.npy a.npy",
        "data export flow.npy a.npz --windows",
    ):
        exit_code, stdout, _ = cli(command)
        assert exit_code == 0 and f"in snapshot {time}" in stdout
    np.testing.assert_array_equal(np.load("a.npy"), values)


def test_outlier_check_scores_negligible_spike_as_data(capsys):
    values = np.random.default_rng(0).standard_normal((1000, 8, 9, 1))
    values[450, 3, 4] = 40
    check_results = bench.run(values, "mean")
    keep_results = bench.run(values, "mean", outliers="keep")
    assert check_results.metrics.equals(keep_results.metrics)
    assert "too little to move a score" in capsys.readouterr().out


@pytest.mark.parametrize("distribution", ["normal", "laplace", "lognormal", "student", "counts"])
def test_outlier_check_accepts_light_and_heavy_tailed_noise(distribution):
    for seed in range(8):
        generator = np.random.default_rng(seed)
        shape = (200 * (1 + seed % 3), 6, 8, 2)
        samplers = {
            "student": lambda size, generator=generator: generator.standard_t(3, size),
            "counts": lambda size, generator=generator: generator.normal(0, 3 + size[0] / 50, size).round(),
        }
        values = (samplers.get(distribution) or getattr(generator, distribution))(size=shape)
        assert not check_outliers(create_test_task(values, variables="u,v")).needs_decision, seed


def test_outlier_check_accepts_zeros_at_walls_in_resting_fluid_and_at_sign_changes():
    time, y, x = np.ogrid[:300, :6, :40]
    wave = np.sin(np.pi * (x - time) / 8).round(12) * y * (x < time / 4)
    assert check_outliers(create_test_task(np.stack([wave, 0.5 * wave], -1), variables="u,v")).message == ""


@pytest.mark.parametrize("names", ["u,v", "u,v,p", None])
def test_outlier_check_rejects_dropped_vectors_and_both_suggested_options_remove_them(names):
    values = create_dropouts()
    if names == "u,v,p":
        values = np.concatenate([values, 5 + create_waves(400)[..., :1]], -1)
    with pytest.raises(bench.InputError, match=r"exactly zero.*--outliers mask or --missing-value 0"):
        bench.run(values, "mean", variables=names)
    mask_mse, missing_value_mse, keep_mse = (
        bench.run(values, "mean", variables=names, **options).metrics.query("variable != 'all'").mse.iloc[0]
        for options in ({"outliers": "mask"}, {"missing_value": 0}, {"outliers": "keep"})
    )
    assert mask_mse == pytest.approx(missing_value_mse, rel=0.01) and keep_mse > 1.5 * missing_value_mse


def test_outlier_mask_reports_fraction_of_test_energy():
    values = create_front()
    masked_values = create_test_task(values, axes="txc", outliers="mask").dataset.values
    energy = np.square(values[850:] - np.nanmean(masked_values[:722], 0))
    is_masked = np.isnan(masked_values[850:])
    bench.run(values, "mean", axes="txc", outliers="mask", out="out", figures=False)
    reported_percentage = (
        Path("out/report.md").read_text("utf-8").partition("That masks ")[2].partition("%")[0]
    )
    assert float(reported_percentage) == pytest.approx(100 * energy[is_masked].sum() / energy.sum(), abs=0.1)


@pytest.mark.parametrize("seed", range(12))
def test_outlier_mask_keeps_histories_independent_of_later_snapshots(seed):
    generator = np.random.default_rng(seed)
    values = 2 + create_waves(400, noise=0.02)
    values[50, 2, 2] = 0  # a first dropout looks like a change of sign until the next snapshot
    origin = int(generator.integers(292, 392))
    faults = [
        lambda snapshots: snapshots + 5,
        lambda snapshots: snapshots * 0,
        lambda snapshots: snapshots + 30 * (np.arange(63).reshape(7, 9, 1) == 31),
        lambda snapshots: snapshots * (np.arange(63).reshape(7, 9, 1) != 31),
    ]
    start = origin - 1 - seed // 4
    apply_fault = faults[seed % 4]
    transient_fault, permanent_fault = values.copy(), values.copy()
    transient_fault[start:origin] = apply_fault(values[start:origin])
    permanent_fault[start:] = apply_fault(values[start:])
    first, second = (
        create_test_task(data, outliers="mask", variables="u,v").observed_values[:origin]
        for data in (transient_fault, permanent_fault)
    )
    np.testing.assert_array_equal(first, second)
    assert abs(first[start] - values[start]).max() < 0.5


def test_outlier_mode_of_holdout_comes_from_its_card():
    holdout = create_waves(460, noise=0.01)[400:]
    holdout[30, 3, 4, 0] = 40
    fields = {name: (("time", "y", "x"), holdout[..., column]) for column, name in enumerate("uv")}
    xr.Dataset(fields).to_netcdf("a.nc")
    Path("a.toml").write_text('format = 2\nsource = "a.nc"\noutliers = "mask"')
    with pytest.raises(bench.InputError, match="test split"):
        bench.run(create_waves(400, noise=0.01), "mean", test="a.nc")
    (task,) = bench.run(create_waves(400, noise=0.01), "mean", test="a.toml").tasks.values()
    assert task.outlier_count == 1


def test_outlier_check_accepts_round_off_at_wall_and_underflowing_tails():
    time, _, x = np.ogrid[:300, :4, :60]
    pulse = np.exp(-(((x - time / 2) % 60 - 30) ** 2) / 4).repeat(4, 1).astype(np.float32)
    pulse[:, 0] = 1e-7 * np.random.default_rng(0).integers(3, size=(300, 60))
    assert check_outliers(create_test_task(np.stack([pulse, 0 * pulse], -1), variables="u,v")).message == ""


@pytest.mark.parametrize("fault", ["spike", "snapshot"])
def test_outlier_check_rejects_large_fault_in_heavy_tailed_noise(fault):
    values = create_waves(400) + 0.1 * np.random.default_rng(0).standard_t(3, (400, 7, 9, 2))
    values[(370, 3, 4) if fault == "spike" else 370] += 1000
    assert check_outliers(create_test_task(values)).needs_decision
