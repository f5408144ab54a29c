"""Evaluation of one forecaster on a task's test windows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from bench.data.task import Task
from bench.scoring.accumulators import (
    DIVERGENCE_RANGE_FACTOR,
    DivergenceDetector,
    ErrorThumbnailAccumulator,
    PhysicsAccumulator,
    ProbeAccumulator,
)
from bench.scoring.latency import measure_latency
from bench.scoring.long_run import evaluate_long_runs
from bench.scoring.metric_evaluator import METRIC_PREFIX, MetricEvaluator, ScoringConfig
from bench.scoring.metrics import MetricAccumulator
from bench.scoring.prediction_intervals import Calibration, CoverageAccumulator
from bench.scoring.predictor import (
    Predictor,
    require_finite_forecast,
    require_independence,
    require_repeatability,
    require_repeatable_members,
)
from bench.scoring.ranking_metric import RankingMetric, average_over_horizons, compute_task_sums
from bench.scoring.reference_errors import compute_projection_floor
from bench.scoring.rollout import RolloutConfig, evaluate_rollouts
from bench.scoring.run_result import RunResult, RunRow
from bench.scoring.samples import sum_into_bins
from bench.scoring.sums import WEIGHTED_SQUARED_ERROR
from bench.scoring.window_metrics import select_score_sums
from bench.support.console import track_progress
from forecasters.core.interface import Forecaster, has_sample
from forecasters.core.rollout import is_finite
from forecasters.core.windows import Windows
from forecasters.modal.linear import ModalForecaster

DIVERGED_REASON = (
    "diverged: a forecast lies outside the record's range"
    f" by more than {DIVERGENCE_RANGE_FACTOR} times that range"
)
REPEATED_WINDOW_COUNT = 8
"""How many test forecasts a fresh clone of an untrusted forecaster must reproduce."""

DEFAULT_SCORING = ScoringConfig()

BatchCallback = Callable[[np.ndarray, np.ndarray, np.ndarray], None]
"""A function that is called with the origins, truth and forecasts of each batch of test windows."""


def create_predictor(forecaster: Forecaster, task: Task, trusted: bool) -> Predictor:
    """Return a Predictor for `forecaster` on `task`, after an untimed first call, which may trigger compilation.

    Unless the forecaster is `trusted`, raise InvalidForecastError if its forecasts depend on other windows.
    """
    predictor = Predictor(forecaster, task.test.p, task.test.layout.valid, trusted)
    if trusted:
        warm_up_batch = task.validation[:2]
        predictor.forecast_batch(*warm_up_batch.arguments)
    else:
        require_independence(predictor.clone(), task)
    return replace(predictor, seconds=0)


def compute_validation_score(predictor: Predictor, task: Task) -> float | None:
    """Return the ranking score of `predictor` on the validation windows of `task`, or None if it is not finite."""
    predictor = predictor.clone().to_batched()
    sums = np.zeros(())
    for batch in task.validation.batches():
        forecast = predictor.forecast(*batch.arguments)
        if not is_finite(forecast):
            return None
        sums = sums + compute_task_sums(task, task.get_truth(batch.origins), forecast).sum(0)
    score = average_over_horizons(RankingMetric.from_task(task).compute_score_from_sums(sums))
    return score if np.isfinite(score) else None


def compute_tuning_score(predictor: Predictor, task: Task, scoring: ScoringConfig) -> float | None:
    """Return the validation score of `predictor` on `task` by the metric that `scoring` ranks by; None if undefined."""
    if not scoring.rank_by:
        return compute_validation_score(predictor, task)
    metric = scoring.metrics[scoring.rank_by]
    evaluator = MetricEvaluator(task, replace(scoring, metrics={scoring.rank_by: metric}), predictor)
    predictor = predictor.clone().to_batched()
    for batch in task.validation.batches():
        evaluator.add_batch(batch, predictor.forecast(*batch.arguments))
    sums = evaluator.get_arrays()[METRIC_PREFIX + scoring.rank_by].sum(0)
    score = average_over_horizons(metric.info.compute_values(select_score_sums(sums)))
    return score if np.isfinite(score) else None


class ValidatedFit(NamedTuple):
    """What is measured of a fit before the test split, and so is the same for every test data set."""

    predictor: Predictor
    columns: dict[str, Any]
    """The validation score and the latency, by column of runs.csv."""
    calibration_windows: Windows | None
    calibration: Calibration | None


def validate_fit(
    forecaster: Forecaster, task: Task, trusted: bool, calibration_windows: Windows | None = None
) -> ValidatedFit:
    """Check, score and time `forecaster` on `task.validation`, and calibrate it on any `calibration_windows`."""
    predictor = create_predictor(forecaster, task, trusted)
    columns: dict[str, Any] = {"validation_score": compute_validation_score(predictor, task)}
    columns |= measure_latency(predictor.clone(), task.validation)
    calibration = None
    if calibration_windows is not None:
        calibration = Calibration.from_predictor(predictor.clone().to_batched(), task, calibration_windows)
    return ValidatedFit(predictor, columns, calibration_windows, calibration)


def evaluate_forecaster(
    fit: ValidatedFit,
    task: Task,
    rollout: RolloutConfig | None = None,
    long_steps: int | None = None,
    callbacks: Sequence[BatchCallback] = (),
    scoring: ScoringConfig = DEFAULT_SCORING,
) -> RunResult:
    """Score `fit` on every test window of `task`, and on any `rollout` and long runs of `long_steps`.

    `scoring` selects further metrics, and `callbacks` receive each test batch. Prediction intervals are scored only
    if `fit` is calibrated. Each pass over the data uses a separate clone of an untrusted forecaster, so that no state
    carries over.
    """
    predictor, columns = fit.predictor, dict(fit.columns)
    coverage = None
    if fit.calibration:
        coverage = CoverageAccumulator(fit.calibration, task)
        callbacks = [coverage.add_batch, *callbacks]
    evaluator = MetricEvaluator(task, scoring, predictor, fit.calibration_windows)
    result = _score_test_windows(predictor, task, evaluator, callbacks)
    if coverage:
        columns |= coverage.compute_columns()
    if long_steps:
        long_run_columns, spectra = evaluate_long_runs(predictor.clone(), task, long_steps)
        columns |= long_run_columns
        result.arrays.update(spectra)
    if rollout:
        result.arrays.update(evaluate_rollouts(predictor.clone(), task, rollout, scoring))
        columns["valid_steps"] = rollout.count_valid_steps(result.arrays["rollout"])
    if isinstance(
        predictor.forecaster, ModalForecaster
    ):  # last, because projection passes the truth to the forecaster
        columns["pod_floor"] = compute_projection_floor(
            cast(ModalForecaster, predictor.clone().forecaster), task
        )
    return replace(result, run=replace(result.run, **columns))


def _score_test_windows(
    original: Predictor, task: Task, evaluator: MetricEvaluator, callbacks: Sequence[BatchCallback]
) -> RunResult:
    """Return the scores and forecasting time of a clone of `original` on `task`, with the arrays of `evaluator`.

    Cloning does not isolate state in a class, a module or a file, so another clone must then repeat some forecasts.
    """
    predictor = original.clone()
    repeated_origins = task.test.subsample_evenly(REPEATED_WINDOW_COUNT).origins
    checks_members = has_sample(original.forecaster) and not original.trusted
    first_results: list[tuple[Windows, np.ndarray, np.ndarray | None]] = []

    def forecast_window(window: Windows) -> np.ndarray:
        # The members are drawn at once, before any call reveals this window's targets in a later history.
        forecast = predictor.forecast(*window.arguments)
        evaluator.add_batch(window, forecast)
        if window.origins[0] in repeated_origins:
            members = predictor.sample_members(window, 2, 0) if checks_members else None
            first_results.append((window, forecast[0], members))
        return forecast

    def forecast_windows(batch: Windows) -> np.ndarray:
        if predictor.trusted:
            forecast = predictor.forecast(*batch.arguments)
            evaluator.add_batch(batch, forecast)
            return forecast
        forecast = np.concatenate([forecast_window(batch[index : index + 1]) for index in range(len(batch))])
        # Only a batched call gives a time that is comparable with those of trusted forecasters.
        predictor.forecast_batch(*batch.arguments)
        return forecast

    get_second_predictor = cache(original.clone)
    result = score_forecasts(
        task, forecast_windows, callbacks, lambda batch: get_second_predictor().forecast(*batch.arguments)
    )
    predict_seconds = predictor.seconds
    get_second_predictor.cache_clear()
    predictor = original.clone()  # rebinding frees the first clone
    for window, first_forecast, first_members in first_results:
        repeated_forecast = predictor.forecast(*window.arguments)[0]
        require_repeatability(first_forecast, repeated_forecast, window.future[0], task)
        if first_members is not None:
            require_repeatable_members(first_members, predictor.sample_members(window, 2, 0), window, task)
    run = replace(result.run, predict_s=predict_seconds)
    return replace(result, run=run, arrays=result.arrays | evaluator.get_arrays())


def score_forecasts(
    task: Task,
    get_forecast: Callable[[Windows], np.ndarray],
    callbacks: Sequence[BatchCallback] = (),
    repeat_forecast: Callable[[Windows], np.ndarray] | None = None,
) -> RunResult:
    """Score the forecasts that `get_forecast` returns for each batch of test windows of `task`, in time order.

    `callbacks` receive each batch. The medians of a large test split need the forecasts again, from `repeat_forecast`
    or else from `get_forecast`. Raise DivergedForecastError if a forecast is not finite.
    """
    test = task.test
    truth_shape = (len(test), test.p, *test.layout.shape)
    metrics = MetricAccumulator(
        test.layout.variables, task.statistics.low, task.statistics.high, truth_shape, test.snapshots.dtype
    )
    divergence = DivergenceDetector(task)
    probe = ProbeAccumulator(task)
    thumbnails = ErrorThumbnailAccumulator(task)
    physics = PhysicsAccumulator(task)
    batches = list(test.batches())
    for _, batch in zip(track_progress(range(len(batches)), "scoring"), batches, strict=True):
        truth, forecast = task.get_truth(batch.origins), require_finite_forecast(get_forecast(batch))
        metrics.add_batch(truth, forecast, test.layout.weights)
        divergence.add_batch(forecast)
        probe.add_batch(forecast)
        for callback in (thumbnails.add_batch, physics.add_batch, *callbacks):
            callback(batch.origins, truth, forecast)
    sums = metrics.get_sums()
    diverged = divergence.has_diverged()
    run = RunRow(
        score=average_over_horizons(RankingMetric.from_task(task).compute_score_from_sums(sums.sum(0))),
        diverged=diverged,
        reason=DIVERGED_REASON if diverged else "",
        **physics.compute_columns(),  # type: ignore[arg-type]
    )
    arrays = {"squared": sum_into_bins(sums[..., WEIGHTED_SQUARED_ERROR]), "probe": probe.get_series()}
    arrays["sample_errors"], arrays["sample_scale"] = thumbnails.quantise_thumbnails()
    get_again = repeat_forecast or get_forecast
    rows = metrics.compute_rows(
        lambda: ((task.get_truth(batch.origins), get_again(batch)) for batch in test.batches())
    )
    return RunResult(run, rows, arrays)
