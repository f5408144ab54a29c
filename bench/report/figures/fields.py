"""Figures of the true and forecast fields on a common colour scale, and of each error on a separate scale."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bench.report.figures.axes import CaptionedFigure, add_panel_letters, wrap_label
from bench.report.figures.axis_labels import format_axis_label, get_sample_axes
from bench.report.figures.style import PAGE_WIDTH_INCHES, Style, escape_label
from bench.store.task_results import TaskResults

MAX_FEATURED_METHODS = 4
"""The limit on the methods in a field figure, unless the best method and the user's methods exceed it."""
MAX_FEATURED_USER_METHODS = 6
TICK_STEPS = [1, 2, 5, 10]
MAX_ROW_LAYOUT_ASPECT_RATIO = 0.56
"""A domain whose height-to-width ratio is below this gets a row of panels for each method, not a column."""


class _FieldLayout(NamedTuple):
    """An empty field figure and its axes."""

    figure: Figure
    field_axes: list[Axes]
    """The axes of the truth, then those of each forecast."""
    error_axes: list[Axes]
    colour_bar_axes: Axes
    """The axes of the colour bar that the truth and the forecasts share."""


def select_featured_labels(task: TaskResults) -> list[str]:
    """Return the labels of `task` to show in a figure with room for few methods, best first.

    The priority is: the best method, the user's methods, the paper's CNN and persistence, then the runners-up.
    """
    labels = [label for label in task.labels_with_samples if not task.table.diverged[label]]
    baseline_labels = [label for label in labels if task.table.forecaster[label] in ("cnn", "persistence")]
    user_labels = [label for label in labels if label in (*task.user_labels, task.reference_method)]
    user_labels = user_labels[:MAX_FEATURED_USER_METHODS]
    labels_by_priority = list(dict.fromkeys([*labels[:1], *user_labels, *baseline_labels, *labels]))
    selected_labels = labels_by_priority[: max(MAX_FEATURED_METHODS, 1 + len(user_labels))]
    return [label for label in labels if label in selected_labels]


def plot_fields(task: TaskResults) -> Iterator[CaptionedFigure]:
    """Yield a figure of the truth, forecasts and errors in one window of `task`, or in each phase of a jet."""
    info = task.info
    labels = select_featured_labels(task)
    if not labels:
        return
    phases = ["injection", "suction"] if info.axisymmetric else [""]
    for window_index, (phase, origin) in enumerate(zip(phases, info.sample_origins, strict=False)):
        truth = task.shared_arrays["samples"][window_index, -1]
        if np.isnan(truth[..., 0]).all():
            continue
        errors = {}
        for label in labels:
            arrays = task.get_arrays(label)
            error = (arrays["sample_errors"] * arrays["sample_scale"])[window_index, -1]
            errors[label] = np.where(np.isnan(truth), np.nan, error)
        caption = (
            f"Truth, forecast and error of {info.variables[0]} at snapshot {origin + info.p - 1}, {info.p} ahead."
            " Each error has a scale of its own"
        )
        figure = _create_field_figure(task, truth, errors)
        if phase:
            yield f"fields-{phase}", f"{phase.title()}. {caption}", figure
        else:
            yield "fields", caption, figure


