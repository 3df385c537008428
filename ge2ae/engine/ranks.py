"""Decisions that all ranks must share, also on nodes with no folder in common."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from mmengine.dist import all_reduce, broadcast_object_list, is_distributed, is_main_process

from ge2ae.utils.errors import UserError

Result = TypeVar("Result")


def on_main(action: Callable[[], Result]) -> Result:
    """Rank 0 acts, and every rank gets its result or its `UserError`."""
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome = [action()]
        except UserError as error:
            outcome = [error]
    broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


def highest(*values: int) -> list[int]:
    """For each value, the highest that any rank gave."""
    if not is_distributed():
        return list(values)
    shared = torch.tensor(values, dtype=torch.int64)
    all_reduce(shared, "max")
    return shared.tolist()
