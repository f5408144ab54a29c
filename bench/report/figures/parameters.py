"""Figures of the error against a parameter: a known input that is constant within each test trajectory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bench.report.figures.axes import create_line_figure, finalise_figure, use_report_style
from bench.report.figures.cache import RenderedFigure
from bench.report.figures.style import PAGE_WIDTH_INCHES, assign_styles, escape_label, render_figure
from bench.store.task_results import TaskResults, create_slug


def render_parameter_figures(tasks: Sequence[TaskResults]) -> Iterator[RenderedFigure]:
    """Yield a figure for each parameter that has several values in the test windows of `tasks`."""
    scores = pd.DataFrame([row for task in tasks for row in _iterate_parameter_scores(task)])
    if scores.empty:
        return
    # Data sets with one value each share a figure. One with several values gets its own.
    is_varied = scores.groupby(["fit", "parameter"]).value.transform("nunique") > 1
    scores["fit"] = scores.fit.where(is_varied, "")
    groups = scores.groupby(["fit", "parameter", "metric"], sort=False)
    varied_groups = [group for _, group in groups if group.value.nunique() > 1]
    for number, group in enumerate(varied_groups, 1):
        parameter, metric = group.iloc[0][["parameter", "metric"]]
        dataset_names = ", ".join(group.dataset.unique())
        with use_report_style():
            figure, axes = create_line_figure(PAGE_WIDTH_INCHES * 0.7, escape_label(parameter), metric)
            styles = assign_styles(dict(zip(group.label, group.forecaster, strict=True)))
            for label, rows in group.sort_values("value").groupby("label", sort=False):
                axes.plot(rows.value, rows.score, **styles[str(label)])
            caption = f"{metric} against {parameter} on test windows, after training on {dataset_names}."
            name = f"parameter-{number}-{create_slug(parameter)}"
            rendered_figure = render_figure(name, caption, finalise_figure(figure))
        yield rendered_figure


def _iterate_parameter_scores(task: TaskResults) -> Iterator[dict[str, object]]:
    """Yield a row with the score, averaged over seeds, of each ranked method at each parameter value of `task`."""
    config = replace(task.info.config, name=task.info.training_name)
    ranking = task.table[task.table.standing != "unranked"]
    for parameter, bin_values in zip(config.inputs, task.shared_arrays["parameters"].T, strict=True):
        for value in np.unique(bin_values[~np.isnan(bin_values)]):
            for label, forecaster in ranking.forecaster.items():
                seed_scores = task.compute_seed_scores(str(label), bin_values == value)
                yield {
                    "fit": repr(config),
                    "dataset": config.name,
                    "parameter": parameter,
                    "metric": task.metric_title,
                    "value": value,
                    "label": label,
                    "forecaster": forecaster,
                    "score": np.mean(seed_scores),
                }
