"""Runs a frozen encoder over a split, and reads the labels that go with its features."""

import gc
from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple, cast

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
from mmcv.transforms import CenterCrop, Resize
from mmdet.datasets import transforms as detection
from mmengine.dataset import default_collate
from mmengine.device import get_device
from mmengine.dist import is_distributed
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from mmpretrain.datasets.transforms import EfficientNetCenterCrop, PackInputs, ResizeEdge
from mmpretrain.models import ClsDataPreprocessor
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.data.dataset import Sample
from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AELoadImage, Ge2AEPreprocess, Ge2AEResize
from ge2ae.data.pipeline.large_images import ThreadedBatches
from ge2ae.engine.dist import all_reduce_sum, gather_sharded, shard_indices
from ge2ae.engine.options import Precision
from ge2ae.evaluation.cpu_kernels import keep_freed_memory
from ge2ae.evaluation.frozen_pass import FrozenPass
from ge2ae.evaluation.gathering import EmbeddingTable, on_device
from ge2ae.utils.cores import cores_of_rank
from ge2ae.utils.logging import Progress, detail

#: On a CPU, larger batches no longer fit the cache.
CPU_PIXELS_AT_ONCE = 8 * 224**2
#: Each holds a few copies of a full image.
MAX_DECODING_THREADS = 8
#: The transforms that draw nothing at random, make an image's pixels from those alone, and leave its class alone.
PIXEL_TRANSFORMS = (
    Ge2AELoadImage,
    Ge2AEResize,
    Ge2AEPreprocess,
    CenterCrop,
    EfficientNetCenterCrop,
    Resize,
    ResizeEdge,
    PackInputs,
    detection.LoadAnnotations,
    detection.Resize,
    detection.PackDetInputs,
)


class Encoded(NamedTuple):
    """One batch after the encoder.

    Attributes:
        outputs: What the head gets, in fp32: the backbone's outputs, each with the batch first.
        samples: The images' data samples, with their labels.
    """

    outputs: tuple[Tensor, ...]
    samples: list[BaseDataElement]


class Features(NamedTuple):
    """The embeddings of images of one split.

    Attributes:
        vectors: (N, C) The embeddings, in fp32.
        labels: (N,) The images' labels.
    """

    vectors: Tensor
    labels: Tensor

    def select(self, rows: list[int]) -> "Features":
        """Return those rows, which must rise. All of them need no copy."""
        return self if len(rows) == len(self.labels) else Features(self.vectors[rows], self.labels[rows])


class FrozenEncoder:
    """Runs all of a model that lies before its head, without gradients.

    Args:
        model: An OpenMMLab model with `data_preprocessor` and `extract_feat`. It is put in evaluation mode.
        precision: The precision of the autocast that it runs under.
    """

    def __init__(self, model: BaseModel, precision: Precision = "fp32") -> None:
        self.model = model.eval()
        self.precision = precision
        self.frozen_pass = FrozenPass(model, precision)
        if get_device() == "cpu":
            keep_freed_memory()

    @torch.no_grad()
    def encode(self, batch: object) -> Encoded:
        """Encode one batch as a loader collates it."""
        parts: list[tuple[Tensor, ...]] = []
        samples: list[BaseDataElement] = []
        for piece in self._pieces(batch):
            prepared = self.model.data_preprocessor(piece, False)
            parts += map(self.frozen_pass, prepared["inputs"].split(_images_at_once(prepared["inputs"])))
            samples += prepared["data_samples"] or []
        outputs = tuple(torch.cat(output).float().contiguous() for output in zip(*parts, strict=True))
        return Encoded(outputs, samples)

    def _pieces(self, batch: Any) -> list[object]:
        """Cut a batch of pixels so that a CPU normalises each piece within its cache, just before it is encoded."""
        is_plain = type(self.model.data_preprocessor) is ClsDataPreprocessor and isinstance(batch["inputs"], Tensor)
        if not (is_plain and get_device() == "cpu" and batch.get("data_samples")):
            return [batch]
        size = _images_at_once(batch["inputs"])
        pairs = zip(batch["inputs"].split(size), in_batches(batch["data_samples"], size), strict=True)
        return [{"inputs": images, "data_samples": samples} for images, samples in pairs]

    def encode_batches(self, loader: DataLoader[object], batches: Sequence[Sequence[int]]) -> Iterator[Encoded]:
        """Encode the given batches of indices into the loader's dataset, in place of what its own sampler gives."""
        if get_device() != "cpu":  # On a CPU, a compiled pass is no faster than ours.
            self.frozen_pass.extract.expect(sum(map(len, batches)))
        return map(self.encode, load_batches(loader, batches))

    def encode_rows(self, loader: DataLoader[object], rows: Sequence[int]) -> Iterator[Encoded]:
        """Encode the given images of the loader's dataset in batches of its size, and log the progress."""
        batches = in_batches(rows, loader.batch_size or 1)
        detail(f"Encoding {len(rows)} images" + (" on each rank." if is_distributed() else "."))
        progress = Progress("features, batches", len(batches))
        for done, encoded in enumerate(self.encode_batches(loader, batches), 1):
            yield encoded
            progress.update(done)


