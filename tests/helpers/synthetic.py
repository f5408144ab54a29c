"""Synthetic datasets with known solutions, and helpers to load, fit and score them."""

import numpy as np

from bench.data.config import DatasetSpec, resolve_dataset_specs
from bench.data.dataset import load_dataset
from bench.data.task import make_task
from bench.running.execution.workers import WorkerPool
from bench.running.jobs.fit import FitJob, activate_job, train_forecaster
from bench.running.jobs.task_source import TaskSource
from bench.running.specs.forecaster_spec import resolve_specs

METRICS = ["mse", "mae", "mad", "r2", "rrmse", "smape"]
QUICK_SETTINGS = {
    "cnn": {"steps": 24},
    "cnn-paper": {"epochs": 2},
    "pod-lstm": {"steps": 24, "hidden": 16},
    "fno": {"steps": 8, "width": 8},
    "unet": {"steps": 8, "width": 4},
    "gnn": {"steps": 8, "width": 4},
    "spectral": {"steps": 8},
    "hybrid": {"steps": 16, "width": 8},
}
"""The settings that give each network-based forecaster a very short fit."""


def create_waves(length=120, height=7, width=9, dtype=np.float32, noise=0.0):
    """Return three travelling sinusoids in two variables, (length, height, width, 2), plus seeded Gaussian `noise`."""
    t, y, x = np.ogrid[:length, :height, :width]
    u = 1 + np.sin(0.5 * x - 0.31 * t) + 0.5 * np.cos(0.7 * y + 0.2 * x + 0.53 * t)
    v = 0.3 * np.sin(0.9 * x + 0.4 * y - 0.87 * t)
    fields = np.stack([u, v], -1)
    return (fields + noise * np.random.default_rng(0).standard_normal(fields.shape)).astype(dtype)


def create_ramp(length=100, shape=(4, 5, 1)):
    """Return `length` snapshots of `shape`, each filled with its time index."""
    return np.arange(length, dtype=np.float32).reshape(-1, *[1] * len(shape)) + np.zeros(shape, np.float32)


def get_quick_settings(*names):
    """Return the QUICK_SETTINGS of the forecasters `names`, keyed by "forecaster.setting"."""
    settings = {}
    for name in names:
        settings |= {f"{name}.{key}": value for key, value in QUICK_SETTINGS.get(name, {}).items()}
    return settings


def read_test_dataset(dataset, **options):
    """Return the FlowDataset that `dataset` (a name, path, array or config) gives with `options`."""
    return load_dataset(*resolve_dataset_specs(dataset, options)[0])


def create_test_task(dataset, **options):
    """Return the Task that `dataset` (a name, path, array or config) gives with `options`."""
    config, data = resolve_dataset_specs(dataset, options)[0]
    return make_task(config, load_dataset(config, data))


def create_forecaster_spec(name, settings):
    """Return the ForecasterSpec of the forecaster `name` with `settings`."""
    return resolve_specs(name, settings, WorkerPool())[0]


def fit_on_task(name, task, settings=None):
    """Return the forecaster `name`, fitted on `task` as the runner does, with `settings` or its QUICK_SETTINGS."""
    spec = create_forecaster_spec(name, get_quick_settings(name) if settings is None else settings)
    with activate_job(FitJob(spec, TaskSource(DatasetSpec(task.config), task.key))) as job:
        return train_forecaster(job, task)[0]


def get_only_task(results):
    """Return the results of the single task in `results`."""
    (task,) = results.by_task.values()
    return task


def get_metrics_row(results, forecaster, scale="physical", variable="all", horizon="mean"):
    """Return the metrics row of `forecaster` at `scale`, `variable` and `horizon`. Assert that no run failed."""
    rows = results.metrics
    assert not results.has_failures, results.runs.reason.tolist()
    return rows[
        (rows.forecaster == forecaster)
        & (rows.scale == scale)
        & (rows.variable == variable)
        & (rows.horizon == horizon)
    ].iloc[0]
