import ge2ae.plugin  # noqa: F401

import numpy as np
import pytest
from mmseg.datasets import ADE20KDataset
from mmseg.datasets.transforms import LoadAnnotations

from ge2ae.data.factory import read_dataset
from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AELoadImage, Ge2AELoadMask
from tests.helpers.layouts import ade20k, mask_folders, stripes
from tests.helpers.readings import first_row
from tests.helpers.support import save_image


@pytest.mark.slow
def test_ade20k_reads_as_in_mmseg(pack):
    prefix = {"img_path": "images/validation", "seg_map_path": "annotations/validation"}
    theirs = ADE20KDataset(data_root=str(pack("ade20k")), data_prefix=prefix, pipeline=[LoadAnnotations()])
    ours = Ge2AEDataset("masks", str(pack("ade20k")), "eval", [Ge2AELoadImage(), Ge2AELoadMask()])
    assert len(ours) == 10
    assert len(ours.metainfo["classes"]) == 150
    for index in range(10):
        np.testing.assert_array_equal(ours[index]["gt_seg_map"], theirs[index]["gt_seg_map"])


def test_other_data_in_its_folders_keeps_class_0(tmp_path):
    splits = {"train": "training", "val": "validation"}
    for name, stem in (("own", "ADE_{}"), ("ADEChallengeData2016", "street_{}")):
        root = mask_folders(tmp_path / name, f"images/{{}}/{stem}.jpg", f"annotations/{{}}/{stem}.png", splits)
        assert read_dataset("masks", root).classes == ("0", "1", "2")
    assert read_dataset("masks", tmp_path).classes == ("0", "1", "2")


@pytest.mark.parametrize(("values", "labels"), [((0, 19, 255), [0, 1, 255]), ((0, 1, 1), [0, 1, 1])])
def test_converted_masks_keep_class_0(values, labels, tmp_path):
    assert first_row(read_dataset("masks", ade20k(tmp_path)))[::6] == [255, 0, 1]
    assert first_row(read_dataset("masks", tmp_path, {"ignore_index": "none"}))[::6] == [0, 1, 2]
    for path in tmp_path.rglob("*.png"):
        save_image(path, stripes(*values))
    assert first_row(read_dataset("masks", tmp_path))[::6] == labels
