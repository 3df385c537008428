"""Each tutorial's files and commands, taken from its page and made small."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from ge2ae.data.sources.catalogue import own_entries
from tests.helpers.catalogue import use_entries
from tests.helpers.file_server import FileServer, zip_bytes
from tests.helpers.support import ROOT, python, record

pytestmark = pytest.mark.slow

#: Starts the one task that it is asked for, with the variables that Slurm would set.
SRUN = """#!/usr/bin/env bash
while [[ $1 == --* ]]; do shift; done
export SLURM_JOB_ID=$$ SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=1 SLURM_JOB_NODELIST=localhost
exec "$@"
"""


def follow(name, folder, smaller=None, **variables):
    """Run a page's code blocks in `folder`, after `smaller` has rewritten parts of the page.

    A block that opens with a file's name is saved as that file instead.
    """
    page = (ROOT / f"docs/{name}.md").read_text().replace("\\\n", "")
    for pattern, replacement in (smaller or {}).items():
        page, count = re.subn(pattern, replacement, page)
        assert count, pattern
    script = ["set -ex"]
    for language, block in re.findall(r"```(bash|python|toml)\n(.*?)```", page, re.S):
        named = re.match(r"# (\w+\.\w+)\n", block)
        if named:
            (folder / named[1]).write_text(block)
        else:
            script.append(block if language == "bash" else f"python - <<'END'\n{block}END")
    path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | variables | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(["bash", "-c", "\n".join(script)], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rows(folder):
    return json.loads((folder / "leaderboard.json").read_text())["rows"]


def installed(source, folder):
    done = python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", folder, source)
    assert done.returncode == 0, done.stderr
    return {
        str(path.relative_to(folder)) for path in folder.glob("ge2ae/**/*") if path.is_file() and path.suffix != ".pyc"
    }


@pytest.fixture
def repository(tmp_path):
    """The working tree as a commit of its own, so that building leaves nothing in the checkout."""
    copy = tmp_path / "repository"
    for name in ("ge2ae", "mm_configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit --message=test"):
        subprocess.run(["git", *words.split()], cwd=copy, check=True, capture_output=True)
    return copy


def test_an_installed_wheel_lists_the_catalogue_and_shows_the_shipped_rows(repository, tmp_path):
    assert python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, repository).returncode == 0
    site = tmp_path / "site"
    installed(next(tmp_path.glob("*.whl")), site)
    shutil.rmtree(repository)

    def printed(*arguments):
        variables = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=variables, text=True)

    assert printed("-c", "import ge2ae; print(ge2ae.__file__)").startswith(str(site))
    listed = printed("-m", "ge2ae", "data", "list")
    assert all(name in listed for name in own_entries())
    board = json.loads(printed("-m", "ge2ae", "leaderboard", "--shipped", "--reported", "--format", "json"))
    row = next(row for row in board["rows"] if (row["encoder"], row["dataset"]) == ("dinov2-small (shipped)", "mnist"))
    assert (row["seeds"], row["interval"]) == (5, "images and seeds")
    assert board["reported"][-1]["paper"].startswith("MIEB")


def test_choosing_an_encoder_with_an_installed_wheel(repository, shapes, hub, tmp_path):
    for name in ("facebook/dinov2-small", "timm/resnet50.a1_in1k", "timm/resnet18.a1_in1k"):
        hub(name)
    sources = {str(path.relative_to(repository)) for path in repository.glob("[gm]*/**/*") if path.is_file()}
    assert python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, repository).returncode == 0
    site = tmp_path / "site"
    from_wheel = installed(next(tmp_path.glob("*.whl")), site)
    assert from_wheel == installed(f"git+{repository.as_uri()}", tmp_path / "from_git")
    assert from_wheel == {re.sub("^mm_configs", "ge2ae/mm_configs", name) for name in sources}

    shutil.copytree(shapes["classes"], tmp_path / "photos")
    follow("tutorials/choose-an-encoder", tmp_path, PYTHONPATH=str(site))
    assert {row["encoder"] for row in rows(tmp_path / "work_dirs/choose")} == {"dinov2", "resnet50", "resnet18"}
    assert (tmp_path / "errors.csv").read_text().startswith('"path","label"')
    assert not list(tmp_path.glob("work_dirs/choose/runs/*/model.safetensors"))
    final = tmp_path / "work_dirs/final"
    (tested,) = final.glob("test/**/result.json")
    assert record(tested.parent)["metrics"]["top1"] == record(final)["metrics"]["top1"]

    session = onnxruntime.InferenceSession(tmp_path / "classifier.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    with (final / "predictions.csv").open() as file:
        for row in csv.DictReader(file):
            (scores,) = session.run(None, {"image": np.asarray(Image.open(tmp_path / "photos" / row["path"]))})
            assert scores[classes.index(row["predicted"])] == pytest.approx(float(row["confidence"]), abs=0.05)


def test_testing_an_idea(shapes, tmp_path):
    shutil.copytree(shapes["classes"], tmp_path / "data/cifar10")
    smaller = {
        "seeds = 3": "seeds = 1",
        "--out work_dirs/idea": "--preset smoke --out work_dirs/idea",
        "work_dirs/idea-test": "work_dirs/smoke",  # It has these very runs.
    }
    follow("tutorials/test-an-idea", tmp_path, smaller)
    (pretraining,) = tmp_path.glob("work_dirs/idea/runs/linear_*_blocks_*")
    assert record(pretraining)["encoder"]["method"] == "block-mae"
    assert record(pretraining)["cautions"] == []
    assert {row["encoder"] for row in rows(tmp_path / "work_dirs/idea")} == {"mae", "blocks", "untrained"}
    assert "blocks" in (tmp_path / "table.tex").read_text()


def test_running_the_paper(shapes, tmp_path, monkeypatch):
    """The benchmark's jobs run here. `tools/check_slurm.sh` submits some to a real Slurm."""
    datasets = {"imagenet": "classes", "coco": "instances", "ade20k": "masks"}
    for name in ("tools", "mm_configs"):
        (tmp_path / name).symlink_to(ROOT / name)
    srun = tmp_path / "bin/srun"
    srun.parent.mkdir()
    srun.write_text(SRUN)
    srun.chmod(0o755)
    tiny = "--cfg-options model.backbone.arch=micro"
    smaller = {
        "doctor doctor": "doctor doctor --task knn",
        "--devices 16": "--preset smoke",
        "--slurm --slurm-option partition=gpu( --no-wait)?": f"--jobs 2 {tiny}",
        "work_dirs/smoke": "work_dirs/paper",
        r"upernet_paper.py(.*)hf:facebook/vit-mae-base": r"upernet_smoke.py\1random:micro",
    }
    with FileServer({f"{name}.zip": zip_bytes(shapes[labels]) for name, labels in datasets.items()}) as server:
        use_entries(tmp_path, monkeypatch, **{name: {"files": [server.entry(f"{name}.zip")]} for name in datasets})
        assert "eported" in follow("tutorials/run-the-paper", tmp_path, smaller)
    scored = {(row["encoder"], row["task"]) for row in rows(tmp_path / "work_dirs/paper")}
    assert len(scored) == 3 * 4
    assert record(tmp_path / "work_dirs/ade20k")["task"] == "upernet"


def test_adding_a_frozen_task(shapes, tmp_path):
    """The data has no validation split, so the new task is cross-validated."""
    shutil.copytree(shapes["classes"] / "train", tmp_path / "photos")
    smaller = {
        r"(?s)## What a plug-in can define.*": "",
        "pip install --editable": "python -m pip install --no-deps --no-build-isolation --target site",
    }
    follow("extending", tmp_path, smaller, PYTHONPATH=os.pathsep.join(map(str, [ROOT, tmp_path, tmp_path / "site"])))
    (top1,) = (row for row in rows(tmp_path / "work_dirs/centroid") if row["metric"] == "top1")
    images = len(list(tmp_path.glob("photos/*/*")))
    assert top1["task"] == "centroid"
    assert top1["scored_images"] == images
    assert top1["low"] < top1["high"]
    assert len(json.loads((tmp_path / "predictions/predictions.json").read_text())["predictions"]) == images
