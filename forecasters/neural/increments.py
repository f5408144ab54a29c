"""The input encoding and the training procedure of `fno`, `unet`, `gnn`, `spectral` and the convolutions of `hybrid`.

They share both, so that a comparison between them measures only the architecture.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from forecasters.core.capabilities import Capabilities
from forecasters.core.chunks import iterate_chunks
from forecasters.core.streaming import prefetch
from forecasters.core.windows import Windows
from forecasters.neural.batches import BatchLoader
from forecasters.neural.forecaster import NetworkForecaster
from forecasters.neural.limits import clamp_forecast, compute_limits
from forecasters.neural.training import TrainingConfig, TrainingLoss
from forecasters.neural.weights import BuiltinModule

MAX_CALIBRATION_VALUES = 2**22
"""The maximum number of snapshot values from which the RMS change at one horizon is estimated."""
DEFAULT_EPOCHS = 200
"""The passes over the training windows after which a network gains little more from a short dataset."""
MIN_UNROLLED_SNAPSHOTS = 3
"""The number of snapshots that training forecasts by default. With a smaller p, it feeds forecasts back."""
NOISE_EXPONENT = 6
"""The power of the uniform variate that scales a window's noise. Most windows get little, which preserves accuracy."""
BYTES_PER_CELL, MAX_PASS_CELLS = 4096, 2**17
"""The activations of one cell in one call, and the most cells, summed over windows and calls, in one pass on a CPU."""


class IncrementNetwork(BuiltinModule):
    """Base class of networks that forecast the change from the last snapshot.

    The input is the last snapshot and the differences between the last `frame_count` snapshots. Differences and
    outputs are scaled by the RMS change, so that their size does not depend on the time step.
    """

    change_scale: Tensor
    """The RMS change of each variable from the last snapshot to each horizon, (p, 1, ..., 1, c)."""
    limits: Tensor
    """The lower and upper limits to which forecasts are clamped outside training, (2, c)."""

    def __init__(
        self, frame_count: int, p: int, shape: tuple[int, ...], input_count: int, static_field_count: int = 0
    ):
        super().__init__()
        variable_count = shape[-1]
        self.frame_count, self.input_count, self.static_field_count = (
            frame_count,
            input_count,
            static_field_count,
        )
        self.channel_count = (
            frame_count * variable_count + (frame_count + p) * input_count + static_field_count
        )
        self.register_buffer("change_scale", torch.ones(p, *[1] * (len(shape) - 1), variable_count))
        self.register_buffer("limits", torch.tensor([[-math.inf], [math.inf]]), persistent=False)

    def compute_increments(self, channels: Tensor) -> Tensor:
        """Map `channels`, (batch, channel_count, *space), to (batch, p × c, *space) in units of `change_scale`."""
        raise NotImplementedError

    def forward(self, past: Tensor, *known_arrays: Tensor) -> Tensor:
        """Map `past`, (batch, k, *space, c), to (batch, p, *space, c).

        `known_arrays` are any inputs, each value of which is a uniform channel, and then any static fields.
        """
        p = len(self.change_scale)
        last_snapshot = past[:, -1:]
        differences = past[:, -self.frame_count :].diff(dim=1) / self.change_scale[0]
        channels = torch.cat([last_snapshot, differences], 1).movedim(1, -2).flatten(-2)
        if self.input_count:
            input_values = known_arrays[0][:, -self.frame_count - p :].flatten(1)
            input_channels = input_values.view(len(input_values), *[1] * (channels.ndim - 2), -1)
            channels = torch.cat([channels, input_channels.expand(*channels.shape[:-1], -1)], -1)
        if self.static_field_count:
            channels = torch.cat([channels, known_arrays[-1]], -1)
        increments = self.compute_increments(channels.movedim(-1, 1))
        forecast = last_snapshot + increments.unflatten(1, (p, -1)).movedim(2, -1) * self.change_scale
        return forecast if self.training else clamp_forecast(forecast, last_snapshot, self.limits)


