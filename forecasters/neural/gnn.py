"""A message-passing network on the nearest-neighbour graphs of a mesh or of scattered points."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from forecasters.core.archive import add_key_prefix, extract_by_prefix
from forecasters.core.capabilities import Capabilities
from forecasters.core.windows import Windows
from forecasters.neural.graph import EdgeSum, create_graph_state
from forecasters.neural.increments import IncrementForecaster, IncrementNetwork

WIDTH_RATIO = 1.5
"""The width of a level over that of the next finer one."""
GATE_OFFSET_SCALE = 4
"""The factor on the per-point offsets of the gates, which lets them adapt within a short training."""


class MessageLayer(nn.Linear):
    """Sums at each target its sources' features, each times a matrix that is linear in the weights of its edge."""

    def __init__(self, edges: EdgeSum, input_width: int, output_width: int):
        super().__init__(edges.term_count * input_width, output_width)
        self.edges = edges

    def forward(self, features: Tensor) -> Tensor:
        """Map `features`, (sources, batch, input_width), to (targets, batch, output_width)."""
        sums = self.edges(features)
        result: Tensor = self.bias
        for term, matrix in zip(sums.flatten(1, 2), self.weight.chunk(len(sums), 1), strict=True):
            result = torch.addmm(result, term, matrix.T)
        return result.unflatten(0, sums.shape[1:3])


class MessageBlock(nn.Module):
    """A residual update of each point by a gated perceptron, whose first layer sums its neighbours' messages.

    Each point has its own offset of the gates, so that the rule can vary in space, as near a wall or an inflow.
    """

    def __init__(self, edges: EdgeSum, width: int):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.messages = MessageLayer(edges, width, 2 * width)
        self.gate_offsets = nn.Parameter(torch.zeros(edges.target_count, 1, width))
        self.output = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        """Return `features`, (points, batch, width), after one round of messages."""
        values, gates = self.messages(self.norm(features)).chunk(2, -1)
        return features + self.output(values * (gates + GATE_OFFSET_SCALE * self.gate_offsets).sigmoid())


class GraphLevel(nn.Module):
    """The level `level` of `graph`: an encoder block, the coarser levels at a larger `width`, and a decoder block."""

    def __init__(self, graph: Mapping[str, np.ndarray], level: int, width: int):
        super().__init__()
        point_count = len(graph[f"{level}/local/sources"])
        self.edges = EdgeSum(extract_by_prefix(graph, f"{level}/local"), point_count)
        self.positions = nn.Parameter(torch.zeros(point_count, 1, width))
        self.encoder, self.decoder = MessageBlock(self.edges, width), MessageBlock(self.edges, width)
        self.coarser_levels = nn.Sequential()
        if down_state := extract_by_prefix(graph, f"{level}/down"):
            down_edges = EdgeSum(down_state, point_count)
            up_edges = EdgeSum(extract_by_prefix(graph, f"{level}/up"), down_edges.target_count)
            coarse_width = round(WIDTH_RATIO * width)
            self.coarser_levels += nn.Sequential(
                MessageLayer(down_edges, width, coarse_width),
                GraphLevel(graph, level + 1, coarse_width),
                MessageLayer(up_edges, coarse_width, width),
            )

    def forward(self, features: Tensor) -> Tensor:
        """Map `features`, (points, batch, width), to the same shape. The skip connection is additive."""
        features = self.encoder(features + self.positions)
        return self.decoder(features + self.coarser_levels(features) if self.coarser_levels else features)


class GraphNetwork(IncrementNetwork):
    """A U-shaped graph network with the past frames as input features and the horizons as output features."""

    def __init__(
        self,
        frame_count: int,
        p: int,
        shape: tuple[int, ...],
        settings: Gnn,
        input_count: int,
        static_field_count: int,
    ):
        super().__init__(frame_count, p, shape, input_count, static_field_count)
        width = settings.width
        self.levels = GraphLevel(extract_by_prefix(settings.state, "graph"), 0, width)
        self.stem = MessageLayer(self.levels.edges, self.channel_count, width)
        self.head = MessageLayer(self.levels.edges, width, p * shape[-1])
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def compute_increments(self, channels: Tensor) -> Tensor:
        """Apply the network to `channels`, (batch, channel_count, *space), and return (batch, p × c, *space)."""
        features = channels.flatten(2).permute(2, 0, 1)
        return self.head(self.levels(self.stem(features))).permute(1, 2, 0).unflatten(2, channels.shape[2:])


@dataclass
class Gnn(IncrementForecaster):
    """A multi-scale message-passing network for meshes and scattered points. A grid is taken as its points.

    Settings: the `width` of its finest level; `levels`; the number of past `frames` in the input; `steps`; `batch`;
    the peak `learning_rate`; the `noise` on training histories; and the successive forecasts to `unroll`.

    The design and the `learning_rate` were selected in short fits, on the validation windows of `jet-irregular`.
    """

    learning_rate: PositiveFloat = 2e-2
    width: PositiveInt = 24
    levels: PositiveInt = 3
    capabilities = Capabilities()
    supports_cuda_graphs = False

    def fit(self, train: Windows, validation: Windows) -> None:
        """Store the graphs of the points of `train` in `state`, then fit the network on `train` and `validation`."""
        self.state.update(add_key_prefix("graph", create_graph_state(train.layout, self.levels)))
        super().fit(train, validation)

    def build(
        self, k: int, p: int, shape: tuple[int, ...], inputs: int = 0, static_fields: int = 0
    ) -> nn.Module:
        """Return a GraphNetwork from up to `k` snapshots of `shape`, `inputs` and `static_fields` to `p` snapshots."""
        return GraphNetwork(min(k, self.frames), p, shape, self, inputs, static_fields)
