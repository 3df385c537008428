"""Subsets of a dataset, as mmengine and mmpretrain's `KFoldDataset` take them."""

import ge2ae.plugin  # noqa: F401

from ge2ae.data import synthetic
from ge2ae.data.pipeline.dataset import Ge2AEDataset


def test_a_subset_takes_nothing_from_an_earlier_one(tmp_path):
    root = synthetic.generate(tmp_path, {"train": 8, "val": 4})["classes"]
    resize = {"type": "Ge2AEResize", "mode": "squash", "scale": 16}
    dataset = Ge2AEDataset("classes", str(root), "train", [{"type": "Ge2AELoadImage"}, resize])

    dataset.get_subset([0]).pipeline.transforms[1].scale = 8

    assert dataset.get_subset([1])[0]["img"].shape == (16, 16, 3)
