"""The training loop of every network, with validation, early stopping and checkpoints."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from forecasters.core.archive import (
    ARCHIVE_READ_ERRORS,
    add_key_prefix,
    extract_by_prefix,
    read_archive,
    write_archive,
)
from forecasters.core.interface import Context, Summary
from forecasters.neural.cuda_graphs import GraphedFunction
from forecasters.neural.factored_adam import FactoredAdam, WideWeights
from forecasters.neural.muon import Muon
from forecasters.neural.optimisers import Adam, Optimiser
from forecasters.neural.weights import export_weights, load_weights

WARM_UP_FRACTION = 0.15
"""The fraction of a one-cycle schedule's steps over which the learning rate rises to its peak."""
ONE_CYCLE_ROUND_COUNT = 16
"""The number of evenly spaced validations and checkpoints in a one-cycle schedule."""


@dataclass(frozen=True)
class TrainingConfig:
    """The budget, learning-rate schedule and optimiser options of one fit.

    The budget is in steps, not wall time, so that a result does not depend on the speed of the machine.
    """

    batch_size: int
    step_count: int
    learning_rate: float
    steps_per_round: int
    """The number of steps in a round. Validation and a checkpoint follow each round."""
    use_one_cycle: bool = True
    """Whether the learning rate rises linearly to `learning_rate` and falls to zero; otherwise it is constant."""
    early_stopping_rounds: int | None = None
    """The number of rounds without a lower validation loss after which training stops; None never stops early."""
    use_muon: bool = False
    """Whether Muon trains the hidden layers' kernels. Adam trains all other weights."""
    max_muon_width: float = math.inf
    """The layer width above which Muon's step size stops growing."""
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-7
    max_pass_windows: int | None = None
    """The most windows in one forward pass. A larger batch accumulates gradients, so its loss must be a plain mean."""
    use_cuda_graphs: bool = False
    """Whether a GPU replays each step as a CUDA graph. The loss must then meet the conditions of `GraphedFunction`."""

    @classmethod
    def create_one_cycle(cls, batch_size: int, step_count: int, learning_rate: float) -> TrainingConfig:
        """Return a one-cycle schedule of `step_count` steps that peaks at `learning_rate`."""
        return cls(batch_size, step_count, learning_rate, math.ceil(step_count / ONE_CYCLE_ROUND_COUNT))

    def compute_learning_rate(self, step: int) -> float:
        """Return the learning rate at the zero-based `step`."""
        if not self.use_one_cycle:
            return self.learning_rate
        progress = (step + 0.5) / self.step_count
        return self.learning_rate * min(progress / WARM_UP_FRACTION, (1 - progress) / (1 - WARM_UP_FRACTION))


@dataclass
class TrainingHistory:
    """The losses and step times of each round. `validation_losses` starts with the untrained network's loss."""

    validation_losses: list[float]
    training_losses: list[float] = field(default_factory=list)
    seconds_per_step: list[float] = field(default_factory=list)
    elapsed_seconds: float = 0.0

    @property
    def best_round(self) -> int:
        """The number of rounds after which the validation loss was lowest; 0 is the untrained network."""
        return int(np.argmin(np.nan_to_num(self.validation_losses, nan=np.inf)))

    def to_header(self) -> dict[str, object]:
        """Return the history as the JSON header of a checkpoint."""
        return {
            "validation": self.validation_losses,
            "training": self.training_losses,
            "seconds_per_step": self.seconds_per_step,
            "seconds": self.elapsed_seconds,
        }

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> TrainingHistory:
        """Return the history that `to_header` stored in `header`."""
        return cls(header["validation"], header["training"], header["seconds_per_step"], header["seconds"])


class TrainingLoss(NamedTuple):
    """A loss on batches of window indices, and the loading of the data that it reads."""

    compute: Callable[[Tensor], Tensor]
    load_batches: Callable[[Sequence[np.ndarray]], Iterable[object]] = iter
    """A function that yields once for each batch of indices, when `compute` can be called on that batch."""


