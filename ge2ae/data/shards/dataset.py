"""Makes a dataset from shards of any format."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample, Split
from ge2ae.data.grouping.rules import may_name_items
from ge2ae.data.options import DataOptions, parts_of
from ge2ae.data.shards import labels
from ge2ae.data.shards.completeness import Inventory, missing_last_classes
from ge2ae.data.shards.contents import Contents, by_split_column, read_contents
from ge2ae.data.shards.index import DamagedShard, Scan, find_shards, load_shard_index, shards_by_split
from ge2ae.data.sources.hub_card import cloned_configuration, stored_configuration
from ge2ae.data.splits import EVAL_NAMES, SPLIT_NAMES, TRAIN_NAMES, choose_split, read_splits
from ge2ae.utils.errors import DataError, format_list

#: A function that lists each split anew, by the split's name.
LazySplits = dict[str, Callable[[], Contents]]


@dataclass(frozen=True)
class ShardFormat:
    """A file format for shards, from which a layout is made.

    Attributes:
        endings: How the names of its files end.
        scan: Lists the images and labels of one shard.
    """

    endings: tuple[str, ...]
    scan: Scan

    def layout(self, looks_like: str) -> Layout:
        """Return the layout that reads a folder of such shards."""
        return Layout("classes", looks_like, self.read, training_images=self.training_images)

    def read(self, root: Path, options: DataOptions) -> Dataset | None:
        """Read the shards in `root` with their class labels, or return `None` if there are none."""
        inventory = self._inventory(root, options)
        splits = self._find_splits(inventory, options)
        if not splits:
            return None
        (train, evaluation), parts, notes = _read_labelled_splits(splits, options)
        named_parts = [(split.name, part) for split, part in zip((train, evaluation), parts, strict=True)]
        used = named_parts[:1] if options.hold_out else named_parts
        missing = [sentence for name, part in used for sentence in _missing(part, name, inventory)]
        if not (missing or options.hold_out):
            missing = missing_last_classes(*parts, evaluation.name)
        _check_is_allowed(missing, root, options)
        missing += (sentence for name, part in named_parts for sentence in labels.drop_unlabelled(part, name, options))

        files = labels.read_class_files(parts, root)
        labels.check_label_column(*parts, root, options)
        classes = labels.index_labels(parts, train, evaluation, root, options)
        notes += _split_notes(parts[0], splits, [train.name, evaluation.name])
        columns: dict[str, dict[str, str]] = {}
        for part in parts:
            for header, cells in part.columns.items():
                columns.setdefault(header, {}).update(cells)
        return Dataset(
            root=root,
            classes=classes.names,
            train=train,
            eval=evaluation,
            notes=(*notes, _label_note(parts, options), *classes.notes),
            label_files=(*_shards_with_images(parts), *files, *classes.files, *inventory.files),
            columns=columns,
            cautions=tuple(f"the data is incomplete. {_relative(each, root)}" for each in dict.fromkeys(missing)),
        )

    def read_with(
        self, read: Callable[[dict[str, Contents]], Dataset], root: Path, options: DataOptions
    ) -> Dataset | None:
        """Let `read` make a dataset of the splits' contents, and check that those which it uses are whole."""
        inventory = self._inventory(root, options)
        parts = {name.lower(): (name, load()) for name, load in self._find_splits(inventory, options).items()}
        if not parts:
            return None
        dataset = read(dict(parts.values()))
        splits = dataset.splits[:1] if options.hold_out else dataset.splits
        names = (name for split in splits for name in ([split.name] if split.name in parts else parts_of(split.name)))
        used = [parts[name.lower()] for name in names if name.lower() in parts]
        missing = [sentence for name, part in used for sentence in _missing(part, name, inventory)]
        _check_is_allowed(missing, root, options)
        cautions = (f"the data is incomplete. {_relative(each, root)}" for each in dict.fromkeys(missing))
        files = (*dataset.label_files, *inventory.files)
        return replace(dataset, label_files=files, cautions=(*dataset.cautions, *cautions))

    def training_images(self, root: Path, options: DataOptions) -> Dataset | None:
        """Read the images of the training split alone, whether or not they have labels."""
        inventory = self._inventory(root, options)
        splits = self._find_splits(inventory, options)
        if not splits:
            return None
        name = choose_split(splits, "train_split", options.train_split, TRAIN_NAMES)
        if name is None:
            candidates = [split for split in splits if split not in EVAL_NAMES] or list(splits)
            if len(candidates) > 1:
                raise DataError(
                    f"The shards have the splits {format_list(splits)}. Name the one to pre-train on, as with "
                    f"--data-option train_split={candidates[0]}."
                )
            name = candidates[0]
        part = splits[name]()
        missing = _missing(part, name, inventory)
        if options.hold_out:  # The task that tells which images are held out is refused too.
            _check_is_allowed(missing, root, options)
        for sample in part.samples:
            del sample["gt_label"]
        # Pre-training scores nothing, and often takes a part of a large set on purpose.
        notes = [f"Only the shards that are here are trained on. {_relative(each, root)}" for each in missing]
        notes += _split_notes(part, {}, [])
        files = (*_shards_with_images([part]), *inventory.files)
        return Dataset(root, (), Split(name, part.samples), notes=tuple(notes), label_files=files)

    def _inventory(self, root: Path, options: DataOptions) -> Inventory:
        """Find the shards: those of the configuration that was fetched or that the options name, or else all."""
        whole = stored_configuration(root)
        if whole is None:
            shards = find_shards(root, self.endings, options)
            if not (shards and options.config):
                return Inventory(root, shards)
            whole = cloned_configuration(root, options.config)
        configuration = whole.keeping(lambda path: path.endswith(self.endings))
        return Inventory(root, [root / path for path in configuration.paths], configuration)

    def _find_splits(self, inventory: Inventory, options: DataOptions) -> LazySplits:
        """Find the splits, by the Hub's card or the shards' names, or else by a column."""
        if not self._hold_images(inventory.shards, options):
            return {}  # Tables of predictions and archives of other things are no shards.
        by_name = {"all": inventory.shards}
        stated_names = inventory.configuration.class_names if inventory.configuration else {}
        read = partial(read_contents, scan=self.scan, options=options, class_names=stated_names)
        if inventory.configuration:
            joined = inventory.configuration.joined_splits(options)
            by_name = {name: [inventory.root / path for path in files] for name, files in joined.items()}
        elif not options.split_column:
            by_name = shards_by_split(inventory.shards, inventory.root, options)
        if len(by_name) > 1:
            by_name = {name: paths for name, paths in by_name.items() if self._is_split(name, paths, options)}
        if len(by_name) > 1 or options.train_split == "all":
            return {name: partial(read, paths) for name, paths in by_name.items()}
        ((name, paths),) = by_name.items()
        contents = read(paths)
        splits = by_split_column(contents, options) or {name: contents}
        return {name: part.copy for name, part in splits.items()}

    def _is_split(self, name: str, shards: list[Path], options: DataOptions) -> bool:
        """Tell a split from files without images that lie beside the shards, such as a table of predictions."""
        with suppress(DataError):
            return name in SPLIT_NAMES or self._hold_images(shards, options)
        return True

    def _hold_images(self, shards: list[Path], options: DataOptions) -> bool:
        """Tell whether any of the files does. A damaged one is then refused only if its split is used."""
        damaged = []
        for path in shards:
            try:
                if load_shard_index(path, self.scan, options).entries:
                    return True
            except DamagedShard as error:
                damaged.append(error)
        if damaged:
            raise DataError(damaged[0].problem)
        return False


