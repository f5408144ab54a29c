"""The members of `hybrid`: their names, how they are fitted, and which networks a dataset gets.

Saved models store these names:

- "pde", on a periodic grid.
- Fast regressions: "persistence", "linear", "local" (`ar`), "pod", "opinf", "remainder" (`pod` plus the POD residual
  of the last snapshot) and, on a grid, "stencil".
- Networks: "spectral" (a learned spectral time stepper) and "network" (gated residual convolutions).
- A patch regression: "guided", which is stacked on "network", or "patches" where there is no such network.
- Only in models that an earlier version saved: "mean", "dmd", "lstm" and "detailed" ("guided" plus the POD
  residual of the network's forecast).
"""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from forecasters.baselines.autoregression import Ar
from forecasters.baselines.naive import Linear, Mean, Persistence
from forecasters.core.interface import Forecaster, call_predict
from forecasters.core.periodicity import is_unmasked_and_periodic
from forecasters.core.windows import Windows
from forecasters.hybrid.patches import PatchRegression, StackedPatchRegression, build_patches
from forecasters.hybrid.stencil import Stencil
from forecasters.modal.dmd import Dmd
from forecasters.modal.linear import Reduction
from forecasters.modal.opinf import OpInf
from forecasters.modal.pod import Pod
from forecasters.neural.gated import GatedForecaster
from forecasters.neural.pod_lstm import PodLstm
from forecasters.neural.spectral import Spectral
from forecasters.pde.forecaster import Pde

MAX_EPOCHS = 100
"""The limit on a network's passes over the training windows, which shortens training on a small dataset."""
STACKING_WINDOW_FRACTION = 0.2
"""The limit on the stacked regressions' training windows, as a fraction of the network's steps × batch size.

Each of those windows needs a network forecast, so the limit keeps their cost below that of training.
"""


class PodWithResidual(Pod):
    """The forecast of `pod` plus the POD residual of the last snapshot: the component outside the modes' span."""

    def predict_from_base(self, past: np.ndarray, base_forecast: np.ndarray) -> np.ndarray:
        """Return `base_forecast` plus the residual of the last snapshot of `past`, at every horizon."""
        return base_forecast + (past[:, -1:] - self.project_snapshots(past[:, -1:]))


class StackedPatchRegressionWithResidual(StackedPatchRegression):
    """A stacked patch regression that keeps the POD residual of the base forecast.

    A short dataset has few modes, so the residual can be most of that forecast.
    """

    def predict_from_base(self, past: np.ndarray, base_forecast: np.ndarray) -> np.ndarray:
        """Return the stacked regression's forecast plus the residual of `base_forecast`."""
        return super().predict_from_base(past, base_forecast) + (
            base_forecast - self.project_snapshots(base_forecast)
        )


MEMBER_CLASSES: dict[str, Callable[[], Forecaster]] = {
    "persistence": Persistence,
    "mean": Mean,
    "linear": Linear,
    "local": Ar,
    "pod": Pod,
    "dmd": Dmd,
    "opinf": OpInf,
    "pde": Pde,
    "remainder": PodWithResidual,
    "stencil": Stencil,
    "patches": PatchRegression,
    "guided": StackedPatchRegression,
    "detailed": StackedPatchRegressionWithResidual,
    "lstm": PodLstm,
    "spectral": Spectral,
}
"""The class of each member by name, except for "network", whose width is a setting of `hybrid`."""
STATE_OWNER_BY_MEMBER = {"remainder": "pod", "detailed": "guided"}
"""For each member that shares another's `state`, the member under whose name that state is stored."""
BASE_BY_MEMBER = {"remainder": "pod", "guided": "network", "detailed": "network"}
"""For each member that takes another's forecast as input, the name of that base member."""
TRANSLATION_EQUIVARIANT_MEMBERS = ("pde", "spectral", "network", "stencil")
"""The members that apply one rule to all cells. They generalise best to snapshots unlike the training data."""


