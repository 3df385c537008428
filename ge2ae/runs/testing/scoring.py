"""A test that is ready to run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ge2ae.engine.runner import Ge2AERunner
from ge2ae.records.result import Record
from ge2ae.runs.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """A plan, and the weights that are scored with it.

    Attributes:
        plan: The model's config, and the data with the model's labels.
        checkpoint: The file that holds the weights, unless `load` has them.
        load: Puts the weights into the runner's model.
        complete: Adds to the record what is known of those weights.
        is_on_own_data: Whether the data is that of the weights' own run.
    """

    plan: Plan
    checkpoint: Path | None = None
    load: Callable[[Ge2AERunner], None] | None = None
    complete: Callable[[Record], Record] | None = None
    is_on_own_data: bool = False
