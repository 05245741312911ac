"""The three kinds of node."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from _pslite import native

from ._apps import App, KeyValues
from ._arrays import Array
from ._handlers import ServerRequest
from ._log import logger
from ._node import Node, Settings, configure
from ._request import Request, ThreadRequest
from ._spec import Initializer, Optimizer, spec_of, whole_number
from ._tables import Dense, Table

Opened = TypeVar("Opened", Table, Dense)

_SLOW_OPEN_SECONDS = 10


class _WithApps(Node):
    def app(self, app: int = 0) -> App:
        """An app that has only commands, as ps-lite's `SimpleApp` does."""
        self._check()
        return App(self, native.App(self._native, app, None, None))


class Worker(_WithApps):
    """A worker: it opens tables, and pushes and pulls. See `Node` for its start and its end.

    If it is made on the main thread and the program has no handler of its own, SIGTERM raises
    `SystemExit(143)` there, and the worker then ends by `step_down`.
    """

    role = "worker"

    def __init__(self, settings: Settings | None = None) -> None:
        self._tables: native.Tables | None = None
        self._opened: dict[str, Any] = {}
        super().__init__(settings)

    def table(
        self,
        name: str,
        dim: int,
        optimizer: Optimizer,
        *,
        initializer: Initializer | None = None,
        seed: int = 0,
        staleness: int | None = None,
        evict_after: int | None = None,
    ) -> Table:
        """Opens a table of rows of `dim` floats. The first worker makes it, and the others must agree.

        A row is made at its first use. The default `initializer` is `Normal(std=0.01)` for SGD, Adagrad and
        Adam, and zeros for the others. `staleness` is how many pushes a worker may be ahead of the slowest: 0
        is synchronous training, and `None` is no bound. A row that is not used for more than `evict_after` of
        the table's steps is dropped.
        """
        dim = whole_number("dim", dim, 1, 32)
        spec = spec_of(optimizer, initializer, seed, staleness) | {"dim": dim}
        if evict_after is not None:
            spec["evict_after"] = whole_number("evict_after", evict_after, 1, 32)
        return self._open(name, spec, lambda table: Table(self, table, name, staleness, dim))

    def dense(
        self,
        name: str,
        shape: int | Sequence[int],
        optimizer: Optimizer,
        *,
        initializer: Initializer | None = None,
        seed: int = 0,
        staleness: int | None = None,
    ) -> Dense:
        """Opens an array that is pulled and pushed as a whole. The other arguments are those of `table`."""
        axes = shape if isinstance(shape, Sequence) else [shape]
        lengths = tuple(whole_number("each length of shape", length, 1, 63) for length in axes)
        spec = spec_of(optimizer, initializer, seed, staleness) | {"shape": lengths}
        return self._open(name, spec, lambda table: Dense(self, table, name, staleness, lengths))

    def save(self, name: str, *, timeout: float | None = None) -> None:
        """Has the servers write all tables to a checkpoint, in place of any of this name, which is no path.

        It has this worker's earlier pushes. One worker's call is enough, and the others may go on training.
        """
        self.save_async(name).result(timeout)

    def save_async(self, name: str) -> Request[None]:
        """`save` without the wait. The checkpoint may then have later pushes too."""
        tables = self._client(name)
        return self._in_turn(lambda: tables.save(name))

    def load(self, name: str, *, missing_ok: bool = False, timeout: float | None = None) -> bool:
        """Replaces the rows of each table that a checkpoint has, whether it is open yet or not.

        With `missing_ok`, it returns False if there is no such checkpoint. A damaged one is always an error,
        after which nothing has changed. Every worker may call it before its first pull or push: the first
        call loads, and the others get its outcome.
        """
        return self.load_async(name, missing_ok=missing_ok).result(timeout)

    def load_async(self, name: str, *, missing_ok: bool = False) -> Request[bool]:
        """`load` without the wait.

        Until it is done, a pull may give the old rows, and a push may be undone.
        """
        tables = self._client(name)

        def load() -> bool:
            was_found = tables.load(name, missing_ok)
            for table in self._opened.copy().values():
                table._changes += 1
            return was_found

        return self._in_turn(load)

    def fallbacks(self, *, timeout: float | None = None) -> list[str]:
        """The checkpoint of each time that the tables have fallen back to one, the earliest first.

        The pushes since that checkpoint were then undone.
        """
        return ThreadRequest(self._client().fallbacks).result(timeout)

    def leave(self) -> None:
        """Waits for this worker's requests, and leaves without waiting for the other nodes.

        An elastic job goes on without it. In any other, a later barrier of the workers fails.
        """
        self._end_in_order(self._native.leave)

    def key_values(self, app: int = 0, dtype: DTypeLike = np.float32) -> KeyValues:
        """ps-lite's plain worker, for servers with a handler of their own in any language."""
        self._check()
        return KeyValues(
            self, native.App(self._native, app, np.dtype(dtype).name, None), np.dtype(np.dtype(dtype).name)
        )

    def _client(self, name: str = "") -> native.Tables:
        self._check()
        if not isinstance(name, str):
            raise TypeError(f"the name of a table or checkpoint must be a str, and not {name!r}")
        with self._lock:
            self._tables = self._tables or native.Tables(self._native)
            return self._tables

    def _open(self, name: str, spec: dict[str, object], wrap: Callable[[native.Table], Opened]) -> Opened:
        """A name always gives the same object, so that all modules which use the table make one step."""
        tables = self._client(name)
        request = ThreadRequest(lambda: tables.open(name, spec))
        if not request._wait(_SLOW_OPEN_SECONDS):
            logger.warning(
                "table %r has not opened within %d s. The servers may be busy with a checkpoint, or may "
                "serve no tables: launch with --serve, or have each call serve_tables",
                name,
                _SLOW_OPEN_SECONDS,
            )
        opened: Opened = self._opened.setdefault(name, wrap(request.result()))
        return opened

    def _stop_pushing(self) -> None:
        if self._tables:
            self._tables.close()


