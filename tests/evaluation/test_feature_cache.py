"""The feature cache: its parts, and which images the runs that share it pass through the encoder."""

import os
import shutil
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from mmcv.transforms import BaseTransform
from mmengine.dataset import default_collate
from mmpretrain.registry import DATASETS, TRANSFORMS
from torch.utils.data import DataLoader

from ge2ae import embed
from ge2ae.config.loading import load_config
from ge2ae.data.dataset import Dataset, Split
from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AELoadImage
from ge2ae.engine.inputs import OpenInputs
from ge2ae.evaluation import feature_cache
from ge2ae.evaluation.feature_cache import Entry
from ge2ae.evaluation.features import FrozenEncoder
from ge2ae.evaluation.image_keys import ImageKeys
from ge2ae.runs import run
from ge2ae.runs.planning import plan_run
from tests.evaluation.support import cached_images, fitted
from tests.helpers import processes
from tests.helpers.support import noise, probed, save_image

LOADERS = ("val_cfg.fit_dataloader", "val_dataloader")


def ids(*numbers):
    return np.array(numbers, np.uint64)


def add(entry, *numbers):
    entry.add(ids(*numbers), torch.tensor([[number % 100] * 3 for number in numbers]).float(), seconds=len(numbers))


def test_an_entry_gives_any_of_its_images_in_any_order(tmp_path):
    entry = Entry(tmp_path / "entry")
    add(entry, 1, 2**64 - 1, 5)
    add(entry, 3, 5, 3)
    found = entry.find(ids(3, 7, 2**64 - 1, 3, 5))
    assert found.is_there.tolist() == [True, False, True, True, True]
    assert found.vectors[:, 0].tolist() == [3, 0, 15, 3, 5]
    assert found.seconds == 3


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "misplaced"])
def test_a_damaged_part_is_a_miss_once_and_costs_no_other(damage, tmp_path, capsys):
    entry, other = Entry(tmp_path / "entry"), Entry(tmp_path / "other")
    add(entry, 1, 2)
    add(entry, 3)
    add(other, 1, 2)
    part = min(entry.folder.iterdir())
    content = part.read_bytes()
    misplaced = min(other.folder.iterdir()).read_bytes()
    part.write_bytes({"cut": content[:-5], "flipped": content[:-1] + b"\1", "misplaced": misplaced}.get(damage, b""))
    for _ in range(2):
        assert entry.find(ids(1, 2, 3)).is_there.tolist() == [False, False, True]
    assert capsys.readouterr().err.count("are damaged") == 1


def test_the_vectors_of_other_images_are_neither_read_nor_rewritten(tmp_path, capsys):
    entry = Entry(tmp_path / "entry")
    add(entry, 1, 2)
    (part,) = entry.folder.iterdir()
    part.write_bytes(damaged := part.read_bytes()[:-1] + b"\1")
    add(entry, 3)
    assert entry.find(ids(3, 4)).is_there.tolist() == [True, False]
    assert part.read_bytes() == damaged
    assert not capsys.readouterr().err


@pytest.fixture
def root(tmp_path):
    """16 training and 6 scored images, with 4 more as another split."""
    number = iter(range(100))
    for split, count in {"train": 8, "val": 3, "test": 2}.items():
        for name in ("a", "b"):
            for index in range(count):
                save_image(tmp_path / f"data/{split}/{name}/{index}.png", noise(next(number), 32))
    return tmp_path / "data"


@pytest.fixture
def knn(root, encoder_file, tmp_path, monkeypatch):
    """Return a function that runs kNN on the cache, and gives the number of images encoded and the fitted tensors."""
    encoded = []
    encode = FrozenEncoder.encode
    runs = iter(range(100))

    def counting(self, batch):
        encoded.append(len(batch["inputs"]))
        return encode(self, batch)

    def fit(options=(), folder=root, features=tmp_path / "features", **data_options):
        inputs = {"encoder": str(encoder_file), "data_root": str(folder), "data_options": data_options}
        workers = {f"{loader}.num_workers": 0 for loader in LOADERS}
        recipe = load_config("classification/knn_quick.py", {"precision": "fp32", **inputs, **workers, **dict(options)})
        encoded.clear()
        run.train(plan_run(recipe), path := tmp_path / f"run{next(runs)}", features=features)
        return sum(encoded), {name: fitted(path)[f"fitted.head.{name}"] for name in ("bank", "labels")}

    monkeypatch.setattr(FrozenEncoder, "encode", counting)
    return fit


