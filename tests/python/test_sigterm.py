"""A worker that is sent SIGTERM."""

import os
import queue
import signal
from subprocess import PIPE

import pytest

import pslite
from jobs import PATIENCE, Cluster, Job, launch, next_line, output_of

# The signal comes from a thread, once the main one has got into a wait.
SIGNALS_ITSELF = """
        import os, signal, sys, threading, time, traceback
        def terminate_in_wait():
            main = threading.main_thread().ident
            while "in result\\n" not in "".join(traceback.format_stack(sys._current_frames()[main])):
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGTERM)
        def terminate_soon():
            threading.Thread(target=terminate_in_wait).start()
"""


def expect_quiet_end(process):
    _, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, "Traceback" in errors) == (143, False), errors


@pytest.mark.parametrize(
    ("form", "wait", "last"),
    [
        ("with pslite.Worker() as worker:", "table.pull([1])", "pass"),
        ("if worker := pslite.Worker():", "worker.barrier()", "pass"),
        ("if worker := pslite.Worker():", "table.pull([1])", "worker.close()"),
    ],
)
def test_it_leaves_an_elastic_job_from_inside_a_wait(form, wait, last):
    script = f"""{SIGNALS_ITSELF}
        {form}
            try:
                table = worker.table("steps", 1, pslite.Sum(), staleness=0)
                table.push_async([1], [[10]])
                terminate_soon()
                {wait}
            finally:
                os.kill(os.getpid(), signal.SIGTERM)
                print("finally")
                {last}
    """
    with Job(servers=1, PS_MAX_WORKERS="2") as job:
        changes = queue.Queue()
        job.worker.job.on_change(changes.put)
        [table] = job.tables("steps", 1, pslite.Sum(), staleness=0)
        late = job.run(script, rank=1, stderr=PIPE)
        assert next_line(late) == "finally"
        expect_quiet_end(late)
        job.processes.remove(late)
        assert [changes.get(timeout=PATIENCE).kind for _ in range(2)] == ["joined", "left"]
        table.push([1], [[1]])
        assert table.pull([1]).tolist() == [[11]]


def test_it_ends_while_the_job_forms():
    with Cluster() as cluster:
        cluster.start("scheduler")
        script = f"""{SIGNALS_ITSELF}
        terminate_soon()
        pslite.Worker()
        """
        expect_quiet_end(cluster.run(script, stderr=PIPE))


def test_its_replacement_goes_on_with_its_steps():
    script = """
        import os, signal
        worker = pslite.Worker()
        try:
            table = worker.table("steps", 1, pslite.Sum(), staleness=0)
            for step in range(table.count_steps(), 6):
                if (worker.rank, step, worker.is_recovery) == (1, 3, False):
                    os.kill(os.getpid(), signal.SIGTERM)
                table.push([1], [[1]])
                assert table.pull([1])[0, 0] == 2 * (step + 1)
            print(worker.rank, worker.is_recovery)
        finally:
            worker.close()
    """
    environment = os.environ | {"PS_RECOVERY_TIMEOUT": str(PATIENCE)}
    done = launch(script, "--serve", "--restarts", 1, workers=2, env=environment)
    assert sorted(output_of(done)) == ["0 False", "1 True"]
    assert "it was sent SIGTERM" in done.stderr


@pytest.mark.parametrize("recovery", ["", str(PATIENCE)])
def test_it_ends_together_with_its_servers(recovery, tmp_path):
    script = """
        with pslite.Worker() as worker:
            table = worker.table("items", 1, pslite.Sum())
            table.push([1], [[1]])
            print("training")
            while True:
                table.push_async(range(100), np.ones((100, 1)))
                table.pull(range(100))
    """
    with Cluster(serve=["--checkpoints", tmp_path], PS_RECOVERY_TIMEOUT=recovery) as cluster:
        others = [cluster.start("server", 0), cluster.start("server", 1), cluster.start("scheduler")]
        worker = cluster.run(script, stderr=PIPE)
        assert next_line(worker) == "training"
        for process in [worker, *others]:
            process.terminate()
        expect_quiet_end(worker)


def test_a_program_that_does_not_end_is_ended():
    script = """
        import os, signal, threading
        pslite._sigterm._PATIENCE_SECONDS = 0
        worker = pslite.Worker()
        try:
            os.kill(os.getpid(), signal.SIGTERM)
        finally:
            threading.Event().wait()
    """
    with Cluster(servers=1) as cluster:
        others = [cluster.start("scheduler"), cluster.start("server")]
        expect_quiet_end(cluster.run(script, stderr=PIPE))
        assert [process.wait(PATIENCE) for process in others] == [0, 0]


def test_a_forked_child_has_the_default_from_its_first_moment():
    script = """
        import os, signal, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with pslite.Worker():
            for _ in range(20):
                if (child := os.fork()) == 0:
                    time.sleep(20)
                    os._exit(0)
                os.kill(child, signal.SIGTERM)
                assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGTERM
            print(signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """
    assert output_of(launch(script, "--serve")) == ["False"]


def test_after_a_close_on_another_thread_the_signal_kills():
    script = """
        import os, signal
        pslite.Worker().close_async().result()
        os.kill(os.getpid(), signal.SIGTERM)
    """
    with Cluster(servers=0) as cluster:
        cluster.start("scheduler")
        assert cluster.run(script).wait(PATIENCE) == -signal.SIGTERM


@pytest.mark.parametrize("own", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_only_the_default_is_replaced_and_only_until_the_end(own):
    before = signal.signal(signal.SIGTERM, own)
    try:
        with Cluster(servers=0) as cluster:
            cluster.start("scheduler")
            with pslite.Worker(cluster.place("worker")):
                assert (signal.getsignal(signal.SIGTERM) is own) == (own is not signal.SIG_DFL)
        assert signal.getsignal(signal.SIGTERM) is own
    finally:
        signal.signal(signal.SIGTERM, before)
