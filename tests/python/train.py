"""Trains a small model.

Usage, as each worker of a job: train.py OPTIMIZER FILE. Each adds its rank to FILE.
"""

import sys

import torch

import pslite.torch

STEPS, BATCH, ROWS, DIM = 40, 32, 200, 8
OPTIMIZERS = {
    "sgd": (pslite.SGD(0.5), torch.optim.SGD, torch.optim.SGD, {"lr": 0.5}),
    "adagrad": (
        pslite.Adagrad(0.1, 0.01, 0.1),
        *[torch.optim.Adagrad] * 2,
        {"lr": 0.1, "lr_decay": 0.01, "initial_accumulator_value": 0.1},
    ),
    "plain adagrad": (pslite.Adagrad(0.05), *[torch.optim.Adagrad] * 2, {"lr": 0.05}),
    "adam": (pslite.Adam(0.02), torch.optim.SparseAdam, torch.optim.Adam, {"lr": 0.02}),
}


def batches(own=slice(None)):
    """Many steps use so few rows of `single` that some server gets none."""
    random = torch.Generator().manual_seed(0)
    for step in range(STEPS):
        single = torch.randint(ROWS if step % 2 else 1, (BATCH, 2), generator=random)
        bags = torch.randint(ROWS, (BATCH, 5), generator=random)
        yield single[own], bags[own], (single[own, 0] % 3 + bags[own, 0] % 2).float()


def loss_of(embedding, bag, weight, single, bags, target):
    # The embedding is used twice, which must still be one step.
    hidden = torch.tanh(embedding(single[:, 0]) * embedding(single[:, 1]) + bag(bags))
    return ((hidden @ weight - target) ** 2).mean()


def in_one_process(name, start):
    _, sparse_kind, dense_kind, options = OPTIMIZERS[name]
    embedding = torch.nn.Embedding.from_pretrained(start[0].clone(), freeze=False, sparse=True)
    bag = torch.nn.EmbeddingBag.from_pretrained(start[1].clone(), freeze=False, sparse=True)
    weight = start[2].clone().requires_grad_()
    optimizers = [sparse_kind([embedding.weight, bag.weight], **options), dense_kind([weight], **options)]
    for batch in batches():
        loss_of(embedding, bag, weight, *batch).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return [embedding.weight.detach(), bag.weight.detach(), weight.detach()]


def as_worker(name, path):
    torch.set_num_threads(1)
    with pslite.Worker() as worker:
        options = {"optimizer": OPTIMIZERS[name][0], "initializer": pslite.Normal(std=0.5), "staleness": 0}
        tables = [worker.table(each, DIM, **options) for each in ["single", "bags"]]
        dense = worker.dense("weight", DIM, **options)

        def values():
            return [
                torch.from_numpy(each)
                for each in [*(table.pull(range(ROWS)) for table in tables), dense.pull()]
            ]

        start = values()
        embedding, bag = pslite.torch.Embedding(tables[0]), pslite.torch.EmbeddingBag(tables[1])
        weight = torch.zeros(DIM, requires_grad=True)
        own = list(batches(slice(worker.rank, None, worker.num_workers)))
        for step, batch in enumerate(own):
            dense.pull(out=weight)
            following = own[(step + 1) % STEPS]
            bag.prefetch(following[1])
            loss = loss_of(embedding, bag, weight, *batch) / worker.num_workers
            embedding.prefetch(following[0][:, 0])
            loss.backward()
            dense.push(weight.grad)
            weight.grad = None
        torch.save([start, values()], f"{path}.{worker.rank}")


if __name__ == "__main__":
    as_worker(*sys.argv[1:])
