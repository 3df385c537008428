"""How a pipeline spares itself the time that large images take to decode.

Our own recipes scale down from a working copy. Published ones keep their exact pixels, and cache those.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod, sqrt
from typing import Any, Self

import cv2
import numpy as np
from mmengine.dataset import Compose

from ge2ae.data.image_cache import Reduced
from ge2ae.data.image_source import ImageArray, ImageBytes, image_source
from ge2ae.data.images import read_image
from ge2ae.data.reduction import COPY_SIDE, copy_side, through_cache
from ge2ae.data.types import Sample
from ge2ae.utils.threads import ThreadPool

LOAD = "Ge2AELoadImage"
#: The transforms whose pixels follow from the image and their own settings, if those hold a size.
OUR_RESIZES = ("Ge2AEResize", "Ge2AEPreprocess")
OPENMMLAB_RESIZE = "Resize"
LIBRARIES = ("ge2ae", "mmcv", "mmdet", "mmseg")
RANDOM_CROPS = ("RandomResizedCrop", "mmpretrain.RandomResizedCrop")
#: The defaults of that crop.
CROP_AREAS = (0.08, 1.0)
CROP_ASPECTS = (3 / 4, 4 / 3)
#: A resized image is cached if the full one has as many pixels as this, and `MIN_SAVING` times its own.
MIN_PIXELS = (2 * COPY_SIDE) ** 2
MIN_SAVING = 4

Transform = Callable[[Sample], Sample]


def with_working_copies(pipeline: Sequence[Any]) -> list[Any]:
    """Let a pipeline that begins as the quick recipes do load no more pixels than it uses."""
    steps = list(pipeline)
    if steps[:1] == [{"type": LOAD}] and (side := _used_side(*steps[1:3])):
        steps[0] = {"type": LOAD, "copy_side": copy_side(side)}
    return steps


def without_working_copies(config: object) -> None:
    """Let each pipeline in a dataset's config load the full image, in place. Wrappers may nest it at any depth."""
    if isinstance(config, dict):
        if config.get("type") == LOAD:
            config["copy_side"] = 0
        config = list(config.values())
    if isinstance(config, list | tuple):
        for part in config:
            without_working_copies(part)


def _used_side(resize: object = None, following: object = None) -> float | None:
    """Return the shorter side that an image needs for these two steps not to enlarge it, if that is known."""
    if not (isinstance(resize, Mapping) and resize.get("type") == "Ge2AEResize"):
        return None
    if resize.get("scale"):
        return resize["scale"]
    if not (isinstance(following, Mapping) and following.get("type") in RANDOM_CROPS):
        return None
    area = min(following.get("crop_ratio_range", CROP_AREAS))
    narrowest, widest = following.get("aspect_ratio_range", CROP_ASPECTS)
    share = sqrt(area * min(narrowest, 1 / widest))
    return np.max(following["scale"]) / share if share else None


@dataclass(frozen=True)
class CachedResize:
    """Runs a pipeline that loads each image in full and resizes it, with the result of those two from the cache.

    Attributes:
        load: The transform that loads.
        between: Those that load boxes before the resize.
        resize: The resize.
        after: The rest of the pipeline.
    """

    load: Any
    between: Sequence[Transform]
    resize: Any
    after: Sequence[Transform]

    @classmethod
    def of(cls, transforms: Sequence[Any]) -> Self | None:
        """Take a pipeline's transforms, or return `None` if they begin in any other way."""
        names = [_library_name(each) for each in transforms]
        if names[:1] != [LOAD] or transforms[0].copy_side:
            return None
        place = 2 if names[1:3] == ["LoadAnnotations", OPENMMLAB_RESIZE] else 1
        if len(names) <= place or names[place] not in (*OUR_RESIZES, OPENMMLAB_RESIZE):
            return None
        if not getattr(transforms[place], "scale", True):
            return None
        return cls(transforms[0], transforms[1:place], transforms[place], transforms[place + 1 :])

    @cached_property
    def method(self) -> str:
        """Names all that decides the resized pixels."""
        return f"{cv2.__version__} {_library_name(self.resize)} {sorted(vars(self.resize).items())}"

    def __call__(self, sample: Sample) -> Sample:
        if isinstance(image_source(sample), ImageArray):
            return Compose([self.load, *self.between, self.resize, *self.after])(sample)

        def resized(stored: ImageBytes) -> Reduced:
            pixels = cv2.cvtColor(np.asarray(read_image(stored, sample["decoding"])), cv2.COLOR_RGB2BGR)
            return Reduced(self.resize({"img": pixels})["img"], pixels.shape[:2])

        image = through_cache(sample, self.method, resized, _is_worth_keeping)
        self.load.note_sizes(sample, image)
        if _library_name(self.resize) == OPENMMLAB_RESIZE:
            sample = self._with_resized_labels(sample, image)
        return Compose(self.after)({**sample, "img": image.pixels.copy()})

    def _with_resized_labels(self, sample: Sample, image: Reduced) -> Sample:
        """Run OpenMMLab's resize on a sample without its image. It then takes the factors as given."""
        (height, width), (full_height, full_width) = image.pixels.shape[:2], image.full_shape
        sample |= {"scale_factor": (width / full_width, height / full_height), "keep_ratio": self.resize.keep_ratio}
        for transform in (*self.between, self.resize):
            sample = transform(sample)
        return sample


@dataclass(frozen=True)
class ThreadedBatches:
    """Stands for a dataset in a loader, and loads each batch on several threads. No transform may be random."""

    dataset: Any
    threads: int

    def __getitems__(self, indices: Sequence[int]) -> list[object]:
        with ThreadPool(self.threads) as pool:
            return list(pool.map(self.dataset.__getitem__, indices))


def _library_name(transform: object) -> str | None:
    """Return the name of a transform's class, unless that is a user's, which may do anything."""
    kind = type(transform)
    return kind.__name__ if kind.__module__.partition(".")[0] in LIBRARIES else None


def _is_worth_keeping(image: Reduced) -> bool:
    return prod(image.full_shape) >= max(MIN_PIXELS, MIN_SAVING * prod(image.pixels.shape[:2]))
