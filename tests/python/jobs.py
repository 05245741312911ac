"""Jobs on loopback: with the workers in this process, or with every node in a process of its own."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import pslite

ROOT = Path(__file__).resolve().parents[2]
TOOL = str(Path(sys.executable).with_name("pslite"))
# Only a job that hangs takes this long.
PATIENCE = 120


def side_by_side(call, items):
    """The results of `call` for all items, each on a thread."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(call, items))


def program_of(script):
    """The command that runs a script, after it has imported `numpy as np` and `pslite`."""
    return [sys.executable, "-u", "-c", "import numpy as np, pslite\n" + textwrap.dedent(script)]


def next_line(process):
    """The next line that a process prints. The process is killed if that takes too long."""
    timer = threading.Timer(PATIENCE, process.kill)
    timer.start()
    try:
        return process.stdout.readline().strip()
    finally:
        timer.cancel()


def cue(process):
    """Sends the line that a process waits for."""
    print(file=process.stdin, flush=True)


class Cluster:
    """The nodes of a job, which a test starts one by one."""

    def __init__(self, workers=1, servers=2, serve=(), **settings):
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))
        self._serve = serve
        self._settings = {
            "DMLC_PS_ROOT_URI": "127.0.0.1",
            "DMLC_PS_ROOT_PORT": str(self._port.getsockname()[1]),
            "DMLC_NUM_WORKER": str(workers),
            "DMLC_NUM_SERVER": str(servers),
            "PS_STALL_TIMEOUT": str(PATIENCE),
            **settings,
        }
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with process:
                process.kill()
        self._port.close()

    def place(self, role, rank=0):
        return (
            self._settings | {"DMLC_ROLE": role} | ({} if role == "scheduler" else {"DMLC_RANK": str(rank)})
        )

    def start(self, role, rank=0, command=None, **options):
        """Starts a node's process, which by default is `pslite serve`."""
        command = command or [TOOL, "serve", *map(str, self._serve)]
        environment = os.environ | self.place(role, rank)
        self.processes.append(subprocess.Popen(command, env=environment, text=True, **options))
        return self.processes[-1]

    def run(self, script, role="worker", rank=0, **options):
        """Starts a node that runs a script, with pipes for its input and its output."""
        return self.start(
            role, rank, program_of(script), stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )


class Job(Cluster):
    """Its scheduler and servers are `pslite serve`, unless `serve` is None and the servers are in this
    process too.
    """

    def __init__(self, workers=1, servers=2, serve=(), **settings):
        super().__init__(workers, servers, serve, **settings)
        counts = {"worker": workers, "server": servers, "scheduler": 1}
        nodes = [(role, rank) for role, count in counts.items() for rank in range(count)]
        inside = len(nodes) if serve is None else workers
        for node in nodes[inside:]:
            self.start(*node)
        self.nodes = side_by_side(pslite.join, [self.place(*node) for node in nodes[:inside]])
        self.workers, self.servers = self.nodes[:workers], self.nodes[workers : workers + servers]
        self.worker = self.workers[0]
        self.must_succeed = True

    def __exit__(self, kind, *_):
        try:
            if kind is None and self.must_succeed:
                side_by_side(pslite.Node.close, self.nodes)
                assert [process.wait(PATIENCE) for process in self.processes] == [0] * len(self.processes)
        finally:
            for node in self.nodes:
                node.abort("the test is over")
            super().__exit__()

    def tables(self, *arguments, **options):
        return [worker.table(*arguments, **options) for worker in self.workers]


def launch(script, *options, workers=1, servers=1, through=(), **run):
    """Runs a script under `pslite launch`."""
    command = [
        *through,
        TOOL,
        "launch",
        "-s",
        str(servers),
        "-w",
        str(workers),
        *map(str, options),
        "--",
        *program_of(script),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **run)


def output_of(done):
    """The lines that the nodes of a job have printed, which has succeeded."""
    assert done.returncode == 0, done.stdout + done.stderr
    return [line.split("] ", 1)[1] for line in done.stdout.splitlines()]


def read_checkpoint(folder):
    """For each table its entry of the manifest, and its tensors in the order of the ids."""
    tables = {}
    for table in json.loads((folder / "manifest.json").read_text())["tables"]:
        files = [load_file(folder / file["name"]) for file in table["files"]]
        joined = {name: np.concatenate([file[name] for file in files]) for name in files[0]}
        order = np.argsort(joined["ids"])
        tables[table["name"]] = table | {name: tensor[order] for name, tensor in joined.items()}
    return tables
