"""The transforms of an evaluation pipeline, and the normalisation after them, as the start of a graph."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn

from ge2ae.data.options import CROP, PAD, SQUASH
from ge2ae.graphs.builder import Builder, Operand, Symbol
from ge2ae.graphs.resampling import FILTERS, Span, opencv_resize, pillow_resize
from ge2ae.models.architecture import Grid, as_grid
from ge2ae.utils.errors import ConfigError

#: These leave the pixels as they are.
PASSIVE = {"Ge2AELoadImage", "Ge2AELoadMask", "LoadAnnotations", "PackInputs", "PackSegInputs", "PackDetInputs"}
#: Stands beside the names of Pillow's filters for OpenCV's bilinear one.
OPENCV = "opencv"


class NoGraph(ConfigError):
    """A part of a run has no counterpart in a graph on raw images."""

    @classmethod
    def of(cls, part: str) -> "NoGraph":
        return cls(f"ge2ae cannot put {part} into a graph on raw images. Leave out --with-preprocessing.")


@dataclass(frozen=True)
class Prepared:
    """An image as the model gets it.

    Attributes:
        pixels: The resized and normalised image, (1, 3, h, w).
        size: Its height and width, if they are the same for every image.
        longest: What neither of its sides exceeds, if that is known.
        is_flipped: Whether left and right are swapped.
        other_views: With test-time augmentation, the image at each further scale and flip.
    """

    pixels: Symbol
    size: Grid | None
    longest: int | None
    is_flipped: bool = False
    other_views: Sequence["Prepared"] = ()

    @property
    def graph(self) -> Builder:
        return self.pixels.graph

    def through(self, module: nn.Module, names: Sequence[str]) -> dict[str, Symbol]:
        """Return the outputs, without their batch axis, of a module on normalised images of one size."""
        if self.size is None or self.other_views:
            raise NoGraph.of("a model whose input has several sizes or views")
        example = torch.zeros(1, 3, *self.size)
        outputs = {}
        for name, batch in zip(names, self.graph.call(module, {self.pixels: example}), strict=True):
            assert batch.value.shape is not None
            sizes = [each if isinstance(each, int) else f"{name}_{axis}" for axis, each in enumerate(batch.value.shape)]
            outputs[name] = batch.take(0).with_shape(*sizes[1:])
        return outputs


@dataclass(frozen=True)
class _View:
    """A resize that is not computed yet, so that a crop can spare it the pixels which it drops.

    Attributes:
        fill: The RGB colour of what the view takes beyond the resized image.
    """

    source: Symbol
    rows: Span
    columns: Span
    interpolation: str | None = None
    fill: Sequence[int] | None = None
    size: Grid | None = None
    longest: int | None = None
    is_flipped: bool = False

    @classmethod
    def of(cls, image: Symbol) -> "_View":
        return cls(image, Span.whole(image.size(0)), Span.whole(image.size(1)))

    @property
    def sides(self) -> Symbol:
        """Its height and width in fp64, in which Python computes sizes."""
        return self.source.graph.vector(self.rows.wanted.size(0), self.columns.wanted.size(0)).to(np.float64)

    def resized(self, sides: Symbol | Grid, interpolation: str) -> "_View":
        lengths = self.source.graph.tensor(sides).to(np.int64).at_least(1)
        size = None if isinstance(sides, Symbol) else sides
        rows = Span.whole(lengths.take(0))
        columns = Span.whole(lengths.take(1))
        longest = max(size) if size else None
        return _View(
            self.pixels(), rows, columns, interpolation, size=size, longest=longest, is_flipped=self.is_flipped
        )

    def window(self, corner: Symbol, size: Grid, fill: Sequence[int] | None = None) -> "_View":
        """Return the part of this size whose top left `corner` (2,) may lie beyond the image."""
        spans = []
        for axis, span in enumerate((self.rows, self.columns)):
            start = span.wanted.take(0) + corner.to(np.int64).take(axis)
            spans.append(Span(span.scaled, start + np.arange(size[axis])))
        return replace(self, rows=spans[0], columns=spans[1], fill=self.fill or fill, size=size, longest=max(size))

    def pixels(self) -> Symbol:
        if self.interpolation == OPENCV:
            image = opencv_resize(self.source, self.rows, self.columns)
        elif self.interpolation:
            image = pillow_resize(self.source, self.rows, self.columns, self.interpolation)
        elif self.size:
            image = self.source.take(self.rows.positions()).take(self.columns.positions(), axis=1)
        else:
            return self.source
        if self.fill is None:
            return image
        is_inside = self.rows.is_inside().unsqueeze(1, 2) & self.columns.is_inside().unsqueeze(1)
        return image.where(is_inside, self.fill)


def prepare(graph: Builder, pipeline: Sequence[Mapping[str, Any]], preprocessor: Mapping[str, Any]) -> Prepared:
    """Add what evaluation does to an image before the model sees it.

    Args:
        graph: The new graph.
        pipeline: The configs of the transforms, which work in BGR.
        preprocessor: The config of the model's data preprocessor.
    """
    first, *others = (_prepare_view(graph, steps, preprocessor) for steps in _pipelines_of_views(pipeline))
    return replace(first, other_views=others)


def _pipelines_of_views(pipeline: Sequence[Mapping[str, Any]]) -> Iterator[Sequence[Mapping[str, Any]]]:
    """Yield a plain pipeline for each view that a `TestTimeAug` makes, or else the pipeline itself."""
    choices: list[Sequence[Mapping[str, Any]]] = []
    for step in pipeline:
        choices += step["transforms"] if step["type"] == "TestTimeAug" else [[step]]
    return product(*choices)


def _prepare_view(graph: Builder, pipeline: Sequence[Mapping[str, Any]], preprocessor: Mapping[str, Any]) -> Prepared:
    view = _View.of(graph.image)
    for step in pipeline:
        view = _transformed(view, **step)
    image = view.pixels()
    if view.size:
        image = image.reshape(*view.size, 3)  # A runtime cannot infer a size through the loops.
    if not (preprocessor.get("to_rgb") or preprocessor.get("bgr_to_rgb") or preprocessor.get("rgb_to_bgr")):
        image = image.take([2, 1, 0], axis=2)
    normalised = (image.to(np.float32) - (preprocessor.get("mean") or 0)) / (preprocessor.get("std") or 1)
    return Prepared(normalised.permute(2, 0, 1).unsqueeze(0), view.size, view.longest, view.is_flipped)


def _transformed(view: _View, type: str, **arguments: Any) -> _View:
    name = type.rpartition(".")[2]
    if name in PASSIVE:
        return view
    if name not in TRANSFORMS:
        raise NoGraph.of(f"the transform {name}")
    if unknown := arguments.keys() - inspect.signature(TRANSFORMS[name]).parameters.keys():
        raise NoGraph.of(f"the setting {min(unknown)} of {name}")
    return TRANSFORMS[name](view, **arguments)


def _filter(backend: str, interpolation: str) -> str:
    if backend == "pillow" and interpolation in (*FILTERS, "nearest"):
        return interpolation
    if (backend, interpolation) != ("cv2", "bilinear"):
        raise NoGraph.of(f"{backend}'s {interpolation} interpolation")
    return OPENCV


def _shorter(sides: Symbol) -> Symbol:
    return sides.take(0).at_most(sides.take(1))


def _longer(sides: Symbol) -> Symbol:
    return sides.take(0).at_least(sides.take(1))


def _half_excess(view: _View, size: Operand) -> Symbol:
    return (view.sides - size) / 2


def _scaled(view: _View, mode: str, scale: int, interpolation: str) -> _View:
    """Resize as `resize_image` does, before it pads."""
    if mode == SQUASH:
        return view.resized((scale, scale), interpolation)
    reference = _longer(view.sides) if mode == PAD else _shorter(view.sides)
    return view.resized(view.sides * scale / reference, interpolation)


def _ge2ae_resize(view: _View, mode: str, scale: int | None = None, fill: Sequence[int] = (0, 0, 0)) -> _View:
    if scale is None:
        raise NoGraph.of("Ge2AEResize without a scale")
    view = _scaled(view, mode, scale, "bicubic")
    return view.window(_half_excess(view, scale).op("Round"), (scale, scale), fill[::-1]) if mode == PAD else view


def _ge2ae_preprocess(view: _View, size: int, resize: Mapping[str, Any], fill: Sequence[int] = (0, 0, 0)) -> _View:
    """Do what `resize_and_crop` does."""
    scale = resize["scale"]
    if resize["mode"] == PAD:
        view = view.resized((view.sides / (_longer(view.sides) / scale)).op("Round"), resize["interpolation"])
    else:
        view = _scaled(view, resize["mode"], scale, resize["interpolation"])
    half = _half_excess(view, size)
    corner = half.op("Floor") if resize["rounds_down"] else half.op("Round").where(half > 0, half.op("Ceil"))
    return view.window(corner, (size, size), fill[::-1] if resize["mode"] == PAD else (0, 0, 0))


def _resize_edge(view: _View, scale: int, backend: str = "cv2", interpolation: str = "bilinear") -> _View:
    return _scaled(view, CROP, scale, _filter(backend, interpolation))


def _centre_crop(view: _View, crop_size: int | Grid) -> _View:
    size = as_grid(crop_size)[::-1]
    return view.window(_half_excess(view, size).op("Round"), size)


def _resize(
    view: _View, scale: int | Grid, keep_ratio: bool = False, backend: str = "cv2", interpolation: str = "bilinear"
) -> _View:
    bounds = as_grid(scale)
    if not keep_ratio:
        return view.resized(bounds[::-1], _filter(backend, interpolation))
    factor = (max(bounds) / _longer(view.sides)).at_most(min(bounds) / _shorter(view.sides))
    return replace(view.resized(view.sides * factor + 0.5, _filter(backend, interpolation)), longest=max(bounds))


def _resize_to_multiple(view: _View, size_divisor: int = 32) -> _View:
    return view.resized((view.sides / size_divisor).op("Ceil") * size_divisor, OPENCV)


def _flip(view: _View, prob: float) -> _View:
    if prob not in (0, 1):
        raise NoGraph.of("a random flip")
    if not prob:
        return view
    image = view.pixels()
    flipped = image.take(image.size(1) - 1 - image.graph.arange(image.size(1)), axis=1)
    return replace(_View.of(flipped), size=view.size, longest=view.longest, is_flipped=not view.is_flipped)


#: The counterpart of each transform, which takes the settings that it can follow.
TRANSFORMS: dict[str, Callable[..., _View]] = {
    "Ge2AEResize": _ge2ae_resize,
    "Ge2AEPreprocess": _ge2ae_preprocess,
    "ResizeEdge": _resize_edge,
    "CenterCrop": _centre_crop,
    "Resize": _resize,
    "RandomFlip": _flip,
    "ResizeToMultiple": _resize_to_multiple,
}
