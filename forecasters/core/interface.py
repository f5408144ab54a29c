"""The interface that every forecaster implements."""

import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from forecasters.core.capabilities import Capabilities
from forecasters.core.error_bank import ErrorBank
from forecasters.core.windows import Windows


class NotApplicable(Exception):
    """Raised when a forecaster does not support the dataset. The message should say what would make it apply."""


class BadSetting(ValueError):
    """Raised when a setting is incompatible with the windows, such as more lags than the history length k."""


@dataclass(frozen=True)
class Context:
    """The execution environment that the runner assigns to `Forecaster.context` before a fit."""

    seed: int = 0
    """The seed for all random draws of the fit."""
    device: str = "cpu"
    """The torch device to compute on."""
    checkpoint: Path | None = None
    """The file in which to store training progress, so that an interrupted fit can resume, or None."""
    track: Callable[[range], Iterable[int]] = iter
    """A function that iterates over a range while displaying progress."""
    shared: dict[object, Any] | None = None
    """Intermediate results that built-in forecasters share when they fit the same windows; None for any other."""


@dataclass
class Summary:
    """The tuning, size and training statistics of a fit, for the report. Saved models store these field names."""

    chosen: dict[str, object] = field(default_factory=dict)
    """The values that were selected on validation windows, by setting name."""
    trials: int = 0
    """The number of configurations that were compared on validation windows."""
    steps: int = 0
    """The number of optimiser steps."""
    parameters: int | None = None
    """The number of fitted parameters, or None if unknown."""
    epoch_s: float | None = None
    """The training time per epoch in seconds, or None."""
    resumed_s: float = 0.0
    """The seconds of work that the fit reused, from a checkpoint or from `Context.shared`."""
    notes: list[str] = field(default_factory=list)
    """Remarks about the fit, one sentence each."""
    curves: dict[str, list[float]] = field(default_factory=dict)
    """The series that the report plots, such as losses and mode energies, by name."""


