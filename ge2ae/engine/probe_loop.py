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

    @torch.no_grad()
    def run(self) -> dict[str, Any]:
        model = self.runner.model.module if is_model_wrapper(self.runner.model) else self.runner.model
        model.eval()
        features, labels = [], []
        progress = Progress("training features, batches", len(self.fit_dataloader))
        for done, batch in enumerate(self.fit_dataloader, 1):
            batch = model.data_preprocessor(batch, False)
            features.append(model.extract_feat(batch["inputs"])[-1].contiguous())
            labels.append(torch.cat([sample.gt_label for sample in batch["data_samples"]]))
            progress.update(done)
        model.head.fit(self._from_all_ranks(features), self._from_all_ranks(labels))
        return super().run()

    def _from_all_ranks(self, batches: list[Tensor]) -> Tensor:
        """In the data set's order, and without the samples that were repeated to even out the ranks."""
        return torch.stack(all_gather(torch.cat(batches)), dim=1).flatten(0, 1)[: len(self.fit_dataloader.dataset)]
