"""A dataset of the catalogue: where it is fetched from, and what it must hold once it is read."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta

from ge2ae.data.label_kinds import LabelKind
from ge2ae.data.options import DataOptions
from ge2ae.data.sources import store
from ge2ae.data.sources.hub import HubDataset
from ge2ae.data.sources.progress import format_size
from ge2ae.data.sources.store import RemoteFile
from ge2ae.data.sources.types import Fetched
from ge2ae.data.types import Split
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.storage import fingerprint

if TYPE_CHECKING:
    from ge2ae.data.dataset import Dataset

#: The data options that may give a dataset other classes.
LABEL_OPTIONS = ("classes", "ignore_index", "labels_from", "label_column")
#: Those that may give it other splits.
SPLIT_OPTIONS = ("train_split", "eval_split", "hold_out", "split_column", "labels_from", "config")

Count = Annotated[int, Meta(ge=1)]
Text = Annotated[str, Meta(min_length=1)]


class EntryTable(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """The keys of an entry in a TOML file. It has one source: `files` or `hub`.

    Attributes:
        title: The dataset's full name.
        labels: Its kind of label, such as "classes". A task that needs another kind is refused.
        classes: The number of its classes.
        splits: The number of images in each split, by the name that its layout gives the split.
        leave_out: Rows of a split that its source does not use, counting from 0. `splits` counts them too.
        metric: What its source reports.
        files: The files to download, or for the user to get.
        hub: A repository of the Hugging Face Hub at a commit, as `ORG/NAME@COMMIT`.
        options: The data options with which it is read, unless the user gives others.
        mieb_task: The name of mteb's task, if these are its images and splits.
        credit: Who made it.
        terms: What its use is subject to.
        page: Where it is described.
    """

    title: str = ""
    labels: Text | None = None
    classes: Count | None = None
    splits: dict[Text, Count] = {}
    leave_out: dict[Text, frozenset[Annotated[int, Meta(ge=0)]]] = {}
    metric: str = ""
    files: tuple[RemoteFile, ...] = ()
    hub: Text | None = None
    options: dict[str, Any] = {}
    mieb_task: Text | None = None
    credit: str = ""
    terms: str = ""
    page: str = ""


class Entry(EntryTable, kw_only=True, frozen=True):
    """A dataset of the catalogue, which is a `Source`.

    Attributes:
        name: What follows the `@`.
        origin: The file that declares it, or `None` for one of ge2ae's own.
    """

    name: str
    origin: str | None = None

    @property
    def source(self) -> str:
        """The text that names it in a record. Only ge2ae's own entries go by their bare name."""
        if not self.origin:
            return f"@{self.name}"
        rows = {split: sorted(rows) for split, rows in self.leave_out.items()}
        content = fingerprint([[file.key for file in self.files], self.hub, self.options, rows])
        return f"@{self.name}+{content[:8]}"

    def describe_splits(self) -> str:
        """Name each split with its number of images."""
        return ", ".join(f"{count:,} {name}" for name, count in self.splits.items())

    def describe_download(self) -> str:
        """Say in a word or two how it is got, or how large its files are."""
        if self.hub:
            return "Hub"
        if not all(file.url for file in self.files):
            return "by hand"
        sizes = [file.size for file in self.files if file.size]
        return format_size(sum(sizes)) if len(sizes) == len(self.files) else "no size"

    def is_cached(self) -> bool:
        """Tell whether the cache serves its own splits. It needs no network."""
        if self.hub:
            return self._repository().is_cached(self.options)
        return store.is_complete(store.dataset_folder(self.name, self.files), self.files)

    def missing_bytes(self, options: Mapping[str, object]) -> int | None:
        """Return how much `fetch` would download: 0 if the cache serves, and `None` if the size is unknown."""
        if self.hub:
            return self._repository().missing_bytes({**self.options, **options})
        return store.missing_bytes(store.dataset_folder(self.name, self.files), self.files)

    def fetch(self, options: Mapping[str, object]) -> Fetched:
        """Download what the cache lacks. The user's data options win over the entry's."""
        options = {**self.options, **options}
        if self.hub:
            return replace(self._repository().fetch(options), source=self.source)
        folder = store.dataset_folder(self.name, self.files)
        store.fetch_files(folder, self.files)
        return Fetched(folder, self.source, options)

    def check_suits(self, kind: LabelKind) -> None:
        """Refuse a task that needs other labels, which is known before anything is downloaded."""
        accepted = (None, kind.name, *kind.also_reads, *kind.falls_back_on)
        if kind.is_built_in and kind.is_labelled and self.labels not in accepted:
            raise DataError(
                f"The labels of @{self.name} are {self.labels}, and this task needs {kind.name}. "
                "`ge2ae data list` shows the labels of each dataset."
            )

    def check_obtainable(self) -> None:
        """Refuse it before any other dataset is downloaded, if it needs a step by hand."""
        if self.files:
            store.check_obtainable(store.dataset_folder(self.name, self.files), self.files)

    def as_published(self, dataset: "Dataset", options: DataOptions) -> "Dataset":
        """Refuse what a layout has read if it has other counts than the entry's, and take out the rows to leave out."""
        found = [*self._other_splits(dataset, options), *self._other_classes(dataset, options)]
        if found:
            cure = "Delete that folder, and it is fetched again."
            if self.origin:
                cure += f" If the files are right, correct the entry in {self.origin}."
            cure += f" To use them as they are, give {f'hf:{self.hub}' if self.hub else 'the folder'} and not the name."
            raise DataError(f"{dataset.root} is not @{self.name} as published: {'; '.join(found)}. {cure}")
        notes = [
            f"Of the split {split.name!r}, @{self.name} leaves out these rows: {format_list(sorted(rows))}."
            for split in dataset.splits
            if (rows := self.leave_out.get(split.name))
        ]
        scored = dataset.eval and self._kept(dataset.eval)
        kept = replace(dataset, train=self._kept(dataset.train), eval=scored, notes=(*dataset.notes, *notes))
        is_counted = all(split.name in self.splits for split in dataset.splits)
        return replace(kept, is_published=is_counted and self._are_own(options, SPLIT_OPTIONS))

    def _other_splits(self, dataset: "Dataset", options: DataOptions) -> Iterator[str]:
        """Describe each split that is not as the entry has it. A user may name one that the entry does not count."""
        for split, chosen in zip(dataset.splits, (options.train_split, options.eval_split), strict=False):
            count = len(split.samples)
            if split.derived_by:
                if len(self.splits) > 1 and not options.hold_out:
                    yield "it has no split to score"
            elif split.name in self.splits:
                is_for_scoring_alone = split is dataset.train and not count
                if count != self.splits[split.name] and not is_for_scoring_alone:
                    yield f"the split {split.name!r} has {count:,} images and not {self.splits[split.name]:,}"
            elif self.splits and count and dataset.eval and not chosen:
                yield f"the split {split.name!r} is none of {format_list(self.splits)}"

    def _other_classes(self, dataset: "Dataset", options: DataOptions) -> Iterator[str]:
        """Describe another number of classes, unless the user has asked for other labels."""
        in_use = {sample.get("gt_label") for sample in dataset.train.samples}  # Shards may name classes of no image.
        counts = (None, len(dataset.classes), len(in_use - {None}))
        if dataset.classes and self._are_own(options, LABEL_OPTIONS) and self.classes not in counts:
            yield f"it has {len(dataset.classes):,} classes and not {self.classes:,}"

    def _are_own(self, options: DataOptions, names: tuple[str, ...]) -> bool:
        """Tell whether the user has left these data options as the entry has them."""
        own = DataOptions.parse(self.options)
        return all(getattr(options, name) == getattr(own, name) for name in names)

    def _kept(self, split: Split) -> Split:
        rows = self.leave_out.get(split.name)
        if not rows:
            return split
        return replace(split, samples=[sample for row, sample in enumerate(split.samples) if row not in rows])

    def _repository(self) -> HubDataset:
        return HubDataset(str(self.hub), name=self.name)
