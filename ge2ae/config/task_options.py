"""The data options that say how a task uses its data: `shots`, `resize`, `folds` and `eval_classes`.

They are given with the data, since they may differ between datasets. Other tasks on the same data pass them by.
"""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

from ge2ae.data.dataset import Dataset
from ge2ae.data.options import (
    DEFAULT_FOLDS,
    LISTED_SPLITS,
    OF_SPLIT,
    DataOptions,
    as_given,
    options_of_runs,
    shot_counts,
)
from ge2ae.utils.errors import ConfigError

SHOTS = "val_cfg.shots"
CROSS_VALIDATING_LOOPS = ("Ge2AEProbeLoop", "Ge2AEAttentiveLoop")

ACCURACIES = ("Accuracy", "Ge2AEAccuracy")

Recipe = MutableMapping[str, Any]
AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


def default_folds(recipe: Mapping[str, Any]) -> int | None:
    """Return the folds for data with no scored split, or `None` for a recipe that holds a part out."""
    return DEFAULT_FOLDS if (recipe.get("val_cfg") or {}).get("type") in CROSS_VALIDATING_LOOPS else None


def _draws_shots(recipe: Recipe) -> bool:
    return "shots" in (recipe.get("val_cfg") or {})


def _classifies(recipe: Mapping[str, Any]) -> bool:
    evaluator = recipe.get("val_evaluator")
    return isinstance(evaluator, Mapping) and str(evaluator.get("type")).rpartition(".")[2] in ACCURACIES


#: For each option: the tasks that it is for, in words, and the test for a recipe that takes it.
TASK_OPTIONS: dict[str, tuple[str, Callable[[Recipe], object]]] = {
    "shots": ("the few-shot task", _draws_shots),
    "resize": (
        "the quick recipes of knn, linear, attentive, finetune, multi-label and regression",
        lambda recipe: "resize" in recipe,
    ),
    "folds": ("frozen classification, multi-label and regression", default_folds),
    "eval_classes": ("classification", _classifies),
}


def recipes_of_runs(recipe: AnyRecipe) -> list[list[AnyRecipe]]:
    """Expand the data options that have several values: a list for each fit, with a recipe for each scored split.

    A recipe that draws no shots has one fit, and one that scores nothing has one run.
    """

    def with_options(options: dict[str, Any]) -> AnyRecipe:
        changed = copy.deepcopy(recipe)
        changed["data_options"] = options
        assign_task_options([changed])
        return changed

    fits = options_of_runs(recipe.get("data_options") or {})
    if not _draws_shots(recipe):
        fits = fits[:1]
    splits = None if recipe.get("val_cfg") is not None else 1
    return [list(map(with_options, fit[:splits])) for fit in fits]


def variant_of(recipe: Mapping[str, Any], fits: int) -> list[str]:
    """Name what sets a run apart from the others of its recipe, which has this many fits, as in `4 shots`."""
    options = recipe["data_options"]
    shots = recipe["val_cfg"]["shots"] if fits > 1 else None
    words = [f"{shots} shots" if shots != 1 else "1 shot"] if shots else []
    return [*words, f"split {as_given(options['eval_split'])}"] if options.get(LISTED_SPLITS) else words


def assign_task_options(recipes: Sequence[Recipe]) -> None:
    """Move `shots` and `resize` into the recipes that take them, and leave the others only where they are used."""
    stated = [recipe.get("data_options") or {} for recipe in recipes]
    given = [DataOptions.parse({**options, "shots": shot_counts(options)[0]}) for options in stated]
    for name, (tasks, takes) in TASK_OPTIONS.items():
        receivers = [recipe for recipe, options in zip(recipes, given, strict=True) if getattr(options, name)]
        if receivers and not any(map(takes, receivers)):
            raise ConfigError(f"The data option {name} is for {tasks}, and would change nothing here. Leave it out.")
    for recipe, options in zip(recipes, given, strict=True):
        if _draws_shots(recipe):
            own = DataOptions.parse({"shots": str(recipe["val_cfg"]["shots"])})
            recipe["val_cfg"]["shots"] = options.shots or own.shots
        if "resize" in recipe:
            recipe["resize"] = options.resize or DataOptions.parse({"resize": str(recipe["resize"])}).resize
        data_options = recipe.get("data_options") or {}
        if not (_draws_shots(recipe) and len(shot_counts(data_options)) > 1):  # Those wait for `recipes_of_runs`.
            data_options.pop("shots", None)
        data_options.pop("resize", None)
        if not default_folds(recipe):
            data_options.pop("folds", None)
        if not _classifies(recipe):
            data_options.pop("eval_classes", None)


def class_subset(recipe: Mapping[str, Any], dataset: Dataset) -> list[int] | None:
    """Return the classes of a classifier's scored split, if it is the dataset's own and has only some of them."""
    if not (_classifies(recipe) and dataset.eval and dataset.whole is None):
        return None
    labels = {sample.get("gt_label") for sample in dataset.eval.samples}
    present = [label for label in range(len(dataset.classes)) if label in labels]
    return present if 0 < len(present) < len(dataset.classes) else None


def class_subset_cautions(recipe: Mapping[str, Any], dataset: Dataset) -> list[str]:
    """Say among which classes a classifier chooses, where the scored split has only some."""
    present = class_subset(recipe, dataset)
    if present is None:
        return []
    share = f"the scored split has {len(present)} of the {len(dataset.classes)} classes"
    if dataset.options.eval_classes == OF_SPLIT:
        return [f"{share}, and the classifier chooses among those alone."]
    return [
        f"{share}, and the classifier chooses among all. To choose among those alone, as on ImageNet-R, add "
        "--data-option eval_classes=split."
    ]


def small_class_cautions(dataset: Dataset, shots: int) -> list[str]:
    """Say if a class has fewer training images than `shots`, since the curve then flattens for want of images."""
    counts = Counter(sample["gt_label"] for sample in dataset.train.samples)
    small = sum(counts[label] < shots for label in range(len(dataset.classes)))
    if not (small and counts):  # A test on new data has no training images.
        return []
    return [
        f"{small} of the {len(dataset.classes)} classes have fewer than {shots} training images, and give all of them."
    ]
