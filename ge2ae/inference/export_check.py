"""Runs an exported graph with ONNX Runtime, and refuses it unless it gives the model's own answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from PIL import Image

from ge2ae.data.images import Decoding, ImageInput, read_rgb
from ge2ae.data.listing import ImageLister
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import spaced_rows
from ge2ae.utils.errors import CheckpointError, DataError
from ge2ae.utils.logging import log, track_progress, warn

if TYPE_CHECKING:
    from ge2ae.tasks.behaviours.base import Agreement

MAX_IMAGES = 500
MIN_AGREEMENT = 0.99
#: The height and width of each made-up image: wide, tall, a strip, and one that needs no padding.
MADE_UP_SIZES = ((173, 301), (811, 467), (37, 211), (256, 256))
REPORT = "Predict with ge2ae.load_model, and please report this."

#: Judges the pairs of a graph's outputs and the model's own answer.
Judge = Callable[[Iterable[tuple[Mapping[str, np.ndarray], Any]]], "Agreement | None"]


class _NoSuchOutput(KeyError):
    """A plug-in's graph has other outputs than the comparison that it inherits expects."""


class _Outputs(dict[str, np.ndarray]):
    def __missing__(self, name: str) -> NoReturn:
        raise _NoSuchOutput(name)


@dataclass(frozen=True)
class Check:
    """The images on which a graph is checked.

    Attributes:
        images: The user's images. Without any, a few are made up.
        decoding: How they are decoded, for the graph and for the model alike.
    """

    images: Sequence[ImageInput]
    decoding: Decoding

    @classmethod
    def of(cls, inputs: Sequence[ImageInput] | None, decoding: Decoding) -> "Check":
        """List the images among `inputs` and in its folders, and keep an evenly spaced part of too many."""
        images = [image for each in inputs or () for image in _images_in(each)]
        if inputs is not None and not images:
            raise DataError("There is no image to check the graph on. Give images, or a folder of them.")
        if len(images) > MAX_IMAGES:
            log(f"The check takes {MAX_IMAGES} of the {len(images)} images, evenly spaced.")
        return cls([images[row] for row in spaced_rows(len(images), MAX_IMAGES)], decoding)

    def run(self, path: Path, answer: Callable[[Image.Image], object], judge: Judge) -> None:
        """Compare the graph in `path` with the model that gives `answer`, and report or refuse."""
        try:
            agreement = judge(self._pairs(path, answer))
        except _NoSuchOutput:
            agreement = None
        if agreement is None:
            if self.images:
                raise CheckpointError("This task's behaviour has no `agreement` for its graph. Leave out --check.")
            warn("The graph is not checked, since this task's behaviour has no `agreement` for it.")
            return
        count = len(self.images or MADE_UP_SIZES)
        images = f"{count} {'' if self.images else 'made-up '}image{'s' * (count != 1)}"
        if not agreement.total:
            log(f"Ran the graph with ONNX Runtime on {images}. Like the model, it finds no {agreement.what} there.")
            return
        share = agreement.agreeing / agreement.total
        finding = f"{agreement.agreeing:,} of {agreement.total:,} {agreement.what} agree with the model ({share:.2%})"
        if share < MIN_AGREEMENT:
            cure = REPORT if self.images else "Add --check DIR to let real images decide."
            raise CheckpointError(f"On {images}, only {finding}, so nothing was written. {cure}")
        log(f"Checked with ONNX Runtime on {images}: {finding}.")

    def _pairs(self, path: Path, answer: Callable[[Image.Image], object]) -> Iterator[tuple[_Outputs, object]]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # It would print each error before it raises it.
        options.intra_op_num_threads = torch.get_num_threads()  # By itself it takes every core of a shared machine.
        images = self.images or list(_made_up_images())
        session = _or_refuse(onnxruntime.InferenceSession, path, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        for image in track_progress(images, "images", len(images)):
            rgb = read_rgb(image, self.decoding)
            outputs = _or_refuse(session.run, None, {"image": rgb})
            yield _Outputs(zip(names, outputs, strict=True)), answer(Image.fromarray(rgb))


def _or_refuse(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except Exception as error:  # ONNX Runtime's errors have no other base class.
        cause = str(error).partition("\n")[0]
        raise CheckpointError(
            f"ONNX Runtime cannot run this model's graph ({cause}), so nothing was written. {REPORT}"
        ) from error


def _images_in(source: ImageInput) -> Sequence[ImageInput]:
    if isinstance(source, Image.Image):
        return [source]
    path = Path(source).expanduser()
    if not path.exists():
        raise DataError(f"{path} does not exist. Check the path.")
    found = [str(path)] if path.is_file() else ImageLister(DataOptions()).list(path)
    if not found:
        raise DataError(f"{path} holds no image files. Check the path.")
    return found


def _made_up_images() -> Iterator[Image.Image]:
    """Yield blotches of colour with some grain."""
    generator = np.random.default_rng(0)
    for height, width in MADE_UP_SIZES:
        blotches = Image.fromarray(generator.integers(0, 224, (5, 6, 3), np.uint8)).resize((width, height))
        grain = generator.integers(0, 32, (height, width, 3))
        yield Image.fromarray((np.asarray(blotches) + grain).clip(0, 255).astype(np.uint8))
