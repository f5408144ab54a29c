"""Measure the time that each study option adds to a plain run on the command line. This takes about two minutes."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import xarray as xr
from tabulate import tabulate

SIZES = {"300 of 16×16": (300, 16), "1500 of 96×96": (1500, 96)}
RUN_COMMAND = "run --dataset a.nc --forecasters pod,dmd --no-figures --refit --out out"
FORECAST_COMMAND = "forecast out/models/a-pod-seed0.npz a.nc --steps 24"
COMMANDS = {
    "`run` of `pod` and `dmd`": RUN_COMMAND,
    "`--tune` over three ranks of `pod`": f"{RUN_COMMAND} --tune pod.rank=8,16,32",
    "two `--test` records": f"{RUN_COMMAND} --test b.nc --test c.nc",
    "`--inputs`": f"{RUN_COMMAND} --inputs a",
    "a graded grid": RUN_COMMAND.replace("a.nc", "graded.nc"),
    "`--long-run 200`": f"{RUN_COMMAND} --long-run 200",
    "`--save-forecasts`": f"{RUN_COMMAND} --save-forecasts",
    "`--save-models`": f"{RUN_COMMAND} --save-models",
    "`forecast` to `.nc`": f"{FORECAST_COMMAND} --out next.nc",
    "the same with `--interval`": f"{FORECAST_COMMAND} --out next.nc --interval 0.9",
    "to `.pvd`": f"{FORECAST_COMMAND} --out next.pvd",
    "to `.gif`": f"{FORECAST_COMMAND} --out next.gif",
}


def write_datasets(snapshot_count, grid_size):
    """Write a.nc with noisy waves and an input, graded.nc on a non-uniform grid, and the test sets b.nc and c.nc."""
    generator = np.random.default_rng(0)
    t, y, x = np.ogrid[:snapshot_count, : 1 : grid_size * 1j, : 1 : grid_size * 1j]
    waves = {}
    for name in "uv":
        wavevectors = generator.uniform(-20, 20, (8, 3))
        waves[name] = sum(np.sin(kx * x + ky * y + omega * t / 20) for kx, ky, omega in wavevectors)
    variables = {
        name: (("time", "y", "x"), (field + 0.05 * generator.normal(size=field.shape)).astype(np.float32))
        for name, field in waves.items()
    }
    variables["a"] = ("time", generator.normal(size=snapshot_count))
    coordinates = np.linspace(0, 1, grid_size)
    dataset = xr.Dataset(variables, {"y": coordinates, "x": coordinates})
    dataset.to_netcdf("a.nc")
    dataset.assign_coords(y=coordinates**2).to_netcdf("graded.nc")
    for index, name in enumerate("bc"):
        dataset.isel(time=slice(index, index + snapshot_count // 7)).to_netcdf(f"{name}.nc")


def measure_seconds(command):
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "bench", *command.split()], check=True, capture_output=True)
    return time.perf_counter() - start_time


if __name__ == "__main__":
    columns = []
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            os.environ["BENCH_CACHE"] = os.path.abspath("cache")
            write_datasets(*size)
            # A warm-up run keeps kernel compilation out of the timings.
            measure_seconds(RUN_COMMAND.replace("a.nc", "graded.nc") + " --set pod.rank=2 --set dmd.rank=2")
            columns.append([measure_seconds(command) for command in COMMANDS.values()])
            os.chdir(tempfile.gettempdir())
    print(tabulate(zip(COMMANDS, *columns, strict=True), ["Seconds", *SIZES], "pipe", floatfmt=".1f"))
