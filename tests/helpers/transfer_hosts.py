"""The datasets of the suite `transfer` in their makers' formats, and the local hosts that serve them."""

import hashlib
import io
import json
import pickle
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
from PIL import Image

from ge2ae.data.sources.catalogue import OURS
from tests.helpers import hub
from tests.helpers.catalogue import use_entries
from tests.helpers.file_server import FileServer, tar_bytes, zip_bytes
from tests.helpers.support import noise


@dataclass
class Served:
    """A dataset's files by their names on its host, and its counts."""

    files: dict[str, bytes]
    classes: int
    splits: dict[str, int] = field(default_factory=dict)


def jpeg(seed):
    content = io.BytesIO()
    Image.fromarray(noise(seed, 32)).save(content, "JPEG")
    return content.getvalue()


def cifar_batch(images, **labels):
    rows = np.stack(images).transpose(0, 3, 1, 2).reshape(len(images), -1)
    return pickle.dumps({"data": rows, **labels}, protocol=2)


def cifar10(pack, per_class):
    names = sorted(folder.name for folder in (pack / "train").iterdir())
    files = {"batches.meta": pickle.dumps({"label_names": names}, protocol=2)}
    batches = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
    splits = {}
    for split, parts in batches.items():
        paths = [path for name in names for path in sorted((pack / split / name).iterdir())[:per_class]]
        splits[split] = len(paths)
        for first, part in enumerate(parts):
            own = paths[first :: len(parts)]
            images = [np.asarray(Image.open(path).convert("RGB")) for path in own]
            files[part] = cifar_batch(images, labels=[names.index(path.parent.name) for path in own])
    return Served({"cifar-10-python.tar.gz": tar_bytes(files, "cifar-10-batches-py/", "gz")}, 10, splits)


def cifar100():
    files = {"meta": pickle.dumps({"fine_label_names": list("abcd"), "coarse_label_names": list("xy")}, protocol=2)}
    splits = {"train": range(16), "test": range(16, 24)}
    for split, numbers in splits.items():
        labels = {"fine_labels": [each % 4 for each in numbers], "coarse_labels": [each % 2 for each in numbers]}
        files[split] = cifar_batch([noise(each, 32) for each in numbers], **labels)
    archive = tar_bytes(files, "cifar-100-python/", "gz")
    return Served({"cifar-100-python.tar.gz": archive}, 4, {split: len(each) for split, each in splits.items()})


