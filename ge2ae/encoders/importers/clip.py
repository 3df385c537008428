"""What the files of OpenAI's CLIP and of open_clip say about an image tower, beside its tensors."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ge2ae.encoders.importers.searching import entries
from ge2ae.encoders.keys import Tensors
from ge2ae.encoders.preprocessing import UNMATCHED, UNSTATED, Preprocessing
from ge2ae.encoders.projection import linear_layer
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.utils.errors import CheckpointError

#: Buffers that only OpenAI's published files hold.
OPENAI_ONLY = {"input_resolution", "context_length", "vocab_size"}
#: What OpenAI's code does, and open_clip by default.
CLIP_PREPROCESSING = Preprocessing("crop", 1.0)
#: open_clip's `resize_mode`, as ours. It pads with black, where we pad with the mean.
RESIZE_MODES = {
    "shortest": {"mode": "crop"},
    "squash": {"mode": "squash"},
    "longest": {"mode": "pad", "doubt": UNMATCHED},
}


@dataclass(frozen=True)
class Clip:
    """The facts about an image tower that its tensors do not show.

    Attributes:
        quick_gelu: Whether its activation is QuickGELU, or `None` if nothing says.
        normalization: Its `mean` and `std`, if they are stated.
        preprocessing: How its images are resized.
    """

    quick_gelu: bool | None = None
    normalization: dict[str, tuple[float, ...]] = field(default_factory=dict)
    preprocessing: Preprocessing = CLIP_PREPROCESSING


def read_clip(checkpoint: Mapping[str, Any], path: Path) -> Clip | None:
    """Read what is said about the CLIP in a checkpoint, or return `None` if it holds none."""
    names = {name for _, tensors in entries(checkpoint) for name in tensors}
    if not any(re.search(r"(?<![^.])(visual\.|class_embedding$)", name) for name in names):
        return None
    clip = _from_hub_config(path.with_name("open_clip_config.json"))
    if clip is None:
        clip = _from_log(path.parent.parent / "params.txt", is_siglip=_has(names, "logit_bias"))
    # open_clip's default name for a run holds that of the model, and so do the names of the files that it publishes.
    if names >= OPENAI_ONLY or "quickgelu" in f"{checkpoint.get('name')} {path.name}".lower():
        return replace(clip, quick_gelu=True)
    return clip


def find_projection(held: Tensors, prefix: str, encoder: StoredEncoder) -> tuple[Tensors | None, list[str]]:
    """Find the projection of the tower that lies under `prefix`. Return it with the names of its tensors.

    It is empty for a whole CLIP whose projection is no linear map of the embedding, and `None` for other models.
    """
    width = encoder.architecture.width
    is_whole = _has(held, "logit_scale") and any("visual." in name for name in held)
    for tower in (prefix.removesuffix("trunk."), f"{prefix}visual."):
        matrix = held.get(f"{tower}proj")
        if matrix is not None and matrix.ndim == 2 and len(matrix) == width:
            return {"weight": matrix.float().T.contiguous()}, [f"{tower}proj"]
        layers = ["attnpool.c_proj"]
        if is_whole and not any(name.startswith(f"{tower}head.pool.") for name in held):
            has_hidden_layer = "model.head.pre_logits.fc.weight" in encoder.tensors
            layers += ["head.mlp.fc2"] * has_hidden_layer + ["head.proj", "head", "trunk.head", "trunk.head.fc"]
        for layer in layers:
            if found := linear_layer(held, tower + layer, width):
                return found, [f"{tower}{layer}.{name}" for name in found]
    return {} if is_whole and not _has(held, "logit_bias") else None, []  # SigLIP needs no projection.


def _has(names: Iterable[str], parameter: str) -> bool:
    return any(name.rpartition(".")[2] == parameter for name in names)


def _preprocessing(resize_mode: str | None, interpolation: str | None) -> Preprocessing:
    changes = RESIZE_MODES.get(resize_mode or "shortest", {"doubt": UNMATCHED})
    return CLIP_PREPROCESSING.updated(
        {**changes, "interpolation": "bilinear" if interpolation == "bilinear" else "bicubic"}
    )


def _from_hub_config(path: Path) -> Clip | None:
    if not path.is_file():
        return None
    try:
        config = json.loads(path.read_bytes())
        inputs = config.get("preprocess_cfg") or {}
        normalization = {name: tuple(map(float, inputs[name])) for name in ("mean", "std") if inputs.get(name)}
        preprocessing = _preprocessing(inputs.get("resize_mode"), inputs.get("interpolation"))
        return Clip(bool(config["model_cfg"].get("quick_gelu")), normalization, preprocessing)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CheckpointError(f"{path} is no config of open_clip's ({error!r}). Copy it again.") from error


def _from_log(path: Path, is_siglip: bool) -> Clip:
    """Read the arguments that open_clip's training writes beside its folder of checkpoints."""
    text = path.read_text(errors="replace") if path.is_file() else ""
    logged = dict(re.findall(r"^(\w+): (.*)$", text, re.MULTILINE))
    normalization = {}
    for name in ("mean", "std"):
        values = tuple(map(float, re.findall(r"\d+\.\d+", logged.get(f"image_{name}", ""))))
        if len(values) in (1, 3):
            normalization[name] = values * (3 // len(values))
    resize_mode = logged.get("image_resize_mode", "None").removeprefix("None")
    preprocessing = _preprocessing(resize_mode, logged.get("image_interpolation"))
    if is_siglip and not resize_mode:  # The published ones squash, and open_clip's own training crops.
        preprocessing = replace(preprocessing, mode="crop" if logged else "squash", doubt=UNSTATED)
    model = logged.get("model", "")
    if logged.get("force_quick_gelu") == "True" or "quickgelu" in model:
        return Clip(True, normalization, preprocessing)
    # Older releases switch to QuickGELU for the weights `openai`, and a config of one's own may set it.
    is_plain = re.fullmatch(r"ViT(-[a-zA-Z]+)(-\d+)+", model) and logged.get("pretrained") != "openai"
    return Clip(False if is_plain else None, normalization, preprocessing)
