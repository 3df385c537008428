"""The dataset class, loading transforms and per-sample seeds through which every layout reaches OpenMMLab."""

import hashlib
import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.dataset import BaseDataset
from PIL import Image

from ge2ae.data.dataset import Dataset, Labels, Sample
from ge2ae.data.factory import read_dataset
from ge2ae.data.image_cache import Reduced, current_image_cache
from ge2ae.data.image_source import ImageFile, image_source, shard_records
from ge2ae.data.images import sample_rgb
from ge2ae.data.labels.masks import IGNORED, ignored_label, read_labels
from ge2ae.data.matches import limited_rows
from ge2ae.data.options import CROP, PAD
from ge2ae.data.pipeline.fetching import pinned_in_process
from ge2ae.data.pipeline.large_images import CachedResize, with_working_copies
from ge2ae.data.pipeline.resize import resize_and_crop, resize_image, with_bounded_resize
from ge2ae.data.reduction import working_copy
from ge2ae.data.shards.shared_buffer import BufferSlice
from ge2ae.data.shards.shuffle import Blocks
from ge2ae.data.shards.unpacked import SingleImage
from ge2ae.data.skipping import SkipLimits, class_labels
from ge2ae.utils.errors import ConfigError, DataError, UnreadableImage
from ge2ae.utils.logging import logger

#: The greatest side of the square in which a long image lies. A panorama's own would take gigabytes.
MAX_PADDED_STRIP = 2048
#: The bytes of an image that takes a few milliseconds to decode.
LARGE_FILE = 100_000
#: Tells the resize that follows a working copy the width and height of the full image.
FULL_SIZE = "full_size"


class SeededIndex(NamedTuple):
    """What the sampler hands to the dataset, so that augmentation depends on no worker or rank.

    Attributes:
        sample: The index of the sample.
        seed: The run's seed.
        position: How many samples the run has drawn before this one, over all ranks.
        content: The image's bytes, if it lies in a shard.
    """

    sample: int
    seed: int
    position: int
    content: BufferSlice | SingleImage | None = None


def seed_host(*numbers: int) -> int:
    """Seed Python, NumPy and PyTorch's CPU generator, since OpenMMLab draws from all three."""
    seed = int.from_bytes(hashlib.blake2s(repr(numbers).encode(), digest_size=4).digest())
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    return seed


