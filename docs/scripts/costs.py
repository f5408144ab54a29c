"""Print how the cost of a job follows its size. Usage: python docs/scripts/costs.py [NAME ...]"""

import sys
import tempfile
import time
import timeit
from contextlib import chdir

import numpy as np
import pandas as pd

import bench
from bench.asv_suite.inputs import create_vortex_street
from bench.data.config import resolve_dataset_specs
from bench.data.dataset import load_dataset
from bench.data.task import make_task
from forecasters.baselines.autoregression import Ar
from forecasters.hybrid.forecaster import Hybrid
from forecasters.modal.dmd import Dmd
from forecasters.modal.pod import Pod

SHORT_LENGTH = 44
FULL_STEP_COUNTS = {"unet": 2400, "fno": 1800}


def create_task(dataset, **options):
    config, data = resolve_dataset_specs(dataset, options)[0]
    return make_task(config, load_dataset(config, data))


def compare_test_counts():
    """Return the time of `pod,dmd` with 20 small test data sets over that with 2, without and with a report."""
    generator = np.random.default_rng(0)
    street = create_vortex_street((2000, 24, 32))
    tests = [street[:60] + 0.01 * generator.standard_normal(street[:60].shape, np.float32) for _ in range(20)]

    def time_run(count, **options):
        start = time.process_time()
        bench.run(street, "pod,dmd", test=tests[:count], refit=True, **options)
        return time.process_time() - start

    time_run(1)
    return {
        "20 test data sets over 2": time_run(20) / time_run(2),
        "the same with a report": time_run(20, out="many") / time_run(2, out="few"),
    }


def compare_short_budgets():
    """Return the score of each network's default steps over that of its full steps, on the start of a data set."""
    ratios = {}
    for name in ("cavity-piv", "kolmogorov"):
        values = create_task(name).train.snapshots[:SHORT_LENGTH]
        for network, step_count in FULL_STEP_COUNTS.items():
            default_score, full_score = (
                bench.run(values, network, axes="tyxc", outliers="keep", settings=settings).runs.score[0]
                for settings in ({}, {f"{network}.steps": step_count})
            )
            ratios[f"{network} on {name}"] = default_score / full_score
    return ratios


def compare_latencies():
    """Return the time of one window through `predict` over that of its three matrix products, on `cavity-piv`."""
    task, ratios = create_task("cavity-piv"), {}
    past = task.test[:1].past
    for model in (Dmd(), Pod()):
        model.fit(task.train, task.validation)
        modes, operator = model.basis.modes, model.state["operator"]
        history = past[0, -len(operator) :].reshape(len(operator), -1)
        matrix = operator.reshape(len(operator) * len(modes), -1)
        names = {"model": model, "past": past, "history": history, "modes": modes, "matrix": matrix}
        ours, bare = (
            min(timeit.repeat(statement, number=1000, repeat=7, globals=names))
            for statement in (
                "model.predict(past)",
                "((history @ modes.T).ravel() @ matrix).reshape(-1, len(modes)) @ modes",
            )
        )
        ratios |= {
            f"{type(model).__name__}.predict (µs)": 1000 * ours,
            f"{type(model).__name__}, bare (µs)": 1000 * bare,
        }
    return ratios


def compare_variable_counts():
    """Return the time of fitting `ar` to 20 variables over that for 2."""
    durations = []
    for variable_count in (2, 2, 20):
        noise = np.random.default_rng(0).standard_normal((1000, 24, 32, variable_count), np.float32)
        task = create_task(noise.cumsum(0), axes="tyxc", outliers="keep")
        start = time.process_time()
        Ar().fit(task.train, task.validation)
        durations.append(time.process_time() - start)
    return {"ar, for ten times the variables": durations[2] / durations[1]}


def measure_long_windows():
    """Return the fit time of `pod-lstm` at k = 600, and the peak memory of `hybrid` at p = 100 with its estimate."""
    street = create_vortex_street((3000, 24, 32))
    hybrid_run = bench.run(street, "hybrid", p=100, settings={"hybrid.steps": 50}).runs.iloc[0]
    return {
        "hybrid at p = 100 (MB)": hybrid_run.peak_mb,
        "its estimate (MB)": Hybrid().memory(create_task(street, p=100).train) / 1e6,
        "pod-lstm at k = 600 (s)": bench.run(street, "pod-lstm", k=600).runs.fit_s[0],
    }


if __name__ == "__main__":
    measurements = {
        "tests": compare_test_counts,
        "short": compare_short_budgets,
        "latency": compare_latencies,
        "variables": compare_variable_counts,
        "long": measure_long_windows,
    }
    for name in sys.argv[1:] or measurements:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            print(pd.Series(measurements[name](), name=name).to_markdown(floatfmt=".3g"), flush=True)
