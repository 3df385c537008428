"""Reads all masks of a split once, and keeps what is needed to decide and to check their classes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ge2ae.data.dataset import Sample
from ge2ae.data.images import Colour, read_mask_and_palette, read_mask_colours, read_no_data_value
from ge2ae.utils.errors import DataError, UserError, format_list
from ge2ae.utils.logging import track_progress
from ge2ae.utils.threads import ThreadPool

WHITE_16 = 65_535


@dataclass
class MaskSurvey:
    """What some masks hold. Of masks that are read by colour, only `pixels`, `masks` and `values_of` are known.

    Attributes:
        pixels: The number of pixels of each value.
        masks: The number of masks that have each value.
        values_of: The values of each mask, in rising order, by its path.
        solid: The number of 2×2 blocks that each value fills. Those that smoothing makes lie only along edges.
        steps: The number of pixels that differ from their left neighbour.
        ramps: The number of pixels whose value lies between those of their left and right neighbours.
        appearances: An example mask for each value, its colour in a viewer, and whether a palette gives that colour.
        no_data: The number of masks that have a value, and declare that it means no data.
    """

    pixels: Counter[int] = field(default_factory=Counter)
    masks: Counter[int] = field(default_factory=Counter)
    values_of: dict[str, tuple[int, ...]] = field(default_factory=dict)
    solid: Counter[int] = field(default_factory=Counter)
    steps: int = 0
    ramps: int = 0
    appearances: dict[tuple[int, Colour, bool], str] = field(default_factory=dict)
    no_data: Counter[int] = field(default_factory=Counter)

    def add(self, other: "MaskSurvey") -> None:
        """Add the masks of another survey. The earlier examples stay."""
        self.pixels.update(other.pixels)
        self.masks.update(other.masks)
        self.values_of.update(other.values_of)
        self.solid.update(other.solid)
        self.steps += other.steps
        self.ramps += other.ramps
        self.no_data.update(other.no_data)
        for appearance, path in other.appearances.items():
            self.appearances.setdefault(appearance, path)

    def __add__(self, other: "MaskSurvey") -> "MaskSurvey":
        both = MaskSurvey()
        both.add(self)
        both.add(other)
        return both

    @property
    def count(self) -> int:
        """The number of masks."""
        return len(self.values_of)

    def example(self, value: int) -> str:
        """Return a mask that has `value`, for a message."""
        return next((path for path, values in self.values_of.items() if value in values), "a mask")

    def have_met(self, value: int, others: set[int]) -> bool:
        """Tell whether any mask has both `value` and one of `others`."""
        return any(value in values and not others.isdisjoint(values) for values in self.values_of.values())


def survey_masks(samples: list[Sample]) -> MaskSurvey:
    """Read the numbers in each sample's grey or palette mask."""
    return _survey_all(samples, _survey_numbers)


def survey_colours(samples: list[Sample]) -> MaskSurvey:
    """Read the colours in each sample's mask, as 0xRRGGBB."""
    return _survey_all(samples, _survey_colours)


def _survey_all(samples: list[Sample], survey_one: Callable[[str], MaskSurvey]) -> MaskSurvey:
    """Add up the surveys of all masks. All that cannot be read are named in one error."""
    errors: dict[str, UserError] = {}

    def survey(sample: Sample) -> MaskSurvey:
        try:
            return survey_one(sample["seg_map_path"])
        except UserError as error:
            errors[sample["seg_map_path"]] = error
            return MaskSurvey()

    total = MaskSurvey()
    with ThreadPool() as pool:
        for found in track_progress(pool.map(survey, samples), "masks read", len(samples)):
            total.add(found)
    if errors:
        first, *others = sorted(errors)
        rest = f" These masks are refused too: {format_list(others)}." if others else ""
        raise DataError(f"{errors[first]}{rest}")
    return total


def _survey_colours(path: str) -> MaskSurvey:
    colours, counts = np.unique(read_mask_colours(path), return_counts=True)
    pixels = Counter(dict(zip(colours.tolist(), counts.tolist(), strict=True)))
    return MaskSurvey(pixels=pixels, masks=Counter(pixels.keys()), values_of={path: tuple(pixels)})


def _survey_numbers(path: str) -> MaskSurvey:
    values, palette = read_mask_and_palette(path)
    pixels = _count(values)
    rises = values[:, 1:] > values[:, :-1]
    falls = values[:, 1:] < values[:, :-1]
    is_step = rises | falls
    is_solid = ~is_step[:-1] & ~is_step[1:] & (values[:-1, :-1] == values[1:, :-1])
    colours: dict[int, Colour]
    if palette is None:
        colours = {value: (255 if value == WHITE_16 else value,) * 3 for value in pixels}
    else:  # A colour that the palette repeats says nothing about its value.
        uses = Counter(palette[: max(pixels) + 1])
        colours = {value: palette[value] for value in pixels if value < len(palette) and uses[palette[value]] == 1}
    no_data = read_no_data_value(path) if path.lower().endswith((".tif", ".tiff")) else None
    return MaskSurvey(
        pixels=pixels,
        masks=Counter(pixels.keys()),
        values_of={path: tuple(pixels)},
        solid=_count(values[:-1, :-1][is_solid]),
        steps=int(np.count_nonzero(is_step)),
        ramps=int(np.count_nonzero(rises[:, 1:] & rises[:, :-1] | falls[:, 1:] & falls[:, :-1])),
        appearances={(value, colour, palette is not None): path for value, colour in colours.items()},
        no_data=Counter(value for value in pixels if value == no_data),
    )


def _count(values: np.ndarray) -> Counter[int]:
    counts = np.bincount(values.ravel())
    return Counter({value: int(counts[value]) for value in counts.nonzero()[0].tolist()})
