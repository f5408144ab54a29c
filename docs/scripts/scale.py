"""Time the benchmark on wide, long and memory-mapped data sets. Needs Linux and 15 GB of disk.

Usage: python docs/scripts/scale.py [commands] [wide] [tenfold] [capped] [well]
"""

import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
from numpy.lib.stride_tricks import sliding_window_view

import bench
from bench.asv_suite.inputs import create_vortex_street

JET_SHAPE = (16112, 35, 50)
FIXED_WORK_OPTIONS = "--set cnn.steps=640 --set pod.rank=64 --set dmd.rank=64"
MEMORY_LIMIT_BYTES = 2 * 10**9


def write_dataset(shape: tuple[int, ...]) -> None:
    """Write flow.npy, of shape (*shape, 2): two variables with sixty travelling waves and weak noise."""
    generator = np.random.default_rng(0)
    snapshots = np.lib.format.open_memmap("flow.npy", "w+", np.float32, (*shape, 2)).reshape(shape[0], -1)
    value_count = snapshots.shape[1]
    frequencies = generator.uniform(0.02, 0.6, 60)
    amplitudes = 0.9 ** np.arange(60)
    spatial_phases = np.outer(generator.uniform(1, 200, 60), np.linspace(0, 1, value_count))
    modes = np.vstack([wave(spatial_phases) * amplitudes[:, None] for wave in (np.cos, np.sin)]).astype(
        np.float32
    )
    noise = sliding_window_view(1e-3 * generator.standard_normal(2 * value_count, np.float32), value_count)
    for time_indices in np.array_split(np.arange(shape[0]), 1 + snapshots.size // 2**22):
        phases = np.outer(time_indices, frequencies)
        snapshots[time_indices] = np.c_[np.cos(phases), np.sin(phases)].astype(np.float32) @ modes
        snapshots[time_indices] += noise[generator.integers(value_count, size=len(time_indices))]
    os.sync()


def measure_process(
    arguments: str, memory_limit_bytes: int = resource.RLIM_INFINITY, on_sample: Callable[[], object] = tuple
) -> tuple[float, float]:
    """Run Python with `arguments`, and return its duration in seconds and its peak anonymous resident memory in GB.

    Memory is sampled, and `on_sample` called, every 20 ms. `memory_limit_bytes` sets RLIMIT_DATA.
    """
    peak_bytes = 0
    start_time = time.perf_counter()
    process = psutil.Popen([sys.executable, *shlex.split(arguments)], stdout=subprocess.DEVNULL)
    process.rlimit(psutil.RLIMIT_DATA, (memory_limit_bytes, memory_limit_bytes))
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            peak_bytes = max(peak_bytes, memory.rss - memory.shared)
        on_sample()
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"python {arguments} failed with exit status {process.returncode}")
    return time.perf_counter() - start_time, peak_bytes / 1e9


def measure_commands() -> pd.DataFrame:
    """Return the duration and peak memory of each command on a small grid, a wide grid and scattered points."""
    columns = {}
    for shape, axes, cnn_steps in [
        ((151, 7, 15), "tyxc", 4000),
        ((500, 256, 256), "tyxc", 16),
        ((100, 200_000), "tnc", 1),
    ]:
        write_dataset(shape)
        test_window_count = shape[0] - round(0.85 * shape[0]) - 5
        np.save("external.npy", np.zeros((test_window_count, 6, *shape[1:], 2), np.float32))
        dataset_arguments = f"flow.npy --axes {axes}"
        run_options = f"--dataset {dataset_arguments} --set cnn.steps={cnn_steps} --out out"
        api_call = f'bench.run(numpy.load("flow.npy"), "dmd,pod", axes="{axes}", refit=True)'
        commands = {
            "data info": f"-m bench data info {dataset_arguments}",
            "data export": f"-m bench data export flow.npy copy.npy --axes {axes}",
            "run": f"-m bench run {run_options}",
            "run, cached": f"-m bench run {run_options} --save-models",
            "report": "-m bench report out",
            "forecast": f"-m bench forecast out/models/flow-pod-seed0.npz {dataset_arguments} --out next.npy",
            "verify": "-m bench verify out",
            "score": f"-m bench score external.npy --dataset {dataset_arguments} --out scored",
            "sweep": f"-m bench sweep --vary k=4,8 --forecasters dmd,pod --dataset {dataset_arguments} --out swept",
            "bench.run": f"-c 'import bench, numpy; {api_call}'",
        }
        columns[str(shape)] = {
            name: "{:.1f} s, {:.1f} GB".format(*measure_process(command))
            for name, command in commands.items()
        }
        runs = bench.read_results("out").runs
        print(runs[["label", "status", "fit_s", "predict_s", "epoch_s"]], flush=True)
    return pd.DataFrame(columns)


def measure_wide_cnn() -> pd.DataFrame:
    """Return the steps, fit time and score of `cnn` with default settings on a 256×256 grid."""
    runs = bench.run(create_vortex_street((500, 256, 256)), "cnn").runs
    return runs[["label", "steps", "fit_s", "score", "skill"]]


