"""Finds the tables that count towards no rank: those that are invalid, and those that have a corrected version."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations

from ge2ae.data.options import NO_GROUPS
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.table import Table, recipe_changes
from ge2ae.records.result import PERCENTAGE, SORTED_SHARDS, Record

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
#: The recipe that has taken the place of an earlier release's, by the task and that one's name.
REPLACED_RECIPES = {("few-shot", "quick"): "mieb", ("few-shot", "paper"): "mieb"}


def invalid_reason(table: Table) -> str | None:
    """Say why a table's scores tell nothing of how its encoders do on new images."""
    first = table.first
    if first is None:
        return None
    if first.dataset.train_size and first.dataset.eval_split == first.dataset.train_split:
        return "the training images themselves are scored"
    if first.trained_steps and any(note.startswith(SORTED_SHARDS) for note in first.dataset.notes):
        return "its runs trained on shards that are sorted by class, without a full shuffle"
    metrics = ("top1", *list(first.metrics)[:1])  # Another may have a floor of 100, as top-5 has with five classes.
    percentages = [metric for metric in metrics if first.info(metric) == PERCENTAGE]
    noises = (entry.per_image.noise.get(metric) for entry in table.scored for metric in percentages)
    if any(noise and noise.floor == 100 for noise in noises):
        return "every scored image has the same label"
    return None


def mark_corrected(tables: Iterable[Table]) -> None:
    """Supersede each table whose task, recipe and data another table has in a corrected form.

    Only the user's own runs correct anything.
    """
    alike = defaultdict(list)
    for table in tables:
        if table.first and not table.superseded:
            alike[table.task, table.dataset, _recipe_today(table), *recipe_changes(table)].append(table)
    for candidates in alike.values():
        for table, other in permutations(candidates, 2):
            if _latest(other).is_own and _is_correction(other, table):
                table.superseded = table.is_corrected = True


def _recipe_today(table: Table) -> str:
    """Return the name of a table's recipe, or of the one that has taken its place."""
    protocol = table.protocol
    successor = REPLACED_RECIPES.get((table.task, protocol.preset), protocol.preset)
    return ", ".join([successor, *protocol.qualifiers])


def _is_correction(new: Table, old: Table) -> bool:
    ours = _latest(new).record
    theirs = _latest(old).record
    if (new.task, new.protocol.preset) in REPLACED_RECIPES and new.protocol.preset != old.protocol.preset:
        return False
    is_same_data = new.dataset_fingerprint == old.dataset_fingerprint and options_of(ours) == options_of(theirs)
    if new.protocol.preset != old.protocol.preset:
        return is_same_data
    has_other_code = ours.user_code and theirs.user_code and ours.user_code != theirs.user_code
    if has_other_code and is_same_data and new.last_asked_for > old.last_asked_for:
        return True
    return _corrects(ours, theirs)


def _latest(table: Table) -> Run:
    return max(table.runs, key=lambda run: (run.is_own, run.record.finished_at or 0))


def _corrects(new: Record, old: Record) -> bool:
    """Tell whether `new` reads the same data as `old`, and reads it better."""
    new_options = options_of(new)
    old_options = options_of(old)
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


def options_of(record: Record) -> dict[str, str]:
    """Return the data options of a run that change what its table claims."""
    return {key: value for key, value in record.dataset.options.items() if key not in INERT_OPTIONS}


def _grouping_priority(record: Record) -> tuple[int, float]:
    """Return a sort key: groups that the user names beat those that we find, which beat none. Then the later wins."""
    group_by = record.dataset.options.get("group_by")
    time = record.finished_at or 0
    if group_by is None:
        return 1, time
    return (0 if group_by.lower() == NO_GROUPS else 2), time
