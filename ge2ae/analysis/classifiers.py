"""A trained classifier, from a classification run's folder or from an encoder that carries one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mmengine.device import get_device
from timm.data import ImageNetInfo
from torch import Tensor, nn

from ge2ae.analysis.images import Framing
from ge2ae.config.resolve import antialias_rule, own_processor_step, scored_preprocessing
from ge2ae.data.options import CROP
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.parts import load_classifier_into
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.stored import CLASSIFIER
from ge2ae.evaluation.heads import Ge2AEKNNHead
from ge2ae.inference.model import load_run
from ge2ae.models.encoder import Encoder
from ge2ae.records.result import RECORD_NAME, read_record
from ge2ae.tasks import find_task
from ge2ae.utils.errors import CheckpointError


@dataclass(frozen=True)
class Classifier:
    """An encoder with its trained head, and the preprocessing that it is evaluated with."""

    encoder: Encoder
    #: Maps normalised images (B, 3, H, W) to logits (B, classes).
    logits: Callable[[Tensor], Tensor]
    classes: Sequence[str]
    image_size: int
    crop_ratio: float
    is_differentiable: bool = True
    resize: str = CROP
    #: The encoder's own image processor, in a run that used it.
    processor: Preprocessing | None = None

    @property
    def framing(self) -> Framing:
        mean_colour = [round(255 * value) for value in self.encoder.normalization.mean]
        return Framing(self.crop_ratio, self.resize, mean_colour, self.processor)


def open_classifier(name: str, source: str) -> Classifier:
    """Load the classifier of a run's folder or of an encoder. `name` is for messages."""
    record_path = Path(source, RECORD_NAME)
    if record_path.is_file():
        record = read_record(record_path)
        if find_task(record.task).label_kind.image_label == "class":
            return _from_run(Path(source), record.image_size)
    return _from_encoder(name, source)


def _from_run(folder: Path, image_size: int) -> Classifier:
    run = load_run(folder)
    return Classifier(
        encoder=run.model.backbone.read_encoder,
        logits=run.model,
        classes=run.classes,
        image_size=image_size,
        crop_ratio=run.config.eval_crop_ratio or 1,
        is_differentiable=not isinstance(run.model.head, Ge2AEKNNHead),
        resize=run.config.get("resize", CROP),
        processor=scored_preprocessing(run.config, image_size) if own_processor_step(run.config) else None,
    )


def _from_encoder(name: str, source: str) -> Classifier:
    stored = open_encoder(source)
    stored.check_is_whole("The encoder's classifier reads its last layer")
    part = stored.parts.get(CLASSIFIER)
    if part is None:
        raise CheckpointError(f"{name} has no classifier. Give the folder of a `linear` or `finetune` run of it.")
    backbone = Ge2AEBackbone(stored, part.settings["output"], antialias=antialias_rule(stored))
    backbone.eval().to(get_device())
    head = nn.Linear(stored.architecture.width, len(part.settings["classes"]), device=get_device())
    load_classifier_into(backbone, head, part)
    return Classifier(
        encoder=backbone.encoder,
        logits=lambda images: head(backbone(images)[0]),
        classes=part.settings["classes"],
        image_size=min(stored.architecture.image_size),
        crop_ratio=Preprocessing.crop_ratio,
    )


def class_display_name(name: str) -> str:
    """Return an ImageNet synset in words, and any other class's name as it is."""
    return _synsets()[name].partition(",")[0] if name in _synsets() else name


@cache
def _synsets() -> dict[str, str]:
    return ImageNetInfo().label_descriptions(as_dict=True)
