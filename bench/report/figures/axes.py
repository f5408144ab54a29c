"""Axes, ticks, legends and line styles for the line and scatter figures."""

import math
import string
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from matplotlib import style as mpl_style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogFormatterMathtext, MaxNLocator, NullLocator

from bench.report.figures.style import RC_PARAMS, Style, assign_styles
from bench.store.task_results import TaskResults

CaptionedFigure = tuple[str, str, Figure]
"""A figure's name, its caption, and the Matplotlib figure."""
FIGURE_HEIGHT_INCHES = 2.1
LEGEND_ROW_INCHES = 0.135
LEGEND_CHARACTER_INCHES = 0.056
MAX_LABEL_LINE_CHARACTERS = 28
MARKERS_PER_LINE = 5


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's Matplotlib style and suppress UserWarning within the context.

    Matplotlib warns of an exact forecast's zero error on a logarithmic axis, and of a glyph that the font lacks.
    """
    with (
        mpl_style.context(["default", RC_PARAMS]),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield


def assign_task_styles(task: TaskResults) -> dict[str, Style]:
    """Return the line style of each scored method in `task` by label, best first. Better methods are drawn on top."""
    styles = assign_styles(dict(task.scored_table.forecaster))
    return {label: style | {"zorder": 3 - rank / 100} for rank, (label, style) in enumerate(styles.items())}


def find_methods_with_array(task: TaskResults, array_name: str) -> list[tuple[dict[str, np.ndarray], Style]]:
    """Return the stored arrays and the line style of each method in `task` that stored `array_name`, best first."""
    methods = [(task.get_arrays(label), style) for label, style in assign_task_styles(task).items()]
    return [(arrays, style) for arrays, style in methods if array_name in arrays]


def create_line_figure(
    width_inches: float, xlabel: str, ylabel: str, log_y: bool = True
) -> tuple[Figure, Axes]:
    """Return a single-panel figure of `width_inches` and its axes, whose y axis is logarithmic if `log_y` is True."""
    figure = Figure((width_inches, FIGURE_HEIGHT_INCHES), layout="constrained")
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, yscale="log" if log_y else "linear")
    axes.xaxis.set_major_locator(MaxNLocator(round(width_inches) + 1, steps=[1, 2, 5, 10]))
    return figure, axes


def plot_line(axes: Axes, x: np.ndarray, y: np.ndarray, style: Style) -> None:
    """Plot `y` against `x` with markers offset from those of earlier lines, so that coincident lines stay visible."""
    marker_stride = max(1, len(x) // MARKERS_PER_LINE)
    marker_offset = round(0.382 * marker_stride * len(axes.lines)) % marker_stride
    axes.plot(x, y, **style, markevery=(marker_offset, marker_stride))


def wrap_label(label: str, width: int = MAX_LABEL_LINE_CHARACTERS) -> str:
    """Wrap `label` to at most three lines of `width` characters, and truncate the rest."""
    return textwrap.fill(label, width, max_lines=3, placeholder="…", drop_whitespace=False)


def add_panel_letters(panels: Sequence[Axes]) -> None:
    """Prefix the titles of `panels` with (a), (b), …, if there are several."""
    if len(panels) < 2:
        return
    for axes, letter in zip(panels, string.ascii_lowercase, strict=False):
        title = axes.get_title()
        axes.set_title("")
        axes.set_title(f"({letter}) {title}", loc="left")


def finalise_figure(figure: Figure) -> Figure:
    """Add readable logarithmic ticks, panel letters and a legend to `figure` in place, and return it."""
    for axes in figure.axes:
        for axis, length_inches in (
            (axes.xaxis, figure.get_figwidth() / len(figure.axes) / 2),
            (axes.yaxis, FIGURE_HEIGHT_INCHES * 1.3),
        ):
            if axis.get_scale() == "log" and not isinstance(axis.get_major_locator(), FixedLocator):
                _set_log_ticks(axis, max_tick_count=max(4, round(3 * length_inches)))
    add_panel_letters(figure.axes)
    _add_legend(figure)
    return figure


def _add_legend(figure: Figure) -> None:
    """Add one legend for all panels at the bottom of `figure`, and increase the figure's height to fit it."""
    handles_by_label = {
        wrap_label(label): handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not handles_by_label:
        return
    max_line_length = max(len(line) for label in handles_by_label for line in label.splitlines())
    entry_width_inches = 0.38 + LEGEND_CHARACTER_INCHES * max_line_length
    column_count = max(1, min(len(handles_by_label), int(figure.get_figwidth() / entry_width_inches)))
    line_count = sum(1 + label.count("\n") for label in handles_by_label)
    row_count = math.ceil(line_count / column_count)
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW_INCHES * (row_count + 1))
    figure.legend(handles_by_label.values(), handles_by_label, loc="outside lower center", ncols=column_count)


def _set_log_ticks(axis: Axis, max_tick_count: int) -> None:
    """Give the logarithmic `axis` at least three ticks, labelled with decimals unless those would be long.

    Powers of ten are preferred, thinned to about `max_tick_count`; a narrow range gets finer ticks.
    """
    low, high = sorted(axis.get_view_interval())
    exponents = np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    exponent_stride = math.ceil((len(exponents) - 2) / max_tick_count) or 1
    candidates = [10.0 ** exponents[::exponent_stride]]
    candidates += [np.outer(10.0**exponents, mantissas).ravel() for mantissas in ([1, 3], [1, 2, 5])]
    candidates += [np.asarray(MaxNLocator(bin_count).tick_values(low, high)) for bin_count in (4, 7)]
    candidates = [values[(values >= low) & (values <= high)] for values in candidates]
    ticks = next((values for values in candidates if len(values) >= 3), candidates[-1])
    axis.set_major_locator(FixedLocator(ticks.tolist()))
    axis.set_minor_locator(NullLocator())
    has_short_decimals = ticks.min(initial=1) >= 1e-4 and ticks.max(initial=1) <= 1e4
    needs_exponents = ticks is candidates[0] and not has_short_decimals
    axis.set_major_formatter(LogFormatterMathtext() if needs_exponents else FuncFormatter(_format_tick))


def _format_tick(value: float, _position: int) -> str:
    if 1e-9 < value < 1e9:
        return np.format_float_positional(value, 6, fractional=False, trim="-")
    return f"{value:.3g}"
