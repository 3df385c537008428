"""All that a run, `predict` and `export` ask of a task. A subclass overrides what is particular to it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from numpy.typing import ArrayLike
from PIL import Image
from torch import nn

from ge2ae.data.dataset import Dataset
from ge2ae.data.marks import Marks
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.layout import EncoderLayout
from ge2ae.encoders.overriding import trained_architecture
from ge2ae.encoders.parts import load_classifier_into
from ge2ae.encoders.stored import Part, Provenance, StoredEncoder
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.models.vit import ViT
from ge2ae.records.outcomes import Outcome
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.spreadsheets import Row

if TYPE_CHECKING:
    from ge2ae.graphs.builder import Symbol
    from ge2ae.graphs.pipeline import Prepared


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
        """The provenance of the encoder that the run trains."""


@dataclass(frozen=True)
class Target:
    """Where one image's prediction goes: into files for `ge2ae predict`, or back to the caller of a `TrainedModel`.

    Attributes:
        out: The folder for the files, or `None` if arrays are returned.
        name: The image's path below the folder that all inputs share, which names its files.
        classes: The names of the classes.
        threshold: The least score of a detection that is reported.
    """

    out: Path | None
    name: str
    classes: Sequence[str]
    threshold: float

    def save(self, image: Image.Image | np.ndarray, folder: str) -> str | np.ndarray:
        """Store a result that is too large for JSON, such as a map.

        Args:
            image: A Pillow image, which becomes a PNG, or an array, which becomes a NumPy file.
            folder: The subfolder of `out` for results of this kind.

        Returns:
            The file's path relative to `out`, or without `out`, the result as an array.
        """
        if self.out is None:
            return np.array(image)
        suffix = "npy" if isinstance(image, np.ndarray) else "png"
        relative = f"{folder}/{self.name}.{suffix}"
        path = self.out / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(image, np.ndarray):
            np.save(path, image)
        else:
            image.save(path)
        return relative


@dataclass(frozen=True)
class Graph:
    """A whole model as ONNX gets it.

    Attributes:
        module: A module from normalised images (B, 3, H, W) to one tensor for each output.
        outputs: The names of the outputs.
    """

    module: nn.Module
    outputs: Sequence[str]


@dataclass(frozen=True)
class Agreement:
    """How far an exported graph gives the model's own answers.

    Attributes:
        what: What is counted, in the plural, such as "pixels".
        agreeing: How many of them agree.
        total: How many there are.
    """

    what: str
    agreeing: int
    total: int

    @classmethod
    def of(cls, what: str, verdicts: Iterable[ArrayLike]) -> "Agreement":
        """Count the verdicts on some images.

        Args:
            what: What is counted.
            verdicts: For each image, whether it agrees, or an array that says so of each of its parts.
        """
        counts = [(int(np.count_nonzero(each)), int(np.size(each))) for each in verdicts]
        return cls(what, sum(agreeing for agreeing, _ in counts), sum(total for _, total in counts))


#: For each image, an exported graph's outputs by their names, and the model's own output on the CPU.
Answers = Iterable[tuple[Mapping[str, np.ndarray], BaseDataElement]]


@dataclass(frozen=True)
class Comparison:
    """One prediction against the truth, as the leaderboard's page shows it.

    Attributes:
        text: A sentence on what was right and wrong.
        is_wrong: Whether the page marks the image as a mistake.
        truth: A picture of the labels.
        errors: A picture of where the prediction differs from them.
        labels: The indices of the classes whose colours the legend explains.
        error_legend: What each colour in `errors` means, as its words and its RGB.
    """

    text: str
    is_wrong: bool = False
    truth: Image.Image | None = None
    errors: Image.Image | None = None
    labels: Sequence[int] = ()
    error_legend: Sequence[tuple[str, tuple[int, int, int]]] = ()


class Behaviour:
    """How a task runs, what it keeps of each scored image, and how it predicts, draws and exports.

    Every method has a default, so a subclass overrides only what is particular to its task. Most need `outcome`,
    `predict` and `draw`. If `outcome`, `draw` or `compare` raises, the run warns and still writes its record.
    """

    def start(self, model: BaseModel, inputs: RunInputs) -> None:
        """Prepare the model before the first step of a run that does not resume.

        By default, a config with `keep_classifier` gets the encoder's own classifier as its head.

        Args:
            model: The run's model, with its encoder loaded.
            inputs: The run's config, dataset and encoder.
        """
        if inputs.config.get("keep_classifier"):
            self.load_head(model, self.stored_head(inputs))

    def hooks(self, model: BaseModel) -> list[Hook]:
        """Return further hooks for the runner, by default none.

        Args:
            model: The run's model.
        """
        return []

    def run(self, runner: Ge2AERunner) -> Mapping[str, object]:
        """Train if the config does, and score the final model.

        Args:
            runner: The mmengine runner, built from the run's config.

        Returns:
            The evaluator's scores by their keys, or nothing for a run without validation.
        """
        if runner.cfg.train_cfg:
            runner.train()
        if not runner.cfg.get("val_cfg"):
            return {}
        return runner.final.scores or runner.val()

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        """Return what is needed of one image to score any subset of the images again.

        Args:
            sample: The model's output for one scored image, with its labels, on the CPU.

        Returns:
            Named arrays for `outcomes.npz`, which the task's rescoring function reads. Each may have any number of
            rows. By default there are none.
        """
        return {}

    def columns(self, outcome: Outcome, classes: Sequence[str]) -> Row:
        """Return one image's cells in `predictions.csv`, beside its `path` and its `group`.

        Args:
            outcome: What `outcome` returned for the image.
            classes: The names of the classes.

        Returns:
            Texts and plain numbers, by their columns. By default, they are the outcome's single values.
        """
        return {name: np.asarray(value).item() for name, value in outcome.items() if np.size(value) == 1}

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        """Return one image's entry in `predictions.json`.

        Args:
            sample: The model's output for an image without labels, on the CPU.
            target: The names of the classes, and a place for larger results.

        Returns:
            Plain values, and what `target.save` returns.

        Raises:
            ConfigError: By default, since the task does not predict.
        """
        raise ConfigError("This task does not predict. Its behaviour needs a method `predict`.")

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image | None:
        """Draw a prediction, for the leaderboard's page and for `ge2ae predict`.

        Args:
            rgb: The image (H, W, 3), in 8 bits.
            sample: The model's output for it, on the CPU. It may have no labels.
            classes: The names of the classes.
            threshold: The least score of a detection that is drawn.

        Returns:
            The picture, or by default `None`.
        """
        return None

    def compare(
        self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float
    ) -> Comparison | None:
        """Compare a prediction that `draw` has drawn with the truth, for the leaderboard's page.

        Args:
            rgb: The image (H, W, 3), in 8 bits.
            sample: The model's output for it, with its labels, on the CPU.
            classes: The names of the classes.
            threshold: The least score of a detection that counts.

        Returns:
            The comparison, or by default `None`.
        """
        return None

    def marks(self, sample: BaseDataElement, threshold: float) -> Marks | None:
        """Return what the gallery of mistakes marks on an image. Every scored image is asked, so it must be quick.

        Args:
            sample: The model's output for the image, with its labels, on the CPU.
            threshold: The least score of a detection that counts.

        Returns:
            The marks, or by default `None`, with which the gallery shows the plain image.
        """
        return None

    def predictor(self, model: BaseModel, config: Config) -> BaseModel:
        """Return the model as evaluation runs it, such as with test-time augmentation. By default that is `model`.

        Args:
            model: The trained model, in eval mode.
            config: The run's resolved config.
        """
        return model

    def graph(self, model: BaseModel, config: Config) -> Graph:
        """Return the whole model for `ge2ae export --format onnx --keep-head`.

        Args:
            model: The trained model, in eval mode and on the CPU.
            config: The run's resolved config.

        Raises:
            ConfigError: By default, since only the encoder can be exported.
        """
        raise ConfigError(f"A whole {config.task} model cannot be exported. Leave out --keep-head for its encoder.")

    def raw_graph(self, image: "Prepared", model: BaseModel, config: Config) -> Mapping[str, "Symbol"]:
        """Finish the graph of `ge2ae export --with-preprocessing`, and return its outputs by their names.

        By default they are those of `graph`, without the batch axis. Override this if the answer depends on the
        size of the raw image.

        Args:
            image: The image after the run's evaluation pipeline and its normalisation, in the graph so far.
            model: The trained model, in eval mode and on the CPU.
            config: The run's resolved config.
        """
        graph = self.graph(model, config)
        return image.through(graph.module, graph.outputs)

    def agreement(self, answers: Answers) -> Agreement | None:
        """Compare the answers of the graph from `raw_graph` with the model's own, so that `ge2ae export` can check it.

        Args:
            answers: For each image, the graph's outputs by their names, and the model's sample. It can be read once.

        Returns:
            The agreement, or by default `None`, which leaves the export unchecked.
        """
        return None

    def with_classifier(self, model: BaseModel, classes: Sequence[str]) -> StoredEncoder:
        """Return the encoder and a linear classifier that together are the model, for timm and transformers.

        Args:
            model: The trained model, in eval mode and on the CPU.
            classes: The names of the classes.

        Raises:
            ConfigError: By default, since the head is no linear classifier.
        """
        raise ConfigError("timm and hf keep only a linear classifier. Try --format onnx, or leave out --keep-head.")

    def encoder_layout(self, model: BaseModel, inputs: RunInputs) -> EncoderLayout | None:
        """Return where the trained encoder lies in the model. Every checkpoint says so, and is thus an encoder too.

        Args:
            model: The run's model.
            inputs: The run's config, dataset and encoder.

        Returns:
            The layout, or `None` if the model's `backbone` is frozen or is no `Ge2AEBackbone`.
        """
        backbone = getattr(model, "backbone", None)
        if not isinstance(backbone, Ge2AEBackbone) or backbone.frozen:
            return None
        stored = StoredEncoder.of(backbone.encoder, inputs.provenance)
        if isinstance(backbone.encoder, ViT) and backbone.output != "pyramid":
            stored = replace(stored, architecture=trained_architecture(backbone.encoder.architecture, backbone.output))
        # The later prefix wins, so a fresh norm after the pooling takes the place of the final norm that it bypassed.
        return EncoderLayout(stored, {"backbone.encoder.": "", "backbone.readout.fc_norm.": "norm."})

    def trained_encoder(self, model: BaseModel, inputs: RunInputs) -> StoredEncoder | None:
        """Return the encoder as it has been trained so far, which the run writes as `encoder.safetensors`.

        Args:
            model: The run's model.
            inputs: The run's config, dataset and encoder.

        Returns:
            The encoder that `encoder_layout` finds, or `None` without a layout.
        """
        layout = self.encoder_layout(model, inputs)
        return layout.encoder_in(model) if layout else None

    def stored_head(self, inputs: RunInputs) -> Part:
        """Return the head that came with the encoder, for `keep_classifier` and for `ge2ae test` with no checkpoint.

        Args:
            inputs: The run's config, dataset and encoder.

        Raises:
            ConfigError: By default, since there is none.
        """
        raise ConfigError(
            "This config continues the encoder's own classifier, and it has none. Give an encoder that has one."
            if inputs.config.get("keep_classifier")
            else "There is nothing to test. Give a CHECKPOINT, or a finetune config and an encoder with a classifier."
        )

    @staticmethod
    def load_head(model: BaseModel, classifier: Part) -> None:
        """Load a stored head into the model, by default into the linear layer `head.fc`.

        Args:
            model: The run's model.
            classifier: What `stored_head` returned.
        """
        load_classifier_into(model.backbone, model.head.fc, classifier)