def _read_labelled_splits(
    splits: LazySplits, options: DataOptions
) -> tuple[tuple[Split, Split], tuple[Contents, Contents], list[str]]:
    """Return the two splits, their contents, and a note on each scored split that is passed over for lack of labels."""
    splits = dict(splits)
    notes: list[str] = []
    read: list[Contents] = []

    def samples_of(load: Callable[[], Contents]) -> list[Sample]:
        read.append(load())
        return read[-1].samples

    while True:
        read.clear()
        train, evaluation = read_splits(splits, options, samples_of)
        trained, scored = (
            next((part for part in read if part.samples is split.samples), Contents([]))
            for split in (train, evaluation)
        )
        labels.clear_placeholders(trained, scored, options)
        gaps = [sample["gt_label"] is None for sample in scored.samples]
        is_withheld = any(gaps) if options.hold_out else all(gaps)
        if labels.has_other_label_column(trained, scored):
            is_withheld = True
            for sample in scored.samples:
                sample["gt_label"] = None
        if not (is_withheld and scored.samples and trained.samples) or options.eval_split:
            return (train, evaluation), (trained, scored), notes
        notes.append(f"The split {evaluation.name!r} has no labels, and is not used.")
        del splits[evaluation.name]


def _missing(part: Contents, split: str, inventory: Inventory) -> list[str]:
    """Return a sentence for each sign that a split is not whole."""
    if not part.shards:
        return []
    missing = inventory.missing_shards(part.shards)
    if part.damaged:
        missing.append(f"These shards are damaged, and left out: {format_list(part.damaged, 3)}.")
    # To the Hub, files that only a column divides are all the split `train`.
    if part.split_column:
        split = "all" if inventory.configuration else "train"
    return missing or inventory.missing_images(split, part.shards, part.image_count)


def _check_is_allowed(missing: list[str], root: Path, options: DataOptions) -> None:
    if missing and not options.allow_incomplete:
        raise DataError(
            f"The shards in {root} are incomplete. {_relative(' '.join(dict.fromkeys(missing)), root)} Fetch the rest, "
            "or go on with a caution beside every score, with --data-option allow_incomplete=true."
        )


def _relative(text: str, root: Path) -> str:
    """Take the dataset's folder out of a text, since a leaderboard is for others to read."""
    return text.replace(f"{root}/ ", "./ ").replace(f"{root}/", "")


def _shards_with_images(parts: Sequence[Contents]) -> list[Path]:
    return [Path(shard) for shard in dict.fromkeys(shard for part in parts for shard in part.indexes)]


def _split_notes(part: Contents, splits: LazySplits, used: list[str]) -> list[str]:
    """Name the column that gave the splits, and those of them that are not used, whose rows no unused file shows."""
    if part.split_column is None:
        return []
    note = f"The splits are those of the column {part.split_column!r} (set by --data-option split_column=NAME)."
    unused = format_list(repr(name) for name in splits if name not in used)
    return [f"{note} Not used: {unused}." if unused else note]


def _label_note(parts: Sequence[Contents], options: DataOptions) -> str:
    """Say where the labels came from, and what else the shards hold."""
    indexes = [index for part in parts for index in part.indexes.values()]
    sources = format_list(dict.fromkeys(index.label_source for index in indexes))
    note = f"The shards' labels are those of {sources} (set by --data-option label_column=NAME)."
    used = {repr(header) for part in parts for header in part.columns if may_name_items(header, options.group_by)}
    used |= {repr(part.split_column) for part in parts}
    others = dict.fromkeys(name for index in indexes for name in index.unused)
    unused = format_list((name for name in others if name not in used), 10)
    return f"{note} Not used: {unused}." if unused else note
