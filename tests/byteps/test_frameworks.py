import subprocess

import numpy as np
import pytest

from job import HERE, LaunchedJob
from test_jobs import starts

FRAMEWORKS = ["pytorch", pytest.param("tensorflow", marks=pytest.mark.tensorflow)]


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
    print(
        f"loss from {losses[0]} to {losses[-1]}; weights within {abs(first['weights'] - alone['weights']).max()}"
    )
    assert losses[-10:].mean() < losses[0] / 4
    np.testing.assert_allclose(losses, alone["losses"], rtol=1e-4)
    np.testing.assert_array_equal(first["weights"], second["weights"])
    np.testing.assert_allclose(first["weights"], alone["weights"], rtol=0, atol=1e-6)
