"""The six metrics of Lopez-Martin, Le Clainche and Carro (2021).

They are computed from totals over all windows, so the batch size cannot change them. Each is given on the physical
scale and on the min-max scale of the training snapshots. A metric that is undefined is NaN.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from bench.scoring.median import MedianQuery, compute_exact_medians, compute_sample_fraction, draw_sample
from bench.scoring.sums import (
    ABSOLUTE_ERROR,
    COUNT,
    ENERGY,
    MINMAX_RELATIVE_ERROR,
    RELATIVE_ERROR,
    SHIFTED_ENERGY,
    SHIFTED_TRUTH,
    SQUARED_ERROR,
    TRUTH_HIGH,
    TRUTH_LOW,
    AbsoluteErrorBuffer,
    compute_error_sums,
)

SCALES = ("physical", "minmax")
MAX_STORED_ERROR_BYTES = 2**29
"""The size up to which storing all absolute errors is worth saving a second pass over the forecasts."""
TruthAndForecast = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Totals:
    """Sums, and the median error, over the scored values of one horizon on one scale."""

    count: float
    squared_error: float
    absolute_error: float
    median_error: float
    """The median of |error|."""
    relative_error: float
    """The sum of |error| / (|truth| + |forecast|), where 0/0 is 0."""
    energy: float
    """The sum of the truth squared."""
    squared_deviation: float
    """The sum of the truth's squared distances from its global mean."""


@dataclass(frozen=True)
class Metric:
    """A column of metrics.csv, and of the report's tables."""

    title: str
    formula: Callable[[Totals], float]
    best_at_one: bool = False
    """Whether a perfect forecast scores 1, and not 0."""


def _compute_r2(totals: Totals) -> float:
    return 1 - totals.squared_error / totals.squared_deviation if totals.squared_deviation > 0 else np.nan


def _compute_rrmse(totals: Totals) -> float:
    return np.sqrt(totals.squared_error / totals.energy) if totals.energy > 0 else np.nan


METRICS = {
    "mse": Metric("MSE", lambda totals: totals.squared_error / totals.count),
    "mae": Metric("MAE", lambda totals: totals.absolute_error / totals.count),
    "mad": Metric("MAD", lambda totals: totals.median_error),
    "r2": Metric("R²", _compute_r2, best_at_one=True),
    "rrmse": Metric("RRMSE", _compute_rrmse),
    "smape": Metric("sMAPE (%)", lambda totals: 200 * totals.relative_error / totals.count),
}


@dataclass(frozen=True)
class MetricRow:
    """All metrics on one scale, for one variable or "all", at one horizon or their "mean"."""

    scale: str
    variable: str
    horizon: str
    scores: dict[str, float]


