"""The `hybrid` forecaster: an ensemble of regressions and networks, weighted by their errors on validation windows.

The members have different weaknesses: modal regressions lose what the POD truncates, a network needs a long dataset,
and on noise no model improves on the mean.

The design and its constants were selected on the validation windows of `kolmogorov`, `jet-irregular`, `cavity-piv`
and five APEBench scenarios, and on short excerpts from before the test splits of those flows and of NCAR's storm
sample. It received far more design effort than any competitor's architecture.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from forecasters.core.archive import add_key_prefix, extract_by_prefix
from forecasters.core.error_bank import ErrorBank
from forecasters.core.interface import Forecaster, NotApplicable, check_applicable
from forecasters.core.scaling import Statistics
from forecasters.core.windows import Windows
from forecasters.hybrid.blend import Blend, ErrorCovariance
from forecasters.hybrid.fallback import Fallback
from forecasters.hybrid.members import (
    MEMBER_CLASSES,
    STATE_OWNER_BY_MEMBER,
    fit_fast_regressions,
    fit_patch_regression,
    get_member_title,
    include_base_members,
    scale_training_budget,
    select_networks,
)
from forecasters.hybrid.model_selection import select_blend
from forecasters.hybrid.patches import PatchRegression
from forecasters.modal.linear import compute_max_rank, get_shared_reduction
from forecasters.modal.pod import Pod
from forecasters.neural.gated import GatedForecaster
from forecasters.neural.increments import IncrementForecaster
from forecasters.neural.spectral import Spectral
from forecasters.pde.forecaster import Pde

REFERENCE_POINT_COUNTS = {"network": 1750, "spectral": 1024}
"""The points per snapshot at which each grid network gets its default steps and batch; see `scale_training_budget`."""
VOLUME_RELATIVE_COST = 3
"""The ratio of a 3-D convolution's kernel size to a 2-D one's, by which the steps on a 3-D grid are divided."""
ROUND_OFF_ERROR = 1e-4
"""The regression error, in standard deviations, below which no slower member is fitted, as none could improve it."""
EARLY_EXIT_RATIO = 0.5
"""The ratio of the spectral network's error to the best regression's at or below which later members are skipped."""
EQUATION_EXIT_RATIO = 0.05
"""The ratio of the error of `pde` to the best regression's at or below which it is the only member."""
MAX_EQUATION_WINDOWS = 8
"""The limit on the validation windows for that comparison, as a forecast of `pde` can take seconds."""
MAX_SCREENING_WINDOWS = 128
"""The limit on the validation windows for the other early exits, which need only a rough error estimate."""


