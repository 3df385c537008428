"""Makes the folder that the layouts read: links to exactly the chosen files, whatever else the Hub's cache holds."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from ge2ae.data.cache import cache_folder
from ge2ae.data.labels.label_values import is_placeholder
from ge2ae.data.layouts import parquet, webdataset
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.index import DamagedShard, load_shard_index
from ge2ae.data.sources.hub_cache import Repository
from ge2ae.data.sources.hub_card import MANIFEST, choose_configuration
from ge2ae.data.sources.hub_selection import Selection, select
from ge2ae.utils.locks import lock
from ge2ae.utils.storage import write_text


class View:
    """What of a repository is read with some data options."""

    def __init__(self, repository: Repository, name: str, options: Mapping[str, object]) -> None:
        self._repository = repository
        self._name = name
        self._options = DataOptions.parse(options)
        where = repository.asked.repository
        self._whole = choose_configuration(where, repository.files, repository.read, self._options.config)

    def missing_bytes(self) -> int:
        """Return how much `fetch` would download."""
        return self._repository.missing_bytes(self._select(may_fetch=False).origins.values())

    def fetch(self) -> Path:
        """Return the folder, once all its files are there and verified."""
        repository = self._repository
        selection = self._select(may_fetch=True)
        key = hashlib.sha256(msgspec.json.encode(selection)).hexdigest()[:16]
        beside_files = repository.own_folder / repository.commit / key / self._name
        apart = cache_folder().absolute() / "hub-views" / repository.commit / key / self._name
        for folder in (beside_files, apart):
            if self._is_whole(folder, selection):
                return folder
        is_read_only = not os.access(next(filter(Path.is_dir, beside_files.parents)), os.W_OK)
        folder = apart if is_read_only else beside_files
        with lock(apart.parent / ".lock", wait=True) if is_read_only else repository.locked():
            if not self._is_whole(folder, selection):
                repository.fetch(list(selection.origins.values()))
                self._link(folder, selection)
        return folder

    def _select(self, may_fetch: bool) -> Selection:
        def is_withheld(shard: str) -> bool:
            return (may_fetch or self._repository.has(shard)) and self._has_no_labels(shard)

        repository = self._repository
        return select(repository.asked.repository, repository.files, self._whole, self._options, is_withheld)

    def _has_no_labels(self, shard: str) -> bool:
        repository = self._repository
        if not repository.has(shard):
            with repository.locked():
                repository.fetch([shard])
        scan = parquet.scan if shard.endswith(".parquet") else webdataset.scan
        try:
            index = load_shard_index(repository.path_of(shard), scan, self._options)
        except DamagedShard:
            return True  # One split too many is harmless, and the readers judge once all is verified.
        labels = {entry.label for entry in index.entries}
        return all(label is None or is_placeholder(str(label), ()) for label in labels)

    def _is_whole(self, folder: Path, selection: Selection) -> bool:
        """Tell whether the links have all been made, and no file has since been taken from the cache."""
        files = self._repository.files
        try:
            sizes_fit = (
                (folder / place).stat().st_size == files[path].size for place, path in selection.origins.items()
            )
            return (folder / MANIFEST).is_file() and all(sizes_fit)
        except OSError:
            return False

    def _link(self, folder: Path, selection: Selection) -> None:
        """Make the links under another name, so that a process that is stopped leaves no part of a dataset."""
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        is_beside = folder.is_relative_to(self._repository.own_folder)
        for place, path in selection.origins.items():
            link, target = partial / place, self._repository.path_of(path)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(target, link.parent) if is_beside else target)  # The cache may be moved.
        write_text(partial / MANIFEST, msgspec.json.encode(selection.configuration).decode())
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
