"""What a repository of the Hub says of its data: its configurations, and their splits, counts and class names."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import msgspec
import yaml

from ge2ae.data.listing import walk
from ge2ae.data.options import DataOptions, as_stored, parts_of
from ge2ae.data.sources.hub_patterns import converted_splits, default_splits, matching
from ge2ae.utils.errors import DataError, format_list, format_setting

CARD = "README.md"
#: It holds YAML like the card's, and overrides that.
SETTINGS = ".huggingface.yaml"
#: Where early versions of `datasets` kept the card's `dataset_info`.
OLD_INFO = "dataset_infos.json"
CARD_FILES = (CARD, SETTINGS, OLD_INFO)
#: In a fetched dataset's folder, the `Configuration` of the files that lie there.
MANIFEST = ".hub-splits.json"
DEFAULT = "default"
FRONT_MATTER = re.compile(r"\s*---[ \t]*[\r\n](.*?)[\r\n]---", re.DOTALL)
SPLIT_NAME = re.compile(r"\w[\w.-]*")


class Configuration(msgspec.Struct):
    """One configuration of a dataset.

    Attributes:
        splits: The relative paths of each split's files, in the order in which `datasets` reads them.
        counts: The number of rows of each split for which the card states it.
        class_names: Those of each `ClassLabel` column.
        is_declared: Whether the card names its files or their folder.
    """

    splits: dict[str, list[str]]
    counts: dict[str, int] = {}
    class_names: dict[str, list[str]] = {}
    is_declared: bool = False

    @property
    def paths(self) -> list[str]:
        """The files of all splits."""
        return list(dict.fromkeys(path for files in self.splits.values() for path in files))

    def keeping(self, is_kept: Callable[[str], bool]) -> "Configuration":
        """Return it with only some files, and without the splits that have none of them."""
        splits = {name: list(filter(is_kept, files)) for name, files in self.splits.items()}
        return msgspec.structs.replace(self, splits={name: files for name, files in splits.items() if files})

    def parts_of(self, split: str) -> list[str]:
        """Return the splits that a value of `train_split` or `eval_split` stands for, such as `all` or `train+val`."""
        if split == "all" and split not in self.splits:
            return list(self.splits)
        spelled = {name.lower(): name for name in self.splits} | {name: name for name in self.splits}
        parts = [spelled.get(name, "") for name in parts_of(split)]
        return parts if all(parts) else []

    def joined_splits(self, options: DataOptions) -> dict[str, list[str]]:
        """Return the files of each split, where the splits that the options join are one."""
        wanted = ["all"] if options.split_column else [options.train_split, options.eval_split]
        joined = {as_stored(name): parts for name in filter(None, wanted) if (parts := self.parts_of(name))}
        taken = {part for parts in joined.values() for part in parts}
        joined |= {name: [name] for name in self.splits if name not in taken}
        return {name: [path for part in parts for path in self.splits[part]] for name, parts in joined.items()}

    def miscount(self, split: str, count: int) -> list[str]:
        """Return a sentence if the card gives a split another number of rows."""
        parts = self.parts_of(split)
        if not parts or any(part not in self.counts for part in parts):
            return []
        stated = sum(self.counts[part] for part in parts)
        sentence = f"The dataset's card says that the split {split!r} has {stated} images, and {count} are here."
        return [] if count == stated else [sentence]


def choose_configuration(
    where: object, paths: Collection[str], read: Callable[[str], bytes], wanted: str | None
) -> Configuration:
    """Return the configuration of this name, or else the default one.

    Args:
        where: What messages call the repository.
        paths: All its files.
        read: Gives the content of one of them. Only `CARD_FILES` are read.
        wanted: The data option `config`.
    """
    texts = {name: read(name).decode("utf-8-sig", errors="replace") for name in CARD_FILES if name in paths}
    try:
        return _configuration(where, sorted(paths), texts, wanted)
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError, re.error) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise DataError(
            f"The configs or the dataset_info in the card of {where} cannot be read ({cause}). "
            "Take a revision whose card is right."
        ) from error


def stored_configuration(root: Path) -> Configuration | None:
    """Return the configuration of a folder that was fetched from the Hub, or `None` for any other folder."""
    path = root / MANIFEST
    return msgspec.json.decode(path.read_bytes(), type=Configuration) if path.is_file() else None


def cloned_configuration(root: Path, name: str) -> Configuration:
    """Return a configuration of a folder that holds a whole repository."""
    files = (Path(folder, each) for folder, names in walk(str(root), skip_errors=True) for each in names)
    paths = {path.relative_to(root).as_posix() for path in files}
    paths.update(each for each in CARD_FILES if (root / each).is_file())
    return choose_configuration(root, paths, lambda path: (root / path).read_bytes(), name)


def _configuration(where: object, paths: list[str], texts: dict[str, str], wanted: str | None) -> Configuration:
    front_matter = FRONT_MATTER.match(texts.get(CARD, ""))
    card = _load_yaml(front_matter[1] if front_matter else "") | _load_yaml(texts.get(SETTINGS, ""))
    entries = {entry["config_name"]: entry for entry in card.get("configs") or []}
    infos = _infos(card.get("dataset_info") or [], json.loads(texts.get(OLD_INFO, "{}")))
    converted = {} if entries else converted_splits(paths)
    names = list(entries or converted or (infos if len(infos) == 1 else [DEFAULT]))
    flagged = [name for name, entry in entries.items() if str(entry.get("default")).lower() in ("true", "yes", "on")]
    name = _choose_name(where, names, flagged, wanted)

    entry = entries.get(name, {})
    if entry.get("filters"):
        raise DataError(f"The card of {where} filters the rows of {name!r}, which ge2ae does not. Filter a copy.")
    splits = converted.get(name) or _splits(entry, paths)
    if unfit := [split for split in splits if not SPLIT_NAME.fullmatch(split)]:
        raise ValueError(f"{unfit[0]!r} is no name for a split")
    info = infos.get(name, {})
    features = entry.get("features") or info.get("features") or []
    if features and not re.search("image|binary", str(features), re.IGNORECASE):
        columns = format_list((column for column, _ in _by_name(features)), 10)
        raise DataError(f"{where} holds no images, only the columns {columns}. Take a dataset with its images inside.")
    is_declared = bool(entry.get("data_files") or entry.get("data_dir"))
    return Configuration(splits, _counts(info.get("splits") or []), _class_names(features), is_declared)


def _load_yaml(text: str) -> dict[str, Any]:
    """Read YAML with every value as text, so that a class called `no` or `007` keeps its name."""
    loaded = yaml.load(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    return _without_nulls(loaded) if isinstance(loaded, dict) else {}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _without_nulls(each) for key, each in value.items() if key.isdecimal() or each not in ("null", "~")
        }
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _choose_name(where: object, names: list[str], flagged: list[str], wanted: str | None) -> str:
    if wanted in names:
        return wanted
    if wanted:
        raise DataError(f"{where} has no configuration {wanted!r}. Set config to one of: {format_list(names, 20)}.")
    defaults = [name for name in names if len(names) == 1 or name == DEFAULT or name in flagged]
    if len(defaults) != 1:
        raise DataError(
            f"{where} has the configurations {format_list(names, 20)}, and no single default. "
            f"Choose one, as with --data-option {format_setting('config', names[0])}."
        )
    return defaults[0]


def _splits(entry: dict[str, Any], paths: list[str]) -> dict[str, list[str]]:
    """Return the files of each split of an entry of `configs`."""
    folder = entry.get("data_dir") or ""
    given = entry.get("data_files")
    if not given:
        return default_splits(paths, folder)
    if isinstance(given, list) and any(isinstance(each, dict) for each in given):
        given = {each["split"]: each["path"] for each in given}
    patterns = given if isinstance(given, dict) else {"train": given}
    return {split: matching(paths, _as_list(each), folder) for split, each in patterns.items()}


def _infos(of_card: Any, old: dict[str, Any]) -> dict[str, Any]:
    """Return the `dataset_info` of each configuration."""
    infos = {DEFAULT: next(iter(old.values()))} if len(old) == 1 else old  # One was named for its repository.
    return infos | {info.get("config_name", DEFAULT): info for info in _as_list(of_card)}


def _counts(splits: Any) -> dict[str, int]:
    counts = {name: int(float(split.get("num_examples") or 0)) for name, split in _by_name(splits)}
    return {name: count for name, count in counts.items() if count}  # To `datasets`, 0 is unknown.


def _class_names(features: Any) -> dict[str, list[str]]:
    found = {}
    for column, feature in _by_name(features):
        kind = feature
        if isinstance(feature, dict) and isinstance(feature.get("dtype"), dict):
            kind = feature["dtype"]
        names = kind.get("class_label", kind).get("names") if isinstance(kind, dict) else None
        if isinstance(names, dict):
            numbered = {int(number): name for number, name in names.items()}
            names = [numbered[number] for number in range(len(numbered))]
        if isinstance(names, list) and names:
            found[column] = list(map(str, names))
    return found


def _by_name(entries: Any) -> Iterable[tuple[str, Any]]:
    """Return entries with their names. YAML has them in a list, and JSON by name."""
    return entries.items() if isinstance(entries, dict) else ((entry["name"], entry) for entry in entries)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
