"""Every built-in network at a small size, and a task that all of them accept."""

from functools import partial

import numpy as np
import xarray as xr
from synthetic import create_test_task, create_waves

from forecasters.neural.cnn.forecasters import Cnn, PaperCnn
from forecasters.neural.fno import Fno
from forecasters.neural.gated import GatedForecaster
from forecasters.neural.gnn import Gnn
from forecasters.neural.pod_lstm import PodLstm
from forecasters.neural.spectral import Spectral
from forecasters.neural.unet import Unet


class UncheckedSpectral(Spectral):
    def check(self, train):
        """Accept a masked grid too, so that every network runs on the same tasks."""


NETWORKS = {
    "cnn": partial(Cnn, steps=48),
    "cnn-paper": partial(PaperCnn, epochs=5),
    "pod-lstm": partial(PodLstm, steps=48, hidden=16, rank=4),
    "fno": partial(Fno, steps=48, width=8),
    "unet": partial(Unet, steps=48, width=4),
    "gnn": partial(Gnn, steps=48, width=4),
    "gated": partial(GatedForecaster, steps=48, width=8),
    "spectral": partial(UncheckedSpectral, steps=48),
}


def create_network_task(has_gaps_and_inputs=False):
    """Return a task with k = 5 and p = 2 on a periodic 16×17 grid.

    If `has_gaps_and_inputs`, the grid is non-uniform instead, with a masked cell, missing values and a known input.
    """
    values = create_waves(140, 16, 17, noise=0.05)
    if not has_gaps_and_inputs:
        return create_test_task(values, periodic="xy", k=5, p=2)
    values[np.random.default_rng(0).random(values.shape) < 0.01] = values[:, 3, 4] = np.nan
    variables = {name: (("time", "y", "x"), values[..., index]) for index, name in enumerate("uv")}
    coordinates = {"time": np.arange(140), "y": np.arange(16) ** 1.2, "x": np.arange(17.0)}
    dataset = xr.Dataset(variables | {"forcing": ("time", np.sin(np.arange(140)))}, coordinates)
    return create_test_task(dataset, inputs="forcing", k=5, p=2)
