"""`ge2ae export`: an encoder alone, or with the head that a run or its source gave it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ge2ae.config.resolve import scored_preprocessing
from ge2ae.data.images import ImageInput
from ge2ae.encoders import exporters
from ge2ae.encoders.exporters import to_onnx
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.overriding import cut_at_layer
from ge2ae.encoders.spec import split_name, split_options
from ge2ae.encoders.stored import CLASSIFIER, NO_LAYER_IS_CHOSEN, StoredEncoder
from ge2ae.inference.decoding import decoding_for, record_of
from ge2ae.inference.export_check import Check
from ge2ae.inference.scored_encoder import (
    ScoredEncoder,
    as_classifier,
    as_embedded,
    as_in_run,
    is_frozen_run,
    with_fixed_positions,
)
from ge2ae.models.architecture import ViTArchitecture
from ge2ae.models.layers import BEST
from ge2ae.records.result import MODEL_NAME, RECORD_NAME, Record, check_model_is_kept, read_record
from ge2ae.tasks import find_task
from ge2ae.utils.errors import ConfigError, format_list
from ge2ae.utils.logging import log
from ge2ae.utils.randomness import preserve_random_state


@dataclass(frozen=True)
class _Output:
    """What is written.

    Attributes:
        kind: The format.
        path: The new file or folder.
        check: For a graph on raw images, and only for that, how it is checked.
    """

    kind: str
    path: Path
    check: Check | None


@preserve_random_state()
def export(
    source: str,
    kind: str,
    path: Path,
    keep_head: bool = False,
    with_preprocessing: bool = False,
    check: Sequence[ImageInput] | None = None,
) -> str:
    """Export an encoder or a finished run.

    Args:
        source: An encoder's source string, or a run's folder.
        kind: The format, such as `timm` or `onnx`.
        path: The new file or folder.
        keep_head: Whether to export the run's head, or the encoder's classifier, too.
        with_preprocessing: Whether the ONNX graph takes a raw image.
        check: Images, or folders of them, on which that graph must agree with the model.

    Returns:
        The line of code that loads the result.
    """
    _check_request(kind, with_preprocessing, check is not None)
    exporters.check_is_new(path)
    checking = Check.of(check, decoding_for(record_of(source), {})) if with_preprocessing else None
    output = _Output(kind, path, checking)
    bare, options = split_options(split_name(source)[1])
    folder = Path(bare).expanduser()
    check_model_is_kept(folder)
    record = read_record(folder / RECORD_NAME) if (folder / RECORD_NAME).is_file() else None
    run = record if record and not find_task(record.task).makes_encoder else None
    if options and run and (keep_head or is_frozen_run(folder)):
        raise ConfigError(f"The model of {folder} is exported as it was scored. Leave out --encoder-option.")
    if run and keep_head:
        return _export_run(folder, run, output)
    if keep_head and kind != "ge2ae":
        return _export_classifier(as_classifier(source), output)

    is_as_in_run = is_frozen_run(folder) or (run and not options and (folder / MODEL_NAME).is_file())
    scored = as_in_run(folder) if is_as_in_run else as_embedded(open_encoder(source))
    if keep_head:
        scored.stored.check_is_whole("The encoder's classifier reads its last layer")
    usage = _export_encoder(scored, output)
    parts = {} if scored.stored.layer else scored.stored.parts
    has_classifier = CLASSIFIER in parts
    if (run and not has_classifier) or (has_classifier and kind != "ge2ae"):
        head = f"The head of this {run.task} run" if run else "Its classifier"
        log(f"Only the encoder is exported. {head} is left out; see --keep-head.")
    if kind != "ge2ae" and parts.keys() - {CLASSIFIER}:
        log("Its decoders are left out. Only --format ge2ae keeps them.")
    return usage


def _check_request(kind: str, with_preprocessing: bool, is_checked: bool) -> None:
    if kind not in exporters.MODULES:
        raise ConfigError(f"There is no format {kind!r}. Choose from: {format_list(exporters.MODULES)}.")
    if with_preprocessing and kind != "onnx":
        raise ConfigError("Only an ONNX graph holds its preprocessing. Give --format onnx.")
    if is_checked and not with_preprocessing:
        raise ConfigError("Only an ONNX graph on raw images can be checked on yours. Add --with-preprocessing.")
    if kind == "onnx":
        to_onnx.check_is_installed()


def _export_encoder(scored: ScoredEncoder, output: _Output) -> str:
    if output.kind == "ge2ae":
        return exporters.export(_without_later_layers(scored.stored, output.kind), output.kind, output.path)
    encoder = _without_later_layers(scored.encoder, output.kind)
    if output.kind != "onnx":
        return exporters.export(with_fixed_positions(encoder), output.kind, output.path, resizing=scored.resizing)
    if not scored.projects:
        encoder = replace(encoder, projection=None)
    if output.check:
        from ge2ae.inference.raw_graphs import write_embedder

        write = partial(write_embedder, replace(scored, encoder=encoder), output.check)
        return exporters.write_atomically(write, output.path)
    return exporters.export(encoder, output.kind, output.path, resizing=scored.resizing)


def _without_later_layers(encoder: StoredEncoder, kind: str) -> StoredEncoder:
    """Leave out all that reads the last layer. A ViT ends at its layer, and another encoder's file names its own."""
    if not encoder.layer:
        return encoder
    if encoder.layer == BEST:
        raise ConfigError(NO_LAYER_IS_CHOSEN)
    bare = replace(encoder, parts={}, projection=None)
    can_state_layer = kind in ("onnx", "ge2ae")
    return bare if can_state_layer and not isinstance(bare.architecture, ViTArchitecture) else cut_at_layer(bare)


def _export_classifier(scored: ScoredEncoder, output: _Output) -> str:
    if output.check:
        from ge2ae.inference.raw_graphs import write_classifier

        return exporters.write_atomically(partial(write_classifier, scored, output.check), output.path)
    encoder = scored.encoder if output.kind == "onnx" else with_fixed_positions(scored.encoder)
    return exporters.export(encoder, output.kind, output.path, keep_head=True)


def _export_run(folder: Path, record: Record, output: _Output) -> str:
    from ge2ae.inference.model import load_run  # It imports OpenMMLab, which an encoder does without.

    if output.kind == "ge2ae":
        raise ConfigError(
            f"In our own format the whole model is {folder} itself, for ge2ae.load_model. Copy the folder."
        )
    run = load_run(folder)
    model = getattr(run.model, "module", run.model).cpu()
    if output.check:
        from ge2ae.inference.raw_graphs import write_run

        return exporters.write_atomically(partial(write_run, run, model, output.check), output.path)
    behaviour = find_task(record.task).load_behaviour()
    preprocessing = scored_preprocessing(run.config, record.image_size)
    if output.kind != "onnx":
        encoder = with_fixed_positions(behaviour.with_classifier(model, run.classes).at_size(record.image_size))
        return exporters.export(replace(encoder, preprocessing=preprocessing), output.kind, output.path, keep_head=True)

    graph = behaviour.graph(model, run.config)
    size = (record.image_size, record.image_size)
    metadata: dict[str, object] = {"classes": list(run.classes)}
    if "eval_crop_ratio" in run.config:
        metadata |= to_onnx.resizing_facts(preprocessing)
    normalization = model.backbone.encoder.normalization
    write = partial(to_onnx.write_graph, graph.module, graph.outputs, size, normalization, metadata)
    log(
        f"The graph takes normalised images of {size[0]}×{size[1]}. For raw ones of any size, see --with-preprocessing."
    )
    return exporters.write_atomically(write, output.path)
