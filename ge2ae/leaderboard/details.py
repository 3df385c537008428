"""What the page shows of a cell when it is opened: its runs, curves, predictions, config and repeating command."""

import base64
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ge2ae.leaderboard.board import Entry
from ge2ae.leaderboard.collecting import Run
from ge2ae.leaderboard.sheets import duration
from ge2ae.records.job_files import Cell
from ge2ae.records.result import CONFIG_NAME, CURVES_NAME, FORMAT_VERSION, SAMPLES_NAME, Record
from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import read_json

#: Past either limit the page names a run's folder and leaves its files there, so that it stays quick to make and open.
MOST_BYTES, MOST_CELLS = 20_000_000, 500


@dataclass(frozen=True)
class Curves:
    curves: dict[str, list[tuple[float, float]]]


class Details:
    def __init__(self, pictures: bool) -> None:
        self.pictures, self.bytes_left, self.cells_left = pictures, MOST_BYTES, MOST_CELLS

    def of(self, entry: Entry) -> dict[str, Any]:
        details: dict[str, Any] = {
            "runs": list(map(_summary, entry.runs)),
            "gaps": [f"{_seeds(gap.cell)}: {gap.status}. {gap.cause}" for gap in entry.gaps],
        }
        if entry.runs and min(self.bytes_left, self.cells_left) > 0:
            first = entry.runs[0]
            details |= {"curves": list(map(_curves, entry.runs)), "config": _config(first)}
            details["pictures"] = _pictures(first) if self.pictures else []
            self.bytes_left -= len(details["config"]) + sum(map(len, details["pictures"]))
            self.cells_left -= 1
        return details


def _seeds(run: Record | Cell) -> str:
    seeds = {"pre-training": run.pretrain_seed, "transfer": run.transfer_seed}
    return ", ".join(f"{kind} seed {seed}" for kind, seed in seeds.items() if seed is not None) or "no seed"


def _summary(run: Run) -> dict[str, Any]:
    record, hardware = run.record, run.record.hardware
    config = shlex.quote(f"{'./' if str(run.folder).startswith('-') else ''}{run.folder}/{CONFIG_NAME}")
    launch = f"tools/dist_train.sh {config} {hardware.devices}" if hardware.devices > 1 else f"ge2ae train {config}"
    facts = [", ".join(f"{name} {score:.4g}" for name, score in record.metrics.items())]
    facts.append(
        f"{duration(record.wall_seconds / 3600)} on {hardware.devices} × {hardware.device}, {hardware.precision}"
    )
    if tuning := record.tuning:
        tried = zip(tuning.candidates, tuning.scores, strict=True)
        scores = ", ".join(f"{value:g}: {'diverged' if score is None else f'{score:.3g}'}" for value, score in tried)
        facts.append(f"{tuning.setting} {tuning.chosen:g} (on held-out data, {scores})")
    return {"seeds": _seeds(record), "facts": facts, "command": f"{launch} --work-dir work_dirs/repeat"}


def _curves(run: Run) -> dict[str, list[tuple[float, float]]]:
    with suppress(UserError):
        return read_json(run.folder / CURVES_NAME, Curves, FORMAT_VERSION).curves
    return {}


def _config(run: Run) -> str:
    with suppress(OSError):
        return (run.folder / CONFIG_NAME).read_text(encoding="utf-8", errors="replace")
    return ""


def _pictures(run: Run) -> list[str]:
    paths = sorted((run.folder / SAMPLES_NAME).glob("[0-9].jpg"))
    return [f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}" for path in paths]
