"""An encoder's embeddings of loose images."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.config.resolve import antialias_rule, embedding_width, scored_preprocessing
from ge2ae.data.images import DEFAULT_DECODING, Decoding, ImageInput, read_image
from ge2ae.data.pipeline.resize import parse_resize_mode, resize_and_crop
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.spec import split_options
from ge2ae.engine.devices import default_workers, without_tf32
from ge2ae.inference.decoding import record_of
from ge2ae.models.architecture import native_size
from ge2ae.models.encoder import normalised_square
from ge2ae.records.result import check_model_is_kept
from ge2ae.runs.model_file import read_model
from ge2ae.tasks.builtin import FEW_SHOT
from ge2ae.utils.errors import CheckpointError, ConfigError, UserError, short_message
from ge2ae.utils.logging import track_progress

BATCH_SIZE = 64


class _Embedder(NamedTuple):
    backbone: Ge2AEBackbone
    #: Resizes and normalises an image.
    prepare: Callable[[Image.Image], Tensor]
    width: int


@torch.no_grad()
@without_tf32()
def embed_images(
    source: str, paths: Sequence[ImageInput], decoding: Decoding = DEFAULT_DECODING, resize: str | None = None
) -> np.ndarray:
    """Return the images' embeddings (images, width), which are the features of the quick `knn` and `linear` tasks.

    For the folder of a `few-shot` run, they are the features of that run.
    """
    record = record_of(source)
    embedder = _of_run(source, resize) if record and record.task == FEW_SHOT.kind else _of_encoder(source, resize)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    backbone = embedder.backbone.eval().to(device)
    workers = default_workers() if len(paths) > BATCH_SIZE else 0
    loader: DataLoader[ImageInput] = DataLoader(
        paths,  # type: ignore[arg-type]
        batch_size=BATCH_SIZE,
        collate_fn=partial(_load_batch, decoding, embedder.prepare),
        num_workers=workers,
        # Forked workers need no `__main__` guard, and with its own generator the loader leaves the caller's alone.
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),
    )
    try:
        embeddings = [backbone(batch.to(device))[0].cpu() for batch in track_progress(loader, "batches", len(loader))]
    except UserError as error:
        raise type(error)(short_message(error)) from None
    return torch.cat([torch.empty(0, embedder.width), *embeddings]).numpy()


def _of_encoder(source: str, resize: str | None) -> _Embedder:
    mode = parse_resize_mode(resize)
    stored = open_encoder(source)
    backbone = Ge2AEBackbone(stored, "pooled", frozen=True, antialias=antialias_rule(stored))
    prepare = partial(
        normalised_square, side=native_size(stored.architecture), normalization=stored.normalization, mode=mode
    )
    return _Embedder(backbone, prepare, stored.read_architecture.width)


def _of_run(source: str, resize: str | None) -> _Embedder:
    folder, options = split_options(source)
    if resize or options:
        raise ConfigError(f"{folder} embeds images as it scored them, so it takes no resize and no encoder option.")
    check_model_is_kept(Path(folder).expanduser())
    run = read_model(Path(folder).expanduser())
    if run.encoder is None:
        raise CheckpointError(f"The model of {folder} has no Ge2AEBackbone, and so no encoder.")
    settings = {key: value for key, value in run.config.model.backbone.items() if key not in ("type", "encoder")}
    arguments = scored_preprocessing(run.config, run.image_size).arguments(run.image_size)
    normalization = run.encoder.normalization
    fill = [round(255 * value) for value in normalization.mean]

    def prepare(image: Image.Image) -> Tensor:
        square = resize_and_crop(image, run.image_size, fill, **arguments)
        return normalised_square(square, run.image_size, normalization)

    return _Embedder(Ge2AEBackbone(run.encoder, **settings), prepare, embedding_width(run.config, run.encoder))


def _load_batch(decoding: Decoding, prepare: Callable[[Image.Image], Tensor], images: Sequence[ImageInput]) -> Tensor:
    return torch.stack([prepare(read_image(image, decoding)) for image in images])
