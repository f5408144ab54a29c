"""The keys under which a network's weights are saved. A change to one makes existing saved models unreadable."""

import numpy as np
import pytest
import torch
from networks import NETWORKS
from torch import nn

from forecasters.core.archive import add_key_prefix
from forecasters.core.layout import Layout
from forecasters.neural.graph import create_graph_state
from forecasters.neural.weights import STORED_NAMES, export_weights, load_weights


def list_layer_keys(*layers):
    """Return the keys of the weight and the bias of each of `layers`."""
    return [f"{layer}.{name}" for layer in layers for name in ("weight", "bias")]


def list_unet_block_keys(block):
    """Return the keys of the ConvNeXt block that is stored as `block`."""
    return list_layer_keys(
        f"{block}.spatial", f"{block}.norm", f"{block}.perceptron.0", f"{block}.perceptron.2"
    )


def list_graph_level_keys(level):
    blocks = [f"{level}.encoder", f"{level}.decoder"]
    layers = [f"{block}.{name}" for block in blocks for name in ("norm", "messages", "output")]
    return [f"{level}.positions", *(f"{block}.gate_offsets" for block in blocks), *list_layer_keys(*layers)]


CNN_KEYS = [
    "heads",
    "head_biases",
    *list_layer_keys("convolutions.0", "convolutions.1", "convolutions.2", "to_horizons", "shared"),
    *list_layer_keys("norms.0", "norms.1", "norms.2"),
    *(f"norms.{stage}.running_mean" for stage in range(3)),
    *(f"norms.{stage}.running_var" for stage in range(3)),
    *(f"norms.{stage}.num_batches_tracked" for stage in range(3)),
]
STORED_KEYS = {
    "cnn": CNN_KEYS,
    "cnn-paper": CNN_KEYS,
    "pod-lstm": [
        "size",
        "change",
        "lstm.weight_ih_l0",
        "lstm.weight_hh_l0",
        "lstm.bias_ih_l0",
        "lstm.bias_hh_l0",
        *list_layer_keys("coming", "head"),
    ],
    "fno": [
        "change",
        "operator.fno_blocks.convs.0.bias",
        "operator.fno_blocks.convs.0.weight.tensor",
        "operator.fno_blocks.fno_skips.0.conv.weight",
        "operator.fno_blocks.channel_mlp_skips.0.weight",
        *list_layer_keys(
            "operator.fno_blocks.channel_mlp.0.fcs.0", "operator.fno_blocks.channel_mlp.0.fcs.1"
        ),
        *list_layer_keys("operator.lifting.fcs.0", "operator.lifting.fcs.1"),
        *list_layer_keys("operator.projection.fcs.0", "operator.projection.fcs.1"),
    ],
    "unet": [
        "change",
        "positions.0",
        "positions.1",
        "positions.2",
        *list_layer_keys("stem", "levels.coarser.0", "levels.coarser.2", "head"),
        *list_unet_block_keys("levels.before"),
        *list_unet_block_keys("levels.after"),
        *list_unet_block_keys("levels.coarser.1.before"),
        *list_unet_block_keys("levels.coarser.1.after"),
    ],
    "gnn": [
        "change",
        *list_layer_keys("stem", "head", "levels.coarser_levels.0", "levels.coarser_levels.2"),
        *list_graph_level_keys("levels"),
        *list_graph_level_keys("levels.coarser_levels.1"),
    ],
    "gated": [
        "change",
        "planes",
        "rows",
        "columns",
        *list_layer_keys("stem", "head"),
        *list_layer_keys("blocks.0.0", "blocks.1.0", "blocks.2.0", "blocks.3.0"),
        *list_layer_keys("blocks.0.2", "blocks.1.2", "blocks.2.2", "blocks.3.2"),
    ],
    "spectral": [
        "change",
        "correction",
        "gains",
        "ceilings",
        "ceiling",
        "linear",
        "freedom",
        "projection",
        "filters.weights",
    ],
}


def build_network(name):
    """Return the untrained network of `name` with all of its optional weights, and few repeated layers."""
    settings = {"fno": {"layers": 1}, "unet": {"levels": 2}}.get(name, {})
    model = NETWORKS[name](**settings)
    if name == "pod-lstm":
        return model.build(5, 2, (4,), inputs=1)
    shape = (8, 8, 2) if name.startswith("cnn") else (4, 4, 4, 2)
    model.state.update(
        sizes=np.array([5, 2, *shape]), periodic=np.array([0]), spacing=np.ones(3), aligned=np.array(True)
    )
    graph_state = create_graph_state(Layout(("u", "v"), np.ones(shape, bool)), 2)
    model.state.update(add_key_prefix("graph", graph_state))
    return model.build(5, 2, shape)


@pytest.mark.parametrize("name", NETWORKS)
def test_builtin_network_weights_round_trip_under_their_pinned_keys(name):
    expected = {key: array + 1 for key, array in export_weights(build_network(name)).items()}
    assert sorted(expected) == sorted(STORED_KEYS[name])
    network = build_network(name)
    load_weights(network, {key: np.asarray(array) for key, array in expected.items()})
    np.testing.assert_equal(export_weights(network), expected)


def test_user_module_keeps_attribute_names_that_builtin_networks_map():
    names = [*STORED_NAMES, *STORED_NAMES.values()]
    original, restored = (nn.ModuleDict({name: nn.Linear(1, 1) for name in names}) for _ in range(2))
    weights = export_weights(original)
    assert list(weights) == list_layer_keys(*names)
    load_weights(restored, weights)
    torch.testing.assert_close(restored.state_dict(), original.state_dict())
