"""The task `few-shot` through the command line, against a plain script of MIEB's protocol."""

import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image

from ge2ae import embed, load_model
from ge2ae.analysis.classifiers import open_classifier
from ge2ae.analysis.images import crops, normalised
from ge2ae.config.loading import load_config
from ge2ae.config.resolve import own_processor_step
from ge2ae.data.factory import read_dataset
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import write_encoder
from ge2ae.evaluation.shots import mieb_indices, random_indices
from ge2ae.leaderboard.board import read_board
from ge2ae.runs.plan import Plan
from ge2ae.runs.planning import plan_run
from ge2ae.utils.errors import CheckpointError, ConfigError
from tests.helpers import mieb
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, record, save_image, scrambled

pytestmark = pytest.mark.slow

RECIPE = "classification/few-shot_quick.py"
SHOTS = 3
WIDTHS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TOWERS = {
    "vision_config": {**WIDTHS, "image_size": 32, "patch_size": 8},
    "text_config": {**WIDTHS, "vocab_size": 4, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2},
}
#: Each model's settings, and its processor's. DINOv2's positions are for a larger input, as in the published ones.
MODELS = {
    "Dinov2": ({**WIDTHS, "image_size": 72, "patch_size": 8}, "Bit", {"size": 37, "crop_size": 32}),
    "Siglip": (TOWERS, "Siglip", {"size": {"height": 32, "width": 32}}),
    "CLIP": ({**TOWERS, "projection_dim": 6}, "CLIP", {"size": 32, "crop_size": 32}),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the three models, oblong images of three classes, and the runs of two draws on them."""
    folder = tmp_path_factory.mktemp("few-shot")
    torch.manual_seed(0)
    for name, (settings, processor, sizes) in MODELS.items():
        kind = getattr(transformers, f"{name}Model")
        scrambled(kind(kind.config_class(**settings))).save_pretrained(folder / name)
        getattr(transformers, f"{processor}ImageProcessorPil")(**sizes).save_pretrained(folder / name)
    generator = np.random.default_rng(0)
    for split in ("train", "val"):
        for index in range(21):
            coarse = generator.integers(200, size=(3, 3, 3)) + 55 * np.eye(3)[index % 3]
            image = Image.fromarray(coarse.astype(np.uint8)).resize(generator.integers(20, 70, 2).tolist(), 0)
            save_image(folder / "data" / split / str(index % 3) / f"{index:02}.png", image)
    for name, seed in product(MODELS, range(2)):
        assert train(folder, f"hf:{folder / name}", runs_of(folder, name)[seed], "--seed", seed) == 0
    return folder


def train(project, encoder, folder, *flags):
    inputs = ["--encoder", encoder, "--data-root", project / "data", "--data-option", f"shots={SHOTS}"]
    return ge2ae("train", RECIPE, *inputs, "--work-dir", folder, *flags)


def planned(project, encoder, recipe=RECIPE, **options):
    return plan_run(load_config(recipe, {"encoder": str(encoder), "data_root": str(project / "data"), **options}))


def images(project, split):
    return sorted(project.glob(f"data/{split}/*/*.png"))


def runs_of(project, name):
    return [project / "runs" / f"{name}-{seed}" for seed in range(2)]


def probabilities(run, paths):
    model = load_model(run)
    return np.stack([model._run.predict(path).pred_score for path in paths])


def test_the_draws_are_those_of_shuffling_in_place():
    labels = np.random.default_rng(0).integers(6, size=90).tolist()
    for seed, expected in enumerate(mieb.draws(labels, 14, 7)):
        assert mieb_indices(labels, 14, seed) == sorted(expected)


@pytest.mark.parametrize("name", MODELS)
def test_the_scores_are_those_of_the_plain_script(name, project):
    source = project / name
    scored = images(project, "val")
    expected = list(mieb.experiments(source, images(project, "train"), scored, SHOTS, 2))
    for run, (accuracy, rows, theirs) in zip(runs_of(project, name), expected, strict=True):
        assert record(run)["metrics"]["top1"] == pytest.approx(accuracy, abs=1e-3)
        assert record(run)["hardware"]["precision"] == "fp32"
        assert record(run)["cautions"] == []
        assert record(run)["dataset"]["train_size"] == len(rows)
        assert probabilities(run, scored) == pytest.approx(theirs, abs=2e-3)
    assert embed(run, scored) == pytest.approx(mieb.embeddings(source, scored), abs=1e-4)


def test_a_run_of_clip_is_tested_analysed_and_exported_as_it_was_scored(project, tmp_path, capsys):
    run = runs_of(project, "CLIP")[0]
    scored = images(project, "val")
    expected = probabilities(run, scored)
    assert ge2ae("test", run / "config.py", run / "model.safetensors", "--work-dir", tmp_path / "file") == 0
    assert record(tmp_path / "file")["metrics"] == record(run)["metrics"]
    assert ge2ae("test", run / "config.py", "--work-dir", tmp_path / "test") == 0
    assert record(tmp_path / "test")["metrics"] == record(run)["metrics"]

    classifier = open_classifier("", str(run))
    inputs = normalised(
        crops(read_dataset("classes", project / "data").eval.samples, (32, 32), classifier.framing), classifier.encoder
    )
    assert classifier.logits(inputs).softmax(1).cpu().numpy() == pytest.approx(expected, abs=1e-4)

    for flags, output, wanted in (["--keep-head"], "scores", expected), ([], "embedding", embed(run, scored)):
        assert ge2ae("export", run, "--format", "onnx", "--out", tmp_path / f"{output}.onnx", *flags) == 0
        session = onnxruntime.InferenceSession(tmp_path / f"{output}.onnx")
        assert session.run([output], {"images": inputs.cpu().numpy()})[0] == pytest.approx(wanted, abs=1e-4)
    facts = onnxruntime.InferenceSession(tmp_path / "scores.onnx").get_modelmeta().custom_metadata_map
    assert [json.loads(facts[key]) for key in ("resize", "crop_ratio", "interpolation")] == ["crop", 1, "bicubic"]

    assert ge2ae("export", run, "--format", "ge2ae", "--out", tmp_path / "clip.safetensors") == 0
    assert planned(project, tmp_path / "clip.safetensors").run_key == planned(project, f"hf:{project / 'CLIP'}").run_key
    with pytest.raises(ConfigError, match="as it scored them"):
        embed(run, scored, resize="pad")


@torch.no_grad()
def test_an_exported_classifier_has_the_projection_and_the_processor_of_its_run(project, encoder_file, tmp_path):
    projected = replace(open_encoder(encoder_file), projection={"weight": torch.randn(5, 32), "bias": torch.randn(5)})
    write_encoder(projected, tmp_path / "encoder.safetensors")
    assert train(project, f"{tmp_path}/encoder.safetensors?preprocessing=squash,0.88,bilinear", tmp_path / "run") == 0
    assert ge2ae("export", tmp_path / "run", "--format", "hf", "--keep-head", "--out", tmp_path / "hf") == 0
    scored = images(project, "val")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "hf", backend="pil")
    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "hf")
    inputs = processor(list(map(Image.open, scored)), return_tensors="pt")
    assert processor.size.height == 36
    assert model(**inputs).logits.softmax(1).numpy() == pytest.approx(probabilities(tmp_path / "run", scored), abs=1e-3)


def test_another_processor_has_its_own_run_and_row(project, tmp_path):
    other = shutil.copytree(project / "Siglip", tmp_path / "cropping")
    transformers.CLIPImageProcessorPil(
        size=32, crop_size=32, image_mean=[0.5] * 3, image_std=[0.5] * 3
    ).save_pretrained(other)
    sources = [f"hf:{project / 'Siglip'}", f"hf:{other}"]
    assert len({open_encoder(each).content_hash for each in sources}) == 1
    assert train(project, sources[1], tmp_path / "out/few-shot") == 0
    inputs = ["--encoder", sources[1], "--data-root", project / "data"]
    assert ge2ae("train", "classification/knn_quick.py", *inputs, "--work-dir", tmp_path / "out/knn") == 0
    tables = read_board([*runs_of(project, "Siglip"), tmp_path / "out"]).tables
    rows = {table.task: sorted((entry.name, len(entry.runs)) for entry in table.scored) for table in tables}
    assert rows == {"few-shot": [("Siglip", 2), ("cropping", 1)], "knn": [("cropping", 1)]}
    assert train(project, sources[1], shutil.copytree(runs_of(project, "Siglip")[0], tmp_path / "run"), "--resume") == 2


def test_another_projection_has_its_own_run_and_features_in_few_shot_alone(project, tmp_path):
    clip = open_encoder(f"hf:{project / 'CLIP'}")
    plans = []
    for name, projection in {"a": clip.projection, "b": {"weight": 2 * clip.projection["weight"]}, "c": None}.items():
        write_encoder(replace(clip, projection=projection), tmp_path / f"{name}.safetensors")
        plans.append(planned(project, tmp_path / f"{name}.safetensors"))
    assert len({plan.run_key for plan in plans}) == len({plan.feature_key for plan in plans}) == 3
    assert [any("lacks its projection" in each for each in plan.cautions) for plan in plans] == [False, False, True]
    knn = [planned(project, plan.source, "classification/knn_quick.py") for plan in plans]
    assert len({(plan.run_key, *plan.cautions) for plan in knn}) == 1

    shutil.copy(tmp_path / "b.safetensors", tmp_path / "a.safetensors")
    with pytest.raises(CheckpointError, match="not the encoder that this job was planned for"):
        Plan.from_stored(plans[0].config, plans[0].to_stored(awaits_encoder=False))


def test_an_older_file_of_siglip_is_squashed_with_a_caution_that_an_option_ends(project, tmp_path):
    source = f"hf:{project / 'Siglip'}"
    write_encoder(replace(open_encoder(source), preprocessing=None), tmp_path / "old.safetensors")
    guessed = planned(project, tmp_path / "old.safetensors")
    options = Advice("so MIEB may score it otherwise").in_text(guessed.cautions)
    confirmed = planned(project, f"{tmp_path}/old.safetensors?preprocessing={options['preprocessing']}")
    assert confirmed.cautions == []
    assert guessed.run_key == confirmed.run_key == planned(project, source).run_key
    assert planned(project, f"{tmp_path}/old.safetensors?preprocessing=crop").run_key != guessed.run_key


def test_the_users_resampling_and_precision_win(project, tmp_path):
    source = f"hf:{project / 'Dinov2'}"
    scored = images(project, "val")
    assert train(project, f"{source}?antialias=true", tmp_path / "run", "--precision", "bf16") == 0
    assert record(tmp_path / "run")["hardware"]["precision"] == "bf16"
    assert record(tmp_path / "run")["run_key"] != record(runs_of(project, "Dinov2")[0])["run_key"]
    assert embed(tmp_path / "run", scored) != pytest.approx(mieb.embeddings(project / "Dinov2", scored), abs=1e-3)


def test_the_users_crop_ratio_wins(project):
    plan = planned(project, f"hf:{project / 'Dinov2'}", eval_crop_ratio=0.5)
    assert own_processor_step(plan.config)["resize"]["scale"] == 64


def test_a_bad_draw_is_refused(project, encoder_file, tmp_path, capsys):
    assert train(project, encoder_file, tmp_path, "--cfg-options", "val_cfg.draw=first") == 2
    assert "Choose from: random, mieb" in capsys.readouterr().err


def test_the_draws_of_earlier_releases_stay_the_same():
    assert random_indices([0, 1] * 6, 2, 0) == [3, 6, 7, 10]
