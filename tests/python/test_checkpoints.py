import json
import os
import re
import shutil
import threading
import time
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pslite
from jobs import ROOT, Job, launch, output_of, read_checkpoint, side_by_side

IDS = np.arange(-300, 300) * 1_000_003
OPTIMIZERS = [pslite.SGD(0.1), pslite.Adagrad(0.1, lr_decay=0.1), pslite.Adam(0.1), pslite.FTRL(l1=0.1)]


def serving(folder, **sizes):
    return Job(serve=["--checkpoints", folder], **sizes)


def train(worker, steps):
    """Takes these steps on a table for each optimiser, and returns their rows."""
    tables = [worker.table(type(each).__name__, 3, each, evict_after=4) for each in OPTIMIZERS]
    for step in steps:
        random = np.random.default_rng(step)
        for table in tables:
            table.push(random.choice(IDS, 200), random.normal(size=(200, 3)))
    return tables


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1), (1, 4)])
def test_training_goes_on_from_a_checkpoint_on_another_number_of_servers(tmp_path, before, after):
    with serving(tmp_path, servers=before) as job:
        train(job.worker, range(6))
        job.worker.save("step 6 é")
        expected = [table.pull(IDS) for table in train(job.worker, range(6, 9))]
    with serving(tmp_path, servers=after) as job:
        # The first load makes the tables, and the second replaces the rows of open ones.
        for _ in range(2):
            job.worker.load("step 6 é")
            assert_array_equal([table.pull(IDS) for table in train(job.worker, range(6, 9))], expected)


def test_the_checkpoint_of_format_version_1_still_opens(tmp_path):
    """The values are those of its servers when it was written. Never write the fixture again."""
    shutil.copytree(ROOT / "tests" / "checkpoints", tmp_path, dirs_exist_ok=True)
    with serving(tmp_path, servers=3) as job:
        job.worker.load("version-1")
        items = job.worker.table("items", 2, pslite.Adam(lr=0.1), evict_after=100)
        ids = [-(2**63), -1, 0, 5, 2**63 - 1]
        assert (items.count_rows(), items.count_steps()) == (5, 2)
        assert_allclose(items.pull(ids), np.arange(10).reshape(5, 2) - 0.2, atol=1e-6)
        # With its state and its count of steps, Adam moves on against this gradient.
        items.push(ids, -np.ones((5, 2)))
        assert_allclose(items.pull(ids), np.arange(10).reshape(5, 2) - 0.2 - 0.0261993, atol=1e-6)
        assert_allclose(items.pull([77]), [[-0.012083414, 0.0012714149]], rtol=1e-6)
        assert job.worker.dense("bias", (2, 2), pslite.Sum()).pull().tolist() == [[1, 2], [3, 4]]


def test_the_loader_of_the_manual_needs_only_numpy(tmp_path):
    [code] = [
        block
        for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "tables.md").read_text(), re.DOTALL)
        if "def read_table" in block
    ]
    names = {}
    exec(code, names)
    found = names["read_table"](ROOT / "tests" / "checkpoints" / "version-1", "items")
    expected = read_checkpoint(ROOT / "tests" / "checkpoints" / "version-1")["items"]
    assert set(found) == {"ids", "values", "exp_avg", "exp_avg_sq", "idle_steps"}
    for name, tensor in found.items():
        assert_array_equal(tensor[np.argsort(found["ids"])], expected[name])


@pytest.mark.parametrize("staleness", [None, 0, 2])
def test_each_push_is_in_a_checkpoint_on_all_servers_or_on_none(tmp_path, staleness):
    with serving(tmp_path, workers=3, servers=3) as job:
        is_over = threading.Event()

        def work(worker):
            table = worker.table("counts", 1, pslite.Sum(), staleness=staleness)
            for step in range(30 if worker.rank == 0 else 10**9):
                pushes = [table.push_async(IDS, np.ones((len(IDS), 1))) for _ in range(10)]
                if worker.rank == 0:
                    worker.save(str(step))
                pushes[-1].result()
                if is_over.is_set():
                    break
            is_over.set()
            worker.close()

        side_by_side(work, job.workers)
    for step in range(30):
        saved = read_checkpoint(tmp_path / str(step))["counts"]
        [count] = np.unique(saved["values"])
        assert count == (30 * (step + 1) if staleness == 0 else saved["steps"]) >= 10 * (step + 1)


