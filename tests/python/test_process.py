"""How a node lives in its Python process: signals, exceptions, forks, the GIL and the log."""

import asyncio
import json
import logging
import subprocess

import numpy as np
import pytest

import pslite
from jobs import TOOL, Job, launch, output_of

WAITS = {
    "pull": "table.pull([1])",
    "save": "worker.save('never')",
    "barrier": "worker.barrier('all')",
    "command": "worker.app(3).command(1, to='scheduler')",
    "await": "asyncio.run(asyncio.wait_for(table.pull_async([1]), 200))",
    "close": "worker.close()",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_during_which_other_threads_run(wait, tmp_path):
    script = f"""
        import asyncio, os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pslite.join() as worker:
            if worker.role == "server":
                worker.serve_tables()
            if worker.role != "worker" or worker.rank == 1:
                time.sleep(200)
            table = worker.table("steps", 1, pslite.Sum(), staleness=0)
            table.push([1], [[1]])
            # The timer needs the GIL.
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            {WAITS[wait]}
    """
    done = launch(script, "--grace", "0.5", workers=2, cwd=tmp_path)
    assert done.returncode != 0
    assert "[worker 0] KeyboardInterrupt" in done.stderr


def test_ctrl_c_ends_the_wait_for_the_job_to_form():
    script = """
        import os, signal, threading, time
        if os.environ["DMLC_RANK"] == "1":
            time.sleep(200)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        pslite.Worker()
    """
    assert "[worker 0] KeyboardInterrupt" in launch(script, "--serve", "--grace", "3", workers=2).stderr


@pytest.mark.parametrize("form", ["with pslite.Worker() as worker:", "if worker := pslite.Worker():"])
def test_an_exception_fails_the_job_with_its_text(form):
    script = f"""
        {form}
            worker.barrier()
            if worker.rank == 1:
                raise LookupError("no such shard: é")
            worker.barrier()
    """
    done = launch(script, "--serve", workers=2)
    assert done.returncode != 0
    for start in ["[worker 0] pslite.JobFailedError: ", "[server 0] pslite: error: "]:
        [line] = [line for line in done.stderr.splitlines() if line.startswith(start)]
        assert "worker 1" in line
        assert "LookupError: no such shard: é" in line


@pytest.mark.parametrize(
    ("ending", "status"),
    [("with pslite.Worker(): exit(0)", 0), ("with pslite.Worker(): exit(3)", 1), ("pslite.Worker()", 0)],
)
def test_the_exit_status_decides_otherwise(ending, status):
    assert min(launch(ending, "--serve").returncode, 1) == status


def test_a_failure_that_nobody_has_seen_is_raised_at_the_end():
    script = """
        with pslite.Worker() as worker:
            table = worker.table("items", 100, pslite.Sum())
            table.push_async(range(100), np.ones((100, 100)))
            for _ in range(100):
                table.pull([1])
    """
    done = launch(script, "--serve", "--memory-limit", "1K")
    assert done.returncode != 0
    assert "[worker 0] pslite.RejectedError" in done.stderr


def test_a_forked_child_is_refused_and_harms_nothing():
    script = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with pslite.Worker() as worker:
            table = worker.table("items", 1, pslite.Sum())
            for round in range(20):
                requests = [table.push_async([1], [[1]]) for _ in range(10)]
                if os.fork() == 0:
                    try:
                        table.pull([1])
                    except pslite.UsageError as error:
                        sys.exit(0 if "forked" in str(error) else 1)
                    sys.exit(2)
                assert os.wait()[1] == 0
            print(table.pull([1])[0, 0])
    """
    assert output_of(launch(script, "--serve")) == ["200.0"]


def test_the_log_goes_to_logging(caplog, capfd):
    caplog.set_level(logging.INFO, "pslite")
    with Job(servers=1, serve=None) as job:
        job.servers[0].key_values(lambda request: request.reject("100%s\nsure"))
        with pytest.raises(pslite.RejectedError):
            job.worker.key_values().pull([1])
    lines = [(record.levelname, record.getMessage()) for record in caplog.records]
    assert any(level == "INFO" and text.startswith("worker 0: started") for level, text in lines)
    assert ("WARNING", r"server 0: rejected a request of worker 0 for app 0: 100%s\nsure") in lines
    [job_id] = {record.job for record in caplog.records if record.node in ("worker 0", "server 0")}
    assert len(job_id) == 16
    assert capfd.readouterr().err == ""
    with pytest.raises(pslite.UsageError, match="the worker has been closed"):
        job.worker.barrier()


def test_a_handler_of_the_log_may_raise_and_without_one_lines_follow_the_format(monkeypatch):
    monkeypatch.setenv("PS_LOG_FORMAT", "json")
    script = """
        import contextlib, logging
        logger = logging.getLogger("pslite")
        logger.setLevel(logging.INFO)
        logger.addFilter(lambda record: 1 / ("started" not in record.getMessage()))
        with pslite.join() as node:
            if node.role == "server":
                node.key_values(lambda request: request.reject('"é"'))
            if node.role == "worker":
                with contextlib.suppress(pslite.RejectedError):
                    node.key_values().pull([1])
    """
    lines = [json.loads(line) for line in launch(script).stderr.splitlines()]
    assert any(line["message"].startswith("ZeroDivisionError") for line in lines)
    [warning] = [line for line in lines if line["level"] == "warning"]
    assert warning.keys() == lines[0].keys()
    assert (warning["node"], len(warning["job"]), len(warning["time"])) == (
        "server 0",
        16,
        len(lines[0]["time"]),
    )
    assert warning["message"] == 'rejected a request of worker 0 for app 0: "é"'


def test_a_program_that_is_not_launched_as_a_worker_is_told_how(monkeypatch):
    monkeypatch.delenv("DMLC_NUM_WORKER", raising=False)
    with pytest.raises(pslite.UsageError, match=r"(?s)DMLC_NUM_WORKER.*pslite launch"):
        pslite.Worker()
    assert "cannot be a worker, since DMLC_ROLE is server. `pslite launch" in launch("pslite.Worker()").stderr
    alone = subprocess.run([TOOL, "serve"], capture_output=True, text=True)
    assert (alone.returncode, "DMLC_ROLE=server" in alone.stderr) == (2, True)
    assert "--serve" in launch("", "--checkpoints", "here").stderr


def test_a_replaced_server_fails_the_job_and_serves_no_empty_table(monkeypatch):
    monkeypatch.setenv("PS_RECOVERY_TIMEOUT", "60")
    script = """
        import os
        with pslite.join() as node:
            if node.role == "server":
                node.serve_tables()
                node.app().on_command(lambda _: os._exit(1))
            if node.role == "worker":
                table = node.table("items", 1, pslite.Sum())
                table.push([1], [[1]])
                node.app().command_async(0)
                node.app(1).command(0)
                print("pulled", table.pull([1]))
    """
    done = launch(script, "--restarts", "1")
    assert done.returncode != 0
    assert "replaces a lost server, whose rows are gone" in done.stderr
    assert "pulled" not in done.stdout


def test_a_worker_that_exits_without_closing_holds_nobody_up():
    script = """
        worker = pslite.Worker()
        table = worker.table("steps", 1, pslite.Sum(), staleness=0)
        for _ in range([2, 20][worker.rank]):
            table.push([1], [[1]], timeout=20)
        if worker.rank == 1:
            print(table.pull([1])[0, 0])
    """
    assert output_of(launch(script, "--serve", workers=2)) == ["22.0"]


@pytest.mark.parametrize("kind", [KeyboardInterrupt, InterruptedError])
def test_an_interrupt_at_the_end_of_a_request_spoils_nothing(monkeypatch, kind):
    def interrupt(_):
        monkeypatch.undo()
        raise kind

    monkeypatch.setattr("pslite._arrays.Output.finish", interrupt)
    with Job() as job:
        table = job.worker.table("items", 1, pslite.Sum(), initializer=pslite.Constant(4))
        request = table.pull_async([1], out=np.zeros((1, 1), np.float32))
        with pytest.raises(kind):
            request.result()
        try:
            assert (
                [table.pull([1]).tolist() for _ in range(5)] == [request.result().tolist()] * 5 == [[[4]]] * 5
            )
        except kind:
            pytest.fail("the interrupt was raised again")


def test_a_signal_handler_may_save_in_the_middle_of_a_call(tmp_path):
    script = """
        import signal
        with pslite.Worker() as worker:
            table, saves = worker.table("items", 64, pslite.Sum()), []
            def save(*_):
                worker.save("latest")
                saves.append(signal.setitimer(signal.ITIMER_REAL, 0.002))
            signal.signal(signal.SIGALRM, save)
            save()
            while len(saves) < 300:
                table.pull_async(range(300))
                table.pull([1])
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
    """
    output_of(launch(script, "--serve", cwd=tmp_path))


def test_an_error_that_was_awaited_is_not_raised_again_at_the_end(tmp_path):
    async def load(worker):
        with pytest.raises(pslite.RejectedError, match="has no checkpoint"):
            await worker.load_async("absent")

    with Job(serve=["--checkpoints", tmp_path]) as job:
        asyncio.run(load(job.worker))
