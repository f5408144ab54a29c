"""The optimiser protocol of the training loop, and Adam.

`Adam` calls torch's own kernel directly. The class torch.optim.Adam imports torch's compiler, which takes 1 to 2 s, and
its overhead in each step slows the small fits of the asv suite by up to 40%.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam


class Optimiser(Protocol):
    """Updates weights at a `learning_rate` that is a scalar tensor on their device, set before the backward pass."""

    learning_rate: Tensor
    moments: list[Tensor]
    """All the optimiser state that a checkpoint must hold. Resuming restores these tensors in place."""

    def step(self) -> None:
        """Update the weights from their gradients, and clear the gradients."""


class Adam:
    """Adam (Kingma and Ba, 2015) through torch's fused kernel. A complex weight counts as two real ones."""

    def __init__(
        self, weights: Sequence[Tensor], learning_rate: Tensor, eps: float, betas: tuple[float, float]
    ):
        self.learning_rate, self.eps, self.betas = learning_rate, eps, betas
        # Each entry is a weight, its first and second moments, and its step count.
        self.states = [
            (
                weight,
                torch.zeros_like(weight),
                torch.zeros_like(weight),
                torch.zeros((), device=weight.device),
            )
            for weight in weights
        ]
        self.moments = [moment for _, *moments in self.states for moment in moments]

    @torch.no_grad()
    def step(self) -> None:
        """Update the weights that have a gradient, and clear those gradients."""
        active_states = [
            (weight, weight.grad, *moments) for weight, *moments in self.states if weight.grad is not None
        ]
        if not active_states:
            return
        weights, gradients, first_moments, second_moments, step_counts = (
            [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in column]
            for column in zip(*active_states, strict=True)
        )
        adam(
            weights,
            gradients,
            first_moments,
            second_moments,
            [],
            step_counts,
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=self.learning_rate,
            weight_decay=0,
            eps=self.eps,
            maximize=False,
        )
        for weight, *_ in active_states:
            weight.grad = None
