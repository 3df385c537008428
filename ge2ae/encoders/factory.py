"""Opens the encoder that a source names."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from ge2ae.encoders.file import is_ge2ae_file, read_encoder
from ge2ae.encoders.importers import own_module, pretrained, read_checkpoint_file
from ge2ae.encoders.overriding import apply_options, at_given_layer, has_untrained_embedding
from ge2ae.encoders.spec import (
    HF,
    PY,
    RANDOM,
    TIMM,
    EncoderSource,
    EncoderSpec,
    format_options,
    is_pretrained,
    split_options,
)
from ge2ae.encoders.stored import Provenance, StoredEncoder, check_finite, new_encoder
from ge2ae.models.architecture import NAMED_ARCHITECTURES, Normalization, named_architecture
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.logging import warn

#: The options that pick an encoder out of a checkpoint.
CHECKPOINT_OPTIONS = ("key", "prefix", "timm")


def open_encoder(source: EncoderSource) -> StoredEncoder:
    """Read an encoder, apply the user's options, and warn of what had to be guessed.

    Args:
        source: An `EncoderSpec`, or a string or path to parse into one.
    """
    spec = EncoderSpec.parse(source).absolute()
    spec.check_exists()
    _check_pretrained_options(spec)
    encoder = _read(spec)
    if encoder.guesses:
        warn(
            f"{spec.source} does not say, so these are guessed: {format_options(encoder.guesses)}. "
            "Set each with --encoder-option KEY=VALUE."
        )
    if has_untrained_embedding(encoder) and spec.options.pooling is None:
        warn(
            f"The embedding of {spec} is not the one that it was fine-tuned with. "
            "For that, add --encoder-option pooling=trained."
        )
    return encoder


def open_beside(source: EncoderSource, opened: Iterable[tuple[str, StoredEncoder]]) -> StoredEncoder | None:
    """Return the encoder of `source` without reading it, if it is another layer of one that is `opened` already."""
    spec = EncoderSpec.parse(source)
    whole = str(spec.without_layer())
    other = next((each for text, each in opened if str(EncoderSpec.parse(text).without_layer()) == whole), None)
    if other is None:
        return None
    if spec.options.layer:
        return at_given_layer(other, spec)
    may_state_layer = spec.absolute().source.endswith(".safetensors")
    return None if may_state_layer else other.at_layer(None)


def as_stored_encoder(source: EncoderSource | StoredEncoder) -> StoredEncoder:
    """Open a source, or return an encoder that is open already.

    A run hands its backbone the encoder that it has read, so that it trains the very tensors which it records.
    """
    return source if isinstance(source, StoredEncoder) else open_encoder(source)


def pinned_source(source: str, encoder: StoredEncoder) -> str:
    """Return the source that opens `encoder` again from any working directory, whatever is pushed to the Hub."""
    bare, given = split_options(source)
    spec = EncoderSpec(bare, "", given)
    return str(spec.pinned(encoder.provenance.revision, encoder.provenance.base))


def twin_provenance(original: StoredEncoder) -> Provenance:
    """Return the provenance of an encoder's untrained twin.

    A twin takes its original's seed, so the twins of several seeds are several seeds of one untrained encoder.
    """
    origin = original.provenance
    return Provenance(
        "untrained", seed=origin.seed or 0, group=original.kind, revision=origin.revision, base=origin.base
    )


def _check_pretrained_options(spec: EncoderSpec) -> None:
    """Refuse the options of models on the Hub for other sources. `absolute` has taken in a revision that fits."""
    names = ["revision"] if is_pretrained(spec.source) else ["revision", "subfolder", "base"]
    if name := next((each for each in names if each in spec.given), None):
        raise ConfigError(
            f"{spec.source} is no model on the Hub, and has no {name}. "
            f"Give that option to its own encoder, with --encoder-option NAME.{name}=VALUE."
        )


def _read(spec: EncoderSpec) -> StoredEncoder:
    if not spec.source.startswith(RANDOM):
        encoder = _read_trained(spec)
        check_finite(encoder.all_tensors() | encoder.projection_tensors(), spec.source)
        return apply_options(encoder, spec)
    original = spec.source.removeprefix(RANDOM)
    if original in NAMED_ARCHITECTURES:
        blank = StoredEncoder(named_architecture(original), Normalization(), {}, Provenance("untrained"))
    elif original.startswith(TIMM):  # The twin of a timm model needs no download.
        blank = pretrained.read_untrained(original)
    else:
        return _twin(_read(replace(spec, source=original)))
    return _twin(apply_options(blank, spec))


def _read_trained(spec: EncoderSpec) -> StoredEncoder:
    source = spec.source
    is_file = not source.startswith((HF, TIMM, PY))
    if is_file and not (source.endswith(".safetensors") and is_ge2ae_file(Path(source))):
        return read_checkpoint_file(Path(source), spec.options)
    misplaced = [name for name in CHECKPOINT_OPTIONS if name in spec.given]
    if misplaced:
        raise ConfigError(
            f"{source} holds one encoder and says which, so the option {misplaced[0]} is not for it. "
            f"Give it as NAME.{misplaced[0]}=VALUE."
        )
    if source.startswith(PY):
        return own_module.read(source.removeprefix(PY), spec.options)
    if source.startswith((HF, TIMM)):
        return pretrained.read(source, spec.options)
    return read_encoder(Path(source), spec.options.py)


def _twin(original: StoredEncoder) -> StoredEncoder:
    if original.architecture.user_function:
        raise ConfigError(
            f"Only its own code knows how {original.architecture.display_name} is initialised, so it has no twin. "
            "Write a second function that returns it untrained."
        )
    provenance = twin_provenance(original)
    with torch.random.fork_rng(devices=[]):  # The same weights in every run and process.
        torch.default_generator.manual_seed((provenance.seed or 0) % 2**64)
        twin = StoredEncoder.of(new_encoder(original.architecture, original.normalization), provenance)
        projection = None
        if original.projection:
            weight = original.projection["weight"]
            projection = {"weight": torch.randn(weight.shape) / weight.shape[1] ** 0.5}  # As CLIP starts.
    twin = replace(twin, preprocessing=original.own_preprocessing, projection=projection)
    return replace(twin, guesses=original.guesses, given=original.given, layer=original.layer)
