"""Evaluation of a frozen encoder: fit the head to the training split's features, then score the other's."""

from pathlib import Path
from typing import Any

import ge2ae.compat  # noqa: F401

import torch
from mmengine.model import BaseModel, is_model_wrapper
from mmengine.runner import Runner, ValLoop
from mmpretrain.structures import DataSample
from torch.utils.data import DataLoader

from ge2ae.data.splits import held_out_indices
from ge2ae.engine.features import Features, cached_features, compute_features

ROWS_AT_ONCE = 256


class ProbeLoop(ValLoop):
    def __init__(
        self, runner: Runner, dataloader: DataLoader[object], evaluator: object, fit_dataloader: dict[str, Any]
    ) -> None:
        super().__init__(runner, dataloader, evaluator)
        self.fit_dataloader = runner.build_dataloader(fit_dataloader, seed=runner.seed)
        #: The files that hold, or will hold, the features of the training and the evaluation split.
        self.caches: tuple[Path, Path] | tuple[None, None] = (None, None)
        #: What the features that this run found in those files took to compute.
        self.seconds_saved = 0.0

    @torch.no_grad()
    def run(self) -> dict[str, Any]:
        runner = self.runner
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        fit_head(model, self._features(model, self.fit_dataloader, self.caches[0]))
        scored = self._features(model, self.dataloader, self.caches[1])

        runner.call_hook("before_val")
        runner.call_hook("before_val_epoch")
        for batch, rows in enumerate(torch.tensor(list(self.dataloader.sampler)).split(ROWS_AT_ONCE)):
            samples = [DataSample().set_gt_label(label) for label in scored.labels[rows].tolist()]
            outputs = [sample.cpu() for sample in model.head.predict((scored.vectors[rows],), samples)]
            self.evaluator.process(data_samples=outputs)
            runner.call_hook("after_val_iter", batch_idx=batch, data_batch=None, outputs=outputs)
        metrics = self.evaluator.evaluate(len(self.dataloader.dataset))
        runner.call_hook("after_val_epoch", metrics=metrics)
        runner.call_hook("after_val")
        return metrics

    def _features(self, model: BaseModel, loader: DataLoader[object], cache: Path | None) -> Features:
        features = cached_features(model, loader, cache) if cache else compute_features(model, loader)
        self.seconds_saved += features.seconds_saved
        return features


@torch.no_grad()
def fit_head(model: BaseModel, features: Features) -> None:
    if model.head.candidates:
        held = torch.zeros_like(features.labels, dtype=torch.bool)
        held[held_out_indices(features.labels.tolist())] = True
        model.head.choose(features.vectors, features.labels, held)
    model.head.fit(features.vectors, features.labels)
