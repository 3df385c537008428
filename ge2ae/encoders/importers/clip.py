"""What the files of OpenAI's CLIP and of open_clip say about an image tower, beside its tensors."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ge2ae.encoders.importers.searching import entries
from ge2ae.utils.errors import CheckpointError

#: Buffers that only OpenAI's published files hold.
OPENAI_ONLY = {"input_resolution", "context_length", "vocab_size"}


@dataclass(frozen=True)
class Clip:
    """The facts about an image tower that its tensors do not show.

    Attributes:
        quick_gelu: Whether its activation is QuickGELU, or `None` if nothing says.
        normalization: Its `mean` and `std`, if they are stated.
    """

    quick_gelu: bool | None = None
    normalization: dict[str, tuple[float, ...]] = field(default_factory=dict)


def read_clip(checkpoint: Mapping[str, Any], path: Path) -> Clip | None:
    """Read what is said about the CLIP in a checkpoint, or return `None` if it holds none."""
    names = {name for _, tensors in entries(checkpoint) for name in tensors}
    if not any(re.search(r"(?<![^.])(visual\.|class_embedding$)", name) for name in names):
        return None
    clip = _from_hub_config(path.with_name("open_clip_config.json")) or _from_log(path.parent.parent / "params.txt")
    # open_clip's default name for a run holds that of the model, and so do the names of the files that it publishes.
    if names >= OPENAI_ONLY or "quickgelu" in f"{checkpoint.get('name')} {path.name}".lower():
        return Clip(True, clip.normalization)
    return clip


def _from_hub_config(path: Path) -> Clip | None:
    if not path.is_file():
        return None
    try:
        config = json.loads(path.read_bytes())
        inputs = config.get("preprocess_cfg") or {}
        normalization = {name: tuple(map(float, inputs[name])) for name in ("mean", "std") if inputs.get(name)}
        return Clip(bool(config["model_cfg"].get("quick_gelu")), normalization)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CheckpointError(f"{path} is no config of open_clip's ({error!r}). Copy it again.") from error


def _from_log(path: Path) -> Clip:
    """Read the arguments that open_clip's training writes beside its folder of checkpoints."""
    text = path.read_text(errors="replace") if path.is_file() else ""
    logged = dict(re.findall(r"^(\w+): (.*)$", text, re.MULTILINE))
    normalization = {}
    for name in ("mean", "std"):
        values = tuple(map(float, re.findall(r"\d+\.\d+", logged.get(f"image_{name}", ""))))
        if len(values) in (1, 3):
            normalization[name] = values * (3 // len(values))
    model = logged.get("model", "")
    if logged.get("force_quick_gelu") == "True" or "quickgelu" in model:
        return Clip(True, normalization)
    # Older releases switch to QuickGELU for the weights `openai`, and a config of one's own may set it.
    is_plain = re.fullmatch(r"ViT(-[a-zA-Z]+)(-\d+)+", model) and logged.get("pretrained") != "openai"
    return Clip(False if is_plain else None, normalization)
