"""A table of runs with the same task, protocol and data: its rows, and the name that tells it from the others."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from ge2ae.leaderboard.load import MissingRun, Run
from ge2ae.leaderboard.stats.intervals import (
    EncoderScore,
    Gain,
    Interval,
    MetricComparison,
    SeedSummary,
    signed_summary,
)
from ge2ae.leaderboard.stats.per_image import NO_PER_IMAGE_STATS, PerImageStats
from ge2ae.records.result import PERCENT, PERCENTAGE, FitEntry, MetricInfo, ProtocolName, Record

#: The changes to a recipe that a table's name leaves out, since the sizes and counts of images say them more plainly.
SIZE_CHANGE = re.compile(r"image_size=|[\w.]+\.limit=")
#: The dotted path before the last key of a change.
KEY_PATH = re.compile(r"^(no )?(?:\w+\.)*(?=[^\W\d]\w*(?:=|$))")
MAX_DIGITS = 8
#: Scores of a size outside this range are written with an exponent.
PLAIN_RANGE = (1e-4, 1e6)
#: Stands in a comparison for an encoder whose records lack the metric.
NO_SCORE = SeedSummary(math.nan, None, 1)

VariedSeed = Literal["pretrain", "transfer"]


class Latency(NamedTuple):
    """The milliseconds that an encoder takes for one image: the median, and the least that it may truly be."""

    ms: float
    fastest_ms: float
    #: The processor and its threads.
    machine: str


@dataclass
class Entry:
    """One encoder in one table."""

    name: str
    runs: list[Run] = field(default_factory=list)
    missing: list[MissingRun] = field(default_factory=list)
    #: By metric. It has the table's first, and may lack another if its records are older.
    scores: dict[str, SeedSummary] = field(default_factory=dict)
    #: Its runs, as the independent samples that `scores` is over.
    runs_by_seed: list[list[Run]] = field(default_factory=list)
    #: By metric, the score of each of those.
    seed_scores: dict[str, list[float]] = field(default_factory=dict)
    #: The metrics in which it is significantly better than every other.
    leads: set[str] = field(default_factory=set)
    #: The seed that its scores' spread is over, or `None` for one run.
    varied_seed: VariedSeed | None = None
    #: The runs that made its encoders, if their records are at hand.
    pretrainings: list[Run] = field(default_factory=list)
    per_image: PerImageStats = NO_PER_IMAGE_STATS
    images_per_second: float | None = None
    latency: Latency | None = None
    #: Whether another encoder has since been given its name.
    superseded: bool = False

    @property
    def first(self) -> Record:
        """The record of its first run."""
        return self.runs[0].record

    @property
    def seeds(self) -> list[tuple[int | None, int | None]]:
        """The pre-training and the transfer seed of each run."""
        return [(run.record.pretrain_seed, run.record.transfer_seed) for run in self.runs]

    @property
    def is_shipped(self) -> bool:
        """Whether its runs came with ge2ae."""
        return bool(self.runs) and self.runs[0].is_shipped

    @property
    def pretraining_hours(self) -> float | None:
        """The mean device-hours of one pre-training, if its record is at hand."""
        return fmean(run.record.device_hours for run in self.pretrainings) if self.pretrainings else None

    @property
    def has_one_seed(self) -> bool:
        """Whether its task is random, and has run once."""
        return len(self.runs) == 1 and self.first.transfer_seed is not None

    def encoder_score(self, metric: str) -> EncoderScore:
        """Return its score, with what is known of its noise."""
        noise = self.per_image.noise.get(metric)
        return EncoderScore(self.scores.get(metric, NO_SCORE), noise, self.first.transfer_seed is None)

    def signed_score(self, metric: str) -> SeedSummary:
        """Return its score, signed so that higher is better."""
        return signed_summary(self.scores[metric], self.first.info(metric).higher_is_better)

    @property
    def hours(self) -> float | None:
        """The mean device-hours of one run. Those of shipped runs tell of another machine and its load."""
        return None if self.is_shipped else fmean([run.record.device_hours for run in self.runs])

    @property
    def device(self) -> str:
        return ", ".join(sorted({run.record.hardware.device for run in self.runs}))

    @property
    def licence(self) -> str | None:
        return next(filter(None, (run.record.encoder.licence for run in self.runs)), None)


@dataclass
class Table:
    """The runs with one task, protocol and dataset, which alone are comparable."""

    task: str
    dataset: str
    protocol: ProtocolName
    dataset_fingerprint: str
    protocol_fingerprint: str
    #: By name, the best first.
    entries: dict[str, Entry] = field(default_factory=dict)
    #: The headline metric first. Empty until a run has finished.
    metrics: list[str] = field(default_factory=list)
    #: The metric that was asked to rank, and cannot, since only some of the encoders have it.
    lacked_metric: str | None = None
    #: Set where the same files have been scored with different contents, which then have a table each.
    dataset_digest: str | None = None
    #: The words that tell it from the other tables of its task and dataset.
    variant: list[str] = field(default_factory=list)
    #: Whether its dataset has since changed, or the board has a corrected version of it.
    superseded: bool = False
    is_corrected: bool = False
    #: Why its scores say nothing of new images.
    invalid_reason: str | None = None
    #: It is the same for the tables that share one vote.
    family: Hashable = field(default_factory=object, repr=False, compare=False)
    #: What `drops.py` has made of it for some of its classes, which costs a pass over the outcomes.
    parts: dict[frozenset[str], "Table | None"] = field(default_factory=dict, init=False, repr=False, compare=False)
    _comparisons: dict[str, MetricComparison] = field(default_factory=dict, init=False, repr=False, compare=False)
    _places: dict[str, int] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def data_name(self) -> str:
        """A short hash that is different for different data."""
        contents = f", contents {self.dataset_digest[:8]}" if self.dataset_digest else ""
        return self.dataset_fingerprint[:8] + contents

    @property
    def qualifiers(self) -> list[str]:
        """The words that tell it from the other tables of its task and dataset, superseded ones too."""
        return ["superseded", *self.variant] if self.superseded else list(self.variant)

    @property
    def scored(self) -> list[Entry]:
        """The entries that have a finished run."""
        return [entry for entry in self.entries.values() if entry.runs]

    @property
    def ranked_entries(self) -> list[Entry]:
        """The entries that compete for bold and for the ranks."""
        return [entry for entry in self.entries.values() if entry.scores and not entry.superseded]

    @property
    def first(self) -> Record | None:
        """The record of its first finished run, which stands for what all of them share."""
        for entry in self.entries.values():
            if entry.runs:
                return entry.first
        return None

    @property
    def runs(self) -> list[Run]:
        """The finished runs of all entries."""
        return [run for entry in self.entries.values() for run in entry.runs]

    @property
    def split(self) -> str | None:
        """The name of the scored split. Until a run has finished, only one of the dataset's own is known."""
        if self.first:
            return self.first.dataset.eval_split
        return next((each.cell.eval_split for entry in self.entries.values() for each in entry.missing), None)

    @property
    def fits(self) -> list[FitEntry]:
        """What its finished and missing runs say of their fit. That of the user's latest request comes last."""
        missing = [each for entry in self.entries.values() for each in entry.missing]
        fits = [((run.is_own, run.time), run.record.fit) for run in self.runs]
        fits += [((not each.packed, each.request.time if each.request else 0), each.cell.fit) for each in missing]
        return [fit for _, fit in sorted(fits, key=lambda each: each[0]) if fit]

    @property
    def last_asked_for(self) -> tuple[bool, float]:
        """A sort key by which the user's own tables follow the others, and later ones follow earlier ones."""
        return max(((run.is_own, run.time) for run in self.runs), default=(False, 0))

    @property
    def split_place(self) -> tuple[float, ...]:
        """A sort key for the splits of one fit: their place in the latest list, and then which was scored first."""
        numbers = [fit.split_number for fit in self.fits]
        if not numbers:
            return ()
        return numbers[-1], max(numbers), min((run.record.finished_at or 0 for run in self.runs), default=math.inf)

    @property
    def source(self) -> str | None:
        """The text that fetches its very files again, if a run read them by name."""
        return min(filter(None, (run.record.dataset.source for run in self.runs)), default=None)

    @property
    def is_synthetic(self) -> bool:
        return bool(self.first and self.first.dataset.synthetic)

    @property
    def is_ranked(self) -> bool:
        return not (self.superseded or self.invalid_reason)

    @property
    def is_leaky(self) -> bool:
        """Whether the user's own split has one item on both sides."""
        return any(entry.first.dataset.leaked_images for entry in self.scored)

    @property
    def group_count(self) -> int | None:
        """The number of groups of the scored images. `None` if every record is without groups."""
        return min(filter(None, (entry.first.dataset.groups for entry in self.scored)), default=None)

    def floor(self, metric: str) -> float | None:
        """Return what can be scored without looking at the images."""
        return self.comparison(metric).floor

    @property
    def floor_name(self) -> str:
        """What scores the floor of the first metric, such as `always giving the commonest answer`."""
        return self.comparison(self.metrics[0]).floor_name

    def no_interval(self, metric: str) -> str | None:
        """Return the task's reason why a metric has no honest interval here, if it gives one."""
        return next(filter(None, (entry.per_image.no_interval.get(metric) for entry in self.scored)), None)

    def beats_floor(self, entry: Entry) -> bool:
        """Tell whether an entry's interval in the first metric is better than the floor."""
        return bool(self.comparison(self.metrics[0]).beats_floor[self.place(entry)])

    def info(self, metric: str) -> MetricInfo:
        """Return a metric's unit and direction."""
        having = (entry.first for entry in self.entries.values() if metric in entry.scores)
        return next((record.info(metric) for record in having), PERCENTAGE)

    def is_coefficient(self, metric: str) -> bool:
        """Tell whether a metric has no unit and 1 for its best, as R² has, however far below that a score may lie."""
        return self.info(metric) == MetricInfo("", higher_is_better=True) and max(self._means(metric)) <= 1

    def _means(self, metric: str) -> list[float]:
        return [entry.scores[metric].mean for entry in self.entries.values() if metric in entry.scores]

    def number_format(self, metric: str) -> str:
        """Return the format of a metric's scores: one decimal for a percentage, and else three significant digits."""
        if self.info(metric).unit == PERCENT:
            return ".1f"
        sizes = [abs(mean) for mean in self._means(metric) if mean] or [1]
        size = min(max(sizes), 0.5) if self.is_coefficient(metric) else min(sizes)
        if not PLAIN_RANGE[0] <= size < PLAIN_RANGE[1]:
            return ".2e"
        return f".{max(2 - math.floor(math.log10(size)), 1)}f"

    def label(self, metric: str) -> str:
        """Return a metric's name, with its unit and direction unless those are a percentage's."""
        info = self.info(metric)
        remarks = []
        if self.is_coefficient(metric):
            remarks.append("no unit")
        elif info.unit and info.unit != PERCENT:
            remarks.append(info.unit)
        if not info.higher_is_better:
            remarks.append("lower is better")
        return with_remarks(metric, remarks)

    def place(self, entry: Entry) -> int:
        """Return an entry's index in `scored`, and so in each comparison."""
        if not self._places:
            self._places = {each.name: place for place, each in enumerate(self.scored)}
        return self._places[entry.name]

    def comparison(self, metric: str) -> MetricComparison:
        """Return the statistics of one metric, which are computed once."""
        if metric not in self._comparisons:
            info = self.info(metric)
            self._comparisons[metric] = MetricComparison(
                [entry.encoder_score(metric) for entry in self.scored],
                info.higher_is_better,
                is_percent=info.unit == PERCENT,
                is_refused=self.no_interval(metric) is not None,
            )
        return self._comparisons[metric]

    def interval(self, entry: Entry, metric: str) -> Interval | None:
        """Return the 95% interval of an entry's score."""
        return self.comparison(metric).intervals[self.place(entry)]

    def gain(self, entry: Entry, over: Entry, metric: str) -> Gain:
        """Return the gain of one entry over another, with its 95% interval."""
        return self.comparison(metric).gains_over(self.place(over))[self.place(entry)]

    def sort_and_mark_leaders(self) -> None:
        """Put the entries in order, and mark each metric's leader. Call it once they have their scores."""

        def sort_key(entry: Entry) -> tuple[bool, float, str]:
            score = entry.signed_score(self.metrics[0]).mean if entry.scores else -math.inf
            return entry.superseded, -score, entry.name

        self.entries = {entry.name: entry for entry in sorted(self.entries.values(), key=sort_key)}
        self._comparisons = {}
        self._places = {}
        self.parts = {}
        candidates = [] if self.invalid_reason else [self.place(entry) for entry in self.ranked_entries]
        leaders = {metric: self.comparison(metric).leader(candidates) for metric in self.metrics}
        for place, entry in enumerate(self.scored):
            entry.leads = {metric for metric, leader in leaders.items() if leader == place}


