"""Encoders × tasks × seeds, one run after another. All are checked before the first one starts."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmengine import Config

from ge2ae.benchmark import run
from ge2ae.benchmark.plan import Plan, plan_run
from ge2ae.benchmark.records import Record
from ge2ae.benchmark.tasks import find_task
from ge2ae.console import say
from ge2ae.data.options import dataset_name
from ge2ae.data.reading import read_dataset
from ge2ae.encoders.sources import open_encoder
from ge2ae.errors import UserError, short_message


@dataclass(frozen=True)
class Outcome:
    records: list[Record]
    failures: list[str]


def plan_grid(encoders: Sequence[str], recipes: Sequence[Config], seeds: int) -> list[Plan]:
    """Each recipe names its data. One that does not train has nothing random in it, and runs once."""
    opened = {source: open_encoder(source) for source in encoders}
    plans: dict[str, Plan] = {}
    for recipe in recipes:
        dataset = read_dataset(find_task(recipe.task).labels, recipe.data_root, recipe.get("data_options"))
        for source, encoder in opened.items():
            for seed in range(seeds if recipe.get("train_cfg") else 1):
                applied = copy.deepcopy(recipe)
                applied.merge_from_dict({"encoder": source, "randomness.seed": seed})
                plan = plan_run(applied, encoder, dataset)
                plan.check_can_train()
                plans.setdefault(plan.run_key, plan)
    return list(plans.values())


def run_grid(plans: Sequence[Plan], out: Path, launcher: str = "none") -> Outcome:
    """Finished runs are reused, and those cut off resume. One that its input stops does not stop the rest."""
    outcome = Outcome([], [])
    for number, plan in enumerate(plans, 1):
        name, data = plan.config.encoder_name, dataset_name(plan.dataset.root)
        title = f"{name}, {plan.task.kind} on {data}, seed {plan.settings['seed']}"
        say(f"\n[{number}/{len(plans)}] {title}")
        # The run key alone finds the folder, so a renamed encoder is not trained again.
        label = re.sub(r"[^A-Za-z0-9.-]+", "_", f"{plan.task.kind}_{data[:40]}_{name[:40]}")
        folder = next((out / "runs").glob(f"*_{plan.run_key}"), out / "runs" / f"{label}_{plan.run_key}")
        try:
            outcome.records.append(run.train(plan, folder, resume=True, launcher=launcher))
        except UserError as error:
            if launcher != "none":  # The other ranks may be waiting for this one.
                raise
            say(f"Failed: {short_message(error)}")
            outcome.failures.append(f"{title}: {short_message(error)}")
    return outcome
