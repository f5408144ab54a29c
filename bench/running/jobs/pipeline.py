"""Running a `FitJob`: tuning, fitting, scoring and saving, each of which is skipped if its result is cached."""

import json
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from bench.data.task import Task
from bench.running.execution import devices
from bench.running.jobs.artifacts import calibrate_forecaster, open_forecast_writer, save_model
from bench.running.jobs.cache_keys import compute_scoring_key
from bench.running.jobs.fit import (
    FitJob,
    TrainingResult,
    activate_job,
    build_failure_result,
    build_fitted_model,
    compute_source_digests,
    load_or_train,
    open_fit_cache,
)
from bench.running.jobs.fit_summary import sanitise_summary
from bench.running.jobs.tuning import run_trial, select_candidate
from bench.scoring.evaluation import ValidatedFit, evaluate_forecaster, validate_fit
from bench.scoring.prediction_intervals import Calibration
from bench.scoring.run_result import RunResult
from bench.store.fit_cache import CachedFit
from bench.store.provenance import compute_current_setup_digest
from bench.store.saved_model import FittedModel
from forecasters.core.interface import Forecaster, takes_inputs

_JOB_LOCK = threading.Lock()
"""Serialises jobs: seeds, thread limits and loaded tasks are process-wide, and a Dask worker has several threads."""


def run_job(job: FitJob) -> list[RunResult]:
    """Return a result for each task of `job`. An error in the forecaster is not raised, but gives a `failed` row."""
    with _JOB_LOCK:
        task = job.split_validation(job.task_source.get_task()).task
        try:
            if results := load_cached_results(job):
                return results
            with activate_job(job) as job:
                if job.is_trial:
                    return [RunResult(run_trial(job, task)[0])]
                return _fit_and_score(job, task)
        except (Exception, SystemExit) as error:
            return [build_failure_result(error, job.spec)] * len(job.task_sources)


def load_cached_results(job: FitJob) -> list[RunResult]:
    """Return the results of `job` without importing its forecaster's libraries, or [] if the job has to run.

    Results are returned only for a built-in forecaster on the CPU, and only if the cache has all that `job` requests.
    """
    needs_run = job.refit or job.is_trial or job.spec.candidates or job.model_path or job.forecast_paths
    if (
        needs_run
        or not (job.spec.is_builtin and job.scoring.is_cacheable)
        or not devices.is_certainly_cpu(job.device)
    ):
        return []
    task = job.split_validation(job.task_source.get_task()).task
    with open_fit_cache(replace(job, device="cpu"), task) as cache_entry:
        results = [
            cache_entry.read_result(_compute_result_key(job, task_source.get_task()))
            for task_source in job.task_sources
        ]
    return list(filter(None, results)) if all(results) else []


def restore_fitted_model(job: FitJob, result: RunResult) -> FittedModel:
    """Return the model of `job` in this process: the instance in `result`, or else a cached fit, or else a new fit."""
    task = job.split_validation(job.task_source.get_task()).task
    with activate_job(replace(job, refit=False)) as job:
        tuning = select_candidate(job, task)
        forecaster = result.forecaster
        if forecaster is None:
            with open_fit_cache(tuning.job, task) as cache_entry:
                training = tuning.training or load_or_train(tuning.job, task, cache_entry)
            forecaster = training.forecaster
        fitted_model = build_fitted_model(tuning.job, task, forecaster, result.run.fit_s or 0)
    return replace(fitted_model, calibration_source=partial(_calibrate_on_request, job, forecaster))


def _calibrate_on_request(job: FitJob, forecaster: Forecaster) -> Calibration | None:
    """Return `calibrate_forecaster(job, forecaster)`, with the seed and threads of `job` set again."""
    with activate_job(job):
        return calibrate_forecaster(job, forecaster)


