"""`cnn-paper` and `cnn`: the paper's network with the paper's training procedure, and with a short schedule."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from forecasters.core.capabilities import Capabilities
from forecasters.core.scaling import Scaling
from forecasters.core.streaming import iterate_blocks
from forecasters.core.windows import Windows
from forecasters.neural.cnn.network import MIN_AXIS_LENGTH, CnnNetwork, plan_pooling
from forecasters.neural.forecaster import NetworkForecaster
from forecasters.neural.training import TrainingConfig

MAX_DEFAULT_STEPS = 2000
"""The default step count of `cnn` for snapshots of up to REFERENCE_SNAPSHOT_VALUES values."""
REFERENCE_SNAPSHOT_VALUES = 4096
"""The snapshot size above which steps are slow, so their default count falls with the square root of the size."""
MIN_DEFAULT_EPOCHS = 35
"""The number of epochs below which a large snapshot does not reduce the default step count of `cnn`."""
MAX_MUON_WIDTH = 128
"""The layer width above which Muon's step stops growing. On a large grid, the shared layer's would overshoot."""


@dataclass
class CnnForecaster(NetworkForecaster):
    """Base class for the 3D-CNN of Lopez-Martin, Le Clainche and Carro (2021). Subclasses set its training."""

    width: PositiveInt = 80
    """The width of the shared dense layer. 80 is not confirmed against the paper's Table I; its authors'
    ModelFLOWs-app uses 30 to 100."""

    capabilities = Capabilities(needs_2d_grid=True)
    supports_cuda_graphs = True

    def memory(self, train: Windows) -> int:
        """Return the estimated bytes of the dense heads and of one batch's activations, for a fit on `train`."""
        # Six copies of the heads: the weights, two moments, the best weights, and two for a checkpoint.
        head_copies = 6 * train.p * self.width
        activation_copies = 16 * train.k * self.create_training_config(train).batch_size
        return 4 * train.snapshots[0].size * (head_copies + activation_copies)

    def fit_codec(self, train: Windows) -> Scaling:
        """Return the paper's min-max scaling of each variable in `train`.

        It matches the sigmoid of the output layer, so a forecast cannot leave the training range.
        """
        return Scaling.fit_minmax(train)

    def build(self, k: int, p: int, shape: tuple[int, ...]) -> nn.Module:
        """Return a CnnNetwork from `k` to `p` snapshots of `shape`, (y, x, c)."""
        return CnnNetwork(k, p, shape, self.width)

    def fit(self, train: Windows, validation: Windows) -> None:
        """Fit on `train` and `validation`, and note in `summary` where short axes change the paper's architecture."""
        super().fit(train, validation)
        if any(1 in plan_pooling(length)[0] for length in train.layout.space):
            self.summary.notes.append("some pooling is skipped on axes of fewer than 15 points")
        if min(train.k, *train.layout.space) < MIN_AXIS_LENGTH:
            self.summary.notes.append(
                f"axes shorter than {MIN_AXIS_LENGTH}, the history's included, are padded"
            )

    def forecast_sliding_windows(self, frames: Tensor) -> Tensor:
        """Return the forecast from every k consecutive `frames`, sharing convolutions unless histories are padded."""
        assert isinstance(self.network, CnnNetwork)
        if self.state["sizes"][0] < MIN_AXIS_LENGTH:
            return super().forecast_sliding_windows(frames)
        return self.network.forecast_sliding_windows(frames)


@dataclass
class PaperCnn(CnnForecaster):
    """The 3D-CNN of Lopez-Martin, Le Clainche and Carro (2021), trained as in their paper.

    Settings: `width` of the shared dense layer; the maximum number of `epochs`; `patience`, the number of epochs
    without a lower validation loss before early stopping; `batch`; and Adam's constant `learning_rate`. The training
    defaults, the min-max scaling and the RMSE loss are the paper's.
    """

    epochs: PositiveInt = 70
    patience: PositiveInt = 10
    batch: PositiveInt = 5
    learning_rate: PositiveFloat = 1e-3

    def create_training_config(self, train: Windows) -> TrainingConfig:
        """Return a constant learning rate with early stopping, and validation after each epoch of `train`."""
        steps_per_epoch = math.ceil(len(train) / self.batch)
        return TrainingConfig(
            batch_size=self.batch,
            step_count=self.epochs * steps_per_epoch,
            learning_rate=self.learning_rate,
            steps_per_round=steps_per_epoch,
            use_one_cycle=False,
            early_stopping_rounds=self.patience,
        )


@dataclass
class Cnn(CnnForecaster):
    """The 3D-CNN of Lopez-Martin, Le Clainche and Carro (2021), with this benchmark's short one-cycle schedule.

    Settings: `width` of the shared dense layer; `steps`, which if None follow from the dataset's size; `batch`; and
    the peak `learning_rate`.

    Adam trains the heads, and Muon the layers before them. The defaults were chosen on the validation windows of
    `jet`, and of waves and a vortex street at 128×128.
    """

    steps: PositiveInt | None = None
    batch: PositiveInt = 12
    learning_rate: PositiveFloat = 2e-2

    def create_training_config(self, train: Windows) -> TrainingConfig:
        """Return the one-cycle schedule for `train`.

        A short dataset on a large grid gets fewer steps by default: each is slow, and there are few windows to fit.
        """
        size_scaled_steps = MAX_DEFAULT_STEPS * math.sqrt(REFERENCE_SNAPSHOT_VALUES / train.snapshots[0].size)
        min_steps = MIN_DEFAULT_EPOCHS * len(train) / self.batch
        default_steps = math.ceil(min(MAX_DEFAULT_STEPS, max(size_scaled_steps, min_steps)))
        schedule = TrainingConfig.create_one_cycle(
            self.batch, self.steps or default_steps, self.learning_rate
        )
        return replace(schedule, use_muon=True, max_muon_width=MAX_MUON_WIDTH, betas=(0.9, 0.95))

    @torch.no_grad()
    def initialise_network(self, encoded_snapshots: np.ndarray, train: Windows) -> None:
        """Make the network forecast about the mean of the `encoded_snapshots` of `train`, which shortens training."""
        network = self.network
        assert isinstance(network, CnnNetwork)
        kept_snapshots = train.kept(encoded_snapshots)
        mean_field = sum(block.sum(0, dtype=float) for _, block in iterate_blocks(kept_snapshots)) / len(
            kept_snapshots
        )
        network.head_biases[:] = torch.from_numpy(mean_field).flatten().logit(1e-3)
        network.heads.mul_(0.1)
        network.shared_dense.bias.fill_(1)  # so that every ReLU unit starts active
        for norm in network.norms:
            assert isinstance(norm, nn.BatchNorm3d)
            norm.momentum = 0.1  # at the paper's 0.01, the running statistics lag behind a short schedule
