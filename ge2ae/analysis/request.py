"""What an analysis is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ge2ae.config.resolve import antialias_rule
from ge2ae.data.dataset import Dataset, Labels, Sample, Split
from ge2ae.data.factory import read_dataset
from ge2ae.data.splits import evenly_spaced
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.spec import split_name
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.utils.errors import ConfigError, DataError
from ge2ae.utils.logging import log

MAX_IMAGES_SHOWN = 32


@dataclass(frozen=True)
class AnalysisRequest:
    """The arguments of `ge2ae analyze`. Each kind of analysis reads those that it needs.

    Attributes:
        sources: The encoders, each as `[NAME=]SOURCE`.
        images: The folder of the images, or a dataset's name.
        data_options: The options for reading that folder.
        limit: How many images to use, evenly spaced.
        image_size: The input size, in place of each encoder's own.
        seed: The seed of the masks.
        mask_ratio: The share of the patches to mask.
        paste: Whether a reconstruction shows the true visible patches.
        classes: The classes to draw attention maps for.
        sizes: The input sizes to measure accuracy at.
    """

    sources: Sequence[str]
    images: str | Path | None = None
    data_options: Mapping[str, str] = field(default_factory=dict)
    limit: int | None = None
    image_size: int | None = None
    seed: int = 0
    mask_ratio: float = 0.75
    paste: bool = False
    classes: Sequence[str] = ()
    sizes: Sequence[int] = ()

    def named_sources(self) -> dict[str, str]:
        """Return the encoders' sources by name."""
        named = dict(map(split_name, self.sources))
        if len(named) < len(self.sources):
            raise ConfigError("Two encoders have the same name. Tell them apart with NAME=ENCODER.")
        return named

    def encoders(self) -> dict[str, StoredEncoder]:
        """Open the encoders, which resample their positions as they would in a run."""
        opened = {name: open_encoder(source) for name, source in self.named_sources().items()}
        for encoder in opened.values():
            encoder.check_is_whole("An analysis is of all layers")
        return {name: encoder.resampling(antialias_rule(encoder)) for name, encoder in opened.items()}

    def dataset(self, labels: Labels) -> Dataset:
        """Read the images' folder with one kind of label, and leave out the images that cannot be decoded."""
        if self.images is None:
            raise ConfigError("This analysis needs images. Give their folder after the kind.")
        dataset = read_dataset(labels, self.images, self.data_options)
        for note in dataset.all_notes:
            log(note)
        train, *scored = (Split(split.name, list(dataset.decodable(split.samples))) for split in dataset.splits)
        return replace(dataset, train=train, eval=scored[0] if scored else None)

    def samples_to_show(self, default_count: int) -> list[Sample]:
        """Pick a few evenly spaced images for a figure."""
        samples = evenly_spaced(self.dataset("none").train.samples, self.limit or default_count)
        if len(samples) > MAX_IMAGES_SHOWN:
            raise ConfigError(f"One figure holds at most {MAX_IMAGES_SHOWN} images. Lower --limit.")
        return samples

    def samples_to_measure(self, min_count: int, split: Split | None = None) -> list[Sample]:
        """Return the images for an estimate, from `split` or else the training split, and refuse too few."""
        split = split or self.dataset("none").train
        samples = evenly_spaced(split.samples, self.limit)
        if len(samples) < min_count:
            raise DataError(f"{len(samples)} images are too few for a sound estimate. Give at least {min_count}.")
        return samples


@dataclass(frozen=True)
class AnalysisResult:
    """The figure of an analysis, and the numbers behind it for its JSON file."""

    figure: Figure
    numbers: dict[str, Any]
    #: Lines for the console.
    summary: Sequence[str] = ()
