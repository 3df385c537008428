"""Finds the finished and the missing runs in some folders and packs, and which of them a later change has superseded.

A name belongs to the encoder that it was last given to, within one benchmark's folder or for one source. A data folder
belongs to what it last held. Records that are too old to carry a time never supersede one another.
"""

import os
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from ge2ae.records import pack, result
from ge2ae.records.job import JOB_NAME, JOBS, JobFolder, ResultKey, State, SuitePlace
from ge2ae.records.outcomes import Outcomes, read_joined_outcomes
from ge2ae.records.result import Record, parse_protocol_name
from ge2ae.utils.errors import ConfigError, UserError
from ge2ae.utils.logging import warn


class RunRequest(NamedTuple):
    """Which benchmark asked for a run, and when."""

    out: Path
    #: 0 for a job from an older release, whose time does not tell which jobs were asked for together.
    time: float
    data_origin: str | None = None


class Packed(NamedTuple):
    """The pack that a run came in, and the name of its row there."""

    pack: pack.Pack
    row: str


@dataclass(frozen=True)
class Run:
    """A finished run: its record, and the folder that holds it."""

    record: Record
    folder: Path
    #: The digest of the data that a later benchmark noted beside a record which has none.
    noted_digest: str | None = None
    #: The request of the latest job that it is the result of.
    request: RunRequest | None = None
    #: The names of the files in its folder, if it has been listed.
    files: Container[str] | None = None
    #: If it is set, `folder` lies within that pack.
    packed: Packed | None = None
    #: Whether it came with ge2ae.
    is_shipped: bool = False
    #: Its place in the versioned suite that asked for it.
    suite: SuitePlace | None = None
    #: The record as its file has it, if the board has changed `record`.
    stored_record: Record | None = None

    @property
    def is_own(self) -> bool:
        """Whether it lies in one of the user's folders."""
        return not (self.packed or self.is_shipped)

    def outcomes(self) -> Outcomes:
        """Read and validate the outcomes of its images."""
        if self.packed:
            return self.packed.pack.outcomes(self.folder.name)
        return read_joined_outcomes(self.folder / result.OUTCOMES_NAME)

    def outcomes_file(self) -> bytes:
        """Return its `outcomes.npz` as it is stored."""
        if self.packed:
            return self.packed.pack.outcomes_file(self.folder.name)
        return (self.folder / result.OUTCOMES_NAME).read_bytes()

    def has(self, name: str) -> bool:
        """Tell whether its folder holds a file of that name."""
        return (self.folder / name).is_file() if self.files is None else name in self.files

    @property
    def digest(self) -> str | None:
        """The hash of its data's contents, if that is known."""
        return self.record.dataset.digest or self.noted_digest

    @property
    def time(self) -> float:
        """When it was last asked for. A benchmark may ask for a finished run, as when a change is undone."""
        return self.request.time if self.request else self.record.finished_at or 0


@dataclass(frozen=True)
class MissingRun:
    """A run that a benchmark asked for, and that has no result."""

    cell: ResultKey
    status: Literal["failed", "missing"]
    cause: str
    request: RunRequest | None = None
    packed: Packed | None = None


class _Job(NamedTuple):
    cell: ResultKey
    planned_at: float
    out: Path
    state: State | None

    @property
    def request(self) -> RunRequest:
        time = self.planned_at if self.cell.dataset_origin else 0
        return RunRequest(self.out, time, self.cell.dataset_origin)


class Collected(NamedTuple):
    """What `collect_runs` finds. `unread` counts the records that are damaged, or too new to be read."""

    runs: list[Run]
    missing: list[MissingRun]
    unread: int


