"""Runs a training step as one CUDA graph, since launching its hundreds of small kernels takes longer than they do."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_MOST_SHAPES = 128


@dataclass
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Tensor


class Replay:
    """Calls `step` the first time it meets some shapes, records it the second time, and from then on replays that.

    A replay runs no Python, so all that changes between steps must be in tensors on the GPU.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self.step, self.pool = step, torch.cuda.graph_pool_handle()  # the graphs take turns, so they share memory
        self.recordings: dict[tuple[torch.Size, ...], _Recording | None] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.recordings:
            if len(self.recordings) < _MOST_SHAPES:
                self.recordings[shapes] = None
            return self.step(*inputs)
        recording = self.recordings[shapes] = self.recordings[shapes] or self._record(inputs)
        for recorded, given in zip(recording.inputs, inputs, strict=True):
            recorded.copy_(given)
        recording.graph.replay()
        return recording.result.clone()

    def _record(self, examples: tuple[Tensor, ...]) -> _Recording:
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in examples]
        with torch.cuda.graph(graph, self.pool):
            result = self.step(*inputs)
        return _Recording(graph, inputs, result)
