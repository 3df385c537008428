"""Chooses the images on which a trained model is scored, and leaves out those that are not new to it."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config

from ge2ae.config import placeholders
from ge2ae.data.class_matching import ClassChoices
from ge2ae.data.dataset import Dataset
from ge2ae.data.factory import read_dataset, read_without_groups
from ge2ae.data.grouping.seen import SeenImages, Sightings
from ge2ae.data.new_data import Expected, NewData, without_training
from ge2ae.data.options import DataOptions
from ge2ae.data.sources.parse import is_named
from ge2ae.records.result import LeftOut
from ge2ae.runs.seen_images import images_of_run, numbered_mask_classes
from ge2ae.utils.errors import DataError, UserError, format_list

#: The data option that lets a share of the scored images be training images.
ALLOWANCE = "max_duplicates"
UNCHECKED = (
    "this model keeps no description of its training images, and they are no longer in place. Any of them among the "
    "scored images would make the score too high."
)
NO_SKETCHES = (
    "the model's training images are too alike or too many to be searched for near copies. Any of them that was "
    "resized or encoded again is scored as a new image."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The data that the user has asked to score.

    Attributes:
        root: A folder or a dataset's name, or `None` for the data that the model was trained with.
        options: The user's data options.
        choices: What the user has said of classes that the model does not know.
    """

    root: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    choices: ClassChoices = field(default_factory=ClassChoices)


@dataclass(frozen=True, kw_only=True)
class Training:
    """What is known of the data that a model was trained with.

    Attributes:
        config: The resolved config of its run.
        expected: What it expects of any data.
        is_own: Tells that very data, split as it was.
        seen: The description of the training images, if the model keeps one.
    """

    config: Mapping[str, Any]
    expected: Expected
    is_own: Callable[[Dataset], bool]
    seen: SeenImages | None

    def data_in(self, root: str) -> Dataset | None:
        """Return the run's own dataset, if that is what `root` holds."""
        for read in (read_dataset, read_without_groups):  # The second splits as earlier releases did.
            with suppress(UserError):
                dataset = read(self.expected.kind.name, root, self.config.get("data_options"))
                if self.is_own(dataset):
                    return dataset
                if self.seen or dataset.whole is None:
                    return None
        return None

    def recovered(self, root: str) -> "Training":
        """Describe the training images anew if the model does not: from where they lay, or from in or around `root`."""
        if self.seen:
            return self
        earlier = self.config.get("data_root")
        places = [earlier] if earlier and not is_named(earlier) else []  # That might start a large download.
        places.append(root)
        if not is_named(root):
            folder = Path(root).expanduser().absolute()
            places += [str(folder.parent)] if folder.name.lower().startswith("train") else []
        dataset = next(filter(None, map(self.data_in, dict.fromkeys(places))), None)
        if dataset is None:
            return self
        expected = replace(self.expected, mask_classes=numbered_mask_classes(dataset))
        return replace(self, expected=expected, seen=images_of_run(self.config, dataset))


def without_seen(data: NewData, training: Training, request: Request) -> tuple[NewData, LeftOut | None]:
    """Leave out the scored images that the model was trained on, and count them. `None` if they cannot be told."""
    dataset = data.dataset
    if dataset.has_gallery or (dataset.fits_nothing and not training.seen):
        return data, LeftOut()
    if training.seen is None:
        return _with_caution(data, UNCHECKED), None
    found = training.seen.find(dataset)
    if len(training.seen.digests) and not len(training.seen.sketches) and not training.seen.is_scored_split(dataset):
        data = _with_caution(data, NO_SKETCHES)
        dataset = data.dataset
    is_seen = np.any(found, axis=0)
    if not is_seen.any():
        return data, LeftOut()

    share = f"{is_seen.sum()} of the {len(is_seen)} images are not new to the model: {_describe(found)}"
    allowed = DataOptions.parse(request.options).max_duplicates or 0
    if is_seen.mean() <= allowed:
        return _with_caution(data, f"{share}. They are scored too, so the score is too high for new images."), LeftOut()
    if is_seen.all():
        raise DataError(
            f"In {dataset.root}, {share}. Nothing is left to score, so give other images. To see how well it fits "
            f"these, add --data-option max_duplicates=1."
        )

    dataset = without_training(dataset)
    assert dataset.eval is not None
    rows = np.flatnonzero(~is_seen).tolist()
    samples = [dataset.eval.samples[row] for row in rows]
    scored = replace(dataset.eval, samples=samples, groups=dataset.groups_of(dataset.eval).of(rows))
    options = {**data.options, **training.expected.decoding, **request.options}
    paths = (dataset.eval.samples[row]["img_path"].removeprefix(f"{dataset.root}/") for row in np.flatnonzero(is_seen))
    notes = (*dataset.notes, f"Not new to the model: {format_list(paths, 10)}.")
    dataset = replace(dataset, eval=scored, notes=notes, options=DataOptions.parse(dataset.completed(options)))
    caution = f"{share}. They are left out."
    if found.same_items.any():
        caution += " If the items here are others of the same names, add --data-option group_by=none."
    if np.isin(data.dataset.image_stats["digest"][-len(is_seen) :][is_seen], training.seen.scored).any():
        caution += " The run's own score counts those of its split. For that, add --data-option max_duplicates=1."
    left_out = LeftOut(*(int(marks.sum()) for marks in found))
    return _with_caution(NewData(dataset, options, data.unused), caution), left_out


def config_on(config: Config, data: NewData) -> Config:
    """Return a resolved config that names other data wherever it named its own."""
    content = copy.deepcopy(config.to_dict())
    values = {"$data_root": data.dataset.location, "$data_options": data.options}
    filled = {key: copy.deepcopy(values[name]) for key, name in content[placeholders.FILLED].items() if name in values}
    placeholders.assign(content, filled)
    return Config(content | {"data_root": data.dataset.location, "data_options": data.options})


def _describe(found: Sightings) -> str:
    kinds = ("copies of training images", "near copies", "of an item that it was trained on")
    return format_list(f"{marks.sum()} {kind}" for kind, marks in zip(kinds, found, strict=True) if marks.any())


def _with_caution(data: NewData, caution: str) -> NewData:
    return replace(data, dataset=replace(data.dataset, cautions=(*data.dataset.cautions, caution)))
