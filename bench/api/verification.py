"""`verify`, which refits the forecasters of stored results and checks that their values reproduce."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.api.tolerances import (
    DETERMINISTIC_TOLERANCE,
    RANDOM_TOLERANCE,
    ROUND_OFF_RRMSE,
    SAME_SETUP_TOLERANCE,
    collect_run_values,
    find_value_mismatches,
)
from bench.data.config import DatasetConfig, DatasetSpec
from bench.data.holdout import HoldoutDatasets
from bench.data.task import Task
from bench.report.audit import find_report_mismatches
from bench.running.execution import devices, scheduler
from bench.running.execution.workers import WorkerPool
from bench.running.jobs.fit import FitJob
from bench.running.jobs.task_source import TaskSource, load_task, release_tasks
from bench.running.runner import add_job_columns
from bench.running.specs.forecaster_spec import ForecasterSpec, resolve_settings_isolated
from bench.running.specs.metric_spec import ScoringSpec
from bench.scoring.run_result import RunResult
from bench.store.aggregation import ResultAggregator
from bench.store.leaderboard import is_as_published
from bench.store.provenance import PACKAGE_NAME, get_library_versions
from bench.store.records import RunConfig, TaskInfo, compute_run_key, get_task_key
from bench.store.relocation import has_matching_path
from bench.store.result_files import inspect_stored_results
from bench.store.results import StoredResults
from bench.store.task_results import compute_skills
from bench.support.console import print_result
from bench.support.errors import InputError

MAX_PRINTED_MISMATCHES = 5


def verify(folder: str | os.PathLike[str], forecasters: Sequence[str] | None = None) -> bool:
    """Refit the runs stored in the directory `folder`, print each finding, and return whether every check passed.

    `forecasters` is a list of names that limits the refitting. Rows from the leaderboard are only compared with the
    published ones, unless `forecasters` names them. The report's rendered tables are compared with the stored results
    only if this version wrote them.
    """
    results, writer_version, mismatches = inspect_stored_results(Path(folder))
    names = results.runs.forecaster
    if unknown_names := set(forecasters or ()) - set(names):
        raise InputError(
            f"{folder} has no forecaster {min(unknown_names)}; it has {', '.join(names.unique())}"
        )
    print_result(
        f"The relative tolerance is {SAME_SETUP_TOLERANCE:g} on the same CPU and libraries. Elsewhere and on a GPU it"
        f" is {DETERMINISTIC_TOLERANCE:g}, or {RANDOM_TOLERANCE:g} for random methods, and any two RRMSEs under"
        f" {ROUND_OFF_RRMSE:g} agree."
    )
    is_same_version = writer_version == get_library_versions().get(PACKAGE_NAME)
    if is_same_version:
        mismatches += find_report_mismatches(results, Path(folder))
    else:
        writer = f"version {writer_version}" if writer_version else "an unknown version"
        print_result(
            f"NOT COMPARED the rendered tables, which {writer} wrote;"
            f" `python -m bench report {folder}` rebuilds them from the verified results"
        )
    expected_skills = compute_skills(results.runs)
    if not np.allclose(
        results.runs.skill, expected_skills, rtol=SAME_SETUP_TOLERANCE, atol=0, equal_nan=True
    ):
        mismatches.append("the skill in runs.csv is not what its scores give")
    for mismatch in mismatches[:MAX_PRINTED_MISMATCHES]:
        print_result(f"DIFFERS {mismatch}")
    runs = results.runs[names.isin(forecasters or names)].drop_duplicates(["task", "label", "seed"])
    if not forecasters:
        for run in runs[runs.published].itertuples():
            if not is_as_published(results, run):
                mismatches.append(f"{run.label} is not as this version publishes it; --forecasters refits it")
                print_result(f"DIFFERS {mismatches[-1]}")
        runs = runs[~runs.published]
    with WorkerPool(devices.compute_local_thread_count(None, 1)) as workers:
        task_verdicts = [
            _verify_task(results, str(task_id), task_runs, workers)
            for task_id, task_runs in runs.groupby("task", sort=False)
        ]
    release_tasks()
    is_reproduced = all(task_verdicts) and not mismatches
    if not is_reproduced:
        print_result("Not reproduced.")
    elif is_same_version:
        print_result("Everything checked reproduces.")
    else:
        print_result("The stored results that were checked reproduce; the rendered tables were not compared.")
    return is_reproduced


def _verify_task(results: StoredResults, task_id: str, runs: pd.DataFrame, workers: WorkerPool) -> bool:
    """Refit `runs` on the task `task_id`, and return whether its data and all of them reproduce."""
    info = results.tasks[task_id]
    if info.in_memory:
        print_result(
            f"NOT CHECKED {info.config.name}: it was an array in memory; save it and run from the file"
        )
        return False
    task, task_source = _find_task(results, task_id)
    if info.fingerprint not in (task.dataset.fingerprint, task.dataset.checksum):
        print_result(
            f"OTHER DATA {info.config.name}: fingerprint {task.dataset.fingerprint}, recorded {info.fingerprint};"
            " nothing on it counts as reproduced"
        )
    elif not _is_recorded_task(task, task_id):
        print_result(
            f"OTHER DATA {info.config.name}: this version treats its missing values, constant variables or cell sizes"
            " differently; run it again"
        )
    run_verdicts = [_verify_run(results, run, task_source, workers) for run in runs.itertuples()]
    return all(run_verdicts) and _is_recorded_task(task, task_id)


def _is_recorded_task(task: Task, task_id: str) -> bool:
    return get_task_key(task_id) in (task.key, task.exact_key)


def _find_task(results: StoredResults, task_id: str) -> tuple[Task, TaskSource]:
    """Load the task `task_id` from the files that moved with `results` or, if they differ, from the recorded paths."""
    info = results.tasks[task_id]
    task, task_source = _load_recorded_task(info, results.relocated_paths)
    original_paths = {path: os.path.expanduser(path) for path in info.source_paths}
    has_moved = any(
        results.relocated_paths.get(path, original_path) != original_path
        for path, original_path in original_paths.items()
    )
    if (
        not _is_recorded_task(task, task_id)
        and has_moved
        and all(map(has_matching_path, original_paths.values()))
    ):
        return _load_recorded_task(info, {})
    return task, task_source


def _load_recorded_task(info: TaskInfo, relocated_paths: Mapping[str, str]) -> tuple[Task, TaskSource]:
    """Load the task that `info` describes, substituting `relocated_paths` for its recorded paths."""

    def create_dataset_spec(config: DatasetConfig) -> DatasetSpec:
        paths = tuple(relocated_paths.get(path, os.path.expanduser(path)) for path in config.source)
        return DatasetSpec(replace(config, source=paths))

    dataset_spec = create_dataset_spec(info.config)
    holdout = HoldoutDatasets(
        create_dataset_spec(info.validation_config) if info.validation_config else None,
        create_dataset_spec(info.test_config) if info.test_config else None,
    )
    task = load_task(dataset_spec, holdout)
    return task, TaskSource(dataset_spec, task.key, holdout)


def _verify_run(results: StoredResults, run: Any, task_source: TaskSource, workers: WorkerPool) -> bool:
    """Refit `run`, a row of `results.runs`, print how its values compare, and return whether they reproduce."""
    name = f"{run.dataset}: {run.label}, seed {run.seed}"
    run_config = results.run_configs.get(compute_run_key(run.task, run.label, run.seed))
    if not run_config or not run_config.target:
        print_result(
            f"NOT CHECKED {name}: it was made elsewhere or passed as an instance; leave it out with --forecasters"
        )
        return False
    if function_names := [metric for metric, target in run_config.metrics.items() if target is None]:
        print_result(
            f"NOT CHECKED {name}: its metric {function_names[0]} was passed as a function, not as FILE.py:FUNCTION"
        )
        return False
    job = _create_refit_job(results, run, run_config, task_source, workers)
    task = task_source.get_task()
    ((result,),) = scheduler.run_locally([job], 1, workers)
    if result.run.status != "ok" or run.status != "ok":
        has_same_status = bool(result.run.status == run.status)
        print_result(
            f"{'ok' if has_same_status else 'DIFFERS'} {name}: {result.run.status}, recorded as {run.status}."
            f" {result.run.reason}"
        )
        return has_same_status
    is_same_setup = (
        run_config.setup_digest == result.environment_digest
        and task.exact_key == (results.tasks[run.task].exact_key or get_task_key(run.task))
        and job.threads == run.threads
        and run.device == result.run.device == "cpu"
    )
    expected = collect_run_values(results, run.task, run.label, run.seed, is_same_setup)
    actual = _collect_refit_values(job, task, result, is_same_setup)
    mismatches = find_value_mismatches(expected, actual, is_same_setup, result.run.random)
    if not _is_recorded_task(task, run.task):
        verdict = "OTHER DATA"
    elif len(mismatches):
        verdict = "DIFFERS"
    else:
        verdict = "ok"
    print_result(f"{verdict} {name}: {len(expected) - len(mismatches)} of {len(expected)} numbers agree")
    for description, row in mismatches.head(MAX_PRINTED_MISMATCHES).iterrows():
        print_result(f"  {description}: recorded {row.expected:.8g}, now {row.actual:.8g}")
    return verdict == "ok"


def _create_refit_job(
    results: StoredResults, run: Any, run_config: RunConfig, task_source: TaskSource, workers: WorkerPool
) -> FitJob:
    """Return the job that repeats `run`, a row of `results.runs`, without the fit cache."""

    def relocate_target(target: str | None) -> str:
        location, colon, name = str(target).rpartition(":")
        return f"{results.relocated_paths.get(location, os.path.expanduser(location))}{colon}{name}"

    metrics = {name: relocate_target(target) for name, target in run_config.metrics.items()}
    spec = ForecasterSpec(
        run.forecaster, relocate_target(run_config.target), run_config.overrides, tune=run_config.tune
    )
    return FitJob(
        resolve_settings_isolated(spec, workers),
        task_source,
        seed=run.seed,
        threads=devices.compute_local_thread_count(int(run.threads), 1),
        device="auto" if run.device.startswith("cuda") else "cpu",
        rollout=run_config.rollouts[0] if run_config.rollouts else None,
        long_steps=None if pd.isna(run.long_steps) else int(run.long_steps),
        refit=True,
        calibrate=run_config.calibrate,
        scoring=ScoringSpec(metrics, run_config.rank_by, run_config.member_count),
    )


def _collect_refit_values(job: FitJob, task: Task, result: RunResult, is_same_setup: bool) -> pd.Series:
    """Return `collect_run_values` for `result`, which `job` produced on `task`."""
    aggregator = ResultAggregator()
    task_id = aggregator.add_task(
        task, in_memory=False, store_samples=False, scoring=job.load_scoring_config()
    )
    aggregator.add_run(replace(result, run=add_job_columns(result.run, job, task_id)))
    return collect_run_values(aggregator.build_results(), task_id, job.spec.label, job.seed, is_same_setup)
