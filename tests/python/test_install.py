"""`pip install` in a fresh virtual environment, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jobs import ROOT
from preemption import train_under_preemption

WHEELS = ROOT / "build" / "python" / "wheels"
JOB = """
import pslite
with pslite.Worker() as worker:
    table = worker.table("items", 1, pslite.Sum())
    table.push([3, 3], [[1], [2]])
    print(table.pull([3]), pslite.__file__)
"""


def run(command, folder, **options):
    environment = os.environ | {
        "PATH": f"{folder / 'venv' / 'bin'}:{os.environ['PATH']}",
        # An optimised build would take minutes more, and the wheel is one already.
        "MATURIN_PEP517_ARGS": "--profile dev",
        "CARGO_INCREMENTAL": "0",
    }
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def install(folder, *requirements):
    # Where there is one, another Python than that of the other tests, since one wheel is to serve them all.
    python = shutil.which("python3") or sys.executable
    is_recent = (
        subprocess.run([python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]).returncode == 0
    )
    run([python if is_recent else sys.executable, "-m", "venv", "venv"], folder)
    run(["pip", "install", "--no-cache-dir", *requirements], folder)


@pytest.fixture(scope="module")
def readme_run(tmp_path_factory):
    """A folder in which the README's lines have been run, with the wheel, and what they have shown."""
    folder = tmp_path_factory.mktemp("readme")
    [wheel] = WHEELS.glob("pslite-*-abi3-*manylinux_2_17*.whl")
    install(folder, wheel)
    installed = re.findall(r"^\w+", run(["pip", "freeze"], folder).stdout, re.MULTILINE)
    assert sorted(installed) == ["numpy", "pslite"]

    shutil.copytree(ROOT / "examples", folder / "examples")
    [lines] = re.findall(r"```sh\n(pip install \. .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return folder, run(["sh", "-e"], folder, input=lines.replace("pip install . ", "pip install ")).stderr


def expect_usual_errors(shown):
    errors = [float(error) for error in re.findall(r"\d+%\|.*test RMSE ([\d.]+)", shown)]
    # Guessing the mean rating gives 1.06.
    assert len(errors) >= 12
    assert errors[0] > errors[2] > errors[-1]
    assert errors[-1] < 0.89


def test_the_readme_s_lines_train_a_recommender_from_the_wheel(readme_run):
    expect_usual_errors(readme_run[1])


def test_the_recommender_outlives_a_new_worker_a_killed_worker_and_a_killed_server(readme_run, tmp_path):
    expect_usual_errors(train_under_preemption(readme_run[0] / "venv" / "bin" / "python", tmp_path))


def repository_in(folder):
    """A repository of the working tree's files, whether those are committed or not."""
    files = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True)
    if files.returncode:
        pytest.skip("the project is not in a checkout of git")
    for name in filter(None, files.stdout.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in [["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Start"]]:
        run([*git, *arguments], folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", ["archive", "git"])
def test_it_builds_from_source(tmp_path, source):
    install(
        tmp_path, *([repository_in(tmp_path / "repository")] if source == "git" else WHEELS.glob("*.tar.gz"))
    )
    printed = run(
        ["pslite", "launch", "-s", "2", "-w", "1", "--serve", "--", "python", "-c", JOB], tmp_path
    ).stdout
    rows, module = printed.split()[-2:]
    assert rows == "[[3.]]"
    assert Path(module).is_relative_to(tmp_path / "venv")
    assert (Path(module).parent / "py.typed").exists()


def test_the_stubs_are_those_of_the_extension_module(tmp_path):
    run([sys.executable, "-m", "mypy.stubtest", "_pslite"], tmp_path)
