"""Tests that every report table compiles with pdflatex, for any magnitudes, marks and names."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import create_waves

import bench
from bench.report.tables.number_format import (
    NumberCell,
    create_formatter,
    format_column,
    format_durations,
    format_intervals,
    format_near_one,
)
from bench.report.tables.table import Table
from bench.report.text.latex import SUPPORTED_CHARACTER, escape_latex
from forecasters.baselines.naive import Mean

pytestmark = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")

SPECIAL_CHARACTER_NAMES = [
    "prędkość",
    "Þórðarfjörður",
    "Струя",
    "dòng chảy",
    "射流",
    "Ωμέγα ℝ ★ 🌊",
    "e\u0328\x07",
    "[*]_^~\\{%&#$|",
]


def compile_document(name, directory="."):
    command = ["pdflatex", "-halt-on-error", "-draftmode", name]
    process = subprocess.run(
        command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-1500:]


def compile_body(body):
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    compile_document("paper")


def test_escape_latex_supported_characters_compile_in_text_headings_and_captions():
    characters = SUPPORTED_CHARACTER.findall("".join(map(chr, range(0x3000))))
    lines = [
        escape_latex("a".join(characters[start : start + 20])) for start in range(0, len(characters), 20)
    ]
    assert len(characters) > 400
    pages = [rf"\section*{{{line}}}{line}\begin{{table}}\caption{{{line}}}\end{{table}}" for line in lines]
    compile_body("".join(page + r"\clearpage " for page in pages))


def test_escape_latex_keeps_latin_letters_and_shows_other_scripts_as_code_points():
    assert escape_latex("ręś") == r"r{\fontencoding{T1}\selectfont\k{e}}\'s"
    assert escape_latex("e\u0328") == escape_latex("ę") and "U+0416" in escape_latex("Ж")


def test_latex_tables_compile_with_random_values_and_names():
    generator = np.random.default_rng(0)
    tables = []
    for index in range(40):
        values = generator.choice([-1, 1], 8) * 10 ** (generator.uniform(-30, 30) + generator.normal(size=8))
        values[generator.integers(8)] = generator.choice([0, np.inf, -np.inf, np.nan, 1])
        formatter = create_formatter(values)
        marked_cells = [
            NumberCell(value, formatter(value), generator.random() < 0.2, generator.choice(["", "†", "‡"]))
            for value in values
        ]
        names = [
            "".join(map(chr, generator.integers(0x2400, size=4))) + name for name in SPECIAL_CHARACTER_NAMES
        ]
        columns = [
            marked_cells,
            format_column(values),
            format_near_one(values),
            format_durations(values),
            format_intervals(values, 2 * values, formatter),
        ]
        tables.append(
            Table(f"t{index}", "", " ".join(names), names[:6], list(zip(names, *columns, strict=True)))
        )
    compile_body("".join(table.to_latex() + r"\clearpage " for table in tables))


@pytest.mark.parametrize("seed", range(2))
def test_latex_report_compiles_with_every_table_type(seed, cli):
    class RandomMean(Mean):
        pass

    generator = np.random.default_rng(seed)
    names = generator.permutation(SPECIAL_CHARACTER_NAMES).tolist()
    values = create_waves(900, dtype=float, noise=10.0 ** -(1 + 5 * seed)) * 10 ** generator.uniform(-8, 8)
    variables = {"u": values[..., 0], "v": values[..., 1], names[0]: values[..., 0] ** 2}
    coordinates = {"time": np.arange(900), "y": np.arange(7.0), "x": np.arange(9.0)}
    dataset = xr.Dataset(
        {name: (("time", "y", "x"), field) for name, field in variables.items()}, coordinates
    )
    methods = {names[1]: "pod", "dmd": "dmd", "cnn": "cnn", names[2]: RandomMean(), names[3]: "linear"}
    options = {"settings": {"cnn.steps": 4}, "tune": {"dmd.rank": [6, 8]}, "rollout": 8, "long_run": 20}
    bench.run(dataset, methods, name=names[4], against=names[1], out="a", figures=False, **options)
    bench.run(values, "pod,dmd", name=names[5], vector=True, out="b", figures=False)
    bench.sweep(
        {"k": [2, 3]}, dataset=values, forecasters={names[6]: "mean"}, name=names[7], out="c", figures=False
    )
    assert cli("report a b c --no-figures --out merged --against dmd")[0] == 0
    table_names = " ".join(path.stem for path in Path("merged/tables").glob("*.tex"))
    expected_names = (
        "leaderboard sweep ranking physical minmax fluctuations differences costs horizons-cnn physics rollout"
        " against trials bounds long-run pod-modes dmd-modes"
    )
    for expected_name in expected_names.split():
        assert expected_name in table_names
    compile_document("report", "merged")
