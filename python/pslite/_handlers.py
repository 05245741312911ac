"""What a program's handlers are given, and how what they return or raise becomes the answer."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from _pslite import native

from ._arrays import Array, host_values
from ._errors import UsageError
from ._log import logger
from ._node import text_of

NO_LENS = np.empty(0, np.int32)


def lens_of(lens: Array) -> NDArray[Any]:
    return NO_LENS if lens is None else host_values("lens", lens, NO_LENS.dtype).reshape(-1)


def body_of(body: bytes | str) -> bytes:
    return body.encode() if isinstance(body, str) else bytes(memoryview(body))


class _Answerable(ABC):
    def __init__(self, arrived: native.Incoming | native.Command) -> None:
        self._arrived = arrived
        self._answered = threading.Lock()
        self._is_deferred = False

    def defer(self) -> None:
        """Lets the handler return without an answer. Call `respond` or `reject` later, from any thread."""
        self._is_deferred = True

    @abstractmethod
    def respond(self, answer: Any = None, /) -> None:
        """Answers it."""

    def reject(self, reason: str) -> None:
        """Answers with an error, which the sender gets as `RejectedError`. The job goes on."""
        self._answer_once(lambda: self._arrived.reject(reason))

    def _answer_once(self, send: Callable[[], None]) -> None:
        if not self._answered.acquire(blocking=False):
            raise UsageError("the request has been answered already")
        try:
            send()
        except Exception:
            self._answered.release()
            raise

    def _handle_by(self, handler: Callable[[Self], Any]) -> None:
        try:
            answer = handler(self)
            if not self._is_deferred and not self._answered.locked():
                self.respond(answer)
        except Exception as error:
            logger.exception("a handler has raised an exception")
            if not self._answered.locked():
                self.reject(text_of(error))


class ServerRequest(_Answerable):
    """This server's share of a push or pull. Its arrays are not copied, and may be kept for any time.

    `is_push` and `is_pull` say which it is, and a `push_pull` is both. `worker` is the sender's rank, and
    `cmd` its number for the handler. `keys` has the keys, and `values` what is pushed, one key's after
    another's. `lens` says how many values each key has, and is empty if all have equally many.
    """

    is_push: bool
    is_pull: bool
    worker: int
    cmd: int
    keys: NDArray[np.uint64]
    values: NDArray[Any]
    lens: NDArray[np.int32]

    def __init__(self, incoming: native.Incoming, arrays: list[Any], dtype: np.dtype[Any]) -> None:
        super().__init__(incoming)
        self._incoming = incoming
        self._dtype = dtype
        self.worker, self.is_push, self.is_pull, self.cmd = incoming.describe()
        self.keys = np.frombuffer(arrays[0], np.uint64)
        self.values = np.frombuffer(arrays[1], dtype)
        self.lens = np.frombuffer(arrays[2], np.int32)

    def respond(self, values: Array = None, /, lens: Array = None) -> None:
        """Answers a pull with a copy of the values of its keys, or acknowledges a push.

        `lens` has each key's number of values. Without it, all keys have equally many.
        """
        if not self.is_pull:
            keys, array, counts = self.keys[:0], self.values[:0], NO_LENS
        elif values is None:
            raise UsageError("a pull needs values as its answer, and the handler has given None")
        else:
            keys, array, counts = (
                self.keys,
                host_values("values", values, self._dtype).reshape(-1),
                lens_of(lens),
            )
            if lens is None:
                if array.size % keys.size:
                    raise UsageError(f"{array.size} values do not divide among {keys.size} keys; pass lens")
                # A worker that asks for lengths fails without them.
                counts = np.full(keys.size, array.size // keys.size, np.int32)
        self._answer_once(lambda: self._incoming.respond(keys, array, counts))


class Command(_Answerable):
    """A number, `head`, and some bytes, `body`, from the node with this `role` and `rank`."""

    role: str
    rank: int
    head: int
    body: bytes

    def __init__(self, command: native.Command, role: str, rank: int, head: int, body: bytes) -> None:
        super().__init__(command)
        self._command = command
        self.role, self.rank, self.head, self.body = role, rank, head, body

    def respond(self, body: bytes | str | None = None, /) -> None:
        """Answers with these bytes, or this text in UTF-8."""
        answer = b"" if body is None else body_of(body)
        self._answer_once(lambda: self._command.respond(answer))
