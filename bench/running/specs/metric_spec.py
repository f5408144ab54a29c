"""Resolution of --metric and --rank-by into metrics that any process can load."""

import difflib
import inspect
import pkgutil
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from bench.data.task import Task
from bench.scoring.metric_evaluator import ScoringConfig
from bench.scoring.metrics import METRICS
from bench.scoring.window_metrics import (
    BUILTIN_METRICS,
    ForecastBatch,
    InvalidMetricError,
    MetricInfo,
    WindowMetric,
    wrap_user_metric,
)
from bench.support.digests import compute_digest, compute_file_digest
from bench.support.errors import InputError

MetricTarget = str | Callable[..., object]
"""A built-in name, FILE.py:FUNCTION, package.module:FUNCTION, or a function."""
RESERVED_NAMES = {*BUILTIN_METRICS, *METRICS, "weighted_rrmse", "rmse_std", "fluctuation_error"}


@dataclass(frozen=True)
class ScoringSpec:
    """The metrics of a comparison, by name, in a form that can be sent to another process."""

    targets: Mapping[str, MetricTarget] = field(default_factory=dict)
    rank_by: str = ""
    member_count: int = ScoringConfig.member_count

    @property
    def is_cacheable(self) -> bool:
        """Whether all metrics are built in. A user's function may read anything, so its scores are never cached."""
        return self.targets.keys() <= BUILTIN_METRICS.keys()

    def load_config(self, seed: int = 0) -> ScoringConfig:
        """Return the loaded metrics, with `seed` for a forecaster's own ensemble."""
        metrics = {name: _load_metric(name, target) for name, target in self.targets.items()}
        return ScoringConfig(metrics, self.rank_by, self.member_count, seed)


def resolve_scoring_spec(
    metrics: Iterable[MetricTarget], rank_by: MetricTarget, member_count: int
) -> ScoringSpec:
    """Return the spec of `metrics` and `rank_by`, which is one of them by name, a further metric, or empty."""
    targets: dict[str, MetricTarget] = {}

    def add_target(target: MetricTarget) -> str:
        name, resolved_target = _resolve_target(target)
        if targets.setdefault(name, resolved_target) != resolved_target:
            raise InputError(f"two metrics are called {name}; rename one function")
        return name

    for metric in metrics:
        if metric not in METRICS.keys() - BUILTIN_METRICS.keys():  # MAD and R² are always reported
            add_target(metric)
    rank_by_name = rank_by if isinstance(rank_by, str) and rank_by in ("", *targets) else add_target(rank_by)
    if rank_by_name in BUILTIN_METRICS and not BUILTIN_METRICS[rank_by_name].info.is_error:
        raise InputError(
            f"--rank-by {rank_by_name}: lower is not better for this metric; pass it to --metric"
        )
    return ScoringSpec(targets, rank_by_name, member_count)


def validate_metrics(spec: ScoringSpec, task: Task) -> None:
    """Raise InputError unless each metric of `spec` applies to `task`, and scores persistence on validation windows."""
    windows = task.validation[: 3 if task.config.p == 2 else 2]  # a transposed result then has another shape
    forecast = np.repeat(windows.past[:, -1:], windows.p, 1)
    for name, metric in spec.load_config().metrics.items():
        if metric.needs_common_unit and not task.has_common_unit:
            raise InputError(
                f"{name} would pool {', '.join(windows.layout.variables)} in physical units, but they are not one"
                " vector; use vrmse or relative_l2, choose --variables, or pass --vector"
            )
        try:
            for rows in slice(None), slice(1):
                metric.compute_statistics(
                    ForecastBatch(task, task.get_truth(windows.origins[rows]), forecast[rows])
                )
        except InvalidMetricError as error:
            raise InputError(str(error)) from error


def _resolve_target(target: MetricTarget) -> tuple[str, MetricTarget]:
    """Return the name of the metric at `target`, and `target` with an absolute path. Raise InputError if invalid."""
    if not isinstance(target, str):
        name = getattr(target, "__name__", "")
    elif target in BUILTIN_METRICS:
        return target, target
    elif target in METRICS:
        raise InputError(
            f"--rank-by {target}: it is not a mean of errors, so it has no paired intervals; use mae or mse"
        )
    elif ":" in target:
        location, _, name = target.rpartition(":")
        if location.endswith(".py"):
            target = f"{Path(location).expanduser().resolve()}:{name}"
    else:
        hint = "".join(
            f" Did you mean {name}?" for name in difflib.get_close_matches(target, BUILTIN_METRICS, 1)
        )
        raise InputError(
            f"there is no metric {target!r}; choose among {', '.join(BUILTIN_METRICS)}, or give FILE.py:FUNCTION.{hint}"
        )
    if not name.isidentifier() or name in RESERVED_NAMES:
        raise InputError(
            f"a metric is known by its function's name, which cannot be {name!r}; define it under another"
        )
    return name, target


def _load_metric(name: str, target: MetricTarget) -> WindowMetric:
    """Return the metric called `name`, built in or loaded from `target`."""
    if name in BUILTIN_METRICS:
        return BUILTIN_METRICS[name]
    function = _load_function(target) if isinstance(target, str) else target
    source = ""
    with suppress(OSError, TypeError):  # a function typed at a prompt has no source
        source = inspect.getsource(function)
    return wrap_user_metric(function, MetricInfo(title=name, source_digest=compute_digest(source)))


def _load_function(target: str) -> Callable[..., object]:
    """Return the function at `target`. Raise InputError if it cannot be loaded."""
    location, _, name = target.rpartition(":")
    try:
        if not location.endswith(".py"):
            return pkgutil.resolve_name(target)
        namespace = _run_file(location, compute_file_digest(Path(location)))
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the metric {target}: {type(error).__name__}: {error}") from error
    if name not in namespace:
        raise InputError(f"cannot load the metric {target}: the file defines no {name}")
    return namespace[name]


@cache
def _run_file(path: str, file_digest: str) -> dict[str, Callable[..., object]]:
    """Return the globals of the Python file at `path`. It runs once for each `file_digest`."""
    directory = str(Path(path).parent)
    sys.path.insert(0, directory)  # as if the file were run as a script
    try:
        return runpy.run_path(path)
    finally:
        sys.path.remove(directory)
