"""Paired comparisons with each competitor, reports of selected methods, and long runs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from synthetic import create_waves, get_only_task

import bench
from bench.report.figures.fields import select_featured_labels
from forecasters import Forecaster


@dataclass
class ScaledFluctuation(Forecaster):
    gain: float = 1

    def fit(self, train, validation):
        self.mean = train.snapshots.mean(0)
        self.p = train.p

    def predict(self, past):
        return np.repeat(self.mean + self.gain * (past[:, -1:] - self.mean), self.p, 1)


def test_against_pairs_a_method_with_every_competitor():
    results = bench.run(create_waves(1500, noise=0.1), "Ours=mean,pod,linear,duplicate=mean")
    pairs = results.against("Ours").set_index("rival")
    score = results.runs.set_index("label").score
    assert pairs.verdict.to_dict() == {
        "pod": "worse",
        "duplicate": "tied",
        "persistence": "better",
        "linear": "better",
    }
    np.testing.assert_allclose(pairs.difference, score["Ours"] - score[pairs.index], atol=1e-9)
    assert ((pairs.low <= pairs.difference) & (pairs.difference <= pairs.high)).all()


def test_figures_include_the_users_method_even_if_ranked_last():
    methods = {name: name for name in ("pod", "dmd", "analog", "mean")} | {"Ours": ScaledFluctuation(3)}
    results = bench.run(create_waves(), methods)
    assert results.ranking.label.iloc[-1] == "Ours" and "Ours" in select_featured_labels(
        get_only_task(results)
    )
    assert "Ours − pod" in repr(results)


def test_partial_report_names_omitted_methods_and_never_overwrites_the_full_report(cli):
    np.save("w.npy", create_waves())
    assert cli("run --dataset w.npy --forecasters pod,dmd,mean --no-figures --out all")[0] == 0
    status, _, stderr = cli("report all --show pod,mean")
    assert status == 2 and "would be lost" in stderr
    assert cli("report all --show pod,mean --against mean --no-figures --out partial")[0] == 0
    assert set(bench.read_results("partial").ranking.label) == {"pod", "mean", "persistence"}
    assert bench.verify("partial")
    report_text = Path("partial/report.md").read_text()
    assert "left out of this report and its ranking: dmd" in report_text and "mean − pod" in report_text


def test_long_run_metrics_distinguish_accurate_decaying_and_diverging_rollouts():
    methods = {"dmd": "dmd", "decaying": ScaledFluctuation(0.5), "diverging": ScaledFluctuation(1.3)}
    runs = bench.run(create_waves(1500), methods, long_run=400, out="out").runs.set_index("forecaster")
    assert runs.blown_up.to_dict() == {"dmd": 0, "decaying": 0, "diverging": 1, "persistence": 0}
    errors = runs[["long_mean_error", "long_space_error", "long_time_error"]]
    assert (errors.loc["dmd"] < 0.05).all() and runs.long_variance["dmd"] == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(errors.loc["decaying"], [0, 1, 1], atol=0.05)
    assert runs.long_variance["decaying"] < 1e-6
    assert runs.long_peak["dmd"] == pytest.approx(1, abs=0.05) and runs.long_peak["decaying"] < 0.1
    assert Path("out/figures/data-long-run.png").exists()


def test_long_run_on_constant_dataset_has_no_variance_metric_and_writes_report():
    results = bench.run(np.ones((80, 3, 3, 1)), "pod,dmd", long_run=16, out="out")
    assert (
        not results.has_failures
        and results.runs.long_variance.isna().all()
        and Path("out/report.html").exists()
    )
