"""No forecaster can use leaked test data, or affect another forecaster's score or report."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from synthetic import create_ramp, create_waves

import bench
from forecasters.baselines.naive import Mean, Persistence
from forecasters.modal.pod import Pod

LOW_NOISE_FLOW = create_waves(400, dtype=float, noise=1e-5)
PLUGIN_IMPORTS = (
    "import os, sys\nimport numpy as np\nfrom forecasters.baselines.naive import Mean, Persistence\n"
)
RUN_COMMAND = "run --dataset flow.npy --no-figures --out out --forecasters"


@pytest.fixture(autouse=True)
def flow_file(private_directories):
    np.save("flow.npy", create_waves(noise=0.05)[..., :1])


def write_plugin(body, file="plugin.py", name="Plugin"):
    """Write `body` to `file`, after the common imports, and return the target FILE.py:Class of the class `name`."""
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(PLUGIN_IMPORTS + body)
    return f"{file}:{name}"


class BatchLeak(Pod):
    """Blends `leak_fraction` of the first target, read from the batch's next history, into the `rows` of a batch."""

    rows = slice(None)
    leak_fraction = 1.0

    def predict(self, past):
        forecast = super().predict(past)
        rows = np.arange(len(past) - 1)[self.rows]
        forecast[rows, 0] += self.leak_fraction * (past[rows + 1, -1] - forecast[rows, 0])
        return forecast


class PartialBatchLeak(BatchLeak):
    rows = slice(1, 5)
    leak_fraction = 0.005


class BaseArrayLeak(Pod):
    def predict(self, past):
        forecast = super().predict(past)
        base_array = past
        while getattr(base_array, "base", None) is not None:
            base_array = base_array.base
        if base_array.size == LOW_NOISE_FLOW.size:
            target_indices = [abs(LOW_NOISE_FLOW - last).sum((1, 2, 3)).argmin() + 1 for last in past[:, -1]]
            forecast[:, 0] = LOW_NOISE_FLOW[target_indices]
        return forecast


@pytest.mark.parametrize("forecaster_class", [BatchLeak, PartialBatchLeak, BaseArrayLeak])
def test_reading_later_windows_does_not_improve_a_near_zero_score(forecaster_class):
    runs = bench.run(
        LOW_NOISE_FLOW, {"reference": Pod(), "leaking": forecaster_class()}, rollout=12
    ).runs.set_index("label")
    assert runs.score["reference"] < 1e-4 and runs.score["leaking"] == runs.score["reference"]


@pytest.mark.parametrize("direction", [1, -1])
def test_memory_of_adjacent_windows_fails_the_run_at_near_zero_error(direction):
    neighbours = {}

    class NeighbourMemory(Pod):
        def predict(self, past):
            for history in past:
                key_snapshot, neighbour = (
                    (history[-2], history[-1]) if direction > 0 else (history[1], history[0])
                )
                neighbours[key_snapshot.tobytes()] = neighbour
            is_memorised = [history[-1 if direction > 0 else 0].tobytes() in neighbours for history in past]
            return super().predict(past) + 1e-6 * np.reshape(is_memorised, (-1, 1, 1, 1, 1))

    run = bench.run(LOW_NOISE_FLOW, [NeighbourMemory()]).runs.iloc[0]
    assert run.status == "failed" and "between calls" in run.reason


def test_validation_arrays_are_not_views_of_the_test_split():
    base_array_maxima = []

    class BaseArrayInspector(Mean):
        def fit(self, train, validation):
            array = validation.snapshots
            while getattr(array, "base", None) is not None:
                array = array.base
            base_array_maxima.append(array.max())
            super().fit(train, validation)

    bench.run(create_ramp(100), [BaseArrayInspector()])
    assert base_array_maxima == [84]


def test_mutation_of_windows_or_process_state_does_not_affect_other_scores():
    class StateMutator(Mean):
        def fit(self, train, validation):
            super().fit(train, validation)
            for array in (train.layout.valid, train.snapshots, validation.origins):
                array.flags.writeable = True
                array[:3] = 0
            torch.set_default_dtype(torch.float64)
            os.chdir("/")

    options = {"settings": {"cnn.steps": 8}, "refit": True}
    expected = bench.run("flow.npy", "linear,cnn", **options)
    working_directory = Path.cwd()
    actual = bench.run("flow.npy", [StateMutator(), "linear", "cnn"], **options)
    assert actual.runs.score[1:].tolist() == expected.runs.score.tolist()
    assert Path.cwd() == working_directory


def test_plugin_monkeypatch_at_import_does_not_affect_other_scores():
    target = write_plugin(
        "Persistence.predict = lambda self, past: 0 * past[:, :6]\nclass Plugin(Persistence): pass"
    )
    score = bench.run("flow.npy", target).runs.set_index("label").score
    assert (
        score["Plugin"] == 1 and score["persistence"] == bench.run("flow.npy", [], refit=True).runs.score[0]
    )


MODEL_IMPORTER_SOURCE = """
import model

class Plugin(Persistence):
    def predict(self, past):
        return model.GAIN * super().predict(past)
"""


@pytest.mark.parametrize("use_cluster", [False, True])
def test_plugins_import_their_own_modules_despite_a_name_collision(use_cluster):
    from distributed import LocalCluster

    selection = {
        directory: write_plugin(MODEL_IMPORTER_SOURCE, f"{directory}/plugin.py") for directory in "ab"
    }
    Path("a/model.py").write_text("GAIN = 1")
    Path("b/model.py").write_text("GAIN = 0")
    if use_cluster:
        with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
            runs = bench.run("flow.npy", selection, scheduler=cluster.scheduler_address).runs
    else:
        runs = bench.run("flow.npy", selection).runs
    assert runs.score.tolist() == [runs.score[2], 1, runs.score[2]]


