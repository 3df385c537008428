"""Evaluation of a frozen encoder: fit the head to the training split's features, then score as usual."""

from typing import Any

import torch
from mmengine.dist import all_gather
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner, ValLoop
from torch import Tensor

from ge2ae.console import Progress


class ProbeLoop(ValLoop):
    def __init__(self, runner: Runner, dataloader: Any, evaluator: Any, fit_dataloader: dict[str, Any]) -> None:
        super().__init__(runner, dataloader, evaluator)
        self.fit_dataloader = runner.build_dataloader(fit_dataloader, seed=runner.seed)

    def run(self) -> dict[str, Any]:
        model = self.runner.model
        fit_head(model.module if is_model_wrapper(model) else model, self.fit_dataloader)
        return super().run()


@torch.no_grad()
def fit_head(model: Any, dataloader: Any) -> None:
    model.eval()
    features, labels = [], []
    progress = Progress("training features, batches", len(dataloader))
    for batch in dataloader:
        batch = model.data_preprocessor(batch, False)
        features.append(model.extract_feat(batch["inputs"])[-1].contiguous())
        labels.append(torch.cat([sample.gt_label for sample in batch["data_samples"]]))
        progress.update(len(labels))
    model.head.fit(*(_from_all_ranks(batches, len(dataloader.dataset)) for batches in (features, labels)))


def _from_all_ranks(batches: list[Tensor], count: int) -> Tensor:
    """In the data set's order, and without the samples that were repeated to even out the ranks."""
    return torch.stack(all_gather(torch.cat(batches)), dim=1).flatten(0, 1)[:count]
