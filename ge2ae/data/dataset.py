"""A data set as a layout reads it: its classes, and the samples of its two splits."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ge2ae.console import tracked
from ge2ae.data.options import DataOptions
from ge2ae.errors import UserError

#: What OpenMMLab's transforms take: `img_path`, and `gt_label`, `instances` or `seg_map_path`.
#: An image that has no file of its own comes as the array `rgb`.
Sample = dict[str, Any]
Labels = Literal["none", "classes", "instances", "masks"]


@dataclass(frozen=True)
class Split:
    name: str
    samples: list[Sample]


@dataclass(frozen=True)
class Dataset:
    root: Path
    classes: tuple[str, ...]
    train: Split
    eval: Split | None = None
    #: For masks: the class of each stored value, or 255 where it is ignored.
    mask_classes: dict[int, int] = field(default_factory=dict)
    #: What the user should know about how the files were read.
    notes: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        splits = [f"{len(split.samples)} images ({split.name})" for split in (self.train, self.eval) if split]
        return " and ".join(splits) + (f", {len(self.classes)} classes" if self.classes else "")

    @cached_property
    def fingerprint(self) -> str:
        """Covers the labels, and each file's relative path and size. Every file must exist."""
        digest = hashlib.sha256(json.dumps([self.classes, sorted(self.mask_classes.items())]).encode())
        for split in filter(None, (self.train, self.eval)):
            digest.update(b"split")
            for sample in tracked(split.samples, "files checked", len(split.samples)):
                portable = {key: self._file(v) if key.endswith("_path") else v for key, v in sample.items()}
                if portable.pop("rgb", None) is not None:
                    digest.update(sample["rgb"])
                digest.update(json.dumps(portable, sort_keys=True).encode())
        return digest.hexdigest()[:16]

    def _file(self, path: str) -> tuple[str, int]:
        try:
            return path.removeprefix(str(self.root)), os.stat(path).st_size  # noqa: PTH116 (millions of calls)
        except (OSError, ValueError) as error:
            raise UserError(f"{path} is part of the data set but cannot be read ({error}). Restore it.") from error


@dataclass(frozen=True)
class Layout:
    """One way in which a data set lies on disk. A file in `layouts/` that defines `LAYOUT` adds one."""

    labels: Labels
    #: Shown to a user whose folder fits no layout.
    looks_like: str
    #: Returns `None` for a folder in another layout, and raises `UserError` for a broken one in this.
    read: Callable[[Path, DataOptions], Dataset | None]
    #: A general layout is tried after the others, since it would fit their folders too.
    general: bool = False
