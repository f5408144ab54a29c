"""A task's tables on paired comparisons, tuning, prediction intervals, long rollouts, and POD and DMD modes."""

import math
from collections.abc import Iterator

import numpy as np

from bench.report.tables.number_format import (
    NumberCell,
    create_formatter,
    format_column,
    format_counts,
    format_durations,
    format_intervals,
)
from bench.report.tables.table import Table
from bench.report.tables.task import build_method_table
from bench.report.text.verdicts import describe_task
from bench.scoring.long_run import LONG_RUN_HEADINGS, MAX_LONG_RUN_COUNT
from bench.scoring.prediction_intervals import REPORTED_LEVEL
from bench.store.task_results import TaskResults
from forecasters.modal.spectra import compute_dmd_spectrum, compute_pod_energy_fractions

MAX_LISTED_MODES = 10
VERDICT_DESCRIPTIONS = {"tied": "no detectable difference", "untested": "too little evidence"}


def build_study_tables(task: TaskResults) -> list[Table]:
    """Return the study tables for which `task` has data, without their empty columns."""
    builders = (
        _build_paired_comparison_table,
        _build_tuning_table,
        _build_prediction_interval_table,
        _build_long_run_table,
        _build_pod_mode_table,
        _build_dmd_mode_table,
    )
    return [table.drop_empty_columns() for build_table in builders for table in build_table(task)]


def _build_paired_comparison_table(task: TaskResults) -> Iterator[Table]:
    """Yield the score differences to each competitor of the --against method, or else of the user's only method."""
    method_name = task.reference_method or (task.user_labels[0] if len(task.user_labels) == 1 else "")
    if not method_name:
        return
    pairs = task.compare_with_competitors(method_name)
    if pairs.empty:
        return
    formatter = create_formatter(pairs.difference)
    columns = {
        "Pair": pairs.label + " − " + pairs.rival,
        "Difference": format_column(pairs.difference, formatter),
        "95% interval": format_intervals(pairs.low, pairs.high, formatter),
        "Verdict": [VERDICT_DESCRIPTIONS.get(verdict, verdict) for verdict in pairs.verdict],
    }
    caption = (
        f"The {task.metric_title} of {method_name} less each rival's, on {describe_task(task)}: negative where"
        f" {method_name} is the better. The intervals are paired, and allow for the number of rivals."
    )
    rows = list(zip(*columns.values(), strict=True))
    yield Table(f"{task.slug}-against", f"{method_name} against each rival", caption, list(columns), rows)


def _build_tuning_table(task: TaskResults) -> Iterator[Table]:
    """Yield the settings, validation score and duration of each tuning trial in `task`, if there are any."""
    rows: list[list[str | NumberCell]] = []
    for label in task.table.index:
        for seed, run_config in task.get_run_configs(label).items():
            heading = f"{label}, seed {seed}" if task.table.seeds[label] > 1 else label
            scores = np.array([trial.validation_score for trial in run_config.trials], float)
            score_cells = format_column(scores)
            duration_cells = format_durations(np.array([trial.seconds for trial in run_config.trials], float))
            for index, trial in enumerate(run_config.trials):
                settings = ", ".join(f"{name}={value}" for name, value in trial.settings.items())
                outcome = "chosen" if index == np.nanargmin(scores) else trial.reason
                rows.append([heading, settings, score_cells[index], duration_cells[index], outcome])
    if not rows:
        return
    caption = (
        f"Settings tried on the validation windows of {task.dataset}. Only the chosen ones were scored on test"
        " windows, and a method's time to fit is that of all its trials."
    )
    metric_titles = {
        task.select_metric(run_config.rank_by).metric_title
        for label in task.table.index
        for run_config in task.get_run_configs(label).values()
        if run_config.trials
    }
    header = [
        "Forecaster",
        "Settings",
        f"Validation {' or '.join(sorted(metric_titles))}",
        "Time (s)",
        "Outcome",
    ]
    yield Table(f"{task.slug}-trials", "Tuning", caption, header, rows)


