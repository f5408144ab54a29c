"""A task's tables of the metrics that --metric selects, and of its ensembles."""

from collections.abc import Iterator

import numpy as np

from bench.data.well_protocol import ROLLOUT_WINDOWS
from bench.report.tables.number_format import (
    NumberCell,
    create_formatter,
    format_column,
    format_counts,
    format_intervals,
    shade_cells,
)
from bench.report.tables.table import Table
from bench.report.tables.task import build_method_table, select_rollout_lead_times
from bench.report.text.verdicts import describe_confidence_intervals, describe_task
from bench.scoring.rollout import format_rollout_metric_prefix
from bench.scoring.samples import select_sample_horizons
from bench.scoring.window_metrics import ENSEMBLE_METRIC_NAMES
from bench.store.score_tables import build_rollout_table
from bench.store.task_results import TaskResults


def build_metric_tables(task: TaskResults) -> list[Table]:
    """Return the tables of `task` for any outside protocol, for each selected metric, and for its ensembles."""
    tables: list[Table] = []
    for name in task.info.metrics:
        view = task.select_metric(name)
        if not view.scored_table.empty:
            tables += [_build_score_table(view), _build_horizon_table(view), *_build_rollout_tables(view)]
    return [
        table.drop_empty_columns()
        for table in (*_build_well_table(task), *tables, *_build_ensemble_table(task))
    ]


def _build_well_table(task: TaskResults) -> Iterator[Table]:
    """Yield the columns of The Well's tables, averaged over seeds, if `task` follows that protocol."""
    if not task.info.config.protocol or "vrmse" not in task.info.metrics:
        return
    view = task.select_metric("vrmse")
    rows = view.scored_table
    curves = build_rollout_table([task]).query("metric == 'vrmse'")
    columns = {"One step": shade_cells(format_column(rows.score), rows)}
    for first, last in ROLLOUT_WINDOWS:
        window = curves[curves.horizon.between(first, last) & (curves.steps >= last)]
        means = window.groupby("label").value.mean().reindex(rows.index)
        columns[f"{first}:{last}"] = shade_cells(format_column(means), rows)
    caption = (
        f"VRMSE by The Well's protocol on {describe_task(task)}. The ranges are lead times, with both ends included,"
        " of a rollout from the start of every test run; one that the runs are too short for is left out."
    )
    yield build_method_table(view, "well", "The Well's protocol", caption, columns)


def _build_score_table(view: TaskResults) -> Table:
    """Return each method's value of the metric of `view`, with its interval and its paired gap to the lowest."""
    rows, title = view.scored_table, view.metric_title
    formatter, gap_formatter = create_formatter(rows.score), create_formatter(rows.gap)
    columns = {
        title: shade_cells(format_column(rows.score, formatter), rows),
        "95% interval": format_intervals(rows.low, rows.high, formatter),
        "Behind best": format_column(rows.gap, gap_formatter),
        "Its 95% interval": format_intervals(rows.gap_low.where(rows.gap > 0), rows.gap_high, gap_formatter),
    }
    caption = f"{title} on {describe_task(view)}, over all horizons. {describe_confidence_intervals(view)}"
    return build_method_table(view, view.metric_slug, title, caption, columns)


def _build_horizon_table(view: TaskResults) -> Table:
    """Return each method's value of the metric of `view` at a few horizons, averaged over seeds."""
    rows, title = view.scored_table, view.metric_title
    values = np.array([view.compute_horizon_scores(label).mean(0) for label in rows.index])
    columns = {
        f"t + {index + 1}": shade_cells(format_column(values[:, index]), rows)
        for index in select_sample_horizons(view.info.p)
    }
    caption = f"{title} by horizon on {describe_task(view)}."
    return build_method_table(view, f"{view.metric_slug}-horizons", f"{title} by horizon", caption, columns)


def _build_rollout_tables(view: TaskResults) -> Iterator[Table]:
    """Yield the first seed's values of the metric of `view` at a few lead times, for each length of rollout."""
    for step_count, rollout in {rollout.steps: rollout for rollout in view.rollouts}.items():
        array_name = f"{format_rollout_metric_prefix(rollout)}/{view.info.rank_by}"
        labels = [label for label in view.scored_table.index if array_name in view.get_arrays(label)]
        if not labels:
            continue
        values = np.array([view.get_arrays(label)[array_name] for label in labels])
        columns = {
            f"t + {lead}": format_column(values[:, lead - 1])
            for lead in select_rollout_lead_times(step_count)
        }
        title = f"{view.metric_title} along a rollout of {step_count} steps"
        caption = f"{title}, on a sample of {describe_task(view)}; first seed."
        name = f"{view.metric_slug}-rollout-{step_count}"
        yield build_method_table(view, name, title, caption, columns, view.scored_table.loc[labels])


def _build_ensemble_table(task: TaskResults) -> Iterator[Table]:
    """Yield each method's ensemble metrics and the coverage of its members, if any method in `task` has an ensemble."""
    labels = [label for label in task.scored_table.index if "rank_histogram" in task.get_arrays(label)]
    if not labels:
        return
    columns: dict[str, list[NumberCell]] = {}
    for name in ENSEMBLE_METRIC_NAMES:
        if name in task.info.metrics:
            view = task.select_metric(name)
            columns[view.metric_title] = format_column(view.table.score[labels])
    histograms = [task.get_arrays(label)["rank_histogram"] for label in labels]
    member_counts = np.array([len(histogram) - 1 for histogram in histograms])
    columns["Members"] = format_counts(member_counts)
    columns["Within members (%)"] = format_column(
        100 * histogram[1:-1].sum() / histogram.sum() for histogram in histograms
    )
    columns["If calibrated (%)"] = format_column(100 * (member_counts - 1) / (member_counts + 1))
    sampled_labels = [label for label in labels if task.get_arrays(label)["has_own_ensemble"]]
    caption = (
        f"Ensembles on {describe_task(task)}, with the first seed's fraction of true values within the members' range."
        f" Methods that draw their own members: {', '.join(sampled_labels) or 'none'}. Any others add whole error"
        " fields from calibration windows or, without those, from validation windows. They are not conformal intervals."
    )
    yield build_method_table(task, "ensembles", "Ensembles", caption, columns, task.scored_table.loc[labels])
