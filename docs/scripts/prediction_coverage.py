"""Print the coverage of 90% prediction intervals on a stationary process, by dataset length and method."""

import contextlib
import io
import itertools
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy.signal import lfilter
from tabulate import tabulate

import bench

SNAPSHOT_COUNTS = (120, 240, 500, 900, 2000)
METHODS = ("pod", "dmd", "mean")
DATASET_COUNT = 60
BURN_IN_SNAPSHOTS, FUTURE_SNAPSHOTS = 50, 500
K, P = 10, 6
"""The default lengths of a window's history and of its targets."""


def measure_coverage(snapshot_count, seed):
    """Return each method's coverage of the snapshots that follow one dataset of `snapshot_count` snapshots."""
    generator = np.random.default_rng([snapshot_count, seed])
    innovations = generator.normal(size=(BURN_IN_SNAPSHOTS + snapshot_count + FUTURE_SNAPSHOTS, 3))
    coefficients = lfilter([0.6], [1, -0.8], innovations, axis=0)[BURN_IN_SNAPSHOTS:]
    values = (coefficients @ generator.normal(size=(3, 48))).reshape(-1, 6, 8, 1)
    windows = np.array(
        [values[start : start + K + P] for start in range(snapshot_count, len(values) - K - P)]
    )
    coverages = []
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        results = bench.run(values[:snapshot_count], METHODS, threads=1)
        for method in METHODS:
            fitted_model = results.fitted(method)
            forecast = bench.forecast(fitted_model, values[:snapshot_count], interval=0.9)
            half_widths = (forecast.c0_high - forecast.c0).values[..., None]
            errors = abs(fitted_model.predict(windows[:, :K]) - windows[:, K:])
            coverages.append((errors <= half_widths).mean())
    return coverages


def main():
    """Print the table in Markdown."""
    rows = []
    with ProcessPoolExecutor() as pool:
        for snapshot_count in SNAPSHOT_COUNTS:
            coverages = list(
                pool.map(measure_coverage, itertools.repeat(snapshot_count), range(DATASET_COUNT))
            )
            rows.append([snapshot_count, *100 * np.mean(coverages, 0)])
    print(tabulate(rows, ["Snapshots", *METHODS], "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    main()
