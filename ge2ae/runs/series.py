"""The runs of `ge2ae train` and `ge2ae test`, which are several where a data option has several values.

The first run has the folder that the user gave, and each further one a folder within it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mmengine import Config

from ge2ae.config.task_options import recipes_of_runs, variant_of
from ge2ae.data.audit import unused_files
from ge2ae.data.listed_splits import check_listed_splits
from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.records.result import Record
from ge2ae.runs import run
from ge2ae.runs.fits import check_one_fit, stored_fit
from ge2ae.runs.named_data import Pins
from ge2ae.runs.plan import Plan
from ge2ae.runs.planning import plan_run
from ge2ae.runs.testing.scoring import Scoring
from ge2ae.utils.launcher import Launcher
from ge2ae.utils.storage import fingerprint


def plan_runs(recipe: Config, pins: Pins | None = None) -> list[list[Plan]]:
    """Plan the runs of a recipe whose data options may have several values: for each fit, those of its splits."""
    pins = dict(pins or {})
    fits: list[list[Plan]] = []
    encoder = None
    for recipes in recipes_of_runs(recipe):
        plans: list[Plan] = []
        for each in recipes:
            plans.append(plan_run(each, encoder, pins=pins, first=plans[0].dataset if plans else None))
            encoder = plans[0].encoder
        if len(plans) > 1:
            datasets = [plan.dataset for plan in plans]
            check_listed_splits(datasets)
            unused = unused_files(*datasets)
            plans = [replace(plan, unused=unused) for plan in plans]
        fits.append(plans)
    return fits


def train(
    fits: list[list[Plan]], path: Path, resume: bool, launcher: Launcher, validate: bool, checkpoint: Path | None
) -> Iterator[tuple[list[str], Record]]:
    """Make each fit once, and yield the record of each scored split with the words that name its run."""
    for plans in fits:
        check_one_fit(plans)
    run_on_rank_zero(lambda: _check_data(fits))
    is_several = sum(map(len, fits)) > 1
    features = path / "features" if is_several else None
    for first, *others in fits:
        variant, folder = _place(first, fits, path)
        record = run.train(first, folder, resume, launcher, validate, checkpoint, features=features)
        yield variant, record
        for plan in others if validate else ():
            fit = run_on_rank_zero(lambda: stored_fit(plan, folder, record))  # noqa: B023  It is called at once.
            variant, own = _place(plan, fits, path)
            yield variant, run.train(plan, own, resume, launcher, features=features, fit=fit)


def test(
    fits: list[list[Plan]], path: Path, checkpoint: Path | None, launcher: Launcher
) -> Iterator[tuple[Record, Path]]:
    """Fit a probe and score it on each split, without keeping its model. Yield each record with its folder."""
    run_on_rank_zero(lambda: _check_data(fits))
    for plan in (plan for plans in fits for plan in plans):
        plan.check_can_train()
        _, folder = _place(plan, fits, path)
        yield run.test(Scoring(plan=plan, checkpoint=checkpoint), folder, launcher), folder


def folder_name(variant: list[str]) -> str:
    """Return the folder of a further run, such as `split-sketch`, from the words that name it."""
    text = "_".join(variant).replace(" ", "-")
    name = re.sub(r"[^\w.+-]", "_", text)
    return name if name == text else f"{name}_{fingerprint(text)[:6]}"


def _check_data(fits: list[list[Plan]]) -> None:
    """Refuse a fault in a later split before the first run starts."""
    for plan in fits[0][1:]:
        plan.audit.check()


def _place(plan: Plan, fits: list[list[Plan]], path: Path) -> tuple[list[str], Path]:
    """Return the words that name a run, and its folder."""
    variant = variant_of(plan.config, len(fits))
    return variant, path if plan is fits[0][0] else path / folder_name(variant)
