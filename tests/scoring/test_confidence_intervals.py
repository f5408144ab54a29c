"""Confidence intervals cover the true score, and the ranking separates only methods that really differ."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

from bench.scoring.ranking import rank_methods
from bench.scoring.score_estimates import ErrorSums, TruthSums, compute_ranking_score

pytestmark = pytest.mark.filterwarnings("error")

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "docs/scripts/interval_coverage.py"))
PROCESSES = SIMULATION["PROCESSES"]
measure_coverage = SIMULATION["measure_coverage"]
measure_separation_rate = SIMULATION["measure_separation_rate"]
# With 2 bursts on average, 13% of the datasets have none. AR 0.99 has a memory comparable to the dataset's length.
COVERED_PROCESS_NAMES = [name for name in PROCESSES if not name.startswith(("2 bursts", "AR 0.99", "1 run"))]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def create_truth_sums(bin_count=400, bin_trajectories=None):
    ones = np.ones((bin_count, 1, 1))
    return TruthSums(ones, ones, None, 4, bin_trajectories)


def create_error_sums(squared_errors, random=False):
    return ErrorSums(np.atleast_2d(squared_errors)[:, :, None, None], random)


def get_standings(entries):
    return {label: entry.standing for label, entry in entries.items()}


@pytest.mark.parametrize("name", COVERED_PROCESS_NAMES)
def test_confidence_interval_covers_true_score(name, rng):
    interval_fraction, score_coverage, _ = measure_coverage(PROCESSES[name], rng, 150)
    assert interval_fraction == 1
    assert score_coverage >= 0.9


@pytest.mark.parametrize("method_count", [2, 12])
@pytest.mark.parametrize("name", [*COVERED_PROCESS_NAMES, "2 bursts in 1200 windows"])
def test_ranking_rarely_separates_equal_methods(name, method_count, rng):
    assert measure_separation_rate(PROCESSES[name], rng, 70, [1] * method_count) <= 0.1


def test_confidence_interval_covers_rare_bursts_if_dataset_contains_one(rng):
    burst_probability = 1 - math.exp(-2)
    assert measure_coverage(PROCESSES["2 bursts in 1200 windows"], rng, 1000)[1] >= 0.95 * burst_probability


def test_ranking_often_detects_a_method_that_is_a_quarter_worse_under_autocorrelation(rng):
    assert measure_separation_rate(PROCESSES["AR 0.9, 400 windows"], rng, 400, [1, 1.25]) >= 0.3


def test_ranking_rarely_separates_opposite_biases_across_trajectories(rng):
    bin_trajectories = np.repeat(np.arange(4), [20, 85, 85, 85])
    bin_count = len(bin_trajectories)
    is_separated = []
    for _ in range(400):
        truth = 0.2 * rng.normal(size=4)[bin_trajectories, None] + rng.normal(size=(bin_count, 16))
        methods = {str(bias): create_error_sums(((truth - bias) ** 2).mean(1)) for bias in (0.2, -0.2)}
        entries = rank_methods(create_truth_sums(bin_count, bin_trajectories), methods)
        is_separated.append("behind" in get_standings(entries).values())
    assert np.mean(is_separated) <= 0.08


@pytest.mark.parametrize(
    ("name", "factor"),
    [("AR 0.5, 2400 windows", 1.2), ("1 seed, spread 10%", 2.5), ("3 seeds, spread 10%", 2.5)],
)
def test_ranking_detects_clear_gap_on_long_dataset(name, factor, rng):
    assert measure_separation_rate(PROCESSES[name], rng, 50, [1, factor]) >= 0.95


def test_ranking_puts_uniformly_worse_method_behind_despite_bursts_or_cycles(rng):
    time = np.arange(400)
    methods = {
        "best": create_error_sums(rng.lognormal(0, 0.3, 400)),
        "bursty": create_error_sums(25 + 1e6 * (abs(time - 100) < 5)),
        "periodic": create_error_sums(25 * np.exp(1 + np.sin(time / 16))),
    }
    standings = get_standings(rank_methods(create_truth_sums(), methods))
    assert standings == {"best": "best", "periodic": "behind", "bursty": "behind"}


def test_ranking_puts_much_worse_method_behind_despite_drift():
    methods = {
        "best": create_error_sums(np.ones(400)),
        "drifting": create_error_sums(np.geomspace(25, 25_000, 400)),
    }
    methods |= {f"duplicate {index}": create_error_sums(np.ones(400)) for index in range(10)}
    assert rank_methods(create_truth_sums(), methods)["drifting"].standing == "behind"


def test_ranking_leaves_small_gap_with_one_seed_untested(rng):
    errors = rng.lognormal(0, 0.1, 400)
    methods = {"a": create_error_sums(errors), "b": create_error_sums(1.2 * errors)}
    assert rank_methods(create_truth_sums(), methods)["b"].standing == "behind"
    methods["b"] = create_error_sums(1.2 * errors, random=True)
    entry = rank_methods(create_truth_sums(), methods)["b"]
    assert (entry.standing, math.isnan(entry.gap_low)) == ("untested", True)
    assert "one seed" in entry.untested_reason


@pytest.mark.parametrize(
    "truth_sums", [create_truth_sums(1), create_truth_sums(31), create_truth_sums(400, np.zeros(400, int))]
)
def test_confidence_interval_is_undefined_for_few_bins_or_one_test_trajectory(truth_sums):
    ones = np.ones(len(truth_sums.count))
    entries = rank_methods(
        truth_sums, {"worse": create_error_sums(4 * ones), "better": create_error_sums(ones)}
    )
    assert list(get_standings(entries).items()) == [("better", "best"), ("worse", "untested")]
    assert all(math.isnan(entry.low) and entry.untested_reason for entry in entries.values())


@pytest.mark.parametrize("bin_trajectories", [None, np.arange(400) // 100])
def test_ranking_orders_zero_equal_and_undefined_scores(bin_trajectories):
    methods = {
        "undefined": create_error_sums(np.full(400, np.nan)),
        "inexact": create_error_sums(np.ones(400)),
        "exact": create_error_sums(np.zeros((2, 400)), random=True),
        "duplicate": create_error_sums(np.zeros(400)),
    }
    entries = rank_methods(create_truth_sums(bin_trajectories=bin_trajectories), methods)
    assert list(entries) == ["exact", "duplicate", "inexact", "undefined"]
    assert list(get_standings(entries).values()) == ["best", "tied", "behind", "untested"]


def test_ranking_ties_identical_methods_with_different_seed_counts(rng):
    for errors in rng.lognormal(size=(20, 400)):
        methods = {"three seeds": create_error_sums([errors] * 3), "one seed": create_error_sums(errors)}
        assert get_standings(rank_methods(create_truth_sums(), methods)) == {
            "three seeds": "best",
            "one seed": "tied",
        }


def test_score_is_undefined_for_zero_truth():
    ones = np.ones((400, 1, 1))
    entry = rank_methods(TruthSums(0 * ones, ones, None, 4, None), {"only": create_error_sums(np.ones(400))})[
        "only"
    ]
    assert (math.isnan(entry.score), entry.standing) == (True, "untested")


@pytest.mark.parametrize("std", [None, np.array([1.0, 30.0])])
def test_score_with_missing_values_averages_scored_horizons_and_seeds(std, rng):
    count = rng.integers(0, 3, (200, 3, 2))
    count[:, 2] = count[50:60] = 0
    energy = 4.0 * count
    squared_errors = count * rng.lognormal(size=(2, 200, 3, 2))
    truth_sums = TruthSums(energy, count, std, 4, None)
    entry = rank_methods(truth_sums, {"only": ErrorSums(squared_errors, random=True)})["only"]
    expected = compute_ranking_score(squared_errors.sum(1), energy.sum(0), count.sum(0), std)[:, :2].mean()
    assert entry.score == pytest.approx(expected, rel=1e-12)
    assert 0.6 * expected < entry.low < expected < entry.high < 1.6 * expected


def test_confidence_interval_has_zero_width_if_error_is_proportional_to_energy(rng):
    energy = rng.lognormal(size=(400, 2, 2))
    truth_sums = TruthSums(energy, np.ones_like(energy), None, 4, None)
    entry = rank_methods(truth_sums, {"only": ErrorSums(0.01 * energy[None], random=False)})["only"]
    assert (entry.low, entry.high) == pytest.approx((0.1, 0.1), rel=1e-5)
