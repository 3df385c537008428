"""The board as titled grids of text, which Markdown, LaTeX and the page each set in their own way."""

from collections import Counter
from dataclasses import dataclass, field

from ge2ae.leaderboard.board import Board, Entry, Table
from ge2ae.leaderboard.cautions import Cautions, data_cautions
from ge2ae.leaderboard.statistics import gain_interval

LEGEND = (
    "Scores are percentages, unless a column names its unit: the mean ± the standard deviation over seeds. "
    "One seed gives no error bar. "
    "Bold marks a lead over every other encoder that is outside the noise of the seeds, by Welch's 95% interval. "
    "Cost is the measured device time of one run."
)
NOTHING = "–"
#: The title, by which a file is known as ours and may be written again.
SIGNATURE = "ge2ae leaderboard"


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    #: What the page sorts by. Of a score, the higher is the better.
    value: float | None = None
    bold: bool = False
    #: The runs behind it.
    entry: Entry | None = None


@dataclass(frozen=True)
class Sheet:
    title: str
    caption: str
    header: list[str]
    #: The first cell of each names it.
    lines: list[list[Cell]]
    notes: list[str] = field(default_factory=list)


def measured_sheets(board: Board) -> list[Sheet]:
    cautions = Cautions(board)
    sheets = [_table_sheet(table, board.baseline, cautions) for table in board.tables]
    return [_overview(board), *sheets] if len(sheets) > 1 else sheets


def title(table: Table) -> str:
    synthetic = any(entry.first.dataset.synthetic for entry in table.scored[:1])
    return f"{table.task} on {table.dataset}" + (" (synthetic data)" if synthetic else "")


def duration(hours: float) -> str:
    return f"{hours:.1f} h" if hours >= 1 else f"{60 * hours:.1f} min" if hours >= 1 / 60 else f"{3600 * hours:.0f} s"


def _overview(board: Board) -> Sheet:
    uses = Counter((table.task, table.dataset) for table in board.tables)
    header, synthetic = ["encoder"], any("synthetic" in title(table) for table in board.tables)
    for table in board.tables:
        data = table.dataset_digest or table.dataset_fingerprint
        variant = f", {table.protocol} {table.protocol_fingerprint[:4]}/{data[:4]}"
        header.append(f"{table.task}, {table.dataset}" + (variant if uses[table.task, table.dataset] > 1 else ""))
        if table.metrics and table.label(table.metrics[0]) != table.metrics[0]:
            header[-1] += f", {table.label(table.metrics[0])}"
    lines = [[Cell(name), *(_headline(table, name) for table in board.tables)] for name in board.encoders]
    caption = "Each task's first metric, with the count of seeds in brackets."
    return Sheet("Overview", caption + (" Some data is synthetic." if synthetic else ""), header, lines)


def _headline(table: Table, name: str) -> Cell:
    entry = table.entries.get(name)
    if entry is None or not entry.scores:
        return Cell(_absence(entry), entry=entry)
    cell = _score(table, entry, table.metrics[0])
    return Cell(f"{cell.text} ({entry.scores[table.metrics[0]].count})", cell.value, cell.bold, entry)


def _table_sheet(table: Table, baseline_name: str | None, cautions: Cautions) -> Sheet:
    baseline = next((entry for entry in table.scored if entry.name == baseline_name), None)
    header = ["encoder", *(map(table.label, table.metrics) if table.metrics else ["score"])]
    header += [f"gain over {baseline_name}"] if baseline else []
    header += ["seeds", "input px", "params (M)", "cost"]
    lines, notes = [], [f"every encoder: {note}" for note in data_cautions(table)]
    for entry in table.entries.values():
        line = [Cell(entry.name), Cell(_absence(entry), entry=entry)]
        if entry.scores:
            line[1:] = [_score(table, entry, metric) for metric in table.metrics]
            line += [_gain(table, entry, baseline)] if baseline else []
            line += _facts(entry, table.metrics[0])
        lines.append(line + [Cell(NOTHING)] * (len(header) - len(line)))
        notes += [f"{entry.name}: {note}" for note in (*_failures(entry), *cautions.of(table, entry))]
    caption = f"Protocol {table.protocol} ({table.protocol_fingerprint[:8]}), data {table.data_name}"
    if scored := table.scored:
        devices = ", ".join(sorted({entry.device for entry in scored}))
        data = scored[0].first.dataset
        caption += f", {data.eval_size} images scored ({data.eval_split}), on {devices}"
    return Sheet(title(table), caption + ".", header, lines, notes)


def _absence(entry: Entry | None) -> str:
    return "failed" if entry and any(gap.status == "failed" for gap in entry.gaps) else "missing"


def _score(table: Table, entry: Entry, metric: str) -> Cell:
    score, digits = entry.scores[metric], table.digits(metric)
    spread = "" if score.std is None else f" ± {score.std:.{digits}f}"
    return Cell(f"{score.mean:.{digits}f}{spread}", entry.merit(metric).mean, metric in entry.leads, entry)


def _gain(table: Table, entry: Entry, baseline: Entry) -> Cell:
    if entry is baseline:
        return Cell("baseline", 0)
    ours, theirs = (each.merit(table.metrics[0]) for each in (entry, baseline))
    gain, form = ours.mean - theirs.mean, f"+.{table.digits(table.metrics[0])}f"
    low, high = gain_interval(ours, theirs) or (None, None)
    return Cell(f"{gain:{form}} " + ("(no interval)" if low is None else f"[{low:{form}}, {high:{form}}]"), gain)


def _facts(entry: Entry, metric: str) -> list[Cell]:
    first, count = entry.first, entry.scores[metric].count
    kind = entry.varied_seed or ("(deterministic)" if first.transfer_seed is None else "(single)")
    gaps = "".join(f", {number} {status}" for status, number in Counter(gap.status for gap in entry.gaps).items())
    return [
        Cell(f"{count} {kind}{gaps}", count),
        Cell(str(first.image_size), first.image_size),
        Cell(f"{first.encoder.parameters / 1e6:.1f}", first.encoder.parameters),
        Cell(duration(entry.hours), entry.hours),
    ]


def _failures(entry: Entry) -> list[str]:
    return list(dict.fromkeys(f"a run failed. {gap.cause}" for gap in entry.gaps if gap.status == "failed"))
