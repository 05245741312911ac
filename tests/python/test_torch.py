import copy
import subprocess
import sys

import pytest

import pslite
from jobs import PATIENCE, TOOL, Job, launch, output_of

torch = pytest.importorskip(
    "torch", reason="PyTorch comes from conda-forge, and micromamba is not on the PATH"
)

from torch.utils.checkpoint import checkpoint  # noqa: E402

import train  # noqa: E402

WEIGHT = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
IDS = torch.tensor([[1, 2, 2, 9], [0, 0, 0, 0], [4, 0, 1, 7]])


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("name", train.OPTIMIZERS)
def test_synchronous_training_matches_one_process_with_the_joined_batch(name, tmp_path):
    program = [sys.executable, "-B", train.__file__, name, tmp_path / "result"]
    subprocess.run(
        [TOOL, "launch", "-s", "2", "-w", "2", "--serve", "--", *program], check=True, timeout=PATIENCE
    )
    (start, first), (_, second) = (torch.load(tmp_path / f"result.{rank}") for rank in range(2))
    expected = train.in_one_process(name, start)
    print(
        "largest difference:", max((own - its).abs().max() for own, its in zip(first, expected, strict=True))
    )
    assert all((before - after).abs().max() > 0.05 for before, after in zip(start, expected, strict=True))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, expected, rtol=0, atol=1e-5)


@pytest.fixture
def table(worker):
    table = worker.table("weight", 3, pslite.SGD(lr=1))
    table.set(torch.arange(10), WEIGHT)
    return table


def rows_of(table):
    return table.pull(range(10), out=torch.empty(10, 3))


@pytest.mark.parametrize(
    ("kind", "options", "arguments"),
    [
        ("Embedding", {}, [IDS]),
        ("Embedding", {}, [IDS.int().T]),
        ("Embedding", {}, [IDS[0, 0]]),
        ("Embedding", {}, [IDS[:0]]),
        ("Embedding", {"padding_idx": 0}, [IDS]),
        ("Embedding", {"padding_idx": 0}, [IDS[1]]),
        *(("EmbeddingBag", {"mode": mode}, [IDS]) for mode in ["sum", "mean", "max"]),
        *(("EmbeddingBag", {"mode": mode, "padding_idx": 0}, [IDS]) for mode in ["mean", "max"]),
        ("EmbeddingBag", {"mode": "sum"}, [IDS.ravel(), torch.tensor([0, 3, 3]), torch.arange(12.0)]),
        ("EmbeddingBag", {"include_last_offset": True}, [IDS.ravel().int(), torch.tensor([0, 5, 12]).int()]),
    ],
)
def test_a_module_gives_the_outputs_and_gradients_of_pytorch_s(table, kind, options, arguments):
    weight = WEIGHT.clone()
    if "padding_idx" in options:
        weight[0] = 0
    theirs = getattr(torch.nn, kind).from_pretrained(weight, freeze=False, **options)
    outputs = [module(*arguments) for module in [getattr(pslite.torch, kind)(table, **options), theirs]]
    torch.testing.assert_close(*outputs)
    for output in outputs:
        output.mul_(2).square().sum().backward()
    torch.testing.assert_close(rows_of(table), WEIGHT - theirs.weight.grad)


def test_only_a_backward_pass_takes_a_step(table):
    module = pslite.torch.Embedding(table)
    with torch.no_grad():
        assert not module(IDS).requires_grad
    assert not pslite.torch.Embedding(table, freeze=True)(IDS).requires_grad
    scale = torch.ones((), requires_grad=True)
    torch.autograd.grad((module(IDS) * scale).sum(), scale)
    with pytest.raises(pslite.UsageError, match="NaN for id"):
        (module(IDS) * torch.nan).sum().backward()
    with module.accumulate():
        for _ in range(3):
            module(torch.tensor([5])).sum().backward()
        torch.testing.assert_close(rows_of(table), WEIGHT)
    torch.testing.assert_close(rows_of(table)[5], WEIGHT[5] - 3)


def test_a_prefetch_serves_the_call_with_its_ids(table):
    module, ids = pslite.torch.Embedding(table), IDS.clone()
    module.prefetch(ids)
    table.set(range(10), 2 * WEIGHT)
    torch.testing.assert_close(
        [module(IDS[0]), module(ids), module(ids)], [2 * WEIGHT[IDS[0]], WEIGHT[IDS], 2 * WEIGHT[IDS]]
    )


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_forked_data_loaders_are_harmless(table):
    module = pslite.torch.Embedding(table)
    loader = torch.utils.data.DataLoader(torch.arange(10), 2, num_workers=2, multiprocessing_context="fork")
    for _ in range(3):
        for ids in loader:
            module(ids).sum().backward()
    torch.testing.assert_close(rows_of(table), WEIGHT - 3)


