"""The properties that a forecaster declares, because the runner cannot safely infer them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a forecaster needs and guarantees. Assign one to the class attribute `capabilities`.

    A subclass may add randomness or training, so it does not inherit `deterministic` or `needs_fit`.
    """

    deterministic: bool = False
    """Whether the fit is independent of the seed, so that one seed suffices to rank it."""
    takes_inputs: bool | None = None
    """Whether the forecaster receives known inputs. If None, it does if `predict` has the parameter `inputs`."""
    needs_grid: bool = False
    """Whether scattered points are unsupported. The forecaster is then reported as not applicable to them."""
    needs_2d_grid: bool = False
    """Whether everything but a 2-D grid is unsupported."""
    needs_fit: bool = True
    """If False, the forecaster learns nothing from the data: `fit` receives k, p and the layout, but no snapshots."""
