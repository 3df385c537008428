"""The probe loops through the real runner: against references, over ranks, and with a head of a user's own."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from mmpretrain.registry import MODELS
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ge2ae import embed, load_model
from ge2ae.config.loading import load_config
from ge2ae.data.splitting import tuning_mask
from ge2ae.evaluation import attentive, heads, linear_seg
from ge2ae.evaluation.heads import ProbeHead
from ge2ae.evaluation.shots import mieb_indices
from ge2ae.runs import run
from ge2ae.runs.planning import plan_run
from ge2ae.tasks import find_task
from tests.evaluation.support import SHORT, cached_images, fitted
from tests.helpers import processes
from tests.helpers.scenes import frames
from tests.helpers.support import ge2ae, noise, probed, record, save_image


def test_a_draw_has_as_many_of_each_class_and_a_larger_one_holds_it():
    generator = np.random.default_rng(0)
    for seed in range(20):
        labels, shots = generator.integers(6, size=80).tolist(), int(generator.integers(1, 16))
        drawn = mieb_indices(labels, shots, seed)
        assert Counter(labels[row] for row in drawn) == {c: min(n, shots) for c, n in Counter(labels).items()}
        assert set(drawn) <= set(mieb_indices(labels, shots + 1, seed))
        assert drawn == mieb_indices(labels, shots, seed) != mieb_indices(labels, shots, seed + 1)


@pytest.mark.slow
def test_few_shot_is_scikit_learns_on_the_drawn_images_and_embeds_no_others(data, encoder_file, tmp_path):
    options = {"randomness.seed": 3, "data_options": {"shots": 4}}
    inputs = {"encoder": f"{encoder_file}?preprocessing=squash", "data_root": str(data["classes"])}
    plan = plan_run(load_config("classification/few-shot_quick.py", options | inputs))
    result = run.train(plan, tmp_path / "run", features=tmp_path)

    train, val = (sorted(data["classes"].glob(f"{split}/*/*.png")) for split in ("train", "val"))
    rows = mieb_indices([path.parent.name for path in train], 4, 3)
    drawn, truth = [train[row] for row in rows], [path.parent.name for path in val]
    classifier = LogisticRegression(max_iter=100).fit(embed(encoder_file, drawn), [path.parent.name for path in drawn])
    predicted = classifier.predict(embed(encoder_file, val))
    assert result.metrics["top1"] == pytest.approx(100 * np.mean(predicted == truth), abs=1e-3)
    assert result.metrics["mean_class_accuracy"] == pytest.approx(100 * balanced_accuracy_score(truth, predicted), 1e-4)
    assert result.metrics["mean_class_accuracy"] != result.metrics["top1"]
    assert result.dataset.train_size == 16
    assert result.transfer_seed == 3
    assert result.protocol_name.startswith("mieb, 4 shots")
    assert cached_images(tmp_path) == [len(rows) + len(val)]


@pytest.mark.slow
def test_few_shot_names_small_classes_and_other_tasks_refuse_shots(command, tmp_path, capsys):
    assert ge2ae(*command("few-shot", "run"), "--data-option", "shots=12") == 0
    cautions = record(tmp_path / "run")["dataset"]["cautions"]
    assert "3 of the 4 classes have fewer than 12 training images" in cautions[-1]
    assert ge2ae(*command("knn", "knn"), "--data-option", "shots=2") == 2
    assert "shots is for the few-shot task" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["attentive", "linear-seg"])
def test_the_scored_images_have_no_part_in_the_fit(kind, command, data, tmp_path):
    changed = shutil.copytree(data[find_task(kind).labels], tmp_path / "changed")
    for number, path in enumerate(changed.glob("images/val/*" if kind == "linear-seg" else "val/*/*")):
        save_image(path, noise(number, 64))
    assert ge2ae(*command(kind, "first")) == ge2ae(*command(kind, "second", root=changed)) == 0
    assert record(tmp_path / "first")["tuning"] == record(tmp_path / "second")["tuning"]
    torch.testing.assert_close(fitted(tmp_path / "first"), fitted(tmp_path / "second"), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["random:timm:test_resnet", "random:timm:test_vit", "random:gfnet-ti"])
@pytest.mark.parametrize("kind", ["attentive", "linear-seg"])
def test_other_families_give_tokens_and_maps(kind, encoder, command, tmp_path):
    few = ["val_cfg.fit_dataloader.dataset.limit=12", "val_dataloader.dataset.limit=4"]
    assert ge2ae(*command(kind, "run", *few, "image_size=64", encoder=encoder, precision="auto")) == 0
    assert record(tmp_path / "run")["dataset"]["eval_size"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["few-shot", "attentive", "linear-seg"])
def test_two_ranks_fit_what_one_does(kind, command, tmp_path):
    options = {"few-shot": ["val_cfg.shots=5"], "attentive": ["model.head.rates=(1e-4,1e-3)"]}.get(kind, [])
    assert ge2ae(*command(kind, "one", *options)) == 0
    processes.run(2, *command(kind, "two", *options))
    one, two = record(tmp_path / "one"), record(tmp_path / "two")
    assert two["hardware"]["devices"] == 2
    assert two["dataset"] == one["dataset"]
    assert two["metrics"] == pytest.approx(one["metrics"], abs=0.05)
    torch.testing.assert_close(fitted(tmp_path / "one"), fitted(tmp_path / "two"), rtol=1e-2, atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "loop"), {"linear": heads, "attentive": attentive, "linear-seg": linear_seg}.items())
def test_a_rate_or_a_penalty_is_chosen_on_whole_clips(kind, loop, encoder_file, tmp_path, monkeypatch):
    for clip in range(24):
        split = "train" if clip < 20 else "val"
        for frame, pixels in enumerate(frames(clip)):
            name = f"{clip:02}_{frame}.png"
            save_image(tmp_path / "classes" / split / "ab"[clip % 2] / name, pixels)
            save_image(tmp_path / "masks/images" / split / name, pixels)
            save_image(tmp_path / "masks/masks" / split / name, pixels[..., 0] > 115)
    masks = []
    monkeypatch.setattr(loop, "tuning_mask", lambda *given: masks.append(tuning_mask(*given)) or masks[-1])
    options = {"attentive": SHORT, "linear-seg": {"model.decode_head.max_iterations": 3}}.get(kind, {})
    probed(
        kind,
        encoder_file,
        tmp_path / ("masks" if kind == "linear-seg" else "classes"),
        tmp_path,
        image_size=32,
        **options,
    )
    assert [sorted(mask.reshape(20, 6).sum(1)) for mask in masks] == [[0] * 16 + [6] * 4]


@pytest.mark.slow
def test_the_linear_probe_chooses_its_penalty(module, tmp_path):
    """With about as many features as images, a weak penalty fits the noise."""
    for number in range(900):
        pixels = (noise(number, 8) // 2 + 4 * (number % 2)).repeat(4, 0).repeat(4, 1)
        save_image(tmp_path / "data" / ("train" if number < 400 else "val") / str(number % 2) / f"{number}.png", pixels)
    chosen, fixed = (
        probed("linear", module("Pixels"), tmp_path / "data", tmp_path, **options)["top1"]
        for options in ({}, {"model.head.l2": 1.0})
    )
    paths, tuning = sorted(tmp_path.glob("data/train/*/*")), record(chosen["folder"])["tuning"]
    features, labels = embed(module("Pixels"), paths), np.array([int(path.parent.name) for path in paths])
    is_held = tuning_mask(np.arange(400), labels.tolist())
    for penalty, score in zip(tuning["candidates"], tuning["scores"], strict=True):
        if penalty >= 10:  # The trials of weaker ones stop early.
            fitted = make_pipeline(StandardScaler(), LogisticRegression(C=2 / penalty, tol=1e-9)).fit(
                features[~is_held], labels[~is_held]
            )
            assert score == pytest.approx(100 * fitted.score(features[is_held], labels[is_held]), abs=1.3)
    assert tuning["chosen"] > 1
    assert chosen["mean"] > fixed["mean"]


@MODELS.register_module(force=True)
class NearestMeanHead(ProbeHead):
    def fit(self, features, labels):
        self.centroids = torch.stack([features[labels == label].mean(0) for label in range(self.num_classes)])

    def forward(self, feats):
        return -torch.cdist(feats[-1], self.centroids)


@pytest.mark.slow
@pytest.mark.parametrize("cross_validated", [False, True])
def test_a_head_with_only_fit_and_forward_is_scored_stored_and_loaded(cross_validated, data, encoder_file, tmp_path):
    head = {"_delete_": True, "type": "NearestMeanHead", "num_classes": "$num_classes"}
    config = tmp_path / "nearest_mean.py"
    config.write_text(f"ge2ae_base = 'classification/knn_quick.py'\nmodel = dict(head={head})")
    root = data["classes"] / "train" if cross_validated else data["classes"]
    flags = ["--encoder", encoder_file, "--data-root", root, "--work-dir", tmp_path / "run", "--precision", "fp32"]
    assert ge2ae("train", config, *flags) == 0

    train, val = (sorted(data["classes"].glob(f"{split}/*/*.png")) for split in ("train", "val"))
    reference = NearestCentroid().fit(embed(encoder_file, train), [path.parent.name for path in train])
    expected = reference.predict(embed(encoder_file, val))
    assert [each["labels"][0]["class"] for each in load_model(tmp_path / "run")(val)] == expected.tolist()
    if not cross_validated:
        accuracy = 100 * np.mean(expected == [path.parent.name for path in val])
        assert record(tmp_path / "run")["metrics"]["top1"] == pytest.approx(accuracy, abs=1e-3)
