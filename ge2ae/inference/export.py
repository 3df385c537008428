"""`ge2ae export`: an encoder alone, or with the head that a run or its source gave it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ge2ae.config.resolve import is_projected, scored_preprocessing
from ge2ae.encoders import exporters
from ge2ae.encoders.exporters import to_onnx
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.overriding import as_trained, cut_at_layer
from ge2ae.encoders.spec import ENCODER_NAME, split_name, split_options
from ge2ae.encoders.stored import CLASSIFIER, NO_LAYER_IS_CHOSEN, StoredEncoder
from ge2ae.models.architecture import ViTArchitecture
from ge2ae.models.layers import BEST
from ge2ae.models.vit import ViT
from ge2ae.records.result import MODEL_NAME, RECORD_NAME, Record, read_record
from ge2ae.tasks import find_task
from ge2ae.utils.errors import CheckpointError, ConfigError
from ge2ae.utils.logging import log


def export(source: str, kind: str, path: Path, keep_head: bool = False) -> str:
    """Export an encoder or a finished run.

    Args:
        source: An encoder's source string, or a run's folder.
        kind: The format, such as `timm` or `onnx`.
        path: The new file or folder.
        keep_head: Whether to export the run's head, or the encoder's classifier, too.

    Returns:
        The line of code that loads the result.
    """
    exporters.check_is_new(path)
    bare, options = split_options(split_name(source)[1])
    folder = Path(bare).expanduser()
    record = read_record(folder / RECORD_NAME) if (folder / RECORD_NAME).is_file() else None
    run = record if record and not find_task(record.task).makes_encoder else None
    is_frozen_run = (folder / MODEL_NAME).is_file() and not (folder / ENCODER_NAME).is_file()
    if options and run and (keep_head or is_frozen_run):
        raise ConfigError(f"The model of {folder} is exported as it was scored. Leave out --encoder-option.")
    if run and keep_head:
        return _export_run(folder, run, kind, path)
    encoder, projects = _frozen_encoder(folder) if is_frozen_run else (open_encoder(source), False)
    if keep_head:
        encoder.check_is_whole("The encoder's classifier reads its last layer")
    if encoder.layer:
        encoder = _without_later_layers(encoder, kind)
    if kind == "onnx" and not projects:  # The graph gives the embedding that was scored.
        encoder = replace(encoder, projection=None)
    if keep_head and kind != "ge2ae":
        return _export_classifier(encoder, source, kind, path)
    usage = exporters.export(encoder, kind, path)
    has_classifier = CLASSIFIER in encoder.parts
    if (run and not has_classifier) or (has_classifier and kind != "ge2ae"):
        head = f"The head of this {run.task} run" if run else "Its classifier"
        log(f"Only the encoder is exported. {head} is left out; see --keep-head.")
    if kind != "ge2ae" and encoder.parts.keys() - {CLASSIFIER}:
        log("Its decoders are left out. Only --format ge2ae keeps them.")
    return usage


def _without_later_layers(encoder: StoredEncoder, kind: str) -> StoredEncoder:
    """Leave out all that reads the last layer. A ViT ends at its layer, and another encoder's file names its own."""
    if encoder.layer == BEST:
        raise ConfigError(NO_LAYER_IS_CHOSEN)
    bare = replace(encoder, parts={}, projection=None)
    can_state_layer = kind in ("onnx", "ge2ae")
    return bare if can_state_layer and not isinstance(bare.architecture, ViTArchitecture) else cut_at_layer(bare)


def _frozen_encoder(folder: Path) -> tuple[StoredEncoder, bool]:
    """Return the encoder of a frozen run, and whether that run applied any projection."""
    from ge2ae.runs.model_file import read_model

    stored = read_model(folder)
    if stored.encoder is None:
        raise CheckpointError(f"The model of {folder} has no Ge2AEBackbone, and so no encoder to export.")
    return stored.encoder, is_projected(stored.config)


def _export_run(folder: Path, record: Record, kind: str, path: Path) -> str:
    from ge2ae.inference.model import load_run  # It imports OpenMMLab, which an encoder does without.

    if kind == "ge2ae":
        raise ConfigError(
            f"In our own format the whole model is {folder} itself, for ge2ae.load_model. Copy the folder."
        )
    run = load_run(folder)
    behaviour = find_task(record.task).load_behaviour()
    model = getattr(run.model, "module", run.model).cpu()
    preprocessing = scored_preprocessing(run.config, record.image_size)
    if kind != "onnx":
        encoder = _at_size(behaviour.with_classifier(model, run.classes), record.image_size)
        return exporters.export(replace(encoder, preprocessing=preprocessing), kind, path, keep_head=True)

    graph = behaviour.graph(model, run.config)
    size = (record.image_size, record.image_size)
    metadata: dict[str, object] = {"classes": list(run.classes)}
    if "eval_crop_ratio" in run.config:
        metadata |= to_onnx.resizing_facts(preprocessing)
    normalization = model.backbone.encoder.normalization
    write = partial(to_onnx.write_graph, graph.module, graph.outputs, size, normalization, metadata)
    log(f"The graph takes normalised images of {size[0]}×{size[1]}. Decoding and normalising them is left out.")
    return exporters.write_atomically(write, path)


def _export_classifier(encoder: StoredEncoder, source: str, kind: str, path: Path) -> str:
    if CLASSIFIER not in encoder.parts:
        raise CheckpointError(f"{source} has no head to keep. Give a finished run, or an encoder with a classifier.")
    return exporters.export(as_trained(encoder, source), kind, path, keep_head=True)


def _at_size(encoder: StoredEncoder, side: int) -> StoredEncoder:
    """Return the encoder for images of the run's size.

    A ViT gets the very positions that the run used, since each library resamples them in its own way.
    """
    architecture = encoder.architecture
    if not isinstance(architecture, ViTArchitecture):
        if architecture.family == "gfnet":
            return encoder
        return replace(encoder, architecture=replace(architecture, image_size=(side, side), input_size=None))
    if side % architecture.patch_size:
        raise ConfigError(
            f"This run pads its images of {side} pixels to whole patches, which only --format onnx keeps."
        )
    resized = replace(architecture, image_size=(side, side), input_size=None)
    model = encoder.build()
    assert isinstance(model, ViT)
    positions = model.positions(resized.grid).detach()
    return replace(encoder, architecture=resized, tensors={**encoder.tensors, "pos_embed": positions})
