"""Tensors that BytePS sums over all workers, and what each sum must be."""

import time
from collections.abc import Sequence

import byteps.mxnet as bps
import mxnet as mx
import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]

# This C function returns nothing, yet BytePS takes what is left in the register for a status.
bps.ops.MXNET_LIB_CTYPES.byteps_mxnet_declare_tensor.errcheck = lambda *_: 0

# BytePS's defaults, in elements. It sends a tensor in parts, and compresses each part by itself.
PART_LENGTH = 4_096_000 // 4
SHORTEST_COMPRESSED = 65_536 // 4


class Gradient:
    """Whole numbers that differ by place, rank and step, and are small enough to add up exactly."""

    def __init__(self, index: int, length: int) -> None:
        self.name = f"gradient {index}"
        self.array = mx.nd.zeros(length)
        self._pattern = np.random.default_rng(index).integers(2**20, size=length).astype(np.float32)

    def declare(self) -> None:
        bps.byteps_declare_tensor(self.name)

    def part_of(self, rank: int, step: int) -> Values:
        return self._pattern * (rank + 1) + step

    def total(self, step: int) -> Values:
        return sum((self.part_of(rank, step) for rank in range(1, bps.size())), self.part_of(0, step))


class TopKGradient(Gradient):
    """Each worker sends only its k largest elements, and the server only the k largest of their sum."""

    K = 1000

    def declare(self) -> None:
        bps.byteps_declare_tensor(self.name, byteps_compressor_type="topk", byteps_compressor_k=self.K)

    def part_of(self, rank: int, step: int) -> Values:
        # The workers have the pattern in common, so some of their choices coincide.
        noise = np.random.default_rng([rank, step]).standard_normal(len(self._pattern), np.float32)
        return (noise * (self._pattern / 2**20) ** 16).astype(np.float32)

    def total(self, step: int) -> Values:
        parts = [self._compress(self.part_of(rank, step)) for rank in range(bps.size())]
        return self._compress(np.sum(parts, axis=0))

    def _compress(self, values: Values) -> Values:
        if len(values) < SHORTEST_COMPRESSED:
            return values
        kept = np.zeros_like(values)
        for start in range(0, len(values), PART_LENGTH):
            largest = start + np.argpartition(np.abs(values[start : start + PART_LENGTH]), -self.K)[-self.K :]
            kept[largest] = values[largest]
        return kept


class Model:
    """Gradients that are exchanged together, as in a step of training."""

    def __init__(self, gradients: Sequence[Gradient]) -> None:
        self._gradients = gradients
        for gradient in gradients:
            gradient.declare()
        for fence in ["before", "after"]:
            bps.byteps_declare_tensor(fence)

    def introduce(self) -> None:
        """One tensor at a time, since a new key makes a server add to a map that it reads without a lock."""
        for gradient in self._gradients:
            bps.byteps_push_pull(gradient.array, name=gradient.name, is_average=False)
            gradient.array.wait_to_read()

    def step(self, step: int) -> float:
        """Sums every gradient and checks every element. Returns the seconds that the exchange took."""
        for gradient in self._gradients:
            gradient.array[:] = gradient.part_of(bps.rank(), step)
        mx.nd.waitall()

        _fence("before")
        start = time.perf_counter()
        for index, gradient in enumerate(self._gradients):
            bps.byteps_push_pull(gradient.array, name=gradient.name, priority=-index, is_average=False)
        mx.nd.waitall()
        seconds = time.perf_counter() - start
        _fence("after")

        checked = 0
        for gradient in self._gradients:
            got, expected = gradient.array.asnumpy(), gradient.total(step)
            if not np.array_equal(got, expected):
                np.testing.assert_array_equal(got, expected, f"{gradient.name} at step {step}")
            checked += got.size
        print(
            f"step {step}: {checked} sums of {bps.size()} workers are right in {len(self._gradients)} tensors"
        )
        return seconds


def _fence(name: str) -> None:
    """Waits for all workers, or a fast one's next push overwrites a sum that a slow one has yet to pull."""
    token = mx.nd.ones(1)
    bps.byteps_push_pull(token, name=name, is_average=False)
    token.wait_to_read()
