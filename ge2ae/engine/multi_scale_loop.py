"""Segmentation scored on the mean of several scales and flips, by mmseg's own merging."""

import ge2ae.compat  # noqa: F401

import torch
from mmengine.model import is_model_wrapper
from mmengine.runner import ValLoop
from mmengine.structures import BaseDataElement
from mmseg.models import SegTTAModel


class MultiScaleLoop(ValLoop):
    """For a pipeline that ends in `TestTimeAug`. mmseg's `--tta` swaps the model, which rules out training."""

    def predict(self, data_batch: object) -> list[BaseDataElement]:
        model = self.runner.model
        return SegTTAModel(model.module if is_model_wrapper(model) else model).test_step(data_batch)

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: object) -> None:
        self.runner.call_hook("before_val_iter", batch_idx=idx, data_batch=data_batch)
        outputs = self.predict(data_batch)
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        self.runner.call_hook("after_val_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs)
