"""A worker's handles of tables and dense parameters."""

from typing import Any, NoReturn, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from _pslite import native

from ._arrays import Array, Output, host_values, ids_of
from ._errors import UsageError
from ._node import Node
from ._request import NativeRequest, Request, ThreadRequest

Out = TypeVar("Out")
Floats = NDArray[np.float32]

_FLOAT32 = np.dtype(np.float32)
_INT64 = np.dtype(np.int64)
_NO_IDS = np.empty(0, np.int64)


class _Parameter:
    name: str
    staleness: int | None
    """How many steps a worker may run ahead. 0 is synchronous, and `None` is no bound."""

    def __init__(self, node: Node, table: native.Table, name: str, staleness: int | None) -> None:
        self._node = node
        self._table = table
        self.name = name
        self.staleness = staleness
        # Counts this worker's writes and loads, by which a prefetch knows that it is stale.
        self._changes = 0

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} is on the servers, so it cannot be copied or pickled. Use worker.save")

    def set_lr(self, lr: float) -> None:
        """Sets the learning rate of the later pushes through this object."""
        self._table.set_lr(lr)

    def count_steps(self, *, timeout: float | None = None) -> int:
        """The number of steps that the table has taken, with those of a checkpoint that was loaded."""
        return self.count_steps_async().result(timeout)

    def count_steps_async(self) -> Request[int]:
        """`count_steps` without the wait."""
        self._node._check()
        return self._node._outstanding.add(ThreadRequest(self._table.count_steps))

    def _check_shape(self, what: str, given: tuple[int, ...], shapes: list[tuple[int, ...]]) -> None:
        if given not in shapes:
            raise UsageError(f"table {self.name!r} needs {what} of the shape {shapes[0]}, and not {given}")

    def _pull(
        self, ids: NDArray[Any], shapes: list[tuple[int, ...]], out: Array, make_rows: bool
    ) -> Request[Any]:
        self._node._check()
        if out is None:
            rows = np.empty(shapes[0], np.float32)
            request = NativeRequest(
                self._table.pull(ids.reshape(-1), rows.reshape(-1), make_rows), lambda _: rows
            )
            return self._node._outstanding.add(request)

        output = Output(self._node._native, out, _FLOAT32)
        self._check_shape("out", output.shape, shapes)
        assert isinstance(output.target, np.ndarray)

        def finish(_: None) -> Array:
            output.finish()
            return out

        pending = self._table.pull(ids.reshape(-1), output.target.reshape(-1), make_rows)
        return self._node._outstanding.add(NativeRequest(pending, finish))

    def _write(
        self, ids: NDArray[Any], shapes: list[tuple[int, ...]], rows: Array, is_step: bool
    ) -> Request[None]:
        self._node._check()
        what = "gradients" if is_step else "values"
        values = host_values(what, rows, _FLOAT32)
        self._check_shape(what, values.shape, shapes)
        pending = self._table.write(ids.reshape(-1), values.reshape(-1), is_step)
        self._changes += 1
        return self._node._outstanding.add(NativeRequest(pending, lambda _: None))


