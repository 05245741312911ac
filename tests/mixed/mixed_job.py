"""A job in which each node is either stock MXNet or the C++ program that stands in for it on this library."""

import sys
import time
from pathlib import Path

from job import FEW_THREADS, Cluster, JobError, place

HERE = Path(__file__).resolve().parent
STOCK, OURS = "stock", "ours"
OUR_PROGRAM = HERE.parents[1] / "build" / "tests" / "kvstore"
STOCK_ARGUMENTS = {
    "scheduler": [str(HERE / "scheduler.py")],
    "server": ["-c", "import mxnet"],
    "worker": [str(HERE / "worker.py")],
}
PATIENCE_SECONDS = 120


class MixedJob(Cluster):
    def __init__(self, settings=None, *, workers=2, servers=1):
        super().__init__({"PS_TRANSPORT": "zmq", **FEW_THREADS, **(settings or {})}, PATIENCE_SECONDS)
        self._sizes = (workers, servers)

    def add(self, make, role, **settings):
        stock = [sys.executable, "-B", "-u", *STOCK_ARGUMENTS[role]]
        command = stock if make == STOCK else [str(OUR_PROGRAM)]
        return self.start(f"{make} {role}", command, place(role, *self._sizes) | settings)

    def rank_of(self, node):
        """Waits for its start. A stock server or scheduler does not say."""
        return int(self.await_output(node, r"rank (\d+) has (started|recovered)")[1])

    def train(self, workers, rounds):
        for worker in workers:
            worker.tell("\n".join(f"train {number}" for number in rounds))
        for worker in workers:
            for number in rounds:
                self.await_output(worker, f"round {number} is right")

    def await_dead(self, watcher, seconds, ids):
        """Asks until the watcher lists exactly these nodes as silent for so long."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            start = len(watcher.output())
            watcher.tell(f"dead {seconds}")
            if list(map(int, self.await_output(watcher, r"dead:([ \d]*)\n", start)[1].split())) == ids:
                return
            time.sleep(0.2)
        raise JobError(f"{watcher.name} never listed {ids} as dead\n{self.transcript()}")

    def finish(self):
        """Every node that was not killed must end with status 0."""
        for process in self.processes:
            process.end_input()
        self.await_success(self.processes)
