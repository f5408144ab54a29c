"""Margins of error for a score: over time, over independent trajectories and over seeds.

A margin is the half-width of a 95% confidence interval. The *influence* of a bin or trajectory is its first-order
effect on the estimate, so influences sum to zero. With `pair_count` above 1, a margin has Bonferroni's correction for
that many comparisons. The margin for seeds is conservative already, so it gets the milder correction of a normal
variable in place of that of Student's t.

docs/scripts/interval_coverage.py measures the coverage that these constants give.
"""

import numpy as np
from scipy import fft, special

TAIL_PROBABILITY = 0.025
COSINE_COUNT = 10
"""How many of the lowest-frequency cosine components of a series estimate the variance of its sum."""
SHORT_MEMORY_VARIANCE_FACTOR, LONG_MEMORY_VARIANCE_FACTOR = 1.3, 13.5
"""The range of the factor on the variance over time, since a finite series shows only part of its autocorrelation."""
LONG_MEMORY_EXPONENT = 2.4
"""The weight of the long-memory margin is the low frequencies' share of the power, raised to this exponent."""
HIDDEN_DRIFT_FRACTION = 0.12
"""The assumed drift, as a fraction of the scatter between bins. The scatter hides it, and it does not average out."""
ASSUMED_SEED_STD = 0.15
"""The relative standard deviation of a score over seeds that is assumed where one seed gives no estimate."""
MAX_SEED_STD_FACTOR = 4
"""The cap on an estimated standard deviation over seeds above ASSUMED_SEED_STD, as a multiple of the sample's."""


def compute_time_margin(influence: np.ndarray, pair_count: int = 1) -> float:
    """Return the margin from the `influence` of consecutive, possibly correlated bins of one trajectory.

    The lowest-frequency cosine components of a series are nearly independent, and each estimates the variance of the
    series' sum, so Student's t applies. With short memory they count equally. With long memory the lowest frequencies,
    which show it best, get more weight and a larger factor. The margin interpolates between the two by the share of the
    power that these components hold, and a hidden drift is added in quadrature.
    """
    total_power = np.sum(influence**2)
    if total_power == 0:
        return 0.0
    powers = fft.dct(influence, norm="ortho")[1 : COSINE_COUNT + 1] ** 2
    short_memory_variance = SHORT_MEMORY_VARIANCE_FACTOR * len(influence) * np.mean(powers)
    short_memory_margin = _compute_t_quantile(len(powers), pair_count) * np.sqrt(short_memory_variance)

    weights = 1 / np.arange(1, len(powers) + 1)
    long_memory_variance = LONG_MEMORY_VARIANCE_FACTOR * len(influence) * np.average(powers, weights=weights)
    long_memory_quantile = _compute_t_quantile(_compute_effective_sample_size(weights), pair_count)
    long_memory_margin = long_memory_quantile * np.sqrt(long_memory_variance)

    # If the low frequencies hold nearly all the power, still lower ones are likely to be unobserved.
    long_memory_weight = (np.sum(powers) / total_power) ** LONG_MEMORY_EXPONENT
    observed_margin = (1 - long_memory_weight) * short_memory_margin + long_memory_weight * long_memory_margin
    drift_margin = (
        _compute_normal_quantile(pair_count) * HIDDEN_DRIFT_FRACTION * len(influence) * np.std(influence)
    )
    return float(np.hypot(observed_margin, drift_margin))


def compute_trajectory_margin(influence: np.ndarray, sizes: np.ndarray, pair_count: int = 1) -> float:
    """Return the jackknife margin from the `influence` of two or more independent trajectories of these `sizes`.

    The interval is for new trajectories. Unequal `sizes` reduce the degrees of freedom, and skewness widens it.
    """
    # A long trajectory pulls the estimate towards itself, which understates its distance from the others.
    leave_one_out_shifts = influence / (1 - sizes / sizes.sum())
    variance = (1 - 1 / len(sizes)) * np.sum(leave_one_out_shifts**2)
    if variance == 0:
        return 0.0
    # Student's t is too narrow if one trajectory is an outlier, since still larger errors may be unobserved.
    skewness = abs(np.sum((influence / np.linalg.norm(influence)) ** 3))
    degrees_of_freedom = max(_compute_effective_sample_size(sizes) - 1, 1)
    return float(_compute_t_quantile(degrees_of_freedom, pair_count) * np.sqrt(variance) * (1 + skewness))


def compute_seed_margin(scores: np.ndarray, pair_count: int = 1) -> float:
    """Return the relative margin of the mean of `scores`, which holds a random method's score for each seed."""
    relative_std = ASSUMED_SEED_STD
    if len(scores) > 1:
        sample_std = float(np.std(scores / scores.mean(), ddof=1)) if scores.any() else 0.0
        inflated_std = sample_std * _compute_t_quantile(len(scores) - 1) / _compute_normal_quantile()
        # Without the cap, Student's t would give two seeds a far wider margin than one.
        relative_std = min(inflated_std, max(MAX_SEED_STD_FACTOR * sample_std, ASSUMED_SEED_STD))
    return float(_compute_normal_quantile(pair_count) * relative_std / np.sqrt(len(scores)))


def _compute_effective_sample_size(weights: np.ndarray) -> float:
    """Return how many equally weighted terms give a mean with the variance of a mean with these `weights`."""
    return float(weights.sum() ** 2 / np.sum(weights**2))


def _compute_t_quantile(degrees_of_freedom: float, pair_count: int = 1) -> float:
    """Return the two-sided 95% critical value of Student's t, with Bonferroni's correction for `pair_count`."""
    return float(special.stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY / pair_count))


def _compute_normal_quantile(pair_count: int = 1) -> float:
    """Return the two-sided 95% critical value of a normal variable, with Bonferroni's correction for `pair_count`."""
    return float(special.ndtri(1 - TAIL_PROBABILITY / pair_count))
