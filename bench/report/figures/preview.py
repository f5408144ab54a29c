"""A preview figure of a data set, for checking that its axes were read in the right order."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.data.dataset import FlowDataset
from bench.report.figures.fields import draw_field
from bench.report.figures.style import escape_label
from bench.support.outputs import write_output_atomically

MAX_PLOTTED_VARIABLES = 8


def draw_preview(dataset: FlowDataset, path: Path) -> None:
    """Save a figure of the first, middle and last snapshot of each variable in `dataset` to `path`.

    It shows at most MAX_PLOTTED_VARIABLES variables, and the middle slice of a 3-D field.
    """
    layout = dataset.layout
    variables = layout.variables[:MAX_PLOTTED_VARIABLES]
    time_indices = np.unique(np.linspace(0, len(dataset.values) - 1, 3).astype(int))
    coordinates = list(layout.coordinates or map(np.arange, layout.space))[-2:]
    figure = Figure((4 * len(time_indices), 2.6 * len(variables)), layout="constrained")
    grid = figure.subplots(len(variables), len(time_indices), squeeze=False)
    for variable_index, row in enumerate(grid):
        for axes, time_index in zip(row, time_indices, strict=True):
            field = dataset.values[time_index, ..., variable_index]
            if field.ndim == 3:
                field = field[len(field) // 2]
            mappable = draw_field(axes, field, coordinates, layout.points, {})
            if mappable:
                figure.colorbar(mappable, ax=axes)
            axes.set(
                title=escape_label(f"{variables[variable_index]}, snapshot {time_index}"),
                xlabel=dataset.axes[-1],
                ylabel=dataset.axes[-2:-1],
            )
    with write_output_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)
