"""Where a benchmark keeps its runs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ge2ae.data.options import dataset_name
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.records.job import RUNS
from ge2ae.records.result import RECORD_NAME, Record, read_record
from ge2ae.runs.fits import StoredFit, stored_fit
from ge2ae.runs.folder import RunFolder
from ge2ae.runs.plan import Plan
from ge2ae.utils.errors import UserError


def label(plan: Plan) -> str:
    """Return the readable part of a folder's name. It has only what is harmless in any path, shell and job script."""
    words = [plan.task.kind, dataset_name(plan.dataset.root), plan.config.encoder_name]
    if plan.is_trial:
        words.insert(0, "trial")
    return _harmless(words)


def _harmless(words: list[str]) -> str:
    text = "_".join(word[:40] for word in words)
    return re.sub(r"[^A-Za-z0-9.-]+", "_", text).rstrip("_")


class RunIndex:
    """Finds a run's folder by its key. Renaming an encoder or a dataset reuses a run, and editing the data does not."""

    def __init__(self, out: Path) -> None:
        self.runs = out / RUNS
        self.by_key: dict[str, list[Path]] = defaultdict(list)
        self.records_by_task: dict[str, dict[Path, Record]] = {}
        for path in sorted(self.runs.glob("*_*")):
            self.by_key[path.name.rpartition("_")[2]].append(path)

    def folder(self, plan: Plan) -> Path:
        """Return the folder of this run on this very data, or reserve a new one."""
        found = self.by_key[plan.run_key]
        digest = plan.dataset.digest
        by_digest = {RunFolder(path).digest: path for path in reversed(found)}
        fitting = by_digest.get(digest) or by_digest.get(None)
        if fitting:
            return fitting
        prefix = f"{label(plan)}_{digest[:8]}" if found else label(plan)
        found.append(self.runs / f"{prefix}_{plan.run_key}")
        return found[-1]

    def record(self, plan: Plan) -> Record | None:
        """Return the run's record, if it has finished and has the scores that its task needs."""
        record = RunFolder(self.folder(plan)).record()
        is_whole = record and record.run_key == plan.run_key and (record.metrics or not plan.task.metrics)
        return record if is_whole else None

    def is_whole(self, run_key: str, plan: Plan) -> bool:
        """Tell whether the run of this key has left its record on a plan's data, and its encoder if it makes one."""
        for path in self.by_key[run_key]:
            has_encoder = plan.mode != "pretrain" or (path / ENCODER_NAME).is_file()
            if RunFolder(path).digest == plan.dataset.digest and (path / RECORD_NAME).is_file() and has_encoder:
                return True
        return False

    def fits(self, plan: Plan) -> Iterator[StoredFit]:
        """Yield the finished runs that have made this run's fit, on any split. With a sweep, each has its own rate."""
        if plan.fit is None:
            return
        for path, record in self._records_of(plan.task.kind).items():
            is_near = record.fit and record.fit.key == plan.fit.key and record.transfer_seed == plan.transfer_seed
            if is_near and (fit := stored_fit(tuned_as(plan, record), path, record)):
                yield fit

    def _records_of(self, kind: str) -> dict[Path, Record]:
        if kind not in self.records_by_task:
            found = self.records_by_task[kind] = {}
            for path in sorted(self.runs.glob(f"{_harmless([kind])}_*/{RECORD_NAME}")):
                with suppress(UserError):  # A damaged record is refused where its own run is asked for.
                    found[path.parent] = read_record(path)
        return self.records_by_task[kind]


def tuned_as(plan: Plan, record: Record) -> Plan:
    """Return a swept run at the learning rate that the trials of a finished one chose. Any other stays as it is."""
    tuning = record.tuning
    if not (tuning and plan.config.get("swept_rates")):
        return plan
    return plan.with_tuning({"rate": tuning.chosen, "scores": tuning.scores, "rates": tuning.candidates})