class Apart(NamedTuple):
    """A shipped score that is shown with a board, outside its ranks and its verdict."""

    table: Table
    entry: Entry
    #: The metric to show: that of the board's table, if it has it.
    metric: str
    #: Why it is not ranked.
    reason: str
    #: The task and the dataset of the board's tables that it goes with.
    beside: tuple[str, str] | None = None


def with_remarks(name: str, remarks: Sequence[str]) -> str:
    """Return `name (remark, remark)`, or the name alone if there are none."""
    return f"{name} ({', '.join(remarks)})" if remarks else name


def table_title(table: Table) -> str:
    """Return a title such as `knn on flowers (112 px)`, which no other table of the board has."""
    remarks = table.qualifiers
    if table.is_synthetic:
        remarks.append("synthetic data")
    return with_remarks(f"{table.task} on {table.dataset}", remarks)


def recipe_changes(table: Table) -> list[str]:
    """Return how a table's recipe differs from the shipped one.

    Until a run has finished, only the first few changes are known, from the protocol's name.
    """
    recorded = max((run.record.protocol_changes for entry in table.scored for run in entry.runs), key=len, default=[])
    return recorded or list(table.protocol.changes)


def name_variants(tables: Sequence[Table]) -> None:
    """Set the `variant` of each table that shares its task and its dataset's name with another.

    Once a list of splits has been scored on a dataset, each of its tables names its split.
    """
    namesakes = defaultdict(list)
    for table in tables:
        namesakes[table.task, table.dataset, table.superseded].append(table)
    for alike in namesakes.values():
        if len(alike) > 1:
            for table, variant in zip(alike, _variants(alike), strict=True):
                table.variant = variant
    listed = {table.dataset for table in tables if any(fit.split_number for fit in table.fits)}
    for table in tables:
        if table.dataset in listed:
            table.variant += [word for word in _split(table) if word not in table.variant]


