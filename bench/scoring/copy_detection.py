"""Detection of external forecasts that copy their targets. A target is *exposed* if a later history contains it."""

import numpy as np
import xxhash

from bench.data.preprocessing.noise_floor import estimate_noise_variance
from bench.data.task import Task
from bench.scoring.predictor import InvalidForecastError
from forecasters.core.windows import gather_windows

MIN_EXPOSED_COUNT = 8
MIN_ERROR_RATIO = 5
"""The ratio of the median error on hidden targets to the largest error on exposed ones that indicates copying."""
ROUND_OFF_STDS = 1e-4
"""The error, in standard deviations, that counts as round-off."""
MIN_EXACT_FRACTION = 0.25
"""The fraction of exact forecasts at one horizon that indicates copying."""


class CopyDetector:
    """Accumulates the error of each test window and horizon of `task`, to distinguish copies from forecasts."""

    def __init__(self, task: Task):
        self.task = task
        std = task.statistics.std
        self._inverse_std = np.divide(task.ranked_mask, std, out=np.zeros(len(std)), where=std > 0)
        self._error_batches: list[np.ndarray] = []
        self._change_batches: list[np.ndarray] = []

    def add_batch(self, origins: np.ndarray, truth: np.ndarray, forecast: np.ndarray) -> None:
        """Add the `forecast` and `truth`, both (batch, p, *space, c), of the windows at `origins`."""
        previous_truth = gather_windows(self.task.dataset.values, origins - 1, truth.shape[1])
        self._error_batches.append(self._compute_rms(forecast.astype(np.float32) - truth.astype(np.float32)))
        self._change_batches.append(self._compute_rms(truth - previous_truth))

    def require_no_copies(self) -> None:
        """Raise InvalidForecastError if the forecasts at any horizon are copies of their targets."""
        test = self.task.test
        errors, changes = np.concatenate(self._error_batches), np.concatenate(self._change_batches)
        target_times = test.origins[:, None] + np.arange(test.p)
        is_exposed = np.isin(target_times, test.origins[:, None] + np.arange(-test.k, 0))
        exact_fractions = self._compute_exact_fractions(errors == 0, target_times)
        for horizon in range(test.p):
            if _has_error_jump(errors[:, horizon], changes[:, horizon], is_exposed[:, horizon]):
                finding = (
                    f"are over {MIN_ERROR_RATIO} times closer to the targets in later histories"
                    " than to the others"
                )
            elif exact_fractions[horizon] >= MIN_EXACT_FRACTION:
                finding = f"equal {exact_fractions[horizon]:.0%} of their targets in every digit"
            else:
                continue
            raise InvalidForecastError(
                f"the forecasts at horizon {horizon + 1} {finding}, so they copy their targets;"
                " forecast each window from its own history alone"
            )

    def _compute_rms(self, differences: np.ndarray) -> np.ndarray:
        """Return the RMS of `differences`, (batch, p, *space, c), in standard deviations, as (batch, p)."""
        squares = np.nan_to_num(np.square(differences * self._inverse_std))
        return np.sqrt(squares.mean(tuple(range(2, squares.ndim))))

    def _compute_exact_fractions(self, is_exact: np.ndarray, target_times: np.ndarray) -> np.ndarray:
        """Return, by horizon, the fraction of `target_times` that are marked in `is_exact` but are unpredictable."""
        train = self.task.train
        if is_exact.any():
            noise_variance = estimate_noise_variance(train.snapshots, train.layout.valid, train.run_starts)
            is_noisy = (np.sqrt(noise_variance) * self._inverse_std > 10 * ROUND_OFF_STDS).any()
            is_exact = is_exact & is_noisy
        if is_exact.any():  # a snapshot that has occurred before can be predicted by lookup
            hashes = [
                xxhash.xxh3_64_intdigest(snapshot.astype(np.float32).tobytes())
                for snapshot in self.task.dataset.values
            ]
            _, first_occurrences = np.unique(np.array(hashes, np.uint64), return_index=True)
            is_exact = is_exact & np.isin(target_times, first_occurrences)
        return is_exact.mean(0)


def _has_error_jump(errors: np.ndarray, changes: np.ndarray, is_exposed: np.ndarray) -> bool:
    """Return whether `errors` are much larger where `is_exposed` is False, although the truth's `changes` are not."""
    if is_exposed.all() or is_exposed.sum() < MIN_EXPOSED_COUNT:
        return False
    has_jump = np.median(errors[~is_exposed]) > MIN_ERROR_RATIO * errors[is_exposed].max() + ROUND_OFF_STDS
    return bool(has_jump and np.median(changes[~is_exposed]) <= 2 * changes[is_exposed].max())
