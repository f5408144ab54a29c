"""End-to-end runs: output tables, failures, caching, parallel execution and external forecasts."""

import errno
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import loadmat, savemat
from sklearn.svm import SVR
from synthetic import METRICS, create_waves, get_metrics_row

import bench
from bench.support import cache
from forecasters.adapters import PodRegressor

PLUGIN_SOURCE = """
import os, time, pathlib
import numpy as np
from forecasters import Forecaster

class Scaled(Forecaster):
    depends_on = ()
    def __init__(self, gain=1.0):
        self.gain = gain
    def fit(self, train, validation):
        self.p = train.p
    def predict(self, past):
        return self.gain * np.repeat(past[:, -1:], self.p, 1)

class Raises(Scaled):
    def fit(self, train, validation):
        raise RuntimeError("simulated failure")

class Exits(Scaled):
    def fit(self, train, validation):
        raise SystemExit(3)

class WrongHorizon(Scaled):
    def predict(self, past):
        return past[:, -1:]

class NotFinite(Scaled):
    def predict(self, past):
        return super().predict(past) * np.nan

class BatchLeak(Scaled):
    def predict(self, past):
        forecast = super().predict(past)
        forecast[:-1, 0] = past[1:, -1]
        return forecast

class MutatesInput(Scaled):
    def predict(self, past):
        past -= 1
        return super().predict(past)

class RandomGain(Scaled):
    def fit(self, train, validation):
        self.p = train.p
        self.gain = np.random.default_rng().random()

class Crashes(Scaled):
    def fit(self, train, validation):
        os._exit(1)

class KillsFirstWorker(Scaled):
    def fit(self, train, validation):
        if not pathlib.Path("killed").exists():
            pathlib.Path("killed").touch()
            os.kill(os.getpid(), 9)
        self.p = train.p
"""
RUN_COMMAND = "run --dataset flow.npy --no-figures --out out"


@pytest.fixture(autouse=True)
def input_files(private_directories):
    np.save("flow.npy", create_waves(noise=0.05))
    Path("plugin.py").write_text(PLUGIN_SOURCE)


def build_argv(command):
    return [sys.executable, "-m", "bench", *command.split()]


def test_cli_run_writes_documented_tables_that_match_the_python_api(cli):
    status, output, _ = cli(RUN_COMMAND, "--forecasters pod,dmd --variables u,v --set pod.rank=6")
    metrics = pd.read_csv("out/metrics.csv")
    runs = pd.read_csv("out/runs.csv")
    assert status == 0 and "as tyxc" in output and "72/10/13" in output and "pod(rank=6)" in output
    assert list(metrics)[:12] == ["dataset", "forecaster", "seed", "scale", "variable", "horizon", *METRICS]
    assert len(metrics) == 3 * 2 * 3 * 7 and set(metrics.variable) == {"all", "u", "v"}
    assert runs[["forecaster", "status", "windows", "first_target"]].values.tolist() == [
        [name, "ok", 13, 102] for name in ("pod", "dmd", "persistence")
    ]
    assert '"rank": 6' in runs.settings[0] and (runs.fit_s > 0).all() and (runs.trials[:2] > 1).all()
    api_results = bench.run(
        "flow.npy", ["pod", "dmd"], variables=["u", "v"], settings={"pod.rank": np.int64(6)}, refit=True
    )
    pd.testing.assert_frame_equal(api_results.metrics, metrics, rtol=1e-11, atol=0)


def test_forecaster_errors_become_failed_rows_and_spare_other_results(cli):
    expected_reasons = {
        "Raises": "simulated failure",
        "Exits": "SystemExit",
        "WrongHorizon": "shape",
        "NotFinite": "NaN",
        "BatchLeak": "batch",
        "MutatesInput": "read-only",
    }
    targets = ",".join(f"plugin.py:{name}" for name in expected_reasons)
    assert cli(RUN_COMMAND, "--forecasters", f"{targets},pod")[0] == 1
    runs = pd.read_csv("out/runs.csv", index_col="forecaster")
    for name, expected_reason in expected_reasons.items():
        assert runs.status[name] == "failed" and expected_reason in runs.reason[name]
    assert set(pd.read_csv("out/metrics.csv").forecaster) == {"pod", "persistence"}


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("WrongHorizon", "finite"),
        ("BatchLeak", "batch"),
        ("MutatesInput", "unchanged"),
        ("RandomGain", "seed"),
        ("Raises", "fits"),
    ],
)
def test_check_names_the_broken_rule(name, rule, cli):
    status, output, _ = cli("check", f"plugin.py:{name}")
    assert status == 1 and any(line.startswith("FAIL") and rule in line for line in output.splitlines())


