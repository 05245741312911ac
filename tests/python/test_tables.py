import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pslite
from jobs import Job, read_checkpoint, side_by_side

IDS = np.array([0, 1, -1, 7, 7, 2**63 - 1, -(2**63), 1 << 40, 0])


@pytest.fixture(scope="module")
def job():
    with Job(workers=2, servers=3) as job:
        yield job


def test_a_row_is_the_same_on_any_number_of_servers_and_by_any_transport(job):
    def rows_of(worker, name="items", **options):
        return worker.table(name, dim=5, optimizer=pslite.SGD(lr=1), **options).pull(IDS)

    rows = rows_of(job.worker)
    assert (rows.dtype, rows.shape) == (np.float32, (9, 5))
    assert len(np.unique(rows, axis=0)) == 7
    assert_array_equal(rows[[3, 0]], rows[[4, 8]])
    assert not np.isin(rows_of(job.worker, "other"), rows).any()
    with Job(servers=1, PS_TRANSPORT="tcp") as single:
        assert_array_equal(rows_of(single.worker), rows)
    with Job(servers=2) as reseeded:
        assert not np.isin(rows_of(reseeded.worker, seed=1), rows).any()


@pytest.mark.parametrize("count", [0, 1, 300, 100_000])
def test_repeats_are_summed_and_a_later_pull_sees_them(job, count):
    random = np.random.default_rng(count)
    ids, values = random.integers(0, count // 2 + 1, count), random.integers(-9, 9, (count, 12))
    expected = np.zeros((count // 2 + 1, 12))
    np.add.at(expected, ids, values)
    table = job.worker.table(f"sums {count}", 12, pslite.Sum())
    table.push_async(ids, values)
    assert_array_equal(table.pull(ids), expected[ids])
    assert table.count_rows() == len(set(ids))


def test_no_push_of_many_threads_and_workers_is_lost(job):
    tables, ids = job.tables("counts", 40, pslite.Sum()), np.arange(6000)

    def work(table):
        for round in range(100):
            some = ids[: 6000 if round % 2 else 10]
            table.push(some, np.ones((len(some), 40), np.float32))

    side_by_side(work, tables * 3)
    assert_array_equal(tables[1].pull(ids), np.where(ids < 10, 600, 300)[:, None].repeat(40, 1))


def test_assign_and_set_keep_the_last_row_of_a_repeat(job):
    table = job.worker.table("assigned", 1, pslite.Assign(), initializer=pslite.Constant(9))
    table.push([1, 2, 1], [[1], [2], [3]])
    table.set([5, 5], [[4], [6]])
    assert table.pull([1, 2, 5, 3]).tolist() == [[3], [2], [6], [9]]


def test_ftrl_follows_its_paper(job):
    alpha, beta, l1, l2 = 0.3, 0.5, 1.5, 0.2
    table = job.worker.table("ftrl", 50, pslite.FTRL(alpha, beta, l1, l2))
    w, z, n = np.zeros((3, 50))
    for g in np.random.default_rng(0).normal(size=(10, 50)):
        z += g - (np.sqrt(n + g * g) - np.sqrt(n)) / alpha * w
        n += g * g
        w = np.where(abs(z) <= l1, 0, -(z - np.sign(z) * l1) / ((beta + np.sqrt(n)) / alpha + l2))
        table.push([3], [g])
    assert 5 < np.count_nonzero(w) < 45
    assert_allclose(table.pull(3), w, atol=1e-6)
    assert_array_equal(table.pull(3) == 0, w == 0)


def test_the_learning_rate_can_change(job):
    table = job.worker.table("schedule", 1, pslite.SGD(lr=1), initializer=pslite.Constant(0))
    table.push([1], [[1]])
    table.set_lr(0.25)
    table.push([1], [[1]])
    assert table.pull([1]).tolist() == [[-1.25]]
    with pytest.raises(pslite.UsageError, match="lr must be finite and at least 0, and not -1"):
        table.set_lr(-1)


def test_ids_and_dense_parameters_spread_over_the_servers(tmp_path):
    with Job(servers=3, serve=["--checkpoints", tmp_path]) as job:
        job.worker.table("raw", 1, pslite.Sum()).pull(np.arange(30_000))
        dense, values = (
            job.worker.dense("w", (700, 1001), pslite.SGD(lr=2)),
            np.arange(700_700.0).reshape(700, -1),
        )
        dense.set(values)
        dense.push(np.ones((700, 1001)))
        assert_array_equal(dense.pull(), values - 2)
        assert dense.count_steps() == 1
        assert job.worker.dense("scalar", (), pslite.Sum()).pull().shape == ()
        job.worker.save("all")
    saved = read_checkpoint(tmp_path / "all")
    assert all(9_700 < file["rows"] < 10_300 for file in saved["raw"]["files"])
    assert all(190 < file["rows"] < 270 for file in saved["w"]["files"])
    assert_array_equal(saved["w"]["values"].ravel()[:700_700], values.ravel() - 2)


def test_rows_that_were_not_used_are_dropped_and_start_afresh(job):
    table = job.worker.table("recent", 1, pslite.Sum(), evict_after=3)
    table.push([1, 2, 3], [[1], [2], [3]])
    for step in range(4):
        assert table.count_rows() == 3
        table.push([1], [[1]])
        if step == 1:
            table.pull([2])
    assert table.count_rows() == 2
    assert table.pull([1, 2, 3]).tolist() == [[5], [2], [0]]


def test_at_the_memory_limit_a_push_fails_on_all_servers_and_nothing_is_lost():
    with Job(servers=3, serve=["--memory-limit", "100K"]) as job:
        table, ids = job.worker.table("items", 4, pslite.Sum(), evict_after=200), np.arange(20_000)
        requests = [table.push_async(ids[:end], np.ones((end, 4))) for end in range(50, 10_001, 50)]
        pulled, expected, failures = table.pull_async(ids), np.zeros((20_000, 4)), []
        for end, request in zip(range(50, 10_001, 50), requests, strict=True):
            try:
                request.result()
                expected[:end] += 1
            except pslite.RejectedError as error:
                failures.append(str(error))
        assert 10 < len(failures) < 40
        assert all('table "items" needs' in text and "memory limit of 102400" in text for text in failures)
        assert_array_equal(pulled.result(), expected)
        assert table.count_rows() == 3 * (102_400 // 34)

        for _ in range(201):
            table.push([0], [[1, 1, 1, 1]])
        table.push(ids[-5000:], np.ones((5000, 4)))
        assert table.pull([0, 19_999])[:, 0].tolist() == [expected[0, 0] + 201, 1]


@pytest.mark.parametrize(("dim", "optimizer", "arrays"), [(16, pslite.SGD(), 1), (32, pslite.Adagrad(), 2)])
def test_a_million_rows_take_little_more_than_their_floats(dim, optimizer, arrays):
    def resident(process):
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024

    with Job(servers=1) as job:
        table, gradients = job.worker.table("items", dim, optimizer), np.ones((1000, dim), np.float32)
        for _ in range(100):
            table.push(np.zeros(1000, np.int64), gradients)
        before = resident(job.processes[0])
        for ids in np.arange(1_000_000).reshape(-1, 1000):
            table.push(ids, gradients)
        assert 1 < (resident(job.processes[0]) - before) / (1_000_000 * dim * 4 * arrays) < 1.3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dim": 5}, "open with dim=4, and this call has dim=5"),
        ({"optimizer": pslite.SGD(lr=0.2)}, r'"lr":0.1\}, and this call has optimizer=.*"lr":0.2'),
        ({"optimizer": pslite.Adam()}, '"kind":"adam"'),
        ({"initializer": pslite.Uniform()}, '"kind":"uniform"'),
        ({"seed": 3}, "seed=0, and this call has seed=3"),
        ({"staleness": 0}, "staleness=null, and this call has staleness=0"),
        ({"evict_after": 9}, "evict_after=9"),
    ],
)
def test_workers_that_disagree_are_told_how(job, change, cause):
    agreed = {"name": "agreed", "dim": 4, "optimizer": pslite.SGD(lr=0.1)}
    first = job.workers[0].table(**agreed)
    with pytest.raises(pslite.RejectedError, match=cause):
        job.workers[1].table(**agreed | change)
    assert_array_equal(job.workers[1].table(**agreed).pull([1]), first.pull([1]))


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"name": ""}, pslite.UsageError, "1 to 255 bytes"),
        ({"dim": 0}, pslite.UsageError, "dim must be at least 1"),
        ({"dim": 10**6}, pslite.UsageError, "dim must be from 1 to 65536"),
        ({"dim": 2.5}, TypeError, "dim must be an integer"),
        ({"optimizer": "adam"}, TypeError, "such as pslite.SGD"),
        ({"optimizer": pslite.SGD(lr=float("nan"))}, pslite.UsageError, "not finite"),
        ({"optimizer": pslite.Adam(betas=(1, 0.5))}, pslite.UsageError, "below 1, and not 1"),
        ({"optimizer": pslite.Adagrad(eps=0)}, pslite.UsageError, "eps must be finite and above 0"),
        ({"initializer": pslite.Uniform(2, 1)}, pslite.UsageError, "low no greater than high"),
        ({"staleness": -1}, pslite.UsageError, "staleness must be at least 0"),
    ],
)
def test_a_bad_spec_is_named(job, change, error, cause):
    with pytest.raises(error, match=cause):
        job.worker.table(**{"name": "never", "dim": 4, "optimizer": pslite.Sum()} | change)


