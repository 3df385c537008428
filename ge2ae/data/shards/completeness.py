"""Finds what a split's shards lack, by their names and by the files that count them.

A download that broke off would otherwise pass for the whole split, and an earlier one for a part of it.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml

from ge2ae.data.labels.text import read_text
from ge2ae.data.shards.contents import Contents
from ge2ae.data.shards.index import NUMBERED_AS_ON_THE_HUB, PARTITION
from ge2ae.data.sources.hub_card import CARD, FRONT_MATTER, Configuration
from ge2ae.utils.errors import DataError, format_list

#: Where CLIP benchmark states the number of shards, in each split's folder.
COUNT_FILE = "nshards.txt"
#: Where open_clip lists the shards of a folder.
SIZES_FILE = "sizes.json"
#: Where Hugging Face `datasets` and timm state the number of images in each split.
INFO_FILES = (CARD, "dataset_info.json", "dataset_infos.json", "_info.json", "info.json")
LAST_NUMBER = re.compile(r"(?P<before>.*?)(?P<number>\d+)(?P<after>\D*)")
#: Longer numbers are dates or ids, such as WordNet's.
MAX_SHARD_NUMBER = 10**5
#: With fewer, a scored split may lack the last classes by chance.
MIN_IMAGES_PER_CLASS = 5
#: What browsers and download tools add to the name of a file that is not whole yet.
UNFINISHED = (".part", ".partial", ".crdownload", ".download", ".incomplete", ".aria2")

#: The folder of some numbered shards, and what stands before and after the number in their names.
Series = tuple[Path, str, str]


class Inventory:
    """All shards of a dataset, against which those of one split are checked.

    Attributes:
        configuration: What the Hub's card says of them, which stands in place of their names and of other files.
        files: The files whose counts have been used.
    """

    def __init__(self, root: Path, shards: list[Path], configuration: Configuration | None = None) -> None:
        self.configuration = configuration
        self.root = root
        self.shards = shards
        self.files: dict[Path, None] = {}

    def missing_shards(self, shards: list[Path]) -> list[str]:
        """Return a sentence for each sign that a split lacks shards, and refuse one with shards of two versions."""
        missing = [*_missing_by_stated_count(shards), *self._missing_by_number(shards)]
        for folder in dict.fromkeys(path.parent for path in shards):
            missing += self._missing_in_folder(folder, {_series_of(path) for path in shards})
        return missing

    def missing_images(self, split: str, shards: list[Path], count: int) -> list[str]:
        """Return a sentence if the file that is nearest to a split's shards says that it has more images."""
        if self.configuration:
            return self.configuration.miscount(split, count)
        on_hub = NUMBERED_AS_ON_THE_HUB.match(shards[0].stem)
        names = [on_hub["name"].lower()] if on_hub else []
        names.append(Path(split).name.lower())
        folders = [folder for folder in shards[0].parents if folder.is_relative_to(self.root)]
        for path in (folder / name for folder in folders for name in INFO_FILES):
            sizes = _stated_sizes(path, shards[0]) if path.is_file() else {}
            stated = next((sizes[name] for name in names if name in sizes), None)
            if stated is not None:
                self.files[path] = None
                sentence = f"{path} says that the split {split!r} has {stated} images, and {count} are here."
                return [sentence] if count < stated else []
        return []

    def _missing_by_number(self, shards: list[Path]) -> Iterator[str]:
        """Find gaps in the numbers. One series of numbers may run through several splits."""
        numbered = _numbers_by_series(self.shards)
        for series in _numbers_by_series(shards):
            folder, before, after = series
            own = set(map(int, numbered[series]))
            others = [set(map(int, numbers)) for numbers in numbered.values()]
            present = own.union(*(numbers for numbers in others if numbers.isdisjoint(own)))
            first = 0 if any(0 in numbers for numbers in others) else 1
            step = math.gcd(*own)  # A shard may be named for its first image, as in 0, 1000, 2000.
            step = step if step and step % 100 == 0 else 1
            width = min(map(len, numbered[series]))
            gaps = [number for number in range(first * step, max(own), step) if number not in present]
            if gaps:
                names = format_list((f"{before}{number:0{width}}{after}" for number in gaps), 3)
                yield f"The numbers of the shards in {folder}/ leave out {names}."

    def _missing_in_folder(self, folder: Path, series: set[Series | None]) -> Iterator[str]:
        if folder != self.root and folder.name.startswith("partial-"):
            yield f"{folder}/ is the Hub's conversion of only the start of a split."
        started = (path for path in sorted(folder.iterdir()) if path.suffix in UNFINISHED)
        unfinished = [path.name for path in started if _series_of(path.with_suffix("")) in series - {None}]
        if unfinished:
            yield f"The download of {format_list(unfinished, 3)} in {folder}/ has not finished."
        if (path := folder / COUNT_FILE).is_file():
            self.files[path] = None
            numbers = re.findall(r"(?m)^\W*(\d+)\W*$", read_text(path))
            count = sum(shard.parent == folder for shard in self.shards)
            if numbers and count < int(numbers[0]):
                yield f"{path} says that there are {numbers[0]} shards, and {count} are here."
        if (path := folder / SIZES_FILE).is_file():
            self.files[path] = None
            absent = _as_dict(_read_json(path)).keys() - {shard.name for shard in self.shards}
            if lacking := sorted(name for name in absent if _series_of(folder / name) in series - {None}):
                yield f"{path} lists shards that are not here: {format_list(lacking, 3)}."


