"""Reads several layers of a frozen encoder in one pass, and chooses the best of them on held-out training images."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from mmengine.model import BaseModel

from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.models.layers import BEST, layer_count
from ge2ae.models.readouts import Embedding
from ge2ae.records.result import LayerChoice
from ge2ae.utils.logging import log_about_run

#: A task that fits nothing chooses on about so many training images at most, in runs of this length from a class.
MAX_IMAGES_TO_CHOOSE = 10_000
RUN_LENGTH = 10


class LayerReader:
    """The layers that a loop reads of its model.

    Args:
        model: The run's model, with any backbone.
        shared: The layers that other runs read of the same encoder. A pass over the images gives those too.

    Attributes:
        in_pass: The layers whose embeddings a pass gives, in rising order. It is empty where it gives only the
            model's own output, such as tokens, maps or the output of a neck.
        is_choosing: Whether the encoder has the option `layer=best`.
        choice: The last choice, with those before it as its folds.
    """

    def __init__(self, model: BaseModel, shared: Iterable[int] = ()) -> None:
        backbone = getattr(model, "backbone", None)
        self.backbone = backbone if isinstance(backbone, Ge2AEBackbone) else None
        self.is_choosing = self.backbone is not None and self.backbone.layer == BEST
        self.choice: LayerChoice | None = None
        self.last = layer_count(self.backbone.encoder.architecture) if self.backbone else 0
        self.in_pass: list[int] = []
        if self.backbone and isinstance(self.backbone.readout, Embedding) and not getattr(model, "neck", None):
            self.in_pass = sorted({*self.backbone.layers, *shared})

    @property
    def output(self) -> int:
        """The index of the layer that is read now among the outputs of a pass."""
        return self.in_pass.index(self.backbone.own_layer) if self.backbone and self.in_pass else -1

    @property
    def variants(self) -> dict[int, tuple[object, ...]]:
        """What tells each output of a pass from the usual embedding in the feature cache, by its index."""
        if not self.in_pass:
            return {-1: self.variant}
        return {index: self._variant([layer]) for index, layer in enumerate(self.in_pass)}

    @property
    def variant(self) -> tuple[object, ...]:
        """What tells a whole pass from one for the usual embedding."""
        return self._variant(self.in_pass or (self.backbone.layers if self.backbone else []))

    def _variant(self, layers: list[int]) -> tuple[object, ...]:
        return () if layers in ([], [self.last]) else ("layers", *layers)

    @contextmanager
    def whole_pass(self) -> Iterator[None]:
        """Within the block, the model gives an output for each layer `in_pass`."""
        if self.backbone is None:
            yield
            return
        with self.backbone.reading(self.in_pass):
            yield

    def choose(self, score: Callable[[], float | None]) -> None:
        """With `layer=best`, set the model to the layer that scores highest, and of equals to the latest.

        Args:
            score: Scores the layer that the model is set to, on training images alone. It gives `None` if none of
                them can be held out, and the last layer is then read.
        """
        if not (self.is_choosing and self.backbone):
            return
        scores = []
        for layer in range(1, self.last + 1):
            self._set(layer)
            scores.append(score())
        scored = [(each, layer) for layer, each in enumerate(scores, 1) if each is not None]
        _, chosen = max(scored, default=(None, self.last))
        folds = [*self.choice.folds, self.choice.chosen] if self.choice else []
        self.take(LayerChoice(scores, chosen, folds))
        if scored:
            log_about_run(f"Layer {chosen} of {self.last} does best on held-out training images.")

    def take(self, choice: LayerChoice) -> None:
        """Set the model to the layer that has been chosen."""
        self.choice = choice
        self._set(choice.chosen)

    def _set(self, layer: int) -> None:
        assert self.backbone is not None
        self.backbone.layer = layer if layer < self.last else None


def rows_to_choose_on(labels: np.ndarray) -> list[int]:
    """Return the rows of all labels (N,), or of a sample in which the images keep others of their class."""
    stride = math.ceil(len(labels) / MAX_IMAGES_TO_CHOOSE)
    is_taken = np.arange(len(labels)) // RUN_LENGTH % stride == 0
    return sorted(labels.argsort(kind="stable")[is_taken].tolist())
