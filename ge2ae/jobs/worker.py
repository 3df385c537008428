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
from ge2ae.console import say
from ge2ae.engine.ranks import on_main
from ge2ae.errors import Diverged, UserError
from ge2ae.exits import exit_status
from ge2ae.jobs.places import FEATURES, RunIndex


def work(folder: JobFolder) -> None:
    launcher = "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"
    join_process_group(launcher, timedelta(hours=6))  # Rank 0 may wait for features that another job computes.
    job = folder.job()
    recipe = Config(ast.literal_eval(job.recipe))
    if job.trials:
        recipe = sweep.tuned(recipe, [_trial_score(JobFolder(folder.out, name)) for name in job.trials])
    plan = plan_run(recipe)
    path = on_main(lambda: RunIndex(folder.out).folder(plan))
    try:
        score = run.train(plan, path, True, launcher, wait=True, features=folder.out / FEATURES).headline
    except Diverged:
        if not plan.is_trial:
            raise
        say("This rate diverged, so it will not be chosen.")
        score = None
    on_main(lambda: folder.write(State("finished", run_key=plan.run_key, score=score)))


def _trial_score(trial: JobFolder) -> float | None:
    state = trial.state()
    if state is None or state.status != "finished":
        raise UserError(f"The trial {trial.path} has not finished. Run the benchmark again.")
    return state.score


if __name__ == "__main__":
    sys.exit(exit_status(lambda: work(JobFolder(Path(sys.argv[1]), sys.argv[2]))))
