"""Chooses the mistakes of which a run keeps pictures, and writes those."""

from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, zip_longest
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mmengine.dist import all_gather_object
from mmengine.structures import BaseDataElement
from PIL import Image

from ge2ae.data.drawing import MIN_SHOWN_SCORE
from ge2ae.data.image_source import relative_name
from ge2ae.data.marks import MARKED_SIDE, Marks
from ge2ae.data.reduction import working_copy
from ge2ae.data.types import Sample
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.records.mistakes import FOLDER, Mistake, Mistakes, picture_path, remove_mistakes, write_mistakes
from ge2ae.records.outcomes import Outcome, Outcomes
from ge2ae.runs.panels import panels_of
from ge2ae.runs.plan import Plan
from ge2ae.tasks import Task
from ge2ae.tasks.grading.grades import Grades, scattered
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.logging import warn_on_error

#: The most pictures, and their longer side in pixels. Those with marks are larger, and so are fewer.
MAX_PICTURES = 120
PLAIN_SIDE = 192
MAX_MARKED = 36
QUALITY = 80
#: These come before all else: the very worst, and an image of each confusion that a page lists.
FIRST_WORST = 4
FIRST_CONFUSIONS = 10
#: A page lists the commonest confusions over all seeds, which may be less common in each one.
CONFUSIONS = 20
#: Large images that are not cached take long to decode, so they get fewer pictures: the first, and as many as this.
MAX_PIXELS_DECODED = 600_000_000
MAX_THREADS = 4
#: During a validation, the marks of this many times as many images are held, since later images change the choice.
MARGIN = 3
PRUNED_EVERY = 128


class Scored(NamedTuple):
    """All ranks' outcomes in the split's order, and by index, the marks of the images that may be chosen."""

    outcomes: Sequence[Outcome]
    marks: Mapping[int, Marks]


class MarkKeeper:
    """Holds the marks of the images that may turn out to be worth a picture, and lets go of the others."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.behaviour = task.load_behaviour()
        self.is_active = True
        self.outcomes: dict[int, Outcome] = {}
        self.marks: dict[int, Marks] = {}

    def add(self, index: int, sample: BaseDataElement, outcome: Outcome) -> None:
        """Take one scored image."""
        if not self.is_active:
            return
        self.is_active = False  # It stays so after a failure, and for a task without marks.
        with warn_on_error("the marking of mistakes"):
            grade = self.task.load_grading()
            if not (grade and outcome and (marks := self.behaviour.marks(sample, MIN_SHOWN_SCORE))):
                return
            self.outcomes[index] = outcome
            self.marks[index] = marks
            if len(self.marks) >= MARGIN * MAX_MARKED + PRUNED_EVERY:
                grades = grade(Outcomes.of(list(self.outcomes.values())))
                wanted = in_order_of_need(grades, np.array(list(self.outcomes)), self.marks, MARGIN * CONFUSIONS)
                self.marks = {each: self.marks[each] for each in wanted[: MARGIN * MAX_MARKED]}
            self.is_active = True

    def from_all_ranks(self, outcomes: Sequence[Outcome]) -> Scored:
        """Gather the marks beside the `outcomes`. Every rank must call it."""
        parts = all_gather_object(self.marks if self.is_active else {})
        return Scored(outcomes, {index: marks for part in parts for index, marks in part.items()})


def in_order_of_need(grades: Grades, indices: np.ndarray, among: Container[int], confusions: int) -> list[int]:
    """Order the mistakes so that any first few serve the gallery's three views.

    Those are the worst mistakes, each confusion's, and a sample of all. Encoders mostly share their worst, so it is
    that sample which shows where they disagree.

    Args:
        grades: Those of some images.
        indices: Each one's index in the split, which is what is returned.
        among: The indices that may be chosen.
        confusions: How many of the commonest confusions get images.
    """
    worst = [index for index in indices[grades.worst_first(indices)].tolist() if index in among]
    rank = {index: place for place, index in enumerate(worst)}
    by_confusion = []
    if grades.confusions:
        for pair in grades.confusions.commonest(confusions):
            counts = {int(indices[image]): count for image, count in grades.confusions.of_pair(*pair).items()}
            by_confusion.append(sorted(counts.keys() & rank.keys(), key=lambda each: (-counts[each], rank[each])))
    first = [*worst[:FIRST_WORST], *(own[0] for own in by_confusion[:FIRST_CONFUSIONS] if own)]
    confused = [index for index in _in_turns(*by_confusion) if index not in first]
    sample = [worst[place] for place in scattered(np.array(worst)).argsort()]
    others = worst[FIRST_WORST:]
    return list(dict.fromkeys([*first, *_in_turns(others[::2], others[1::2], confused, sample)]))


def _in_turns(*lists: Sequence[int]) -> Iterator[int]:
    return (each for each in chain.from_iterable(zip_longest(*lists)) if each is not None)


def keep_mistakes(plan: Plan, runner: Ge2AERunner, scored: Scored, folder: Path) -> None:
    """Write pictures of a run's mistakes, if its task grades its images."""
    remove_mistakes(folder)
    grade = plan.task.load_grading()
    if not (grade and scored.outcomes):
        return
    classes = plan.dataset.classes
    count = len(scored.outcomes)
    grades = grade(Outcomes.of(scored.outcomes, classes))
    chosen = in_order_of_need(grades, np.arange(count), scored.marks or range(count), CONFUSIONS)
    limit, side = (MAX_MARKED, MARKED_SIDE) if scored.marks else (MAX_PICTURES, PLAIN_SIDE)
    samples = {index: runner.val_dataloader.dataset.get_data_info(index) for index in chosen[:limit]}

    (folder / FOLDER).mkdir(parents=True, exist_ok=True)
    images = []
    for index, picture in zip(samples, _small_pictures(list(samples.values()), side), strict=False):
        picture.save(picture_path(folder, index), quality=QUALITY, optimize=True)
        panels = []
        for panel, tint in panels_of(scored.marks[index], classes) if scored.marks else ():
            panels.append(panel)
            if tint:
                tint.save(picture_path(folder, index, panel.name))
        path = relative_name(samples[index], plan.dataset.root).encode(errors="backslashreplace").decode()
        images.append(Mistake(index, path, *grades.answer(index), picture.size, panels))
    write_mistakes(Mistakes(count, images), folder)


def _small_pictures(samples: Sequence[Sample], side: int) -> Iterator[Image.Image]:
    """Yield each sample's image as the model saw it, upright and in 8 bits, until `MAX_PIXELS_DECODED` is spent."""

    def read(sample: Sample) -> tuple[Image.Image, int]:
        copy = working_copy(sample, least_side=side)
        image = Image.fromarray(copy.pixels)
        image.thumbnail((side, side))
        return image, 0 if copy.was_cached else prod(copy.full_shape)

    unread = iter(samples)
    count = decoded = 0
    with ThreadPoolExecutor(min(usable_cores(), MAX_THREADS)) as pool:
        while batch := list(islice(unread, MAX_THREADS)):
            for image, pixels in pool.map(read, batch):
                count += 1
                decoded += pixels
                yield image
            if decoded >= MAX_PIXELS_DECODED and count >= FIRST_WORST + FIRST_CONFUSIONS:
                return