def _create_field_figure(task: TaskResults, truth: np.ndarray, errors: dict[str, np.ndarray]) -> Figure:
    """Return a figure of the first variable of `truth` and of each label's `errors`, all of shape (*space, c)."""
    axis_labels, coordinates = get_sample_axes(task)
    extents = [np.ptp(axis) or 1 for axis in coordinates]
    aspect_ratio = float(np.clip(extents[1] / extents[0], 1 / 12, 3)) if len(coordinates) == 2 else 0.25
    is_row_layout = aspect_ratio < MAX_ROW_LAYOUT_ASPECT_RATIO
    create_layout = _create_row_layout if is_row_layout else _create_column_layout
    layout = create_layout(len(errors), aspect_ratio)
    figure, field_axes, error_axes, colour_bar_axes = layout
    variable_label = escape_label(format_axis_label(task.info, task.info.variables[0]))

    field_scale = {"vmin": np.nanmin(truth[..., 0]), "vmax": np.nanmax(truth[..., 0]), "cmap": "viridis"}
    forecasts = [(escape_label(label), truth + error) for label, error in errors.items()]
    title_width = 40 if is_row_layout else 90 // len(field_axes) - 4
    for axes, (title, field) in zip(field_axes, [("truth", truth), *forecasts], strict=True):
        field_mappable = _draw_first_variable(axes, task, field, coordinates, field_scale)
        _draw_streamlines(axes, task, field, coordinates)
        axes.set_title(wrap_label(title, title_width))

    if is_row_layout:
        orientation, colour_bar_bounds = "vertical", (1.02, 0.0, 0.025, 1.0)
    else:
        orientation, colour_bar_bounds = "horizontal", (0.12, -0.5 / aspect_ratio, 0.76, 0.06 / aspect_ratio)
    for axes, error in zip(error_axes, errors.values(), strict=True):
        max_error = np.nanmax(abs(error[..., 0])) or 1
        error_scale = {"vmin": -max_error, "vmax": max_error, "cmap": "RdBu_r"}
        error_mappable = _draw_first_variable(axes, task, error, coordinates, error_scale)
        axes.set_title("its error")
        if error_mappable:
            colour_bar = figure.colorbar(
                error_mappable, axes.inset_axes(colour_bar_bounds), orientation=orientation
            )
            ticks = [-max_error, max_error]
            colour_bar.set_ticks(ticks, labels=[_format_colour_bar_tick(tick) for tick in ticks])

    is_curve = not field_mappable
    if not is_curve:
        locator = MaxNLocator(5 if is_row_layout else 3, steps=TICK_STEPS)
        figure.colorbar(
            field_mappable, colour_bar_axes, orientation="horizontal", label=variable_label, ticks=locator
        )
    colour_bar_axes.set_visible(not is_curve)
    ylabel = variable_label if is_curve else escape_label(axis_labels[1])
    _label_panels(layout, aspect_ratio, escape_label(axis_labels[0]), ylabel, is_curve)
    return figure


def _label_panels(
    layout: _FieldLayout, aspect_ratio: float, xlabel: str, ylabel: str, is_curve: bool
) -> None:
    """Set the shape, ticks and letter of each panel in `layout`, and put `xlabel` and `ylabel` on the outer ones."""
    field_axes, error_axes = layout.field_axes, layout.error_axes
    is_row_layout = aspect_ratio < MAX_ROW_LAYOUT_ASPECT_RATIO
    for axes in field_axes + error_axes:
        axes.set_box_aspect(aspect_ratio)
        axes.locator_params("x", nbins=6 if is_row_layout else 4, steps=TICK_STEPS)
        axes.locator_params("y", nbins=3, steps=TICK_STEPS)
        axes.tick_params(labelbottom=axes is field_axes[0] and not is_row_layout, labelleft=is_curve)
    bottom_panels = [field_axes[-1], error_axes[-1]] if is_row_layout else error_axes
    for axes in bottom_panels:
        axes.set_xlabel(xlabel, labelpad=1)
        axes.tick_params(labelbottom=True)
    left_panels = field_axes if is_row_layout else [field_axes[0], error_axes[0]]
    for axes in left_panels:
        axes.set_ylabel(ylabel)
        axes.tick_params(labelleft=True)
    add_panel_letters(field_axes + error_axes)


def _format_colour_bar_tick(value: float) -> str:
    """Return `value`, rounded to two significant digits, as mathtext."""
    rounded_value = float(f"{value:.2g}")
    text = re.sub(r"e(-?)\+?0*(\d+)", r"{\\cdot}10^{\1\2}", f"{rounded_value:.4g}")
    return f"${text}$"