def measure_run(
    shape: tuple[int, ...], options: str, memory_limit_bytes: int = resource.RLIM_INFINITY
) -> pd.Series:
    """Return the per-method times, total time and peak memory of `bench run` with `options` on data of `shape`."""
    write_dataset(shape)
    command = f"-m bench run --dataset flow.npy --no-figures --out out {options}"
    seconds, peak_gigabytes = measure_process(command, memory_limit_bytes)
    runs = bench.read_results("out").runs.set_index("forecaster").drop("persistence")
    times = runs[["fit_s", "epoch_s", "predict_s"]].stack().dropna()
    times.index = times.index.map(" ".join)
    return pd.concat([times, pd.Series({"the whole command (s)": seconds, "peak (GB)": peak_gigabytes})])


def measure_tenfold_scaling() -> pd.DataFrame:
    """Return the costs at the jet's size and with ten times its snapshots or points, and their ratios."""
    shapes = {"jet": JET_SHAPE, "snapshots": (161_120, 35, 50), "points": (16112, 100, 175)}
    table = pd.DataFrame({name: measure_run(shape, FIXED_WORK_OPTIONS) for name, shape in shapes.items()})
    return table.assign(**{f"{name} ÷ jet": table[name] / table.jet for name in list(shapes)[1:]}).round(2)


def measure_memory_limited_runs() -> pd.DataFrame:
    """Return the costs of runs on two 4 GB files under MEMORY_LIMIT_BYTES, and check their medians against NumPy."""
    columns = {}
    for shape in [(28_600, 100, 175), (286_000, 35, 50)]:
        columns[str(shape)] = measure_run(shape, "--set cnn.steps=16", MEMORY_LIMIT_BYTES).round(2)
        check_persistence_median()
    return pd.DataFrame(columns)


def write_well_dataset() -> None:
    """Write 12 GB in The Well's layout to well/: 150 trajectories with the shape of its turbulent radiative layer."""
    generator = np.random.default_rng(0)
    coordinates = {"time": np.arange(101.0), "x": np.arange(128.0), "y": np.arange(384.0)}
    t, x, y = (np.float32(axis) for axis in np.ix_(*coordinates.values()))
    for index, split in enumerate(["train"] * 24 + ["valid"] * 3 + ["test"] * 3):
        Path("well/data", split).mkdir(parents=True, exist_ok=True)
        with h5py.File(f"well/data/{split}/{index}.hdf5", "w") as file:
            file.create_group("dimensions").update(coordinates)
            file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
            file["scalars/tcool"] = generator.random()
            shape = (5, *map(len, coordinates.values()))
            for name, components in (
                ("t0_fields/density", ()),
                ("t0_fields/pressure", ()),
                ("t1_fields/velocity", (2,)),
            ):
                array = file.create_dataset(name, (*shape, *components), np.float32)
                for trajectory_index in range(len(array)):
                    a, b, c, d = generator.uniform(0.02, 0.2, 4).tolist()
                    waves = np.sin(a * x - b * t) * np.cos(c * y + d * t)
                    array[trajectory_index] = np.stack([waves, waves**2], -1) if components else waves


def measure_well_run() -> pd.Series:
    """Return the duration, peak memory and peak scratch space of 200 steps of `unet` on `write_well_dataset`."""
    write_well_dataset()
    free_sizes = [shutil.disk_usage(tempfile.gettempdir()).free]
    command = "-m bench run --dataset well --protocol well --forecasters unet --set unet.steps=200 --out out"
    seconds, peak_gigabytes = measure_process(
        command, on_sample=lambda: free_sizes.append(shutil.disk_usage(tempfile.gettempdir()).free)
    )
    scratch_gigabytes = (free_sizes[0] - min(free_sizes)) / 1e9
    return pd.Series(
        {"seconds": seconds, "memory (GB)": peak_gigabytes, "scratch (GB)": scratch_gigabytes}
    ).round(2)


def check_persistence_median() -> None:
    """Print whether persistence's one-step MAD in out/ equals the median that NumPy computes from flow.npy."""
    results = bench.read_results("out")
    snapshots = np.load("flow.npy", mmap_mode="r")
    first_target = results.runs.first_target[0]
    window_count = results.runs.windows[0]
    errors = abs(np.diff(snapshots[first_target - 1 : first_target + window_count], axis=0))
    metrics = results.metrics.query(
        "forecaster == 'persistence' and scale == 'physical' and variable == 'all'"
    )
    print("The median equals NumPy's:", metrics.mad.iloc[0] == np.median(errors.astype(float)))


if __name__ == "__main__":
    measurements = {
        "commands": measure_commands,
        "wide": measure_wide_cnn,
        "tenfold": measure_tenfold_scaling,
        "capped": measure_memory_limited_runs,
        "well": measure_well_run,
    }
    for name in sys.argv[1:] or measurements:
        with tempfile.TemporaryDirectory() as os.environ["BENCH_CACHE"], chdir(os.environ["BENCH_CACHE"]):
            print(measurements[name]().to_markdown(), flush=True)
