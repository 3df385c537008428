"""The grid of a sweep, and the images that it is judged on."""

import ast

import numpy as np
import pytest
from mmengine import Config

from ge2ae.benchmark.planner import plan_jobs
from ge2ae.benchmark.suite import Suite, TransferStep
from ge2ae.config.loading import load_config
from ge2ae.config.sweep import choice, with_sweep
from ge2ae.runs.planning import plan_run
from ge2ae.utils.grid_search import MAX_WIDENINGS, best_candidate, extend_grid
from tests.helpers.advice import Advice


def plans(suite, out, **overrides):
    jobs = [each.job for each in plan_jobs(suite, out, overrides, 1) if not (each.job.trials or each.job.widens)]
    return [plan_run(Config(ast.literal_eval(job.recipe))) for job in jobs]


def test_a_sweep_never_tunes_on_the_held_out_images_that_it_reports(shapes, encoder_file, tmp_path):
    task = TransferStep(kind="finetune", data=str(shapes["classes"]), data_options={"hold_out": True})
    suite = Suite(tasks=[task], encoders=[str(encoder_file)])
    (reported,) = plans(suite, tmp_path)
    suite.sweep = 3
    trials = plans(suite, tmp_path)
    assert [len(trial.dataset.samples) for trial in trials] == [12] * 3
    assert {sample["img_path"] for trial in trials for sample in trial.dataset.samples}.isdisjoint(
        sample["img_path"] for sample in reported.dataset.eval.samples
    )


@pytest.mark.parametrize(
    ("peak", "expected"),
    [(10, [1, 10, 100]), (0.1, [0.01, 0.1, 1, 10, 100]), (1e9, [10**n for n in range(3 + MAX_WIDENINGS)])],
)
def test_a_grid_widens_until_its_best_lies_inside_or_the_cap_is_reached(peak, expected):
    def score(rate):
        return -abs(np.log(rate / peak))

    assert extend_grid([1, 10, 100], [score(rate) for rate in (1, 10, 100)], 10, score) == (
        expected,
        list(map(score, expected)),
    )


def test_a_grid_that_diverges_throughout_widens_downwards():
    assert extend_grid([10, 100], [None, None], 10, {1: 50.0, 0.1: 20.0}.get) == (
        [0.1, 1, 10, 100],
        [20.0, 50.0, None, None],
    )


def test_a_rate_that_depends_on_the_size_can_be_swept():
    assert with_sweep(load_config("segmentation/upernet_paper.py"), 3).swept_rates == [3.33e-5, 1e-4, 3e-4]


def test_a_sweep_of_an_error_takes_the_lowest():
    grid, scores = extend_grid([1, 3, 9], [3.0, 2.0, 1.0], 3, {27: 0.5, 81: 0.7}.get, higher_is_better=False)
    assert (grid, best_candidate(grid, scores, higher_is_better=False)) == ([1, 3, 9, 27, 81], 27)


def test_a_lower_rate_lowers_the_grid_in_which_all_diverged():
    recipe = with_sweep(load_config("classification/finetune_quick.py", {"optim_wrapper.optimizer.lr": 90}), 3)
    Advice("Lower optim_wrapper.optimizer.lr with").refusing(choice, recipe, [None] * 3)
    lower = with_sweep(load_config("classification/finetune_quick.py", {"optim_wrapper.optimizer.lr": 0.009}), 3)
    assert choice(lower, [50.0, 60.0, None])["rate"] == 0.009
