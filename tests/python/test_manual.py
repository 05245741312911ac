import os
import re

import pytest

from jobs import ROOT, launch, output_of

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)


def program_with(text):
    [program] = [block for block in BLOCKS if text in block]
    return program


def test_the_first_program_writes_its_checkpoint(tmp_path):
    output_of(launch(program_with("# train.py"), "--serve", servers=2, workers=4, cwd=tmp_path))
    assert (tmp_path / "checkpoints" / "step-100" / "manifest.json").exists()


def test_the_elastic_program_visits_each_id_once_in_each_epoch():
    program = program_with("# elastic.py") + "    print(np.unique(visits.pull(range(1000))))"
    done = launch(program, "--serve", workers=3, env=os.environ | {"PS_MAX_WORKERS": "4"})
    assert output_of(done) == ["[5.]"] * 3


def test_the_program_for_pytorch_runs():
    pytest.importorskip("torch", reason="PyTorch comes from conda-forge, and micromamba is not on the PATH")
    program = program_with("pslite.torch") + "    print(table.count_rows() > 16_000)"
    assert output_of(launch(program, "--serve", servers=2, workers=2)) == ["True"] * 2


def test_the_program_with_a_handler_sums():
    done = launch(program_with("pslite.join()"), servers=2, workers=2)
    assert output_of(done) == ["[1. 3.] [b'2 keys', b'0 keys']"] * 2