def test_every_worker_may_make_the_same_calls(tmp_path):
    with serving(tmp_path, workers=2) as job:
        first, _ = job.tables("counts", 1, pslite.Sum())
        first.push([1], [[5]])
        files = []
        for worker in [*job.workers, job.worker]:
            worker.save("latest")
            files.append(set(os.listdir(tmp_path / "latest")))
        assert files[0] == files[1] != files[2]
        assert len(files[2]) == 3
        first.push([1], [[1]])
        job.workers[1].save("latest")
    with serving(tmp_path, workers=2) as job:
        early, late = job.tables("counts", 1, pslite.Sum())
        job.workers[0].load("latest")
        early.push([1], [[10]])
        job.workers[1].load("latest")
        assert late.pull([1]).tolist() == [[16]]
        job.workers[1].load("latest")
        assert early.pull([1]).tolist() == [[6]]


def test_a_table_that_nobody_has_opened_is_saved_again(tmp_path):
    shutil.copytree(ROOT / "tests" / "checkpoints", tmp_path, dirs_exist_ok=True)
    with serving(tmp_path, servers=3) as job:
        job.worker.load("version-1")
        job.worker.save("again")
    old, new = (read_checkpoint(tmp_path / name)["items"] for name in ["version-1", "again"])
    for name in ["ids", "values", "exp_avg", "exp_avg_sq", "idle_steps", "steps", "spec"]:
        assert_array_equal(new[name], old[name])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def edit(old, new):
    def change(path):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return change


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    with serving(folder) as job:
        table = job.worker.table("items", 2, pslite.Adagrad())
        table.pull(IDS)
        job.worker.save("good")
        table.set(IDS, np.ones((len(IDS), 2)))
        yield job.worker, table, folder


@pytest.mark.parametrize(
    ("pattern", "damage", "cause"),
    [
        ("*server-1*", os.remove, "No such file"),
        ("*server-1*", flip_a_bit, "checksum"),
        ("*server-0*", lambda path: os.truncate(path, 100), "it has 100 bytes"),
        ("manifest.json", os.remove, "No such file"),
        ("manifest.json", lambda path: os.truncate(path, 100), "is damaged: EOF"),
        ("manifest.json", edit('"version": 1', '"version": 2'), "format version 2"),
        ("manifest.json", edit('"steps": 0', '"steps": 8'), "one of the two is damaged"),
        ("manifest.json", edit('"rows": ', '"rows": 9999999999999999'), "one of the two is damaged"),
        ("manifest.json", edit('"table-0', '"../good/table-0'), "outside the checkpoint"),
        ("manifest.json", edit('"dim": 2', '"dim": 0'), "dim must be"),
    ],
)
def test_a_damaged_or_missing_file_is_named_and_changes_nothing(saved, pattern, damage, cause):
    worker, table, folder = saved
    shutil.rmtree(folder / "bad", ignore_errors=True)
    [path] = shutil.copytree(folder / "good", folder / "bad").glob(pattern)
    damage(path)
    with pytest.raises(pslite.RejectedError, match=cause) as error:
        worker.load("bad", missing_ok=True)
    assert path.name in str(error.value)
    assert (table.pull(IDS) == 1).all()


@pytest.mark.parametrize(
    "name", ["", ".", "..", "../out", "a/b", "/tmp/out", "a\\b", "a\0", "a\n", "x" * 201]
)
def test_a_name_is_no_path(saved, name):
    worker, _, folder = saved
    before = sorted(folder.parent.rglob("*"))
    for call in [worker.save, worker.load]:
        with pytest.raises(pslite.UsageError, match="name"):
            call(name)
    assert sorted(folder.parent.rglob("*")) == before


def test_a_save_follows_no_link_and_replaces_nothing_else(saved, tmp_path):
    worker, _, folder = saved
    (tmp_path / "manifest.json").write_text("{}")
    (folder / "link").symlink_to(tmp_path)
    (folder / ".fresh.partial").symlink_to(tmp_path)
    shutil.copytree(tmp_path, folder / "mine")
    for name, cause in [("link", "a file or a link"), ("mine", "something other than a checkpoint")]:
        with pytest.raises(pslite.RejectedError, match=cause):
            worker.save(name)
    worker.save("fresh")
    assert os.listdir(tmp_path) == os.listdir(folder / "mine") == ["manifest.json"]
    with pytest.raises(pslite.RejectedError, match='has no checkpoint "absent"'):
        worker.load("absent")


