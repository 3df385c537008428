"""What the settings that a training stored in its checkpoint state about the encoder."""

import argparse
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, IMAGENET_INCEPTION_MEAN, IMAGENET_INCEPTION_STD

from ge2ae.encoders.importers.assembly import DEFAULT_HEADS
from ge2ae.encoders.importers.mmpretrain_checkpoint import stated_normalization, stored_config
from ge2ae.encoders.importers.searching import SETTINGS, entries
from ge2ae.encoders.importers.timm_models import outline, registered_name
from ge2ae.encoders.spec import EncoderOptions
from ge2ae.utils.errors import CheckpointError

#: The sections of a config that are about another part than the encoder.
OTHER_PART = re.compile(r"decoder|predictor|projector|text|neck|head|pool|loss|criterion|optim|noise|target$|label")
#: A tensor of an attention layer that is no ViT block under timm's names.
OTHER_ATTENTION = re.compile(r"in_proj_weight|q_proj|to_q|query\.|(?<!attn\.)qkv")
MAX_DEPTH = 6
CHANNELS = r"(data_|dataset_|image_|img_|input_|norm_|normalize_|pixel_)?"
WIDTH = "embed_dims?|hidden_size|width"
POOLINGS = {"avg": "mean", "mean": "mean", "gap": "mean", "cls": "cls", "token": "cls", "tok": "cls"}

Channels = tuple[float, ...]
Value = TypeVar("Value")


class Stated:
    """The facts in a checkpoint's `args`, `hyper_parameters` or config. A method returns nothing for an unstated one.

    Args:
        checkpoint: The whole checkpoint.
        path: Its file, for messages.
        options: The user's encoder options. A fact that they give is not looked for.
    """

    def __init__(self, checkpoint: Mapping[str, Any], path: Path, options: EncoderOptions) -> None:
        self.checkpoint = checkpoint
        self.path = path
        self.options = options
        self.sections = [section for key in SETTINGS for section in _sections(checkpoint.get(key))]

    def values(self, pattern: str) -> list[Any]:
        """List the values of the settings, at any depth, whose names in lower case fit a pattern."""
        return [value for section in self.sections for value in _values(section, pattern)]

    def normalization(self) -> dict[str, Channels]:
        """Return the `mean` and the `std`, for pixels from 0 to 1."""
        found = [_normalization(section) for section in self.sections]
        meta = self.checkpoint.get("meta")
        if isinstance(meta, Mapping) and "ge2ae" not in meta and meta.keys() & {"mmengine_version", "mmcv_version"}:
            of_openmmlab = stated_normalization(stored_config(meta, self.path), self.path)
            found.append(vars(of_openmmlab) if of_openmmlab else {})
        values = {name: self._only(name, (each[name] for each in found if name in each)) for name in ("mean", "std")}
        return {name: value for name, value in values.items() if value}

    def heads(self, width: int) -> int | None:
        """Return the number of heads in a ViT of this width."""
        counts = []
        for section in self.sections:
            widths = _values(section, WIDTH)
            if not widths or width in widths:
                counts += _values(section, "(encoder_|vit_)?(n_?|num_(attention_)?)?heads")
        if not (counts and self.values(WIDTH)):  # Own sizes override those of a name.
            counts += [_heads_of(name, width) for name in self.timm_names()]
        if counts and self._has_other_attention():
            counts.append(DEFAULT_HEADS.get(width))
        return self._only(
            "heads", (count for count in counts if type(count) is int and count > 0 and not width % count)
        )

    def has_width(self, width: int) -> bool:
        """Tell whether the settings give this width. Without it, their number of heads may be another part's."""
        return width in self.values(WIDTH)

    def pooling(self) -> str | None:
        """Return `cls` or `mean`."""
        names = "global_pool|gp" if self._has_other_attention() else "global_pool|gp|pool|pooling|pool_type"
        words = [value for value in self.values(names) if isinstance(value, str)]
        words += ["mean" if value else "cls" for value in self.values("global_pool") if isinstance(value, bool)]
        return self._only("pooling", (POOLINGS[word] for word in words if word in POOLINGS))

    def eps(self) -> float | None:
        """Return the epsilon of the norms."""
        values = self.values("(layer_?norm|ln|norm)_eps(ilon)?")
        return self._only("eps", (value for value in values if isinstance(value, float) and 0 < value < 1))

    def size(self) -> tuple[int, int] | None:
        """Return the height and width of the input. A training with several sizes states none."""
        # Elsewhere than among a script's arguments, `input_size` is often the width of a layer.
        values = [*self.values("img_size|image_size"), getattr(self.checkpoint.get("args"), "input_size", None)]
        sides = (tuple(value[-2:]) if isinstance(value, list | tuple) else (value, value) for value in values)
        sizes = {size for size in sides if len(size) == 2 and all(type(side) is int and side > 3 for side in size)}
        return sizes.pop() if len(sizes) == 1 else None

    def timm_names(self) -> list[str]:
        """List the models of timm's that the settings name."""
        values = self.values("((timm|model|backbone|encoder)_?)?(name|arch|architecture|model|type)?")
        names = (value.removeprefix("timm/") for value in values if isinstance(value, str))
        return list(dict.fromkeys(registered_name(name) for name in names if timm.is_model(name)))

    def _has_other_attention(self) -> bool:
        """Tell whether the model has another transformer, such as one over frames, that settings may be about."""
        return any(OTHER_ATTENTION.search(name) for _, tensors in entries(self.checkpoint) for name in tensors)

    def _only(self, option: str, values: Iterable[Value]) -> Value | None:
        distinct = list(dict.fromkeys(values))
        if getattr(self.options, option) is not None or not distinct:
            return None
        if len(distinct) > 1:
            texts = [",".join(map(str, value)) if isinstance(value, tuple) else str(value) for value in distinct]
            raise CheckpointError(
                f"The settings stored in {self.path} do not agree on the encoder's {option}. "
                f"Add the right one with --encoder-option: {' or '.join(f'{option}={text}' for text in texts)}."
            )
        return distinct[0]


