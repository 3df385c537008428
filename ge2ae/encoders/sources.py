"""What `--encoder` accepts: a file, a run's folder, `random:ARCH` or `random:ENCODER`, each after `NAME=`."""

import os
from pathlib import Path

import torch

from ge2ae.encoders.file import FILE_NAME, read_encoder
from ge2ae.encoders.stored import Provenance, StoredEncoder
from ge2ae.errors import UserError
from ge2ae.models.architecture import VIT_SIZES, Normalization, ViTArchitecture
from ge2ae.models.vit import ViT

RANDOM = "random:"
UNTRAINED_SEED = 0


def open_encoder(source: str | os.PathLike[str]) -> StoredEncoder:
    source = split_name(os.fspath(source))[1]
    if not source.startswith(RANDOM):
        return read_encoder(_file_of(source))
    original = source.removeprefix(RANDOM)
    if original in VIT_SIZES:
        return _untrained(ViTArchitecture.named(original), Normalization())
    trained = open_encoder(original)
    return _untrained(trained.architecture, trained.normalization)


def split_name(argument: str) -> tuple[str, str]:
    """The name on the leaderboard, and the source. A path that exists may hold `=` itself."""
    name, equals, source = argument.partition("=")
    if equals and name and not name.startswith(RANDOM) and not Path(argument).expanduser().exists():
        return name, source
    return _default_name(argument), argument


def absolute_source(source: str) -> str:
    """The same source, from any working directory."""
    if not source.startswith(RANDOM):
        return str(_file_of(source).absolute())
    original = source.removeprefix(RANDOM)
    return source if original in VIT_SIZES else RANDOM + absolute_source(original)


def _default_name(source: str) -> str:
    if source.startswith(RANDOM):
        return RANDOM + _default_name(source.removeprefix(RANDOM))
    path = Path(source).expanduser().absolute()
    return path.parent.name if path.name == FILE_NAME else path.name.removesuffix(".safetensors")


def _file_of(source: str) -> Path:
    path = Path(source).expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise UserError(
            f"The encoder {path} does not exist. Give an encoder file, random:FILE for its untrained twin, "
            f"or random:ARCH with one of {', '.join(VIT_SIZES)}."
        )
    return path


def _untrained(architecture: ViTArchitecture, normalization: Normalization) -> StoredEncoder:
    # A seed of its own makes it the same encoder in every run and process.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(UNTRAINED_SEED)
        return StoredEncoder.of(ViT(architecture, normalization), Provenance("untrained", seed=UNTRAINED_SEED))
