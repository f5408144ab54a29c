"""The rules of the Forecaster interface, as checks on a small synthetic data set."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.data.config import DatasetConfig, DatasetSpec
from bench.running.execution.workers import WorkerExitedError, WorkerPool
from bench.running.jobs.artifacts import save_plugin
from bench.running.jobs.fit import (
    FitJob,
    activate_job,
    build_failure_result,
    build_fitted_model,
    train_forecaster,
)
from bench.running.jobs.fit_summary import sanitise_summary
from bench.running.jobs.task_source import TaskSource, load_task
from bench.running.specs.forecaster_spec import ForecasterSpec
from bench.scoring.evaluation import evaluate_forecaster, validate_fit
from bench.scoring.metric_evaluator import ScoringConfig
from bench.scoring.predictor import (
    InvalidForecastError,
    Predictor,
    require_finite_forecast,
    require_independence,
)
from bench.scoring.window_metrics import BUILTIN_METRICS
from forecasters.core.interface import Forecaster, NotApplicable, call_predict

SHORT_TRAINING_SETTINGS = {"steps": 32, "epochs": 2}
"""The training lengths for the checks. They are short, as no rule depends on how well a network is trained."""
SAVING_RULE = "can be saved with --save-models"
"""The name of the only optional rule."""


def check_conformance(spec: ForecasterSpec, workers: WorkerPool) -> dict[str, str]:
    """Return the failure message of `spec` for each rule, or "" where it passes. A plug-in runs in `workers`."""
    try:
        if spec.is_plugin:
            return workers.call_in_worker(spec.worker_key, _run_checks, spec)
        return _run_checks(spec)
    except WorkerExitedError as error:
        return {"fits and forecasts without ending its process": str(error)}


def _shorten_training(spec: ForecasterSpec) -> ForecasterSpec:
    """Return `spec` with those of SHORT_TRAINING_SETTINGS that it accepts and that the user has not overridden."""
    short_settings = {
        name: value
        for name, value in SHORT_TRAINING_SETTINGS.items()
        if name in spec.settings and isinstance(spec.settings[name], int | None)
    }
    return replace(spec, overrides={**short_settings, **spec.overrides})


def _run_checks(spec: ForecasterSpec) -> dict[str, str]:
    """Return the failure message of `spec` for each rule, or "". If the first fit fails, no other rule is checked."""
    checker = _ConformanceChecker(_shorten_training(spec))
    checks_by_rule: dict[str, Callable[[], None]] = {
        "fits on read-only windows": checker.check_fit,
        "forecasts are real, finite and (batch, p, *space, c)": checker.check_forecast_shape,
        "inputs are unchanged": checker.check_input_unchanged,
        "a forecast does not depend on its batch, or on earlier calls": checker.check_independence,
        "the same seed gives the same forecasts": checker.check_reproducibility,
        "another seed is scored as in `run`": checker.check_scoring,
        SAVING_RULE: checker.check_saving,
    }
    failures = {}
    for rule, run_check in checks_by_rule.items():
        try:
            with activate_job(checker.job):
                run_check()
            failures[rule] = ""
        except (Exception, SystemExit) as error:
            failures[rule] = build_failure_result(error).run.reason
            if run_check == checker.check_fit:
                break
    return failures


def _create_dataset_spec() -> DatasetSpec:
    """Return noisy periodic waves in which every axis has a different length, so that a transposition fails."""
    t, y, x = np.ogrid[:140, :17, :20]
    y_phase, x_phase = 2 * np.pi * y / 17, 2 * np.pi * x / 20
    u = 2 + np.sin(x_phase - 0.3 * t) * np.cos(y_phase)
    v = np.cos(2 * y_phase + 0.5 * t + x_phase)
    waves = np.stack([u, v], -1)
    noise = 0.01 * np.random.default_rng(0).standard_normal(waves.shape)
    return DatasetSpec(DatasetConfig(name="check", variables=("u", "v")), (waves + noise).astype(np.float32))


class _ConformanceChecker:
    """The checks of one forecaster. Each `check_` method raises if its rule is broken; `check_fit` must run first."""

    def __init__(self, spec: ForecasterSpec):
        dataset_spec = _create_dataset_spec()
        self.task = load_task(dataset_spec)
        self.job = FitJob(spec, TaskSource(dataset_spec, self.task.key))

    def check_fit(self) -> None:
        self.reference_forecaster = self._fit_forecaster(seed=0)

    def check_forecast_shape(self) -> None:
        for batch_size in (1, 3, len(self.task.validation)):
            predictor = self._create_predictor(self.reference_forecaster)
            require_finite_forecast(predictor.forecast_batch(self.task.validation[:batch_size].past))

    def check_input_unchanged(self) -> None:
        past = self.task.validation.past.copy()
        call_predict(self.reference_forecaster, past, None)
        if not np.array_equal(past, self.task.validation.past):
            raise InvalidForecastError("predict changed its input; work on a copy")

    def check_independence(self) -> None:
        require_independence(self._create_predictor(self._fit_forecaster(seed=0)), self.task)

    def check_reproducibility(self) -> None:
        if not self._has_reference_forecasts(self._fit_forecaster(seed=0)):
            raise InvalidForecastError(
                "two fits with one seed forecast differently; draw random numbers from self.context.seed"
            )

    def check_scoring(self) -> None:
        forecaster = self._fit_forecaster(seed=1)
        if not self.job.spec.uses_seed and not self._has_reference_forecasts(forecaster):
            raise InvalidForecastError(
                "it declares that it is deterministic (uses_seed = False), but two seeds forecast differently"
            )
        scoring = ScoringConfig({"crps": BUILTIN_METRICS["crps"]} if self.job.spec.has_sample else {})
        run = evaluate_forecaster(
            validate_fit(forecaster, self.task, trusted=False), self.task, scoring=scoring
        ).run
        if run.diverged:
            raise InvalidForecastError(run.reason)
        _, invalid_fields = sanitise_summary(forecaster.summary)
        if invalid_fields:
            raise InvalidForecastError(f"summary.{invalid_fields[0]} is not of the documented type")

    def check_saving(self) -> None:
        fitted_model = build_fitted_model(self.job, self.task, self.reference_forecaster, 0)
        with tempfile.TemporaryDirectory() as directory:
            if reason := save_plugin(fitted_model, self.task, Path(directory, "model.npz")):
                raise NotApplicable(reason)

    def _fit_forecaster(self, seed: int) -> Forecaster:
        with activate_job(replace(self.job, seed=seed)) as job:
            return train_forecaster(job, self.task)[0]

    def _create_predictor(self, forecaster: Forecaster) -> Predictor:
        return Predictor(forecaster, self.task.config.p, self.task.test.layout.valid)

    def _has_reference_forecasts(self, forecaster: Forecaster) -> bool:
        """Return whether `forecaster` gives exactly the validation forecasts of `reference_forecaster`."""
        expected = self._create_predictor(self.reference_forecaster).forecast_batch(self.task.validation.past)
        actual = self._create_predictor(forecaster).forecast_batch(self.task.validation.past)
        return np.array_equal(expected, actual, equal_nan=True)
