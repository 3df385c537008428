"""The task `retrieval`: a head that holds the gallery, the loop that queries it, and the metric."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from mmpretrain.structures import DataSample
from torch import Tensor

from ge2ae.data.dataset import Dataset, Split
from ge2ae.data.matches import METRICS, Images, Matches
from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.evaluation.cross_validation import ROWS_AT_ONCE
from ge2ae.evaluation.features import class_labels, in_batches
from ge2ae.evaluation.heads import FittedHead
from ge2ae.evaluation.layers import rows_to_choose_on
from ge2ae.evaluation.probe import FrozenLoop
from ge2ae.evaluation.ranking import Retrieved, retrieve
from ge2ae.evaluation.token_cache import SCORED, TRAINING
from ge2ae.utils.errors import ConfigError, DataError

#: How many of the nearest images a prediction lists.
NEAREST = 10


class Neighbour(NamedTuple):
    """One gallery image that was found for a query."""

    row: int
    path: str
    label: int
    similarity: float


class Ge2AERetrievalHead(FittedHead):
    """Holds the gallery, and gives an image's nearest neighbours in it by cosine similarity."""

    fitted = ("bank", "labels", "path_bytes")
    bank: Tensor  # (N, C)
    labels: Tensor  # (N,)
    path_bytes: Tensor  # The paths as JSON, since a model file holds tensors.

    def fit(self, features: Tensor, labels: Tensor, paths: Sequence[str]) -> None:
        """Keep the embeddings (N, C), the labels (N,) and the paths of the gallery's images."""
        path_bytes = torch.frombuffer(bytearray(json.dumps(list(paths)).encode()), dtype=torch.uint8)
        self.restore({"bank": F.normalize(features), "labels": labels.to(features.device), "path_bytes": path_bytes})

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        super().restore(tensors)
        self.paths: list[str] = json.loads(self.path_bytes.cpu().numpy().tobytes())

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        """Return the similarities (B, N) to the gallery's images."""
        return F.normalize(feats[-1]) @ self.bank.T

    def predict(self, feats: tuple[Tensor, ...], data_samples: object = None) -> list[BaseDataElement]:
        """Return a data sample for each embedding, with its `nearest` images."""
        similarities, rows = self(feats).topk(min(NEAREST, len(self.bank)))
        return [self.sample_of(*each) for each in zip(rows, similarities, strict=True)]

    def sample_of(self, rows: Tensor, similarities: Tensor) -> BaseDataElement:
        """Return a data sample whose `nearest` are those rows of the gallery."""
        found = zip(rows.tolist(), self.labels[rows].tolist(), similarities.clamp(-1, 1).tolist(), strict=True)
        return DataSample(nearest=[Neighbour(row, self.paths[row], label, each) for row, label, each in found])


class Ge2AERetrievalLoop(FrozenLoop):
    """Queries the gallery with each scored image. Without a gallery split, the other scored images are the gallery."""

    chooses_layer = True

    def fit(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        scored = self.dataloader.dataset
        dataset = self.inputs.read(*scored.request) if isinstance(scored, Ge2AEDataset) else None
        if not (dataset and dataset.has_queries):
            raise ConfigError('Retrieval needs a Ge2AEDataset with labels="queries", which tells it the groups.')
        side = TRAINING if dataset.has_gallery else SCORED
        gallery = cast(Ge2AEDataset, self.loader(side).dataset)
        matches = Matches.of(dataset).subset(scored.rows, gallery.rows)
        if not matches.scored_count:
            raise DataError("No query has a match among so few images. Raise the limits of the recipe's datasets.")

        if self.layers.is_choosing:
            self._choose_layer(model, dataset)
        head = model.head
        paths = (self.train_assignment if dataset.has_gallery else self.scored_assignment).paths
        head.fit(self.embeddings(model, side), torch.from_numpy(matches.gallery.labels), paths)
        queries = F.normalize(self.embeddings(model, SCORED)) if dataset.has_gallery else head.bank
        return self._search(head, queries, matches, gallery)

    def predictions(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        """Query the gallery that the head holds already. No query is taken to show one of its items."""
        groups = self.scored_assignment.groups
        labels = model.head.labels.cpu().numpy()
        queries = Images(class_labels(self.dataloader).cpu().numpy(), groups)
        matches = Matches(queries, Images(labels, groups.max() + 1 + np.arange(len(labels))))
        if not matches.scored_count:
            raise DataError("The run's gallery has no image of these classes. Give the data a gallery of its own.")
        return self._search(model.head, F.normalize(self.embeddings(model, SCORED)), matches, None)

    def _search(
        self, head: Ge2AERetrievalHead, queries: Tensor, matches: Matches, gallery: Ge2AEDataset | None
    ) -> Iterator[list[BaseDataElement]]:
        found = retrieve(queries, head.bank, matches)
        outcomes = query_outcomes(found, matches, is_one_split=gallery is self.dataloader.dataset)

        def sample_of(query: int) -> BaseDataElement:
            rows = found.nearest[query][found.nearest[query] >= 0]
            sample = head.sample_of(rows, head.bank[rows] @ queries[query])
            sample.outcome = {name: values[query, None] for name, values in outcomes.items()}
            if gallery is not None:
                sample.gallery_sample = gallery.get_data_info  # Images in shards have no file to be drawn from.
            return sample

        return (list(map(sample_of, rows)) for rows in in_batches(list(self.dataloader.sampler), ROWS_AT_ONCE))

    def _choose_layer(self, model: BaseModel, dataset: Dataset) -> None:
        """Choose by MAP@R among the training split's own images."""
        training = replace(dataset, train=Split("", []), eval=dataset.train, has_gallery=False)
        kept = self.fit_dataloader.dataset.rows
        matches = Matches.of(training).subset(kept, kept)
        rows = rows_to_choose_on(matches.queries.labels)
        matches = matches.subset(rows, rows)

        def score() -> float | None:
            if not matches.scored_count:
                return None
            features = F.normalize(self.embeddings(model, TRAINING, rows))
            return 100 * retrieve(features, features, matches).scores[:, 0].sum().item() / matches.scored_count

        self.layers.choose(score)


def query_outcomes(found: Retrieved, matches: Matches, is_one_split: bool) -> dict[str, np.ndarray]:
    """Return what the rescoring needs, with a row for each query."""
    outcomes = {
        "label": matches.queries.labels.astype(np.int32),
        "nearest": matches.gallery.labels[found.nearest[:, 0].cpu().numpy()].astype(np.int32),
        "matches": matches.counts.astype(np.int32),
        "candidates": matches.candidates.astype(np.int32),
        "scores": found.scores.float().cpu().numpy(),
    }
    if is_one_split:
        outcomes["effects"] = found.effects.float().cpu().numpy()
    return outcomes


class Ge2AERetrievalMetric(BaseMetric):
    """Averages `map_at_r`, `recall_at_1` and `recall_at_10` over the queries that have a match, in percent."""

    default_prefix = "retrieval"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        outcomes = (sample["outcome"] for sample in data_samples)
        self.results += [each["scores"][0].tolist() if each["matches"][0] else None for each in outcomes]

    def compute_metrics(self, results: list[list[float] | None]) -> dict[str, float]:
        means = 100 * np.mean([scores for scores in results if scores], axis=0)
        return dict(zip(METRICS, means.tolist(), strict=True))
