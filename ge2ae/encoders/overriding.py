"""Applies the user's encoder options, in place of what an importer read or guessed."""

from dataclasses import replace

from ge2ae.encoders.importers import timm_models
from ge2ae.encoders.keys import pop_prefix
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.spec import EncoderSpec
from ge2ae.encoders.stored import CLASSIFIER, Part, StoredEncoder
from ge2ae.models.architecture import TransformersArchitecture, ViTArchitecture
from ge2ae.models.layers import resolve_layer
from ge2ae.utils.errors import ConfigError


def apply_options(encoder: StoredEncoder, spec: EncoderSpec) -> StoredEncoder:
    """Return the encoder with the options of `spec` applied, and refuse those that do not fit it."""
    if not spec.given:
        return encoder
    options = spec.options
    repooled = timm_models.with_pooling(encoder, options.pooling) if options.pooling else None
    offered = ("pooling",) if repooled else encoder.architecture.options
    for name in ViTArchitecture.options:
        if name in spec.given and name not in offered:
            raise ConfigError(
                f"The encoder option {name} is for plain ViTs, and {spec.source} is none. "
                f"Name the encoder that it is for, as in NAME.{name}=VALUE."
            )
    if repooled:
        encoder = repooled
    elif options.pooling == "trained":
        encoder = as_trained(encoder, spec.source)
    elif options.pooling:
        encoder = _with_pooling(encoder, options.pooling)
    if options.heads or options.eps is not None:
        encoder = _with_vit_options(encoder, spec)
    encoder = encoder.resampling(options.antialias)
    if options.size:
        encoder = encoder.at_size(options.size)
    if options.preprocessing:
        rounds_down = encoder.own_preprocessing.rounds_down  # That goes with the library that it came from.
        given = replace(Preprocessing.parse(options.preprocessing), rounds_down=rounds_down)
        encoder = replace(encoder, preprocessing=given)

    channels = {name: values for name, values in (("mean", options.mean), ("std", options.std)) if values}
    for name, values in channels.items():
        if max(values) > 1:
            raise ConfigError(
                f"The encoder option {name} is {spec.given[name]}, and is for pixels from 0 to 1. Divide it by 255."
            )
    guesses = {name: value for name, value in encoder.guesses.items() if name not in spec.given}
    encoder = replace(encoder, normalization=replace(encoder.normalization, **channels), guesses=guesses)
    return at_given_layer(replace(encoder, given=spec.given), spec)


def at_given_layer(encoder: StoredEncoder, spec: EncoderSpec) -> StoredEncoder:
    """Return the encoder as it is read at the layer that `spec` names, if that names one."""
    layers = spec.options.layer
    if not layers:
        return encoder
    if len(layers) > 1:
        raise ConfigError(f"Only a benchmark takes several layers. Give one, such as layer={layers[0]}.")
    return encoder.at_layer(resolve_layer(encoder.architecture, layers[0], spec.source))


def cut_at_layer(encoder: StoredEncoder) -> StoredEncoder:
    """Return an encoder without the blocks after the one that is read, for a format that has no such option."""
    if not encoder.layer:
        return encoder
    if not isinstance(encoder.architecture, ViTArchitecture):
        raise ConfigError("timm and hf can end only a plain ViT at an earlier layer. Use --format onnx.")
    later = tuple(f"blocks.{index}." for index in range(int(encoder.layer), encoder.architecture.depth))
    tensors = {name: tensor for name, tensor in encoder.tensors.items() if not name.startswith(later)}
    return replace(encoder, architecture=encoder.read_architecture, tensors=tensors, layer=None)


def has_untrained_embedding(encoder: StoredEncoder) -> bool:
    """Tell whether a ViT's classifier was trained on another embedding than the ViT's own.

    That is so in a file that holds the fine-tuned norm in its classifier, and the pre-trained one in its encoder.
    """
    vit = encoder.architecture
    if not isinstance(vit, ViTArchitecture) or CLASSIFIER not in encoder.parts:
        return False
    return encoder.parts[CLASSIFIER].settings["output"] not in ("pooled", vit.pooling)


def trained_architecture(vit: ViTArchitecture, output: str) -> ViTArchitecture:
    """Return the ViT whose own embedding is what `Ge2AEBackbone` gives as `output`."""
    if output == "mean_norm":
        return replace(vit, pooling="mean", norm_after_pooling=True)
    return vit if output == "pooled" else replace(vit, pooling=output)


def as_trained(encoder: StoredEncoder, source: str) -> StoredEncoder:
    """Return the encoder whose own embedding is the one that its classifier reads."""
    classifier = encoder.parts.get(CLASSIFIER)
    if classifier is None:
        raise ConfigError(f"pooling=trained needs a classifier, and {source} has none. Give cls or mean.")
    if not isinstance(encoder.architecture, ViTArchitecture):
        return encoder
    head = dict(classifier.tensors)
    norm = {f"norm.{name}": tensor for name, tensor in pop_prefix(head, "fc_norm.").items()}
    return replace(
        encoder,
        architecture=trained_architecture(encoder.architecture, classifier.settings["output"]),
        tensors={**encoder.tensors, **norm},
        parts={**encoder.parts, CLASSIFIER: Part(classifier.settings | {"output": "pooled"}, head)},
    )


def _with_pooling(encoder: StoredEncoder, pooling: str) -> StoredEncoder:
    """Change the embedding. A classifier was trained on the old one, unless that was only a guess."""
    architecture = encoder.architecture
    assert isinstance(architecture, ViTArchitecture | TransformersArchitecture)
    if pooling == architecture.pooling:
        return encoder
    parts = dict(encoder.parts)
    classifier = parts.get(CLASSIFIER)
    if isinstance(architecture, TransformersArchitecture):
        parts = {}  # Only our ViT can give its classifier another embedding than its own.
    elif classifier and classifier.settings["output"] == "pooled" and "pooling" not in encoder.guesses:
        parts[CLASSIFIER] = replace(classifier, settings=classifier.settings | {"output": architecture.pooling})
    return replace(encoder, architecture=replace(architecture, pooling=pooling), parts=parts)


def _with_vit_options(encoder: StoredEncoder, spec: EncoderSpec) -> StoredEncoder:
    vit = encoder.architecture
    assert isinstance(vit, ViTArchitecture)
    heads = spec.options.heads or vit.heads
    if heads != vit.heads and encoder.tensors and "heads" not in encoder.guesses:
        raise ConfigError(
            f"{spec.source} states that it has {vit.heads} heads, and the option says {heads}. "
            "Name the encoder that it is for, as in NAME.heads=VALUE."
        )
    norm_eps = vit.norm_eps if spec.options.eps is None else spec.options.eps
    return replace(encoder, architecture=replace(vit, heads=heads, norm_eps=norm_eps))
