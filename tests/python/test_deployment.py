"""The files of docs/deployment.md, as far as they can be checked without a cluster."""

import copy
import os
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

DEPLOY = Path(__file__).resolve().parents[2] / "examples" / "deploy"
OBJECTS = {
    (found["kind"], found["metadata"]["name"]): found
    for found in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
}


@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_the_manifests_fit_the_schema_which_refuses_a_misspelt_field(version):
    for found in OBJECTS.values():
        assert kubernetes_validate.validate(found, version, strict=True) == version
    job = copy.deepcopy(OBJECTS["Job", "train-scheduler"])
    job["spec"]["template"]["spec"]["containers"][0]["livenessProbe"]["periodSecond"] = 1
    with pytest.raises(kubernetes_validate.ValidationError, match="periodSecond"):
        kubernetes_validate.validate(job, version, strict=True)


def test_the_manifests_agree_with_their_settings():
    settings = OBJECTS["ConfigMap", "train"]["data"]
    for role in ["server", "worker"]:
        job = OBJECTS["Job", f"train-{role}"]["spec"]
        assert job["completions"] == job["parallelism"] == int(settings[f"DMLC_NUM_{role.upper()}"])
    service = OBJECTS["Service", settings["DMLC_PS_ROOT_URI"]]["spec"]
    assert service["selector"] == OBJECTS["Job", "train-scheduler"]["spec"]["template"]["metadata"]["labels"]
    assert service["ports"][0]["port"] == int(settings["DMLC_PS_ROOT_PORT"])


@pytest.mark.parametrize(
    ("node", "attempts", "status"),
    [
        ("[ $(wc -l <attempts) = 2 ]", 2, 0),
        ("exit 3", 4, 3),
        ("kill -TERM $PPID; exit 143", 1, 143),
    ],
)
def test_the_slurm_script_restarts_a_node_unless_it_was_told_to_end(node, attempts, status, tmp_path):
    stand_ins = {
        "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
        "pslite": f'echo "$PS_JOB_TOKEN" >>attempts; {node}',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": "4"}
    done = subprocess.run(["bash", DEPLOY / "slurm.sh", "a run", "train"], cwd=tmp_path, env=variables)
    token = tmp_path / "a run" / "token"
    assert (done.returncode, token.stat().st_mode & 0o777) == (status, 0o600)
    assert (tmp_path / "attempts").read_text() == token.read_text() * attempts
