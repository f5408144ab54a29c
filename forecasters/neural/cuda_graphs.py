"""Replay of a tensor function as a CUDA graph, which removes the cost of launching each kernel from Python."""

import gc
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

WARM_UP_CALL_COUNT = 3
"""Eager calls before a capture. They create the library handles, workspaces and FFT plans that a capture cannot."""


class CapturedGraph(NamedTuple):
    """A CUDA graph, and the tensors at the addresses that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    arguments: list[Tensor]
    output: Tensor


class GraphedFunction:
    """Call `function`, with one CUDA graph for each combination of argument shapes that recurs on a GPU.

    Python code in `function` does not run during a replay. It must therefore have no side effects on the host, and
    must neither read a tensor's value nor copy one from the host. On a CPU every call is eager.
    """

    def __init__(self, function: Callable[..., Tensor]):
        self.function = function
        self._call_counts: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[tuple[torch.Size, ...], CapturedGraph] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy or pickle without the graphs, which refer to the original's memory."""
        return GraphedFunction, (self.function,)

    def __call__(self, *arguments: Tensor) -> Tensor:
        """Return `function(*arguments)`."""
        if not arguments[0].is_cuda:
            return self.function(*arguments)
        shapes, device = tuple(argument.shape for argument in arguments), arguments[0].device
        with self._lock, torch.cuda.device(device):
            self._call_counts[shapes] += 1
            if self._call_counts[shapes] <= WARM_UP_CALL_COUNT:
                return self._warm_up(arguments, _get_capture_stream(device))
            if self._call_counts[shapes] == WARM_UP_CALL_COUNT + 1 and _has_memory_for_graph():
                self._graphs[shapes] = self._capture(arguments, _get_capture_stream(device))
            if shapes not in self._graphs:
                return self.function(*arguments)
            graph, static_arguments, output = self._graphs[shapes]
            for static_argument, argument in zip(static_arguments, arguments, strict=True):
                static_argument.copy_(argument)
            graph.replay()
            return output.clone()

    def _warm_up(self, arguments: tuple[Tensor, ...], stream: torch.cuda.Stream) -> Tensor:
        """Return `function(*arguments)`, computed eagerly on the `stream` that will capture it."""
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            output = self.function(*arguments)
        torch.cuda.current_stream().wait_stream(stream)
        return output

    def _capture(self, arguments: tuple[Tensor, ...], stream: torch.cuda.Stream) -> CapturedGraph:
        """Record the kernels that `function` launches on `stream` for copies of `arguments`, without running them."""
        graph, static_arguments = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
        with ExitStack() as stack:
            # A garbage collection could destroy another graph, which CUDA forbids during a capture.
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            stack.enter_context(torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"))
            output = self.function(*static_arguments)
        return CapturedGraph(graph, static_arguments, output)


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the side stream of `device`. There is only one, because cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)


def _has_memory_for_graph() -> bool:
    """Return whether the current GPU can hold a second copy of the working memory, as a graph keeps its own."""
    working_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] > 2 * working_bytes
