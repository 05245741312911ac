"""Measures the tables from Python: their speed beside torch.distributed.rpc, their memory, and Ctrl-C.

Usage: tables.py [ROUNDS]. `make benchmark-python` runs it, and docs/performance.md has the method.
"""

import json
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pslite

ROWS, DIM, LEARNING_RATE, EPS = 1_000_000, 32, 0.1, 1e-10
BATCHES = [256, 26_624]
ZIPF_EXPONENT = 1.05
SECONDS = 2.0
THIS = [sys.executable, "-B", __file__]
TOOL = str(Path(sys.executable).with_name("pslite"))

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]
Pull = Callable[[Ids], Floats]
Push = Callable[[Ids, Floats], object]

# The rows and the optimiser of the server on torch.distributed.rpc.
peer_state: list[Any] = []


def run_steps(pull: Pull, push: Push, batches: Ids, gradients: Floats, seconds: float) -> float:
    """The steps a second of all threads together."""
    count, start = int(os.environ.get("THREADS", 1)), time.perf_counter()

    def work(thread: int) -> int:
        steps = 0
        while time.perf_counter() - start < seconds:
            ids = batches[(steps * count + thread) % len(batches)]
            pull(ids)
            push(ids, gradients)
            steps += 1
        return steps

    with ThreadPoolExecutor(count) as threads:
        return sum(threads.map(work, range(count))) / (time.perf_counter() - start)


