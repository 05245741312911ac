"""PyTorch's CUDA tensors, on a real GPU."""

import numpy as np
import pytest

import pslite
from jobs import Job, launch, output_of

torch = pytest.importorskip("torch", reason="it needs PyTorch")
if not torch.cuda.is_available():
    pytest.skip("it needs a GPU, and a PyTorch that is built for CUDA", allow_module_level=True)

# Under and over the size from which values are not copied into their message, and over a bounce buffer.
COUNTS = [1, 1000, 100_003, 3_000_001]


def occupy():
    """Holds up what follows in the current stream for about 50 ms, as a long kernel would."""
    torch.cuda._sleep(100_000_000)


def numbered(count):
    return torch.arange(count, dtype=torch.float32, device="cuda")


@pytest.fixture(scope="module", params=["shm", "tcp"])
def store(request):
    """The worker's end of a server that keeps the last push of each key."""
    kept = {}

    def handle(request):
        if request.is_push:
            kept[request.keys[0]] = request.values.copy()
        return 2 * kept[request.keys[0]] if request.is_pull else None

    with Job(servers=1, serve=None, PS_TRANSPORT=request.param) as job:
        job.servers[0].key_values(handle)
        yield job.worker.key_values()


@pytest.fixture(params=["default stream", "side stream"])
def stream(request):
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side stream" else None):
        yield
    torch.cuda.synchronize()


@pytest.mark.parametrize("count", COUNTS)
def test_a_push_follows_the_kernels_of_the_current_stream(store, stream, count):
    values = torch.zeros(count, device="cuda")
    for round in range(1, 4):
        occupy()
        values.add_(1)
        store.push([1], values)
        assert (store.pull([1]) == 2 * round).all()


@pytest.mark.parametrize("count", COUNTS)
def test_an_output_follows_the_kernels_of_the_current_stream(store, stream, count):
    store.push([1], numbered(count))
    out = torch.empty(count, device="cuda")
    for _ in range(3):
        occupy()
        out.fill_(-1)
        assert store.pull([1], out=out) is out
        assert torch.equal(out, 2 * numbered(count))
        assert torch.equal(store.push_pull([2], out), 4 * numbered(count))


def test_the_allocator_does_not_reuse_a_tensor_that_is_still_to_be_sent(store, stream):
    occupy()
    pushes = [store.push_async([key], torch.full((1 << 20,), float(key), device="cuda")) for key in range(20)]
    torch.cuda.empty_cache()
    for key, push in enumerate(pushes):
        push.result()
        assert (store.pull([key]) == 2 * key).all()


def test_a_tensor_of_another_layout_or_type_is_converted(store, stream):
    square = numbered(64).view(8, 8)
    for tensor in [square.T, square[3:], square[:, ::2], square.half(), square.bfloat16(), square.long()]:
        occupy()
        store.push([1], tensor.add_(1))
        assert store.pull([1]).tolist() == (2 * tensor).flatten().tolist()
    with pytest.raises(pslite.UsageError, match="must be contiguous"):
        store.pull([1], out=square.T)


def test_a_graph_that_is_being_captured_survives_a_transfer(store):
    values, out, graph = numbered(COUNTS[-1]), torch.empty(COUNTS[-1], device="cuda"), torch.cuda.CUDAGraph()
    counter = torch.zeros(1, device="cuda")
    requests = [store.push_async([1], values) for _ in range(20)] + [store.pull_async([1], out=out)]
    with torch.cuda.graph(graph):
        counter.add_(1)
        for request in requests:
            request.result()
    graph.replay()
    assert counter.item() == 1
    assert torch.equal(out, 2 * values)


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_each_allocator_s_tensors_go_there_and_back(allocator, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    script = """
        with pslite.join() as node:
            if node.role == "server":
                node.key_values(lambda request: 2 * request.values)
            if node.role == "worker":
                import torch
                doubler = node.key_values()
                for count in [1000, 30_000_001, 100_003, 50_000_000]:
                    values = torch.rand(count, device="cuda")
                    print(torch.equal(doubler.push_pull([1], values.clone()), 2 * values))
                    torch.cuda.empty_cache()
    """
    assert output_of(launch(script)) == ["True"] * 4


def test_a_forked_child_of_a_worker_exits_with_its_own_status():
    script = """
        import os, sys, torch
        with pslite.Worker() as worker:
            worker.table("rows", 1, pslite.Sum()).push([1], torch.ones(1, 1, device="cuda"))
            if (child := os.fork()) == 0:
                sys.exit(3)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert output_of(launch(script, "--serve")) == ["3"]


def test_a_table_takes_and_fills_tensors(worker, stream):
    table = worker.table(f"rows {torch.cuda.current_stream().cuda_stream}", 16, pslite.Sum())
    ids, rows = torch.randperm(50_000, device="cuda"), torch.zeros(50_000, 16, device="cuda")
    out = torch.empty_like(rows)
    for round in range(1, 4):
        occupy()
        table.push(ids, rows.copy_(numbered(rows.numel()).view_as(rows)))
        occupy()
        out.fill_(-1)
        assert torch.equal(table.pull(ids, out=out), round * rows)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("Embedding", {}), ("Embedding", {"padding_idx": 0}), ("EmbeddingBag", {"mode": "mean"})],
)
def test_a_model_on_the_gpu_trains_as_pytorch_s_own(worker, stream, kind, options):
    torch.manual_seed(0)
    name = f"{kind} {len(options)} {torch.cuda.current_stream().cuda_stream}"
    weight = torch.randn(100, 8, device="cuda").index_fill_(0, torch.tensor(0, device="cuda"), 0)
    table = worker.table(name, 8, pslite.SGD(lr=0.1), staleness=0)
    dense = worker.dense(f"{name} dense", (8,), pslite.SGD(lr=0.1), staleness=0)
    table.set(np.arange(100), weight)
    ours = getattr(pslite.torch, kind)(table, **options).cuda()
    theirs = getattr(torch.nn, kind).from_pretrained(weight.clone(), freeze=False, **options)
    scale, their_scale = (torch.ones(8, device="cuda", requires_grad=True) for _ in range(2))
    dense.set(scale)
    optimizer = torch.optim.SGD([theirs.weight, their_scale], lr=0.1)
    for ids in torch.randint(100, (20, 32, 5), device="cuda"):
        dense.pull(out=scale)
        occupy()
        (ours(ids) * scale - 1).square().mean().backward()
        dense.push(scale.grad)
        scale.grad = None
        (theirs(ids) * their_scale - 1).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    rows = table.pull(np.arange(100), out=torch.empty_like(weight))
    assert not torch.allclose(rows, weight, atol=1e-3)
    torch.testing.assert_close([rows, dense.pull(out=scale)], [theirs.weight, their_scale])
