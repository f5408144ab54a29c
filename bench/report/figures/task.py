"""The line and scatter figures of one task, and the rendering of all its figures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.report.figures.axes import (
    FIGURE_HEIGHT_INCHES,
    CaptionedFigure,
    assign_task_styles,
    create_line_figure,
    finalise_figure,
    find_methods_with_array,
    plot_line,
    use_report_style,
    wrap_label,
)
from bench.report.figures.axis_labels import format_axis_label, get_time_axis
from bench.report.figures.cache import RenderedFigure
from bench.report.figures.fields import plot_fields, select_featured_labels
from bench.report.figures.metrics import plot_metrics_by_horizon, plot_rank_histograms
from bench.report.figures.studies import plot_dmd_spectrum, plot_long_run_spectra
from bench.report.figures.style import COLUMN_WIDTH_INCHES, PAGE_WIDTH_INCHES, escape_label, render_figure
from bench.report.text.verdicts import describe_task
from bench.store.records import format_rollout_name
from bench.store.task_results import TaskResults
from forecasters.modal.spectra import compute_pod_energy_fractions

MAX_PERSISTENCE_ERROR_RATIO = 3
"""Line figures omit a method whose error exceeds this multiple of persistence's, as it would flatten other lines."""
MAX_PROBE_WINDOWS = 800
MAX_PROBE_CROSSINGS = 24
"""The probe figure ends once the truth has crossed its mean this many times."""
MAX_PLOTTED_ROLLOUT_ERROR = 10


def render_task_figures(task: TaskResults) -> list[RenderedFigure]:
    """Render every figure for which `task` has data, in the order of the report."""
    if task.scored_table.score.isna().all():
        return []
    plotters = (
        _plot_scores,
        _plot_error_by_horizon,
        plot_metrics_by_horizon,
        plot_rank_histograms,
        plot_fields,
        _plot_error_over_time,
        _plot_probe,
        _plot_error_against_cost,
        _plot_loss_curves,
        _plot_modes,
        plot_dmd_spectrum,
        _plot_rollouts,
        plot_long_run_spectra,
    )
    with use_report_style():
        return [
            render_figure(f"{task.slug}-{name}", f"{caption} ({describe_task(task)}).", figure)
            for plot_figures in plotters
            for name, caption, figure in plot_figures(task)
        ]


def _get_stable_rows(task: TaskResults) -> pd.DataFrame:
    """Return the rows of `task.scored_table` that did not diverge. A diverged method would dominate the axis limits."""
    return task.scored_table[~task.scored_table.diverged]


def _select_plotted_labels(task: TaskResults) -> tuple[list[str], str]:
    """Return the labels of `task` within MAX_PERSISTENCE_ERROR_RATIO, and a caption clause that names any others."""
    scores = _get_stable_rows(task).score
    baseline_score = scores.get("persistence", np.inf)
    is_plotted = scores <= (MAX_PERSISTENCE_ERROR_RATIO * baseline_score if baseline_score >= 0 else np.inf)
    omission_note = ""
    if not is_plotted.all():
        omitted_labels = ", ".join(scores.index[~is_plotted])
        omission_note = (
            f"; without {omitted_labels}, at over {MAX_PERSISTENCE_ERROR_RATIO} times persistence's error"
        )
    return list(scores.index[is_plotted]), omission_note


def _create_score_figure(task: TaskResults, width_inches: float, xlabel: str) -> tuple[Figure, Axes]:
    """Return a figure and axes for the ranking score of `task`, which are logarithmic unless it can be negative."""
    is_negative = any((task.compute_bin_scores(label) < 0).any() for label in task.scored_table.index)
    return create_line_figure(width_inches, xlabel, escape_label(task.metric_title), log_y=not is_negative)


def _compute_error_bar(row: pd.Series) -> np.ndarray:
    """Return the distances from the score in `row` to the ends of its confidence interval, of shape (2, 1)."""
    return np.nan_to_num([[row.score - row.low], [row.high - row.score]]).clip(0)


def _describe_error_bars(task: TaskResults) -> str:
    return ", with 95% intervals" if task.scored_table.low.notna().any() else ""


