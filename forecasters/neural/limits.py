"""The range to which a network's forecasts are clamped: it stops a rollout from diverging, but not a trend.

A trend that starts after training is held back only while it crosses a limit.
"""

import itertools
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from forecasters.core.streaming import iterate_blocks

MARGIN_FRACTION = 0.2
"""The margin by which a forecast may exceed a variable's training range at each end, as a fraction of that range."""
SEGMENT_COUNT = 32
"""The number of equal time segments of the training snapshots over which the extremes are tracked."""
TREND_SPANS = (16, 4)
"""Spans at the end of training, in segments. An extreme has a trend if it grew in each quarter of either span."""
MIN_TREND_FRACTION = 0.02
"""The minimum growth over one of TREND_SPANS that counts as a trend, as a fraction of the training range."""
ROUNDING_TOLERANCE = 0.01
"""An upper bound on the change of a clamped value from decoding and encoding it again, in standard deviations."""


def compute_limits(snapshots: np.ndarray) -> np.ndarray:
    """Return each variable's lower and upper limit, (2, c), from the encoded training `snapshots`.

    A limit is infinite where the extreme has a trend. Any other is the training extreme, widened by
    MARGIN_FRACTION of the range and by the extreme's growth in the second half of training.
    """
    edges = np.ceil(np.linspace(0, len(snapshots), SEGMENT_COUNT + 1)).astype(int)
    segments = (snapshots[min(start, stop - 1) : stop] for start, stop in itertools.pairwise(edges))
    extremes = np.maximum.accumulate([_compute_extremes(segment) for segment in segments])
    training_range = extremes[-1].sum(0)
    limits = 2 * extremes[-1] - extremes[SEGMENT_COUNT // 2 - 1] + MARGIN_FRACTION * training_range
    for span in TREND_SPANS:
        growth = np.diff(extremes[-1 - span :: span // 4], axis=0)
        has_trend = (growth > 0).all(0) & (growth.sum(0) > MIN_TREND_FRACTION * training_range)
        limits[has_trend] = np.inf
    return (limits * [[-1], [1]]).astype(np.float32)


def clamp_forecast(forecast: Tensor, last_snapshot: Tensor, limits: Tensor) -> Tensor:
    """Return `forecast`, (batch, p, *space, c), clamped to the `limits` that `last_snapshot` does not exceed.

    A clamped rollout never exceeds a limit, so a snapshot that does is real data, and may grow further.
    """
    cell_axes = tuple(range(1, last_snapshot.ndim - 1))
    minima = last_snapshot.amin(cell_axes, keepdim=True)
    maxima = last_snapshot.amax(cell_axes, keepdim=True)
    lower = torch.where(minima < limits[0] - ROUNDING_TOLERANCE, -torch.inf, torch.minimum(limits[0], minima))
    upper = torch.where(maxima > limits[1] + ROUNDING_TOLERANCE, torch.inf, torch.maximum(limits[1], maxima))
    return forecast.clamp(lower, upper)


def _compute_extremes(snapshots: np.ndarray) -> np.ndarray:
    """Return each variable's negated minimum and its maximum over `snapshots`, as (2, c)."""
    cell_extremes = reduce(
        np.maximum, (np.array([-block.min(0), block.max(0)]) for _, block in iterate_blocks(snapshots))
    )
    return cell_extremes.reshape(2, -1, snapshots.shape[-1]).max(1)
