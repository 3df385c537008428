"""Finds the images, runs the model over them and writes what it found."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ge2ae.benchmark.records import FILE_NAME as RECORD_NAME
from ge2ae.benchmark.records import Record, read_record
from ge2ae.benchmark.tasks import PRETRAIN, find_task
from ge2ae.console import Progress, say
from ge2ae.data.decoding import decoding_of_files
from ge2ae.data.drawing import draw_prediction
from ge2ae.data.images import Decoding, read_rgb
from ge2ae.data.listing import MARK_OF_PREDICTIONS, list_images
from ge2ae.data.options import NO_BACKGROUND, DataOptions
from ge2ae.errors import UserError
from ge2ae.prediction import outputs
from ge2ae.prediction.models import embed, load_run
from ge2ae.storage import atomic_path, write_json, write_text

FORMAT_VERSION = 1
MARKER = MARK_OF_PREDICTIONS


def predict(
    model: str, inputs: Sequence[Path], out: Path, threshold: float, options: Mapping[str, str] | None = None
) -> Path:
    """Returns the JSON file that lists the results."""
    images = _named_images(inputs)
    if out.is_dir() and any(out.iterdir()) and not (out / MARKER).is_file():
        raise UserError(f"{out} holds files that predict did not write. Give a new --out.")
    record = read_record(Path(model, RECORD_NAME)) if Path(model, RECORD_NAME).is_file() else None
    decoding = _decoding(list(images.values()), record, options or {})
    if record is None or record.task == PRETRAIN:
        embeddings = embed(model, list(images.values()), decoding)
        write_text(out / MARKER, "")
        with atomic_path(out / "embeddings.npy") as partial, partial.open("wb") as file:
            np.save(file, embeddings)
        return _written(out / "embeddings.json", encoder=model, images=list(images.values()))

    run, results = load_run(Path(model), decoding), []
    write_text(out / MARKER, "")
    write, progress = outputs.WRITERS[find_task(record.task).labels], Progress("images", len(images))
    for name, path in images.items():
        target, sample = outputs.Target(out, name, run.classes, threshold), run.predict(path)
        drawing = target.save(draw_prediction(read_rgb(path, decoding), sample, run.classes, threshold), "drawings")
        results.append({"image": path, "drawing": drawing, **write(sample, target)})
        progress.update(len(results))
    return _written(out / "predictions.json", task=record.task, classes=run.classes, predictions=results)


def _decoding(paths: list[str], record: Record | None, options: Mapping[str, str]) -> Decoding:
    """As in the run, unless the user says otherwise."""
    if others := sorted(options.keys() - {"bits", "background"}):
        raise UserError(
            f"predict reads no labels, so it takes only the data options bits and background, not {others[0]}."
        )
    data = record.dataset if record else None
    trained = (
        {"bits": data.bits, "background": NO_BACKGROUND if data.background is None else data.background} if data else {}
    )
    decoding, notes = decoding_of_files(paths, DataOptions.parse({**trained, **options}))
    for note in notes:
        say(note)
    return decoding


def _named_images(inputs: Sequence[Path]) -> dict[str, str]:
    """Each image by its path below the folder that all share, so that no two outputs collide."""
    paths: list[str] = []
    for path in inputs:
        found = [str(path)] if path.is_file() else list_images(path) if path.is_dir() else []
        if not found:
            raise UserError(f"{path} {'holds no images' if path.exists() else 'does not exist'}. Check the path.")
        paths += map(os.path.abspath, found)
    shared = os.path.commonpath([Path(image).parent for image in paths])
    return {os.path.relpath(image, shared): image for image in paths}


def _written(path: Path, **content: Any) -> Path:
    write_json(path, {"format_version": FORMAT_VERSION, **content})
    return path
