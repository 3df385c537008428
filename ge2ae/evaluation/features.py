"""Runs a frozen encoder over a split, in the fastest precision that keeps its features apart."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import nullcontext
from typing import NamedTuple, cast

import torch
from mmengine.device import get_device
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.engine.devices import DTYPES, choose_precision
from ge2ae.engine.dist import all_reduce_max, gather_sharded, shard_indices
from ge2ae.engine.options import Precision
from ge2ae.evaluation.cpu_kernels import OneDnnMode, keep_freed_memory
from ge2ae.utils.errors import UserError
from ge2ae.utils.logging import Progress, log

#: The number of images on which `safe_precision` compares two precisions.
TRIAL_IMAGES = 8
#: The most that rounding may move the features, as a share of their spread over images. See `docs/reference/tasks.md`.
MAX_ROUNDING = 0.08
#: On a CPU, larger batches no longer fit the cache.
CPU_PIXELS_AT_ONCE = 8 * 224**2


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
        has_onednn = get_device() == "cpu" and choose_precision("auto") == "bf16"
        self.kernels = OneDnnMode(DTYPES[precision]) if has_onednn and precision != "fp16" else nullcontext()
        if get_device() == "cpu":
            keep_freed_memory()

    @torch.no_grad()
    def encode(self, batch: object) -> Encoded:
        """Encode one batch as a loader collates it."""
        prepared = self.model.data_preprocessor(batch, False)
        images = prepared["inputs"]
        is_reduced = self.precision != "fp32"
        at_once = max(CPU_PIXELS_AT_ONCE // images[0, 0].numel(), 1) if images.is_cpu else len(images)
        with torch.autocast(get_device(), DTYPES[self.precision], enabled=is_reduced), self.kernels:
            parts = [self.model.extract_feat(part) for part in images.split(at_once)]
        outputs = tuple(torch.cat(output).float() for output in zip(*parts, strict=True))
        return Encoded(outputs, prepared["data_samples"])

    def encode_batches(self, loader: DataLoader[object], batches: Sequence[Sequence[int]]) -> Iterator[Encoded]:
        """Encode the given batches of indices into the loader's dataset, in place of what its own sampler gives."""
        chosen = DataLoader(
            loader.dataset,
            batch_sampler=list(map(list, batches)),
            num_workers=min(loader.num_workers, len(batches)),
            collate_fn=loader.collate_fn,
            pin_memory=loader.pin_memory,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context if batches else None,
            prefetch_factor=loader.prefetch_factor if batches else None,
        )
        return map(self.encode, chosen)

    def encode_rows(self, loader: DataLoader[object], rows: Sequence[int]) -> Iterator[Encoded]:
        """Encode the given images of the loader's dataset in batches of its size, and log the progress."""
        batches = in_batches(rows, loader.batch_size or 1)
        progress = Progress("features, batches", len(batches))
        for done, encoded in enumerate(self.encode_batches(loader, batches), 1):
            yield encoded
            progress.update(done)


def in_batches(rows: Sequence[int], size: int) -> list[Sequence[int]]:
    """Cut `rows` into batches of `size`. The last may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def image_count(loader: DataLoader[object]) -> int:
    """Return the length of the loader's dataset."""
    return len(cast(Sized, loader.dataset))


def safe_precision(model: BaseModel, loader: DataLoader[object], fast: Precision) -> Precision:
    """Return `fast`, or fp32 if a trial on a few of the loader's images shows that it blurs what tells them apart."""
    if fast == "fp32":
        return fast
    count = image_count(loader)
    rows = sorted({number * count // TRIAL_IMAGES for number in range(TRIAL_IMAGES)})
    batch = loader.collate_fn([loader.dataset[row] for row in rows])
    exact = FrozenEncoder(model).encode(batch).outputs[0]
    try:
        error = FrozenEncoder(model, fast).encode(batch).outputs[0] - exact
        rounding = (error.norm() / (exact - exact.mean(0)).norm()).item()
        is_safe_here = rounding <= MAX_ROUNDING  # False for NaN.
        reason = f"{fast} moves this encoder's features by {rounding:.1%} of their spread"
    except (RuntimeError, TypeError) as failure:  # A user's own module may hold an operation without such a kernel.
        is_safe_here = False
        first_line = str(failure).partition("\n")[0]
        reason = f"this encoder does not run in {fast} ({first_line})"
    (is_unsafe_somewhere,) = all_reduce_max(not is_safe_here)
    precision: Precision = "fp32" if is_unsafe_somewhere else fast
    log(f"Features are computed in {precision}: {reason}. --precision overrides that.")
    return precision


def check_finite_features(features: Tensor) -> None:
    """Refuse features with NaN or infinity, whose score would mean nothing."""
    if not features.isfinite().all():
        raise UserError(
            "The encoder's features are infinite or undefined, so they cannot be scored. Check its weights."
        )


def compute_embeddings(
    model: BaseModel, dataloader: DataLoader[object], rows: Sequence[int] | None = None, precision: Precision = "fp32"
) -> Tensor:
    """Embed the images in `rows`, or all. The ranks share the work, and each gets the whole."""
    rows = range(image_count(dataloader)) if rows is None else rows
    batches = FrozenEncoder(model, precision).encode_rows(dataloader, shard_indices(rows))
    vectors = gather_sharded(torch.cat([batch.outputs[-1] for batch in batches]), len(rows))
    check_finite_features(vectors)
    return vectors


def class_labels(loader: DataLoader[object], rows: Sequence[int] | None = None) -> Tensor:
    """Return the class index of the loader's images in `rows`, or of all, without decoding any."""
    rows = range(image_count(loader)) if rows is None else rows
    return torch.tensor([int(loader.dataset.get_data_info(row)["gt_label"]) for row in rows], device=get_device())


def gather_features(vectors: list[Tensor], labels: list[Tensor], count: int) -> Features:
    """Join every rank's batches of embeddings and labels into those of all `count` images, in their order."""
    features = Features(gather_sharded(torch.cat(vectors), count), gather_sharded(torch.cat(labels), count))
    check_finite_features(features.vectors)
    return features
