"""What a release has offered or written must keep working. Add to the files here, and never change them."""

import inspect
import json
import shutil
from pathlib import Path

import ge2ae.plugin

import mmpretrain.registry
import numpy as np
import pytest
import torch
from mmengine import registry
from PIL import Image

import ge2ae
from ge2ae.benchmark.suite import PretrainStep, Suite, TransferStep
from ge2ae.data.options import OPTION_NAMES
from ge2ae.data.sources.catalogue import own_entries
from ge2ae.data.sources.entry import EntryTable
from ge2ae.data.sources.store import RemoteFile
from ge2ae.encoders.factory import open_encoder
from ge2ae.records.outcomes import read_outcomes
from ge2ae.records.result import read_record
from tests.helpers.support import ROOT, record
from tests.helpers.support import ge2ae as command
from tools.write_reference import command_parsers

V1 = Path(__file__).parent / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())
DEVELOPERS_TOOLS = (
    "__init__.py",
    "check_catalogue.py",
    "check_slurm.sh",
    "chromium.py",
    "offline_wheels.py",
    "site_hooks.py",
    "write_mieb_table.py",
    "write_reference.py",
)


def public_names():
    names = [f"ge2ae.{name}" for name in ge2ae.__all__] + [f"--data-option {name}" for name in OPTION_NAMES]
    for name, parser in command_parsers().items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest.upper()]:
                names += [f"ge2ae {name} {flag} {choice}".rstrip() for choice in action.choices or [""]]
    for each in (mmpretrain.registry.MODELS, *(r for r in vars(registry).values() if isinstance(r, registry.Registry))):
        for name, component in each.module_dict.items():
            if component.__module__.startswith("ge2ae."):
                arguments = ["type", *inspect.signature(component).parameters]
                names += [f"{each.scope} {each.name} {name} {argument}" for argument in arguments]
    names += [f"@{name}" for name in own_entries()]
    tables = {
        "Entry": EntryTable,
        "File": RemoteFile,
        "Suite": Suite,
        "Pretraining": PretrainStep,
        "Transfer": TransferStep,
    }
    names += [f"{name} {key}" for name, table in tables.items() for key in table.__struct_fields__]
    files = [*ROOT.glob("mm_configs/**/*.py"), *ROOT.glob("mm_configs/**/*.toml"), *ROOT.glob("tools/*.*")]
    files = [path for path in files if path.name not in DEVELOPERS_TOOLS]
    return {*names, *(str(path.relative_to(ROOT)) for path in files)}


def test_no_public_name_has_gone_and_each_new_one_is_listed():
    listed = set(V1.with_name("public_names.txt").read_text().splitlines())
    assert sorted(listed - public_names()) == [], "these were released, and must keep working"
    assert sorted(public_names() - listed) == [], "add these to public_names.txt"


def write_images(folder):
    """As BMP, whose sizes, and so the data's fingerprint, depend on no compressor."""
    folder.mkdir()
    for index in range(4):
        pixels = (np.arange(16 * 16 * 3) * (index + 1) % 256).astype(np.uint8)
        Image.fromarray(pixels.reshape(16, 16, 3)).save(folder / f"{index}.bmp")
    return folder


@torch.no_grad()
def test_the_encoder_file():
    stored = open_encoder(V1 / "encoder.safetensors")
    assert (stored.content_hash, sorted(stored.parts)) == (EXPECTED["hash"], ["frequency_decoder", "pixel_decoder"])
    embedding = stored.build()(torch.linspace(-1, 1, 3 * 16 * 16).view(1, 3, 16, 16))[0]
    assert embedding.tolist() == pytest.approx(EXPECTED["embedding"], abs=1e-4)


@pytest.mark.slow
def test_the_checkpoint_resumes(tmp_path, capsys):
    folder = shutil.copytree(V1 / "run", tmp_path / "run")
    assert torch.load(folder / "epoch_1.pth", weights_only=True)["meta"]["ge2ae"]["format_version"] == 1
    assert open_encoder(folder / "epoch_1.pth").architecture.width == 8
    assert command("pretrain", write_images(tmp_path / "images"), "--out", folder, *EXPECTED["flags"]) == 0
    assert "Resuming from" in capsys.readouterr().err
    assert record(folder)["trained_steps"] == 2
    unbroken = open_encoder(V1 / "encoder.safetensors").all_tensors()
    torch.testing.assert_close(open_encoder(folder).all_tensors(), unbroken, atol=1e-4, rtol=0)


def test_the_result_record(capsys):
    found = read_record(V1 / "result.json")
    assert (found.task, found.encoder.content_hash, found.tuning.setting) == ("linear", EXPECTED["hash"], "L2 penalty")
    assert command("leaderboard", V1, "--format", "json") == 0
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert {key: row[key] for key in EXPECTED["row"]} == EXPECTED["row"]