class Table(_Parameter):
    """Rows of `dim` floats by id, from `Worker.table`. Any number of threads may share it.

    Ids are integers of up to 64 bits, in an array of any shape, in any order, and with repeats. A worker's
    calls on one table take effect in the order in which they were made. After a timeout, a call raises
    `TimeoutError` and goes on.
    """

    dim: int

    def __init__(self, node: Node, table: native.Table, name: str, staleness: int | None, dim: int) -> None:
        super().__init__(node, table, name, staleness)
        self.dim = dim

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim})"

    def _ids_and_shapes(self, ids: Array) -> tuple[NDArray[Any], list[tuple[int, ...]]]:
        array = ids_of("ids", ids, _INT64)
        return array, [(*array.shape, self.dim), (array.size, self.dim) if array.size else (0,)]

    @overload
    def pull(
        self, ids: Array, *, out: None = None, make_rows: bool = True, timeout: float | None = None
    ) -> Floats: ...
    @overload
    def pull(self, ids: Array, *, out: Out, make_rows: bool = True, timeout: float | None = None) -> Out: ...
    def pull(
        self, ids: Array, *, out: Array = None, make_rows: bool = True, timeout: float | None = None
    ) -> Array:
        """Returns the rows, as float32 of the shape `(*ids.shape, dim)`, in `out` if that is given.

        Without `make_rows`, as for evaluation, a new row gives the same values and is not kept.
        """
        return self.pull_async(ids, out=out, make_rows=make_rows).result(timeout)

    @overload
    def pull_async(self, ids: Array, *, out: None = None, make_rows: bool = True) -> Request[Floats]: ...
    @overload
    def pull_async(self, ids: Array, *, out: Out, make_rows: bool = True) -> Request[Out]: ...
    def pull_async(self, ids: Array, *, out: Array = None, make_rows: bool = True) -> Request[Any]:
        """`pull` without the wait. Leave `out` alone until the request is done."""
        return self._pull(*self._ids_and_shapes(ids), out, make_rows)

    def push(self, ids: Array, gradients: Array, *, timeout: float | None = None) -> None:
        """Takes one step of the optimiser, with a row of gradients for each id. Repeats are summed.

        After a wrong shape, a value that is not finite, or a server at its memory limit, no value has
        changed.
        """
        self.push_async(ids, gradients).result(timeout)

    def push_async(self, ids: Array, gradients: Array) -> Request[None]:
        """`push` without the wait. Both arrays are free again when it returns."""
        return self._write(*self._ids_and_shapes(ids), gradients, True)

    def set(self, ids: Array, values: Array, *, timeout: float | None = None) -> None:
        """Overwrites rows, as with pretrained ones.

        That is no step, and leaves the optimiser's state alone.
        """
        self.set_async(ids, values).result(timeout)

    def set_async(self, ids: Array, values: Array) -> Request[None]:
        """`set` without the wait. Both arrays are free again when it returns."""
        return self._write(*self._ids_and_shapes(ids), values, False)

    def count_rows(self, *, timeout: float | None = None) -> int:
        """The number of rows that the servers keep."""
        return self.count_rows_async().result(timeout)

    def count_rows_async(self) -> Request[int]:
        """`count_rows` without the wait."""
        self._node._check()
        return self._node._outstanding.add(ThreadRequest(self._table.count_rows))


class Dense(_Parameter):
    """An array of floats that is split across the servers, from `Worker.dense`.

    Its calls are `Table`'s, without ids.
    """

    shape: tuple[int, ...]

    def __init__(
        self, node: Node, table: native.Table, name: str, staleness: int | None, shape: tuple[int, ...]
    ) -> None:
        super().__init__(node, table, name, staleness)
        self.shape = shape

    def __repr__(self) -> str:
        return f"Dense({self.name!r}, shape={self.shape})"

    @overload
    def pull(self, *, out: None = None, timeout: float | None = None) -> Floats: ...
    @overload
    def pull(self, *, out: Out, timeout: float | None = None) -> Out: ...
    def pull(self, *, out: Array = None, timeout: float | None = None) -> Array:
        """Returns the values as float32, in `out` if that is given."""
        return self.pull_async(out=out).result(timeout)

    @overload
    def pull_async(self, *, out: None = None) -> Request[Floats]: ...
    @overload
    def pull_async(self, *, out: Out) -> Request[Out]: ...
    def pull_async(self, *, out: Array = None) -> Request[Any]:
        """`pull` without the wait. Leave `out` alone until the request is done."""
        return self._pull(_NO_IDS, [self.shape], out, True)

    def push(self, gradients: Array, *, timeout: float | None = None) -> None:
        """Takes one step of the optimiser."""
        self.push_async(gradients).result(timeout)

    def push_async(self, gradients: Array) -> Request[None]:
        """`push` without the wait. The array is free again when it returns."""
        return self._write(_NO_IDS, [self.shape], gradients, True)

    def set(self, values: Array, *, timeout: float | None = None) -> None:
        """Overwrites the values. That is no step, and leaves the optimiser's state alone."""
        self.set_async(values).result(timeout)

    def set_async(self, values: Array) -> Request[None]:
        """`set` without the wait. The array is free again when it returns."""
        return self._write(_NO_IDS, [self.shape], values, False)
