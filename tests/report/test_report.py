"""Tests of report files: escaping, number formats, merging, provenance and verification."""

import json
import platform
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import create_waves

import bench
from bench.report.tables.number_format import (
    format_column,
    format_durations,
    format_near_one,
    format_ranking_scores,
)
from bench.report.tables.overview import build_sweep_tables
from bench.store.merge import merge_results
from forecasters.baselines.naive import Mean

MARKUP_DATASET_NAME = "a_b & <b>50%</b>"
FORMULA_LABEL = "=1+1"
SPECIAL_CHARACTER_LABEL = "_$x^$ [|#\\] </script> Ω流"


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_CACHE", str(directory / "cache"))
        forecasters = {FORMULA_LABEL: "linear", SPECIAL_CHARACTER_LABEL: Mean(), "dmd": "dmd", "cnn": "cnn"}
        bench.run(
            create_waves(noise=0.05),
            forecasters,
            settings={"cnn.steps": 16},
            name=MARKUP_DATASET_NAME,
            variables=["u<", "v_%"],
            rollout=8,
            out=directory,
        )
    return directory


def test_names_are_escaped_in_every_output_format(report_directory):
    assert "'=1+1" in pd.read_csv(report_directory / "runs.csv").forecaster.tolist()
    assert "\n'=1+1," in next(report_directory.glob("tables/*-ranking.csv")).read_text()
    assert r"a\_b &amp; &lt;b&gt;50%&lt;/b&gt;" in (report_directory / "report.md").read_text()
    page = (report_directory / "report.html").read_text()
    assert "<b>50%" not in page and page.count("</script>") == page.count("<script")
    latex = next(report_directory.glob("tables/*-ranking.tex")).read_text()
    assert r"a\_b \& \ensuremath{<}b\ensuremath{>}50\%" in latex
    runs = bench.read_results(report_directory).runs
    assert runs.dataset[0] == MARKUP_DATASET_NAME and runs.forecaster[:2].tolist() == [
        FORMULA_LABEL,
        SPECIAL_CHARACTER_LABEL,
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_report_and_bibliography_compile_without_overfull_boxes(report_directory):
    bibliography = r"\nocite{*}\bibliographystyle{plain}\bibliography{references}"
    source = (report_directory / "report.tex").read_text()
    source = source.replace(r"\end{document}", bibliography + r"\end{document}")
    (report_directory / "cited.tex").write_text(source)
    for command in ("pdflatex -halt-on-error cited", "bibtex cited", "pdflatex -halt-on-error cited"):
        process = subprocess.run(
            command.split(),
            cwd=report_directory,
            capture_output=True,
            text=True,
            errors="replace",
            stdin=subprocess.DEVNULL,
        )
        assert process.returncode == 0, process.stdout[-1500:]
    assert "Overfull" not in process.stdout


def test_report_has_every_figure_and_rebuilds_identically_from_stored_results(report_directory, cli):
    figure_names = {path.stem.removeprefix("a-b-b-50-b-") for path in report_directory.glob("figures/*.pdf")}
    assert figure_names == {
        "scores",
        "horizons",
        "time",
        "fields",
        "probe",
        "cost",
        "training",
        "modes",
        "dmd-spectrum",
        "rollout",
    }
    assert cli("report", report_directory, "--out again --no-figures")[0] == 0
    for path in [
        report_directory / "metrics.csv",
        report_directory / "runs.csv",
        *report_directory.glob("tables/*"),
    ]:
        assert path.read_bytes() == ("again" / path.relative_to(report_directory)).read_bytes()


def test_report_overwrite_removes_stale_report_files_and_keeps_user_files():
    bench.run(create_waves(), "mean", name="old", out="out", figures=False)
    Path("out/tables/user.tex").touch()
    results = bench.run(create_waves(), "mean", name="new", out="out", figures=False)
    assert {path.name[:3] for path in Path("out/tables").iterdir()} == {"new", "use"}
    assert "<table" in results._repr_html_()


def test_merge_ranks_together_only_results_on_the_same_windows():
    data = create_waves(noise=0.05)
    results_list = [
        bench.run(data, "pod"),
        bench.run(data, "pod,dmd", settings={"pod.rank": 2}),
        bench.run(data, "mean", k=3),
        bench.run(2 * data, "linear"),
        bench.run(data, {"pod": Mean()}),
    ]
    merged = merge_results(results_list)
    labels = [set(task.table.index) - {"persistence"} for task in merged.by_task.values()]
    assert labels == [{"pod", "pod(rank=2)", "dmd", "pod #2"}, {"mean"}, {"linear"}]
    assert (merged.runs.forecaster == "persistence").sum() == 3


def test_merge_separates_sweeps_with_different_windows_and_tasks_with_different_ranking_metrics():
    sweeps = [bench.sweep("k", [2, 3], create_waves(), "linear", p=p) for p in (1, 2)]
    assert [len(table.rows) for table in build_sweep_tables(merge_results(sweeps))] == [12, 12]
    merged = merge_results([bench.run(create_waves(), "mean", vector=vector) for vector in (True, False)])
    assert [task.info.ranking_metric.name for task in merged.by_task.values()] == ["RRMSE", "RMSE/std"]


def test_provenance_omits_home_directory_and_hostname(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    np.save("flow.npy", create_waves())
    bench.run("flow.npy", "mean", out="out", figures=False)
    text = "".join(path.read_text() for path in Path("out").glob("*.*") if path.suffix != ".npz")
    assert str(tmp_path) not in text and "~/flow.npy" in text and f'"{platform.node()}"' not in text
    provenance = json.loads(Path("out/provenance.json").read_text())
    assert provenance["environments"][0]["libraries"]["numpy"] == np.__version__


def test_verify_accepts_unmodified_report_and_rejects_edited_metrics_or_changed_data(cli):
    np.save("flow.npy", create_waves(noise=0.05))
    cli("run --dataset flow.npy --forecasters pod,cnn --set cnn.steps=16 --no-figures --out out")
    assert cli("verify out")[0] == 0
    shutil.copytree("out", "edited")
    metrics = pd.read_csv("out/metrics.csv")
    metrics.loc[8, "mad"] *= 1.001
    metrics.to_csv("edited/metrics.csv", index=False)
    status, output, _ = cli("verify edited")
    assert status == 1 and "physical c0 2 mad" in output
    np.save("flow.npy", create_waves(noise=0.051))
    status, output, _ = cli("verify out --forecasters pod")
    assert status == 1 and "OTHER DATA" in output and "recorded 0." in output


@pytest.mark.parametrize(
    ("file_name", "pattern", "replacement", "expected_status"),
    [
        ("tables/flow-ranking.tex", r"\$0\.", "$1.", 1),
        ("report.md", r"\*\*1\.", "**2.", 1),
        ("report.html", r">0\.", ">1.", 1),
        ("report.tex", r"(lowest error, \D+)", r"\g<1>1", 1),
        ("runs.csv", r"(,linear,\d\.\d+),-", r"\1,", 1),
        ("tables/flow-ranking.tex", "Ranking on", "Scores for", 0),
    ],
)
def test_verify_detects_edited_numbers_in_any_file_and_ignores_edited_captions(
    file_name, pattern, replacement, expected_status, cli
):
    np.save("flow.npy", create_waves(noise=0.05))
    cli("run --dataset flow.npy --forecasters linear --rollout 8 --no-figures --out out")
    text, replacement_count = re.subn(pattern, replacement, Path("out", file_name).read_text(), count=1)
    Path("out", file_name).write_text(text)
    assert replacement_count == 1 and cli("verify out")[0] == expected_status


def get_texts(cells):
    return [cell.text for cell in cells]


def test_number_format_is_uniform_per_column_and_never_shows_a_zero_duration():
    assert get_texts(format_column([0.01234, 12.3456, np.nan, 0])) == ["0.0123", "12.3456", "", "0.0000"]
    assert get_texts(format_column([2.5e-5, 0.7])) == ["2.50e-5", "7.00e-1"]
    assert get_texts(format_near_one([0.999871, -0.5])) == ["0.99987", "-0.50000"]
    assert get_texts(format_durations([0.0004, 3])) == ["<0.01", "3.00"]


def test_ranking_scores_mark_equal_values_alike_and_add_digits_to_separate_standings():
    scores = [0.16381, 0.16381, 0.16384, 0.3]
    standings = ["best", "tied", "behind", "behind"]
    cells = format_ranking_scores(
        pd.DataFrame({"score": scores, "gap": np.subtract(scores, 0.16381), "standing": standings})
    )
    assert get_texts(cells) == ["0.16381", "0.16381", "0.16384", "0.30000"] and cells[0] == cells[1]
    assert [cell.is_best for cell in cells] == [True, True, False, False]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_tables_fit_a_two_column_page_and_ranking_fits_one_column():
    bench.run(create_waves(1500, noise=0.2), "pod,mean,ar", rollout=8, out="out", figures=False)
    assert "table*" not in Path("out/tables/data-ranking.tex").read_text()
    inputs = "".join(rf"\input{{{path.as_posix()}}}\clearpage" for path in Path("out/tables").glob("*.tex"))
    Path("paper.tex").write_text(
        rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0 and "Overfull" not in process.stdout, process.stdout[-1500:]


def test_paper_scores_appear_only_in_the_min_max_table_caption():
    results = bench.run(create_waves(), "mean", name="jet", vector=True)
    tasks = {
        key: replace(info, config=replace(info.config, flow={"solver": "jet"}))
        for key, info in results.tasks.items()
    }
    replace(results, tasks=tasks).write("out", figures=False)
    captions = {path.name: path.read_text().split("|")[0] for path in Path("out/tables").glob("*.md")}
    assert [name for name, caption in captions.items() if "0.026" in caption] == ["jet-minmax.md"]
    assert Path("out/report.md").read_text().count("RRMSE 0.026") == 1