def _build_prediction_interval_table(task: TaskResults) -> Iterator[Table]:
    """Yield the coverage and width of each method's prediction intervals, if any method in `task` has them."""
    rows = task.scored_table
    if rows.coverage.isna().all():
        return
    columns = {
        "Coverage (%)": format_column(100 * rows.coverage),
        "Width ÷ fluctuations": format_column(rows.bounds_width),
        f"Validation {task.info.ranking_metric.name}": format_column(rows.validation_score),
    }
    caption = (
        f"Pointwise {REPORTED_LEVEL:.0%} bounds from calibration errors, on a sample of {describe_task(task)}:"
        " the share of values within them, and their mean width over the standard deviation of the training"
        " fluctuations."
    )
    yield build_method_table(task, "bounds", f"{REPORTED_LEVEL:.0%} bounds", caption, columns)


def _format_ratio(ratio: float) -> str:
    """Return `ratio` with three decimals, so that one decayed rollout cannot force scientific notation on a column."""
    return "" if math.isnan(ratio) else f"{ratio:.3f}"


def _build_long_run_table(task: TaskResults) -> Iterator[Table]:
    """Yield the divergence rate and flow statistics of each method's long rollouts, if `task` has any."""
    rows = task.scored_table[task.scored_table.long_steps.notna()]
    if rows.empty:
        return
    columns = {
        "Steps": format_counts(rows.long_steps),
        "Blown up (%)": format_column(100 * rows.blown_up, "{:.0f}".format),
    }
    columns |= {
        heading: format_column(rows[column], _format_ratio) for column, heading in LONG_RUN_HEADINGS.items()
    }
    caption = (
        f"Up to {MAX_LONG_RUN_COUNT} long runs on {describe_task(task)}: the share that blow up, and the ends of the"
        " others against the test record. The variance and the peak fluctuation are ratios, ideally 1. The mean's"
        " error is relative to the fluctuations, and each spectrum's to the true energy; ideally they are 0."
    )
    if forced_labels := ", ".join(rows.index[rows.long_forced]):
        caption += f" Only the runs of {forced_labels} are kept going by random forcing, from the method's own errors."
    yield build_method_table(task, "long-run", "Long runs", caption, columns, rows)


def _build_pod_mode_table(task: TaskResults) -> Iterator[Table]:
    """Yield the energy of the leading modes of the longest POD spectrum in `task`, if there is one."""
    method_arrays = map(task.get_arrays, task.scored_table.index)
    spectra = [compute_pod_energy_fractions(arrays) for arrays in method_arrays if "total_energy" in arrays]
    if not spectra:
        return
    percentages = 100 * max(spectra, key=len)[:MAX_LISTED_MODES]
    rows = _enumerate_rows(format_column(percentages), format_column(percentages.cumsum()))
    caption = (
        f"Shares of the energy of the training fluctuations of {task.dataset}, with each variable divided by"
        " its standard deviation."
    )
    header = ["Mode", "Energy (%)", "Cumulative (%)"]
    yield Table(f"{task.slug}-pod-modes", "POD modes", caption, header, rows)


def _build_dmd_mode_table(task: TaskResults) -> Iterator[Table]:
    """Yield the strongest DMD modes of the best method in `task` that stored any, if there is one."""
    label = next(
        (label for label in task.scored_table.index if "mode_amplitude" in task.get_arrays(label)), None
    )
    if label is None:
        return
    spectrum = compute_dmd_spectrum(task.get_arrays(label), task.info.dt)
    frequencies = spectrum["frequency"][:MAX_LISTED_MODES]
    rows = _enumerate_rows(
        format_column(frequencies, create_formatter(frequencies, digit_count=4)),
        format_column(spectrum["growth_rate"][:MAX_LISTED_MODES]),
        format_column(spectrum["amplitude"][:MAX_LISTED_MODES]),
    )
    caption = (
        f"The strongest modes of {label} on {task.dataset}. Frequencies are cycles, and growth rates e-foldings,"
        f" per {'unit of time' if task.info.dt else 'snapshot'}. Amplitudes are relative to the fluctuations."
    )
    header = ["Mode", "Frequency", "Growth rate", "Amplitude"]
    yield Table(f"{task.slug}-dmd-modes", "DMD modes", caption, header, rows)


def _enumerate_rows(*columns: list[NumberCell]) -> list[list[str | NumberCell]]:
    """Transpose `columns` into rows, each of which starts with its 1-based row number."""
    return [[str(number), *cells] for number, cells in enumerate(zip(*columns, strict=True), start=1)]
