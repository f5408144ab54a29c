"""Tests of ensemble scores against `scoringrules`, and of the guards on `Forecaster.sample`."""

import numpy as np
import pytest
import scoringrules
from synthetic import create_test_task, create_waves

import bench
from bench.scoring.ensembles import EnsembleScorer, EnsembleSums
from forecasters import Forecaster

NOISE = np.random.default_rng(0).normal(size=(1000, 4, 5, 1))


class Gaussian(Forecaster):
    """Forecasts white noise of standard deviation `spread`."""

    def __init__(self, spread=1.0):
        self.spread = spread

    def fit(self, train, validation):
        self.state["forecast"] = np.zeros((train.p, *train.layout.shape))

    def predict(self, past):
        return np.repeat(self.state["forecast"][None], len(past), 0)

    def sample(self, past, member_count, rng):
        return self.spread * rng.normal(size=(len(past), member_count, *self.state["forecast"].shape))


def get_mean_scores(results):
    return results.scores.pivot_table("value", "label", "metric")


@pytest.mark.parametrize("member_count", [2, 7, 16])
def test_ensemble_sums_match_scoringrules(member_count):
    task = create_test_task(create_waves(60, 30, 40).astype(float), vector=True)
    rng = np.random.default_rng(member_count)
    truth = task.test.future[0].copy()
    members = truth + rng.normal(0.3, 0.5, (member_count, *truth.shape))
    truth[:, 3, 4] = np.nan
    scorer = EnsembleScorer(task, member_count)
    sums = EnsembleSums(*scorer.add_window(members, truth))
    is_scored = ~np.isnan(truth[0])
    truth, members = truth[:, is_scored], members[:, :, is_scored]
    crps = scoringrules.crps_ensemble(truth, members, m_axis=0, estimator="fair")
    np.testing.assert_allclose(sums.crps / sums.weight, crps.mean(1), 1e-9)
    energy_score = scoringrules.es_ensemble(truth, members.swapaxes(0, 1), estimator="fair")
    np.testing.assert_allclose(sums.energy_score, energy_score, 1e-9)
    np.testing.assert_allclose(sums.variance, members.var(0, ddof=1).sum(1) * (1 + 1 / member_count), 1e-9)
    np.testing.assert_allclose(sums.squared_error, np.square(members.mean(0) - truth).sum(1), 1e-9)
    np.testing.assert_array_equal(
        scorer.rank_histogram, np.bincount((members < truth).sum(0).ravel(), minlength=member_count + 1)
    )


def test_calibrated_ensembles_reach_the_analytic_crps_and_beat_a_narrow_one():
    forecasters = {"calibrated": Gaussian(), "narrow": Gaussian(0.3), "mean": "mean"}
    results = bench.run(NOISE, forecasters, rank_by="crps", members=8, seeds=2)
    scores = get_mean_scores(results)
    for label in "calibrated", "mean":  # the second adds error fields
        assert scores.crps[label] == pytest.approx(1 / np.sqrt(np.pi), rel=0.04)
        assert scores.spread_skill[label] == pytest.approx(1, abs=0.06)
    assert scores.spread_skill["narrow"] == pytest.approx(0.32, abs=0.02)
    assert results.ranking.set_index("label").standing["narrow"] == "behind"
    assert "Within members" in repr(results)
    assert (
        results.scores.query("label == 'calibrated' and metric == 'crps' and horizon == 1").value.nunique()
        == 2
    )


def test_sample_that_ignores_its_generator_fails():
    class Unseeded(Gaussian):
        def sample(self, past, member_count, rng):
            return super().sample(past, member_count, np.random.default_rng())

    run = bench.run(NOISE[:120], Unseeded).runs.iloc[0]
    assert run.status == "failed" and "draw only from `rng`" in run.reason


def test_sample_of_the_wrong_shape_fails():
    class Transposed(Gaussian):
        def sample(self, past, member_count, rng):
            return super().sample(past, member_count, rng).swapaxes(0, 1)

    assert "from `sample`, the forecast has shape" in bench.run(NOISE[:120], Transposed).runs.reason[0]


def test_sample_is_never_called_after_its_targets_were_shown():
    shown_times, leaks = set(), []

    class Spy(Gaussian):
        def predict(self, past):
            shown_times.update(past[:, :, 0, 0, 0].ravel().tolist())
            return super().predict(past)

        def sample(self, past, member_count, rng):
            if member_count == 16:  # not the final check that members repeat
                leaks.append(past[0, -1, 0, 0, 0] + 1 in shown_times)
            self.predict(past)
            return super().sample(past, member_count, rng)

    bench.run(np.arange(120.0)[:, None, None, None] + np.zeros((4, 5, 1)), Spy, outliers="keep")
    assert len(leaks) > 10 and not any(leaks)


def test_tuning_by_crps_selects_the_calibrated_spread():
    run = bench.run(
        NOISE[:300], Gaussian, tune={"Gaussian.spread": [0.2, 1.0, 3.0]}, rank_by="crps"
    ).runs.iloc[0]
    assert '"spread": 1.0' in run.settings
