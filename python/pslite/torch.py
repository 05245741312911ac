"""Modules that stand in for `torch.nn.Embedding` and `EmbeddingBag`, with their rows in a table.

The table's optimiser takes its step at the end of each `backward()`. PyTorch's optimisers do not see the
rows.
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


Ids = NDArray[np.int64]
Gradients = list[tuple[Ids, Tensor]]


class _Prefetch:
    def __init__(self, ids: Ids, make_rows: bool) -> None:
        self.ids = ids
        self._make_rows = make_rows
        self._rows: Request[Floats] | None = None
        self._changes = 0

    def rows(self, table: Table) -> Request[Floats]:
        """Starts the pull, unless that has been done and the rows are recent enough."""
        if self._rows is None or (table.staleness == 0 and self._changes != table._changes):
            self._changes, self._rows = table._changes, table.pull_async(self.ids, make_rows=self._make_rows)
        return self._rows


class _BackwardPass:
    """The gradients of one pass. Autograd calls it at the end, and if the pass fails, drops it with them."""

    def __init__(self, traffic: "_Traffic") -> None:
        self._traffic = traffic
        self.gradients: Gradients = []

    def __call__(self) -> None:
        self._traffic.step(self.gradients)


class _Traffic:
    """The pulls and pushes of all modules that use one table, so that a backward pass makes one step."""

    def __init__(self, table: Table) -> None:
        self._table = weakref.proxy(table)
        self._prefetches: deque[_Prefetch] = deque(maxlen=_MOST_PREFETCHES)
        self._passes: weakref.WeakValueDictionary[int, _BackwardPass] = weakref.WeakValueDictionary()
        self._pushes: deque[Request[None]] = deque()
        self._accumulated: Gradients | None = None
        self._awaits_backward = False

    def prefetch(self, ids: Ids, learns: bool) -> None:
        self._prefetches.append(_Prefetch(ids, learns))
        # The rows of a synchronous table must come from after this step.
        if not (self._table.staleness == 0 and self._awaits_backward):
            self._prefetches[-1].rows(self._table)

    def pull(self, ids: Ids, learns: bool) -> Floats:
        prefetch = next((each for each in self._prefetches if np.array_equal(each.ids, ids)), None)
        if prefetch is not None:
            self._prefetches.remove(prefetch)
        rows = (prefetch or _Prefetch(ids, learns)).rows(self._table).result()
        while self._pushes and self._pushes[0].done():
            self._pushes.popleft().result()
        self._awaits_backward |= learns
        return rows

    def current_pass(self) -> _BackwardPass | None:
        """That of the `backward()` which the calling thread works for, if any."""
        task = torch._C._current_graph_task_id()
        if task >= 0 and task not in self._passes:
            self._passes[task] = backward_pass = _BackwardPass(self)
            torch.autograd.Variable._execution_engine.queue_callback(backward_pass)
        return self._passes.get(task)

    def step(self, collected: Gradients) -> None:
        if self._accumulated is not None:
            self._accumulated += collected
        elif collected:
            ids, gradients = zip(*collected, strict=True)
            self._awaits_backward = False
            joined = gradients[0] if len(gradients) == 1 else torch.cat(gradients)
            self._pushes.append(self._table.push_async(np.concatenate(ids), joined))
            for prefetch in self._prefetches:
                prefetch.rows(self._table)

    @contextlib.contextmanager
    def accumulate(self) -> Iterator[None]:
        outer, collected = self._accumulated, Gradients()
        self._accumulated = collected
        try:
            yield
        finally:
            self._accumulated = outer
        self.step(collected)


_traffic_of: weakref.WeakKeyDictionary[Table, _Traffic] = weakref.WeakKeyDictionary()


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, anchor: Tensor, module: "_TableModule", ids: Ids, learns: bool) -> Tensor:
        # Activation checkpointing may repeat this inside `backward()`, and run a nested pass for it.
        context.module, context.ids, context.outer_pass = module, ids, module._traffic.current_pass()
        return torch.from_numpy(module._traffic.pull(ids, learns))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        module = context.module
        backward_pass = context.outer_pass or module._traffic.current_pass()
        backward_pass.gradients.append((context.ids, gradients[0].detach() * module.gradient_scale))
        # DistributedDataParallel waits for a gradient of every parameter.
        return torch.zeros_like(module.anchor), None, None, None


class _TableModule(torch.nn.Module):
    def __init__(self, table: Table, padding_idx: int | None, freeze: bool) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise TypeError(f"the first argument must come from worker.table(...), and is {table!r}")
        self.table = table
        self.embedding_dim = table.dim
        self.padding_idx = padding_idx
        self.gradient_scale = 1.0
        # Autograd calls `backward` only for a function with an input that needs a gradient. As a parameter,
        # this also follows `requires_grad_` and `to`.
        self.anchor = torch.nn.Parameter(torch.empty(0), requires_grad=not freeze)
        self._traffic = _traffic_of.setdefault(table, _Traffic(table))

    def extra_repr(self) -> str:
        return repr(self.table)

    def prefetch(self, input: Tensor) -> None:
        """Starts to pull the rows of a later batch, which the call with the same ids then uses.

        On a synchronous table the rows are exact. On any other, they lack this worker's steps between now and
        that call.
        """
        self._traffic.prefetch(self._ids_of(input), self._learns())

    def accumulate(self) -> contextlib.AbstractContextManager[None]:
        """Makes one step of all backward passes in the `with` block, at its end."""
        return self._traffic.accumulate()

    def _learns(self) -> bool:
        return torch.is_grad_enabled() and self.anchor.requires_grad

    def _ids_of(self, input: Tensor) -> Ids:
        """A flat copy, without the padding."""
        if not isinstance(input, Tensor):
            raise TypeError(f"ids must be a tensor, and not a {type(input).__name__}")
        if input.is_floating_point() or input.is_complex() or input.dtype == torch.bool:
            raise TypeError(f"ids must be integers, and not {input.dtype}")
        if torch._C._get_tracing_state():
            raise UsageError("torch.jit.trace would record this call's rows as constants")
        ids: Ids = input.detach().cpu().numpy().astype(np.int64).reshape(-1)
        return ids if self.padding_idx is None else ids[ids != self.padding_idx]

    def _rows_of(self, input: Tensor) -> Tensor:
        """A row for each id that is no padding, on the device of the ids."""
        rows: Tensor = _Lookup.apply(self.anchor, self, self._ids_of(input), self._learns())
        return rows.to(input.device, self.anchor.dtype)

    def _weight_and_indices(self, input: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """A weight, indices and a padding index, with which PyTorch's own functions look these ids up."""
        rows = self._rows_of(input)
        if self.padding_idx is None:
            return rows, torch.arange(input.numel(), device=input.device).view(input.shape), None
        is_used = input != self.padding_idx
        indices = is_used.reshape(-1).cumsum(0).view(input.shape) * is_used
        return functional.pad(rows, (0, 0, 1, 0)), indices, 0


class Embedding(_TableModule):
    """`torch.nn.Embedding` on a table, for ids of any size.

    The id `padding_idx` gives zeros, and learns nothing. With `freeze`, the table is only read. Gradients are
    multiplied by the attribute `gradient_scale`.
    """

    def __init__(self, table: Table, padding_idx: int | None = None, *, freeze: bool = False) -> None:
        super().__init__(table, padding_idx, freeze)

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_idx is None:
            return self._rows_of(input).view(*input.shape, self.embedding_dim)
        weight, indices, padding = self._weight_and_indices(input)
        return functional.embedding(indices, weight, padding)


class EmbeddingBag(_TableModule):
    """`torch.nn.EmbeddingBag` on a table, for ids of any size.

    `Embedding` explains `freeze` and `gradient_scale`.
    """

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
