"""The ranking, metric, cost, horizon, physics and rollout tables of one task."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bench.report.tables.number_format import (
    NumberCell,
    create_formatter,
    create_score_formatter,
    describe_marks,
    format_column,
    format_counts,
    format_durations,
    format_intervals,
    format_metric_values,
    format_near_one,
    format_number,
    format_ranking_scores,
    shade_cells,
)
from bench.report.tables.table import Table
from bench.report.text.verdicts import describe_confidence_intervals, describe_paper_scores, describe_task
from bench.scoring.metrics import METRICS
from bench.scoring.physics import PHYSICAL_CHECK_HEADINGS
from bench.scoring.samples import select_sample_horizons
from bench.store.records import format_rollout_name
from bench.store.task_results import TaskResults, create_slug

SCALE_NAMES = {"physical": "physical scale", "minmax": "min-max scale"}


def build_task_tables(task: TaskResults) -> list[Table]:
    """Return the tables of `task`, starting with the ranking and the six metrics, or [] if no method was scored."""
    if task.scored_table.empty:
        return []
    tables = [
        _build_ranking_table(task),
        *(_build_metrics_table(task, scale) for scale in get_reported_scales(task)),
        *_build_fluctuation_table(task),
        _build_difference_table(task),
        _build_cost_table(task),
    ]
    if len(task.info.variables) > 1:
        tables += [_build_metrics_table(task, "physical", variable) for variable in task.info.variables]
    tables += [
        _build_horizon_table(task),
        *_build_cnn_horizon_tables(task),
        *_build_physics_table(task),
        *_build_rollout_tables(task),
    ]
    return [table.drop_empty_columns() for table in tables]


def get_reported_scales(task: TaskResults) -> list[str]:
    """Return the scales on which `task` reports pooled metrics: only min-max if its variables' units may differ."""
    return list(SCALE_NAMES) if task.info.ranking_metric.pooled else ["minmax"]


def _build_ranking_table(task: TaskResults) -> Table:
    """Return the score, confidence interval and skill of every method in `task`, including failed ones."""
    rows = task.table
    metric_name = task.metric_title
    columns = {
        metric_name: format_ranking_scores(rows),
        "95% interval": format_intervals(rows.low, rows.high, create_score_formatter(rows)),
        "Skill": format_near_one(rows.skill),
    }
    horizon_text = "over all horizons" if task.metric else "averaged over horizons"
    caption = (
        f"Ranking on {describe_task(task)}: {metric_name} on the physical scale, {horizon_text}."
        f" Skill is 1 minus the ratio to persistence.{describe_marks(columns[metric_name])}"
        f" {describe_confidence_intervals(task)}"
    )
    return build_method_table(task, "ranking", "Ranking", caption, columns, rows)


def _build_metrics_table(task: TaskResults, scale: str, variable: str = "all") -> Table:
    """Return each method's six metrics of `variable` on `scale`, averaged over horizons."""
    scores = task.get_metrics(scale, variable).xs("mean", level="horizon").loc[task.scored_table.index]
    name = scale
    subject = "metrics"
    if variable != "all":
        name += f"-{task.info.variables.index(variable)}-{create_slug(variable)}"
        subject += f" of {variable}"
    caption = f"The six {subject} on {describe_task(task)}; {SCALE_NAMES[scale]}, averaged over horizons."
    if scale == "minmax":
        caption += f" That scale maps each variable's training range to 0 to 1.{describe_paper_scores(task)}"
    columns = {}
    for key, metric in METRICS.items():
        cells = format_metric_values(key, scores[key])
        columns[metric.title] = shade_cells(cells, task.scored_table, lower_is_better=not metric.best_at_one)
    return build_method_table(task, name, f"Six {subject}, {SCALE_NAMES[scale]}", caption, columns)


def _build_fluctuation_table(task: TaskResults) -> Iterator[Table]:
    """Yield each method's error relative to the fluctuations about the training mean, if `task` has it."""
    rows = task.scored_table
    if rows.fluctuation_error.isna().all():
        return
    columns = {
        "Error ÷ fluctuations": shade_cells(format_column(rows.fluctuation_error), rows),
        "Skill over the mean field": shade_cells(
            format_near_one(rows.mean_skill), rows, lower_is_better=False
        ),
    }
    caption = (
        f"Errors against the fluctuations about the training mean field, on {describe_task(task)}. A strong mean"
        " flow flatters R² and RRMSE, but not these: the mean field itself has an error of 1 and no skill."
    )
    yield build_method_table(task, "fluctuations", "Against the mean field", caption, columns)


def _build_difference_table(task: TaskResults) -> Table:
    """Return each method's paired score difference to the best, its spread over seeds and its POD floor."""
    rows = task.scored_table
    formatter = create_formatter(rows.gap)
    columns = {
        "Behind best": format_column(rows.gap, formatter),
        "95% interval": format_intervals(rows.gap_low.where(rows.gap > 0), rows.gap_high, formatter),
        "Seeds": format_counts(rows.seeds),
        "Seed s.d.": format_column(rows.spread),
        "POD floor": format_column(rows.pod_floor),
    }
    caption = (
        f"Paired differences in physical-scale {task.metric_title} to the best, and the spread between seeds,"
        f" on {describe_task(task)}."
    )
    return build_method_table(task, "differences", "Differences to the best", caption, columns)


def _build_cost_table(task: TaskResults) -> Table:
    """Return each method's times and peak memory, and its counts of trials, optimiser steps and parameters."""
    rows = task.scored_table
    columns = {
        "Fit (s)": format_durations(rows.fit_s),
        "Predict (s)": format_durations(rows.predict_s),
        "Latency (ms)": format_durations(rows.latency_ms),
        "P99 (ms)": format_durations(rows.latency_p99_ms),
        "RAM (MB)": format_counts(rows.peak_mb),
        "GPU (MB)": format_counts(rows.peak_gpu_mb),
        "Trials": format_counts(rows.trials),
        "Optimiser steps": format_counts(rows.steps),
        "Parameters": format_counts(rows.parameters),
    }
    caption = (
        f"Time, memory, tuning and size on {describe_task(task)}. Predict is all test windows, in batches. Latency is"
        " the median for one window alone, and P99 its 99th percentile. RAM and GPU are the fit's peak memory."
    )
    if rows.published.any():
        caption += " The times of published rows are another machine's."
    return build_method_table(task, "costs", "Costs", caption, columns).drop_empty_columns()


def _build_horizon_table(task: TaskResults) -> Table:
    """Return each method's ranking score at a few horizons, averaged over seeds."""
    scores = np.array([task.compute_horizon_scores(label).mean(0) for label in task.scored_table.index])
    columns = {
        f"t + {horizon_index + 1}": shade_cells(format_column(scores[:, horizon_index]), task.scored_table)
        for horizon_index in select_sample_horizons(task.info.p)
    }
    caption = f"Physical-scale {task.metric_title} by horizon on {describe_task(task)}."
    return build_method_table(task, "horizons", "By horizon", caption, columns)


def _build_cnn_horizon_tables(task: TaskResults) -> Iterator[Table]:
    """Yield a table like the paper's Table II for each CNN in `task`: a row per metric and a column per horizon."""
    horizons = [str(horizon_index + 1) for horizon_index in select_sample_horizons(task.info.p)]
    header = ["Metric", *(f"t + {horizon}" for horizon in horizons)]
    metrics = task.get_metrics("minmax")
    cnn_labels = task.scored_table.index[task.scored_table.forecaster.isin(["cnn", "cnn-paper"])]
    for index, label in enumerate(cnn_labels):
        scores = metrics.loc[label].loc[horizons]
        rows: list[list[str | NumberCell]] = [
            [metric.title, *format_metric_values(key, scores[key])] for key, metric in METRICS.items()
        ]
        unique_slug = label if create_slug(label) == label else f"{create_slug(label)}-{index}"
        caption = f"{label} by horizon on {describe_task(task)}; min-max scale."
        yield Table(f"{task.slug}-horizons-{unique_slug}", f"{label} by horizon", caption, header, rows)


