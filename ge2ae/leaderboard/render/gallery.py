"""The page's pictures: each cell's mistakes and sample predictions, within one bound that the cells share alike.

Each cell offers its pictures one by one, the most needed first, and the cell that has taken the least goes next.
"""

import base64
import hashlib
import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps

from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.graded import GradedRun, GradedTable, compare_runs
from ge2ae.leaderboard.table import Entry
from ge2ae.records.mistakes import Mistake, picture_path
from ge2ae.records.result import PANELS, SAMPLES_NAME, Caption, read_captions
from ge2ae.tasks import all_tasks
from ge2ae.utils.errors import UserError

#: The most that the pictures and their captions add to a page.
MAX_BYTES = 16_000_000
MEDIA_TYPES = {".jpg": "image/jpeg", ".png": "image/png"}


class _Item(NamedTuple):
    """A value that is to go into one of the data's dictionaries, unless its key is there already."""

    into: dict[Any, Any]
    key: object
    value: object


#: What one picture needs. It goes into the page whole or not at all.
_Offer = list[_Item]


def gallery_data(board: Board) -> dict[str, Any]:
    """Collect what `gallery.js` shows: the `pictures` by their hashes, and by its number, each table's images."""
    data: dict[str, Any] = {"pictures": {}, "tables": {}}
    if not board.pictures:
        return data
    tasks = all_tasks()
    cells = []
    for number, table in enumerate(board.tables):
        gallery = _TableGallery(GradedTable(table, tasks.get(table.task)), number, data)
        cells += [(place, gallery.offers(place, entry)) for place, entry in enumerate(table.scored)]
    cells.sort(key=lambda cell: cell[0])  # If not all can have a picture, each table's best encoders do.
    _share([offers for _, offers in cells], MAX_BYTES - _size(data))
    return data


def _share(cells: Sequence[Iterator[_Offer]], room: int) -> None:
    """Take the cells' offers in turn, each until it has no more or its next one does not fit."""
    queue = [(0, number) for number in range(len(cells))]
    while queue:
        taken, number = heapq.heappop(queue)
        offer = next(cells[number], None)
        if offer is None:
            continue
        new = [item for item in offer if item.key not in item.into]
        size = sum(_size({item.key: item.value}) for item in new)
        if size <= room:
            for item in new:
                item.into.setdefault(item.key, item.value)
            room -= size
            heapq.heappush(queue, (taken + size, number))


def _size(value: object) -> int:
    return len(htmlsafe_json_dumps(value, separators=(",", ":")))