def test_forecasters_load_from_files_modules_entry_points_and_instances(monkeypatch):
    Path("site/plug-1.dist-info").mkdir(parents=True)
    Path("site/plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    Path("site/plug-1.dist-info/entry_points.txt").write_text(
        "[flowcast_bench.forecasters]\nplugged = plug:Scaled\n"
    )
    Path("site/plug.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend("site")
    selection = {
        "file": "plugin.py:Scaled",
        "module": "plug:Scaled",
        "point": "plugged",
        "svr": PodRegressor(SVR(C=10, epsilon=0.01), 6),
    }
    results = bench.run("flow.npy", selection, settings={"file.gain": "0"})
    assert get_metrics_row(results, "file").rrmse == 1 and get_metrics_row(results, "svr").rrmse < 0.2
    assert (
        get_metrics_row(results, "module").mse
        == get_metrics_row(results, "point").mse
        == get_metrics_row(results, "persistence").mse
    )


def test_cache_reuses_results_and_fit_times_until_data_or_options_change(cli):
    first, second = (bench.run("flow.npy", "pod") for _ in range(2))
    assert second.runs.cached.all() and not first.runs.cached.any()
    assert first.runs.fit_s.equals(second.runs.fit_s)
    assert first.metrics.equals(second.metrics)
    for changed_options in (
        {"k": 3},
        {"threads": 1 if first.runs.threads[0] > 1 else 2},
        {"settings": {"pod.rank": 2}},
        {"refit": True},
    ):
        assert not bench.run("flow.npy", "pod", **changed_options).runs.cached[0]
    np.save("flow.npy", 2 * np.load("flow.npy"))
    assert not bench.run("flow.npy", "pod").runs.cached.any()
    assert "9 fits" in cli("cache")[1] and "  0 fits" in cli("cache clear")[1]


def test_cache_is_invalidated_by_editing_a_plugin_or_its_imports():
    Path("helper.py").write_text("GAIN = 0")
    Path("lazy.py").write_text(
        PLUGIN_SOURCE.replace(
            "        self.p = train.p\n",
            "        import helper; self.p, self.gain = train.p, helper.GAIN\n",
            1,
        )
    )

    def run_in_subprocess():
        subprocess.run(
            build_argv(f"{RUN_COMMAND} --forecasters lazy.py:Scaled"), check=True, capture_output=True
        )
        return pd.read_csv("out/runs.csv").iloc[0]

    assert run_in_subprocess().skill != 0 and run_in_subprocess().cached
    Path("helper.py").write_text("GAIN = 1.0")
    assert run_in_subprocess().skill == 0
    assert get_metrics_row(bench.run("flow.npy", "plugin.py:Scaled"), "Scaled").rrmse != 1
    Path("plugin.py").write_text(PLUGIN_SOURCE.replace("self.gain * np", "0.0000000 * np"))
    assert get_metrics_row(bench.run("flow.npy", "plugin.py:Scaled"), "Scaled").rrmse == 1


def test_cache_rebuilds_truncated_entries():
    first = bench.run("flow.npy", "pod")
    for path in cache.get_cache_directory().glob("fits/*/*.npz"):
        path.write_bytes(path.read_bytes()[:-50])
    second = bench.run("flow.npy", "pod")
    assert not second.runs.cached.any() and first.metrics.equals(second.metrics)


def test_cache_write_on_full_disk_does_not_fail_the_run(monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", raise_disk_full)
    assert not bench.run("flow.npy", "pod,cnn", settings={"cnn.steps": 8}).has_failures
    assert not cache.list_entries("fits")


def test_concurrent_commands_resume_after_sigkill_and_match_uninterrupted_fit():
    arguments = "--forecasters cnn --set cnn.steps=480 --threads 1"
    killed_process = subprocess.Popen(build_argv(f"{RUN_COMMAND} {arguments}"))
    while not list(cache.get_cache_directory().glob("fits/*/checkpoint.npz")):
        assert killed_process.poll() is None
        time.sleep(0.01)
    killed_process.kill()
    killed_process.wait()
    assert not Path("out/metrics.csv").exists()
    processes = [subprocess.Popen(build_argv(f"{RUN_COMMAND}{index} {arguments}")) for index in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert sorted(bench.read_results(f"out{index}").runs.cached[0] for index in range(2)) == [False, True]
    uninterrupted = bench.run("flow.npy", "cnn", settings={"cnn.steps": 480}, threads=1, refit=True)
    assert all(bench.read_results(f"out{index}").metrics.equals(uninterrupted.metrics) for index in range(2))


def test_parallel_jobs_match_serial_run_and_worker_crash_fails_only_its_row():
    serial = bench.run("flow.npy", "pod,mean", threads=1)
    parallel = bench.run("flow.npy", "pod,plugin.py:Crashes,mean", jobs=2, threads=1, refit=True)
    assert parallel.runs.status.tolist() == ["ok", "failed", "ok", "ok"] and parallel.runs.contended[0]
    assert parallel.metrics.equals(serial.metrics)


def test_dask_cluster_matches_serial_run_after_a_worker_is_killed():
    from distributed import LocalCluster

    selection = "pod,plugin.py:KillsFirstWorker,mean"
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        remote = bench.run("flow.npy", selection, scheduler=cluster.scheduler_address)
    assert Path("killed").exists() and not remote.has_failures and remote.runs.contended.all()
    assert remote.metrics.equals(bench.run("flow.npy", selection, threads=1, refit=True).metrics)


def test_multiple_datasets_are_separate_tasks(cli):
    np.save("other.npy", create_waves(80))
    assert cli("run --dataset flow.npy,other.npy --forecasters mean --no-figures --out out")[0] == 0
    assert pd.read_csv("out/runs.csv").groupby("dataset").task.first().nunique() == 2
    assert Path("out/tables/leaderboard.tex").exists()


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_external_forecasts_from_exported_windows_match_builtin_scores(suffix, cli):
    assert cli(f"data export flow.npy windows.{suffix} --windows")[0] == 0
    windows = loadmat("windows.mat") if suffix == "mat" else np.load("windows.npz")
    assert len(windows["snapshots"]) == 102
    forecast = np.repeat(windows["test_past"][:, -1:], 6, 1)
    if suffix == "mat":
        savemat("third_party.mat", {"f": forecast})
    else:
        np.savez("third_party.npz", forecast)
    status, output, _ = cli(f"score third_party.{suffix} --dataset flow.npy --no-figures --out out")
    results = bench.read_results("out")
    assert (
        status == 0 and "third_party (external)" in output and results.runs.external.tolist() == [True, False]
    )
    assert get_metrics_row(results, "third_party")[METRICS].equals(
        get_metrics_row(results, "persistence")[METRICS]
    )
    status, _, stderr = cli(f"score third_party.{suffix} --dataset flow.npy -p 5")
    assert status == 2 and "(14, 5, 7, 9, 2)" in stderr


def test_saved_model_forecasts_in_physical_units(cli):
    snapshots = 300 + create_waves(140, dtype=float)
    snapshots[:, 0, 0] = np.nan
    np.save("flow.npy", snapshots[:120])
    assert cli(RUN_COMMAND, "--forecasters dmd --save-models")[0] == 0
    model_path = "out/models/flow-dmd-seed0.npz"
    assert cli("forecast", model_path, "flow.npy --steps 20 --out next.npy")[0] == 0
    assert cli("forecast", model_path, "flow.npy --out next.nc")[0] == 0
    np.testing.assert_allclose(np.load("next.npy"), snapshots[120:], atol=1e-4)
    np.testing.assert_allclose(xr.load_dataset("next.nc").c1, snapshots[120:126, ..., 1], atol=1e-4)
    assert cli("forecast", model_path, "flow.npy --crop x=1: --out next.npy")[0] == 2
    assert cli("forecast flow.npy flow.npy --out next.npy")[0] == 2


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_plugin_annotations_may_use_type_checking_only_imports(header):
    Path("typed.py").write_text(f"""{header}
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import nn

from forecasters import Forecaster
from forecasters.network import TorchForecaster

if TYPE_CHECKING:
    from numbers import Real
    from numpy.typing import NDArray

@dataclass
class Last(Forecaster):
    gain: Real = 0.5

    def fit(self, train, validation):
        self.state["steps"] = train.future[0]

    def predict(self, past: NDArray) -> NDArray:
        return self.gain * past[:, -1:].repeat(len(self.state["steps"]), 1)

class Mixer(TorchForecaster):
    def build(self, k: Real, p, shape):
        return nn.Conv3d(k, p, 1)
""")
    settings = {"Last.gain": "1", "Mixer.steps": "2"}
    runs = bench.run(create_waves(), "Last=typed.py:Last,Mixer=typed.py:Mixer", settings=settings).runs
    assert set(runs.status) == {"ok"}
    score_by_name = runs.set_index("forecaster").score
    assert score_by_name["Last"] == pytest.approx(score_by_name["persistence"])
