"""Clusters the scored images' embeddings by mini-batch k-means, as MIEB does, and compares that with their classes."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from mmpretrain.structures import DataSample
from torch import Tensor

from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.evaluation.cross_validation import ROWS_AT_ONCE, labelled_samples
from ge2ae.evaluation.features import class_labels, in_batches
from ge2ae.evaluation.heads import FittedHead, check_positive
from ge2ae.evaluation.probe import FrozenLoop
from ge2ae.evaluation.shots import MIEB_SEED
from ge2ae.evaluation.token_cache import SCORED
from ge2ae.utils.errors import DataError


class Ge2AEKMeansHead(FittedHead):
    """scikit-learn's `MiniBatchKMeans` on the embeddings as they are, with a cluster for each class.

    Args:
        batch_size: The size of a mini-batch.
        repeats: How often k-means is run. The first run has MIEB's seed, and each further one the next.

    Attributes:
        centres: (clusters, C) The centres of the run with the least inertia, which predicts.
        commonest: (clusters,) The commonest class in each of its clusters.
    """

    fitted = ("centres", "commonest")
    centres: Tensor
    commonest: Tensor

    def __init__(self, batch_size: int = 500, repeats: int = 10) -> None:
        super().__init__()
        check_positive("batch_size", batch_size, int)
        check_positive("repeats", repeats, int)
        self.batch_size = batch_size
        self.repeats = repeats

    def fit(self, features: Tensor, labels: Tensor) -> Tensor:
        """Cluster the embeddings (N, C), and return each image's cluster in each run, (N, repeats).

        The labels (N,) only count the clusters, and name them afterwards.
        """
        sizes = labels.unique(return_counts=True)[1]
        if len(sizes) < 2 or sizes.max() < 2:
            problem = "are all of one class" if len(sizes) < 2 else "each have a class of their own"
            raise DataError(f"The scored images {problem}, so any encoder would score alike in clustering. Add some.")
        clusters, centres = run_on_rank_zero(lambda: self._run(features.cpu().numpy(), len(sizes)))
        self.restore({"centres": features.new_tensor(centres)})
        nearest = torch.cat([self((rows,)).argmin(1) for rows in features.split(ROWS_AT_ONCE)])
        members = (labels[nearest == cluster] for cluster in range(len(sizes)))
        commonest = [int(each.mode().values) if len(each) else -1 for each in members]
        self.restore({"commonest": labels.new_tensor(commonest).to(features.device)})
        return torch.from_numpy(clusters)

    def _run(self, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        from sklearn.cluster import MiniBatchKMeans  # Its import takes a second, which no other task pays.
        from sklearn.exceptions import ConvergenceWarning

        seeds = range(MIEB_SEED, MIEB_SEED + self.repeats)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            runs = [MiniBatchKMeans(count, batch_size=self.batch_size, random_state=n).fit(vectors) for n in seeds]
        tightest = min(runs, key=lambda run: run.inertia_)
        return np.stack([run.labels_ for run in runs], axis=1), tightest.cluster_centers_

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        """Return the distance to each centre, (B, clusters)."""
        return torch.cdist(feats[-1], self.centres)

    def predict(self, feats: tuple[Tensor, ...], data_samples: list[DataSample] | None = None) -> list[DataSample]:
        """Give each sample its nearest `cluster`, and that cluster's `commonest` class, or -1 if it was empty."""
        nearest = self(feats).argmin(1)
        samples = data_samples or [DataSample() for _ in nearest]
        for sample, cluster, label in zip(samples, nearest.tolist(), self.commonest[nearest].tolist(), strict=True):
            sample.set_data({"cluster": cluster, "commonest": label})
        return samples


class Ge2AEClusteringLoop(FrozenLoop):
    """Clusters the scored images. It reads no training image."""

    def fit(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        self.train_size = 0
        labels = class_labels(self.dataloader)
        features = self.embeddings(model, SCORED)
        clusters = model.head.fit(features, labels.to(features.device))

        def samples_of(rows: list[int]) -> list[BaseDataElement]:
            samples = model.head.predict((features[rows],), labelled_samples(labels[rows]))
            for sample, own in zip(samples, clusters[rows], strict=True):
                sample.clusters = own
            return samples

        return (samples_of(list(rows)) for rows in in_batches(list(self.dataloader.sampler), ROWS_AT_ONCE))


class Ge2AENMI(BaseMetric):
    """Scores `nmi` in percent: scikit-learn's normalised mutual information, as the mean over the runs of k-means."""

    default_prefix = "clustering"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        """Keep each image's label, and its cluster in each run."""
        self.results += [[int(sample["gt_label"]), *sample["clusters"].tolist()] for sample in data_samples]

    def compute_metrics(self, results: list[list[int]]) -> dict[str, float]:
        from sklearn.metrics import normalized_mutual_info_score

        labels, *runs = np.array(results).T
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # It takes many classes for a mistake.
            return {"nmi": 100 * float(np.mean([normalized_mutual_info_score(labels, run) for run in runs]))}
