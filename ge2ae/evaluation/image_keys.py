"""What the feature cache knows a loader's images by."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import PIL
from torch.utils.data import DataLoader

from ge2ae.data import reduction
from ge2ae.data.cache import digest_of
from ge2ae.data.dataset import Sample
from ge2ae.data.image_source import ImageArray, ImageFile, image_source
from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.engine.inputs import OpenInputs
from ge2ae.evaluation.features import pixel_transforms
from ge2ae.utils.storage import fingerprint

#: The `ctime` is 0 for an image that has no file of its own.
KEY = np.dtype([("id", "<u8"), ("ctime", "<i8")])


@dataclass(frozen=True)
class ImageKeys:
    """Two images of one `view` and one id reach the encoder as the same pixels.

    Attributes:
        view: A fingerprint of how the images are decoded and transformed.
        ids: (N,) The digest of each image's content, or its row if the pipeline may depend on more than that.
        ctimes: (N,) When each file had last changed at the time that it was hashed.
        labelled: A fingerprint of these very images, in their order and with their labels.
        source: The loader's dataset.
    """

    view: str
    ids: np.ndarray
    ctimes: np.ndarray
    labelled: str
    source: Ge2AEDataset

    @classmethod
    def of(cls, loader: DataLoader[object], inputs: OpenInputs, seed: int | None) -> Self | None:
        """Identify a loader's images. Those of a dataset class that is not ours could be anything, and give `None`."""
        source = loader.dataset
        if type(source) is not Ge2AEDataset:
            return None
        dataset = inputs.read(*source.request)
        row_of = {sample["img_path"]: row for row, sample in enumerate(dataset.samples)}
        digests = dataset.image_stats["digest"]
        ctimes = dataset.image_stats["ctime"]

        def key_of(sample: Sample) -> tuple[int, int]:
            image = image_source(sample)
            if isinstance(image, ImageFile):
                return digests[row_of[image.name]], ctimes[row_of[image.name]]
            if isinstance(image, ImageArray):  # The same bytes in another shape are another image.
                return digest_of(repr(image.pixels.shape).encode() + image.pixels.tobytes()), 0
            return image.digest, 0

        keys = np.fromiter(map(key_of, map(source.get_data_info, range(len(source)))), KEY, len(source))
        ids = keys["id"]
        labelled = fingerprint([dataset.digest, dataset.division, source.test_mode, digest_of(ids.tobytes())])
        transforms = pixel_transforms(loader)
        if transforms is None:
            # A transform may draw at random, or read a name or a label. So only these images share, under one seed.
            transforms = [repr(source.steps), loader.batch_size, labelled, seed]
            ids = np.arange(len(source), dtype=np.uint64)
        # Another release may round otherwise when it decodes or resizes.
        versions = [reduction.VERSION, PIL.__version__, cv2.__version__]
        return cls(fingerprint([asdict(source.decoding), versions, transforms]), ids, keys["ctime"], labelled, source)

    def were_loaded(self, rows: Iterable[int]) -> np.ndarray:
        """Tell for each row that has just been loaded whether that gave the image which its id stands for."""
        return np.array([not self.source.unreadable[row] and self._is_unchanged(row) for row in rows], bool)

    def _is_unchanged(self, row: int) -> bool:
        if not self.ctimes[row]:
            return True
        try:
            return Path(self.source.get_data_info(row)["img_path"]).stat().st_ctime_ns == self.ctimes[row]
        except OSError:
            return False
