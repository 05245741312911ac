"""Prints BytePS's step time on ResNet-50's tensors with this library, and with its bundled ps-lite."""

import statistics
import sys

from job import Job, JobError

ROUNDS = 5
WARM_UP_STEPS = 2
TIMED_STEPS = 10
BASELINE = "bundled ps-lite"
# The build and the settings of each.
CONTENDERS = {
    BASELINE: ("bundled", {}),
    "pslite_rs, shared memory": ("ours", {"PS_TRANSPORT": "shm"}),
    "pslite_rs, TCP": ("ours", {"PS_TRANSPORT": "tcp"}),
}


def median_step(build: str, settings: dict[str, str]) -> float:
    """Runs one job. A step lasts until the slower worker has all its sums."""
    steps = WARM_UP_STEPS + TIMED_STEPS
    with Job(build, {**settings, "STEPS": str(steps)}) as job:
        _, workers = job.start_two_by_two("time_resnet50")
        # The time limit is for each step, since on few cores the bundled ps-lite needs minutes for a job.
        seconds = [
            max(float(job.await_output(worker, rf"step {step} took (\S+) s")[1]) for worker in workers)
            for step in range(steps)
        ]
    return statistics.median(seconds[WARM_UP_STEPS:])


def main() -> None:
    medians: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    # In turns, so that a change in the machine's load falls on all alike.
    for round_number in range(1, ROUNDS + 1):
        for name, (build, settings) in CONTENDERS.items():
            medians[name].append(median_step(build, settings))
            print(f"round {round_number} of {ROUNDS}, {name}: {medians[name][-1] * 1e3:.0f} ms", flush=True)

    print(f"\n2 workers and 2 servers, every sum checked. Each job's median step, over {ROUNDS} jobs")
    print(f"{'':26}{'median':>10}{'fastest':>10}{'slowest':>10}{'ratio':>8}")
    for name, times in medians.items():
        median = statistics.median(times)
        columns = "".join(f"{value * 1e3:7.0f} ms" for value in [median, min(times), max(times)])
        print(f"{name:26}{columns}{median / statistics.median(medians[BASELINE]):8.2f}")


if __name__ == "__main__":
    try:
        main()
    except JobError as error:
        sys.exit(f"benchmark: {error}")