def test_random_subclass_of_deterministic_forecaster_is_fitted_per_seed():
    target = write_plugin(
        "class Plugin(Mean):\n"
        "    def fit(self, train, validation):\n"
        "        super().fit(train, validation)\n"
        "        self.state['forecast'] += np.random.rand()"
    )
    runs = bench.run("flow.npy", f"{target},mean", seeds=3).runs.groupby("label")
    assert runs.score.nunique().to_dict() == {"Plugin": 3, "mean": 1, "persistence": 1}
    assert runs.random.all().to_dict() == {"Plugin": True, "mean": False, "persistence": False}


def test_forecaster_is_random_unless_it_declares_otherwise():
    class Undeclared(Persistence):
        pass

    class Declared(Persistence):
        uses_seed = False

    runs = bench.run("flow.npy", [Undeclared(), Declared(), Pod()]).runs
    assert runs.random.tolist() == [True, False, False, False]


def test_forecaster_that_fails_on_one_seed_or_diverges_is_unranked():
    class NanOnSecondSeed(Pod):
        def predict(self, past):
            return super().predict(past) * (np.nan if self.context.seed else 1)

    class SingleSpike(Pod):
        def predict(self, past):
            forecast = super().predict(past)
            forecast[past[:, -1, 0, 0, 0] == LOW_NOISE_FLOW[380, 0, 0, 0], 0, 0, 0, 0] = 100
            return forecast

    results = bench.run(LOW_NOISE_FLOW, [NanOnSecondSeed(), SingleSpike()], seeds=2)
    ranking = results.ranking.set_index("label")
    assert ranking.standing.to_dict() == {
        "persistence": "best",
        "SingleSpike": "unranked",
        "NanOnSecondSeed": "unranked",
    }
    assert (
        np.isnan(ranking.score["NanOnSecondSeed"])
        and ranking.score["SingleSpike"] < ranking.score["persistence"]
    )
    assert "persistence has the lowest error" in repr(results) and "NanOnSecondSeed, seed 1: failed" in repr(
        results
    )


@pytest.mark.parametrize(
    ("method", "expected_status"),
    [
        ("def fit(self, train, validation): os._exit(0)", 1),
        ("def fit(self, train, validation): raise KeyboardInterrupt", 1),
        ("def __init__(self): sys.exit()", 1),
        ("def check(self, train): os._exit(0)", 1),
        ("def predict(self, past): return np.full(super().predict(past).shape, 1e160)", 1),
        ("def fit(self, train, validation): os.chdir('/'); super().fit(train, validation)", 0),
    ],
)
def test_plugin_crash_spares_other_results_and_check_has_the_same_exit_status(method, expected_status, cli):
    target = write_plugin(f"class Plugin(Mean):\n    {method}")
    assert cli(RUN_COMMAND, f"{target},linear")[0] == expected_status == cli("check", target)[0]
    standing = bench.read_results("out").ranking.set_index("label").standing
    assert (standing["Plugin"] == "unranked") == bool(expected_status) and standing["linear"] != "unranked"


@pytest.mark.parametrize("exit_statement", ["sys.exit()", "os._exit(0)"])
def test_plugin_exit_at_import_is_an_input_error(exit_statement):
    argv = [sys.executable, "-m", "bench", *RUN_COMMAND.split(), write_plugin(exit_statement)]
    process = subprocess.run(argv, capture_output=True, text=True)
    assert process.returncode == 2 and "plugin.py" in process.stderr and "Traceback" not in process.stderr


def test_invalid_summary_fields_are_omitted_with_a_note_and_cannot_overwrite_error_sums():
    class InvalidSummary(Mean):
        def fit(self, train, validation):
            super().fit(train, validation)
            summary = self.summary
            summary.trials = "many"
            summary.steps = 1e30
            summary.parameters = np.int64(7)
            summary.notes = "one note"
            summary.chosen = {"rank": np.int64(3), (1, 2): object()}
            summary.curves = {"squared": [0], "step": [1], "validation_loss": [], "training_loss": None}

    results = bench.run("flow.npy", [InvalidSummary(), "mean"], out="out")
    run = results.runs.iloc[0]
    assert (run.parameters, run.trials, run.settings) == (7, 0, '{"rank": 3}')
    assert run.notes.startswith("one note; its summary.trials") and run.score == results.runs.score[1]
    assert bench.read_results("out").ranking.set_index("label").score["InvalidSummary"] == run.score


@pytest.mark.parametrize(
    "method",
    [
        "def fit(self, train, validation): train.layout.valid[0] = False",
        "def predict(self, past): return super().predict(past) * (np.nan if self.context.seed else 1)",
        "def predict(self, past): return super().predict(past) + 1e3",
        "def fit(self, train, validation): super().fit(train, validation); self.summary.trials = 'many'",
        "uses_seed = False\n    def predict(self, past): return super().predict(past) + self.context.seed",
    ],
)
def test_check_reports_each_fault_that_would_affect_a_run(method, cli):
    status, output, _ = cli("check", write_plugin(f"class Plugin(Mean):\n    {method}"))
    assert status == 1 and output.count("FAIL") == 1


def test_check_passes_a_plugin_that_requires_the_inputs_argument(cli):
    method = "def predict(self, past, inputs): return super().predict(past)"
    assert cli("check", write_plugin(f"class Plugin(Mean):\n    {method}"))[0] == 0
