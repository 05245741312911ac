import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from job import HERE, LaunchedJob
from test_jobs import starts

NEEDS_CONDA = pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not on the PATH")
FRAMEWORKS = [
    pytest.param("pytorch", marks=NEEDS_CONDA),
    pytest.param("tensorflow", marks=pytest.mark.tensorflow),
]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_two_workers_learn_what_one_process_does_from_their_joined_batches(framework, transport, tmp_path):
    script = [str(HERE / f"train_{framework}.py"), str(tmp_path)]
    with LaunchedJob(framework, {"PS_TRANSPORT": transport}) as job:
        (scheduler, *servers), workers = job.launch_two_by_two(script)
        job.await_success(job.processes)

        assert len(starts(scheduler)) == 1
        for node in servers + workers:
            [line] = starts(node)
            assert f"; {transport} " in line
        subprocess.run(["python3", *script, "alone"], env=job.environment, check=True)

    alone, first, second = (np.load(tmp_path / f"{name}.npz") for name in ["alone", "worker 0", "worker 1"])
    losses = first["losses"]
    assert losses[-10:].mean() < losses[0] / 4
    np.testing.assert_allclose(losses, alone["losses"], rtol=1e-4)
    np.testing.assert_array_equal(first["weights"], second["weights"])
    np.testing.assert_allclose(first["weights"], alone["weights"], rtol=0, atol=1e-6)


@pytest.mark.tensorflow
def test_its_own_benchmark_trains_resnet50():
    if not (source := os.environ.get("BYTEPS_SOURCE")):
        pytest.skip("the package on PyPI leaves the examples out. Set BYTEPS_SOURCE to a checkout of BytePS")
    script = Path(source).absolute() / "example" / "tensorflow" / "synthetic_benchmark.py"
    options = "--no-cuda --batch-size=2 --num-warmup-batches=1 --num-batches-per-iter=2 --num-iters=2"
    with LaunchedJob("tensorflow", {}) as job:
        _, workers = job.launch_two_by_two([str(script), *options.split()])
        job.await_success(job.processes)

        assert [len(starts(node)) for node in job.processes] == [1] * 5
        printed = "".join(worker.output() for worker in workers)
        assert re.search(r"Model: ResNet50\n.*Iter #1: .*Total img/sec on 2 CPU", printed, re.DOTALL), printed
