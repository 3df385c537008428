"""From a suite to its jobs. Every encoder and dataset is read and checked here, before any job starts."""

import copy
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from mmengine import Config

from ge2ae.benchmark.datasets import DatasetReader
from ge2ae.benchmark.downloads import Downloads
from ge2ae.benchmark.encoders import (
    BenchmarkEncoder,
    compare_weights,
    open_encoders,
    pretrained_encoder,
    with_shared_layers,
)
from ge2ae.benchmark.recipes import SMOKE_PRETRAINING, Fit, fits_of, load_recipes, method_of
from ge2ae.benchmark.replay import off_the_record
from ge2ae.benchmark.run_index import RunIndex, label, tuned_as
from ge2ae.benchmark.suite import PretrainStep, Step, Suite, VersionedStep
from ge2ae.config import sweep
from ge2ae.config.keys import check_keys
from ge2ae.config.loading import as_literal
from ge2ae.config.task_options import default_folds
from ge2ae.data.dataset import Dataset
from ge2ae.data.grouping.notes import invalid_split_reason
from ge2ae.data.options import dataset_name
from ge2ae.data.splitting import hold_out_split
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.spec import ENCODER_NAME, RANDOM
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.launch import plan_config_batches
from ge2ae.records.job import Job, JobFolder, ResultKey, State
from ge2ae.records.receipt import DataReading, DataRequest
from ge2ae.records.result import Record
from ge2ae.runs.fits import check_one_fit
from ge2ae.runs.named_data import name_as_given
from ge2ae.runs.plan import Plan, uses_seed
from ge2ae.runs.planning import plan_run
from ge2ae.runs.pretrain import fit_defaults
from ge2ae.tasks import find_task
from ge2ae.utils.errors import CheckpointError, ConfigError, DataError
from ge2ae.utils.grid_search import next_candidate
from ge2ae.utils.logging import log
from ge2ae.utils.storage import fingerprint

WIDENING = "further trials if the best is at an edge"


class FinishedRun(NamedTuple):
    """A run that a benchmark reuses."""

    folder: Path
    record: Record
    data_digest: str


@dataclass(frozen=True)
class PlannedJob:
    """A job, and what the benchmark's folder holds of it.

    Attributes:
        job: What is to run.
        plan: Its plan, which may hold placeholders for earlier jobs' results.
        finished: How it ended, if its result is there and is of this very encoder, recipe and data.
        run: That result. A diverged trial and a job that widens a sweep finish without one.
    """

    job: Job
    plan: Plan
    finished: State | None
    run: FinishedRun | None = None


class SuitePlan(NamedTuple):
    """A suite's jobs, the titles of the runs that need a download first, what the cache lacks, and the data read."""

    jobs: list[PlannedJob]
    unplanned: list[str]
    downloads: Downloads
    readings: list[DataReading]


def plan_jobs(suite: Suite, out: Path, overrides: Mapping[str, object], devices: int) -> list[PlannedJob]:
    """Return the suite's jobs, each after those that it waits for. `devices` is for the steps that name no count."""
    return plan_suite(suite, out, overrides, devices).jobs


