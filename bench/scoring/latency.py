"""The latency of forecasting one window, which a batched time understates."""

import numpy as np

from bench.scoring.predictor import Predictor
from forecasters.core.windows import Windows

WARM_UP_CALL_COUNT = 4
"""The untimed calls, in which a forecaster may compile code or capture a CUDA graph."""
MIN_CALL_COUNT, MAX_CALL_COUNT = 10, 200
MAX_TOTAL_SECONDS = 1.0
"""The time after which no further call is made, once there are MIN_CALL_COUNT."""
MIN_SLOW_CALL_COUNT = 3
"""The number of timed calls if each of the first two calls, which are untimed, takes longer than that."""


def measure_latency(predictor: Predictor, windows: Windows) -> dict[str, float]:
    """Return the median and the 99th percentile of the milliseconds for one of `windows`, by column of runs.csv."""
    windows = windows.subsample_evenly(MAX_CALL_COUNT)

    def time_call(index: int) -> float:
        predictor.seconds = 0
        predictor.forecast_batch(*windows[index % len(windows) :][:1].arguments)
        return predictor.seconds

    is_slow = all(time_call(index) > MAX_TOTAL_SECONDS for index in range(2))
    for index in range(0 if is_slow else WARM_UP_CALL_COUNT):
        time_call(index)
    min_call_count = MIN_SLOW_CALL_COUNT if is_slow else MIN_CALL_COUNT
    durations: list[float] = []
    for index in range(max(min_call_count, len(windows))):
        if index >= min_call_count and sum(durations) > MAX_TOTAL_SECONDS:
            break
        durations.append(time_call(index))
    median, percentile = 1000 * np.quantile(durations, [0.5, 0.99])
    return {"latency_ms": float(median), "latency_p99_ms": float(percentile)}
