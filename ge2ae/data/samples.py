"""The parts of a data set, as plain values."""

from dataclasses import dataclass
from typing import Any

#: What OpenMMLab's transforms take: `img_path`, and labels such as `gt_label`, `instances` or `seg_map_path`.
#: A key that ends in `_path` names a file. An image without a file is the array `rgb`, or a shard's `member`.
Sample = dict[str, Any]

#: What ties a task to the layouts that it reads: one of `OWN_LABELS`, or a plug-in's own.
Labels = str
#: `instances` are `boxes` that each have a mask.
OWN_LABELS = ("none", "classes", "boxes", "instances", "masks")


@dataclass(frozen=True)
class Split:
    name: str
    samples: list[Sample]
