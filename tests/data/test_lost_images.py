"""No class, and no large part of a class or a split, is left out because its files are not understood."""

import tarfile

import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AELoadImage
from ge2ae.utils.errors import DataError
from tests.helpers import layouts
from tests.helpers.advice import Advice
from tests.helpers.images import blocks, save_phone_photo
from tests.helpers.support import ge2ae, noise, save_image

CLASSES = ("fern", "moss", "reed")
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 1234\n"


def herbarium(root, splits=("train", "val"), count=8):
    for part, split in enumerate(splits):
        for label, name in enumerate(CLASSES):
            for index in range(count):
                save_image(root / split / name / f"{index}.png", noise(1000 * part + 100 * label + index))
    return root


def disguise(root, pattern, suffix):
    """Give files a format that is not read. Return a call that converts them back."""
    originals = {path: path.read_bytes() for path in sorted(root.glob(pattern))}
    assert originals
    for path in originals:
        path.rename(path.with_suffix(suffix)).write_bytes(b"another format")
    return lambda: [path.write_bytes(content) for path, content in originals.items()]


def checked(root, labels="classes", **options):
    dataset = read_dataset(labels, root, options)
    audit(dataset).check()
    return dataset


def test_check_counts_a_class_that_is_all_heic(tmp_path, capsys):
    for label, name in enumerate(CLASSES):
        for index in range(10):
            suffix = "HEIC" if index % 2 or name == "reed" else "JPG"
            save_phone_photo(tmp_path / "data" / name / f"IMG_{index:04}.{suffix}", blocks(10 * label + index))
    assert ge2ae("check", tmp_path / "data", "--task", "knn", "--out", tmp_path / "sheet.png") == 0
    assert "fern: 10; moss: 10; reed: 10" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("splits", "pattern", "suffix", "named"),
    [
        *(([""], "reed/*", suffix, "reed lies among") for suffix in (".CR2", ".dcm", ".jxl", ".pdf", ".MOV", "")),
        (["train", "val"], "*/reed/*", ".nef", "/reed lies among"),
        (["train", "val"], "val/reed/*", ".nef", "val/reed lies among"),
        (["train", "val"], "train/moss/[0-3].*", ".dng", "4 of the 8 files in train/moss"),
        (["train", "val"], "val/*/0.*", ".dng", "3 of the 24 files in val"),
    ],
)
def test_files_that_are_not_understood_are_refused_until_they_are_converted(splits, pattern, suffix, named, tmp_path):
    whole = checked(herbarium(tmp_path, splits))
    fingerprint = whole.fingerprint
    convert = disguise(tmp_path, pattern, suffix)
    with pytest.raises(DataError, match=f"{named}.*Convert them to PNG"):
        checked(tmp_path)
    convert()
    assert checked(tmp_path).fingerprint == fingerprint


@pytest.mark.parametrize("pattern", ["val/*/*", "train/*/*", "*/*/*", "*/[mr]*/*", "train/reed/*"])
def test_a_split_or_all_but_one_class_in_another_format_is_refused(pattern, tmp_path):
    disguise(herbarium(tmp_path), pattern, ".dcm")
    with pytest.raises(DataError, match=r"\.dcm|reed"):
        checked(tmp_path)


def test_files_that_are_no_part_of_the_dataset_can_be_ignored(tmp_path):
    fingerprint = checked(herbarium(tmp_path, [""])).fingerprint
    layouts.write(tmp_path / "arrays/all.npy", "numbers")
    options = Advice("If they are no part of the dataset").refusing(checked, tmp_path)
    assert checked(tmp_path, **options).fingerprint == fingerprint


def test_what_usually_lies_beside_images_stops_nothing(tmp_path):
    fingerprint = checked(herbarium(tmp_path, [""])).fingerprint
    companions = [f"fern/{index}{ending}" for index in range(8) for ending in (".MOV", ".CR2", "_seg.npy", ".png.bak")]
    others = ["moss/clip.mp4", "moss/Thumbs.db", "docs/paper.pdf", "scripts/split.py", "raw/reed/a.NEF", "data.zip"]
    others += ["models/best.h5", "logs/events.out.tfevents.17.gpu0", "tools/Makefile", "moss/Icon\r"]
    for name in (*companions, *others):
        layouts.write(tmp_path / name, "no image")
    assert checked(tmp_path).fingerprint == fingerprint