def _create_row_layout(method_count: int, aspect_ratio: float) -> _FieldLayout:
    """Return a layout with the truth and `method_count` forecasts on the left, and each error beside its forecast."""
    height_inches = 0.35 + (method_count + 1) * (0.3 + 2.8 * aspect_ratio)
    figure = Figure((PAGE_WIDTH_INCHES, height_inches), layout="constrained")
    grid = figure.subplots(method_count + 1, 2, sharex=True)
    grid[0, 1].set_axis_off()
    colour_bar_axes = grid[0, 1].inset_axes((0.1, 0.85, 0.8, 0.03 / aspect_ratio))
    return _FieldLayout(figure, list(grid[:, 0]), list(grid[1:, 1]), colour_bar_axes)


def _create_column_layout(method_count: int, aspect_ratio: float) -> _FieldLayout:
    """Return a layout with the truth and `method_count` forecasts on top, and each error below its forecast."""
    height_inches = 1.2 + 2 * aspect_ratio * (PAGE_WIDTH_INCHES / (method_count + 1) - 0.2)
    figure = Figure((PAGE_WIDTH_INCHES, height_inches), layout="constrained")
    grid = figure.subplots(2, method_count + 1, sharex=True, sharey=True)
    grid[1, 0].set_axis_off()
    colour_bar_axes = grid[1, 0].inset_axes((0, 0.8, 0.7, 0.06 / aspect_ratio))
    return _FieldLayout(figure, list(grid[0]), list(grid[1, 1:]), colour_bar_axes)


def _draw_first_variable(
    axes: Axes, task: TaskResults, field: np.ndarray, coordinates: list[np.ndarray], colour_scale: Style
) -> Any:
    """Draw `field[..., 0]` with `draw_field` and return its result. `coordinates` has the horizontal axis first."""
    if "points" in task.shared_arrays and len(coordinates) == 2:
        return draw_field(axes, field[..., 0], [], np.column_stack(coordinates), colour_scale)
    order = np.argsort(coordinates[0], kind="stable") if len(coordinates) == 1 else slice(None)
    return draw_field(
        axes, field[order, ..., 0], [axis[order] for axis in coordinates[::-1]], None, colour_scale
    )


def _draw_streamlines(
    axes: Axes, task: TaskResults, field: np.ndarray, coordinates: list[np.ndarray]
) -> None:
    """Draw contours of the Stokes streamfunction of `field`, if `task` is an axisymmetric flow on a grid."""
    if not (task.info.axisymmetric and task.info.directions == "xy" and field.ndim == 3):
        return
    radius = coordinates[1]
    flux = radius[:, None] * field[..., 0]
    streamfunction = (np.cumsum(flux, 0) - flux / 2) * (radius[1] - radius[0])
    signed_root = np.sign(streamfunction) * np.sqrt(abs(streamfunction))  # spaces the contours evenly
    levels = np.arange(-1.45, 1.5, 0.2)
    axes.contour(*coordinates, signed_root, levels, colors="w", linewidths=0.3, linestyles="-")


def draw_field(
    axes: Axes,
    values: np.ndarray,
    coordinates: list[np.ndarray],
    points: np.ndarray | None,
    colour_scale: Style,
) -> Any:
    """Draw scalar `values` as a mesh, scattered points or a curve. Return the colour mappable, or None for a curve.

    `coordinates` has a vector for each axis of `values`. `points`, of shape (n, dimensions), locates scattered values.
    """
    if values.ndim == 2:
        return axes.pcolormesh(*coordinates[::-1], values, shading="nearest", rasterized=True, **colour_scale)
    if points is not None:
        has_extent = np.ptp(points, axis=0) > 0
        if has_extent.sum() > 1:
            x, y = points[:, has_extent].T[:2]
            return axes.scatter(x, y, c=values, s=3, linewidths=0, rasterized=True, **colour_scale)
    axes.plot(coordinates[0], values, color="0.2")
    return None
