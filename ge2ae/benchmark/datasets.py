"""Reads and audits the datasets of a benchmark. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ge2ae.benchmark.replay import off_the_record
from ge2ae.data.audit import audit, unused_files
from ge2ae.data.dataset import Dataset
from ge2ae.data.factory import read_dataset
from ge2ae.data.listed_splits import check_listed_splits
from ge2ae.data.options import dataset_name
from ge2ae.data.sources.parse import parse_source
from ge2ae.records.receipt import DataReading, DataRequest
from ge2ae.utils.logging import log
from ge2ae.utils.storage import fingerprint


@dataclass(frozen=True)
class Splits:
    """The dataset of each scored split in one list.

    Attributes:
        datasets: The datasets, in the order of the list.
        unused: The files that none of them uses.
        description: A fingerprint of all that a plan takes from them, and of what is said about them.
    """

    datasets: list[Dataset]
    unused: dict[str, int]
    description: str


class DatasetReader:
    """Reads each dataset once for all recipes that read it alike, and keeps a `DataReading` of each request."""

    def __init__(self) -> None:
        self.readings: list[DataReading] = []
        #: By their labels, root and options, and by the fold count where that matters.
        self._datasets: dict[str, Dataset] = {}
        #: By the identities of the datasets.
        self._audited: dict[tuple[int, ...], Splits] = {}

    @off_the_record()  # `is_unchanged` says it all anew.
    def read(self, requests: Sequence[DataRequest]) -> Splits:
        """Read and audit the dataset of each scored split, and say what they hold."""
        datasets = list(map(self._dataset, requests))
        key = tuple(map(id, datasets))
        if key not in self._audited:
            self._audited[key] = _audited(datasets)
        self.readings.append(DataReading(list(requests), self._audited[key].description))
        return self._audited[key]

    def is_unchanged(self, reading: DataReading) -> bool:
        """Read the data as the planner would now, and tell whether that gives what it gave then. It fetches nothing."""
        requests = [replace(each, root=each.name) for each in reading.requests]
        return all(map(_is_here, requests)) and self.read(requests).description == reading.description

    def _dataset(self, request: DataRequest) -> Dataset:
        key = repr((request.labels, request.root, request.options, request.keep_empty))
        key_with_folds = repr((key, request.folds))
        known = self._datasets.get(key) or self._datasets.get(key_with_folds)
        if known:
            return known
        dataset = read_dataset(request.labels, request.root, request.options, request.folds, request.keep_empty)
        ignores_folds = dataset.whole is None or dataset.options.hold_out
        self._datasets[key if ignores_folds else key_with_folds] = dataset
        return dataset


def _is_here(request: DataRequest) -> bool:
    source = parse_source(request.root)
    return source is None or source.missing_bytes(request.options) == 0


def _audited(datasets: list[Dataset]) -> Splits:
    check_listed_splits(datasets)
    unused = unused_files(*datasets)
    descriptions = []
    for dataset in datasets:
        findings = audit(dataset, unused)
        log(" ".join([f"{dataset_name(dataset.root)}: {dataset.summary}.", *findings.lines]), findings.lines)
        findings.check()
        descriptions.append([_describe(dataset), findings.lines])
    return Splits(datasets, unused, fingerprint(descriptions))


def _describe(dataset: Dataset) -> list[object]:
    place = [str(dataset.root), dataset.source, repr(dataset.source_options), dataset.is_published]
    content = [dataset.digest, dataset.division, dataset.summary, dataset.has_gallery]
    columns = {header: dict(cells) for header, cells in dataset.columns.items()}
    return [place, content, columns, repr(dataset.options), repr(dataset.decoding)]
