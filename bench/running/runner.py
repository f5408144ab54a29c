"""The runner, which validates all input first, and then fits and scores every forecaster on the same windows."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import JsonValue

from bench.data.dataset import require_options_used
from bench.data.description import describe_dataset, describe_windows
from bench.data.holdout import HoldoutDatasets, format_task_name
from bench.data.outlier_check import check_outliers
from bench.running.execution import devices, scheduler
from bench.running.execution.workers import WorkerPool
from bench.running.jobs.fit import FitJob, estimate_memory_bytes
from bench.running.jobs.pipeline import load_cached_results, restore_fitted_model
from bench.running.jobs.task_source import TaskSource, load_task, release_tasks
from bench.running.options import RunOptions
from bench.running.specs.comparison import Comparison
from bench.running.specs.forecaster_spec import ForecasterSpec, ensure_persistence, resolve_specs
from bench.running.specs.metric_spec import ScoringSpec, validate_metrics
from bench.scoring.long_run import validate_long_run_steps
from bench.scoring.rollout import RolloutConfig, count_default_rollout_steps, select_rollout_windows
from bench.scoring.run_result import RunResult, RunRow
from bench.scoring.window_metrics import ENSEMBLE_METRIC_NAMES
from bench.store.aggregation import ResultAggregator
from bench.store.leaderboard import add_published_runs, read_published_results
from bench.store.provenance import redact_home
from bench.store.records import RunConfig, compute_run_key
from bench.store.results import StoredResults
from bench.store.saved_model import FittedModel
from bench.support import memory
from bench.support.console import print_result, print_status
from bench.support.errors import InputError
from forecasters.core.interface import BadSetting
from forecasters.registry import FORECASTERS

MODELS_DIRECTORY = "models"
FORECASTS_DIRECTORY = "forecasts"
MAX_FILE_STEM_LENGTH = 100
"""The maximum number of characters in an output file's name, before any digest, the seed and the suffix."""


class _PlannedJob(NamedTuple):
    job: FitJob
    task_ids: list[str]
    comparison: Comparison


