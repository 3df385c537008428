"""Loads a checkpoint's tensors into a timm model, strictly, whether they have timm's names or their authors'."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from timm.models import VisionTransformer, get_arch_pretrained_cfgs

from ge2ae.encoders.importers import timm_models
from ge2ae.encoders.importers.assembly import guessing
from ge2ae.encoders.importers.clip import read_clip
from ge2ae.encoders.importers.searching import ATTACHED, Recogniser, entries, having_most_of, timm_name
from ge2ae.encoders.importers.stated import Stated
from ge2ae.encoders.importers.timm_filters import Conversion, filtered
from ge2ae.encoders.importers.timm_models import QUICK_GELU, created, is_noted_as_quick_gelu, outline
from ge2ae.encoders.keys import Tensors, key_prefixes
from ge2ae.encoders.spec import EncoderOptions
from ge2ae.encoders.stored import StoredEncoder, check_tensors, refuse_faults
from ge2ae.models.architecture import ViTArchitecture
from ge2ae.utils.errors import CheckpointError

#: Which of timm's models to try on a file that names none, by a tensor that their authors' code saves.
FAMILIES = {
    r"storage_tokens": ["*dinov3*", "*sapiens2*"],
    r"class_embedding": ["vit_*_clip_*", "vit_pe_*"],
    r"attnpool\.positional_embedding": ["resnet*_clip"],
    r"downsample_layers\.0\.0\.weight": ["convnext*"],
    r"layers\.0\.downsample\.reduction\.weight": ["swin*"],
    r"blocks\.0\.attn\.q_bias": ["beit*", "eva*"],
    r"blocks\.0\.gamma_1": ["deit3*"],
}
#: The arguments of timm's `train.py` that shape the model, with the names that `create_model` has for them.
TRAINING_ARGUMENTS = {"gp": "global_pool", "bn_eps": "bn_eps"}


class MisfitError(CheckpointError):
    """The tensors are not those of the model."""


@dataclass(frozen=True)
class Fit:
    """Tensors that are exactly those of a timm model.

    Attributes:
        name: The model's name.
        settings: The arguments with which `timm.create_model` builds it.
        tensors: Its state dict.
        dropped: The names, in the checkpoint, of the tensors that are no part of it.
        stated: The encoder options that the checkpoint states.
    """

    name: str
    settings: dict[str, Any]
    tensors: Tensors
    dropped: Collection[str]
    stated: Collection[str]

    def encoder(self, path: Path, options: EncoderOptions) -> StoredEncoder:
        """Build the model, and import it."""
        model = created(self.name, "cpu", **self.settings)
        model.load_state_dict(self.tensors)
        encoder = timm_models.from_model(model.eval(), self.name, path)
        is_vit = isinstance(encoder.architecture, ViTArchitecture)
        names = [name for name in ("pooling",) * is_vit + ("mean", "std") if name not in self.stated]
        others = {"timm": self.name}
        if options.size or not (is_vit or "size" in self.stated):  # A ViT's positions show its size.
            others["size"] = str(min(encoder.architecture.image_size))
        if not (is_vit or encoder.parts or "pooling" in self.stated) and timm_models.pooling_of(model):
            others["pooling"] = timm_models.pooling_of(model) or ""
        return guessing(encoder, *names, **others)


def recogniser(name: str) -> Recogniser:
    """Make a recogniser of timm's model `name`, under timm's names or any that its filter converts."""
    model = outline(name)
    wanted = outline(name, num_classes=0).state_dict().keys()

    def score(tensors: Tensors) -> int:
        return len(wanted & filtered(tensors, name, model).keys()) if 2 * len(tensors) > len(wanted) else 0

    def prefixes(tensors: Tensors) -> list[str]:
        native = having_most_of(wanted)(tensors)
        if native and all(prefix + each in tensors for prefix in native for each in wanted):
            return native
        counts = Counter(prefix for each in tensors for prefix in key_prefixes(each))
        scores: dict[str, int] = {}
        for prefix in sorted((each for each in counts if 2 * counts[each] > len(wanted)), key=len, reverse=True):
            inner = tuple(each for each in scores if each.startswith(prefix))
            alone = score(_under(prefix, tensors, without=inner))
            if 2 * alone > len(wanted):
                scores[prefix] = alone
            elif inner and (whole := score(_under(prefix, tensors))) > max(map(scores.__getitem__, inner)):
                # The filter needs to see the longer names.
                scores = {each: value for each, value in scores.items() if each not in inner} | {prefix: whole}
        return sorted(scores)

    return prefixes


def likely_names(checkpoint: Mapping[str, Any]) -> list[str]:
    """List the models of the families that the tensors' names suggest, with about the sizes of those tensors."""
    tensors = [(name, tensor) for _, held in entries(checkpoint) for name, tensor in held.items()]
    text = "\n".join(name for name, _ in tensors)
    families = (each for mark, each in FAMILIES.items() if re.search(rf"(^|\.){mark}$", text, re.MULTILINE))
    sizes = Counter(tensor.numel() for _, tensor in tensors)
    names = []
    for name in (name for patterns in families for name in timm.list_models(patterns)):
        needed = Counter(each.numel() for each in outline(name, num_classes=0).parameters() if each.ndim > 1)
        if (needed & sizes).total() > 0.7 * needed.total():
            names.append(name)
    return names


