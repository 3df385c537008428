"""Each shipped entry agrees with its source's code, and is read rightly from tiny files in its source's structure."""

import io
import json
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision import datasets
from torchvision.datasets import imagenet, inaturalist

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.sources.catalogue import own_entries
from ge2ae.utils.errors import DataError
from tests.helpers.catalogue import like_ours, use_entries
from tests.helpers.file_server import FileServer, tar_bytes, zip_bytes
from tests.helpers.layouts import matlab_struct, stripes
from tests.helpers.support import noise

SYNSETS = ("n01440764", "n02119789")


def encoded(pixels, kind="JPEG"):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file, kind)
    return file.getvalue()


def photos(names, first=0):
    return {name: encoded(noise(seed)) for seed, name in enumerate(names, first)}


def mat(**variables):
    file = io.BytesIO()
    savemat(file, variables)
    return file.getvalue()


def cifar(source):
    is_ten = source is datasets.CIFAR10
    files = {source.meta["filename"]: pickle.dumps({source.meta["key"]: ["oak", "elm"]}, 2)}
    for seed, (name, _) in enumerate(source.train_list + source.test_list):
        labels = {"labels": [1, 0]} if is_ten else {"fine_labels": [1, 0], "coarse_labels": [0, 0]}
        pixels = np.stack([noise(2 * seed + row, 32).ravel() for row in range(2)])
        files[name] = pickle.dumps({"data": pixels, **labels}, 2)
    files |= {"readme.html": b"<meta>"} if is_ten else {"file.txt~": b""}
    archives = {source.filename: tar_bytes(files, f"{source.base_folder}/", "gz")}
    return archives, {"train": 2 * len(source.train_list), "test": 2}


def flowers102():
    images = photos(f"image_{number:05}.jpg" for number in range(1, 11))
    archives = {
        "102flowers.tgz": tar_bytes(images, "jpg/", "gz"),
        "imagelabels.mat": mat(labels=[[1] * 5 + [2] * 5]),
        "setid.mat": mat(trnid=[[1, 6]], valid=[[2, 7]], tstid=[[3, 4, 5, 8, 9, 10]]),
    }
    return archives, {"trainval": 4, "train": 2, "val": 2, "test": 6}


def inat(year):
    archives, images = {}, []
    for split, count in (("train", 4), ("val", 2)):
        names = [f"train_val{year}/{('Aves/0', 'Fungi/1')[row % 2]}/{split}{row}.jpg" for row in range(count)]
        content = {
            "images": [{"id": row, "file_name": name} for row, name in enumerate(names)],
            "annotations": [{"id": row, "image_id": row, "category_id": row % 2} for row in range(count)],
            "categories": [{"id": label, "name": str(label)} for label in range(2)],
        }
        archives[f"{split}{year}.json.tar.gz"] = tar_bytes(
            {f"{split}{year}.json": json.dumps(content).encode()}, "", "gz"
        )
        images += names
    return archives | {f"train_val{year}.tar.gz": tar_bytes(photos(images), "", "gz")}, {"train": 4, "val": 2}


def coco():
    archives, annotations = {}, {}
    for first, split, count in ((0, "train2017", 4), (10, "val2017", 2)):
        images = photos((f"{number:012}.jpg" for number in range(first, first + count)), first)
        shape = {"bbox": [2, 2, 8, 8], "segmentation": [[2, 2, 10, 2, 10, 10]], "area": 32, "iscrowd": 0}
        listed = [{"id": int(name[:12]), "file_name": name, "width": 16, "height": 16} for name in images]
        # As in COCO, the ids of the categories have gaps, and an image may show nothing.
        objects = [{"image_id": image["id"], "category_id": each, **shape} for image in listed[1:] for each in (1, 90)]
        categories = [{"id": 1, "name": "person"}, {"id": 90, "name": "toothbrush"}]
        for kind in ("instances", "captions", "person_keypoints"):
            content = {
                "images": listed,
                "annotations": objects if kind == "instances" else [],
                "categories": categories,
            }
            annotations[f"{kind}_{split}.json"] = json.dumps(content).encode()
        archives[f"{split}.zip"] = zip_bytes(images, f"{split}/")
    archives["annotations_trainval2017.zip"] = zip_bytes(annotations, "annotations/")
    return archives, {"train2017": 4, "val2017": 2}


def ade20k():
    names = [f"training/ADE_train_{number:08}" for number in range(1, 5)]
    names += [f"validation/ADE_val_{number:08}" for number in range(1, 3)]
    files = photos(f"images/{name}.jpg" for name in names)
    for shift, name in enumerate(names):
        files[f"annotations/{name}.png"] = encoded(np.roll(stripes(0, 1, 150), shift), "PNG")
    files["objectInfo150.txt"] = b"Idx\tRatio\tTrain\tVal\tName\n1\t0.1576\t11664\t1172\twall\n"
    files["sceneCategories.txt"] = "".join(f"{name.partition('/')[2]} street\n" for name in names).encode()
    return {"ADEChallengeData2016.zip": zip_bytes(files, "ADEChallengeData2016/")}, {"training": 4, "validation": 2}


