"""Compare `hybrid` with the other built-in methods on short public data sets, and write the table to reports/.

Usage: python docs/scripts/samples.py DIRECTORY

DIRECTORY contains the public files that reports/README.md lists, each in a subdirectory with the name given there.
"""

import sys
from pathlib import Path

from publish import METHODS_SLOWEST_FIRST, write_table

import bench
from bench.report.tables.number_format import format_column
from bench.report.tables.table import Table

SAMPLES = {
    "ncar-storm": ("", {}),
    "ncar-trefht": ("*.nc", {}),
    "modelflows-cyl": ("*.mat", {"axes": "cyxt"}),
    "pydmd-heat": ("heat_90.npy", {"axes": "nt", "grid": "21x21", "order": "C"}),
    "pydmd-csv": ("", {"variables": "U:0,U:1", "k": 3, "p": 1}),
    "podbox-vec": ("", {"k": 2, "p": 1}),
    "spatialbox-mat": ("test.mat", {"axes": "yxt", "variables": "uf,vf", "k": 2, "p": 1}),
}
"""The file pattern and the `bench.run` options of each data set."""


def compute_table_row(samples_directory: Path, name: str) -> list:
    """Run all methods on the data set `name`, and return a row that compares `hybrid` with its best competitor."""
    file_pattern, options = SAMPLES[name]
    results = bench.run(
        samples_directory / name / file_pattern, ",".join(METHODS_SLOWEST_FIRST), jobs=2, **options
    )
    runs = results.runs.query("status == 'ok'").set_index("forecaster")
    hybrid_run = runs.loc["hybrid"]
    competitor = runs.score.drop("hybrid").idxmin()
    values = hybrid_run.score, runs.score[competitor], hybrid_run.score / runs.score[competitor]
    hybrid_cell, competitor_cell, ratio_cell = (format_column([value])[0] for value in values)
    return [name, str(hybrid_run.windows), hybrid_cell, competitor, competitor_cell, ratio_cell]


if __name__ == "__main__":
    header = ["Record", "Test windows", "hybrid", "Best other", "Its score", "Ratio"]
    caption = "Ranking scores on public records, with default settings and one seed; lower is better."
    rows = [compute_table_row(Path(sys.argv[1]), name) for name in SAMPLES]
    write_table(Table("samples", "Short records", caption, header, rows))
