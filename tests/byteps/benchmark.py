"""Prints BytePS's step time on ResNet-50's tensors with this library, and with its bundled ps-lite."""

import statistics
import sys

from job import Job, JobError, JobHangError

ROUNDS = 3
PATIENCE_SECONDS = 150
BASELINE = "bundled ps-lite"
# The build and the settings of each.
CONTENDERS = {
    BASELINE: ("bundled", {}),
    "pslite_rs, shared memory": ("ours", {"PS_TRANSPORT": "shm"}),
    "pslite_rs, TCP": ("ours", {"PS_TRANSPORT": "tcp"}),
}


def step_times(build: str, settings: dict[str, str]) -> list[float]:
    """Runs one job. A step lasts until the slower worker has all its sums."""
    with Job(build, settings, PATIENCE_SECONDS) as job:
        _, workers = job.start_two_by_two("time_resnet50")
        job.await_success(workers)
        lines = [worker.output().split("seconds:")[1].splitlines()[0] for worker in workers]
    return [max(map(float, step)) for step in zip(*map(str.split, lines), strict=True)]


def main() -> None:
    seconds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    # In turns, so that a change in the machine's load falls on all alike.
    for round_number in range(1, ROUNDS + 1):
        for name, (build, settings) in CONTENDERS.items():
            try:
                times = step_times(build, settings)
            except JobHangError as hang:
                # Only the bundled ps-lite is excused: on few cores, its jobs often do not finish.
                if name != BASELINE:
                    raise
                print(f"round {round_number} of {ROUNDS}, {name}: left out, as {hang}", flush=True)
                continue
            seconds[name] += times
            print(
                f"round {round_number} of {ROUNDS}, {name}: {statistics.median(times) * 1e3:.0f} ms",
                flush=True,
            )

    if not seconds[BASELINE]:
        raise JobError(f"no job finished with the {BASELINE}")
    print("\n2 workers and 2 servers, every sum checked")
    print(f"{'':26}{'steps':>6}{'median':>10}{'fastest':>10}{'slowest':>10}{'ratio':>8}")
    for name, times in seconds.items():
        median = statistics.median(times)
        columns = "".join(f"{value * 1e3:7.0f} ms" for value in [median, min(times), max(times)])
        print(f"{name:26}{len(times):6}{columns}{median / statistics.median(seconds[BASELINE]):8.2f}")


if __name__ == "__main__":
    try:
        main()
    except JobError as error:
        sys.exit(f"benchmark: {error}")
