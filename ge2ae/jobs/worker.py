"""The process of one job: `python -m ge2ae.jobs.worker OUT NAME`, alone or as each rank under torchrun."""

import ast
import os
import sys
from datetime import timedelta
from pathlib import Path

from ge2ae.compat.distributed import join_process_group

from mmengine import Config

from ge2ae.benchmark import run, sweep
from ge2ae.benchmark.job_files import JobFolder, State
from ge2ae.benchmark.plan import plan_run
from ge2ae.choosing import widened
from ge2ae.console import say
from ge2ae.engine.ranks import on_main
from ge2ae.errors import Diverged, UserError
from ge2ae.exits import exit_status
from ge2ae.jobs.places import FEATURES, RunIndex
from ge2ae.storage import fingerprint


def work(folder: JobFolder) -> None:
    launcher = "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"
    join_process_group(launcher, timedelta(hours=6))  # Rank 0 may wait for features that another job computes.
    job = folder.job()
    recipe = Config(ast.literal_eval(job.recipe))
    trials = [_finished(JobFolder(folder.out, name)) for name in job.trials]
    if job.widens:
        state = _widen(recipe, trials, folder.out, launcher)
    elif trials:  # The job that widened the grid holds all of its scores.
        scores = trials[-1].scores or [trial.score for trial in trials]
        state = _run(sweep.tuned(recipe, scores, trials[-1].rates), folder.out, launcher)
    else:
        state = _run(recipe, folder.out, launcher)
    on_main(lambda: folder.write(state))


def _run(recipe: Config, out: Path, launcher: str) -> State:
    plan = plan_run(recipe)
    path = on_main(lambda: RunIndex(out).folder(plan))
    try:
        score = run.train(plan, path, True, launcher, wait=True, features=out / FEATURES).headline
    except Diverged:
        if not plan.is_trial:
            raise
        say("This rate diverged, so it will not be chosen.")
        score = None
    return State("finished", run_key=plan.run_key, score=score)


def _widen(recipe: Config, trials: list[State], out: Path, launcher: str) -> State:
    def score_of(rate: float) -> float | None:
        say(f"The best rate so far is at an edge of the grid, so {rate:g} is tried too.")
        return _run(sweep.trial(recipe, rate), out, launcher).score

    rates, scores = widened(recipe.swept_rates, [trial.score for trial in trials], sweep.RATE_STEP, score_of)
    return State("finished", run_key=fingerprint([trial.run_key for trial in trials]), rates=rates, scores=scores)


def _finished(trial: JobFolder) -> State:
    state = trial.state()
    if state is None or state.status != "finished":
        raise UserError(f"The trial {trial.path} has not finished. Run the benchmark again.")
    return state


if __name__ == "__main__":
    sys.exit(exit_status(lambda: work(JobFolder(Path(sys.argv[1]), sys.argv[2]))))
