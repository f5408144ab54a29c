"""Print how often confidence intervals cover the truth, equal methods are separated and worse ones are detected.

python docs/scripts/interval_coverage.py [--trials 1000] [--seed 2]
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from bench.scoring.ranking import RankingEntry, rank_methods
from bench.scoring.samples import compute_bin_size
from bench.scoring.score_estimates import ErrorSums, TruthSums

WINDOW_SNAPSHOTS = 16
"""The default k + p."""
BURST_WINDOWS = 20
"""How many windows a burst lasts."""
SCORE_FACTORS_BY_COLUMN = {
    "2 equal": [1] * 2,
    "5 equal": [1] * 5,
    "12 equal": [1] * 12,
    "1.25× worse": [1, 1.25],
    "2× worse": [1, 2],
    "5× worse": [1, 5],
}
"""The relative true scores of the methods that are ranked for each column of the table."""

Sampler = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class ErrorProcess:
    """A random process that gives one method's squared error in each test window."""

    draw_errors: Sampler
    mean: float
    """The expected squared error."""
    trajectory_lengths: tuple[int, ...] | None = None
    """The number of windows in each test trajectory, or None if the dataset is a single trajectory."""
    seed_count: int = 1
    seed_std: float = 0.0
    """The standard deviation over seeds of the logarithm of the score."""
    draw_shared_factor: Sampler | None = None
    """A sampler of a factor with mean 1 that multiplies the squared errors of all methods."""

    @property
    def true_score(self) -> float:
        """The limit of the score for infinitely many windows, trajectories and seeds."""
        return float(np.sqrt(self.mean) * np.exp(self.seed_std**2 / 2))

    def simulate_ranking(self, rng: np.random.Generator, score_factors: list[float]) -> list[RankingEntry]:
        """Return the ranking entry of one simulated method for each of `score_factors`, which scale `true_score`."""
        shared_factor = 1.0 if self.draw_shared_factor is None else self.draw_shared_factor(rng)
        method_errors = [factor**2 * shared_factor * self.draw_errors(rng) for factor in score_factors]
        window_count = len(method_errors[0])
        windows_per_bin = compute_bin_size(window_count)
        bin_starts = np.arange(0, window_count, windows_per_bin)
        counts = np.add.reduceat(np.ones((window_count, 1, 1)), bin_starts)
        bin_trajectories = None
        if self.trajectory_lengths is not None:
            trajectory_indices = np.arange(len(self.trajectory_lengths))
            bin_trajectories = np.repeat(trajectory_indices, self.trajectory_lengths)[bin_starts]
        methods = {}
        for index, errors in enumerate(method_errors):
            seed_factors = np.exp(2 * self.seed_std * rng.standard_normal((self.seed_count, 1, 1, 1)))
            squared_errors = seed_factors * np.add.reduceat(errors, bin_starts)[:, None, None]
            methods[str(index)] = ErrorSums(squared_errors, random=self.seed_std > 0)
        bins_per_window = math.ceil(WINDOW_SNAPSHOTS / windows_per_bin)
        entries = rank_methods(TruthSums(counts, counts, None, bins_per_window, bin_trajectories), methods)
        return [entries[label] for label in methods]


def draw_autoregression(rng: np.random.Generator, window_count: int, correlation: float) -> np.ndarray:
    """Return `window_count` values of a stationary AR(1) process with unit variance and this lag-1 `correlation`."""
    innovations = rng.standard_normal(window_count)
    innovations[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], innovations)


def create_ar_process(
    window_count: int, correlation: float, seed_count: int = 1, seed_std: float = 0.0
) -> ErrorProcess:
    """Return a process whose error varies by 30% about its mean, with this lag-1 `correlation`."""

    def draw_errors(rng: np.random.Generator) -> np.ndarray:
        return (1 + 0.3 * draw_autoregression(rng, window_count, correlation)) ** 2

    return ErrorProcess(draw_errors, 1.09, None, seed_count, seed_std)


def create_lognormal_process(window_count: int, correlation: float, log_std: float) -> ErrorProcess:
    """Return a heavy-tailed process, whose logarithm has this `correlation` and the standard deviation `log_std`."""

    def draw_errors(rng: np.random.Generator) -> np.ndarray:
        return np.exp(log_std * draw_autoregression(rng, window_count, correlation))

    return ErrorProcess(draw_errors, np.exp(log_std**2 / 2))


def create_drift_process(window_count: int) -> ErrorProcess:
    """Return a process with a small drift, about as slow as the test split is long, under much larger white noise."""

    def draw_errors(rng: np.random.Generator) -> np.ndarray:
        drift = 0.05 * draw_autoregression(rng, window_count, 0.995)
        noise = 0.3 * draw_autoregression(rng, window_count, 0)
        return (1 + drift + noise) ** 2

    return ErrorProcess(draw_errors, 1.0925)


def create_burst_process(window_count: int, mean_burst_count: float, height: float = 30) -> ErrorProcess:
    """Return an autoregressive process with bursts at random times, `mean_burst_count` in `window_count` windows."""
    background = create_ar_process(window_count, 0.5)
    rate = mean_burst_count / window_count

    def draw_errors(rng: np.random.Generator) -> np.ndarray:
        onset_counts = rng.poisson(rate, window_count + BURST_WINDOWS - 1)
        active_counts = np.convolve(onset_counts, np.ones(BURST_WINDOWS), "valid")
        return (1 + height * active_counts) * background.draw_errors(rng)

    return ErrorProcess(draw_errors, background.mean * (1 + height * BURST_WINDOWS * rate))


