"""Reduced copies of the test data that are stored with the results, for figures and confidence intervals."""

import math

import numpy as np

from forecasters.core.layout import Layout

MAX_BIN_COUNT = 400
"""How many bins of consecutive test windows the error sums are stored in at most, which bounds the file size."""
MAX_THUMBNAIL_SIDE = 64
"""The most points along each axis of a two-dimensional thumbnail."""
MAX_THUMBNAIL_POINTS = 2048
"""The most points in a thumbnail of a line or of scattered points."""
MAX_THUMBNAIL_HORIZONS = 6
QUANTISATION_LEVELS = 15
"""How many integer levels a quantised error has on each side of zero."""


def sum_into_bins(window_values: np.ndarray) -> np.ndarray:
    """Return the sums of `window_values`, (window, ...), over at most MAX_BIN_COUNT bins of consecutive windows."""
    window_count = len(window_values)
    return np.add.reduceat(window_values, np.arange(0, window_count, compute_bin_size(window_count)))


def compute_bin_size(window_count: int) -> int:
    """Return the number of windows per bin, for a test split of `window_count` windows."""
    return math.ceil(window_count / MAX_BIN_COUNT)


def find_bin_trajectories(origins: np.ndarray, run_starts: tuple[int, ...]) -> np.ndarray:
    """Return, for each bin of the windows at `origins`, the index in `run_starts` of the trajectory where it begins."""
    return np.searchsorted(run_starts, origins[:: compute_bin_size(len(origins))], "right") - 1


def select_sample_horizons(p: int) -> np.ndarray:
    """Return the zero-based indices of up to MAX_THUMBNAIL_HORIZONS evenly spaced horizons out of `p`."""
    return np.unique(np.linspace(0, p - 1, MAX_THUMBNAIL_HORIZONS).round().astype(int))


def compute_thumbnail_slices(layout: Layout) -> list[slice]:
    """Return a slice for each space axis of `layout` that subsamples a field. A volume keeps only its middle plane."""
    max_size = MAX_THUMBNAIL_POINTS if len(layout.space) == 1 else MAX_THUMBNAIL_SIDE
    slices = [slice(None, None, math.ceil(size / max_size)) for size in layout.space]
    if len(slices) == 3:
        middle = layout.space[0] // 2
        slices[0] = slice(middle, middle + 1)
    return slices


def create_thumbnail(fields: np.ndarray, layout: Layout) -> np.ndarray:
    """Return `fields`, (p, *space, c), subsampled to (horizons, [y,] x, up to two variables)."""
    subsampled = fields[:, *compute_thumbnail_slices(layout), :2][select_sample_horizons(len(fields))]
    return subsampled[:, 0] if len(layout.space) == 3 else subsampled


def quantise_errors(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `errors`, (window, horizon, *space, c), as integers within ±QUANTISATION_LEVELS, and each field's step."""
    errors = np.nan_to_num(errors.astype(float))
    space_axes = tuple(range(2, errors.ndim - 1))
    step = abs(errors).max(space_axes, keepdims=True) / QUANTISATION_LEVELS
    return np.round(errors / np.where(step > 0, step, 1)).astype(np.int8), step


def round_for_compression(fields: np.ndarray) -> np.ndarray:
    """Return `fields`, (..., c), rounded to about 1/1000 of each variable's range, which no figure can resolve."""
    reduced_axes = tuple(range(fields.ndim - 1))
    value_range = np.nan_to_num(np.fmax.reduce(fields, reduced_axes) - np.fmin.reduce(fields, reduced_axes))
    # A step that is a power of two zeroes the low mantissa bits, so the result compresses well.
    step = 2 ** (np.floor(np.log2(np.where(value_range > 0, value_range, 2.0**-40))) - 10)
    return np.round(fields / step) * step


def find_bin_parameters(known_inputs: np.ndarray) -> np.ndarray:
    """Return each input's value in each bin, (bins, inputs), from `known_inputs`, (windows, k + p, inputs).

    The value is NaN in a bin that has several values, and in every bin if the input varies within any window.
    """
    bin_starts = np.arange(0, len(known_inputs), compute_bin_size(len(known_inputs)))
    lowest = np.minimum.reduceat(known_inputs[:, 0], bin_starts)
    highest = np.maximum.reduceat(known_inputs[:, 0], bin_starts)
    is_parameter = (known_inputs == known_inputs[:, :1]).all((0, 1))
    return np.where(is_parameter & (lowest == highest), lowest, np.nan)