#: Describes one aspect of a table in a few words.
Facet = Callable[[Table], list[str]]


def _variants(tables: Sequence[Table]) -> list[list[str]]:
    """Name each table by the facets in which they differ."""
    variants: list[list[str]] = [[] for _ in tables]
    has_sizes = len({tuple(_input_size(table)) for table in tables if table.first}) > 1
    for facet in (_recipe, *[_input_size] * has_sizes, _split, _short_changes):
        variants = _add_facet(variants, tables, facet)
    for split in {table.split for table in tables}:  # The other splits of a list keep their short names.
        rows = [row for row, table in enumerate(tables) if table.split == split]
        longer = _told_apart([variants[row] for row in rows], [tables[row] for row in rows])
        for row, variant in zip(rows, longer, strict=True):
            variants[row] = variant
    return _told_apart(variants, tables)


def _told_apart(variants: list[list[str]], tables: Sequence[Table]) -> list[list[str]]:
    """Add each obscure facet that makes more of the names differ."""
    for facet in (_data_options, _sizes, recipe_changes, _other_recipe, _other_files, _other_contents):
        longer = _add_facet(variants, tables, facet)
        if _count_distinct(longer) > _count_distinct(variants):
            variants = longer
    return variants


def _add_facet(variants: list[list[str]], tables: Sequence[Table], facet: Facet) -> list[list[str]]:
    """Append each table's words for one facet, less those that all of the tables have."""
    words = [facet(table) for table in tables]
    shared = set(words[0]).intersection(*words)
    return [[*own, *(word for word in more if word not in shared)] for own, more in zip(variants, words, strict=True)]


