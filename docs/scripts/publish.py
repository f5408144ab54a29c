"""Generate everything in reports/, the README's table, and the rows that `--leaderboard` uses.

Usage: python docs/scripts/publish.py [NAME ... | --tables] [--keep METHOD,...]

Finished fits are cached, so a rerun resumes. Each NAME limits the fitting to that subdirectory of reports/, or to
`apebench`, which needs the environment that `make reports` creates. --tables only rebuilds the tables and figures from
the stored results. --keep reuses the stored rows of the listed methods on the flows; use it if their code is unchanged.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import apebench_scores

from bench import read_results
from bench.api.results import to_public_results
from bench.report.tables.number_format import format_column
from bench.report.tables.overview import build_leaderboard_table
from bench.report.tables.table import Table
from bench.report.text.verdicts import PAPER_SCORES, describe_task
from bench.store.leaderboard import publish_results
from bench.store.merge import merge_results
from bench.store.task_results import TaskResults
from forecasters.registry import FORECASTERS

REPORTS_DIRECTORY = Path("reports")
FLOWS = ("kolmogorov", "jet-irregular", "cavity-piv", "jet", "cylinder")
SWEEPS = {"jet-training-size": "train-windows=5813,4000,2000,1000,500", "jet-history": "k=5,10,20,50"}
METHODS_SLOWEST_FIRST = dict.fromkeys(["cnn-paper", "hybrid", "fno", "unet", "pod-lstm", "cnn", *FORECASTERS])
APEBENCH_VENV = Path(".venv-apebench")


def run_bench(arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "bench", *arguments.split()], check=True)


def compute_results(name: str, reused_methods: list[str]) -> None:
    """Run the flow, sweep or APEBench comparison `name`. On a flow, `reused_methods` keep their stored results."""
    directory = REPORTS_DIRECTORY / name
    common_options = f"--jobs 2 --no-figures --out {directory.as_posix()}"
    if name in SWEEPS:
        run_bench(f"sweep --vary {SWEEPS[name]} {common_options}")
    elif name in FLOWS:
        reused_results = [read_results(directory).only(*reused_methods)] if reused_methods else []
        methods = ",".join(method for method in METHODS_SLOWEST_FIRST if method not in reused_methods)
        run_bench(
            f"run --dataset {name} --forecasters {methods} --rollout 60 --long-run 1000 {common_options}"
        )
        if reused_results:
            to_public_results(merge_results([read_results(directory), *reused_results])).write(
                directory, figures=False
            )
    else:
        scenarios = list(apebench_scores.BASELINE_NETWORKS)
        data_script = Path(__file__).with_name("apebench_stock.py")
        data_directory = APEBENCH_VENV / "data"
        subprocess.run([APEBENCH_VENV / "bin/python", data_script, data_directory, *scenarios], check=True)
        write_table(apebench_scores.build_apebench_table(data_directory, scenarios))


def build_paper_comparison_table(jet_task: TaskResults) -> Table:
    """Return a table of the paper's RRMSE and sMAPE above the min-max scores of five methods in `jet_task`."""
    scores = jet_task.get_metrics("minmax").xs("mean", level="horizon")
    labels = ["cnn-paper", "cnn", "pod", "dmd", "persistence"]
    columns = [
        format_column([PAPER_SCORES[metric], *scores.loc[labels, metric]]) for metric in ("rrmse", "smape")
    ]
    rows = list(zip(["the paper's CNN, on its own data", *labels], *columns, strict=True))
    caption = (
        f"The paper's figures beside ours on a simulated stand-in: {describe_task(jet_task)}; min-max scale."
    )
    return Table("paper", "Beside the paper", caption, ["Forecaster", "RRMSE", "sMAPE (%)"], rows)


def write_table(table: Table) -> None:
    """Write `table` to reports/ in each format, and between any pair of `<!-- NAME -->` markers in both READMEs."""
    texts_by_suffix = {"md": table.to_markdown() + "\n", "csv": table.to_csv(), "tex": table.to_latex()}
    for suffix, text in texts_by_suffix.items():
        (REPORTS_DIRECTORY / f"{table.name}.{suffix}").write_text(text)
    marker = f"<!-- {table.name} -->"
    replacement = f"{marker}\n{table.to_markdown()}\n{marker}".replace("\\", r"\\")
    for readme in (Path("README.md"), REPORTS_DIRECTORY / "README.md"):
        readme.write_text(re.sub(f"(?s){marker}.*{marker}", replacement, readme.read_text()))


def render_reports() -> None:
    """Rebuild every report, the published leaderboard rows and the summary tables from the stored results."""
    for name in [*FLOWS, *SWEEPS]:
        directory = REPORTS_DIRECTORY / name
        results = read_results(directory)
        # The sweeps' figures and all but one HTML page are omitted, so that reports/ stays under 12 MB.
        results.write(directory, figures=name in FLOWS)
        if name in FLOWS:
            publish_results(results)
        if name != "kolmogorov":
            (directory / "report.html").unlink()
    tasks = {name: task for name in FLOWS for task in read_results(REPORTS_DIRECTORY / name).by_task.values()}
    write_table(build_leaderboard_table(list(tasks.values())))
    write_table(build_paper_comparison_table(tasks["jet"]))


if __name__ == "__main__":
    all_names = [*FLOWS, "apebench", *SWEEPS]
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tables", action="store_true")
    parser.add_argument("--keep", type=lambda text: text.split(","), default=[])
    options = parser.parse_args()
    names = [] if options.tables else options.names or all_names
    if unknown_names := set(names) - set(all_names):
        sys.exit(f"unknown report {min(unknown_names)!r}; expected one of {', '.join(all_names)}")
    with ThreadPoolExecutor(2) as pool:  # `data info` runs the simulation, which uses only one core
        list(pool.map(run_bench, [f"data info {name}" for name in names if name in FLOWS]))
    for name in names:
        compute_results(name, options.keep)
    render_reports()
