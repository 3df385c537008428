"""Retrieval by its definition, and synthetic benchmarks of it.

An item has a class and a place near that class's centre, and its images lie around that place. Each encoder adds noise
of its own. The truth is the mean score over many benchmarks, which are drawn as the interval claims.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from ge2ae.data.matches import Images, Matches, has_small_classes
from ge2ae.evaluation.ranking import retrieve
from ge2ae.evaluation.retrieval import query_outcomes
from ge2ae.leaderboard.stats.intervals import EncoderScore, ImageNoise, MetricComparison, SeedSummary
from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.retrieval import METRICS, rescore

WIDTH = 12


def plain_scores(queries, query_images, gallery, gallery_images):
    """Return (queries, 3) AP@R and the recalls at 1 and 10, one query at a time. One without a match has NaN."""
    gallery = gallery / np.linalg.norm(gallery, axis=1, keepdims=True).clip(1e-12)
    rows = []
    for query, label, group in zip(queries, *query_images, strict=True):
        order = np.argsort(-(gallery @ query))
        hits = [gallery_images.labels[row] == label for row in order if gallery_images.groups[row] != group]
        r = sum(hits)
        precisions = [sum(hits[: place + 1]) / (place + 1) for place in range(r) if hits[place]]
        rows.append([sum(precisions) / r, hits[0], any(hits[:10])] if r else [np.nan] * 3)
    return np.array(rows, float)


def search(queries, gallery, matches):
    return retrieve(*(F.normalize(torch.tensor(each).float()) for each in (queries, gallery)), matches)


def outcomes_of(queries, gallery, matches):
    values = query_outcomes(search(queries, gallery, matches), matches, is_one_split=queries is gallery)
    rows = dict.fromkeys(values, np.ones(len(queries), np.int32))
    return Outcomes(values, rows, groups=matches.queries.groups)


@dataclass(frozen=True)
class Search:
    classes: int = 5
    items: int = 50
    #: The mean count of an item's images, and whether it varies.
    frames: int = 1
    is_uneven: bool = False
    #: Whether the classes have equally many items. Otherwise an item's class is drawn, by Zipf's law of this power.
    is_balanced: bool = False
    skew: float = 0
    #: The items of a separate gallery, which is the same in every benchmark.
    gallery_items: int = 0
    distance: float = 3.5
    #: Of each encoder. The less, the better.
    blurs: tuple[float, ...] = (0.6, 0.8)

    def draw_classes(self, generator):
        """Return the classes' centres, and how widely each one's items are spread."""
        centres = self.distance * generator.normal(size=(self.classes, WIDTH)) / np.sqrt(WIDTH)
        return centres, np.exp(0.2 * generator.normal(size=(self.classes, 1)))

    def draw_images(self, generator, items):
        shares = np.arange(1.0, self.classes + 1) ** -self.skew
        drawn = generator.choice(self.classes, items, p=shares / shares.sum())
        labels = np.arange(items) % self.classes if self.is_balanced else drawn
        sizes = generator.geometric(1 / self.frames, items) if self.is_uneven else self.frames
        groups = np.repeat(np.arange(items), sizes)
        return Images(labels[groups], groups)

    def embed(self, generator, images, centres, spreads):
        """Return each encoder's embeddings."""

        def noise():
            of_items = generator.normal(size=(images.groups.max() + 1, WIDTH))[images.groups]
            return spreads[images.labels] * (0.9 * of_items + 0.4 * generator.normal(size=of_items.shape))

        places = centres[images.labels] + noise()
        return [places + blur * noise() for blur in self.blurs]

    def comparisons(self, count):
        """Yield for each benchmark the encoders' comparison by metric, or nothing where it has no interval."""
        generator = np.random.default_rng(0)
        classes = self.draw_classes(generator)
        if self.gallery_items:
            gallery = self.draw_images(generator, self.gallery_items)
            galleries = self.embed(generator, gallery, *classes)
            gallery = gallery._replace(groups=gallery.groups + self.items)
        else:
            has_new_classes = has_small_classes(self.draw_images(generator, self.items))
        for _ in range(count):
            images = self.draw_images(generator, self.items)
            if not self.gallery_items and has_small_classes(images) != has_new_classes:
                continue  # Its interval makes the other claim.
            if not self.gallery_items and has_new_classes:
                classes = self.draw_classes(generator)
            queries = self.embed(generator, images, *classes)
            if not self.gallery_items:
                gallery, galleries = images, queries
            matches = Matches(images, gallery)
            found = [rescore(outcomes_of(*each, matches)).metrics for each in zip(queries, galleries, strict=True)]
            if found[0]:
                yield {metric: compared([each[metric] for each in found], images.groups) for metric in METRICS}

    def coverage(self, count):
        """By metric: the true score, and the percentages of intervals of it and of the gain that hold the truth."""
        benchmarks = list(self.comparisons(count))
        found = {}
        for metric in METRICS:
            comparisons = [each[metric] for each in benchmarks]
            ours, theirs = np.mean([each.means for each in comparisons], axis=0)
            scores = [each.intervals[0] for each in comparisons]
            gains = [each.gains_over(1)[0].interval for each in comparisons]
            found[metric] = (ours, share_holding(scores, ours), share_holding(gains, ours - theirs))
        return found


def compared(estimates, groups):
    scores = [
        EncoderScore(SeedSummary.of([each.value]), ImageNoise.of([[each]], groups, False), is_deterministic=True)
        for each in estimates
    ]
    return MetricComparison(scores, higher_is_better=True, is_percent=True)


def share_holding(intervals, truth):
    return 100 * np.mean([each.low <= truth <= each.high for each in intervals])
