"""Finds the images that a table names by their ids alone, wherever in a dataset they lie."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from ge2ae.data.listing import ImageLister, is_image_name
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import splits_named_in


class ImageIndex:
    """The images of a dataset by their names, and by those of their folders. They are listed on first use."""

    def __init__(self, root: Path, options: DataOptions) -> None:
        self.root = root
        self.options = options

    def files_named(self, name: str, hints: Iterable[str] = ()) -> list[str]:
        """Return the images that a path, a file name or an id may mean.

        Args:
            name: The image as a table names it.
            hints: The row's other cells. Among namesakes, those in a folder of such a name are meant.
        """
        *folders, file = name.replace("\\", "/").split("/")
        matches = self._by_stem.get(_key(file), [])
        if len(matches) > 1:
            matches = [path for path in matches if path.endswith(f"/{file}")] or matches
            for hint in (*reversed(folders), *hints):
                matches = [path for path in matches if self._lies_in(path, hint)] or matches
        if all(filecmp.cmp(matches[0], other, shallow=False) for other in matches[1:]):
            return matches[:1]  # Kaggle's archives often hold a folder twice.
        return matches

    def files_in(self, folder_name: str, hints: Iterable[str] = ()) -> list[str]:
        """Return the images at any depth in the folders of a name. `hints` choose among those, as for a file."""
        matches = self._by_folder.get(_key(folder_name), [])
        for hint in hints:
            matches = [path for path in matches if self._lies_in(path, hint)] or matches
        return matches

    def _folders_of(self, path: str) -> list[str]:
        return path.removeprefix(f"{self.root}/").split("/")[:-1]

    def _lies_in(self, path: str, hint: str) -> bool:
        key = _key(hint)
        return any(key == _key(folder) or key in splits_named_in(folder) for folder in self._folders_of(path))

    @cached_property
    def _paths(self) -> list[str]:
        return ImageLister(self.options).list(self.root)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self._paths:
            paths[_key(path.rpartition("/")[2])].append(path)
        return paths

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self._paths:
            for key in set(map(_key, self._folders_of(path))):
                paths[key].append(path)
        return paths


def _key(name: str) -> str:
    """Drop a name's suffix and case. A spreadsheet may have made `7` or `7.0` of the id `007`."""
    stem = name.rpartition(".")[0] if is_image_name(name) or name.endswith(".dcm") else name
    number = re.fullmatch(r"0*(\d+?)(\.0)?", stem)
    return number[1] if number else normalize("NFC", stem).casefold()
