"""The Muon optimiser (Jordan and others, 2024): momentum, with each update approximately orthogonalised.

torch.optim.Muon takes no convolution kernels, and works in bfloat16, which many CPUs only emulate.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
"""The linear, cubic and quintic coefficients of the iteration that moves singular values towards 1."""
NEWTON_SCHULZ_ITERATION_COUNT = 5
ADAM_UPDATE_RMS = 0.2
"""The typical RMS of an Adam update. Muon's updates are scaled to it, so that one learning rate serves both."""


class Muon:
    """An `Optimiser` for matrices and convolution kernels, real or complex.

    The step size grows with the square root of a kernel's width, up to `max_width`.
    """

    def __init__(self, kernels: Sequence[Tensor], learning_rate: Tensor, max_width: float = math.inf):
        self.learning_rate, self.max_width = learning_rate, max_width
        # Kernels of one shape are orthogonalised as one batch, which takes fewer operations.
        groups: defaultdict[tuple[object, ...], list[Tensor]] = defaultdict(list)
        for kernel in kernels:
            groups[kernel.dtype, *sorted(kernel.flatten(1).shape)].append(kernel)
        self.groups = list(groups.values())
        self.moments = [torch.zeros_like(_stack_as_wide_matrices(group)).detach() for group in self.groups]

    @torch.no_grad()
    def step(self) -> None:
        """Move each kernel along its orthogonalised Nesterov momentum, and clear its gradient."""
        for kernels, momentum in zip(self.groups, self.moments, strict=True):
            gradients = _stack_as_wide_matrices([kernel.grad for kernel in kernels])  # type: ignore[misc]
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = _orthogonalise_matrices(gradients.lerp_(momentum, MOMENTUM))
            step_size = self.learning_rate * (-ADAM_UPDATE_RMS * min(updates.shape[2], self.max_width) ** 0.5)
            for kernel, update in zip(kernels, updates, strict=True):
                matrix = update if len(update) == len(kernel) else update.T
                kernel.addcmul_(matrix.unflatten(1, kernel.shape[1:]), step_size)
                kernel.grad = None


def _stack_as_wide_matrices(kernels: Sequence[Tensor]) -> Tensor:
    """Return `kernels` as (kernels, rows, columns), each flattened and transposed so that rows <= columns."""
    matrices = (kernel.flatten(1) for kernel in kernels)
    return torch.stack([matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices])


def _orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Return the wide `matrices`, (batch, rows, columns), with their singular values near 1."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    # A single matrix takes the unbatched product, so that the CNN rounds as in its published results.
    is_single = len(matrices) == 1
    result = matrices[0] if is_single else matrices
    multiply_add = torch.addmm if is_single else torch.baddbmm
    result = result / (torch.linalg.vector_norm(result, dim=(-2, -1), keepdim=True) + 1e-20)
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
        gram = result @ result.mH
        polynomial = multiply_add(gram, gram, gram, beta=cubic, alpha=quintic)
        result = multiply_add(result, polynomial, result, beta=linear)
    return result.view(matrices.shape)
