"""The JSON data that the HTML page's forecast viewer, templates/viewer.js, draws."""

import base64
import zlib

import numpy as np

from bench.report.figures.axis_labels import get_sample_axes, get_units
from bench.scoring.samples import QUANTISATION_LEVELS
from bench.store.task_results import TaskResults

MAX_TRUTH_LEVEL = 127
"""The truth is quantised to int8 levels from -MAX_TRUTH_LEVEL to MAX_TRUTH_LEVEL."""
MISSING_LEVEL = -128


def build_viewer_data(task: TaskResults) -> dict[str, object]:
    """Return the sampled truth and errors of `task`, with their axes and scales, as JSON-serialisable data.

    "fields" holds the truth and then each method's errors as int8 arrays of shape (origin, horizon, variable, point),
    deflated and base64-encoded. The truth spans "low" to "high"; an error is its level times an entry of "steps".
    """
    info = task.info
    truth = task.shared_arrays["samples"]
    origin_order = np.argsort(info.sample_origins)

    def to_viewer_layout(fields: np.ndarray) -> np.ndarray:
        """Convert `fields` from (origin, horizon, *space, variable) to (sorted origin, horizon, variable, point)."""
        return np.moveaxis(fields[origin_order], -1, 2).reshape(*fields.shape[:2], fields.shape[-1], -1)

    values = to_viewer_layout(truth).astype(float)
    low = np.nan_to_num(np.fmin.reduce(values, (0, 1, 3)))
    high = np.nan_to_num(np.fmax.reduce(values, (0, 1, 3)))
    value_range = np.where(high > low, high - low, 1)
    truth_levels = (values - low[:, None]) / value_range[:, None] * (2 * MAX_TRUTH_LEVEL) - MAX_TRUTH_LEVEL
    quantised_fields = [np.nan_to_num(truth_levels.round(), nan=MISSING_LEVEL).astype(np.int8)]
    error_scales = []
    for label in task.labels_with_samples:
        arrays = task.get_arrays(label)
        quantised_fields.append(to_viewer_layout(arrays["sample_errors"]))
        error_scales.append(
            [float(f"{scale:.4g}") for scale in to_viewer_layout(arrays["sample_scale"]).ravel()]
        )
    compressed_fields = zlib.compress(b"".join(field.tobytes() for field in quantised_fields))
    return {
        "labels": task.labels_with_samples,
        "variables": info.variables[: truth.shape[-1]],
        "origins": sorted(info.sample_origins),
        "horizons": info.sample_horizons,
        "shape": truth.shape[2:-1],
        "places": _build_geometry(task),
        "dt": info.dt,
        "units": get_units(info),
        "low": low.tolist(),
        "high": high.tolist(),
        "levels": QUANTISATION_LEVELS,
        "steps": error_scales,
        "fields": base64.b64encode(compressed_fields).decode(),
    }


def _build_geometry(task: TaskResults) -> dict[str, object]:
    """Return the axis labels ("names") and coordinates ("lines") of the sampled fields of `task`.

    The coordinates are those of each grid axis or, if "scattered" is True, those of each point.
    """
    axis_labels, coordinates = get_sample_axes(task)
    return {
        "names": axis_labels,
        "lines": [[float(f"{value:.7g}") for value in axis] for axis in coordinates],
        "scattered": len(coordinates) == 2 and task.shared_arrays["samples"].ndim == 4,
    }
