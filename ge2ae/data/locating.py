"""Finds the image that an annotation names, however its tool spelt the path."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from ge2ae.data.listing import IMAGE_SUFFIXES
from ge2ae.utils.errors import UserError, some_of

#: Label Studio serves a local file as `/data/local-files/?d=folder/name`.
SEPARATORS = re.compile(r"/+|\?d=")


class ImageFinder:
    """For the names of one split. Each is looked for by itself: whole, and then by ever shorter ends of its path."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self.folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
        self._name_of: dict[str, str] = {}
        self._respelt: dict[str, str] = {}
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, name: str, where: object, folders: Iterable[Path] = ()) -> str:
        """`where` is what lists the name. `folders` are for this name alone."""
        folders = [*folders, *self.folders]
        if (path := self.look_for(name, folders)) is None:
            cure = f"Put it in {folders[0]}." if folders else "Restore it."
            raise UserError(f"{where} lists the image {name}, which is not there. {cure}")
        if (other := self._name_of.setdefault(path, name)) != name:
            raise UserError(f"{where} lists {other} and {name}, and both can only be {path}. Restore the missing one.")
        return path

    def look_for(self, name: str, folders: list[Path]) -> str | None:
        written = name.replace("\\", "/")
        for search in (self._exactly, self._loosely):
            for end in _ends(written):
                for folder in folders:
                    if path := search(folder / end):
                        if not self._name_of and folder in self.folders:  # Its neighbours most likely lie there too.
                            self.folders.insert(0, self.folders.pop(self.folders.index(folder)))
                        if end != written or not Path(path).name.startswith(Path(end).name):
                            self._respelt[path] = name
                        return path
        return None

    def notes(self) -> list[str]:
        if not self._respelt:
            return []
        path, name = next(iter(self._respelt.items()))
        return [f"{len(self._respelt)} images are not where their annotations say. For one, {name} is {path}."]

    @staticmethod
    def _exactly(path: Path) -> str | None:
        is_file = os.path.isfile(path)  # noqa: PTH113 (`Path` raises on a long name)
        return str(path) if is_file else None

    def _loosely(self, path: Path) -> str | None:
        """Windows ignores case, macOS stores accents apart, and VOC's names have no suffix."""
        if path.parent not in self._listings:
            self._listings[path.parent] = _images_by_spelling(path.parent)
        found = self._listings[path.parent].get(_folded(path.name), [])
        if len(found) > 1 and len(exact := [each for each in found if each.rpartition(".")[0] == path.name]) == 1:
            found = exact
        if len(found) > 1:
            raise UserError(f"{path} may be any of {some_of(found)}. Keep one.")
        return str(path.parent / found[0]) if found else None


def _ends(name: str) -> Iterator[str]:
    yield name
    for spelling in dict.fromkeys([name, unquote(name)]):
        parts = SEPARATORS.split(spelling)
        yield from filter(None, ("/".join(parts[first:]) for first in range(spelling == name, len(parts))))


def _images_by_spelling(folder: Path) -> dict[str, list[str]]:
    """With their suffix, and without."""
    found = defaultdict(list)
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():  # noqa: PTH112, PTH208 (as above)
        if name.lower().endswith(IMAGE_SUFFIXES):
            for spelling in (name, name.rpartition(".")[0]):
                found[_folded(spelling)].append(name)
    return found


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()