def plan_suite(suite: Suite, out: Path, overrides: Mapping[str, object], devices: int, fetch: bool = True) -> SuitePlan:
    """Fetch a suite's named datasets and plan its jobs. Without `fetch`, the runs that lack data are only listed."""
    suite.check()
    planner = _Planner(suite, out, devices, overrides)
    pretraining_recipes, task_recipes = load_recipes(suite, overrides)
    fits = fits_of(suite, task_recipes)
    downloads = Downloads([*pretraining_recipes, *(recipe for fit in fits for recipe in fit.recipes)])
    specs = suite.encoder_specs()
    # Before any download, so that a mistake in an encoder costs none.
    opened: dict[int, list[BenchmarkEncoder]] = {}
    for index, spec in enumerate(specs):
        if not suite.is_twin(spec):
            opened[index] = open_encoders(spec, [], chain(*opened.values()))
    starts = [open_encoder(recipe.encoder) if recipe.get("encoder") else None for recipe in pretraining_recipes]

    if fetch:
        with off_the_record():
            downloads.fetch()
    else:
        downloads.pin_what_is_there()

    pretrained = []
    unmade = []  # The names of the encoders whose pre-training lacks its data, and of their twins.
    for step, recipe, start in zip(suite.pretrain, pretraining_recipes, starts, strict=True):
        if downloads.holds_up(recipe):
            unmade += planner.list_pretraining(step, recipe)
        else:
            pretrained += planner.add_pretraining(step, recipe, start)
    encoders = list(pretrained)
    for index, spec in enumerate(specs):
        if twins := [spec.name for name in unmade if RANDOM + name == str(spec)]:
            unmade += twins
        else:
            encoders += opened.get(index) or open_encoders(spec, pretrained)
    compare_weights(encoders)
    encoders = with_shared_layers(encoders)
    for fit in fits:
        if any(map(downloads.holds_up, fit.recipes)):
            planner.list_task(fit, [*unmade, *(encoder.name for encoder in encoders)])
        else:
            planner.add_task(fit, encoders)
            planner.list_task(fit, unmade)
    return SuitePlan(list(planner.jobs.values()), planner.unplanned, downloads, planner.reader.readings)


