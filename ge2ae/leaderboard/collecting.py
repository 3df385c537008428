"""Finds the finished runs in some folders, and the jobs that should have given one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ge2ae.records import job_files, result
from ge2ae.records.job_files import Cell, JobFolder
from ge2ae.records.result import Record
from ge2ae.utils.console import log
from ge2ae.utils.errors import UserError


@dataclass(frozen=True)
class Run:
    record: Record
    folder: Path
    #: For a record without a digest of its data: the one that a later benchmark found, and noted beside it.
    noted_digest: str | None = None

    @property
    def digest(self) -> str | None:
        return self.record.dataset.digest or self.noted_digest


@dataclass(frozen=True)
class Gap:
    cell: Cell
    #: `failed` or `missing`.
    status: str
    cause: str


def collect(folders: Iterable[Path]) -> tuple[list[Run], list[Gap]]:
    """At any depth. A damaged file is named and left out."""
    runs, jobs = [], []
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"The folder {folder} does not exist. Give one that holds finished runs.")
        seen: set[str] = set()
        for parent, children, files in os.walk(folder, followlinks=True):
            children[:] = sorted(name for name in children if _is_new(os.path.join(parent, name), seen))  # noqa: PTH118
            try:
                if result.FILE_NAME in files:
                    record = result.read_record((path := Path(parent)) / result.FILE_NAME)
                    is_noted = result.DIGEST_NAME in files and not record.dataset.digest
                    runs.append(Run(record, path, result.read_digest(path) if is_noted else None))
                elif job_files.JOB_NAME in files and (path := Path(parent)).parent.name == job_files.JOBS:
                    job_folder = JobFolder(path.parent.parent, path.name)
                    jobs.append((job_folder.job(), job_folder))
            except UserError as error:
                log(f"Left out: {error}")
    return runs, _gaps(jobs)


def _is_new(folder: str, seen: set[str]) -> bool:
    """Each link is followed once, so that a loop of them ends."""
    if not os.path.islink(folder):  # noqa: PTH114 (for speed)
        return True
    known = (target := os.path.realpath(folder)) in seen
    seen.add(target)
    return not known


def _gaps(jobs: list[tuple[job_files.Job, JobFolder]]) -> list[Gap]:
    """Once a user has mended the data, recipe or encoder and asked again, the old job is of no interest."""
    latest: dict[object, tuple[Cell, JobFolder]] = {}
    for job, folder in sorted(jobs, key=lambda pair: pair[0].planned_at):
        if cell := job.cell:
            recipe = cell.protocol_name.partition(" (changed")[0]
            key = (cell.task, cell.dataset, recipe, cell.encoder, cell.pretrain_seed, cell.transfer_seed)
            latest[key] = cell, folder
    gaps = []
    for cell, folder in latest.values():
        state = folder.state()
        if state is None or state.status == "stopped":
            gaps.append(Gap(cell, "missing", "It has not finished."))
        elif state.status == "failed":
            gaps.append(Gap(cell, "failed", state.cause))
    return gaps
