from pathlib import Path

import pytest

from job import Job
from test_jobs import starts, steps_checked

ELEMENTS = 3_239_385


def bytes_received():
    """By all devices. Soft-RoCE counts only packets, which are taken at the largest size."""
    total = 0
    for port in Path("/sys/class/infiniband").glob("*/ports/*"):
        words = port / "counters/port_rcv_data"
        counter, unit = (words, 4) if words.exists() else (port / "hw_counters/rcvd_pkts", 4096)
        total += unit * int(counter.read_text())
    return total


@pytest.mark.rdma
def test_the_switch_alone_takes_every_sum_through_the_device():
    before = bytes_received()
    with Job("ours", {"DMLC_ENABLE_RDMA": "1"}, apart=True) as job:
        _, server = job.start_servers(workers=2, servers=1)
        workers = [job.start_worker(rank, "sum_once", workers=2, servers=1) for rank in range(2)]
        job.await_success(job.processes)

        for worker in workers:
            assert steps_checked(worker) == [(0, ELEMENTS, 2, 6)]
        for node in [server, *workers]:
            [line] = starts(node)
            assert "; rdma on " in line
    # Two workers push and pull four bytes for each.
    assert bytes_received() - before >= 16 * ELEMENTS
