"""The board as titled tables of text, which Markdown, LaTeX and HTML each set in their own way."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ge2ae.leaderboard.latency import unbeaten
from ge2ae.leaderboard.render.cautions import Cautions, data_cautions
from ge2ae.leaderboard.stats.intervals import Interval, IntervalKind
from ge2ae.leaderboard.stats.ranking import Rank
from ge2ae.leaderboard.table import Entry, Table, table_title

LEGEND = (
    "Scores are percentages, unless a column names its unit: the mean ± the standard deviation over seeds. "
    "Brackets hold the 95% interval, which covers the groups of test images and the seeds unless it is marked. "
    "Bold marks a lead over every other encoder that is outside that noise. "
    "Cost is the measured device time of one run."
)
#: The mark of each kind of interval that leaves some noise out.
MARKS = {IntervalKind.SEEDS: "†", IntervalKind.ONE_SEED: "‡"}
MARK_MEANINGS = {
    IntervalKind.SEEDS: "it is Welch's, over the seeds alone, since the outcome of each image is not at hand.",
    IntervalKind.ONE_SEED: (
        "it covers the test images and leaves seed noise out, since there is one seed. Such a score wins nothing."
    ),
}
LATENCY = "latency (ms)"
UNBEATEN = "★"
UNBEATEN_MEANING = "no other beats on both score and latency: each with a better score is clearly slower."
#: A latency is flagged if its fastest pass took less than this share of it.
STEADY_SHARE = 2 / 3
EMPTY_CELL = "–"
#: The title, by which a file is known as ours and may be written again.
SIGNATURE = "ge2ae leaderboard"


@dataclass(frozen=True, slots=True)
class Cell:
    """One cell of a `TextTable`."""

    text: str
    #: What the page sorts by. A score is signed, so that higher is better.
    value: float | None = None
    bold: bool = False
    #: The runs behind it.
    entry: Entry | None = None
    #: The interval in brackets, with its mark.
    interval: str = ""
    interval_kind: IntervalKind | None = None
    #: Whether it has no score because a run failed.
    has_failed: bool = False

    def without_interval(self) -> "Cell":
        """Return a copy that keeps only the mark of its interval."""
        return replace(self, interval=MARKS.get(self.interval_kind, "") if self.interval_kind else "")


class Note(NamedTuple):
    """A remark under a table, which is shown as "For SUBJECT: TEXT"."""

    subject: str
    text: str
    #: The row that it is about. The page hides the note with its row.
    entry: Entry | None = None

    def __str__(self) -> str:
        return f"For {self.subject}: {self.text}"


@dataclass(frozen=True)
class TextTable:
    """A table as text, with no markup."""

    title: str
    caption: str
    header: list[str]
    #: The first cell of each row names it.
    rows: list[list[Cell]]
    notes: list[Note] = field(default_factory=list)
    #: The table that it shows, unless it is an overview or a paper's.
    table: Table | None = None
    #: In an overview, the table that each column comes from, by the column's index.
    column_tables: dict[int, Table] = field(default_factory=dict)
    #: Whether its scores are others', which count towards no rank.
    is_apart: bool = False
    #: If its columns are counts of shots, the metric of its cells, which the page also draws as curves.
    curve_metric: str | None = None
    #: If it is an overview, the number of its rank group.
    group: int | None = None


def one_line(text: str) -> str:
    """Replace each run of spaces and control characters by one space, since a line break would end a table's row."""
    return re.sub(r"[\x00-\x20\x7f-\x9f]+", " ", text).strip()


def format_duration(hours: float) -> str:
    """Write a duration in hours, minutes or seconds, whichever suits it."""
    if hours >= 1:
        return f"{hours:.1f} h"
    if hours >= 1 / 60:
        return f"{60 * hours:.1f} min"
    return f"{3600 * hours:.0f} s"


