"""A detector from the prepared image to the objects in the raw one, step by step as mmdet predicts.

PyTorch traces the heads and their box coders. The steps that choose among boxes are written here.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
from mmdet.models import FCNMaskHead, RPNHead, SingleRoIExtractor, StandardRoIHead
from mmengine.model import BaseModel
from torch import Tensor, nn

from ge2ae.evaluation.box_head import STRIDE, Ge2AEBoxHead
from ge2ae.graphs.builder import Symbol
from ge2ae.graphs.pipeline import NoGraph, Prepared
from ge2ae.models.architecture import Grid, padded_grid


class Boxes(NamedTuple):
    """Some boxes in one image.

    Attributes:
        corners: (N, 4) Left, top, right and bottom.
        scores: (N,) Their scores.
        labels: (N,) The class of each, or the level of a proposal. Only boxes of one label suppress each other.
    """

    corners: Symbol
    scores: Symbol
    labels: Symbol

    def take(self, rows: Symbol) -> "Boxes":
        return Boxes(*(each.take(rows) for each in self))

    def where(self, is_kept: Symbol) -> "Boxes":
        return Boxes(*(each.op("Compress", is_kept, axis=0) for each in self))

    def larger_than(self, side: float) -> "Boxes":
        sides = self.corners.cut(2, 4, axis=1) - self.corners.cut(0, 2, axis=1)
        return self.where(sides.op("ReduceMin", [1], keepdims=0) > side)

    def suppressed(self, settings: Mapping[str, Any]) -> "Boxes":
        """Keep the best of the boxes that overlap, the best first."""
        nms = settings["nms"]
        if nms.get("type", "nms") != "nms" or nms.keys() - {"type", "iou_threshold"}:
            raise NoGraph.of(f"the suppression {dict(nms)}")
        farthest = self.corners.reshape(-1).op("Pad", [0, 1]).op("ReduceMax", keepdims=0)  # There may be no box.
        apart = self.corners + (self.labels.to(np.float32) * (farthest + 1)).unsqueeze(1)
        most = [settings["max_per_img"]]
        overlap = np.array([nms["iou_threshold"]], np.float32)
        kept = apart.unsqueeze(0).op("NonMaxSuppression", self.scores.unsqueeze(0, 1), most, overlap, result=np.int64)
        return self.take(kept.take(2, axis=1))


class _Proposals(nn.Module):
    """Gives the best anchors of each level, moved by the RPN, and then the feature maps."""

    def __init__(self, detector: BaseModel) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        rpn = self.detector.rpn_head
        maps = self.detector.extract_feat(images)
        logits, deltas = rpn(maps)
        anchors = rpn.prior_generator.grid_priors([each.shape[2:] for each in logits], device="cpu")
        levels = []
        for level, (own_logits, own_deltas, own_anchors) in enumerate(zip(logits, deltas, anchors, strict=True)):
            scores, best = _best(own_logits.permute(0, 2, 3, 1).flatten().sigmoid(), rpn.test_cfg)
            corners = rpn.bbox_coder.decode(own_anchors[best], own_deltas.permute(0, 2, 3, 1).reshape(-1, 4)[best])
            levels.append((corners, scores, torch.full_like(best, level)))
        return *map(torch.cat, zip(*levels, strict=True)), *maps


class _BoxesOfRegions(nn.Module):
    """Gives each region's box (N, classes, 4) and score (N, classes) for each class."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = self.head(features)
        corners = self.head.bbox_coder.decode(regions, deltas).unflatten(1, (-1, 4))
        return corners.expand(-1, self.head.num_classes, -1), logits.softmax(1)[:, :-1]


class _Cells(nn.Module):
    """Gives the best pairs of a cell and a class: the box, the class's score, the class and the centre-ness."""

    def __init__(self, detector: BaseModel) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        head = self.detector.bbox_head
        logits, distances, centreness = (each[0].flatten(2)[0].T for each in head(self.detector.extract_feat(images)))
        (centres,) = head.prior_generator.grid_priors([(head.cells, head.cells)], device="cpu")
        scores, best = _best(logits.flatten().sigmoid(), head.test_cfg)
        cells = best // head.num_classes
        corners = head.bbox_coder.decode(centres[cells], distances[cells])
        return corners, scores, best % head.num_classes, centreness[cells, 0].sigmoid()


