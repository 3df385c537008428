"""From a suite to its jobs. Every encoder and data set is read and checked here, before any job starts."""

import ast
import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.benchmark import sweep
from ge2ae.benchmark.job_files import Cell, Job, JobFolder, State
from ge2ae.benchmark.keywords import check_keywords
from ge2ae.benchmark.plan import Plan, plan_run
from ge2ae.benchmark.pretraining import fit_defaults
from ge2ae.benchmark.records import Record
from ge2ae.benchmark.tasks import PRETRAIN, find_task
from ge2ae.choosing import next_candidate
from ge2ae.console import say
from ge2ae.data.audit import audit
from ge2ae.data.dataset import Dataset
from ge2ae.data.options import dataset_name
from ge2ae.data.reading import held_out, read_dataset
from ge2ae.encoders.file import FILE_NAME as ENCODER_NAME
from ge2ae.encoders.sources import open_encoder
from ge2ae.engine.launch_config import batches_on
from ge2ae.errors import UserError
from ge2ae.jobs import entrants
from ge2ae.jobs.entrants import Entrant
from ge2ae.jobs.places import RunIndex, label
from ge2ae.jobs.recipes import SMOKE_PRETRAINING, load_recipes
from ge2ae.jobs.suite import Step, Suite
from ge2ae.storage import fingerprint


@dataclass(frozen=True)
class Planned:
    job: Job
    #: How it ended, if its result is there and is of this very encoder, recipe and data.
    finished: State | None
    #: The finished run's folder and record.
    run: tuple[Path, Record] | None = None
    #: Of the contents of its data.
    digest: str | None = None


def plan_jobs(suite: Suite, out: Path, overrides: Mapping[str, Any], devices: int) -> list[Planned]:
    """Each job comes after those that it waits for. `devices` is for the steps that name no count."""
    suite.check()
    planner, (pretrainings, tasks) = _Planner(suite, out, devices, overrides), load_recipes(suite, overrides)
    made = [
        e for step, r in zip(suite.pretrain, pretrainings, strict=True) for e in planner.pretrain(step.name, step, r)
    ]
    everyone = [*made, *(entrant for argument in suite.encoders for entrant in entrants.named(argument, made))]
    entrants.compare_weights(everyone)
    for task, recipe in zip(suite.tasks, tasks, strict=True):
        planner.transfer(task, sweep.with_sweep(recipe, suite.sweep) if suite.sweep else recipe, everyone)
    return list(planner.jobs.values())


