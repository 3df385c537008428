"""The image cache: its files and its bound, and that no pipeline's result depends on it."""

import os
import random
import tarfile
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.dataset import default_collate
from mmengine.registry import DATASETS, DefaultScope
from PIL import Image
from torch.utils.data import DataLoader

from ge2ae import UserError
from ge2ae.config.loading import load_config
from ge2ae.data import image_cache, synthetic
from ge2ae.data.image_cache import ImageCache, Reduced, caching_images
from ge2ae.data.image_source import ImageFile, ShardImage
from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.evaluation import features
from ge2ae.runs.planning import plan_run
from ge2ae.tasks import find_task
from tests.helpers.images import photograph, write_photographs
from tests.helpers.support import noise

VIEW = "0" * 16
QUICK = [{"type": "Ge2AELoadImage"}, {"type": "Ge2AEResize", "mode": "squash", "scale": 32}]


def image(seed):
    return Reduced(noise(seed, 18), (1800, 1801))


def files(folder):
    return sorted(folder.glob("*/*-*"))


def test_an_image_is_found_by_its_content_and_view(tmp_path):
    cache = ImageCache(tmp_path, 10**9)
    cache.write(2**64 - 1, VIEW, image(0))
    found = cache.read(2**64 - 1, VIEW)
    assert np.array_equal(found.pixels, image(0).pixels)
    assert found.full_shape == (1800, 1801)
    assert cache.read(2**64 - 2, VIEW) is cache.read(2**64 - 1, "1" * 16) is None


def test_any_damage_is_a_miss_and_is_mended_by_the_next_write(tmp_path):
    cache = ImageCache(tmp_path, 10**9)
    for digest in (1, 2):
        cache.write(digest, VIEW, image(digest))
    path, other = files(tmp_path)
    whole = path.read_bytes()
    places = [*range(24), *random.Random(0).sample(range(len(whole)), 20)]
    flipped = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places]
    for damaged in (*flipped, *(whole[:place] for place in places), bytes(len(whole)), other.read_bytes()):
        path.write_bytes(damaged)
        assert cache.read(1, VIEW) is None
    cache.write(1, VIEW, image(1))
    assert path.read_bytes() == whole


def test_a_full_cache_keeps_what_it_has_until_that_is_stale(tmp_path):
    cache = ImageCache(tmp_path, limit=200_000)
    for digest in range(400):
        cache.write(digest, VIEW, image(digest))
    assert 0.9 * cache.limit < sum(path.stat().st_size for path in files(tmp_path)) <= cache.limit
    kept = [digest for digest in range(400) if cache.read(digest, VIEW)]
    assert kept == list(range(len(kept)))

    (mine := tmp_path / "00/notes.txt").write_text("mine")
    for path in (*files(tmp_path), mine):
        os.utime(path, (0, 0))
    assert cache.read(0, VIEW)  # It is in use again.
    for digest in range(400, 800):
        cache.write(digest, VIEW, image(digest))
    assert [digest for digest in kept if cache.read(digest, VIEW)] == [0]
    assert len(files(tmp_path)) == len(kept)
    assert mine.read_text() == "mine"


def test_half_of_the_free_space_stays_free(tmp_path, monkeypatch):
    def disk_usage(_):
        return SimpleNamespace(free=400_000 - sum(path.stat().st_size for path in files(tmp_path)))

    monkeypatch.setattr(image_cache.shutil, "disk_usage", disk_usage)
    cache = ImageCache(tmp_path, 10**9)
    for digest in range(400):
        cache.write(digest, VIEW, image(digest))
    assert 190_000 < disk_usage(None).free < 280_000


def test_a_cache_that_cannot_be_written_only_misses(tmp_path):
    (tmp_path / "file").touch()
    cache = ImageCache(tmp_path / "file", 10**9)
    cache.write(1, VIEW, image(1))
    assert cache.read(1, VIEW) is None


