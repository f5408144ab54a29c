"""Fitting one forecaster with one seed on a task's training windows, or loading that fit from the cache."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bench.data.calibration import CalibrationSplit, reserve_calibration_windows
from bench.data.task import Task
from bench.data.xarray_labels import XarrayLabels
from bench.running.execution import devices
from bench.running.execution.isolation import copy_read_only, isolate_global_state, seed_global_generators
from bench.running.execution.peak_memory import PeakMemory, measure_peak_memory
from bench.running.jobs.cache_keys import compute_fit_key, is_cacheable
from bench.running.jobs.task_source import TaskSource
from bench.running.specs.forecaster_spec import ForecasterSpec
from bench.running.specs.metric_spec import ScoringSpec
from bench.scoring.metric_evaluator import ScoringConfig
from bench.scoring.predictor import DivergedForecastError
from bench.scoring.rollout import RolloutConfig
from bench.scoring.run_result import RunResult, RunRow
from bench.store.code_version import compute_plugin_digests
from bench.store.fit_cache import CachedFit, open_cached_fit
from bench.store.saved_model import FittedModel
from bench.support.console import track_progress
from forecasters.core.interface import (
    Context,
    Forecaster,
    NotApplicable,
    check_applicable,
    resolve_capabilities,
    takes_inputs,
)
from forecasters.core.windows import Windows

MEMORY_SETTINGS = ("batch", "width", "hidden")
"""The settings with which a network's GPU memory grows."""


@dataclass(frozen=True)
class FitJob:
    """Everything that any process needs to produce a row of runs.csv for each task in `task_sources`."""

    spec: ForecasterSpec
    task_source: TaskSource
    seed: int = 0
    threads: int = 1
    device: str = "cpu"
    job_index: int = 0
    """An index that is unique among the jobs that run concurrently on this machine."""
    rollout: RolloutConfig | None = None
    long_steps: int | None = None
    contended: bool = False
    refit: bool = False
    model_path: Path | None = None
    extra_task_sources: tuple[TaskSource, ...] = ()
    """The tasks that differ from `task_source` only in their test data set."""
    forecast_paths: tuple[Path, ...] = ()
    """The output file for the test forecasts on each of `task_sources`; empty if none are saved."""
    is_trial: bool = False
    """Whether the job is a tuning trial, which is scored on validation windows only."""
    finished_trials: tuple[RunRow, ...] = ()
    """A row for each tuning candidate, if other processes have already run the trials."""
    calibrate: bool = False
    """Whether windows are withheld from the fit to calibrate prediction intervals."""
    scoring: ScoringSpec = field(default_factory=ScoringSpec)

    @property
    def task_sources(self) -> tuple[TaskSource, ...]:
        """All the tasks on which the fit is scored."""
        return self.task_source, *self.extra_task_sources

    def load_scoring_config(self) -> ScoringConfig:
        """Return the job's metrics. A deterministic forecaster samples with seed 0, as its seeds share a cache."""
        return self.scoring.load_config(self.seed if self.spec.uses_seed else 0)

    def split_validation(self, task: Task) -> CalibrationSplit:
        """Return the part of `task` that this fit may see, and any windows that are withheld for calibration."""
        return reserve_calibration_windows(task) if self.calibrate else CalibrationSplit(task)


@dataclass(frozen=True)
class TrainingResult:
    """A fitted forecaster, with its fit's time and memory, and whether it came from the cache."""

    forecaster: Forecaster
    fit_seconds: float
    peak_memory: PeakMemory
    is_cached: bool
    initial_allocation_counts: dict[int, int]
    """The number of allocations on each GPU before the forecaster was fitted or loaded."""


def build_failure_result(error: BaseException, spec: ForecasterSpec | None = None) -> RunResult:
    """Return the result of a forecaster that raised `error`. A GPU memory error names settings of `spec` to lower."""
    if spec and devices.is_gpu_memory_error(error):
        options = [f"--set {spec.name}.{name}" for name in MEMORY_SETTINGS if name in spec.settings]
        advice = [f"lower {' or '.join(options)}"] if options else []
        advice += ["shrink the data set with --crop, --downsample or --every", "or pass --device cpu"]
        return RunResult(RunRow(status="failed", reason=f"the GPU ran out of memory; {', '.join(advice)}"))
    if isinstance(error, NotApplicable):
        return RunResult(RunRow(status="not-applicable", reason=str(error)))
    reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
    return RunResult(
        RunRow(status="failed", diverged=isinstance(error, DivergedForecastError), reason=reason)
    )


def estimate_memory_bytes(job: FitJob) -> int:
    """Return the bytes that the largest candidate of `job` needs. Run each one's `check`, but train nothing."""
    task = job.task_source.get_task()
    estimates = []
    with activate_job(job):
        for spec in job.spec.candidates or [job.spec]:
            forecaster = spec.build_forecaster()
            train_windows = _prepare_windows(task.train, spec, forecaster)
            check_applicable(forecaster, train_windows)
            estimates.append(int(forecaster.memory(train_windows)))
    return max(estimates)


@contextmanager
def activate_job(job: FitJob) -> Iterator[FitJob]:
    """Apply the seed, thread limit and device of `job` in a `with` block. Yield `job` with its device resolved."""
    job.spec.load_class()  # thread limits apply only to libraries that are already imported
    device = devices.select_device(job.device, job.job_index)
    with isolate_global_state(job.seed, job.threads), devices.use_device(device):
        yield replace(job, device=device)


