"""How an encoder's publisher brings an image of any shape to the encoder's input size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

Interpolation = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
#: In the order of Pillow's numbers, by which an image processor names them.
INTERPOLATIONS: tuple[Interpolation, ...] = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


@dataclass(frozen=True)
class Preprocessing:
    """A resize and then a centre crop. The default is the evaluation of MAE and of Ge²-AE.

    Attributes:
        mode: Whether the resize sets the shorter edge (`crop`), both edges (`squash`) or the longer one (`pad`).
        crop_ratio: The side of the crop, as a share of the resized edge. timm calls it `crop_pct`.
        interpolation: Pillow's filter.
        rounds_down: Whether an odd margin is rounded down, as in `transformers`, and not to even, as in torchvision.
    """

    mode: Literal["crop", "squash", "pad"] = "crop"
    crop_ratio: Annotated[float, Meta(ge=0.1, le=10)] = 224 / 256
    interpolation: Interpolation = "bicubic"
    rounds_down: bool = False

    def arguments(self, size: int) -> dict[str, object]:
        """Return what `Ge2AEPreprocess` takes, for an input of this size."""
        return {
            "mode": self.mode,
            "scale": math.floor(size / self.crop_ratio + 1e-6),
            "interpolation": self.interpolation,
            "rounds_down": self.rounds_down,
        }


def of_timm(data: Mapping[str, Any]) -> Preprocessing:
    """Read the data config of a timm model."""
    mode = {"squash": "squash", "border": "pad"}.get(data["crop_mode"], "crop")
    return Preprocessing(mode, data["crop_pct"], data["interpolation"])  # type: ignore[arg-type]


def of_processor(processor: Mapping[str, Any]) -> Preprocessing | None:
    """Read the settings of an image processor of `transformers`, or return `None` if they state no size."""
    size = processor.get("size")
    if not isinstance(size, dict):
        return None
    scale = size.get("shortest_edge") or size["height"]
    crop = processor["crop_size"]["height"] if processor.get("do_center_crop") else scale
    mode: Literal["crop", "squash"] = "crop" if size.get("shortest_edge") else "squash"
    return Preprocessing(mode, crop / scale, INTERPOLATIONS[processor.get("resample", 3)], rounds_down=True)
