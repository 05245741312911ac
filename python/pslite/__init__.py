"""A parameter server: embedding tables, optimisers and checkpoints, over shared memory, RDMA or TCP.

    with pslite.Worker() as worker:
        items = worker.table("items", dim=16, optimizer=pslite.Adagrad(lr=0.1))
        rows = items.pull(ids)
        items.push(ids, gradients)
        worker.save("step-100")

`pslite launch -s 2 -w 4 --serve -- python train.py` runs such a program as a whole job.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from _pslite import native

from ._apps import App, KeyValues, key_range
from ._errors import Error, JobFailedError, RejectedError, UsageError
from ._handlers import Command, ServerRequest
from ._job import Change, Job, Member
from ._node import Node
from ._request import Request
from ._roles import Scheduler, Server, Worker, join
from ._spec import FTRL, SGD, Adagrad, Adam, Assign, Constant, Initializer, Normal, Optimizer, Sum, Uniform
from ._tables import Dense, Table

__version__ = native.VERSION

__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "Adam",
    "App",
    "Assign",
    "Change",
    "Command",
    "Constant",
    "Dense",
    "Error",
    "Initializer",
    "Job",
    "JobFailedError",
    "KeyValues",
    "Member",
    "Node",
    "Normal",
    "Optimizer",
    "RejectedError",
    "Request",
    "Scheduler",
    "Server",
    "ServerRequest",
    "Sum",
    "Table",
    "Uniform",
    "UsageError",
    "Worker",
    "join",
    "key_range",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        # On demand, since PyTorch is optional and slow to import.
        if name == "torch":
            return importlib.import_module("pslite.torch")
        raise AttributeError(f"module 'pslite' has no attribute {name!r}")
