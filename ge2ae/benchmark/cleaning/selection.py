"""The files that are to go, by their kind, and what else their going takes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ge2ae.benchmark.cleaning import files
from ge2ae.benchmark.cleaning.contents import Contents, StoredJob
from ge2ae.data.sources.progress import format_size
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.table import Entry
from ge2ae.records import result
from ge2ae.records.job import ResultKey
from ge2ae.records.result import Record
from ge2ae.runs.folder import OUR_NAMES, SETTINGS_NAME


@dataclass
class Selection:
    """What one command removes.

    Attributes:
        contents: The board.
        kinds: The kind of each file that goes, in the words that the user is shown.
        runs: The folders of the runs that leave the board.
        jobs: The folders of the jobs that do.
        models: The folders of the runs that stay, and lose their model file.
        records: The records that are written anew, by their folders.
        notes: What the user is told beside the sizes.
    """

    contents: Contents
    kinds: dict[Path, str] = field(default_factory=dict)
    runs: list[Path] = field(default_factory=list)
    jobs: list[Path] = field(default_factory=list)
    models: list[Path] = field(default_factory=list)
    records: dict[Path, Record] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, kind: str, paths: Iterable[Path]) -> None:
        """Add some files. One that has been added keeps its kind."""
        for path in paths:
            self.kinds.setdefault(path, kind)

    def add_runs(self, kind: str, records: Mapping[Path, Record | None]) -> None:
        """Add whole runs, by their folders. Weights that another run starts from stay."""
        for folder, record in records.items():
            going = files.files_of_run(folder, record)
            if self.contents.is_starting_point(folder):
                going = [path for path in going if not _holds_weights(path)]
                self.notes.append(f"The weights in {folder} stay, since another run starts from them.")
            if _keeps_one_of_our_names(folder, going):  # Without these, the same run could never use the folder again.
                going = [path for path in going if path not in (folder / SETTINGS_NAME, folder / result.DIGEST_NAME)]
            self.add(kind, going)
            self.runs.append(folder)

    def add_jobs(self, kind: str, gaps: list[ResultKey], further: Iterable[StoredJob] = ()) -> None:
        """Add the jobs of the runs that go, those of some `gaps` in the tables, and the `further` ones."""
        contents = self.contents
        going = set(self.runs)
        gone = {run.record.run_key for run in contents.runs if run.folder in going}
        gone |= {record.run_key for record in contents.half_removed.values()}
        staying = [run for run in contents.runs if run.is_own and run.folder not in going]
        staying = [run for run in staying if run.record.mode != "test"]  # A test may have the key of its run.
        results = {(run.record.run_key, digest) for run in staying for digest in (run.digest, None)}

        def has_result(each: StoredJob) -> bool:
            return (each.run_key, each.job.cell.dataset_digest if each.job.cell else None) in results

        chosen = [*(each for each in contents.jobs if each.run_key in gone or each.job.cell in gaps), *further]
        names = {each.folder.name for each in chosen if not has_result(each)}
        for each in contents.jobs:
            if each.folder.name in names or (each.job.widens and names.issuperset(each.job.trials)):
                self.add(kind, files.matching(each.folder.path, files.JOB))
                self.jobs.append(each.folder.path)

    def keep_throughputs(self, after: Board) -> None:
        """Write into a probe's record the throughput that it has borrowed from a run which goes."""
        rates = {run.folder: entry.images_per_second for run, entry in _runs_with_entries(after)}
        for run, entry in _runs_with_entries(self.contents.tables):
            has_changed = rates.get(run.folder, entry.images_per_second) != entry.images_per_second
            if has_changed and not run.record.images_per_second and self.contents.holds(run):
                record = run.stored_record or run.record
                self.records[run.folder] = replace(record, images_per_second=entry.images_per_second)

    @property
    def size(self) -> int:
        return size_of(self.kinds)

    def lines(self) -> list[str]:
        """Describe it, with a line for each kind and one for the total."""
        sizes: Counter[str] = Counter()
        for path, kind in self.kinds.items():
            sizes[kind] += size_of([path])
        rows = [*sizes.most_common(), ("in total", sizes.total())]
        return [f"{format_size(size):>11}  {kind}" for kind, size in rows]


def size_of(paths: Iterable[Path]) -> int:
    """Add up the bytes of some files."""
    return sum(path.lstat().st_size for path in paths)


def counted(count: int, noun: str) -> str:
    """Write `1 run` or `2 runs`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _runs_with_entries(board: Board) -> list[tuple[Run, Entry]]:
    return [(run, entry) for table in board.tables for entry in table.scored for run in entry.runs]


def _holds_weights(path: Path) -> bool:
    return path.suffix == ".pth" or path.name in (ENCODER_NAME, result.MODEL_NAME)


def _keeps_one_of_our_names(folder: Path, going: list[Path]) -> bool:
    found = [path for name in OUR_NAMES for path in folder.glob(name)]
    inner = [each for path in found if path.is_dir() and not path.is_symlink() for each in path.rglob("*")]
    return any(path not in going for path in (*found, *inner) if path.is_symlink() or not path.is_dir())
