"""Turns SIGTERM into an exit that runs `with` blocks and `finally`, while this process has a worker."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

from ._log import logger
from ._request import ThreadRequest

# As a shell reports a process that SIGTERM has ended. With 0, a supervisor would not start the worker again.
STATUS = 128 + signal.SIGTERM
# The program's time to end. Kubernetes gives it 30 s by default.
_PATIENCE_SECONDS = 20.0
_LAST_STEP_SECONDS = 2

# How each of the workers that the handler is there for is ended.
_endings: set[Callable[[], None]] = set()
_has_come = False
_forking = threading.local()


def has_come() -> bool:
    """Whether the handler has begun to end the process."""
    return _has_come


def watch(ending: Callable[[], None]) -> None:
    """Handles SIGTERM until `forget`, unless the program does. `ending` runs if the exit takes too long."""
    if _is_main_thread() and signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, _handle):
        _endings.add(ending)
        signal.signal(signal.SIGTERM, _handle)


def forget(ending: Callable[[], None]) -> None:
    _endings.discard(ending)
    if not _endings:
        restore()


def restore() -> None:
    """Gives SIGTERM its default effect again, unless the process is ending for one already."""
    if _is_main_thread() and _is_handled() and not _has_come:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_handled() -> bool:
    return signal.getsignal(signal.SIGTERM) is _handle


def _handle(_number: int, _frame: FrameType | None) -> None:
    global _has_come
    if _has_come:
        # Launchers may pass one signal on by several ways, and a second exit would cut the first one short.
        return
    if not _endings:
        # The last worker was closed on another thread, which may not change handlers.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        return
    _has_come = True
    # An interpreter that is shutting down may refuse a new thread.
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=_end_if_late, name="pslite-sigterm", daemon=True).start()
    raise SystemExit(STATUS)


def _end_if_late() -> None:
    """The program may have caught the exit, or be waiting for a thread or for servers that have gone."""
    time.sleep(_PATIENCE_SECONDS)

    def end() -> None:
        logger.warning(
            "the program has not ended within %g s of SIGTERM, and is ended now", _PATIENCE_SECONDS
        )
        for ending in _endings.copy():
            ending()

    try:
        ThreadRequest(end)._wait(_LAST_STEP_SECONDS)
    finally:
        os._exit(STATUS)


def _block_for_fork() -> None:
    """Python would drop a signal that reaches a child before the hooks of the fork have run."""
    _forking.has_blocked = _is_handled() and signal.SIGTERM not in signal.pthread_sigmask(
        signal.SIG_BLOCK, [signal.SIGTERM]
    )


def _unblock_after_fork() -> None:
    if getattr(_forking, "has_blocked", False):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _reset_in_child() -> None:
    global _has_come
    _has_come = False
    _endings.clear()
    restore()
    _unblock_after_fork()


os.register_at_fork(
    before=_block_for_fork, after_in_parent=_unblock_after_fork, after_in_child=_reset_in_child
)