def ilsvrc():
    names = {part: name for part, (name, _) in imagenet.ARCHIVE_META.items()}
    classes = {
        f"{synset}.tar": tar_bytes(photos((f"{synset}_{row}.JPEG" for row in range(2)), 10 * label))
        for label, synset in enumerate(SYNSETS)
    }
    devkit = {
        # The devkit numbers the classes in an order of its own.
        "meta.mat": mat(synsets=matlab_struct(ILSVRC2012_ID=[1, 2], WNID=SYNSETS[::-1])),
        "ILSVRC2012_validation_ground_truth.txt": b"1\n2\n2\n",
    }
    archives = {
        names["train"]: tar_bytes(classes),
        names["val"]: tar_bytes(photos((f"ILSVRC2012_val_{number:08}.JPEG" for number in (1, 2, 3)), 20)),
        names["devkit"]: tar_bytes(devkit, "ILSVRC2012_devkit_t12/data/", "gz"),
    }
    return archives, {"train": 4, "val": 3}


DOWNLOADS = {
    "ade20k": ade20k,
    "cifar10": lambda: cifar(datasets.CIFAR10),
    "cifar100": lambda: cifar(datasets.CIFAR100),
    "coco": coco,
    "flowers102": flowers102,
    "inat2018": lambda: inat(2018),
    "inat2019": lambda: inat(2019),
}


def unpack_by_hand(archives, folder):
    folder.mkdir()
    for name, content in archives.items():
        if name.endswith(".zip"):
            zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
        elif name.endswith("gz"):
            with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                archive.extractall(folder, filter="data")
        else:
            (folder / name).write_bytes(content)
    return folder


def test_the_urls_and_checksums_are_those_of_torchvision():
    def declared(name):
        return {file.url or file.file_name: file.md5 for file in own_entries()[name].files}

    for name, source in (("cifar10", datasets.CIFAR10), ("cifar100", datasets.CIFAR100)):
        assert declared(name) == {source.url: source.tgz_md5}
    flowers = datasets.Flowers102
    assert declared("flowers102") == {flowers._download_url_prefix + n: md5 for n, md5 in flowers._file_dict.values()}
    assert declared("imagenet") == dict(imagenet.ARCHIVE_META.values())
    for year in ("2018", "2019"):
        assert declared(f"inat{year}")[inaturalist.DATASET_URLS[year]] == inaturalist.DATASET_MD5[year]


def test_each_entry_is_pinned_credited_and_tested_here():
    entries = own_entries()
    for entry in entries.values():
        assert all([entry.title, entry.labels, entry.classes, entry.splits, entry.metric]), entry.name
        assert all([entry.credit, entry.terms, entry.page, *(file.checksum for file in entry.files)]), entry.name
        assert entry.source == f"@{entry.name}"
    assert {name for name, entry in entries.items() if entry.files} == {*DOWNLOADS, "imagenet"}
    assert len({entry.mieb_task for entry in entries.values() if entry.hub} - {None}) == 21


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_download_reads_as_the_same_files_do_when_they_are_unpacked_by_hand(name, tmp_path, monkeypatch):
    archives, splits = DOWNLOADS[name]()
    ours = own_entries()[name]
    assert splits.keys() == ours.splits.keys()
    with FileServer(archives) as server:
        classes = ours.classes if name == "ade20k" else 2
        use_entries(tmp_path, monkeypatch, **{name: like_ours(name, server, splits=splits, classes=classes)})
        dataset = read_dataset(ours.labels, f"@{name}")
    by_hand = read_dataset(ours.labels, unpack_by_hand(archives, tmp_path / "by_hand"))
    audit(dataset).check()
    assert (dataset.digest, dataset.options, dataset.cautions) == (by_hand.digest, by_hand.options, ())
    first, *_, last = splits
    assert (dataset.train.name, dataset.eval.name) == (first, last)

    pretraining = read_dataset("none", f"@{name}")
    assert (pretraining.train.name, len(pretraining.train.samples)) == (first, splits[first])


def test_imagenet_says_which_files_to_get_and_unpacks_them(tmp_path, monkeypatch):
    monkeypatch.setenv("GE2AE_DATA", str(tmp_path / "datasets"))
    archives, splits = ilsvrc()
    manual = tmp_path / "datasets/manual/imagenet"
    with pytest.raises(DataError) as caught:
        read_dataset("classes", "@imagenet")
    for words in (*archives, "log in at https://image-net.org/", f"into {manual} ", "@imagenet-mieb"):
        assert str(caught.value).count(words) == 1, words

    for name, content in archives.items():
        (manual / name).write_bytes(content)
    with FileServer(archives) as server:
        use_entries(tmp_path, monkeypatch, imagenet=like_ours("imagenet", server, splits=splits, classes=2))
    dataset = read_dataset("classes", "@imagenet")
    found = audit(dataset)
    found.check()
    assert (dataset.classes, found.unused) == (SYNSETS, {})
    assert [sample["gt_label"] for sample in dataset.samples] == [0, 0, 1, 1, 1, 0, 0]
    assert len(read_dataset("none", "@imagenet").train.samples) == 4
