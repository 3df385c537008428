"""Finds the images, runs the model over them and writes what it found."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ge2ae.data.images import Decoding, read_rgb
from ge2ae.data.listing import PREDICTIONS_MARKER, ImageLister
from ge2ae.data.lost_images import describe_other_files
from ge2ae.data.options import DataOptions
from ge2ae.inference.decoding import decoding_for, record_of
from ge2ae.inference.embed import embed_images
from ge2ae.inference.model import load_run
from ge2ae.records.result import RECORD_NAME, read_record
from ge2ae.tasks import find_task
from ge2ae.tasks.behaviours.base import Target
from ge2ae.utils.errors import ConfigError, DataError
from ge2ae.utils.logging import Progress, log, warn_on_error
from ge2ae.utils.ownership import check_may_replace, guarding_edits
from ge2ae.utils.storage import atomic_path, write_json

FORMAT_VERSION = 1
NEW_OUT = "Give a new --out."


def predict(
    model: str, inputs: Sequence[Path], out: Path, threshold: float, options: Mapping[str, str] | None = None
) -> Path:
    """Write a finished run's predictions, or an encoder's embeddings, for loose images.

    Args:
        model: A run's folder, or an encoder's source string.
        inputs: Images, and folders of them.
        out: The folder for the results.
        threshold: The least score of a detection that is reported.
        options: The data options `bits`, `background` and `bands`, and for embeddings `resize`.

    Returns:
        The JSON file that lists the results.
    """
    images = _named_images(inputs)
    present = sorted(out.iterdir()) if out.is_dir() else []
    check_may_replace(present, out / PREDICTIONS_MARKER, "", writer="predict", cure=NEW_OUT)
    record = read_record(Path(model, RECORD_NAME)) if Path(model, RECORD_NAME).is_file() else None
    given = dict(options or {})
    resize = given.pop("resize", None)
    decoding = decoding_for(record_of(model), given)
    with guarding_edits(out / PREDICTIONS_MARKER, "embeddings.*", "predictions.json", "*/**/*", cure=NEW_OUT):
        if record is None or find_task(record.task).makes_encoder:
            return _write_embeddings(model, list(images.values()), out, decoding, resize)
        if resize:
            raise ConfigError(f"{model} predicts as it was scored. Leave out the data option resize.")
        return _write_predictions(Path(model), images, out, decoding, threshold)


def _write_embeddings(encoder: str, paths: list[str], out: Path, decoding: Decoding, resize: str | None) -> Path:
    embeddings = embed_images(encoder, paths, decoding, resize)
    with atomic_path(out / "embeddings.npy") as partial, partial.open("wb") as file:
        np.save(file, embeddings)
    return _write_index(out / "embeddings.json", encoder=encoder, images=paths)


def _write_predictions(folder: Path, images: dict[str, str], out: Path, decoding: Decoding, threshold: float) -> Path:
    run = load_run(folder, decoding)
    behaviour = find_task(run.config.task).load_behaviour()
    progress = Progress("images", len(images))
    predictions = []
    for name, path in images.items():
        target = Target(out=out, name=name, classes=run.classes, threshold=threshold)
        sample = run.predict(path)
        prediction: dict[str, object] = {"image": path}
        with warn_on_error(f"the drawing of {path}"):
            if picture := behaviour.draw(read_rgb(path, decoding), sample, run.classes, threshold):
                prediction["drawing"] = target.save(picture, "drawings")
        predictions.append(prediction | behaviour.predict(sample, target))
        progress.update(len(predictions))
    return _write_index(out / "predictions.json", task=run.config.task, classes=run.classes, predictions=predictions)


def _named_images(inputs: Sequence[Path]) -> dict[str, str]:
    """Name each image by its path below the folder that all share, so that no two outputs collide."""
    paths: list[str] = []
    for path in inputs:
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
        found = [str(path)] if path.is_file() else ImageLister(DataOptions(keep_masks=True)).list(path)
        others = describe_other_files(path) if path.is_dir() else []
        if not found:
            raise DataError(" ".join([f"{path} holds no images.", *(others or ["Check the path."])]))
        for note in others:
            log(note)
        paths += map(os.path.abspath, found)
    shared = os.path.commonpath([Path(image).parent for image in paths])
    return {os.path.relpath(image, shared): image for image in paths}


def _write_index(path: Path, **content: object) -> Path:
    write_json(path, {"format_version": FORMAT_VERSION, **content})
    return path