def steps_a_second(pull: Pull, push: Push) -> list[float]:
    """For each size of batch. It also checks the rows against an Adagrad of its own."""
    random, rates = np.random.default_rng(0), []
    weights = np.arange(1, ROWS + 1) ** -ZIPF_EXPONENT
    for size in BATCHES:
        batches = random.permutation(ROWS)[
            random.choice(ROWS, (2_000_000 // size, size), p=weights / weights.sum())
        ]
        gradients = random.normal(size=(size, DIM)).astype(np.float32)
        run_steps(pull, push, batches, gradients, SECONDS / 4)
        rates.append(run_steps(pull, push, batches, gradients, SECONDS))
    spare = np.array([ROWS, ROWS])
    before = pull(spare).copy()
    for gradient in [1.5, 2.0]:
        push(spare, np.full((2, DIM), gradient, np.float32))
    np.testing.assert_allclose(before - pull(spare), LEARNING_RATE * (3 / 3 + 4 / 5), rtol=1e-5)
    return rates


def our_worker() -> None:
    with pslite.Worker() as worker:
        table = worker.table("items", DIM, pslite.Adagrad(LEARNING_RATE, eps=EPS))
        for ids in np.arange(ROWS).reshape(100, -1):
            table.pull(ids)
        print(json.dumps(steps_a_second(table.pull, table.push)))


def peer_pull(ids: Any) -> Any:
    return peer_state[0].index_select(0, ids)


def plain_push(ids: Any, gradients: Any) -> None:
    import torch

    rows, optimizer = peer_state
    rows.grad = torch.sparse_coo_tensor(ids[None], gradients, rows.shape, check_invariants=False)
    optimizer.step()


def tuned_push(ids: Any, gradients: Any) -> None:
    rows, optimizer = peer_state
    sums = optimizer.state[rows]["sum"]
    distinct, positions = ids.unique(return_inverse=True)
    summed = gradients.new_zeros(len(distinct), DIM).index_add_(0, positions, gradients)
    squares = sums.index_select(0, distinct).addcmul_(summed, summed)
    sums.index_copy_(0, distinct, squares)
    rows.index_add_(0, distinct, summed.div_(squares.sqrt_().add_(EPS)), alpha=-LEARNING_RATE)


def peer_node() -> None:
    import torch
    from torch.distributed import rpc

    rank, push = int(os.environ["RANK"]), tuned_push if "TUNED" in os.environ else plain_push
    if rank == 0:
        rows = torch.randn(ROWS + 1, DIM) * 0.01
        peer_state.extend([rows, torch.optim.Adagrad([rows], LEARNING_RATE, eps=EPS)])
    rpc.init_rpc(["server", "worker"][rank], rank=rank, world_size=2)  # type: ignore[no-untyped-call]
    if rank == 1:

        def call(function: Callable[..., Any], *arrays: NDArray[Any]) -> Any:
            return rpc.rpc_sync("server", function, args=tuple(map(torch.from_numpy, arrays)))

        print(
            json.dumps(
                steps_a_second(lambda ids: call(peer_pull, ids).numpy(), lambda *both: call(push, *both))
            )
        )
    rpc.shutdown()


def run_ours(part: str, *options: str, **settings: str) -> Any:
    command = [TOOL, "launch", "-s", "1", "-w", "1", *options, "--", *THIS, part]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.split("] ", 1)[1])


def run_peer(**settings: str) -> Any:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    settings |= {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "TP_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    nodes = [
        subprocess.Popen(
            [*THIS, "peer_node"],
            env=os.environ | settings | {"RANK": rank},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    printed, complaints = nodes[1].communicate()
    if nodes[1].returncode:
        nodes[0].kill()
        sys.exit(complaints)
    nodes[0].communicate()
    return json.loads(printed)


def memory_node() -> None:
    """The growth of a server's resident memory at its peak, as a multiple of the floats of its rows."""
    rows, dim, arrays = json.loads(os.environ["TABLE"])

    def kibibytes(field: str) -> str:
        return re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]  # type: ignore[no-any-return]

    with pslite.join() as node:
        if isinstance(node, pslite.Server):
            node.serve_tables()
            node.app().on_command(lambda command: kibibytes(command.body.decode()))
        if isinstance(node, pslite.Worker):
            table, app = (
                node.table("items", dim, [pslite.SGD(), pslite.Adagrad(), pslite.Adam()][arrays - 1]),
                node.app(),
            )
            before, gradients = int(app.command(0, "VmRSS")[0]), np.ones((1000, dim), np.float32)
            for ids in np.arange(rows).reshape(-1, 1000):
                table.push(ids, gradients)
            print((int(app.command(0, "VmHWM")[0]) - before) * 1024 / (rows * dim * 4 * arrays))


def interrupted_node() -> None:
    """The longest time from SIGINT to `KeyboardInterrupt`, in the wait for a pull that is never answered."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pslite.join() as node:
        held: list[pslite.ServerRequest] = []

        def hold(request: pslite.ServerRequest) -> None:
            request.defer()
            held.append(request)

        if isinstance(node, pslite.Server):
            node.key_values(hold).on_command(lambda _: held.pop().respond([0]))
        if isinstance(node, pslite.Worker):
            plain, sent, delays = node.key_values(), [0.0], []

            def interrupt() -> None:
                sent[0] = time.perf_counter()
                os.kill(os.getpid(), signal.SIGINT)

            for round in range(50):
                threading.Timer(0.05 + round / 1000, interrupt).start()
                try:
                    plain.pull([1])
                except KeyboardInterrupt:
                    delays.append(time.perf_counter() - sent[0])
                plain.command(0)
            print(max(delays))


def compare(title: str, rounds: int, sides: dict[str, Callable[[], Any]]) -> None:
    measured = [[run() for run in sides.values()] for _ in range(rounds)]
    print(f"{title}: steps a second, their range, and the ratio to the fastest rpc")
    for batch, size in enumerate(BATCHES):
        rates = {name: [each[side][batch] for each in measured] for side, name in enumerate(sides)}
        peer = max(statistics.median(own) for name, own in rates.items() if name.startswith("rpc"))
        for name, own in rates.items():
            figures = f"{statistics.median(own):6.0f} ({min(own):.0f} to {max(own):.0f})"
            print(f"  {size:6} ids  {name:22} {figures:25} {statistics.median(own) / peer:4.1f}", flush=True)


def main(rounds: int) -> None:
    def pair(**settings: str) -> dict[str, Callable[[], Any]]:
        return {
            "rpc, tuned": lambda: run_peer(TUNED="1", OMP_NUM_THREADS="1", **settings),
            "pslite, shared memory": lambda: run_ours("our_worker", "--serve", **settings),
        }

    over_tcp = {"pslite, TCP": lambda: run_ours("our_worker", "--serve", PS_TRANSPORT="tcp")}
    compare("One thread", rounds, {"rpc, torch.optim": run_peer} | pair() | over_tcp)
    compare("Eight threads", rounds, pair(THREADS="8"))
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        compare("A busy host", rounds, pair())
    finally:
        for spinner in spinners:
            spinner.kill()
    print("A server's memory, as a multiple of its rows and their optimiser's state")
    for dim, arrays in [(8, 1), (16, 1), (16, 2), (32, 2), (32, 3)]:
        ratios = [
            run_ours("memory_node", TABLE=json.dumps([rows, dim, arrays])) for rows in [ROWS, 10 * ROWS]
        ]
        name = ["SGD", "Adagrad", "Adam"][arrays - 1]
        print(f"  {dim:2} floats, {name:8} {ratios[0]:.2f} at 1 million rows, {ratios[1]:.2f} at 10 million")
    print(f"Ctrl-C acts within {run_ours('interrupted_node') * 1000:.0f} ms in each of 50 waits")


if __name__ == "__main__":
    parts = {part.__name__: part for part in [our_worker, peer_node, memory_node, interrupted_node]}
    argument = sys.argv[1] if sys.argv[1:] else "5"
    parts.get(argument, lambda: main(int(argument)))()
