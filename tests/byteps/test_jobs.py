import re

import pytest

from job import Job

RESNET50_ELEMENTS = 25_557_032


def steps_checked(worker):
    """For each step whose sums were right: its number, and the counts of elements, workers and tensors."""
    found = re.findall(r"step (\d+): (\d+) sums of (\d+) workers are right in (\d+) tensors", worker.output())
    return [tuple(map(int, numbers)) for numbers in found]


def starts(process):
    """The lines with which this library, and no other ps-lite, announces a start."""
    return re.findall(r"started \(.*; pslite_rs \d.*", process.output())


@pytest.mark.parametrize(
    ("settings", "transport"),
    [({}, "shm"), ({"BYTEPS_ENABLE_IPC": "1"}, "shm"), ({"PS_TRANSPORT": "tcp"}, "tcp")],
    ids=["default", "enable_ipc", "tcp"],
)
def test_every_sum_of_resnet50_is_right(settings, transport):
    with Job("ours", settings) as job:
        (scheduler, *servers), workers = job.start_two_by_two("sum_resnet50")
        job.await_success(job.processes)

        for worker in workers:
            assert steps_checked(worker) == [(step, RESNET50_ELEMENTS, 2, 161) for step in range(3)]
        assert len(starts(scheduler)) == 1
        for node in servers + workers:
            [line] = starts(node)
            assert set(re.findall(r"; (shm|tcp) ", line)) == {transport}, line


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_top_k_compression_keeps_the_largest_elements(transport):
    with Job("ours", {"PS_TRANSPORT": transport}) as job:
        _, workers = job.start_two_by_two("compress_top_k")
        job.await_success(job.processes)

        for worker in workers:
            assert [step for step, *_ in steps_checked(worker)] == [0, 1, 2]


def test_suspended_workers_resume_in_a_larger_job():
    with Job("ours", {}) as job:
        old_servers, old_workers = job.start_two_by_two("suspend_and_grow")
        job.await_success(old_servers)
        job.start_servers(workers=3, servers=3)
        new_worker = job.start_worker(2, "join_the_grown_job", workers=3, servers=3)
        job.await_success(job.processes)

        for worker in old_workers:
            assert [(step, workers) for step, _, workers, _ in steps_checked(worker)] == [(0, 2), (1, 3)]
            before, after = starts(worker)
            assert "workers: 2, servers: 2" in before
            assert "workers: 3, servers: 3" in after
        assert [(step, workers) for step, _, workers, _ in steps_checked(new_worker)] == [(1, 3)]


def test_a_worker_that_raises_ends_every_process_and_is_named():
    with Job("ours", {"PS_PEER_TIMEOUT": "2"}) as job:
        _, (survivor, raiser) = job.start_two_by_two("raise_at_step_3")
        job.await_end(job.processes)

        transcript = job.transcript()
        assert "RuntimeError: a bad batch" in raiser.output(), transcript
        assert [step for step, *_ in steps_checked(survivor)] == [0, 1, 2], transcript
        for process in job.processes:
            assert process.child.returncode == 1, transcript
            [error] = re.findall(r"error: the job has failed: .*", process.output())
            assert re.findall(r"pid (\d+)", error)[0] == str(raiser.child.pid), transcript
