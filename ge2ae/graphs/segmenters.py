"""An mmseg segmenter from the prepared image to a label for each pixel of the raw one."""

import copy
from collections.abc import Sequence
from typing import Any

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
from mmengine.model import BaseModel
from mmseg.models.utils import Upsample
from torch import Tensor, nn

from ge2ae.graphs.builder import Symbol
from ge2ae.graphs.pipeline import NoGraph, Prepared
from ge2ae.models.architecture import Grid, as_grid

#: No common stride divides these sides, so a trace takes the path that pads, which is right for any size.
EXAMPLE_SIZE = (331, 461)
#: The logits of a whole photograph could take gigabytes, so they are enlarged in bands of this many rows.
ROWS_AT_ONCE = 64


class _AveragePool(nn.Module):
    """`AdaptiveAvgPool2d` for maps of any size, which ONNX has no operator for."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = as_grid(size)

    def forward(self, maps: Tensor) -> Tensor:
        return self._shares(self.size[0], maps.shape[2]) @ maps @ self._shares(self.size[1], maps.shape[3]).T

    @staticmethod
    def _shares(bins: int, length: int) -> Tensor:
        """Return (bins, length): the weight of each cell in the mean of each bin that it overlaps."""
        cells = torch.arange(length) * bins
        starts = torch.arange(bins)[:, None] * length
        overlaps = ((cells + bins > starts) & (cells < starts + length)).float()
        return overlaps / overlaps.sum(1, keepdim=True)


class _Logits(nn.Module):
    """A segmenter's pass over one image or window."""

    def __init__(self, segmenter: BaseModel) -> None:
        super().__init__()
        self.segmenter = copy.copy(segmenter)
        self.segmenter._modules = dict(segmenter._modules)  # The run's own model keeps its head.
        self.segmenter.decode_head = copy.deepcopy(segmenter.decode_head)
        for parent in list(self.segmenter.decode_head.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.AdaptiveAvgPool2d):
                    setattr(parent, name, _AveragePool(child.output_size))
                elif isinstance(child, Upsample):  # Its `int` of each side would keep the example's size.
                    setattr(parent, name, nn.Upsample(child.size, child.scale_factor, child.mode, child.align_corners))

    def forward(self, images: Tensor) -> Tensor:
        return self.segmenter.encode_decode(images, [{"img_shape": images.shape[2:]}])


def label_map(image: Prepared, segmenter: BaseModel) -> Symbol:
    """Return the class of each pixel of the raw image, (H, W)."""
    graph = image.graph
    height = graph.image.size(0)
    width = graph.image.size(1)
    if image.other_views or image.is_flipped:
        labels = _summed_probabilities([image, *image.other_views], segmenter).op("ArgMax", axis=0, keepdims=0)
    else:
        logits = _logits(image.pixels, image.size, segmenter)

        def band(number: Symbol) -> Symbol:
            rows = (graph.arange(ROWS_AT_ONCE) + number * ROWS_AT_ONCE).at_most(height - 1)
            enlarged = _enlarged(logits, rows, segmenter.align_corners)
            if segmenter.out_channels == 1:
                return (enlarged.take(0).op("Sigmoid") > segmenter.decode_head.threshold).to(np.int32)
            return enlarged.op("ArgMax", axis=0, keepdims=0).to(np.int32)

        labels = graph.stack((height + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE, band).reshape(-1, width).cut(0, height)
    return labels.to(np.uint8 if segmenter.num_classes <= 256 else np.uint16).with_shape("height", "width")


def _summed_probabilities(views: Sequence[Prepared], segmenter: BaseModel) -> Symbol:
    """Add up the probabilities (classes, H, W) of several scales and flips. The network is in the graph once."""
    if segmenter.out_channels == 1:
        raise NoGraph.of("the several views of a segmenter with one logit")
    graph = views[0].graph
    height = graph.image.size(0)

    def pixels_of(number: Symbol, first: int = 0) -> Symbol:
        if first == len(views) - 1:
            return views[first].pixels
        return graph.branch(number <= first, lambda: views[first].pixels, lambda: pixels_of(number, first + 1))

    def add_view(number: Symbol, total: Symbol) -> Symbol:
        logits = _logits(pixels_of(number), None, segmenter)
        columns = graph.arange(logits.size(2))
        is_flipped = graph.tensor([view.is_flipped for view in views]).take(number)
        upright = logits.take((logits.size(2) - 1 - columns).where(is_flipped, columns), axis=2)
        return total + _enlarged(upright, graph.arange(height), segmenter.align_corners).op("Softmax", axis=0)

    start = graph.zeros(np.float32, segmenter.out_channels, height, graph.image.size(1))
    return graph.fold(graph.tensor(len(views)), add_view, start)


def _logits(pixels: Symbol, size: Grid | None, segmenter: BaseModel) -> Symbol:
    """Return the logits (classes, h, w) of an image (1, 3, h, w), whole or as the mean over sliding windows."""
    settings = segmenter.test_cfg or {}
    if settings.get("mode", "whole") == "whole":
        return _one_pass(pixels, size, segmenter)
    graph = pixels.graph
    sides = pixels.op("Shape", start=2)
    window = sides.at_most(settings["crop_size"])
    stride = graph.tensor(settings["stride"])
    counts = (sides - window + stride - 1) / stride + 1

    def add_window(number: Symbol, total: Symbol) -> Symbol:
        place = graph.vector(number / counts.take(1), number.op("Mod", counts.take(1)))
        corner = (place * stride).at_most(sides - window)
        logits = _one_pass(pixels.op("Slice", corner, corner + window, [2, 3]), None, segmenter)
        counted = logits.op("Pad", [0, 1], np.float32(1), [0])  # The last channel counts the windows.
        return total + counted.op("Pad", corner.op("Concat", sides - window - corner, axis=0), None, [1, 2])

    start = graph.zeros(np.float32, segmenter.out_channels + 1, sides.take(0), sides.take(1))
    total = graph.fold(counts.take(0) * counts.take(1), add_window, start)
    return total.cut(0, -1) / total.take(-1)


def _one_pass(pixels: Symbol, size: Grid | None, segmenter: BaseModel) -> Symbol:
    example = torch.zeros(1, 3, *(size or EXAMPLE_SIZE))
    (logits,) = pixels.graph.call(_Logits(segmenter), {pixels: example}, varying=() if size else (2, 3))
    return logits.take(0)


def _enlarged(logits: Symbol, rows: Symbol, align_corners: bool) -> Symbol:
    """Return some rows (classes, rows, W) of the logits, bilinearly resized to the raw image."""
    graph = logits.graph
    length = logits.size(1).to(np.float32)
    height = graph.image.size(0).to(np.float32)
    if align_corners:
        centres = rows.to(np.float32) * ((length - 1) / (height - 1).at_least(1))
    else:
        centres = ((rows.to(np.float32) + 0.5) * (length / height) - 0.5).at_least(0)
    above = centres.op("Floor")
    below = (above + 1).at_most(length - 1)
    share = (centres - above).unsqueeze(1)
    mixed = logits.take(above.to(np.int64), axis=1) * (1 - share) + logits.take(below.to(np.int64), axis=1) * share
    sizes = graph.vector(1, logits.size(0), rows.size(0), graph.image.size(1))
    mode = "align_corners" if align_corners else "half_pixel"
    widened = mixed.unsqueeze(0).op("Resize", None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    return widened.take(0)
