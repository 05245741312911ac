"""Jobs whose nodes come and go. `tests/rust/preemption` tests their rules."""

import queue

import pytest

import pslite
from jobs import PATIENCE, Cluster, Job, next_line, side_by_side


def test_a_newcomer_finds_the_job_s_progress_and_leaves_alone(caplog):
    with Job(PS_MAX_WORKERS="4") as job:
        first, changes = job.worker, queue.Queue()
        first.job.on_change(lambda change: (changes.put(change), 1 / 0))
        [table] = job.tables("steps", 1, pslite.Sum(), staleness=0)
        table.push([1], [[1]])
        first.barrier()
        first.job.store("epoch", "é")
        first.job.store("empty", b"")
        assert table.count_steps() == 1

        with pslite.Worker(job.place("worker", 3)) as late:
            assert (late.rank, late.num_workers, late.is_recovery, first.is_recovery) == (3, 1, True, False)
            assert (late.job.is_elastic, late.job.max_workers) == (True, 4)
            assert (late.job.barriers_passed(), late.job.barriers_passed("all")) == (1, 0)
            assert [late.job.stored(name) for name in ["epoch", "empty", "absent"]] == [
                "é".encode(),
                b"",
                None,
            ]
            side_by_side(pslite.Node.barrier, [first, late])
            assert first.job.workers() == late.job.workers() == [0, 3]
            its = late.table("steps", 1, pslite.Sum(), staleness=0)
            assert its.count_steps() == 1
            its.push_async([1], [[10]])
            late.leave()
        table.push([1], [[100]])
        assert table.pull([1]).tolist() == [[111]]

        pslite.Worker(job.place("worker", 3)).abort("it is preempted")
        first.barrier()
        assert first.job.workers() == [0]
        workers = [member for member in first.job.membership() if member.role == "worker"]
        assert [(each.rank, each.incarnation, each.state, each.address) for each in workers] == [
            (0, 1, "present", "127.0.0.1"),
            (3, 2, "written_off", "127.0.0.1"),
        ]
    heard = [("joined", 1), ("left", 1), ("joined", 2), ("written_off", 2)]
    assert list(changes.queue) == [pslite.Change(kind, "worker", 3, number) for kind, number in heard]
    assert caplog.text.count("ZeroDivisionError") == 4


def test_bad_arguments_for_the_job_are_refused():
    with Job(servers=1, serve=None) as job:
        known = job.worker.job
        assert (known.is_elastic, known.max_workers, known.workers()) == (False, 1, [0])
        with pytest.raises(pslite.UsageError, match="the limit is 65536"):
            known.store("large", bytes(70_000))
        with pytest.raises(pslite.UsageError, match="a group is one of"):
            known.barriers_passed("worker")
        for call in [lambda: known.store("epoch", 3), lambda: known.stored(3), lambda: known.on_change(None)]:
            with pytest.raises(TypeError):
                call()
        with pytest.raises(pslite.UsageError, match="2 replicas need as many servers"):
            job.servers[0].serve_tables(replicas=2)
    with pytest.raises(pslite.UsageError, match="the worker has been closed"):
        known.workers()


@pytest.mark.parametrize(
    ("options", "outcome"), [("replicas=2", "[11.0] []"), ("fall_back=True", "[1.0] ['early']")]
)
def test_a_worker_hears_of_a_replaced_server_whose_rows_come_back(options, outcome, tmp_path):
    serving = f"with pslite.Server() as server: server.serve_tables({options})"
    working = """
        import queue
        with pslite.Worker() as worker:
            changes, table = queue.Queue(), worker.table("items", 1, pslite.Sum())
            worker.job.on_change(changes.put)
            table.push(range(50), np.full((50, 1), 1))
            worker.save("early")
            table.push(range(50), np.full((50, 1), 10))
            print("pushed")
            print(changes.get().kind)
            print(changes.get())
            # This one waits for the rows, and a server may answer its part before they fall back.
            table.pull(range(50))
            print(np.unique(table.pull(range(50))).tolist(), worker.fallbacks())
    """
    with Cluster(PS_RECOVERY_TIMEOUT=str(PATIENCE)) as cluster:
        cluster.start("scheduler")
        _, doomed = [cluster.run(serving, "server", rank, cwd=tmp_path) for rank in range(2)]
        worker = cluster.run(working)
        assert next_line(worker) == "pushed"
        doomed.kill()
        assert next_line(worker) == "lost"
        cluster.run(serving, "server", 1, cwd=tmp_path)
        assert next_line(worker) == "Change(kind='replaced', role='server', rank=1, incarnation=2)"
        assert next_line(worker) == outcome
        assert worker.wait(PATIENCE) == 0
