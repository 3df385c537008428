"""Chooses the files of a repository that a run reads, and the place of each in the folder that the layouts get."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from msgspec.structs import replace

from ge2ae.data.listing import LABEL_SUFFIXES, is_image_name
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.completeness import COUNT_FILE
from ge2ae.data.shards.index import MAX_LOOSE_IMAGES
from ge2ae.data.shards.labels import CLASS_NAME_FILES
from ge2ae.data.sources.hub_card import Configuration
from ge2ae.data.splits import read_splits
from ge2ae.utils.errors import DataError, format_list

SHARD_ENDINGS = (".parquet", ".tar")
PACKED_ENDINGS = (".zip", ".gz", ".tgz", ".xz", ".bz2", ".zst", ".7z", ".rar", ".arrow")

#: Tells whether the first shard of a split is known to have no labels.
IsWithheld = Callable[[str], bool]


@dataclass(frozen=True)
class Selection:
    """The files that a run reads.

    Attributes:
        configuration: The needed splits, with the paths that their files have in the dataset's folder.
        origins: The path in the repository, for each path in that folder.
    """

    configuration: Configuration
    origins: dict[str, str]


def select(
    name: str, paths: Collection[str], whole: Configuration, options: DataOptions, is_withheld: IsWithheld
) -> Selection:
    """Choose the files of the splits that the readers will train on and score.

    Args:
        name: The repository.
        paths: All its files.
        whole: The configuration, with all its splits.
        options: The data options.
        is_withheld: Looks into a shard, if that has been fetched.
    """
    ending = _ending_of_shards(name, paths, whole)
    if ending is None:
        return _select_images(name, whole, options)
    shards = whole.keeping(lambda path: path.endswith(ending))
    chosen = _needed(name, shards, options, lambda files: is_withheld(files[0]))
    files = chosen.paths
    folders = dict.fromkeys(["", *map(posixpath.dirname, files)])
    if not options.allow_incomplete and any(posixpath.basename(each).startswith("partial-") for each in folders):
        raise DataError(
            f"The Hub has converted only the start of {name}. Take the dataset from its own branch, or score that "
            "part, under a caution, with --data-option allow_incomplete=true."
        )
    origins = {path: path for path in files}
    lists = (posixpath.join(folder, each) for folder in folders for each in (*CLASS_NAME_FILES, COUNT_FILE))
    origins |= {path: path for path in lists if path in paths}
    # A repository of several datasets has the class names of each above its splits.
    above = posixpath.commonpath([posixpath.dirname(posixpath.dirname(path)) for path in files])
    origins |= {each: path for each in CLASS_NAME_FILES if (path := posixpath.join(above, each)) in paths}
    return Selection(chosen, origins)


def _ending_of_shards(name: str, paths: Collection[str], whole: Configuration) -> str | None:
    """Return the ending of a configuration's shards, or `None` for loose images, and refuse any other data."""
    files = [path for path in whole.paths if posixpath.basename(path) != "metadata.parquet"]
    endings = Counter(posixpath.splitext(path)[1] for path in files)
    ending = max(SHARD_ENDINGS, key=endings.__getitem__)
    images = sum(map(is_image_name, files))
    packed = [path for path in files if path.lower().endswith(PACKED_ENDINGS)]
    has_shards = endings[ending] and (images <= MAX_LOOSE_IMAGES or endings[ending] >= images)
    script = f"{name.partition('/')[2]}.py"
    # The files beside a script mean what the script makes of them.
    if script in paths and not (whole.is_declared or (has_shards and ending == ".parquet")):
        problem = f"is made by the script {script}, and ge2ae runs no code from a repository"
    elif has_shards:
        return ending
    elif images > MAX_LOOSE_IMAGES or (images and not packed):
        return None
    elif packed:
        problem = f"keeps its data in {format_list(packed, 3)}, which cannot be read in place"
    else:
        problem = f"has no Parquet files, tar files or images in its splits, only {format_list(files, 3) or 'nothing'}"
    raise DataError(
        f"{name} {problem}. If the Hub has converted it to Parquet, take hf:{name}@refs/convert/parquet. "
        "Or download and unpack it yourself, and give that folder."
    )


def _needed(
    name: str, whole: Configuration, options: DataOptions, is_withheld: Callable[[list[str]], bool]
) -> Configuration:
    """Keep the training split and the scored one, and the next to score after each that has no labels."""
    candidates = whole.joined_splits(options)
    if len(candidates) == 1:  # A column may divide it, and the options may name the values of that.
        return whole
    needed: list[str] = []
    while True:
        train, scored = (split.name for split in read_splits(candidates, options, lambda _: []))
        needed += [split for split in (train, scored) if split in candidates]
        shared = set(candidates.get(train, ())) & set(candidates.get(scored, ()))
        if shared and not options.eval_split:
            raise DataError(
                f"The splits {train!r} and {scored!r} of {name} both have {format_list(sorted(shared), 3)}. "
                "Take a revision that keeps them apart."
            )
        is_last = options.eval_split or len(candidates) <= 2 or not {train, scored} <= candidates.keys()
        if is_last or not is_withheld(candidates.pop(scored)):
            break
    parts = {part for split in needed for part in whole.parts_of(split)}
    return replace(whole, splits={split: files for split, files in whole.splits.items() if split in parts})


def _select_images(name: str, whole: Configuration, options: DataOptions) -> Selection:
    """Give each split a folder of its name, with its images and the files that may label them."""
    usable = whole.keeping(lambda path: is_image_name(path) or path.lower().endswith(LABEL_SUFFIXES))
    chosen = _needed(name, usable, options, are_bare_images)
    places = {}
    for split, files in chosen.splits.items():
        base = posixpath.commonpath([posixpath.dirname(path) for path in files])
        folder = "" if list(whole.splits) == ["train"] else split  # That is the name of files without any split.
        places[split] = {posixpath.join(folder, path.removeprefix(base).lstrip("/")): path for path in files}
    origins = {place: path for each in places.values() for place, path in each.items()}
    return Selection(replace(chosen, splits={split: list(each) for split, each in places.items()}), origins)


def are_bare_images(files: list[str]) -> bool:
    """Tell whether a split has only images, all in one folder, so that nothing labels them."""
    return all(map(is_image_name, files)) and len(set(map(posixpath.dirname, files))) == 1