TITLE_BY_MEMBER = {
    "local": "ar",
    "remainder": "pod with residual",
    "stencil": "stencil regression",
    "network": "gated convolutions",
    "patches": "patch regression",
    "guided": "stacked patch regression",
}
"""The manual's name for each member whose stored name differs."""


def get_member_title(name: str) -> str:
    """Return the manual's name for the member that is stored as `name`."""
    return TITLE_BY_MEMBER.get(name, name)


def include_base_members(names: Iterable[str]) -> list[str]:
    """Return `names` and their base members without duplicates, each base before the members that depend on it."""
    ordered_names = []
    for name in names:
        ordered_names += [BASE_BY_MEMBER.get(name, name), name]
    return list(dict.fromkeys(ordered_names))


def predict_members(
    members: Mapping[str, Forecaster], names: Iterable[str], past: np.ndarray, inputs: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return, by name, the forecasts for `past` of the `members` in `names` and of their base members."""
    forecasts: dict[str, np.ndarray] = {}
    for name in include_base_members(names):
        member = members[name]
        if isinstance(member, PodWithResidual | StackedPatchRegression):
            forecasts[name] = member.predict_from_base(past, forecasts[BASE_BY_MEMBER[name]])
        else:
            forecasts[name] = call_predict(member, past, inputs)
    return forecasts


def fit_fast_regressions(train: Windows, validation: Windows, reduction: Reduction) -> dict[str, Forecaster]:
    """Fit and return, by name, the baselines, the stencil if it applies, and the modal regressions on `reduction`."""
    members: dict[str, Forecaster] = {"persistence": Persistence(), "local": Ar()}
    if train.k > 1:
        members["linear"] = Linear()
    if Stencil.is_applicable(train.layout):
        members["stencil"] = Stencil()
    for member in members.values():
        member.fit(train, validation)
    pod, opinf, pod_with_residual = Pod(), OpInf(), PodWithResidual()
    pod.fit_coefficients(reduction)
    opinf.fit_coefficients(reduction)
    pod_with_residual.state = pod.state
    return members | {"pod": pod, "opinf": opinf, "remainder": pod_with_residual}


def fit_patch_regression(
    members: Mapping[str, Forecaster], validation: Windows, reduction: Reduction
) -> dict[str, Forecaster]:
    """Fit and return, by name, a patch regression, which is stacked on "network" if `members` has that."""
    patches = build_patches(reduction)
    network = members.get("network")
    if not isinstance(network, GatedForecaster):
        standalone = PatchRegression()
        standalone.fit_patches(patches, reduction)
        return {"patches": standalone}
    max_window_count = math.ceil(network.summary.steps * network.batch * STACKING_WINDOW_FRACTION)
    stacked = StackedPatchRegression()
    stacked.fit_on_base(network, validation, patches, reduction, max_window_count)
    return {"guided": stacked}


def select_networks(train: Windows) -> list[str]:
    """Return the names of the networks that apply to `train`, in training order.

    Any grid gets the convolutional network, preceded by the spectral one if it is unmasked and periodic.
    """
    if train.layout.points is not None:
        return []
    return ["spectral", "network"] if is_unmasked_and_periodic(train) else ["network"]


def scale_training_budget(
    train: Windows, step_count: int, batch_size: int, reference_point_count: int
) -> tuple[int, int]:
    """Return the steps and batch size for `train`, given those for snapshots of `reference_point_count` points.

    Larger snapshots get fewer steps and a smaller batch, so that the total work stays the same. The batch size stays
    between 2 and twice `batch_size`, and the steps within `step_count` and MAX_EPOCHS.
    """
    size_ratio = reference_point_count / math.prod(train.layout.space)
    scaled_batch_size = int(np.clip(round(batch_size * math.sqrt(size_ratio)), 2, 2 * batch_size))
    equal_work_steps = step_count * batch_size * size_ratio / scaled_batch_size
    epoch_limit_steps = MAX_EPOCHS * len(train) / scaled_batch_size
    return math.ceil(min(step_count, equal_work_steps, epoch_limit_steps)), scaled_batch_size
