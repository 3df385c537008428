"""The config values that depend on the encoder or the data: placeholders, adjustments and the ignored label.

They enter the run key and not the protocol. A recipe that sets one itself has the last word.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mmengine.registry import LOOPS

from ge2ae.config.placeholders import find, leaves
from ge2ae.config.protocol import WEIGHS_AS_FIRST
from ge2ae.data.dataset import Dataset
from ge2ae.data.image_source import shard_records
from ge2ae.data.labels.balance import class_weights, is_unbalanced
from ge2ae.data.labels.masks import IGNORED, ignored_label
from ge2ae.data.options import CROP
from ge2ae.data.shards.shuffle import Blocks
from ge2ae.encoders.backbone import check_can_read_layer
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.stored import NO_LAYER_IS_CHOSEN, StoredEncoder
from ge2ae.models.architecture import (
    DEFAULT_SIZE,
    Architecture,
    Normalization,
    ViTArchitecture,
    as_grid,
    native_size,
)
from ge2ae.models.layers import BEST
from ge2ae.models.readouts import check_can_give, pyramid_widths
from ge2ae.models.sizes import SIZE_CLASSES, decay_levels, size_class
from ge2ae.tasks import Task
from ge2ae.utils.errors import ConfigError

ANTIALIAS = "model.backbone.antialias"
LEVELS = "optim_wrapper.paramwise_cfg.levels"
FULL_SHUFFLE = "train_dataloader.sampler.full_shuffle"
#: Every key that `adjustments_for` or `shuffle_adjustment` may set, with its value in a run that began without it.
NO_ADJUSTMENT: dict[str, object] = {ANTIALIAS: None, LEVELS: 0, FULL_SHUFFLE: False}

#: The argument by which each component takes the label of ignored pixels.
IGNORED_LABEL_ARGUMENTS = {
    **dict.fromkeys(("Ge2AELoadMask", "RandomCrop", "IoUMetric", "DiceLoss"), "ignore_index"),
    **dict.fromkeys(("SegDataPreProcessor", "RandomRotate", "RandomRotFlip", "RandomMosaic"), "seg_pad_val"),
}
SEGMENTATION_HEAD = re.compile(r"model\.(decode|auxiliary)_head(\.\d+)?")


def run_values(recipe: dict[str, Any], task: Task, encoder: StoredEncoder | None, dataset: Dataset) -> dict[str, Any]:
    """Return the value of each placeholder by its name, and refuse an encoder that the recipe cannot use."""
    seed = recipe["randomness"]["seed"]
    if type(seed) is not int or not 0 <= seed < 2**31:
        raise ConfigError(f"The seed is {seed!r}. Give a whole number from 0 to {2**31 - 1}.")
    values = {
        "labels": task.labels,
        "seed": seed,
        "effective_batch_size": recipe.get("effective_batch_size"),
        "num_classes": len(dataset.classes),
        "topk": (1, 5) if len(dataset.classes) > 5 else (1,),
        **encoder_values(recipe, encoder),
    }
    if "resize" in recipe:
        values["resize"] = recipe["resize"]
    if "balance_classes" in recipe:
        values["balanced"] = weighs_classes(recipe, dataset)
        values["class_weights"] = class_weights(dataset) if values["balanced"] else None
    if encoder:
        if task.label_kind.has_one_input_size:
            _check_size(encoder.architecture, values["image_size"])
        _check_layer(recipe, encoder, dataset)
        values |= _readout_values(recipe, encoder.read_architecture)
    if "vit" in recipe:
        values |= _vit_values(ViTArchitecture.named(**recipe["vit"], image_size=values["image_size"]))
    return values


def encoder_values(recipe: dict[str, Any], encoder: StoredEncoder | None) -> dict[str, Any]:
    """Return the values of the placeholders that the encoder and the image size decide."""
    size = recipe["image_size"]
    if size == "native":
        size = native_size(encoder.architecture) if encoder else DEFAULT_SIZE
    if type(size) is not int or size < 1:
        raise ConfigError(f"image_size is {size!r}. Give a number of pixels, or 'native'.")
    normalization = encoder.normalization if encoder else Normalization()
    mean = [round(255 * value, 6) for value in normalization.mean]
    std = [round(255 * value, 6) for value in normalization.std]
    values = {
        "mean": mean,
        "std": std,
        "bgr_mean": [round(value) for value in mean[::-1]],
        "bgr_std": std[::-1],
        "image_size": size,
        "square": (size, size),
        "short_side_bounds": (4 * size, size),
        "slide_stride": (2 * size // 3, 2 * size // 3),
        "size_before_crop": round(size / (recipe.get("eval_crop_ratio") or 1)),
    }
    if encoder:
        values["width"] = embedding_width(recipe, encoder)
        crop_ratio = recipe.get("eval_crop_ratio") or encoder.own_preprocessing.crop_ratio
        values["preprocessing"] = replace(encoder.own_preprocessing, crop_ratio=crop_ratio).arguments(size)
        values |= {name: _by_size(table, encoder) for name, table in recipe.get("by_size", {}).items()}
    return values


def is_projected(recipe: Mapping[str, Any]) -> bool:
    """Tell whether a recipe reads a CLIP's embedding after its projection."""
    return bool((recipe.get("model", {}).get("backbone") or {}).get("projected"))


