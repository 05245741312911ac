import asyncio
import gc
import queue
import shlex
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pslite
from jobs import PATIENCE, ROOT, TOOL, Job, output_of

KEYS = [pslite.key_range(1, 2).start, 3, 2**64 - 1]


@pytest.fixture
def job():
    with Job(serve=None) as job:
        yield job


def serve_rows(job, dtype=np.float32):
    rows = {}

    def handle(request):
        if request.is_push:
            ends = np.cumsum(request.lens)[:-1] if request.lens.size else len(request.keys)
            for key, row in zip(request.keys, np.split(request.values, ends), strict=True):
                rows[key] = rows.get(key, 0) + row
        found = [rows[key] for key in request.keys]
        request.respond(np.concatenate(found), lens=[len(row) for row in found])

    return [server.key_values(handle, dtype=dtype) for server in job.servers]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8", "uint32", "uint64"])
def test_values_of_each_type_go_there_and_back(job, dtype):
    serve_rows(job, dtype)
    gc.collect()
    plain, values = job.worker.key_values(dtype=dtype), (np.arange(90_000) % 50).astype(dtype)
    plain.push(KEYS, values)
    pulled = plain.pull(KEYS)
    assert pulled.dtype == dtype
    assert_array_equal(pulled, values)
    assert plain.push_pull(KEYS, pulled) is pulled
    assert_array_equal(pulled, 2 * values)
    out = np.zeros((3, 30_000), dtype)
    assert plain.pull(KEYS, out=out) is out
    assert_array_equal(out.ravel(), 2 * values)


def test_keys_may_have_rows_of_different_lengths(job):
    serve_rows(job)
    plain = job.worker.key_values()
    plain.push(KEYS, [1, 2, 3, 4, 5, 6], [1, 3, 2])
    values, lens = plain.pull(KEYS[::-1], return_lens=True)
    assert (values.tolist(), lens.tolist()) == ([5, 6, 2, 3, 4, 1], [2, 3, 1])
    with pytest.raises(pslite.Error, match=r"3 values for an array of the shape \(5,\)"):
        plain.pull([3], out=np.zeros(5, np.float32))


def test_an_exception_in_a_handler_fails_only_its_request(job, caplog):
    apps = serve_rows(job)
    apps[0].on_command(lambda command: str(1 // command.head))
    plain = job.worker.key_values()
    with pytest.raises(pslite.RejectedError, match=r"server 0 rejected it: KeyError: .*3"):
        plain.pull([3])
    with pytest.raises(pslite.RejectedError, match="ZeroDivisionError"):
        plain.command(0, to=("server", 0))
    assert "rows[key] for key in request.keys" in caplog.text
    assert plain.push_pull([3], [4]).tolist() == [4]
    assert plain.command(1, to=("server", 0)) == [b"1"]


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (lambda _: None, "a pull needs values"),
        (lambda _: "text", "must be numbers"),
        (sys.exit, "SystemExit"),
    ],
)
def test_an_answer_that_is_none_fails_its_request(job, handler, cause):
    job.servers[0].key_values(handler)
    with pytest.raises(pslite.RejectedError, match=cause):
        job.worker.key_values().pull([3])


def test_other_types_of_value_are_refused(job):
    serve_rows(job)
    with pytest.raises(pslite.UsageError, match="and not float16"):
        job.worker.key_values(dtype="float16")
    plain = job.worker.key_values(dtype="int32")
    with pytest.raises(pslite.RejectedError, match=r"int32_t .* float"):
        plain.push([3], [1])
    with pytest.raises(pslite.UsageError, match="which int32 cannot hold"):
        plain.push([3], [2**31])
    with pytest.raises(TypeError, match="convert to int32, and not float64"):
        plain.push([3], [1.5])


