"""One HTML file that needs no network. Its tables are plain markup, to which `page.js` adds the rest."""

import base64
import hashlib
import json
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from ge2ae.leaderboard.board import Board, Entry, Table
from ge2ae.leaderboard.details import Details
from ge2ae.leaderboard.reported import HEADING, reported_sheets
from ge2ae.leaderboard.sheets import LEGEND, SIGNATURE, Cell, Sheet, measured_sheets, title


def render(board: Board) -> str:
    template, style, script = (
        (files(__package__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    entries = [(number, table, entry) for number, table in enumerate(board.tables) for entry in table.entries.values()]
    numbers = {id(entry): number for number, (_, _, entry) in enumerate(entries)}
    details = Details(board.pictures)
    data = {
        "tables": list(map(_table, board.tables)),
        "cells": [{"table": number, **_point(table, entry), **details.of(entry)} for number, table, entry in entries],
    }
    return Template(template).substitute(
        title=SIGNATURE,
        legend=escape(LEGEND),
        measured="\n".join(_section(sheet, numbers, "h2") for sheet in measured_sheets(board)),
        reported_heading=HEADING,
        reported="\n".join(_section(sheet, numbers, "h3") for sheet in reported_sheets()),
        data=json.dumps(data).replace("<", r"\u003c"),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _table(table: Table) -> dict[str, object]:
    metric = next(iter(table.metrics), "")
    shown = {"label": table.label(metric), "digits": table.digits(metric)} if metric else {}
    return {"title": f"{title(table)}, {table.protocol}", "metric": metric, **shown}


def _point(table: Table, entry: Entry) -> dict[str, Any]:
    if not entry.scores:
        return {"name": entry.name}
    score = entry.scores[table.metrics[0]]
    costs = {"parameters": entry.first.encoder.parameters, "run": entry.hours, "pretraining": entry.pretraining_hours}
    return {"name": entry.name, "mean": score.mean, "std": score.std, "costs": costs}


def _section(sheet: Sheet, numbers: dict[int, int], heading: str) -> str:
    header = "".join(f'<th scope="col"><button type="button">{escape(text)}</button></th>' for text in sheet.header)
    lines = "\n".join(
        f'<tr><th scope="row">{escape(name.text)}</th>{"".join(_cell(cell, numbers) for cell in cells)}</tr>'
        for name, *cells in sheet.lines
    )
    notes = "".join(f'<p class="note">For {escape(note)}</p>' for note in sheet.notes)
    return (
        f'<section class="sheet"><{heading}>{escape(sheet.title)}</{heading}>'
        f'<p class="note">{escape(sheet.caption)}</p>'
        f'<div class="scroll"><table><thead><tr>{header}</tr></thead><tbody>\n{lines}</tbody></table></div>{notes}'
        "</section>"
    )


def _cell(cell: Cell, numbers: dict[int, int]) -> str:
    content = f"<strong>{escape(cell.text)}</strong>" if cell.bold else escape(cell.text)
    if cell.entry:
        content = f'<button type="button" data-cell="{numbers[id(cell.entry)]}">{content}</button>'
    if cell.value is not None:
        return f'<td data-value="{cell.value:.8g}">{content}</td>'
    return f'<td class="{"failed" if cell.text == "failed" else "absent"}">{content}</td>'
