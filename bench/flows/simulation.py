"""Creation of a flow from a card, and caching of its simulated snapshots."""

import importlib
import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench.flows.flow import Flow
from bench.support import cache
from bench.support.console import print_status, track_progress
from bench.support.digests import compute_digest, compute_file_digest
from bench.support.errors import InputError
from bench.support.validation import validate_as
from forecasters.core.archive import ARCHIVE_READ_ERRORS

SOLVER_NAMES = ("jet", "cylinder", "kolmogorov", "navier_stokes")


def create_flow(table: Mapping[str, object], card_label: object = "the card") -> Flow:
    """Return the flow that a card's [flow] `table` defines. Raise InputError, naming `card_label`, if it is invalid."""
    settings = dict(table)
    solver_name = str(settings.pop("solver", None))
    if solver_name not in SOLVER_NAMES:
        raise InputError(
            f"{card_label}: flow.solver is {solver_name!r}; choose one of {', '.join(SOLVER_NAMES)}"
        )
    flow_class = getattr(
        importlib.import_module(f"bench.flows.{solver_name}"), solver_name.title().replace("_", "")
    )
    return validate_as(flow_class, settings, f"{card_label}, in its [flow] table")


def load_flow_snapshots(flow: Flow, name: str) -> np.ndarray:
    """Memory-map the cached snapshots of `flow`, simulating them first if they are absent or corrupt.

    `name` identifies the flow in progress and error messages.
    """
    source_digests = [compute_file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    cache_key = f"{type(flow).__name__.lower()}-{compute_digest(flow.model_dump(), source_digests)}"
    with cache.open_entry("flows", cache_key) as directory:
        snapshots_path = directory / "snapshots.npy"
        checksum_path = directory / "checksum.txt"
        with suppress(*ARCHIVE_READ_ERRORS):
            # Verify the file before mapping it, because Windows cannot replace a mapped file.
            if compute_file_digest(snapshots_path) == checksum_path.read_text():
                return np.load(snapshots_path, mmap_mode="r")
        _simulate_to_file(flow, name, snapshots_path)
        checksum_path.write_text(compute_file_digest(snapshots_path))
        return np.load(snapshots_path, mmap_mode="r")


def _simulate_to_file(flow: Flow, name: str, path: Path) -> None:
    """Write the snapshots of `flow` to `path` as float32. Raise InputError if they diverge or exceed the disk.

    Each finished trajectory is flushed to a partial file, from which an interrupted simulation resumes.
    """
    layout = flow.create_layout()
    shape = (flow.trajectory_count * flow.snapshots, *layout.shape)
    size_bytes = 4 * math.prod(shape)
    if size_bytes > shutil.disk_usage(path.parent).free:
        raise InputError(
            f"{name} needs {size_bytes / 1e9:.1f} GB; lower its snapshots, or move the cache with BENCH_CACHE"
        )
    print_status(f"Simulating {name}; the result is cached")
    # The matrices are too small to parallelise, and one thread makes the result independent of the core count.
    partial_path = path.with_suffix(".partial")
    trajectory_bytes = size_bytes // flow.trajectory_count
    with threadpool_limits(1), partial_path.open("r+b" if partial_path.exists() else "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        first_trajectory = max(0, partial_path.stat().st_size - file.tell()) // trajectory_bytes
        file.seek(first_trajectory * trajectory_bytes, os.SEEK_CUR)
        indices = track_progress(range(first_trajectory * flow.snapshots, shape[0]), name)
        for index, snapshot in zip(indices, flow.resume_snapshots(first_trajectory), strict=False):
            if not np.isfinite(snapshot[layout.valid]).all():
                file.close()
                partial_path.unlink()
                raise InputError(f"{name} diverged at snapshot {index}; raise the card's steps_per_snapshot")
            file.write(snapshot.astype("<f4").tobytes())
            if (index + 1) % flow.snapshots == 0:
                file.flush()
                os.fsync(file.fileno())
    partial_path.replace(path)
