"""Modules that stand in for `torch.nn.Embedding` and `EmbeddingBag`, with their rows in a table.

The table's optimiser takes its step at the end of each `backward()`, so the modules have no parameters to
give to one of PyTorch's.
"""

import contextlib
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ._errors import UsageError
from ._request import Request
from ._tables import Floats, Table

__all__ = ["Embedding", "EmbeddingBag"]

# An older prefetch is forgotten, so that those which are never used take bounded memory.
_MOST_PREFETCHES = 8


class _Prefetch:
    def __init__(self, ids: NDArray[np.int64]) -> None:
        self.ids = ids
        self.rows: Request[Floats] | None = None


class _Traffic:
    """The pulls and pushes of all modules that use one table, so that a backward pass makes one step."""

    def __init__(self, table: Table) -> None:
        self._table = weakref.proxy(table)
        self._prefetches: deque[_Prefetch] = deque(maxlen=_MOST_PREFETCHES)
        self._gradients: list[tuple[NDArray[np.int64], Tensor]] = []
        self._pushes: deque[Request[None]] = deque()
        self.accumulators = 0
        self.awaits_backward = False

    def prefetch(self, ids: NDArray[np.int64]) -> None:
        self._prefetches.append(prefetch := _Prefetch(ids))
        # The rows of a synchronous table must come from after this step.
        if not (self._table.staleness == 0 and self.awaits_backward):
            prefetch.rows = self._table.pull_async(ids)

    def pull(self, ids: NDArray[np.int64]) -> Floats:
        prefetch = next((each for each in self._prefetches if np.array_equal(each.ids, ids)), None)
        if prefetch is not None:
            self._prefetches.remove(prefetch)
        rows: Floats = ((prefetch and prefetch.rows) or self._table.pull_async(ids)).result()
        while self._pushes and self._pushes[0].done():
            self._pushes.popleft().result()
        return rows

    def collect(self, ids: NDArray[np.int64], gradients: Tensor) -> None:
        self._gradients.append((ids, gradients.detach().to("cpu", torch.float32, copy=True)))
        torch.autograd.Variable._execution_engine.queue_callback(self.push)

    def push(self) -> None:
        if self.accumulators or not self._gradients:
            return
        ids, gradients = zip(*self._gradients, strict=True)
        self._gradients, self.awaits_backward = [], False
        joined = gradients[0] if len(gradients) == 1 else torch.cat(gradients)
        self._pushes.append(self._table.push_async(np.concatenate(ids), joined))
        if self._table.staleness == 0:
            for prefetch in self._prefetches:
                prefetch.rows = self._table.pull_async(prefetch.ids)

    def discard(self) -> None:
        self._gradients.clear()


_traffic_of: weakref.WeakKeyDictionary[Table, _Traffic] = weakref.WeakKeyDictionary()


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, anchor: Tensor, table: Table, traffic: _Traffic, ids: NDArray[np.int64]
    ) -> Tensor:
        context.table, context.traffic, context.ids = table, traffic, ids
        return torch.from_numpy(traffic.pull(ids))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, None, None]:
        context.traffic.collect(context.ids, gradients[0])
        return None, None, None, None


class _TableModule(torch.nn.Module):
    def __init__(self, table: Table, padding_idx: int | None, freeze: bool) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise TypeError(f"the first argument must come from worker.table(...), and is {table!r}")
        self.table = table
        self.embedding_dim = table.dim
        self.padding_idx = padding_idx
        self.freeze = freeze
        self._traffic = _traffic_of.setdefault(table, _Traffic(table))

    def extra_repr(self) -> str:
        return repr(self.table)

    def prefetch(self, input: Tensor) -> None:
        """Starts to pull the rows of a later batch, which the call with the same ids then uses.

        On a synchronous table the rows are exact. On any other, they lack this worker's steps between now and
        that call.
        """
        self._traffic.prefetch(self._ids_of(input))

    @contextlib.contextmanager
    def accumulate(self) -> Iterator[None]:
        """Makes one step of all backward passes in the `with` block, at its end."""
        self._traffic.accumulators += 1
        try:
            yield
        except BaseException:
            self._traffic.discard()
            raise
        finally:
            self._traffic.accumulators -= 1
        self._traffic.push()

    def _ids_of(self, input: Tensor) -> NDArray[np.int64]:
        """A flat copy, without the padding."""
        if input.is_floating_point() or input.is_complex() or input.dtype == torch.bool:
            raise TypeError(f"ids must be integers, and not {input.dtype}")
        ids: NDArray[np.int64] = input.detach().cpu().numpy().astype(np.int64).reshape(-1)
        return ids if self.padding_idx is None else ids[ids != self.padding_idx]

    def _rows_of(self, input: Tensor) -> Tensor:
        """A row for each id that is no padding, on the device of the ids."""
        learns = torch.is_grad_enabled() and not self.freeze
        # Autograd calls `backward` only for a function that has an input with a gradient.
        anchor = torch.empty(0, requires_grad=learns)
        rows: Tensor = _Lookup.apply(anchor, self.table, self._traffic, self._ids_of(input))
        self._traffic.awaits_backward |= learns
        return rows.to(input.device)

    def _weight_and_indices(self, input: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """The arguments that make PyTorch's own functions look these ids up: a weight, indices and a padding
        index.
        """
        rows = self._rows_of(input)
        if self.padding_idx is None:
            return rows, torch.arange(input.numel(), device=input.device).view(input.shape), None
        is_used = input != self.padding_idx
        indices = is_used.reshape(-1).cumsum(0).view(input.shape) * is_used
        return functional.pad(rows, (0, 0, 1, 0)), indices, 0


class Embedding(_TableModule):
    """`torch.nn.Embedding` on a table, for ids of any size.

    The id `padding_idx` gives zeros, and learns nothing. With `freeze`, the table is only read.
    """

    def __init__(self, table: Table, padding_idx: int | None = None, *, freeze: bool = False) -> None:
        super().__init__(table, padding_idx, freeze)

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_idx is None:
            return self._rows_of(input).view(*input.shape, self.embedding_dim)
        weight, indices, padding = self._weight_and_indices(input)
        return functional.embedding(indices, weight, padding)


class EmbeddingBag(_TableModule):
    """`torch.nn.EmbeddingBag` on a table, for ids of any size. With `freeze`, the table is only read."""

    def __init__(
        self,
        table: Table,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        freeze: bool = False,
    ) -> None:
        super().__init__(table, padding_idx, freeze)
        if mode not in ("sum", "mean", "max"):
            raise UsageError(f"mode must be 'sum', 'mean' or 'max', and not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weight, indices, padding = self._weight_and_indices(input)
        return functional.embedding_bag(
            indices,
            weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )
