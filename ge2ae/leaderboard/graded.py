"""How wrong each run of a table is on each image, and on which images two runs disagree."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.table import Table
from ge2ae.records.mistakes import Mistake, has_mistakes, read_mistakes
from ge2ae.records.outcomes import Outcomes
from ge2ae.records.result import OUTCOMES_NAME
from ge2ae.tasks import Task
from ge2ae.tasks.grading.grades import Grades
from ge2ae.utils.errors import UserError
from ge2ae.utils.logging import warn


class Disagreement(NamedTuple):
    """The numbers of images on which one run does better than another, worse, and just as well."""

    better: int
    worse: int
    equally_wrong: int
    both_right: int


def compare_runs(own: Grades, other: Grades) -> Disagreement:
    """Count the images that both runs score, by which has the smaller error."""
    is_equal = own.errors == other.errors
    return Disagreement(
        better=int((own.errors < other.errors).sum()),
        worse=int((own.errors > other.errors).sum()),
        equally_wrong=int((is_equal & (own.errors > 0)).sum()),
        both_right=int((is_equal & (own.errors == 0)).sum()),
    )


class GradedRun:
    """A run's grades, and the mistakes of which its folder has pictures.

    Attributes:
        kept: Those mistakes by their index, the most needed first.
        ranks: (images,) Each mistake's place among all of them, from 0 for the worst.
    """

    def __init__(self, folder: Path, grades: Grades, kept: dict[int, Mistake]) -> None:
        self.folder = folder
        self.grades = grades
        self.kept = kept
        worst = grades.worst_first()
        self.mistake_count = len(worst)
        self.ranks = np.full(len(grades.errors), len(worst), np.int32)
        self.ranks[worst] = np.arange(len(worst))
        self._confused: dict[tuple[int, int], dict[int, int]] = {}

    def confused(self, pair: tuple[int, int]) -> dict[int, int]:
        """Return how often it takes one class for another in each image where it does."""
        if pair not in self._confused:
            self._confused[pair] = self.grades.confusions.of_pair(*pair) if self.grades.confusions else {}
        return self._confused[pair]

    def is_aligned_with(self, other: "GradedRun") -> bool:
        """Tell whether an index means the same image in both, as far as their labels and their paths show."""
        own_truths, truths = (np.asarray(run.grades.truths) for run in (self, other))
        if len(self.ranks) != len(other.ranks) or not np.array_equal(own_truths, truths):
            return False
        return all(self.kept[index].path == other.kept[index].path for index in self.kept.keys() & other.kept.keys())


class GradedTable:
    """Grades a table's runs when they are asked for, if any of them has pictures of its mistakes."""

    def __init__(self, table: Table, task: Task | None) -> None:
        self.table = table
        self.task = task
        self._entries = table.scored
        self._runs: dict[tuple[int, int], GradedRun | None] = {}

    @cached_property
    def reference(self) -> GradedRun | None:
        """The first run with pictures, whose order of the images the others must have."""
        for place, entry in enumerate(self._entries):
            for number, run in enumerate(entry.runs):
                if run.is_own and has_mistakes(run.folder) and (graded := self._read(place, number)) and graded.kept:
                    return graded
        return None

    @cached_property
    def first_runs(self) -> dict[int, GradedRun]:
        """Each encoder's first run, by its place in `table.scored`."""
        return {place: run for place in range(len(self._entries)) if (run := self.run(place, 0))}

    def run(self, place: int, number: int) -> GradedRun | None:
        """Return one of an encoder's runs, unless its outcomes are of no use or are of other images."""
        run = self.reference and self._read(place, number)
        return run if run and self.reference and run.is_aligned_with(self.reference) else None

    def _read(self, place: int, number: int) -> GradedRun | None:
        if (place, number) not in self._runs:
            self._runs[place, number] = None
            entry = self._entries[place]
            run = entry.runs[number]
            if self.task and run.has(OUTCOMES_NAME) and not entry.per_image.warning:
                try:
                    self._runs[place, number] = _graded_run(run, self.task.load_grading())
                except Exception as error:  # It may be a plug-in's code, and raise anything.
                    warn(f"Warning: the mistakes of {run.folder} are not shown, since grading them raised {error!r}.")
        return self._runs[place, number]


def _graded_run(run: Run, grade: Callable[[Outcomes], Grades] | None) -> GradedRun | None:
    if grade is None:
        return None
    outcomes = run.outcomes()
    kept = {}
    if run.is_own and has_mistakes(run.folder):
        with suppress(UserError):
            stored = read_mistakes(run.folder)
            if stored.scored_images == outcomes.image_count:
                kept = {each.index: each for each in stored.images if each.index < outcomes.image_count}
    return GradedRun(run.folder, grade(outcomes), kept)