@dataclass
class Hybrid(Forecaster):
    """A convex blend of regressions and networks, designed for this benchmark.

    It is given no equation, and uses one set of defaults for all datasets. The members are fitted in order of cost
    (see `members`), and the weights are selected on validation windows (see `model_selection`).

    Settings: `steps`, the training steps of each network, which depend on the dataset's size if None; and the
    convolutional network's `width` and peak `learning_rate`.
    """

    steps: PositiveInt | None = None
    width: PositiveInt = 48
    learning_rate: PositiveFloat = 5e-3

    def memory(self, train: Windows) -> int:
        """Estimate the bytes for the modal members, a patch regression and the largest network or `pde`."""
        networks: list[Forecaster] = [
            self._create_budgeted_network(name, train) for name in select_networks(train)
        ]
        networks += [Pde()] if "spectral" in select_networks(train) else []
        return (
            2 * Pod().memory(train)
            + PatchRegression().memory(train)
            + max((network.memory(train) for network in networks), default=0)
        )

    def fit(self, train: Windows, validation: Windows) -> None:
        """Fit the members to `train`, select a blend on `validation`, and store the members that it uses."""
        statistics = Statistics.from_windows(train)
        std = statistics.std
        inverse_std = np.divide(statistics.active_mask, std, out=np.zeros(len(std)), where=std > 0)
        members = self.fit_members(train, validation, inverse_std)
        if members.keys() == {"pde"}:  # selecting would only repeat its slow forecasts
            blend, trial_count = Blend(members, {"pde": np.ones((), np.float32)}), 0
        else:
            blend, trial_count = select_blend(members, validation, statistics, inverse_std)
        self.state.update(add_key_prefix("blend", blend.weights))
        if blend.fallback:
            self.state.update(add_key_prefix("tether", blend.fallback.to_state()))
        error_bank = ErrorBank.from_windows(blend.predict, validation, inverse_std)
        self.state.update(add_key_prefix("ensemble", error_bank.to_state()))
        self.state["is_forced"] = np.array(blend.forcing is not None)
        stored_names = dict.fromkeys(
            STATE_OWNER_BY_MEMBER.get(name, name) for name in include_base_members(blend.weights)
        )
        for name in stored_names:
            self.state.update(add_key_prefix(name, members[name].state))
        self.summary.chosen["weights"] = {
            get_member_title(name): round(float(weights.mean()), 3) for name, weights in blend.weights.items()
        }
        if "pde" in blend.weights:
            self.summary.chosen["equations"] = members["pde"].summary.chosen["equations"]
        self.summary.notes.append(blend.describe_members())
        self.summary.trials = trial_count + sum(member.summary.trials for member in members.values())
        self.summary.parameters = sum(members[name].summary.parameters or 0 for name in stored_names)

    def predict(self, past: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        """Return the members' forecasts for `past`, averaged with weights per horizon, variable and region."""
        return self._blend.predict(past, inputs)

    def sample(
        self, past: np.ndarray, member_count: int, rng: np.random.Generator, inputs: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the forecasts for `past` plus `member_count` validation errors of the most similar forecasts."""
        error_bank = self.get_error_bank()
        if error_bank is None:
            raise NotApplicable("this hybrid was saved before version 0.4, without an ensemble; fit it again")
        return error_bank.create_members(self.predict(past, inputs), member_count, rng)

    def get_error_bank(self) -> ErrorBank | None:
        """Return the blend's validation errors, or None if the model was saved without them."""
        state = extract_by_prefix(self.state, "ensemble")
        return ErrorBank.from_state(state) if state else None

    def free_run_forcing(self) -> np.ndarray | None:
        """Return the blend's validation errors if adding them improved the variance of its decaying rollouts."""
        error_bank = self.get_error_bank()
        if error_bank is None:
            return self.state.get("forcing")  # the key in formats 1 and 2
        return error_bank.errors if self.state["is_forced"] else None

    @cached_property
    def _blend(self) -> Blend:
        """The blend and its members, restored from `state`."""
        weights = extract_by_prefix(self.state, "blend")
        members = {}
        for name in include_base_members(weights):
            member = MEMBER_CLASSES[name]() if name in MEMBER_CLASSES else self._create_network(name)
            member.state = extract_by_prefix(self.state, STATE_OWNER_BY_MEMBER.get(name, name))
            member.context = self.context
            members[name] = member
        fallback_state = extract_by_prefix(self.state, "tether")
        return Blend(members, weights, Fallback.from_state(fallback_state) if fallback_state else None)

    def fit_members(
        self, train: Windows, validation: Windows, inverse_std: np.ndarray
    ) -> dict[str, Forecaster]:
        """Fit `pde`, the fast regressions, the networks and a patch regression, in that order, with early exits."""

        def compute_min_error(
            candidates: dict[str, Forecaster], window_count: int = MAX_SCREENING_WINDOWS
        ) -> float:
            windows = validation.subsample_evenly(window_count)
            covariance = ErrorCovariance.from_members(candidates, windows, inverse_std)
            return min(covariance.compute_member_errors().values(), default=math.inf)

        equation_members = self._fit_equation(train, validation)
        equation_error = (
            compute_min_error(equation_members, MAX_EQUATION_WINDOWS) if equation_members else math.inf
        )
        if equation_error < ROUND_OFF_ERROR:
            return equation_members
        reduction = get_shared_reduction(self, train, validation, compute_max_rank(train))
        members = fit_fast_regressions(train, validation, reduction)
        if equation_members and equation_error <= EQUATION_EXIT_RATIO * compute_min_error(
            members, MAX_EQUATION_WINDOWS
        ):
            return equation_members
        regression_error = compute_min_error(members)
        members |= equation_members
        if regression_error < ROUND_OFF_ERROR:
            self.summary.notes.append("the linear forecast is at round-off, so no network was trained")
            return members
        for name in select_networks(train):
            with suppress(FloatingPointError):  # if training diverges, continue without this network
                network = self._train_network(name, train, validation)
                members[name] = network
                if (
                    name == "spectral"
                    and compute_min_error({name: network}) <= EARLY_EXIT_RATIO * regression_error
                ):
                    return members
        return members | fit_patch_regression(members, validation, reduction)

    def _fit_equation(self, train: Windows, validation: Windows) -> dict[str, Forecaster]:
        """Return the fitted member "pde" by its name, or nothing if it does not apply or finds no equation."""
        member = Pde()
        member.context = self.context
        try:
            check_applicable(member, train)
            member.fit(train, validation)
        except NotApplicable:
            return {}
        return {"pde": member}

    def _create_network(self, name: str) -> IncrementForecaster:
        if name == "spectral":
            return Spectral()
        return GatedForecaster(learning_rate=self.learning_rate, width=self.width)

    def _create_budgeted_network(self, name: str, train: Windows) -> IncrementForecaster:
        """Return the untrained network `name`, with its steps and batch size scaled to the size of `train`."""
        network = self._create_network(name)
        step_count, batch_size = scale_training_budget(
            train, network.max_default_steps, network.batch, REFERENCE_POINT_COUNTS[name]
        )
        if isinstance(network, GatedForecaster):
            relative_cost = VOLUME_RELATIVE_COST if len(train.layout.space) == 3 else 1
            step_count = math.ceil(step_count / network.count_unrolled_calls(train) / relative_cost)
        return replace(network, steps=self.steps or step_count, batch=batch_size)

    def _train_network(self, name: str, train: Windows, validation: Windows) -> Forecaster:
        """Return the network `name`, trained with a separate checkpoint, and add its statistics to `summary`."""
        network = self._create_budgeted_network(name, train)
        path = self.context.checkpoint
        network.context = replace(self.context, checkpoint=path and path.with_stem(f"{path.stem}-{name}"))
        network.fit(train, validation)
        self.summary.steps += network.summary.steps
        self.summary.resumed_s += network.summary.resumed_s
        self.summary.epoch_s = network.summary.epoch_s
        self.summary.curves = network.summary.curves
        return network
