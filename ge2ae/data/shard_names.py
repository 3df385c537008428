"""Finds the shards in a folder, and tells their splits from their names."""

import re
from collections import defaultdict
from pathlib import Path

from ge2ae.data.listing import IMAGE_SUFFIXES, walk
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import SPLIT_NAMES, TRAIN_NAMES
from ge2ae.utils.errors import UserError, some_of

#: A README may show a few. Among more, an archive is just what they were unpacked from.
MOST_LOOSE_IMAGES = 10
#: What differs between the shards of one split: Spark's UUID, the hub's hash, and the numbers.
COUNTERS = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|\d+(-of-\d+)?(?![\da-z])")


def find_shards(root: Path, endings: tuple[str, ...], options: DataOptions) -> list[Path]:
    shards, images = [], 0
    for folder, names in walk(str(root), unreadable_too=True):
        shards += [Path(folder, name) for name in names if name.lower().endswith(endings)]
        images += sum(name.lower().endswith(IMAGE_SUFFIXES) for name in names)
        if images > MOST_LOOSE_IMAGES and not options.labels_from:
            return []
    return sorted(path for path in shards if options.allows_labels_from(path, root))


def shards_by_split(shards: list[Path], root: Path, options: DataOptions) -> dict[str, list[Path]]:
    """Two series of one split, such as those of two of the hub's configs, are never merged unasked."""
    series: dict[str | None, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in shards:
        split, name = _series(path.relative_to(root))
        series[split][name].append(path)
    if options.train_split == "all" or not (series.keys() - {None} or options.train_split):
        return {"all": shards}
    splits = dict(series.pop(None, {}))
    for split, found in series.items():
        option = "train_split" if split in TRAIN_NAMES else "eval_split"
        if len(found) > 1 and not getattr(options, option):
            raise UserError(
                f"{root} has several series of {split!r} shards: {some_of(found)}. Give the folder of one, or name "
                f"one with --data-option {option}=NAME."
            )
        splits |= found if len(found) > 1 else {str(split): next(iter(found.values()))}
    return splits


def missing_shards(shards: list[Path]) -> list[str]:
    """A download that broke off would otherwise pass for the whole split."""
    stated = {int(found[1]) for path in shards if (found := re.search(r"\d-of-(\d{1,9})", path.name))}
    if len(stated) != 1 or (count := stated.pop()) == len(shards):
        return []
    return [f"The names of shards such as {shards[0].name} say that there are {count}, and {len(shards)} are here."]


def _series(relative: Path) -> tuple[str | None, str]:
    """The split that the file's name or else a folder states, and the name of all the shards like it."""
    stem = "-".join(_words(COUNTERS.sub("", relative.stem.lower())))
    for place in (relative.parent / stem, *relative.parents):
        if named := [word for word in _words(COUNTERS.sub("", place.name.lower())) if word in SPLIT_NAMES]:
            return (named[0] if len(set(named)) == 1 else None), str(place)
    return None, str(relative.parent / stem)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)
