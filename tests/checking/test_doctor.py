import re

import pytest

from tests.support import ge2ae, python

pytestmark = pytest.mark.slow


def test_a_sound_installation_takes_a_step_in_two_processes(capsys):
    assert ge2ae("doctor") == 0
    fine = re.findall(r"^ok +(\w+)", capsys.readouterr().out, re.M)
    assert {"versions", "devices", "precision", "ops", "two"} <= set(fine)


def test_a_broken_opencv_comes_with_its_cure(tmp_path, monkeypatch):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = python("-m", "ge2ae", "doctor")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert re.search(r"PROBLEM .*libGL.*opencv-python-headless", done.stdout)