class Runner:
    """A context manager that runs comparisons. In its `with` block, call `plan_comparisons` and then `run_jobs`."""

    def __init__(self, options: RunOptions, output_directory: Path | None = None):
        self.options = options
        self.output_directory = output_directory
        self.fitted_model_loaders: dict[str, Callable[[], FittedModel]] = {}
        """For the ID of each successful run, a function that returns its fitted model."""
        self._aggregator = ResultAggregator()
        self._planned_jobs: list[_PlannedJob] = []
        self._run_ids_by_stem: dict[str, str] = {}

    def __enter__(self) -> Self:
        options = self.options
        devices.require_device(options.device, is_remote=bool(options.scheduler))
        with ExitStack() as cleanup:
            cleanup.callback(release_tasks)
            if options.scheduler:
                self._client = cleanup.enter_context(scheduler.connect_to_cluster(options.scheduler))
                self._thread_count = options.threads or scheduler.get_cluster_thread_count(self._client)
            else:
                self._client = None
                self._thread_count = devices.compute_local_thread_count(options.threads, options.jobs)
            self._workers = cleanup.enter_context(WorkerPool(self._thread_count))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._cleanup.close()

    def plan_comparisons(self, comparisons: Sequence[Comparison]) -> None:
        """Create the jobs of `comparisons`. Raise InputError for any problem that is detectable without training."""
        spec_lists = [self._resolve_specs(comparison) for comparison in comparisons]
        names = {comparison.external.label for comparison in comparisons if comparison.external}
        for specs in spec_lists:
            for spec in specs:
                names |= {spec.name, spec.label}
        if self.options.leaderboard:
            names |= set(FORECASTERS)
        if self.options.against and self.options.against not in names:
            raise InputError(f"--against {self.options.against}: choose among {', '.join(sorted(names))}")
        has_sample = any(spec.has_sample for specs in spec_lists for spec in specs)
        for comparison, specs in zip(comparisons, spec_lists, strict=True):
            if has_sample:
                targets = {**comparison.scoring.targets, **{name: name for name in ENSEMBLE_METRIC_NAMES}}
                comparison = replace(comparison, scoring=replace(comparison.scoring, targets=targets))
            self._validate_scoring(comparison)
            selected_specs = [spec for spec in specs if comparison.only_forecaster in ("", spec.name)]
            self._plan_comparison(comparison, selected_specs)

    def run_jobs(self) -> StoredResults:
        """Run all the planned jobs, and return their aggregated results."""
        jobs = self._run_parallel_trials([planned.job for planned in self._planned_jobs])
        for job_results, planned in zip(self._schedule_jobs(jobs), self._planned_jobs, strict=True):
            for result, task_id in zip(job_results, planned.task_ids, strict=True):
                self._record_result(result, planned, task_id)
        results = replace(self._aggregator.build_results(), reference_method=self.options.against)
        return add_published_runs(results) if self.options.leaderboard else results

    def _validate_scoring(self, comparison: Comparison) -> None:
        """Raise InputError if a row of `comparison` would lack the metric that ranks it, or --members has no effect."""
        scoring = comparison.scoring
        if scoring.rank_by and self.options.leaderboard:
            raise InputError(
                "--rank-by: the published rows have only the default score; leave out --leaderboard"
            )
        if scoring.rank_by in ENSEMBLE_METRIC_NAMES and comparison.external:
            raise InputError(
                f"--rank-by {scoring.rank_by}: forecasts that were made elsewhere have no ensemble"
            )
        if scoring.member_count != RunOptions.members and not scoring.targets.keys() & set(
            ENSEMBLE_METRIC_NAMES
        ):
            raise InputError(
                "--members has no effect, as no forecaster has `sample`; add --metric crps or leave it out"
            )

    def _resolve_specs(self, comparison: Comparison) -> list[ForecasterSpec]:
        specs = resolve_specs(
            comparison.forecasters,
            comparison.settings,
            self._workers,
            comparison.tune,
            comparison.swept_settings,
        )
        return ensure_persistence(specs)

    def _record_result(self, result: RunResult, planned: _PlannedJob, task_id: str) -> None:
        """Add `result` to the aggregator, register the loader of its fitted model, and print its status line."""
        job, comparison = planned.job, planned.comparison
        run = add_job_columns(result.run, job, task_id)
        run = replace(run, sweep=comparison.sweep, sweep_value=comparison.sweep_value)
        self._aggregator.add_run(replace(result, run=run), _build_run_config(job, result))
        if run.status == "ok":
            result_without_arrays = RunResult(run, forecaster=result.forecaster)
            load_model = partial(restore_fitted_model, job, result_without_arrays)
            self.fitted_model_loaders[compute_run_key(task_id, run.label, run.seed)] = load_model
        print_status(_format_status_line(self._aggregator.tasks[task_id].config.name, run))

    def _schedule_jobs(self, jobs: list[FitJob]) -> Iterator[list[RunResult]]:
        if self._client:
            return scheduler.run_on_cluster(jobs, self._client)
        return scheduler.run_locally(jobs, self.options.jobs, self._workers)

    def _run_parallel_trials(self, jobs: list[FitJob]) -> list[FitJob]:
        """Return `jobs` with `finished_trials` set, if there are several processes to run their tuning trials."""
        trial_jobs = [
            replace(job, spec=candidate, is_trial=True)
            for job in jobs
            if job.contended
            for candidate in job.spec.candidates
        ]
        if not trial_jobs:
            return jobs
        trial_rows = iter([results[0].run for results in self._schedule_jobs(trial_jobs)])
        return [
            replace(job, finished_trials=tuple(islice(trial_rows, len(job.spec.candidates)))) for job in jobs
        ]

    def _plan_comparison(self, comparison: Comparison, specs: list[ForecasterSpec]) -> None:
        """Register the tasks of `comparison`, and plan a job for each of `specs` and each seed."""
        options = self.options
        if comparison.external and comparison.external.label in [spec.name for spec in specs]:
            raise InputError(f"the name {comparison.external.label} is taken; choose another with --label")
        task_sources = dict(self._add_task(comparison, holdout) for holdout in comparison.holdouts)
        task_ids = list(task_sources)
        for spec in specs:
            base_job = self._create_job(spec, comparison.scoring, *task_sources.values())
            if not load_cached_results(replace(base_job, seed=options.seeds - 1)):
                self._require_memory(base_job, len(specs) * len(spec.candidates or [spec]))
            for seed in range(options.seeds):
                job = self._assign_output_paths(replace(base_job, seed=seed), comparison, task_ids)
                self._planned_jobs.append(_PlannedJob(job, task_ids, comparison))

    def _add_task(self, comparison: Comparison, holdout: HoldoutDatasets) -> tuple[str, TaskSource]:
        """Load, validate and register the task of `comparison` with `holdout`, and return its ID and source.

        Any external forecasts of `comparison` are scored here too.
        """
        options = self.options
        dataset_spec = comparison.dataset_spec
        task = load_task(dataset_spec, holdout)
        previous_task_ids = set(self._aggregator.tasks)
        require_options_used(task.config, task.dataset)
        is_in_memory = any(spec.data is not None for spec in (dataset_spec, *holdout) if spec)
        needs_figures = not comparison.sweep or "." in comparison.sweep
        validate_metrics(comparison.scoring, task)
        scoring_config = comparison.scoring.load_config()
        task_id = self._aggregator.add_task(task, is_in_memory, needs_figures, scoring_config)
        outlier_finding = check_outliers(task)
        if outlier_finding.needs_decision:
            raise InputError(f"{format_task_name(task)} has {outlier_finding.message}")
        if task_id not in previous_task_ids:
            print_result(*describe_dataset(task.dataset), *describe_windows(task, outlier_finding))
        if options.rollout and not len(select_rollout_windows(task, options.rollout)):
            raise InputError(
                f"--rollout {options.rollout} runs past the end of {format_task_name(task)}'s test record; lower it"
            )
        if options.leaderboard:
            read_published_results(task_id, self._aggregator.tasks[task_id])
        if options.long_run:
            validate_long_run_steps(task, options.long_run)
        if comparison.external:
            self._aggregator.add_run(comparison.external.compute_result(task, task_id, scoring_config))
        return task_id, TaskSource(dataset_spec, task.key, holdout)

    def _create_job(
        self,
        spec: ForecasterSpec,
        scoring: ScoringSpec,
        task_source: TaskSource,
        *extra_task_sources: TaskSource,
    ) -> FitJob:
        options = self.options
        rollout_steps = options.rollout or count_default_rollout_steps(task_source.get_task())
        return FitJob(
            spec,
            task_source,
            extra_task_sources=extra_task_sources,
            threads=self._thread_count,
            device="cpu" if self._client and options.device == "auto" else options.device,
            rollout=RolloutConfig(rollout_steps, options.threshold) if rollout_steps else None,
            long_steps=options.long_run,
            contended=bool(self._client) or options.jobs > 1,
            refit=options.refit,
            calibrate=options.calibrate,
            scoring=scoring,
        )

    def _require_memory(self, job: FitJob, fits_per_seed: int) -> None:
        """Raise InputError if `job` has an invalid setting, or if its concurrent local fits exceed the free memory."""
        spec = job.spec
        try:
            if spec.is_plugin:
                bytes_per_fit = self._workers.call_in_worker(spec.worker_key, estimate_memory_bytes, job)
            else:
                bytes_per_fit = estimate_memory_bytes(job)
        except BadSetting as error:
            raise InputError(f"{spec.name}: {error}") from error
        except Exception, SystemExit:
            return  # the job reports the error when it runs
        if not self._client:
            concurrency = min(self.options.jobs, fits_per_seed * self.options.seeds)
            dataset_name = job.task_source.dataset_spec.config.name
            memory.require_memory(bytes_per_fit * concurrency, f"{spec.label} on {dataset_name}")

    def _assign_output_paths(self, job: FitJob, comparison: Comparison, task_ids: list[str]) -> FitJob:
        """Return `job` with the paths that --save-models and --save-forecasts request."""
        if self.options.save_models:
            assert self.output_directory
            stem = self._reserve_file_stem(job, comparison, task_ids[0], comparison.dataset_spec.config.name)
            job = replace(job, model_path=self.output_directory / MODELS_DIRECTORY / f"{stem}.npz")
        if self.options.save_forecasts:
            assert self.output_directory
            paths = []
            for task_id in task_ids:
                dataset_name = self._aggregator.tasks[task_id].config.name
                stem = self._reserve_file_stem(job, comparison, task_id, dataset_name)
                paths.append(self.output_directory / FORECASTS_DIRECTORY / f"{stem}.nc")
            job = replace(job, forecast_paths=tuple(paths))
        return job

    def _reserve_file_stem(self, job: FitJob, comparison: Comparison, task_id: str, dataset_name: str) -> str:
        """Return a unique file name, without its suffix, for an output of `job` on the task `task_id`."""
        label = job.spec.label
        parts = [dataset_name, comparison.sweep, comparison.sweep_value, label]
        stem = re.sub(r"^-|[^\w-]+", "_", "-".join(filter(None, parts)))[:MAX_FILE_STEM_LENGTH]
        # Names may differ only in punctuation, or in case, which many file systems ignore.
        first_run_id = compute_run_key(task_id, label, 0)
        if self._run_ids_by_stem.setdefault(stem.casefold(), first_run_id) != first_run_id:
            stem += f"-{first_run_id[:6]}"
        return f"{stem}-seed{job.seed}"


