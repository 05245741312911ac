import subprocess
import sys

import pytest

import pslite
from jobs import PATIENCE, TOOL, Job

torch = pytest.importorskip(
    "torch", reason="PyTorch comes from conda-forge, and micromamba is not on the PATH"
)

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


@pytest.fixture(scope="module")
def worker():
    with Job() as job:
        yield job.worker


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
