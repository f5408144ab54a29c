"""The tables that span several tasks: the leaderboard, its summary and the sweep tables."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.report.tables.number_format import (
    NumberCell,
    describe_marks,
    format_column,
    format_intervals,
    format_metric_values,
    format_near_one,
    format_number,
    format_ranking_scores,
)
from bench.report.tables.table import Table
from bench.report.tables.task import SCALE_NAMES, get_reported_scales
from bench.report.text.verdicts import describe_task
from bench.scoring.cross_task_summary import summarise_tasks
from bench.scoring.metrics import METRICS
from bench.store.records import TaskInfo, compute_run_key
from bench.store.results import StoredResults
from bench.store.task_results import TaskResults, create_slug
from bench.support.digests import compute_digest

OPTION_DISPLAY_NAMES = {"train_windows": "training windows"}


class Sweep(NamedTuple):
    """The runs that differ only in one option or setting."""

    name: str
    suffix: str
    """A file name suffix that distinguishes sweeps with the same `name`; empty if `name` is unique."""
    description: str
    steps: pd.DataFrame
    """A row of runs.csv for each method and swept value, with a `series` column that names its line in a figure."""


def build_leaderboard_table(tasks: Sequence[TaskResults]) -> Table:
    """Return a table with a column of scores for each of `tasks`, each ranked on its own."""
    rankings = [task.table[task.table.standing != "unranked"] for task in tasks]
    percentile_ranks = pd.concat([ranking.score.rank(pct=True) for ranking in rankings], axis=1)
    labels = list(percentile_ranks.mean(axis=1).sort_values(kind="stable").index)
    blank_cell = NumberCell(np.nan, "")
    columns = []
    for ranking in rankings:
        cells_by_label = dict(zip(ranking.index, format_ranking_scores(ranking), strict=True))
        columns.append([cells_by_label.get(label, blank_cell) for label in labels])
    dataset_names = [task.dataset for task in tasks]
    headings = [task.dataset if dataset_names.count(task.dataset) == 1 else task.slug for task in tasks]
    metric_names = " or ".join(dict.fromkeys(task.metric_title for task in tasks))
    caption = (
        f"Physical-scale {metric_names}, compared within each column only: {'; '.join(map(describe_task, tasks))}."
        f"{describe_marks(cell for column in columns for cell in column)}"
    )
    rows = list(zip(labels, *columns, strict=True))
    return Table("leaderboard", "Leaderboard", caption, ["Forecaster", *headings], rows)


def build_summary_tables(tasks: Sequence[TaskResults]) -> Iterator[Table]:
    """Yield the table of mean rank, win rate and skill, if two or more methods are ranked on all of `tasks`."""
    rankings = [task.table[task.table.standing != "unranked"] for task in tasks]
    all_scores = pd.concat([ranking.score for ranking in rankings], axis=1, ignore_index=True)
    scores = all_scores.dropna()
    if len(scores) < 2:
        return
    baseline_scores = pd.Series(
        [ranking.score[ranking.forecaster == "persistence"].min() for ranking in rankings]
    )
    summary = summarise_tasks(scores, baseline_scores)
    columns = []
    for name in ("rank", "win_rate"):
        columns.append(format_column(summary[name], "{:.2f}".format))
        columns.append(format_intervals(summary[f"{name}_low"], summary[f"{name}_high"], "{:.2f}".format))
    columns.append(format_near_one(summary.skill))
    columns.append(format_intervals(summary.skill_low, summary.skill_high, format_number))
    caption = (
        f"Over the leaderboard's {len(tasks)} tasks, with 95% intervals that treat them as independent. The win rate is"
        " the fraction of comparisons with another method that the lower score wins, however small the gap. Skill is 1"
        " minus the geometric mean of the score over persistence's."
    )
    if omitted_labels := [*all_scores.index.difference(scores.index)]:
        caption += f" Not ranked on every task, and so left out: {', '.join(omitted_labels)}."
    header = [
        "Forecaster",
        "Mean rank",
        "Rank interval",
        "Win rate",
        "Win rate interval",
        "Skill",
        "Skill interval",
    ]
    yield Table(
        "summary", "Summary over tasks", caption, header, list(zip(summary.index, *columns, strict=True))
    )


def build_sweep_tables(results: StoredResults) -> Iterator[Table]:
    """Yield a table for each sweep in `results` and each scale, laid out like the paper's Tables III and IV.

    No cell is marked as best, since that would select a setting on test windows.
    """
    for sweep in iterate_sweeps(results):
        for scale in get_reported_scales(results.by_task[sweep.steps.task.iloc[0]]):
            yield _build_sweep_table(results, sweep, scale)


def iterate_sweeps(results: StoredResults) -> Iterator[Sweep]:
    """Yield the sweeps in `results`: one for each data set, swept option and combination of the other options."""
    steps = results.runs[results.runs.sweep != ""].drop_duplicates(["task", "label", "sweep", "sweep_value"])
    if steps.empty:
        return
    steps = steps.assign(
        fixed_options=[
            _hash_fixed_options(results.tasks[step.task], step.sweep) for step in steps.itertuples()
        ],
        series=[_get_series_name(results, step) for step in steps.itertuples()],
    )
    groups = steps.groupby(["dataset", "sweep", "fixed_options"], sort=False)
    names = [
        f"{create_slug(dataset_name)}-sweep-{create_slug(option)}" for (dataset_name, option, _), _ in groups
    ]
    for name, (group_key, sweep_steps) in zip(names, groups, strict=True):
        dataset_name, option, _ = group_key
        suffix = "" if names.count(name) == 1 else f"-{compute_digest(group_key)[:6]}"
        description = _describe_sweep(results.tasks[sweep_steps.task.iloc[0]], dataset_name, option)
        yield Sweep(name, suffix, description, sweep_steps)


def get_option_display_name(option: str) -> str:
    """Return the name of the swept `option` in captions and axis labels."""
    return OPTION_DISPLAY_NAMES.get(option, option)


def _describe_sweep(info: TaskInfo, dataset_name: str, swept_option: str) -> str:
    """Return the start of a caption that names `swept_option` and the options in `info` that stay fixed."""
    options = {
        "k": info.k,
        "p": info.p,
        "train_windows": info.config.train_windows,
        "noise": info.config.noise,
    }
    fixed_options = ", ".join(
        f"{get_option_display_name(option)} = {value}"
        for option, value in options.items()
        if value and option != swept_option
    )
    return (
        f"Effect of {get_option_display_name(swept_option)} (across) on {dataset_name}, {fixed_options},"
        f" {info.window_counts[2]} fixed test windows"
    )


def _build_sweep_table(results: StoredResults, sweep: Sweep, scale: str) -> Table:
    """Return the metrics of `sweep` on `scale`, with a row for each series and metric and a column for each value."""
    steps = sweep.steps
    sweep_values = list(steps.sweep_value.unique())
    # Merged sweeps may contain the same series twice, with different scores.
    repeat_indices = steps.groupby(["series", "sweep_value"]).cumcount()
    rows: list[list[str | NumberCell]] = []
    failure_notes = []
    for (series, repeat_index), series_steps in steps.groupby([steps.series, repeat_indices], sort=False):
        heading = f"{series} #{repeat_index + 1}" if repeat_index else series
        metrics_by_value = {}
        for step in series_steps.itertuples():
            task = results.by_task[step.task]
            if task.table.complete[step.label]:
                metrics_by_value[step.sweep_value] = task.get_metrics(scale).loc[step.label, "mean"]
            failed_runs = task.runs[(task.runs.label == step.label) & (task.runs.reason != "")]
            if len(failed_runs):
                failure_notes.append(
                    f" {heading} at {step.sweep_value}: {_describe_failure(failed_runs.iloc[0])}."
                )
        for key, metric in METRICS.items():
            scores = [
                metrics_by_value[value][key] if value in metrics_by_value else np.nan
                for value in sweep_values
            ]
            rows.append([heading, metric.title, *format_metric_values(key, scores)])
    name = f"{sweep.name}-{scale}{sweep.suffix}"
    title = f"{steps.dataset.iloc[0]}: {get_option_display_name(steps.sweep.iloc[0])}, {SCALE_NAMES[scale]}"
    caption = f"{sweep.description}; {SCALE_NAMES[scale]}, averaged over horizons.{''.join(failure_notes)}"
    return Table(name, title, caption, ["Forecaster", "Metric", *sweep_values], rows)


def _describe_failure(run: pd.Series) -> str:
    return run.reason if run.status == "ok" else f"{run.status}: {run.reason}"


def _get_series_name(results: StoredResults, step: Any) -> str:
    """Return the label of `step`, a row of runs.csv, without the swept setting, so that it is equal along a series."""
    forecaster, _, swept_setting = step.sweep.rpartition(".")
    if step.forecaster != forecaster:
        return step.label
    overrides = results.run_configs[compute_run_key(step.task, step.label, step.seed)].overrides
    fixed_settings = [
        f"{name}={value}"
        for name, value in overrides.items()
        if name != swept_setting and f"{name}=" in step.label
    ]
    return f"{forecaster}({', '.join(fixed_settings)})" if fixed_settings else forecaster


def _hash_fixed_options(info: TaskInfo, swept_option: str) -> str:
    """Return a digest of the data and options in `info` except `swept_option`, to distinguish merged sweeps."""
    config = info.config
    options = {
        "k": info.k,
        "p": info.p,
        "train_windows": config.train_windows,
        "noise": (config.noise, config.noise_seed),
    }
    options.pop(swept_option, None)
    return compute_digest(
        info.fingerprint,
        info.first_target,
        info.window_counts[2],
        info.semantics,
        config.strides,
        config.split,
        options,
    )
