"""What a node knows of its job as a whole: who is in it, and how far it has come."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from _pslite import native

from ._errors import UsageError
from ._log import logger
from ._request import ThreadRequest

Group: TypeAlias = Literal["workers", "servers", "scheduler", "all"]
Role: TypeAlias = Literal["worker", "server", "scheduler"]

_GROUPS = {"scheduler": 1, "servers": 2, "workers": 4, "all": 7}
# How long a node's end waits for a slow callback.
_STOP_SECONDS = 10


def group_number(group: str) -> int:
    if group not in _GROUPS:
        raise UsageError(f"a group is one of {', '.join(map(repr, _GROUPS))}, and not {group!r}")
    return _GROUPS[group]


@dataclass(frozen=True)
class Member:
    """The latest process of one rank."""

    role: Role
    rank: int
    incarnation: int
    """Counts the processes that have had this rank, from 1 on."""
    state: Literal["present", "lost", "left", "written_off"]
    """A member that has died is "lost" while the job waits for its replacement, and else "written_off"."""
    host: str
    address: str | None


@dataclass(frozen=True)
class Change:
    """A node that has come or gone."""

    kind: Literal["joined", "replaced", "lost", "left", "written_off"]
    """A worker of an elastic job has "joined". Any other newcomer has "replaced" a node that was lost."""
    role: Role
    rank: int
    incarnation: int


class Job:
    """A node's job, from `Node.job`. Any number of threads may share it."""

    is_elastic: bool
    """Whether workers may join and leave."""
    max_workers: int
    """`PS_MAX_WORKERS` if the job is elastic, and else `num_workers`. Every worker's rank is below it."""

    def __init__(
        self, node: native.Node, check: Callable[[], None], is_elastic: bool, max_workers: int
    ) -> None:
        self._node = node
        self._job = native.Job(node)
        self._check = check
        self._listeners: list[threading.Thread] = []
        self.is_elastic = is_elastic
        self.max_workers = max_workers

    def workers(self) -> list[int]:
        """The ranks of the current workers, in order. In a job that is not elastic, those are all."""
        self._check()
        return self._node.workers()

    def membership(self) -> list[Member]:
        """The latest process of each rank that has had one."""
        self._check()
        return [Member(*fields) for fields in self._job.membership()]

    def on_change(self, callback: Callable[[Change], object]) -> None:
        """Adds a callback for each change of the membership from now on, until the node has closed.

        It is called in order, on a thread of its own. An exception is logged.
        """
        self._check()
        if not callable(callback):
            raise TypeError(f"the callback must be callable, and is {callback!r}")
        arguments = (self._job.changes(), callback)
        thread = threading.Thread(target=_listen, args=arguments, name="pslite-members", daemon=True)
        thread.start()
        self._listeners.append(thread)

    def barriers_passed(self, group: Group = "workers", *, timeout: float | None = None) -> int:
        """How many barriers of this group have ended.

        The next one waits for this node if it is in the group, so the count stays true until then.
        """
        self._check()
        number = group_number(group)
        return ThreadRequest(lambda: self._job.barriers_passed(number)).result(timeout)

    def store(self, name: str, value: bytes | str, *, timeout: float | None = None) -> None:
        """Stores some bytes, or a text in UTF-8, with the job. They replace any value of this name.

        Other nodes see them after their next barrier with this one at the latest, and those that join later
        see them from their start. All values and their names may take 64 KiB.
        """
        self._check()
        data = value.encode() if isinstance(value, str) else bytes(memoryview(value))
        ThreadRequest(lambda: self._job.store(name, data)).result(timeout)

    def stored(self, name: str) -> bytes | None:
        """The value of this name, if a node has stored one."""
        self._check()
        return self._job.stored(name)

    def _await_callbacks(self) -> None:
        """Call it once the node has left, which ends the changes."""
        for thread in self._listeners:
            if thread is not threading.current_thread():
                thread.join(_STOP_SECONDS)


def _listen(changes: native.Changes, callback: Callable[[Change], object]) -> None:
    while fields := changes.next():
        try:
            callback(Change(*fields))
        except Exception:
            logger.exception("a callback for changes of the membership has raised an exception")
