import pytest

from jobs import Job


@pytest.fixture(scope="module")
def worker():
    with Job() as job:
        yield job.worker
