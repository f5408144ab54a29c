"""Benchmarks of each forecaster's fit, prediction and accuracy. Networks are trained for few steps."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bench
from bench.data.config import DatasetSpec
from bench.running.jobs.fit import FitJob, train_forecaster
from bench.running.jobs.task_source import TaskSource
from bench.running.specs.forecaster_spec import ForecasterSpec, resolve_settings
from forecasters.core.interface import Forecaster
from forecasters.neural.spectral import Spectral
from forecasters.pde.forecaster import Pde
from forecasters.registry import FORECASTERS

from .inputs import SHAPES, BenchmarkBase, create_periodic_task, create_snapshots, create_task

TRAINING_BUDGETS = {
    "cnn.steps": 96,
    "cnn-paper.epochs": 2,
    "pod-lstm.steps": 32,
    "fno.steps": 4,
    "unet.steps": 8,
    "gnn.steps": 8,
    "hybrid.steps": 32,
}
PERIODIC_FORECASTERS: dict[str, Callable[[], Forecaster]] = {
    "pde": Pde,
    "spectral": partial(Spectral, steps=32),
}
BENCHMARKED_NAMES = [
    name
    for name, builtin in FORECASTERS.items()
    if not builtin.is_pretrained and name not in PERIODIC_FORECASTERS
]


def _create_spec(name: str) -> ForecasterSpec:
    """Return the resolved spec of the built-in forecaster `name`, with its TRAINING_BUDGETS as overrides."""
    overrides = {
        key.rpartition(".")[2]: value for key, value in TRAINING_BUDGETS.items() if key.startswith(f"{name}.")
    }
    return resolve_settings(ForecasterSpec(name, name, overrides))


# Import the forecasters once, before asv forks its processes. Optimisers import torch._dynamo on first use.
FORECASTER_SPECS = {name: _create_spec(name) for name in BENCHMARKED_NAMES}
importlib.import_module("torch._dynamo")


class Forecasters(BenchmarkBase):
    """Every forecaster that needs neither a download nor a periodic grid, on a small and a large data set."""

    params = (BENCHMARKED_NAMES, list(SHAPES))
    param_names = ("forecaster", "size")

    def setup_cache(self) -> str:
        """Fit and save all models, and return their directory. This keeps kernel compilation out of the timings."""
        os.environ["BENCH_CACHE"] = "cache"
        for size in SHAPES:
            bench.run(
                create_snapshots(size),
                BENCHMARKED_NAMES,
                settings=TRAINING_BUDGETS,
                name=size,
                variables=("u", "v"),
                out=size,
                figures=False,
                save_models=True,
            )
        return os.getcwd()

    def setup(self, cache_directory: str, name: str, size: str) -> None:
        self.task = create_task(size)
        self.output_directory = Path(cache_directory, size)
        self.job = FitJob(FORECASTER_SPECS[name], TaskSource(DatasetSpec(self.task.config), self.task.key))
        fitted_models = map(bench.load, self.output_directory.glob(f"models/{size}-{name}[-_]*"))
        self.forecaster = next(model for model in fitted_models if model.name == name).forecaster
        self.forecaster.predict(self.task.test[:1].past)

    def time_fit(self, *_: str) -> None:
        train_forecaster(self.job, self.task)

    def time_predict_one(self, *_: str) -> None:
        self.forecaster.predict(self.task.test[:1].past)

    def time_predict_batch(self, *_: str) -> None:
        self.forecaster.predict(self.task.test.past)

    def peakmem_fit(self, *_: str) -> None:
        self.time_fit()

    def peakmem_predict_one(self, *_: str) -> None:
        self.time_predict_one()

    def peakmem_predict_batch(self, *_: str) -> None:
        self.time_predict_batch()

    def track_rrmse(self, cache_directory: str, name: str, size: str) -> float:
        return float(bench.read_results(self.output_directory).runs.set_index("forecaster").score[name])


class PeriodicForecasters(BenchmarkBase):
    """The forecasters for periodic grids, on decaying turbulence."""

    params = (list(PERIODIC_FORECASTERS),)
    param_names = ("forecaster",)

    def setup(self, name: str) -> None:
        self.task = create_periodic_task()
        self.forecaster = PERIODIC_FORECASTERS[name]()
        self.forecaster.fit(self.task.train, self.task.validation)

    def time_fit(self, name: str) -> None:
        PERIODIC_FORECASTERS[name]().fit(self.task.train, self.task.validation)

    def time_predict_batch(self, _: str) -> None:
        self.forecaster.predict(self.task.test.past)
