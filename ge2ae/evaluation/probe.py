"""The loops that fit a head to the frozen features of the training split, and then score it on the other split."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.dist import barrier
from mmengine.model import BaseModel, is_model_wrapper
from mmengine.runner import Runner, ValLoop
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.engine.devices import explain_memory_errors
from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.engine.inputs import OpenInputs
from ge2ae.engine.options import CacheLimits, Precision
from ge2ae.evaluation.cross_validation import ROWS_AT_ONCE, FoldAssignment, OutOfFold, iter_folds, labelled_samples
from ge2ae.evaluation.feature_cache import Entry, cached_embeddings
from ge2ae.evaluation.features import (
    Features,
    FrozenEncoder,
    compute_embeddings,
    image_count,
    in_batches,
)
from ge2ae.evaluation.frozen_pass import ARITHMETIC
from ge2ae.evaluation.gathering import EMBEDDINGS_ADVICE, PASS_ADVICE
from ge2ae.evaluation.image_keys import ImageKeys
from ge2ae.evaluation.layers import LayerReader
from ge2ae.evaluation.precision import remembered_precision, safe_precision
from ge2ae.evaluation.shots import find_draw
from ge2ae.evaluation.token_cache import SCORED, TRAINING
from ge2ae.utils.storage import fingerprint


@dataclass
class SharedFeatures:
    """The caches that the probe runs of one process share.

    Attributes:
        folder: The feature cache, which other processes share too.
        tokens: The tokens or maps of at most one dataset, since they are large, by their entries and images.
        layers: The layers that other runs read of the encoder, whose embeddings a pass stores too.
    """

    folder: Path
    tokens: dict[tuple[object, ...], Any] = field(default_factory=dict)
    layers: Sequence[int] = ()

    def free_tokens(self) -> None:
        """Make room before a pass for other tokens, since the limits of `token_cache` are for the whole process."""
        self.tokens.clear()
        torch.cuda.empty_cache()  # What PyTorch keeps of earlier runs would not count as free.


class FrozenLoop(ValLoop, ABC):
    """A validation loop that first fits the model's head to its frozen backbone. A subclass implements `fit`.

    Args:
        runner: The runner, which mmengine passes.
        dataloader: The loader of the scored images.
        evaluator: The metrics.
        fit_dataloader: The config of the loader of the training images.

    Attributes:
        shared: What earlier runs have left. The caller may replace it before the loop runs.
        model_key: A fingerprint of the model before its head. Nothing is cached unless the caller sets it.
        seconds_saved: The time that other runs took to compute the features which this one reused.
        precision: The precision in which the features are computed.
        is_fitted: Whether the caller has restored a head that was fitted before, so that the loop only scores it.
        scores: Whether the loop scores its fit. If not, `fit` need not read the scored images.
        train_size: The number of images that the head is fitted to.
        train_assignment: The group and fold of each training image.
        scored_assignment: The group and fold of each scored image.
        scored_train_rows: In cross-validation, the scored images' rows among the training images, whose features
            then serve both. It is `None` unless both loaders see the same pixels.
        chooses_layer: Whether `fit` calls `layers.choose` before it fits, and so takes the option `layer=best`.
        memory_advice: What to tell the user if the memory runs out, other than in the pass of `embeddings`.
    """

    chooses_layer: ClassVar[bool] = False
    memory_advice: ClassVar[str] = EMBEDDINGS_ADVICE

    def __init__(
        self, runner: Runner, dataloader: DataLoader[object], evaluator: object, fit_dataloader: dict[str, Any]
    ) -> None:
        super().__init__(runner, dataloader, evaluator)
        self.fit_dataloader = runner.build_dataloader(fit_dataloader, seed=runner.seed)
        self.limits = CacheLimits.of(runner.cfg)
        self.shared = SharedFeatures(Path(runner.work_dir))
        self.model_key: str | None = None
        self._image_keys: dict[int, ImageKeys | None] = {}
        self.seconds_saved = 0.0
        self._splits_read: set[int] = set()
        self.precision: Precision = "fp32"
        self.is_fitted = False
        self.scores = True
        self.train_size = image_count(self.fit_dataloader)
        self.inputs = getattr(runner, "inputs", OpenInputs())  # mmengine's own runner has none.
        self.train_assignment = FoldAssignment.of(self.fit_dataloader, self.inputs)
        self.scored_assignment = FoldAssignment.of(self.dataloader, self.inputs)
        self.cross_validates = self.train_assignment.folds is not None
        self.scored_train_rows = None
        if self.cross_validates and fit_dataloader["dataset"]["pipeline"] == runner.cfg.val_dataloader.dataset.pipeline:
            self.scored_train_rows = self.train_assignment.rows_of(self.scored_assignment)

    @cached_property
    def layers(self) -> LayerReader:
        """The layers that it reads of the encoder."""
        model = self.runner.model
        return LayerReader(model.module if is_model_wrapper(model) else model, self.shared.layers)

    @abstractmethod
    def fit(self, model: BaseModel) -> Iterable[Sequence[BaseDataElement]]:
        """Fit the head, and return its predictions in batches, for the images that this rank's sampler names."""

    def predictions(self, model: BaseModel) -> Iterable[Sequence[BaseDataElement]]:
        """Return the predictions of a head that is fitted already, exactly as `fit` returns them.

        With this method beside its `fit`, a loop fits once for all scored splits. Without, it fits for each.
        """
        raise NotImplementedError

    @property
    def can_skip_fit(self) -> bool:
        """Whether `predictions` goes with this loop's `fit`. One that is inherited may not know what `fit` does."""
        owner = next(each for each in type(self).__mro__ if vars(each).keys() & {"fit", "predictions"})
        return owner is not FrozenLoop and "predictions" in vars(owner)

    @torch.no_grad()
    def run(self) -> dict[str, Any]:
        """Fit the head, and return the scores of its predictions."""
        with explain_memory_errors(self.memory_advice):
            return self._fit_and_score()

    def _fit_and_score(self) -> dict[str, Any]:
        runner = self.runner
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        with self._cache_to_choose_from():
            self.precision = self._choose_precision(model)
            predictions = self.predictions(model) if self.is_fitted else self.fit(model)
        if not self.scores:
            return {}

        runner.call_hook("before_val")
        runner.call_hook("before_val_epoch")
        for batch, outputs in enumerate(predictions):
            self.evaluator.process(data_samples=outputs)
            runner.call_hook("after_val_iter", batch_idx=batch, data_batch=None, outputs=outputs)
        metrics = self.evaluator.evaluate(image_count(self.dataloader))
        runner.call_hook("after_val_epoch", metrics=metrics)
        runner.call_hook("after_val")
        return metrics

    @torch.no_grad()
    @explain_memory_errors(EMBEDDINGS_ADVICE)
    def embed_all(self) -> tuple[Tensor, Tensor]:
        """Fit nothing, and return the embeddings of the training and any other images, and which could be read."""
        model = self.runner.model
        self.precision = self._choose_precision(model)
        splits = [TRAINING] if self.cross_validates else [TRAINING, SCORED]
        vectors = torch.cat([self.embeddings(model, split) for split in splits])
        sources: list[Any] = [self.loader(split).dataset for split in splits]
        return vectors, ~torch.cat([source.unreadable for source in sources])

    def skip_scoring(self) -> None:
        """Let `run` only fit the head: to all training images, with no folds."""
        self.scores = False
        self.cross_validates = False

    def loader(self, split: int) -> DataLoader[object]:
        """Return the loader of `TRAINING` or `SCORED`."""
        return self.fit_dataloader if split == TRAINING else self.dataloader

    @explain_memory_errors(PASS_ADVICE)
    def embeddings(self, model: BaseModel, split: int, rows: Sequence[int] | None = None) -> Tensor:
        """Return the (N, C) embeddings of `TRAINING` or `SCORED`, or of those `rows` of it, in fp32 on the device.

        Only images that the feature cache lacks are encoded. Every rank must call this, and each gets the whole.
        """
        loader = self.loader(split)
        rows = range(image_count(loader)) if rows is None else rows
        keys = self.image_keys(split)
        if keys is None:
            return compute_embeddings(model, loader, rows, self.precision)
        encoder = FrozenEncoder(model, self.precision)
        entries = {output: self.entry(keys, *variant) for output, variant in self.layers.variants.items()}
        with self.layers.whole_pass():
            vectors, seconds_saved = cached_embeddings(encoder, loader, keys, rows, entries, self.layers.output)
        if not (self.layers.is_choosing and split in self._splits_read):  # All layers come from one pass.
            self.seconds_saved += seconds_saved
        self._splits_read.add(split)
        return vectors

    def image_keys(self, split: int) -> ImageKeys | None:
        """Return what the feature cache knows a split's images by, or `None` if their embeddings are not cached."""
        if self.model_key and split not in self._image_keys:
            self._image_keys[split] = ImageKeys.of(self.loader(split), self.inputs, self.runner.seed)
        return self._image_keys.get(split)

    def entry(self, keys: ImageKeys, *variant: object) -> Entry:
        """Return the cache's entry for the embeddings of such images, or for a `variant` of what the model gives."""
        name = fingerprint([self.model_key, keys.view, self.precision, ARITHMETIC, *variant])
        return Entry(self.shared.folder / name, self.inputs.encoder.content_hash if self.inputs.encoder else "")

    @contextmanager
    def _cache_to_choose_from(self) -> Iterator[None]:
        """Give a run that chooses its layer a feature cache for the block if it has none, so that one pass will do."""
        if self.model_key or not self.layers.is_choosing:
            yield
            return
        with ExitStack() as stack:
            scratch = partial(TemporaryDirectory, prefix=".layers-", dir=self.runner.work_dir)
            self.model_key = run_on_rank_zero(lambda: stack.enter_context(scratch()))
            self.shared = SharedFeatures(Path(self.model_key))
            yield
            barrier()  # Other ranks may still be reading.
        self.model_key = None
        self._image_keys.clear()

    def _choose_precision(self, model: BaseModel) -> Precision:
        """Return the configured precision, or for `auto` that which a trial chooses, or has chosen for these images."""
        fast = self.runner.cfg.get("precision", "fp32")
        if fast == "fp32" or not self.runner.cfg.get("precision_is_automatic"):
            return fast
        splits = [split for split in (TRAINING, SCORED) if image_count(self.loader(split))]
        trial = partial(safe_precision, model, self.loader(splits[0]), fast, len(self.layers.variants))
        known = filter(None, map(self.image_keys, splits))
        verdicts = [(self.entry(keys, "trial", fast, get_device(), *self.layers.variant), keys.ids) for keys in known]
        with self.layers.whole_pass():
            return remembered_precision(verdicts, fast, trial)