@pytest.mark.parametrize(
    ("ids", "gradients", "error", "cause"),
    [
        ([1, 2], [[1, 1]], pslite.UsageError, r"gradients of the shape \(2, 2\), and not \(1, 2\)"),
        ([1, 2, 3], np.ones((2, 3)), pslite.UsageError, r"\(3, 2\), and not \(2, 3\)"),
        ([1.0], [[1, 1]], TypeError, "ids must be integers .* float64"),
        ([True], [[1, 1]], TypeError, "ids must be integers .* bool"),
        ([2**64], [[1, 1]], TypeError, "fit in 64 bits"),
        ([1], [["a", "b"]], TypeError, "gradients must be numbers"),
        ([1], [[1j, 1]], TypeError, "complex128"),
        ([1, -5], [[1, 1], [1, np.nan]], pslite.UsageError, "NaN for id -5"),
        ([2, 1], [[1, 1], [-np.inf, 1]], pslite.UsageError, "-inf for id 1"),
        ([1, 1], [[3e38, 1], [3e38, 1]], pslite.UsageError, "inf for id 1"),
    ],
)
def test_a_bad_push_is_named_and_changes_nothing(job, ids, gradients, error, cause):
    table = job.worker.table("untouched", 2, pslite.Sum())
    with pytest.raises(error, match=cause):
        table.push(ids, gradients)
    assert not table.pull([1, 2, 3, -5]).any()


def test_a_request_that_is_not_of_a_table_is_rejected():
    with Job() as job:
        raw = job.worker.key_values(app=2_000_000_000)
        for cmd, cause in [(2, "none of theirs"), (7, "no table has the number 0")]:
            with pytest.raises(pslite.RejectedError, match=cause):
                raw.push([1], [1.0], cmd=cmd)


def test_a_refused_push_takes_no_room():
    with Job(servers=3, serve=["--memory-limit", 1000 * 18]) as job:
        table = job.worker.table("items", 1, pslite.Sum())
        with pytest.raises(pslite.RejectedError, match="memory limit"):
            table.push(range(3000), np.ones((3000, 1)))
        assert table.count_rows() == 0
        table.pull(range(2700))
        assert table.count_rows() == 2700


@pytest.mark.parametrize("serve", [[], ["--memory-limit", "1G"]])
def test_a_memory_limit_keeps_no_row_from_expiring(serve):
    with Job(serve=serve) as job:
        table = job.worker.table("recent", 1, pslite.Sum(), evict_after=2)
        for id in [1, 2, 2, 1]:
            table.push([id], [[1]])
        assert table.pull([1]).tolist() == [[1]]
