import json
import runpy
import sys

import pytest
from mmengine.registry import DefaultScope

from ge2ae.speed.report import timed_recipe
from ge2ae.speed.steps import ge2ae_trainer, mae_trainer
from tests.helpers.support import ROOT, ge2ae
from tools.benchmarks import frozen_table, intervals, rounding
from tools.benchmarks.baselines.literal import literal_trainer
from tools.benchmarks.experiment import Experiment

SCRIPTS = sorted({path.stem for path in ROOT.glob("tools/benchmarks/*.py")} - {"__init__", "experiment"})


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("name", SCRIPTS)
def test_each_script_starts(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit) as exit_:
        runpy.run_module(f"tools.benchmarks.{name}", run_name="__main__")
    assert exit_.value.code == 0
    assert "usage:" in capsys.readouterr().out


def test_an_experiment_keeps_its_figures_and_notes_the_claims_that_fail(tmp_path, monkeypatch):
    monkeypatch.setattr(intervals, "COUNT", 1)  # One benchmark covers 0% or 100%.
    monkeypatch.setattr(intervals, "KINDS", {intervals.Top1: "Top-1"})
    experiment = Experiment(scratch=tmp_path, packs=tmp_path, results=tmp_path / "checks")
    intervals.coverage(experiment)
    rows = json.loads((tmp_path / "checks/coverage.json").read_text())["rows"]
    assert list(rows["Top-1"]) == list(intervals.NOISES.values())
    assert len(experiment.failures) == len(intervals.NOISES)


@pytest.mark.slow
def test_the_plain_script_gives_the_scores_of_the_frozen_table(shapes, encoder_file, tmp_path):
    assert ge2ae("export", encoder_file, "--format", "hf", "--out", tmp_path) == 0
    report = frozen_table.measure(f"hf:{tmp_path}", shapes["classes"], images=24, rounds=1, precision="fp32")
    for kind in ("knn", "linear"):
        assert report["frozen"]["ge2ae"][kind] == pytest.approx(report["frozen"]["script_fp32"][kind], abs=1e-3)
    assert report["images"] == 12 + 9


def trained_parameters(trainer):
    return sum(parameter.numel() for parameter in trainer.model.parameters() if parameter.requires_grad)


def test_the_literal_baseline_has_as_many_parameters_as_ours():
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        ours = ge2ae_trainer(timed_recipe("micro"), 2, "fp32")
        literal = literal_trainer(ours.model, 2, "fp32")
        mae = mae_trainer(ours.model, 2, "fp32")
    assert trained_parameters(literal) == trained_parameters(ours)
    assert trained_parameters(mae) < trained_parameters(ours)


@pytest.mark.slow
def test_the_study_of_rounding_keeps_its_features_and_repeats_from_them(shapes, encoder_file, tmp_path, capsys):
    flags = [f"--encoder={encoder_file}", f"--features={tmp_path}", "--images=12", "--partitions=1"]
    printed = []
    for _ in range(2):
        rounding.main([str(shapes["classes"]), *flags, "--variants", "bf16", "all rounded"])
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert len(list(tmp_path.glob("*.pt"))) == 3
    assert "fp32: features moved by 0.0%" in printed[0]
    assert "bf16: features moved by 0.0%" not in printed[0]