def collect_runs(folders: Iterable[Path]) -> Collected:
    """Find the finished and the missing runs in some packs, and in some folders at any depth.

    A damaged file within a folder or a pack is named and left out.
    """
    runs = []
    jobs = []
    packs = []
    unread = 0
    for folder in folders:
        if folder.is_file():
            packs.append(pack.Pack(folder))
            continue
        if not folder.is_dir():
            raise ConfigError(f"The folder {folder} does not exist. Give one that holds finished runs.")
        for path, files in _walk(folder, set()):
            try:
                if result.RECORD_NAME in files:
                    runs.append(_read_run(path, files))
                elif JOB_NAME in files and path.parent.name == JOBS:
                    job_folder = JobFolder(path.parent.parent, path.name)
                    job = job_folder.job()
                    if job.cell:
                        jobs.append(_Job(job.cell, job.planned_at, job_folder.out, job_folder.state()))
            except UserError as error:
                warn(f"Left out: {error}")
                unread += result.RECORD_NAME in files
            for found in _packs_among(path, files):
                try:
                    packs.append(pack.Pack(found))
                except UserError as error:
                    warn(f"Left out: {error}")
                    unread += 1
    jobs.sort(key=lambda job: job.planned_at)
    runs = _with_requests(runs, jobs) if jobs else runs
    missing = _missing_runs(jobs)
    for packed in map(_read_pack, {each.path.resolve(): each for each in packs}.values()):
        runs += packed.runs
        missing += packed.missing
        unread += packed.unread
    return Collected(runs, missing, unread)


def _packs_among(folder: Path, files: list[str]) -> list[Path]:
    return [folder / name for name in files if name.lower().endswith(pack.SUFFIX) and pack.is_pack(folder / name)]


def _read_pack(opened: pack.Pack) -> Collected:
    runs = []
    for name, listed in opened.index.runs.items():
        try:
            record = opened.record(name)
        except UserError as error:
            warn(f"Left out: {error}")
            continue
        packed = Packed(opened, listed.row)
        files = opened.files(name)
        runs.append(Run(record, opened.path / name, listed.digest, files=files, packed=packed, suite=listed.suite))
    cause = f"It is from {opened.path.name}, which does not say why."
    missing = [MissingRun(gap.cell, gap.status, cause, packed=Packed(opened, gap.row)) for gap in opened.index.gaps]
    return Collected(runs, missing, len(opened.index.runs) - len(runs))


def _read_run(folder: Path, files: list[str]) -> Run:
    record = result.read_record(folder / result.RECORD_NAME)
    is_noted = result.DIGEST_NAME in files and not record.dataset.digest
    return Run(record, folder, noted_digest=result.read_digest(folder) if is_noted else None, files=files)