class TrainingStep:
    """One update of `network` on `compute_loss` of a batch, by the optimisers that `training_config` selects."""

    def __init__(
        self,
        network: nn.Module,
        compute_loss: Callable[[Tensor], Tensor],
        training_config: TrainingConfig,
        device: str,
    ):
        self.compute_loss = compute_loss
        self.max_pass_windows = training_config.max_pass_windows or training_config.batch_size
        # Fused Adam reads the learning rate as float64 on a CPU, and as float32 on a GPU.
        dtype = torch.float64 if device == "cpu" else torch.float32
        self.learning_rate = torch.zeros((), dtype=dtype, device=device)
        self.optimisers = _create_optimisers(network, training_config, self.learning_rate)

    def __call__(self, window_indices: Tensor, learning_rate: Tensor) -> Tensor:
        """Update the weights on `window_indices` at the scalar `learning_rate`, and return the loss before that."""
        self.learning_rate.copy_(learning_rate)
        total_loss: Any = 0
        for indices in window_indices.split(self.max_pass_windows):
            loss = self.compute_loss(indices)
            if len(indices) < len(window_indices):
                loss = loss * (len(indices) / len(window_indices))
            loss.backward()
            total_loss = total_loss + loss.detach()
        for optimiser in self.optimisers:
            optimiser.step()
        return total_loss


def _run_round(
    take_step: Callable[..., Tensor], loss: TrainingLoss, batches: list[np.ndarray], learning_rates: Tensor
) -> float:
    """Call `take_step` on each of `batches` with its entry of `learning_rates`, and return the mean `loss`.

    If the data are resident, the host waits for the device only once, to read that mean.
    """
    device = learning_rates.device
    loss_sum = torch.zeros((), device=device)
    device_batches = torch.from_numpy(np.concatenate(batches)).to(device).split([*map(len, batches)])
    for _, window_indices, learning_rate in zip(
        loss.load_batches(batches), device_batches, learning_rates, strict=True
    ):
        loss_sum += take_step(window_indices, learning_rate)
    return loss_sum.item() / len(batches)


def train_network(
    network: nn.Module,
    loss: TrainingLoss,
    compute_validation_loss: Callable[[], float],
    window_count: int,
    training_config: TrainingConfig,
    context: Context,
    summary: Summary,
) -> None:
    """Minimise `loss` over batches of indices below `window_count`, which are on `context.device`.

    Resume from `context.checkpoint` if it is readable, leave the weights with the lowest `compute_validation_loss` in
    `network`, and fill in `summary`. Raise FloatingPointError if no round has a finite validation loss.
    """
    # Freeing one large block makes glibc keep, and not remap, the gradients' memory at every step.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    untrained_loss = compute_validation_loss()  # this also creates a lazy module's weights for the optimisers
    training_step = TrainingStep(network, loss.compute, training_config, context.device)
    take_step = GraphedFunction(training_step) if training_config.use_cuda_graphs else training_step
    restored = _load_checkpoint(context.checkpoint, network, training_step.optimisers)
    history, best_weights = restored or (TrainingHistory([untrained_loss]), export_weights(network))
    summary.resumed_s = history.elapsed_seconds
    start_time = time.perf_counter()
    step_count, steps_per_round = training_config.step_count, training_config.steps_per_round
    early_stopping_rounds = training_config.early_stopping_rounds
    first_round = len(history.training_losses)
    step = min(first_round * steps_per_round, step_count)
    all_batches = _iterate_batches(window_count, training_config.batch_size, context.seed)
    remaining_batches = itertools.islice(all_batches, step, None)
    for round_index in context.track(range(first_round, math.ceil(step_count / steps_per_round))):
        if early_stopping_rounds and round_index - history.best_round >= early_stopping_rounds:
            break
        network.train()
        # Seeding each round gives a resumed fit the same noise and dropout as an uninterrupted one.
        torch.manual_seed(context.seed * 100_003 + round_index)
        round_steps = range(step, min(step + steps_per_round, step_count))
        round_start_time = time.perf_counter()
        batches = list(itertools.islice(remaining_batches, len(round_steps)))
        learning_rates = training_step.learning_rate.new_tensor(
            [*map(training_config.compute_learning_rate, round_steps)]
        )
        history.training_losses.append(_run_round(take_step, loss, batches, learning_rates))
        history.seconds_per_step.append((time.perf_counter() - round_start_time) / len(round_steps))
        step = round_steps.stop
        history.validation_losses.append(compute_validation_loss())
        if history.best_round == round_index + 1:
            best_weights = export_weights(network)
        history.elapsed_seconds = summary.resumed_s + time.perf_counter() - start_time
        if context.checkpoint:
            _save_checkpoint(context.checkpoint, network, training_step.optimisers, history, best_weights)
    if not np.isfinite(history.validation_losses[1:]).any():
        raise FloatingPointError("training diverged; lower the learning rate")
    load_weights(network, best_weights)
    steps_per_epoch = math.ceil(window_count / training_config.batch_size)
    summary.steps = step
    summary.chosen["best_step"] = min(history.best_round * steps_per_round, step)
    summary.epoch_s = statistics.median(history.seconds_per_step) * steps_per_epoch
    summary.parameters = sum(weight.numel() for weight in network.parameters())
    summary.curves.update(
        step=np.minimum(np.arange(len(history.validation_losses)) * steps_per_round, step).tolist(),
        training_loss=history.training_losses,
        validation_loss=history.validation_losses,
    )


