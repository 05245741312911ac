import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pslite
from jobs import Job, side_by_side

IDS = np.arange(20)
ONES = np.ones((20, 1))


@pytest.mark.parametrize("bound", [0, 1, 3])
def test_a_worker_runs_ahead_as_far_as_the_bound_and_no_further(bound):
    with Job(workers=2) as job:
        fast, slow = job.tables("steps", 1, pslite.Sum(), staleness=bound)
        for _ in range(bound + 1):
            fast.pull(IDS)
            fast.push(IDS, ONES)
        pull, push = fast.pull_async(IDS), fast.push_async(IDS, ONES)
        with pytest.raises(TimeoutError):
            pull.result(timeout=0.3)
        assert not push.done()
        # A synchronous step is applied only when it is complete.
        assert_array_equal(slow.pull(IDS), ONES * (bound + 1 if bound else 0))
        slow.push([], [])
        assert_array_equal(pull.result(), ONES * (bound + 1))
        push.result()


@pytest.mark.parametrize("serve", [[], ["--memory-limit", "1G"]])
def test_synchronous_workers_all_see_the_same_whole_steps(serve):
    with Job(workers=3, servers=3, serve=serve) as job:

        def work(table):
            pulls = []
            for _ in range(300):
                table.push_async(IDS, ONES)
                pulls.append(table.pull_async(IDS))
            return [set(pull.result().ravel()) for pull in pulls]

        seen = side_by_side(work, job.tables("steps", 1, pslite.Sum(), staleness=0))
        assert seen == [[{3 * step} for step in range(1, 301)]] * 3


@pytest.mark.parametrize("bound", [0, 2])
def test_a_worker_that_has_closed_holds_nobody_up(bound):
    with Job(workers=2) as job:

        def work(worker):
            table = worker.table("steps", 1, pslite.Sum(), staleness=bound)
            for _ in range([5, 50][worker.rank]):
                table.push_async(IDS, ONES)
            if worker.rank == 1:
                assert_array_equal(table.pull(IDS), 55 * ONES)
                late = worker.table("late", 1, pslite.Sum(), staleness=bound)
                for _ in range(5):
                    late.push(IDS, ONES)
                assert_array_equal(late.pull(IDS), 5 * ONES)
            worker.close()

        side_by_side(work, job.workers)
