"""A run is known by the user's code too: that of `custom_imports`, of plug-ins, and all that those import."""

import os
import sys
from dataclasses import replace

import pytest
from mmpretrain.registry import MODELS

from ge2ae import load_results
from ge2ae.config.loading import as_literal, from_literal, load_config
from ge2ae.config.protocol import USER_CODE
from ge2ae.runs import run
from ge2ae.runs.plan import Plan
from ge2ae.runs.planning import plan_run
from ge2ae.utils import plugins
from ge2ae.utils.errors import ConfigError, UserError
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, record

IDEA = """
from mmpretrain.registry import MODELS
from ge2ae.evaluation.heads import Ge2AEKNNHead
from ge2ae.models.ge2ae import Ge2AE

@MODELS.register_module(force=True)
class Idea(Ge2AE):
    def target(self, images):
        from idea_parts import gains
        return gains.GAIN * super().target(images)

@MODELS.register_module(force=True)
class IdeaHead(Ge2AEKNNHead):
    def forward(self, feats):
        from idea_parts.gains import GAIN
        return GAIN * super().forward(feats).exp()
"""
PRETRAINING = "pretrain/ge2ae_vit-micro_15e_cifar10.py"
SMALL = {"train_cfg.max_epochs": 1, "effective_batch_size": 16, "model.backbone.depth": 1}


def restart():
    """Forget the user's modules, as a new process would."""
    for name in [name for name in sys.modules if name.startswith("idea")]:
        del sys.modules[name]
    for name in ("Idea", "IdeaHead"):
        MODELS.module_dict.pop(name, None)
    plugins._installed.cache_clear()


@pytest.fixture(autouse=True)
def set_gain(tmp_path, monkeypatch):
    """Write `idea.py`, and return a function that edits a file which it imports in the end."""
    folder = tmp_path / "site-packages"
    (folder / "idea").mkdir(parents=True)
    (folder / "idea/__init__.py").write_text(IDEA)  # As pip would install it.
    (tmp_path / "idea_parts").mkdir()
    (tmp_path / "idea_parts/__init__.py").touch()
    (tmp_path / "idea_parts/gains.py").write_text("from .value import GAIN")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def edit(text):
        (tmp_path / "idea_parts/value.py").write_text(f"GAIN = {text}")

    edit(1)
    yield edit
    restart()


@pytest.fixture
def pretraining(shapes):
    def plan(**overrides):
        own = {"model.type": "Idea", "custom_imports.imports": ["idea"], "data_root": str(shapes["none"])}
        return plan_run(load_config(PRETRAINING, SMALL | own | overrides))

    return plan


@pytest.fixture
def probe(shapes):
    """The arguments of a kNN run, which end in `--cfg-options`."""
    inputs = ["--encoder", "random:micro?size=16", "--data-root", shapes["classes"], "--precision", "fp32"]
    return ["train", "classification/knn_quick.py", *inputs, "--cfg-options", "model.head.k=1"]


def test_an_edited_method_is_another_run_and_no_other_seed(pretraining, set_gain):
    first = pretraining()
    assert pretraining(**{"randomness.seed": 1}).provenance.group == first.provenance.group
    set_gain("(1)  # As before.")
    assert pretraining().run_key == first.run_key
    set_gain(2)
    edited = pretraining()
    assert edited.run_key != first.run_key
    assert edited.provenance.group != first.provenance.group
    assert edited.changes == first.changes


def test_an_edited_method_neither_resumes_nor_runs_as_it_was_imported(pretraining, set_gain, tmp_path):
    run.train(pretraining(), tmp_path / "run")
    (tmp_path / "run/result.json").unlink()
    set_gain(0)
    Advice("Restart the notebook or script").refusing(run.train, pretraining(), tmp_path / "new")
    restart()
    Advice("the code of your method has changed").refusing(run.train, pretraining(), tmp_path / "run", resume=True)
    (checkpoint,) = tmp_path.glob("run/*.pth")
    with pytest.raises(UserError, match="is from another run"):
        run.train(pretraining(), tmp_path / "new", resume=True, checkpoint=checkpoint)
    assert run.train(pretraining(), tmp_path / "new").user_code == pretraining().protocol[USER_CODE]
    assert sys.modules["idea_parts.gains"].GAIN == 0
    set_gain(1)
    restart()
    assert run.train(pretraining(), tmp_path / "run", resume=True).user_code == pretraining().protocol[USER_CODE]


def test_a_run_from_before_run_keys_had_code_goes_on_unless_a_file_is_newer(pretraining, tmp_path):
    plan = pretraining()
    protocol, settings = ({k: v for k, v in each.items() if k != USER_CODE} for each in (plan.protocol, plan.settings))
    earlier = run.train(replace(plan, protocol=protocol, settings=settings), tmp_path / "run")
    assert run.train(plan, tmp_path / "run", resume=True).run_key == earlier.run_key != plan.run_key
    os.utime(tmp_path / "idea_parts/value.py")
    with pytest.raises(UserError, match="holds another run"):
        run.train(plan, tmp_path / "run", resume=True)


