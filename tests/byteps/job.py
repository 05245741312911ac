"""A BytePS job of real processes, in network namespaces that vanish with it."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILDS = HERE.parents[1] / "build" / "byteps"
# Only a job that hangs takes this long.
PATIENCE_SECONDS = 300

# An ordinary user's PATH may leave out the folder that holds `ip`.
PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
# BytePS gives its segments and sockets the same names in every worker.
WITH_OWN_SHM = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"]


class JobError(Exception):
    """A job did not do what was awaited. The text includes the output of all its processes."""


class JobHangError(JobError):
    """A job ran out of time."""


class Process:
    """One node, with its output kept."""

    def __init__(self, name: str, command: list[str], environment: Mapping[str, str], log: Path) -> None:
        self.name = name
        self._log = log
        with log.open("wb") as output:
            self.child = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
            )

    def output(self) -> str:
        return self._log.read_text(errors="replace")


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


class Job:
    """Starts nodes from the named build of BytePS, and kills those that are left when its `with` ends."""

    def __init__(
        self,
        build: str,
        settings: Mapping[str, str],
        patience: int = PATIENCE_SECONDS,
        *,
        apart: bool = False,
    ) -> None:
        """With `apart`, the workers are on another host than the rest."""
        site = BUILDS / build / "site"
        if not site.is_dir():
            raise JobError(
                f"BytePS is not built in {site}. Run `make test-byteps` or `make benchmark-byteps`"
            )
        self.processes: list[Process] = []
        self._patience = patience
        self._logs = tempfile.TemporaryDirectory()
        self._environment = {
            "PATH": PATH,
            "PYTHONPATH": str(site),
            "DMLC_PS_ROOT_URI": "10.0.0.1" if apart else "127.0.0.1",
            "DMLC_PS_ROOT_PORT": "9000",
            **({} if apart else {"DMLC_NODE_HOST": "127.0.0.1"}),
            "BYTEPS_FORCE_DISTRIBUTED": "1",
            "BYTEPS_LOCAL_RANK": "0",
            "BYTEPS_LOCAL_SIZE": "1",
            "BYTEPS_SOCKET_PATH": "/dev/shm",
            # Without it, BytePS makes no threads for compression, and crashes when it needs them.
            "BYTEPS_THREADPOOL_SIZE": "2",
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

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_exception: object) -> None:
        for process in self.processes:
            process.child.kill()
            process.child.wait()
        for host in {self._servers_host, self._workers_host}:
            host.close()
        self._logs.cleanup()

    def start_servers(self, *, workers: int, servers: int) -> list[Process]:
        """Returns the scheduler, and then the servers."""
        command = [sys.executable, "-c", "import byteps.server"]
        roles = ["scheduler", *["server"] * servers]
        return [self._start(role, command, _place(role, workers, servers)) for role in roles]

    def start_worker(self, rank: int, scenario: str, *, workers: int, servers: int) -> Process:
        """`scenario` is a function of scenarios.py."""
        command = [*WITH_OWN_SHM, sys.executable, "-B", "-u", str(HERE / "scenarios.py"), scenario]
        return self._start(
            f"worker {rank}", command, _place("worker", workers, servers) | {"DMLC_WORKER_ID": str(rank)}
        )

    def start_two_by_two(self, scenario: str) -> tuple[list[Process], list[Process]]:
        """Returns the scheduler with the two servers, and the two workers."""
        servers = self.start_servers(workers=2, servers=2)
        return servers, [self.start_worker(rank, scenario, workers=2, servers=2) for rank in range(2)]

    def await_end(self, processes: list[Process]) -> None:
        self._await(lambda: all(each.child.poll() is not None for each in processes))

    def await_success(self, processes: list[Process]) -> None:
        """Gives up as soon as any process of the job fails, since the others may then wait for long."""

        def have_succeeded() -> bool:
            statuses = {each: each.child.poll() for each in self.processes}
            if any(statuses.values()):
                raise JobError(f"a process failed\n{self.transcript()}")
            return all(statuses[each] == 0 for each in processes)

        self._await(have_succeeded)

    def transcript(self) -> str:
        return "\n".join(
            f"--- {each.name} (pid {each.child.pid}, status {each.child.poll()})\n{each.output()}"
            for each in self.processes
        )

    def _start(self, name: str, command: list[str], place: dict[str, str]) -> Process:
        # Each of these replaces itself with the next, so the child's pid is the node's.
        enter = (self._workers_host if place["DMLC_ROLE"] == "worker" else self._servers_host).enter
        die_with_us = ["setpriv", "--pdeathsig=KILL"]
        log = Path(self._logs.name) / str(len(self.processes))
        self.processes.append(Process(name, enter + die_with_us + command, self._environment | place, log))
        return self.processes[-1]

    def _await(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._patience
        while not is_done():
            if time.monotonic() > deadline:
                raise JobHangError(
                    f"the processes did not end within {self._patience} s\n{self.transcript()}"
                )
            time.sleep(0.1)


def _place(role: str, workers: int, servers: int) -> dict[str, str]:
    return {"DMLC_ROLE": role, "DMLC_NUM_WORKER": str(workers), "DMLC_NUM_SERVER": str(servers)}
