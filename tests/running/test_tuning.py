"""Tuning on validation windows, sweeps over several parameters, and holdout data sets."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import create_test_task, create_waves, get_quick_settings

import bench

FLOW = create_waves(200, noise=0.05)
OTHER_FLOW = 0.8 * create_waves(90, noise=0.05)[::-1]
PLUGIN_SOURCE = """
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from forecasters import Forecaster

@dataclass
class Decay(Forecaster):
    rate: float = 0.5
    shift: float = 0
    depends_on = ()

    def fit(self, train, validation):
        with open(Path(__file__).with_name("fits"), "a") as log:
            log.write(f"{self.rate}\\n")
        if self.rate < 0:
            raise ValueError("a negative rate")
        self.state.update(mean=train.snapshots.mean(0), powers=self.rate ** np.arange(1, train.p + 1))

    def predict(self, past):
        mean = self.state["mean"]
        return mean + self.shift + (past[:, -1:] - mean) * self.state["powers"][:, None, None, None]
"""


@pytest.fixture(autouse=True)
def input_files():
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    np.save("flow.npy", FLOW)
    np.save("other.npy", OTHER_FLOW)


def read_fit_log():
    return Path("fits").read_text().split()


def get_run_row(results, label):
    return results.runs[results.runs.label == label].iloc[0]


def test_validation_score_is_the_ranking_metric_on_validation_windows():
    windows = create_test_task(FLOW).validation
    squared_errors = np.square(windows.future - windows.past[:, -1:], dtype=float).sum((0, 2, 3, 4))
    squared_truth = np.square(windows.future, dtype=float).sum((0, 2, 3, 4))
    actual = bench.run(FLOW, "persistence", variables="u,v").runs.validation_score[0]
    assert actual == pytest.approx(np.sqrt(squared_errors / squared_truth).mean())


def test_tuning_fits_each_candidate_once_and_scores_the_best_with_total_cost(cli):
    command = "run --dataset flow.npy --forecasters Ours=plugin.py:Decay --no-figures --out out"
    assert cli(command, "--tune Ours.rate=-1,0.1,0.7,1 --tune Ours.shift=1,0")[0] == 0
    results = bench.read_results("out")
    (trials,) = (run_config.trials for run_config in results.run_configs.values() if run_config.trials)
    scored_trials = [trial for trial in trials if trial.validation_score]
    best_trial = min(scored_trials, key=lambda trial: trial.validation_score)
    run = get_run_row(results, "Ours")
    assert len(read_fit_log()) == run.trials == 8
    assert run.fit_s == pytest.approx(sum(trial.seconds for trial in trials))
    assert json.loads(run.settings) == best_trial.settings == {"rate": 0.7, "shift": 0}
    assert run.score == bench.run("flow.npy", "plugin.py:Decay", settings={"Decay.rate": 0.7}).runs.score[0]
    assert "a negative rate" in Path("out/report.md").read_text() and bench.verify("out")
    Path("fits").unlink()
    assert cli(command, "--tune Ours.rate=0.1,0.7,0.8 --tune Ours.shift=1,0")[0] == 0
    assert set(read_fit_log()) == {"0.8"}


def test_parallel_tuning_selects_the_same_candidate_as_serial():
    serial, parallel = (
        bench.run("flow.npy", "pod", tune={"pod.rank": [1, 6, 2]}, jobs=job_count, threads=1, refit=True)
        for job_count in (1, 2)
    )
    assert serial.metrics.equals(parallel.metrics) and json.loads(parallel.runs.settings[0])["rank"] == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--tune pod.rank=2,x", "integer"),
        ("--tune pod.rank=", "list of values"),
        ("--tune dmd.rank=1,2", "one of pod"),
        ("--tune pod.delays=2,99", "history that long"),
        ("--tune pod.rank=1,2 --set pod.rank=3", "both tuned and set"),
        ("--validation other.npy", "needs --test"),
        ("--against Ours", "choose among"),
    ],
)
def test_invalid_tune_holdout_or_against_option_is_rejected(options, message, cli):
    status, _, stderr = cli("run --dataset flow.npy --forecasters pod", options)
    assert status == 2 and message in stderr


@pytest.mark.parametrize("use_holdout", [False, True])
def test_test_data_replaced_by_noise_changes_no_setting_state_or_calibration(use_holdout):
    noise = 50 * np.random.default_rng(1).normal(size=(70, 7, 9, 2))
    noise[:, 2, 3] = noise[5, 1] = np.nan
    if use_holdout:
        variants = [{"dataset": FLOW, "test": OTHER_FLOW}, {"dataset": FLOW, "test": noise}]
    else:
        corrupted_flow = np.concatenate([FLOW[:170], noise[:30].astype(np.float32)])
        variants = [{"dataset": FLOW}, {"dataset": corrupted_flow}]
    options = {
        "tune": {"pod.rank": [2, 6, 30]},
        "settings": get_quick_settings("hybrid", "cnn"),
        "refit": True,
        "outliers": "keep",
    }
    fit_records = []
    for variant in variants:
        datasets = {role: values[:, :4, :4] for role, values in variant.items()}
        results = bench.run(forecasters="pod,dmd,hybrid,cnn", **datasets, **options)
        models = [results.fitted(name) for name in ("pod", "dmd", "hybrid", "cnn")]
        states = [model.forecaster.state for model in models]
        fit_records.append([results.runs.settings.tolist(), states, vars(models[0].calibration)])
    np.testing.assert_equal(*fit_records)


def test_holdout_test_datasets_share_one_fit_and_are_scored_in_full(cli):
    np.save("third.npy", 2 * OTHER_FLOW[:60])
    command = "run --dataset flow.npy --test other.npy --test third.npy --forecasters plugin.py:Decay --variables u,v"
    assert cli(command, "--no-figures --save-forecasts --out out")[0] == 0
    runs = bench.read_results("out").runs.query("label == 'persistence'")
    assert len(read_fit_log()) == 1 and runs.dataset.tolist() == ["flow to other", "flow to third"]
    assert runs.windows.tolist() == [75, 45] and runs.train_windows.tolist() == [155, 155]
    targets = [OTHER_FLOW[10 + horizon : 85 + horizon] for horizon in range(6)]
    expected_errors = [
        np.linalg.norm(target - OTHER_FLOW[9:84]) / np.linalg.norm(target) for target in targets
    ]
    assert runs.score.iloc[0] == pytest.approx(np.mean(expected_errors), rel=1e-5) and bench.verify("out")
    forecasts = xr.load_dataset("out/forecasts/flow_to_other-persistence-seed0.nc")
    assert np.array_equal(forecasts.v[:, 3], OTHER_FLOW[9:84, ..., 1])
    assert forecasts.time[0].values.tolist() == [*range(10, 16)]


def test_holdout_validation_frees_all_data_for_training_and_card_keeps_its_options():
    Path("other.toml").write_text("format = 2\nsource = 'other.npy'\nskip = 20\n")
    np.save("third.npy", 2 * OTHER_FLOW)
    results = bench.run("flow.npy", "pod", validation="third.npy", test="other.toml", skip=5)
    assert next(iter(results.tasks.values())).window_counts == (195 - 15, 85 - 15, 70 - 15)


@pytest.mark.parametrize(
    ("modify_dataset", "message"),
    [
        (lambda data: data.isel(x=slice(5)), "7×5 points, not 7×9"),
        (lambda data: data.rename(v="p"), "u, p, not u, v"),
        (lambda data: data.isel(time=slice(None, None, 2)), "time step of 2, not 1"),
        (lambda data: data.assign_coords(x=data.x + 0.5), "other x coordinates"),
    ],
)
def test_holdout_mismatch_is_rejected_with_the_difference(modify_dataset, message):
    variables = {name: (("time", "y", "x"), FLOW[..., column]) for column, name in enumerate("uv")}
    data = xr.Dataset(variables, {"time": np.arange(200), "y": np.arange(7), "x": np.arange(9)})
    with pytest.raises(bench.InputError, match=message):
        bench.run(data, "pod", test=modify_dataset(data))


def test_sweep_runs_every_combination_on_the_same_targets_and_writes_figures(cli):
    command = "sweep --dataset flow.npy --forecasters pod --out out"
    assert cli(command, "--vary pod.rank=1,4 --vary k=2,5 --vary p=1,3")[0] == 0
    runs = bench.read_results("out").runs.query("forecaster == 'pod'")
    assert len(runs) == len(runs.drop_duplicates(["label", "k", "p"])) == 8
    assert runs.windows.nunique() == runs.first_target.nunique() == 1
    assert len(list(Path("out/figures").glob("flow-sweep-k-*.png"))) == 2
