import subprocess

import pytest

from job import BUILDS


@pytest.mark.parametrize("module", ["server", "mxnet"])
def test_grep_finds_this_library_in_a_stripped_module(module, tmp_path):
    [library] = (BUILDS / "ours" / "site" / "byteps" / module).glob("c_lib*.so")
    subprocess.run(["strip", "-o", tmp_path / "c_lib.so", library], check=True)
    assert subprocess.run(["grep", "-aq", "pslite_rs [0-9]", tmp_path / "c_lib.so"]).returncode == 0
