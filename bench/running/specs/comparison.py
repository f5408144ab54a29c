"""The specification of one comparison, which is built before any data is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bench.data.config import DatasetSpec
from bench.data.holdout import HoldoutDatasets
from bench.running.external import ExternalForecasts
from bench.running.specs.metric_spec import ScoringSpec
from bench.running.specs.selection import ForecasterSelection
from bench.running.specs.settings import Grid


@dataclass(frozen=True)
class Comparison:
    """A data set, and the forecasters to run on it."""

    dataset_spec: DatasetSpec
    forecasters: ForecasterSelection
    settings: Mapping[str, object] = field(default_factory=dict)
    tune: Grid = field(default_factory=dict)
    holdouts: tuple[HoldoutDatasets, ...] = (HoldoutDatasets(),)
    """The holdout data sets of each task. All the tasks share the same fits."""
    sweep: str = ""
    sweep_value: str = ""
    swept_settings: tuple[str, ...] = ()
    """The settings that a sweep varies, such as "pod.rank". Even a user's label shows them, to distinguish steps."""
    only_forecaster: str = ""
    """The name of the one forecaster to run, where the others would repeat an earlier step of the sweep."""
    external: ExternalForecasts | None = None
    scoring: ScoringSpec = field(default_factory=ScoringSpec)