def score_cell(table: Table, name: str, metric: str, with_spread: bool = True) -> Cell:
    """Return the cell with an encoder's score, or with the reason why it has none."""
    entry = table.entries.get(name)
    if entry is None:
        return Cell(EMPTY_CELL)
    if not entry.scores:
        has_failed = any(each.status == "failed" for each in entry.missing)
        return Cell("failed" if has_failed else "missing", entry=entry, has_failed=has_failed)
    if metric not in entry.scores:
        return Cell(EMPTY_CELL)
    score = entry.scores[metric]
    spec = table.number_format(metric)
    text = f"{score.mean:{spec}}"
    if with_spread and score.std is not None:
        text += f" ± {score.std:{spec}}"
    interval = table.interval(entry, metric)
    return Cell(
        text,
        value=table.comparison(metric).sign * score.mean,
        bold=metric in entry.leads,
        entry=entry,
        interval=_format_interval(interval, spec) if interval else "",
        interval_kind=interval.kind if interval else None,
    )


def rank_cell(rank: Rank) -> Cell:
    """Return the cell with a rank, which is bold if its whole interval is the first place."""
    return Cell(str(rank.rank), value=-rank.rank, bold=rank.high == 1, interval=f"[{rank.low}, {rank.high}]")


def mark_notes(rows: Iterable[Sequence[Cell]]) -> list[Note]:
    """Explain each mark that an interval in these rows has."""
    used = {cell.interval_kind for row in rows for cell in row}
    return [Note(f"an interval marked {mark}", MARK_MEANINGS[kind]) for kind, mark in MARKS.items() if kind in used]


def table_notes(columns: Iterable[tuple[Table, str]]) -> list[Note]:
    """Return each caution on some tables once, with the titles that it is about. Each table comes with its metric."""
    titles: dict[str, dict[str, None]] = defaultdict(dict)
    for table, metric in columns:
        for caution in data_cautions(table, [metric]):
            titles[caution][table_title(table)] = None
    return [Note(", ".join(own), caution) for caution, own in titles.items()]


def _format_interval(interval: Interval, spec: str) -> str:
    return f"[{interval.low:{spec}}, {interval.high:{spec}}]{MARKS.get(interval.kind, '')}"


def full_table(table: Table, baseline_name: str | None, cautions: Cautions) -> TextTable:
    """Set one table in full: every metric, the gains, the costs and the notes."""
    scored = table.scored
    baseline = next((entry for entry in scored if entry.name == baseline_name and entry.scores), None)
    shows_throughput = any(entry.images_per_second for entry in scored)
    shows_latency = any(entry.latency and entry.scores for entry in scored)
    marked = unbeaten(table, table.metrics[0]) if shows_latency else set()
    shows_licence = any(entry.licence for entry in scored)

    header = ["encoder"]
    header += [table.label(metric) for metric in table.metrics] or ["score"]
    if baseline:
        header.append(f"gain over {baseline.name}")
    header += ["seeds", "input px", "params (M)", "cost"]
    if shows_latency:
        header.append(LATENCY)
    if shows_throughput:
        header.append("images/s")
    if shows_licence:
        header.append("licence")

    rows = []
    notes = [Note("every encoder", caution) for caution in data_cautions(table)]
    for entry in table.entries.values():
        row = [Cell(entry.name)]
        if entry.scores:
            row += [score_cell(table, entry.name, metric) for metric in table.metrics]
            if baseline:
                row.append(_gain_cell(table, entry, baseline))
            row += _run_cells(entry, table.metrics[0])
            if shows_latency:
                row.append(latency_cell(entry, entry.name in marked))
            if shows_throughput:
                row.append(_throughput_cell(entry.images_per_second))
            if shows_licence:
                row.append(Cell(entry.licence or EMPTY_CELL))
        else:
            row.append(score_cell(table, entry.name, metric=""))
        rows.append(row + [Cell(EMPTY_CELL)] * (len(header) - len(row)))
        notes += _entry_notes(table, entry, cautions)
    if shows_latency:
        notes.append(latency_note(table, has_marks=bool(marked)))
    return TextTable(table_title(table), _caption(table), header, rows, mark_notes(rows) + notes, table=table)


