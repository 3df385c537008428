"""The loop of `frozen-det`: it keeps a frozen encoder's maps, trains a `Ge2AEBoxHead` on them, and scores its boxes."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ge2ae.compat  # noqa: F401

import torch
from mmengine.dist import all_gather_object, broadcast, get_dist_info
from mmengine.model import BaseModel
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.engine.devices import DTYPES
from ge2ae.engine.dist import all_reduce_max, all_reduce_sum, shard_indices, shard_size
from ge2ae.evaluation.attentive import rate_factor
from ge2ae.evaluation.box_head import STRIDE, Ge2AEBoxHead, Objects
from ge2ae.evaluation.features import FrozenEncoder, image_count, in_batches, share_skipped_images
from ge2ae.evaluation.gathering import TOKENS_ADVICE, check_finite_features
from ge2ae.evaluation.probe import FrozenLoop
from ge2ae.evaluation.token_cache import SCORED, TRAINING, RowStore
from ge2ae.utils.errors import ConfigError, Diverged
from ge2ae.utils.logging import detail, log, track_progress
from ge2ae.utils.randomness import preserve_random_state

#: The projection's rate is scaled by this over the map's width, so that a step moves it alike for every encoder.
BASE_WIDTH = 384
#: A batch without objects has a loss that is divided by nothing.
MAX_GRADIENT_NORM = 10.0
#: With a greater share of the training boxes thinner than a cell, the score gets a caution.
MAX_THIN_SHARE = 0.5


class Maps(NamedTuple):
    """This rank's images of one split, after the encoder.

    Attributes:
        store: Their maps, each (C, h, w).
        samples: Their data samples, on the host.
        seconds: The time that the pass took.
    """

    store: RowStore
    samples: list[BaseDataElement]
    seconds: float


class Ge2AEBoxLoop(FrozenLoop):
    """Computes the maps once, trains a `Ge2AEBoxHead` on them, and scores it.

    Args:
        runner: The runner, which mmengine passes.
        dataloader: The loader of the scored images.
        evaluator: The metrics.
        fit_dataloader: The config of the loader of the training images.
        seed: Decides the head's first weights, its dropout and the order of the images.
    """

    memory_advice = TOKENS_ADVICE

    def __init__(
        self,
        runner: Runner,
        dataloader: DataLoader[object],
        evaluator: object,
        fit_dataloader: dict[str, Any],
        seed: int = 0,
    ) -> None:
        super().__init__(runner, dataloader, evaluator, fit_dataloader)
        self.seed = seed

    def fit(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        head = model.bbox_head
        maps = self._training_maps(model)
        shards = all_gather_object([head.objects(sample) for sample in maps.samples])
        images = [objects for turn in zip(*shards, strict=True) for objects in turn][: self.train_size]
        head.cautions = _thin_box_cautions(images)
        with preserve_random_state():
            torch.manual_seed(self.seed)
            head.reset(*_standardisation(maps.store, self.train_size), grid=maps.store.memory.shape[2:])
            _train(head, maps.store, images)
        return self.predictions(model)

    def predictions(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        for maps, samples in self._batches(model, SCORED):
            found = model.bbox_head.predict((maps.float(),), samples)
            yield model.add_pred_to_datasample([sample.new() for sample in samples], [each.cpu() for each in found])

    def _training_maps(self, model: BaseModel) -> Maps:
        key = self._key(TRAINING)
        if key in self.shared.tokens:
            detail("Using the maps of the run before.")
            self.seconds_saved += self.shared.tokens[key].seconds
        else:
            self.shared.free_tokens()
            for _ in self._encode(model, TRAINING):
                pass
            share_skipped_images(self.fit_dataloader)
        return self.shared.tokens[key]

    def _batches(self, model: BaseModel, split: int) -> Iterator[tuple[Tensor, list[BaseDataElement]]]:
        """Yield this rank's maps and samples of a split: those that an earlier run has kept, or else new ones."""
        kept = self.shared.tokens.get(self._key(split))
        if kept is None:
            yield from self._encode(model, split)
            return
        self.seconds_saved += kept.seconds
        for rows in in_batches(range(len(kept.samples)), self.loader(split).batch_size or 1):
            yield kept.store.read(rows), [kept.samples[row] for row in rows]

    def _encode(self, model: BaseModel, split: int) -> Iterator[tuple[Tensor, list[BaseDataElement]]]:
        """Yield this rank's maps and samples of a split, and keep them if there is room for all."""
        loader = self.loader(split)
        rows = shard_indices(range(image_count(loader)))
        store = None
        samples = []
        seconds = 0.0
        started = time.monotonic()
        for outputs, batch in FrozenEncoder(model, self.precision).encode_rows(loader, rows):
            maps = outputs[-1].to(DTYPES[self.precision])
            check_finite_features(maps)
            if store is None:
                store = self._open_store(maps[0], len(rows), is_needed=split == TRAINING)
            on_host = [sample.cpu() for sample in batch]
            if store.capacity:
                store.append(maps)
                samples += on_host
            seconds += time.monotonic() - started
            yield maps, on_host
            started = time.monotonic()
        if store:
            self.shared.tokens[self._key(split)] = Maps(store, samples, seconds)

    def _open_store(self, like: Tensor, count: int, is_needed: bool) -> RowStore:
        """Make room for `count` maps. Without enough, return an empty store, or refuse on every rank."""
        held = [kept.store for kept in self.shared.tokens.values()]
        store = RowStore(like, count, self.limits, self.shared.folder, beside=held)
        if is_needed and all_reduce_max(store.capacity < count)[0]:
            raise ConfigError(
                f"The maps of each process take {count * store.row_bytes / 1e9:.2g} GB, and there is room for "
                f"{store.summary}. Raise token_cache.disk_gb, set token_cache.folder, or lower "
                "val_cfg.fit_dataloader.dataset.limit."
            )
        if store.capacity < count:
            log("The scored images' maps are not kept for further seeds. Raising token_cache.disk_gb would keep them.")
            return RowStore(like, 0, self.limits, self.shared.folder)
        detail(f"The maps of {count} images take {store.summary}.")
        return store

    def _key(self, split: int) -> tuple[object, ...]:
        """Identify a split's maps and labels. Those that other runs cannot recognise belong to this one alone."""
        keys = self.image_keys(split)
        if keys is None:
            return self.runner.experiment_name, split
        return self.entry(keys, *self.layers.variant), keys.labelled


