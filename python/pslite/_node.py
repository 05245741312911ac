"""A member of a job, from its start to its end."""

import atexit
import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

from _pslite import native

from . import _sigterm
from ._errors import Error, UsageError
from ._job import Group, Job, group_number
from ._log import LogForwarder
from ._request import Outstanding, Request, ThreadRequest

T = TypeVar("T")
Settings: TypeAlias = Mapping[str, object]

_SIGTERM_REASON = "it was sent SIGTERM"
# How long a node that steps down waits for its requests, whose servers may be ending too.
_STEP_DOWN_SECONDS = 1
_HOW_TO_LAUNCH = (
    "`pslite launch -s 2 -w 4 --serve -- python PROGRAM` runs a whole job, with the program as its workers"
)

_open_nodes: set["Node"] = set()


def text_of(error: BaseException) -> str:
    """Its type and message, in a form that can be sent."""
    text = "".join(traceback.format_exception_only(error)).strip()
    return text.encode(errors="backslashreplace").decode()


def configure(settings: Settings | None, default_role: str | None) -> native.Node:
    """A node that has not started."""
    given = {name: str(value) for name, value in (settings or {}).items()}
    if default_role and not os.environ.get("DMLC_ROLE", "").strip():
        given.setdefault("DMLC_ROLE", default_role)
    try:
        return native.Node(given)
    except UsageError as error:
        if "DMLC_NUM_WORKER" in given.keys() | os.environ.keys():
            raise
        raise UsageError(f"{error}\n{_HOW_TO_LAUNCH}") from None


class Node:
    """What workers, servers and the scheduler have in common.

    Making one joins the job, and returns once that is complete. The settings are the environment's `DMLC_*`
    and `PS_*`, and `settings` takes the place of those that it names.

    Use it in a `with` block, or call `close`. An exception that leaves the block fails the whole job, with
    its text.
    """

    role: ClassVar[str]
    rank: int
    """Its number among the nodes of its role, from 0."""
    num_workers: int
    """The number that the job has started with. `job.workers()` has the current ones."""
    num_servers: int
    is_recovery: bool
    """Whether it has come to a running job, as a replacement or as a further worker."""
    job: Job

    def __init__(self, settings: Settings | None = None) -> None:
        self._native = configure(settings, self.role)
        if self._native.role != self.role:
            raise UsageError(
                f"this process cannot be a {self.role}, since DMLC_ROLE is {self._native.role}. "
                + _HOW_TO_LAUNCH
            )
        self._outstanding = Outstanding()
        self._apps: list[object] = []
        self._lock = threading.RLock()
        self._last_call: Request[Any] | None = None
        self._why_unusable: str | None = None
        self._log = LogForwarder(self._native)
        _open_nodes.add(self)
        try:
            if self.role == "worker":
                _sigterm.watch(self._end_on_sigterm)
            place = ThreadRequest(self._native.start).result()
        except BaseException as error:
            self.abort(_SIGTERM_REASON if _sigterm.has_come() else text_of(error))
            raise
        self.rank, self.num_workers, self.num_servers = place["rank"], place["workers"], place["servers"]
        self.is_recovery = place["is_recovery"]
        self.job = Job(self._native, self._check, place["is_elastic"], place["max_workers"])

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and error.code in (0, None)):
            self.close()
        else:
            self._end_for(error)

    def barrier(self, group: Group = "workers", *, timeout: float | None = None) -> None:
        """Waits until every node of the group has called it.

        After a timeout, this node still counts as having arrived.
        """
        self.barrier_async(group).result(timeout)

    def barrier_async(self, group: Group = "workers") -> Request[None]:
        """`barrier` without the wait."""
        number = group_number(group)
        return self._in_turn(lambda: self._native.barrier(number))

    def close(self) -> None:
        """Waits for this node's requests, and then until every other node has closed.

        A server serves meanwhile. If a request has failed unnoticed, this raises its error and fails the job.
        """
        self._end_in_order(self._native.finalize)

    def close_async(self) -> Request[None]:
        """`close` without the wait."""
        return ThreadRequest(self.close)

    def abort(self, reason: str) -> None:
        """Ends this node as a crash would.

        That fails the job with this reason, unless the job waits for replacements.
        """
        if self in _open_nodes:
            self._native.die(reason)
            self._release()

    def step_down(self, reason: str) -> None:
        """Ends this node because its process is about to be stopped. It waits up to 1 s for its requests.

        If the job waits for replacements, the others are told the reason, and wait for this node's.
        Otherwise, and as a worker of an elastic job, it leaves. A failure of the job is only logged.
        """
        if self in _open_nodes:
            self._outstanding.wait(_STEP_DOWN_SECONDS)
            with contextlib.suppress(Error):
                self._native.step_down(reason)
            self._release()

    def _end_on_sigterm(self) -> None:
        self.step_down(_SIGTERM_REASON)

    def _end_for(self, error: BaseException) -> None:
        if _sigterm.has_come():
            self._end_on_sigterm()
        else:
            self.abort(text_of(error))

    def _end_in_order(self, last_call: Callable[[], None]) -> None:
        if _sigterm.has_come():
            # The work is not done, as it may seem to `finally`. A replacement must find the tables open.
            self._end_on_sigterm()
        if self not in _open_nodes:
            return
        try:
            # First, since this worker's requests may be waiting for workers that wait for its next push.
            ThreadRequest(self._stop_pushing).result()
            self._outstanding.finish()
            ThreadRequest(last_call).result()
        except BaseException as error:
            self._end_for(error)
            raise
        self.job._await_callbacks()
        self._release()

    def _stop_pushing(self) -> None:
        """Has tables stop waiting for this node."""

    def _release(self) -> None:
        with self._lock:
            if self not in _open_nodes:
                return
            _open_nodes.remove(self)
            self._why_unusable = f"the {self.role} has been closed"
        _sigterm.forget(self._end_on_sigterm)
        self._log.stop()

    def _check(self) -> None:
        if self._why_unusable:
            raise UsageError(self._why_unusable)

    def _in_turn(self, call: Callable[[], T]) -> Request[T]:
        """Makes a call that waits, after the earlier ones of this kind."""
        self._check()
        with self._lock:
            self._last_call = request = ThreadRequest(call, after=self._last_call)
        return self._outstanding.add(request)


def _disown_in_child() -> None:
    for node in _open_nodes:
        node._why_unusable = "this process was forked from a node, and cannot use its parent's job"
    _open_nodes.clear()


@atexit.register
def _end_at_exit() -> None:
    """Without a `close`, the library goes by the exit status.

    An uncaught exception gives it a better reason.
    """
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    # From here on, an exit that the handler raised would only be printed.
    _sigterm.restore()
    for node in list(_open_nodes):
        if _sigterm.has_come():
            node._end_on_sigterm()
        elif error is not None:
            node.abort(text_of(error))
        else:
            # A failure of the job has been logged, and the library turns it into the exit status.
            with contextlib.suppress(Error):
                node._stop_pushing()
            node._release()


os.register_at_fork(after_in_child=_disown_in_child)
