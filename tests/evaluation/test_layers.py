"""Several layers from one pass, and the choice of the best, through the real benchmark and runs."""

from collections import Counter

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from sklearn.neighbors import KNeighborsClassifier

import ge2ae
from ge2ae.benchmark.job import JobRunner
from ge2ae.data.splitting import tuning_mask
from ge2ae.inference.export import export
from ge2ae.models.vit import ViT
from ge2ae.records.job import JobFolder, group_by_process
from ge2ae.records.outcomes import read_joined_outcomes
from ge2ae.runs import run
from ge2ae.tasks import find_task
from ge2ae.utils.errors import ConfigError
from tests.evaluation.support import SHORT, fitted, planned, write_tinted
from tests.helpers import processes
from tests.helpers.scenes import scene, write_scenes
from tests.helpers.support import record, save_image

pytestmark = pytest.mark.slow

NO_WORKERS = {f"{loader}.num_workers": 0 for loader in ("val_cfg.fit_dataloader", "val_dataloader")}
#: Its layers see the red, the green and the blue channel. Beside a constant, a cosine sees their brightness too.
CHANNELS = """
import torch
from torch import nn

class Channels(nn.Module):
    def forward(self, images):
        cells = nn.functional.avg_pool2d(images, 8)
        return [torch.cat([cells[:, [each]], torch.ones_like(cells[:, :1 + each])], 1) for each in range(3)]

class Faint(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2d(3, 4, 8, 8)

    def forward(self, images):
        maps = self.mix(images) @ torch.eye(images.shape[3] // 8)  # Unlike a first convolution, this is rounded.
        return [maps + 1000, maps]
"""


@pytest.fixture
def nets(tmp_path):
    (tmp_path / "nets.py").write_text(CHANNELS)
    return lambda name, layer: f"py:{tmp_path / 'nets.py'}:{name}?size=32&layer={layer}"


@pytest.fixture
def passes(monkeypatch):
    """How often each image has entered one of our ViTs, by the ViT and the pixels. A blank one only times it."""
    seen = Counter()
    embed = ViT._embed

    def counting(self, images):
        seen.update((self.cls_token.sum().item(), image.sum().item()) for image in images if image.any())
        return embed(self, images)

    monkeypatch.setattr(ViT, "_embed", counting)
    return seen


@pytest.fixture
def benchmark(monkeypatch, tmp_path):
    """`evaluate` with its jobs in this process, where their passes can be counted."""

    class InThisProcess:
        def __init__(self, jobs, out, *others):
            self.groups = [[JobFolder(out, job.name) for job in group] for group in group_by_process(jobs)]

        def run(self):
            for group in self.groups:
                runner = JobRunner(group[0].out)
                for folder in group:
                    runner.run(folder)
            return {folder.name: folder.state() for group in self.groups for folder in group}

    monkeypatch.setattr("ge2ae.benchmark.run.LocalRunner", InThisProcess)

    def evaluate(encoders, tasks, cfg_options=(), **arguments):
        options = NO_WORKERS | dict(cfg_options)
        return ge2ae.evaluate(
            encoders, tasks, out=tmp_path / "board", precision="fp32", jobs=2, cfg_options=options, **arguments
        )

    return evaluate


def probe(encoder, root, folder, config="classification/knn_quick.py", **options):
    run.train(planned(encoder, root, config, **{"precision": "fp32"} | NO_WORKERS | options), folder)
    return record(folder)


def assert_predict_alike(first, second, images):
    for pair in zip(ge2ae.load_model(first)(images), ge2ae.load_model(second)(images), strict=True):
        ours, theirs = ({label["class"]: label["score"] for label in each["labels"]} for each in pair)
        assert ours == pytest.approx(theirs, abs=1e-5)


def write_bright(root, channel, count, start=0):
    """The second class is brighter in one channel."""
    for number in range(start, start + count):
        save_image(root / "ab"[number % 2] / f"{number}.png", scene(number, channel, tint=50 * (number % 2)))


