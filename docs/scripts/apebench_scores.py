"""Score `hybrid` on APEBench (Koehler and others, NeurIPS 2024), with that benchmark's protocol.

Usage: python docs/scripts/apebench_scores.py DIRECTORY [SCENARIO ...] [--seeds N]

DIRECTORY contains the files that apebench_stock.py writes. The test trajectories are used only for scoring.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import bench
from bench.report.tables.number_format import NumberCell, create_formatter, format_column
from bench.report.tables.table import Table
from bench.store.saved_model import FittedModel

BASELINE_NETWORKS = {
    "diff_burgers": ("Res;26;8;relu", 0.0122),
    "diff_kdv": ("Dil;2;32;2;relu", 0.064),
    "diff_ks": ("Dil;2;32;2;relu", 0.156),
}
"""APEBench's network and its single-seed score, by scenario. apebench_stock.py measures them again."""
ROLLOUT_STEPS = 100
SPLIT = "88,10,2"
"""The --split of the 50 training trajectories. `bench run` requires a test part, whose score is ignored here."""


def compute_score(model: FittedModel, trajectories: np.ndarray) -> float:
    """Return APEBench's score of rollouts of `model` on `trajectories`, of shape (r, t, *space, c).

    The relative L2 error is summed over channels, averaged over trajectories, then geometrically averaged over steps.
    """
    state = trajectories[:, :1]
    spatial_axes = tuple(range(1, trajectories.ndim - 2))
    step_errors = []
    for step in range(1, ROLLOUT_STEPS + 1):
        state = model.predict(state)
        truth = trajectories[:, step]
        squared_errors = np.square(state[:, 0] - truth).sum(spatial_axes) / np.square(truth).sum(spatial_axes)
        step_errors.append(np.sqrt(squared_errors).sum(-1).mean())
    return float(np.exp(np.log(step_errors).mean()))


def evaluate_scenario(data_directory: Path, scenario: str, seed_count: int) -> tuple[list[float], float]:
    """Fit `hybrid` on `scenario` with `seed_count` seeds; return each seed's score and the median fit seconds."""
    test_trajectories = np.load(data_directory / f"{scenario}-test.npy")
    spatial_ndim = test_trajectories.ndim - 3
    axes = "zyx"[3 - spatial_ndim :]
    command = [sys.executable, "-m", "bench", "run", "--dataset", data_directory / f"{scenario}-train.npy"]
    options = (
        f"--axes rt{axes}c --periodic {axes} -k 1 -p 1 --split {SPLIT} --forecasters hybrid --seeds {seed_count}"
        " --threads 1 --save-models --no-figures"
    )
    with tempfile.TemporaryDirectory() as output_directory:
        subprocess.run(
            [*command, *options.split(), "--out", output_directory], check=True, stdout=subprocess.DEVNULL
        )
        models = [
            bench.load(path) for path in sorted(Path(output_directory).glob("models/*hybrid-seed*.npz"))
        ]
    scores = [compute_score(model, test_trajectories) for model in models]
    return scores, float(np.median([model.fit_seconds for model in models]))


def format_two_digits(values: Collection[float]) -> list[NumberCell]:
    return format_column(values, create_formatter(values, digit_count=2))


def build_apebench_table(data_directory: Path, scenarios: list[str], seed_count: int = 3) -> Table:
    """Evaluate `scenarios`, two at a time, and return a table that compares `hybrid` with BASELINE_NETWORKS."""
    with ThreadPoolExecutor(2) as pool:
        evaluations = pool.map(
            lambda scenario: evaluate_scenario(data_directory, scenario, seed_count), scenarios
        )
        scores, fit_seconds = zip(*evaluations, strict=True)
    baselines = [BASELINE_NETWORKS.get(scenario, ("", np.nan)) for scenario in scenarios]
    baseline_names, baseline_scores = zip(*baselines, strict=True)
    median_scores = np.median(scores, 1)
    columns = {
        "Scenario": scenarios,
        "hybrid": format_two_digits(median_scores),
        "Best seed": format_two_digits(np.min(scores, 1)),
        "Worst seed": format_two_digits(np.max(scores, 1)),
        "Fit (s)": format_two_digits(fit_seconds),
        "APEBench's network": baseline_names,
        "Its score": format_two_digits(baseline_scores),
        "Ratio": format_two_digits(median_scores / baseline_scores),
    }
    caption = (
        f"APEBench's test score, as the median of {seed_count} seeds; lower is better. Fits use one thread."
    )
    return Table("apebench", "APEBench", caption, list(columns), list(zip(*columns.values(), strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("scenarios", nargs="*", default=list(BASELINE_NETWORKS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print(build_apebench_table(arguments.directory, arguments.scenarios, arguments.seeds).to_markdown())
