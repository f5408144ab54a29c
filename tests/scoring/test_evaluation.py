"""End-to-end tests of scores, standings, rollouts and physical checks."""

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter
from synthetic import create_ramp, create_waves, get_metrics_row, get_only_task, read_test_dataset

import bench
from bench.scoring.physics import compute_physical_checks
from forecasters.baselines.naive import Persistence


def create_autoregression(correlation, shape):
    burn_in = 200
    innovations = np.random.default_rng(0).normal(size=(shape[0] + burn_in, *shape[1:]))
    return lfilter([1], [1, -correlation], innovations, 0)[burn_in:]


def test_ranking_leaves_competitors_untested_on_short_test_split():
    results = bench.run(create_waves(noise=0.1), "pod")
    assert results.ranking.standing.tolist() == ["best", "untested"] and results.ranking.low.isna().all()
    assert "too little evidence to show that it beats persistence" in " ".join(repr(results).split())


class PerturbedPersistence(Persistence):
    uses_seed = False

    def predict(self, past):
        return super().predict(past) + 1e-4 * np.sin(1e3 * past[:, -1:])


def test_ranking_ties_only_methods_that_differ_by_chance():
    results = bench.run(
        create_autoregression(0.9, (4000, 3, 4, 1)), ["mean", "linear", PerturbedPersistence()], k=2, p=1
    )
    table = get_only_task(results).table
    assert sorted(table.standing[["PerturbedPersistence", "persistence"]]) == ["best", "tied"]
    assert table.standing[["mean", "linear"]].tolist() == ["behind", "behind"]
    assert (table.low < table.score).all() and (table.score < table.high).all()
    # Persistence's error variance is 2 (1 - correlation) times the signal's.
    assert table.low["persistence"] < np.sqrt(0.2) < table.high["persistence"]
    assert table.skill["mean"] == pytest.approx(1 - table.score["mean"] / table.score["persistence"])


def test_seeds_get_separate_rows_and_only_networks_vary():
    results = bench.run(create_waves(), "cnn,pod", settings={"cnn.steps": 32}, seeds=2)
    spread = get_only_task(results).table.spread
    assert len(results.runs) == 6 and spread["pod"] == 0 and spread["cnn(steps=32)"] > 0


def test_noise_is_added_to_histories_but_not_to_truth():
    data = create_ramp(2000, (8, 8, 1)) * 0 + np.linspace(-1, 1, 8, dtype=np.float32)[:, None]
    results = bench.run(data, "mean", noise=0.1)
    # Against a noisy truth, the error would be √2 times larger.
    assert get_metrics_row(results, "persistence").rrmse == pytest.approx(0.1, rel=0.02)
    assert get_metrics_row(results, "mean").rrmse < 0.005
    task_keys = [bench.run(data, "mean", noise=0.1, noise_seed=seed).runs.task[0] for seed in (0, 1)]
    assert results.runs.task[0] == task_keys[0] != task_keys[1]


def test_pod_floor_equals_projection_error_of_truth():
    data = create_waves(dtype=float)[..., :1]
    run = bench.run(data, "pod", settings={"pod.rank": 2}, p=1).runs.iloc[0]
    snapshots = data.reshape(120, -1)
    mean = snapshots[:87].mean(0)
    modes = np.linalg.svd(snapshots[:87] - mean)[2][:2]
    residual = (snapshots[102:] - mean) @ (np.eye(63) - modes.T @ modes)
    assert run.pod_floor == pytest.approx(
        np.linalg.norm(residual) / np.linalg.norm(snapshots[102:]), rel=1e-4
    )
    assert run.pod_floor <= run.score * (1 + 1e-6)  # equal up to round-off, as the waves are linear


def test_rollout_errors_and_valid_steps_match_analytic_values():
    results = bench.run(create_ramp(200), "linear", p=2, rollout=15, threshold=0.05)
    assert results.runs.valid_steps.tolist() == [15, 5]
    fluctuations = np.arange(170, 186) - 72  # about the mean of the 145 training snapshots
    expected = [lead / np.sqrt(np.mean((fluctuations + lead - 1.0) ** 2)) for lead in range(1, 16)]
    np.testing.assert_allclose(
        results.get_arrays(results.runs.task[0], "persistence")["rollout"], expected, rtol=1e-6
    )


