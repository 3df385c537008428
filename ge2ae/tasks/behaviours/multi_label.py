"""Any number of labels for each image."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from mmengine import Config
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from PIL import Image
from torch import Tensor, nn

from ge2ae.data.drawing import Drawing
from ge2ae.records.outcomes import Outcome
from ge2ae.tasks.behaviours.base import Agreement, Answers, Behaviour, Comparison, Graph, Target
from ge2ae.utils.errors import format_list
from ge2ae.utils.spreadsheets import Row

#: The most labels that are written on a picture.
MAX_DRAWN = 8
#: How far an export's probability may be off.
MAX_SCORE_ERROR = 0.01


class MultiLabel(Behaviour):
    """A sample has the logits `pred_score` (labels,), and `target` (labels,), which marks the true labels."""

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        """Keep the logits, since probabilities near 1 would tie in fp32."""
        return {"target": sample.target[None].numpy(), "logits": sample.pred_score[None].float().numpy()}

    def columns(self, outcome: Outcome, classes: Sequence[str]) -> Row:
        """Give the true labels, those that are more likely than not, and each label's logit."""
        logits = outcome["logits"][0]
        return {
            "label": "; ".join(compress(classes, outcome["target"][0])),
            "predicted": "; ".join(compress(classes, logits > 0)),
            **{f"logit:{name}": logit for name, logit in zip(classes, logits.tolist(), strict=True)},
        }

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        return {"labels": [{"class": target.classes[label], "score": score} for label, score in _ranked(sample)]}

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image:
        """Write the labels that are more likely than not, or else the likeliest."""
        drawing = Drawing(rgb, classes)
        count = min(max(int((sample.pred_score > 0).sum()), 1), MAX_DRAWN)
        drawing.lines(f"{classes[label]} {score:.2f}" for label, score in _ranked(sample)[:count])
        return drawing.image

    def compare(self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Comparison:
        is_predicted = sample.pred_score.numpy() > 0
        is_true = sample.target.numpy()

        def names(is_listed: np.ndarray) -> str:
            return (
                format_list((classes[label] for label in np.flatnonzero(is_listed).tolist()), MAX_DRAWN) or "no label"
            )

        if (is_predicted == is_true).all():
            return Comparison(f"Right: it has {names(is_true)}.")
        return Comparison(f"Wrong: the prediction is {names(is_predicted)}, and the truth is {names(is_true)}.", True)

    def graph(self, model: BaseModel, config: Config) -> Graph:
        return Graph(Probabilities(model), ["scores"])

    def agreement(self, answers: Answers) -> Agreement | None:
        errors = (outputs["scores"] - sample.pred_score.sigmoid().numpy() for outputs, sample in answers)
        return Agreement.of("labels", (np.abs(each) <= MAX_SCORE_ERROR for each in errors))


class Probabilities(nn.Module):
    """A model followed by a sigmoid."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).sigmoid()


def _ranked(sample: BaseDataElement) -> list[tuple[int, float]]:
    """Return each label with its probability, the likeliest first."""
    logits, labels = sample.pred_score.double().sort(descending=True, stable=True)
    return list(zip(labels.tolist(), logits.sigmoid().tolist(), strict=True))
