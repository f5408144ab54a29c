"""Sums of lagged outer products of a series, which are the blocks of a regression's Gram matrix."""

import numpy as np
from scipy.linalg.blas import dgemm

from forecasters.core.chunks import iterate_chunks


class LaggedProducts:
    """Memoized sums of products of `series`, (t, columns), over the windows at `origins`. Uses only SciPy's BLAS.

    Shifting all windows by their stride changes only the terms at the ends of each contiguous range of origins, so
    the other terms are summed once and reused.
    """

    def __init__(self, series: np.ndarray, origins: np.ndarray):
        self.series = series
        self.origins = origins
        self.stride = int(np.median(np.diff(origins))) if len(origins) > 1 else 1
        # Maps (lag, shift modulo stride) to the first shift that was requested and its sum.
        self._cache: dict[tuple[int, int], tuple[int, np.ndarray]] = {}

    def sum_products(self, first_shift: int, second_shift: int, column_count: int) -> np.ndarray:
        """Return Σ x[origin + first_shift] x[origin + second_shift]ᵀ for the leading `column_count` columns.

        `column_count` must not exceed that of an earlier call, whose sums are cached.
        """
        if first_shift > second_shift:
            return self.sum_products(second_shift, first_shift, column_count).T
        lag = second_shift - first_shift
        times = self.origins + first_shift
        key = (lag, first_shift % self.stride)
        if key not in self._cache:
            self._cache[key] = first_shift, self._sum_at_times(times, lag, column_count)
        cached_shift, cached_sum = self._cache[key]
        cached_times = self.origins + cached_shift
        added_sum = self._sum_at_times(
            np.setdiff1d(times, cached_times, assume_unique=True), lag, column_count
        )
        removed_sum = self._sum_at_times(
            np.setdiff1d(cached_times, times, assume_unique=True), lag, column_count
        )
        return cached_sum[:column_count, :column_count] + (added_sum - removed_sum)

    def sum_weighted_rows(self, weights: np.ndarray, shift: int, column_count: int) -> np.ndarray:
        """Return Σ w x[origin + shift]ᵀ for the leading `column_count` columns; `weights` has a row w per origin."""
        total = np.zeros((weights.shape[1], column_count), order="F")
        for rows in iterate_chunks(len(weights), column_count):
            values = self.series[self.origins[rows] + shift, :column_count]
            dgemm(1.0, weights[rows].T, values.T, 1.0, total, trans_b=True, overwrite_c=True)
        return total

    def _sum_at_times(self, times: np.ndarray, lag: int, column_count: int) -> np.ndarray:
        """Return Σ x[time] x[time + lag]ᵀ over `times`."""
        total = np.zeros((column_count, column_count), order="F")
        for rows in iterate_chunks(len(times), column_count):
            earlier_values = self.series[times[rows], :column_count]
            later_values = self.series[times[rows] + lag, :column_count]
            dgemm(1.0, earlier_values.T, later_values.T, 1.0, total, trans_b=True, overwrite_c=True)
        return total