def open_fit_cache(job: FitJob, task: Task) -> AbstractContextManager[CachedFit]:
    """Return the cache entry of `job` on `task`, or a temporary one if its forecaster may read undeclared files."""
    return open_cached_fit(compute_fit_key(job.spec, task, job.seed, job.threads, job.device), job.refit)


def compute_source_digests(spec: ForecasterSpec) -> dict[str, str]:
    """Return, by path, the digest of each user file and library on which a cached result of `spec` depends."""
    return compute_plugin_digests(spec.load_class()) if spec.is_plugin and is_cacheable(spec) else {}


def train_forecaster(job: FitJob, task: Task, checkpoint: Path | None = None) -> tuple[Forecaster, float]:
    """Fit a new forecaster for `job` on `task`, and return it with its fit time in seconds.

    Only a built-in forecaster has a `checkpoint`. Its time includes any work that it resumes or shares.
    """
    spec = job.spec
    forecaster = spec.build_forecaster()
    train_windows = _prepare_windows(task.train, spec, forecaster)
    validation_windows = _prepare_windows(task.validation, spec, forecaster)
    check_applicable(forecaster, train_windows)
    shared = task.shared_results.setdefault((task.fit_key, job.threads), {}) if checkpoint else None
    context = Context(
        job.seed, job.device, checkpoint, lambda steps: track_progress(steps, spec.label), shared
    )
    vars(forecaster)["context"] = context  # works on a frozen dataclass too
    start_time = time.perf_counter()
    forecaster.fit(train_windows, validation_windows)
    elapsed_seconds = time.perf_counter() - start_time
    vars(forecaster)["context"] = replace(context, shared=None)  # a fitted model must not keep them in memory
    return forecaster, elapsed_seconds + (forecaster.summary.resumed_s if checkpoint else 0)


def load_or_train(job: FitJob, task: Task, cache_entry: CachedFit) -> TrainingResult:
    """Return the forecaster of `job` from `cache_entry`, or fit it on `task` and cache it.

    Only built-in forecasters are cached, as nothing guarantees that another's `state` holds its whole fit.
    """
    allocation_counts = devices.count_gpu_allocations()
    seed_global_generators(job.seed)
    if not job.spec.is_builtin:
        compute_source_digests(job.spec)  # records the digests now, as files may be edited during the fit
    elif fitted_model := cache_entry.read_model():
        fitted_model.forecaster.context = Context(job.seed, job.device)
        peak_memory = PeakMemory(fitted_model.peak_mb, fitted_model.peak_gpu_mb)
        return TrainingResult(
            fitted_model.forecaster, fitted_model.fit_seconds, peak_memory, True, allocation_counts
        )
    checkpoint = cache_entry.checkpoint_path if job.spec.is_builtin else None
    with measure_peak_memory() as peak_memory:
        forecaster, fit_seconds = train_forecaster(job, task, checkpoint)
    if job.spec.is_builtin:
        fitted_model = build_fitted_model(job, task, forecaster, fit_seconds)
        cache_entry.store_model(
            replace(fitted_model, peak_mb=peak_memory.host_mb, peak_gpu_mb=peak_memory.gpu_mb)
        )
    return TrainingResult(forecaster, fit_seconds, peak_memory, False, allocation_counts)


def build_fitted_model(job: FitJob, task: Task, forecaster: Forecaster, fit_seconds: float) -> FittedModel:
    """Return `forecaster` with the metadata from `job` and `task` that is needed to apply it to a new data set."""
    spec = job.spec
    layout = task.train.layout
    labels = XarrayLabels.from_dataset(task.dataset)
    input_names = layout.inputs if takes_inputs(forecaster) else ()
    trajectory_inputs = []
    if task.train.inputs is not None:
        trajectory_inputs = np.split(task.train.inputs, task.train.run_starts[1:])
    constant_input_names = tuple(
        name
        for column, name in enumerate(input_names)
        if not any(np.ptp(values[:, column]) for values in trajectory_inputs)
    )
    return FittedModel(
        forecaster=forecaster,
        name=str(spec.target) if spec.is_builtin else type(forecaster).__name__,
        is_plugin=not spec.is_builtin,
        settings=spec.settings,
        k=task.config.k,
        p=task.config.p,
        variables=layout.variables,
        dt=layout.dt,
        valid_mask=layout.valid,
        training_mean=task.statistics.mean_field.astype(task.train.snapshots.dtype),
        config=replace(task.config, source=()),
        fit_seconds=fit_seconds,
        inputs=input_names,
        constant_inputs=constant_input_names,
        static_fields=layout.static_fields if forecaster.takes_static_fields() else (),
        axes=labels.axes,
        attributes=labels.attributes,
        coordinates=labels.coordinates,
    )


def _prepare_windows(windows: Windows, spec: ForecasterSpec, forecaster: Forecaster) -> Windows:
    """Return the part of `windows` that `forecaster` declares it needs, as a copy unless `spec` is built in."""
    if not resolve_capabilities(forecaster).needs_fit:
        windows = replace(
            windows,
            snapshots=windows.snapshots[:0],
            origins=windows.origins[:0],
            run_starts=(0,),
            filled=None,
            skipped=None,
            inputs=None if windows.inputs is None else windows.inputs[:0],
            static_fields=None if windows.static_fields is None else windows.static_fields[:0],
        )
    if windows.inputs is not None and not takes_inputs(forecaster):
        windows = replace(windows, inputs=None, layout=replace(windows.layout, inputs=()))
    if windows.static_fields is not None and not forecaster.takes_static_fields():
        windows = replace(windows, static_fields=None, layout=replace(windows.layout, static_fields=()))
    return windows if spec.is_builtin else copy_read_only(windows)