def _build_physics_table(task: TaskResults) -> Iterator[Table]:
    """Yield each method's divergence and its vorticity, energy and spectral errors, if `task` has them."""
    rows = task.scored_table
    if rows.vorticity_error.isna().all():
        return
    columns = {
        heading: shade_cells(format_column(rows[column]), rows)
        for column, heading in PHYSICAL_CHECK_HEADINGS.items()
    }
    # Divergence is not shaded, since a value below the truth's is not better.
    columns[PHYSICAL_CHECK_HEADINGS["divergence"]] = format_column(rows.divergence)
    caption = (
        f"Physical checks on a sample of {describe_task(task)}; physical scale. Divergence is relative to the true"
        f" velocity gradient, and is {format_number(rows.divergence_of_truth.iloc[0])} for the sampled truth itself."
        " The rest are relative errors: of vorticity, of kinetic energy, and by wavenumber band."
    )
    yield build_method_table(task, "physics", "Physical checks", caption, columns)


def _build_rollout_tables(task: TaskResults) -> Iterator[Table]:
    """Yield a table of errors by lead time for each rollout length and threshold in `task`.

    Rollouts that differ in either are not comparable: they start from other windows or count valid steps differently.
    """
    for index, (rollout, errors_by_label) in enumerate(task.rollouts.items()):
        rows = task.scored_table.loc[list(errors_by_label)]
        method_errors = list(errors_by_label.values())  # each of shape (seeds, steps)
        columns = {}
        for lead in select_rollout_lead_times(rollout.steps):
            first_seed_errors = [errors[0, lead - 1] for errors in method_errors]
            columns[f"t + {lead}"] = shade_cells(format_column(first_seed_errors), rows)
        valid_steps = [
            float(np.mean([rollout.count_valid_steps(seed_errors) for seed_errors in errors]))
            for errors in method_errors
        ]
        valid_step_cells = format_column(valid_steps, "{:.0f}".format)
        columns["Valid steps"] = shade_cells(valid_step_cells, rows, lower_is_better=False)
        if rollout.relative_to_fluctuations:
            error_name = "error relative to the fluctuations"
        else:
            error_name = f"physical-scale {task.info.ranking_metric.name}"
        caption = (
            f"Rollout on a sample of {describe_task(task)}: {error_name} by lead time, and the steps"
            f" (of {rollout.steps}) before it first passes {rollout.threshold:g}."
        )
        if any(len(errors) > 1 for errors in method_errors):
            caption += " The errors are the first seed's; the steps are averaged over seeds."
        title = f"Rollout of {rollout.steps} steps"
        yield build_method_table(task, format_rollout_name(index), title, caption, columns, rows)


def select_rollout_lead_times(step_count: int) -> np.ndarray:
    """Return up to five lead times from 1 to `step_count`, evenly spaced in their logarithm."""
    return np.unique(np.geomspace(1, step_count, 5).round().astype(int))


def build_method_table(
    task: TaskResults,
    name: str,
    title: str,
    caption: str,
    columns: dict[str, list[NumberCell]],
    rows: pd.DataFrame | None = None,
) -> Table:
    """Return a table of `columns`, keyed by heading, after a first column with each method's label and flags.

    `rows` is the part of `task.table` that the cells belong to, by default `task.scored_table`.
    """
    rows = task.scored_table if rows is None else rows
    row_headings = [" ".join([label, *(f"({flag})" for flag in task.flags[label])]) for label in rows.index]
    table_rows = list(zip(row_headings, *columns.values(), strict=True))
    return Table(f"{task.slug}-{name}", title, caption, ["Forecaster", *columns], table_rows)
