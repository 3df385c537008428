"""What the stored per-image outcomes add to a row: the noise of the test images, and the scores of each class."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ge2ae.data.class_names import class_name, distinct_name
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.stats.intervals import ImageNoise
from ge2ae.records.outcomes import Outcomes
from ge2ae.records.result import OUTCOMES_NAME, PERCENT, Record
from ge2ae.tasks import Task
from ge2ae.tasks.rescoring.estimates import Confusions, Estimate, Rescored, commonest_pairs
from ge2ae.utils.errors import UserError

MAX_CONFUSIONS = 10
#: How many classes and confusions a report's summary names.
MAX_IN_SUMMARY = 3
#: mmseg rounds its percentages to two decimals, and sums pixels in fp32.
TOLERANCE_IN_POINTS = 0.011
RELATIVE_TOLERANCE = 1e-4
#: Any other score may lie near 0, as R² does. It may differ by this share of the spread of its jackknife values.
TOLERANCE_IN_SPREAD = 1e-2


class Confusion(NamedTuple):
    """One cell of a confusion matrix, off its diagonal."""

    truth: str
    predicted: str
    #: The mean count in one run.
    cases: float
    #: The percentage of the true class's images or pixels.
    share: float


@dataclass(frozen=True)
class ClassReport:
    """An encoder's score in each class, and its commonest confusions."""

    #: Such as `IoU`.
    measures: list[str]
    #: The worst class first. A class with nothing to score is left out.
    names: list[str]
    #: (classes, measures), as means over the runs.
    scores: np.ndarray
    #: The commonest first.
    confusions: list[Confusion]
    #: What a confusion counts: images or pixels.
    unit: str
    #: The indices of the true and the predicted class of each confusion.
    pairs: list[tuple[int, int]] = field(default_factory=list)

    @property
    def summary(self) -> str:
        """A note that names the worst classes and the commonest confusions."""
        lowest = zip(self.names[:MAX_IN_SUMMARY], self.scores[:, 0], strict=False)
        worst = ", ".join(f"{name} ({score:.1f})" for name, score in lowest)
        text = f"the lowest {self.measures[0]} is in {worst}."
        commonest = ", ".join(
            f"{each.truth} for {each.predicted} ({each.share:.0f}% of its {self.unit})"
            for each in self.confusions[:MAX_IN_SUMMARY]
        )
        return f"{text} Most often it takes {commonest}." if commonest else text


@dataclass(frozen=True)
class PerImageStats:
    """What the outcomes of one encoder's runs in one table give."""

    #: By metric.
    noise: dict[str, ImageNoise] = field(default_factory=dict)
    classes: ClassReport | None = None
    #: Why outcomes that exist are not used.
    warning: str | None = None
    #: By metric, why no honest interval can be had.
    no_interval: dict[str, str] = field(default_factory=dict)


NO_PER_IMAGE_STATS = PerImageStats()


def read_per_image_stats(
    seeds: Sequence[Sequence[Run]], task: Task | None, metrics: Sequence[str], images: int, groups: np.ndarray | None
) -> PerImageStats:
    """Score the outcomes of an encoder's runs again, and estimate the noise of the test images from them.

    Outcomes count only if every run has them for all images, and if they reproduce its recorded score.

    Args:
        seeds: The runs of each seed.
        task: The table's task, if it is installed.
        metrics: The encoder's metrics, the headline first.
        images: The number of scored images.
        groups: The table's groups, so that gains are paired also with a run that was stored without any.
    """
    runs = [run for seed in seeds for run in seed]
    if not all(run.has(OUTCOMES_NAME) for run in runs) or images < 2:
        return _from_records([run.record for run in runs])
    try:
        rescore = task.load_rescoring() if task else None
        if rescore is None:
            raise UserError("No installed task knows how to score them.")
        rescored, class_names = zip(*(_rescore_run(run, rescore, images, groups) for run in runs), strict=True)
    except Exception as error:  # It may be a plug-in's code, and raise anything.
        cause = str(error) if isinstance(error, UserError) else f"Scoring them raised {error!r}."
        return PerImageStats(warning=f"the outcomes of its images are not used. {cause}")

    estimates = {run.folder: each.metrics for run, each in zip(runs, rescored, strict=True)}
    groups = np.arange(images) if groups is None else groups
    noise = {}
    mismatched = []
    for metric in metrics:
        if not all(metric in each.metrics for each in rescored):
            continue
        if all(_reproduces(estimates[run.folder][metric], run.record, metric) for run in runs):
            by_seed = [[estimates[run.folder][metric] for run in seed] for seed in seeds]
            noise[metric] = ImageNoise.of(by_seed, groups, runs[0].record.dataset.is_cross_validated)
        else:
            mismatched.append(metric)

    no_interval = {metric: reason for each in rescored for metric, reason in each.no_interval.items()}
    report = class_report(rescored, class_names[0]) if metrics and metrics[0] in noise | no_interval else None
    if not mismatched:
        return PerImageStats(noise, report, no_interval=no_interval)
    names = ", ".join(mismatched)
    warning = f"the outcomes of its images do not give the recorded {names}, so they are not used for that."
    return PerImageStats(noise, report, warning, no_interval)


