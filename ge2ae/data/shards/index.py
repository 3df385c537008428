"""Finds the shards in a folder, tells their splits from their names, and caches what each one holds."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from ge2ae.data.cache import CacheFile, hash_name
from ge2ae.data.grouping.rules import normalize_header
from ge2ae.data.hash_cache import content_stats
from ge2ae.data.images import LFS_POINTER
from ge2ae.data.labels.label_columns import LABEL_HEADER
from ge2ae.data.labels.tabular import COLUMNS
from ge2ae.data.listing import IMAGE_SUFFIXES, walk
from ge2ae.data.options import DataOptions, as_stored, parts_of
from ge2ae.data.shards.reader import Label
from ge2ae.data.splits import SPLIT_NAMES, TRAIN_NAMES
from ge2ae.utils.errors import DataError, format_list

MAX_CELL_LENGTH = 256
#: A README may show a few. Among more, an archive is just what they were unpacked from.
MAX_LOOSE_IMAGES = 10
#: What differs between the shards of one split: Spark's UUID, the Hub's hash, and the numbers.
COUNTERS = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|\d+(-of-\d+)?(?![\da-z])")
#: The Hub's file names state the split's name exactly, so a number in it tells splits apart.
NUMBERED_AS_ON_THE_HUB = re.compile(r"(?P<name>.*?)[-_.]?(?P<number>\d+)-of-(?P<count>\d{1,9})")
#: The folder of a Hive partition, such as `split=train`.
PARTITION = re.compile(r"(?P<column>[^=]+)=(?P<value>[^=]*)")


class DamagedShard(DataError):
    """A shard is cut short, or is only a pointer to one.

    Attributes:
        problem: The message without the way to go on, which needs other shards.
    """

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} Or go on without that shard, with --data-option allow_incomplete=true.")
        self.problem = problem


class IndexEntry(msgspec.Struct, array_like=True):
    """One image of a shard.

    Attributes:
        name: Its name within the shard.
        label: Its label, as the shard has it.
        location: The fields of `ShardRecord`, from `block` to `traits`.
    """

    name: str
    label: Label
    location: tuple[int, int, int, int, int, int]

    @property
    def size(self) -> int:
        return self.location[2]

    @classmethod
    def of(cls, name: str, label: Label, *, block: int, offset: int, content: bytes) -> "IndexEntry":
        """Make the entry of an image from its bytes."""
        return cls(name, label, (block, offset, len(content), *content_stats(content)))


class ShardIndex(msgspec.Struct):
    """What one shard holds. Cache files store these fields by name.

    Attributes:
        entries: Its images.
        column: A Parquet file's column of images.
        classes: The names of the labels 0, 1, 2 and so on, if the shard states them.
        class_names: Those of each other `ClassLabel` column.
        label_column: The value of that data option which chooses its labels.
        label_source: What gave the labels, in words.
        unused: The columns, in quotes, or the kinds of member that gave nothing.
        label_problem: Why it has no labels, which only a task that needs some reports.
        columns: A cell for each entry in the other columns of text or whole numbers, which may tell groups or splits.
    """

    entries: list[IndexEntry]
    column: str | None = None
    classes: list[str] = []
    class_names: dict[str, list[str]] = {}
    label_column: str | None = None
    label_source: str | None = None
    unused: list[str] = []
    label_problem: str | None = None
    columns: dict[str, list[str]] = {}


#: Reads a whole shard, and returns its index.
Scan = Callable[[Path, DataOptions], ShardIndex]


def as_label(value: object) -> Label:
    """Normalise a label, so that `3`, `3.0`, `"3"` and `[3]` are one."""
    if isinstance(value, list):
        return tuple(map(str, value)) if len(value) > 1 else as_label(next(iter(value), None))
    text = " ".join(str(value).split()) if value is not None else ""
    number = text.removesuffix(".0")
    if number == "-1" or (number.isascii() and number.isdecimal() and len(number) < 19):
        return int(number)
    return None if number in ("", "nan") else text


def could_be_labels(header: str) -> bool:
    """Tell whether a column's header calls it labels, as `fine_label` does and `predicted_label` does not."""
    name = normalize_header(header)
    return bool(LABEL_HEADER.fullmatch(name)) and not name.startswith("pred")


def as_cell(value: object) -> str:
    """Return a whole number or a short text as text, and anything else as empty. A caption names no item."""
    return str(value) if isinstance(value, int | str) and len(str(value)) <= MAX_CELL_LENGTH else ""