class _Planner:
    """Collects the jobs of a suite, step by step."""

    def __init__(self, suite: Suite, out: Path, devices: int, overrides: Mapping[str, object]) -> None:
        self.suite = suite
        self.out = out
        self.devices = devices
        self.overrides = overrides
        self.runs = RunIndex(out)
        self.planned_at = time.time()
        self.reader = DatasetReader()
        #: By their keys, so that what is asked for twice runs once.
        self.jobs: dict[str, PlannedJob] = {}
        self.unplanned: list[str] = []

    def list_pretraining(self, step: PretrainStep, recipe: Config) -> list[str]:
        """List the runs of a step whose data is not there, and return the name of each encoder that they make."""
        seeds = range(step.seeds or 1)
        self.unplanned += [f"{_subject_of(step.name, recipe)}, seed {seed}" for seed in seeds]
        return [step.name for _ in seeds]

    def list_task(self, fit: Fit, encoders: list[str]) -> None:
        """List the runs of a task for which the data, or that of the encoders' pre-training, is not there."""
        recipe = fit.recipes[0]
        endings = [_trial_ending(rate) for rate in recipe.get("swept_rates", [])]
        if endings:
            endings.append(WIDENING)
        seeds = range(self._seeds(fit.step, recipe))
        endings += [", ".join([*variant, f"seed {seed}"]) for seed in seeds for variant in fit.variants]
        self.unplanned += [f"{_subject_of(name, recipe)}, {ending}" for name in encoders for ending in endings]

    def _seeds(self, step: Step, recipe: Config) -> int:
        return (step.seeds or self.suite.seeds) if uses_seed(recipe) else 1

    def add_pretraining(self, step: PretrainStep, recipe: Config, init: StoredEncoder | None) -> list[BenchmarkEncoder]:
        """Add a job for each seed, and return the encoders that they make."""
        (dataset,), _ = self._datasets([recipe])
        if step.config is None:  # The recipe of `ge2ae pretrain`.
            given = [*step.overrides(), *self.overrides]
            if self.suite.preset == "smoke":
                given += SMOKE_PRETRAINING
            fit_defaults(recipe, given, dataset, init, step.devices or self.devices, method_of(step))
        encoders = []
        for seed in range(step.seeds or 1):
            plan = plan_run(_merged(recipe, {"encoder_name": step.name, "randomness.seed": seed}), init, dataset)
            planned = self._add(step, plan, key=_job_key(plan), final=plan)
            folder = self.runs.folder(plan)
            encoders.append(pretrained_encoder(step.name, plan, planned.job.name, folder, planned.run is not None))
        return encoders

    def add_task(self, fit: Fit, encoders: list[BenchmarkEncoder]) -> None:
        """Add a job for each encoder, seed and scored split, and before those the trials of a sweep."""
        datasets, unused = self._datasets(fit.recipes)
        rates = fit.recipes[0].get("swept_rates", [])
        trial_dataset = _held_out(datasets[0]) if rates else None
        for encoder in encoders:
            inputs: dict[str, object] = {"encoder": encoder.source, "encoder_name": encoder.name}
            applied = [_merged(recipe, inputs) for recipe in fit.recipes]
            # A stand-in, until the trials have their scores.
            tuned = [sweep.tuned(recipe, [0.0] * len(rates)) for recipe in applied] if rates else applied
            by_seed = []
            for seed in range(self._seeds(fit.step, tuned[0])):
                by_split = (
                    plan_run(_merged(recipe, {"randomness.seed": seed}), encoder.stored, dataset, first=datasets[0])
                    for recipe, dataset in zip(tuned, datasets, strict=True)
                )
                by_seed.append([replace(plan, unused=unused) for plan in by_split])
            check_one_fit(by_seed[0])

            widening = chosen = None
            if trial_dataset:
                trial = plan_run(sweep.trial(applied[0], rates[0], datasets[0]), encoder.stored, trial_dataset)
                chosen = self._swept_on_other_split(trial, by_seed) if encoder.exists else None
                widening = None if chosen else self._add_sweep(fit.step, replace(trial, unused=unused), encoder)
            for plans in by_seed:
                first = None
                for plan, variant in zip(plans, fit.variants, strict=True):
                    planned = self._add_transfer(fit.step, plan, encoder, widening or chosen, variant, first)
                    first = first or planned

    def _swept_on_other_split(self, trial: Plan, by_seed: list[list[Plan]]) -> Record | None:
        """Return a finished run that has made these trials under the name of another split, if they have not run."""
        if self.runs.record(trial):
            return None
        fits = (fit.record for plans in by_seed for fit in self.runs.fits(plans[0]))
        own = by_seed[0][0].protocol
        return next((record for record in fits if record.protocol_fingerprint != fingerprint(own)), None)

    def _add_sweep(self, step: Step, trial: Plan, encoder: BenchmarkEncoder) -> PlannedJob:
        """Add the trials of a sweep, and return the job that ends it."""
        plans = (trial.with_tuning(sweep.trial_of(rate)) for rate in trial.config.swept_rates)
        return self._add_widening(trial, [self._add_transfer(step, plan, encoder) for plan in plans])

    def _add_transfer(
        self,
        step: Step,
        plan: Plan,
        encoder: BenchmarkEncoder,
        tuned_by: PlannedJob | Record | None = None,
        variant: Sequence[str] = (),
        first: PlannedJob | None = None,
    ) -> PlannedJob:
        """Add one run of a task. `tuned_by` is the job that ends its sweep, or a run whose sweep has ended."""
        key = _job_key(plan, encoder)
        if isinstance(tuned_by, Record):
            plan = tuned_as(plan, tuned_by)
        widening = tuned_by if isinstance(tuned_by, PlannedJob) else None
        final = plan if encoder.exists and widening is None else None
        swept = widening.finished if widening else None
        if swept and any(score is not None for score in swept.scores):
            final = plan.with_tuning(sweep.choice(plan.config, swept.scores, swept.rates))
        trials = [widening.job.name] if widening else []
        return self._add(step, plan, key=key, final=final, encoder=encoder, trials=trials, variant=variant, first=first)

    def _add_widening(self, trial: Plan, trials: list[PlannedJob]) -> PlannedJob:
        """Add the job that tries further rates while the best is at an edge. Mostly it has nothing to do."""
        names = [each.job.name for each in trials]
        key = fingerprint(names)
        job = replace(
            trials[0].job,
            name=f"{label(trial)}_{key}",
            title=f"{_subject(trial)}, {WIDENING}",
            after=names,
            trials=names,
            widens=True,
        )
        return self.jobs.setdefault(key, PlannedJob(job, trial, self._widening_state(job, trial, trials)))

    def _widening_state(self, job: Job, trial: Plan, trials: list[PlannedJob]) -> State | None:
        """Return the finished state of a widening job that has nothing left to do."""
        states = [each.finished for each in trials if each.finished]
        if len(states) < len(trials):
            return None
        rates = list(trial.config.swept_rates)
        scores = [state.score for state in states]
        run_key = fingerprint([state.run_key for state in states])
        if next_candidate(rates, scores, sweep.RATE_STEP, trial.task.higher_is_better) is None:
            return State("finished", run_key=run_key, rates=rates, scores=scores)
        return self._finished_state(job, run_key)

    def _add(
        self,
        step: Step,
        plan: Plan,
        *,
        key: str,
        final: Plan | None,
        encoder: BenchmarkEncoder | None = None,
        trials: Sequence[str] = (),
        variant: Sequence[str] = (),
        first: PlannedJob | None = None,
    ) -> PlannedJob:
        """Check a plan and add its job, unless one with this key is there.

        `plan` may hold placeholders for earlier jobs' results. `final` is the resolved plan, once they have finished.
        `first` is the job of the first split in the list, whose fit this one scores.
        """
        if key in self.jobs:
            return self.jobs[key]
        plan.check_can_train()
        plan.code.check_workers_have_it()
        check_keys(plan.config)
        plan.task.load_behaviour()
        devices = step.devices or self.devices
        if plan.mode != "probe":
            plan_config_batches(plan.config, devices)
        after = [*(encoder.after if encoder else ()), *trials]
        shares = None
        if encoder and plan.mode == "probe":  # One process runs them in turn, so none needs to wait.
            shares = _shared_key(first.plan if first else plan, encoder, devices)
        elif first:
            after.append(first.job.name)
            shares = f"scoring_{fingerprint([first.job.name, devices])}"
        job = Job(
            name=f"{label(plan)}_{key}",
            title=_title(plan, variant),
            recipe=as_literal(plan.config),
            directory=str(Path.cwd()),
            planned_at=self.planned_at,
            devices=devices,
            after=after,
            trials=list(trials),
            cell=_result_key(plan, step),
            plan=plan.to_stored(awaits_encoder=bool(encoder and not encoder.exists)),
            python_path=list(map(os.path.abspath, sys.path)),
            shares=shares,
            leads=(plan.config.model.get("backbone") or {}).get("output") == "tokens",
            layers=list(encoder.layers) if encoder else [],
        )
        self.jobs[key] = self._look_up(job, final) if final else PlannedJob(job, plan, None)
        return self.jobs[key]

    def _look_up(self, job: Job, plan: Plan) -> PlannedJob:
        """Find the job's result among the finished runs."""
        folder = self.runs.folder(plan)
        record = self.runs.record(plan)
        if record is None:
            state = self._finished_state(job, plan.run_key)
            diverged = plan.is_trial and state is not None and state.score is None
            return PlannedJob(job, plan, state if diverged else None)
        _check_precision(plan, record, folder)
        if plan.mode == "pretrain" and not (folder / ENCODER_NAME).is_file():
            raise CheckpointError(
                f"{folder} has lost its {ENCODER_NAME}. Delete its result.json to have it written again."
            )
        state = State("finished", run_key=plan.run_key, score=record.headline)
        return PlannedJob(job, plan, state, FinishedRun(folder, record, plan.dataset.digest))

    def _finished_state(self, job: Job, run_key: str) -> State | None:
        """Return the job's stored state, if that says that it finished this very run."""
        state = JobFolder(self.out, job.name).state()
        return state if state and state.status == "finished" and state.run_key == run_key else None

    def _datasets(self, recipes: Sequence[Config]) -> tuple[list[Dataset], dict[str, int] | None]:
        """Read and audit the dataset of each scored split. With several, return the files that none uses too."""
        splits = self.reader.read(list(map(_data_request, recipes)))
        return splits.datasets, splits.unused if len(recipes) > 1 else None


