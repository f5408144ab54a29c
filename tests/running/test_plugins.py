"""Users' forecasters: caching, memory between passes, subprocesses, tuning and labels."""

import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from synthetic import create_waves

import bench
from forecasters import Forecaster

NOISE = np.random.default_rng(0).standard_normal((600, 4, 5, 1))

PRETRAINED_SOURCE = """
from pathlib import Path
from forecasters import Forecaster

class Undeclared(Forecaster):
    def fit(self, train, validation):
        self.gain = float(Path("weights/gain.txt").read_text())

    def predict(self, past):
        return self.gain * past[:, -1:].repeat(6, 1)

class File(Undeclared):
    depends_on = ["weights/gain.txt"]

class Directory(Undeclared):
    depends_on = [Path("weights")]

class Inherited(File):
    pass
"""

PARALLEL_SOURCE = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import joblib
from torch.utils.data import DataLoader

from forecasters import Forecaster

def compute_gain(value):
    return value / 8

class Gains:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return compute_gain(2)

class Parallel(Forecaster):
    def fit(self, train, validation):
        with ProcessPoolExecutor(1) as executor, multiprocessing.get_context("spawn").Pool(1) as pool:
            gains = [*executor.map(compute_gain, [2]), *pool.map(compute_gain, [2])]
        gains += joblib.Parallel(2)([joblib.delayed(compute_gain)(2)])
        self.gain = sum(gains) + next(iter(DataLoader(Gains(), num_workers=1))).item()

    def predict(self, past):
        return self.gain * past[:, -1:].repeat(6, 1)
"""


@dataclass
class Damped(Forecaster):
    gain: float = 0.9

    def fit(self, train, validation):
        self.p = train.p

    def predict(self, past):
        return self.gain * past[:, -1:].repeat(self.p, 1)


class GrowingAnalog(Forecaster):
    """An analog forecaster that adds each history to its library during `predict`, which leaks test targets."""

    def fit(self, train, validation):
        self.successors = self.create_library()
        self.add_to_library(validation.snapshots)

    def create_library(self):
        return {}

    def add_to_library(self, series):
        for index in range(len(series) - 1):
            self.successors.setdefault(series[index].tobytes(), series[index + 1])

    def predict(self, past):
        forecasts = []
        for history in past:
            self.add_to_library(history)
            steps = [history[-1]]
            for _ in range(6):
                steps.append(self.successors.get(steps[-1].tobytes(), 0 * steps[-1]))
            forecasts.append(steps[1:])
        return np.array(forecasts)


def test_plugin_scores_are_cached_only_with_declared_and_unchanged_files():
    Path("plugin.py").write_text(PRETRAINED_SOURCE)
    Path("weights").mkdir()
    names = [f"plugin.py:{name}" for name in ("Undeclared", "File", "Directory", "Inherited")]
    for gain, expected_cached in [(1, [False] * 4), (1, [False, True, True, False]), (0, [False] * 3)]:
        Path("weights/gain.txt").write_text(str(gain))
        runs = bench.run(create_waves(), names[: len(expected_cached)], vector=True).runs
        assert runs.cached[:-1].tolist() == expected_cached
        np.testing.assert_allclose(runs.score[:-1], runs.score.iloc[-1] if gain else 1)


def test_plugin_can_use_process_pools_joblib_and_dataloader_workers():
    Path("my-model.py").write_text(PARALLEL_SOURCE)
    runs = bench.run(create_waves(), "my-model.py:Parallel").runs
    assert runs.reason[0] == "" and runs.score[0] == runs.score[1]


def test_forecaster_memory_from_test_pass_does_not_leak_into_rollout_or_fitted_model():
    results = bench.run(NOISE, GrowingAnalog(), rollout=24, long_run=24)
    assert results.runs.valid_steps[0] == 0 and results.runs.long_variance[0] == pytest.approx(0)
    assert len(results.fitted("GrowingAnalog").forecaster.successors) == 509


def test_forecaster_memory_does_not_leak_between_test_datasets():
    runs = bench.run(NOISE[:300], GrowingAnalog(), test=[NOISE[300:], NOISE[350:]]).runs
    assert runs.score[runs.label == "GrowingAnalog"].tolist() == [1, 1]


@pytest.mark.parametrize("library_type", ["shared", "uncopyable"])
def test_forecaster_memory_that_deepcopy_cannot_isolate_fails_the_run(library_type):
    class SharedLibrary(dict):
        def __deepcopy__(self, memo):
            return self

    class Analog(GrowingAnalog):
        def create_library(self):
            self.lock = threading.Lock() if library_type == "uncopyable" else None
            return SharedLibrary() if library_type == "shared" else {}

    run = bench.run(NOISE, Analog(), rollout=24).runs.iloc[0]
    assert run.status == "failed" and "keep no memory" in run.reason


class DerivedGain(Damped):
    def __init__(self, half_gain=0.5):
        self.half_gain = half_gain
        self.gain = 2 * half_gain


@pytest.mark.parametrize(
    ("target", "setting", "jobs"),
    [(Damped(), "gain", 1), (Damped, "gain", 2), (DerivedGain(), "half_gain", 1)],
)
def test_tune_chooses_a_setting_of_an_instance_or_a_class(target, setting, jobs):
    results = bench.run(NOISE, {"Ours": target}, tune={f"Ours.{setting}": [0.4, 0, 0.2]}, jobs=jobs)
    run = results.runs.iloc[0]
    assert (run.label, run.trials, run.score, run.settings) == ("Ours", 3, 1, f'{{"{setting}": 0.0}}')


def test_tune_rejects_an_instance_whose_other_settings_are_unknown():
    class UnstoredOffset(Damped):
        def __init__(self, gain=1.0, offset=0.0):
            self.gain = gain + offset

    with pytest.raises(bench.InputError, match=r"store it as self\.offset"):
        bench.run(NOISE, UnstoredOffset(offset=1), tune={"UnstoredOffset.gain": [0, 1]})


def test_user_label_is_unchanged_except_for_swept_settings():
    settings = {"Ours.rank": 2, "dmd.rank": 2}
    runs = bench.run(create_waves(), "Ours=pod,dmd", settings=settings).runs
    assert runs.label[:2].tolist() == ["Ours", "dmd(rank=2)"]
    assert bench.run(create_waves(), {"Ours": Damped(0.5)}).runs.label[0] == "Ours"
    runs = bench.sweep("Ours.delays", [1, 2], create_waves(), "Ours=pod,dmd", settings=settings).runs
    assert runs.label[runs.forecaster == "Ours"].tolist() == ["Ours(delays=1)", "Ours(delays=2)"]


def test_check_notes_a_forecaster_that_cannot_be_saved_without_failing_it(cli):
    Path("plugin.py").write_text(PRETRAINED_SOURCE)
    Path("weights").mkdir()
    Path("weights/gain.txt").write_text("1")
    status, output, _ = cli("check plugin.py:File,mean")
    assert status == 0 and "note File: with --save-models it is not saved" in output
    assert "ok   mean: can be saved" in output
