"""A cluster for each image, from k-means on a frozen encoder's embeddings."""

from collections.abc import Sequence

import numpy as np
from mmengine.structures import BaseDataElement
from PIL import Image

from ge2ae.data.drawing import Drawing
from ge2ae.records.outcomes import Outcome
from ge2ae.tasks.behaviours.base import Behaviour, Comparison, Target
from ge2ae.utils.spreadsheets import Row


class Clustering(Behaviour):
    """A sample has its `cluster` and that cluster's `commonest` class. A scored one also has `clusters` (repeats,)."""

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        """Keep the true class, and the cluster in each run of k-means."""
        return {"label": sample.gt_label.int().numpy(), "clusters": sample.clusters[None].int().numpy()}

    def columns(self, outcome: Outcome, classes: Sequence[str]) -> Row:
        clusters = {f"cluster:{run}": cluster for run, cluster in enumerate(outcome["clusters"][0].tolist())}
        return {"label": classes[outcome["label"].item()], **clusters}

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        commonest = target.classes[sample.commonest] if sample.commonest >= 0 else None
        return {"cluster": sample.cluster, "commonest_class": commonest}

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image:
        drawing = Drawing(rgb, [f"cluster {number}" for number in range(sample.cluster + 1)])
        drawing.caption(sample.cluster)
        return drawing.image

    def compare(self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Comparison:
        truth = int(sample.gt_label)
        text = f"It is {classes[truth]}, and the commonest class of its cluster is {classes[sample.commonest]}."
        return Comparison(text, is_wrong=truth != sample.commonest)
