"""An encoder as it was scored: at the size, and with the resizing, layer, pooling and projection of its run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ge2ae.config.resolve import antialias_rule, is_projected, scored_preprocessing
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.overriding import as_trained, trained_architecture
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.encoders.stored import CLASSIFIER, StoredEncoder
from ge2ae.models.architecture import ViTArchitecture, native_size
from ge2ae.models.vit import ViT
from ge2ae.records.result import MODEL_NAME
from ge2ae.tasks import find_task
from ge2ae.utils.errors import CheckpointError, ConfigError

#: How `ge2ae.embed` and the quick probes resize.
WHOLE_IMAGE = Preprocessing("squash", crop_ratio=1)


@dataclass(frozen=True)
class ScoredEncoder:
    """An encoder with the way in which it is read.

    Attributes:
        stored: The encoder as its source has it.
        encoder: The same, with the native size, the pooling and the resampling of positions that were scored.
        resizing: How images were brought to that size.
        projects: Whether the embedding went through the encoder's projection.
        run_pipeline: The transforms of the run's evaluation, if there is a run.
    """

    stored: StoredEncoder
    encoder: StoredEncoder
    resizing: Preprocessing
    projects: bool = False
    run_pipeline: Sequence[Mapping[str, Any]] = ()

    @property
    def pipeline(self) -> Sequence[Mapping[str, Any]]:
        """The configs of mmpretrain's transforms that resize an image."""
        size = native_size(self.encoder.architecture)
        fill = [round(255 * value) for value in reversed(self.encoder.normalization.mean)]
        resize = {"type": "Ge2AEPreprocess", "size": size, "resize": self.resizing.arguments(size), "fill": fill}
        return self.run_pipeline or [{"type": "Ge2AELoadImage"}, resize, {"type": "PackInputs"}]


def as_embedded(stored: StoredEncoder) -> ScoredEncoder:
    """Read an encoder as `ge2ae.embed` does, but for the encoder option `preprocessing`."""
    resizing = stored.own_preprocessing if "preprocessing" in stored.given else WHOLE_IMAGE
    return ScoredEncoder(stored, stored.resampling(antialias_rule(stored)), resizing)


def as_classifier(source: str) -> ScoredEncoder:
    """Read an encoder as the classifier that it came with does."""
    stored = open_encoder(source)
    stored.check_is_whole("The encoder's classifier reads its last layer")
    if CLASSIFIER not in stored.parts:
        raise CheckpointError(f"{source} has no head to keep. Give a finished run, or an encoder with a classifier.")
    encoder = as_trained(stored, source).resampling(antialias_rule(stored))
    return ScoredEncoder(stored, encoder, stored.own_preprocessing)


def is_frozen_run(folder: Path) -> bool:
    """Tell whether a folder holds a run that has left its encoder as it was."""
    return (folder / MODEL_NAME).is_file() and not (folder / ENCODER_NAME).is_file()


def as_in_run(folder: Path) -> ScoredEncoder:
    """Read a finished run's encoder as that run did. A dense task has scored no embedding, and so has no say."""
    from ge2ae.runs.model_file import read_model  # It imports OpenMMLab, which an encoder alone does without.

    run = read_model(folder)
    stored = run.encoder if is_frozen_run(folder) else open_encoder(str(folder))
    if stored is None:
        raise CheckpointError(f"The model of {folder} has no Ge2AEBackbone, and so no encoder to export.")
    if not find_task(run.config.task).label_kind.has_one_input_size:
        return ScoredEncoder(stored, stored, WHOLE_IMAGE) if is_frozen_run(folder) else as_embedded(stored)
    encoder = stored.at_size(run.image_size)
    vit = encoder.architecture
    output = run.config.model.backbone.get("output")
    if isinstance(vit, ViTArchitecture) and (output == "mean" or (output == "cls" and vit.class_token)):
        encoder = replace(encoder, architecture=trained_architecture(vit, output))
    resizing = scored_preprocessing(run.config, run.image_size)
    pipeline = run.config.val_dataloader.dataset.pipeline
    return ScoredEncoder(stored, encoder, resizing, is_projected(run.config), pipeline)


def with_fixed_positions(encoder: StoredEncoder) -> StoredEncoder:
    """Give a ViT the very positions that it has at its native size, since each library resamples in its own way."""
    vit = encoder.architecture
    side = native_size(vit)
    if not isinstance(vit, ViTArchitecture) or side == min(vit.image_size):
        return encoder
    if side % vit.patch_size:
        raise ConfigError(f"Images of {side} pixels are padded to whole patches, which only --format onnx keeps.")
    resized = replace(vit, image_size=(side, side), input_size=None)
    model = encoder.build()
    assert isinstance(model, ViT)
    positions = model.positions(resized.grid).detach()
    return replace(encoder, architecture=resized, tensors={**encoder.tensors, "pos_embed": positions}).at_size(side)