@dataclass
class IncrementForecaster(NetworkForecaster):
    """Trains an IncrementNetwork, with Muon for the kernels and Adam for the other weights.

    Noise on the histories and unrolled forecasts both teach the network to damp its errors in a rollout.
    """

    steps: PositiveInt | None = None
    """The number of optimiser steps; if None, see `count_steps`."""
    batch: PositiveInt = 8
    learning_rate: PositiveFloat = 1e-2
    """The peak of the one-cycle schedule."""
    frames: PositiveInt = 3
    """The number of most recent snapshots in the network's input."""
    noise: NonNegativeFloat = 0.15
    """The maximum standard deviation of the noise on a training history, as a fraction of its next RMS change."""
    unroll: PositiveInt | None = None
    """The number of successive forecasts from each training window; None gives enough for MIN_UNROLLED_SNAPSHOTS."""
    max_default_steps = 2400
    max_validation_windows = 128
    supports_cuda_graphs = True
    base_sampling_weight = 4.0
    """The constant term of a window's sampling weight. The other term is its squared change over the mean one."""

    @property
    def periodic(self) -> list[bool]:
        """Whether each space axis of the fitted grid is periodic."""
        dimension_count = len(self.state["sizes"]) - 3  # the sizes are (k, p, *space, c)
        return [axis in self.state["periodic"] for axis in range(dimension_count)]

    capabilities = Capabilities(needs_grid=True)

    def memory(self, train: Windows) -> int:
        """Return the estimated bytes of one pass's activations on `train`, on a CPU."""
        cell_count = self._count_cells_per_window(train)
        return BYTES_PER_CELL * min(self.batch * cell_count, max(MAX_PASS_CELLS, cell_count))

    def _count_cells_per_window(self, train: Windows) -> int:
        return self.count_unrolled_calls(train) * math.prod(train.layout.space)

    def count_steps(self, train: Windows) -> int:
        """Return `steps`, or those of DEFAULT_EPOCHS on `train`, between a third and all of `max_default_steps`."""
        epoch_steps = math.ceil(DEFAULT_EPOCHS * len(train) / self.batch)
        return self.steps or min(self.max_default_steps, max(self.max_default_steps // 3, epoch_steps))

    def count_unrolled_calls(self, train: Windows) -> int:
        """Return the number of successive network calls per training window.

        This is `unroll` or its default, reduced until at least half of the windows in `train` have enough targets.
        """
        max_call_count = self.unroll or math.ceil(MIN_UNROLLED_SNAPSHOTS / train.p)
        return next(
            call_count
            for call_count in range(max_call_count, 0, -1)
            if 2 * len(_find_unrollable_origins(train, call_count)) >= len(train)
        )

    def create_training_config(self, train: Windows) -> TrainingConfig:
        """Return the one-cycle schedule of the settings, with Muon for the kernels."""
        max_pass_windows = max(1, MAX_PASS_CELLS // self._count_cells_per_window(train))
        return replace(
            TrainingConfig.create_one_cycle(self.batch, self.count_steps(train), self.learning_rate),
            use_muon=True,
            max_pass_windows=max_pass_windows if self.context.device == "cpu" else None,
        )

    def initialise_network(self, encoded_snapshots: np.ndarray, train: Windows) -> None:
        """Set the network's `change_scale` and `limits` from the `encoded_snapshots` of `train`."""
        assert isinstance(self.network, IncrementNetwork)
        origins = train.subsample_evenly(max(1, MAX_CALIBRATION_VALUES // encoded_snapshots[0].size)).origins
        reduced_axes = tuple(range(encoded_snapshots.ndim - 1))
        for horizon, change_scale in enumerate(self.network.change_scale):
            changes = encoded_snapshots[origins + horizon] - encoded_snapshots[origins - 1]
            mean_squares = np.square(changes).mean(reduced_axes, float)
            change_scale[:] = torch.from_numpy(np.sqrt(mean_squares).clip(1e-6))
        self.state["limits"] = compute_limits(encoded_snapshots)
        self.network.limits = torch.from_numpy(self.state["limits"])

    def create_loss(self, loader: BatchLoader, train: Windows) -> TrainingLoss:
        """Return the mean RMSE of unrolled, noisy windows, on batches of indices into `train`.

        Fast-changing windows hold most of the error and start most divergences, so several indices map to each.
        """
        call_count = self.count_unrolled_calls(train)
        origins = _find_unrollable_origins(train, call_count)
        rms_changes = _compute_rms_changes(loader.host_targets, origins)
        sampled_indices = _resample_by_change(rms_changes, self.base_sampling_weight, len(train))
        sampled_origins = loader.upload_array(origins[sampled_indices])
        is_varying = self.state["scale"] > 0
        varying_mask = loader.upload_array(is_varying)
        has_constant_cells = not is_varying.all()
        max_amplitudes = loader.upload_array(self.noise * rms_changes[sampled_indices])
        max_amplitudes = max_amplitudes.view(-1, *[1] * (is_varying.ndim + 1))
        frame_count = min(train.k, self.frames)

        def compute_loss(window_indices: Tensor) -> Tensor:
            batch_origins = sampled_origins[window_indices]
            past = loader.gather_histories(batch_origins, frame_count)
            if self.noise:
                max_amplitude = max_amplitudes[window_indices]
                unit_noise = torch.randn_like(past)
                amplitude = max_amplitude * torch.rand_like(max_amplitude) ** NOISE_EXPONENT * varying_mask
                past = past + unit_noise * amplitude
            errors = []
            for call_index in range(call_count):
                forecast = self.network(past, *loader.gather_inputs(batch_origins))
                errors.append(loader.compute_window_rmse(forecast, batch_origins))
                if call_index + 1 < call_count:
                    feedback = forecast * varying_mask if has_constant_cells else forecast
                    past = torch.cat([past, feedback], 1)[:, -frame_count:]
                    batch_origins = batch_origins + train.p
            return torch.stack(errors).mean()

        offsets = range(-frame_count, call_count * train.p)
        return self._attach_loader(compute_loss, loader, train, origins[sampled_indices], offsets)

    def _build_network(self) -> nn.Module:
        """Return an untrained network, with the `limits` from `state` if it has them."""
        network = super()._build_network()
        if "limits" in self.state:  # a network that was saved in format 1 has none
            network.limits = torch.from_numpy(self.state["limits"])
        return network


def _find_unrollable_origins(train: Windows, call_count: int) -> np.ndarray:
    """Return the origins of `train` that have targets for `call_count` successive forecasts."""
    if call_count == 1:
        return train.origins
    return np.intersect1d(train.origins, train.find_all_origins(train.k, call_count * train.p))


def _compute_rms_changes(snapshots: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Return the RMS change of `snapshots` from the last of a history to the first target, for each of `origins`."""

    def read_pairs(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        times = np.union1d(origins[rows] - 1, origins[rows])
        return snapshots[times], np.searchsorted(times, origins[rows])

    # A list of small tensors would pin the freed memory of every chunk in the allocator's heap.
    rms_changes = torch.empty(len(origins), dtype=torch.float32)
    chunks = list(iterate_chunks(len(origins), math.prod(snapshots.shape[1:])))
    for rows, (block, indices) in zip(chunks, prefetch(read_pairs, chunks), strict=True):
        changes = torch.from_numpy(block[indices] - block[indices - 1]).flatten(1)
        rms_changes[rows] = changes.square().mean(1).sqrt()
    return rms_changes.numpy()


def _resample_by_change(rms_changes: np.ndarray, base_weight: float, sample_count: int) -> np.ndarray:
    """Return `sample_count` indices into `rms_changes`, by deterministic systematic resampling.

    The weight of an index is `base_weight` plus its squared change over the mean squared change.
    """
    squared_changes = np.square(rms_changes, dtype=float)
    cumulative_weights = np.cumsum(base_weight + squared_changes / (squared_changes.mean() or 1))
    quantiles = (np.arange(sample_count) + 0.5) / sample_count
    return np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