def load_shard_index(shard: Path, scan: Scan, options: DataOptions) -> ShardIndex:
    """Return a shard's index from the cache, or scan the shard if it is new or has changed."""
    key = [str(shard), options.image_column, options.label_column, options.split_column]
    cache = CacheFile("shards-v4", hash_name(repr(key)))
    try:
        status = shard.stat()
    except OSError as error:
        raise DamagedShard(f"The shard {shard} cannot be read ({error.strerror}). Restore it.") from error
    stamp = repr([status.st_size, status.st_mtime_ns, status.st_ctime_ns]).encode()

    def scan_and_save() -> ShardIndex:
        index = scan(shard, options)
        if cache.has_settled(status.st_ctime_ns):
            cache.save_struct(index, stamp)
        return index

    return cache.load_or_compute(lambda: cache.load_struct(ShardIndex, stamp), scan_and_save)


def damaged_shard(path: Path, kind: str, cause: object) -> DamagedShard:
    """Return the error for a file that is no whole shard of this kind."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            return DamagedShard(f"{path} is only a Git LFS pointer. Run git lfs pull.")
    return DamagedShard(f"{path} is no whole {kind} ({cause}). Fetch it again.")


def find_shards(root: Path, endings: tuple[str, ...], options: DataOptions) -> list[Path]:
    """Return the files under `root` with one of the `endings`, or none if they lie among many loose images."""
    shards = []
    loose_images = 0
    for folder, names in walk(str(root), skip_errors=True):
        shards += [Path(folder, name) for name in names if name.lower().endswith(endings)]
        loose_images += sum(name.lower().endswith(IMAGE_SUFFIXES) for name in names)
        if loose_images > MAX_LOOSE_IMAGES and not options.labels_from:
            return []
    return sorted(path for path in shards if options.allows_labels_from(path, root))


def shards_by_split(shards: list[Path], root: Path, options: DataOptions) -> dict[str, list[Path]]:
    """Sort shards into splits by their names.

    Shards whose names differ only in their counters are a series. Two series of one split, such as those of two of the
    Hub's configs, are never merged unasked.
    """
    series_by_split: dict[str | None, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in shards:
        split, name = _split_and_series(_without_partitions(path.relative_to(root)))
        series_by_split[split][name].append(path)
    names_a_split = options.train_split or any(split is not None for split in series_by_split)
    if options.train_split == "all" or not names_a_split:
        return {"all": shards}

    all_series = {name: paths for series in series_by_split.values() for name, paths in series.items()}
    splits = dict(series_by_split.pop(None, {}))
    for split, series in series_by_split.items():
        option = "train_split" if split in TRAIN_NAMES else "eval_split"
        main = _main_series(str(split), list(series))
        if main is not None:
            splits[str(split)] = series.pop(main)
        elif not getattr(options, option):
            raise DataError(
                f"{root} has several series of {split!r} shards: {format_list(series)}. Give the folder of one, or "
                f"name those to read, with + between them, as with --data-option {option}={next(iter(series))}."
            )
        splits |= series
    for wanted in filter(None, (options.train_split, options.eval_split)):
        is_one = any(wanted in (key, Path(key).name) for key in all_series)
        names = [wanted] if is_one else parts_of(wanted)
        matches = [[key for key in all_series if name in (key, Path(key).name)] for name in names]
        if wanted not in splits and all(len(keys) == 1 for keys in matches):
            splits[wanted if is_one else as_stored(wanted)] = [path for (key,) in matches for path in all_series[key]]
    return splits


def _main_series(split: str, names: list[str]) -> str | None:
    """Return the series that stands for a split: its only one, or in one folder `test` beside `test_2`."""
    if len(names) == 1:
        return names[0]
    plain = [name for name in names if Path(name).name == split]
    folders = {Path(name).parent for name in names}
    return plain[0] if len(plain) == 1 and len(folders) == 1 else None


def _without_partitions(relative: Path) -> Path:
    """Drop the folders of Hive partitions from a path, since they are columns. That of the splits keeps its value."""
    folders = []
    for name in relative.parent.parts:
        match = PARTITION.fullmatch(name)
        if not match:
            folders.append(name)
        elif normalize_header(match["column"]) in COLUMNS["split"]:
            folders.append(match["value"])
    return Path(*folders, relative.name)


def _split_and_series(relative: Path) -> tuple[str | None, str]:
    """Return the split that the file's name or else a folder states, and the name of all the shards like it."""
    stem = relative.stem.lower()
    match = NUMBERED_AS_ON_THE_HUB.match(stem)
    stem = match["name"] if match else "-".join(re.findall(r"[^\W_]+", COUNTERS.sub("", stem)))
    for path in (relative.parent / stem, *relative.parents):
        words = (re.sub("(data)?(set)?$", "", word) for word in re.findall(r"[^\W\d_]+", path.name.lower()))
        splits = {word for word in words if word in SPLIT_NAMES}
        if splits:
            return (splits.pop() if len(splits) == 1 else None), str(path)
    return None, str(relative.parent / stem)