@pytest.mark.parametrize("name", ["photo{}", "2019.03.0{}", "{}.jpg?w=800", "{}.PNG"])
def test_an_image_needs_no_suffix(name, tmp_path):
    for path in sorted(herbarium(tmp_path, [""]).glob("reed/*")):
        path.rename(path.with_name(name.format(path.stem)))
    dataset = checked(tmp_path)
    assert (dataset.classes, len(dataset.samples)) == (CLASSES, 24)


@pytest.mark.parametrize(("splits", "folder"), [([""], "reed"), (["train", "val"], "val")])
def test_a_broken_link_to_a_class_or_a_split_is_refused_until_it_is_restored(splits, folder, tmp_path):
    fingerprint = checked(root := herbarium(tmp_path / "data", splits)).fingerprint
    (root / folder).rename(tmp_path / "unmounted")
    (root / folder).symlink_to(tmp_path / "disk")
    with pytest.raises(DataError, match="disk, which is not there"):
        checked(root)
    (tmp_path / "unmounted").rename(tmp_path / "disk")
    assert checked(root).fingerprint == fingerprint


@pytest.mark.parametrize(
    ("labels", "write"),
    [("boxes", layouts.yolo), ("boxes", layouts.voc), ("boxes", layouts.coco), ("masks", layouts.mask_folders)],
)
def test_an_annotated_image_in_another_format_is_refused(labels, write, tmp_path):
    write(tmp_path)
    first = checked(tmp_path, labels).eval.samples[0]["img_path"]
    disguise(tmp_path, first.removeprefix(f"{tmp_path}/"), ".dcm")
    with pytest.raises(DataError):
        checked(tmp_path, labels)


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [("train/*/*", "Over 5 training"), ("train/reed/[0-2].*", "3 of the 8 .* 'reed'"), ("val/*/*", "24 scored")],
)
def test_git_lfs_pointers_are_refused_before_a_run_starts(pattern, problem, tmp_path):
    for path in herbarium(tmp_path).glob(pattern):
        path.write_text(LFS_POINTER)
    with pytest.raises(DataError, match=f"{problem}.*git lfs pull"):
        checked(tmp_path)


def test_a_dry_run_finds_a_scored_image_that_cannot_be_opened(tmp_path, capsys):
    (herbarium(tmp_path / "data") / "val/moss/3.png").write_text(LFS_POINTER)
    arguments = ["--encoder", "random:micro", "--task", f"knn:{tmp_path / 'data'}", "--out", tmp_path / "out"]
    assert ge2ae("benchmark", *arguments, "--dry-run") == 2
    assert "val/moss/3.png cannot be read" in capsys.readouterr().err


def test_a_shard_of_images_in_another_format_is_refused_until_they_are_converted(tmp_path):
    files = herbarium(tmp_path / "files", [""])
    (root := tmp_path / "shards").mkdir()

    def pack(label, suffix):
        (files / "label").write_text(str(label))
        with tarfile.open(root / f"shard-{label}.tar", "w") as tar:
            for path in sorted(files.glob(f"{CLASSES[label]}/*")):
                tar.add(path, f"{label}-{path.stem}{suffix}")
                tar.add(files / "label", f"{label}-{path.stem}.cls")

    for label, suffix in enumerate((".png", ".png", ".jxl")):
        pack(label, suffix)
    with pytest.raises(DataError, match=r"2-0\.jxl has a label.*Convert"):
        checked(root)
    pack(2, ".png")
    assert len(checked(root).samples) == 24


def cut_short(root, pattern):
    for path in root.glob(pattern):
        path.write_bytes(path.read_bytes()[:200])


def test_an_image_of_the_same_class_stands_in_for_a_damaged_one(tmp_path):
    cut_short(herbarium(tmp_path), "train/*/7.png")
    dataset = Ge2AEDataset("classes", str(tmp_path), "train", [Ge2AELoadImage()])
    assert [dataset[index]["gt_label"] for index in range(24)] == [0] * 8 + [1] * 8 + [2] * 8


def test_a_run_and_check_both_refuse_to_skip_a_small_class(tmp_path, capsys):
    root = herbarium(tmp_path / "data", count=3)
    cut_short(root, "train/reed/*")
    dataset = Ge2AEDataset("classes", str(root), "train", [Ge2AELoadImage()])
    with pytest.raises(DataError, match="of the 3 training images of the class 'reed' are unreadable"):
        dataset[6]
    assert ge2ae("check", root, "--task", "knn", "--out", tmp_path / "sheet.png") == 2
    assert "would stop on the unreadable images" in capsys.readouterr().err
