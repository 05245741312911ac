"""What a worker does. Usage: scenarios.py FUNCTION"""

import os
import sys

import byteps.mxnet as bps

import resnet50
from gradients import PART_LENGTH, SHORTEST_COMPRESSED, Gradient, Model, TopKGradient

# From one element to several parts, and enough of them to reach every server.
MIXED_LENGTHS = [1, 1000, SHORTEST_COMPRESSED, 100_000, PART_LENGTH, 2 * PART_LENGTH + 50_000]


def start(lengths: list[int], kind: type[Gradient] = Gradient) -> Model:
    bps.init()
    model = Model([kind(index, length) for index, length in enumerate(lengths)])
    model.introduce()
    return model


def sum_resnet50() -> None:
    model = start(resnet50.tensor_lengths())
    for step in range(3):
        model.step(step)


def sum_resnet50_once() -> None:
    start(resnet50.tensor_lengths()).step(0)


def sum_once() -> None:
    start(MIXED_LENGTHS).step(0)


def sum_on_cue() -> None:
    """Waits for a line after its warm-up, and again before it ends."""
    model = start(MIXED_LENGTHS)
    for step in range(3):
        model.step(step)
        if step > 0:
            input(f"waiting after step {step}\n")


def sum_small() -> None:
    model = start([1, 1000, PART_LENGTH + 1000])
    for step in range(2):
        model.step(step)


def time_resnet50() -> None:
    model = start(resnet50.tensor_lengths())
    for step in range(int(os.environ["STEPS"])):
        print(f"step {step} took {model.step(step)} s")


def compress_top_k() -> None:
    model = start(MIXED_LENGTHS, TopKGradient)
    for step in range(3):
        model.step(step)


def suspend_and_grow() -> None:
    model = start(MIXED_LENGTHS)
    model.step(0)
    rank = bps.rank()
    bps.suspend()
    bps.resume(num_workers=3, num_servers=3, global_rank=rank)
    model.introduce()
    model.step(1)


def join_the_grown_job() -> None:
    start(MIXED_LENGTHS).step(1)


def raise_at_step_3() -> None:
    model = start(MIXED_LENGTHS)
    for step in range(6):
        if step == 3 and bps.rank() == 1:
            raise RuntimeError("a bad batch")
        model.step(step)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