class _Planner:
    def __init__(self, suite: Suite, out: Path, devices: int, overrides: Mapping[str, Any]) -> None:
        self.suite, self.out, self.devices, self.runs = suite, out, devices, RunIndex(out)
        self.overrides = overrides
        self.datasets: dict[str, Dataset] = {}
        #: By their keys, so that what is asked for twice runs once.
        self.jobs: dict[str, Planned] = {}

    def pretrain(self, name: str, step: Step, recipe: Config) -> list[Entrant]:
        made, dataset = [], self._dataset(recipe)
        encoder = open_encoder(recipe.encoder) if recipe.get("encoder") else None
        if step.config is None:  # The recipe of `ge2ae pretrain`.
            given = [*step.overrides(), *self.overrides, *(SMOKE_PRETRAINING if self.suite.preset == "smoke" else ())]
            fit_defaults(recipe, given, dataset, encoder, step.devices or self.devices)
        for seed in range(step.seeds or 1):
            seeded = _changed(recipe, {"encoder_name": name, "randomness.seed": seed})
            plan = plan_run(seeded, encoder, dataset)
            planned = self._add(step, seeded, plan, _job_key(plan), known=True)
            made.append(entrants.pretrained(name, plan, planned.job.name, self.runs.folder(plan), bool(planned.run)))
        return made

    def transfer(self, step: Step, recipe: Config, everyone: list[Entrant]) -> None:
        """A task that does not train has nothing random in it, and runs once."""
        dataset, rates = self._dataset(recipe), recipe.get("swept_rates", [])
        for_trials = held_out(dataset) if rates else dataset
        for entrant in everyone:
            applied = _changed(recipe, {"encoder": entrant.source, "encoder_name": entrant.name})
            trials = [self._transfer(step, sweep.trial(applied, rate), entrant, for_trials) for rate in rates]
            grid = self._widening(applied, trials) if trials else None
            for seed in range((step.seeds or self.suite.seeds) if recipe.get("train_cfg") else 1):
                self._transfer(step, _changed(applied, {"randomness.seed": seed}), entrant, dataset, grid)

    def _transfer(
        self, step: Step, recipe: Config, entrant: Entrant, data: Dataset, grid: Planned | None = None
    ) -> Planned:
        """`grid` is the job that ends a sweep."""
        tried = grid.finished if grid else None
        stand_in = sweep.tuned(recipe, [0.0] * len(recipe.swept_rates)) if grid else recipe
        plan = plan_run(stand_in, entrant.encoder, data)
        key, known = _job_key(plan, entrant), entrant.exists and grid is None
        if tried and any(score is not None for score in tried.scores):
            plan, known = plan_run(sweep.tuned(recipe, tried.scores, tried.rates), entrant.encoder, data), True
        names = [grid.job.name] if grid else []
        return self._add(step, recipe, plan, key, known, after=[*entrant.after, *names], trials=names)

    def _widening(self, recipe: Config, trials: list[Planned]) -> Planned:
        """The job that tries further rates while the best is at an edge. Mostly it has nothing to do."""
        first, names = trials[0].job, [trial.job.name for trial in trials]
        key, title = fingerprint(names), f"{first.title.rpartition(', ')[0]}, further trials if the best is at an edge"
        name = f"{first.name.rpartition('_')[0]}_{key}"
        job = replace(first, name=name, title=title, recipe=_literal(recipe), after=names, trials=names, widens=True)
        states, finished = [trial.finished for trial in trials if trial.finished], None
        if len(states) == len(trials):
            scores, run_key = [state.score for state in states], fingerprint([state.run_key for state in states])
            if next_candidate(recipe.swept_rates, scores, sweep.RATE_STEP) is None:
                finished = State("finished", run_key=run_key, rates=list(recipe.swept_rates), scores=scores)
            elif (state := JobFolder(self.out, name).state()) and (state.status, state.run_key) == (
                "finished",
                run_key,
            ):
                finished = state
        return self.jobs.setdefault(key, Planned(job, finished))

    def _add(self, step: Step, recipe: Config, plan: Plan, key: str, known: bool, **links: Any) -> Planned:
        """`known` says that `plan` is the run itself, and not one with stand-ins for what other jobs will decide."""
        if key not in self.jobs:
            plan.check_can_train()
            check_keywords(plan.config)
            devices = step.devices or self.devices
            if recipe.get("train_cfg"):
                batches_on(plan.config, devices)
            job = Job(f"{label(plan)}_{key}", _title(plan), _literal(recipe), str(Path.cwd()), time.time(), devices)
            job = replace(job, cell=_cell(plan), **links)
            self.jobs[key] = self._look_up(job, plan) if known else Planned(job, None)
        return self.jobs[key]

    def _look_up(self, job: Job, plan: Plan) -> Planned:
        folder = self.runs.folder(plan)
        if record := self.runs.record(plan):
            if plan.task.kind == PRETRAIN and not (folder / ENCODER_NAME).is_file():
                raise UserError(
                    f"{folder} has lost its {ENCODER_NAME}. Delete its result.json to have it written again."
                )
            return Planned(
                job,
                State("finished", run_key=plan.run_key, score=record.headline),
                (folder, record),
                plan.dataset.digest,
            )
        state = JobFolder(self.out, job.name).state()
        diverged = (
            plan.is_trial and state and (state.status, state.run_key, state.score) == ("finished", plan.run_key, None)
        )
        return Planned(job, state if diverged else None)

    def _dataset(self, recipe: Config) -> Dataset:
        request = (find_task(recipe.task).labels, recipe.data_root, dict(recipe.data_options))
        if repr(request) not in self.datasets:
            self.datasets[repr(request)] = dataset = read_dataset(*request)
            found = audit(dataset)
            say(" ".join([f"{dataset_name(dataset.root)}: {dataset.summary}.", *found.notes]))
            found.check()
        return self.datasets[repr(request)]


def _job_key(plan: Plan, entrant: Entrant | None = None) -> str:
    """Unlike the run key, it is known before the encoder has been trained."""
    return fingerprint([plan.settings | ({"encoder": entrant.identity} if entrant else {}), plan.dataset.digest])


def _changed(recipe: Config, changes: dict[str, Any]) -> Config:
    changed = copy.deepcopy(recipe)
    changed.merge_from_dict(changes)
    return changed


def _literal(recipe: Config) -> str:
    text = repr(recipe.to_dict())
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError) as error:
        raise UserError(
            f"A {recipe.task} config holds a Python object. A benchmark takes only plain values."
        ) from error
    return text


def _title(plan: Plan) -> str:
    variant = f"trial of rate {plan.config.tuning.rate:g}" if plan.is_trial else f"seed {plan.settings['seed']}"
    origin = plan.encoder.provenance.seed if plan.encoder and plan.task.kind != PRETRAIN else None
    name = plan.config.encoder_name + (f" (its seed {origin})" if origin else "")
    return f"{name}, {plan.task.kind} on {dataset_name(plan.dataset.root)}, {variant}"


def _cell(plan: Plan) -> Cell | None:
    if plan.is_trial or plan.task.kind == PRETRAIN or plan.encoder is None:
        return None
    return Cell(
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
    )
