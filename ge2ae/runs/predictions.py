"""Makes the rows of a run's `predictions.csv` from its outcomes, so that the two cannot disagree."""

from collections.abc import Sequence

from ge2ae.data.class_names import distinct_names
from ge2ae.data.image_source import relative_name
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.evaluation.cross_validation import FoldAssignment
from ge2ae.records.outcomes import Outcome
from ge2ae.runs.plan import Plan
from ge2ae.utils.spreadsheets import Row


def prediction_rows(plan: Plan, runner: Ge2AERunner, per_image: Sequence[Outcome]) -> list[Row]:
    """Return a row for each scored image: its path, what the task says of its outcome, its group and any fold."""
    behaviour = plan.task.load_behaviour()
    scored = runner.val_dataloader.dataset
    assignment = FoldAssignment.of(runner.val_dataloader, plan.inputs)
    classes = distinct_names(plan.dataset.classes)
    rows = []
    for index, outcome in enumerate(per_image):
        row: Row = {"path": relative_name(scored.get_data_info(index), plan.dataset.root)}
        row |= behaviour.columns(outcome, classes)
        row["group"] = int(assignment.groups[index])
        if assignment.folds is not None:
            row["fold"] = int(assignment.folds[index])
        rows.append(row)
    return rows
