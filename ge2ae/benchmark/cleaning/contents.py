"""What a board holds: its tables, its runs and its jobs."""

import ast
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ge2ae.benchmark.cleaning.files import TOMBSTONE, is_plain_file, lies_within, subfolders
from ge2ae.leaderboard.board import Board, build_board
from ge2ae.leaderboard.load import Run, collect_runs
from ge2ae.records.job import JOB_NAME, JOBS, RUNS, Job, JobFolder, State
from ge2ae.records.result import CONFIG_NAME, RECORD_NAME, Record, parse_config_inputs, read_record
from ge2ae.runs.folder import SETTINGS_NAME
from ge2ae.tasks import all_tasks
from ge2ae.utils.errors import UserError


@dataclass(frozen=True)
class StoredJob:
    """A job's folder, with what its files say."""

    folder: JobFolder
    job: Job
    state: State | None

    @cached_property
    def recipe(self) -> dict[str, object]:
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(self.job.recipe)
        return {}

    @property
    def run_key(self) -> str | None:
        """The key of the run that it has finished."""
        return self.state.run_key if self.state and self.state.status == "finished" else None


class Contents:
    """Reads a board once.

    Attributes:
        path: Its folder.
        runs: Its finished runs, with those of its packs.
        missing: The runs that were asked for and have no result.
        tables: Its leaderboard.
        jobs: Its jobs, but for those that cannot be read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs, self.missing, _ = collect_runs([path])
        self.tables = build_board(self.runs, self.missing)
        self.jobs: list[StoredJob] = []
        for each in subfolders(path / JOBS):
            folder = JobFolder(path, each.name)
            with suppress(UserError):
                if is_plain_file(each / JOB_NAME):
                    self.jobs.append(StoredJob(folder, folder.job(), folder.state()))
        self._pretraining_tasks = {kind for kind, task in all_tasks().items() if task.makes_encoder}

    def is_pretraining(self, task: object) -> bool:
        """Tell whether a task is of a kind that makes an encoder."""
        return task in self._pretraining_tasks

    def holds(self, run: Run) -> bool:
        """Tell whether a run has a folder of its own in the board, and no pack or link leads to it."""
        return run.is_own and run.folder != self.path and lies_within(run.folder / RECORD_NAME, self.path)

    @cached_property
    def own_runs(self) -> list[Run]:
        """The finished runs that its benchmarks have made, but for pre-training."""
        made = (run for run in self.runs if run.folder.parent == self.path / RUNS and self.holds(run))
        return [run for run in made if run.record.mode != "test" and not self.is_pretraining(run.record.task)]

    @cached_property
    def without_record(self) -> list[Path]:
        """The folders of its benchmarks' runs that have not finished, or that are half removed."""
        folders = (folder for folder in subfolders(self.path / RUNS) if not (folder / RECORD_NAME).exists())
        return [folder for folder in folders if (folder / SETTINGS_NAME).is_file() or (folder / TOMBSTONE).is_file()]

    @cached_property
    def half_removed(self) -> dict[Path, Record]:
        """The runs whose removal was interrupted."""
        found = {}
        for folder in self.without_record:
            with suppress(UserError):
                found[folder] = read_record(folder / TOMBSTONE)
        return found

    @cached_property
    def _starting_points(self) -> set[str]:
        texts = [*(each.job.recipe for each in self.jobs), *(run.record.encoder.source for run in self.runs)]
        return {name for text in texts for name in re.findall(r"([^/'\"]+)/[^/'\"]+\.(?:safetensors|pth)", text)}

    def is_starting_point(self, folder: Path) -> bool:
        """Tell whether another run of the board takes its encoder or its first weights from this folder."""
        return folder.name in self._starting_points

    def tables_without(self, folders: Container[Path]) -> Board:
        """Build the leaderboard of the finished runs that would be left."""
        return build_board(run for run in self.runs if run.folder not in folders)


def config_text(folder: Path) -> str:
    """Return a run's `config.py`, or nothing if it has none."""
    with suppress(OSError):
        return (folder / CONFIG_NAME).read_text(errors="replace")
    return ""


def config_values(folder: Path, *keys: str) -> list[str | None]:
    """Return some top-level strings of a run's `config.py`, without running it."""
    return list(map(parse_config_inputs(config_text(folder), keys).get, keys))
