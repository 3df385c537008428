"""A finished run's model, built again so that it sees images exactly as in evaluation."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import ge2ae.plugin  # noqa: F401

import torch
from mmengine import Config, ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import BaseModel
from mmengine.registry import TRANSFORMS, DefaultScope
from mmengine.structures import BaseDataElement
from PIL import Image
from torch import nn

from ge2ae.data.class_matching import ClassChoices
from ge2ae.data.drawing import MIN_SHOWN_SCORE
from ge2ae.data.images import DEFAULT_DECODING, Decoding, ImageInput, as_image_list, read_rgb
from ge2ae.data.options import DataOptionsInput, check_dataset_names, options_for
from ge2ae.data.pipeline.resize import with_bounded_resize
from ge2ae.engine.devices import without_tf32
from ge2ae.engine.inputs import OpenInputs
from ge2ae.engine.runner import preserve_process_state
from ge2ae.inference.decoding import decoding_for
from ge2ae.inference.legacy import load_without_model_file
from ge2ae.inference.testing import board_of, test_run
from ge2ae.inference.types import Prediction
from ge2ae.leaderboard.leaderboard import Leaderboard
from ge2ae.records.result import MODEL_NAME, RECORD_NAME, read_record
from ge2ae.runs.model_file import build_model, load_weights, read_model
from ge2ae.runs.testing.data import Request
from ge2ae.tasks import find_task
from ge2ae.tasks.behaviours.base import Target
from ge2ae.utils.errors import CheckpointError
from ge2ae.utils.randomness import preserve_random_state


@dataclass(frozen=True)
class LoadedRun:
    """A finished run, ready to predict.

    Attributes:
        config: Its resolved config.
        model: Its model, as evaluation runs it.
        classes: The names of the classes.
        predict: A function from an image, and optionally another decoding, to OpenMMLab's data sample.
    """

    config: Config
    model: BaseModel
    classes: Sequence[str]
    predict: Callable[..., BaseDataElement]


def load_run(folder: Path, decoding: Decoding = DEFAULT_DECODING) -> LoadedRun:
    """Load the model in a run's folder, with the pipeline of its evaluation."""
    load = _from_model_file if (folder / MODEL_NAME).is_file() else load_without_model_file
    with preserve_random_state():
        config, model, classes = load(folder)
    model = find_task(config.task).load_behaviour().predictor(model, config)
    with DefaultScope.overwrite_default_scope(config.default_scope):
        pipeline = Compose(with_bounded_resize(_without_labels(config.val_dataloader.dataset.pipeline)))

    @torch.no_grad()
    @without_tf32()
    def predict(image: ImageInput, decoding: Decoding = decoding) -> BaseDataElement:
        if isinstance(image, Image.Image):
            sample: dict[str, object] = {"img_path": "", "rgb": read_rgb(image, decoding)}
        else:
            sample = {"img_path": os.fspath(image)}
        with preserve_random_state():  # A flip draws a number, even where its probability is 0 or 1.
            batch = pseudo_collate([pipeline({**sample, "decoding": decoding})])
            return model.test_step(batch)[0].cpu()

    return LoadedRun(config, model, classes, predict)


def _from_model_file(folder: Path) -> tuple[Config, BaseModel, Sequence[str]]:
    stored = read_model(folder)
    model = build_model(stored.config, OpenInputs(stored.config.encoder, stored.encoder))
    load_weights(model, stored, folder)
    return stored.config, model, stored.classes


def _without_labels(pipeline: list[ConfigDict]) -> list[ConfigDict]:
    """Return a copy of the pipeline without the transforms that load labels."""
    scope = DefaultScope.get_current_instance().scope_name
    steps = []
    for step in pipeline:
        transform = TRANSFORMS.get(step.type if "." in step.type else f"{scope}.{step.type}")
        if not getattr(transform, "loads_labels", False):
            steps.append(step.copy())
    for step in steps:
        if step["type"] == "TestTimeAug":
            step["transforms"] = list(filter(None, map(_without_labels, step["transforms"])))
    return steps


