"""Each task's order of mistakes and its words for them, on outcomes that are small enough to work out by hand."""

import numpy as np
import pytest

from ge2ae.leaderboard.graded import compare_runs
from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks import Task, built_in_tasks, find_task


def graded(kind, **columns):
    rows = zip(*columns.values(), strict=True)
    images = [{name: np.array(value) for name, value in zip(columns, row, strict=True)} for row in rows]
    return find_task(kind).load_grading()(Outcomes.of(images, ["cat", "dog", "7"]))


CASES = {
    "knn": (
        {"label": [0, 1, 2, 0], "predicted": [[[0]], [[0]], [[1]], [[-1]]], "confidence": [1, 0.5, 0.75, 0]},
        {2: ("class 7", "dog", 0.75), 1: ("dog", "cat", 0.5), 3: ("cat", "no answer", None)},
    ),
    "retrieval": (
        {
            "label": [0, 1, 2, 0],
            "nearest": [0, 0, 0, 1],
            "matches": [2, 2, 0, 2],
            "scores": [[[x]] for x in (1, 0.25, 0, 0)],
        },
        {3: ("cat", "dog is nearest, MAP@R 0", None), 1: ("dog", "cat is nearest, MAP@R 25", None)},
    ),
    "clustering": (
        {"label": [0, 0, 1, 1, 1, 1, 0, 0, 1], "clusters": [[[n]] for n in (0, 0, 0, 1, 1, 1, 1, 2, 2)]},
        {6: ("cat", "in a cluster of dog", None), 2: ("dog", "in a cluster of cat", None)},
    ),
    "multi-label": (
        {"target": [[[1, 0, 0]]] * 4, "logits": [[[1, -1, -1]], [[-1, -1, -1]], [[1, 5, -1]], [[-1, 1, -1]]]},
        {3: ("cat", "dog", None), 2: ("cat", "dog, cat", None), 1: ("cat", "no label", None)},
    ),
    "regression": (
        {"target": [1.0, 1000, 5], "predicted": [1.0, 1000.25, 2]},
        {2: ("5", "2", None), 1: ("1000", "1000.25", None)},
    ),
    "upernet": (
        {
            "label": [[0, 0], [1, 1], np.zeros(0, int), [1]],
            "predicted": [[0, 1], [1, 0], np.zeros(0, int), [1]],
            "pixels": [[900, 100], [5, 5], np.zeros(0, int), [9]],
        },
        {
            1: ("", "50.0% of the labelled pixels are wrong", None),
            0: ("", "10.0% of the labelled pixels are wrong", None),
        },
    ),
    "frozen-det": (
        {
            "object_label": [[0], [0, 1], [0]],
            "label": [[0, 0], [0, 1], [0, 0]],
            "score": [[0.9, 0.1], [0.9, 0.2], [0.9, 0.8]],
            "box_match": [[[1], [0]], [[0], [1]], [[-1], [0]]],
        },
        {1: ("2 objects", "0 found, 2 missed, 1 false", None), 2: ("1 object", "0 found, 1 missed, 1 false", None)},
    ),
}


@pytest.mark.parametrize("kind", CASES)
def test_the_worst_come_first(kind):
    columns, expected = CASES[kind]
    grades = graded(kind, **columns)
    assert [(image, grades.answer(image)) for image in grades.worst_first()] == list(expected.items())


def test_two_classes_of_one_name_are_told_apart():
    outcomes = Outcomes.of([{"label": np.array(0), "predicted": np.array([[1]])}], ["crane", "crane"])
    assert find_task("knn").load_grading()(outcomes).answer(0) == ("crane (0)", "crane (1)", None)


def test_an_image_that_is_not_scored_counts_for_neither_run():
    columns, _ = CASES["retrieval"]
    own, other = graded("retrieval", **columns), graded("retrieval", **columns | {"nearest": [0, 1, 2, 2]})
    assert compare_runs(own, other) == (0, 1, 1, 1)


def test_every_task_with_a_score_grades_and_a_plugin_does_where_it_keeps_the_usual_outcomes():
    assert all(task.load_grading() for task in built_in_tasks() if task.metrics)
    assert Task("mine", "masks", 1).load_grading() is find_task("upernet").load_grading()
    assert Task("mine", "masks", 1, rescoring="mine:rescore").load_grading() is None
    assert Task("mine", "depth", 1).load_grading() is None
