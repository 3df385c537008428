"""Top-k accuracy and the mean accuracy over classes, from a few numbers for each image."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.evaluator import BaseMetric

from ge2ae.utils.errors import UserError


class Accuracy(BaseMetric):
    """Its top-k are mmpretrain's, which keeps every class's score for every image."""

    default_prefix = "accuracy"

    def __init__(self, topk: int | Sequence[int] = 1, collect_device: str = "cpu", prefix: str | None = None) -> None:
        super().__init__(collect_device, prefix)
        self.topk = [topk] if isinstance(topk, int) else list(topk)

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        """Keeps the label, and its place among the likeliest classes. One with no score at all has no place."""
        scores = torch.stack([sample["pred_score"] for sample in data_samples]).cpu().float()
        labels = torch.cat([sample["gt_label"] for sample in data_samples]).cpu()
        if (most := max(self.topk)) > scores.shape[1]:
            raise UserError(f"There is no top-{most} accuracy of {scores.shape[1]} classes. Lower val_evaluator.topk.")
        best, likeliest = scores.topk(most)
        is_found, place = ((likeliest == labels[:, None]) & (best > 0)).max(1)
        self.results += zip(labels.tolist(), place.masked_fill(~is_found, most).tolist(), strict=True)

    def compute_metrics(self, results: list[tuple[int, int]]) -> dict[str, float]:
        """The mean is over the classes that have a scored image."""
        labels, places = torch.tensor(results).T
        metrics = {f"top{k}": ((places < k).float().sum() * (100 / len(places))).item() for k in self.topk}
        by_class = labels.bincount((places == 0).double()) / labels.bincount()
        return metrics | {"mean_class": 100 * by_class.nanmean().item()}
