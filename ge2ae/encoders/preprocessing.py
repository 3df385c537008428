"""How an encoder's publisher brings an image of any shape to the encoder's input size."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from ge2ae.data.options import CROP, PAD, SQUASH

Interpolation = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
#: timm's `crop_mode` for each of our modes.
TIMM_MODES = {CROP: "center", SQUASH: "squash", PAD: "border"}
#: The key under which our exports state what the other library's settings cannot.
EXPORTED_KEY = "ge2ae_preprocessing"

#: The usual doubts. Each completes a caution about the encoder.
UNSTATED = "its source does not say how its images are resized"
UNMATCHED = "ge2ae cannot resize images exactly as its image processor does"


@dataclass(frozen=True)
class Preprocessing:
    """A resize and then a centre crop. The default is the evaluation of MAE and of Ge²-AE.

    Attributes:
        mode: Whether the resize sets the shorter edge (`crop`), both edges (`squash`) or the longer one (`pad`).
        crop_ratio: The side of the crop, as a share of the resized edge. timm calls it `crop_pct`.
        interpolation: Pillow's filter.
        rounds_down: Whether an odd margin is rounded down, as in `transformers`, and not to even, as in torchvision.
        doubt: Why this may not be what the publisher does.
    """

    mode: Literal["crop", "squash", "pad"] = "crop"
    crop_ratio: Annotated[float, Meta(ge=0.1, le=10)] = 224 / 256
    interpolation: Interpolation = "bicubic"
    rounds_down: bool = False
    doubt: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `MODE[,CROP_RATIO[,INTERPOLATION]]`, the value of the encoder option `preprocessing`."""
        given = dict(zip(("mode", "crop_ratio", "interpolation"), text.split(",", 2), strict=False))
        return cls().updated(given | {"crop_ratio": float(given.get("crop_ratio", 1))})

    @classmethod
    def of_arguments(cls, size: int, mode: str, scale: int, **others: object) -> Self:
        """Return the preprocessing that resizes to `scale` and crops to `size`. It is the inverse of `arguments`."""
        ratio = size / scale
        if math.floor(size / ratio) < scale:  # The nearest float may lie just above the true ratio.
            ratio = math.nextafter(ratio, 0)
        return cls().updated({"mode": mode, "crop_ratio": ratio, **others})

    def __str__(self) -> str:
        return f"{self.mode},{self.crop_ratio},{self.interpolation}"

    def arguments(self, size: int) -> dict[str, Any]:
        """Return what `Ge2AEPreprocess` takes, for an input of this size."""
        return {
            "mode": self.mode,
            "scale": max(math.floor(size / self.crop_ratio), 1),
            "interpolation": self.interpolation,
            "rounds_down": self.rounds_down,
        }

    def updated(self, changes: Mapping[str, object]) -> Self:
        """Return a copy with other values for some fields, and raise `ValueError` for any that is not valid."""
        return msgspec.convert({**asdict(self), **changes}, type(self))

    def beyond(self, native: "Preprocessing", written: "Preprocessing") -> dict[str, object]:
        """Return the entry for an export's settings, which were made for `written` and are read as `native`."""
        stated = asdict(native) | {"crop_ratio": written.crop_ratio}
        lost = {name: value for name, value in asdict(self).items() if value != stated[name]}
        return {EXPORTED_KEY: lost} if lost else {}


def of_timm(data: Mapping[str, Any]) -> Preprocessing:
    """Read a timm model's data config, as `resolve_data_config` gives it."""
    mode = next((ours for ours, theirs in TIMM_MODES.items() if theirs == data["crop_mode"]), CROP)
    size = data["input_size"]
    stated = {"mode": mode, "crop_ratio": data["crop_pct"], "interpolation": data["interpolation"]}
    try:
        return Preprocessing(doubt=None if size[-1] == size[-2] else UNMATCHED).updated(stated)
    except ValueError:
        return Preprocessing(doubt=UNMATCHED)
