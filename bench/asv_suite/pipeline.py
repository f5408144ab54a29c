"""Benchmarks of the solvers, the metrics, report rendering and start-up."""

import itertools
import os
import subprocess
import sys
import tempfile

import numpy as np
from threadpoolctl import threadpool_limits

import bench
from bench.data.config import resolve_config
from bench.flows.simulation import create_flow
from bench.report.files import render_report_files
from bench.scoring.evaluation import score_forecasts

from .inputs import SHAPES, BenchmarkBase, create_snapshots, create_task

NO_SPIN_UP_SETTINGS = {"spin_up": 0, "settling": 0, "runs": 1}
"""Solver settings with which a simulation yields its first snapshot immediately."""


class Solvers(BenchmarkBase):
    """Simulation of the first snapshots of each flow."""

    params = (["jet", "cylinder", "kolmogorov"], [2, 30])
    param_names = ("flow", "snapshots")

    def setup(self, name: str, snapshots: int) -> None:
        settings = resolve_config(name).flow or {}
        overrides = {key: value for key, value in NO_SPIN_UP_SETTINGS.items() if key in settings}
        self.flow = create_flow(settings | overrides)
        next(self.flow.simulate_snapshots())

    def time_simulate(self, name: str, snapshots: int) -> None:
        with threadpool_limits(1):
            list(itertools.islice(self.flow.simulate_snapshots(), snapshots))

    def peakmem_simulate(self, name: str, snapshots: int) -> None:
        self.time_simulate(name, snapshots)


class Metrics(BenchmarkBase):
    """Scoring of persistence, whose forecasts take negligible time."""

    params = list(SHAPES)
    param_names = ("size",)

    def setup(self, size: str) -> None:
        self.task = create_task(size)
        self.time_score(size)

    def time_score(self, size: str) -> None:
        score_forecasts(self.task, lambda batch: np.repeat(batch.past[:, -1:], batch.p, 1))

    def peakmem_score(self, size: str) -> None:
        self.time_score(size)


class Report(BenchmarkBase):
    """Rendering of every file of a report, without writing to disk."""

    params = (list(SHAPES), [False, True])
    param_names = ("size", "figures")

    def setup(self, size: str, figures: bool) -> None:
        with tempfile.TemporaryDirectory() as os.environ["BENCH_CACHE"]:
            self.results = bench.run(
                create_snapshots(size), "pod,mean,linear", settings={"pod.rank": 8}, variables=("u", "v")
            )

    def time_report(self, size: str, figures: bool) -> None:
        render_report_files(self.results, figures)

    def peakmem_report(self, size: str, figures: bool) -> None:
        self.time_report(size, figures)


class StartUp(BenchmarkBase):
    """Latency of the commands that should return immediately."""

    params = ["--help", "list"]
    param_names = ("command",)

    def time_command(self, command: str) -> None:
        subprocess.run([sys.executable, "-m", "bench", command], check=True, capture_output=True)
