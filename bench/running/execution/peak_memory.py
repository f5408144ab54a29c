"""Measurement of how far the memory of this process, and of its GPU, rises during a block of code."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

SAMPLING_INTERVAL_SECONDS = 0.01
"""The resident memory is sampled, because the system's own high-water mark covers the whole life of a process."""


@dataclass
class PeakMemory:
    """The largest rise of resident memory and of torch's GPU allocations, in megabytes; None if not measured."""

    host_mb: float | None = None
    gpu_mb: float | None = None


@contextmanager
def measure_peak_memory() -> Iterator[PeakMemory]:
    """Yield a PeakMemory that is filled in on exit. A peak shorter than SAMPLING_INTERVAL_SECONDS may be missed."""
    process, is_finished = psutil.Process(), threading.Event()
    initial_bytes = peak_bytes = process.memory_info().rss

    def sample_memory() -> None:
        nonlocal peak_bytes
        while not is_finished.wait(SAMPLING_INTERVAL_SECONDS):
            peak_bytes = max(peak_bytes, process.memory_info().rss)

    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    initial_gpu_bytes = 0
    if cuda and cuda.is_initialized():
        cuda.reset_peak_memory_stats()
        initial_gpu_bytes = cuda.memory_allocated()
    peak, sampler = PeakMemory(), threading.Thread(target=sample_memory, daemon=True)
    sampler.start()
    try:
        yield peak
    finally:
        is_finished.set()
        sampler.join()
    peak.host_mb = round((max(peak_bytes, process.memory_info().rss) - initial_bytes) / 1e6, 1)
    if cuda and cuda.is_initialized() and cuda.max_memory_allocated() > initial_gpu_bytes:
        peak.gpu_mb = round((cuda.max_memory_allocated() - initial_gpu_bytes) / 1e6, 1)
