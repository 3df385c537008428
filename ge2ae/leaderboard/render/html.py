"""HTML from the Jinja templates in `page_assets/`: a page that needs no network, and a notebook's display.

The page has plain tables, and as JSON the details that its script shows when a cell is opened.
"""

import base64
import hashlib
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.families import listed_options
from ge2ae.leaderboard.latency import unbeaten
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.render.cautions import Cautions, data_cautions
from ge2ae.leaderboard.render.commands import rerun_command
from ge2ae.leaderboard.render.gallery import gallery_data
from ge2ae.leaderboard.render.grid import LEGEND, MARKS, SIGNATURE, format_duration
from ge2ae.leaderboard.render.opening import contents, page_verdict, pair_verdicts
from ge2ae.leaderboard.render.reported import HEADING, reported_text_tables
from ge2ae.leaderboard.render.sheets import text_tables
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.leaderboard.stats.per_image import ClassReport
from ge2ae.leaderboard.table import Entry, Table, table_title
from ge2ae.records.job import ResultKey
from ge2ae.records.result import CONFIG_NAME, CURVES_NAME, PERCENT, Record, read_curves
from ge2ae.utils.errors import UserError

ASSETS = "page_assets"
#: In this order they make one script.
SCRIPTS = (
    "elements",
    "view",
    "filter",
    "verdict",
    "tables",
    "contents",
    "charts",
    "plots",
    "shots",
    "points",
    "enlarge",
    "pictures",
    "gallery",
    "cell",
    "download",
    "start",
)
#: With more pairs of encoders in all its tables, a page has the gains over the baseline and the best encoder only.
MAX_PAIRS = 8000
#: Past either limit the page names a run's folder and leaves its files there, so that it stays quick to make and open.
MAX_BYTES = 20_000_000
MAX_CELLS = 500
#: Past those limits, a cell still has this many of its worst classes.
MIN_CLASSES = 10
BYTES_PER_CLASS = 30


