"""Isolation of fits from each other: process-wide state, and the arrays that a forecaster receives."""

import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from forecasters.core.chunks import allocate_scratch
from forecasters.core.layout import Layout
from forecasters.core.windows import Windows


@contextmanager
def isolate_global_state(seed: int, threads: int) -> Iterator[None]:
    """Apply `seed` and a limit of `threads` to the libraries that are already imported.

    On exit, revert a forecaster's changes to the working directory, warning filters, and NumPy and torch modes.
    """
    with ExitStack() as stack:
        stack.enter_context(chdir(os.curdir))
        stack.enter_context(threadpool_limits(threads))
        stack.enter_context(np.errstate(over="ignore", invalid="ignore"))
        stack.enter_context(warnings.catch_warnings())
        seed_global_generators(seed)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
            torch.set_num_threads(threads)
            # TF32 keeps only three digits, and a seed repeats only if cuDNN uses fixed, deterministic kernels.
            for backend, name, value in (
                (torch.backends.cuda.matmul, "allow_tf32", False),
                (torch.backends.cudnn, "allow_tf32", False),
                (torch.backends.cudnn, "deterministic", True),
                (torch.backends.cudnn, "benchmark", False),
            ):
                stack.callback(setattr, backend, name, getattr(backend, name))
                setattr(backend, name, value)
        yield


def seed_global_generators(seed: int) -> None:
    """Set `seed` in the global random generators of Python, NumPy and, if it is imported, torch."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def copy_read_only(windows: Windows) -> Windows:
    """Return a read-only deep copy of `windows`, in which no array is a view of the test split or the runner's data."""
    return _copy_recursively(windows)


def _copy_recursively(value: Any) -> Any:
    if isinstance(value, Windows | Layout):
        field_copies = {field.name: _copy_recursively(getattr(value, field.name)) for field in fields(value)}
        return replace(value, **field_copies)
    if isinstance(value, tuple):
        return tuple(map(_copy_recursively, value))
    if not isinstance(
        value, np.ndarray
    ):  # a StreamedArray cannot be written to, and has no rows beyond its split
        return value
    copy = allocate_scratch(value.shape, value.dtype)
    copy[...] = value
    copy.flags.writeable = False
    return copy
