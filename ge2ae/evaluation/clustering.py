"""Clusters the scored images' embeddings by mini-batch k-means, as MIEB does, and compares that with their classes."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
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
from ge2ae.evaluation.layers import rows_to_choose_on
from ge2ae.evaluation.probe import FrozenLoop
from ge2ae.evaluation.shots import MIEB_SEED
from ge2ae.evaluation.token_cache import SCORED, TRAINING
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
        count = len(labels.unique())
        if count in (1, len(labels)):
            problem = "are all of one class" if count == 1 else "each have a class of their own"
            raise DataError(f"The scored images {problem}, so any encoder would score alike in clustering. Add some.")
        clusters, centres = run_on_rank_zero(lambda: self._run(features.cpu().numpy(), count))
        self.restore({"centres": features.new_tensor(centres)})
        nearest = torch.cat([self((rows,)).argmin(1) for rows in features.split(ROWS_AT_ONCE)])
        members = (labels[nearest == cluster] for cluster in range(count))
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
    """Clusters the scored images. The training images serve only to choose a layer."""

    chooses_layer = True

    def fit(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        if self.layers.is_choosing:
            self._choose_layer(model)
        labels = class_labels(self.dataloader)
        features = self.embeddings(model, SCORED)
        clusters = model.head.fit(features, labels.to(features.device))

        def samples_of(rows: list[int]) -> list[BaseDataElement]:
            samples = model.head.predict((features[rows],), labelled_samples(labels[rows]))
            for sample, own in zip(samples, clusters[rows], strict=True):
                sample.clusters = own
            return samples

        return (samples_of(list(rows)) for rows in in_batches(list(self.dataloader.sampler), ROWS_AT_ONCE))

    def _choose_layer(self, model: BaseModel) -> None:
        """Choose by the NMI of the training images' own clusters."""
        labels = class_labels(self.fit_dataloader)
        rows = rows_to_choose_on(labels.cpu().numpy())
        labels = labels[rows]

        def score() -> float | None:
            if len(labels.unique()) in (1, len(labels)):
                return None
            clusters = model.head.fit(self.embeddings(model, TRAINING, rows), labels)
            return mean_nmi(labels.cpu().numpy(), clusters.numpy().T)

        self.layers.choose(score)


class Ge2AENMI(BaseMetric):
    """Scores `nmi`, the normalised mutual information of the classes and the clusters."""

    default_prefix = "clustering"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        """Keep each image's label, and its cluster in each run."""
        self.results += [[int(sample["gt_label"]), *sample["clusters"].tolist()] for sample in data_samples]

    def compute_metrics(self, results: list[list[int]]) -> dict[str, float]:
        labels, *runs = np.array(results).T
        return {"nmi": mean_nmi(labels, runs)}


def mean_nmi(labels: np.ndarray, runs: Iterable[np.ndarray]) -> float:
    """Return the mean NMI, in percent, between the labels (N,) and the clusters (N,) of each run."""
    from sklearn.metrics import normalized_mutual_info_score

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # It takes many classes for a mistake.
        return 100 * float(np.mean([normalized_mutual_info_score(labels, run) for run in runs]))