def best_fits(fits: Iterable[Fit], checkpoint: Mapping[str, Any], path: Path) -> list[str]:
    """Return the names of the models that fit best: at their own size, and with the most of the tensors."""
    clip = read_clip(checkpoint, path)
    knows_activation = clip is not None and clip.quick_gelu is not None
    ranks = {
        each.name: ("img_size" in each.settings, len(each.dropped), knows_activation and "quickgelu" in each.name)
        for each in fits
    }
    return [name for name, rank in ranks.items() if rank == min(ranks.values())]


def fit(tensors: Tensors, name: str, checkpoint: Mapping[str, Any], path: Path, options: EncoderOptions) -> Fit:
    """Fit tensors to timm's model `name`, built as the checkpoint says. Raise `MisfitError` if they are another's."""
    settings, stated = _settings(tensors, name, checkpoint, path, options)
    source = f"{path}, read as timm's {name},"
    try:
        try:
            return replace(_strictly(tensors, name, settings, source), stated=stated)
        except CheckpointError:
            return replace(_converted(tensors, name, settings, source), stated=stated)
    except CheckpointError as error:
        raise MisfitError(str(error)) from error


def _converted(tensors: Tensors, name: str, settings: dict[str, Any], source: str) -> Fit:
    conversion = Conversion(tensors, name, outline(name, **settings))
    # With a bias that the filter made up, a head is a projection and no classifier.
    invented = [each for each in conversion.tensors if conversion.is_invented(each)]
    converted = {each: tensor.detach() for each, tensor in conversion.tensors.items()}
    result = _strictly(converted, name, settings, source, invented)
    used, resampled = conversion.trace(converted.keys() - set(result.dropped))
    misshaped = [f"{each} is {list(tensors[each].shape)}, for another size" for each in sorted(resampled)]
    refuse_faults(source, missing=(), unused=conversion.lost(), misshaped=misshaped)
    return replace(result, dropped=tensors.keys() - used)


def _strictly(
    tensors: Tensors, name: str, settings: dict[str, Any], source: str, invented: Collection[str] = ()
) -> Fit:
    """Fit tensors that have timm's names. A classifier is kept, and whatever else training attached is dropped."""
    settings = settings | {"num_classes": 0}
    bare = outline(name, **settings)
    if isinstance(bare, VisionTransformer) and "fc_norm.weight" in tensors.keys() - bare.state_dict().keys():
        settings.setdefault("global_pool", "avg")
    heads = bare.pretrained_cfg.get("classifier") or ()
    heads = (heads,) if isinstance(heads, str) else tuple(heads)
    if heads and f"{heads[0]}.bias" not in invented and _fits_as_classifier(tensors, heads[0], name, settings):
        settings["num_classes"] = len(tensors[f"{heads[0]}.weight"])
    model = outline(name, **settings)

    wanted = model.state_dict()
    own_words = {each.partition(".")[0] for each in bare.state_dict()}
    dropped = {
        each
        for each in tensors.keys() - wanted.keys()
        if each.startswith((*(f"{head}." for head in heads), "mask_token"))
        or (ATTACHED.match(each) and each.partition(".")[0] not in own_words)
    }
    # Older files lack this count of batches, which changes no output.
    counts = {
        each: t.new_zeros((), device="cpu") for each, t in wanted.items() if each.endswith(".num_batches_tracked")
    }
    own = counts | {each: tensor for each, tensor in tensors.items() if each not in dropped}
    check_tensors(model, own, source)
    return Fit(name, settings, own, dropped, ())


