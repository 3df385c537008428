"""The Hugging Face models that our ViT cannot compute. `transformers` loads them, and trial passes describe them."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ge2ae.encoders.importers.assembly import classifier, is_same
from ge2ae.encoders.keys import Tensors, key_prefixes, pop_prefix, summarize_keys
from ge2ae.encoders.projection import linear_layer
from ge2ae.encoders.stored import CLASSIFIER, Part, Provenance, StoredEncoder, check_finite, refuse_faults
from ge2ae.models.architecture import DEFAULT_SIZE, STRIDES, Normalization, TransformersArchitecture, as_grid
from ge2ae.models.transformers_model import (
    TransformersEncoder,
    accepted_by,
    inputs_for,
    is_self_contained,
    library,
    own_settings,
)
from ge2ae.utils.errors import CheckpointError, UserError

#: Settings with which `transformers` would fetch or run something else.
UNSAFE = re.compile(r"^_|implementation|auto_map|quantization")
PREFIX_TOKENS = re.compile(r"^embeddings\.(cls_token|class_embedding|register_tokens|distillation_token)$")
#: The dense layer that no classifier reads, and the token that only masked pre-training does.
NOT_THE_ENCODER = re.compile(r"^pooler\.dense\.|mask_token$")
#: The layer that `get_image_features` applies to the pooled output, in CLIP and its like.
PROJECTION = "visual_projection"
OWN_CODE = "Give its timm:NAME if timm has it, or else a function that builds it, as py:MODULE:FUNCTION."


@torch.no_grad()
def read(
    source: str,
    settings: dict[str, Any],
    tensors: Tensors,
    normalization: Normalization,
    size: int | None,
    classes: Sequence[str] | None,
) -> StoredEncoder:
    """Load a model with `transformers`, and wrap it as an encoder.

    Args:
        source: The model's source, for messages.
        settings: The content of its `config.json`.
        tensors: Its weights.
        normalization: The mean and std of its image processor.
        size: The input size of its image processor, if that states one.
        classes: The names of its classifier's classes, if it has any.
    """
    transformers = library(source)
    with torch.random.fork_rng(devices=[]), _quiet(transformers), _refusing_on_error(source):
        torch.default_generator.manual_seed(0)
        config = _vision_config(settings, source)
        model, has_pooler, others = _loaded(config, tensors, source)
        check_finite(model.state_dict(), source)  # Before the trials, which would fail for no clear reason.
        side = getattr(config, "image_size", None) or _naflex_size(config) or size or DEFAULT_SIZE
        images = torch.randn(2, 3, *as_grid(side))
        encoder, is_pooling_stated = _tried(model, images, has_pooler, normalization)
        parts, is_as_trained = _with_classifier(settings, tensors, images, encoder, classes)
    unused = [name for name in others if not (parts and name.startswith("classifier."))]
    projection = linear_layer(tensors, PROJECTION, encoder.architecture.width) if is_pooling_stated else {}
    left_out = summarize_keys(set(unused) - {f"{PROJECTION}.{name}" for name in projection}, tensors)
    stored = StoredEncoder.of(encoder, Provenance(f"imported:{settings['model_type']}"), parts)
    guesses = {} if is_pooling_stated and is_as_trained else {"pooling": encoder.architecture.pooling}
    return replace(stored, guesses=guesses, left_out=left_out, projection=projection or None)


def is_masked(settings: dict[str, Any]) -> bool:
    """Tell whether a config is that of masked pre-training, which gives the class token no target."""
    return any("Masked" in name for name in settings.get("architectures") or ())


def outline(settings: dict[str, Any], tensors: Tensors, source: str) -> tuple[Any, str, Callable[[str], str]]:
    """Return the vision model without weights, its prefix in `tensors`, and what gives a tensor's name of today."""
    transformers = library(source)
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    with _quiet(transformers), _refusing_on_error(source):
        config = _vision_config(settings, source)
        kind = transformers.MODEL_MAPPING[type(config)]
        with torch.device("meta"):
            model = kind(config)
    renamings = [each for each in get_model_conversion_mapping(model) if type(each) is WeightRenaming]
    return model, _prefix(kind, config, tensors), lambda name: rename_source_key(name, renamings, [])[0]