class Ge2AEDataset(BaseDataset):
    """One split of a folder in any layout, as an mmengine dataset.

    Args:
        labels: The kind of label to read, such as "classes".
        root: The data folder, `@NAME` or `hf:ORG/NAME[@REVISION]`.
        split: "train" or "eval".
        pipeline: The transforms for each sample.
        options: The data options, by name.
        limit: If given, only this many evenly spaced samples are used.
        read: Reads the folder. A run gives one that knows its own dataset, so that no file is listed twice.
    """

    def __init__(
        self,
        labels: Labels,
        root: str,
        split: str,
        pipeline: list[dict[str, Any]],
        options: dict[str, Any] | None = None,
        limit: int | None = None,
        read: Callable[[Labels, str, Mapping[str, object] | None], Dataset] = read_dataset,
    ) -> None:
        root = pinned_in_process(labels, root, options or {})
        dataset = read(labels, root, options)
        if limit is not None and (type(limit) is not int or limit < 1):
            raise ConfigError(f"A dataset's limit is {limit!r}. Give a positive number of images, or None.")
        chosen = {"train": dataset.train, "eval": dataset.eval}.get(split)
        if chosen is None:
            raise ConfigError(f"The data in {root} has no {split!r} split. Use 'train', or 'eval' if it has labels.")
        super().__init__(
            metainfo={"classes": dataset.classes},
            pipeline=with_bounded_resize(with_working_copies(pipeline)),
            test_mode=split == "eval",
            lazy_init=True,
        )
        #: The arguments of `read`, by which a loop finds the groups and folds of its images.
        self.request = (labels, root, options)
        #: Cross-validation scores the training images too.
        self.is_scored = self.test_mode or chosen.folds is not None
        #: The rows of the split that the limit keeps.
        self.rows = np.array(limited_rows(dataset, chosen, limit), np.int32)
        self.steps = pipeline
        self.mask_classes = dataset.mask_classes
        self.decoding = dataset.decoding
        # A subclass may choose or swap its samples, after which `digests` would name other images.
        self.image_cache = current_image_cache() if type(self) is Ge2AEDataset else None
        self.digests = dataset.digests_of(chosen)[self.rows]
        # A plug-in's labels may be ones that the resize acts on.
        self.cached_resize = self.image_cache and dataset.kind.is_built_in and CachedResize.of(self.pipeline.transforms)
        self.ignored_label = ignored_label(len(dataset.classes))
        self.data_list = [chosen.samples[row] for row in self.rows]
        self.skip_limits = SkipLimits(class_labels(self.data_list), dataset.classes, class_labels(chosen.samples))
        records = shard_records(self.data_list)
        #: The sampler shuffles and reads shards by their blocks.
        self.blocks = Blocks(records) if records else None
        #: Whether decoding outweighs the Python around it, so that threads gain. In shards they would reread blocks.
        self.has_large_files = _has_large_files(dataset)
        self.read_ahead: dict[int, bytes] = {}
        self.full_init()
        #: Marks the skipped images, in memory that the loader's workers share.
        self.unreadable = torch.zeros(len(self), dtype=torch.bool).share_memory_()

    def __getitem__(self, index: int | SeededIndex) -> dict[str, object]:
        """Load a sample. Another stands in for an unreadable image, unless the split is scored."""
        if isinstance(index, SeededIndex):
            seed_host(index.seed, index.position)
            self.read_ahead = {index.sample: index.content.read()} if index.content else {}
            index = index.sample
        for candidate in self._with_stand_ins(index):
            try:
                return super().__getitem__(candidate)
            except UnreadableImage as error:
                if self.is_scored:
                    raise
                self._skip(candidate, error)
        raise AssertionError("The limits never let all images be skipped.")

    def loaded_row(self, index: int) -> int:
        """Return the row that loading `index` has given: that of its stand-in, if it has proved unreadable."""
        return next(row for row in self._with_stand_ins(index) if not self.unreadable[row])

    def _with_stand_ins(self, index: int) -> Iterator[int]:
        yield index
        yield from self.skip_limits.stand_ins(index)

    def _skip(self, index: int, error: UnreadableImage) -> None:
        if not self.unreadable[index]:
            self.unreadable[index] = True
            logger.warning(f"Skipped in training: {error}")  # On any rank, since each meets its own images.
        if excess := self.skip_limits.excess(self.unreadable.numpy()):
            raise DataError(f"{excess} {error}")

    def load_data_list(self) -> list[Sample]:
        return self.data_list

    def _serialize_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Pickle all samples into one buffer. mmengine makes an array of each first, 300 MB a rank on ImageNet."""
        packed = bytearray()
        ends = np.empty(len(self.data_list), np.int64)
        for index, sample in enumerate(self.data_list):
            # The digest stays with its sample, also in one of mmengine's subsets.
            packed += pickle.dumps({**sample, "digest": int(self.digests[index])} if self.image_cache else sample)
            ends[index] = len(packed)
        self.data_list.clear()
        return np.frombuffer(packed, np.uint8), ends

    def _copy_without_annotation(self) -> BaseDataset:
        """Copy for a subset. mmengine's default memo is shared by all calls, and hands out parts of earlier copies."""
        return super()._copy_without_annotation(memo={})

    def get_data_info(self, idx: int) -> Sample:
        sample = {**super().get_data_info(idx), "decoding": self.decoding}
        if self.image_cache:
            sample["image_cache"] = self.image_cache
        return sample

    def prepare_data(self, idx: int) -> dict[str, object]:
        sample = self.get_data_info(idx)
        sample["mask_classes"] = self.mask_classes
        sample["ignored_label"] = self.ignored_label
        if idx in self.read_ahead:
            sample["content"] = self.read_ahead.pop(idx)
        return (self.cached_resize or self.pipeline)(sample)


def _has_large_files(dataset: Dataset) -> bool:
    is_in_files = bool(dataset.samples) and isinstance(image_source(dataset.samples[0]), ImageFile)
    return is_in_files and bool(dataset.image_stats["size"].mean() >= LARGE_FILE)


