"""One class for each image, from an mmpretrain classifier."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from mmengine import Config
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from PIL import Image
from torch import Tensor, nn

from ge2ae.data.drawing import Drawing
from ge2ae.encoders.layout import EncoderLayout
from ge2ae.encoders.overriding import as_trained, cut_at_layer
from ge2ae.encoders.stored import CLASSIFIER, Part, Provenance, StoredEncoder
from ge2ae.evaluation.metrics import MAX_CLASSES_FOR_AUROC
from ge2ae.models.readouts import Embedding
from ge2ae.records.outcomes import Outcome
from ge2ae.tasks.behaviours.base import Agreement, Answers, Behaviour, Comparison, Graph, RunInputs, Target
from ge2ae.tasks.rescoring.classification import NO_CLASS
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.logging import warn
from ge2ae.utils.spreadsheets import Row

#: How many of the likeliest classes are kept.
TOP = 5
#: Rounding errors may order two probabilities this close either way.
TIE = 1e-4
#: How far an export's probabilities may be off, as a share of each, and beyond that.
MAX_SCORE_ERROR = 0.05
SCORE_FLOOR = 1e-12


class Classification(Behaviour):
    """The default for tasks on `classes`. A sample has `pred_score` (classes,) and `gt_label`."""

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        """Keep the true class, the confidence, and the five likeliest classes in order, but for any with no score."""
        scores, likeliest = sample.pred_score.topk(min(TOP, len(sample.pred_score)))
        likeliest = likeliest.masked_fill(~(scores > 0), NO_CLASS)
        outcome = {"label": sample.gt_label.int().numpy(), "predicted": likeliest[None].int().numpy()}
        outcome["confidence"] = scores[:1].float().nan_to_num().numpy()
        if len(sample.pred_score) <= MAX_CLASSES_FOR_AUROC:
            outcome["scores"] = sample.pred_score[None].float().nan_to_num().numpy()
        return outcome

    def columns(self, outcome: Outcome, classes: Sequence[str]) -> Row:
        predicted = outcome["predicted"][0, 0]
        return {
            "label": classes[outcome["label"].item()],
            "predicted": "" if predicted == NO_CLASS else classes[predicted],
            "confidence": outcome["confidence"].item(),
        }

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        scores, labels = sample.pred_score.topk(min(TOP, len(target.classes)))
        likeliest = zip(labels.tolist(), scores.tolist(), strict=True)
        return {"labels": [{"class": target.classes[label], "score": score} for label, score in likeliest]}

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image:
        drawing = Drawing(rgb, classes)
        drawing.caption(int(sample.pred_score.argmax()), float(sample.pred_score.max()))
        return drawing.image

    def compare(self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Comparison:
        predicted = int(sample.pred_score.argmax())
        truth = int(sample.gt_label)
        if predicted == truth:
            return Comparison(f"Right: it is {classes[truth]}.")
        text = f"Wrong: the prediction is {classes[predicted]}, and the truth is {classes[truth]}."
        return Comparison(text, is_wrong=True)

    def graph(self, model: BaseModel, config: Config) -> Graph:
        return Graph(Probabilities(model), ["scores"])

    def agreement(self, answers: Answers) -> Agreement | None:
        return label_agreement((outputs["scores"], sample.pred_score.numpy()) for outputs, sample in answers)

    @torch.no_grad()
    def with_classifier(self, model: BaseModel, classes: Sequence[str]) -> StoredEncoder:
        backbone = model.backbone
        linear = None if backbone.output in ("pyramid", "tokens") else _as_linear(model)
        if linear is None:
            return super().with_classifier(model, classes)
        part = Part({"output": backbone.output, "classes": list(classes)}, backbone.readout.state_dict() | linear)
        encoder = cut_at_layer(StoredEncoder.of(backbone.encoder, Provenance("")).at_layer(backbone.layer))
        return as_trained(replace(encoder, parts={CLASSIFIER: part}), "the run")

    def encoder_layout(self, model: BaseModel, inputs: RunInputs) -> EncoderLayout | None:
        layout = super().encoder_layout(model, inputs)
        if layout is None or model.with_neck or not hasattr(model.head, "fc"):
            return layout
        parts = {CLASSIFIER: Part({"output": "pooled", "classes": inputs.dataset.classes}, {})}
        prefixes = {**layout.prefixes, "head.fc.": f"{CLASSIFIER}.head."}
        return EncoderLayout(replace(layout.encoder, parts=parts), prefixes)


class FineTuning(Classification):
    """Classification that can continue or score the classifier which came with the encoder."""

    def stored_head(self, inputs: RunInputs) -> Part:
        """Return the encoder's classifier, with one row for each of the data's classes in the data's order."""
        if inputs.encoder is None or CLASSIFIER not in inputs.encoder.parts:
            return super().stored_head(inputs)
        inputs.encoder.check_is_whole("The encoder's classifier reads its last layer")
        classifier = inputs.encoder.parts[CLASSIFIER]
        known = classifier.settings["classes"]
        wanted = list(inputs.dataset.classes)
        if known == wanted:
            return classifier
        if unknown := [name for name in wanted if name not in known]:
            raise DataError(
                f"The encoder's classifier does not know these classes of {inputs.dataset.root}: "
                f"{format_list(unknown)}. It knows {format_list(known)}. "
                "Fine-tune it, or test on the data that it was trained for."
            )
        if len(wanted) < len(known):
            warn(f"The classifier chooses among the data's {len(wanted)} classes only, of its own {len(known)}.")
        rows = [known.index(name) for name in wanted]
        chosen = {name: tensor[rows] for name, tensor in classifier.tensors.items() if name.startswith("head.")}
        return replace(classifier, tensors={**classifier.tensors, **chosen})


class Probabilities(nn.Module):
    """A classifier followed by a softmax."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(images).softmax(1)


def label_agreement(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> Agreement:
    """Count the images for which an export's probabilities name the same class as the model's, which come second.

    A wrong graph may well name the same classes, so most images must get the same probabilities too. Not all need to,
    since a tie for the last neighbour moves a whole vote of kNN.
    """
    verdicts = [
        (own[found.argmax()] >= own.max() - TIE, np.allclose(found, own, MAX_SCORE_ERROR, SCORE_FLOOR))
        for found, own in pairs
    ]
    is_same_class, is_close = np.array(verdicts).T
    return Agreement.of("labels", is_same_class if is_close.mean() > 0.5 else is_same_class & is_close)


def _as_linear(model: BaseModel) -> dict[str, Tensor] | None:
    """Return the neck and the head as one linear layer, if they are one. A projection or a standardisation folds in."""
    layers = nn.Sequential(*filter(None, [getattr(model, "neck", None), model.head]))
    layers = copy.deepcopy(layers).cpu().double()
    if isinstance(model.backbone.readout, Embedding) and not model.backbone.layer:
        project = copy.deepcopy(model.backbone.readout).cpu().double().project
        layers.register_forward_pre_hook(lambda _, inputs: ((project(inputs[0][0]),),))
    width = model.backbone.read_encoder.architecture.width
    trial = torch.randn(4, width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    bias = layers((trial.new_zeros(1, width),))[0]
    weight = (layers((torch.eye(width, dtype=torch.float64),)) - bias).T
    if not torch.allclose(trial @ weight.T + bias, layers((trial,)), atol=1e-6):
        return None
    return {"head.weight": weight.float().contiguous(), "head.bias": bias.float()}