def test_fluctuation_error_is_independent_of_mean_flow_unlike_rrmse():
    data = create_waves(400, dtype=float)
    weak, strong = (bench.run(data + mean, "mean,pod", variables="u,v", rollout=20).runs for mean in (0, 100))
    assert strong.score[0] < 0.01 and strong.valid_steps.tolist() == [0, 20, 0]
    assert (strong.fluctuation_error[0], strong.mean_skill[0]) == pytest.approx((1, 0), abs=1e-9)
    truth = np.array([data[340 + horizon : 395 + horizon] for horizon in range(6)])
    persistence_errors = np.linalg.norm((truth - data[339:394]).reshape(6, -1), axis=1)
    fluctuations = np.linalg.norm((truth - data[:289].mean(0)).reshape(6, -1), axis=1)
    expected = pytest.approx(np.mean(persistence_errors / fluctuations))
    assert weak.fluctuation_error[2] == expected == strong.fluctuation_error[2]


def test_divergence_detection_allows_flow_to_exceed_training_range():
    growing_flow = create_waves(200, dtype=float) * 1.08 ** create_ramp(200, (1, 1, 1))
    results = bench.run(growing_flow, "linear", p=1, outliers="keep")
    assert not results.runs.diverged.any() and results.ranking.standing[0] == "best"


def test_physical_checks_match_analytic_values():
    axis = np.arange(32) * 2 * np.pi / 32
    y, x = np.meshgrid(axis, axis, indexing="ij")
    truth = np.dstack([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)])[None]
    fields = {name: (("t", "y", "x"), truth[..., column]) for column, name in enumerate("uv")}
    dataset = read_test_dataset(xr.Dataset(fields, {"x": axis, "y": axis}), periodic="xy")
    scaled_checks = compute_physical_checks(truth, 1.1 * truth, dataset)
    actual = [
        scaled_checks[key] for key in ("divergence", "vorticity_error", "energy_error", "low_band_error")
    ]
    assert actual == pytest.approx([0, 0.1, 0.21, 0.1], abs=1e-9)
    compressible_checks = compute_physical_checks(
        truth, truth + np.dstack([0.1 * np.sin(12 * x), 0 * x]), dataset
    )
    actual = [compressible_checks[key] for key in ("divergence", "vorticity_error", "low_band_error")]
    assert actual == pytest.approx([1.2 / np.sqrt(2), 0, 0], abs=1e-9)
    swapped_dataset = read_test_dataset(
        xr.Dataset(fields, {"x": axis, "y": axis}), periodic="xy", variables="v,u"
    )
    assert compute_physical_checks(truth[..., ::-1], truth[..., ::-1], swapped_dataset)["divergence"] < 1e-9


def test_velocity_divergence_includes_axisymmetric_term():
    r, x = np.linspace(0, 1, 6), np.linspace(0, 2, 7)
    stagnation_flow = np.stack(np.broadcast_arrays(2 * x, -r[:, None]), -1)[None]
    fields = {name: (("t", "y", "x"), stagnation_flow[..., column]) for column, name in enumerate("uv")}
    dataset = read_test_dataset(xr.Dataset(fields, {"x": x, "y": r}))
    assert compute_physical_checks(stagnation_flow, stagnation_flow, dataset)["divergence"] == pytest.approx(
        1 / np.sqrt(5)
    )
    object.__setattr__(dataset.layout, "axisymmetric", True)
    assert compute_physical_checks(stagnation_flow, stagnation_flow, dataset)["divergence"] < 1e-12


@pytest.mark.parametrize(
    ("vary", "values"),
    [("k", [2, 30]), ("p", [1, 8]), ("train-windows", [60, 20]), ("noise", [0, 0.1]), ("pod.rank", [2, 6])],
)
def test_sweep_keeps_test_targets_fixed(vary, values):
    results = bench.sweep(vary, values, create_waves(noise=0.01), "pod")
    pod_runs = results.runs[results.runs.forecaster == "pod"]
    assert pod_runs.sweep_value.tolist() == list(map(str, values)) and pod_runs.score.nunique() == 2
    assert results.runs.windows.nunique() == results.runs.first_target.nunique() == 1
    assert pod_runs.task.nunique() == (1 if "." in vary else 2)
