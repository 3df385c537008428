"""Finds the image that a row of a label table names."""

import os
from functools import cached_property
from pathlib import Path

from ge2ae.data.labels.image_index import ImageIndex
from ge2ae.data.labels.label_table import LabelTable, Row, split_in_name
from ge2ae.data.labels.tabular import PROBED_ROWS
from ge2ae.data.listing import IMAGE_SUFFIXES, ImageFinder, is_folder
from ge2ae.data.splits import SPLIT_NAMES, folders_of_split, spaced_rows, splits_named_in
from ge2ae.utils.errors import DataError, format_list

#: The rows of one split, each with its table.
SplitRows = list[tuple[LabelTable, Row]]


class SplitImages:
    """The folders in which the images of one split are looked for, in their order."""

    def __init__(self, index: ImageIndex, split: str, rows: SplitRows) -> None:
        self.index = index
        self.root = index.root
        self.split = split
        self.rows = rows
        self.finder = ImageFinder(suffixes=IMAGE_SUFFIXES)  # Kaggle's ids have no suffix.
        self.own = folders_of_split(self.root, split)
        table_names = {split_in_name(path) for path in {table.path for table, _ in rows}} - set(SPLIT_NAMES)
        self.shared = [self.root / "images", *(self.root / name for name in sorted(table_names))]
        self._last_resort: dict[bool, list[Path]] = {}

    def find(self, table: LabelTable, row: Row) -> str:
        """Return the image that a row names, or raise `DataError`."""
        if self._lie_elsewhere and not self._has_folder_of(row.path, table.folder):
            role = min(splits_named_in(self.split), default=self.split)
            matches = self.index.files_named(row.path, [role, *table.source.hints(row.line)])
        else:
            matches = list(filter(None, [self._look_for(row.path, table.folder)]))
        if len(matches) == 1:
            return matches[0]
        others = format_list(os.path.relpath(path, self.root) for path in matches)
        problem = f"may be any of {others}" if matches else "is not there"
        raise DataError(
            f"Line {row.line.number} of {table.path} names the image {row.path!r}, which {problem}. "
            f"Give its path from {table.folder}, or remove the line."
        )

    @cached_property
    def _lie_elsewhere(self) -> bool:
        """Whether the usual folders hold none of the images. If they hold some, a namesake elsewhere is another."""
        probed = [self.rows[row] for row in spaced_rows(len(self.rows), PROBED_ROWS)]
        loose = [(row.path, table.folder) for table, row in probed if not self._has_folder_of(row.path, table.folder)]
        return 2 * len(loose) > len(probed) and not any(self._look_for(name, folder) for name, folder in loose)

    def _look_for(self, name: str, table_folder: Path) -> str | None:
        """Return the image that a row names. The whole name is tried in every folder before any end of it."""
        path = self._search(name, table_folder, shorten=False)
        if path is None and not self._has_folder_of(name, table_folder):
            path = self._search(name, table_folder, shorten=True)
        return path

    def _search(self, name: str, table_folder: Path, shorten: bool) -> str | None:
        path = self.finder.look_for(name, self._folders(name, table_folder), shorten)
        if path is None and table_folder == self.root:
            path = self.finder.look_for(name, self._training_folders(shorten), shorten)
        return path

    def _folders(self, name: str, table_folder: Path) -> list[Path]:
        """Put the split's own folder first for a bare name, since splits often number their images alike."""
        if table_folder != self.root:
            return [table_folder, self.root]
        if "/" in name or "\\" in name:
            return [self.root, *self.own, *self.shared]
        return [*self.own, self.root, *self.shared]

    def _training_folders(self, shorten: bool) -> list[Path]:
        """Return the last resort: a table may take its scored images out of train/, but not just a few of them."""
        if shorten not in self._last_resort:
            probe = ImageFinder(suffixes=IMAGE_SUFFIXES)
            has_own_images = any(probe.look_for(row.path, self.own, shorten) for _, row in self.rows)
            self._last_resort[shorten] = [] if has_own_images else folders_of_split(self.root, "train")
        return self._last_resort[shorten]

    def _has_folder_of(self, name: str, table_folder: Path) -> bool:
        """Tell whether a name's folder is here. Its image is then missing, and a namesake elsewhere is another."""
        parent = name.replace("\\", "/").rpartition("/")[0]
        folders = [*self._folders(name, table_folder), *self._training_folders(shorten=False)]
        return bool(parent) and any(is_folder(folder / parent) for folder in folders)
