"""Copies the records of finished runs into `results/`, and reads them back as a leaderboard's rows."""

import json
import shutil
import sys
import tomllib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ge2ae.leaderboard import shipped
from ge2ae.leaderboard.board import build_board, read_board
from ge2ae.leaderboard.load import Run, collect_runs
from ge2ae.leaderboard.packing import shareable
from ge2ae.leaderboard.render.data import score_rows
from ge2ae.records.outcomes import write_outcomes
from ge2ae.records.result import OUTCOMES_NAME, write_record

RESULTS = Path(__file__).resolve().parent
PICTURE_RECORDS = RESULTS / "picture"
#: The leaderboard's rows, made beside the runs. Their intervals need the data's labels, which we do not publish.
ROWS = "rows.json"

Row = dict[str, Any]


def copy_suite(name: str, out: Path) -> None:
    """Copy the records of a shipped suite whose runs have all finished in `out`."""
    from ge2ae.benchmark.planner import plan_jobs
    from ge2ae.benchmark.suite import add_encoders, read_suite

    suite = read_suite(name)
    add_encoders(suite, [], {}, out)  # It gives each listed layer its own encoder.
    planned = plan_jobs(suite, out, {}, devices=1)
    unfinished = [each.job.title for each in planned if each.run is None]
    if unfinished:
        sys.exit(f"{len(unfinished)} runs have not finished, such as {unfinished[0]}.")
    runs = collect_runs(each.run[0] for each in planned if each.run).runs
    _copy(runs, out, RESULTS / name.removeprefix("study-"), suite.baseline)


def copy_demo(out: Path) -> None:
    """Copy the demo's records with a folder for each seed, whose rows are those that a demo with that seed prints."""
    runs = collect_runs([out]).runs
    for seed in {run.record.pretrain_seed for run in runs}:
        of_seed = [run for run in runs if run.record.pretrain_seed == seed]
        _copy(of_seed, out, RESULTS / "demo" / f"seed-{seed}", "untrained")


def copy_signs(out: Path) -> None:
    """Copy the GTSRB records with their outcomes, so that `ge2ae leaderboard results/signs` gives intervals too."""
    runs = collect_runs([out]).runs
    _copy(runs, out, RESULTS / "signs", None)
    (RESULTS / "signs" / ROWS).unlink()
    for run in runs:
        shutil.copy(run.folder / OUTCOMES_NAME, RESULTS / "signs" / run.folder.name)


def copy_picture(out: Path) -> None:
    """Copy the records behind the README's picture, with their outcomes."""
    runs = collect_runs([out]).runs
    if not runs:
        sys.exit(f"{out} has no finished run.")
    shutil.rmtree(PICTURE_RECORDS, ignore_errors=True)
    for run in runs:
        _copy_with_outcomes(run, PICTURE_RECORDS)


def ship(outs: Iterable[Path]) -> None:
    """Copy the finished runs of some benchmarks into the package. A row that still lacks a run is left out.

    The runs take the place of what is there for the same encoder, task, recipe and dataset.
    """

    def place(run: Run) -> tuple[str, ...]:
        record = run.record
        return record.encoder.name, record.task, record.protocol_name, record.dataset.name

    tables = [table for table in read_board(outs).tables if table.is_ranked]
    runs = [run for table in tables for entry in table.ranked_entries if not entry.missing for run in entry.runs]
    shipped.RECORDS.mkdir(exist_ok=True)
    for old in collect_runs([shipped.RECORDS]).runs:
        if place(old) in map(place, runs):
            shutil.rmtree(old.folder)
    for run in runs:
        _copy_with_outcomes(run, shipped.RECORDS)
    print(f"{len(runs)} runs are shipped from these folders.")


def _copy_with_outcomes(run: Run, parent: Path) -> None:
    """Copy a run's record, without its paths and notes, and the outcomes that its intervals need."""
    folder = parent / run.folder.name
    write_record(shareable(run.stored_record or run.record), folder)
    outcomes = run.outcomes()
    # Every class's score for every image would be nine tenths of the file, and serves only AUROC's interval.
    left_out = {"scores"} if "auroc" in run.record.metrics else set()
    values = {name: array for name, array in outcomes.values.items() if name not in left_out}
    write_outcomes(replace(outcomes, values=values), folder / OUTCOMES_NAME)


def _copy(runs: list[Run], out: Path, folder: Path, baseline: str | None) -> None:
    """Copy each `result.json` and write the rows. A run's other files hold machine paths and photographs."""
    if folder.exists():
        shutil.rmtree(folder)
    for run in runs:
        text = (run.folder / "result.json").read_text().replace(f"{out.absolute()}/", f"{out.name}/")
        (folder / run.folder.name).mkdir(parents=True)
        (folder / run.folder.name / "result.json").write_text(text)
    (folder / ROWS).write_text(json.dumps(rows_from(runs, baseline), indent=1) + "\n")


def published_scores() -> list[dict[str, Any]]:
    """Return the scores that others report, and that the shipped records repeat."""
    return tomllib.loads((RESULTS / "published.toml").read_text(encoding="utf-8"))["scores"]


def repeated_scores(reported: dict[str, Any]) -> list[float]:
    """Return what ge2ae measured for a published score, in the order of the draws."""
    wanted = (reported["encoder"], reported["task"], reported["dataset"])
    records = [run.record for run in collect_runs([shipped.RECORDS]).runs]
    found = [each for each in records if (each.encoder.name, each.task, each.dataset.name) == wanted]
    return [each.metrics[reported["metric"]] for each in sorted(found, key=lambda each: each.transfer_seed or 0)]


def runs_in(pattern: str) -> list[Run]:
    return collect_runs(sorted(RESULTS.glob(pattern))).runs


def rows_from(runs: list[Run], baseline: str | None = None) -> list[Row]:
    return [dict(row) for row in score_rows(build_board(runs, baseline=baseline))]


def rows_of(pattern: str, baseline: str | None = None) -> list[Row]:
    """Return a folder's stored rows, or else rows from its records, whose intervals cover the seeds alone."""
    stored = RESULTS / pattern / ROWS
    if stored.is_file():
        return json.loads(stored.read_text())
    return rows_from(runs_in(pattern), baseline)


def headlines(rows: Iterable[Row]) -> dict[tuple[str, str], Row]:
    """Return the row of each table's first metric, by encoder and table."""
    firsts: dict[tuple[str, str], Row] = {}
    for row in rows:
        firsts.setdefault((row["encoder"], row["table"]), row)
    return firsts
