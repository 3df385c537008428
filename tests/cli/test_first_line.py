"""A command says something before it imports what takes seconds."""

import pytest

from tests.helpers.first_line import first_line

pytestmark = pytest.mark.slow

COMMANDS = {
    "benchmark --encoder random:micro --task knn:{data} --out {out} --jobs 2": "OpenMMLab",
    "pretrain {data} --out {out}": "OpenMMLab",
    "train classification/knn_quick.py --encoder random:micro --data-root {data} --work-dir {out}": "OpenMMLab",
    "predict random:micro {data} --out {out}": "PyTorch",
    "export random:micro --format onnx --out {out}": "PyTorch",
    "analyze cka {data} --encoder random:micro --out {out}": "PyTorch",
    "demo --out {out}": "PyTorch",
    "doctor": "PyTorch",
    "speed": "PyTorch",
}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_the_first_line_comes_before_the_slow_imports(command, shapes, tmp_path):
    words = [word.format(data=shapes["classes"], out=tmp_path / "out") for word in command.split()]
    assert first_line(*words) == (f"Loading {COMMANDS[command]}.", [])
