import json

import pytest

from tests.helpers.support import ge2ae

pytestmark = pytest.mark.slow
SMALL = ["--arch=micro", "--batch-size=2", "--rounds=1"]


def test_the_estimate_is_the_recipes_images_at_the_measured_rate(capsys):
    assert ge2ae("speed", "--json", *SMALL, "--images=9000", "--devices=4") == 0
    report = json.loads(capsys.readouterr().out)
    rate = report["steps"]["ge2ae"]["median"]
    assert report["estimate"]["hours"] == pytest.approx(800 * 9000 / rate / 4 / 3600)
    assert report["ratios"].keys() == {"vs_mae_as_shipped", "vs_mae_same_precision"}
    assert min(step["peak_gb"] for step in report["steps"].values()) > 0


def test_the_text_names_each_step_and_the_estimate(capsys):
    assert ge2ae("speed", "--profile", *SMALL) == 0
    text = capsys.readouterr().out
    assert "mae_same_precision" in text
    assert "calls  aten::" in text
    assert "on 1,281,167 images would take" in text
