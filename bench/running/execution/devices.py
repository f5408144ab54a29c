"""Selection of a fit's thread count and device, and detection of the device that the fit used."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import requires, version
from typing import NamedTuple

import loky

from bench.support.console import print_status
from bench.support.errors import InputError


class Device(NamedTuple):
    """A device's name in PyTorch and, for a GPU, its model."""

    name: str = "cpu"
    gpu_model: str = ""


def compute_local_thread_count(requested_count: int | None, job_count: int) -> int:
    """Return the threads per local fit: `requested_count`, or else the core count divided by `job_count`.

    The result is capped at the processor count, as further threads would only contend with each other.
    """
    omp_threads = os.environ.get("OMP_NUM_THREADS", "")
    core_count = int(omp_threads) if omp_threads.isdecimal() else loky.cpu_count(only_physical_cores=True)
    thread_count = min(requested_count or max(1, core_count // job_count), loky.cpu_count())
    if requested_count and thread_count < requested_count:
        print_status(
            f"Using {thread_count} threads and not {requested_count}, as there are no more processors"
        )
    return thread_count


def require_device(requested: str, is_remote: bool) -> None:
    """Raise InputError if `requested` is not a device name or, unless `is_remote`, is a GPU that this machine lacks."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", requested):
        raise InputError(f"--device {requested}: choose auto, cpu, cuda or cuda:N")
    if requested.startswith("cuda") and not is_remote:
        import torch

        gpu_index = int(requested.partition(":")[2] or 0)
        if gpu_index >= torch.cuda.device_count():
            raise InputError(f"--device {requested}: PyTorch finds no such GPU; use --device cpu")


def select_device(requested: str, job_index: int = 0) -> str:
    """Return the device for `requested`, the value of --device. GPUs are assigned round-robin by `job_index`."""
    if is_certainly_cpu(requested):
        return "cpu"
    import torch

    if requested == "auto" and not torch.cuda.is_available():
        return "cpu"
    return requested if ":" in requested else _format_gpu_name(job_index % max(1, torch.cuda.device_count()))


@contextmanager
def use_device(device: str) -> Iterator[None]:
    """Make `device` the one that a bare "cuda" refers to, and release torch's unused GPU memory on exit."""
    torch = sys.modules.get("torch")
    with ExitStack() as stack:
        if torch and device != "cpu":
            stack.callback(torch.cuda.empty_cache)
            if ":" in device:
                stack.enter_context(torch.cuda.device(device))
        yield


def is_gpu_memory_error(error: BaseException) -> bool:
    """Return whether `error` is torch's report that a GPU allocation failed."""
    return "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError)


def is_certainly_cpu(requested: str) -> bool:
    """Return whether `select_device(requested)` gives the CPU; False if only importing torch could determine that."""
    if requested != "auto":
        return requested == "cpu"
    if torch := sys.modules.get("torch"):
        return not torch.cuda.is_available()
    return version("torch").endswith("+cpu") or sys.platform == "darwin" or _is_cuda_driver_missing()


def _is_cuda_driver_missing() -> bool:
    """Return whether torch is a CUDA build for Linux, as PyPI's is, on a machine without NVIDIA's driver."""
    if sys.platform != "linux" or not any(name.startswith("nvidia-") for name in requires("torch") or ()):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return True
    return False


def count_gpu_allocations() -> dict[int, int]:
    """Return, by GPU index, the number of memory allocations that this process has made."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return {}
    indices = range(torch.cuda.device_count())
    return {index: torch.cuda.memory_stats(index).get("allocation.all.allocated", 0) for index in indices}


def detect_used_device(initial_allocation_counts: dict[int, int]) -> Device:
    """Return the first GPU with more allocations than in `initial_allocation_counts`, or else the CPU.

    A forecaster may ignore its assigned device, and run on the CPU or on another GPU.
    """
    for index, allocation_count in count_gpu_allocations().items():
        if allocation_count > initial_allocation_counts.get(index, 0):
            return Device(_format_gpu_name(index), sys.modules["torch"].cuda.get_device_name(index))
    return Device()


def _format_gpu_name(gpu_index: int) -> str:
    return f"cuda:{gpu_index}" if gpu_index else "cuda"
