"""Synthetic benchmarks of `multi-label` and `regression`, whose intervals come from the leaderboard's own code.

Each target is a function of a hidden normal value. An encoder sees that value through noise, half of which it shares
with the other encoder. The images of a group share most of both. The truth is the score on very many new images.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri

from ge2ae.data.splitting import assign_folds
from ge2ae.data.strata import stratify
from ge2ae.evaluation.multi_label import Ge2AEMultiLabelHead
from ge2ae.evaluation.regression import Ge2AERidgeHead
from ge2ae.leaderboard.stats.intervals import EncoderScore, ImageNoise, MetricComparison, SeedSummary
from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks import find_task

#: The share of a hidden value's variance that the images of a group have in common, and that all targets have.
IN_GROUP, IN_ALL_TARGETS = 0.85, 0.15
NOISE_FEATURES = 12


class Drawn(NamedTuple):
    groups: np.ndarray
    targets: np.ndarray
    #: For each encoder, what it sees of each target's hidden value.
    views: list[np.ndarray]
    folds: np.ndarray | None = None


def outcomes_of(groups=None, folds=None, **values):
    rows = np.ones(len(values["target"]), np.int32)
    return Outcomes(values, dict.fromkeys(values, rows), groups=groups, folds=folds)


def plain_average_precision(targets, scores):
    """For each column, where no scores tie."""
    ranked = np.take_along_axis(targets, np.argsort(-scores, axis=0), axis=0)
    return 100 * (ranked * ranked.cumsum(0) / np.arange(1, len(ranked) + 1)[:, None]).sum(0) / ranked.sum(0)


@dataclass(frozen=True)
class World:
    items: int
    #: The mean count of an item's images, and whether it varies.
    frames: int = 1
    is_uneven: bool = False
    #: The correlation of the better encoder's view with the hidden value.
    skill: float = 0.8
    #: With folds, the real head is cross-validated with a fixed penalty, and the truth is the score of its fit to all.
    folds: int = 0

    @property
    def skills(self):
        return self.skill, np.tanh(0.8 * np.arctanh(self.skill))

    def draw(self, generator, items=None):
        """Draw the scored images, or that many new ones, which have no groups."""
        sizes = generator.geometric(1 / self.frames, self.items) if self.is_uneven else [self.frames] * self.items
        groups = np.arange(items) if items else np.repeat(np.arange(self.items), sizes)

        def mixed(share, shared, own):
            return np.sqrt(share) * shared + np.sqrt(1 - share) * own

        def noise():
            own = generator.standard_normal((len(groups), self.width + 1), np.float32)
            if len(groups) > groups[-1] + 1:
                own = mixed(IN_GROUP, generator.standard_normal((self.items, self.width + 1))[groups], own)
            return mixed(IN_ALL_TARGETS, own[:, :1], own[:, 1:])

        hidden, shared = noise(), noise()
        views = [mixed(skill**2, hidden, mixed(0.5, shared, noise())) for skill in self.skills]
        data = Drawn(groups, self.targets(hidden), views)
        if items or not self.folds:
            return data
        strata = stratify(self.labels(data.targets), groups)
        folds = assign_folds(strata.groups, strata.classes, generator.random(self.items), self.folds)
        return data._replace(folds=folds[strata.images])

    def cross_validated(self, generator, data, new):
        """Yield each encoder's out-of-fold outputs, and those for the new images of its fit to all."""
        head, targets = self.head(), torch.from_numpy(data.targets)

        def features(view, groups):
            useless = generator.standard_normal((groups[-1] + 1, NOISE_FEATURES))[groups]
            return torch.from_numpy(np.hstack([view, useless])).float()

        for view, new_view in zip(data.views, new.views, strict=True):
            own, outputs = features(view, data.groups), np.zeros(data.targets.shape)
            for is_held in (data.folds == fold for fold in range(self.folds)):
                head.fit(own[~is_held], targets[~is_held])
                outputs[is_held] = head((own[is_held],))
            head.fit(own, targets)
            yield outputs, head((features(new_view, new.groups),)).numpy()

    def coverage(self, count, new_images=200_000):
        """By metric, the percentages of intervals of a score and of a gain that hold the truth, and of refusals."""
        generator, task = np.random.default_rng(0), find_task(self.kind)
        new = self.draw(generator, new_images)
        truths = [self.truth(new.targets, outputs) for outputs in self.outputs(new)]
        hits = {metric: [] for metric in task.metrics}
        for _ in range(count):
            data = self.draw(generator)
            outputs = self.outputs(data)
            if self.folds:
                outputs, new_outputs = zip(*self.cross_validated(generator, data, new), strict=True)
                truths = [self.truth(new.targets, each) for each in new_outputs]
            rescored = [task.load_rescoring()(self.outcomes(data, each)) for each in outputs]
            for metric in rescored[0].metrics:
                ours, theirs = (truth[metric][data.targets.any(0)].mean() for truth in truths)
                comparison = self.compared([each.metrics[metric] for each in rescored], data, task.metrics[metric])
                score, gain = comparison.intervals[0], comparison.gains_over(1)[0].interval
                true_gain = comparison.sign * (ours - theirs)
                hits[metric].append((score.low <= ours <= score.high, gain.low <= true_gain <= gain.high))
        return {
            metric: (*100 * np.mean(found, axis=0), 100 - 100 * len(found) / count) for metric, found in hits.items()
        }

    def compared(self, estimates, data, metric):
        scores = [
            EncoderScore(SeedSummary.of([each.value]), ImageNoise.of([[each]], data.groups, bool(self.folds)), True)
            for each in estimates
        ]
        return MetricComparison(scores, metric.higher_is_better, metric.unit == "%")


