from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import create_waves, get_metrics_row

import bench
from bench.data.config import resolve_config
from forecasters.baselines.naive import Mean

COMMON_OPTIONS = "--dataset flow.npy --no-figures --forecasters"


@pytest.fixture(autouse=True)
def flow_file(private_directories):
    np.save("flow.npy", create_waves(200, noise=0.05))


def read_tables(name_fragment):
    return [pd.read_csv(path) for path in sorted(Path("all/tables").glob(f"*{name_fragment}*.csv"))]


@pytest.mark.parametrize("order", ["sweep plain", "plain sweep"])
def test_merge_of_a_sweep_and_a_run_keeps_both_tables(order, cli):
    cli(f"sweep {COMMON_OPTIONS} pod --vary k=5,10 --out sweep")
    cli(f"run {COMMON_OPTIONS} dmd --out plain")
    assert cli("report", order, "--out all", "--no-figures" if order == "plain sweep" else "")[0] == 0
    (sweep,) = read_tables("sweep")
    (ranking,) = read_tables("ranking")
    assert set(ranking.Forecaster) == {"pod", "dmd", "persistence"}
    assert sweep[["5", "10"]].notna().all(axis=None)


def test_merge_of_two_sweeps_of_one_setting_keeps_a_row_for_each(cli):
    for delays in (1, 6):
        cli(f"sweep {COMMON_OPTIONS} pod --vary pod.rank=2,4 --set pod.delays={delays} --out d{delays}")
    cli("report d1 d6 --no-figures --out all")
    mse = read_tables("sweep")[0].query("Metric == 'MSE'").set_index("Forecaster")
    for delays in (1, 6):
        single_run = bench.run("flow.npy", "pod", settings={"pod.rank": 4, "pod.delays": delays})
        assert mse["4"][f"pod(delays={delays})"] == pytest.approx(
            get_metrics_row(single_run, "pod", "minmax").mse
        )


def test_merge_keeps_all_rollouts_and_groups_them_by_config(cli):
    options_by_directory = {
        "none": "pod,dmd",
        "short": "pod --rollout 8",
        "long": "dmd --rollout 16",
        "high-threshold": "dmd --rollout 16 --threshold 9",
    }
    for directory, options in options_by_directory.items():
        cli(f"run {COMMON_OPTIONS} {options} --out {directory}")
    assert cli("report", *options_by_directory, "--out all")[0] == 0
    actual = [table.set_index("Forecaster")["Valid steps"].to_dict() for table in read_tables("rollout")]
    expected = [{"pod": 8, "persistence": 0}, {"dmd": 16, "persistence": 0}, {"dmd": 16, "persistence": 16}]
    assert sorted(actual, key=str) == sorted(expected, key=str)
    assert bench.read_results("all").runs.valid_steps.tolist() == [8, 16, 0] and cli("verify all")[0] == 0


def test_two_cards_on_one_file_are_distinct_tasks(cli):
    for name, variables in {"a": "u,v", "b": "T,p", "c": "u,v"}.items():
        cli(f"data info flow.npy --name {name} --variables {variables} --save-card {name}.toml")
    assert cli("run --dataset a.toml,b.toml,c.toml --forecasters mean --no-figures --out all")[0] == 0
    ranking = bench.read_results("all").ranking.query("label == 'mean'").set_index("dataset")
    assert ranking.task.is_unique and ranking.score["a"] == ranking.score["c"] != ranking.score["b"]
    assert ranking.score["b"] == bench.run("b.toml", "mean").runs.score[0] and cli("verify all")[0] == 0


@pytest.mark.parametrize("vary", ["pod.rank=2,6", "k=2,6"])
def test_sweep_ranking_marks_no_winner(vary, cli):
    output = cli(f"sweep {COMMON_OPTIONS} pod --vary {vary} --out all")[1]
    assert set(pd.read_csv("all/ranking.csv").standing) == {"untested"} and "lowest error" not in output
    assert "**" not in Path("all/report.md").read_text("utf-8")


def test_merged_ranking_excludes_sweep_variants_from_the_best(cli):
    cli(f"sweep {COMMON_OPTIONS} pod --vary pod.rank=2,6 --out sweep")
    cli(f"run {COMMON_OPTIONS} mean --out plain")
    cli("report sweep plain --no-figures --out all")
    ranking = pd.read_csv("all/ranking.csv", index_col="label")
    assert ranking.standing["mean"] == "best" and ranking.score["pod(rank=6)"] < ranking.score["mean"]
    assert "mean has the lowest error" in Path("all/report.md").read_text("utf-8")


def test_sweep_summary_lists_failed_steps():
    class RequiresThreeSnapshots(Mean):
        def fit(self, train, validation):
            super().fit(train, validation)
            assert train.k >= 3, "too short"

    results = bench.sweep("k", [1, 3], "flow.npy", [RequiresThreeSnapshots(), "linear"])
    summary = " ".join(repr(results).split())
    assert "RequiresThreeSnapshots at 1: failed: AssertionError: too short" in summary
    assert "linear at 1: not-applicable" in summary


def test_card_keeps_its_windows_when_options_repeat_its_values():
    jet = resolve_config("jet")
    assert jet.override_options(every="1", skip="0", strides="2,1,1") == jet
    assert jet.override_options(every="2").windows is None
