"""The records in provenance.json: tasks, run configurations and environments, and their identifiers."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from pydantic import JsonValue, PositiveInt

from bench.data.config import DatasetConfig
from bench.data.preprocessing.outliers import Outlier
from bench.scoring.ranking_metric import RankingMetric
from bench.scoring.rollout import RolloutConfig
from bench.scoring.run_result import Trial
from bench.scoring.window_metrics import MetricInfo
from bench.support.digests import compute_digest
from bench.support.errors import InputError
from bench.support.validation import declare_stored_keys


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """The metadata of a task, from which a report is rendered without the data."""

    __pydantic_config__ = declare_stored_keys(
        "in_memory fingerprint exact_key shape axes variables directions axisymmetric dt units k p"
        " first_target outlier_count outliers masked_test_energy sample_origins sample_horizons metrics rank_by",
        config="card",
        validation_config="validation",
        test_config="test",
        ranking_metric="measure",
        window_counts="windows",
        masked_cell_count="masked_cells",
        intermittent_missing_count="stray_missing",
        bin_size="bin",
        probe_index="probe",
    )

    config: DatasetConfig
    """The training data's configuration. With holdout data sets, its `name` is that of the whole task."""
    validation_config: DatasetConfig | None = None
    """The configuration of the data set from --validation, if any."""
    test_config: DatasetConfig | None = None
    """The configuration of the data set from --test, if any."""
    in_memory: bool
    fingerprint: str
    exact_key: str = ""
    """The task's key from the exact bytes of its data, if that differs from its key. Format 1 keyed every task so."""
    shape: tuple[int, ...]
    axes: str
    variables: tuple[str, ...]
    directions: str
    axisymmetric: bool
    ranking_metric: RankingMetric
    dt: float | None
    units: dict[str, str] = field(default_factory=dict)
    """The units that the data files declare, by axis letter or variable name."""
    k: PositiveInt
    p: PositiveInt
    window_counts: tuple[int, int, int]
    """The numbers of training, validation and test windows."""
    first_target: int
    masked_cell_count: int
    intermittent_missing_count: int
    outlier_count: int = 0
    outliers: tuple[Outlier, ...] = ()
    """The first of the `outlier_count` masked outliers."""
    masked_test_energy: float | None = None
    """The largest fraction of any variable's energy in the test split that the masked outliers hold."""
    bin_size: PositiveInt
    """The number of consecutive test windows in each stored sum."""
    sample_origins: tuple[int, ...]
    sample_horizons: tuple[int, ...]
    probe_index: tuple[int, ...]
    """The spatial index of the cell whose time series is plotted."""
    metrics: dict[str, MetricInfo] = field(default_factory=dict)
    """The metrics besides the paper's six that any run on the task has, by name."""
    rank_by: str = ""
    """The name of the one that ranks the runs, or empty for `ranking_metric`."""

    @property
    def training_name(self) -> str:
        """The name of the data set that is trained on, without that of any test data set."""
        return self.config.name.removesuffix(f" to {self.test_config.name}" if self.test_config else "")

    @property
    def source_paths(self) -> list[str]:
        """The paths and glob patterns of the training, validation and test data sets."""
        configs = [config for config in (self.config, self.validation_config, self.test_config) if config]
        return [path for config in configs for path in config.source]

    def merge_metrics(self, other: TaskInfo) -> TaskInfo:
        """Return a copy with the metrics of `other` too. If the two rank by different ones, the default score ranks.

        Raise InputError if they have different metrics of one name.
        """
        for name in self.metrics.keys() & other.metrics.keys():
            if self.metrics[name] != other.metrics[name]:
                raise InputError(
                    f"the results on {self.config.name} have two different metrics called {name}; rename one"
                )
        rank_by = self.rank_by if self.rank_by == other.rank_by else ""
        return replace(self, metrics=self.metrics | other.metrics, rank_by=rank_by)

    @property
    def semantics(self) -> tuple[object, ...]:
        """The metadata that affects results, yet can differ between two cards with the same values and windows."""
        return self.variables, self.directions, sorted(self.config.periodic), self.ranking_metric.ranked


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The configuration that reproduces a run."""

    __pydantic_config__ = declare_stored_keys(
        "target overrides tune trials rollouts calibrate metrics rank_by member_count", setup_digest="setup"
    )

    target: str | None
    """A built-in forecaster's name, or a class as "FILE.py:Class" or "module:Class"; None for an instance."""
    overrides: dict[str, JsonValue] = field(default_factory=dict)
    tune: dict[str, list[JsonValue]] = field(default_factory=dict)
    trials: tuple[Trial, ...] = ()
    rollouts: tuple[RolloutConfig, ...] = ()
    """The run's rollouts, of which merging can give it several. `format_rollout_name` names their arrays."""
    setup_digest: str = ""
    """The digest of the hardware and libraries that produced the run; empty if unknown."""
    calibrate: bool = False
    """Whether validation windows were to be withheld for prediction intervals."""
    metrics: dict[str, str | None] = field(default_factory=dict)
    """The built-in name or "FILE.py:FUNCTION" of each further metric, by name; None for a function object."""
    rank_by: str = ""
    member_count: int = 16


@dataclass(frozen=True, kw_only=True)
class Environment:
    """A command, and the code and machine that ran it."""

    __pydantic_config__ = declare_stored_keys("command commit python libraries blas hardware")

    command: str
    commit: str | None
    python: str
    libraries: dict[str, str]
    blas: list[str]
    hardware: str


def compute_run_key(task_id: str, label: str, seed: int) -> str:
    """Return the key of the `RunConfig` and arrays of the run with `label` and `seed` on the task `task_id`."""
    return compute_digest(task_id, label, int(seed))


def format_rollout_name(index: int) -> str:
    """Return the name of the array that holds the errors of `RunConfig.rollouts[index]`."""
    return f"rollout-{index}" if index else "rollout"


def assign_task_id(
    task_key: str, tasks: Mapping[str, TaskInfo], is_equivalent: Callable[[TaskInfo], bool]
) -> str:
    """Return the first of `task_key`, `task_key`-2, … that `tasks` lacks, or maps to a task that `is_equivalent`."""
    candidates = (f"{task_key}-{number}" if number > 1 else task_key for number in itertools.count(1))
    return next(task_id for task_id in candidates if task_id not in tasks or is_equivalent(tasks[task_id]))


def get_task_key(task_id: str) -> str:
    """Return `task_id` without its numeric suffix: the digest of the task's data and windows."""
    return task_id.partition("-")[0]
