"""Long tables of every metric's values: by horizon, as in scores.csv, and along rollouts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bench.scoring.metric_evaluator import METRIC_PREFIX
from bench.scoring.metrics import METRICS
from bench.scoring.rollout import format_rollout_metric_prefix
from bench.store.records import compute_run_key, format_rollout_name
from bench.store.task_results import TaskResults
from forecasters.core.archive import extract_by_prefix

RUN_COLUMNS = ["task", "dataset", "label", "forecaster", "seed"]
SCORE_COLUMNS = [*RUN_COLUMNS, "metric", "horizon", "value"]
ROLLOUT_COLUMNS = [*RUN_COLUMNS, "steps", "metric", "horizon", "value"]


def build_score_table(tasks: list[TaskResults]) -> pd.DataFrame:
    """Return the value of each metric at each horizon, for every successful run on `tasks`."""
    rows = []
    for task in tasks:
        metric_rows = task.metric_rows.query(
            "scale == 'physical' and variable == 'all' and horizon != 'mean'"
        )
        paper_metrics = dict(list(metric_rows.groupby(["label", "seed"])))
        energy, counts = task.shared_arrays["energy"].sum(0), task.shared_arrays["count"].sum(0)
        for run, arrays in _iterate_runs(task):
            default_metric = task.info.ranking_metric
            values = {
                default_metric.key: default_metric.compute_score(arrays["squared"].sum(0), energy, counts)
            }
            for name, info in task.info.metrics.items():
                if METRIC_PREFIX + name in arrays:
                    values[name] = info.compute_values(arrays[METRIC_PREFIX + name].sum(0))
            values |= {name: paper_metrics[run.label, run.seed][name].to_numpy() for name in METRICS}
            rows += _list_rows(run, values)
    return pd.DataFrame(rows, columns=SCORE_COLUMNS)


def build_rollout_table(tasks: list[TaskResults]) -> pd.DataFrame:
    """Return the value of each metric at each lead time of every rollout on `tasks`."""
    rows = []
    for task in tasks:
        for run, arrays in _iterate_runs(task):
            run_config = task.get_run_configs(run.label).get(run.seed)
            for index, rollout in enumerate(run_config.rollouts if run_config else ()):
                name = (
                    "fluctuation_error" if rollout.relative_to_fluctuations else task.info.ranking_metric.key
                )
                values = {name: arrays[format_rollout_name(index)]}
                values |= extract_by_prefix(arrays, format_rollout_metric_prefix(rollout))
                rows += _list_rows(run, values, rollout.steps)
    # Merged rollouts that differ only in their threshold have the same curves.
    return pd.DataFrame(rows, columns=ROLLOUT_COLUMNS).drop_duplicates(
        ROLLOUT_COLUMNS[:-1], ignore_index=True
    )


def _iterate_runs(task: TaskResults) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    """Yield each successful run of `task`, as a row of runs.csv, with its arrays."""
    for run in task.runs[task.runs.status == "ok"].itertuples():
        yield run, extract_by_prefix(task.all_arrays, compute_run_key(run.task, run.label, run.seed))


def _list_rows(run: Any, values: dict[str, np.ndarray], *further_cells: object) -> list[tuple[object, ...]]:
    """Return a row for each metric and horizon in `values`, after the columns of `run` and `further_cells`."""
    cells = [*(getattr(run, column) for column in RUN_COLUMNS), *further_cells]
    return [
        (*cells, name, horizon, value)
        for name, curve in values.items()
        for horizon, value in enumerate(curve.tolist(), 1)
    ]
