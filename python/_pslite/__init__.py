"""The extension module of `pslite`, and the command of that name.

They are apart from `pslite` because that imports NumPy, which starts threads, and the launcher must have
none.
"""

import signal
import sys

from . import native


def main() -> int:
    """Runs the command `pslite`."""
    # Python's own handler would only set a flag that nothing looks at.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # With -P, no file in the job's folder can stand in for a module.
    this_program = [sys.executable, "-P", "-c", "import _pslite; raise SystemExit(_pslite.main())"]
    return native.run_tool(this_program, sys.argv[1:])
