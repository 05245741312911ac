"""MXNet's own tests of distributed training. docs/testing.md says how to run them."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from job import FEW_THREADS, PATIENCE_SECONDS, Cluster, place
from test_jobs import starts

SOURCE = Path(os.environ["MXNET_SOURCE"]).absolute()
PYTHON = [os.path.abspath(os.environ.get("MXNET_PYTHON") or sys.executable)]
if preload := os.environ.get("MXNET_PRELOAD"):
    PYTHON = ["env", f"LD_PRELOAD={Path(preload).absolute()}", *PYTHON]

SYNC = "dist_sync_kvstore.py"
# With the sizes and the arguments that MXNet's CI gives them on hosts without a GPU. Its
# test_server_profiling.py is left out, since that fails on the stock wheel too.
RUNS = [
    (7, f"{SYNC} --type=gluon_step_cpu"),
    (7, f"{SYNC} --type=gluon_sparse_step_cpu"),
    (7, f"{SYNC} --type=invalid_cpu"),
    (7, f"{SYNC} --type=gluon_type_cpu"),
    (7, SYNC),
    (7, f"{SYNC} --no-multiprecision"),
    (7, f"{SYNC} --type=compressed_cpu"),
    (7, f"{SYNC} --type=compressed_cpu --no-multiprecision"),
    # Its CI runs this one only with GPUs, and the last not at all.
    (4, f"{SYNC} --type=init_gpu --no-gpu"),
    (2, "dist_async_kvstore.py"),
]


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    """Enters a folder with a copy of the scripts, one of which needs mending."""
    for script in (SOURCE / "tests" / "nightly").glob("*.py"):
        shutil.copy(script, tmp_path)
    # Python 3 makes that quotient a float, which is no shape.
    (tmp_path / SYNC).write_text((tmp_path / SYNC).read_text().replace("num_rows/2", "num_rows//2"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("scripts")
@pytest.mark.parametrize(
    ("size", "command", "transport"), [*[(*run, "shm") for run in RUNS], (7, SYNC, "tcp")]
)
def test_the_script_passes_on_this_library(size, command, transport):
    with Cluster({"PS_TRANSPORT": transport, **FEW_THREADS}, 3 * PATIENCE_SECONDS) as job:
        for role in ["scheduler", *["server", "worker"] * size]:
            job.start(role, [*PYTHON, *command.split()], place(role, size, size))
        job.await_success(job.processes)

        for node in job.processes:
            assert len(starts(node)) == 1, f"this MXNet has another ps-lite\n{job.transcript()}"