@pytest.mark.parametrize("text", ["ten", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_refused(text, tmp_path, monkeypatch):
    monkeypatch.setenv("GE2AE_IMAGE_CACHE_GB", text)
    with pytest.raises(UserError, match="Give a number of gigabytes, or 0"), caching_images(tmp_path):
        pass


def test_a_limit_of_zero_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GE2AE_IMAGE_CACHE_GB", "0")
    write_photographs(tmp_path, {"data": 1})
    with caching_images(tmp_path / "board"):
        assert Ge2AEDataset("none", str(tmp_path / "data"), "train", QUICK)[0]["img"].shape == (32, 32, 3)
    assert not (tmp_path / "board").exists()


def test_a_file_that_changes_after_it_was_hashed_is_not_kept_as_the_old_one(tmp_path):
    (path,) = write_photographs(tmp_path, {"data": 1}).glob("data/*/*.jpg")
    original = path.read_bytes()
    expected = Ge2AEDataset("none", str(path.parent), "train", QUICK)[0]["img"]
    with caching_images(tmp_path):
        dataset = Ge2AEDataset("none", str(path.parent), "train", QUICK)
    photograph(9).save(path)
    assert not np.array_equal(dataset[0]["img"], expected)
    path.write_bytes(original)
    assert np.array_equal(dataset[0]["img"], expected)


def test_each_decoding_has_its_own_copy(tmp_path):
    cut_out = photograph(0).convert("RGBA")
    cut_out.paste((0, 0, 0, 0), (0, 0, 700, 1050))
    (tmp_path / "data").mkdir()
    cut_out.save(tmp_path / "data/a.png", compress_level=1)
    with caching_images(tmp_path):
        for grey in (0, 255):
            loaded = Ge2AEDataset("none", str(tmp_path / "data"), "train", QUICK, {"background": grey})[0]
            assert (loaded["img"][0, 0] == grey).all()


def test_a_shard_finds_the_copies_of_its_files(tmp_path, monkeypatch):
    paths = sorted(write_photographs(tmp_path, {"data": 2}).glob("data/*/*.jpg"))
    (tmp_path / "shards").mkdir()
    with tarfile.open(tmp_path / "shards/train-0.tar", "w") as shard:
        for path in paths:
            shard.add(path, path.name)
    with caching_images(tmp_path):
        loose, packed = (Ge2AEDataset("none", str(tmp_path / name), "train", QUICK) for name in ("data", "shards"))
    expected = [loose[index]["img"] for index in range(2)]
    monkeypatch.setattr(ShardImage, "read", None)
    assert np.array_equal([packed[index]["img"] for index in range(2)], expected)


@pytest.fixture(scope="module")
def large_shapes(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic, "IMAGE_SIZE", 1030)
        folders = synthetic.generate(tmp_path_factory.mktemp("large"), {"train": 4, "val": 4})
    with Image.open(next(folders["classes"].rglob("val/*/*"))) as example:
        assert example.size == (1030, 1030)
    return {**folders, "boxes": folders["instances"]}


def plain(value):
    """Turn a loaded sample into lists and numbers, which compare exactly."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if hasattr(value, "to_dict"):
        return plain(value.to_dict())
    value = getattr(value, "tensor", value)
    return value.tolist() if isinstance(value, torch.Tensor | np.ndarray) else value


@pytest.mark.parametrize(
    ("kind", "preset"),
    [
        *(("knn", "quick"), ("knn", "paper"), ("few-shot", "quick"), ("finetune", "quick")),
        *(("linear-seg", "quick"), ("frozen-det", "quick"), ("upernet", "quick"), ("mask-rcnn", "quick")),
    ],
)
def test_a_recipe_gets_the_same_samples_from_the_cache_and_reads_no_file_again(
    kind, preset, large_shapes, encoder_file, tmp_path, monkeypatch
):
    task = find_task(kind)
    inputs = {"encoder": str(encoder_file), "data_root": str(large_shapes[task.labels]), "image_size": 64}
    config = plan_run(load_config(task.preset(preset), inputs)).config
    loaders = filter(None, [config.val_dataloader, config.val_cfg.get("fit_dataloader")])
    for settings in [loader.dataset for loader in loaders]:
        with DefaultScope.overwrite_default_scope(config.default_scope):
            uncached = DATASETS.build(settings)
            with caching_images(tmp_path):
                cached = DATASETS.build(settings)
        expected = list(map(plain, uncached))
        assert list(map(plain, cached)) == expected
        with monkeypatch.context() as patch:
            patch.setattr(ImageFile, "read", None)
            assert list(map(plain, cached)) == expected


@pytest.mark.parametrize("workers", [0, 1])
def test_large_files_are_loaded_on_threads_in_their_order(workers, tmp_path, monkeypatch):
    write_photographs(tmp_path, {"train": 4, "val": 2})
    monkeypatch.setattr(features, "cores_of_rank", lambda: 4)
    dataset = Ge2AEDataset("classes", str(tmp_path), "train", [*QUICK, {"type": "mmpretrain.PackInputs"}])
    loader = DataLoader(dataset, num_workers=workers, collate_fn=partial(default_collate))
    threaded = features.load_batches(loader, [[3, 0, 2], [1]])
    assert threaded.dataset.threads == 4
    expected = torch.stack([dataset[index]["inputs"] for index in (3, 0, 2, 1)])
    assert torch.equal(torch.cat([batch["inputs"] for batch in threaded]), expected)


@pytest.mark.parametrize("labels", ["classes", "multi-label"])
@pytest.mark.parametrize("options", [{}, {"hold_out": True}, {"folds": 3}])
def test_each_sample_is_known_by_its_own_bytes_however_the_data_is_split(labels, options, tmp_path):
    root = synthetic.generate(tmp_path, {"train": 24} | ({} if options else {"val": 8}))[labels]
    for split in ("train", "eval"):
        with caching_images(tmp_path):
            dataset = Ge2AEDataset(labels, str(root), split, [], options, limit=7)
        assert dataset.is_scored == (split == "eval" or "folds" in options)
        samples = [*map(dataset.get_data_info, range(len(dataset))), dataset.get_subset([2]).get_data_info(0)]
        assert [each["digest"] for each in samples] == [ImageFile(each["img_path"]).digest for each in samples]


class WithoutTheFirst(Ge2AEDataset):
    """Chooses its samples by mmengine's hook, as a user's dataset may."""

    def filter_data(self):
        return self.data_list[1:]


def test_a_users_dataset_that_filters_its_samples_gets_their_own_pixels(tmp_path):
    root = write_photographs(tmp_path, {"data": 3}) / "data"
    with caching_images(tmp_path):
        whole, filtered = (kind("none", str(root), "train", QUICK) for kind in (Ge2AEDataset, WithoutTheFirst))
    expected = [whole[index]["img"] for index in range(3)]
    assert np.array_equal([filtered[index]["img"] for index in range(2)], expected[1:])
