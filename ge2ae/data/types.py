"""The parts of a dataset as plain values: samples and splits."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NotRequired, Required, TypedDict, cast

if TYPE_CHECKING:
    import numpy as np

    from ge2ae.data.grouping.partitions import Groups
    from ge2ae.data.image_cache import ImageCache
    from ge2ae.data.images import Decoding
    from ge2ae.data.shards.reader import ShardRecord

#: One image with its labels, as OpenMMLab's transforms take it. `SampleFields` describes the keys that ge2ae knows.
#: The type is an open dictionary, since a plug-in adds keys of its own. A key that ends in `_path` names a file.
Sample = dict[str, Any]

#: The word for a kind of label, such as "classes" or a plug-in's own. `label_kind` looks it up.
Labels = str
#: The key in `Dataset.columns` for the names of images that have no file, as a shard may keep them.
FILE_NAME_COLUMN = ""


class Instance(TypedDict):
    """One object in an image, as mmdet takes it.

    Attributes:
        bbox: Left, top, right and bottom, in pixels.
        bbox_label: The index of its class.
        ignore_flag: Nonzero for an object that is neither learnt nor scored, such as a crowd.
        area: Its area in pixels.
        mask: COCO's polygons, or either of its run-length encodings.
    """

    bbox: list[float]
    bbox_label: int
    ignore_flag: int
    area: NotRequired[float]
    mask: NotRequired[list[list[float]] | dict[str, Any]]


class SampleFields(TypedDict, total=False):
    """The keys of a `Sample` that ge2ae knows. Stored fingerprints hash their names, so none can be renamed.

    Attributes:
        img_path: The image's file. With `rgb` or `member` it is only a name.
        rgb: (H, W, 3) pixels of an image that has no file of its own, as in CIFAR.
        array_index: The place of those pixels in the file that holds them. It is never hashed.
        member: Where the image lies in a shard.
        gt_label: The index of the image's class, or in multi-label data the sorted indices of its classes.
        target: The number that is to be predicted from the image.
        instances: The objects in the image.
        img_id: The image's id among those with objects.
        height: The height at which the objects were annotated.
        width: The width at which the objects were annotated.
        seg_map_path: The file of the segmentation mask.
        in_colour: Whether that mask holds colours and not class numbers.
        decoding: How the image is decoded. It is added when the sample is loaded, and never hashed.
        content: A shard's image, if the sampler has read it ahead. It is never hashed either.
        image_cache: Where the reduced image is kept, if anywhere. Like `digest`, it is added on loading.
        digest: The hash of the image's bytes, by which that cache knows it.
    """

    img_path: Required[str]
    rgb: "np.ndarray"
    array_index: int
    member: "ShardRecord"
    gt_label: int | list[int]
    target: float
    instances: list[Instance]
    img_id: int | str
    height: int
    width: int
    seg_map_path: str
    in_colour: bool
    decoding: "Decoding"
    content: bytes
    image_cache: "ImageCache"
    digest: int


def fields_of(sample: Sample) -> SampleFields:
    """Return the same dictionary, typed so that a type checker knows its keys."""
    return cast(SampleFields, sample)


@dataclass(frozen=True)
class Split:
    """The samples that are trained on, or those that are scored.

    Attributes:
        name: The name that is shown and recorded.
        samples: One for each image.
        groups: The groups of a split that ge2ae made. `Dataset.groups_of` finds those of a given one on demand.
        folds: In cross-validation, the fold of each image, or -1 for one that trains in all of them.
        derived_by: How a scored split is taken from the training images, or `None` if the data gives it.
        is_fitted: Whether a task learns its classes from this training split, which must then have all of them.
    """

    name: str
    samples: list[Sample]
    groups: "Groups | None" = field(default=None, compare=False)
    folds: "np.ndarray | None" = field(default=None, compare=False)
    derived_by: Literal["hold_out", "cross_validation"] | None = None
    is_fitted: bool = field(default=True, compare=False)
