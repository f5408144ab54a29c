"""The command, code and machine that produced a result, with the user's home directory redacted."""

import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from bench.store.records import Environment
from bench.support.digests import compute_digest

PACKAGE_NAME = "flowcast-bench"
RECORDED_LIBRARIES = (
    PACKAGE_NAME,
    "numpy",
    "scipy",
    "numba",
    "pandas",
    "scikit-learn",
    "pydmd",
    "torch",
    "neuraloperator",
)
KERNEL_ENVIRONMENT_VARIABLES = (
    "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES",
    "NUMBA_CPU_NAME",
    "NUMBA_CPU_FEATURES",
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_CBWR",
)
"""The variables that select CPU kernels, and so can make one processor round like another."""


def capture_environment() -> Environment:
    """Return the command line, commit, library versions and hardware of this process."""
    program = Path(sys.argv[0])
    if program.parts[-2:] == ("bench", "__main__.py") or program.stem == PACKAGE_NAME:
        command = shlex.join(["python", "-m", "bench", *map(redact_home, sys.argv[1:])])
    else:
        command = "bench.run(…) from Python"
    return Environment(
        command=command,
        commit=_read_git_commit(),
        python=platform.python_version(),
        libraries=get_library_versions(),
        blas=_get_blas_architectures(),
        hardware=_describe_hardware(),
    )


def compute_setup_digest(hardware: str, library_versions: Mapping[str, str], kernels: Sequence[str]) -> str:
    """Return a digest of `hardware`, `library_versions` and `kernels`, which determine a fit's rounding errors."""
    return compute_digest(hardware, library_versions, kernels)


def compute_current_setup_digest() -> str:
    """Return the digest of this process's hardware, library versions and CPU kernels."""
    overrides = [
        f"{name}={os.environ[name]}" for name in KERNEL_ENVIRONMENT_VARIABLES if os.environ.get(name)
    ]
    return compute_setup_digest(
        _describe_hardware(), get_library_versions(), _get_blas_architectures() + overrides
    )


@cache
def get_library_versions() -> dict[str, str]:
    """Return the version of each of `RECORDED_LIBRARIES` that is installed, by name."""
    versions = {}
    for name in RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def redact_home(text: str) -> str:
    """Return `text` with "~" for the user's home directory in every path."""
    home = os.path.expanduser("~")
    return text.replace(home + os.sep, "~" + os.sep) if len(home) > 1 else text


@cache
def _get_blas_architectures() -> list[str]:
    return sorted({str(pool.get("architecture")) for pool in threadpool_info() if pool["user_api"] == "blas"})


@cache
def _describe_hardware() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}"
    return f"{_describe_processor()}, {os.cpu_count()} cores, {memory_gib:.0f} GiB, {system}"


def _describe_processor() -> str:
    """Return the CPU's name with its family and model, as virtual machines give several generations one name."""
    with suppress(OSError, KeyError):
        cpu_info = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        return f"{cpu_info['model name']} (family {cpu_info['cpu family']}, model {cpu_info['model']})"
    return platform.processor()


def _read_git_commit() -> str | None:
    """Return the checkout's commit hash, noting local changes; None for an installed copy, which has a version."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    with suppress(OSError, subprocess.CalledProcessError):
        head = subprocess.check_output(
            ["git", "rev-parse", "--short=12", "HEAD"], cwd=root, text=True
        ).strip()
        changes = subprocess.check_output(
            ["git", "status", "--porcelain", "bench", "forecasters", "datasets"], cwd=root
        )
        return f"{head} with local changes" if changes else head
    return None
