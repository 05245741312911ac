"""Runs examples/recommender.py in a job whose nodes come and go."""

import json
import subprocess

from jobs import PATIENCE, ROOT, Cluster, cue, next_line

# The example as it is, except that each epoch begins with a report, and a wait for a line of input, if any.
REPORTING = """
import json, runpy, sys, pslite

def report(job, workers=pslite.Job.workers):
    ranks = workers(job)
    servers = [member.incarnation for member in job.membership() if member.role == "server"]
    print(json.dumps([job.barriers_passed(), ranks, servers]), flush=True)
    sys.stdin.readline()
    return ranks

pslite.Job.workers = report
runpy.run_path(sys.argv[1])
"""


def report_of(worker):
    """Its epoch, the workers among which it divides the data, and the incarnation of each server."""
    return json.loads(next_line(worker))


def train_under_preemption(python, folder):
    """Returns what worker 0 has shown. No strike can come too late, since each epoch waits for its cue."""
    command = [python, "-c", REPORTING, ROOT / "examples" / "recommender.py"]
    settings = {"PS_MAX_WORKERS": "3", "PS_RECOVERY_TIMEOUT": str(PATIENCE)}
    with (
        (folder / "shown").open("w") as shown,
        Cluster(2, 2, ["--replicas", 2, "--checkpoints", folder], **settings) as cluster,
    ):

        def add_worker(rank, stdin=subprocess.DEVNULL, **options):
            return cluster.start("worker", rank, command, stdin=stdin, stdout=subprocess.PIPE, **options)

        scheduler, servers = cluster.start("scheduler"), [cluster.start("server", rank) for rank in range(2)]
        first, doomed = add_worker(0, subprocess.PIPE, stderr=shown), add_worker(1)
        reports = []
        for epoch in range(12):
            reports.append(report_of(first))
            if epoch == 2:
                newcomer = add_worker(2)
                assert report_of(newcomer) == [2, [0, 1, 2], [1, 1]]
            if epoch == 5:
                while report_of(doomed)[0] < epoch:
                    pass
                doomed.kill()
            cue(first)
            if epoch == 8:
                servers[0].kill()
                servers[0] = cluster.start("server", 0)
        assert [process.wait(PATIENCE) for process in [first, newcomer, scheduler, *servers]] == [0] * 5
    assert [reports[0], reports[4], reports[7], reports[11]] == [
        [0, [0, 1], [1, 1]],
        [4, [0, 1, 2], [1, 1]],
        [7, [0, 2], [1, 1]],
        [11, [0, 2], [2, 1]],
    ]
    return (folder / "shown").read_text()
