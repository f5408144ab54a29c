"""The summary over tasks, a card's parameters, and the figure of error against a parameter."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bench
from bench.report.figures.parameters import _iterate_parameter_scores
from bench.report.files import _render_overview_figures
from bench.scoring.cross_task_summary import summarise_tasks
from bench.scoring.samples import compute_bin_size, find_bin_parameters
from bench.support.errors import InputError


def test_summary_matches_scipy():
    scores = pd.DataFrame([[1, 2, 3, 9, 1], [2, 4, 5, 8, 3]], ["first", "second"], dtype=float)
    summary = summarise_tasks(scores, scores.loc["second"]).loc["first"]
    win_interval = stats.binomtest(4, 5).proportion_ci()
    ratios = scores.loc["first"] / scores.loc["second"]
    log_interval = stats.ttest_1samp(np.log(ratios), 0).confidence_interval()
    assert [summary["rank"], summary.win_rate] == pytest.approx([1.2, 0.8])
    assert [summary.win_rate_low, summary.win_rate_high] == pytest.approx(win_interval)
    assert [summary.rank_high, summary.rank_low] == pytest.approx(2 - np.array(win_interval))
    assert summary.skill == pytest.approx(1 - stats.gmean(ratios))
    assert [summary.skill_high, summary.skill_low] == pytest.approx(1 - np.exp(log_interval))


def test_summary_shares_ties_and_gives_no_skill_for_zero_scores():
    scores = pd.DataFrame([[0, 1], [0, 1], [2, 2]], ["a", "b", "c"], dtype=float)
    summary = summarise_tasks(scores, scores.loc["c"])
    assert summary["rank"].tolist() == [1.5, 1.5, 3] and summary.win_rate.tolist() == [0.75, 0.75, 0]
    assert summary.win_rate_low["c"] == 0 and summary.win_rate_high["c"] > 0.8
    assert summary.skill.isna().tolist() == [True, True, False]


def test_bin_parameters_exclude_mixed_bins_and_varying_inputs():
    bin_size = compute_bin_size(5000)
    inputs = np.ones((5000, 3, 2))
    inputs[bin_size + 1 :, :, 0] = 2
    inputs[-1, -1, 1] = 5
    parameters = find_bin_parameters(inputs)
    np.testing.assert_equal(parameters[:3, 0], [1, np.nan, 2])
    assert np.isnan(parameters[:, 1]).all()


def write_card(directory, name, speeds, parameters=None):
    """Save a wave for each of `speeds`, and return the path of a card that gives each file its speed."""
    t, x = np.ogrid[:60, :8]
    for speed in speeds:
        np.save(
            directory / f"{name}{speed}.npy",
            (10 + speed) * np.sin(np.pi * x / 4 - 0.1 * speed * t)[..., None],
        )
    parameters = parameters or "\n".join(f'"{name}{speed}.npy" = {{ speed = {speed} }}' for speed in speeds)
    path = directory / f"{name}.toml"
    path.write_text(f'source = "{name}*.npy"\naxes = "txc"\nk = 2\np = 1\n[parameters]\n{parameters}\n')
    return path


def test_card_parameters_give_the_error_against_the_parameter(tmp_path):
    tests = [write_card(tmp_path, "slow", [2, 4]), write_card(tmp_path, "fast", [6])]
    results = bench.run(write_card(tmp_path, "train", [1, 3, 5]), "mean", test=tests)
    tasks = results.by_task.values()
    rows = pd.DataFrame([row for task in tasks for row in _iterate_parameter_scores(task)])
    rows = rows[rows.label == "persistence"]
    assert rows.value.tolist() == [2, 4, 6]
    assert rows.score.tolist() == pytest.approx(2 * np.sin(0.05 * rows.value), rel=0.02)

    (figure,) = _render_overview_figures(results, list(tasks))
    assert figure.name == "parameter-1-speed" and figure.caption.endswith("after training on train.")
    assert rows.fit.nunique() == 1

    results.write(tmp_path / "out", figures=False)
    summary = pd.read_csv(tmp_path / "out/tables/summary.csv", index_col=0)
    assert summary["Mean rank"].to_dict() == {"persistence": 1, "mean": 2}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ('"run1.npy" = { speed = 1 }', "run2.npy: exactly one .* but 0 do"),
        ('"run*.npy" = { speed = 1 }\n"run2.npy" = { speed = 2 }', "run2.npy: exactly one .* but 2 do"),
        ('"run*.npy" = { speed = nan }', "finite"),
        ('"run1.npy" = { speed = 1 }\n"run2.npy" = { other = 2 }', "speed|other"),
    ],
)
def test_card_parameters_are_refused_if_ambiguous_or_incomplete(tmp_path, parameters, message):
    with pytest.raises(InputError, match=message):
        bench.run(write_card(tmp_path, "run", [1, 2], parameters), "mean")
