"""ps-lite's own interface: commands, and pushes and pulls whose meaning is up to the server's handler."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from _pslite import native

from ._arrays import Array, Output, any_values, ids_of
from ._errors import Error, UsageError
from ._handlers import NO_LENS, Command, body_of, lens_of
from ._job import Group, group_number
from ._node import Node
from ._request import NativeRequest, Request, ThreadRequest
from ._spec import whole_number

Target: TypeAlias = Group | tuple[Literal["worker", "server"], int]

_UINT64 = np.dtype(np.uint64)
_FIRST_IDS = {"server": 8, "worker": 9}


def key_range(rank: int, servers: int) -> range:
    """The keys of `KeyValues` that a server owns. The last server also owns the few above its range."""
    if not 0 <= rank < servers:
        raise UsageError(f"there is no server {rank} among {servers}")
    return range(*native.key_range(rank, servers))


def _flat(values: NDArray[Any] | native.CudaArray) -> NDArray[Any] | native.CudaArray:
    return values.reshape(-1) if isinstance(values, np.ndarray) else values


class App:
    """Sends commands to the apps with the same id on other nodes, in any language, and handles theirs."""

    def __init__(self, node: Node, app: native.App) -> None:
        self._node = node
        self._app = app
        # It must go on serving even if the program keeps no variable for it.
        node._apps.append(app)

    def on_command(self, handler: Callable[[Command], bytes | str | None]) -> None:
        """Sets what answers each command, on a thread of the library.

        An exception fails that command on its sender.
        """
        self._node._check()
        self._app.on_command(lambda *arrived: Command(*arrived)._handle_by(handler))

    def command(
        self, head: int, body: bytes | str = b"", *, to: Target = "servers", timeout: float | None = None
    ) -> list[bytes]:
        """Sends a command to a group, or to one node such as `("server", 0)`.

        Returns the answers, by rank.
        """
        return self.command_async(head, body, to=to).result(timeout)

    def command_async(
        self, head: int, body: bytes | str = b"", *, to: Target = "servers"
    ) -> Request[list[bytes]]:
        """`command` without the wait."""
        self._node._check()
        if isinstance(to, str):
            target = group_number(to)
        elif to[0] in _FIRST_IDS:
            target = _FIRST_IDS[to[0]] + 2 * whole_number("a rank", to[1], 0, 29)
        else:
            raise UsageError(f"a node is ('worker', rank) or ('server', rank), and not {to!r}")
        timestamp = self._app.command(head, body_of(body), target)
        return self._node._outstanding.add(ThreadRequest(lambda: self._app.replies(timestamp)))


class KeyValues(App):
    """ps-lite's `KVWorker`, from `Worker.key_values`. Any number of threads may share it.

    Keys are unsigned integers of 64 bits, and each goes to the server whose `key_range` has it. Values are
    those of all keys, one key's after another's. `lens` says how many each key has, and without it all have
    equally many. `cmd` is for the handler, and a higher `priority` overtakes lower ones that are still
    queued.

    Values are sent from where they are, and pulled straight into `out`. So leave both alone until the request
    is done.
    """

    dtype: np.dtype[Any]

    def __init__(self, node: Node, app: native.App, dtype: np.dtype[Any]) -> None:
        super().__init__(node, app)
        self.dtype = dtype

    def push(
        self,
        keys: Array,
        values: Array,
        lens: Array = None,
        *,
        cmd: int = 0,
        priority: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Sends values, and returns once every server concerned has answered."""
        self.push_async(keys, values, lens, cmd=cmd, priority=priority).result(timeout)

    def push_async(
        self, keys: Array, values: Array, lens: Array = None, *, cmd: int = 0, priority: int = 0
    ) -> Request[None]:
        """`push` without the wait."""
        self._node._check()
        array = _flat(any_values("values", values, self.dtype))
        pending = self._app.request((True, False), self._keys(keys), array, lens_of(lens), (cmd, priority))
        return self._node._outstanding.add(NativeRequest(pending, lambda _: None))

    def pull(
        self,
        keys: Array,
        *,
        out: Array = None,
        return_lens: bool = False,
        cmd: int = 0,
        priority: int = 0,
        timeout: float | None = None,
    ) -> Array:
        """Returns the values as a flat array, or fills `out` and returns that.

        With `return_lens`, it returns a pair.
        """
        return self.pull_async(keys, out=out, return_lens=return_lens, cmd=cmd, priority=priority).result(
            timeout
        )

    def pull_async(
        self, keys: Array, *, out: Array = None, return_lens: bool = False, cmd: int = 0, priority: int = 0
    ) -> Request[Array]:
        """`pull` without the wait."""
        array = self._keys(keys)
        lens = np.zeros(array.size, np.int32) if return_lens else NO_LENS
        return self._fetch(False, array, out, lens, return_lens, (cmd, priority))

    def push_pull(
        self,
        keys: Array,
        values: Array,
        lens: Array = None,
        *,
        cmd: int = 0,
        priority: int = 0,
        timeout: float | None = None,
    ) -> Array:
        """Pushes an array, overwrites it with as many values of the servers' answers, and returns it."""
        return self.push_pull_async(keys, values, lens, cmd=cmd, priority=priority).result(timeout)

    def push_pull_async(
        self, keys: Array, values: Array, lens: Array = None, *, cmd: int = 0, priority: int = 0
    ) -> Request[Array]:
        """`push_pull` without the wait."""
        if isinstance(values, list | tuple):
            values = any_values("values", values, self.dtype)
        return self._fetch(True, self._keys(keys), values, lens_of(lens), False, (cmd, priority))

    @staticmethod
    def _keys(keys: Array) -> NDArray[Any]:
        return ids_of("keys", keys, _UINT64).reshape(-1)

    def _fetch(
        self,
        pushes: bool,
        keys: NDArray[Any],
        out: Array,
        lens: NDArray[Any],
        return_lens: bool,
        options: tuple[int, int],
    ) -> Request[Array]:
        self._node._check()
        output = None if out is None else Output(self._node._native, out, self.dtype, takes_gpu=True)

        def finish(pulled: Any) -> Array:
            if output is None:
                values = np.frombuffer(pulled["values"], self.dtype)
            elif pulled["count"] != np.prod(output.shape):
                raise Error(
                    f"the servers gave {pulled['count']} values for an array of the shape {output.shape}"
                )
            else:
                output.finish()
                values = out
            return (values, np.frombuffer(pulled["lens"], np.int32)) if return_lens else values

        target = None if output is None else _flat(output.target)
        pending = self._app.request((pushes, True), keys, target, lens, options)
        return self._node._outstanding.add(NativeRequest(pending, finish))
