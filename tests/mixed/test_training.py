import re
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from mixed_job import OURS, STOCK, MixedJob

# Even rounds push and then pull, and odd ones do both at once.
ROUNDS = range(4)


def complaints(job):
    """A busy host may take long to start the nodes."""
    return re.findall(r"pslite .*\] (?:warning|error): (?!waiting to start).*", job.transcript())


@pytest.mark.parametrize(
    ("scheduler", "servers", "workers"),
    [
        pytest.param(OURS, [OURS, OURS], [STOCK, STOCK], id="stock_workers"),
        pytest.param(STOCK, [STOCK, STOCK], [OURS, OURS], id="our_workers"),
        pytest.param(OURS, [STOCK, STOCK], [STOCK, STOCK], id="our_scheduler"),
        pytest.param(STOCK, [OURS, OURS], [STOCK, STOCK], id="our_servers"),
        pytest.param(OURS, [STOCK, OURS], [STOCK, OURS], id="side_by_side_under_our_scheduler"),
        pytest.param(STOCK, [STOCK, OURS], [STOCK, OURS], id="side_by_side_under_a_stock_scheduler"),
    ],
)
def test_every_weight_is_right_and_every_node_ends_well(scheduler, servers, workers):
    with MixedJob(servers=2) as job:
        job.add(scheduler, "scheduler")
        servers = [job.add(make, "server") for make in servers]
        workers = [job.add(make, "worker") for make in workers]
        job.train(workers, ROUNDS)
        job.finish()

        assert sorted(map(job.rank_of, workers)) == [0, 1]
        for server in servers:
            if server.name.startswith(OURS):
                assert re.findall(r"command (\d+)", server.output()) == ["3", "0", "2"]
        assert complaints(job) == [], job.transcript()


@pytest.mark.parametrize("scheduler", [OURS, STOCK])
def test_resent_messages_are_confirmed_and_count_once(scheduler):
    timeout = 0.5
    with MixedJob({"PS_RESEND": "1", "PS_RESEND_TIMEOUT": str(int(1000 * timeout))}) as job:
        job.add(scheduler, "scheduler")
        server = job.add(OURS, "server")
        stock, ours = workers = [job.add(make, "worker") for make in [STOCK, OURS]]
        job.train(workers, [0])

        server.freeze()
        start = len(stock.output())
        stock.tell("train 1")
        job.await_output(stock, r"Resend \(retry=1\).* push=1", start)
        server.child.send_signal(signal.SIGCONT)
        job.train([ours], [1])
        job.train(workers, [2, 3])
        # A stock node aborts at the tenth repetition of a message.
        time.sleep(12 * timeout)
        job.finish()


def test_dmlc_local_joins_nodes_through_unix_sockets():
    # The sockets' files are named after the ports, and all network namespaces share them.
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(5)]
        root, *ports = (str(holder.getsockname()[1]) for holder in holders)
        files = [Path("/tmp", port) for port in [root, *ports]]
        for file in files:
            stack.callback(file.unlink, missing_ok=True)
        job = stack.enter_context(MixedJob({"DMLC_LOCAL": "1", "DMLC_PS_ROOT_PORT": root}, servers=2))

        job.add(OURS, "scheduler")
        nodes = [(make, role) for role in ["server", "worker"] for make in [STOCK, OURS]]
        workers = [job.add(*node, PORT=port) for node, port in zip(nodes, ports, strict=True)][2:]
        job.train(workers, [0, 1])
        assert all(file.is_socket() for file in files)
        job.finish()
        assert not any(file.exists() for file in [files[0], files[2], files[4]])
