"""Tests that the manual's examples run, and that its tables and API reference are current."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from scipy.io import savemat
from synthetic import create_waves, get_only_task, read_test_dataset

from bench import read_results
from bench.cli.main import main
from bench.report.tables.overview import build_leaderboard_table
from forecasters.registry import FORECASTERS

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["your-own-data.md", "your-own-forecaster.md", "studies.md", "metrics.md"])
def test_manual_examples_run(page):
    run_examples(page)


def test_tutorial_runs_and_its_paper_compiles(cavity):
    run_examples("tutorial.md")
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    Path("paper.tex").write_text(extract_examples("tutorial.md", "latex")[0][1])
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0 and "Overfull" not in process.stdout, process.stdout[-1500:]


def test_example_card_reads_its_file():
    Path("wake.toml").write_text(extract_examples("your-own-data.md", "toml")[0][1])
    savemat("wake.mat", {"velocity": create_waves(600, 16, 40).transpose(3, 1, 2, 0)})
    assert read_test_dataset("wake.toml").values.shape == (250, 8, 16, 2)
    assert main(["run", "--dataset", "wake.toml", "--forecasters", "mean", "--no-figures"]) == 0


def test_flow_card_example_simulates():
    Path("flow.toml").write_text(extract_examples("flows.md", "toml")[0][1])
    assert read_test_dataset("flow.toml").values.shape == (200, 32, 32, 2)


def test_api_reference_matches_docstrings():
    assert runpy.run_path(str(ROOT / "docs/scripts/reference.py"))["render_page"]() == (
        ROOT / "docs/api.md"
    ).read_text("utf-8")


def extract_examples(page, languages):
    return re.findall(rf"```({languages})\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def run_examples(page):
    blocks = extract_examples(page, "python|sh")
    assert {language for language, _ in blocks} == {"python", "sh"}
    for language, code in blocks:
        if language == "sh":
            for line in code.splitlines():
                assert main(shlex.split(line.removeprefix("python -m bench"), comments=True)) == 0, line
        elif name := re.match(r"# (\w+\.py)\n", code):
            assert len([line for line in code.splitlines() if line]) <= 25
            Path(name[1]).write_text(code)
        else:
            exec(code, {})


def test_readme_leaderboard_matches_published_reports():
    table = (ROOT / "README.md").read_text().split("<!-- leaderboard -->")[1].strip()
    flows = table.splitlines()[0].replace("|", " ").split()[1:]
    assert len(flows) == 5
    board = build_leaderboard_table([get_only_task(read_results(ROOT / "reports" / flow)) for flow in flows])
    assert table == replace(board, rows=[row for row in board.rows if row[0] in FORECASTERS]).to_markdown()
    assert table == (ROOT / "reports/leaderboard.md").read_text().strip()


def test_wheel_runs_outside_the_checkout_and_installs_no_top_level_datasets(tmp_path):
    shutil.copytree(ROOT, "clone", ignore=shutil.ignore_patterns(".*", "reports", "build", "*.egg-info"))
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "./clone"],
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    assert {path.name for path in Path("site").iterdir() if "dist-info" not in path.name} == {
        "bench",
        "forecasters",
    }
    script = (
        "import bench.data.builtin as b, bench.report.text.templating as p;"
        " p.get_template_environment().get_template('page.js');"
        " assert list(b.get_builtin_directory().glob('leaderboard/*/runs.csv')); print(b.list_builtin_cards()['jet'])"
    )
    card = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": "site"}, text=True
    )
    assert Path(card.strip()).resolve() == tmp_path / "site/bench/_datasets/jet.toml"
