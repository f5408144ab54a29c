"""Execution in different environments: clusters, signals, GPUs, permissions and consoles."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from synthetic import create_waves

import bench
from bench.running.execution.devices import select_device
from bench.running.execution.scheduler import run_locally, run_on_cluster
from bench.running.jobs import task_source
from bench.running.jobs.fit import FitJob
from bench.running.specs.forecaster_spec import ForecasterSpec
from forecasters.baselines.naive import Mean

TIMEOUT_SECONDS = 60
RUN_ARGV = [
    sys.executable,
    "-m",
    "bench",
    "run",
    "--dataset",
    "flow.npy",
    "--no-figures",
    "--out",
    "out",
    "--forecasters",
]


@pytest.fixture(autouse=True)
def flow_file(private_directories):
    np.save("flow.npy", create_waves(noise=0.05))


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_dask_worker_threads_load_the_dataset_only_once(monkeypatch):
    from distributed import LocalCluster

    load_calls = []
    original_load = task_source.load_dataset

    def load_with_delay(*dataset_spec):
        time.sleep(0.2)
        load_calls.append(dataset_spec)
        return original_load(*dataset_spec)

    def submit_to_fresh_worker(jobs, client):
        task_source.release_tasks()
        monkeypatch.setattr(task_source, "load_dataset", load_with_delay)
        return run_on_cluster(jobs, client)

    monkeypatch.setattr("bench.running.execution.scheduler.run_on_cluster", submit_to_fresh_worker)
    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1", "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=4, **options) as cluster:
        results = bench.run(
            "flow.npy", "mean,linear", seeds=2, threads=1, scheduler=cluster.scheduler_address
        )
    assert not results.has_failures and len(load_calls) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="the test sends POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_workers_exit_when_the_command_is_signalled(signal_name):
    Path("slow.py").write_text(
        "import time\nfrom forecasters.baselines.naive import Mean\n"
        "class Slow(Mean):\n    def fit(self, train, validation): open('started', 'w'); time.sleep(300)"
    )

    def restore_sigint_handler():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    process = psutil.Popen(
        [*RUN_ARGV, "slow.py:Slow", "--jobs", "2"], stderr=subprocess.PIPE, preexec_fn=restore_sigint_handler
    )
    wait_until(Path("started").exists)
    workers = process.children(recursive=True)
    process.send_signal(getattr(signal, signal_name))
    stderr = process.communicate(timeout=TIMEOUT_SECONDS)[
        1
    ].decode()  # returns once every worker has closed the pipe
    wait_until(lambda: all(map(has_exited, workers)))
    assert len(workers) >= 2 and "Traceback" not in stderr
    if signal_name == "SIGINT":
        assert process.returncode == 130 and "leaked" not in stderr
        assert os.listdir("out") in ([], [".generated.lock"])


def test_parallel_jobs_print_no_leak_warning():
    process = subprocess.run([*RUN_ARGV, "mean,linear", "--jobs", "2"], capture_output=True, text=True)
    assert process.returncode == 0 and "leaked" not in process.stderr and "Warning" not in process.stderr


def test_thread_count_is_capped_at_processor_count():
    assert bench.run("flow.npy", "mean", threads=999).runs.threads.max() <= os.cpu_count()


def test_run_succeeds_with_read_only_installation_home_and_cache_and_non_unicode_console():
    root = Path(bench.__file__).parents[1]
    for package in ("bench", "forecasters", "datasets"):
        shutil.copytree(root / package, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A regular file at a directory's path makes that directory unwritable, even for root.
    for path in (Path("home"), *(module.parent / "__pycache__" for module in Path().glob("**/__init__.py"))):
        path.touch()
    home_variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "BENCH_CACHE"], os.path.abspath("home"))
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    process = subprocess.run(
        [*RUN_ARGV, "mean"],
        env=environment | home_variables | {"PYTHONIOENCODING": "cp936"},
        capture_output=True,
    )
    assert process.returncode == 0 and b"Nothing is cached" in process.stderr and b"R?" in process.stdout
    assert bench.read_results("out").runs.status.tolist() == ["ok", "ok"]


def test_run_writes_results_after_stdout_pipe_is_closed():
    process = subprocess.Popen([*RUN_ARGV, "mean"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    process.stdout.close()
    assert process.wait() == 0 and bench.read_results("out").runs.status.tolist() == ["ok", "ok"]


def test_run_row_records_the_gpu_in_use_and_tf32_is_disabled(monkeypatch):
    allocation_counts = [0, 0]
    tf32_flags = []
    cuda_stubs = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: 2,
        "manual_seed_all": lambda seed: None,
        "memory_stats": lambda index: {"allocation.all.allocated": allocation_counts[index]},
        "reset_peak_memory_stats": lambda: None,
        "memory_allocated": lambda: 0,
        "max_memory_allocated": lambda: 10**6 * sum(allocation_counts),
        "get_device_name": lambda index: f"Model {index}",
    }
    for name, stub in cuda_stubs.items():
        monkeypatch.setattr(torch.cuda, name, stub)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)

    class SecondGpuForecaster(Mean):
        def fit(self, train, validation):
            super().fit(train, validation)
            allocation_counts[1] += self.context.device == "cuda"
            tf32_flags.append(torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)

    results = bench.run("flow.npy", [SecondGpuForecaster(), "pod"])
    assert results.runs.device.tolist() == ["cuda:1", "cpu", "cpu"] and tf32_flags == [False]
    assert results.runs.gpu.tolist() == ["Model 1", "", ""]
    assert "On the GPU Model 1: SecondGpuForecaster." in repr(results)


@pytest.mark.parametrize(
    ("requested", "expected"),
    [("auto", ["cuda", "cuda:1", "cuda"]), ("cuda", ["cuda", "cuda:1", "cuda"]), ("cuda:1", ["cuda:1"] * 3)],
)
def test_select_device_assigns_gpus_round_robin(requested, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [select_device(requested, job_index) for job_index in range(3)] == expected


def test_scheduler_gives_concurrent_jobs_distinct_indices():
    class StubWorkerPool:
        def call_in_worker(self, worker_key, function, job):
            barrier.wait(timeout=30)
            return job.job_index

        def stop_idle_workers(self, worker_key):
            pass

    barrier = threading.Barrier(3)
    jobs = [FitJob(ForecasterSpec("mean", "mean"), None, seed) for seed in range(3)]
    assert sorted(run_locally(jobs, 3, StubWorkerPool())) == [0, 1, 2]


def test_gpu_memory_error_names_the_settings_to_lower(monkeypatch):
    def exhaust_memory(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("forecasters.neural.forecaster.train_network", exhaust_memory)
    runs = bench.run("flow.npy", "Ours=unet").runs
    assert runs.status.tolist() == ["failed", "ok"]
    assert "lower --set Ours.batch or --set Ours.width" in runs.reason[0]
