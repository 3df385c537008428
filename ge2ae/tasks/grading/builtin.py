"""The grades of the built-in tasks. Each keeps only the small arrays that it needs, since a page holds many."""

import math

import numpy as np

from ge2ae.data.class_names import distinct_name
from ge2ae.data.drawing import MIN_SHOWN_SCORE
from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.grading.grades import Answer, Grades, ImageConfusions
from ge2ae.tasks.rescoring.classification import NO_CLASS
from ge2ae.tasks.rescoring.detection import MATCHED, MISSED
from ge2ae.utils.errors import format_list

#: The most labels of one image that are named.
MAX_NAMED = 8
#: The fewest significant digits of a number that is shown.
DIGITS = 4
DETECTION_RULE = f"A detection counts from a score of {MIN_SHOWN_SCORE}, and finds an object at a box IoU of 0.5."


def classification(outcomes: Outcomes) -> Grades:
    """Put the confidently wrong images first."""
    labels = outcomes["label"]
    predicted = outcomes["predicted"][:, 0].copy()
    confidence = outcomes.values.get("confidence")  # The oldest outcomes have none.
    classes = outcomes.classes

    def answer(image: int) -> Answer:
        truth = distinct_name(labels[image], classes)
        if predicted[image] == NO_CLASS:
            return Answer(truth, "no answer")
        probability = None if confidence is None else float(confidence[image])
        return Answer(truth, distinct_name(predicted[image], classes), probability)

    return Grades(
        (predicted != labels).astype(float),
        answer,
        order="the most confident first",
        severity=confidence,
        is_right_or_wrong=True,
        truths=labels,
        confusions=_one_each(labels, predicted, predicted != NO_CLASS),
    )


def retrieval(outcomes: Outcomes) -> Grades:
    """Count a query as wrong if its nearest image is of another class, and put the lowest MAP@R first."""
    labels = outcomes["label"]
    nearest = outcomes["nearest"]
    precision = outcomes["scores"][:, 0].astype(float)
    is_scored = outcomes["matches"] > 0
    classes = outcomes.classes

    def answer(image: int) -> Answer:
        found = f"{distinct_name(nearest[image], classes)} is nearest, MAP@R {100 * precision[image]:.0f}"
        return Answer(distinct_name(labels[image], classes), found)

    return Grades(
        np.where(is_scored, nearest != labels, np.nan),
        answer,
        order="the lowest MAP@R first",
        severity=-precision,
        is_right_or_wrong=True,
        truths=labels,
        confusions=_one_each(labels, nearest, is_scored),
        remark="A query is wrong if its nearest image is of another class.",
    )


def clustering(outcomes: Outcomes) -> Grades:
    """Count an image as wrong if another class is commoner in its cluster, and put the most isolated first."""
    labels = outcomes["label"]
    clusters = outcomes["clusters"][:, 0].copy()
    pairs, pair_of_image, sizes = np.unique(np.c_[clusters, labels], axis=0, return_inverse=True, return_counts=True)
    by_size = sizes.argsort(kind="stable")
    commonest = dict(pairs[by_size].tolist())  # The last of each cluster stays.
    most = np.zeros(clusters.max() + 1, int)
    np.maximum.at(most, pairs[:, 0], sizes)
    alike = sizes[pair_of_image.ravel()]
    is_wrong = alike < most[clusters]
    classes = outcomes.classes

    def answer(image: int) -> Answer:
        leading = commonest[clusters[image]] if is_wrong[image] else labels[image]
        return Answer(distinct_name(labels[image], classes), f"in a cluster of {distinct_name(leading, classes)}")

    return Grades(
        is_wrong.astype(float),
        answer,
        order="the rarest in their cluster first",
        severity=-alike / np.bincount(clusters)[clusters],
        is_right_or_wrong=True,
        truths=labels,
        remark="An image is wrong if another class is commoner in its cluster, in the first run of k-means.",
    )


def multi_label(outcomes: Outcomes) -> Grades:
    """Count each image's wrong labels, and among equals put the most confident first."""
    is_true = outcomes["target"].astype(bool)
    is_predicted = outcomes["logits"] > 0
    is_wrong = is_true != is_predicted
    classes = outcomes.classes

    def names(is_listed: np.ndarray, is_mistake: np.ndarray) -> str:
        labels = np.flatnonzero(is_listed).tolist()
        labels.sort(key=lambda label: not is_mistake[label])  # A long list is cut off, so the mistakes come first.
        return format_list((distinct_name(label, classes) for label in labels), MAX_NAMED) or "no label"

    def answer(image: int) -> Answer:
        return Answer(names(is_true[image], is_wrong[image]), names(is_predicted[image], is_wrong[image]))

    return Grades(
        is_wrong.sum(1).astype(float),
        answer,
        order="those with the most wrong labels first",
        severity=np.where(is_wrong, abs(outcomes["logits"]), 0).sum(1),
        truths=is_true,
        remark="A label is predicted if its probability is above 50%.",
    )


def regression(outcomes: Outcomes) -> Grades:
    """Put the largest absolute error first."""
    targets = outcomes["target"]
    predicted = outcomes["predicted"]
    errors = abs(predicted - targets)

    def answer(image: int) -> Answer:
        return Answer(format_number(targets[image], errors[image]), format_number(predicted[image], errors[image]))

    return Grades(errors, answer, order="the largest error first", truths=targets)


def segmentation(outcomes: Outcomes) -> Grades:
    """Put the largest share of wrong pixels first."""
    pixels = ImageConfusions(outcomes.image_of("label"), outcomes["label"], outcomes["predicted"], outcomes["pixels"])
    labelled = np.bincount(pixels.image, pixels.counts, outcomes.image_count)
    wrong = np.bincount(pixels.image, pixels.counts * (pixels.label != pixels.predicted), outcomes.image_count)
    shares = wrong / np.where(labelled > 0, labelled, np.nan)

    def answer(image: int) -> Answer:
        return Answer("", f"{shares[image]:.1%} of the labelled pixels are wrong")

    return Grades(shares, answer, order="the largest share of wrong pixels first", truths=labelled, confusions=pixels)


def detection(outcomes: Outcomes) -> Grades:
    """Put the most missed objects and false detections first."""
    is_shown = outcomes["score"] >= MIN_SHOWN_SCORE
    images = outcomes.image_of("label")[is_shown]
    verdicts = outcomes["box_match"][is_shown, 0]
    objects = outcomes.rows["object_label"]
    found = np.bincount(images[verdicts == MATCHED], minlength=outcomes.image_count)
    false = np.bincount(images[verdicts == MISSED], minlength=outcomes.image_count)
    missed = objects - found

    def answer(image: int) -> Answer:
        truth = "1 object" if objects[image] == 1 else f"{objects[image]} objects"
        return Answer(truth, f"{found[image]} found, {missed[image]} missed, {false[image]} false")

    return Grades(
        (missed + false).astype(float),
        answer,
        order="those with the most missed objects and false detections first",
        truths=objects,
        remark=DETECTION_RULE,
    )


def format_number(value: float, error: float = 0) -> str:
    """Write a number with all of its whole digits, and with enough others to show two of `error`."""
    size = abs(value) or 1
    whole = math.log10(size) + 1
    telling = math.log10(size / error) + 3 if error else 0
    return f"{value:.{min(int(max(DIGITS, whole, telling)), 15)}g}"


def _one_each(labels: np.ndarray, predicted: np.ndarray, has_answer: np.ndarray) -> ImageConfusions:
    images = np.flatnonzero(has_answer)
    return ImageConfusions(images, labels[images], predicted[images], np.ones_like(images))