def flowers102(pack, per_split):
    official = scipy.io.loadmat(pack / "setid.mat")
    numbers = {key: official[key][0] for key in ("trnid", "valid", "tstid")}
    numbers = {key: each[:: len(each) // (per_split or len(each))] for key, each in numbers.items()}
    setid = io.BytesIO()
    scipy.io.savemat(setid, numbers)
    names = [f"jpg/image_{number:05}.jpg" for each in numbers.values() for number in each]
    files = {
        "102flowers.tgz": tar_bytes({name: (pack / name).read_bytes() for name in names}, "", "gz"),
        "imagelabels.mat": (pack / "imagelabels.mat").read_bytes(),
        "setid.mat": setid.getvalue(),
    }
    train, val, test = map(len, numbers.values())
    return Served(files, 102, {"trainval": train + val, "train": train, "val": val, "test": test})


def coco(pack, per_split):
    files, annotations, splits = {}, {}, {}
    for split in ("train2017", "val2017"):
        content = json.loads((pack / f"annotations/instances_{split}.json").read_text())
        content["images"] = content["images"][:per_split]
        names = {image["id"]: image["file_name"] for image in content["images"]}
        content["annotations"] = [each for each in content["annotations"] if each["image_id"] in names]
        annotations[f"instances_{split}.json"] = json.dumps(content).encode()
        # The real archive has these too, and they must not be taken for the objects.
        captions = [{"id": number, "image_id": number, "caption": "A photograph."} for number in names]
        people = [{**each, "keypoints": [0] * 51} for each in content["annotations"] if each["category_id"] == 1]
        others = {
            "captions": {"images": content["images"], "annotations": captions},
            "person_keypoints": {**content, "annotations": people, "categories": content["categories"][:1]},
        }
        annotations |= {f"{kind}_{split}.json": json.dumps(each).encode() for kind, each in others.items()}
        images = {name: (pack / split / name).read_bytes() for name in names.values()}
        files[f"{split}.zip"] = zip_bytes(images, f"{split}/")
        splits[split] = len(images)
    return Served({**files, "annotations_trainval2017.zip": zip_bytes(annotations, "annotations/")}, 80, splits)


def ade20k(pack):
    splits = {folder.name: len(list(folder.iterdir())) for folder in (pack / "images").iterdir()}
    return Served({"ADEChallengeData2016.zip": zip_bytes(pack, "ADEChallengeData2016/")}, 150, splits)


def inaturalist(year):
    files, images = {}, {}
    splits = {"train": range(year * 100, year * 100 + 12), "val": range(year * 100 + 12, year * 100 + 18)}
    for split, numbers in splits.items():
        names = {
            each: f"train_val{year}/Plantae/{each % 3}/{hashlib.md5(b'%d' % each).hexdigest()}.jpg" for each in numbers
        }
        content = {
            "images": [{"id": each, "file_name": name, "width": 32, "height": 32} for each, name in names.items()],
            "annotations": [{"id": each, "image_id": each, "category_id": each % 3} for each in numbers],
            "categories": [{"id": each, "name": str(each), "supercategory": "Plantae"} for each in range(3)],
        }
        files[f"{split}{year}.json.tar.gz"] = tar_bytes({f"{split}{year}.json": json.dumps(content).encode()}, "", "gz")
        images |= {name: jpeg(each) for each, name in names.items()}
    files[f"train_val{year}.tar.gz"] = tar_bytes(images, "", "gz")
    return Served(files, 3, {split: len(each) for split, each in splits.items()})


def cars():
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["Audi", "BMW", "Fiat"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    splits = {"train": range(100, 112), "test": range(112, 118)}
    files = {}
    for split, numbers in splits.items():
        rows = [{"image": {"bytes": jpeg(each), "path": f"{each}.jpg"}, "label": each % 3} for each in numbers]
        content = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), content)
        files[f"data/{split}-00000-of-00001.parquet"] = content.getvalue()
    return Served(files, 3, {split: len(each) for split, each in splits.items()})


def transfer_datasets(pack, count=None):
    """Return each dataset by its name. `count` is about how many images to take of a pack's class or split."""
    return {
        "cifar10": cifar10(pack("cifar10"), count),
        "cifar100": cifar100(),
        "flowers102": flowers102(pack("flowers102"), count and 2 * count),
        "cars": cars(),
        "inat2018": inaturalist(2018),
        "inat2019": inaturalist(2019),
        "ade20k": ade20k(pack("ade20k")),
        "coco": coco(pack("coco"), count),
    }


@contextmanager
def hosting(datasets, folder: Path, monkeypatch):
    """Serve the datasets, with empty caches in `folder`, and yield the file server and the hub.

    The catalogue has the shipped entries, with only their hosts, checksums, sizes and counts changed.
    """
    shipped = tomllib.loads(OURS.read_text(encoding="utf-8"))
    with FileServer() as server, hub.serving(folder / "hf", monkeypatch) as hub_server:
        for name, served in datasets.items():
            entry = shipped[name]
            assert served.splits.keys() == entry["splits"].keys()
            entry |= {"classes": served.classes, "splits": served.splits}
            if "hub" in entry:
                repository, commit = entry["hub"].split("@")
                hub_server.push(repository, served.files, commit=commit)
            for file in entry.get("files", ()):
                path = urlsplit(file["url"]).path.lstrip("/")
                server.files[path] = content = served.files[path.rpartition("/")[2]]
                changed = {"url": server.url(path), "size": len(content)}
                changed |= {kind: hashlib.new(kind, content).hexdigest() for kind in ("md5", "sha256")}
                file |= {key: value for key, value in changed.items() if key in file}
        use_entries(folder, monkeypatch, **{name: shipped[name] for name in datasets})
        yield server, hub_server