def test_commands_reach_any_node(job):
    apps = [node.app(5) for node in job.nodes]
    for node, app in zip(job.nodes, apps, strict=True):
        app.on_command(
            lambda it, node=node: f"{node.role} {node.rank} {it.role} {it.head} ".encode() + it.body
        )
    assert apps[0].command(4, "é") == [f"server {rank} worker 4 é".encode() for rank in range(2)]
    assert apps[1].command(1, to=("worker", 0)) == [b"worker 0 server 1 "]
    assert apps[0].command(2, b"\0", to="scheduler") == [b"scheduler 0 worker 2 \0"]


def serve_later(job):
    requests = queue.Queue()

    def handle(request):
        request.defer()
        requests.put(request)

    job.servers[0].key_values(handle)
    return requests


def test_a_wait_times_out_and_the_request_goes_on(job):
    requests, request = serve_later(job), job.worker.key_values().pull_async([3], cmd=9)
    for timeout in [0, -1, 0.1]:
        with pytest.raises(TimeoutError):
            request.result(timeout)
    held = requests.get()
    assert (held.worker, held.cmd, held.is_push, held.is_pull, request.done()) == (0, 9, False, True, False)
    held.respond([7])
    assert request.result(PATIENCE).tolist() == request.result().tolist() == [7]
    with pytest.raises(pslite.UsageError, match="answered already"):
        held.reject("late")


def test_requests_can_be_awaited_in_any_order_and_from_several_tasks(job):
    requests, plain = serve_later(job), job.worker.key_values()

    async def main():
        pulls = [plain.pull_async([key]) for key in range(2000)]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pulls[0], 0.05)

        async def wait(pull):
            return await pull

        tasks = [asyncio.create_task(wait(pull)) for pull in [*pulls, pulls[1]]]
        await asyncio.sleep(0)
        held = [requests.get() for _ in pulls]
        held.pop().reject("the last")
        for request in reversed(held):
            request.respond(request.keys.astype(np.float32))
        *results, error, again = await asyncio.wait_for(
            asyncio.gather(*tasks, return_exceptions=True), PATIENCE
        )
        assert np.concatenate([*results, again]).tolist() == [*range(1999), 1]
        assert "the last" in str(error)
        await job.worker.barrier_async()

    for _ in range(2):
        asyncio.run(main())


# What examples/first_job.cc does, in Python.
FIRST_JOB = """
import numpy as np, pslite
with pslite.join() as node:
    if node.role == "server":
        total = np.zeros(1)
        def handle(request):
            total[:] += request.values.sum()
            return total
        node.key_values(handle)
    if node.role == "worker":
        plain = node.key_values()
        plain.push([7], [node.rank + 1])
        node.barrier()
        print(f"total {plain.pull([7])[0]:g}")
"""
# And what a worker of examples/tables.cc does.
TABLES = """
import numpy as np, pslite
with pslite.Worker() as worker:
    table, ids = worker.table("fit", 1, pslite.SGD(lr=0.5), staleness=0), np.array([7, -300, 12])
    for _ in range(30):
        table.push(ids, (table.pull(ids) - ids[:, None]) / worker.num_workers)
    print(table.count_rows(), "rows:", *(f"{value:g}" for value in table.pull(ids).ravel()))
"""


@pytest.mark.parametrize(
    ("example", "script", "in_python", "line"),
    [
        ("first_job", FIRST_JOB, "server*", "total 6"),
        ("first_job", FIRST_JOB, "worker1|scheduler", "total 6"),
        ("tables", TABLES, "worker1", "3 rows: 7 -300 12"),
    ],
    ids=["servers", "a worker", "a worker of tables"],
)
def test_python_shares_a_job_with_cxx(example, script, in_python, line):
    python, cxx = (
        shlex.join([sys.executable, "-c", script]),
        shlex.quote(str(ROOT / "build" / "examples" / example)),
    )
    choice = f"case $DMLC_ROLE$DMLC_RANK in {in_python}) exec {python};; *) exec {cxx};; esac"
    command = [TOOL, "launch", "-s", "2", "-w", "3", "--", "sh", "-c", choice]
    assert output_of(subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)) == [line] * 3
