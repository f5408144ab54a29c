"""Tests of --metric and --rank-by against direct NumPy and PyTorch computations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from synthetic import create_test_task, create_waves

import bench
from bench.cli.main import main

FLOW = create_waves(noise=0.05).astype(float)
METRIC_FILE = """
def corner(forecast, truth, layout):
    return abs(forecast - truth)[:, :, 0, 0, 0]
"""


def corner(forecast, truth, layout):
    return abs(forecast - truth)[:, :, 0, 0, 0]


def get_values(table, metric, label="persistence"):
    return table[(table.metric == metric) & (table.label == label)].value.to_numpy()


def get_persistence_windows(values=FLOW):
    task = create_test_task(values)
    return np.repeat(task.test.past[:, -1:], 6, 1), task.test.future, task.train.snapshots.mean(0)


def test_builtin_metrics_match_their_definitions():
    forecast, truth, mean_field = get_persistence_windows()
    results = bench.run(FLOW, [], vector=True, metric="vrmse,correlation", rank_by="relative_l2")
    scores = results.scores
    mse, std = torch.tensor((forecast - truth) ** 2).mean((2, 3)), torch.tensor(truth).std((2, 3))
    np.testing.assert_allclose(get_values(scores, "vrmse"), (mse / (std**2 + 1e-7)).sqrt().mean((0, 2)), 1e-9)
    forecast, truth, mean_field = (
        forecast.reshape(*truth.shape[:2], -1),
        truth.reshape(*truth.shape[:2], -1),
        mean_field.ravel(),
    )
    ratios = np.linalg.norm(forecast - truth, axis=-1) / np.linalg.norm(truth, axis=-1)
    np.testing.assert_allclose(get_values(scores, "relative_l2"), ratios.mean(0), 1e-9)
    whole_ratios = np.linalg.norm(forecast - truth, axis=(1, 2)) / np.linalg.norm(truth, axis=(1, 2))
    assert results.ranking.score.item() == pytest.approx(whole_ratios.mean(), 1e-9)
    cosines = torch.cosine_similarity(
        torch.tensor(forecast - mean_field), torch.tensor(truth - mean_field), -1
    )
    np.testing.assert_allclose(get_values(scores, "correlation"), cosines.mean(0), atol=1e-7)


@pytest.mark.parametrize("name", ["mse", "mae", "rrmse", "smape"])
def test_ranking_by_a_paper_metric_gives_the_value_in_metrics_csv(name):
    results = bench.run(FLOW, "linear", vector=True, rank_by=name)
    expected = results.metrics.query(
        "scale == 'physical' and variable == 'all' and horizon == 'mean'"
    ).set_index("label")[name]
    ranking = results.ranking.set_index("label")
    assert set(ranking.metric) == {name}
    np.testing.assert_allclose(ranking.score, expected[ranking.index], 1e-9)


def test_ranking_by_rrmse_reproduces_the_default_intervals():
    flow = create_waves(1200, 3, 4, noise=0.3)
    default, explicit = (
        bench.run(flow, "mean,linear", vector=True, rank_by=name).ranking for name in ("", "rrmse")
    )
    assert default.low.notna().all()
    pd.testing.assert_frame_equal(default, explicit, rtol=1e-4)


def test_negative_user_metric_is_ranked_with_intervals_around_its_score():
    def compute_shifted_error(forecast, truth, layout):
        return corner(forecast, truth, layout) - 100

    flow = create_waves(1200, 3, 4, noise=0.3)
    expected, actual = (
        bench.run(flow, "mean,linear", rank_by=metric).ranking for metric in (corner, compute_shifted_error)
    )
    assert actual.standing.tolist() == expected.standing.tolist() == ["best", "behind", "behind"]
    np.testing.assert_allclose(actual.score, expected.score - 100)
    assert ((actual.low < actual.score) & (actual.score < actual.high)).all()


def test_user_metric_is_given_by_horizon_and_along_rollouts_without_a_refit():
    bench.run(FLOW, "pod")
    results = bench.run(FLOW, "pod", metric=corner, rollout=8)
    forecast, truth, _ = get_persistence_windows()
    assert results.runs.cached.all() and results.scores.horizon.dtype.kind == "i"
    np.testing.assert_allclose(get_values(results.scores, "corner"), corner(forecast, truth, None).mean(0))
    origins = create_test_task(FLOW).test.origins[:-2]
    expected = [abs(FLOW[origins + lead] - FLOW[origins - 1])[:, 0, 0, 0].mean() for lead in range(8)]
    np.testing.assert_allclose(get_values(results.rollouts, "corner"), expected)
    assert len(get_values(results.rollouts, "fluctuation_error")) == 8


def test_user_metric_sees_no_error_in_missing_cells():
    def total(forecast, truth, layout):
        return np.square(forecast - truth).sum((2, 3, 4))

    flow = FLOW.copy()
    flow[:, 2, 3] = flow[-1, 1, 1] = np.nan
    forecast, truth, _ = get_persistence_windows()
    squared_errors = np.square(forecast - truth)
    squared_errors[:, :, 2, 3] = squared_errors[-1, -1, 1, 1] = 0
    np.testing.assert_allclose(
        get_values(bench.run(flow, [], metric=total).scores, "total"), squared_errors.sum((2, 3, 4)).mean(0)
    )


def test_rank_by_selects_the_tuned_setting():
    def compute_negated_error(forecast, truth, layout):
        return -np.square(forecast - truth).mean((2, 3, 4))

    settings = [
        bench.run(FLOW, "pod", tune={"pod.rank": [1, 4]}, rank_by=metric).runs.settings[0]
        for metric in ("", compute_negated_error)
    ]
    assert '"rank": 4' in settings[0] and '"rank": 1' in settings[1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise KeyError('u')", "metric broken raised KeyError"),
        ("return truth.mean()", r"broken returned float64 of shape \(\)"),
        ("return truth[:, :, 0, 0, 0].T", "shape"),
        ("return truth[:, :, 0, 0, 0] * float('nan')", "NaN"),
    ],
)
def test_invalid_user_metric_is_named_before_training(body, message, capsys):
    Path("mine.py").write_text(f"def broken(forecast, truth, layout):\n    {body}\n")
    with pytest.raises(bench.InputError, match=message):
        bench.run(FLOW, "pod", metric="mine.py:broken")
    assert "seed 0" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "vrsme"}, "Did you mean vrmse"),
        ({"rank_by": "correlation"}, "lower is not better"),
        ({"rank_by": "mad"}, "no paired intervals"),
        ({"rank_by": "mse"}, "not one vector"),
        ({"metric": lambda *arguments: 0}, "function's name"),
        ({"members": 4}, "no effect"),
    ],
)
def test_invalid_metric_option_is_refused(options, message):
    with pytest.raises(bench.InputError, match=message):
        bench.run(FLOW, [], **options)


def test_card_metric_is_reported_stored_verified_and_merged():
    Path("study").mkdir()
    np.save("study/flow.npy", FLOW)
    Path("study/mine.py").write_text(METRIC_FILE)
    Path("study/flow.toml").write_text('format = 2\nsource = "flow.npy"\nrank_by = "mine.py:corner"\n')
    argv = "run --dataset study/flow.toml --forecasters mean --metric vrmse --metric crps,correlation --rollout 7"
    assert main([*argv.split(), "--out", "study/out"]) == 0
    stored_scores = pd.read_csv("study/out/scores.csv", dtype={"task": str})
    pd.testing.assert_frame_equal(stored_scores, bench.read_results("study/out").scores, check_dtype=False)
    assert set(pd.read_csv("study/out/ranking.csv").metric) == {"corner"}
    for name in (
        "figures/flow-metric-corner-horizons.pdf",
        "figures/flow-rank-histogram.png",
        "tables/flow-metric-vrmse-rollout-7.tex",
    ):
        assert Path("study/out", name).is_file()
    Path("study").rename("moved")
    assert bench.verify("moved/out")
    Path("moved/mine.py").write_text(METRIC_FILE.replace("abs(", "2 * abs("))
    assert not bench.verify("moved/out")

    bench.run("moved/flow.npy", "linear", out="plain", figures=False)
    assert main(["report", "moved/out", "plain", "--out", "merged", "--no-figures"]) == 0
    merged = bench.read_results("merged")
    assert set(merged.ranking.metric) == {"rmse_std"} and len(merged.ranking) == 3
    assert set(merged.scores.query("metric == 'corner'").label) == {"mean", "persistence"}
    bench.run("moved/flow.toml", [], out="edited", figures=False)
    assert main(["report", "moved/out", "edited", "--out", "conflict", "--no-figures"]) == 2