def test_a_job_refuses_code_that_was_edited_while_it_waited(pretraining, set_gain):
    def restore(plan, stored):
        return Plan.from_stored(from_literal(as_literal(plan.config)), stored)

    queued = pretraining()
    set_gain(2)
    Advice("code has been edited since this job").refusing(restore, queued, queued.to_stored(False))
    again = pretraining()
    assert restore(again, again.to_stored(False)).run_key == again.run_key


def test_only_a_plugin_that_a_run_uses_is_part_of_it(shapes, set_gain, tmp_path):
    def keys():
        overrides = ({"model.type": name, "data_root": str(shapes["none"])} for name in ("Ge2AE", "Idea"))
        return [plan_run(load_config(PRETRAINING, each)).run_key for each in overrides]

    plain, _ = keys()
    (metadata := tmp_path / "site-packages/idea-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: idea\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[ge2ae.plugins]\nidea = idea")
    restart()
    before = keys()
    set_gain(2)
    after = keys()
    assert before[0] == after[0] == plain
    assert before[1] != after[1]


def test_the_table_of_an_edited_head_supersedes_the_earlier_one(probe, set_gain, tmp_path):
    assert ge2ae(*probe, "--work-dir", tmp_path / "plain") == 0
    for seed, gain in enumerate((-1, 1)):
        restart()
        set_gain(gain)
        options = ["custom_imports.imports=[idea]", "model.head.type=IdeaHead"]
        assert ge2ae(*probe, *options, "--work-dir", tmp_path / "runs" / str(gain), "--seed", seed) == 0
    rows = {row["superseded"]: row["mean"] for row in load_results(tmp_path / "runs").rows if row["metric"] == "top1"}
    assert rows[False] == record(tmp_path / "plain")["metrics"]["top1"] != rows[True]


@pytest.mark.parametrize(
    "option",
    [{"custom_imports.imports": "idea"}, {"custom_imports": ("idea",)}, {"custom_imports": {"imports": ["idea"]}}],
)
def test_an_override_adds_to_the_imports_of_a_recipe(option):
    assert load_config(PRETRAINING, option).custom_imports.imports == ["ge2ae.plugin", "idea"]
    assert MODELS.get("Idea")


def test_a_module_that_is_misnamed_or_not_found_is_imported_as_advised(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/idea_two.py").write_text("import idea")
    Advice("Name modules as Python imports them").refusing(load_config, PRETRAINING, {"custom_imports": "idea_two.py"})
    option = {"custom_imports.imports": ["idea_two"]}
    Advice("add its folder to PYTHONPATH").refusing(load_config, PRETRAINING, option)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    load_config(PRETRAINING, option)
    assert MODELS.get("Idea")


def test_a_class_of_the_script_is_part_of_its_run_and_is_refused_for_workers(pretraining):
    keys = set()
    for gain in (1, 2, 1):
        exec(IDEA.replace("gains.GAIN *", f"{gain} *"), {"__name__": "__main__"})
        plan = pretraining(**{"custom_imports.imports": []})
        keys.add(plan.run_key)
    assert len(keys) == 2
    with pytest.raises(ConfigError, match="Put it in a file of its own, and add that to the config's custom_imports"):
        plan.code.check_workers_have_it()
    pretraining().code.check_workers_have_it()


@pytest.mark.slow
def test_a_benchmarks_worker_imports_from_cfg_options_and_an_edit_runs_anew(shapes, set_gain, tmp_path, capsys):
    command = [
        "benchmark",
        "--encoder=random:micro?size=16",
        f"--task=knn:{shapes['classes']}",
        "--out",
        tmp_path / "o",
    ]
    command += ["--cfg-options", "model.head.type=IdeaHead", "custom_imports.imports=[idea]"]
    assert ge2ae(*command) == 0
    for gain, counts in ((2, "0 done, 1 to run"), (1, "1 done, 0 to run")):
        set_gain(gain)
        assert ge2ae(*command, "--dry-run") == 0
        assert counts in capsys.readouterr().out


def test_pretrain_imports_from_cfg_options_and_its_config_repeats_the_run(shapes, tmp_path):
    sizes = ["--arch=micro", "--image-size=16", "--patch-size=8", "--epochs=1"]
    options = ["--cfg-options", "model.type=Idea", "custom_imports.imports=idea"]
    assert ge2ae("pretrain", shapes["none"], "--out", tmp_path / "run", *sizes, *options) == 0
    assert "idea_parts.gains" in sys.modules  # Only the method's target imports it.
    Advice("repeats it on N devices").in_text((tmp_path / "run/config.py").read_text())
    restart()
    assert ge2ae("train", tmp_path / "run/config.py", "--work-dir", tmp_path / "again") == 0
    assert record(tmp_path / "again")["encoder"]["content_hash"] == record(tmp_path / "run")["encoder"]["content_hash"]
