"""Export of a forecast as an animated GIF."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure

from bench.report.figures.fields import draw_field
from bench.report.figures.preview import MAX_PLOTTED_VARIABLES
from bench.report.figures.style import escape_label
from bench.support.outputs import write_output_atomically

MAX_FRAMES = 200


def write_gif(snapshots: Any, path: Path) -> None:
    """Write `snapshots`, an xarray Dataset with a `time` dimension, to `path` as a GIF of at most MAX_FRAMES frames.

    Each variable has a panel whose scale is the same in all frames. A 3-D field is shown by its middle slice.
    """
    time_stride = math.ceil(snapshots.sizes["time"] / MAX_FRAMES)
    snapshots = snapshots.isel(time=slice(None, None, time_stride))
    variables = [
        variable[:, variable.shape[1] // 2] if variable.ndim == 4 else variable
        for variable in list(snapshots.data_vars.values())[:MAX_PLOTTED_VARIABLES]
    ]
    row_count = math.ceil(len(variables) / 2)
    column_count = min(len(variables), 2)
    figure = Figure((4.5 * column_count, 3.2 * row_count), layout="constrained")
    panels = [
        _AnimatedPanel(figure, (row_count, column_count, index + 1), variable)
        for index, variable in enumerate(variables)
    ]
    writer = PillowWriter(fps=8)
    with write_output_atomically(path) as temporary_path, writer.saving(figure, temporary_path, dpi=90):
        for frame_index, time in enumerate(snapshots.time.values):
            figure.suptitle(escape_label(f"t = {time:.10g} {snapshots.time.attrs.get('units', '')}"))
            for panel in panels:
                panel.show_frame(frame_index)
            writer.grab_frame()
            figure.set_layout_engine("none")  # keeps the first frame's layout, so that the panels do not move


class _AnimatedPanel:
    """A subplot that shows one snapshot at a time of an xarray variable of shape (time, *space)."""

    def __init__(self, figure: Figure, subplot_position: tuple[int, int, int], variable: Any):
        self.values = variable.values
        self.axes = figure.add_subplot(*subplot_position)
        spatial_dims = variable.dims[1:]
        points = None
        if spatial_dims == ("n",):
            point_coordinates = [variable.coords[axis] for axis in "xyz" if axis in variable.coords]
            points = np.column_stack(point_coordinates) if point_coordinates else None
        low, high = np.nanmin(self.values), np.nanmax(self.values)
        coordinates = [variable[dim].values for dim in spatial_dims]
        self.mappable = draw_field(
            self.axes, self.values[0], coordinates, points, {"vmin": low, "vmax": high}
        )
        label = escape_label(" ".join(filter(None, [str(variable.name), variable.attrs.get("units")])))
        if self.mappable:
            figure.colorbar(self.mappable, ax=self.axes, label=label)
            xlabel, ylabel = (spatial_dims[-1], spatial_dims[0]) if points is None else ("x", "y")
            self.axes.set(xlabel=xlabel, ylabel=ylabel)
        else:
            self.axes.set(xlabel=spatial_dims[0], ylabel=label)
            if high > low:
                self.axes.set_ylim(low, high)

    def show_frame(self, frame_index: int) -> None:
        """Replace the plotted values with the snapshot at `frame_index`."""
        if self.mappable:
            self.mappable.set_array(self.values[frame_index])
        else:
            self.axes.lines[0].set_ydata(self.values[frame_index])