def as_classifier(settings: dict[str, Any], count: int) -> dict[str, Any]:
    """Return the settings of the same model with a classifier of `count` classes, whose names stay if they fit."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES as CLASSIFIERS

    labels = settings.get("id2label") or {}
    if len(labels) != count:
        labels = {str(index): str(index) for index in range(count)}
    # MAE has no classifier of its own, so it is fine-tuned as a plain ViT.
    kind = "vit" if settings["model_type"] == "vit_mae" else settings["model_type"]
    names = CLASSIFIERS.get(kind, ())
    changes = {"model_type": kind, "architectures": [names] if isinstance(names, str) else list(names)}
    return settings | changes | {"id2label": labels, "label2id": None}


def _vision_config(settings: dict[str, Any], source: str) -> Any:
    """Build the model's config, or that of its vision tower if it is a model of images and text."""
    transformers = library()
    name = settings.get("model_type")
    if name not in transformers.CONFIG_MAPPING:
        raise CheckpointError(
            f"{source} is a {name!r} model, which transformers {transformers.__version__} lacks. No code from the Hub "
            f"is run, and a newer transformers may have it. {OWN_CODE}"
        )
    if settings.get("quantization_config"):
        raise CheckpointError(f"{source} is quantised. Give the model that it was made from.")
    kind = transformers.CONFIG_MAPPING[name]
    if "vision_config" in kind.sub_configs or is_self_contained(kind):
        whole = kind.from_dict(_harmless(settings))
        config = getattr(whole, "vision_config", whole)
        if is_self_contained(type(config)):
            return config
    raise CheckpointError(f"{source} is a {name!r} model, which is no image encoder by itself. {OWN_CODE}")


