"""Where a sample's image is stored: in a file of its own, in an array, or in a shard. `images.py` decodes it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ge2ae.data.cache import digest_of
from ge2ae.data.shards.reader import ShardRecord, read_shard_record
from ge2ae.data.types import Sample, fields_of
from ge2ae.utils.errors import UnreadableImage

#: The keys of a sample that `image_source` needs. The others are labels.
IMAGE_KEYS = frozenset({"img_path", "rgb", "array_index", "member"})


@dataclass(frozen=True)
class ImageBytes:
    """The content of an image file, with the name under which errors report it."""

    content: bytes
    name: str = ""

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class ImageSource(ABC):
    """One stored image. It is made from a sample when it is needed, so that a long list of samples holds none.

    Attributes:
        name: The sample's `img_path`.
    """

    name: str

    @abstractmethod
    def read(self) -> ImageBytes | np.ndarray:
        """Return the image as it is stored: an encoded file, or (H, W, RGB) pixels."""

    @property
    def digest(self) -> int:
        """A hash of the stored bytes. `Dataset.image_stats` has those of all images, from a cache."""
        stored = self.read()
        return digest_of(memoryview(stored.content) if isinstance(stored, ImageBytes) else stored.data)


class ImageFile(ImageSource):
    """An image in a file of its own, whose path is `name`."""

    def read(self) -> ImageBytes:
        try:
            return ImageBytes(Path(self.name).read_bytes(), self.name)
        except (OSError, ValueError) as error:
            raise unreadable_image(self.name, error) from error


@dataclass(frozen=True, eq=False)
class ImageArray(ImageSource):
    """An image that its layout has decoded. Many may share one `name`, as those of a CIFAR batch do."""

    pixels: np.ndarray

    def read(self) -> np.ndarray:
        return self.pixels


@dataclass(frozen=True, eq=False)
class ShardImage(ImageSource):
    """An image inside a tar or Parquet file.

    Attributes:
        record: Where it lies.
        content: Its bytes, if the sampler has read them ahead, as it does in training.
    """

    record: ShardRecord
    content: bytes | None = None

    def read(self) -> ImageBytes:
        return ImageBytes(self.content or read_shard_record(self.record), self.name)

    @property
    def digest(self) -> int:
        return self.record.digest


def image_source(sample: Sample) -> ImageSource:
    """Return where the sample's image is stored."""
    fields = fields_of(sample)
    name = str(fields.get("img_path", ""))
    if "rgb" in fields:
        return ImageArray(name, fields["rgb"])
    if "member" in fields:
        return ShardImage(name, fields["member"], fields.get("content"))
    return ImageFile(name)


def relative_name(sample: Sample, root: Path) -> str:
    """Return the image's path from the data's folder. `#` and its index follow where one file holds many arrays."""
    name = str(sample.get("img_path", "")).removeprefix(f"{root}/")
    return f"{name}#{sample['array_index']}" if "array_index" in sample else name


def shard_records(samples: Iterable[Sample]) -> list[ShardRecord]:
    """Return the records of the samples that lie in shards, without making a source for each."""
    return [sample["member"] for sample in samples if "member" in sample]


def unreadable_image(name: object, cause: object) -> UnreadableImage:
    """Return the error for an image that cannot be opened or decoded."""
    return UnreadableImage(f"The image {name} cannot be read ({cause}). Replace or remove it.")