def _standardisation(store: RowStore, count: int) -> tuple[Tensor, Tensor]:
    """Return each channel's mean (C,) over all ranks' `count` maps, and the gain that gives it a variance of 1."""
    sums = store.memory.new_zeros(2, store.memory.shape[1], dtype=torch.float64)
    for _, maps in store.chunks(0, shard_size(count), 1):
        values = maps[0].flatten(1).double()
        sums += torch.stack([values.mean(1), values.square().mean(1)])
    mean, mean_square = all_reduce_sum(sums) / count
    variance = mean_square - mean.square()
    gain = torch.where(variance > 1e-12 * mean_square, variance.rsqrt(), 0)  # A constant channel tells nothing.
    return mean.float(), gain.float()


@torch.enable_grad()
def _train(head: Ge2AEBoxHead, store: RowStore, images: Sequence[Objects]) -> None:
    """Train with AdamW, a linear warm-up and a cosine decay.

    The head is too small to gain from sharing a step, so every rank takes the whole of it, and rank 0's result counts.
    """
    device = store.memory.device
    images = [Objects(each.scored.to(device), each.ignored.to(device)) for each in images]
    size = min(head.batch_size, len(images))
    steps = max(math.ceil(head.epochs * len(images) / size), head.min_steps)
    epochs = [torch.randperm(len(images)) for _ in range(math.ceil(steps * size / len(images)))]
    batches = torch.cat(epochs)[: steps * size].view(steps, size).tolist()

    projection = [head.weight, head.bias]
    weights = [tensor.requires_grad_() for tensor in (*projection, *head.parameters())]
    optimizer = torch.optim.AdamW(head.parameters(), head.rate, weight_decay=head.weight_decay, fused=True)
    optimizer.add_param_group({"params": projection, "lr": head.rate * BASE_WIDTH / len(head.mean)})
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, steps))
    head.train()
    for rows in track_progress(batches, "the head, step", steps):
        optimizer.zero_grad()
        head.batch_loss(_read_from_all_ranks(store, rows), [images[row] for row in rows]).backward()
        torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)
        optimizer.step()
        schedule.step()
    head.eval()

    optimizer.zero_grad()
    for tensor in weights:
        broadcast(tensor.requires_grad_(False))
    if not all(tensor.isfinite().all() for tensor in weights):
        raise Diverged(f"The head diverged at the learning rate {head.rate:g}. Lower model.bbox_head.rate.")


def _read_from_all_ranks(store: RowStore, rows: Sequence[int]) -> Tensor:
    """Return the maps (B, C, h, w) of these images in fp32, whichever rank holds each."""
    rank, ranks = get_dist_info()
    maps = store.memory.new_zeros(len(rows), *store.memory.shape[1:], dtype=torch.float32)
    for place, row in enumerate(rows):
        if row % ranks == rank:
            maps[place] = store.read([row // ranks])[0]
    return all_reduce_sum(maps).contiguous(memory_format=torch.channels_last)


def _thin_box_cautions(images: Sequence[Objects]) -> list[str]:
    boxes = torch.cat([each.scored.bboxes for each in images])
    share = ((boxes[:, 2:] - boxes[:, :2]).amin(1) < STRIDE).float().mean().item()
    if not share > MAX_THIN_SHARE:
        return []
    return [
        f"{share:.0%} of the training boxes are under {STRIDE} px wide or high at this size, too small for the head. "
        "Raise the size with --cfg-options image_size=N."
    ]
