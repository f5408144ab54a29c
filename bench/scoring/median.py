"""Exact medians of more values than can be stored, from a sample and, nearly always, one pass over all of them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

MIN_SAMPLE_VALUE_COUNT, MAX_SAMPLE_VALUE_COUNT = 2**16, 2**20
"""The range of a sample's size. A larger one brackets the median more closely, so that fewer values are kept."""
MAX_SAMPLE_FRACTION = 1 / 16
BRACKET_STANDARD_ERRORS = 5
BLOCK_VALUE_COUNT = 2**18


class MedianQuery(NamedTuple):
    """The non-negative series at `series_indices` pooled, each multiplied by its positive entry of `factors`."""

    series_indices: Sequence[int]
    factors: Sequence[float]


def compute_sample_fraction(value_count: int) -> float:
    """Return the fraction of `value_count` values to pass to `draw_sample`."""
    sample_size = np.clip(value_count // 1024, MIN_SAMPLE_VALUE_COUNT, MAX_SAMPLE_VALUE_COUNT)
    return min(MAX_SAMPLE_FRACTION, float(sample_size) / max(1, value_count))


def draw_sample(values: np.ndarray, fraction: float, generator: np.random.Generator) -> np.ndarray:
    """Return a random `fraction` of `values`, drawn with replacement."""
    return values[generator.integers(len(values) or 1, size=generator.binomial(len(values), fraction))]


def compute_exact_medians(
    queries: Sequence[MedianQuery],
    samples: Sequence[np.ndarray],
    iterate_values: Callable[[], Iterable[Sequence[np.ndarray]]],
) -> list[float]:
    """Return the median for each of `queries`, or NaN if it has no values.

    `samples` has the same random fraction of each series, and `iterate_values()` yields the next values of every
    series. Quantiles of the samples bracket each median. One pass then counts the values outside the bracket and keeps
    the few inside it. If a bracket misses its median, the pass is repeated with a wider one.
    """
    medians: dict[int, float] = {}
    width = BRACKET_STANDARD_ERRORS
    while len(medians) < len(queries):
        brackets = {
            index: _Bracket(query, samples, width)
            for index, query in enumerate(queries)
            if index not in medians
        }
        for series in iterate_values():
            for bracket in brackets.values():
                bracket.add_values(series)
        for index, bracket in brackets.items():
            if (median := bracket.find_median()) is not None:
                medians[index] = median
        width *= 4
    return [medians[index] for index in range(len(queries))]


class _Bracket:
    """Collects the values of `query` within `width` standard errors of the median of `samples`, and counts the rest.

    Ties at the bounds are only counted, since they can be many, as with exact zeros.
    """

    def __init__(self, query: MedianQuery, samples: Sequence[np.ndarray], width: float):
        self.query = query
        sample = np.concatenate(
            [samples[index] * np.float64(factor) for index, factor in zip(*query, strict=True)]
        )
        half_width = width / (2 * math.sqrt(len(sample) or 1))
        self.low, self.high = -np.inf, np.inf
        if half_width < 0.05:
            self.low, self.high = np.quantile(sample, [0.5 - half_width, 0.5 + half_width], method="lower")
        self.total_count = self.below_count = self.low_count = self.high_count = 0
        self.interior_blocks: list[np.ndarray] = []

    def add_values(self, series: Sequence[np.ndarray]) -> None:
        """Count or keep the values in those of `series` that the query pools."""
        for index, factor in zip(*self.query, strict=True):
            values = series[index]
            self.total_count += len(values)
            # This prefilter is widened by the dtype's round-off; the exact comparison follows in float64.
            tolerance = 4 * np.finfo(values.dtype).eps
            unscaled_low = values.dtype.type(self.low * (1 - tolerance) / factor)
            unscaled_high = values.dtype.type(self.high * (1 + tolerance) / factor)
            for start in range(0, len(values), BLOCK_VALUE_COUNT):
                block = values[start : start + BLOCK_VALUE_COUNT]
                is_inside = block >= unscaled_low
                self.below_count += len(block) - int(np.count_nonzero(is_inside))
                is_inside &= block <= unscaled_high
                scaled = block[is_inside] * np.float64(factor)
                self.below_count += int(np.count_nonzero(scaled < self.low))
                self.low_count += int(np.count_nonzero(scaled == self.low))
                self.high_count += int(np.count_nonzero(scaled == self.high))
                self.interior_blocks.append(scaled[(scaled > self.low) & (scaled < self.high)])

    def find_median(self) -> float | None:
        """Return the median of all added values, NaN if there are none, or None if it is outside the bracket."""
        if not self.total_count:
            return np.nan
        candidates = np.concatenate([[self.low], *self.interior_blocks, [self.high]])
        interior_count = len(candidates) - 2
        middle_ranks = np.array([(self.total_count - 1) // 2, self.total_count // 2])
        indices = middle_ranks - self.below_count - self.low_count
        if indices[0] < -self.low_count or indices[1] >= interior_count + self.high_count * (
            self.high > self.low
        ):
            return None
        indices = np.clip(indices + 1, 0, interior_count + 1)
        candidates.partition(indices)
        return float(candidates[indices].mean())