class Ge2AEProbeLoop(FrozenLoop):
    """Fits an `EmbeddingHead` to the embeddings of the training images, and scores it.

    Args:
        runner: The runner, which mmengine passes.
        dataloader: The loader of the scored images.
        evaluator: The metrics.
        fit_dataloader: The config of the loader of the training images.
        shots: If given, the head is fitted to this many images of each class.
        seed: Draws those images.
        draw: `"mieb"` for the very images that MIEB takes in its draw number `seed`, or `"random"`.
    """

    chooses_layer = True

    def __init__(
        self,
        runner: Runner,
        dataloader: DataLoader[object],
        evaluator: object,
        fit_dataloader: dict[str, Any],
        shots: int | None = None,
        seed: int = 0,
        draw: str = "random",
    ) -> None:
        super().__init__(runner, dataloader, evaluator, fit_dataloader)
        self.shots = shots
        self.seed = seed
        self.draw = find_draw(draw)
        self.drawn_rows = None
        if shots:
            labels = (self.fit_dataloader.dataset.get_data_info(row)["gt_label"] for row in range(self.train_size))
            self.drawn_rows = self.draw(labels, shots, seed)
            self.train_size = len(self.drawn_rows)

    def fit(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        if self.cross_validates:
            return self._cross_validate(model).predictions(list(self.dataloader.sampler))
        has_choice = model.head.candidates or self.layers.is_choosing
        groups = self.train_assignment.groups if has_choice else None  # They may take a search through all images.
        if groups is not None and self.drawn_rows is not None:
            groups = groups[self.drawn_rows]
        self._choose_and_fit(model, partial(self._features, model, TRAINING, self.drawn_rows), groups)
        return self.predictions(model) if self.scores else iter(())

    def predictions(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        scored = self._features(model, SCORED)
        batches = torch.tensor(list(self.dataloader.sampler)).split(ROWS_AT_ONCE)
        return (predict_samples(model, scored.vectors[rows], scored.labels[rows]) for rows in batches)

    def _cross_validate(self, model: BaseModel) -> OutOfFold:
        """Score each fold, and leave the head fitted to all images."""

        @lru_cache(maxsize=2)
        def read(split: int, output: int) -> Features:  # Each fold may choose a layer, and so an output, of its own.
            if split == SCORED and self.scored_train_rows is not None:
                return read(TRAINING, output).select(self.scored_train_rows)
            return self._features(model, split)

        def fit_to(rows: np.ndarray) -> None:
            if self.shots:
                labels = read(TRAINING, self.layers.output).labels
                rows = rows[self.draw(labels[rows].tolist(), self.shots, self.seed)]
            groups = self.train_assignment.groups[rows]
            self._choose_and_fit(model, lambda: read(TRAINING, self.layers.output).select(rows.tolist()), groups)

        scores = None
        for train_rows, scored_rows in iter_folds(self.train_assignment, self.scored_assignment):
            fit_to(train_rows)
            scored = read(SCORED, self.layers.output)
            scores = scores or model.head.out_of_fold(scored.labels, self.scored_assignment.folds)
            for batch in in_batches(scored_rows.tolist(), ROWS_AT_ONCE):
                scores.add(batch, model.head((scored.vectors[list(batch)],)))
        fit_to(np.arange(image_count(self.fit_dataloader)))
        assert scores is not None
        return scores

    def _choose_and_fit(self, model: BaseModel, features: Callable[[], Features], groups: np.ndarray | None) -> None:
        """Choose any layer and fit the head, on the training images whose `features` at the model's layer are given."""
        self.layers.choose(lambda: model.head.held_out_score(*features(), groups))
        fit_head(model, features(), groups)

    def _features(self, model: BaseModel, split: int, rows: list[int] | None = None) -> Features:
        return Features(self.embeddings(model, split, rows), model.head.read_targets(self.loader(split), rows))


def predict_samples(model: BaseModel, features: Tensor, labels: Tensor) -> list[BaseDataElement]:
    """Run the head on a batch of its features, and return the data samples that the evaluator takes, on the host."""
    return [sample.cpu() for sample in model.head.predict((features,), labelled_samples(labels))]


@torch.no_grad()
def fit_head(model: BaseModel, features: Features, groups: np.ndarray | None = None) -> None:
    """Fit the model's `EmbeddingHead`, after it has chosen among its candidates, if it has any.

    Args:
        model: A model whose `head` is fitted in place.
        features: The embeddings and labels of the training images.
        groups: (N,) Each image's group. The choice holds out whole groups. By default, each image is one.
    """
    head = model.head
    if head.candidates:
        if groups is None:
            groups = np.arange(len(features.labels))
        head.tune(features.vectors, features.labels, groups)
    head.fit(features.vectors, features.labels)
