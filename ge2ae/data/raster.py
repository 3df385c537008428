"""Images that are more than 8-bit colour: those with 16 bits, with alpha, or with further bands."""

from dataclasses import dataclass, replace
from enum import IntFlag
from typing import Self

import numpy as np
from PIL import Image, ImageFilter

MAX_16_BIT = 65_535
#: Data of up to 14 bits lies below this, so a 65,535 among it marks a hot pixel or a missing one.
MAX_14_BIT = 16_383
#: A band that has fewer clear and opaque pixels than this share may owe them to a sensor's limits.
FEW_EXTREMES = 0.05
#: The least share of a measured band's pixels that are darker or brighter than both of their neighbours.
MIN_GRAIN = 0.08
#: For each value of the tag Orientation, the quarter turns to the left, and whether a mirroring follows.
TURNS = {2: (0, True), 3: (2, False), 4: (2, True), 5: (3, True), 6: (3, False), 7: (1, True), 8: (1, False)}


class Traits(IntFlag):
    """What one image tells of how its dataset is to be decoded. Caches store these numbers."""

    NONE = 0
    #: A background shows through it.
    TRANSPARENT = 1
    #: It has clear pixels, and the others are mostly opaque, so its alpha is beyond doubt.
    CUT_OUT = 2
    #: What the file calls alpha is a measurement, such as near infrared.
    DATA_BAND = 4
    #: It has three or four bands, and does not say which are red, green and blue.
    UNNAMED_BANDS = 8
    #: It has more such bands, for which there is no usual order.
    MANY_BANDS = 16
    #: It cannot be opened. Most images are not decoded to find their traits, so others may be damaged too.
    UNREADABLE = 32
    #: Its bands are stored one after the other, with 16 bits.
    PLANAR = 64


@dataclass(frozen=True, eq=False)
class Raster:
    """An upright image's stored values, and what its file says of the bands.

    Attributes:
        values: (H, W, bands), as uint8 or uint16.
        colours: The indices of the grey band, or of red, green and blue. `None` if the file does not say.
        alpha: The index of the band that the file calls alpha.
        is_alpha_certain: Whether that is so whatever the band holds. Writers call any fourth band alpha.
        is_premultiplied: Whether the colours are multiplied by the alpha.
        is_planar: Whether the file stores the bands one after the other.
    """

    values: np.ndarray
    colours: tuple[int, ...] | None
    alpha: int | None = None
    is_alpha_certain: bool = False
    is_premultiplied: bool = False
    is_planar: bool = False

    @classmethod
    def of(cls, values: np.ndarray, is_alpha_certain: bool = False) -> Self:
        """Take (H, W) or (H, W, bands) as grey or RGB, with or without alpha."""
        values = np.atleast_3d(values)
        count = values.shape[2]
        alpha = count - 1 if count in (2, 4) else None
        return cls(as_unsigned(values), (0, 1, 2) if count > 2 else (0,), alpha, is_alpha_certain)

    def with_bands(self, bands: tuple[int, ...] | None) -> Self:
        """Apply the data option `bands`, which counts from 1. Plain colour and grey images stay as they are."""
        count = self.values.shape[2]
        if bands is None or (self.colours and count < 4):
            return self
        if max(bands) > count:
            raise ValueError(f"it has {count} bands, and the data option bands names band {max(bands)}")
        indices = tuple(band - 1 for band in bands)
        alpha = indices[3] if len(indices) == 4 else None
        return replace(self, colours=indices[:3], alpha=alpha, is_alpha_certain=True)

    @property
    def peak(self) -> int:
        """The highest colour value of a 16-bit image, apart from hot and missing pixels. It is 0 for 8 bits."""
        if self.values.dtype != np.uint16:
            return 0
        colours = self._colour_values
        peak = int(colours.max())
        if peak < MAX_16_BIT:
            return peak
        rest = int(colours.max(where=colours < MAX_16_BIT, initial=0))
        return rest if 0 < rest <= MAX_14_BIT else peak

    @property
    def traits(self) -> Traits:
        traits = self._alpha_traits
        if self.colours is None:
            traits |= Traits.MANY_BANDS if self.values.shape[2] > 4 else Traits.UNNAMED_BANDS
        if self.is_planar and self.values.dtype == np.uint16:
            traits |= Traits.PLANAR
        return traits

    def to_rgb(self, bits: int | None, background: int | None) -> Image.Image:
        """Return 8-bit RGB. The arguments are those of `Decoding`."""
        if self.colours is None and self.values.shape[2] > 4:
            raise ValueError(f"it has {self.values.shape[2]} bands, and needs the data option bands")
        colours = _eight_bits(self._colour_values, bits or depth_of(self.peak))
        image = Image.fromarray(colours if colours.shape[2] == 3 else colours[..., 0]).convert("RGB")
        if (background is None and not self.is_premultiplied) or Traits.TRANSPARENT not in self._alpha_traits:
            return image
        alpha = Image.fromarray(_eight_bits(self.values[..., self.alpha], 16))
        image = Image.merge("RGBa" if self.is_premultiplied else "RGBA", [*image.split(), alpha]).convert("RGBA")
        if background is not None:
            image = Image.alpha_composite(Image.new("RGBA", image.size, (background,) * 3 + (255,)), image)
        return image.convert("RGB")

    @property
    def _colour_values(self) -> np.ndarray:
        colours = self.colours or (0, 1, 2)
        is_in_order = colours == tuple(range(len(colours)))
        return self.values[..., : len(colours)] if is_in_order else self.values[..., list(colours)]

    @property
    def _alpha_traits(self) -> Traits:
        if self.alpha is None:
            return Traits.NONE
        band = np.ascontiguousarray(self.values[..., self.alpha])
        levels = _eight_bits(band, 16)
        if levels.min() == 255 or levels.max() == 0:  # Zeros alone are padding, as some programs write it.
            return Traits.NONE
        clear = band == 0
        opaque = band == np.iinfo(band.dtype).max
        partial = ~(clear | opaque)
        if self.is_alpha_certain or (clear.any() and opaque.sum() >= partial.sum()):
            return Traits.TRANSPARENT | Traits.CUT_OUT
        colours = self._colour_values
        is_outshone = self.is_premultiplied and (colours.max(2) > band).mean() > 0.5  # No product exceeds its alpha.
        is_data = partial.all() or is_outshone or _looks_measured(levels, partial, colours)
        return Traits.DATA_BAND if is_data else Traits.TRANSPARENT


