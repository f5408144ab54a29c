"""Figures of sweeps, long rollouts and DMD spectra."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.report.figures.axes import (
    CaptionedFigure,
    create_line_figure,
    finalise_figure,
    find_methods_with_array,
    plot_line,
    use_report_style,
)
from bench.report.figures.axis_labels import format_frequency_label
from bench.report.figures.cache import RenderedFigure
from bench.report.figures.style import (
    COLUMN_WIDTH_INCHES,
    PAGE_WIDTH_INCHES,
    assign_styles,
    escape_label,
    render_figure,
)
from bench.report.tables.overview import Sweep, get_option_display_name
from bench.store.results import StoredResults
from bench.store.task_results import TaskResults
from forecasters.modal.spectra import compute_dmd_spectrum

MIN_VARIANCE_FRACTION = 0.01
"""A long rollout with less than this fraction of the true variance has decayed, and its spectrum is not plotted."""
MAX_SWEEP_TICKS = 8


def render_sweep_figure(results: StoredResults, sweep: Sweep) -> RenderedFigure:
    """Return a figure of each series' score against the option or setting that `sweep` varies.

    A method that does not have the swept setting is drawn as a horizontal line.
    """
    steps = sweep.steps
    option = steps.sweep.iloc[0]
    values = list(steps.sweep_value.unique())
    numeric_values = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float)
    positions = numeric_values if np.isfinite(numeric_values).all() else range(len(values))
    x_by_value = dict(zip(values, positions, strict=True))
    metric_name = results.by_task[steps.task.iloc[0]].metric_title
    with use_report_style():
        xlabel = escape_label(get_option_display_name(option))
        figure, axes = create_line_figure(PAGE_WIDTH_INCHES * 0.7, xlabel, metric_name)
        styles = assign_styles(dict(zip(steps.series, steps.forecaster, strict=True)))
        for series, series_steps in steps.groupby("series", sort=False):
            style = styles[str(series)]
            rows = pd.DataFrame(
                [results.by_task[step.task].table.loc[step.label] for step in series_steps.itertuples()],
                index=[x_by_value[value] for value in series_steps.sweep_value],
            ).sort_index()
            is_unaffected = "." in option and series_steps.forecaster.iloc[0] != option.rpartition(".")[0]
            if is_unaffected:
                style.update(marker="")
                axes.axhline(rows.score.iloc[0], **style)
            else:
                axes.plot(rows.index, rows.score, **style)
                axes.vlines(rows.index, rows.low, rows.high, color=style["color"], linewidth=0.6)
        if numeric_values.min() > 0 and numeric_values.max() > 10 * numeric_values.min():
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        tick_stride = math.ceil(len(values) / MAX_SWEEP_TICKS)
        tick_values = sorted(values, key=x_by_value.__getitem__)[::tick_stride]
        axes.set_xticks([x_by_value[value] for value in tick_values], map(escape_label, tick_values))
        caption = f"{sweep.description}; {metric_name} on test windows, with any 95% intervals."
        return render_figure(f"{sweep.name}{sweep.suffix}", caption, finalise_figure(figure))


def plot_long_run_spectra(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of the spectra of the long rollouts in `task` that are as long as the best method's, if any."""
    methods = find_methods_with_array(task, "long_time")
    if not methods:
        return
    best_arrays, _ = methods[0]
    # Row 0 of a stored spectrum is the forecast's, and row 1 is the truth's.
    if not best_arrays["long_time"][1].any():  # a steady flow has no spectrum
        return
    panels = [("long_time", format_frequency_label(task.info), 0.5 / (task.info.dt or 1))]
    if best_arrays["long_space"].size:
        panels.append(("long_space", "Wavenumber ÷ the Nyquist one", 1))
    figure = Figure((PAGE_WIDTH_INCHES, 2.4), layout="constrained")
    panel_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (array_name, xlabel, nyquist_frequency) in zip(panel_axes, panels, strict=True):
        truth = best_arrays[array_name][1]
        true_energy = truth.sum()
        frequencies = np.linspace(0, nyquist_frequency, len(truth))
        axes.plot(frequencies, truth / true_energy, color="0.8", linewidth=4, label="truth")
        for arrays, style in methods:
            spectra = arrays[array_name]
            if np.array_equal(spectra[1], truth) and spectra[0].sum() > MIN_VARIANCE_FRACTION * true_energy:
                plot_line(axes, frequencies, spectra[0] / true_energy, style)
        y_min = max(1e-10, (truth / true_energy)[1:].min(initial=1) / 100)
        axes.set(xlabel=xlabel, ylabel="Energy ÷ the truth's total", yscale="log", ylim=(y_min, 10))
    caption = "Spectra in time and, on a grid, in space, late in long runs; those that died out are not shown"
    if forced_labels := ", ".join(task.scored_table.index[task.scored_table.long_forced]):
        caption += f", and only {forced_labels} had random forcing"
    yield "long-run", caption, finalise_figure(figure)


def plot_dmd_spectrum(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of each DMD mode's amplitude against its frequency, if a method in `task` stored modes."""
    methods = find_methods_with_array(task, "mode_amplitude")
    if not methods:
        return
    xlabel = format_frequency_label(task.info)
    figure, axes = create_line_figure(COLUMN_WIDTH_INCHES, xlabel, "Amplitude ÷ fluctuations")
    for arrays, style in methods:
        spectrum = compute_dmd_spectrum(arrays, task.info.dt)
        axes.vlines(spectrum["frequency"], 0, spectrum["amplitude"], color=style["color"], linewidth=0.4)
        style.update(linestyle="", markersize=2)
        axes.plot(spectrum["frequency"], spectrum["amplitude"], **style)
    yield "dmd-spectrum", "The strongest DMD modes of the training snapshots", finalise_figure(figure)