class Server(_WithApps):
    """A server.

    It serves in the background, and the end of its `with` block waits until the workers have closed.
    """

    role = "server"

    def key_values(
        self, handler: Callable[[ServerRequest], Array], app: int = 0, dtype: DTypeLike = np.float32
    ) -> App:
        """Has `handler` answer the pushes and pulls of this app, one at a time, on the library's thread.

        For a pull it returns the values. An exception fails that request on its worker, and the job goes on.
        """
        self._check()
        kind = np.dtype(np.dtype(dtype).name)

        def handle(incoming: native.Incoming, *arrays: Any) -> None:
            ServerRequest(incoming, list(arrays), kind)._handle_by(handler)

        return App(self, native.App(self._native, app, kind.name, handle))

    def serve_tables(
        self,
        checkpoints: str | os.PathLike[str] = "checkpoints",
        *,
        memory_limit: int | None = None,
        threads: int | None = None,
        replicas: int = 1,
        fall_back: bool = False,
    ) -> None:
        """Keeps tables too, as `pslite serve` does. In a replacement, it returns once the rows are back.

        `memory_limit` is in bytes. Each row is kept on `replicas` servers. With `fall_back`, the job goes
        back to its last checkpoint when rows are gone, instead of failing.
        """
        self._check()
        self._native.serve_tables(
            checkpoints,
            None if memory_limit is None else whole_number("memory_limit", memory_limit, 1, 64),
            None if threads is None else whole_number("threads", threads, 1, 32),
            whole_number("replicas", replicas, 1, 32),
            fall_back,
        )


class Scheduler(_WithApps):
    """The node that the others meet at. It has nothing to do but to be made and closed."""

    role = "scheduler"


def join(settings: Settings | None = None) -> Worker | Server | Scheduler:
    """Joins the job as the kind of node that `DMLC_ROLE` names."""
    kinds: dict[str, type[Worker | Server | Scheduler]] = {
        "worker": Worker,
        "server": Server,
        "scheduler": Scheduler,
    }
    return kinds[configure(settings, None).role](settings)