def depth_of(peak: int) -> int:
    """Return the least depth that holds a value. Sensors have 10, 12, 14 or 16 bits."""
    needed = peak.bit_length()
    return max(needed + needed % 2, 8)


def turned_upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """Turn and mirror (H, W, bands) as the tag Orientation of TIFF and EXIF says."""
    turns, is_mirrored = TURNS.get(orientation or 1, (0, False))
    turned = np.rot90(values, turns)
    return turned[:, ::-1] if is_mirrored else turned


def as_unsigned(values: np.ndarray) -> np.ndarray:
    """Return values as uint8 or uint16. Floats from 0 to 1 run from black to white, and whole numbers are kept."""
    if values.dtype in (np.uint8, np.uint16):
        return values
    values = np.nan_to_num(values)
    low, high = values.min(), values.max()
    if values.dtype.kind in "fb" and low >= 0 and high <= 1:
        return np.rint(values.astype(np.float32) * 255).astype(np.uint8)
    if low >= 0 and high <= MAX_16_BIT and not (values % 1).any():
        return values.astype(np.uint16)
    raise ValueError(f"its values from {low:g} to {high:g} have no fixed black and white, so save it with 8 or 16 bits")


def _eight_bits(values: np.ndarray, bits: int) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    return np.minimum(values >> (bits - 8), 255).astype(np.uint8)


def _looks_measured(levels: np.ndarray, partial: np.ndarray, colours: np.ndarray) -> bool:
    """Tell a sensor's band from soft alpha, though some of its pixels are saturated or have no data.

    Alpha is partial along edges, or varies smoothly. A sensor's band is partial over whole areas, and has grain there.

    Args:
        levels: The band, as (H, W) of uint8.
        partial: Where it is neither clear nor opaque.
        colours: The image's other bands.
    """
    if (colours == colours[0, 0]).all():  # Ink of one colour, which the alpha alone shapes.
        return False
    if levels.max() < 64:  # As alpha, it would hide the whole image.
        return True
    if partial.mean() > 1 - FEW_EXTREMES and np.ptp(levels[partial]) < 128:
        return True
    if not levels[[0, 0, -1, -1], [0, -1, 0, -1]].any():  # An object on a clear ground. No data lies to one side.
        return False
    coverage = Image.fromarray(partial.astype(np.uint8) * 255).filter(ImageFilter.BoxBlur(2))
    is_inside = np.asarray(coverage)[:, 1:-1] > 0.9 * 255
    left, middle, right = levels[:, :-2], levels[:, 1:-1], levels[:, 2:]
    is_grain = (middle > np.maximum(left, right)) | (middle < np.minimum(left, right))
    return bool((is_grain & is_inside).sum() > MIN_GRAIN * partial.sum())