def test_layers_and_the_best_share_one_pass_with_the_plain_encoder(benchmark, passes, encoder_file, shapes, tmp_path):
    root = shapes["classes"]
    encoders = [encoder_file, f"{encoder_file}?layer=2,-2,best", f"random:{encoder_file}?layer=2"]
    board = benchmark(encoders, [f"knn:{root}"])
    assert Counter(passes.values()) == {1: 2 * 25}
    names = ["small", "small:layer2", "small:layer-2", "small:best-layer", "random:small:layer2"]
    assert {row["encoder"] for row in board.rows} == set(names)

    paths = sorted(root.glob("train/*/*"))
    for name, source in zip(names, [encoder_file] * 4 + [f"random:{encoder_file}"], strict=True):
        folder = board.run_folder(name, "knn")
        choice = record(folder)["layer_choice"]
        layer = choice["chosen"] if choice else int(name.partition("layer")[2] or -1)
        expected = torch.nn.functional.normalize(torch.from_numpy(ge2ae.embed(source, paths, layer=layer)))
        torch.testing.assert_close(fitted(folder)["fitted.head.bank"], expected)

    chosen = record(board.run_folder("small:best-layer", "knn"))["layer_choice"]["chosen"]
    for suffix in ("md", "html", "json"):
        assert f"layer {chosen} of 4 was chosen" in (tmp_path / f"board/leaderboard.{suffix}").read_text()


def test_the_tokens_of_one_layer_are_not_taken_for_those_of_another(benchmark, passes, encoder_file, shapes):
    tasks = [f"{kind}:{shapes['classes']}" for kind in ("knn", "attentive")]
    board = benchmark(f"{encoder_file}?layer=1,4", tasks, SHORT)
    assert Counter(passes.values()) == {2: 25}  # Only embeddings are small enough to keep for several layers.
    images = sorted(shapes["classes"].glob("train/*/*"))
    for layer in (1, 4):
        encoder = ge2ae.load_encoder(encoder_file, layer=layer).requires_grad_(False)
        tokens = encoder.forward_features(encoder.preprocess(images))
        found = fitted(board.run_folder(f"small:layer{layer}", "attentive"))["fitted.head.mean"]
        torch.testing.assert_close(found.flatten(), tokens.mean((0, 1)), atol=1e-4, rtol=1e-4)
        bank = fitted(board.run_folder(f"small:layer{layer}", "knn"))["fitted.head.bank"]
        torch.testing.assert_close(bank, torch.nn.functional.normalize(encoder.embedding(tokens)))


@pytest.mark.parametrize("kind", ["knn", "linear", "few-shot"])
def test_the_training_images_choose_and_the_stored_model_keeps_to_it(kind, nets, tmp_path):
    write_bright(tmp_path / "data/train", channel=1, count=80)
    write_bright(tmp_path / "data/val", channel=0, count=10, start=100)
    config = f"classification/{kind}_quick.py"
    best = probe(nets("Channels", "best"), tmp_path / "data", tmp_path / "best", config)
    second = probe(nets("Channels", 2), tmp_path / "data", tmp_path / "second", config)
    choice = best["layer_choice"]
    assert (choice["chosen"], len(choice["scores"]), choice["folds"]) == (2, 3, [])
    assert (best["metrics"], best["tuning"]) == (second["metrics"], second["tuning"])
    assert best["run_key"] != second["run_key"] and best["protocol_fingerprint"] == second["protocol_fingerprint"]
    images = sorted(tmp_path.glob("data/val/*/*"))
    assert_predict_alike(tmp_path / "best", tmp_path / "second", images)
    if kind == "few-shot":
        torch.testing.assert_close(ge2ae.embed(tmp_path / "best", images), ge2ae.embed(tmp_path / "second", images))


