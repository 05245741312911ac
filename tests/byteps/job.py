"""A job of real processes, in network namespaces that vanish with it."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

HERE = Path(__file__).resolve().parent
BUILDS = HERE.parents[1] / "build" / "byteps"
# Only a job that hangs takes this long.
PATIENCE_SECONDS = 300

# An ordinary user's PATH may leave out the folder that holds `ip`.
PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
# BytePS gives its segments and sockets the same names in every worker.
WITH_OWN_SHM = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"]
# Idle threads of these pools spin, and slow down the other processes.
FEW_THREADS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Kind = TypeVar("Kind", bound="Cluster")


class JobError(Exception):
    """A job did not do what was awaited. The text includes the output of all its processes."""


class Process:
    """One node, with its output kept."""

    def __init__(self, name: str, command: list[str], environment: Mapping[str, str], log: Path) -> None:
        self.name = name
        self._log = log
        with log.open("wb") as output:
            self.child = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def tell(self, line: str) -> None:
        assert self.child.stdin
        os.write(self.child.stdin.fileno(), f"{line}\n".encode())

    def end_input(self) -> None:
        assert self.child.stdin
        self.child.stdin.close()

    def freeze(self) -> None:
        """Returns once all its threads have stopped. They may run on for a while after the signal."""
        self.child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.child.pid, os.WSTOPPED)

    def kill(self) -> None:
        # With its children, since a launcher leaves them running.
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        self.end_input()


class Host:
    """A network namespace, which lasts until it is closed."""

    def __init__(self, unshare: list[str]) -> None:
        self._holder = subprocess.Popen(
            [*unshare, "sh", "-c", "ip link set lo up && echo && exec cat"],
            env={"PATH": PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not (self._holder.stdout and self._holder.stdout.readline()):
            raise JobError("cannot make a network namespace with a loopback interface")
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", "--net"]

    def run(self, script: str) -> None:
        subprocess.run([*self.enter, "sh", "-c", script], env={"PATH": PATH}, check=True)

    def close(self) -> None:
        self._holder.communicate()


class Cluster:
    """Starts nodes, and kills those that are left when its `with` ends."""

    def __init__(self, settings: Mapping[str, str], patience: int, *, apart: bool = False) -> None:
        """With `apart`, the workers are on another host than the rest."""
        self.processes: list[Process] = []
        self._excused: list[Process] = []
        self._patience = patience
        self._logs = tempfile.TemporaryDirectory()
        self.environment = {
            "PATH": PATH,
            "DMLC_PS_ROOT_URI": "10.0.0.1" if apart else "127.0.0.1",
            "DMLC_PS_ROOT_PORT": "9000",
            **({} if apart else {"DMLC_NODE_HOST": "127.0.0.1"}),
            **settings,
        }
        self._servers_host = self._workers_host = Host(["unshare", "--user", "--map-root-user", "--net"])
        if apart:
            self._workers_host = Host([*self._servers_host.enter, "unshare", "--net"])
            self._servers_host.run(
                f"ip link add eth0 type veth peer name eth0 netns {self._workers_host.pid}"
            )
            for number, host in enumerate([self._servers_host, self._workers_host], 1):
                host.run(f"ip address add 10.0.0.{number}/24 dev eth0 && ip link set eth0 up")

    def __enter__(self: Kind) -> Kind:
        return self

    def __exit__(self, *_exception: object) -> None:
        for process in self.processes:
            process.kill()
        for host in {self._servers_host, self._workers_host}:
            host.close()
        self._logs.cleanup()

    def start(self, name: str, command: list[str], settings: Mapping[str, str]) -> Process:
        # Each of these replaces itself with the next, so the child's pid is the node's.
        enter = (self._workers_host if settings["DMLC_ROLE"] == "worker" else self._servers_host).enter
        die_with_us = ["setpriv", "--pdeathsig=KILL"]
        log = Path(self._logs.name) / str(len(self.processes))
        environment = {**self.environment, **settings}
        self.processes.append(Process(name, enter + die_with_us + command, environment, log))
        return self.processes[-1]

    def excuse(self, process: Process) -> Process:
        """From now on, its status is no failure of the job."""
        self._excused.append(process)
        return process

    def await_output(self, process: Process, pattern: str, start: int = 0) -> re.Match[str]:
        """Searches from the character at `start` on."""

        def search() -> re.Match[str] | None:
            return re.compile(pattern).search(process.output(), start)

        self._await(lambda: process.child.poll() is not None or self._has_failed() or search() is not None)
        if not (found := search()):
            raise JobError(f"{process.name} has not printed {pattern!r}\n{self.transcript()}")
        return found

    def await_end(self, processes: list[Process]) -> None:
        self._await(lambda: _have_ended(processes))

    def await_success(self, processes: list[Process]) -> None:
        """Gives up as soon as any process of the job fails, since the others may then wait for long."""
        self._await(lambda: _have_ended(processes) or self._has_failed())
        if self._has_failed():
            raise JobError(f"a process failed\n{self.transcript()}")

    def transcript(self) -> str:
        return "\n".join(
            f"--- {each.name} (pid {each.child.pid}, status {each.child.poll()})\n{each.output()}"
            for each in self.processes
        )

    def _has_failed(self) -> bool:
        return any(each.child.poll() for each in self.processes if each not in self._excused)

    def _await(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._patience
        while not is_done():
            if time.monotonic() > deadline:
                raise JobError(f"nothing came of a wait of {self._patience} s\n{self.transcript()}")
            time.sleep(0.05)


class Job(Cluster):
    """A job of BytePS. Its nodes come from the named build, unless they are given another."""

    def __init__(self, build: str, settings: Mapping[str, str], *, apart: bool = False) -> None:
        environment = {
            **_path_to(build),
            "BYTEPS_FORCE_DISTRIBUTED": "1",
            "BYTEPS_LOCAL_RANK": "0",
            "BYTEPS_LOCAL_SIZE": "1",
            "BYTEPS_SOCKET_PATH": "/dev/shm",
            # Without it, BytePS makes no threads for compression, and crashes when it needs them.
            "BYTEPS_THREADPOOL_SIZE": "2",
            **settings,
        }
        super().__init__(environment, PATIENCE_SECONDS, apart=apart)

    def start_server(self, role: str, *, workers: int, servers: int, build: str = "") -> Process:
        """`role` may also be "scheduler"."""
        command = [sys.executable, "-c", "import byteps.server"]
        return self.start(role, command, place(role, workers, servers) | _path_to(build))

    def start_servers(self, *, workers: int, servers: int) -> list[Process]:
        """Returns the scheduler, and then the servers."""
        roles = ["scheduler", *["server"] * servers]
        return [self.start_server(role, workers=workers, servers=servers) for role in roles]

    def start_worker(
        self, rank: int, scenario: str, *, workers: int, servers: int, build: str = ""
    ) -> Process:
        """`scenario` is a function of scenarios.py."""
        command = [*WITH_OWN_SHM, sys.executable, "-B", "-u", str(HERE / "scenarios.py"), scenario]
        settings = place("worker", workers, servers) | _path_to(build) | {"DMLC_WORKER_ID": str(rank)}
        return self.start(f"worker {rank}", command, settings)

    def start_two_by_two(self, scenario: str) -> tuple[list[Process], list[Process]]:
        """Returns the scheduler with the two servers, and the two workers."""
        servers = self.start_servers(workers=2, servers=2)
        return servers, [self.start_worker(rank, scenario, workers=2, servers=2) for rank in range(2)]


class LaunchedJob(Cluster):
    """A job of BytePS under PyTorch or TensorFlow, whose nodes its own `bpslaunch` starts."""

    def __init__(self, framework: str, settings: Mapping[str, str]) -> None:
        environment = {
            **_path_to(framework),
            "PATH": f"{BUILDS / f'{framework}-env' / 'bin'}:{PATH}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "BYTEPS_SOCKET_PATH": "/dev/shm",
            # Its sharing out of cores fails on a host that has few.
            "BYTEPS_NUMA_ON": "0",
            **settings,
        }
        super().__init__(environment, PATIENCE_SECONDS)
        self._launcher = ["python3", str(BUILDS / framework / "site" / "bin" / "bpslaunch")]

    def launch_two_by_two(self, script: list[str]) -> tuple[list[Process], list[Process]]:
        """Returns the scheduler with the two servers, and the two workers, which run the script."""
        roles = ["scheduler", "server", "server"]
        servers = [self.start(role, self._launcher, place(role, 2, 2)) for role in roles]
        # The launcher hands its arguments to a shell.
        command = [*WITH_OWN_SHM, *self._launcher, shlex.join(["python3", *script])]
        return servers, [
            self.start(f"worker {rank}", command, place("worker", 2, 2) | {"DMLC_WORKER_ID": str(rank)})
            for rank in range(2)
        ]


def _have_ended(processes: list[Process]) -> bool:
    return all(each.child.poll() is not None for each in processes)


def _path_to(build: str) -> dict[str, str]:
    site = BUILDS / build / "site"
    if build and not site.is_dir():
        raise JobError(f"BytePS is not built in {site}. Run `make test-byteps` or `make benchmark-byteps`")
    return {"PYTHONPATH": str(site)} if build else {}


def place(role: str, workers: int, servers: int) -> dict[str, str]:
    return {"DMLC_ROLE": role, "DMLC_NUM_WORKER": str(workers), "DMLC_NUM_SERVER": str(servers)}