def test_a_backward_pass_that_fails_leaves_nothing_for_the_next(table):
    def fail(_):
        raise MemoryError

    module, scale = pslite.torch.Embedding(table), torch.ones((), requires_grad=True)
    (early := scale * 1).register_hook(fail)
    with pytest.raises(MemoryError):
        (early + module(IDS[0, 0]).sum()).backward()
    module(IDS[0, 0]).sum().backward()
    torch.testing.assert_close(rows_of(table)[1], WEIGHT[1] - 1)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_recomputed_forward_pass_sees_the_rows_from_before_the_step(table, use_reentrant):
    module, start = pslite.torch.Embedding(table), torch.ones(3, requires_grad=True)
    hidden = start
    for _ in range(2):
        hidden = checkpoint(lambda each: each * module(IDS[0, 0]), hidden, use_reentrant=use_reentrant)
    hidden.sum().backward()
    torch.testing.assert_close([start.grad, rows_of(table)[1]], [WEIGHT[1] ** 2, -WEIGHT[1]])


def test_modules_that_have_each_opened_a_table_make_one_step(worker):
    tables = [worker.table("tied", 1, pslite.Adagrad(lr=1), initializer=pslite.Constant()) for _ in range(2)]
    sum(pslite.torch.Embedding(table)(IDS[0, 0]) for table in tables).backward()
    assert tables[0].pull(1).tolist() == [-1]


def test_a_prefetch_of_a_synchronous_table_is_never_stale(tmp_path):
    with Job(serve=["--checkpoints", tmp_path]) as job:
        table, ids = job.worker.table("exact", 1, pslite.Sum(), staleness=0), torch.tensor([1])
        module = pslite.torch.Embedding(table, freeze=True)
        job.worker.save("zeros")
        for change, value in [
            (lambda: table.push([1], [[2]]), 2),
            (lambda: table.set([1], [[5]]), 5),
            (lambda: job.worker.load("zeros"), 0),
        ]:
            module.prefetch(ids)
            change()
            assert module(ids).item() == value


def test_a_module_follows_its_model_and_evaluates_without_making_rows(table):
    model, new = torch.nn.Sequential(pslite.torch.Embedding(table)), torch.arange(100, 200)
    with torch.no_grad():
        rows = model(new)
    assert not model.requires_grad_(False)(new).requires_grad
    assert table.count_rows() == 10
    output = model.requires_grad_().bfloat16()(IDS[0, 0])
    output.sum().backward()
    table.push([1], torch.ones(1, 3, dtype=output.dtype))
    torch.testing.assert_close([output, rows_of(table)[1]], [WEIGHT[1].bfloat16(), WEIGHT[1] - 2])
    assert table.pull(new, make_rows=False).tolist() == rows.tolist()
    with pytest.raises(TypeError, match=r"cannot be copied or pickled"):
        copy.deepcopy(model)


def test_a_model_under_distributed_data_parallel_matches_one_process(tmp_path):
    script = f"""
        import os, torch
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        def train(model, parameters, ids):
            optimizer = torch.optim.Adagrad(parameters, lr=0.1, initial_accumulator_value=1)
            for _ in range(5):
                (model(ids) - 1).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        with pslite.Worker() as worker:
            store = "file://{tmp_path}/store"
            torch.distributed.init_process_group("gloo", store, rank=worker.rank, world_size=2)
            table = worker.table("rows", 3, pslite.Adagrad(0.1, initial_accumulator_value=1), staleness=0)
            ids, models = torch.tensor([[1, 2], [2, 3]]), []
            theirs = torch.nn.Embedding.from_pretrained(torch.from_numpy(table.pull(range(4))), False)
            for embedding in [pslite.torch.Embedding(table), theirs]:
                torch.manual_seed(0)
                models.append(torch.nn.Sequential(embedding, torch.nn.Linear(3, 1)))
            ours, alone = models
            ours[0].gradient_scale = 1 / worker.num_workers
            train(torch.nn.parallel.DistributedDataParallel(ours), ours.parameters(), ids[worker.rank])
            train(alone, alone.parameters(), ids)
            torch.testing.assert_close([ours[0](ids), ours[1].weight], [alone[0](ids), alone[1].weight])
            torch.distributed.destroy_process_group()
    """
    output_of(launch(script, "--serve", workers=2))
