"""Axis labels, units and coordinates for the figures and the forecast viewer."""

import math

import numpy as np

from bench.store.records import TaskInfo
from bench.store.task_results import TaskResults

NONDIMENSIONAL_UNITS = {"t": "D/U", "x": "D", "y": "D", "u": "U", "v": "U"}
"""Units of a flow that is scaled by a diameter D and a velocity U."""
BUILTIN_UNITS = {"jet": NONDIMENSIONAL_UNITS, "cylinder": NONDIMENSIONAL_UNITS, "cavity-piv": {"t": "s"}}
"""Units of the built-in data sets, keyed by the name of the solver or of the downloaded data set."""


def get_units(info: TaskInfo) -> dict[str, str]:
    """Return the units by axis letter or variable name: from the data files in `info`, or else from BUILTIN_UNITS."""
    config = info.config
    builtin_name = config.flow.get("solver") if config.flow else config.download and config.name
    return info.units or ({} if config.dt else BUILTIN_UNITS.get(str(builtin_name), {}))


def format_axis_label(info: TaskInfo, key: str, display_name: str | None = None) -> str:
    """Return `display_name` or else `key`, an axis letter or variable name, followed by the unit of `key` if any."""
    name = display_name or key
    unit = get_units(info).get(key)
    return f"{name} ({unit})" if unit else name


def get_time_axis(info: TaskInfo, display_name: str) -> tuple[str, float]:
    """Return the label of a time axis called `display_name`, and the time between snapshots in that axis's unit."""
    if info.dt:
        return format_axis_label(info, "t", display_name), info.dt
    return f"{display_name} (snapshots)", 1


def format_frequency_label(info: TaskInfo) -> str:
    """Return the label of a frequency axis, in cycles (not radians) per time unit of `info`."""
    time_unit = (get_units(info).get("t") or "unit of time") if info.dt else "snapshot"
    return f"Frequency (cycles per {time_unit})"


def get_sample_axes(task: TaskResults) -> tuple[list[str], list[np.ndarray]]:
    """Return the axis labels and coordinates of the sampled fields of `task`, the horizontal axis first.

    A grid has a coordinate vector for each axis. Scattered points have their two coordinates of greatest extent.
    """
    info = task.info
    points = task.shared_arrays.get("points")
    if points is not None:
        extents = np.ptp(points, axis=0)
        axis_count = min(2, max(1, np.count_nonzero(extents)))
        axis_indices = sorted(np.argsort(-extents, kind="stable")[:axis_count])
        labels = [format_axis_label(info, "xyz"[index]) for index in axis_indices]
        return labels, [points[:, index] for index in axis_indices]
    sample_shape = task.shared_arrays["samples"].shape[2:-1]
    labels, coordinates = [], []
    for letter, sample_size, full_size in zip(
        info.axes[::-1], sample_shape[::-1], info.shape[-2::-1], strict=False
    ):
        display_name = "r" if letter == "y" and info.axisymmetric else letter
        if letter in task.shared_arrays:
            labels.append(format_axis_label(info, letter, display_name))
            coordinates.append(task.shared_arrays[letter])
        else:
            labels.append("point" if letter == "n" else f"{display_name} (cells)")
            coordinates.append(np.arange(sample_size) * math.ceil(full_size / sample_size))
    return labels, coordinates
