"""Checks of available memory, which reject a job that cannot fit before it starts."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from bench.support.errors import InputError

SHRINK_ADVICE = "shrink it with --crop, --downsample, --variables, --every, --skip or --stop"
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_available_bytes() -> float:
    """Return the bytes that this process may still allocate, under a batch system's or container's limit too."""
    free_sizes = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit > 0:
                free_sizes.append(soft_limit - used_bytes)
        free_sizes += _read_cgroup_free_sizes()
    return float(max(0, min(free_sizes)))


def require_memory(required_bytes: float, operation: str, advice: str = SHRINK_ADVICE) -> None:
    """Raise InputError, naming `operation` and ending with `advice`, unless `required_bytes` are available."""
    available_bytes = get_available_bytes()
    if required_bytes > available_bytes:
        raise InputError(
            f"{operation} needs about {required_bytes / 1e9:.1f} GB of memory, and"
            f" {available_bytes / 1e9:.1f} GB is free; {advice}"
        )


def _read_cgroup_free_sizes() -> Iterator[int]:
    """Yield the free bytes of the process's cgroup and of its ancestors, as Slurm limits the job and not the task."""
    if not CGROUP_MEMBERSHIP_PATH.exists():
        return
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroup version 2
            root = CGROUP_ROOT
            limit_name, usage_name = "memory.max", "memory.current"
        elif "memory" in controllers.split(","):  # cgroup version 1
            root = CGROUP_ROOT / "memory"
            limit_name, usage_name = "memory.limit_in_bytes", "memory.usage_in_bytes"
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # a container hides the file, or the limit is "max"
                limit = int((root / level / limit_name).read_text())
                yield limit - _read_cgroup_usage(root / level / usage_name)


def _read_cgroup_usage(path: Path) -> int:
    """Return the bytes in the usage file at `path`, less the page cache that the kernel can reclaim; 0 if absent."""
    usage = 0
    with suppress(OSError):
        usage = int(path.read_text())
        statistics = dict(map(str.split, path.with_name("memory.stat").read_text().splitlines()))
        for name in ("active_file", "inactive_file"):
            usage -= int(statistics.get(f"total_{name}", statistics.get(name, 0)))  # version 1 has the totals
    return usage
