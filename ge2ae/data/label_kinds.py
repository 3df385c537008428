"""The kinds of label, which tie a task to the layouts that it reads. This module imports no torch."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class LabelKind:
    """What is known about the labels that a task or a layout names with one word.

    The defaults describe a plug-in's own kind: its layouts are read as they are, and only the images are checked.

    Attributes:
        name: The word in `Task.labels` and `Layout.labels`.
        is_labelled: Whether a sample has anything beside its image.
        annotates: What a label is assigned to. Samples then have `gt_label`, `instances` or `seg_map_path`.
        image_label: What a whole image has: the index of its `class` as `gt_label`, a sorted list of the indices of
            its `classes` as `gt_label`, which may be empty, or a finite `number` as `target`.
        has_instance_masks: Whether each object needs a mask. Otherwise the masks of objects are dropped.
        min_classes: The fewest classes that a dataset may have.
        has_one_input_size: Whether all images are cropped or resized to one size, which dense tasks do not do.
        also_reads: Other kinds whose layouts serve this one as well as its own do.
        falls_back_on: Other kinds whose layouts are tried last.
        fits_nothing: Whether its tasks score images without learning from any. `Dataset.eval` is then the data's
            scored split, whose classes need no training images, or else all images, and `Dataset.train` may be empty.
            `Dataset.classes` are those of both splits, so some may have no scored image.
        has_queries: Whether such a task also looks for each scored image's matches, of which there must be some.
    """

    name: str
    is_labelled: bool = True
    annotates: Literal["images", "objects", "pixels"] | None = None
    image_label: Literal["class", "classes", "number"] | None = None
    has_instance_masks: bool = False
    min_classes: int = 0
    has_one_input_size: bool = False
    also_reads: tuple[str, ...] = ()
    falls_back_on: tuple[str, ...] = ()
    fits_nothing: bool = False
    has_queries: bool = False

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN_KINDS

    @property
    def has_classes(self) -> bool:
        """Whether the labels are class indices, which ge2ae can count and draw."""
        return self.annotates is not None and self.image_label != "number"


UNLABELLED = LabelKind(name="none", is_labelled=False, has_one_input_size=True)
CLASSES = LabelKind(name="classes", annotates="images", image_label="class", min_classes=2, has_one_input_size=True)
#: Classes that only say which images belong together, for a task that fits nothing, such as clustering.
MATCHES = replace(CLASSES, name="matches", also_reads=("classes",), fits_nothing=True)
QUERIES = replace(MATCHES, name="queries", also_reads=("classes", "matches"), has_queries=True)
MULTI_LABEL = replace(CLASSES, name="multi-label", image_label="classes")
NUMBERS = replace(CLASSES, name="numbers", image_label="number", min_classes=0)
# Objects serve as boxes whether or not they have masks, and a layout of boxes may hold polygons too.
BOXES = LabelKind(name="boxes", annotates="objects", also_reads=("instances",))
INSTANCES = LabelKind(name="instances", annotates="objects", has_instance_masks=True, falls_back_on=("boxes",))
MASKS = LabelKind(name="masks", annotates="pixels", min_classes=2)

BUILT_IN_KINDS = {
    kind.name: kind for kind in (UNLABELLED, CLASSES, MATCHES, QUERIES, MULTI_LABEL, NUMBERS, BOXES, INSTANCES, MASKS)
}


def label_kind(name: str) -> LabelKind:
    """Look up a kind of label by its word. Any other word than the built-in ones is a plug-in's own kind."""
    return BUILT_IN_KINDS.get(name) or LabelKind(name=name)