def with_step(step):
    pipeline = [{"type": "Ge2AELoadImage"}, step, {"type": "PackInputs"}]
    return {f"{loader}.dataset.pipeline": pipeline for loader in LOADERS}


@pytest.mark.slow
def test_only_new_content_is_encoded(knn, root, encoder_file, tmp_path):
    assert knn()[0] == 22
    assert knn(eval_split="test")[0] == 4
    assert knn(folder=root / "train")[0] == 0  # Cross-validation.
    moved = shutil.copytree(root, tmp_path / "moved")
    (moved / "train/a/0.png").rename(moved / "train/b/corrected.png")
    save_image(moved / "train/a/1.png", noise(200, 32))
    for name in ("new", "its copy"):
        save_image(moved / f"train/a/{name}.png", noise(201, 32))
    count, head = knn(folder=moved)
    assert count == 2
    paths = sorted(moved.glob("train/*/*"))
    exact = torch.from_numpy(embed(encoder_file, paths))
    torch.testing.assert_close(head["bank"], exact / exact.norm(dim=1)[:, None])
    assert head["labels"].tolist() == [path.parent.name == "b" for path in paths]
    assert not list(tmp_path.glob("features/*/*.lock"))  # Each new set of images would add one.


@pytest.mark.slow
def test_a_run_embeds_the_images_of_a_damaged_part_again_and_fits_as_before(knn, tmp_path):
    _, head = knn()
    part = min(tmp_path.glob("features/*/*.safetensors"))
    part.write_bytes(part.read_bytes()[:-100])
    count, again = knn()
    assert (count, knn()[0]) == (16, 0)
    torch.testing.assert_close(again, head, rtol=0, atol=0)


