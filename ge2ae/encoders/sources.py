"""What `--encoder` accepts: a file or a run's folder, `hf:`, `timm:` or `random:`, each after an optional `NAME=`."""

import os
from dataclasses import asdict
from pathlib import Path
from weakref import WeakValueDictionary

import torch

from ge2ae.encoders.file import FILE_NAME, read_encoder
from ge2ae.encoders.importers import huggingface, read_checkpoint_file, timm_models
from ge2ae.encoders.stored import Provenance, StoredEncoder, new_encoder
from ge2ae.errors import UserError
from ge2ae.models.architecture import NAMED_ARCHITECTURES, Normalization, named_architecture
from ge2ae.storage import fingerprint

RANDOM, HF, TIMM = "random:", "hf:", "timm:"
TIMM_FOLDER = f"{TIMM}local-dir:"

_in_use: WeakValueDictionary[str, StoredEncoder] = WeakValueDictionary()


def open_encoder(source: str | os.PathLike[str]) -> StoredEncoder:
    source = absolute_source(split_name(os.fspath(source))[1])
    encoder = _in_use[source] = _read(source)
    return encoder


def encoder_in_use(source: str | os.PathLike[str]) -> StoredEncoder:
    """What `open_encoder` gave, while a run still holds it, so that the run trains the very tensors it records."""
    return _in_use.get(os.fspath(source)) or open_encoder(source)


def split_name(argument: str) -> tuple[str, str]:
    """The name on the leaderboard, and the source. A path that exists may hold `=` itself."""
    name, equals, source = argument.partition("=")
    if equals and name and not name.startswith((RANDOM, HF, TIMM)) and not Path(argument).expanduser().exists():
        return name, source
    return _default_name(argument), argument


def absolute_source(source: str) -> str:
    """The same source, from any working directory."""
    if source.startswith(RANDOM):
        original = source.removeprefix(RANDOM)
        return source if original in NAMED_ARCHITECTURES else RANDOM + absolute_source(original)
    for prefix in (HF, TIMM_FOLDER):
        if source.startswith(prefix) and (folder := Path(source.removeprefix(prefix)).expanduser()).is_dir():
            return prefix + str(folder.absolute())
    return source if source.startswith((HF, TIMM)) else str(_file_of(source).absolute())


def _read(source: str) -> StoredEncoder:
    if source.startswith(HF):
        return huggingface.read(source.removeprefix(HF))
    if source.startswith(TIMM):
        return timm_models.read(source.removeprefix(TIMM))
    if not source.startswith(RANDOM):
        return _read_file(Path(source))
    original = source.removeprefix(RANDOM)
    if original in NAMED_ARCHITECTURES:
        return _twin(StoredEncoder(named_architecture(original), Normalization(), {}, Provenance("untrained")))
    # The twin of a timm model needs no download.
    twin = timm_models.read(original.removeprefix(TIMM), False) if original.startswith(TIMM) else _read(original)
    return _twin(twin)


def _default_name(source: str) -> str:
    if source.startswith(RANDOM):
        return RANDOM + _default_name(source.removeprefix(RANDOM))
    path = Path(source.removeprefix(HF).removeprefix(TIMM_FOLDER).removeprefix(TIMM)).expanduser().absolute()
    return path.parent.name if path.name == FILE_NAME else path.name.removesuffix(".safetensors").removesuffix(".pth")


def _file_of(source: str) -> Path:
    path = Path(source).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def _read_file(path: Path) -> StoredEncoder:
    if not path.is_file():
        raise UserError(
            f"The encoder {path} does not exist. Give an encoder file or checkpoint, hf:ORG/NAME, timm:NAME, "
            f"random:ENCODER for its untrained twin, or random:ARCH with one of {', '.join(NAMED_ARCHITECTURES)}."
        )
    return read_encoder(path) if path.suffix == ".safetensors" else read_checkpoint_file(path)


def twin_provenance(original: StoredEncoder) -> Provenance:
    """A twin takes its original's seed, so the twins of several seeds are several seeds of one untrained encoder."""
    group = fingerprint([asdict(original.architecture), asdict(original.normalization)])
    return Provenance("untrained", seed=original.provenance.seed or 0, group=group)


def _twin(original: StoredEncoder) -> StoredEncoder:
    provenance = twin_provenance(original)
    with torch.random.fork_rng(devices=[]):  # The same weights in every run and process.
        torch.default_generator.manual_seed(provenance.seed or 0)
        return StoredEncoder.of(new_encoder(original.architecture, original.normalization), provenance)