def _sections(held: object, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield the nested dictionaries of a config, with their names in lower case."""
    if isinstance(held, argparse.Namespace):
        held = vars(held)
    children: Iterable[object] = held if isinstance(held, list | tuple) else ()
    if isinstance(held, Mapping):
        section = {str(name).lower(): value for name, value in held.items()}
        yield section
        children = (value for name, value in section.items() if not OTHER_PART.search(name))
    if depth < MAX_DEPTH:
        for child in children:
            yield from _sections(child, depth + 1)


def _values(section: Mapping[str, Any], pattern: str) -> list[Any]:
    return [value for name, value in section.items() if re.fullmatch(pattern, name)]


def _normalization(section: Mapping[str, Any]) -> dict[str, Channels]:
    mean, std = (next(filter(None, map(_channels, _values(section, CHANNELS + name))), ()) for name in ("mean", "std"))
    is_imagenets = section.get("imagenet_default_mean_and_std")  # A flag of the scripts of BEiT and ConvNeXt.
    if not (mean or std) and isinstance(is_imagenets, bool):
        mean = IMAGENET_DEFAULT_MEAN if is_imagenets else IMAGENET_INCEPTION_MEAN
        std = IMAGENET_DEFAULT_STD if is_imagenets else IMAGENET_INCEPTION_STD
    if 0 in std:
        return {}
    scale = 255 if max(mean + std, default=0) > 1 else 1
    found = {"mean": mean, "std": std}
    return {name: tuple(round(value / scale, 8) for value in values) for name, values in found.items() if values}


def _channels(values: Any) -> Channels:
    """Return a list of one or three values for pixels as three. A bare number is more often that of some noise."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, Sequence) or len(values) not in (1, 3):
        return ()
    are_pixels = all(isinstance(value, int | float) and 0 <= value <= 255 for value in values)
    return tuple(map(float, values)) * (3 // len(values)) if are_pixels else ()


def _heads_of(name: str, width: int) -> int | None:
    model = outline(name)
    counts = (module.num_heads for module in model.modules() if hasattr(module, "num_heads"))
    return next(counts, None) if getattr(model, "embed_dim", None) == width else None