def _data_request(recipe: Config) -> DataRequest:
    return DataRequest(
        labels=find_task(recipe.task).labels,
        root=recipe.data_root,
        name=name_as_given(recipe),
        options=dict(recipe.data_options),
        folds=default_folds(recipe),
        keep_empty=bool(recipe.get("keep_empty")),
    )


def _held_out(dataset: Dataset) -> Dataset:
    """Return the dataset of a sweep's trials."""
    held_out = hold_out_split(dataset)
    if refusal := invalid_split_reason(held_out):
        raise DataError(f"A sweep chooses on held-out training images. {refusal}")
    return held_out


def _job_key(plan: Plan, encoder: BenchmarkEncoder | None = None) -> str:
    """Return the key of a job. Unlike the run key, it is known before the encoder has been trained."""
    settings = plan.settings | {"encoder": encoder.identity} if encoder else plan.settings
    return fingerprint([settings, plan.dataset.digest])


def _shared_key(plan: Plan, encoder: BenchmarkEncoder, devices: int) -> str:
    """Return the key of the process that all probes of one encoder's weights and one folder of images share."""
    weights = encoder.identity if encoder.after else encoder.stored.content_hash  # It holds before the training too.
    return f"frozen_{fingerprint([weights, str(plan.dataset.root), devices])}"


