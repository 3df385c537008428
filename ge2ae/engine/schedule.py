"""Warm-up and decay as a function of the optimiser step, and so the same under any accumulation."""

import math
from typing import Any

from mmengine.optim import OptimWrapper, _ParamScheduler

from ge2ae.utils.errors import UserError

DECAYS = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "poly": lambda done: max(1 - done, 0) ** 0.9,
}


class WarmupDecayLR(_ParamScheduler):
    """`warmup` is a share of the run, and `floor` a share of each group's own peak rate."""

    def __init__(
        self,
        optimizer: OptimWrapper,
        end: int,
        warmup: float = 0.0,
        decay: str = "cosine",
        floor: float = 0.0,
        by_epoch: bool = False,
    ) -> None:
        if decay not in DECAYS or not 0 <= warmup <= 1 or by_epoch:
            raise UserError(f"WarmupDecayLR needs by_epoch=False, warmup from 0 to 1, and a decay of {set(DECAYS)}.")
        self.accumulation = optimizer._accumulative_counts
        self.steps = math.ceil(end / self.accumulation)
        self.warmup_steps, self.decay, self.floor = round(warmup * self.steps), decay, floor
        super().__init__(optimizer, "lr", end=end, by_epoch=False)

    def _get_value(self) -> list[float]:
        step = self.last_step // self.accumulation
        if step < self.warmup_steps:
            factor = (step + 1) / self.warmup_steps
        else:
            done = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
            factor = self.floor + (1 - self.floor) * DECAYS[self.decay](done)
        return [peak * factor for peak in self.base_values]

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._global_step // self.accumulation}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_step = self._global_step = state_dict["step"] * self.accumulation
