"""What a task is, and how tasks are found. A module here or a plug-in defines `TASK` or `TASKS`, without torch."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ge2ae.data.label_kinds import LabelKind, label_kind
from ge2ae.records.result import PERCENT
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.plugins import broken_plugins, builtin_extensions, collect

if TYPE_CHECKING:
    from ge2ae.records.outcomes import Outcomes
    from ge2ae.tasks.behaviours.base import Behaviour
    from ge2ae.tasks.grading.grades import Grades
    from ge2ae.tasks.rescoring.estimates import Rescored

PRETRAIN = "pretrain"
#: Ranks in place of the first metric, where a recipe weighs the classes of unbalanced data alike.
BALANCED_METRIC = "mean_class_accuracy"
#: Stands beside the drops of a fit, since a shift may harm the confidence more than the accuracy.
CALIBRATION_METRIC = "ece"

#: The defaults of a task, by what its labels annotate.
DEFAULT_BEHAVIOURS = {
    "images": "ge2ae.tasks.behaviours.classification:Classification",
    "objects": "ge2ae.tasks.behaviours.detection:Detection",
    "pixels": "ge2ae.tasks.behaviours.segmentation:Segmentation",
}
DEFAULT_RESCORING = {
    "images": "ge2ae.tasks.rescoring.classification:rescore",
    "objects": "ge2ae.tasks.rescoring.detection:rescore",
    "pixels": "ge2ae.tasks.rescoring.segmentation:rescore",
}
DEFAULT_GRADING = {
    "images": "ge2ae.tasks.grading.builtin:classification",
    "objects": "ge2ae.tasks.grading.builtin:detection",
    "pixels": "ge2ae.tasks.grading.builtin:segmentation",
}
PRETRAINING_BEHAVIOUR = "ge2ae.tasks.behaviours.pretraining:Pretraining"
PLAIN_BEHAVIOUR = "ge2ae.tasks.behaviours.base:Behaviour"


@dataclass(frozen=True)
class Metric:
    """One score of a task, and where its evaluator gives it.

    The unit and the direction have no default, since a forgotten direction would turn a table upside down.

    Attributes:
        key: The evaluator's key with its prefix, such as `accuracy/top1`, `coco/bbox_mAP` or `mIoU`.
        unit: The unit that tables show. A score in `%` must lie between 0 and 100.
        higher_is_better: Whether tables and sweeps prefer the higher score.
        scale: The factor from the evaluator's value to the unit, such as 100 for a fraction that is shown in `%`.
    """

    key: str
    _: KW_ONLY
    unit: str
    higher_is_better: bool
    scale: float = 1.0


def percentage(key: str, scale: float = 1.0) -> Metric:
    """Return the metric for a percentage of which more is better."""
    return Metric(key, unit=PERCENT, higher_is_better=True, scale=scale)


#: What the evaluator of the shipped classification configs gives.
CLASSIFICATION_METRICS = {
    "top1": percentage("accuracy/top1"),
    "top5": percentage("accuracy/top5"),
    BALANCED_METRIC: percentage("accuracy/mean_class"),
    "macro_f1": percentage("accuracy/macro_f1"),
    "auroc": percentage("accuracy/auroc"),
    CALIBRATION_METRIC: Metric("accuracy/ece", unit=PERCENT, higher_is_better=False),
}


@dataclass(frozen=True)
class Task:
    """A way to score an encoder: the labels that it needs, its metrics, and its configs.

    A module adds a task by defining `TASK`, or several by defining `TASKS`. Every command imports that module, so it
    starts faster if the module imports no torch.

    Attributes:
        kind: The task's name, as in `--task KIND:DIR` and in the key `task` of its configs.
        labels: The kind of labels: `classes`, `boxes`, `instances`, `masks`, or a word of its own. The task reads
            the layouts that have the same word. `matches` are classes for a task that fits nothing: it gets the
            scored split, whose classes may be new, or else all images. See `LabelKind.fits_nothing`.
        rank: Its place on the leaderboard, whose tables come in rising order of this.
        metrics: The scores, by their names in a record. The first one ranks the encoders.
        presets: A config for each preset of `ge2ae benchmark`, such as `smoke`, `quick` and `paper`. It is a shipped
            one by its path in `mm_configs/`, or any by its absolute path.
        decimals: The decimals that a record keeps of each percentage, or `None` for all. Accuracy comes in fp32, with
            noise beyond four.
        should_beat: The frozen tasks whose score this one should reach with the same encoder and data.
        with_all_labels: For a task that takes `shots`, the task that is fitted to all training images. Its score
            ends the curve.
        behaviour: `MODULE:CLASS` of its `Behaviour`, which only a run or a prediction imports. By default, a task on
            built-in labels expects the outputs of mmpretrain, mmdet or mmseg, and any other only trains and scores.
        rescoring: `MODULE:FUNCTION` from a run's `Outcomes` to `Rescored`, which gives the leaderboard intervals over
            the test images. It should import no torch. Built-in labels have a default.
        grading: `MODULE:FUNCTION` from a run's `Outcomes` to `Grades`, which gives the page its gallery of mistakes.
            It should import no torch. Built-in labels have a default, unless the task has its own `rescoring`.
    """

    kind: str
    labels: str
    rank: int
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    _: KW_ONLY
    presets: Mapping[str, str | Path] = field(default_factory=dict)
    decimals: int | None = 4
    should_beat: tuple[str, ...] = ()
    with_all_labels: str | None = None
    behaviour: str | None = None
    rescoring: str | None = None
    grading: str | None = None

    def __post_init__(self) -> None:
        for name, metric in self.metrics.items():
            if not isinstance(metric, Metric):
                raise ConfigError(
                    f"The metric {name} of the {self.kind} task is {metric!r}. "
                    f"Give Metric({metric!r}, unit=..., higher_is_better=...)."
                )

    @property
    def label_kind(self) -> LabelKind:
        """What is known about its labels."""
        return label_kind(self.labels)

    @property
    def makes_encoder(self) -> bool:
        """Whether it is pre-training, which gives an encoder where other tasks score one."""
        return self.kind == PRETRAIN

    @property
    def higher_is_better(self) -> bool:
        """Whether more is better of the metric that ranks."""
        return not self.metrics or next(iter(self.metrics.values())).higher_is_better

    def preset(self, name: str) -> str:
        """Return the config of a preset.

        Args:
            name: The preset's name, such as `quick`.

        Raises:
            ConfigError: If the task has no such preset.
        """
        if name not in self.presets:
            raise ConfigError(f"The {self.kind} task has no preset {name!r}. Choose from: {', '.join(self.presets)}.")
        return str(self.presets[name])

    def load_behaviour(self) -> "Behaviour":
        """Import the task's behaviour, and return a new instance of it."""
        name = self.behaviour or self._default_behaviour()
        try:
            return pkgutil.resolve_name(name)()
        except Exception as error:  # It may be a plug-in's code, and raise anything.
            raise ConfigError(f"The behaviour {name} of the {self.kind} task cannot be loaded: {error!r}.") from error

    def load_rescoring(self) -> "Callable[[Outcomes], Rescored] | None":
        """Import the function that scores a run's outcomes again, or return `None` if the task has none."""
        name = self.rescoring or DEFAULT_RESCORING.get(self.label_kind.annotates or "")
        return pkgutil.resolve_name(name) if name else None

    def load_grading(self) -> "Callable[[Outcomes], Grades] | None":
        """Import the function that says how wrong each image's outcome is, or return `None` if the task has none."""
        # A task that scores its outcomes in its own way may keep other arrays than the default reads.
        default = None if self.rescoring else DEFAULT_GRADING.get(self.label_kind.annotates or "")
        name = self.grading or default
        return pkgutil.resolve_name(name) if name else None

    def _default_behaviour(self) -> str:
        if self.label_kind.annotates:
            return DEFAULT_BEHAVIOURS[self.label_kind.annotates]
        return PLAIN_BEHAVIOUR if self.label_kind.is_labelled else PRETRAINING_BEHAVIOUR


def all_tasks() -> dict[str, Task]:
    """Return the built-in tasks and those of plug-ins by their kind, in the leaderboard's order."""
    found = collect(__name__, "TASK", Task, lambda task: task.kind, list_attribute="TASKS")
    return {task.kind: task for task in sorted(found, key=lambda task: task.rank)}


def built_in_tasks() -> list[Task]:
    """Return the tasks that ship with ge2ae, without importing any plug-in."""
    return [task for task in builtin_extensions(__name__, "TASK", list_attribute="TASKS") if isinstance(task, Task)]


def find_task(kind: str) -> Task:
    """Return the task of this kind, or refuse with a list of those that are installed."""
    tasks = all_tasks()
    if kind not in tasks:
        raise ConfigError(
            f"Unknown task {kind!r}. If it is a plug-in's, install that. These are here: {', '.join(tasks)}."
            + broken_plugins()
        )
    return tasks[kind]
