"""The arithmetic of retrieval and of its intervals, against plain implementations."""

import numpy as np
import pytest

from ge2ae.data.matches import Images, Matches
from ge2ae.evaluation import ranking
from ge2ae.tasks.rescoring.retrieval import METRICS, rescore
from tests.helpers.retrieval import Search, compared, outcomes_of, plain_scores, search


def drawn(count, classes, groups):
    generator = np.random.default_rng(0)
    images = Images(generator.integers(classes, size=count), groups)
    return generator.normal(size=(count, 6)) + np.eye(6)[images.labels % 6], images


@pytest.mark.parametrize(("count", "classes"), [(90, 3), (60, 30), (7, 2)])
def test_blocks_give_the_scores_of_the_definition(count, classes, monkeypatch):
    monkeypatch.setattr(ranking, "VALUES_AT_ONCE", 5000)
    vectors, images = drawn(count, classes, np.arange(count) // 3)
    expected = plain_scores(vectors, images, vectors, images)
    assert search(vectors, vectors, Matches(images, images)).scores == pytest.approx(np.nan_to_num(expected))


@pytest.mark.parametrize(("size", "metrics"), [(1, slice(None)), (3, slice(1, None))])
def test_an_effect_is_what_the_other_queries_lose_without_the_group(size, metrics):
    """MAP@R has the effects of single images, whose sum only comes near that of a larger group."""
    vectors, images = drawn(45, 5, np.arange(45) // size)
    effects = search(vectors, vectors, Matches(images, images)).effects.sum(1).numpy()
    whole = plain_scores(vectors, images, vectors, images)
    for group in range(45 // size):
        kept = images.groups != group
        without = plain_scores(vectors, images, vectors[kept], Images(*(each[kept] for each in images)))
        assert effects[~kept].sum(0)[metrics] == pytest.approx((whole - without).sum(0)[metrics])


@pytest.mark.parametrize("value", [0, 1])
def test_collapsed_embeddings_score_nothing_in_sorted_files(value):
    images = Images(np.arange(60) // 20, np.arange(60))
    vectors = np.full((60, 24), value)
    assert not search(vectors, vectors, Matches(images, images)).scores.any()


def test_embeddings_that_are_nearly_alike_or_zero_keep_their_order():
    vectors, images = drawn(90, 3, np.arange(90))
    matches = Matches(images, images)
    alike = 1 + vectors / 3000
    assert search(alike, alike, matches).scores == pytest.approx(plain_scores(alike, images, alike, images), abs=0.01)
    gallery = np.where(np.arange(90)[:, None] == 5, 0, vectors)
    assert search(vectors, gallery, matches).scores == pytest.approx(plain_scores(vectors, images, gallery, images))


def test_the_floor_is_what_random_embeddings_score():
    _, images = drawn(40, 8, np.arange(40) // 2)
    generator = np.random.default_rng(1)
    draws = (generator.normal(size=(40, 50)) for _ in range(200))
    found = [rescore(outcomes_of(each, each, Matches(images, images))).metrics for each in draws]
    for metric in METRICS:
        assert found[0][metric].floor == pytest.approx(np.mean([each[metric].value for each in found]), rel=0.08)


def test_a_perfect_score_of_a_few_queries_has_a_wide_interval():
    labels = np.append(np.arange(48) // 2, np.arange(24, 524))
    images = Images(labels, np.arange(548))
    vectors = np.eye(524)[labels]
    estimate = rescore(outcomes_of(vectors, vectors, Matches(images, images))).metrics["recall_at_1"]
    (interval,) = compared([estimate], images.groups).intervals
    assert (interval.low, interval.high) == (pytest.approx(85, abs=3), 100)


def test_few_groups_have_no_interval():
    vectors, images = drawn(60, 3, np.arange(60) // 10)
    rescored = rescore(outcomes_of(vectors, vectors, Matches(images, images)))
    assert (rescored.metrics, tuple(rescored.no_interval)) == ({}, METRICS)


@pytest.mark.parametrize("benchmark", [Search(8, 40, frames=2), Search(25, 50, is_balanced=True, distance=5)])
def test_the_intervals_cover(benchmark):
    """So few benchmarks tell the coverage only to three points. tools/benchmarks/retrieval.py has more."""
    found = benchmark.coverage(200)
    assert all(92 <= share <= 99 for metric in METRICS[:2] for share in found[metric][1:]), found
