"""Chooses how a set of images is decoded, from what its files hold and what the user has said."""

from collections.abc import Sequence

import numpy as np

from ge2ae.data.images import USUAL_DECODING, Decoding, ImageInput, peak_and_transparency
from ge2ae.data.options import NO_BACKGROUND, DataOptions

#: An image whose brightest pixel decodes to less than this is as good as black.
DARK = 16


def choose_decoding(peaks: np.ndarray, transparent: np.ndarray, options: DataOptions) -> tuple[Decoding, list[str]]:
    """With the notes that say so. The arrays hold `peak_and_transparency` of each image."""
    deep, notes = peaks[peaks > 0], []
    bits, background = USUAL_DECODING.bits, USUAL_DECODING.background
    if deep.size:
        needed = int(deep.max()).bit_length()
        bits = options.bits or max(needed + needed % 2, 8)  # Sensors have 10, 12, 14 or 16.
        note = f"{deep.size} images have 16 bits and values up to {deep.max()}. They are read as {bits}-bit data"
        if dark := np.count_nonzero(deep >> (bits - 8) < DARK):
            note += f", which leaves {dark} of them nearly black"
        if clipped := np.count_nonzero(deep >> bits):
            note += f", which clips {clipped} of them"
        notes.append(f"{note} (set by --data-option bits=N).")
    if count := np.count_nonzero(transparent):
        if options.background is not None:
            background = None if options.background == NO_BACKGROUND else int(options.background)
        fate = "Their alpha is dropped" if background is None else f"They are laid on a grey of {background}"
        notes.append(f"{count} images are partly transparent. {fate} (set by --data-option background=0..255|none).")
    return Decoding(bits, background), notes


def decoding_of_files(paths: Sequence[ImageInput], options: DataOptions) -> tuple[Decoding, list[str]]:
    """For loose images, which are no data set."""
    peaks, transparent = np.array([peak_and_transparency(path) for path in paths], int).reshape(-1, 2).T
    return choose_decoding(peaks, transparent, options)