def _count_distinct(variants: list[list[str]]) -> int:
    return len({tuple(variant) for variant in variants})


def _recipe(table: Table) -> list[str]:
    return [table.protocol.preset, *table.protocol.qualifiers]


def _input_size(table: Table) -> list[str]:
    sizes = sorted({entry.first.image_size for entry in table.scored})
    return [f"{sizes[0]} to {sizes[-1]} px"] if len(sizes) > 1 else [f"{size} px" for size in sizes]


def _split(table: Table) -> list[str]:
    dataset = table.first and table.first.dataset
    if dataset and dataset.is_cross_validated:
        return [f"{dataset.folds}-fold cross-validation"]
    if dataset and dataset.is_held_out:
        return ["held-out split"]
    return [f"{table.split} split"] if table.split else []


def _short_changes(table: Table) -> list[str]:
    """Shorten `model.backbone.frozen=True` to `frozen`, and `optim_wrapper.optimizer.lr=0.1` to `lr=0.1`."""
    changes = [change for change in recipe_changes(table) if not (table.first and SIZE_CHANGE.match(change))]
    return [KEY_PATH.sub(r"\1", change).removesuffix("=True") for change in changes]


def _data_options(table: Table) -> list[str]:
    return sorted({f"{key}={value}" for each in table.scored for key, value in each.first.dataset.options.items()})


def _sizes(table: Table) -> list[str]:
    if table.first is None:
        return ["no finished run"]
    data = table.first.dataset
    return [f"{data.classes} classes", f"{data.train_size} training images", f"{data.eval_size} scored images"]


def _other_recipe(table: Table) -> list[str]:
    return [f"a different recipe, {table.protocol_fingerprint[:6]}"]


def _other_files(table: Table) -> list[str]:
    return [f"different files or labels, {table.dataset_fingerprint[:6]}"]


def _other_contents(table: Table) -> list[str]:
    return [f"edited images, {table.dataset_digest[:6]}"] if table.dataset_digest else []
