"""Made-up runs of one fit on several splits and of several counts of shots, and such benchmarks with a known truth."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import ndtr

from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.render.data import overall_rows, score_rows
from ge2ae.records.outcomes import Outcomes
from ge2ae.records.result import OUTCOMES_NAME, FitEntry, MetricInfo
from ge2ae.tasks import find_task
from tests.helpers.results import result
from tests.helpers.simulations import right_on, table_with_outcomes


def on_split(run, name, number, key="fit"):
    """Return a run as it is recorded for the split at the place `number` of a list."""
    dataset = replace(
        run.record.dataset,
        eval_split=name,
        fingerprint=f"{run.record.dataset.name} {name}",
        options={"eval_split": name},
        origin=f"{run.record.dataset.name} {name}",
        folder=run.record.dataset.name,
    )
    return replace(run, record=replace(run.record, dataset=dataset, fit=FitEntry(f"{key} {dataset.name}", number)))


def fit_on_splits(folder, task="linear", data="data", seeds=(None,), **splits):
    """Return the runs of one fit. Each further argument is a split, with the top-1 score of each encoder."""
    runs = []
    for number, (name, scores) in enumerate(splits.items()):
        changes = {"data": data, "protocol_fingerprint": f"on {name}"}
        runs += [
            on_split(run, name, number) for run in table_with_outcomes(folder, task, None, changes, seeds, **scores)
        ]
    return runs


def with_shots(count):
    """Return the fields of a record with that many shots."""
    return {"protocol_name": f"mieb, {count} shot{'s' * (count > 1)}", "protocol_fingerprint": f"{count} shots"}


def counts_of_shots(folder, counts, data="data"):
    """Return the runs of some counts of shots. `counts` has the top-1 score of each encoder for each."""
    return [
        run
        for count, scores in counts.items()
        for run in table_with_outcomes(
            folder, "few-shot", None, {"data": data, **with_shots(count)}, range(3), **scores
        )
    ]


@dataclass(frozen=True)
class RunInMemory(Run):
    """A run whose outcomes are in no file, which makes a simulation three times as fast."""

    kept: Outcomes | None = None

    @classmethod
    def of(cls, record, outcomes):
        dataset = replace(record.dataset, eval_size=outcomes.image_count, groups=outcomes.group_count)
        return cls(replace(record, dataset=dataset), Path(record.run_key), files=[OUTCOMES_NAME], kept=outcomes)

    def outcomes(self):
        return self.kept


@dataclass(frozen=True)
class Family:
    """Draws benchmarks in which each seed's model is scored in several tables, and counts how often they are right."""

    #: For each encoder, its skill in each table of the family.
    skills: tuple[tuple[float, ...], ...] = ((0.8, 0.2),)
    images: tuple[int, ...] = (500,)
    #: The images of one group, which are alike.
    frames: int = 1
    #: 0 for one deterministic run.
    seeds: int = 0
    #: The standard deviation of a seed's effect on all tables. It has half as much again on each.
    seed_spread: float = 0
    #: Whether the tables are counts of shots on the same images, and no splits.
    is_shots: bool = False
    #: Each encoder's skill in one more task on the images of the first table, if there is one.
    other_task: tuple[float, ...] = ()

    #: The standard deviations of a group's effect on all encoders and on one, and of an image's on one run.
    EASE, SUITS, LUCK = 1.0, 0.5, 0.4

    def truth(self, skill):
        return 100 * ndtr(
            skill / np.linalg.norm([self.EASE, self.SUITS, self.LUCK, *self.seed_spread * np.array([1, 0.5])])
        )

    def board(self, generator):
        lifts = generator.normal(0, self.seed_spread, (len(self.skills), max(self.seeds, 1)))
        runs = []
        for table, skills in enumerate(zip(*self.skills, strict=True)):
            if table == 0 or not self.is_shots:
                groups = np.arange(self.images[table % len(self.images)]) // self.frames
                ease = generator.normal(0, self.EASE, groups[-1] + 1)
                suited = (ease + generator.normal(0, self.SUITS, (len(skills), len(ease))))[:, groups]
            changes = with_shots(2**table) if self.is_shots else {"protocol_fingerprint": f"p{table}"}
            for (encoder, seed), lift in np.ndenumerate(lifts):
                strength = suited[encoder] + skills[encoder] + generator.normal(lift, self.seed_spread / 2)
                run = self._run(generator, strength, groups, encoder, seed if self.seeds else None, changes)
                runs.append(run if self.is_shots else on_split(run, f"s{table}", table))
            for encoder, skill in enumerate(self.other_task if table == 0 else ()):
                run = self._run(generator, suited[encoder] + skill, groups, encoder, None, {"task": "knn"})
                runs.append(run if self.is_shots else on_split(run, "s0", 0, key="other"))
        return build_board(runs)

    def _run(self, generator, strength, groups, encoder, seed, changes):
        is_right = generator.normal(strength, self.LUCK) > 0
        record = result(100 * is_right.mean(), f"e{encoder}", transfer_seed=seed, **changes)
        return RunInMemory.of(record, replace(right_on(is_right), groups=groups))

    def boards(self, count):
        generator = np.random.default_rng(0)
        return (self.board(generator) for _ in range(count))

    def drop_coverage(self, count):
        """Return the percentage of benchmarks in which the interval of the drop holds the truth."""
        first, second = map(self.truth, self.skills[0])
        rows = (next(row for row in score_rows(each) if row["drop_from"]) for each in self.boards(count))
        return 100 * np.mean([row["drop_low"] <= first - second <= row["drop_high"] for row in rows])

    def leaders(self, count):
        """Return the percentage of benchmarks in which the verdict declares a leader."""
        return 100 * np.mean([next(overall_rows(each))["rank_high"] == 1 for each in self.boards(count)])


def numeric_drop_coverage(world, count):
    """Return how often each metric's drop holds the truth, from a `Numbers` world's better view to its other."""
    generator, task = np.random.default_rng(0), find_task("regression")
    info = {name: MetricInfo(metric.unit, metric.higher_is_better) for name, metric in task.metrics.items()}
    new = world.draw(generator, 2_000_000)
    first, second = (world.truth(new.targets, outputs) for outputs in world.outputs(new))
    truths = {"r2": first["r2"] - second["r2"], "mae": second["mae"] - first["mae"]}
    hits = {metric: [] for metric in truths}
    for _ in range(count):
        runs = []
        for number in range(2):
            data = world.draw(generator)
            outputs = world.outputs(data)[number]
            scores = {metric: score.item() for metric, score in world.truth(data.targets, outputs).items()}
            record = result(0, task=task.kind, transfer_seed=None, protocol_fingerprint=f"p{number}")
            record = replace(record, metrics=scores, metric_info=info)
            runs.append(on_split(RunInMemory.of(record, world.outcomes(data, outputs)), f"s{number}", number))
        for row in score_rows(build_board(runs)):
            if row["drop_low"] is not None:
                hits[row["metric"]].append(row["drop_low"] <= truths[row["metric"]] <= row["drop_high"])
    return {metric: 100 * np.mean(found) for metric, found in hits.items()}