def _harmless(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove the `UNSAFE` settings, from nested configs too."""
    kept = {name: value for name, value in settings.items() if not UNSAFE.search(name)}
    return {name: _harmless(v) if "_config" in name and type(v) is dict else v for name, v in kept.items()}


def _loaded(config: Any, tensors: Tensors, source: str) -> tuple[Any, bool, list[str]]:
    """Return the model, whether the file has its pooler, and the names of the tensors that are no part of it."""
    kind = library().MODEL_MAPPING[type(config)]
    rest = dict(tensors)
    prefix = _prefix(kind, config, tensors)
    own = pop_prefix(rest, prefix)
    model, report = _from_tensors(kind, config, own, **accepted_by(kind.__init__, add_pooling_layer=True))
    has_pooler = not any(name.startswith("pooler.") for name in report["missing_keys"])
    has_pooler = has_pooler and not hasattr(getattr(model, "pooler", None), "dense")
    optional = bool(accepted_by(kind.__init__, add_pooling_layer=True)) and not has_pooler
    if optional and not any(name.startswith("pooler.") and not NOT_THE_ENCODER.search(name) for name in own):
        model.pooler = None
    wanted = model.state_dict()
    buffers = dict(model.named_buffers())
    refuse_faults(
        source,
        missing=sorted(report["missing_keys"] & wanted.keys()),
        unused=sorted(name for name in report["unexpected_keys"] - buffers.keys() if not NOT_THE_ENCODER.search(name)),
        misshaped=sorted(f"{name} is {list(a)} for {list(b)}" for name, a, b in report["mismatched_keys"]),
    )
    dropped = [prefix + name for name in own if NOT_THE_ENCODER.search(name) and name not in wanted]
    return model, not optional, [*rest, *dropped]


def _prefix(kind: Any, config: Any, tensors: Tensors) -> str:
    """Find the prefix under which the vision model lies in a classifier, or beside a text model."""
    with torch.device("meta"):
        first = next(iter(kind(config).state_dict())).partition(".")[0]
    holders = tuple(f"{word}." for word in (kind.base_model_prefix, "vision_model", "vision_tower"))
    starts = {start for name in tensors for start in key_prefixes(name) if name.startswith(f"{start}{first}.")}
    return min((start for start in starts if not start or start.endswith(holders)), key=len, default="")


def _from_tensors(kind: Any, config: Any, tensors: Tensors, **options: bool) -> tuple[Any, dict[str, Any]]:
    """Load a model with `transformers`, which renames its tensors. Return it with a report of those that do not fit."""
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
    return kind.from_pretrained(None, config=config, state_dict=dict(tensors), dtype=torch.float32, **options)


def _naflex_size(config: Any) -> int | None:
    return math.isqrt(config.num_patches) * config.patch_size if hasattr(config, "num_patches") else None


def _tried(
    model: Any, images: Tensor, has_pooler: bool, normalization: Normalization
) -> tuple[TransformersEncoder, bool]:
    """Return the wrapper with `model`'s weights, described by trial passes, and whether they showed how it pools."""
    tokens = [each.numel() // each.shape[-1] for name, each in model.named_parameters() if PREFIX_TOKENS.search(name)]
    architecture = TransformersArchitecture(
        name=model.config.model_type,
        settings=json.dumps(own_settings(model.config), sort_keys=True),
        image_size=(images.shape[2], images.shape[3]),
        width=1,
        has_pooler=has_pooler,
        prefix_tokens=sum(tokens),
        antialias_positions=not any(hasattr(each, "interpolate_pos_encoding") for each in model.modules()),
        version=library().__version__,
    )
    encoder = TransformersEncoder(architecture, normalization).eval()
    encoder.model.load_state_dict(model.state_dict())
    expected = model(**inputs_for(model, images))
    if not is_same(encoder.model(**inputs_for(model, images)).last_hidden_state, expected.last_hidden_state):
        raise ValueError("two passes give different outputs")
    encoder.architecture = _with_maps(encoder)

    features = encoder.forward_features(images)
    pooled = getattr(expected, "pooler_output", None)
    # On a last map of one cell, the mean may equal a class token that is pooled otherwise on a larger one.
    stated = next((each for each in ("cls", "mean", "pooler") if _gives(encoder, features, each, pooled)), None)
    if not stated and not encoder.architecture.map_strides:
        raise ValueError("it gives neither a pooled output nor feature maps")
    has_trained_token = encoder.architecture.prefix_tokens and not is_masked(model.config.to_dict())
    pooling = stated or ("cls" if has_trained_token else "mean")
    width = encoder.embedding(features, pooling).shape[1]
    encoder.architecture = replace(encoder.architecture, width=width, pooling=pooling)
    return encoder, stated is not None


def _with_maps(encoder: TransformersEncoder) -> TransformersArchitecture:
    """Return the architecture with the strides and widths of its maps, as far as a trial shows them.

    The trial takes an oblong image of another size, where a map with its axes in another order shows.
    """
    architecture = encoder.architecture
    patch = getattr(encoder.model.config, "patch_size", None)
    step = patch if isinstance(patch, int) and patch > STRIDES[0] else STRIDES[-1]
    height = math.ceil(architecture.image_size[0] / step) * step
    images = torch.zeros(1, 3, height, height + step)
    try:
        count = encoder.tokens(encoder.forward_features(images)).shape[1]
    except Exception:
        return replace(architecture, resizing="fixed")
    try:
        maps = encoder.forward_maps(images)
        strides = tuple(height // each.shape[2] for each in maps)
        fits = all(images.shape[2:] == (m.shape[2] * s, m.shape[3] * s) for m, s in zip(maps, strides, strict=True))
    except Exception:
        return architecture
    if not fits:
        return architecture
    prefix = count - maps[-1][0, 0].numel()
    if prefix < 0:
        return architecture
    return replace(architecture, prefix_tokens=prefix, map_strides=strides, map_widths=tuple(m.shape[1] for m in maps))


def _gives(encoder: TransformersEncoder, features: Tensor, pooling: str, pooled: Tensor | None) -> bool:
    """Tell whether `pooling` reproduces `pooled`, the model's own pooled output."""
    if pooled is None or (pooling == "cls" and not encoder.architecture.prefix_tokens):
        return False
    try:
        return is_same(encoder.embedding(features, pooling), pooled.flatten(1))
    except (AttributeError, TypeError, RuntimeError):
        return False


def _with_classifier(
    settings: dict[str, Any],
    tensors: Tensors,
    images: Tensor,
    encoder: TransformersEncoder,
    classes: Sequence[str] | None,
) -> tuple[dict[str, Part], bool]:
    """Return the classifier, if it is a linear map of an embedding, and whether `encoder` now pools as in training.

    SigLIP's reads the mean of the patches, so fine-tuning leaves its attention pooling behind.
    """
    head = {name.rpartition(".")[2]: each.float() for name, each in tensors.items() if name.startswith("classifier.")}
    name = next((each for each in settings.get("architectures") or () if each.endswith("ForImageClassification")), "")
    kind = getattr(library(), name, None)
    if head.keys() != {"weight", "bias"} or kind is None or kind.config_class.model_type != settings["model_type"]:
        return {}, True
    config = kind.config_class.from_dict(_harmless(settings))
    if head["weight"].shape != (config.num_labels, encoder.architecture.width):
        return {}, True
    model = _from_tensors(kind, config, tensors)[0]
    logits = model(**inputs_for(model, images)).logits
    features = encoder.forward_features(images)
    for pooling in (encoder.architecture.pooling, "mean"):
        embedding = encoder.embedding(features, pooling)
        if embedding.shape[1] == encoder.architecture.width and is_same(F.linear(embedding, **head), logits):
            encoder.architecture = replace(encoder.architecture, pooling=pooling)
            return {CLASSIFIER: classifier(head, classes)}, True
    return {}, False


@contextmanager
def _refusing_on_error(source: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each model fails in its own way.
        raise CheckpointError(f"{source} cannot be an encoder ({error!r}). {OWN_CODE}") from error


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Silence `transformers`, whose report of the tensors would only repeat ours."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    shows_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()