def _walk(folder: Path, followed: set[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with the names of its files. Each link is followed once, so that a loop of them ends."""
    files = []
    children = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir():
                    children.append((entry.name, entry.is_symlink()))
                else:
                    files.append(entry.name)
    yield folder, files
    for name, is_link in sorted(children):
        if is_link:
            target = (folder / name).resolve()
            if target in followed:
                continue
            followed.add(target)
        yield from _walk(folder / name, followed)


def _with_requests(runs: list[Run], jobs: list[_Job]) -> list[Run]:
    """Give each run the request of the last of `jobs` that ended in it."""
    by_result = {(job.out, job.state.run_key, job.cell.dataset_digest): job for job in jobs if job.state}

    def with_request(run: Run) -> Run:
        key = (run.folder.parent.parent, run.record.run_key)
        job = by_result.get((*key, run.digest)) or by_result.get((*key, None))  # An older job has no digest.
        return replace(run, request=job.request, suite=job.cell.suite) if job else run

    return [with_request(run) for run in runs]


def _missing_runs(jobs: list[_Job]) -> list[MissingRun]:
    """List the jobs that failed or have not finished, unless a later one of `jobs` asks for the same.

    Once a user has fixed the data, recipe or encoder and asked again, the old job is of no interest.
    """
    latest: dict[Hashable, list[_Job]] = {}
    for job in jobs:
        cell = job.cell
        recipe = parse_protocol_name(cell.protocol_name).recipe
        key = (cell.task, cell.dataset, recipe, cell.encoder, cell.pretrain_seed, cell.transfer_seed)
        latest[key] = [*(each for each in latest.get(key, []) if _stays_beside(each, job)), job]
    missing = []
    for job in chain.from_iterable(latest.values()):
        if job.state is None or job.state.status == "stopped":
            missing.append(MissingRun(job.cell, "missing", "It has not finished.", job.request))
        elif job.state.status == "failed":
            missing.append(MissingRun(job.cell, "failed", job.state.cause, job.request))
    return missing


def _stays_beside(earlier: _Job, later: _Job) -> bool:
    """Tell whether a job is of another split, or of the same command, which may ask for two datasets of one name."""
    is_other_split = earlier.cell.eval_split not in (None, later.cell.eval_split)
    return is_other_split or earlier.request.time == later.request.time != 0


class NameUse(NamedTuple):
    """One run's use of some names for a version of an encoder or a dataset. A name belongs to its latest version."""

    time: float
    #: Each is a name with its scope, such as an encoder's name in one benchmark's folder.
    names: Sequence[Hashable]
    version: Hashable
    #: Further names that it takes from earlier versions. Losing one of these does not supersede it.
    also_takes: Sequence[Hashable] = ()


@dataclass(frozen=True)
class Superseded:
    """The encoders and datasets whose names now mean something else."""

    #: The identities of encoders.
    encoders: set[str] = field(default_factory=set)
    #: Pairs of a group, and a name that another group has taken from it.
    names: set[tuple[str, str]] = field(default_factory=set)
    #: Pairs of a dataset's fingerprint and digest.
    data: set[Hashable] = field(default_factory=set)


def find_superseded(runs: Sequence[Run], missing: Sequence[MissingRun]) -> Superseded:
    """Find the encoders and datasets that a later run, finished or not, has taken the name of."""
    if not missing and not any(run.time for run in runs):
        return Superseded()
    # A run that `ge2ae train` repeats from a benchmark's config asks for nothing new.
    requested = {run.record.run_key for run in runs if run.request}
    runs = [run for run in runs if run.request or run.record.run_key not in requested]

    group_uses = []
    weight_uses = []
    data_uses = []
    for run in runs:
        record = run.record
        encoder = record.encoder
        time = run.time
        names: list[Hashable] = [(encoder.name, encoder.source)]
        origin = record.dataset.origin
        table = None
        if run.request:
            names.append((encoder.name, run.request.out))
            origin = run.request.data_origin or origin
            table = (run.request.out, record.task, record.dataset.name, record.protocol_fingerprint)
        group_uses.append(NameUse(time, names, (encoder.group, encoder.name)))
        # The weights may change within a group and seed, as when the same recipe is trained again.
        seed_names = [(name, encoder.group, record.pretrain_seed) for name in names]
        weight_uses.append(NameUse(time, seed_names, encoder.identity))
        data_uses += _data_uses(time, origin, table, (record.dataset.fingerprint, run.digest))
    for each in missing:
        if each.request:
            cell = each.cell
            time = each.request.time
            group_uses.append(NameUse(time, [(cell.encoder, each.request.out)], (cell.group, cell.encoder)))
            table = (each.request.out, cell.task, cell.dataset, cell.protocol_fingerprint)
            data_uses += _data_uses(time, cell.dataset_origin, table, (cell.dataset_fingerprint, cell.dataset_digest))

    has_name = is_latest(group_uses)
    is_current = [all(both) for both in zip(has_name[: len(runs)], is_latest(weight_uses), strict=True)]
    return Superseded(
        encoders=_superseded_versions(weight_uses, is_current),
        names=_superseded_versions(group_uses, has_name),
        data=_superseded_versions(data_uses, is_latest(data_uses)),
    )


def _data_uses(time: float, origin: str | None, table: Hashable | None, version: Hashable) -> list[NameUse]:
    """Return a run's use of its data's origin, if it makes one.

    An older run does not say where its data lay. It gives way where its benchmark runs its `table` on other data.
    """
    tables = [table] if table else []
    if origin:
        return [NameUse(time, [origin], version, also_takes=tables)]
    return [NameUse(time, tables, version)] if tables else []


def is_latest(uses: Sequence[NameUse]) -> list[bool]:
    """Tell for each use whether its version is among the latest of all of its names."""
    latest: dict[Hashable, float] = defaultdict(float)
    for use in uses:
        for name in (*use.names, *use.also_takes):
            latest[name] = max(latest[name], use.time)
    holders = {
        (name, use.version) for use in uses for name in (*use.names, *use.also_takes) if use.time == latest[name]
    }
    return [all((name, use.version) in holders for name in use.names) for use in uses]


def _superseded_versions(uses: Sequence[NameUse], is_current: Sequence[bool]) -> set:
    """Return the versions that have no current use."""
    current = {use.version for use, holds in zip(uses, is_current, strict=True) if holds}
    return {use.version for use in uses} - current
