"""Top-k accuracy, the mean accuracy over classes, macro F1, AUROC and the calibration error, image by image."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric

from ge2ae.utils.errors import ConfigError

#: AUROC needs every class's score for every image.
MAX_CLASSES_FOR_AUROC = 50
CALIBRATION_BINS = 15
#: A model whose scores pass this gives no probabilities, and has no calibration error.
MAX_PROBABILITY = 1.0001


class Ge2AEAccuracy(BaseMetric):
    """Scores a classifier in percent: `top{k}`, `mean_class`, `macro_f1`, `ece` and, for up to 50 classes, `auroc`.

    Its top-k accuracies equal mmpretrain's, whose metric keeps every class's score for every image.

    Args:
        topk: The k of each top-k accuracy.
        collect_device: The device on which mmengine gathers the ranks' results.
        prefix: What mmengine puts before each score's name, by default `accuracy`.
    """

    default_prefix = "accuracy"

    def __init__(self, topk: int | Sequence[int] = 1, collect_device: str = "cpu", prefix: str | None = None) -> None:
        super().__init__(collect_device, prefix)
        self.topk = [topk] if isinstance(topk, int) else list(topk)

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        """Keep each image's label, its rank, the predicted class, the fold, the confidence and the scores.

        A label whose score is 0 has no rank. The scores are kept only where AUROC is computed.
        """
        scores = torch.stack([sample["pred_score"] for sample in data_samples]).cpu().float()
        labels = torch.cat([sample["gt_label"] for sample in data_samples]).cpu()
        max_k = max(self.topk)
        classes = scores.shape[1]
        if max_k > classes:
            raise ConfigError(f"There is no top-{max_k} accuracy of {classes} classes. Lower val_evaluator.topk.")
        best, likeliest = scores.topk(max_k)
        is_found, rank = ((likeliest == labels[:, None]) & (best > 0)).max(1)
        ranks = rank.masked_fill(~is_found, max_k).tolist()
        kept_scores = scores.tolist() if classes <= MAX_CLASSES_FOR_AUROC else [None] * len(scores)
        folds = [sample.get("fold", 0) for sample in data_samples]
        columns = (labels.tolist(), ranks, likeliest[:, 0].tolist(), folds, best[:, 0].nan_to_num().tolist())
        self.results += zip(*columns, kept_scores, strict=True)

    def compute_metrics(self, results: list[tuple[int, int, int, int, float, list[float] | None]]) -> dict[str, float]:
        """Compute the scores. The mean accuracy and AUROC are over the classes that have a scored image."""
        from sklearn.metrics import f1_score  # Slow to import, and only classification needs it.

        labels, ranks, predicted, folds = torch.tensor([result[:4] for result in results]).T
        metrics = {f"top{k}": ((ranks < k).float().sum() * (100 / len(ranks))).item() for k in self.topk}
        by_class = labels.bincount((ranks == 0).double()) / labels.bincount()
        metrics["mean_class"] = 100 * by_class.nanmean().item()
        metrics["macro_f1"] = 100 * f1_score(labels.numpy(), predicted.numpy(), average="macro")
        confidences = np.array([result[4] for result in results])
        if confidences.min() >= 0 and confidences.max() <= MAX_PROBABILITY:
            metrics["ece"] = calibration_error(confidences, (ranks == 0).numpy())
        if results[0][-1] is not None:
            scores = torch.tensor([result[-1] for result in results]).nan_to_num()
            areas = list(_class_aurocs(scores.numpy(), labels.numpy(), folds.numpy()))
            if areas:
                metrics["auroc"] = 100 * float(np.mean(areas))
        return metrics


def calibration_error(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """Return the expected calibration error of the likeliest class in percent, as in Guo et al. (2017).

    The bins are of equal width, and each includes its upper edge.
    """
    bins = np.digitize(confidences, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], right=True)
    return 100 * float(np.abs(np.bincount(bins, is_right - confidences)).sum()) / len(confidences)


def _class_aurocs(scores: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Iterator[float]:
    """Yield each class's AUROC against the rest. Folds are ranked apart, since their heads score on other scales."""
    from sklearn.metrics import roc_auc_score

    for label in np.unique(labels):
        is_positive = labels == label
        # Only a fold with images of this class and of others has an AUROC.
        masks = [folds == fold for fold in np.intersect1d(folds[is_positive], folds[~is_positive])]
        if masks:
            areas = [roc_auc_score(is_positive[mask], scores[mask, label]) for mask in masks]
            yield np.average(areas, weights=[is_positive[mask].sum() for mask in masks])