class MetricAccumulator:
    """Accumulates the metrics. `low` and `high`, each variable's training range, define the min-max scale.

    `shape` is that of all the truth to come, (windows, p, *space, c). The absolute errors are stored only if they take
    at most MAX_STORED_ERROR_BYTES in `dtype`. Otherwise the medians need a second pass over the forecasts.
    """

    def __init__(
        self,
        variables: tuple[str, ...],
        low: np.ndarray,
        high: np.ndarray,
        shape: tuple[int, ...],
        dtype: DTypeLike,
    ):
        self.variables = variables
        self.low = low
        self.range = np.where(high > low, high - low, 1)
        self._batches: list[np.ndarray] = []
        self._error_buffer = None
        if math.prod(shape) * np.dtype(dtype).itemsize <= MAX_STORED_ERROR_BYTES:
            self._error_buffer = _create_error_buffer(shape, dtype)
        self._sample_fraction = compute_sample_fraction(math.prod(shape) // (shape[1] * shape[-1]))
        self._generator = np.random.default_rng(0)
        self._samples: list[list[np.ndarray]] = []

    def add_batch(self, truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Add `truth` and `forecast`, both (batch, p, *space, c). The cell `weights` affect only the ranking score."""
        error_buffer = self._error_buffer or _create_error_buffer(truth.shape, truth.dtype)
        self._batches.append(compute_error_sums(truth, forecast, self.low, error_buffer, weights))
        if not self._error_buffer:
            self._samples.append(self._draw_samples(error_buffer))

    def _draw_samples(self, error_buffer: AbsoluteErrorBuffer) -> list[np.ndarray]:
        return [
            draw_sample(errors, self._sample_fraction, self._generator)
            for errors in error_buffer.list_errors()
        ]

    def get_sums(self) -> np.ndarray:
        """Return the error sums of all windows so far, as (window, p, c, SUM_COUNT)."""
        self._batches = [np.concatenate(self._batches)]
        return self._batches[0]

    def compute_rows(self, iterate_batches: Callable[[], Iterable[TruthAndForecast]]) -> list[MetricRow]:
        """Return a row for each scale, variable and horizon, including the variable "all" and the horizon "mean".

        `iterate_batches()` yields the arguments of `add_batch` again, and is called only if no errors are stored.
        """
        sums = self.get_sums()
        horizon_count, variable_count = sums.shape[1:3]
        medians = self._compute_medians(horizon_count, iterate_batches)
        columns_by_name = {"all": list(range(variable_count))}
        columns_by_name |= {name: [column] for column, name in enumerate(self.variables)}
        rows = []
        for scale in SCALES:
            is_minmax = scale == "minmax"
            for name, columns in columns_by_name.items():
                factors = 1 / self.range[columns] if is_minmax else np.ones(len(columns))
                if len(columns) > 1:
                    horizon_medians = medians[:, variable_count + is_minmax]
                else:  # a single variable's median only changes by a factor between the scales
                    horizon_medians = medians[:, columns[0]] * factors[0]
                horizon_rows = []
                for horizon, median in enumerate(horizon_medians):
                    scores = _compute_scores(
                        sums[:, horizon, columns], self.low[columns], factors, is_minmax, median
                    )
                    horizon_rows.append(MetricRow(scale, name, str(horizon + 1), scores))
                means = {key: float(np.mean([row.scores[key] for row in horizon_rows])) for key in METRICS}
                rows += [*horizon_rows, MetricRow(scale, name, "mean", means)]
        return rows

    def _compute_medians(
        self, horizon_count: int, iterate_batches: Callable[[], Iterable[TruthAndForecast]]
    ) -> np.ndarray:
        """Return a row per horizon: each variable's median error and, with several, that of all on each scale."""
        variable_count = len(self.variables)
        queries = []
        for indices in np.arange(horizon_count * variable_count).reshape(horizon_count, -1).tolist():
            queries += [MedianQuery([index], [1.0]) for index in indices]
            if variable_count > 1:
                queries += [
                    MedianQuery(indices, [1.0] * variable_count),
                    MedianQuery(indices, (1 / self.range).tolist()),
                ]

        def iterate_errors() -> Iterator[list[np.ndarray]]:
            if self._error_buffer:
                yield self._error_buffer.list_errors()
                return
            for truth, forecast in iterate_batches():
                error_buffer = _create_error_buffer(truth.shape, truth.dtype)
                compute_error_sums(truth, forecast, self.low, error_buffer)
                yield error_buffer.list_errors()

        batch_samples = [self._draw_samples(self._error_buffer)] if self._error_buffer else self._samples
        samples = [np.concatenate(blocks) for blocks in zip(*batch_samples, strict=True)]
        return np.reshape(compute_exact_medians(queries, samples, iterate_errors), (horizon_count, -1))


def _create_error_buffer(shape: tuple[int, ...], dtype: DTypeLike) -> AbsoluteErrorBuffer:
    """Return a buffer for the errors of forecasts of `shape`, (windows, p, *space, c)."""
    window_count, p, *space, variable_count = shape
    return AbsoluteErrorBuffer(p, variable_count, window_count * math.prod(space), dtype)


def _compute_scores(
    window_sums: np.ndarray, low: np.ndarray, factors: np.ndarray, is_minmax: bool, median_error: float
) -> dict[str, float]:
    """Return each metric from `window_sums`, (window, c, SUM_COUNT). `factors` convert each variable to the scale."""
    sums = window_sums.sum(0).T
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = Totals(
            count=sums[COUNT].sum(),
            squared_error=sums[SQUARED_ERROR] @ factors**2,
            absolute_error=sums[ABSOLUTE_ERROR] @ factors,
            median_error=median_error,
            relative_error=sums[MINMAX_RELATIVE_ERROR if is_minmax else RELATIVE_ERROR].sum(),
            energy=sums[SHIFTED_ENERGY if is_minmax else ENERGY] @ factors**2,
            squared_deviation=_compute_squared_deviation(window_sums, low, factors, is_minmax),
        )
        return {name: float(metric.formula(totals)) for name, metric in METRICS.items()}


def _compute_squared_deviation(
    window_sums: np.ndarray, low: np.ndarray, factors: np.ndarray, is_minmax: bool
) -> float:
    """Return the truth's sum of squares within the variables plus that between their means; exactly 0 if constant."""
    sums = window_sums.sum(0).T
    counts = sums[COUNT]
    truth_low = window_sums[..., TRUTH_LOW].min(0)
    is_varying = window_sums[..., TRUTH_HIGH].max(0) > truth_low
    shifted_means = sums[SHIFTED_TRUTH] / np.maximum(counts, 1)
    within_variables = np.where(is_varying, sums[SHIFTED_ENERGY] - counts * shifted_means**2, 0)
    offset = np.zeros_like(low) if is_minmax else low
    means = (np.where(is_varying | (counts == 0), shifted_means, truth_low - low) + offset) * factors
    # Relative to one of the means, equal means are exactly 0.
    relative_means = means - means[counts.argmax()]
    between_variables = counts @ (relative_means - counts @ relative_means / counts.sum()) ** 2
    return within_variables @ factors**2 + between_variables
