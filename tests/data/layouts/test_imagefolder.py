import json
from pathlib import Path

import pyarrow.parquet
import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import UserError
from tests.helpers.label_tables import classes_by, classes_read, scored_numbers, write_set
from tests.helpers.layouts import class_folders, imagefolder, write
from tests.helpers.readings import labels_by_path


@pytest.mark.parametrize("parent", [".", "data"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_imagefolder_has_the_labels_that_hugging_face_loads(suffix, parent, tmp_path):
    import datasets
    import pandas

    root = tmp_path / "trees"
    tables = list(imagefolder(root / parent).glob("*/metadata.csv"))
    for path in tables if suffix == "jsonl" else ():
        rows = [
            dict(zip(("file_name", "label"), line.split(","), strict=True)) for line in path.read_text().split()[1:]
        ]
        write(path.with_suffix(".jsonl"), "".join(json.dumps(row | {"note": "a\nb.png,c"}) + "\n" for row in rows))
        path.unlink()
    for path in tables if suffix == "parquet" else ():
        frame = pandas.read_csv(path)
        frame.assign(embedding=[[0.5, 1.5]] * len(frame)).to_parquet(path.with_suffix(".parquet"))
        path.unlink()
    files = {split: f"{root / parent / name}/*" for split, name in (("train", "train"), ("eval", "val"))}
    theirs = datasets.load_dataset("imagefolder", data_files=files, cache_dir=str(tmp_path / "cache"))
    ours = read_dataset("classes", root)
    for split, rows in theirs.cast_column("image", datasets.Image(decode=False)).items():
        assert labels_by_path(ours, split) == {str(Path(row["image"]["path"])): row["label"] for row in rows}


def test_metadata_beside_class_folders_must_agree_with_them(tmp_path):
    before = read_dataset("classes", class_folders(tmp_path)).digest
    for split in ("train", "val"):
        paths = sorted((tmp_path / split).glob("*/*.png"), reverse=True)
        write(
            tmp_path / split / "metadata.csv",
            "file_name,label\n" + "".join(f"{p.parent.name}/{p.name},{p.parent.name}\n" for p in paths),
        )
    assert read_dataset("classes", tmp_path).digest == before
    path = tmp_path / "val/metadata.csv"
    write(path, path.read_text().replace("0.png,oak", "0.png,elm"))
    with pytest.raises(UserError, match="labels_from"):
        read_dataset("classes", tmp_path)


@pytest.mark.parametrize("header", ["label", "diagnosis"])
def test_one_parquet_file_at_the_top_labels_the_images_beside_it(header, tmp_path):
    columns = {"file_name": classes_by("{split}/{n}.png"), header: classes_by("{dx}")}
    table = pyarrow.table({name: list(cells.values()) for name, cells in columns.items()})
    pyarrow.parquet.write_table(table, write_set(tmp_path, "{split}/{n}.png", {}) / "metadata.parquet")
    assert classes_read(tmp_path) == classes_by("{dx}")
    assert scored_numbers(tmp_path) == [8, 9, 10, 11]
    assert len(read_dataset("none", tmp_path).train.samples) == 8