@pytest.mark.parametrize(
    ("kind", "header", "cell"),
    [
        ("regression", "target", lambda tint, _: tint[1]),
        ("multi-label", "labels", lambda tint, _: ("green" if tint[1] > 0 else "pale") + ";vivid" * int(tint[1] > 0.5)),
    ],
)
def test_any_head_on_embeddings_chooses_in_each_fold(kind, header, cell, nets, tmp_path):
    write_tinted(tmp_path / "data", header, cell, {"labels": 50})
    config = find_task(kind).preset("quick")
    best = probe(nets("Channels", "best"), tmp_path / "data", tmp_path / "best", config)
    second = probe(nets("Channels", 2), tmp_path / "data", tmp_path / "second", config)
    assert best["layer_choice"]["folds"] == [2] * 5
    assert max(best["layer_choice"]["scores"]) == max(second["tuning"]["scores"])
    assert best["metrics"] == second["metrics"]


def test_several_splits_are_scored_at_the_layer_that_their_one_fit_chose(benchmark, passes, encoder_file, tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        write_scenes(tmp_path / "data" / split, 10 if number else 20, start=20 * number)
    tasks = [f"knn:{tmp_path / 'data'}"]
    benchmark(f"{encoder_file}?layer=1,2,3,best", tasks, data_options={"eval_split": "val,test"})
    assert Counter(passes.values()) == {1: 40}
    records = {folder: record(folder) for folder in tmp_path.glob("board/runs/*")}
    folders = {(each["encoder"]["name"], each["dataset"]["eval_split"]): folder for folder, each in records.items()}
    first, second = (record(folders["small:best-layer", split]) for split in ("val", "test"))
    assert first["layer_choice"] == second["layer_choice"]
    same = folders[f"small:layer{first['layer_choice']['chosen']}", "test"]
    assert second["metrics"] == record(same)["metrics"]
    images = sorted(tmp_path.glob("data/test/*/*"))
    assert_predict_alike(folders["small:best-layer", "test"], same, images)


def test_each_fold_chooses_on_its_own_training_images(passes, encoder_file, tmp_path):
    root = write_scenes(tmp_path / "data", 40)
    choice = probe(f"{encoder_file}?layer=best", root, tmp_path / "run", **{"model.head.k": 1})["layer_choice"]
    assert Counter(passes.values()) == {1: 40}  # Though the run was given no feature cache.
    assert not list((tmp_path / "run").glob(".layers*"))

    paths = [sample["img_path"] for sample in planned(str(encoder_file), root).dataset.train.samples]
    layers = [ge2ae.embed(encoder_file, paths, layer=layer) for layer in (1, 2, 3, 4)]
    outcomes = read_joined_outcomes(tmp_path / "run/outcomes.npz")
    labels = np.array(["/b/" in path for path in paths], int)

    def nearest(vectors, rows):
        return KNeighborsClassifier(1, metric="cosine").fit(vectors[rows], labels[rows])

    def choose(rows):
        held = tuning_mask(outcomes.groups[rows], labels[rows].tolist())
        scores = [100 * nearest(each, rows[~held]).score(each[rows[held]], labels[rows[held]]) for each in layers]
        return scores, 4 - int(np.argmax(scores[::-1]))

    scores, chosen = choose(np.arange(40))
    assert (choice["scores"], choice["chosen"]) == (pytest.approx(scores, abs=1e-3), chosen)
    accuracies = []
    for fold, own in enumerate(choice["folds"]):
        rows, scored = np.flatnonzero(outcomes.folds != fold), outcomes.folds == fold
        assert own == choose(rows)[1]
        accuracies.append(100 * nearest(layers[own - 1], rows).score(layers[own - 1][scored], labels[scored]))
    assert len(choice["folds"]) == 5 and len(set(choice["folds"])) > 1
    assert record(tmp_path / "run")["metrics"]["top1"] == pytest.approx(np.mean(accuracies), abs=0.01)


def test_few_shot_chooses_on_the_drawn_images_alone(passes, encoder_file, tmp_path):
    write_scenes(tmp_path / "data/train", 30)
    write_scenes(tmp_path / "data/val", 4, start=30)
    for shots in (5, 1):
        passes.clear()
        options = {"config": "classification/few-shot_quick.py", "val_cfg.shots": shots}
        choice = probe(f"{encoder_file}?layer=best", tmp_path / "data", tmp_path / str(shots), **options)[
            "layer_choice"
        ]
        assert Counter(passes.values()) == {1: 2 * shots + 4}
    assert (choice["scores"], choice["chosen"]) == ([None] * 4, 4)
    assert "too few training images" in ge2ae.load_results(tmp_path / "1").rows[0]["notes"]


def test_two_ranks_choose_what_one_does(encoder_file, shapes, tmp_path):
    source = f"{encoder_file}?layer=best"
    one = probe(source, shapes["classes"], tmp_path / "one")
    flags = ["--encoder", source, "--data-root", shapes["classes"], "--work-dir", tmp_path / "two"]
    processes.run(2, "train", "classification/knn_quick.py", *flags, "--precision", "fp32")
    two = record(tmp_path / "two")
    assert (two["layer_choice"], two["metrics"]) == (one["layer_choice"], one["metrics"])


def test_the_most_blurred_layer_of_a_pass_decides_its_precision(nets, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("ge2ae.engine.launch.choose_precision", lambda *_: "bf16")
    for layer, expected in ((2, "bf16"), ("best", "fp32")):
        found = probe(nets("Faint", layer), shapes["classes"], tmp_path / str(layer), precision="auto")
        assert found["hardware"]["precision"] == expected


def test_a_probe_of_a_layer_exports_with_its_head(encoder_file, shapes, tmp_path):
    probe(f"{encoder_file}?layer=2", shapes["classes"], tmp_path / "run", "classification/linear_quick.py")
    export(str(tmp_path / "run"), "timm", tmp_path / "timm", keep_head=True)
    theirs = timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True).eval()
    images = torch.randn(2, 3, 32, 32)
    assert len(theirs.blocks) == 2
    torch.testing.assert_close(theirs(images), ge2ae.load_model(tmp_path / "run").module(images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("kind", "labels"), [("linear-seg", "masks"), ("frozen-det", "boxes")])
def test_a_dense_probe_reads_the_map_of_the_layer(kind, labels, encoder_file, shapes, tmp_path):
    export(f"{encoder_file}?layer=2", "ge2ae", cut := tmp_path / "cut.safetensors")
    for name, source in (("layer", f"{encoder_file}?layer=2"), ("cut", str(cut))):
        probe(source, shapes[labels], tmp_path / name, find_task(kind).preset("smoke"))
    ours, theirs = (load_file(tmp_path / name / "model.safetensors") for name in ("layer", "cut"))
    assert any("head." in name for name in theirs)
    torch.testing.assert_close({name: ours[name] for name in theirs}, theirs)


@pytest.mark.parametrize(
    ("config", "labels", "layer", "reason"),
    [
        ("classification/finetune_quick.py", "classes", 2, "trains its encoder"),
        ("segmentation/upernet_quick.py", "masks", 2, "trains its encoder"),
        ("pretrain/ge2ae_own-images.py", "none", 2, "trains its encoder"),
        ("classification/linear_vit-base_90e_in1k.py", "classes", "best", "can choose the best"),
        ("classification/attentive_quick.py", "classes", "best", "attentive recipe cannot choose"),
        ("segmentation/linear-seg_quick.py", "masks", "best", "can choose the best"),
    ],
)
def test_a_recipe_that_would_not_heed_the_layer_is_refused_at_planning(
    config, labels, layer, reason, encoder_file, shapes
):
    with pytest.raises(ConfigError, match=reason):
        planned(f"{encoder_file}?layer={layer}", shapes[labels], config)
