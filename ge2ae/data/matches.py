"""Says which gallery images each query should find, and which do not count since they show its own item."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ge2ae.data.dataset import Dataset
from ge2ae.data.grouping.partitions import groups_in_class, intersect_partitions
from ge2ae.data.options import NO_GROUPS
from ge2ae.data.splits import spaced_rows
from ge2ae.data.types import Split

#: How well the matches are found, in the order of the columns of a run's outcomes.
RECALL_AT = (1, 10)
METRICS = ("map_at_r", *(f"recall_at_{k}" for k in RECALL_AT))
#: Where groups that were found leave fewer of the queries a match, the groups are the classes themselves.
MIN_MATCHED_SHARE = 0.5
#: From so many classes, of fewer than so many groups, a class is an item, such as a product or a person.
MANY_CLASSES = 20
FEW_GROUPS = 10


class Images(NamedTuple):
    """The class and the group of each query, or of each gallery image. Both sides number them alike."""

    labels: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class Matches:
    """The queries and the gallery. A match is a gallery image of the query's class, and of another group.

    Attributes:
        queries: The scored images.
        gallery: The images that are searched. Within one split, they are the queries.
        ignores_groups: Whether the groups that were found are whole classes, so that only copies are left out.
    """

    queries: Images
    gallery: Images
    ignores_groups: bool = False

    @classmethod
    def of(cls, dataset: Dataset, by_groups: bool = True) -> "Matches":
        """Find the matches in a dataset that has queries. Without `by_groups`, only copies are left out."""
        assert dataset.eval is not None
        first_query = len(dataset.train.samples)
        first = 0 if dataset.has_gallery else first_query
        labels = np.array([sample["gt_label"] for sample in dataset.samples[first:]])

        def grouped_by(groups: np.ndarray) -> Matches:
            queries = Images(labels[first_query - first :], groups[first_query - first :])
            gallery = Images(labels[:first_query], groups[:first_query]) if dataset.has_gallery else queries
            return cls(queries, gallery)

        ungrouped = grouped_by(dataset.copies[first:])
        if not by_groups:
            return ungrouped
        groups = dataset.groups_across_splits if dataset.has_gallery else dataset.groups_of(dataset.eval)
        grouped = grouped_by(groups.numbers)
        are_classes = grouped.scored_count < MIN_MATCHED_SHARE * ungrouped.scored_count
        return replace(ungrouped, ignores_groups=True) if are_classes and not dataset.options.group_by else grouped

    def subset(self, query_rows: np.ndarray | list[int], gallery_rows: np.ndarray | list[int]) -> "Matches":
        """Keep those queries and gallery images."""
        queries = Images(*(each.take(query_rows) for each in self.queries))
        gallery = Images(*(each.take(gallery_rows) for each in self.gallery))
        return replace(self, queries=queries, gallery=gallery)

    @cached_property
    def counts(self) -> np.ndarray:
        """(queries,) The number of each query's matches, which is R. A query with none is not scored."""
        return sum_over_matches(self.queries, self.gallery)

    @cached_property
    def candidates(self) -> np.ndarray:
        """(queries,) The number of gallery images outside each query's group."""
        return len(self.gallery.groups) - _sum_by_key(self.queries.groups, self.gallery.groups)

    @property
    def scored_count(self) -> int:
        """The number of queries that have a match."""
        return int(np.count_nonzero(self.counts))


def has_small_classes(images: Images) -> bool:
    """Tell whether most images are of many small classes. Another such set would have other classes."""
    groups = groups_in_class(images.groups, images.labels)
    return bool(np.count_nonzero(groups) >= MANY_CLASSES and np.median(groups[images.labels]) < FEW_GROUPS)


def sum_over_matches(images: Images, others: Images, values: np.ndarray | None = None) -> np.ndarray:
    """Return, for each image, the number of its matches among `others`, or the sum of their `values`."""
    labels, groups = map(np.concatenate, zip(images, others, strict=True))
    own, theirs = np.split(intersect_partitions(labels, groups), [len(images.labels)])
    return _sum_by_key(images.labels, others.labels, values) - _sum_by_key(own, theirs, values)


def _sum_by_key(keys: np.ndarray, other_keys: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(other_keys, values, keys.max() + 1)[keys]


def limited_rows(dataset: Dataset, split: Split, limit: int | None) -> list[int]:
    """Return at most `limit` evenly spaced rows. If no query would keep a match, return some with one match each."""
    rows = spaced_rows(len(split.samples), limit)
    is_searched = dataset.has_queries and (split is dataset.eval or dataset.has_gallery)
    if not (limit and is_searched):
        return rows
    matches = Matches.of(dataset)
    queries, gallery = matches.queries, matches.gallery
    spaced = matches.subset(spaced_rows(len(queries.labels), limit), spaced_rows(len(gallery.labels), limit))
    if spaced.scored_count or not matches.scored_count:
        return rows
    chosen = np.flatnonzero(matches.counts)[spaced_rows(matches.scored_count, max(limit // 2, 1))].tolist()
    are_matches = ((gallery.labels == queries.labels[row]) & (gallery.groups != queries.groups[row]) for row in chosen)
    found = {int(each.argmax()) for each in are_matches}
    if not dataset.has_gallery:
        return sorted(found.union(chosen))
    return chosen if split is dataset.eval else sorted(found)


def describe_search(dataset: Dataset) -> str:
    """Say what is searched, and what the intervals are a claim about."""
    assert dataset.eval is not None
    if dataset.has_gallery:
        searched = f"the {len(dataset.train.samples)} images of {dataset.train.name!r}"
        claim = "other queries against this very gallery"
    else:
        labels = Matches.of(dataset).queries.labels
        is_by_class = has_small_classes(Images(labels, dataset.groups_of(dataset.eval).numbers))
        searched = "the rest"
        claim = "as many other classes of this kind" if is_by_class else "as many other images of these classes"
    return f"Each image of {dataset.eval.name!r} queries {searched}. The intervals are for {claim}."


def match_cautions(dataset: Dataset) -> list[str]:
    """Say if the groups are not left out, and if any queries are."""
    matches = Matches.of(dataset)
    cautions = []
    if matches.ignores_groups:
        cautions.append(
            "the groups that were found are whole classes, so a query's own group is searched too, and only its "
            "copies are left out."
        )
    total = len(matches.counts)
    if unmatched := total - matches.scored_count:
        cautions.append(f"{unmatched} of the {total} queries have no match outside their group, and are not scored.")
    return cautions


def nothing_to_find_reason(dataset: Dataset) -> str | None:
    """Say why no query has a match, or why no search could fail."""
    assert dataset.eval is not None
    matches = Matches.of(dataset)
    if ((matches.counts > 0) & (matches.counts < matches.candidates)).any():
        return None
    if matches.scored_count:
        return (
            f"In {dataset.root}, all images that are searched have the query's class, so any encoder would score "
            "100. Add images of other classes."
        )
    problem = f"No image of the split {dataset.eval.name!r} of {dataset.root} has a match to find"
    if not np.isin(matches.queries.labels, matches.gallery.labels).any():
        return (
            f"{problem}, since the gallery {dataset.train.name!r} has none of its classes. Give both the same names "
            "for their classes, or leave out the data option train_split to search within the scored split."
        )
    if Matches.of(dataset, by_groups=False).scored_count:
        return (
            f"{problem}, since the data option group_by puts all images of a class into the query's own group, which "
            f"is left out. To search those too, use --data-option group_by={NO_GROUPS}."
        )
    return f"{problem}, since no class has two different images. Add some."