def _check_precision(plan: Plan, record: Record, folder: Path) -> None:
    """Refuse to reuse a run in 16 bits for one in fp32. The run key leaves that out, so that it holds on any GPU."""
    asked = plan.config.get("precision", "auto")
    used = record.hardware.precision
    if asked == "fp32" != used:
        raise ConfigError(
            f"{folder} ran in {used}, and fp32 is asked for. Give a new --out to run it in fp32, or --precision auto "
            "to keep its score."
        )
    if asked not in ("auto", used):
        log(f"{folder} ran in {used}, and is reused.")


def _merged(recipe: Config, overrides: dict[str, object]) -> Config:
    merged = copy.deepcopy(recipe)
    merged.merge_from_dict(overrides)
    return merged


def _title(plan: Plan, variant: Sequence[str]) -> str:
    if plan.is_trial:
        return f"{_subject(plan)}, {_trial_ending(plan.config.tuning.rate)}"
    return ", ".join([_subject(plan), *variant, f"seed {plan.settings['seed']}"])


def _trial_ending(rate: float) -> str:
    return f"trial of learning rate {rate:g}"


def _subject(plan: Plan) -> str:
    """Name a run's encoder, task and dataset."""
    name = plan.config.encoder_name
    if plan.encoder and plan.mode != "pretrain" and plan.encoder.provenance.seed:
        name += f" (its seed {plan.encoder.provenance.seed})"
    return _subject_of(name, plan.config)


def _subject_of(encoder: str, recipe: Config) -> str:
    return f"{encoder}, {recipe.task} on {dataset_name(recipe.data_root)}"


def _result_key(plan: Plan, step: Step) -> ResultKey | None:
    if plan.is_trial or plan.mode == "pretrain" or plan.encoder is None:
        return None
    return ResultKey(
        task=plan.task.kind,
        dataset=dataset_name(plan.dataset.root),
        dataset_fingerprint=plan.dataset.fingerprint,
        protocol_name=plan.protocol_name,
        protocol_fingerprint=fingerprint(plan.protocol),
        encoder=plan.config.encoder_name,
        group=plan.encoder.group,
        pretrain_seed=plan.encoder.provenance.seed,
        transfer_seed=plan.transfer_seed,
        dataset_digest=plan.dataset.digest,
        dataset_origin=plan.data_origin,
        eval_split=plan.dataset.eval.name if plan.dataset.eval and not plan.dataset.eval.derived_by else None,
        fit=plan.fit,
        suite=step.place if isinstance(step, VersionedStep) else None,
    )
