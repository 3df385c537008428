import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import DataError, UserError
from tests.helpers.advice import Advice
from tests.helpers.layouts import save_with_palette, stripes, voc_masks, write
from tests.helpers.readings import first_row


def test_a_folder_called_voc2007_does_not_name_the_classes(tmp_path):
    year = voc_masks(tmp_path / "VOCdevkit/VOC2007")
    assert read_dataset("masks", tmp_path).classes == ("0", "1", "2")
    save_with_palette(year / "SegmentationClass", [(0, 0, 0), (128, 0, 0), (0, 128, 0)])
    assert read_dataset("masks", tmp_path).classes == ("0", "1", "2")


def test_deeplabs_list_names_each_mask(tmp_path):
    shutil.copytree(voc_masks(tmp_path) / "SegmentationClass", tmp_path / "SegmentationClassAug")
    pairs = [(path, tmp_path / f"SegmentationClassAug/{path.stem}.png") for path in tmp_path.glob("JPEGImages/train*")]
    text = "".join(f"{image} {mask}\n" for image, mask in pairs).replace(str(tmp_path), "")
    write(tmp_path / "ImageSets/Segmentation/train_aug.txt", text)
    samples = read_dataset("masks", tmp_path, {"train_split": "train_aug"}).train.samples
    assert [(Path(each["img_path"]), Path(each["seg_map_path"])) for each in samples] == pairs
    assert len(read_dataset("none", tmp_path, {"train_split": "train_aug"}).train.samples) == len(pairs)


def test_older_labelme_keeps_its_png_masks_beside_npy(tmp_path):
    shutil.rmtree(voc_masks(tmp_path) / "ImageSets")
    (tmp_path / "SegmentationClass").rename(tmp_path / "SegmentationClassPNG")
    write(tmp_path / "SegmentationClass/train0.npy", "")
    assert read_dataset("masks", tmp_path).classes == ("0", "1", "2")


@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_vocs_masks_have_its_classes_and_an_ignored_outline(mode, tmp_path):
    import ge2ae.compat  # noqa: F401

    from mmseg.datasets import PascalVOCDataset

    year, official = voc_masks(tmp_path / "VOCdevkit/VOC2012"), PascalVOCDataset.METAINFO
    for path in (year / "SegmentationClass").iterdir():
        mask = Image.fromarray(stripes(0, 15, 20, 255).astype(np.uint8))
        mask.putpalette(np.ravel([*official["palette"], *[[1, 1, 1]] * 234, [224, 224, 192]]).tolist())
        mask.convert(mode).save(path)
    dataset = read_dataset("masks", tmp_path)
    assert dataset.classes == official["classes"]
    assert first_row(dataset)[::4] == [0, 15, 20, 255]


def test_an_export_in_vocs_folders_keeps_its_own_classes(tmp_path):
    assert read_dataset("masks", voc_masks(tmp_path)).classes == ("0", "1", "2")
    write(tmp_path / "class_names.txt", "_background_\nnut\nbolt\nwasher")
    dataset = read_dataset("masks", tmp_path)
    assert dataset.classes == ("_background_", "nut", "bolt", "washer")
    options = Advice("The classes are taken to be").in_text(dataset.notes)
    assert read_dataset("masks", tmp_path, {"classes": f"{options['classes']},C"}).classes == ("A", "B", "C")


def test_an_unlabelled_class_or_a_blank_line_shifts_no_name(tmp_path):
    write(voc_masks(tmp_path) / "class_names.txt", "unlabeled\nnut\nbolt\nwasher")
    with pytest.raises(UserError, match="ignore_index=0,"):
        read_dataset("masks", tmp_path)
    assert first_row(read_dataset("masks", tmp_path, {"ignore_index": 0}))[::6] == [255, 0, 1]
    write(tmp_path / "class_names.txt", "_background_\n\nbolt")
    with pytest.raises(UserError, match=r"Line 2 .* is blank"):
        read_dataset("masks", tmp_path)


def test_a_bad_mask_in_vocs_own_folder_is_refused_by_its_cause(tmp_path):
    masks = voc_masks(tmp_path / "VOCdevkit/VOC2007") / "SegmentationClass"
    for name in ("train0.png", "train5.png"):
        (masks / name).write_text("damaged")
    with pytest.raises(DataError, match=r"train0\.png cannot be read.*refused too: .*train5\.png"):
        read_dataset("masks", tmp_path)
    Image.fromarray(stripes(0, 1, 2).astype(np.uint8)).save(masks / "train0.png", "JPEG")
    with pytest.raises(UserError, match=r"train0\.png has lossy compression"):
        read_dataset("masks", tmp_path)
