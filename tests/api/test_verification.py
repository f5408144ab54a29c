import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from synthetic import create_waves

import bench
from bench.store import result_files

RUN_COMMAND = "run --dataset flow.npy --forecasters pod --rollout 8 --no-figures --out out"


@pytest.fixture(autouse=True)
def flow_file(private_directories):
    np.save("flow.npy", create_waves(noise=0.05))


@pytest.mark.parametrize(
    "name",
    [
        "report.md",
        "report.html",
        "report.tex",
        "ranking.csv",
        "tables/flow-ranking.tex",
        "tables/flow-minmax.csv",
    ],
)
def test_verify_detects_swapped_labels_in_any_rendered_file(name, cli):
    cli(RUN_COMMAND)
    path = Path("out", name)
    swaps = {"pod": "persistence", "persistence": "pod"}
    path.write_text(
        re.sub("pod|persistence", lambda match: swaps[match[0]], path.read_text("utf-8")), "utf-8"
    )
    status, output, _ = cli("verify out")
    assert status == 1 and f"DIFFERS {name}" in output


def test_verify_detects_deleted_tables(cli):
    cli(RUN_COMMAND)
    shutil.rmtree("out/tables")
    status, output, _ = cli("verify out")
    assert status == 1 and "tables/flow-ranking.md is missing" in output


def test_verify_skips_tables_of_another_version_until_report_rebuilds_them(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(result_files, "get_library_versions", lambda: {"flowcast-bench": "0.0.1"})
        cli(RUN_COMMAND)
    shutil.rmtree("out/tables")
    status, output, _ = cli("verify out")
    (notice,) = [line for line in output.splitlines() if line.startswith("NOT COMPARED")]
    assert status == 0 and "version 0.0.1" in notice and "`python -m bench report out` rebuilds" in notice
    assert output.endswith("the rendered tables were not compared.\n") and "Everything" not in output

    assert cli("report out --no-figures")[0] == 0
    status, output, _ = cli("verify out")
    assert (
        status == 0 and "NOT COMPARED" not in output and output.endswith("Everything checked reproduces.\n")
    )


@pytest.mark.parametrize("moved_path", ["project", "project/out"])
def test_verify_finds_relocated_data_and_plugin_files(moved_path, cli, monkeypatch):
    Path("project").mkdir()
    shutil.move("flow.npy", "project")
    Path("project/mine.py").write_text("from forecasters.baselines.naive import Mean\nclass Mine(Mean): pass")
    cli("run --dataset project/flow.npy --forecasters project/mine.py:Mine --no-figures --out project/out")
    Path("new/parent").mkdir(parents=True)
    shutil.move(moved_path, "new/parent")
    assert cli("verify", next(Path("new").rglob("out")))[0] == 0


@pytest.mark.parametrize(
    ("device", "factor", "expected"), [("cpu", 1.0001, False), ("cuda", 1.0001, True), ("cuda", 1.1, False)]
)
def test_verify_tolerance_is_tight_on_the_same_cpu_and_wider_on_a_gpu(device, factor, expected):
    results = bench.run("flow.npy", "pod")
    metrics = results.metrics.assign(mae=results.metrics.mae * factor)
    replace(results, metrics=metrics, runs=results.runs.assign(device=device)).write("out", figures=False)
    assert bench.verify("out") == expected


@pytest.mark.parametrize(("factor", "expected"), [(1.1, True), (1.5, False)])
def test_verify_allows_20_percent_for_a_network_from_a_gpu(factor, expected):
    results = bench.run("flow.npy", "cnn", settings={"cnn.steps": 8})
    metrics = results.metrics.assign(mae=results.metrics.mae * factor)
    replace(results, metrics=metrics, runs=results.runs.assign(device="cuda")).write("out", figures=False)
    assert bench.verify("out", ["cnn"]) == expected