def embedding_width(recipe: Mapping[str, Any], encoder: StoredEncoder) -> int:
    """Return the width of the encoder's embedding, as the recipe reads it."""
    projection = encoder.projection if is_projected(recipe) and not isinstance(encoder.layer, int) else None
    return len(projection["weight"]) if projection else encoder.read_architecture.width


def own_processor_step(config: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Return the step of a resolved config's evaluation that resizes as the encoder's publisher does, if it has one."""
    pipeline = (config.get("val_dataloader") or {}).get("dataset", {}).get("pipeline", ())
    return next((step for step in pipeline if step.get("type") == "Ge2AEPreprocess"), None)


def scored_preprocessing(config: Mapping[str, Any], size: int) -> Preprocessing:
    """Return how a classification run of this input size has resized and cropped the images that it scored."""
    if step := own_processor_step(config):
        return Preprocessing.of_arguments(size, **step["resize"])
    scale = round(size / (config.get("eval_crop_ratio") or 1))
    return Preprocessing.of_arguments(size, config.get("resize", CROP), scale)


def weighs_classes(recipe: Mapping[str, Any], dataset: Dataset) -> bool:
    """Tell whether the run gives each class the same weight, as a recipe may ask for on unbalanced data."""
    return bool(recipe.get("balance_classes")) and recipe.get(WEIGHS_AS_FIRST, is_unbalanced(dataset))


def weigh_as_first_split(recipe: dict[str, Any], dataset: Dataset, first: Dataset | None) -> None:
    """Let the first split of a list decide whether the classes are weighed, so that one fit serves all.

    Without `first`, a stored config keeps the decision that it ran with.
    """
    stored = recipe.pop(WEIGHS_AS_FIRST, None)
    if recipe.get("balance_classes") and dataset.options.split_number:
        decision = is_unbalanced(first) if first else stored
        if decision not in (None, is_unbalanced(dataset)):
            recipe[WEIGHS_AS_FIRST] = decision


def _check_size(architecture: Architecture, size: int) -> None:
    if architecture.has_fixed_size and as_grid(size) != architecture.image_size:
        height, width = architecture.image_size
        raise ConfigError(
            f"{architecture.display_name} takes only images of {height}×{width}, and this run has "
            f"{size}×{size}. Give it no other size, and add --cfg-options image_size=native to a recipe that sets one."
        )


def _check_layer(recipe: dict[str, Any], encoder: StoredEncoder, dataset: Dataset) -> None:
    """Refuse a layer that the recipe would not heed."""
    backbone = recipe["model"].get("backbone") or {}
    check_can_read_layer(encoder, backbone.get("output", "pyramid"), backbone.get("frozen", False))
    if encoder.layer == BEST:
        loop = LOOPS.get((recipe.get("val_cfg") or {}).get("type", "ValLoop"))
        if recipe.get("train_cfg") or recipe["model"].get("neck") or not getattr(loop, "chooses_layer", False):
            raise ConfigError(f"This {recipe['task']} recipe cannot choose a layer. {NO_LAYER_IS_CHOSEN}")
        parts = [part for split in dataset.splits for part in split.name.split("+")]
        shares_a_split = len(set(parts)) < len(parts) and not dataset.options.hold_out
        if dataset.fits_nothing and (shares_a_split or not dataset.train.samples):
            raise ConfigError(
                f"In {dataset.root}, {recipe['task']} would choose its layer on scored images, which flatters the "
                "score. Give layer=-2 or another number. With enough training images, --data-option hold_out=true "
                "scores a fifth of them, and chooses on the rest."
            )


def _readout_values(recipe: dict[str, Any], architecture: Architecture) -> dict[str, Any]:
    """Check that the encoder can give the backbone's output, and return the widths of its pyramid if one is used."""
    backbone = recipe["model"].get("backbone") or {}
    output = backbone.get("output", "pyramid")
    is_ours = backbone.get("type") == "Ge2AEBackbone"
    if is_ours:
        check_can_give(output, architecture)
    if (is_ours and output == "pyramid") or {"$pyramid_widths", "$stride16_width"} & set(find(recipe).values()):
        widths = pyramid_widths(architecture, backbone.get("narrowing", False))
        return {"pyramid_widths": widths, "stride16_width": widths[2]}
    return {}


def _vit_values(vit: ViTArchitecture) -> dict[str, int]:
    """Return the sizes that the config's section `vit` names, for a method that builds a ViT of its own."""
    return {
        "width": vit.width,
        "depth": vit.depth,
        "heads": vit.heads,
        "mlp_width": int(vit.mlp_ratio * vit.width),
        "patch_size": vit.patch_size,
        "num_patches": vit.grid[0] * vit.grid[1],
    }


def _by_size(table: dict[str, Any], encoder: StoredEncoder) -> Any:
    """Return the entry of the encoder's size class, or else of the next smaller one that `table` has."""
    sizes = list(SIZE_CLASSES)
    own = size_class(encoder.architecture, encoder.parameter_count)
    own_and_smaller = sizes[sizes.index(own) :: -1]
    return table[next((size for size in own_and_smaller if size in table), "base")]


def adjustments_for(config: dict[str, Any], task: Task, encoder: StoredEncoder | None, size: int) -> dict[str, Any]:
    """Return the config keys to add, so that this encoder resamples its positions and decays its rate as others do."""
    backbone = config["model"].get("backbone") or {}
    if encoder is None or backbone.get("type") not in ("Ge2AEBackbone", "Ge2AEViT"):
        return {}
    adjustments: dict[str, Any] = {}

    antialias = antialias_rule(encoder)
    never_resamples = task.label_kind.has_one_input_size and as_grid(size) == encoder.architecture.image_size
    if "antialias" not in backbone and (antialias is False or (antialias and not never_resamples)):
        adjustments[ANTIALIAS] = antialias

    decay = (config.get("optim_wrapper") or {}).get("paramwise_cfg") or {}
    if decay.get("layer_decay", 1) != 1 and "levels" not in decay and not backbone.get("frozen"):
        levels = decay_levels(encoder.architecture, encoder.parameter_count)
        if levels:
            adjustments[LEVELS] = levels
    return adjustments


def shuffle_adjustment(config: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Return the config key to add for shards that need a full shuffle. Unlike the others, it enters the protocol."""
    blocks = _training_blocks(config, dataset)
    is_needed = blocks and "full_shuffle" not in config["train_dataloader"]["sampler"] and blocks.needs_full_shuffle
    return {FULL_SHUFFLE: True} if is_needed else {}


def trains_in_sorted_order(config: Mapping[str, Any], dataset: Dataset) -> bool:
    """Tell whether the full shuffle is turned off for shards that are sorted by class."""
    blocks = _training_blocks(config, dataset)
    return bool(blocks and config["train_dataloader"]["sampler"].get("full_shuffle") is False and blocks.is_sorted)


def _training_blocks(config: Mapping[str, Any], dataset: Dataset) -> Blocks | None:
    """Return the blocks of the training split, if it lies in shards and our sampler trains on it."""
    sampler = (config.get("train_dataloader") or {}).get("sampler") or {}
    is_ours = config.get("train_cfg") and str(sampler.get("type")).endswith("Ge2AEWholeBatchSampler")
    records = shard_records(dataset.train.samples) if is_ours else []
    return Blocks(records) if records else None


def antialias_rule(encoder: StoredEncoder) -> bool | None:
    """Return whether runs antialias the encoder's positions, or `None` if there is nothing to change.

    They do, whatever the source library does, unless the user says no.
    """
    if not encoder.architecture.aliases_positions:
        return None
    return "antialias" not in encoder.given


def ignored_label_keys(config: dict[str, Any], class_count: int) -> dict[str, int]:
    """Return the config keys that move the label of ignored pixels, for masks in which 255 is a class."""
    label = ignored_label(class_count)
    if label == IGNORED:
        return {}
    flat = dict(leaves(config))
    components = {key.removesuffix(".type"): value for key, value in flat.items() if key.endswith(".type")}
    added = {}
    for path, component in components.items():
        name = str(component).rpartition(".")[2]
        if name == "Pad":
            raise ConfigError(f"{path} pads masks with {IGNORED}, which is a class here. Leave it to the preprocessor.")
        is_head = SEGMENTATION_HEAD.fullmatch(path) and name != "Ge2AEPatchHead"
        argument = "ignore_index" if is_head else IGNORED_LABEL_ARGUMENTS.get(name)
        if argument is None:
            continue
        key = f"{path}.{argument}"
        if key not in flat:
            added[key] = label
        elif flat[key] != label:
            raise ConfigError(f"With {class_count} classes, an ignored pixel is {label}. Set {key} to that.")
    return added
