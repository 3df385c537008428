"""The leaderboard's rows as Markdown, HTML or JSON. Names stay text in each."""

import html
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path

from ge2ae.benchmark.leaderboard import Row
from ge2ae.storage import write_text

FORMAT_VERSION = 1
LEGEND = "Scores are percentages: the mean ± the standard deviation over seeds. One seed gives no error bar."
STYLE = """
:root { color-scheme: light dark; font-family: system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #8886; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
"""


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    #: The header, then a line for each encoder.
    cells: list[list[str]]


def to_markdown(rows: Sequence[Row]) -> str:
    parts = ["# Leaderboard", LEGEND]
    for table in _tables(rows):
        header, *body = [[_markdown_text(cell) for cell in line] for line in table.cells]
        first, *widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
        rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
        lines = [
            "| " + " | ".join([name.ljust(first), *map(str.rjust, numbers, widths)]) + " |"
            for name, *numbers in (header, rule, *body)
        ]
        parts += [f"## {_markdown_text(table.title)}", _markdown_text(table.caption), "\n".join(lines)]
    return "\n\n".join(parts) + "\n"


def to_html(rows: Sequence[Row]) -> str:
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Leaderboard</title>\n<style>{STYLE}</style>\n<h1>Leaderboard</h1>\n<p>{LEGEND}</p>",
    ]
    for table in _tables(rows):
        parts.append(f"<section>\n<h2>{html.escape(table.title)}</h2>\n<p>{html.escape(table.caption)}</p>\n<table>")
        for index, line in enumerate(table.cells):
            tag = "td" if index else "th"
            parts.append("<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line) + "</tr>")
        parts.append("</table>\n</section>")
    return "\n".join(parts) + "\n</html>\n"


def to_json(rows: Sequence[Row]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "rows": list(map(asdict, rows))}, indent=2) + "\n"


FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {"md": to_markdown, "html": to_html, "json": to_json}


def write_leaderboards(rows: Sequence[Row], folder: Path) -> None:
    for suffix, render in FORMATS.items():
        write_text(folder / f"leaderboard.{suffix}", render(rows))


def _tables(rows: Sequence[Row]) -> Iterator[Table]:
    for _, group in groupby(rows, lambda row: (row.task, row.dataset_fingerprint, row.protocol_fingerprint)):
        table = list(group)
        first, metrics = table[0], list(dict.fromkeys(row.metric for row in table))
        cells = [["encoder", *metrics, "seeds", "input px", "params (M)"]]
        for name, line in groupby(table, lambda row: row.encoder):
            scores = {row.metric: row for row in line}
            any_row = next(iter(scores.values()))
            seeds = f"{any_row.seeds} {any_row.varied_seed or ''}".strip()
            facts = [seeds, str(any_row.image_size), f"{any_row.parameters / 1e6:.1f}"]
            cells.append([name, *(_score(scores.get(metric)) for metric in metrics), *facts])
        yield Table(
            f"{first.task} on {first.dataset}" + " (synthetic data)" * first.synthetic,
            f"Protocol {first.protocol} ({first.protocol_fingerprint[:8]}), "
            f"data {first.dataset_fingerprint[:8]}, {first.eval_size} images scored.",
            cells,
        )


def _score(row: Row | None) -> str:
    if row is None:
        return "–"
    return f"{row.mean:.1f}" if row.std is None else f"{row.mean:.1f} ± {row.std:.1f}"


def _markdown_text(text: str) -> str:
    """An underscore inside a word is text already, and reads better in a terminal as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