def _create_optimisers(
    network: nn.Module, training_config: TrainingConfig, learning_rate: Tensor
) -> list[Optimiser]:
    """Return optimisers that share `learning_rate`, and together cover the trainable weights of `network`."""
    muon_weights: list[Tensor] = []
    adam_weights: list[Tensor] = []
    wide_weights: list[WideWeights] = []
    for weight in network.parameters():
        if isinstance(weight, WideWeights) and weight.is_cpu:
            wide_weights.append(weight)
        elif training_config.use_muon and _is_hidden_kernel(weight):
            muon_weights.append(weight)
        elif weight.requires_grad:
            adam_weights.append(weight)
    eps, betas = training_config.eps, training_config.betas
    optimisers: list[Optimiser] = [Adam(adam_weights, learning_rate, eps, betas)]
    optimisers += [FactoredAdam(weight, learning_rate, eps, betas) for weight in wide_weights]
    if muon_weights:
        optimisers.append(Muon(muon_weights, learning_rate, training_config.max_muon_width))
    return optimisers


def _is_hidden_kernel(weight: Tensor) -> bool:
    """Return whether Muon suits `weight`: not a bias, a depthwise kernel, or a wide or all-zero output layer."""
    return (
        not isinstance(weight, WideWeights) and weight.ndim > 1 and weight.shape[1] > 1 and bool(weight.any())
    )


def _collect_moments(optimisers: list[Optimiser]) -> dict[str, Tensor]:
    """Return the state tensors of all `optimisers`, by their keys in a checkpoint."""
    return {
        f"{optimiser_index}.{moment_index}": moment
        for optimiser_index, optimiser in enumerate(optimisers)
        for moment_index, moment in enumerate(optimiser.moments)
    }


def _iterate_batches(window_count: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield batches of indices below `window_count` endlessly, shuffled anew from `seed` for each epoch."""
    generator = np.random.default_rng(seed)
    while True:
        yield from np.split(generator.permutation(window_count), range(batch_size, window_count, batch_size))


def _save_checkpoint(
    path: Path,
    network: nn.Module,
    optimisers: list[Optimiser],
    history: TrainingHistory,
    best_weights: dict[str, np.ndarray],
) -> None:
    """Write the state of `network` and `optimisers`, `history` and `best_weights` to `path`, if it is writable."""
    moments = {key: moment.cpu().numpy() for key, moment in _collect_moments(optimisers).items()}
    arrays = add_key_prefix("best", best_weights) | add_key_prefix("last", export_weights(network))
    arrays |= add_key_prefix("moments", moments)
    with suppress(OSError):  # a full disk must not abort the fit
        write_archive(path, history.to_header(), arrays)


def _load_checkpoint(
    path: Path | None, network: nn.Module, optimisers: list[Optimiser]
) -> tuple[TrainingHistory, dict[str, np.ndarray]] | None:
    """Restore `network` and `optimisers` from `path`, and return the history and the best weights.

    Return None if `path` is None, missing or corrupt.
    """
    if path is None:
        return None
    try:
        header, arrays = read_archive(path)
    except ARCHIVE_READ_ERRORS:
        return None
    load_weights(network, extract_by_prefix(arrays, "last"))
    saved_moments = extract_by_prefix(arrays, "moments")
    for key, moment in _collect_moments(optimisers).items():
        moment.copy_(torch.from_numpy(saved_moments[key]))
    return TrainingHistory.from_header(header), extract_by_prefix(arrays, "best")
