"""All that a run, `predict` and `export` ask of a task. A subclass overrides what is particular to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from PIL import Image
from torch import nn

from ge2ae.data.dataset import Dataset
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.layout import EncoderLayout
from ge2ae.encoders.overriding import trained_architecture
from ge2ae.encoders.parts import load_classifier_into
from ge2ae.encoders.stored import Part, Provenance, StoredEncoder
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.models.vit import ViT
from ge2ae.utils.errors import UserError


class RunInputs(Protocol):
    """What a behaviour may know of a run's plan."""

    @property
    def config(self) -> Config: ...

    @property
    def dataset(self) -> Dataset: ...

    @property
    def encoder(self) -> StoredEncoder | None: ...

    @property
    def provenance(self) -> Provenance:
        """Of the encoder that the run trains."""


@dataclass(frozen=True)
class Target:
    """Where one image's prediction goes: into files under `out`, or without one, back to the caller."""

    out: Path | None
    name: str
    classes: Sequence[str]
    threshold: float

    def save(self, image: Image.Image | np.ndarray, folder: str) -> str | np.ndarray:
        """The path of the PNG or NumPy file from `out`, or else the array."""
        if self.out is None:
            return np.array(image)
        relative = f"{folder}/{self.name}.{'npy' if isinstance(image, np.ndarray) else 'png'}"
        (path := self.out / relative).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, image) if isinstance(image, np.ndarray) else image.save(path)
        return relative


@dataclass(frozen=True)
class Graph:
    """A whole model as ONNX gets it: from normalised images to one tensor for each of `outputs`."""

    module: nn.Module
    outputs: Sequence[str]


@dataclass(frozen=True)
class Comparison:
    """One prediction against the truth, as the leaderboard's page shows it."""

    text: str
    is_wrong: bool = False
    truth: Image.Image | None = None
    errors: Image.Image | None = None
    #: The classes whose colours the legend explains.
    labels: Sequence[int] = ()


class Behaviour:
    """In each method, `sample` is what the model gives for one image in evaluation, on the CPU."""

    def start(self, model: BaseModel, inputs: RunInputs) -> None:
        """Before the first step of a run that does not resume."""
        if inputs.config.get("keep_classifier"):
            self.load_head(model, self.stored_head(inputs))

    def hooks(self, model: BaseModel) -> list[Hook]:
        return []

    def run(self, runner: Ge2AERunner) -> Mapping[str, object]:
        """Train if the config does, and give the evaluator's scores of the final model."""
        if runner.cfg.train_cfg:
            runner.train()
        return (runner.final.scores or runner.val()) if runner.cfg.get("val_cfg") else {}

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        """What is needed to score any subset of the images again. An array may have any number of rows."""
        return {}

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        """The image's entry in `predictions.json`: plain values, and what `target.save` returns."""
        raise UserError("This task does not predict. Its behaviour needs a method `predict`.")

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image | None:
        return None

    def compare(
        self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float
    ) -> Comparison | None:
        """Unlike in `draw`, the sample has its labels."""
        return None

    def predictor(self, model: BaseModel, config: Config) -> BaseModel:
        """The model as evaluation runs it."""
        return model

    def graph(self, model: BaseModel, config: Config) -> Graph:
        raise UserError(f"A whole {config.task} model cannot be exported. Leave out --keep-head for its encoder.")

    def with_classifier(self, model: BaseModel, classes: Sequence[str]) -> StoredEncoder:
        """The encoder and a linear classifier that together are the model, for timm and transformers."""
        raise UserError("timm and hf keep only a linear classifier. Try --format onnx, or leave out --keep-head.")

    def encoder_layout(self, model: BaseModel, inputs: RunInputs) -> EncoderLayout | None:
        """Where the trained encoder lies in the model, which every checkpoint says. `None` if it is frozen."""
        backbone = getattr(model, "backbone", None)
        if not isinstance(backbone, Ge2AEBackbone) or backbone.frozen:
            return None
        stored = StoredEncoder.of(backbone.encoder, inputs.provenance)
        if isinstance(backbone.encoder, ViT) and backbone.output != "pyramid":
            stored = replace(stored, architecture=trained_architecture(backbone.encoder.architecture, backbone.output))
        # The later prefix wins, so a fresh norm after the pooling takes the place of the final norm that it bypassed.
        return EncoderLayout(stored, {"backbone.encoder.": "", "backbone.readout.fc_norm.": "norm."})

    def trained_encoder(self, model: BaseModel, inputs: RunInputs) -> StoredEncoder | None:
        layout = self.encoder_layout(model, inputs)
        return layout.encoder_in(model) if layout else None

    def stored_head(self, inputs: RunInputs) -> Part:
        """The head that came with the encoder, for `ge2ae test` without a checkpoint."""
        raise UserError(
            "This config continues the encoder's own classifier, and it has none. Give an encoder that has one."
            if inputs.config.get("keep_classifier")
            else "There is nothing to test. Give a CHECKPOINT, or a finetune config and an encoder with a classifier."
        )

    @staticmethod
    def load_head(model: BaseModel, classifier: Part) -> None:
        load_classifier_into(model.backbone, model.head.fc, classifier)
