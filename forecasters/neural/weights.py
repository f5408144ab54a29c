"""Conversion between a network's `state_dict` and the arrays that a saved model stores."""

import numpy as np
import torch
from torch import Tensor, nn

STORED_NAMES = {
    "change_scale": "change",
    "coefficient_scale": "size",
    "future_input_layer": "coming",
    "horizon_projection": "to_horizons",
    "shared_dense": "shared",
    "encoder_block": "before",
    "decoder_block": "after",
    "coarser_levels": "coarser",
    "linear_step": "linear",
    "correction_scale": "freedom",
    "max_shell_energies": "ceilings",
    "max_total_energy": "ceiling",
}
"""The stored name of each attribute of a BuiltinModule that is not stored under its Python name.

Stored names are part of the saved-model format. To rename a parameter, buffer or submodule, add an entry here.
"""


class BuiltinModule(nn.Module):
    """Base class of the modules to which STORED_NAMES applies. A user's module keeps its `state_dict` keys."""


def export_weights(network: nn.Module) -> dict[str, np.ndarray]:
    """Return a host copy of each tensor in the `state_dict` of `network`, by stored key."""
    modules = dict(network.named_modules())
    return {
        _get_stored_key(key, modules): value.cpu().numpy().copy()
        for key, value in network.state_dict().items()
        if isinstance(value, Tensor)
    }


def load_weights(network: nn.Module, weights: dict[str, np.ndarray]) -> None:
    """Copy `weights`, as returned by `export_weights`, into `network`."""
    modules = dict(network.named_modules())
    state_dict_keys = {_get_stored_key(key, modules): key for key in network.state_dict()}
    network.load_state_dict(
        {state_dict_keys.get(key, key): torch.from_numpy(array) for key, array in weights.items()}
    )


def _get_stored_key(state_dict_key: str, modules: dict[str, nn.Module]) -> str:
    """Return the stored key for `state_dict_key`. `modules` maps dotted paths to the network's submodules."""
    names = state_dict_key.split(".")
    stored_names = []
    for depth, name in enumerate(names):
        parent = modules.get(".".join(names[:depth]))
        stored_names.append(STORED_NAMES.get(name, name) if isinstance(parent, BuiltinModule) else name)
    return ".".join(stored_names)