def test_rows_that_do_not_fit_the_job_are_refused(saved):
    _, _, folder = saved
    with serving(folder) as job:
        job.worker.table("items", 3, pslite.Adagrad())
        with pytest.raises(pslite.RejectedError, match="dim=2 in the checkpoint, and dim=3 in this job"):
            job.worker.load("good")
    with serving(folder) as job:
        job.worker.load("good")
        with pytest.raises(pslite.RejectedError, match=r"adagrad.* in the checkpoint, and .*sgd"):
            job.worker.table("items", 2, pslite.SGD())
        assert job.worker.table("items", 2, pslite.Adagrad(lr=5)).count_rows() == len(IDS)
    with Job(serve=["--checkpoints", folder, "--memory-limit", "2K"]) as job:
        with pytest.raises(pslite.RejectedError, match="do not fit in the memory limit"):
            job.worker.load("good")
        job.worker.table("small", 1, pslite.Sum()).push(IDS[:100], np.ones((100, 1)))


def test_servers_that_do_not_share_the_folder_are_told_so(tmp_path):
    with Job(serve=None) as job:
        for server in job.servers:
            server.serve_tables(tmp_path / str(server.rank))
        table = job.worker.table("items", 2, pslite.Sum())
        with pytest.raises(pslite.RejectedError, match=r"on server 1, .* must share the folder"):
            job.worker.save("split")
        table.push([1], [[1, 1]])
    assert os.listdir(tmp_path / "0") == []


def test_a_full_disk_fails_the_save_and_keeps_the_earlier_checkpoint(tmp_path):
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && cd "$0" && exec "$@"'
    script = """
        import os
        with pslite.Worker() as worker:
            table = worker.table("items", 8, pslite.Sum())
            table.push([1], np.ones((1, 8)))
            worker.save("latest")
            table.push(np.arange(50_000), np.ones((50_000, 8)))
            for name in ["latest", "new"]:
                try:
                    worker.save(name)
                except pslite.RejectedError as error:
                    print("No space left" in str(error), os.listdir("checkpoints"), table.pull(1)[0])
            worker.load("latest")
            print(table.count_rows(), table.pull(1)[0])
    """
    through = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    done = launch(script, "--serve", servers=2, through=through)
    assert output_of(done) == ["True ['latest'] 2.0"] * 2 + ["1 1.0"]


def test_a_kill_leaves_each_checkpoint_whole_or_absent(tmp_path):
    ids, interrupted = np.arange(50_000), 0
    for attempt in range(16):
        with serving(tmp_path) as job:
            job.must_succeed = False
            table = job.worker.table("items", 16, pslite.Sum())
            if attempt:
                job.worker.load("latest")
            table.push(ids, np.ones((len(ids), 16), np.float32))
            start = time.monotonic()
            job.worker.save("latest")
            duration = time.monotonic() - start
            table.push(ids, np.ones((len(ids), 16), np.float32))
            save = job.worker.save_async("latest" if attempt % 4 < 2 else f"new {attempt}")
            time.sleep(duration * attempt / 14)
            job.processes[attempt % 2].kill()
            try:
                save.result()
            except pslite.Error:
                interrupted += 1
        for folder in tmp_path.glob("[!.]*"):
            saved = read_checkpoint(folder)["items"]
            assert (saved["values"].shape, set(np.unique(saved["values"]))) == (
                (50_000, 16),
                {saved["steps"]},
            )
            for file in json.loads((folder / "manifest.json").read_text())["tables"][0]["files"]:
                assert zlib.crc32((folder / file["name"]).read_bytes()) == file["crc32"]
    assert interrupted > 0


def test_a_worker_that_starts_late_gets_the_outcomes_of_the_others_loads(tmp_path):
    def start(worker):
        for name in ["first", "second"]:
            worker.load(name)
        assert not worker.load("latest", missing_ok=True)
        return worker.table("counts", 1, pslite.Sum())

    with serving(tmp_path) as job:
        job.worker.table("counts", 1, pslite.Sum())
        for name in ["first", "second"]:
            job.worker.save(name)
    with serving(tmp_path, workers=2) as job:
        early = start(job.workers[0])
        early.push([1], [[1]])
        job.workers[0].save("latest")
        early.push([1], [[1]])
        assert start(job.workers[1]).pull([1]).tolist() == [[2]]
