"""Figures 6 and D3: class-specific maps, by the rule in Chefer et al., "Generic Attention-model Explainability"."""

from contextlib import ExitStack
from typing import TypedDict

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from ge2ae.analysis.classifiers import Classifier, class_display_name, open_classifier
from ge2ae.analysis.figures import escape_label, new_figure, show
from ge2ae.analysis.images import crops, normalised
from ge2ae.analysis.request import AnalysisRequest, AnalysisResult
from ge2ae.models.architecture import as_grid
from ge2ae.models.vit import ViT
from ge2ae.utils.errors import ConfigError, format_list

DEFAULT_IMAGES = 4
#: Unless the user names classes, an image gets maps for this many of its likeliest.
DEFAULT_CLASSES = 2


#: The relevance of each patch of one image to one class.
ClassMap = TypedDict(
    "ClassMap", {"class": str, "probability": float, "patch_size": int, "relevance": list[list[float]]}
)


@torch.enable_grad()
def relevance(classifier: Classifier, image: Tensor, label: int) -> Tensor:
    """Return the relevance (H/p, W/p) of each patch of a normalised image (3, H, W) to a class.

    R starts as the identity, and each block in turn adds (∇A ⊙ A)⁺ · R, averaged over the heads of its attention A.
    """
    vit = classifier.encoder
    assert isinstance(vit, ViT)
    image = image[None].clone().requires_grad_()  # A frozen encoder builds no graph otherwise.
    outputs: list[Tensor] = []

    def keep_output(module: torch.nn.Module, inputs: object, output: Tensor) -> None:
        outputs.append(output)

    with ExitStack() as stack:
        for block in vit.blocks:
            attention = block.get_submodule("attn")
            stack.callback(setattr, attention, "fused_attn", attention.fused_attn)
            attention.fused_attn = False  # type: ignore[assignment]
            stack.enter_context(attention.get_submodule("attn_drop").register_forward_hook(keep_output))
        stack.enter_context(vit.blocks[-1].register_forward_hook(keep_output))
        score = classifier.logits(image)[0, label]
    *attention_maps, tokens = outputs
    *gradients, token_gradient = torch.autograd.grad(score, outputs)

    identity = torch.eye(tokens.shape[1], device=image.device)
    rollout = identity
    for attention_map, gradient in zip(attention_maps, gradients, strict=True):
        weighted = (gradient * attention_map.detach())[0].clamp_min(0).mean(0)
        rollout = rollout + weighted @ rollout
    is_read = token_gradient[0].any(1)  # The class token, or under mean pooling every patch.
    by_token = (rollout - identity)[is_read].mean(0)
    return by_token[vit.architecture.prefix_tokens :].view(vit.grid_of(image))


def analyze(request: AnalysisRequest) -> AnalysisResult:
    """Show where each classifier looks for some classes, in a few images."""
    samples = request.samples_to_show(DEFAULT_IMAGES)
    maps: dict[str, list[list[ClassMap]]] = {}
    pictures = {}
    for name, source in request.named_sources().items():
        classifier = open_classifier(name, source)
        if not isinstance(classifier.encoder, ViT):
            raise ConfigError(
                f"{name} is no plain ViT, or is read before its last layer. It has no attention to follow."
            )
        if not classifier.is_differentiable:
            raise ConfigError(f"{name} is a kNN run, whose votes have no gradient. Give a `linear` or `finetune` run.")
        labels = [_find_label(wanted, classifier, name) for wanted in request.classes]
        size = as_grid(request.image_size or classifier.image_size)
        pictures[name] = crops(samples, size, classifier.framing)
        images = normalised(pictures[name], classifier.encoder)
        maps[name] = [_class_maps(classifier, image, labels) for image in images]
    numbers = {"images": [sample.get("img_path") for sample in samples], "encoders": maps}
    return AnalysisResult(_figure(maps, pictures), numbers)


def _find_label(wanted: str, classifier: Classifier, name: str) -> int:
    for label, known in enumerate(classifier.classes):
        if wanted in (known, class_display_name(known)):
            return label
    names = format_list(map(class_display_name, classifier.classes), 10)
    raise ConfigError(f"{name} has no class {wanted!r}. It knows {names}.")


@torch.no_grad()
def _class_maps(classifier: Classifier, image: Tensor, labels: list[int]) -> list[ClassMap]:
    """Return an image's map for each of `labels`, or if there are none, for its likeliest classes."""
    probabilities = classifier.logits(image[None])[0].softmax(0)
    return [
        {
            "class": classifier.classes[label],
            "probability": probabilities[label].item(),
            "patch_size": classifier.encoder.architecture.map_strides[0],
            "relevance": relevance(classifier, image, label).tolist(),
        }
        for label in labels or probabilities.topk(DEFAULT_CLASSES).indices.tolist()
    ]


def _figure(maps: dict[str, list[list[ClassMap]]], pictures: dict[str, Tensor]) -> Figure:
    """Draw a row for each image: the input, and then each encoder's maps over it."""
    inputs = next(iter(pictures.values()))
    columns = 1 + sum(len(by_image[0]) for by_image in maps.values())
    figure, panels = new_figure(len(inputs), columns, width=1.6, height=1.75)
    for index, (first, *rest) in enumerate(panels):
        show(first, inputs[index])
        row = [(name, class_map) for name in maps for class_map in maps[name][index]]
        for axes, (name, class_map) in zip(rest, row, strict=True):
            picture = pictures[name][index]
            by_patch = torch.tensor(class_map["relevance"])[None, None]
            heat = F.interpolate(by_patch, scale_factor=class_map["patch_size"], mode="bilinear")
            show(axes, picture.mean(0), cmap="gray")
            show(axes, heat[0, 0, : picture.shape[1], : picture.shape[2]], cmap="inferno", alpha=0.65)
            title = f"{class_display_name(class_map['class'])[:20]} {class_map['probability']:.0%}"
            if index == 0:
                title = f"{name}\n{title}"
            axes.set_title(escape_label(title), fontsize=8)
    return figure
