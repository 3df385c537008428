import io
import json
import shutil
import subprocess
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.images import sample_rgb
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.grouping import groups
from tests.helpers.layouts import class_folders
from tests.helpers.scenes import frames, scene
from tests.helpers.sharding import as_parquet, as_tars, encode_png, hub_parquet, labels, parquet, png, tar, write_tar
from tests.helpers.support import ge2ae, noise, record


def test_shards_give_their_columns(tmp_path):
    images, labels = [encode_png(scene(n)) for n in range(60)], [n % 2 for n in range(60)]
    (tmp_path / "parquet").mkdir()
    table = {"image": [{"bytes": each, "path": None} for each in images], "label": labels, "video": np.arange(60) // 3}
    pq.write_table(pa.table(table), tmp_path / "parquet/train.parquet")
    (tmp_path / "tar").mkdir()
    with tarfile.open(tmp_path / "tar/train-000.tar", "w") as archive:
        for n, image in enumerate(images):
            for suffix, content in (("png", image), ("json", json.dumps({"label": n % 2, "video": n // 3}).encode())):
                (member := tarfile.TarInfo(f"{n}.{suffix}")).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    for name in ("parquet", "tar"):
        assert list(groups(tmp_path / name).values()) == [n // 3 for n in range(60)]


def test_parquet_keeps_the_names_of_its_files_and_its_column_of_splits(tmp_path):
    images = [
        {"bytes": encode_png(f), "path": f"c{clip}_{n}.png"} for clip in range(20) for n, f in enumerate(frames(clip))
    ]
    table = {"image": images, "label": np.arange(120) // 6 % 2, "split": ["train"] * 84 + ["test"] * 36}
    pq.write_table(pa.table(table), tmp_path / "data.parquet")
    for options in ({}, {"split_column": "split"}):
        dataset = read_dataset("classes", tmp_path, options)
        assert dataset.summary == "84 images (train) and 36 images (test), 2 classes"
        assert dataset.groups_of(dataset.train).count == 14
        assert dataset.groups_of(dataset.train).evidence == ("file names",)
    assert len(read_dataset("none", tmp_path).train.samples) == 84


@pytest.mark.parametrize("write", [as_parquet, as_tars])
def test_shards_hold_the_pixels_and_labels_of_their_folders(write, shapes, tmp_path):
    folders, shards = (
        read_dataset("classes", shapes["classes"]),
        read_dataset("classes", write(shapes["classes"], tmp_path / "s")),
    )
    for own, expected in zip(shards.samples, folders.samples, strict=True):
        assert own["gt_label"] == expected["gt_label"]
        assert sample_rgb(own).tobytes() == sample_rgb(expected).tobytes()
    assert shards.summary == folders.summary
    assert audit(shards).unused == {}
    assert shards.classes == (folders.classes if write is as_parquet else tuple(map(str, range(len(folders.classes)))))
    assert read_dataset("none", shards.root).summary == "16 images (train)"
    assert read_dataset("none", shards.root, {"train_split": "all"}).summary == "25 images (all)"
    assert read_dataset("classes", shutil.move(shards.root, tmp_path / "moved")).digest == shards.digest


@pytest.mark.slow
def test_folders_parquet_and_tars_give_one_knn_score_and_pass_the_check(shapes, encoder_file, tmp_path):
    roots = [
        shapes["classes"],
        as_parquet(shapes["classes"], tmp_path / "hub"),
        as_tars(shapes["classes"], tmp_path / "wds"),
    ]
    for root in roots:
        inputs = ["--encoder", encoder_file, "--data-root", root, "--work-dir", tmp_path / "runs" / root.name]
        assert ge2ae("train", "classification/knn_quick.py", *inputs) == 0
        assert ge2ae("check", root, "--task", "knn", "--out", tmp_path / "sheet.png") == 0
    first, *others = (record(tmp_path / "runs" / root.name)["metrics"] for root in roots)
    assert others == [first] * 2


@pytest.mark.parametrize(
    ("label", "options", "expected"),
    [
        (lambda n: {"cls": b"%d\n" % (n % 2)}, {"classes": "oak,elm"}, ["oak", "elm"]),
        (lambda n: {"cls": (b"oak", b"elm")[n % 2]}, {}, ["oak", "elm"]),
        (lambda n: {"cls": b"%d" % (9 + n % 2 * 991)}, {}, ["9", "1000"]),
        (lambda n: {"json": json.dumps({"label": n % 2, "width": 16}).encode()}, {}, ["0", "1"]),
        (
            lambda n: {"json": json.dumps({"label": 0, "kind": "ab"[n % 2]}).encode()},
            {"label_column": "kind"},
            ["a", "b"],
        ),
        (lambda n: {"txt": (b"oak", b"elm")[n % 2]}, {"label_column": "txt"}, ["oak", "elm"]),
    ],
)
def test_labels_in_tars(label, options, expected, tmp_path):
    tar(tmp_path / "train-0.tar", 0, label)
    tar(tmp_path / "val-0.tar", 10, label)
    assert labels(read_dataset("classes", tmp_path, options)) == [expected * 2] * 2


def sizes(root, kind="classes", **options):
    return {split.name: len(split.samples) for split in read_dataset(kind, root, options).splits}


def hub_split_column(path, names, column="split"):
    from datasets import ClassLabel
    from datasets import Image as ImageFeature

    rows = [{"image": {"bytes": png(n), "path": None}, column: int(n >= 6), "kind": n % 2} for n in range(10)]
    hub_parquet(
        path, rows, {"image": ImageFeature(), column: ClassLabel(names=names), "kind": ClassLabel(names=["a", "b"])}
    )


def partitioned(root, *columns):
    table = {"image": list(map(png, range(10))), "label": ["a car", "train"] * 5, "split": ["train"] * 6 + ["dev"] * 4}
    pq.write_to_dataset(pa.table(table), root, list(columns))


def with_split_column(root, scored, header="split", encode=lambda cells: cells, name="data"):
    parquet(root / f"{name}.parquet", count=10, label=[0, 1] * 5, **{header: encode(["train"] * 6 + [scored] * 4)})


@pytest.mark.parametrize(
    ("write", "scored"),
    [
        (lambda root: with_split_column(root, "dev"), "dev"),
        (lambda root: with_split_column(root, "Eval ", "Subset"), "eval"),
        (lambda root: with_split_column(root, "test", "partition", name="train-00000-of-00001"), "test"),
        (lambda root: with_split_column(root, "val", encode=lambda cells: pa.array(cells).dictionary_encode()), "val"),
        (lambda root: with_split_column(root, "val", encode=lambda cells: pa.array(cells, pa.large_string())), "val"),
        (lambda root: hub_split_column(root / "data.parquet", ["train", "validation"]), "validation"),
        (lambda root: hub_split_column(root / "data.parquet", ["train", "test"], "usage"), "test"),
        (lambda root: partitioned(root, "split"), "dev"),
        (lambda root: partitioned(root, "label"), "dev"),
        (lambda root: partitioned(root, "label", "split"), "dev"),
        (lambda root: partitioned(root, "split", "label"), "dev"),
    ],
)
def test_a_column_or_a_partition_gives_the_splits(write, scored, tmp_path):
    write(tmp_path)
    pq.write_table(pa.table({"label": [1]}), tmp_path / "predictions.parquet")
    dataset = read_dataset("classes", tmp_path)
    assert dataset.summary == f"6 images (train) and 4 images ({scored}), 2 classes"
    found = {sample_rgb(sample).tobytes(): sample["gt_label"] for sample in dataset.eval.samples}
    assert found == {noise(number).tobytes(): number % 2 for number in range(6, 10)}
    assert sizes(tmp_path, "none") == {"train": 6}
    assert sizes(tmp_path, "none", train_split="all") == {"all": 10}


def test_a_split_column_of_other_values_needs_their_names(tmp_path):
    parquet(tmp_path / "data.parquet", count=10, label=[0, 1] * 5, split=[0] * 6 + [1] * 4)
    with pytest.raises(UserError, match=r"The splits are 0, 1.*train_split"):
        sizes(tmp_path)
    assert sizes(tmp_path, train_split="0", eval_split="1") == {"0": 6, "1": 4}
    options = Advice("Name the one to pre-train on").refusing(sizes, tmp_path, "none")
    assert sizes(tmp_path, "none", **options) == {"0": 6}


def test_a_named_split_column_overrides_the_names_of_the_files(tmp_path):
    parquet(tmp_path / "train.parquet", label=[0, 1] * 2, fold=["train"] * 4)
    parquet(tmp_path / "test.parquet", 10, label=[0, 1] * 2, fold=["train", "train", "val", "val"])
    assert sizes(tmp_path) == {"train": 4, "test": 4}
    with pytest.raises(UserError, match=r"no column 'folds'.*: fold\."):
        sizes(tmp_path, split_column="folds")
    assert sizes(tmp_path, split_column="fold") == {"train": 6, "val": 2}


def test_a_row_without_a_split_is_refused(tmp_path):
    with_split_column(tmp_path, None)
    with pytest.raises(UserError, match="row 6 has no split"):
        sizes(tmp_path)


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (lambda root: parquet(root / "a.parquet", label=[0, 1] * 2, mask=[png(9)] * 4), Advice("Choose a column, as")),
        (
            lambda root: tar(root / "a.tar", 0, lambda n: {"mask.png": png(9), "cls": b"%d" % (n % 2)}),
            Advice("Name one, as with --data-option image_column"),
        ),
    ],
)
def test_one_of_several_images_is_chosen(write, advice, tmp_path):
    write(tmp_path)
    options = advice.refusing(read_dataset, "classes", tmp_path)
    images = map(sample_rgb, read_dataset("none", tmp_path, options).samples)
    np.testing.assert_array_equal(list(images), list(map(noise, range(4))))


def test_compressed_shards_are_read_once_they_are_unzipped(tmp_path):
    for first, name in ((0, "train-000"), (10, "val-000")):
        subprocess.run(["gzip", tar(tmp_path / f"{name}.tar", first)], check=True)
    with pytest.raises(UserError, match=r"compressed.*gunzip"):
        sizes(tmp_path)
    subprocess.run(["gunzip", *tmp_path.iterdir()], check=True)
    assert sizes(tmp_path) == {"train": 4, "val": 4}


def test_a_member_outside_its_root_is_only_a_name_and_a_link_is_not_followed(tmp_path):
    (secret := tmp_path / "secret.png").write_bytes(png(99))
    keys = ["../../up", str(tmp_path / "absolute"), "../secret", "plain"]
    members = {
        f"{key}.{end}": png(n) if end == "png" else b"%d" % (n % 2)
        for n, key in enumerate(keys)
        for end in ("png", "cls")
    }
    write_tar(tmp_path / "data/train-0.tar", members | {"link.png": secret})
    tar(tmp_path / "data/val-0.tar", 10)
    before, dataset = sorted(tmp_path.rglob("*")), read_dataset("classes", tmp_path / "data")
    np.testing.assert_array_equal(list(map(sample_rgb, dataset.train.samples)), list(map(noise, range(4))))
    assert "the link link.png" in dataset.notes[0]
    assert sorted(tmp_path.rglob("*")) == before


def test_an_archive_or_a_table_beside_folders_changes_nothing(tmp_path):
    before = read_dataset("classes", class_folders(tmp_path)).digest
    tar(tmp_path / "download.tar")
    pq.write_table(pa.table({"label": [1]}), tmp_path / "predictions.parquet")
    dataset = read_dataset("classes", tmp_path)
    assert dataset.digest == before
    assert list(audit(dataset).unused) == ["download.tar", "predictions.parquet"]


def test_twelve_bits_in_a_shard_are_scaled_as_in_a_folder(tmp_path):
    Image.fromarray(np.array([[0, 2048, 4095]], np.uint16)).save(content := io.BytesIO(), "PNG")
    write_tar(tmp_path / "a.tar", {"0.png": content.getvalue()})
    dataset = read_dataset("none", tmp_path)
    assert sample_rgb(next(dataset.decodable(dataset.samples)))[0, :, 0].tolist() == [0, 128, 255]
