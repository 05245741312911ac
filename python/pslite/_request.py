"""Calls that are under way."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import math
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, TypeVar

from _pslite import native

from ._errors import Error, UsageError

T = TypeVar("T")


class Request(ABC, Generic[T]):
    """A call that goes on in the background. `result` or `await` gives what its blocking form returns.

    It cannot be cancelled. If it fails and nobody asks for its result, its node raises the error when it
    closes.
    """

    def __init__(self) -> None:
        self._is_observed = False

    def done(self) -> bool:
        """Whether the call has finished, with or without success."""
        return self._wait(0.0)

    def result(self, timeout: float | None = None) -> T:
        """Waits for the call. After `timeout` seconds it raises `TimeoutError`, and the call goes on."""
        if timeout is not None and math.isnan(timeout):
            raise UsageError("the timeout is not a number")
        if not self._wait(math.inf if timeout is None else timeout):
            raise TimeoutError(f"the request has not finished within {timeout} s, and goes on")
        self._is_observed = True
        return self._outcome()

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done():
            # `result` raises the error again, and notes that it has been seen.
            with contextlib.suppress(Exception):
                yield from self._finished().__await__()
        return self.result()

    @abstractmethod
    def _wait(self, seconds: float) -> bool:
        """Whether it has finished within this time."""

    @abstractmethod
    def _finished(self) -> Awaitable[object]:
        """What completes in the running event loop once it has finished."""

    @abstractmethod
    def _outcome(self) -> T:
        """The result of a call that has finished."""


class _Waiters:
    """The tasks of one event loop that await the library's requests."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._notifier = native.Notifier()
        self._tokens = itertools.count()
        self._futures: weakref.WeakValueDictionary[int, asyncio.Future[None]] = weakref.WeakValueDictionary()
        loop.add_reader(self._notifier.fileno(), self._wake)

    def add(self, pending: native.Pending, future: asyncio.Future[None]) -> None:
        token = next(self._tokens)
        self._futures[token] = future
        pending.notify(self._notifier, token)

    def _wake(self) -> None:
        for token in self._notifier.drain():
            if (future := self._futures.pop(token, None)) is not None and not future.done():
                future.set_result(None)


_waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = weakref.WeakKeyDictionary()


class NativeRequest(Request[T]):
    """A push or pull of the library's. `convert` makes its result from what the library gives."""

    def __init__(self, pending: native.Pending, convert: Callable[[Any], T]) -> None:
        super().__init__()
        self._pending = pending
        self._convert = convert
        # A signal handler may wait for the request that its thread is in the middle of.
        self._lock = threading.RLock()
        self._value: tuple[T] | None = None
        self._error: Error | None = None
        self._futures: list[asyncio.Future[None]] = []

    def _wait(self, seconds: float) -> bool:
        if not self._pending.wait(seconds):
            return False
        with self._lock:
            if self._value is None and self._error is None:
                try:
                    self._value = (self._convert(self._pending.finish()),)
                # Any other exception is a signal handler's, and no outcome of the request.
                except Error as error:
                    self._error = error
        return True

    def _finished(self) -> Awaitable[object]:
        loop = asyncio.get_running_loop()
        if loop not in _waiters:
            _waiters[loop] = _Waiters(loop)
        # Kept here and not by the loop's waiters, which would then keep a closed loop alive.
        self._futures.append(future := loop.create_future())
        _waiters[loop].add(self._pending, future)
        return future

    def _outcome(self) -> T:
        if self._error is not None:
            raise self._error
        assert self._value is not None
        return self._value[0]


class ThreadRequest(Request[T]):
    """A call that cannot be interrupted, and so runs on a thread of its own, once `after` has finished."""

    def __init__(self, call: Callable[[], T], after: Request[Any] | None = None) -> None:
        super().__init__()
        self._future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._future.set_running_or_notify_cancel()
        # A daemon, so that a call which never ends cannot keep the process from exiting.
        threading.Thread(target=self._run, args=(call, after), name="pslite-call", daemon=True).start()

    def _run(self, call: Callable[[], T], after: Request[Any] | None) -> None:
        try:
            if after is not None:
                after._wait(math.inf)
            self._future.set_result(call())
        except BaseException as error:
            self._future.set_exception(error)

    def _wait(self, seconds: float) -> bool:
        timeout = None if seconds >= threading.TIMEOUT_MAX else max(seconds, 0.0)
        return bool(concurrent.futures.wait([self._future], timeout).done)

    def _finished(self) -> Awaitable[object]:
        return asyncio.wrap_future(self._future)

    def _outcome(self) -> T:
        return self._future.result()


class Outstanding:
    """A node's requests whose results nobody has seen, so that no failure goes unnoticed.

    It has no lock, since a signal handler may make a request in the middle of `add`. Each change is one
    operation on a dict.
    """

    def __init__(self) -> None:
        self._requests: dict[Request[Any], None] = {}
        self._sweep_at = 0

    def add(self, request: Request[T]) -> Request[T]:
        # Only when their number has doubled, so that many requests at once cost no more for each than a few.
        if len(self._requests) >= self._sweep_at:
            for each in self._requests.copy():
                if not self._may_fail_unseen(each):
                    self._requests.pop(each, None)
            self._sweep_at = 2 * len(self._requests)
        self._requests[request] = None
        return request

    @staticmethod
    def _may_fail_unseen(request: Request[Any]) -> bool:
        if request._is_observed:
            return False
        if not request.done():
            return True
        try:
            request._outcome()
        except Exception:
            return True
        return False

    def wait(self, seconds: float) -> None:
        """Waits for them all no longer than this, whatever their outcomes."""
        deadline = time.monotonic() + seconds
        for request in self._requests.copy():
            request._wait(deadline - time.monotonic())

    def finish(self) -> None:
        """Waits for them all, and raises the first error."""
        for request in self._requests.copy():
            if not request._is_observed:
                request.result()
        self._requests.clear()