def _caption(table: Table) -> str:
    caption = f"Protocol {table.protocol.text} ({table.protocol_fingerprint[:8]}), data {table.data_name}"
    if table.source:
        caption += f" from {table.source}"
    if table.first is None:
        return f"{caption}."
    dataset = table.first.dataset
    devices = ", ".join(sorted({entry.device for entry in table.scored}))
    caption += f", {dataset.eval_size} images scored ({dataset.eval_split}), on {devices}."
    groups = table.group_count
    if groups and groups < dataset.eval_size:
        caption += f" They form {groups} groups."
    floor = table.floor(table.metrics[0]) if table.metrics else None
    if floor is not None:
        caption += f" The floor is {floor:z{table.number_format(table.metrics[0])}}, the score of {table.floor_name}."
    return caption


def _gain_cell(table: Table, entry: Entry, baseline: Entry) -> Cell:
    if entry is baseline:
        return Cell("baseline", 0)
    metric = table.metrics[0]
    return difference_cell(*table.gain(entry, baseline, metric), f"+{table.number_format(metric)}")


def difference_cell(value: float, interval: Interval | None, spec: str) -> Cell:
    """Return the cell with a gain or a drop, in the number format `spec`."""
    if interval is None:
        return Cell(f"{value:{spec}}", value, interval="(no interval)")
    return Cell(f"{value:{spec}}", value, interval=_format_interval(interval, spec), interval_kind=interval.kind)


def _run_cells(entry: Entry, metric: str) -> list[Cell]:
    """Return the cells of an entry's seeds, input size, parameters and cost."""
    record = entry.first
    count = entry.scores[metric].count
    kind = entry.varied_seed or ("(deterministic)" if record.transfer_seed is None else "(single)")
    statuses = Counter(each.status for each in entry.missing)
    seeds = [f"{count} {kind}", *(f"{number} {status}" for status, number in statuses.items())]
    hours = entry.hours
    return [
        Cell(", ".join(seeds), count),
        Cell(str(record.image_size), record.image_size),
        Cell(f"{record.encoder.parameters / 1e6:.1f}", record.encoder.parameters),
        Cell(EMPTY_CELL) if hours is None else Cell(format_duration(hours), hours),
    ]


def latency_cell(entry: Entry, is_unbeaten: bool) -> Cell:
    """Return the cell with an entry's latency, and its mark if no other entry beats it on both score and latency."""
    if entry.latency is None:
        return Cell(EMPTY_CELL)
    ms = entry.latency.ms
    text = f"{ms:.0f}" if ms >= 10 else f"{ms:.2f}"
    return Cell(f"{UNBEATEN} {text}" if is_unbeaten else text, ms)


def latency_note(table: Table, has_marks: bool) -> Note:
    """Say what a table's latencies are, where they were measured, and what their mark means."""
    names_on = defaultdict(list)
    unsteady = []
    for entry in table.scored:
        if entry.latency:
            names_on[entry.latency.machine].append(entry.name)
            if entry.latency.fastest_ms < STEADY_SHARE * entry.latency.ms:
                unsteady.append(entry.name)
    places = [
        f"{machine} ({', '.join(names)})" if len(names_on) > 1 else machine for machine, names in names_on.items()
    ]
    sentences = [f"one image through the encoder in fp32, on {' and on '.join(places)}."]
    if unsteady:
        sentences.append(f"It is too high for {', '.join(unsteady)}, since the machine was busy.")
    if has_marks:
        sentences.append(f"{UNBEATEN} marks an encoder that {UNBEATEN_MEANING}")
    if len(names_on) > 1 or any(not (entry.latency or entry.is_shipped) for entry in table.ranked_entries):
        sentences.append("No encoder is marked below one whose latency is unknown or from another machine.")
    return Note("the latency", " ".join(sentences))


def _throughput_cell(rate: float | None) -> Cell:
    if not rate:
        return Cell(EMPTY_CELL)
    return Cell(f"{rate:.0f}" if rate >= 10 else f"{rate:.2f}", rate)


def _entry_notes(table: Table, entry: Entry, cautions: Cautions) -> list[Note]:
    """Return an entry's failures, its cautions, and its worst classes."""
    texts = list(dict.fromkeys(f"a run failed. {each.cause}" for each in entry.missing if each.status == "failed"))
    texts += cautions.of(table, entry)
    report = entry.per_image.classes
    if report and len(report.names) > 1 and not entry.is_shipped:
        texts.append(report.summary)
    return [Note(entry.name, text, entry) for text in texts]
