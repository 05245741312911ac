"""Passes a node's log to `logging`."""

import datetime
import json
import logging
import sys
import threading
import traceback

from _pslite import native

logger = logging.getLogger("pslite")

_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
# How long a node's end waits for a slow handler of `logging`.
_STOP_SECONDS = 10


def _write_json_unless_handled(record: logging.LogRecord) -> bool:
    """Takes the place of `logging.lastResort`, which writes plain text where a program has no handler."""
    if logger.hasHandlers() or sys.stderr is None:
        return True
    node = getattr(record, "node", None)
    time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
    line = {
        "time": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "level": record.levelname.lower(),
        "job": getattr(record, "job", None),
        "node": node,
        "message": logging.Formatter().format(record).removeprefix(f"{node}: "),
    }
    sys.stderr.write(json.dumps(line, separators=(",", ":")) + "\n")
    return False


def _log(created: float, level_name: str, job: str | None, node: str | None, message: str) -> None:
    level = _LEVELS[level_name]
    if logger.isEnabledFor(level):
        arguments, extra = (node or "node", message), {"job": job, "node": node}
        record = logger.makeRecord(logger.name, level, __file__, 0, "%s: %s", arguments, None, extra=extra)
        record.created, record.msecs = created, created * 1000 % 1000 // 1
        logger.handle(record)


class LogForwarder:
    def __init__(self, node: native.Node) -> None:
        if node.logs_json:
            logger.addFilter(_write_json_unless_handled)
        self._node = node
        lines = node.log_lines()
        self._thread = threading.Thread(target=self._forward, args=(lines,), name="pslite-log", daemon=True)
        self._thread.start()

    @staticmethod
    def _forward(lines: native.LogLines) -> None:
        while line := lines.next():
            try:
                _log(*line)
            except Exception:
                # One failure of a program's handler must not cost the later lines.
                traceback.print_exc()

    def stop(self) -> None:
        """Returns once the lines so far have been logged. Later ones go to standard error."""
        self._node.log_to_stderr()
        if self._thread is not threading.current_thread():
            self._thread.join(_STOP_SECONDS)