def _plot_scores(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of each method's score and confidence interval."""
    rows = _get_stable_rows(task)
    styles = assign_task_styles(task)
    tick_labels = [wrap_label(escape_label(label), 22) for label in rows.index]
    max_line_count = max((1 + label.count("\n") for label in tick_labels), default=1)
    figure = Figure((COLUMN_WIDTH_INCHES, 0.55 + 0.16 * len(rows) * max_line_count), layout="constrained")
    axes = figure.add_subplot(xlabel=f"{escape_label(task.metric_title)} (lower is better)")
    axes.set_xscale("log" if (rows.score > 0).all() else "linear")
    for index, (label, row) in enumerate(rows.iterrows()):
        styles[label].update(label=None, linestyle="")
        axes.errorbar(row.score, index, xerr=_compute_error_bar(row), **styles[label])
    axes.set(yticks=range(len(rows)), yticklabels=tick_labels, ylim=(len(rows) - 0.4, -0.6))
    axes.grid(axis="x", color="0.9")
    yield "scores", f"Each method's score{_describe_error_bars(task)}", finalise_figure(figure)


def _plot_error_by_horizon(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of each method's score against lead time, averaged over seeds."""
    xlabel, time_step = get_time_axis(task.info, "Lead time")
    figure, axes = _create_score_figure(task, COLUMN_WIDTH_INCHES, xlabel)
    lead_times = np.arange(1, task.info.p + 1) * time_step
    styles = assign_task_styles(task)
    labels, omission_note = _select_plotted_labels(task)
    for label in labels:
        plot_line(axes, lead_times, task.compute_horizon_scores(label).mean(0), styles[label])
    if not task.info.dt:
        axes.locator_params("x", integer=True, min_n_ticks=1)
    yield "horizons", f"Error against lead time{omission_note}", finalise_figure(figure)


def _plot_error_over_time(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of each method's score in each bin of test windows, with a gap between trajectories."""
    xlabel, time_step = get_time_axis(task.info, "Time in the test record")
    figure, axes = _create_score_figure(task, PAGE_WIDTH_INCHES, xlabel)
    origins = task.shared_arrays["origins"]
    times = (origins[:: task.info.bin_size] - origins[0]) * time_step
    trajectory_ids = task.shared_arrays.get("runs")
    boundaries = np.flatnonzero(np.diff([0] if trajectory_ids is None else trajectory_ids)) + 1
    x = np.insert(times.astype(float), boundaries, np.nan)
    styles = assign_task_styles(task)
    labels, omission_note = _select_plotted_labels(task)
    for label in labels:
        scores = task.compute_bin_scores(label)
        y = np.insert(scores.mean((0, 2)).astype(float), boundaries, np.nan)
        plot_line(axes, x, y, styles[label] | {"linewidth": 0.7})
    trajectory_note = ", run after run" if len(boundaries) else ""
    yield "time", f"Error through the test record{trajectory_note}{omission_note}", finalise_figure(figure)


def _plot_probe(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of the truth and up to three methods' forecasts in the probe cell, if `task` stored any."""
    info = task.info
    labels = select_featured_labels(task)
    # Persistence is the time-shifted truth and would hide the other lines, so it is drawn only if it is best.
    labels = [label for label in labels if label != "persistence" or label == labels[0]][:3]
    if not labels:
        return
    xlabel, time_step = get_time_axis(info, "Time in the test record")
    ylabel = escape_label(format_axis_label(info, info.variables[0]))
    figure, axes = create_line_figure(PAGE_WIDTH_INCHES, xlabel, ylabel, log_y=False)
    origins = task.shared_arrays["origins"][:MAX_PROBE_WINDOWS]
    truth = task.shared_arrays["probe"][:MAX_PROBE_WINDOWS]
    crossing_counts = np.cumsum(np.diff(truth > np.ma.masked_invalid(truth).mean(), prepend=False))
    is_contiguous = origins - origins[0] == np.arange(len(origins)) * info.config.strides[2]
    is_plotted = (crossing_counts <= MAX_PROBE_CROSSINGS) & is_contiguous
    times = (origins[is_plotted] - origins[0] + info.p - 1) * time_step
    truth = truth[is_plotted]
    axes.plot(times, truth, color="0.8", linewidth=3.5, label="truth")
    styles = assign_task_styles(task)
    for label in labels:
        plot_line(
            axes, times, task.get_arrays(label)["probe"][: len(times)], styles[label] | {"linewidth": 0.8}
        )
    value_range = np.nanmax(truth, initial=-np.inf) - np.nanmin(truth, initial=np.inf)
    if value_range > 0:
        axes.set_ylim(np.nanmin(truth) - value_range / 4, np.nanmax(truth) + value_range / 4)
    cell_index = ", ".join(
        f"{axis} = {index}" for axis, index in zip(info.axes, info.probe_index, strict=True)
    )
    caption = f"Forecasts {info.p} snapshots ahead in a fast-changing cell, of index {cell_index}"
    yield "probe", caption, finalise_figure(figure)


def _plot_error_against_cost(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of each method's score against its time to fit and predict."""
    figure, axes = _create_score_figure(task, COLUMN_WIDTH_INCHES, "Time to fit and forecast (s)")
    axes.set_xscale("log")
    styles = assign_task_styles(task)
    for label, row in _get_stable_rows(task).iterrows():
        seconds = row.fit_s + row.predict_s
        axes.errorbar(
            seconds, row.score, _compute_error_bar(row), color=styles[label]["color"], linewidth=0.6
        )
        styles[label].update(linestyle="", markersize=5)
        axes.plot(seconds, row.score, **styles[label])
    timing_note = (
        "; published rows were timed on another machine" if task.scored_table.published.any() else ""
    )
    yield "cost", f"Error against cost{_describe_error_bars(task)}{timing_note}", finalise_figure(figure)


def _plot_loss_curves(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of each network's validation and training loss, if `task` has any network."""
    methods = find_methods_with_array(task, "step")
    if not methods:
        return
    figure, axes = create_line_figure(COLUMN_WIDTH_INCHES, "Share of the steps taken", "Loss")
    for arrays, style in methods:
        progress = arrays["step"] / arrays["step"][-1]
        plot_line(axes, progress, arrays["validation_loss"], style | {"linestyle": "-"})
        axes.plot(progress[1:], arrays["training_loss"], color=style["color"], linestyle=":")
    caption = "Validation (solid) and training (dotted) loss, each on its network's own scale"
    yield "training", caption, finalise_figure(figure)


def _plot_modes(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of the longest POD spectrum in `task`, if there is one, beside any DMD eigenvalues."""
    pod_methods = find_methods_with_array(task, "mode_energy")
    if not pod_methods:
        return
    dmd_methods = find_methods_with_array(task, "eigenvalue_real")
    caption = "POD spectrum of the training snapshots"
    width_inches = PAGE_WIDTH_INCHES * 0.8 if dmd_methods else COLUMN_WIDTH_INCHES
    figure = Figure((width_inches, FIGURE_HEIGHT_INCHES + 0.3), layout="constrained")
    panel_count = 2 if dmd_methods else 1
    axes = figure.add_subplot(
        1, panel_count, 1, xlabel="POD mode", ylabel="Share of the energy", yscale="log"
    )
    pod_arrays = max((arrays for arrays, _ in pod_methods), key=lambda arrays: len(arrays["mode_energy"]))
    energy_fractions = compute_pod_energy_fractions(pod_arrays)
    axes.plot(np.arange(len(energy_fractions)) + 1, energy_fractions, ".-", color="0.3", markersize=2)
    axes.locator_params("x", integer=True, nbins=5)
    if dmd_methods:
        caption = f"(a) {caption}, and (b) DMD eigenvalues with the unit circle"
        axes = figure.add_subplot(1, 2, 2, xlabel="Re λ", ylabel="Im λ", aspect=1)
        unit_circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
        axes.plot(unit_circle.real, unit_circle.imag, color="0.7", linewidth=0.5)
        for arrays, style in dmd_methods:
            style.update(linestyle="", marker=".", markersize=2)
            axes.plot(arrays["eigenvalue_real"], arrays["eigenvalue_imag"], **style)
    yield "modes", caption, finalise_figure(figure)


def _plot_rollouts(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of the first seed's error against lead time for each rollout configuration in `task`."""
    styles = assign_task_styles(task)
    xlabel, time_step = get_time_axis(task.info, "Lead time")
    caption = (
        "Error against lead time, with forecasts fed back;"
        f" a line ends where it passes {MAX_PLOTTED_ROLLOUT_ERROR}"
    )
    for index, (rollout, errors_by_label) in enumerate(task.rollouts.items()):
        ylabel = "Error ÷ fluctuations" if rollout.relative_to_fluctuations else task.info.ranking_metric.name
        figure, axes = create_line_figure(COLUMN_WIDTH_INCHES, xlabel, ylabel)
        lead_times = np.arange(1, rollout.steps + 1) * time_step
        for label, errors in errors_by_label.items():
            plotted_errors = np.where(errors[0] < MAX_PLOTTED_ROLLOUT_ERROR, errors[0], np.nan)
            plot_line(axes, lead_times, plotted_errors, styles[label])
        yield format_rollout_name(index), caption, finalise_figure(figure)
