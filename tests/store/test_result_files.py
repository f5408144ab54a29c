"""Stored results either load completely, or are rejected with the name of the invalid file."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import METRICS, create_waves

import bench
from forecasters.registry import FORECASTERS

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format_1"
RESULT_FILES = ["metrics.csv", "runs.csv", "provenance.json", "details.npz"]


@pytest.fixture
def format_1_files(tmp_path, monkeypatch):
    """The files that version 0.2.0 wrote, extracted into the home directory."""
    zipfile.ZipFile(FORMAT_1_DIRECTORY / "written-by-0.2.0.zip").extractall()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))


@pytest.mark.parametrize("directory", ["results", "sweep"])
def test_format_1_rebuild_keeps_every_value_and_file(directory, format_1_files, cli):
    expected_tables = {name: pd.read_csv(f"{directory}/{name}") for name in RESULT_FILES[:2]}
    table_names = {path.name for path in Path(directory).glob("tables/*")}
    model_names = {path.name for path in Path(directory).glob("models/*")}
    assert cli("report", directory)[0] == 0
    for name, table in expected_tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(f"{directory}/{name}")[table.columns], table)
    assert table_names | model_names <= {path.name for path in Path(directory).glob("[tm]*/*")}


def test_format_1_rollout_keeps_its_valid_steps_and_error_definition(format_1_files):
    expected = pd.read_csv("results/tables/flow-rollout.csv")
    bench.read_results("results").write("rebuilt", figures=False)
    pd.testing.assert_frame_equal(pd.read_csv("rebuilt/tables/flow-rollout.csv"), expected)
    assert "physical-scale RRMSE by lead time" in Path("rebuilt/tables/flow-rollout.md").read_text()


def test_verify_format_1_refits_results_and_skips_rendered_tables(format_1_files, cli):
    assert cli("verify sweep")[0] == 0
    report_path = Path("results/report.md")
    report = report_path.read_text("utf-8")
    report_path.write_text(
        report.replace("dmd", "\0").replace("linear", "dmd").replace("\0", "linear"), "utf-8"
    )
    status, output, _ = cli("verify results --forecasters pod,mean")
    assert status == 0 and "NOT COMPARED the rendered tables, which an unknown version wrote" in output


def test_format_1_card_gives_the_same_task_and_metrics_and_overwrites_its_directory(format_1_files):
    expected = bench.read_results("results").metrics.query("forecaster == 'pod'")
    actual = bench.run("flow.toml", "pod", out="results", figures=False).metrics.query("forecaster == 'pod'")
    assert set(actual.task) == set(expected.task) and not Path("results/models").exists()
    np.testing.assert_allclose(actual[METRICS], expected[METRICS], rtol=1e-3)


def test_format_1_saved_forecasters_give_the_stored_forecasts(format_1_files, cli):
    expected = np.load("forecasts.npz")
    paths = {bench.load(path).name: path for path in Path("results/models").iterdir()}
    assert len(paths) == 11 and set(paths) <= set(FORECASTERS)
    for name, path in paths.items():
        assert cli("forecast", path, "flow.toml --out next.npy")[0] == 0
        np.testing.assert_allclose(np.load("next.npy"), expected[name][0], atol=1e-4)


@pytest.mark.parametrize("name", RESULT_FILES)
def test_report_rejects_a_result_file_from_another_run(name, cli):
    for directory, rank in (("out", 1), ("other", 2)):
        bench.run(
            create_waves(noise=0.05),
            {"mine": "pod"},
            settings={"mine.rank": rank},
            out=directory,
            figures=False,
        )
    shutil.copy(f"other/{name}", "out")
    status, _, stderr = cli("report out")
    assert status == 2 and re.search(r"\.csv|\.json", stderr)


@pytest.mark.parametrize("name", RESULT_FILES[:2])
def test_report_rejects_format_1_scores_that_contradict_the_sums(name, format_1_files, cli):
    table = pd.read_csv(f"results/{name}")
    column = "mse" if "metrics" in name else "score"
    table.assign(**{column: table[column] * 1.01}).to_csv(f"results/{name}", index=False)
    status, _, stderr = cli("report results")
    assert status == 2 and name in stderr


def iterate_corrupt_copies(content, generator):
    yield from (b"", content[: len(content) // 2], b"[]", b"\xff\xfe\x00")
    for index in generator.integers(len(content), size=6):
        yield content[:index] + b"?" + content[index + 1 :]


@pytest.mark.parametrize("name", RESULT_FILES)
@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_report_names_a_corrupt_result_file_without_a_traceback(name, is_rebuilt, format_1_files, cli):
    if is_rebuilt:
        cli("report sweep --no-figures")
    path = Path("sweep", name)
    statuses = []
    for content in iterate_corrupt_copies(path.read_bytes(), np.random.default_rng(0)):
        path.write_bytes(content)
        status, _, stderr = cli("report sweep --no-figures --out arank")
        assert status == 0 or name in stderr, stderr
        statuses.append(status)
    assert set(statuses[:4]) == {2}
    assert set(statuses) == {2} or not is_rebuilt or name == "details.npz"


@pytest.mark.parametrize(
    "edit", [{"k": "ten"}, {"bin": 0}, {"variables": ["u"]}, {"p": 9}, {"card": None}, {"std": []}]
)
def test_report_and_verify_reject_an_edited_task(edit, format_1_files, cli):
    path = Path("results/provenance.json")
    provenance = json.loads(path.read_text())
    next(iter(provenance["tasks"].values())).update(edit)
    path.write_text(json.dumps(provenance))
    for command in ("report", "verify"):
        status, _, stderr = cli(command, "results")
        assert status == 2 and "provenance.json" in stderr


@pytest.mark.parametrize(
    "edit",
    [
        "operator",
        "valid",
        {"k": "ten"},
        {"p": 5},
        {"settings": {"rnak": 1}},
        {"format": 9},
        {"summary": {"x": 1}},
    ],
)
def test_forecast_names_a_corrupt_saved_forecaster(edit, format_1_files, cli):
    arrays = dict(np.load("results/models/flow-pod-seed0.npz"))
    if isinstance(edit, str):
        arrays = {name: array for name, array in arrays.items() if edit not in name}
    else:
        header = json.loads(arrays["header"].tobytes()) | edit
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez("broken.npz", **arrays)
    status, _, stderr = cli("forecast broken.npz flow.toml --out next.npy")
    assert status == 2 and "broken.npz" in stderr


def test_first_release_saved_forecasters_give_the_stored_forecasts():
    stored_arrays = np.load(FORMAT_1_DIRECTORY / "forecasts.npz")
    for name in set(stored_arrays) - {"past"}:
        np.testing.assert_allclose(
            bench.load(FORMAT_1_DIRECTORY / f"{name}.npz").predict(stored_arrays["past"]),
            stored_arrays[name],
            atol=1e-4,
        )
    assert len(stored_arrays) == 12


def read_ranking_scores(path):
    """Return the score of each forecaster in the Markdown ranking table at `path`."""
    rows = re.findall(r"^\| (\w+) +\|[ *]+(\d[\d.]+)", path.read_text("utf-8"), re.MULTILINE)
    return {name: float(score) for name, score in rows}


def test_first_release_results_and_card_give_the_same_table_and_scores():
    expected = bench.read_results(FORMAT_1_DIRECTORY / "results")
    expected.write("rebuilt", figures=False)
    actual_scores = read_ranking_scores(Path("rebuilt/tables/flow-ranking.md"))
    expected_scores = read_ranking_scores(FORMAT_1_DIRECTORY / "results/flow-ranking.md")
    assert len(expected_scores) == 2 and actual_scores == pytest.approx(expected_scores, rel=5e-3)
    np.save("flow.npy", create_waves(60, 4, 5, noise=0.05))
    actual = bench.run(shutil.copy(FORMAT_1_DIRECTORY / "card.toml", "."), "pod")
    assert actual.runs.windows.equals(expected.runs.windows)
    np.testing.assert_allclose(actual.runs.score, expected.runs.score, rtol=1e-4)
