"""The decoding settings that no single file states, and how a dataset's images decide them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ge2ae.data.options import NO_BACKGROUND, DataOptions, format_value
from ge2ae.data.raster import Traits, depth_of
from ge2ae.utils.errors import DataError

#: An image whose brightest pixel decodes to less than this is as good as black.
DARK = 16
#: The grey behind transparent pixels, on which both dark and light ink show.
GREY = 128
#: Among images with a measured band, this share may pass for cut-outs, as a cloud beside missing data does.
MAX_STRAY_CUT_OUTS = 0.02
#: The data options that a `Decoding` is made from.
DECODING_OPTIONS = ("bits", "background", "bands")


@dataclass(frozen=True)
class Decoding:
    """The decoding settings that no single file states. A dataset has one, so that its images stay comparable.

    Attributes:
        bits: How many bits of a 16-bit file hold data. With `None`, each image's own highest value decides.
        background: The grey behind transparent pixels. `None` drops the alpha.
        bands: The data option of that name.
    """

    bits: int | None = None
    background: int | None = GREY
    bands: tuple[int, ...] | None = None

    @classmethod
    def of(cls, options: DataOptions) -> Self:
        """Return what the options state, without a look at any image."""
        background = GREY if options.background is None else options.background
        return cls(options.bits, None if background == NO_BACKGROUND else int(background), options.bands)


DEFAULT_DECODING = Decoding()


def choose_decoding(peaks: np.ndarray, traits: np.ndarray, options: DataOptions) -> tuple[Decoding, list[str]]:
    """Return a dataset's decoding, and notes that explain it. The arrays hold `peak_and_traits` of its images."""
    bits, on_bits = _choose_bits(peaks[peaks > 0], options)
    background, on_alpha = _choose_background(traits, options)
    return Decoding(bits, background, options.bands), [*on_bits, *on_alpha, *_check_bands(traits, options)]


def check_splits_share_depth(peaks: Mapping[str, np.ndarray]) -> None:
    """Refuse given splits of which one would be nearly black at the depth of the other. `peaks` is by their names."""
    deep = {name: values[values > 0] for name, values in peaks.items() if values.any()}
    bits = depth_of(max((int(values.max()) for values in deep.values()), default=0))
    dark = [name for name, values in deep.items() if (values >> (bits - 8) < DARK).mean() > 0.5]
    if 0 < len(dark) < len(deep):
        raise DataError(
            f"Most 16-bit images of the split {dark[0]!r} would be nearly black at the {bits} bits of the other. "
            f"Save both splits at one depth. If those images are truly darker, add --data-option bits={bits}."
        )


def fingerprint_parts(decoding: Decoding, traits: np.ndarray) -> list[object]:
    """Return what a dataset's fingerprint hashes of its decoding: nothing, unless that changes a pixel.

    A part is added only where it applies, so that the fingerprints of all other datasets stay as they are stored.
    """
    parts: list[object] = []
    has_background = decoding.background is not None
    if (has_background and _count(traits, Traits.TRANSPARENT)) or decoding.bits != 16:
        has_alpha = _count(traits, Traits.TRANSPARENT | Traits.DATA_BAND)
        parts.append([decoding.bits, decoding.background if has_alpha else GREY])
    has_data_band = has_background and _count(traits, Traits.DATA_BAND)
    if decoding.bands or has_data_band or _count(traits, Traits.UNNAMED_BANDS | Traits.PLANAR):
        parts.append({"bands": decoding.bands})
    return parts


def _count(traits: np.ndarray, wanted: Traits) -> int:
    return int(np.count_nonzero(traits & int(wanted)))


def _choose_bits(peaks: np.ndarray, options: DataOptions) -> tuple[int, list[str]]:
    if not peaks.size:
        return 16, []
    bits = options.bits or depth_of(int(peaks.max()))
    is_dark = peaks >> (bits - 8) < DARK
    facts = f"{peaks.size} images have 16 bits and values up to {peaks.max()}"
    if not options.bits and bits > 8 and is_dark.mean() > 0.5:
        usual = int(peaks[is_dark].max())
        raise DataError(
            f"{facts}, yet {is_dark.sum()} of them stay under {usual + 1} and would be nearly black. To show those, "
            f"and clip the others, add --data-option bits={depth_of(usual)}. If they are truly dark, give bits={bits}."
        )
    note = f"{facts}. They are read as {bits}-bit data"
    if is_dark.any():
        note += f", which leaves {is_dark.sum()} of them nearly black"
    if clipped := np.count_nonzero(peaks >> bits):
        note += f", which clips {clipped} of them"
    return bits, [f"{note} (set by --data-option bits=N)."]


def _choose_background(traits: np.ndarray, options: DataOptions) -> tuple[int | None, list[str]]:
    """Return the background. Where most images have data in place of alpha, so have the doubtful ones among them."""
    background = Decoding.of(options).background
    measured = _count(traits, Traits.DATA_BAND)
    transparent = _count(traits, Traits.TRANSPARENT)
    notes = []
    has_cut_outs = _count(traits, Traits.CUT_OUT) > MAX_STRAY_CUT_OUTS * measured
    if options.background is None and measured > traits.size / 2 and not has_cut_outs:
        background = None
        measured += transparent
    elif transparent:
        fate = "Their alpha is dropped" if background is None else f"They are laid on a grey of {background}"
        notes.append(
            f"{transparent} images are partly transparent. {fate} (set by --data-option background=0..255|none)."
        )
    if measured:
        notes.append(
            f"{measured} images have a last band that holds data, such as near infrared, and it is left out. "
            "If it is alpha after all, add --data-option bands=1,2,3,4."
        )
    return background, notes


def _check_bands(traits: np.ndarray, options: DataOptions) -> list[str]:
    if options.bands:
        return [f"Of images with further bands, the bands {format_value(options.bands)} are read."]
    if many := _count(traits, Traits.MANY_BANDS):
        raise DataError(
            f"{many} images have more than four bands, and do not say which are red, green and blue. "
            "Name those, counting from 1: for Sentinel-2's 13 bands, add --data-option bands=4,3,2."
        )
    if unnamed := _count(traits, Traits.UNNAMED_BANDS):
        return [
            f"{unnamed} images do not name their bands, so the first three are read as red, green and blue. "
            "If blue comes first, add --data-option bands=3,2,1."
        ]
    return []
