"""Adam for a wide dense layer between a ReLU and a sigmoid, without storing the gradient of its weights.

At a small batch that gradient is the product of two thin matrices, and training is limited by memory bandwidth.
Each row of weights is therefore updated during the backward pass, when that pass has to read it anyway.
"""

import math
import weakref
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from forecasters.core.jit import compile_kernel

COLUMNS_PER_BLOCK = 4096
"""The width of a block of outputs: small enough for a batch to stay in cache, and large enough to prefetch well."""


class WideWeights(nn.Parameter):
    """The weights of a wide layer, (group, inputs, outputs). `grad` stays None while a FactoredAdam trains them."""

    optimiser: weakref.ref[FactoredAdam] | None = None


def apply_wide_layer(inputs: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    """Return sigmoid(relu(`inputs`) @ `weights` + `biases`), from (batch, group, inputs) to (batch, group, outputs)."""
    optimiser = weights.optimiser() if isinstance(weights, WideWeights) and weights.optimiser else None
    if optimiser and inputs.requires_grad:
        return _WideLayerFunction.apply(inputs, biases, optimiser)
    return torch.baddbmm(biases, inputs.relu().transpose(0, 1), weights).sigmoid_().transpose(0, 1)


class FactoredAdam:
    """An `Optimiser` for WideWeights on the CPU."""

    def __init__(self, weights: WideWeights, learning_rate: Tensor, eps: float, betas: tuple[float, float]):
        self.learning_rate, self.eps, self.betas = learning_rate, eps, betas
        self.weights = weights.numpy(force=True)
        weights.optimiser = weakref.ref(self)
        # The step count and the two moments are allocated by NumPy, which requests huge pages; torch does not.
        shapes = (), weights.shape, weights.shape
        self.moments = [torch.from_numpy(np.zeros(shape, np.float32)) for shape in shapes]

    def step(self) -> None:
        """Do nothing, because the backward pass has already called `update_weights`."""

    def update_weights(
        self, inputs: np.ndarray, outputs: np.ndarray, output_gradient: np.ndarray
    ) -> list[np.ndarray]:
        """Take one Adam step from the layer's rectified `inputs`, its `outputs` and their `output_gradient`.

        Return the gradients with respect to the inputs and the biases, at the weights before the step.
        """
        step_count, first_moments, second_moments = (moment.numpy() for moment in self.moments)
        beta1, beta2 = self.betas
        step_count += 1
        bias_correction = math.sqrt(1 - beta2 ** int(step_count))
        step_size = self.learning_rate.item() * bias_correction / (1 - beta1 ** int(step_count))
        constants = np.array([step_size, self.eps * bias_correction, 1 - beta1, 1 - beta2], np.float32)
        block_input_gradients, bias_gradient = _backpropagate_and_update(
            inputs, outputs, output_gradient, self.weights, first_moments, second_moments, constants
        )
        return [block_input_gradients.sum(0), bias_gradient]


class _WideLayerFunction(torch.autograd.Function):
    """The wide layer as an autograd function whose backward pass also updates the optimiser's weights."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, biases: Tensor, optimiser: FactoredAdam) -> Tensor:
        ctx.outputs = np.empty((*inputs.shape[:2], biases.shape[2]), np.float32)
        ctx.inputs = inputs.numpy(force=True).clip(0)
        ctx.optimiser = optimiser
        _compute_logits(ctx.inputs, optimiser.weights, biases.numpy(force=True), ctx.outputs)
        return torch.from_numpy(ctx.outputs).sigmoid_()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.optimiser.update_weights(ctx.inputs, ctx.outputs, gradient.contiguous().numpy())
        return *map(torch.from_numpy, gradients), None


@compile_kernel(parallel=True)
def _compute_logits(inputs: np.ndarray, weights: np.ndarray, biases: np.ndarray, logits: np.ndarray) -> None:
    """Write `inputs` @ `weights` + `biases` of each group to `logits`, (batch, group, outputs)."""
    group_count, row_count, column_count = weights.shape
    block_count = -(-column_count // COLUMNS_PER_BLOCK)
    for task in prange(group_count * block_count):
        group = task // block_count
        start = task % block_count * COLUMNS_PER_BLOCK
        stop = min(start + COLUMNS_PER_BLOCK, column_count)
        for sample in range(len(inputs)):
            for column in range(np.uint64(start), np.uint64(stop)):
                logits[sample, group, column] = biases[group, 0, column]
        for first_row in range(0, row_count, 8):
            for sample in range(len(inputs)):
                _add_eight_rows(
                    logits[sample, group, start:stop], inputs[sample, group], weights[group], first_row, start
                )


@compile_kernel(fastmath=True)
def _add_eight_rows(
    total: np.ndarray, factors: np.ndarray, weights: np.ndarray, first_row: int, first_column: int
) -> None:
    """Add `factors[row] * weights[row, first_column:]` to `total`, for the eight rows from `first_row` on."""

    def get_term(row: int) -> Any:
        """Return the factor and the weights of `row`. Past the end, return the last row with a factor of zero."""
        clamped_row = min(row, len(weights) - 1)
        return factors[clamped_row] * np.float32(clamped_row == row), weights[clamped_row, first_column:]

    f0, w0 = get_term(first_row)
    f1, w1 = get_term(first_row + 1)
    f2, w2 = get_term(first_row + 2)
    f3, w3 = get_term(first_row + 3)
    f4, w4 = get_term(first_row + 4)
    f5, w5 = get_term(first_row + 5)
    f6, w6 = get_term(first_row + 6)
    f7, w7 = get_term(first_row + 7)
    for n in range(len(total)):
        total[n] += (
            f0 * w0[n] + f1 * w1[n] + f2 * w2[n] + f3 * w3[n] + f4 * w4[n] + f5 * w5[n] + f6 * w6[n] + f7 * w7[n]
        )  # fmt: skip


@compile_kernel(parallel=True)
def _backpropagate_and_update(
    inputs: np.ndarray,
    outputs: np.ndarray,
    output_gradient: np.ndarray,
    weights: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    constants: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Backpropagate `output_gradient` through the layer, and update `weights` and both moments in place.

    Return each column block's term of the input gradient, (blocks, batch, group, inputs), and the bias gradient.
    """
    group_count, row_count, column_count = weights.shape
    batch_size = len(inputs)
    block_count = -(-column_count // COLUMNS_PER_BLOCK)
    input_gradients = np.zeros((block_count, batch_size, group_count, row_count), np.float32)
    bias_gradient = np.zeros((group_count, 1, column_count), np.float32)
    for task in prange(group_count * block_count):
        group, block = task // block_count, task % block_count
        start = block * COLUMNS_PER_BLOCK
        stop = min((block + 1) * COLUMNS_PER_BLOCK, column_count)
        row_gradient = np.zeros(stop - start, np.float32)
        active_samples = np.empty(batch_size, np.int64)
        logit_gradient = np.empty((batch_size, stop - start), np.float32)
        for sample in range(batch_size):
            _backpropagate_sigmoid(
                output_gradient[sample, group, start:],
                outputs[sample, group, start:],
                logit_gradient[sample],
                bias_gradient[group, 0, start:],
            )
        for row in range(row_count):
            row_weights = weights[group, row, start:stop]
            factors = inputs[:, group, row]
            input_gradient = input_gradients[block, :, group, row]
            active_count = 0
            for sample in range(batch_size):  # the ReLU passes no gradient for the other samples
                active_samples[active_count] = sample
                active_count += factors[sample] > 0
            # Samples are taken in threes; the last is repeated with a factor of zero to complete a triple.
            for first in range(0, active_count, 3):
                i = active_samples[first]
                j = active_samples[min(first + 1, active_count - 1)]
                k = active_samples[min(first + 2, active_count - 1)]
                input_gradient[i], input_gradient[j], input_gradient[k] = _add_and_dot_rows(
                    row_gradient,
                    (factors[i], factors[j] * np.float32(j > i), factors[k] * np.float32(k > j)),
                    (logit_gradient[i], logit_gradient[j], logit_gradient[k]),
                    row_weights,
                )
            _apply_adam_step(
                row_gradient,
                row_weights,
                first_moments[group, row, start:stop],
                second_moments[group, row, start:stop],
                constants,
            )
    return input_gradients, bias_gradient


@compile_kernel()
def _backpropagate_sigmoid(
    output_gradient: np.ndarray, outputs: np.ndarray, logit_gradient: np.ndarray, bias_gradient: np.ndarray
) -> None:
    """Fill `logit_gradient` from the sigmoid's `outputs` and their `output_gradient`, and add it to `bias_gradient`."""
    for n in range(len(logit_gradient)):
        logit_gradient[n] = output_gradient[n] * outputs[n] * (np.float32(1) - outputs[n])
        bias_gradient[n] += logit_gradient[n]


@compile_kernel(fastmath=True)
def _add_and_dot_rows(total: np.ndarray, factors: Any, rows: Any, weights: np.ndarray) -> Any:
    """Add the three `rows`, scaled by `factors`, to `total`, and return each row's dot product with `weights`."""
    factor0, factor1, factor2 = factors
    row0, row1, row2 = rows
    dot0 = dot1 = dot2 = np.float32(0)
    for n in range(len(total)):
        weight, x0, x1, x2 = weights[n], row0[n], row1[n], row2[n]
        dot0, dot1, dot2 = dot0 + weight * x0, dot1 + weight * x1, dot2 + weight * x2
        total[n] += factor0 * x0 + factor1 * x1 + factor2 * x2
    return dot0, dot1, dot2


@compile_kernel(fastmath=True, error_model="numpy")
def _apply_adam_step(
    gradients: np.ndarray,
    weights: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    constants: np.ndarray,
) -> None:
    """Update `weights` and both moments from `gradients`, and reset `gradients` to zero.

    `constants` holds the bias-corrected step size and epsilon, 1 - beta1 and 1 - beta2.
    """
    step_size, eps, first_moment_rate, second_moment_rate = constants
    for n in range(len(gradients)):
        gradient = gradients[n]
        gradients[n] = 0
        first_moment = first_moments[n] + first_moment_rate * (gradient - first_moments[n])
        # The moment of an inactive row would decay to denormal numbers, which are slow.
        first_moment = first_moment if abs(first_moment) > np.float32(1e-30) else np.float32(0)
        second_moment = second_moments[n] + second_moment_rate * (gradient * gradient - second_moments[n])
        first_moments[n], second_moments[n] = first_moment, second_moment
        weights[n] -= step_size * first_moment / (np.sqrt(second_moment) + eps)