class Ge2AELoadImage(BaseTransform):
    """Decodes a sample's image to `img`, in BGR as OpenMMLab expects. The data preprocessor turns it into RGB.

    Args:
        copy_side: The shorter side of the working copy that stands for a large image, or 0 for the full image.
            Where a recipe leaves it out, a dataset sets it if `Ge2AEResize` follows.
    """

    def __init__(self, copy_side: int = 0) -> None:
        self.copy_side = copy_side

    def transform(self, results: Sample) -> Sample:
        if self.copy_side:
            image = working_copy(results, self.copy_side)
            results[FULL_SIZE] = image.full_shape[::-1]
        else:
            pixels = sample_rgb(results)
            image = Reduced(pixels, pixels.shape[:2])
        results["img"] = cv2.cvtColor(image.pixels, cv2.COLOR_RGB2BGR)
        self.note_sizes(results, image)
        return results

    def note_sizes(self, results: Sample, image: Reduced) -> None:
        """Write an image's sizes into its sample, and check the full one against the annotation."""
        results["img_shape"] = image.pixels.shape[:2]
        results["ori_shape"] = image.full_shape
        if "height" in results:
            _check_size(results, (results["height"], results["width"]), "its annotation")


class Ge2AEResize(BaseTransform):
    """Makes the image square. A centre crop follows it, which only the mode `crop` needs.

    Args:
        mode: "squash", "pad" or "crop".
        scale: The side in pixels. Without it, the image keeps its resolution for the random crop that follows.
        fill: The colour of the padding, in the order of the image's channels.
    """

    def __init__(self, mode: str, scale: int | None = None, fill: Sequence[int] = (0, 0, 0)) -> None:
        self.mode = mode
        self.scale = scale
        self.fill = fill

    def transform(self, results: Sample) -> Sample:
        full_size = results.pop(FULL_SIZE, None)
        if self.mode == CROP and not self.scale:  # The random crop may then fall anywhere.
            return results
        image = Image.fromarray(results["img"])
        side = self.scale or self._own_side(*sorted(image.size))
        results["img"] = np.array(resize_image(image, side, self.mode, self.fill, full_size=full_size))
        results["img_shape"] = results["img"].shape[:2]
        return results

    def _own_side(self, shorter: int, longer: int) -> int:
        if self.mode != PAD:
            return shorter
        return longer if longer <= 2 * shorter else min(longer, MAX_PADDED_STRIP)


class Ge2AEPreprocess(BaseTransform):
    """Resizes and crops an image as an encoder's publisher does, pixel for pixel.

    Args:
        size: The side of the result, in pixels.
        resize: The publisher's `mode`, `scale`, `interpolation` and `rounds_down`, as `"$preprocessing"` gives them.
        fill: The colour of any padding, in the order of the image's channels.
    """

    def __init__(self, size: int, resize: Mapping[str, Any], fill: Sequence[int] = (0, 0, 0)) -> None:
        self.size = size
        self.resize = resize
        self.fill = fill

    def transform(self, results: Sample) -> Sample:
        results["img"] = np.array(resize_and_crop(Image.fromarray(results["img"]), self.size, self.fill, **self.resize))
        results["img_shape"] = results["img"].shape[:2]
        return results


class Ge2AELoadMask(BaseTransform):
    """Reads a sample's segmentation mask to `gt_seg_map`, as class indices.

    Args:
        ignore_index: The label that the rest of the config takes for an ignored pixel. It changes no label, and is
            only checked against the data.
    """

    #: Prediction has no labels, and leaves out each transform that says this.
    loads_labels = True

    def __init__(self, ignore_index: int = IGNORED) -> None:
        self.ignore_index = ignore_index

    def transform(self, results: Sample) -> Sample:
        labels = read_labels(results, results["mask_classes"])
        ignored = results.get("ignored_label", IGNORED)
        if ignored != self.ignore_index:
            raise ConfigError(
                f"In this data an ignored pixel is {ignored}. Set ignore_index of Ge2AELoadMask, the heads and the "
                "metric to that, and seg_pad_val too."
            )
        _check_size(results, labels.shape, f"the mask {results['seg_map_path']}")
        results["gt_seg_map"] = labels
        results["seg_fields"] = ["gt_seg_map"]
        return results


def _check_size(sample: Sample, labelled: tuple[int, ...], label_source: str) -> None:
    height, width = sample["ori_shape"]
    if (height, width) != labelled:
        raise DataError(
            f"{sample['img_path']} is {width}×{height} once upright, and {label_source} is "
            f"{labelled[1]}×{labelled[0]}. Resize or rotate one to match the other."
        )