@pytest.mark.slow
def test_other_pixels_and_another_precision_are_no_hit(knn, root, tmp_path):
    save_image(root / "train/a/0.png", np.dstack([noise(0, 32), noise(1, 32)[..., 0] // 128 * 255]))
    _, rounded = knn({"precision": "bf16"})
    count, exact = knn()
    assert count == 22
    assert 1e-4 < (rounded["bank"] - exact["bank"]).abs().max() < 0.05
    assert knn(background=0)[0] == knn(resize="pad")[0] == 22


def test_what_the_runner_adds_to_the_model_is_part_of_the_key(root, encoder_file):
    def key(**beside_model):
        recipe = load_config("classification/knn_quick.py", {"encoder": str(encoder_file), "data_root": str(root)})
        del recipe.model["data_preprocessor"]
        recipe.merge_from_dict(beside_model)
        return plan_run(recipe).feature_key

    keys = [key(data_preprocessor={"mean": [mean] * 3, "std": [60] * 3}) for mean in (0, 100)]
    assert len({*keys, key(), key(load_from="torchvision://resnet18")}) == 4


@pytest.mark.slow
def test_a_transform_that_reads_a_label_shares_with_no_other_data_and_may_change_it(knn, root, monkeypatch):
    class Swap(BaseTransform):
        def transform(self, results):
            return results | {"img": results["img"] // (1 + results["gt_label"]), "gt_label": 1 - results["gt_label"]}

    monkeypatch.setitem(TRANSFORMS.module_dict, "Swap", Swap)
    monkeypatch.setattr(Swap, "__module__", "ge2ae")
    swap = with_step({"type": "Swap"})
    assert knn(swap)[1]["labels"].tolist() == [1] * 8 + [0] * 8
    assert knn(swap)[0] == 0
    (root / "train/a/7.png").rename(root / "train/b/-.png")  # It keeps its row.
    torch.testing.assert_close(knn(swap)[1], knn(swap, features=None)[1])


@pytest.mark.slow
def test_random_crops_are_not_shared_between_seeds_and_a_foreign_dataset_is_not_cached(knn, tmp_path, monkeypatch):
    crop = with_step({"type": "RandomResizedCrop", "scale": 32})
    assert [knn(crop | {"randomness.seed": seed})[0] for seed in (0, 1)] == [22, 22]
    foreign = type("Foreign", (Ge2AEDataset,), {"__module__": "ge2ae"})
    monkeypatch.setitem(DATASETS.module_dict, "Foreign", foreign)
    knn({f"{loader}.dataset.type": "Foreign" for loader in LOADERS}, features=tmp_path / "foreign")
    assert cached_images(tmp_path / "foreign") == []


@pytest.mark.slow
def test_a_stand_in_and_an_image_that_changes_meanwhile_are_not_cached(knn, root, tmp_path, monkeypatch):
    for name in ("a", "b"):
        (root / f"train/{name}/0.png").write_bytes((root / "val/a/0.png").read_bytes()[:200])
    monkeypatch.setattr("ge2ae.data.skipping.max_skipped_images", lambda count: 2)
    monkeypatch.setattr("ge2ae.data.audit.Audit.check", lambda *args, **kwargs: None)  # One file has two labels.
    start = FrozenEncoder.encode_rows

    def editing(*args):
        save_image(root / "train/a/5.png", noise(200, 32))
        return start(*args)

    monkeypatch.setattr(FrozenEncoder, "encode_rows", editing)
    bank = knn()[1]["bank"]
    torch.testing.assert_close(bank[[0, 8]], bank[[1, 9]])
    assert cached_images(tmp_path / "features") == [22 - 3]


@pytest.mark.slow
def test_a_killed_run_keeps_what_it_has_embedded(knn, monkeypatch):
    counting = FrozenEncoder.encode
    batches = iter(range(3))

    def dying(self, batch):
        if next(batches) == 2:
            patch.setattr(Entry, "add", lambda *args: None)  # A killed process writes nothing more.
            raise KeyboardInterrupt
        return counting(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(feature_cache, "SECONDS_BETWEEN_PARTS", 0)
        patch.setattr(FrozenEncoder, "encode", dying)
        knn({"val_cfg.fit_dataloader.batch_size": 5})
    assert knn()[0] == 22 - 10


@pytest.mark.slow
def test_the_trial_of_the_precision_runs_once_for_all_splits_and_for_grown_data(knn, root, monkeypatch):
    monkeypatch.setattr("ge2ae.engine.launch.choose_precision", lambda asked: asked.replace("auto", "bf16"))
    auto = {"precision": "auto"}
    assert knn(auto)[0] == 22 + 2 * 8
    save_image(root / "train/a/new.png", noise(200, 32))
    monkeypatch.setattr("ge2ae.evaluation.precision.MAX_ROUNDING", 0)  # A new trial chooses fp32.
    assert knn(auto, eval_split="test")[0] == 1 + 4
    for number, path in enumerate(root.glob("*/*/*")):
        save_image(path, noise(300 + number, 32))
    assert knn(auto)[0] == 23 + 2 * 8
    assert knn()[0] == knn(auto)[0] == 0


def cached_knn(arguments):
    """Run kNN in a process of its own. With two ranks, the second one's cache may lie elsewhere, as on another node."""
    encoder, root, work_dir, *caches = (Path(each) for each in arguments if each.startswith("/"))
    inputs = {"encoder": str(encoder), "data_root": str(root), "precision": "fp32"}
    features = caches[int(os.environ["RANK"]) % len(caches)]
    launcher = "pytorch" if "--launcher" in arguments else "none"
    run.train(
        plan_run(load_config("classification/knn_quick.py", inputs)), work_dir, False, launcher, features=features
    )


@pytest.mark.slow
@pytest.mark.parametrize("caches", [["features"], ["features", "elsewhere"]])
def test_two_ranks_add_what_the_cache_lacks(caches, knn, root, encoder_file, tmp_path):
    knn({"val_cfg.fit_dataloader.dataset.limit": 5})
    shutil.copy(root / "train/a/1.png", root / "train/a/copy.png")
    folders = [tmp_path / name for name in ("two", *caches)]
    with processes.Ranks(2, encoder_file, root, *folders, main=cached_knn) as ranks:
        assert ranks.statuses() == [0, 0]
    torch.testing.assert_close(fitted(tmp_path / "two")["fitted.head.bank"], knn(features=None)[1]["bank"])
    assert len(caches) > 1 or knn()[0] == 0


@pytest.mark.slow
def test_two_processes_at_once_embed_each_image_once(root, encoder_file, tmp_path):
    def start(name):
        return processes.Ranks(1, encoder_file, root, tmp_path / name, tmp_path / "features", main=cached_knn)

    with start("first") as first, start("second") as second:
        assert first.statuses() == second.statuses() == [0]
    assert cached_images(tmp_path / "features") == [22]
    torch.testing.assert_close(fitted(tmp_path / "first"), fitted(tmp_path / "second"), rtol=0, atol=0)


def test_an_image_in_a_shard_is_the_same_as_in_a_file(root, tmp_path):
    def keys(folder):
        source = Ge2AEDataset("classes", str(folder), "train", [{"type": Ge2AELoadImage}])
        return ImageKeys.of(DataLoader(source, collate_fn=partial(default_collate)), OpenInputs(), seed=0)

    for split in ("train", "val"):
        (tmp_path / "shards").mkdir(exist_ok=True)
        with tarfile.open(tmp_path / f"shards/{split}-000.tar", "w") as shard:
            for number, path in enumerate(sorted(root.glob(f"{split}/*/*"))):
                (tmp_path / "label").write_text(str(int(path.parent.name == "b")))
                shard.add(path, f"{number}.png")
                shard.add(tmp_path / "label", f"{number}.cls")
    files, shards = keys(root), keys(tmp_path / "shards")
    assert (files.view, files.ids.tolist()) == (shards.view, shards.ids.tolist())
    assert shards.were_loaded(range(16)).all()


@pytest.mark.parametrize("library", ["PIL", "cv2"])
def test_another_release_of_what_decodes_or_resizes_is_no_hit(library, root, monkeypatch):
    source = Ge2AEDataset("classes", str(root), "train", [{"type": Ge2AELoadImage}])
    loader = DataLoader(source, collate_fn=partial(default_collate))
    view = ImageKeys.of(loader, OpenInputs(), seed=0).view
    monkeypatch.setattr(f"{library}.__version__", "99.0")
    assert ImageKeys.of(loader, OpenInputs(), seed=0).view != view


def test_images_in_memory_are_known_by_their_pixels_and_shape_and_not_by_their_file(root):
    pixels = noise(0, 8)
    arrays = [pixels, noise(1, 8), pixels.copy(), pixels.reshape(4, 16, 3)]
    samples = [{"img_path": str(root / "val/a/0.png"), "rgb": array, "gt_label": 0} for array in arrays]
    dataset = Dataset(root, ("a",), Split("train", samples))
    source = Ge2AEDataset("classes", str(root), "train", [], read=lambda *request: dataset)
    loader = DataLoader(source, collate_fn=partial(default_collate))
    found = ImageKeys.of(loader, OpenInputs(labels="classes", dataset=dataset), seed=0).ids
    assert found[0] == found[2]
    assert len(set(found)) == 3


@pytest.mark.slow
def test_a_number_goes_with_its_stand_in_and_shares_the_pass_of_a_classifier(knn, root, encoder_file, tmp_path):
    paths = sorted(path for path in root.glob("*/*/*") if "test" not in path.parts[-3:])
    paths[0].write_bytes(paths[0].read_bytes()[:200])
    knn()
    before = cached_images(tmp_path / "features")
    table = tmp_path / "table"
    (table / "images").mkdir(parents=True)
    for number, path in enumerate(paths):
        shutil.copy(path, table / f"images/{number:02}.png")
    scores = []
    for first in (1.5, 1000.5):  # The unreadable image's number has no part in the fit.
        rows = [f"{n:02}.png,{n + 0.5 if n else first},{path.parts[-3]}" for n, path in enumerate(paths)]
        (table / "labels.csv").write_text("\n".join(["image,target,split", *rows]))
        scores.append(probed("regression", encoder_file, table, tmp_path)["r2"]["mean"])
    assert scores[0] == scores[1]
    assert cached_images(tmp_path / "features") == before == [21]