def _settings(
    tensors: Tensors, name: str, checkpoint: Mapping[str, Any], path: Path, options: EncoderOptions
) -> tuple[dict[str, Any], set[str]]:
    """Return the arguments with which timm builds the model, and the encoder options that the checkpoint states."""
    settings = _training_arguments(checkpoint) if timm_name(checkpoint) else {}
    stated = Stated(checkpoint, path, options)
    clip = read_clip(checkpoint, path)
    normalization = (clip.normalization if clip else {}) | stated.normalization()
    known = {*normalization, *(["pooling"] if "global_pool" in settings else [])}
    inputs: dict[str, Any] = _usual_normalization(name, path, clip is not None) | normalization
    if timm_name(checkpoint):
        arguments = getattr(checkpoint.get("args"), "__dict__", {})
        inputs |= {flag: arguments[flag] for flag in ("crop_pct", "interpolation") if arguments.get(flag)}

    bare = outline(name, **settings)
    # timm's own script trains the model that it names, whatever the weights that it started from were made for.
    is_noted = name == options.timm and not timm_name(checkpoint) and is_noted_as_quick_gelu(name)
    if is_noted or (clip and clip.quick_gelu and "class_embedding" in tensors and isinstance(bare, VisionTransformer)):
        settings |= QUICK_GELU
    if "storage_tokens" in tensors and timm_models.pooling_of(bare):
        settings.setdefault("global_pool", "token")  # DINOv3's authors read the class token, and timm the mean.

    size = (options.size, options.size) if options.size else stated.size()
    if size:
        known.add("size")
    size = _size_of_positions(tensors, bare, size) or size
    if size:
        inputs["input_size"] = (3, *size)
        if bare.pretrained_cfg.get("fixed_input_size"):
            settings["img_size"] = size
    return settings | {"pretrained_cfg_overlay": inputs}, known


def _training_arguments(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    arguments = getattr(checkpoint.get("args"), "__dict__", {})
    settings = {name: arguments[flag] for flag, name in TRAINING_ARGUMENTS.items() if arguments.get(flag)}
    keywords = arguments.get("model_kwargs")
    return settings | timm_models.model_settings(keywords if isinstance(keywords, dict) else {})


def _usual_normalization(name: str, path: Path, is_clip: bool) -> dict[str, Any]:
    """Return the mean and std for a name without a tag, where those of its default weights are not the likeliest."""
    if "." in name:
        return {}
    published = get_arch_pretrained_cfgs(name).values()
    named = [each for each in published if each.tag and each.tag in path.name]
    if named:
        weights = max(named, key=lambda each: len(each.tag))
        return {"mean": weights.mean, "std": weights.std}
    if is_clip and any(each.mean == OPENAI_CLIP_MEAN for each in published):
        return {"mean": OPENAI_CLIP_MEAN, "std": OPENAI_CLIP_STD}
    return {}


def _size_of_positions(tensors: Tensors, bare: Any, size: tuple[int, int] | None) -> tuple[int, int] | None:
    """Return the input size that a ViT's positions show, if that is not `size`, or else the model's own."""
    positions = tensors.get("pos_embed", tensors.get("positional_embedding"))
    usual = getattr(bare, "pos_embed", None)
    embed = getattr(bare, "patch_embed", None)
    grid = getattr(embed, "grid_size", None)
    if positions is None or getattr(usual, "ndim", 0) != 3 or not grid or hasattr(embed, "backbone"):
        return None
    tokens = positions.numel() // bare.pos_embed.shape[2]
    patches = tokens - (bare.pos_embed.shape[1] - math.prod(grid))
    patch_size = bare.patch_embed.patch_size[0]
    expected = (size[0] // patch_size) * (size[1] // patch_size) if size else math.prod(grid)
    # In some authors' files the class token has a position that it lacks in timm.
    if patches < 1 or patches - expected in (0, 1):
        return None
    return (math.isqrt(patches) * patch_size,) * 2


def _fits_as_classifier(tensors: Tensors, layer: str, name: str, settings: dict[str, Any]) -> bool:
    """Tell whether `layer` has the shapes of timm's own classifier. Any other there is a head of the user's own."""
    weight = tensors.get(f"{layer}.weight")
    if weight is None or weight.ndim < 2:
        return False
    usual = outline(name, **settings | {"num_classes": len(weight)}).state_dict()
    own = [each for each in usual if each.startswith(f"{layer}.")]
    return bool(own) and all(each in tensors and tensors[each].shape == usual[each].shape for each in own)


def _under(prefix: str, tensors: Tensors, without: tuple[str, ...] = ()) -> Tensors:
    names = (name for name in tensors if name.startswith(prefix) and not name.startswith(without))
    return {name.removeprefix(prefix): tensors[name] for name in names}