class Forecaster(ABC):
    """The base class of all forecasters: models that predict the next p snapshots from the last k.

    Subclass it and implement `fit` and `predict`, both in physical units. The constructor's arguments are the
    forecaster's settings, which `--set` and `--tune` change. In array shapes, `*space` stands for the spatial axes
    and `c` for the number of variables.
    """

    context = Context()
    """The `seed` and `device` to use. The runner sets this attribute before it calls `fit`."""
    capabilities: ClassVar[Capabilities] = Capabilities()
    """What the forecaster needs and guarantees. `uses_seed = False` is short for declaring it `deterministic`."""
    depends_on: ClassVar[Iterable[str | Path] | None] = None
    """The files or directories that the forecaster reads besides its modules; `()` if there are none.

    A plug-in's scores are cached only if its own class sets this attribute, and only until one of those paths or
    modules changes.
    """

    @abstractmethod
    def fit(self, train: Windows, validation: Windows) -> None:
        """Fit the model to the `train` windows. Use the `validation` windows for all tuning and early stopping."""

    @abstractmethod
    def predict(self, past: np.ndarray) -> np.ndarray:
        """Return the forecast, (batch, p, *space, c), for the read-only histories `past`, (batch, k, *space, c).

        A window's forecast must not depend on the rest of the batch or on earlier calls. To use known inputs, add a
        second parameter, `inputs`. It receives an array (batch, k + p, inputs), or None if the dataset has none.
        A parameter `static_fields` likewise receives those of each window, (batch, *space, fields), or None.
        """

    def sample(self, past: np.ndarray, member_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return an ensemble of forecasts, (batch, `member_count`, p, *space, c). Implementing this is optional.

        Draw all random numbers from `rng`. To use known inputs, add `inputs` or `static_fields`, as for `predict`.
        """
        raise NotImplementedError

    def has_inputs_parameter(self) -> bool:
        """Return whether the methods that a user implements have an `inputs` parameter."""
        return "inputs" in get_parameter_names(self.predict)[1:]

    def takes_static_fields(self) -> bool:
        """Return whether the methods that a user implements have a `static_fields` parameter."""
        return "static_fields" in get_parameter_names(self.predict)[1:]

    def roll_out_on_device(
        self,
        past: np.ndarray,
        step_count: int,
        inputs: np.ndarray | None,
        static_fields: np.ndarray | None = None,
    ) -> Iterator[np.ndarray] | None:
        """Return the rollout from `past` by a faster route than repeated calls of `predict`, or None (the default)."""
        return None

    def get_error_bank(self) -> ErrorBank | None:
        """Return the errors that `sample` adds to a forecast, so that it need not be repeated; by default None."""
        return None

    def free_run_forcing(self) -> np.ndarray | None:
        """Return samples of the forecast error, (n, p, *space, c), to use as stochastic forcing, or None (the default).

        Long runs and `forecast --sample` add a random sample, with a random sign, to each forecast, so that the
        rollout keeps its variance and does not decay to the mean. Scores and `--rollout` never use the forcing.
        """
        return None

    def check(self, train: Windows) -> None:  # noqa: B027
        """Raise NotApplicable if the data in `train` is unsupported, or BadSetting if a setting conflicts with it.

        The runner calls this method before any training starts. By default it accepts all data.
        """

    def memory(self, train: Windows) -> int:
        """Return an estimate of the bytes that fitting `train` needs in addition to the dataset (by default, 0)."""
        return 0

    @cached_property
    def summary(self) -> Summary:
        """The fit's statistics, which the report shows. Set them in `fit`.

        `chosen` is a dictionary of the selected settings, and `notes` a list of sentences. `trials`, `steps` and
        `parameters` count the configurations compared, the optimiser steps and the fitted parameters.
        """
        return Summary()

    @cached_property
    def state(self) -> dict[str, np.ndarray]:
        """A dictionary for the fitted arrays, initially empty.

        A forecaster can be saved and loaded if `predict` depends only on `state` and on the settings.
        """
        return {}

    def export_state(self) -> dict[str, np.ndarray]:
        """Return the arrays to save: `state`, plus any objects that a subclass serialises only when it is saved."""
        return self.state


def call_predict(
    forecaster: Forecaster,
    past: np.ndarray,
    inputs: np.ndarray | None,
    static_fields: np.ndarray | None = None,
) -> np.ndarray:
    """Return `forecaster.predict(past)`, passing `inputs` and `static_fields` too if the forecaster takes them."""
    arguments = {"inputs": inputs} if takes_inputs(forecaster) else {}
    if forecaster.takes_static_fields():
        arguments["static_fields"] = static_fields
    return forecaster.predict(past, **arguments)


def has_sample(forecaster: Forecaster | type[Forecaster]) -> bool:
    """Return whether `forecaster`, an instance or a class, implements `sample`."""
    forecaster_class = forecaster if isinstance(forecaster, type) else type(forecaster)
    # A forecaster may use the name for something else, such as a setting.
    method = forecaster_class.sample
    return (
        method is not Forecaster.sample
        and inspect.isfunction(method)
        and len(get_parameter_names(method)) > 3
    )


def call_sample(
    forecaster: Forecaster,
    past: np.ndarray,
    member_count: int,
    rng: np.random.Generator,
    inputs: np.ndarray | None,
    static_fields: np.ndarray | None = None,
) -> np.ndarray:
    """Return `forecaster.sample(past, member_count, rng)`, with those of `inputs` and `static_fields` that it takes."""
    names = get_parameter_names(forecaster.sample)
    arguments = {
        name: value for name, value in (("inputs", inputs), ("static_fields", static_fields)) if name in names
    }
    return np.asarray(forecaster.sample(past, member_count, rng, **arguments))


def takes_inputs(forecaster: Forecaster) -> bool:
    """Return whether `forecaster` receives known inputs, by its declaration or else by its signatures."""
    declared = forecaster.capabilities.takes_inputs
    return forecaster.has_inputs_parameter() if declared is None else declared


def resolve_capabilities(forecaster: Forecaster | type[Forecaster]) -> Capabilities:
    """Return the capabilities of `forecaster`, an instance or a class, without guarantees that it only inherits."""
    forecaster_class = forecaster if isinstance(forecaster, type) else type(forecaster)
    attributes = {**vars(forecaster_class), **vars(forecaster)}
    capabilities = forecaster.capabilities
    if "capabilities" not in attributes and not forecaster_class.__module__.startswith("forecasters."):
        capabilities = replace(capabilities, deterministic=False, needs_fit=True)
    if "uses_seed" in attributes:
        capabilities = replace(capabilities, deterministic=not attributes["uses_seed"])
    return capabilities


def check_applicable(forecaster: Forecaster, train: Windows) -> None:
    """Raise NotApplicable or BadSetting if the capabilities of `forecaster`, or its `check`, rule out `train`."""
    capabilities, layout = forecaster.capabilities, train.layout
    if (capabilities.needs_grid or capabilities.needs_2d_grid) and layout.points is not None:
        grid = "a 2-D grid" if capabilities.needs_2d_grid else "a grid"
        raise NotApplicable(f"needs {grid}; interpolate the points onto one with --resample 64x64")
    if capabilities.needs_2d_grid and len(layout.space) == 3:
        raise NotApplicable("needs a 2-D grid; slice one out of the volume, for example with --crop z=0")
    if capabilities.needs_2d_grid and len(layout.space) == 1:
        raise NotApplicable("needs a 2-D grid; if the points are a flattened one, give it with --grid NYxNX")
    forecaster.check(train)


def get_parameter_names(method: Callable[..., object]) -> tuple[str, ...]:
    """Return the names of the parameters of `method`."""
    if inspect.ismethod(method):
        return _inspect_parameter_names(method.__func__)[1:]
    return _inspect_parameter_names.__wrapped__(method)


@lru_cache(256)
def _inspect_parameter_names(method: Callable[..., object]) -> tuple[str, ...]:
    """Return the names of the parameters of `method`. Inspection takes as long as a small forecast, so it is cached."""
    # Annotations stay unevaluated, because they may use names that are imported only under TYPE_CHECKING.
    return tuple(inspect.signature(method, annotation_format=Format.STRING).parameters)
