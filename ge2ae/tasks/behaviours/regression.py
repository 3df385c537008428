"""One number for each image."""

from collections.abc import Sequence

import numpy as np
from mmengine import Config
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from PIL import Image

from ge2ae.data.drawing import Drawing
from ge2ae.records.outcomes import Outcome
from ge2ae.tasks.behaviours.base import Agreement, Answers, Behaviour, Comparison, Graph, Target
from ge2ae.tasks.grading.builtin import format_number
from ge2ae.utils.spreadsheets import Row

#: How far an export's value may be off, as a share of the range of the values.
MAX_ERROR = 1e-3


class Regression(Behaviour):
    """A sample has the prediction `pred_score` (1,) and the truth `target` (1,), both in fp64."""

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        return {"target": sample.target.numpy(), "predicted": sample.pred_score.numpy()}

    def columns(self, outcome: Outcome, classes: Sequence[str]) -> Row:
        return {"label": outcome["target"].item(), "predicted": outcome["predicted"].item()}

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        return {"value": sample.pred_score.item()}

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image:
        drawing = Drawing(rgb, classes)
        drawing.lines([format_number(sample.pred_score.item())])
        return drawing.image

    def compare(self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Comparison:
        predicted = sample.pred_score.item()
        truth = sample.target.item()
        error = abs(predicted - truth)
        text = f"The prediction is {format_number(predicted, error)}, and the truth is {format_number(truth, error)}."
        return Comparison(text)

    def graph(self, model: BaseModel, config: Config) -> Graph:
        return Graph(model, ["value"])

    def agreement(self, answers: Answers) -> Agreement | None:
        found, own = np.array([(outputs["value"].item(), sample.pred_score.item()) for outputs, sample in answers]).T
        scale = np.ptp(own) or abs(own[0])
        return Agreement.of("values", np.abs(found - own) <= MAX_ERROR * scale)
