"""The parts of a data set, as plain values."""

from dataclasses import dataclass
from typing import Any, Literal

#: What OpenMMLab's transforms take: `img_path`, and `gt_label`, `instances` or `seg_map_path`.
#: An image that has no file of its own comes as the array `rgb`.
Sample = dict[str, Any]
Labels = Literal["none", "classes", "instances", "masks"]


@dataclass(frozen=True)
class Split:
    name: str
    samples: list[Sample]
