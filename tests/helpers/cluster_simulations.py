"""Clusters fresh sets of synthetic embeddings of two encoders, to see how often the intervals of NMI hold."""

from dataclasses import dataclass

import numpy as np
import torch

from ge2ae.evaluation.clustering import Ge2AEKMeansHead
from ge2ae.leaderboard.stats.intervals import EncoderScore, ImageNoise, MetricComparison, SeedSummary
from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.rescoring.clustering import rescore

WIDTH = 8


def clustered(labels, clusters, groups=None):
    values = {"label": np.asarray(labels), "clusters": np.asarray(clusters)}
    return Outcomes(values, dict.fromkeys(values, np.ones(len(labels), int)), groups=groups)


@dataclass(frozen=True)
class Blobs:
    """Each class is a Gaussian blob. An item lies alike in both encoders' blobs, and its frames lie close together."""

    classes: int
    items: int
    frames: int = 1
    separation: float = 1.0

    def comparison(self, generator):
        fixed = np.random.default_rng(0)
        groups = np.repeat(np.arange(self.items), self.frames)
        labels = generator.integers(self.classes, size=self.items)[groups]
        shared = generator.normal(size=(self.items, WIDTH))
        scores = []
        for skill in (1, 0.85):
            centres = skill * self.separation * fixed.normal(size=(self.classes, WIDTH))
            items = 0.8 * shared + 0.6 * generator.normal(size=shared.shape)
            vectors = centres[labels] + items[groups] + 0.3 * generator.normal(size=(len(groups), WIDTH))
            clusters = Ge2AEKMeansHead().fit(torch.from_numpy(vectors), torch.from_numpy(labels))
            estimate = rescore(clustered(labels, clusters, groups)).metrics["nmi"]
            noise = ImageNoise.of([[estimate]], groups, is_cross_validated=False)
            scores.append(EncoderScore(SeedSummary.of([estimate.value]), noise, is_deterministic=True))
        return MetricComparison(scores, higher_is_better=True, is_percent=True)

    def coverage(self, count):
        """The percentages of the scores' and the gains' intervals that hold their mean over all sets."""
        generator = np.random.default_rng(2)
        comparisons = [self.comparison(generator) for _ in range(count)]
        truths = np.mean([each.means for each in comparisons], axis=0)
        bounds = np.array([[interval[:2] for interval in each.intervals] for each in comparisons])
        gains = np.array([each.gains_over(1)[0].interval[:2] for each in comparisons])
        return _share_within(bounds, truths), _share_within(gains, truths[0] - truths[1])


def _share_within(bounds, truth):
    return 100 * np.mean((bounds[..., 0] <= truth) & (truth <= bounds[..., 1]))