def rescore_on_classes(
    seeds: Sequence[Sequence[Run]], task: Task, classes: Set[str]
) -> tuple[dict[str, list[list[float]]], PerImageStats] | None:
    """Score an encoder's runs on the images of some classes alone, if its outcomes can tell.

    Returns:
        By metric, the scores of each seed's runs. Then the noise of those images.
    """
    rescore = task.load_rescoring()
    if rescore is None or len(classes) < 2:
        return None

    def estimate(run: Run) -> tuple[Mapping[str, Estimate], np.ndarray] | None:
        outcomes = run.outcomes()
        labels = rescore(outcomes).image_classes
        if labels is None:
            return None
        kept = [label for label in np.unique(labels).tolist() if class_name(label, outcomes.classes) in classes]
        part = _select_images(outcomes, np.isin(labels, kept))
        return rescore(part).metrics, np.arange(part.image_count) if part.groups is None else part.groups

    found = [list(filter(None, map(estimate, seed))) for seed in seeds]
    if not all(found):
        return None
    first, groups = found[0][0]
    names = [name for name in first if all(name in metrics for seed in found for metrics, _ in seed)]
    estimates = {name: [[metrics[name] for metrics, _ in seed] for seed in found] for name in names}
    values = {name: [[each.value for each in seed] for seed in own] for name, own in estimates.items()}
    return values, PerImageStats({name: ImageNoise.of(own, groups, False) for name, own in estimates.items()})


def _select_images(outcomes: Outcomes, is_kept: np.ndarray) -> Outcomes:
    return replace(
        outcomes,
        values={name: values[is_kept[outcomes.image_of(name)]] for name, values in outcomes.values.items()},
        rows={name: rows[is_kept] for name, rows in outcomes.rows.items()},
        groups=None if outcomes.groups is None else np.unique(outcomes.groups[is_kept], return_inverse=True)[1],
        folds=None if outcomes.folds is None else outcomes.folds[is_kept],
    )


def read_image_groups(runs: Sequence[Run], images: int) -> np.ndarray | None:
    """Return each scored image's group, by the run that found the fewest. `None` if each image is one."""
    grouped = [run for run in runs if (run.record.dataset.groups or images) < images and run.has(OUTCOMES_NAME)]
    for run in sorted(grouped, key=lambda run: (run.record.dataset.groups, run.record.run_key)):
        with suppress(UserError):
            outcomes = run.outcomes()
            if outcomes.image_count == images:
                return outcomes.groups
    return None


def class_report(runs: Sequence[Rescored], names: Sequence[str]) -> ClassReport | None:
    """Average each class's scores over some runs, and pool their confusions. `None` for a task without classes."""
    measures = list(runs[0].classes)
    if not measures:
        return None
    class_counts = [len(run.classes[measures[0]]) for run in runs]
    scores = np.full((len(runs), max(class_counts), len(measures)), np.nan)
    for number, (run, count) in enumerate(zip(runs, class_counts, strict=True)):
        scores[number, :count] = np.transpose([run.classes[measure] for measure in measures])

    is_scored = ~np.isnan(scores[..., 0])
    labels = np.flatnonzero(is_scored.any(0))
    means = np.nanmean(scores[:, labels], axis=0)
    order = means[:, 0].argsort(kind="stable")
    matrices = [run.confusions for run in runs if run.confusions]
    confusions = _commonest_confusions(matrices, names) if matrices else {}
    return ClassReport(
        measures=measures,
        names=[class_name(label, names) for label in labels[order].tolist()],
        scores=means[order],
        confusions=list(confusions.values()),
        unit=matrices[0].unit if matrices else "",
        pairs=list(confusions),
    )


def _commonest_confusions(matrices: Sequence[Confusions], names: Sequence[str]) -> dict[tuple[int, int], Confusion]:
    """Return the largest cells off the diagonal of the sum of some sparse confusion matrices."""
    labels, predicted, counts = (np.concatenate([matrix[column] for matrix in matrices]) for column in range(3))
    class_sizes = np.bincount(labels, counts)
    return {
        (truth, guess): Confusion(
            truth=distinct_name(truth, names),
            predicted=distinct_name(guess, names),
            cases=cases / len(matrices),
            share=float(100 * cases / class_sizes[truth]),
        )
        for (truth, guess), cases in commonest_pairs(labels, predicted, counts, MAX_CONFUSIONS).items()
    }


def _from_records(records: Sequence[Record]) -> PerImageStats:
    """Take the classes' scores from the records, which hold nothing of the images' noise."""
    stored = [record.class_scores for record in records if record.class_scores]
    if not stored or len(stored) < len(records) or len({tuple(each.measures) for each in stored}) > 1:
        return NO_PER_IMAGE_STATS
    runs = [Rescored({}, {name: np.array(scores, float) for name, scores in each.measures.items()}) for each in stored]
    return PerImageStats(classes=class_report(runs, stored[0].names))


def _rescore_run(
    run: Run, rescore: Callable[[Outcomes], Rescored], images: int, groups: np.ndarray | None
) -> tuple[Rescored, Sequence[str]]:
    """Score a run's outcomes under the table's groups. Return the estimates, and the names of the classes."""
    outcomes = run.outcomes()
    if outcomes.image_count != images:
        raise UserError(f"{OUTCOMES_NAME} has {outcomes.image_count} images, and the table has {images}.")
    return rescore(replace(outcomes, groups=groups)), outcomes.classes


def _reproduces(estimate: Estimate, record: Record, metric: str) -> bool:
    """Tell whether an estimate equals the recorded score, and has a finite jackknife."""
    if not np.isfinite(estimate.without).all():
        return False
    is_percent = record.info(metric).unit == PERCENT
    tolerance = TOLERANCE_IN_POINTS if is_percent else TOLERANCE_IN_SPREAD * np.std(estimate.without)
    return math.isclose(estimate.value, record.metrics[metric], rel_tol=RELATIVE_TOLERANCE, abs_tol=tolerance)
