"""Figures of the metrics that --metric selects, and of the ensembles' rank histograms."""

from collections.abc import Iterator

import numpy as np

from bench.report.figures.axes import (
    CaptionedFigure,
    assign_task_styles,
    create_line_figure,
    finalise_figure,
    find_methods_with_array,
    plot_line,
)
from bench.report.figures.axis_labels import get_time_axis
from bench.report.figures.style import COLUMN_WIDTH_INCHES, escape_label
from bench.store.task_results import TaskResults


def plot_metrics_by_horizon(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of each selected metric of `task` against lead time, averaged over seeds."""
    xlabel, time_step = get_time_axis(task.info, "Lead time")
    lead_times = np.arange(1, task.info.p + 1) * time_step
    styles = assign_task_styles(task)
    for name, info in task.info.metrics.items():
        view = task.select_metric(name)
        labels = [label for label in view.scored_table.index[~view.scored_table.diverged] if label in styles]
        curves = {label: view.compute_horizon_scores(label).mean(0) for label in labels}
        if not any(np.isfinite(curve).any() for curve in curves.values()):
            continue
        log_y = info.is_error and all((curve > 0).all() for curve in curves.values())
        figure, axes = create_line_figure(COLUMN_WIDTH_INCHES, xlabel, escape_label(info.title), log_y)
        for label, curve in curves.items():
            plot_line(axes, lead_times, curve, styles[label])
        if not task.info.dt:
            axes.locator_params("x", integer=True, min_n_ticks=1)
        yield f"{view.metric_slug}-horizons", f"{info.title} against lead time", finalise_figure(figure)


def plot_rank_histograms(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of the rank histogram of each ensemble in `task`, if there is any."""
    methods = find_methods_with_array(task, "rank_histogram")
    if not methods:
        return
    figure, axes = create_line_figure(
        COLUMN_WIDTH_INCHES, "Fraction of members below the truth", "Relative frequency", log_y=False
    )
    axes.axhline(1, color="0.8", linewidth=2)
    for arrays, style in methods:
        histogram = arrays["rank_histogram"]
        plot_line(axes, np.linspace(0, 1, len(histogram)), histogram / histogram.mean(), style)
    axes.set_ylim(bottom=0)
    caption = "Rank histograms: flat if calibrated, U-shaped if the members spread too little"
    yield "rank-histogram", caption, finalise_figure(figure)
