"""`--only`, which cuts a suite to some of its datasets, tiers and tasks."""

from collections.abc import Iterable

from ge2ae.benchmark.suite import Suite, TransferStep
from ge2ae.data.options import dataset_name
from ge2ae.tasks import find_task
from ge2ae.utils.errors import ConfigError


def cut_suite(suite: Suite, only: str | Iterable[str]) -> list[int]:
    """Drop the tasks that `only` leaves out, and return the indices that the others had.

    Names of one sort add up, and different sorts intersect. The pre-training steps stay.
    """
    texts = [only] if isinstance(only, str) else list(only)
    if not texts:
        return list(range(len(suite.tasks)))
    if not suite.tasks:
        raise ConfigError("--only chooses among the tasks of a SUITE, and there are none. Leave it out.")
    names = [name.strip() for text in texts for name in str(text).split(",")]
    labels = [_labels(suite, task) for task in suite.tasks]
    chosen: dict[str, set[str]] = {}
    for name in names:
        chosen.setdefault(_sort_of(name, labels), set()).add(name)
    kept = [index for index, own in enumerate(labels) if all(own.get(sort) in chosen[sort] for sort in chosen)]
    if not kept:
        meant = dict.fromkeys(",".join(own.values()) for own in labels if set(own.values()) & set(names))
        raise ConfigError(
            f"--only {','.join(names)} leaves nothing, since a task must fit each sort of name. "
            f"These have one of the names: {'; '.join(meant)}."
        )

    had_metric = _has_metric(suite)
    suite.tasks = [suite.tasks[index] for index in kept]
    if had_metric and not _has_metric(suite):
        suite.metric = None
    return kept


def _labels(suite: Suite, task: TransferStep) -> dict[str, str]:
    """Return a task's name of each sort."""
    tier = {"tiers": task.tier} if task.tier else {}
    dataset = task.data if task.data in suite.data else dataset_name(suite.root(task))
    return {**tier, "tasks": task.kind, "datasets": dataset}


def _sort_of(name: str, labels: list[dict[str, str]]) -> str:
    choices: dict[str, dict[str, None]] = {}
    for own in labels:
        for sort, label in own.items():
            choices.setdefault(sort, {})[label] = None
    sorts = [sort for sort, known in choices.items() if name in known]
    if len(sorts) > 1:
        raise ConfigError(f"The suite has {name!r} among its {' and its '.join(sorts)}. Rename one to cut by it.")
    if not sorts:
        listed = " ".join(f"Its {sort} are {', '.join(known)}." for sort, known in choices.items())
        raise ConfigError(f"--only names {name!r}, which the suite does not have. {listed}")
    return sorts[0]


def _has_metric(suite: Suite) -> bool:
    return bool(suite.metric) and any(suite.metric in find_task(task.kind).metrics for task in suite.tasks)