def test_the_model_file_and_the_outcomes(tmp_path):
    folder, images = V1.with_name("probe_v1"), sorted(write_images(tmp_path / "images").iterdir())
    found = [{label["class"]: label["score"] for label in each["labels"]} for each in ge2ae.load_model(folder)(images)]
    expected = json.loads((folder / "expected.json").read_text())
    assert [scores["a"] for scores in found] == pytest.approx(expected, abs=1e-3)
    correct = [each["label"][0] == each["predicted"][0, 0] for each in read_outcomes(folder / "outcomes.npz")]
    assert 100 * np.mean(correct) == pytest.approx(read_record(folder / "result.json").headline, abs=1e-3)


@pytest.mark.slow
def test_resuming_runs_nothing_that_a_checkpoint_holds(tmp_path, capsys):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = shutil.copytree(V1 / "run", tmp_path / "run")
    checkpoint = torch.load(folder / "epoch_1.pth", weights_only=True)
    resume = ["pretrain", write_images(tmp_path / "images"), "--out", folder, *EXPECTED["flags"]]
    torch.save({**checkpoint, "extra": Trap()}, folder / "epoch_1.pth")
    assert command(*resume) == 2
    assert "could run code" in capsys.readouterr().err
    # Its encoder can still be taken out, since that passes over the object.
    assert open_encoder(folder / "epoch_1.pth").content_hash == open_encoder(V1 / "run/epoch_1.pth").content_hash
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["config"] = f"open({str(tmp_path / 'ran')!r}, 'w')"
    torch.save(checkpoint, folder / "epoch_1.pth")
    assert command(*resume) == 0
    assert not (tmp_path / "ran").exists()


def write_class_folders(root):
    """As BMP too. There is no scored split."""
    for index in range(30):
        pixels = (np.arange(16 * 16 * 3) * (index + 1) % 251).astype(np.uint8)
        (root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.reshape(16, 16, 3)).save(root / "ab"[index % 2] / f"{index}.bmp")
    return root


@pytest.mark.slow
def test_a_checkpoint_that_held_out_single_images_resumes_and_is_scored_on_those(tmp_path):
    stored, root = V1.with_name("held_out_v1"), write_class_folders(tmp_path / "images")
    folder = shutil.copytree(stored, tmp_path / "run", ignore=shutil.ignore_patterns("result.json", "outcomes.npz"))
    config = shutil.copy(stored / "config.txt", tmp_path / "config.py")
    inputs = ["--encoder", V1 / "encoder.safetensors", "--data-root", root]
    assert command("train", config, *inputs, "--resume", "--work-dir", folder) == 0
    assert command("test", "classification/finetune_quick.py", folder, *inputs) == 0
    for found in (record(folder), record(folder / "test")):
        assert found["dataset"]["digest"] == record(stored)["dataset"]["digest"]
    assert record(folder)["run_key"] == record(stored)["run_key"]
    unbroken = open_encoder(stored / "trained.safetensors").all_tensors()
    torch.testing.assert_close(open_encoder(folder).all_tensors(), unbroken, atol=1e-4, rtol=0)


def test_a_record_that_held_out_single_images_keeps_its_table_and_gets_a_caution(capsys):
    assert command("leaderboard", V1.with_name("held_out_v1"), "--format", "json") == 0
    row = json.loads(capsys.readouterr().out)["rows"][0]
    assert (row["mean"], row["scored_images"], row["groups"], row["floor"]) == (50, 6, None, 50)
    assert "held out without regard to groups" in row["notes"]


def test_a_stored_model_still_crops_a_wide_image(tmp_path):
    square = Image.open(write_images(tmp_path / "images") / "1.bmp")
    wide = Image.new("RGB", (48, 16), "white")
    wide.paste(square, (16, 0))
    first, second = ge2ae.load_model(V1.with_name("probe_v1"))([square, wide])
    assert first == second


def test_a_cross_validated_record_and_its_groups(capsys):
    assert command("leaderboard", V1.with_name("cross_validated_v1"), "--format", "json") == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [(row["scored_images"], row["groups"], row["interval"]) for row in rows] == [(120, 20, "images")] * 4
    assert rows[0]["mean"] == 60.8333


def test_a_pack_gives_the_board_that_it_was_made_of(capsys):
    """It holds `release_5a61137/benchmark` and `cross_validated_v1`."""
    boards = []
    for sources in (["pack_v1/team.zip"], ["release_5a61137/benchmark", "cross_validated_v1"]):
        assert command("leaderboard", *(V1.parent / each for each in sources), "--format", "json") == 0
        boards.append(json.loads(capsys.readouterr().out))
    assert boards[0] == boards[1]