def missing_last_classes(train: Contents, scored: Contents, split: str) -> list[str]:
    """Return a sentence if numbered shards are sorted by class and stop early, which no gap in their numbers shows."""
    labels = [sample["gt_label"] for sample in scored.samples]
    trained = {sample["gt_label"] for sample in train.samples}
    if not _numbers_by_series(scored.shards) or set(map(type, [*labels, *trained])) not in ({int}, {str}):
        return []
    classes = [label for label, _ in groupby(labels)]
    stops_early = 1 < len(classes) < len(trained) and classes == sorted(trained)[: len(classes)]
    if not stops_early or len(labels) < MIN_IMAGES_PER_CLASS * len(classes):
        return []
    return [f"The split {split!r} is sorted by class, and ends after {len(classes)} of the {len(trained)} classes."]


def _missing_by_stated_count(shards: list[Path]) -> Iterator[str]:
    """Check names such as `train-00003-of-00294`."""
    series = defaultdict(list)
    for path in shards:
        if match := NUMBERED_AS_ON_THE_HUB.match(path.stem):
            series[path.parent, match["name"]].append((path.name, int(match["number"]), int(match["count"])))
    for (folder, _), members in series.items():
        names, numbers, counts = zip(*members, strict=True)
        if len(set(counts)) > 1 or len(set(numbers)) < len(numbers):
            raise DataError(
                f"{folder} holds shards of two versions of one split: {format_list(names)}. Remove the older."
            )
        if len(names) < counts[0]:
            yield f"The names of shards such as {names[0]} say that there are {counts[0]}, and {len(names)} are here."


def _series_of(path: Path) -> Series | None:
    match = LAST_NUMBER.fullmatch(path.name)
    return (path.parent, match["before"], match["after"]) if match else None


def _numbers_by_series(shards: list[Path]) -> dict[Series, list[str]]:
    """Return the digits in the names of each series whose numbers count its shards, and are no years or sizes."""
    series = defaultdict(list)
    for path in shards:
        match = LAST_NUMBER.fullmatch(path.name)
        # The Hub's names state their count, and the writers of partitions skip the numbers of empty ones.
        if match and not NUMBERED_AS_ON_THE_HUB.match(path.stem) and not PARTITION.fullmatch(path.parent.name):
            series[path.parent, match["before"], match["after"]].append(match["number"])

    def counts_shards(numbers: list[str]) -> bool:
        lowest = min(numbers, key=int)
        is_padded = len(lowest) > 2 and lowest.startswith("0")
        return (is_padded or int(lowest) <= 1) and max(map(int, numbers)) < MAX_SHARD_NUMBER

    return {name: numbers for name, numbers in series.items() if counts_shards(numbers)}


def _stated_sizes(path: Path, shard: Path) -> dict[str, int]:
    """Return the number of images in each split of the shard's config, or the least in any that it may belong to."""
    content = _read_card(path) if path.name == CARD else _read_json(path)
    if isinstance(content, dict) and "splits" in content:
        content = [content]
    configs = {name: _as_dict(config) for name, config in _by_name(content, "config_name").items()}
    own = [name for name in configs if name in shard.parts] or [name for name in configs if name == "default"]
    sizes: dict[str, int] = {}
    for config in own or configs:
        for split, entry in _by_name(configs[config].get("splits"), "name").items():
            with suppress(AttributeError, TypeError, ValueError, OverflowError):
                size = int(float(entry.get("num_examples", entry.get("num_samples"))))
                sizes[split.lower()] = min(size, sizes.get(split.lower(), size))
    return sizes


def _by_name(entries: object, key: str) -> dict[str, Any]:
    """Return entries by their names, whether they come so or as a list in which each has its name under `key`."""
    if isinstance(entries, list):
        return {str(_as_dict(entry).get(key)): entry for entry in entries}
    return {str(name): entry for name, entry in _as_dict(entries).items()}


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _read_card(path: Path) -> object:
    """Return `dataset_info` from the YAML at the top of a dataset card. Any other README has none."""
    match = FRONT_MATTER.match(read_text(path))
    if not match or "dataset_info" not in match[1]:
        return None
    try:
        return _as_dict(yaml.safe_load(match[1])).get("dataset_info")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise _unreadable(path, error) from error


def _read_json(path: Path) -> object:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> DataError:
    cause = " ".join(str(error).split())
    return DataError(f"{path} may say how many images there are, and cannot be read ({cause}). Mend or remove it.")
