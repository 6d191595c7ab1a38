"""Replay of a function's GPU kernels as one CUDA graph."""

from collections.abc import Callable

import torch

from fewrnet.ml.training.losses import Batch, Losses

WARMUP_CALL_COUNT = 3  # Compilation, autotuning and the optimizers' allocations cannot be recorded.


class GraphedFunction:
    """Calls `function` a few times, then records it once and replays the recording.

    `function` must not read values from the device, and every call must have the same input shapes. A result is valid
    until the next call.
    """

    def __init__(self, function: Callable[[Batch], Losses]) -> None:
        self._function, self._call_count = function, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._inputs: Batch = {}
        self._outputs: Losses = {}

    def __call__(self, inputs: Batch) -> Losses:
        """Return the result of the function for `inputs`."""
        self._inputs = self._inputs or {name: torch.empty_like(tensor) for name, tensor in inputs.items()}
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._call_count += 1
        if self._call_count <= WARMUP_CALL_COUNT:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                outputs = self._function(self._inputs)
            torch.cuda.synchronize()
            return outputs
        if self._call_count == WARMUP_CALL_COUNT + 1:
            # The data loader's thread allocates pinned memory meanwhile, which the default mode rejects.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = self._function(self._inputs)
        self._graph.replay()
        return self._outputs