def create_trajectory_process(lengths: tuple[int, ...], log_std: float = 0.3) -> ErrorProcess:
    """Return a process of trajectories with these `lengths`, each with an independent lognormal error level."""

    def draw_errors(rng: np.random.Generator) -> np.ndarray:
        return np.concatenate(
            [
                rng.lognormal(0, log_std) * create_ar_process(length, 0.5).draw_errors(rng)
                for length in lengths
            ]
        )

    return ErrorProcess(draw_errors, 1.09 * np.exp(log_std**2 / 2), lengths)


def add_shared_factor(process: ErrorProcess, shared_process: ErrorProcess) -> ErrorProcess:
    """Return `process` times one normalised draw of `shared_process`, so that the same windows are hard for all."""
    return replace(
        process, draw_shared_factor=lambda rng: shared_process.draw_errors(rng) / shared_process.mean
    )


PROCESSES = {
    "AR 0.5, 400 windows": create_ar_process(400, 0.5),
    "AR 0.5, 2400 windows": create_ar_process(2400, 0.5),
    "AR 0.9, 400 windows": create_ar_process(400, 0.9),
    "AR 0.97, 400 windows": create_ar_process(400, 0.97),
    "AR 0.99, 400 windows": create_ar_process(400, 0.99),
    "AR 0.9, 1200 windows": create_ar_process(1200, 0.9),
    "Lognormal AR 0.9, 1200 windows": create_lognormal_process(1200, 0.9, 1.5),
    "Slow drift under noise, 400 windows": create_drift_process(400),
    "2 bursts in 1200 windows": create_burst_process(1200, 2),
    "5 bursts in 1200 windows": create_burst_process(1200, 5),
    "20 bursts in 1200 windows": create_burst_process(1200, 20),
    "5 bursts that all methods share": add_shared_factor(
        create_ar_process(1200, 0.5), create_burst_process(1200, 5)
    ),
    "1 run of 400 windows": create_trajectory_process((400,)),
    "2 runs, of 15 and 285 windows": create_trajectory_process((15, 285)),
    "3 runs of 130 windows": create_trajectory_process((130,) * 3),
    "4 runs, of 10 to 130 windows": create_trajectory_process((10, 130, 130, 130)),
    "20 runs of 20 windows, very unlike": create_trajectory_process((20,) * 20, 1.0),
    "1 seed, spread 10%": create_ar_process(1200, 0.5, 1, 0.1),
    "2 seeds, spread 10%": create_ar_process(1200, 0.5, 2, 0.1),
    "3 seeds, spread 10%": create_ar_process(1200, 0.5, 3, 0.1),
    "3 seeds, spread 30%": create_ar_process(1200, 0.5, 3, 0.3),
}


def measure_coverage(
    process: ErrorProcess, rng: np.random.Generator, trial_count: int
) -> tuple[float, float, float]:
    """Return the fractions of scores that get an interval, and of score and gap intervals that cover the truth."""
    true_scores = (process.true_score, 1.2 * process.true_score)
    is_score_covered, is_gap_covered = [], []
    for _ in range(trial_count):
        entries = process.simulate_ranking(rng, [1, 1.2])
        for entry, true_score in zip(entries, true_scores, strict=True):
            if not np.isnan(entry.low):
                is_score_covered.append(entry.low <= true_score <= entry.high)
        better, worse = entries
        runner_up, sign = (worse, 1) if better.standing == "best" else (better, -1)
        if not np.isnan(runner_up.gap_low):
            is_gap_covered.append(runner_up.gap_low <= sign * 0.2 * process.true_score <= runner_up.gap_high)
    interval_fraction = len(is_score_covered) / (2 * trial_count)
    return interval_fraction, compute_fraction(is_score_covered), compute_fraction(is_gap_covered)


def measure_separation_rate(
    process: ErrorProcess, rng: np.random.Generator, trial_count: int, score_factors: list[float]
) -> float:
    """Return the fraction of `trial_count` rankings of methods with these `score_factors` in which any is behind."""
    rankings = (process.simulate_ranking(rng, score_factors) for _ in range(trial_count))
    return compute_fraction([any(entry.standing == "behind" for entry in entries) for entries in rankings])


def compute_fraction(flags: list[bool]) -> float:
    """Return the fraction of `flags` that are True, or NaN if there are none."""
    return float(np.mean(flags)) if flags else np.nan


def main() -> None:
    """Print the table in Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    columns = ["Squared error", "Interval given", "Covers score", "Covers gap", *SCORE_FACTORS_BY_COLUMN]
    print("| " + " | ".join(columns) + " |\n|---|" + "--:|" * (len(columns) - 1))
    for index, (name, process) in enumerate(PROCESSES.items()):
        rng = np.random.default_rng([options.seed, index])
        fractions = list(measure_coverage(process, rng, options.trials))
        for score_factors in SCORE_FACTORS_BY_COLUMN.values():
            fractions.append(measure_separation_rate(process, rng, options.trials, score_factors))
        cells = ["–" if np.isnan(fraction) else f"{100 * fraction:.1f}" for fraction in fractions]
        print("| " + " | ".join([name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
