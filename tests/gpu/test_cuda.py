"""The networks on a CUDA GPU, with the CPU and eager execution as references."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from networks import NETWORKS, create_network_task
from synthetic import QUICK_SETTINGS, create_waves, get_quick_settings
from well_files import write_well_dataset

import bench
from bench.running.execution.isolation import isolate_global_state
from forecasters.core.interface import Context, call_predict
from forecasters.core.rollout import roll_out

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")

DATA_DEPENDENT_PLUGIN = """
from torch import nn
from forecasters.network import TorchForecaster

class Branching(nn.Conv3d):
    def forward(self, past):
        return super().forward(past if past.isfinite().all() else past.nan_to_num())

class Mixer(TorchForecaster):
    def build(self, k, p, shape):
        return Branching(k, p, 1)
"""


@pytest.fixture(autouse=True)
def runner_isolation():
    with isolate_global_state(seed=0, threads=2):
        yield


def fit_network(name, task, device="cuda", use_graphs=True, **context):
    model = NETWORKS[name]()
    model.context = Context(device=device, **context)
    model.supports_cuda_graphs = use_graphs
    model.fit(task.train, task.validation)
    return model


def assert_fits_equal(actual, expected):
    assert actual.summary.curves == expected.summary.curves
    for key, value in expected.state.items():
        np.testing.assert_array_equal(actual.state[key], value, key)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("has_gaps_and_inputs", [False, True])
def test_cuda_graph_training_matches_eager_training_exactly(name, has_gaps_and_inputs, monkeypatch):
    task = create_network_task(has_gaps_and_inputs)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    eager_model = fit_network(name, task, use_graphs=False)
    assert not replays
    assert_fits_equal(fit_network(name, task), eager_model)
    assert len(replays) >= eager_model.summary.steps - 6


@pytest.mark.parametrize("name", NETWORKS)
def test_gpu_training_reaches_the_validation_loss_of_cpu_training(name):
    task = create_network_task()
    cpu_losses = fit_network(name, task, "cpu").summary.curves["validation_loss"]
    gpu_losses = fit_network(name, task, "cuda").summary.curves["validation_loss"]
    assert gpu_losses[0] == pytest.approx(cpu_losses[0], rel=1e-3)
    assert min(gpu_losses) == pytest.approx(min(cpu_losses), rel=0.15)


@pytest.mark.parametrize("name", NETWORKS)
def test_checkpoint_resume_on_gpu_matches_uninterrupted_fit(name, tmp_path):
    def interrupt_after_three_rounds(rounds):
        yield from rounds[:3]
        raise KeyboardInterrupt

    task = create_network_task()
    checkpoint = tmp_path / "checkpoint.npz"
    with pytest.raises(KeyboardInterrupt):
        fit_network(name, task, checkpoint=checkpoint, track=interrupt_after_three_rounds)
    resumed = fit_network(name, task, checkpoint=checkpoint)
    assert resumed.summary.resumed_s > 0
    assert_fits_equal(resumed, fit_network(name, task))


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "spectral"])
def test_gpu_rollout_matches_repeated_cpu_forecasts(name):
    task = create_network_task(has_gaps_and_inputs=True)
    gpu_model = fit_network(name, task)
    cpu_model = NETWORKS[name]()
    cpu_model.state = gpu_model.state
    windows = task.test[:2]
    inputs = task.get_rollout_inputs(windows.origins, 13)
    expected = roll_out(lambda *window: call_predict(cpu_model, *window), windows.p, windows.past, 13, inputs)
    expected = np.hstack(list(expected))
    for model in (gpu_model, gpu_model, copy.deepcopy(gpu_model)):
        actual = np.hstack(list(model.roll_out_on_device(windows.past, 13, inputs)))
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(12,), (8, 9), (4, 5, 6)])
def test_gpu_run_verifies_and_its_saved_networks_forecast_the_same_on_a_cpu(shape):
    values = create_waves(120, 1, np.prod(shape), noise=0.05).reshape(120, *shape, 2)
    np.save("flow.npy", values)
    names = [name for name in QUICK_SETTINGS if len(shape) == 2 or not name.startswith("cnn")]
    axes = "zyx"[-len(shape) :]
    options = {
        "axes": f"t{axes}c",
        "periodic": axes,
        "settings": get_quick_settings(*names),
        "figures": False,
    }
    results = bench.run("flow.npy", names, out="out", save_models=True, rollout=8, long_run=40, **options)
    runs = results.runs.set_index("forecaster")
    assert not results.has_failures, runs.reason.tolist()
    assert set(runs.device[names]) == {"cuda"}
    assert set(runs.gpu[names]) == {torch.cuda.get_device_name()}
    for model in map(bench.load, Path("out/models").iterdir()):
        expected = results.fitted(model.name).predict(values[None, -10:])
        np.testing.assert_allclose(model.predict(values[None, -10:]), expected, atol=1e-4, err_msg=model.name)
    assert bench.verify("out")
    assert bench.run("flow.npy", names, refit=True, **options).runs.score.equals(results.runs.score)


def test_streamed_training_on_the_well_matches_resident_training(monkeypatch):
    write_well_dataset("waves", snapshot_count=14)
    options = {"protocol": "well", "settings": get_quick_settings("unet", "fno"), "refit": True}
    expected = bench.run("waves", "unet,fno", **options)
    assert expected.runs.device.tolist() == ["cuda", "cuda", "cpu"]
    assert (expected.runs.peak_gpu_mb[:2] > 0).all()
    monkeypatch.setattr("forecasters.core.streaming.MIN_STREAMED_BYTES", 0)
    monkeypatch.setattr("forecasters.core.streaming.MAX_SLICE_BYTES", 0)
    for gpu_memory_fraction in (0.5, 0):  # uploaded a chunk at a time, and then loaded for each batch
        monkeypatch.setattr("forecasters.neural.batches.MAX_GPU_MEMORY_FRACTION", gpu_memory_fraction)
        actual = bench.run("waves", "unet,fno", **options)
        np.testing.assert_allclose(actual.rollouts.value, expected.rollouts.value, rtol=1e-6)


def test_jobs_run_a_builtin_and_a_data_dependent_plugin_on_the_gpu():
    Path("mine.py").write_text(DATA_DEPENDENT_PLUGIN)
    settings = get_quick_settings("unet") | {"Mixer.steps": 32}
    results = bench.run(create_waves(noise=0.05), "unet,mine.py:Mixer", settings=settings, jobs=2)
    assert not results.has_failures
    assert results.runs.device[:2].str.startswith("cuda").all()


def test_gpu_memory_error_names_the_batch_setting_and_does_not_fail_the_next_fit():
    total_bytes = torch.cuda.get_device_properties().total_memory
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**29) / total_bytes)
    try:
        settings = {"unet.steps": 8, "unet.batch": 64, "unet.width": 96} | get_quick_settings("cnn")
        runs = bench.run(create_waves(120, 96, 96, noise=0.05), "unet,cnn", settings=settings).runs
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert runs.status.tolist() == ["failed", "ok", "ok"]
    assert "lower --set unet.batch" in runs.reason[0]