def _images_at_once(images: Tensor) -> int:
    return max(CPU_PIXELS_AT_ONCE // images[0, 0].numel(), 1) if images.is_cpu else len(images)


def load_batches(loader: DataLoader[object], batches: Sequence[Sequence[int]]) -> DataLoader[Any]:
    """Return a loader like `loader` that gives these batches of indices into its dataset."""
    if loader.num_workers and batches:
        gc.freeze()  # A full collection writes to every object, which each forked worker then gets a copy of.
    return DataLoader(
        _with_threads(loader),
        batch_sampler=list(map(list, batches)),
        num_workers=min(loader.num_workers, len(batches)),
        collate_fn=loader.collate_fn,
        pin_memory=loader.pin_memory,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context if batches else None,
        prefetch_factor=loader.prefetch_factor if batches else None,
    )


def _with_threads(loader: DataLoader[object]) -> Any:
    """Return the loader's dataset, which decodes on all cores if its images are large. The encoder waits for those."""
    source = loader.dataset
    threads = min(cores_of_rank() // max(loader.num_workers, 1), MAX_DECODING_THREADS)
    if threads > 1 and isinstance(source, Ge2AEDataset) and source.has_large_files and pixel_transforms(loader):
        return ThreadedBatches(source, threads)
    return source


def pixel_transforms(loader: DataLoader[object]) -> list[object] | None:
    """Describe what a loader does to an image, or return `None` if that may depend on more than the image's pixels."""
    source = loader.dataset
    # Any other collation leaves images of several sizes to be padded to the largest of their batch.
    if type(source) is not Ge2AEDataset or getattr(loader.collate_fn, "func", None) is not default_collate:
        return None
    steps = source.pipeline.transforms
    if any(type(step) not in PIXEL_TRANSFORMS for step in steps):
        return None
    return [[type(step).__name__, step.input_key if type(step) is PackInputs else vars(step)] for step in steps]


def in_batches(rows: Sequence[int], size: int) -> list[Sequence[int]]:
    """Cut `rows` into batches of `size`. The last may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def image_count(loader: DataLoader[object]) -> int:
    """Return the length of the loader's dataset."""
    return len(cast(Sized, loader.dataset))


def compute_embeddings(
    model: BaseModel, dataloader: DataLoader[object], rows: Sequence[int] | None = None, precision: Precision = "fp32"
) -> Tensor:
    """Embed the images in `rows`, or all. The ranks share the work, and each gets the whole."""
    rows = range(image_count(dataloader)) if rows is None else rows
    table = EmbeddingTable(len(rows))
    for batch in FrozenEncoder(model, precision).encode_rows(dataloader, shard_indices(rows)):
        table.add(batch.outputs[-1])
    share_skipped_images(dataloader)
    return on_device(table.gather())


def on_any_rank(marks: np.ndarray) -> np.ndarray:
    """Return which of the booleans are true on at least one rank."""
    if not (is_distributed() and marks.size):
        return marks
    return all_reduce_sum(torch.tensor(marks, dtype=torch.int32, device=get_device())).cpu().numpy() > 0


def share_skipped_images(loader: DataLoader[object]) -> None:
    """Let every rank know of the training images that any rank has found unreadable."""
    if isinstance(loader.dataset, Ge2AEDataset):
        marks = loader.dataset.unreadable.numpy()
        marks[:] = on_any_rank(marks)


def embedded_samples(loader: DataLoader[object], rows: Sequence[int] | None = None) -> Iterator[Sample]:
    """Yield the sample, with its labels, of each of `rows` or of all, without decoding any image.

    Call it after they have been embedded. An unreadable training image then gives the sample of its stand-in.
    """
    source: Any = loader.dataset
    rows = range(image_count(loader)) if rows is None else rows
    has_stand_ins = isinstance(source, Ge2AEDataset) and source.unreadable.any()
    return map(source.get_data_info, map(source.loaded_row, rows) if has_stand_ins else rows)


def class_labels(loader: DataLoader[object], rows: Sequence[int] | None = None) -> Tensor:
    """Return the class index of the loader's images in `rows`, or of all. Every rank must call it."""
    rows = range(image_count(loader)) if rows is None else rows
    if pixel_transforms(loader) is not None:
        return torch.tensor([sample["gt_label"] for sample in embedded_samples(loader, rows)], device=get_device())
    # A user's own transform or dataset may change the labels as it loads them.
    batches = load_batches(loader, in_batches(shard_indices(rows), loader.batch_size or 1))
    labels = torch.cat([sample.gt_label for batch in batches for sample in batch["data_samples"]])
    return gather_sharded(labels.to(get_device()), len(rows))