@dataclass(frozen=True)
class Labels(World):
    #: The number of labels, and the prevalence of the commonest and of the rarest.
    width: int = 5
    prevalence: tuple[float, float] = (0.4, 0.15)
    kind = "multi-label"

    def targets(self, hidden):
        return hidden > -ndtri(np.geomspace(*self.prevalence, self.width))

    def labels(self, targets):
        return [np.flatnonzero(row).tolist() for row in targets]

    def outputs(self, data):
        return data.views

    def head(self):
        return Ge2AEMultiLabelHead(self.width, l2=3.0, max_iterations=15)

    def outcomes(self, data, outputs):
        return outcomes_of(data.groups, data.folds, target=data.targets, logits=outputs)

    def truth(self, targets, outputs):
        return {"map": plain_average_precision(targets, outputs)}


@dataclass(frozen=True)
class Numbers(World):
    #: With 0 the target is normal, and else log-normal with this standard deviation of its logarithm.
    spread: float = 0.0
    #: Whether predictions follow the skew, where a linear head on such features would not.
    is_curved: bool = False
    width = 1
    kind = "regression"

    def targets(self, hidden):
        return (np.exp(self.spread * hidden) if self.spread else hidden).astype(float)

    def labels(self, targets):
        return targets[:, 0].tolist()

    def outputs(self, data):
        spread, expected = self.spread, zip(self.skills, data.views, strict=True)
        if self.is_curved:
            return [np.exp(spread * skill * view + spread**2 * (1 - skill**2) / 2) for skill, view in expected]
        return [
            np.exp(spread**2 / 2) * (1 + spread * skill * view) if spread else skill * view for skill, view in expected
        ]

    def head(self):
        return Ge2AERidgeHead(l2=10.0)

    def outcomes(self, data, outputs):
        return outcomes_of(data.groups, data.folds, target=data.targets[:, 0], predicted=outputs[:, 0])

    def truth(self, targets, outputs):
        errors = outputs - targets
        return {"r2": 1 - np.mean(errors**2, axis=0) / targets.var(0), "mae": abs(errors).mean(0)}