def _fit_and_score(job: FitJob, task: Task) -> list[RunResult]:
    """Tune and fit `job` on `task`, score it on each of its tasks, and save the model if `job` has a `model_path`."""
    tuning = select_candidate(job, task)
    tuned_job = tuning.job
    with open_fit_cache(tuned_job, task) as cache_entry:
        get_training = cache(lambda: tuning.training or load_or_train(tuned_job, task, cache_entry))

        @cache
        def get_validated_fit() -> ValidatedFit:
            whole_task = job.task_source.get_task()
            calibration_windows = job.split_validation(whole_task).windows
            return validate_fit(
                get_training().forecaster, whole_task, job.spec.is_builtin, calibration_windows
            )

        results = [
            _score_task(
                tuned_job, task_source.get_task(), get_training, get_validated_fit, cache_entry, forecast_path
            )
            for task_source, forecast_path in zip_longest(job.task_sources, job.forecast_paths)
        ]
        has_score = any(result.run.status == "ok" for result in results)
        if job.model_path and has_score:
            failure_note = save_model(job, tuned_job, task, get_training, cache_entry)
            if failure_note:
                results = [_append_note(result, failure_note) for result in results]
    is_local_instance = not isinstance(tuned_job.spec.target, str) and not job.contended
    forecaster = get_training().forecaster if is_local_instance else None
    return [replace(tuning.apply_trial_costs(result), forecaster=forecaster) for result in results]


def _append_note(result: RunResult, note: str) -> RunResult:
    notes = "; ".join(filter(None, [result.run.notes, note]))
    return replace(result, run=replace(result.run, notes=notes))


def _score_task(
    job: FitJob,
    task: Task,
    get_training: Callable[[], TrainingResult],
    get_validated_fit: Callable[[], ValidatedFit],
    cache_entry: CachedFit,
    forecast_path: Path | None,
) -> RunResult:
    """Return the result of `job` on `task`. A scoring error gives a `failed` row, so that other tasks still run."""
    key = _compute_result_key(job, task)
    if not forecast_path and job.scoring.is_cacheable and (result := cache_entry.read_result(key)):
        return result
    training = get_training()
    try:
        with ExitStack() as stack:
            writers = (
                [stack.enter_context(open_forecast_writer(task, forecast_path))] if forecast_path else []
            )
            result = evaluate_forecaster(
                get_validated_fit(),
                task,
                job.rollout,
                job.long_steps,
                writers,
                job.load_scoring_config(),
            )
    except (Exception, SystemExit) as error:
        return build_failure_result(error, job.spec)
    result = _add_training_metadata(result, job, task, training)
    if job.scoring.is_cacheable:
        cache_entry.store_result(key, result, compute_source_digests(job.spec))
    return result


def _compute_result_key(job: FitJob, task: Task) -> str:
    metrics = sorted(job.scoring.targets), job.scoring.member_count
    return compute_scoring_key(task, task.exact_key, job.rollout, job.long_steps, metrics)


def _add_training_metadata(result: RunResult, job: FitJob, task: Task, training: TrainingResult) -> RunResult:
    """Return `result` with the fit time, device, settings, notes and curves of `training`."""
    summary, invalid_fields = sanitise_summary(training.forecaster.summary)
    notes = summary.notes + [
        f"its summary.{name} is not of the documented type, and is omitted" for name in invalid_fields
    ]
    if task.test.inputs is not None and not takes_inputs(training.forecaster):
        notes.append("it takes no inputs, so it had none")
    if task.test.static_fields is not None and not training.forecaster.takes_static_fields():
        notes.append("it takes no static fields, so it had none")
    device = devices.detect_used_device(training.initial_allocation_counts)
    run = replace(
        result.run,
        fit_s=training.fit_seconds,
        peak_mb=training.peak_memory.host_mb,
        peak_gpu_mb=training.peak_memory.gpu_mb,
        epoch_s=summary.epoch_s,
        parameters=summary.parameters,
        settings=json.dumps(job.spec.settings | summary.chosen),
        trials=summary.trials,
        steps=summary.steps,
        notes="; ".join(notes),
        device=device.name,
        gpu=device.gpu_model,
        contended=job.contended,
        cached=training.is_cached,
        random=job.spec.uses_seed,
    )
    curves = {name: np.array(curve, np.float32) for name, curve in summary.curves.items()}
    return RunResult(run, result.metrics, result.arrays | curves, compute_current_setup_digest())