def _best(scores: Tensor, settings: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """Return the scores that go into the suppression, and their indices."""
    most = settings.get("nms_pre", -1)
    return scores.topk(min(most, len(scores)) if most > 0 else len(scores))


def objects(image: Prepared, detector: BaseModel) -> dict[str, Symbol]:
    """Return the `boxes`, `scores`, `labels` and any `masks` of the objects in the raw image, the best first."""
    masks = {}
    if type(getattr(detector, "bbox_head", None)) is Ge2AEBoxHead:
        found = _in_one_stage(image, detector)
    else:
        _check_is_rcnn(detector)
        found, maps = _in_two_stages(image, detector)
        if detector.roi_head.with_mask:
            masks["masks"] = _masks(found, maps, _scale(image), detector.roi_head)
    return {
        "boxes": found.corners.with_shape("objects", 4),
        "scores": found.scores.with_shape("objects"),
        "labels": found.labels.with_shape("objects"),
        **masks,
    }


def _check_is_rcnn(detector: BaseModel) -> None:
    rpn: Any = getattr(detector, "rpn_head", None)
    head: Any = getattr(detector, "roi_head", None)
    if (
        type(rpn) is not RPNHead
        or not rpn.use_sigmoid_cls
        or type(head) is not StandardRoIHead
        or head.with_shared_head
    ):
        raise NoGraph.of(f"the heads of this {type(detector).__name__}")
    if head.bbox_head.custom_cls_channels or (head.with_mask and type(head.mask_head) is not FCNMaskHead):
        raise NoGraph.of("this box head or mask head")


def _in_one_stage(image: Prepared, detector: BaseModel) -> Boxes:
    """Predict as `Ge2AEBoxHead` does."""
    head = detector.bbox_head
    settings = head.test_cfg
    padded, (height, width) = _padded(image, detector)
    example = torch.zeros(1, 3, height, width)
    corners, scores, labels, centreness = image.graph.call(_Cells(detector), {padded: example})
    to_frame = head.cells * STRIDE / np.array([width, height] * 2, np.float32)
    inside = corners.at_least(0).at_most(_extent(image.pixels, 2) * to_frame)
    found = Boxes(inside / (_scale(image) * to_frame), scores * centreness, labels).where(scores > settings.score_thr)
    found = found.larger_than(settings.min_bbox_size).suppressed(settings)
    return found._replace(scores=found.scores.op("Sqrt"))


def _in_two_stages(image: Prepared, detector: BaseModel) -> tuple[Boxes, list[Symbol]]:
    """Predict the boxes of a Faster R-CNN, and return its feature maps too."""
    graph = image.graph
    head = detector.roi_head
    padded, size = _padded(image, detector)
    extent = _extent(image.pixels, 2)
    corners, scores, levels, *maps = graph.call(_Proposals(detector), {padded: torch.zeros(1, 3, *size)})
    settings = detector.rpn_head.test_cfg
    proposals = Boxes(corners.at_least(0).at_most(extent), scores, levels)
    regions = proposals.larger_than(settings.get("min_bbox_size", -1)).suppressed(settings).corners

    regions = _with_spare(regions)
    features, example = _pooled(maps, regions, head.bbox_roi_extractor)
    inputs = {features: example, regions: torch.zeros(len(example), 4)}
    corners, scores = (each.cut(0, -1) for each in graph.call(_BoxesOfRegions(head.bbox_head), inputs, varying=[0]))
    scores = scores.reshape(scores.op("Size", result=np.int64))
    corners = corners.reshape(scores.size(0), 4).at_least(0).at_most(extent) / _scale(image)
    found = Boxes(corners, scores, graph.arange(scores.size(0)).op("Mod", head.bbox_head.num_classes))
    return found.where(scores > head.test_cfg.score_thr).suppressed(head.test_cfg), maps


def _masks(found: Boxes, maps: list[Symbol], scale: Symbol, head: Any) -> Symbol:
    """Predict each object's mask within its box, and paste it into the raw image, (N, H, W)."""
    graph = scale.graph
    features, example = _pooled(maps, _with_spare(found.corners * scale), head.mask_roi_extractor)
    (logits,) = graph.call(head.mask_head, {features: example}, varying=[0])
    height = graph.image.size(0)
    width = graph.image.size(1)

    def paste(number: Symbol) -> Symbol:
        label = 0 if head.mask_head.class_agnostic else found.labels.take(number)
        small = logits.take(number).take(label).op("Sigmoid")
        left, top, right, bottom = (found.corners.take(number).take(corner) for corner in range(4))
        down = _spread(top, bottom, height, small.size(0))
        across = _spread(left, right, width, small.size(1))
        return down @ small @ across.permute(1, 0) >= head.test_cfg.mask_thr_binary

    count = found.scores.size(0)
    masks = graph.branch(count > 0, lambda: graph.stack(count, paste), lambda: graph.zeros(np.bool_, 0, height, width))
    return masks.with_shape("objects", "height", "width")


def _spread(start: Symbol, end: Symbol, pixels: Symbol, cells: Symbol) -> Symbol:
    """Return the bilinear weights (pixels, cells) that stretch a mask's cells from `start` to `end`."""
    graph = start.graph
    shares = (graph.arange(pixels).to(np.float32) + 0.5 - start) / (end - start)
    centres = shares.where(end > start, 0.5) * cells.to(np.float32) - 0.5
    return (1 - (centres.unsqueeze(1) - graph.arange(cells).to(np.float32)).op("Abs")).at_least(0)


def _with_spare(regions: Symbol) -> Symbol:
    """Add an empty region at the end, since a traced head cannot run on none at all."""
    return regions.op("Pad", [0, 0, 1, 0])


def _pooled(maps: list[Symbol], regions: Symbol, extractor: Any) -> tuple[Symbol, Tensor]:
    """Pool each region from the map that suits its size. Return the features (N, C, h, w), and an example of them."""
    layers = extractor.roi_layers if type(extractor) is SingleRoIExtractor else [extractor]
    if any(type(layer).__name__ != "RoIAlign" or layer.pool_mode != "avg" for layer in layers):
        raise NoGraph.of(f"this {type(extractor).__name__}")
    sides = regions.cut(2, 4, axis=1) - regions.cut(0, 2, axis=1)
    sizes = sides.op("ReduceProd", [1]).op("Sqrt") / extractor.finest_scale + 1e-6  # (N, 1)
    images = regions.graph.zeros(np.int64, regions.size(0))
    features = None
    for level, layer in enumerate(layers):
        is_large_enough = sizes >= (2**level if level else 0)
        is_own = is_large_enough & (sizes < (2 ** (level + 1) if level + 1 < len(layers) else np.inf))
        pooled = maps[level].op(
            "RoiAlign",
            regions.where(is_own, 0),  # An empty region costs nothing.
            images,
            output_height=layer.output_size[0],
            output_width=layer.output_size[1],
            sampling_ratio=layer.sampling_ratio,
            spatial_scale=layer.spatial_scale,
            coordinate_transformation_mode="half_pixel" if layer.aligned else "output_half_pixel",
        )
        features = pooled if features is None else pooled.where(is_own.unsqueeze(2, 3), features)
    assert features is not None
    return features, torch.zeros(5, extractor.out_channels, *layers[0].output_size)


def _padded(image: Prepared, detector: BaseModel) -> tuple[Symbol, Grid]:
    """Pad the image as the detector's preprocessor does. Return it with its size, which must be fixed."""
    preprocessor = detector.data_preprocessor
    divisor = preprocessor.pad_size_divisor
    if image.other_views or image.is_flipped or not (image.size or (image.longest or np.inf) <= divisor):
        raise NoGraph.of("a detector whose padded input has no fixed size")
    rows, columns = padded_grid(image.size or (divisor, divisor), divisor)
    size = (rows * divisor, columns * divisor)
    ends = image.graph.tensor(size) - image.pixels.op("Shape", start=2)
    padded = image.pixels.op("Pad", ends.op("Pad", [2, 0]), np.float32(preprocessor.pad_value), [2, 3])
    return padded.reshape(1, 3, *size), size


def _extent(image: Symbol, first_axis: int) -> Symbol:
    """Return an image's width, height, width and height, to go with a box's corners."""
    return image.op("Shape").take([first_axis + 1, first_axis] * 2).to(np.float32)


def _scale(image: Prepared) -> Symbol:
    """Return the factors (4,) from a box in the raw image to one in the resized image."""
    return _extent(image.pixels, 2) / _extent(image.graph.image, 0)
