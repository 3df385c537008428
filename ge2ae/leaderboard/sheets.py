"""The board as titled grids of text, which Markdown, LaTeX and the page each set in their own way."""

from collections import Counter
from dataclasses import dataclass, field

from ge2ae.leaderboard.board import Board, Entry, Table
from ge2ae.leaderboard.cautions import Cautions, data_cautions
from ge2ae.leaderboard.statistics import gain_interval

LEGEND = (
    "Scores are percentages: the mean ± the standard deviation over seeds. One seed gives no error bar. "
    "Bold marks a lead over every other encoder that is outside the noise of the seeds, by Welch's 95% interval. "
    "Cost is the measured device time of one run."
)
NOTHING = "–"
#: The title, by which a file is known as ours and may be written again.
SIGNATURE = "ge2ae leaderboard"


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    #: What the page sorts by.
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
    return f"{table.task} on {table.dataset}" + " (synthetic data)" * synthetic


def duration(hours: float) -> str:
    return f"{hours:.1f} h" if hours >= 1 else f"{60 * hours:.1f} min" if hours >= 1 / 60 else f"{3600 * hours:.0f} s"


def _overview(board: Board) -> Sheet:
    uses = Counter((table.task, table.dataset) for table in board.tables)
    header, synthetic = ["encoder"], any("synthetic" in title(table) for table in board.tables)
    for table in board.tables:
        data = table.dataset_digest or table.dataset_fingerprint
        variant = f", {table.protocol} {table.protocol_fingerprint[:4]}/{data[:4]}"
        header.append(f"{table.task}, {table.dataset}" + variant * (uses[table.task, table.dataset] > 1))
    lines = [[Cell(name), *(_headline(table, name) for table in board.tables)] for name in board.encoders]
    caption = "Each task's first metric, with the count of seeds in brackets." + " Some data is synthetic." * synthetic
    return Sheet("Overview", caption, header, lines)


def _headline(table: Table, name: str) -> Cell:
    entry = table.entries.get(name)
    if entry is None or not entry.scores:
        return Cell(_absence(entry), entry=entry)
    cell = _score(entry, table.metrics[0])
    return Cell(f"{cell.text} ({entry.scores[table.metrics[0]].count})", cell.value, cell.bold, entry)


def _table_sheet(table: Table, baseline_name: str | None, cautions: Cautions) -> Sheet:
    baseline = next((entry for entry in table.scored if entry.name == baseline_name), None)
    header = ["encoder", *(table.metrics or ["score"]), *[f"gain over {baseline_name}"] * bool(baseline)]
    header += ["seeds", "input px", "params (M)", "cost"]
    lines, notes = [], [f"every encoder: {note}" for note in data_cautions(table)]
    for entry in table.entries.values():
        line = [Cell(entry.name), Cell(_absence(entry), entry=entry)]
        if entry.scores:
            line[1:] = [_score(entry, metric) for metric in table.metrics]
            line += [_gain(entry, baseline, table.metrics[0])] if baseline else []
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


def _score(entry: Entry, metric: str) -> Cell:
    score = entry.scores[metric]
    spread = "" if score.std is None else f" ± {score.std:.1f}"
    return Cell(f"{score.mean:.1f}{spread}", score.mean, metric in entry.leads, entry)


def _gain(entry: Entry, baseline: Entry, metric: str) -> Cell:
    if entry is baseline:
        return Cell("baseline", 0)
    gain = entry.scores[metric].mean - baseline.scores[metric].mean
    interval = gain_interval(entry.scores[metric], baseline.scores[metric])
    return Cell(f"{gain:+.1f} " + (f"[{interval[0]:+.1f}, {interval[1]:+.1f}]" if interval else "(no interval)"), gain)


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
