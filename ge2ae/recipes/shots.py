"""`shots=N` is given as a data option, since it may differ between data sets. It belongs to the few-shot recipe."""

from collections import Counter
from collections.abc import MutableMapping, Sequence
from typing import Any

from ge2ae.data.dataset import Dataset
from ge2ae.data.options import DataOptions
from ge2ae.utils.errors import UserError

KEY = "val_cfg.shots"


def move_shots(recipes: Sequence[MutableMapping[str, Any]]) -> None:
    """In place, from each recipe's data options to its loop. Other tasks on the same data do without."""
    given = [DataOptions.parse(recipe.get("data_options") or {}).shots for recipe in recipes]
    drawing = [(recipe, shots) for recipe, shots in zip(recipes, given, strict=True) if _draws(recipe)]
    if any(given) and not any(shots for _, shots in drawing):
        raise UserError("The data option shots is for the few-shot task, and would change nothing here. Leave it out.")
    for recipe, shots in drawing:
        recipe["val_cfg"]["shots"] = shots or DataOptions.parse({"shots": str(recipe["val_cfg"]["shots"])}).shots
    for recipe in recipes:
        (recipe.get("data_options") or {}).pop("shots", None)


def small_class_notes(dataset: Dataset, shots: int) -> list[str]:
    counts = Counter(sample["gt_label"] for sample in dataset.train.samples)
    small = sum(counts[label] < shots for label in range(len(dataset.classes)))
    if not small:
        return []
    return [
        f"{small} of the {len(dataset.classes)} classes have fewer than {shots} training images, and give all of them."
    ]


def _draws(recipe: MutableMapping[str, Any]) -> bool:
    return "shots" in (recipe.get("val_cfg") or {})