def add_job_columns(run: RunRow, job: FitJob, task_id: str) -> RunRow:
    """Return `run` with `task_id`, and with the forecaster, label, seed and thread count of `job`."""
    return replace(
        run,
        task=task_id,
        forecaster=job.spec.name,
        label=job.spec.label,
        seed=job.seed,
        threads=job.threads,
    )


def _build_run_config(job: FitJob, result: RunResult) -> RunConfig:
    """Return the stored configuration with which `verify` can repeat `job`, with the home directory redacted."""
    spec = job.spec
    tuned_values = {
        name: _deduplicate_values([candidate.settings[name] for candidate in spec.candidates])
        for name in spec.tune
    }
    return RunConfig(
        target=redact_home(spec.target) if isinstance(spec.target, str) else None,
        overrides={name: spec.settings[name] for name in spec.overrides},
        tune=tuned_values,
        trials=tuple(replace(trial, reason=redact_home(trial.reason)) for trial in result.trials),
        rollouts=(job.rollout,) if job.rollout and result.run.status == "ok" else (),
        setup_digest=result.environment_digest,
        calibrate=job.calibrate,
        metrics={
            name: redact_home(target) if isinstance(target, str) else None
            for name, target in job.scoring.targets.items()
        },
        rank_by=job.scoring.rank_by,
        member_count=job.scoring.member_count,
    )


def _deduplicate_values(values: list[JsonValue]) -> list[JsonValue]:
    return list({repr(value): value for value in values}.values())


def _format_status_line(dataset_name: str, run: RunRow) -> str:
    status = f"score {run.score:.3g}, fitted in {run.fit_s:.1f} s" if run.status == "ok" else run.status
    if run.cached:
        status += " (cached)"
    parts = [f"{dataset_name}: {run.label}, seed {run.seed}: {status}", run.reason, run.notes]
    return "; ".join(filter(None, parts))