def render(board: Board) -> str:
    """Render the board as one self-contained page."""
    script = "\n".join(['"use strict";', *(_read_asset(f"{name}.js") for name in SCRIPTS)])
    entries = [entry for table in board.tables for entry in table.entries.values()]
    # The script finds the data of a table or an entry by its index.
    indices = {id(each): index for items in (board.tables, entries) for index, each in enumerate(items)}
    sheets = text_tables(board)
    return _template("page.html").render(
        title=SIGNATURE,
        verdict=page_verdict(board),
        pair_verdicts=pair_verdicts(board),
        contents=contents(sheets),
        legend=LEGEND,
        overviews=[each for each in sheets if not each.table and not each.is_apart],
        measured=[each for each in sheets if each.table or each.is_apart],
        reported_heading=HEADING,
        reported=reported_text_tables(),
        index_of=lambda each: indices[id(each)],
        data=_page_data(board),
        style=_read_asset("page.css") + _read_asset("gallery.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_for_notebook(board: Board) -> str:
    """Render the verdict and the tables as a fragment with no script or style."""
    return _template("notebook.html").render(verdict=verdict(board), tables=text_tables(board))


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # The default would sort the keys.
    return environment.get_template(name)


def _read_asset(name: str) -> str:
    return (files(__package__) / ASSETS / name).read_text("utf-8")


def _page_data(board: Board) -> dict[str, Any]:
    """Collect what the page's script needs: the gains of each table, and the scores and details of each cell."""
    cautions = Cautions(board)
    details = _CellDetails()
    lists = listed_options(board.tables)
    cells = []
    for number, table in enumerate(board.tables):
        table_cautions = data_cautions(table)
        for entry in table.entries.values():
            notes = " ".join([*table_cautions, *cautions.warnings(table, entry)])
            shown = {**_scores_and_costs(table, entry), **details.of(entry, lists.get(id(table), {}))}
            cells.append({"table": number, **shown, "cautions": notes})
    has_all_pairs = sum(len(table.entries) ** 2 for table in board.tables) <= MAX_PAIRS
    return {
        "baseline": board.baseline,
        "marks": MARKS,
        "tables": [_table_data(table, board.baseline, has_all_pairs) for table in board.tables],
        "cells": cells,
        "gallery": gallery_data(board),
    }


def _table_data(table: Table, baseline: str | None, has_all_pairs: bool) -> dict[str, object]:
    labels = {
        "title": table_title(table),
        "task": table.task,
        "dataset": table.dataset,
        "protocol": table.protocol.text,
        "split": table.split,
        "shots": table.protocol.shots,
    }
    if not table.metrics:
        return {**labels, "metric": "", "references": []}
    metric = table.metrics[0]
    scored = table.scored
    references = [entry for entry in scored if has_all_pairs or entry.name in (baseline, scored[0].name)]
    return {
        **labels,
        "metric": metric,
        "label": table.label(metric),
        "format": table.number_format(metric),
        "isPercent": table.info(metric).unit == PERCENT,
        "names": [entry.name for entry in scored],
        "latencyOn": sorted({entry.latency.machine for entry in scored if entry.latency}),
        "unbeaten": sorted(unbeaten(table, metric)),
        "references": [[entry.name, table.comparison(metric).gains_over(table.place(entry))] for entry in references],
    }


def _scores_and_costs(table: Table, entry: Entry) -> dict[str, Any]:
    if not entry.scores:
        return {"name": entry.name, "scores": []}
    scores = [
        {
            "metric": metric,
            "mean": score.mean,
            "std": score.std,
            "seeds": score.count,
            "interval": table.interval(entry, metric),
        }
        for metric, score in entry.scores.items()
    ]
    costs = {
        "parameters": entry.first.encoder.parameters,
        "run": entry.hours,
        "pretraining": entry.pretraining_hours,
        "speed": entry.images_per_second,
        "latency": entry.latency and entry.latency.ms,
    }
    return {"name": entry.name, "scores": scores, "costs": costs}


class _CellDetails:
    """Reads what each cell shows when it is opened, until the page has reached its limits."""

    def __init__(self) -> None:
        self.bytes_left = MAX_BYTES
        self.cells_left = MAX_CELLS

    def of(self, entry: Entry, lists: dict[str, str]) -> dict[str, Any]:
        """Return an entry's runs and classes, and while there is room, its commands, curves and config."""
        has_room = self.bytes_left > 0 and self.cells_left > 0
        details: dict[str, Any] = {
            "runs": [_run_summary(run) for run in entry.runs],
            "gaps": [f"{_describe_seeds(each.cell)}: {each.status}. {each.cause}" for each in entry.missing],
        }
        report = entry.per_image.classes
        if report:
            details["classes"] = _class_data(report, limit=None if has_room else MIN_CLASSES)
            self.bytes_left -= BYTES_PER_CLASS * len(report.names)
        if not entry.runs or self.cells_left <= 0:
            return details

        self.cells_left -= 1
        configs = [_read_config(run) for run in entry.runs]
        for summary, run, config in zip(details["runs"], entry.runs, configs, strict=True):
            summary.update(asdict(rerun_command(run, config, lists)))
        if has_room:
            details["curves"] = [_read_curves(run) for run in entry.runs]
            details["config"] = configs[0]
            self.bytes_left -= len(configs[0])
        return details


def _describe_seeds(run: Record | ResultKey) -> str:
    seeds = {"pre-training": run.pretrain_seed, "transfer": run.transfer_seed}
    return ", ".join(f"{kind} seed {seed}" for kind, seed in seeds.items() if seed is not None) or "no seed"


def _run_summary(run: Run) -> dict[str, Any]:
    record = run.record
    hardware = record.hardware
    duration = format_duration(record.wall_seconds / 3600)
    facts = [
        ", ".join(f"{name} {score:.4g}" for name, score in record.metrics.items()),
        f"{duration} on {hardware.devices} × {hardware.device}, {hardware.precision}",
    ]
    if record.tuning:
        tuning = record.tuning
        scores = ["diverged" if score is None else f"{score:.3g}" for score in tuning.scores]
        trials = ", ".join(f"{value:g}: {score}" for value, score in zip(tuning.candidates, scores, strict=True))
        facts.append(f"{tuning.setting} {tuning.chosen:g} (on held-out data, {trials})")
    if choice := record.layer_choice:
        scored = [f"{layer}: {score:.3g}" for layer, score in enumerate(choice.scores, 1) if score is not None]
        facts.append(f"layer {choice.chosen}" + (f" (on held-out data, {', '.join(scored)})" if scored else ""))
    folder = "shipped with ge2ae" if run.is_shipped else str(run.folder)
    return {"seeds": _describe_seeds(record), "facts": facts, "folder": folder}


def _class_data(report: ClassReport, limit: int | None) -> dict[str, Any]:
    scores = zip(report.names[:limit], report.scores[:limit].round(2).tolist(), strict=True)
    return {
        "measures": report.measures,
        "scores": [[name, *values] for name, values in scores],
        "count": len(report.names),
        "confusions": report.confusions,
        "unit": report.unit,
    }


def _read_curves(run: Run) -> dict[str, list[tuple[float, float]]]:
    with suppress(UserError):
        if run.has(CURVES_NAME):
            return read_curves(run.folder)
    return {}


def _read_config(run: Run) -> str:
    with suppress(OSError):
        if run.has(CONFIG_NAME):
            return (run.folder / CONFIG_NAME).read_text(encoding="utf-8", errors="replace")
    return ""
