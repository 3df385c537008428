"""What a benchmark says of its suite before it downloads or runs anything. Nothing here imports torch."""

from collections.abc import Iterator, Sequence

from ge2ae.benchmark.suite import Step, Suite, TransferStep, VersionedStep
from ge2ae.data.sources.parse import is_named
from ge2ae.leaderboard.suites import describe_extent


def announcement(suite: Suite) -> Iterator[str]:
    """Yield the lines on the suite's version, on the folders that it goes without, and on its cost."""
    places = [task.place for task in suite.tasks if isinstance(task, VersionedStep)]
    if places:
        changes = {place.index: set(place.changes) for place in places}
        yield f"The suite {places[0].suite} is {describe_extent(changes, places[0].tasks)}."
    if suite.about:
        yield suite.about

    first_choices = {step.data: (suite.candidates(step)[0], suite.root(step)) for step in suite.steps}
    fallbacks = [f"{root} for {first}" for first, root in first_choices.values() if root != first]
    if fallbacks:
        yield f"In place of folders that are absent, it takes {', '.join(fallbacks)}."

    if cost := _cost(suite.tasks):
        yield f"For a ViT-B on an H100, each seed of these tasks is estimated at {cost}."
    tier = suite.tasks[0].tier if suite.tasks else None
    cheaper = [task for task in suite.tasks if task.tier == tier]
    if tier and len(cheaper) < len(suite.tasks):
        savings = []
        if cost:
            savings.append(f"takes {_cost(cheaper)}")
        if spared := _named(suite, suite.tasks) - _named(suite, [*suite.pretrain, *cheaper]):
            savings.append(f"needs no {', '.join(sorted(spared))}")
        if savings:
            yield f"A cheaper cut, --only {tier}, {' and '.join(savings)}."
    elif places and len(places) == places[0].tasks and len(_named(suite, suite.tasks)) > 1:
        yield f"To fetch and run less, name some of its datasets, as in --only {suite.tasks[0].data}."


def _cost(tasks: Sequence[TransferStep]) -> str:
    """Estimate the time of one seed of these tasks. It is empty unless the suite has an estimate for each."""
    if not tasks or not all(task.gpu_hours for task in tasks):
        return ""
    hours = sum(task.gpu_hours or 0 for task in tasks)
    return "under a GPU hour" if hours < 1 else f"{hours:,.{int(hours < 10)}f} GPU hours"


def _named(suite: Suite, steps: Sequence[Step]) -> set[str]:
    return set(filter(is_named, map(suite.root, steps)))
