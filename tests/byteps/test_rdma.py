import json
import resource
from pathlib import Path

import pytest

from job import BUILDS, Job, place
from test_jobs import RESNET50_ELEMENTS, starts, steps_checked

ELEMENTS = 3_239_385


def bytes_received():
    """By all devices. Soft-RoCE counts only packets, which are taken at the largest size."""
    total = 0
    for port in Path("/sys/class/infiniband").glob("*/ports/*"):
        words = port / "counters/port_rcv_data"
        counter, unit = (words, 4) if words.exists() else (port / "hw_counters/rcvd_pkts", 4096)
        total += unit * int(counter.read_text())
    return total


def staged_bytes(job):
    """Of the server and the workers."""
    status = job.start("status", [str(BUILDS.parent / "pslite"), "status", "--json"], place("server", 2, 1))
    job.await_success([status])
    nodes = json.loads(status.output())["nodes"]
    return [node["report"]["rdma_staged_bytes"] for node in nodes if node["role"] != "scheduler"]


def run_on_cue():
    """Returns what each node has staged in its last step."""
    before, staged = bytes_received(), []
    with Job("ours", {"DMLC_ENABLE_RDMA": "1"}, apart=True) as job:
        _, server = job.start_servers(workers=2, servers=1)
        workers = [job.start_worker(rank, "sum_on_cue", workers=2, servers=1) for rank in range(2)]
        for step in [1, 2]:
            for worker in workers:
                job.await_output(worker, f"waiting after step {step}")
            staged.append(staged_bytes(job))
            for worker in workers:
                worker.tell("")
        job.await_success(job.processes)

        for worker in workers:
            assert steps_checked(worker) == [(step, ELEMENTS, 2, 6) for step in range(3)]
        for node in [server, *workers]:
            [line] = starts(node)
            assert "; rdma on " in line
    # In each step, two workers push and pull four bytes for each.
    assert bytes_received() - before >= 3 * 16 * ELEMENTS
    return [after - warm for warm, after in zip(*staged, strict=True)]


@pytest.mark.rdma
def test_the_switch_alone_takes_every_sum_through_the_device_in_place():
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (1 << 30, 1 << 30))
    except ValueError:
        run_on_cue()
        pytest.skip("the sums are right, but less than 1 GiB of memory may be locked, so some are copied")
    staged = run_on_cue()
    print("staged in a step:", staged)
    assert len(staged) == 3
    assert max(staged) < 0.02 * 8 * ELEMENTS


@pytest.mark.rdma
def test_all_of_resnet50_at_once_passes_through_queues_of_depth_1():
    settings = {"DMLC_ENABLE_RDMA": "1", "BYTEPS_RDMA_START_DEPTH": "1", "BYTEPS_RDMA_RX_DEPTH": "1"}
    before = bytes_received()
    with Job("ours", settings, apart=True) as job:
        (_, *servers), workers = job.start_two_by_two("sum_resnet50_once")
        job.await_success(job.processes)

        for worker in workers:
            assert steps_checked(worker) == [(0, RESNET50_ELEMENTS, 2, 161)]
        for node in servers + workers:
            [line] = starts(node)
            assert "; rdma on " in line
    assert bytes_received() - before >= 16 * RESNET50_ELEMENTS
