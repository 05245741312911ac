"""The task that both frameworks' jobs train on, and how they report. It also runs on Python 3.7.

Usage of a job: SCRIPT FOLDER [alone]. `alone` trains without BytePS, on the workers' joined batches.
"""

import sys
from pathlib import Path

import numpy as np

WORKERS = 2
STEPS = 60
BATCH = 16
# The layer between the two hidden ones is larger than BytePS's part of 4,096,000 bytes.
WIDTHS = [8, 1100, 1000, 1]
LEARNING_RATE = 0.002
MOMENTUM = 0.8

IS_ALONE = sys.argv[2:] == ["alone"]


def initial_weights(rank):
    """They differ by rank, so that the workers agree only if the broadcast of the first one's works."""
    random = np.random.RandomState(rank)
    shapes = [WIDTHS[layer : layer + 2] for layer in range(len(WIDTHS) - 1)]
    return [(random.randn(*shape) / np.sqrt(shape[0])).astype(np.float32) for shape in shapes]


def batches(rank):
    random = np.random.RandomState(100)
    rule = random.randn(WIDTHS[0], 1)
    own = slice(None) if IS_ALONE else slice(rank * BATCH, (rank + 1) * BATCH)
    for _ in range(STEPS):
        inputs = random.randn(WORKERS * BATCH, WIDTHS[0])[own]
        yield inputs.astype(np.float32), np.tanh(inputs @ rule).astype(np.float32)


def save(rank, losses, weights):
    name = "alone" if IS_ALONE else f"worker {rank}"
    np.savez(
        Path(sys.argv[1]) / name, losses=losses, weights=np.concatenate([each.ravel() for each in weights])
    )