class _TableGallery:
    """One table's part of the data. Its images are known by their index in the outcomes, which all runs share."""

    def __init__(self, graded: GradedTable, number: int, data: dict[str, Any]) -> None:
        self.graded = graded
        self.number = number
        self.data = data

    @cached_property
    def own(self) -> dict[str, Any]:
        """The table's dictionary, with a place for each encoder, and all of its first run but the pictures."""
        entries = self.graded.table.scored
        encoders: list[dict[str, Any]] = [{"name": each.name, "samples": {}, "runs": {}} for each in entries]
        own: dict[str, Any] = {"images": {}, "encoders": encoders}
        for place, run in self.graded.first_runs.items():
            encoders[place]["runs"] = {0: _run_data(run, entries[place])}
        if reference := self.graded.reference:
            grades = reference.grades
            own |= {"order": grades.order, "remark": grades.remark, "isRightOrWrong": grades.is_right_or_wrong}
            own["hasMarks"] = any(each.panels for each in reference.kept.values())
        return own

    def offers(self, place: int, entry: Entry) -> Iterator[_Offer]:
        """Yield a cell's offers: its worst mistake, an image of each confusion, and then all else in turn."""
        samples = self._samples(place, entry.runs[0].folder)
        mistakes = [self._mistakes(place, number) for number in range(len(entry.runs))]
        rest = chain.from_iterable(zip_longest(*mistakes, samples))
        for offer in chain([next(mistakes[0], None)], self._confusions(place, entry), rest):
            if offer:
                yield [_Item(self.data["tables"], self.number, self.own), *offer]

    def _mistakes(self, place: int, number: int) -> Iterator[_Offer]:
        run = self.graded.run(place, number)
        if run is None:
            return
        if number == 0:
            others = self.graded.first_runs.items()
            versus = {other: compare_runs(run.grades, each.grades) for other, each in others if other != place}
            comparisons = [_Item(self.own["encoders"][place], "versus", versus)]
        else:
            comparisons = []
        for mistake in run.kept.values():
            yield [*self._mistake(place, number, run, mistake), *comparisons]
            comparisons = []
        yield comparisons

    def _confusions(self, place: int, entry: Entry) -> Iterator[_Offer]:
        """Offer an image of each confusion that the page lists, from the first run that has kept one."""
        for pair in _listed_pairs(entry):
            for number in range(len(entry.runs)):
                run = self.graded.run(place, number)
                if run and (indices := run.confused(pair).keys() & run.kept.keys()):
                    worst = max(indices, key=lambda index: (run.confused(pair)[index], -run.ranks[index]))
                    yield self._mistake(place, number, run, run.kept[worst])
                    break

    def _mistake(self, place: int, number: int, run: GradedRun, mistake: Mistake) -> _Offer:
        """Offer an image with this run's marks, and with the answer of this run and of every encoder's first."""
        index = mistake.index
        entry = self.graded.table.scored[place]
        runs = self.own["encoders"][place]["runs"]
        own = runs.get(number) or _run_data(run, entry)
        offer = [_Item(runs, number, own), _Item(own["answers"], index, _answer(run, index, entry))]
        panels = []
        try:
            if index not in self.own["images"]:
                self._add_image(run, mistake, offer)
            for panel in mistake.panels:
                tint = panel.has_tint and self._embed(picture_path(run.folder, index, panel.name), offer)
                panels.append(asdict(panel) | {"tint": tint})
        except OSError:
            return []
        return [*offer, _Item(own["panels"], index, panels)] if panels else offer

    def _add_image(self, run: GradedRun, mistake: Mistake, offer: _Offer) -> None:
        index = mistake.index
        picture = self._embed(picture_path(run.folder, index), offer)
        image = {
            "picture": picture,
            "size": mistake.size,
            "path": mistake.path,
            "truth": run.grades.answer(index).truth,
        }
        offer.append(_Item(self.own["images"], index, image))
        entries = self.graded.table.scored
        for place, first in self.graded.first_runs.items():
            answers = self.own["encoders"][place]["runs"][0]["answers"]
            offer.append(_Item(answers, index, _answer(first, index, entries[place])))

    def _samples(self, place: int, run: Path) -> Iterator[_Offer]:
        """Offer each sample prediction, with its caption and the pictures that go beside it."""
        folder = run / SAMPLES_NAME
        if not folder.is_dir():
            return
        captions: dict[str, Caption] = {}
        with suppress(UserError):
            captions = read_captions(run)
        for path in sorted(folder.glob("[0-9].jpg")):
            paths = {"prediction": path} | {panel: folder / panel / path.name for panel in PANELS}
            offer: _Offer = []
            with suppress(OSError):
                panels = {panel: self._embed(each, offer) for panel, each in paths.items() if each.is_file()}
                sample = {"panels": panels} | (asdict(captions[path.stem]) if path.stem in captions else {})
                yield [*offer, _Item(self.own["encoders"][place]["samples"], path.stem, sample)]

    def _embed(self, path: Path, offer: _Offer) -> str:
        """Add a picture to an offer, and return its key. Equal files get one key, and so are embedded once."""
        content = path.read_bytes()
        key = hashlib.sha256(content).hexdigest()[:16]
        address = f"data:{MEDIA_TYPES[path.suffix]};base64,{base64.b64encode(content).decode()}"
        offer.append(_Item(self.data["pictures"], key, address))
        return key


def _listed_pairs(entry: Entry) -> list[tuple[int, int]]:
    return entry.per_image.classes.pairs if entry.per_image.classes else []


def _run_data(run: GradedRun, entry: Entry) -> dict[str, Any]:
    """Return a run's counts of mistakes and of each listed confusion's images, with room for its answers and marks."""
    confusions = [len(run.confused(pair)) for pair in _listed_pairs(entry)]
    return {"mistakes": run.mistake_count, "confusions": confusions, "answers": {}, "panels": {}}


def _answer(run: GradedRun, index: int, entry: Entry) -> dict[str, Any] | None:
    """Return what a run says of an image, and how wrong that is. `None` if it does not score the image."""
    error = float(run.grades.errors[index])
    if not 0 <= error < float("inf"):
        return None
    answer = run.grades.answer(index)
    data: dict[str, Any] = {"text": answer.prediction, "error": error}
    if answer.confidence is not None:
        data["confidence"] = round(answer.confidence, 4)
    if error:
        data["rank"] = int(run.ranks[index])
        counts = (run.confused(pair).get(index) for pair in _listed_pairs(entry))
        data["confusions"] = {place: count for place, count in enumerate(counts) if count}
    return data
