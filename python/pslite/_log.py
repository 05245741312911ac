"""Passes a node's log to `logging`.

It goes through a pipe, so that no thread of the library waits for the GIL.
"""

import logging
import os
import re
import threading

from _pslite import native

logger = logging.getLogger("pslite")

_LINE = re.compile(r"\[\S+ pslite ?(?P<node>.*?)\] (?:(?P<level>warning|error): )?(?P<text>.*)")
_LEVELS = {None: logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}


class LogForwarder:
    def __init__(self, node: native.Node) -> None:
        self._node = node
        reader, self._writer = node.log_to_pipe()
        self._thread = threading.Thread(target=self._forward, args=(reader,), name="pslite-log", daemon=True)
        self._thread.start()

    @staticmethod
    def _forward(reader: int) -> None:
        with open(reader, encoding="utf-8", errors="replace") as lines:
            while found := _LINE.match(lines.readline()):
                logger.log(_LEVELS[found["level"]], "%s: %s", found["node"] or "node", found["text"])

    def stop(self) -> None:
        """Returns once the lines so far have been logged. Later ones go to standard error."""
        self._node.log_to_stderr()
        # An empty line ends the thread. Closing would not, while a forked child has the pipe too.
        os.write(self._writer, b"\n")
        os.close(self._writer)
        self._thread.join()
