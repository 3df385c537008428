"""`ge2ae errors`: the images of a board's datasets whose label is most likely wrong."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from ge2ae.data.class_names import distinct_names
from ge2ae.data.dataset import Dataset
from ge2ae.data.image_source import relative_name
from ge2ae.data.options import DEFAULT_FOLDS, dataset_name
from ge2ae.data.splitting import assign_folds, content_random_keys, scorable_mask
from ge2ae.evaluation.label_noise import judge, out_of_fold_logits
from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.load import Run
from ge2ae.records.job import FEATURES
from ge2ae.runs.embeddings import embed_dataset, inputs_of_run, plan_embedding
from ge2ae.tasks import all_tasks
from ge2ae.utils.errors import DataError, UserError, format_list
from ge2ae.utils.logging import log, warn
from ge2ae.utils.spreadsheets import Row
from ge2ae.utils.storage import fingerprint
from ge2ae.utils.values import drop_none


@dataclass
class _CrossValidation:
    """All images of one dataset, whatever their split, with each encoder's out-of-fold logits."""

    dataset: Dataset
    logits: dict[str, np.ndarray] = field(default_factory=dict)
    unreadable: set[int] = field(default_factory=set)

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([sample["gt_label"] for sample in self.dataset.samples])

    @cached_property
    def groups(self) -> np.ndarray:
        dataset = self.dataset
        return (
            dataset.groups_of(dataset.train) if dataset.is_cross_validated else dataset.groups_across_splits
        ).numbers

    @cached_property
    def folds(self) -> np.ndarray:
        """Folds of whole groups, or the frames of a video would vouch for one another's wrong label."""
        keys = content_random_keys(self.groups, self.dataset.image_stats["digest"])
        return assign_folds(self.groups, self.labels, keys, DEFAULT_FOLDS)

    def add(self, encoder: str, features: Tensor, is_readable: Tensor) -> None:
        """Cross-validate a classifier on an encoder's embeddings."""
        self.unreadable.update((~is_readable).nonzero().flatten().tolist())
        self.logits[encoder] = out_of_fold_logits(features, self.labels, self.folds, len(self.dataset.classes))

    def suspects(self) -> Iterator[tuple[float, Row]]:
        """Yield each image for which another class is likelier, after the logarithm of its label's probability."""
        dataset = self.dataset
        name = dataset_name(dataset.root)
        is_judged = scorable_mask(self.folds, self.labels)
        is_judged[list(self.unreadable)] = False
        rows = np.flatnonzero(is_judged)
        if not len(rows):
            raise DataError(f"No class of {name} has two groups of images, so no label can be judged by the others.")
        if left_out := len(is_judged) - len(rows):
            warn(f"{name}: {left_out} images are not judged, being unreadable or the only group of their class.")

        found = judge([each[rows] for each in self.logits.values()], self.labels[rows])
        doubted = np.flatnonzero(found.predicted != self.labels[rows])
        log(f"{name}: {format_list(self.logits)} together doubt {len(doubted)} of {len(rows)} labels.")
        classes = distinct_names(dataset.classes)
        splits = [split.name for split in dataset.splits for _ in split.samples]
        for place, row in zip(doubted.tolist(), rows[doubted].tolist(), strict=True):
            cells: Row = {
                "path": relative_name(dataset.samples[row], dataset.root),
                "label": classes[self.labels[row]],
                "predicted": classes[found.predicted[place]],
                "confidence": float(f"{found.confidence[place]:.4g}"),
                "label_probability": float(f"{math.exp(found.log_of_label[place]):.4g}"),
                "encoders_against": int(found.against[place]),
                "split": splits[row],
                "dataset": name,
            }
            yield found.log_of_label[place], cells


def find_label_errors(board: Board, precision: str | None = None) -> list[Row]:
    """List the images whose label the board's encoders together doubt, the likeliest mistake first."""
    # Each scored split is judged with the training images, and those keep the judgement of the largest set.
    validations = sorted(_cross_validate(_classifying_runs(board), precision), key=lambda each: -len(each.labels))
    judged: set[tuple[Path, str]] = set()
    suspects = []
    for validation in validations:
        root = validation.dataset.root
        suspects += [each for each in validation.suspects() if (root, each[1]["path"]) not in judged]
        judged.update((root, relative_name(sample, root)) for sample in validation.dataset.samples)
    return [row for _, row in sorted(suspects, key=lambda each: each[0])]


def _classifying_runs(board: Board) -> list[tuple[str, Run]]:
    """Return each encoder's name and first run, in each table whose images have one class each."""
    kinds = {task.kind for task in all_tasks().values() if task.labels == "classes"}
    entries = [entry for table in board.tables if table.task in kinds for entry in table.scored]
    runs = [(entry.name, entry.runs[0]) for entry in entries if entry.runs[0].is_own and not entry.superseded]
    if not runs:
        raise UserError(
            "Wrong labels are found for classification, and no such run has its folder here. "
            "Run the task knn or linear first."
        )
    return runs


def _cross_validate(runs: list[tuple[str, Run]], precision: str | None) -> list[_CrossValidation]:
    """Cross-validate each encoder once on each dataset. An encoder that is gone is left out, unless all are."""
    validations: dict[object, _CrossValidation] = {}
    done = set()
    failures = []
    for name, run in runs:
        try:
            inputs = inputs_of_run(run.folder) | drop_none({"precision": precision})
            inputs_key = fingerprint([name, inputs["data_root"], str(inputs.get("data_options"))])
            if inputs_key in done:
                continue
            done.add(inputs_key)
            plan = plan_embedding(inputs)
        except UserError as error:
            failures.append(f"{name} on {run.record.dataset.name} is left out: {error}")
            continue
        dataset = plan.dataset
        validation = validations.setdefault((dataset.root, dataset.digest, dataset.division), _CrossValidation(dataset))
        if name not in validation.logits:
            cache = run.request.out / FEATURES if run.request else None
            validation.add(name, *embed_dataset(plan, cache, run.record.layer_choice))
    if not validations:
        raise UserError(f"The labels are judged from the images and the encoders, which must be at hand. {failures[0]}")
    for failure in failures:
        warn(failure)
    return list(validations.values())
