from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import create_waves

import bench
from bench.data.builtin import list_builtin_cards
from bench.store import leaderboard
from bench.store.result_files import read_stored_results
from forecasters.baselines.naive import Mean
from forecasters.modal.pod import Pod

REPORTS_DIRECTORY = Path(__file__).parents[2] / "reports"

RUN_COMMAND = "run --dataset flow.npy --leaderboard --no-figures --out out --forecasters"


@pytest.fixture
def published_results(tmp_path, monkeypatch):
    monkeypatch.setattr(leaderboard, "LEADERBOARD_DIRECTORY", tmp_path / "leaderboard")
    np.save("flow.npy", create_waves(1000, noise=0.1))
    results = bench.run("flow.npy", "pod,mean,linear", rollout=8)
    leaderboard.publish_results(results, tmp_path / "leaderboard")
    return results


def test_leaderboard_ranking_matches_a_joint_run_without_refitting(published_results, monkeypatch):
    expected_ranking = bench.run("flow.npy", "ar,pod,mean,linear").ranking
    monkeypatch.setattr(Pod, "fit", None)
    results = bench.run("flow.npy", "ar,mean", leaderboard=True, refit=True, out="out")
    pd.testing.assert_frame_equal(results.ranking, expected_ranking)
    assert results.ranking.gap_low.notna().all()
    assert set(results.runs.label[results.runs.published]) == {"pod", "linear"}
    report = Path("out/report.md").read_text()
    assert "pod (published)" in report and "another machine" in report
    pd.testing.assert_frame_equal(bench.read_results("out").ranking, expected_ranking)


def test_leaderboard_renames_a_published_label_that_the_user_reuses(published_results, cli):
    assert cli(RUN_COMMAND, "pod=mean")[0] == 0
    ranking = bench.read_results("out").ranking
    assert (ranking.label[0], ranking.forecaster[0]) == ("pod-published", "pod")


def test_leaderboard_rejects_an_unpublished_task_before_fitting(published_results, cli, monkeypatch):
    monkeypatch.setattr(Mean, "fit", None)
    status, _, stderr = cli(RUN_COMMAND, "mean -k 5")
    assert status == 2 and "nothing is published" in stderr and not Path("out/runs.csv").exists()


def test_verify_compares_published_rows_with_the_shipped_leaderboard(published_results, tmp_path):
    bench.run("flow.npy", "mean", leaderboard=True, out="out", figures=False)
    assert bench.verify("out") and bench.verify("out", ["pod"])
    arrays = {
        name: array[::-1] if "squared" in name else array for name, array in published_results.arrays.items()
    }
    leaderboard.publish_results(replace(published_results, arrays=arrays), tmp_path / "leaderboard")
    assert not bench.verify("out")


@pytest.mark.parametrize(
    "name", [name for name in list_builtin_cards() if (REPORTS_DIRECTORY / name).is_dir()]
)
def test_leaderboard_has_every_method_of_the_published_report(name):
    (directory,) = leaderboard.LEADERBOARD_DIRECTORY.glob(f"{name}-{'?' * 12}")
    actual, expected = (read_stored_results(path).runs for path in (directory, REPORTS_DIRECTORY / name))
    assert actual.label.tolist() == expected.label.tolist() and actual.score.equals(expected.score)