class TrainedModel:
    """A finished run's model, as `load_model` returns it. Call it on paths or Pillow images.

    Args:
        folder: The folder of a finished run. Its `result.json` and `model.safetensors` are enough.

    Attributes:
        task: The kind of the run's task.
        classes: The names of the classes.
        image_size: The side of the images that it was trained on.
        module: The OpenMMLab model, in eval mode.
    """

    task: str
    classes: Sequence[str]
    image_size: int
    module: nn.Module

    def __init__(self, folder: Path) -> None:
        if not (folder / RECORD_NAME).is_file():
            raise CheckpointError(f"{folder} has no {RECORD_NAME}. Give the folder of a finished run.")
        self._record = read_record(folder / RECORD_NAME)
        task = find_task(self._record.task)
        if task.makes_encoder:
            raise CheckpointError(
                f"{folder} is a pre-training run, which has no head. Use ge2ae.embed or load_encoder."
            )
        self._folder = folder.absolute()
        self._run = load_run(folder)
        self._behaviour = task.load_behaviour()
        self.task = task.kind
        self.classes = self._run.classes
        self.image_size = self._record.image_size
        self.module = self._run.model

    def __call__(
        self,
        images: ImageInput | Iterable[ImageInput],
        threshold: float = MIN_SHOWN_SCORE,
        *,
        bits: int | None = None,
        background: int | str | None = None,
        bands: Sequence[int] | None = None,
    ) -> list[Prediction]:
        """Predict, seeing each image exactly as the run's evaluation would.

        Args:
            images: A path or a Pillow image, or several.
            threshold: The least score of a detection that is reported.
            bits: The data option of that name: how many bits of a 16-bit image are in use. By default, as in the run.
            background: The data option of that name: what transparent pixels become. By default, as in the run.
            bands: The data option of that name: which of an image's bands are read. By default, as in the run.

        Returns:
            One prediction for each image, as in `predictions.json` but with arrays where that names files.

        Raises:
            UserError: If an image cannot be read, or an option is not valid.
        """
        listed = as_image_list(images)
        decoding = decoding_for(self._record, {"bits": bits, "background": background, "bands": bands})

        target = Target(out=None, name="", classes=self.classes, threshold=threshold)
        predictions = []
        for image in listed:
            path = None if isinstance(image, Image.Image) else os.fspath(image)
            found = self._behaviour.predict(self._run.predict(image, decoding), target)
            predictions.append(cast(Prediction, {"image": path, **found}))
        return predictions

    def test(
        self,
        data_root: str | os.PathLike[str],
        *,
        out: str | os.PathLike[str] | None = None,
        data_options: DataOptionsInput = (),
        rename_classes: Mapping[str, str] | None = None,
        skip_unknown_classes: bool = False,
    ) -> Leaderboard:
        """Score the run's stored model on labelled data, as `ge2ae test` does. Its training images are left out.

        Args:
            data_root: A folder, `@NAME` or `hf:ORG/NAME[@REVISION]`. Without a scored split, all of it is scored.
            out: The folder for the record. By default, each dataset has its own within the run's `test/`.
            data_options: What the data's files do not state, such as `{"eval_split": "test"}`.
            rename_classes: The model's name for each class that the data calls otherwise.
            skip_unknown_classes: Whether to leave out the classes that the model does not know.

        Returns:
            The scores. Its `rows` have each metric's `mean`, and the 95% interval from `low` to `high`.

        Raises:
            UserError: If the data cannot be read, has classes that the model does not know, or has no new image.
        """
        root = os.fspath(data_root)
        check_dataset_names([root], data_options)
        choices = ClassChoices(rename_classes or {}, skip_unknown_classes)
        request = Request(root=root, options=options_for(root, data_options), choices=choices)
        with preserve_process_state():
            return Leaderboard(board_of(test_run(self._folder, request, Path(out) if out else None, {})))

    def __repr__(self) -> str:
        return f"<{self.task} model of {self._record.encoder.name} on {self._record.dataset.name}>"
