"""The columns of runs.csv, metrics.csv and ranking.csv, spelt out so that renaming a field changes no file."""

from collections.abc import Iterable

import pandas as pd

from bench.scoring.metrics import METRICS, MetricRow
from bench.scoring.ranking import RankingEntry
from bench.scoring.run_result import RunRow

METRIC_COLUMNS = [
    "dataset",
    "forecaster",
    "seed",
    "scale",
    "variable",
    "horizon",
    *METRICS,
    "task",
    "k",
    "p",
    "label",
]
RANKING_COLUMNS = [
    "task",
    "dataset",
    "label",
    "forecaster",
    "score",
    "low",
    "high",
    "gap",
    "gap_low",
    "gap_high",
    "standing",
    "metric",
]
_NULLABLE_INTEGER_COLUMNS = ("parameters", "threads", "trials", "steps", "valid_steps", "long_steps")


def serialise_run_row(run: RunRow) -> dict[str, object]:
    """Return the values of `run` by column of runs.csv, in column order."""
    return {
        "dataset": run.dataset,
        "forecaster": run.forecaster,
        "seed": run.seed,
        "status": run.status,
        "reason": run.reason,
        "windows": run.windows,
        "first_target": run.first_target,
        "fit_s": run.fit_s,
        "predict_s": run.predict_s,
        "epoch_s": run.epoch_s,
        "parameters": run.parameters,
        "threads": run.threads,
        "settings": run.settings,
        "task": run.task,
        "k": run.k,
        "p": run.p,
        "label": run.label,
        "score": run.score,
        "skill": run.skill,
        "pod_floor": run.pod_floor,
        "diverged": run.diverged,
        "trials": run.trials,
        "steps": run.steps,
        "train_windows": run.train_windows,
        "device": run.device,
        "cached": run.cached,
        "contended": run.contended,
        "external": run.external,
        "notes": run.notes,
        "sweep": run.sweep,
        "sweep_value": run.sweep_value,
        "valid_steps": run.valid_steps,
        "divergence": run.divergence,
        "divergence_of_truth": run.divergence_of_truth,
        "vorticity_error": run.vorticity_error,
        "energy_error": run.energy_error,
        "low_band_error": run.low_band_error,
        "middle_band_error": run.middle_band_error,
        "high_band_error": run.high_band_error,
        "fluctuation_error": run.fluctuation_error,
        "mean_skill": run.mean_skill,
        "random": run.random,
        "gpu": run.gpu,
        "validation_score": run.validation_score,
        "coverage": run.coverage,
        "bounds_width": run.bounds_width,
        "long_steps": run.long_steps,
        "blown_up": run.blown_up,
        "long_mean_error": run.long_mean_error,
        "long_variance": run.long_variance,
        "long_peak": run.long_peak,
        "long_space_error": run.long_space_error,
        "long_time_error": run.long_time_error,
        "published": run.published,
        "long_forced": run.long_forced,
        "latency_ms": run.latency_ms,
        "latency_p99_ms": run.latency_p99_ms,
        "peak_mb": run.peak_mb,
        "peak_gpu_mb": run.peak_gpu_mb,
    }


def serialise_metric_row(run: RunRow, row: MetricRow) -> dict[str, object]:
    """Return the values of `row`, which belongs to `run`, by column of metrics.csv."""
    return {
        "dataset": run.dataset,
        "forecaster": run.forecaster,
        "seed": run.seed,
        "scale": row.scale,
        "variable": row.variable,
        "horizon": row.horizon,
        **row.scores,
        "task": run.task,
        "k": run.k,
        "p": run.p,
        "label": run.label,
    }


def serialise_ranking_entry(entry: RankingEntry) -> dict[str, object]:
    """Return the values of `entry`, except its score, by column of `TaskResults.table`.

    ranking.csv omits the last two, which only the report's text uses.
    """
    return {
        "low": entry.low,
        "high": entry.high,
        "gap": entry.gap,
        "gap_low": entry.gap_low,
        "gap_high": entry.gap_high,
        "standing": entry.standing,
        "untested_reason": entry.untested_reason,
        "beaten_by": entry.beaten_by,
    }


def _infer_dtype(column: str, default: object) -> type | str:
    if default is None:
        return "Int64" if column in _NULLABLE_INTEGER_COLUMNS else float
    return object if isinstance(default, str) else type(default)


RUN_DTYPES = {
    column: _infer_dtype(column, default) for column, default in serialise_run_row(RunRow()).items()
}
"""The pandas dtype of each column of runs.csv, in column order."""


def create_run_table(runs: Iterable[RunRow]) -> pd.DataFrame:
    """Return `runs` as a DataFrame with the columns and dtypes of `RUN_DTYPES`."""
    return pd.DataFrame(map(serialise_run_row, runs), columns=list(RUN_DTYPES), dtype=object).astype(
        RUN_DTYPES
    )
