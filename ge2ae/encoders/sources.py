"""What `--encoder` accepts: a file or run, `hf:`, `timm:`, `py:` or `random:`, each after an optional `NAME=`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ge2ae.encoders.file import FILE_NAME, read_encoder
from ge2ae.encoders.importers import huggingface, own_module, read_checkpoint_file, timm_models
from ge2ae.encoders.options import Options, in_words, split_options, with_options
from ge2ae.encoders.overriding import has_untrained_embedding, overridden
from ge2ae.encoders.stored import Provenance, StoredEncoder, check_finite, new_encoder
from ge2ae.models.architecture import NAMED_ARCHITECTURES, ModuleArchitecture, Normalization, named_architecture
from ge2ae.models.own_module import is_pickle
from ge2ae.utils.console import log
from ge2ae.utils.errors import UserError, some_of

RANDOM, HF, TIMM, PY = "random:", "hf:", "timm:", "py:"
TIMM_FOLDER = f"{TIMM}local-dir:"


def open_encoder(source: str | os.PathLike[str]) -> StoredEncoder:
    source = absolute_source(split_name(os.fspath(source))[1])
    encoder = _read(*split_options(source))
    if encoder.guesses:
        log(
            f"{split_options(source)[0]} does not say, so these are guessed: {in_words(encoder.guesses)}. "
            "Set each with --encoder-option KEY=VALUE."
        )
    if has_untrained_embedding(encoder) and "pooling" not in encoder.given:
        log(
            f"The embedding of {source} is not the one that it was fine-tuned with. "
            "For that, add --encoder-option pooling=trained."
        )
    return encoder


def encoder_in_use(source: str | os.PathLike[str] | StoredEncoder) -> StoredEncoder:
    """A run hands its backbone the encoder that it has read, so that it trains the very tensors which it records."""
    return source if isinstance(source, StoredEncoder) else open_encoder(source)


def split_name(argument: str) -> tuple[str, str]:
    """The name on the leaderboard, and the source. A path that exists may hold `=` itself."""
    argument, options = split_options(argument)
    name, equals, source = argument.partition("=")
    if equals and name and not name.startswith((RANDOM, HF, TIMM, PY)) and not Path(argument).expanduser().exists():
        return name, with_options(source, options)
    return _default_name(argument), with_options(argument, options)


def assign_options(encoders: Sequence[str], arguments: Iterable[str]) -> list[str]:
    """Put each `[NAME.]KEY=VALUE` into the encoders that it is for, and their twins. A named one wins."""
    options = options_of_each(list(map(split_name, encoders)), arguments)
    return [with_options(encoder, own) if own else encoder for encoder, own in zip(encoders, options, strict=True)]


def options_of_each(encoders: Sequence[tuple[str, str]], arguments: Iterable[str]) -> list[dict[str, str]]:
    """`encoders` are pairs of name and source."""
    named = [(name, split_options(source)[0]) for name, source in encoders]
    assigned: list[dict[str, str]] = [{} for _ in encoders]
    for argument in sorted(arguments, key=lambda argument: "." in argument.partition("=")[0]):
        target, equals, value = argument.partition("=")
        name, _, key = target.rpartition(".")
        if not equals:
            raise UserError(f"--encoder-option {argument!r} has no value. Write [NAME.]KEY=VALUE.")
        if not (sources := [source for each, source in named if name in ("", each)]):
            known = some_of((each for each, _ in named), 20) or "none"
            raise UserError(f"--encoder-option {target} names no encoder. They are: {known}.")
        for own, (each, source) in zip(assigned, named, strict=True):
            if name in ("", each) or (source.startswith(RANDOM) and source.removeprefix(RANDOM) in sources):
                own[key] = value
    return assigned


def absolute_source(source: str) -> str:
    """The same source, from any working directory."""
    bare, options = split_options(source)
    if options:
        located = {"py": _absolute_function(options["py"])} if "py" in options else {}
        return with_options(absolute_source(bare), options | located)
    if source.startswith(PY):
        return PY + _absolute_function(source.removeprefix(PY))
    if source.startswith(RANDOM):
        original = source.removeprefix(RANDOM)
        return source if original in NAMED_ARCHITECTURES else RANDOM + absolute_source(original)
    for prefix in (HF, TIMM_FOLDER):
        if source.startswith(prefix) and (folder := Path(source.removeprefix(prefix)).expanduser()).is_dir():
            return prefix + str(folder.absolute())
    return source if source.startswith((HF, TIMM)) else str(_file_of(source).absolute())


def _absolute_function(function: str) -> str:
    is_file = function.rpartition(":")[0].endswith(".py") or is_pickle(function)
    return str(Path(function).expanduser().absolute()) if is_file else function


def _read(source: str, options: Options) -> StoredEncoder:
    if not source.startswith(RANDOM):
        return _read_trained(source, options)
    original = source.removeprefix(RANDOM)
    if original in NAMED_ARCHITECTURES:
        blank = StoredEncoder(named_architecture(original), Normalization(), {}, Provenance("untrained"))
    elif original.startswith(TIMM):  # The twin of a timm model needs no download.
        blank = timm_models.read(original.removeprefix(TIMM), False)
    else:
        return _twin(_read(original, options))
    return _twin(overridden(blank, options, source))


def _read_trained(source: str, options: Options) -> StoredEncoder:
    if "key" in options and (source.startswith((HF, TIMM, PY)) or source.endswith(".safetensors")):
        raise UserError(f"{source} holds one encoder, so the option key is not for it. Give it as NAME.key=VALUE.")
    if "size" in options and not source.startswith(PY):
        raise UserError(f"{source} states its input size, so the option size is not for it. Give it as NAME.size=N.")
    if source.startswith(PY):
        encoder = own_module.read(source.removeprefix(PY), options)
    elif source.startswith(HF):
        encoder = huggingface.read(source.removeprefix(HF))
    elif source.startswith(TIMM):
        encoder = timm_models.read(source.removeprefix(TIMM))
    else:
        encoder = _read_file(Path(source), options)
    check_finite(encoder.all_tensors(), source)
    return overridden(encoder, options, source)


def _default_name(source: str) -> str:
    if source.startswith(RANDOM):
        return RANDOM + _default_name(source.removeprefix(RANDOM))
    if source.startswith(PY):
        return source.rpartition(":")[2]
    path = Path(source.removeprefix(HF).removeprefix(TIMM_FOLDER).removeprefix(TIMM)).expanduser().absolute()
    return path.parent.name if path.name == FILE_NAME else path.name.removesuffix(".safetensors").removesuffix(".pth")


def _file_of(source: str) -> Path:
    path = Path(source).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def _read_file(path: Path, options: Options) -> StoredEncoder:
    if not path.is_file():
        raise UserError(
            f"The encoder {path} does not exist. Give an encoder file or checkpoint, hf:ORG/NAME, timm:NAME, "
            "py:MODULE:FUNCTION, "
            f"random:ENCODER for its untrained twin, or random:ARCH with one of {', '.join(NAMED_ARCHITECTURES)}."
        )
    if path.suffix == ".safetensors":
        return read_encoder(path, options.get("py"))
    return read_checkpoint_file(path, options)


def twin_provenance(original: StoredEncoder) -> Provenance:
    """A twin takes its original's seed, so the twins of several seeds are several seeds of one untrained encoder."""
    return Provenance("untrained", seed=original.provenance.seed or 0, group=original.kind)


def _twin(original: StoredEncoder) -> StoredEncoder:
    if isinstance(original.architecture, ModuleArchitecture):
        raise UserError(
            f"Only its own code knows how py:{original.architecture.function} is initialised, so it has no twin. "
            "Write a second function that returns it untrained."
        )
    provenance = twin_provenance(original)
    with torch.random.fork_rng(devices=[]):  # The same weights in every run and process.
        torch.default_generator.manual_seed(provenance.seed or 0)
        twin = StoredEncoder.of(new_encoder(original.architecture, original.normalization), provenance)
    return replace(twin, guesses=original.guesses, given=original.given)
