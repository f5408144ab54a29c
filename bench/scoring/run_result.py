"""The result of one forecaster on one task. Each stage of the pipeline sets some of the fields."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import JsonValue

from bench.scoring.metrics import MetricRow
from bench.support.validation import declare_stored_keys
from forecasters.core.interface import Forecaster


@dataclass(frozen=True, kw_only=True)
class RunRow:
    """A row of runs.csv. The fields are its columns, in order, and docs/results.md defines them."""

    __pydantic_config__ = declare_stored_keys(
        "dataset forecaster seed status reason windows first_target fit_s predict_s epoch_s parameters"
        " threads settings task k p label score skill pod_floor diverged trials steps train_windows device"
        " cached contended external notes sweep sweep_value valid_steps divergence divergence_of_truth"
        " vorticity_error energy_error low_band_error middle_band_error high_band_error fluctuation_error"
        " mean_skill random gpu validation_score coverage bounds_width long_steps blown_up long_mean_error"
        " long_variance long_peak long_space_error long_time_error published long_forced"
        " latency_ms latency_p99_ms peak_mb peak_gpu_mb"
    )

    dataset: str = ""
    forecaster: str = ""
    seed: int = 0
    status: Literal["ok", "failed", "not-applicable"] = "ok"
    reason: str = ""
    windows: int = 0
    first_target: int = 0
    fit_s: float | None = None
    predict_s: float | None = None
    epoch_s: float | None = None
    parameters: int | None = None
    threads: int | None = None
    settings: str = ""
    task: str = ""
    k: int = 0
    p: int = 0
    label: str = ""
    score: float | None = None
    skill: float | None = None
    pod_floor: float | None = None
    diverged: bool = False
    trials: int | None = None
    steps: int | None = None
    train_windows: int = 0
    device: str = ""
    cached: bool = False
    contended: bool = False
    external: bool = False
    notes: str = ""
    sweep: str = ""
    sweep_value: str = ""
    valid_steps: int | None = None
    divergence: float | None = None
    divergence_of_truth: float | None = None
    vorticity_error: float | None = None
    energy_error: float | None = None
    low_band_error: float | None = None
    middle_band_error: float | None = None
    high_band_error: float | None = None
    fluctuation_error: float | None = None
    mean_skill: float | None = None
    random: bool = False
    gpu: str = ""
    validation_score: float | None = None
    coverage: float | None = None
    bounds_width: float | None = None
    long_steps: int | None = None
    blown_up: float | None = None
    long_mean_error: float | None = None
    long_variance: float | None = None
    long_peak: float | None = None
    long_space_error: float | None = None
    long_time_error: float | None = None
    published: bool = False
    long_forced: bool = False
    latency_ms: float | None = None
    latency_p99_ms: float | None = None
    peak_mb: float | None = None
    peak_gpu_mb: float | None = None


@dataclass(frozen=True)
class Trial:
    """One combination of the settings that --tune varies, and its score on validation windows."""

    __pydantic_config__ = declare_stored_keys("settings validation_score seconds reason")

    settings: dict[str, JsonValue]
    validation_score: float | None
    seconds: float | None
    reason: str = ""
    """Why the trial has no score; otherwise empty."""


@dataclass(frozen=True)
class RunResult:
    """A run's row of runs.csv, its metrics, and the arrays that its intervals and figures are computed from."""

    run: RunRow
    metrics: list[MetricRow] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    environment_digest: str = ""
    """A digest of the hardware and libraries that produced the result."""
    trials: tuple[Trial, ...] = ()
    forecaster: Forecaster | None = None
    """The fitted forecaster, if it was passed as an instance and so cannot be restored from the cache."""
