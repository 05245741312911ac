import signal
import time

import pytest

from mixed_job import OURS, STOCK, MixedJob

SCHEDULER = 1
SILENCE = 2
# A stock node counts in whole seconds.
SURELY_SILENCE = SILENCE + 1.2


def id_of(job, worker):
    return 9 + 2 * job.rank_of(worker)


def check_dead_lists(job, scheduler, worker):
    """Each of the two lists the other while that is frozen, and only then."""
    time.sleep(SURELY_SILENCE)
    for watcher, frozen, its_id in [(scheduler, worker, id_of(job, worker)), (worker, scheduler, SCHEDULER)]:
        job.await_dead(watcher, SILENCE, [])
        frozen.freeze()
        job.await_dead(watcher, SILENCE, [its_id])
        frozen.child.send_signal(signal.SIGCONT)
        job.await_dead(watcher, SILENCE, [])


@pytest.mark.parametrize(
    ("scheduler_make", "worker_make"), [(OURS, STOCK), (STOCK, OURS)], ids=["our_scheduler", "our_worker"]
)
def test_a_scheduler_and_a_worker_of_the_other_make_watch_each_other(scheduler_make, worker_make):
    with MixedJob({"PS_HEARTBEAT_INTERVAL": "1"}, workers=1) as job:
        scheduler = job.add(scheduler_make, "scheduler")
        job.add(OURS, "server")
        worker = job.add(worker_make, "worker")
        job.train([worker], [0])
        check_dead_lists(job, scheduler, worker)
        job.train([worker], [1])
        job.finish()


def test_a_killed_stock_worker_is_replaced_under_our_scheduler():
    with MixedJob({"PS_HEARTBEAT_INTERVAL": "1", "PS_HEARTBEAT_TIMEOUT": "30"}, servers=2) as job:
        scheduler = job.add(OURS, "scheduler")
        for make in [STOCK, OURS]:
            job.add(make, "server")
        # MXNet's worker 0 would push its initial weights again, as a gradient.
        survivor, victim = job.add(OURS, "worker", DMLC_RANK="0"), job.add(STOCK, "worker")
        job.train([survivor, victim], [0, 1])

        job.excuse(victim).kill()
        job.await_dead(scheduler, SILENCE, [11])
        newcomer = job.add(STOCK, "worker")
        job.train([survivor, newcomer], [2, 3])
        assert job.rank_of(newcomer) == 1
        job.await_dead(scheduler, SILENCE, [])
        job.finish()


def test_our_killed_worker_is_replaced_under_a_stock_scheduler():
    # Long enough that no living node seems dead on a busy host, since it would not hear of the newcomer.
    timeout = 4
    with MixedJob({"PS_HEARTBEAT_INTERVAL": "1", "PS_HEARTBEAT_TIMEOUT": str(timeout)}, servers=2) as job:
        scheduler = job.add(STOCK, "scheduler")
        for make in [STOCK, OURS]:
            job.add(make, "server")
        survivor, victim = job.add(STOCK, "worker"), job.add(OURS, "worker")
        job.train([survivor, victim], [0, 1])

        job.excuse(victim).kill()
        # A stock scheduler forgets a newcomer that comes before a place is free.
        job.await_dead(scheduler, timeout, [id_of(job, victim)])
        newcomer = job.add(OURS, "worker")
        job.await_output(newcomer, f"rank {job.rank_of(victim)} has recovered")
        job.train([survivor, newcomer], [2, 3])
        job.finish()
