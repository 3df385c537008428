"""Finds the tables that count towards no rank: those that are invalid, and those that have a corrected version."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations

from ge2ae.data.options import NO_GROUPS
from ge2ae.leaderboard.table import Table, recipe_changes
from ge2ae.records.result import SORTED_SHARDS, Record

#: Changing one of these data options supersedes the earlier table. Any other option makes a separate table.
CORRECTING_OPTIONS = {
    "background",
    "bands",
    "bits",
    "box_format",
    "classes",
    "colour_table",
    "exif",
    "first_pixel",
    "ignore_index",
    "ignore_other_colours",
    "keep_empty",
    "keep_masks",
    "mask_values",
    "single_label",
    "split_column",
    "unlabelled",
}
#: The data options that change nothing in what a table claims.
INERT_OPTIONS = {"allow_incomplete", "ignore_other_files", "max_duplicates", "folds"}


def invalid_reason(table: Table) -> str | None:
    """Say why a table's scores tell nothing of how its encoders do on new images."""
    first = table.first
    if first is None:
        return None
    if first.dataset.train_size and first.dataset.eval_split == first.dataset.train_split:
        return "the training images themselves are scored"
    if first.trained_steps and any(note.startswith(SORTED_SHARDS) for note in first.dataset.notes):
        return "its runs trained on shards that are sorted by class, without a full shuffle"
    noises = (entry.per_image.noise.get("top1") for entry in table.scored)
    if any(noise and noise.floor == 100 for noise in noises):
        return "every scored image has the same label"
    return None


def mark_corrected(tables: Iterable[Table]) -> None:
    """Supersede each table whose task, recipe and data another table has in a corrected form."""
    alike = defaultdict(list)
    for table in tables:
        if table.first and not table.superseded:
            alike[table.task, table.dataset, table.protocol.recipe, *recipe_changes(table)].append(table)
    for candidates in alike.values():
        for table, other in permutations(candidates, 2):
            if _corrects(_latest(other), _latest(table)) or _has_newer_code(other, table):
                table.superseded = table.is_corrected = True


def _has_newer_code(new: Table, old: Table) -> bool:
    """Tell whether `new` is `old` after an edit of the user's code that its recipe runs."""
    ours = _latest(new)
    theirs = _latest(old)
    if not (ours.user_code and theirs.user_code) or ours.user_code == theirs.user_code:
        return False
    is_same_data = new.dataset_fingerprint == old.dataset_fingerprint and _options(ours) == _options(theirs)
    new_time, old_time = (max(run.time for entry in each.scored for run in entry.runs) for each in (new, old))
    return is_same_data and new_time > old_time


def _latest(table: Table) -> Record:
    return max((run.record for entry in table.scored for run in entry.runs), key=lambda each: each.finished_at or 0)


def _corrects(new: Record, old: Record) -> bool:
    """Tell whether `new` reads the same data as `old`, and reads it better."""
    new_options = _options(new)
    old_options = _options(old)
    if new.dataset.folder is None:
        return False
    if old.dataset.folder is None:  # A record from before groups has no folder, so match its origin or fingerprint.
        is_same = new.dataset.origin == old.dataset.origin or new.dataset.fingerprint == old.dataset.fingerprint
        return is_same and new_options == old_options
    if new.dataset.folder != old.dataset.folder:
        return False
    differing = {key for key in new_options | old_options if new_options.get(key) != old_options.get(key)}
    if differing == {"group_by"}:
        return _grouping_priority(new) > _grouping_priority(old)
    is_later = (new.finished_at or 0) > (old.finished_at or 0)
    corrections = CORRECTING_OPTIONS & new_options.keys()
    return bool(differing) and differing <= corrections and is_later


def _options(record: Record) -> dict[str, str]:
    return {key: value for key, value in record.dataset.options.items() if key not in INERT_OPTIONS}


def _grouping_priority(record: Record) -> tuple[int, float]:
    """Return a sort key: groups that the user names beat those that we find, which beat none. Then the later wins."""
    group_by = record.dataset.options.get("group_by")
    time = record.finished_at or 0
    if group_by is None:
        return 1, time
    return (0 if group_by.lower() == NO_GROUPS else 2), time
