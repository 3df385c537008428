"""Which files of a repository make which split, by the rules of Hugging Face's `datasets`. All paths come sorted."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from fsspec.utils import glob_translate

from ge2ae.data.splits import SPLIT_NAMES

#: The words that name each split.
KEYWORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
#: What may stand next to such a word.
GAP = "[-._ 0-9]"
IN_FOLDER_NAME = ("**/{word}/**", "**/{word}{gap}*/**", "**/*{gap}{word}/**", "**/*{gap}{word}{gap}*/**")
IN_FILE_NAME = ("**/{word}{gap}*", "**/*{gap}{word}{gap}*")
#: As `push_to_hub` names a shard.
PUSHED = re.compile(r"data/(?P<split>[^/]*)-\d{5}-of-\d{5}[^/]*\.[^/]*")
#: As the Hub names a shard on the branch `refs/convert/parquet`. A split of over 10,000 has several parts.
CONVERTED = re.compile(r"(?P<config>[^/]+)/(partial-)?(?P<split>[^/]+?)(-part\d+)?/\d{4}\.parquet")
NO_DATA = {"README.md", "config.json", "dataset_info.json", "dataset_infos.json", "dummy_data.zip", "dataset_dict.json"}


def matching(paths: Iterable[str], patterns: Iterable[str], folder: str = "") -> list[str]:
    """Return the files that the first pattern matches, then those of the second, and so on."""
    found: list[str] = []
    for each in patterns:
        pattern = posixpath.normpath(posixpath.join(folder, each))
        regex = re.compile(glob_translate(pattern))
        matches = [path for path in paths if regex.match(path) and not _is_passed_over(path, pattern)]
        if not matches and not re.search(r"[*?\[]", pattern):
            raise ValueError(f"there is no file {pattern}")
        found += matches
    return list(dict.fromkeys(found))


def default_splits(paths: list[str], folder: str = "") -> dict[str, list[str]]:
    """Sort the files in a folder into splits by their names. Where no name tells one, all are `train`."""
    prefix = posixpath.normpath(folder).strip("/") + "/" if folder.strip("./") else ""
    inside = matching([path.removeprefix(prefix) for path in paths if path.startswith(prefix)], ["**"])
    splits = (
        _as_pushed(inside)
        or _by_outermost_folder(_by_keywords(inside, IN_FOLDER_NAME))
        or _by_keywords(inside, IN_FILE_NAME)
        or {"train": inside}
    )
    return {split: [prefix + path for path in files] for split, files in splits.items()}


def converted_splits(paths: list[str]) -> dict[str, dict[str, list[str]]]:
    """Return the splits of each configuration if this is the Hub's conversion to Parquet, and else nothing.

    The files alone must tell, since a pinned commit no longer names its branch.
    """
    configs: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for path in matching(paths, ["**"]):
        match = CONVERTED.fullmatch(path)
        if not match or (match["config"] in SPLIT_NAMES and match["split"] not in SPLIT_NAMES):
            return {}
        configs[match["config"]].setdefault(match["split"], []).append(path)
    return dict(configs)


def _as_pushed(paths: list[str]) -> dict[str, list[str]]:
    splits = defaultdict(list)
    for match in filter(None, map(PUSHED.fullmatch, paths)):
        splits[match["split"]].append(match[0])
    return dict(splits)


def _by_keywords(paths: list[str], templates: tuple[str, ...]) -> dict[str, list[str]]:
    splits = {}
    for split, words in KEYWORDS.items():
        patterns = [template.format(word=word, gap=GAP) for word in words for template in templates]
        any_word = re.compile("|".join(words))
        splits[split] = matching(list(filter(any_word.search, paths)), patterns)
    return {split: files for split, files in splits.items() if files}


def _by_outermost_folder(splits: dict[str, list[str]]) -> dict[str, list[str]]:
    """Take `test/bullet_train/1.jpg` out of the training split, where `datasets` has it too."""
    words = {word: split for split, each in KEYWORDS.items() for word in each}

    def named_first(path: str) -> set[str]:
        named = ({words[word] for word in re.split(GAP, part) if word in words} for part in path.split("/"))
        return next(filter(None, named))

    kept = {split: [path for path in files if split in named_first(path)] for split, files in splits.items()}
    return {split: files for split, files in kept.items() if files}


def _is_passed_over(path: str, pattern: str) -> bool:
    """Tell whether a file is hidden, special or no data, and the pattern does not ask for it by name."""

    def oddities(text: str) -> tuple[int, int]:
        return f"/{text}".count("/."), f"/{posixpath.dirname(text)}".count("/__")

    name = posixpath.basename(path)
    return oddities(path) != oddities(pattern) or (name in NO_DATA and name != posixpath.basename(pattern))
