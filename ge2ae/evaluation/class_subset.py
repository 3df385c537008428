"""ImageNet-R's and ImageNet-A's protocol, in which a classifier chooses only among the scored split's classes."""

import math
from collections.abc import Sequence

import ge2ae.compat  # noqa: F401

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement
from torch import Tensor

from ge2ae.evaluation.heads import Ge2AEKNNHead
from ge2ae.utils.errors import ConfigError


class ClassSubsetHook(Hook):
    """Gives all other classes no probability in validation. The fit and the stored model keep them.

    Args:
        classes: The indices of the classes to choose among.
        count: The number of all classes.
    """

    def __init__(self, classes: Sequence[int], count: int) -> None:
        self.classes = classes
        self.is_other = ~torch.isin(torch.arange(count), torch.tensor(classes))

    def before_val_epoch(self, runner: Runner) -> None:
        head = runner.bare_model.head
        self.handle = head.register_forward_hook(self._without_others)
        if isinstance(head, Ge2AEKNNHead):  # Or all neighbours might be of other classes, and leave no vote.
            head.only_classes = self.classes

    def _without_others(self, head: object, inputs: object, logits: Tensor) -> Tensor:
        return logits.masked_fill(self.is_other.to(logits.device), -math.inf)

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: object = None, outputs: Sequence[BaseDataElement] = ()
    ) -> None:
        if any((sample.pred_score.cpu()[self.is_other] > 0).any() for sample in outputs):
            raise ConfigError("This model does not predict by its head's logits, so it cannot keep to some classes.")

    def after_val_epoch(self, runner: Runner, metrics: object = None) -> None:
        self.handle.remove()
