"""Scoring forecasts that were made outside the benchmark."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.data.assembly.files import prefix_errors
from bench.data.config import DatasetConfig
from bench.data.readers.contents import FileContents
from bench.data.readers.formats import read_file
from bench.data.task import Task
from bench.scoring.copy_detection import CopyDetector
from bench.scoring.evaluation import score_forecasts
from bench.scoring.metric_evaluator import MetricEvaluator, ScoringConfig
from bench.scoring.predictor import InvalidForecastError, validate_forecast
from bench.scoring.run_result import RunResult
from bench.scoring.window_metrics import InvalidMetricError
from bench.support.errors import InputError
from forecasters.core.windows import Windows

EXTERNAL_NOTE = "made elsewhere, so nothing shows that it never saw the test targets"


class ExternalForecasts:
    """A file that holds one forecast for each test window."""

    def __init__(self, path: Path, label: str, is_deterministic: bool):
        self.path = path
        self.label = label
        self.is_deterministic = is_deterministic
        with prefix_errors(path):
            contents = read_file(path, DatasetConfig())
        fields = contents.fields if isinstance(contents, FileContents) else []
        arrays = {field.name: field.array for field in fields if not field.exclusion_reason}
        if len(arrays) != 1 and "forecast" not in arrays:
            raise InputError(
                f"{path} holds {', '.join(arrays) or 'no array'}; save the forecasts alone, or name them `forecast`"
            )
        self.forecasts = arrays.get("forecast", next(iter(arrays.values())))

    def compute_result(self, task: Task, task_id: str, scoring: ScoringConfig) -> RunResult:
        """Score the forecasts on `task` with the metrics in `scoring`, and return the result for `task_id`.

        Raise InputError if they have the wrong shape, are invalid, or are copies of the test targets.
        """
        expected_shape = (len(task.test), task.config.p, *task.test.layout.shape)
        actual_shape = tuple(self.forecasts.shape)
        if expected_shape not in (actual_shape, (*actual_shape, 1)):  # MATLAB drops a trailing singleton axis
            raise InputError(
                f"{self.path} has the shape {actual_shape}, but the test windows need {expected_shape}"
            )

        evaluator = MetricEvaluator(task, scoring)

        def read_batch_forecasts(batch: Windows) -> np.ndarray:
            start = int(np.searchsorted(task.test.origins, batch.origins[0]))
            batch_shape = (len(batch), *expected_shape[1:])
            index = (slice(start, start + len(batch)), *[slice(None)] * (len(actual_shape) - 1))
            return validate_forecast(
                np.reshape(self.forecasts[index], batch_shape), batch_shape, batch.layout.valid
            )

        def evaluate_batch(batch: Windows) -> np.ndarray:
            forecast = read_batch_forecasts(batch)
            evaluator.add_batch(batch, forecast)
            return forecast

        try:
            detector = CopyDetector(task)
            result = score_forecasts(task, evaluate_batch, [detector.add_batch], read_batch_forecasts)
            detector.require_no_copies()
        except (InvalidForecastError, InvalidMetricError) as error:
            raise InputError(f"{self.path}: {error}") from error
        run = replace(
            result.run,
            task=task_id,
            forecaster=self.label,
            label=self.label,
            external=True,
            random=not self.is_deterministic,
            notes=EXTERNAL_NOTE,
        )
        return replace(result, run=run, arrays=result.arrays | evaluator.get_arrays())
