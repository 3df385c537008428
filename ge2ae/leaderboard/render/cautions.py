"""What a reader must know before trusting a row, beside its score."""

from collections import defaultdict
from collections.abc import Sequence

from ge2ae.encoders.spec import format_options
from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.table import Entry, Table
from ge2ae.tasks import all_tasks

SUPERSEDED = "another encoder has its name now, so it has no rank. To compare both, give them different names."
SHIPPED = "its runs ship with ge2ae, and were made on another machine."


def no_interval_reason(table: Table, metric: str) -> str | None:
    """Return the task's reason why a metric has no interval, as a sentence."""
    reason = table.no_interval(metric)
    return reason and f"{reason[0].upper()}{reason[1:].removesuffix('.')}."


def data_cautions(table: Table, metrics: Sequence[str] | None = None) -> list[str]:
    """Return the cautions that hold for a whole table, where it is shown with some metrics or with all."""
    datasets = [entry.first.dataset for entry in table.scored]
    notes = []
    if table.is_corrected:
        notes.append("the board has a corrected version of this table, so these runs count towards no rank.")
    elif table.superseded:
        notes.append("the dataset has changed since these runs, or its split has, so they count towards no rank.")
    if table.invalid_reason:
        notes.append(f"{table.invalid_reason}, so this table counts towards no rank.")
    if datasets and table.group_count is None and datasets[0].has_derived_split:
        notes.append("these images were held out without regard to groups, so the score may be too high for new items.")
    duplicates = max((dataset.duplicate_images or 0 for dataset in datasets), default=0)
    if duplicates and not table.invalid_reason:
        notes.append(f"{duplicates} images of the scored split are duplicates of training images.")
    if table.lacked_metric and table.metrics and table.lacked_metric != table.metrics[0]:
        notes.append(f"some of the records lack {table.lacked_metric}, so {table.metrics[0]} ranks.")
    without_interval = defaultdict(list)
    for metric in table.metrics if metrics is None else metrics:
        if reason := no_interval_reason(table, metric):
            without_interval[reason].append(metric)
    for reason, names in without_interval.items():
        notes.append(f"there is no interval of {' or '.join(names)}, so no lead in that is shown. {reason}")
    return [*notes, *dict.fromkeys(caution for dataset in datasets for caution in dataset.cautions)]


class Cautions:
    """Finds the cautions of each entry of a board, some of which depend on its other tables."""

    def __init__(self, board: Board) -> None:
        self._probes_to_beat = {kind: task.should_beat for kind, task in all_tasks().items()}
        self._tables: dict[tuple[str, str, str | None], list[Table]] = defaultdict(list)
        for table in board.tables:
            self._tables[table.task, table.dataset_fingerprint, table.dataset_digest].append(table)

    def of(self, table: Table, entry: Entry) -> list[str]:
        """Return the notes on how an entry's runs were made, and then its warnings."""
        notes = []
        for run in entry.runs:
            tuning = run.record.tuning
            if tuning:
                note = f"{tuning.setting} {tuning.chosen:g}, chosen from {len(tuning.candidates)}."
                if tuning.is_at_edge:
                    note += " That is the edge of the grid, so a wider sweep may find a better one."
                notes.append(note)
            if run.record.encoder.options:
                notes.append(f"it was read with {format_options(run.record.encoder.options)}.")
        return [*dict.fromkeys(notes), *self.warnings(table, entry)]

    def warnings(self, table: Table, entry: Entry) -> list[str]:
        """Return the cautions that even the shortest format must have."""
        notes = []
        if entry.is_shipped:
            notes.append(SHIPPED)
        if entry.superseded:
            notes.append(SUPERSEDED)
        if entry.per_image.warning:
            notes.append(entry.per_image.warning)
        for run in entry.runs:
            record = run.record
            if record.skipped_images:
                notes.append(f"{record.skipped_images} unreadable training images were skipped.")
            if record.encoder.guesses:
                notes.append(f"its file does not say, so these were guessed: {format_options(record.encoder.guesses)}.")
            if record.layer_choice:
                notes.append(str(record.layer_choice))
            notes += record.cautions
        if entry.scores and not table.invalid_reason and not table.beats_floor(entry):
            notes.append(f"it is not shown to beat {table.floor_name}.")
        return [*dict.fromkeys(notes), *self._below_probe(table, entry)]

    def _below_probe(self, table: Table, entry: Entry) -> list[str]:
        """Warn if fine-tuning scores worse than a probe of the same encoder.

        A frozen encoder's score is within reach of a trained one, unless the recipe does it harm.
        """
        if not entry.scores:
            return []
        metric = table.metrics[0]
        probes = []
        for kind in self._probes_to_beat.get(table.task, ()):
            for other in self._tables.get((kind, table.dataset_fingerprint, table.dataset_digest), ()):
                probe = other.entries.get(entry.name)
                if probe and metric in probe.scores:
                    probes.append((probe.signed_score(metric).mean, kind, probe.scores[metric].mean))
        if not probes:
            return []
        signed_score, kind, score = max(probes)
        if entry.signed_score(metric).mean >= signed_score:
            return []
        relation = "below" if table.info(metric).higher_is_better else "worse than"
        return [
            f"warning: fine-tuning scores {relation} its frozen {kind} probe ({score:{table.number_format(metric)}}), "
            "so this recipe or learning rate does not suit it. Try --sweep."
        ]
