"""What a worker does with a job: restore its plan, run it, and note how it ended."""

from datetime import timedelta
from pathlib import Path

from ge2ae.compat.distributed import dist_timeout, join_process_group

from ge2ae.benchmark.run_index import RunIndex
from ge2ae.config import sweep
from ge2ae.config.loading import from_literal
from ge2ae.data.image_cache import caching_images
from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.evaluation.probe import SharedFeatures
from ge2ae.records.job import FEATURES, Job, JobFolder, State
from ge2ae.runs import run
from ge2ae.runs.fits import StoredFit, stored_fit
from ge2ae.runs.plan import Plan
from ge2ae.utils.errors import ConfigError, Diverged, UserError
from ge2ae.utils.grid_search import extend_grid
from ge2ae.utils.launcher import default_launcher
from ge2ae.utils.logging import log
from ge2ae.utils.storage import fingerprint

#: Rank 0 may wait for features that another job computes.
DIST_TIMEOUT = timedelta(hours=6)


class JobRunner:
    """Runs the jobs of one process in turn. Each gets the encoder, data and features that the one before opened."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.features = SharedFeatures(out / FEATURES)
        self.launcher = default_launcher()
        self.last_plan: Plan | None = None

    def run(self, folder: JobFolder) -> None:
        """Run the job in `folder`, and write its state there."""
        with caching_images(self.out):
            self._run(folder)

    def _run(self, folder: JobFolder) -> None:
        job = folder.job()
        trials = [_finished_state(JobFolder(self.out, name)) for name in job.trials]
        plan = self._restore_plan(job)
        self.last_plan = plan
        self.features.layers = job.layers
        if job.widens:
            state = self._widen(plan, trials)
        elif trials:
            (swept,) = trials  # The job that widened the grid holds all of its scores.
            state = self._train(plan.with_tuning(sweep.choice(plan.config, swept.scores, swept.rates)))
        else:
            state = self._train(plan)
        run_on_rank_zero(lambda: folder.write(state))

    def _restore_plan(self, job: Job) -> Plan:
        if job.plan is None:
            raise UserError("An older release of ge2ae queued this job. Run the benchmark again.")
        config = from_literal(job.recipe)
        join_process_group(self.launcher, dist_timeout(config, DIST_TIMEOUT))
        return Plan.from_stored(config, job.plan, self.last_plan)

    def _train(self, plan: Plan) -> State:
        path = run_on_rank_zero(lambda: RunIndex(self.out).folder(plan))
        fit = run_on_rank_zero(lambda: self._stored_fit(plan))
        try:
            record = run.train(
                plan, path, resume=True, launcher=self.launcher, wait=True, features=self.features, fit=fit
            )
        except Diverged:
            if not plan.is_trial:
                raise
            log("This learning rate diverged, so it will not be chosen.")
            return State("finished", run_key=plan.run_key, score=None)
        if record.headline is None and plan.task.metrics:
            raise ConfigError(f"The evaluator gave none of the metrics of the {plan.task.kind} task. See the log.")
        return State("finished", run_key=plan.run_key, score=record.headline)

    def _stored_fit(self, plan: Plan) -> StoredFit | None:
        """Find a finished run that has made this run's fit, at the very learning rate that its own trials chose."""
        fits = RunIndex(self.out).fits(plan)
        return next((fit for fit in fits if stored_fit(plan, fit.folder, fit.record)), None)

    def _widen(self, trial: Plan, trials: list[State]) -> State:
        """Try further learning rates while the best is at an edge of the grid."""

        def score_of(rate: float) -> float | None:
            log(f"The best learning rate so far is at an edge of the grid, so {rate:g} is tried too.")
            return self._train(trial.with_tuning(sweep.trial_of(rate))).score

        grid = trial.config.swept_rates
        grid_scores = [state.score for state in trials]
        rates, scores = extend_grid(grid, grid_scores, sweep.RATE_STEP, score_of, trial.task.higher_is_better)
        return State("finished", run_key=fingerprint([state.run_key for state in trials]), rates=rates, scores=scores)


def _finished_state(trial: JobFolder) -> State:
    state = trial.state()
    if state is None or state.status != "finished":
        raise UserError(f"The trial {trial.path} has not finished. Run the benchmark again.")
    return state
