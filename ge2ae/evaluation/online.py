"""Evaluates the encoder every few epochs of pre-training: RankMe on its own images, and kNN on a labelled folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from mmengine.device import get_device
from mmengine.dist import all_gather_object, get_dist_info
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.data.dataset import Dataset
from ge2ae.data.factory import read_dataset
from ge2ae.data.grouping.notes import invalid_split_reason
from ge2ae.data.images import Decoding, sample_image
from ge2ae.data.splits import evenly_spaced
from ge2ae.data.types import Sample
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.devices import DTYPES, default_workers
from ge2ae.engine.hooks.checkpoint import init_worker
from ge2ae.engine.options import OnlineEvalOptions
from ge2ae.evaluation.heads import Ge2AEKNNHead
from ge2ae.models.architecture import Normalization
from ge2ae.models.encoder import Encoder, normalised_square
from ge2ae.utils.errors import DataError, UnreadableImage
from ge2ae.utils.logging import log, log_about_run, track_progress, warn_on_error
from ge2ae.utils.randomness import preserve_random_state

#: The name of each curve, and its label.
ONLINE_METRICS = {"rankme": "RankMe", "knn_top1": "kNN top-1"}
BATCH_SIZE = 32


class OnlineImages(NamedTuple):
    """The images that are taken from one split, and how their dataset decodes them."""

    samples: Sequence[Sample]
    decoding: Decoding


class Embedded(NamedTuple):
    """Embeddings (N, C) and their labels (N,), on the host."""

    vectors: Tensor
    labels: Tensor


def rank_me(embeddings: Tensor) -> float:
    """Return the effective rank of embeddings (N, C), the RankMe of Garrido et al. (2023).

    It is the exponential of the entropy of their normalised singular values.
    """
    singular = torch.linalg.svdvals(embeddings.double())
    return torch.special.entr(singular / singular.sum()).sum().exp().item()


class OnlineEvalHook(Hook):
    """Evaluates the encoder at an interval of epochs, and adds the scores to the run's curves.

    It works on a copy of the encoder, with random numbers of its own, so it does not change the training.

    Args:
        options: The interval, the number of images, and the labelled folder for kNN, if there is one.
        current_encoder: Returns the encoder as it has been trained so far.
        dataset: The pre-training dataset, on whose images RankMe is computed.
        image_size: The side of the images that the encoder sees.
    """

    def __init__(
        self,
        options: OnlineEvalOptions,
        current_encoder: Callable[[], StoredEncoder],
        dataset: Dataset,
        image_size: int,
    ) -> None:
        self.options = options
        self.current_encoder = current_encoder
        self.image_size = image_size
        self.classes = 0
        splits = [(dataset.train, dataset)]
        if options.data:
            labelled = read_dataset("classes", options.data, options.data_options)
            if not labelled.train.samples or labelled.eval is None:
                raise DataError(f"{labelled.root} has no training images, and kNN needs some. Watch another folder.")
            reason = invalid_split_reason(labelled)
            if reason:
                raise DataError(reason)
            log(f"Watching kNN on {labelled.root}: {labelled.summary}; at most {options.images} images of each split.")
            splits += [(labelled.train, labelled), (labelled.eval, labelled)]
            self.classes = len(labelled.classes)
        #: The images for RankMe, and then kNN's training and scored images.
        self.splits = [
            OnlineImages(evenly_spaced(split.samples, options.images), data.decoding) for split, data in splits
        ]

    @torch.no_grad()
    def after_train_epoch(self, runner: Runner) -> None:
        if not self.options.is_due(runner.epoch + 1, runner.max_epochs):
            return
        local: list[Embedded] = []
        with warn_on_error("this epoch's RankMe and kNN"), preserve_random_state():
            encoder = self.current_encoder().build().eval().to(get_device())
            local = [self._embed(runner, encoder, images) for images in self.splits]
        # Every rank comes here, whatever it met.
        by_rank = all_gather_object([] if runner.stop_request.signal else local)
        if all(by_rank):
            with warn_on_error("this epoch's RankMe and kNN"):
                self._report(runner, [_concatenate(shards) for shards in zip(*by_rank, strict=True)])

    def _embed(self, runner: Runner, encoder: Encoder, images: OnlineImages) -> Embedded:
        """Embed this rank's shard. It gives up when the run is asked to stop, which must not wait for it."""
        rank, ranks = get_dist_info()
        precision = runner.cfg.precision
        loader: DataLoader[Sample] = DataLoader(
            images.samples,  # type: ignore[arg-type]
            BATCH_SIZE,
            sampler=range(rank, len(images.samples), ranks),
            collate_fn=partial(_load_batch, images.decoding, self.image_size, encoder.normalization),
            num_workers=default_workers(),
            worker_init_fn=partial(init_worker, None),
        )
        vectors = [torch.empty(0, encoder.architecture.width)]
        labels = []
        for crops, batch_labels in track_progress(loader, "watching, batches", len(loader)):
            if runner.stop_request.signal:
                break
            if batch_labels:
                with torch.autocast(get_device(), DTYPES[precision], enabled=precision != "fp32"):
                    vectors.append(encoder(crops.to(get_device())).float().cpu())
                labels += batch_labels
        return Embedded(torch.cat(vectors), torch.tensor(labels, dtype=torch.int64))

    def _report(self, runner: Runner, splits: list[Embedded]) -> None:
        scores = {"rankme": rank_me(splits[0].vectors)}
        if self.classes:
            _, bank, scored = splits
            head = Ge2AEKNNHead(self.classes)
            head.fit(bank.vectors, bank.labels)
            predicted = torch.cat([head((rows,)).argmax(1) for rows in scored.vectors.split(256)])
            scores["knn_top1"] = 100 * (predicted == scored.labels).double().mean().item()
        for name, score in scores.items():
            runner.history.add(name, runner.iter // runner.accumulation, score)
        runner.visualizer.add_scalars({f"watch/{name}": score for name, score in scores.items()}, runner.iter)
        listed = ", ".join(f"{ONLINE_METRICS[name]} {score:.1f}" for name, score in scores.items())
        line = f"After epoch {runner.epoch + 1}: {listed}"
        runner.logger.info(line)
        log_about_run(f"  {line}.")


def _concatenate(shards: Sequence[Embedded]) -> Embedded:
    return Embedded(torch.cat([shard.vectors for shard in shards]), torch.cat([shard.labels for shard in shards]))


def _load_batch(
    decoding: Decoding, side: int, normalization: Normalization, samples: list[Sample]
) -> tuple[Tensor, list[int]]:
    """Load crops (B, 3, side, side) and their labels, without the unreadable images, which training skips too."""
    crops = [torch.empty(0, 3, side, side)]
    labels = []
    for sample in samples:
        with suppress(UnreadableImage):
            image = sample_image({**sample, "decoding": decoding})
            crops.append(normalised_square(image, side, normalization)[None])
            labels.append(sample.get("gt_label", -1))
    return torch.cat(crops), labels
