"""Print the time of the main command, and of each path against the stock code in stock.py, on the full jet.

It needs Linux, and about ten minutes on an otherwise idle machine with two cores.
"""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import stock

import bench
from bench.data.config import resolve_config
from bench.data.dataset import load_dataset
from bench.data.task import make_task

PUBLISHED_RESULTS = Path(__file__).parents[2] / "reports/jet"
DMD_RANK = 64


def print_ratio(description, stock_value, value):
    """Print a table row with `stock_value`, our `value` and their ratio."""
    print(f"| {description} | {stock_value:.3g} | {value:.3g} | {stock_value / value:.1f}× |", flush=True)


def load_jet():
    """Return the task of the built-in jet."""
    config = resolve_config("jet")
    return make_task(config, load_dataset(config))


def scale_to_unit_range(snapshots, task):
    """Return `snapshots` as float32, scaled by the training range of `task`."""
    low, high = task.statistics.low.astype(np.float32), task.statistics.high.astype(np.float32)
    return (snapshots - low) / (high - low)


def time_commands(directory):
    """Print the time and peak memory of each main command, which writes its report under `directory`."""
    run = ["run", "--forecasters", "cnn,dmd,pod", "--out"]
    commands = {
        "run, cold": [*run, directory / "cold"],
        "run, cached": [*run, directory / "cached"],
        "report": ["report", directory / "cached"],
        "--help": ["--help"],
        "list": ["list"],
    }
    for description, argv in commands.items():
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "bench", *argv], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, f"{description} failed"
        print(
            f"| {description} | {time.perf_counter() - start:.2f} s | {usage.ru_maxrss / 1e6:.2f} GB |",
            flush=True,
        )


def measure_dmd(use_stock):
    """Return the seconds of one HODMD fit, PyDMD's if `use_stock`, and the peak gigabytes of this process."""
    task = load_jet()
    if use_stock:
        seconds = stock.time_hodmd(scale_to_unit_range(task.train.snapshots, task), DMD_RANK)
    else:
        from forecasters.modal.dmd import Dmd

        start = time.perf_counter()
        Dmd(rank=DMD_RANK, delays=stock.K).fit(task.train, task.validation)
        seconds = time.perf_counter() - start
    peak_kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return seconds, int(peak_kilobytes) / 1e6


def compare_dmd():
    """Print the ratios of HODMD's time and peak memory, with each fit in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        (stock_seconds, stock_gigabytes), (seconds, gigabytes) = pool.map(measure_dmd, [True, False])
    print_ratio("dmd fit (s)", stock_seconds, seconds)
    print_ratio("dmd peak memory (GB)", stock_gigabytes, gigabytes)


def get_best_validation_loss(results, forecaster):
    """Return the lowest validation loss of the first run of `forecaster` in `results`."""
    run = results.runs[results.runs.forecaster == forecaster].iloc[0]
    return results.get_arrays(run.task, run.label, run.seed)["validation_loss"].min()


def compare_cnn(task, results):
    """Print the ratios of an epoch, of inference, and of the time to the accuracy of the paper's recipe.

    `results` holds a default fit of `cnn`. The published fit of `cnn-paper` gives the recipe's epochs and loss.
    """
    snapshots = scale_to_unit_range(task.dataset.values, task)
    epoch_seconds, inference_seconds = stock.time_cnn(snapshots, task.train.origins, task.test.origins)
    run = bench.run("jet", "cnn-paper", settings={"cnn-paper.epochs": 7}).runs.iloc[0]
    print_ratio("cnn-paper epoch (s)", epoch_seconds, run.epoch_s)
    print_ratio("cnn-paper inference (s)", inference_seconds, run.predict_s)

    published = bench.read_results(PUBLISHED_RESULTS)
    recipe_run = published.runs.query("forecaster == 'cnn-paper'").iloc[0]
    epoch_count = recipe_run.steps / np.ceil(recipe_run.train_windows / stock.TRAINING_BATCH_SIZE)
    print_ratio(
        f"cnn to a validation loss of {get_best_validation_loss(results, 'cnn'):.3g}, against {epoch_count:.0f} stock"
        f" epochs to {get_best_validation_loss(published, 'cnn-paper'):.3g} (s)",
        epoch_count * epoch_seconds,
        results.runs.query("forecaster == 'cnn'").fit_s.iloc[0],
    )


def compare_pod(task, results):
    """Print the ratio of the search of `pod` in `results`, counting each trial as the quickest stock fit."""
    run = results.runs.query("forecaster == 'pod'").iloc[0]
    seconds = stock.time_pod(scale_to_unit_range(task.train.snapshots, task), task.train.origins, rank=1)
    print_ratio(f"pod search of {run.trials} trials (s)", run.trials * seconds, run.fit_s)


def compare_metrics(task):
    """Print the ratio of the time to score the forecasts of persistence on `task`."""
    from bench.scoring.evaluation import score_forecasts

    forecast = np.repeat(task.test.past[:, -1:], stock.P, 1)
    start = time.perf_counter()
    score_forecasts(task, lambda batch: forecast[batch.origins - task.test.origins[0]])
    seconds = time.perf_counter() - start
    low, high = task.statistics.low.astype(np.float32), task.statistics.high.astype(np.float32)
    print_ratio("six metrics (s)", stock.time_metrics(task.test.future, forecast, low, high), seconds)


def main():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["BENCH_CACHE"] = directory
        time_commands(Path(directory))
        compare_dmd()
        task, results = load_jet(), bench.read_results(Path(directory, "cold"))
        compare_cnn(task, results)
        compare_pod(task, results)
        compare_metrics(task)


if __name__ == "__main__":
    main()
