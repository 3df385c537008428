"""How a user names an encoder: `[NAME=]SOURCE[?KEY=VALUE&...]`, parsed into an `EncoderSpec`.

A source is a file, a run's folder, or starts with `hf:`, `timm:`, `py:` or `random:`. Nothing here imports torch.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import parse_qsl, quote, urlencode

import msgspec
from msgspec import Meta

from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.models.architecture import NAMED_ARCHITECTURES, is_pickle
from ge2ae.models.layers import BEST, Layer
from ge2ae.utils.errors import ConfigError, format_list
from ge2ae.utils.storage import fingerprint

ENCODER_NAME = "encoder.safetensors"

RANDOM = "random:"
HF = "hf:"
TIMM = "timm:"
TIMM_HUB = f"{TIMM}hf-hub:"
TIMM_FOLDER = f"{TIMM}local-dir:"
PY = "py:"

_Name = Annotated[str, Meta(pattern=r"^[\w.-]+$")]
_Text = Annotated[str, Meta(min_length=1)]
_Number = Annotated[float, Meta(ge=0)]
_PerChannel = Annotated[
    tuple[_Number, _Number, _Number] | None, Meta(description="one number or three, for pixels from 0 to 1")
]


class EncoderOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The facts about an encoder that its checkpoint may not state. An option that is `None` was not given."""

    heads: Annotated[Annotated[int, Meta(gt=0, lt=100_000)] | None, Meta(description="a positive whole number")] = None
    pooling: Annotated[
        Literal["cls", "mean", "trained"] | None,
        Meta(description="cls, mean, or trained for the embedding that the file's classifier reads"),
    ] = None
    mean: _PerChannel = None
    std: _PerChannel = None
    antialias: Annotated[bool | None, Meta(description="true or false")] = None
    eps: Annotated[_Number | None, Meta(description="the epsilon of a ViT's norms, such as 1e-6")] = None
    key: Annotated[_Name | None, Meta(description="the entry of the checkpoint that holds the encoder")] = None
    prefix: Annotated[
        Annotated[str, Meta(pattern=r"^[\w.-]*$")] | None,
        Meta(description="the start of the names of the encoder's tensors"),
    ] = None
    timm: Annotated[
        _Name | None, Meta(description="the name of the timm model that the tensors are for, such as resnet50")
    ] = None
    size: Annotated[
        Annotated[int, Meta(gt=0, lt=10_000)] | None, Meta(description="the side of the encoder's input, in pixels")
    ] = None
    layer: Annotated[
        Annotated[tuple[Layer, ...], Meta(min_length=1)] | None,
        Meta(description="the block or stage that is read, from 1 or from -1, or best; a benchmark takes several"),
    ] = None
    preprocessing: Annotated[
        _Text | None,
        Meta(
            description="how few-shot resizes: crop, squash or pad, then any ratio and filter, as in crop,0.9,bicubic"
        ),
    ] = None
    py: Annotated[_Text | None, Meta(description="the MODULE:FUNCTION that builds the encoder which a file holds")] = (
        None
    )
    revision: Annotated[
        Annotated[str, Meta(pattern=r"^[^\s@]+$")] | None, Meta(description="a branch, a tag or a commit on the Hub")
    ] = None
    subfolder: Annotated[_Text | None, Meta(description="the folder within hf:NAME that holds the model")] = None
    adapter: Annotated[bool | None, Meta(description="true, or false for the model without its adapter")] = None
    base: Annotated[_Text | None, Meta(description="the hf: or timm: model that an adapter was trained on")] = None
    lora_alpha: Annotated[
        Annotated[float, Meta(gt=0, lt=1e9)] | None, Meta(description="the lora_alpha of a checkpoint's LoRA layers")
    ] = None
    allow_classifier: Annotated[
        bool | None, Meta(description="true to score a module whose last layer looks like a classifier")
    ] = None


#: The description of each option's values, by the option's name.
OPTIONS: dict[str, str] = {
    each.name: get_args(each.type)[1].description for each in msgspec.structs.fields(EncoderOptions)
}
NO_OPTIONS = EncoderOptions()
#: The options whose values are names, and so keep their case and their spaces.
_VERBATIM = ("key", "prefix", "timm", "py", "revision", "subfolder", "base")


@dataclass(frozen=True)
class EncoderSpec:
    """An encoder's source with its options. `str()` gives the source string that configs and records store.

    Attributes:
        source: A path, `hf:ORG/NAME[@REVISION]`, `timm:NAME[@REVISION]`, `py:MODULE:FUNCTION` or `random:SOURCE`.
        name: The encoder's name on the leaderboard.
        given: The options as text, sorted by name. Numbers keep the user's spelling, as in stored sources.
    """

    source: str
    name: str
    given: Mapping[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def parse(cls, encoder: "EncoderSource", options: Mapping[str, object] | None = None) -> "EncoderSpec":
        """Parse `[NAME=]SOURCE[?KEY=VALUE&...]`. A path that exists may itself hold `=` and `?`.

        Args:
            encoder: A string of that form, a path, or a spec.
            options: Further options, as Python values or text. They override those of `encoder`.
        """
        if isinstance(encoder, EncoderSpec):
            return encoder.with_options(options or {})
        text, given = split_options(os.fspath(encoder))
        name, equals, source = text.partition("=")
        is_named = equals and name and not name.startswith((RANDOM, HF, TIMM, PY))
        if not is_named or Path(text).expanduser().exists():
            name = _default_name(text) + _layer_suffix(given)
            source = text
        return cls(source, name, given).with_options(options or {})

    def __str__(self) -> str:
        return _join(self.source, self.given)

    @cached_property
    def options(self) -> EncoderOptions:
        """The options as typed values."""
        values = {name: _convert(name, text) for name, text in self.given.items()}
        return EncoderOptions(**values)

    @property
    def path(self) -> Path | None:
        """The file or the folder that holds it or its original, or `None` if the source is a name or a function."""
        source = _original(_absolute(self.source))
        if source in NAMED_ARCHITECTURES or source.startswith(PY) or is_on_hub(source):
            return None
        return Path(source.removeprefix(HF).removeprefix(TIMM_FOLDER))

    def with_options(self, options: Mapping[str, object]) -> Self:
        """Return a copy with `options` in place of its own of the same names. A value of `None` is ignored.

        A default name follows the option `layer`.
        """
        given = {**self.given, **_normalize(options)}
        name = self.name
        if given.get("layer") != self.given.get("layer") and has_default_name(str(self), name):
            name = _default_name(self.source) + _layer_suffix(given)
        return replace(self, name=name, given=dict(sorted(given.items())))

    def for_each_layer(self) -> list[Self]:
        """Return a spec for each of the layers that the option `layer` lists, with the layer in its name."""
        layers = dict.fromkeys(self.options.layer or ())
        if len(self.options.layer or ()) < 2:
            return [self]
        name = self.name.removesuffix(_layer_suffix(self.given))
        specs = (self.with_options({"layer": layer}) for layer in layers)
        return [replace(spec, name=name + _layer_suffix(spec.given)) for spec in specs]

    def without_layer(self) -> Self:
        """Return a copy that lacks the option `layer`."""
        return replace(self, given={name: value for name, value in self.given.items() if name != "layer"})

    def absolute(self) -> Self:
        """Return a copy that names the same encoder from any working directory, with any revision after an `@`."""
        options = self.options
        located = replace(self, source=_absolute(self.source))
        if options.revision and is_on_hub(located.source):
            others = {name: value for name, value in self.given.items() if name != "revision"}
            located = replace(self, source=f"{self.source.partition('@')[0]}@{options.revision}", given=others)
        function = options.py and _absolute_function(options.py)
        return located.with_options({"py": function, "base": options.base and _absolute(as_pretrained(options.base))})

    def pinned(self, revision: str | None, base: str | None) -> Self:
        """Return an absolute copy that names the commit, and an adapter's base, which opening it has found."""
        commit = revision if is_on_hub(self.source) else None
        return self.with_options({"revision": commit, "base": base if is_pretrained(self.source) else None}).absolute()

    def check_exists(self) -> None:
        """Refuse a source that names a missing file, or the twin of one."""
        source = _original(_absolute(self.source))
        if source in NAMED_ARCHITECTURES or source.startswith((HF, TIMM, PY)) or Path(source).is_file():
            return
        folder = Path(source).parent
        if Path(source).name == ENCODER_NAME and any(
            (folder / name).is_file() for name in ("config.json", "adapter_config.json")
        ):
            raise ConfigError(f"{folder} was written by save_pretrained. Give it as {HF}{folder}")
        raise ConfigError(
            f"The encoder {source} does not exist. Give an encoder file or checkpoint, hf:ORG/NAME, timm:NAME, "
            "py:MODULE:FUNCTION, "
            f"random:ENCODER for its untrained twin, or random:ARCH with one of {', '.join(NAMED_ARCHITECTURES)}."
        )


EncoderSource = str | os.PathLike[str] | EncoderSpec


def options_of_each(
    encoders: Sequence[tuple[str, str]], options: Mapping[str, object] | Iterable[str]
) -> list[dict[str, str]]:
    """Hand each option to the encoders that it is for, and to their twins.

    Args:
        encoders: Pairs of name and source.
        options: Values by `[NAME.]KEY`, or `[NAME.]KEY=VALUE` texts. One with a name wins over one without.

    Returns:
        The options of each encoder, as text.
    """
    pairs = options.items() if isinstance(options, Mapping) else map(_split_argument, options)
    named = [(name, split_options(source)[0]) for name, source in encoders]
    assigned: list[dict[str, str]] = [{} for _ in encoders]
    for target, value in sorted(pairs, key=lambda pair: "." in pair[0]):
        wanted, _, key = target.rpartition(".")
        sources = [source for name, source in named if wanted in ("", name)]
        if not sources:
            known = format_list((name for name, _ in named), 20) or "none"
            raise ConfigError(f"--encoder-option {target} names no encoder. They are: {known}.")
        for own, (name, source) in zip(assigned, named, strict=True):
            is_twin = source.startswith(RANDOM) and source.removeprefix(RANDOM) in sources
            if wanted in ("", name) or is_twin:
                own.update(_normalize({key: value}))
    return assigned


def assign_options(encoders: Sequence[str], arguments: Iterable[str]) -> list[str]:
    """Return the `[NAME=]SOURCE` texts, each with the `[NAME.]KEY=VALUE` arguments that are for it."""
    options = options_of_each([split_name(encoder) for encoder in encoders], arguments)
    return [with_options(encoder, own) if own else encoder for encoder, own in zip(encoders, options, strict=True)]


def split_name(argument: str) -> tuple[str, str]:
    """Split `[NAME=]SOURCE` into the name on the leaderboard and the source string."""
    spec = EncoderSpec.parse(argument)
    return spec.name, str(spec)


def has_default_name(source: str, name: str) -> bool:
    """Tell whether `name` is what an encoder of this source is called unless the user names it."""
    bare, _, query = source.rpartition("?")
    return name in (_default_name(source), _default_name(bare or source) + _layer_suffix(dict(parse_qsl(query))))


def split_options(source: str) -> tuple[str, dict[str, str]]:
    """Split a source string from its options. A path that exists may itself hold `?`."""
    bare, mark, query = source.rpartition("?")
    option = r"(\w+=[^&/]*|(revision|subfolder|base)=[^&]*)"
    if not mark or not re.fullmatch(rf"{option}(&{option})*", query) or Path(source).expanduser().exists():
        return source, {}
    return bare, _normalize(dict(parse_qsl(query, keep_blank_values=True)))


def with_options(source: str, options: Mapping[str, object]) -> str:
    """Add options to a source string, which keeps any `NAME=` that it has."""
    bare, own = split_options(source)
    return _join(bare, own | _normalize(options))


def absolute_source(source: str) -> str:
    """Return the source string that names the same encoder from any working directory."""
    bare, given = split_options(source)
    return str(EncoderSpec(bare, _default_name(bare), given).absolute())


def is_pretrained(source: str) -> bool:
    """Tell whether a source is a model of `transformers` or timm, or the twin of one."""
    return _original(source).startswith((HF, TIMM))


def is_on_hub(source: str) -> bool:
    """Tell whether a source, or the original of a twin, is a name that leads to the Hub, and no folder."""
    original = _original(source)
    if original.startswith(HF):
        return not Path(original.removeprefix(HF)).expanduser().is_dir()
    return original.startswith(TIMM) and not original.startswith(TIMM_FOLDER)


def as_pretrained(name: str) -> str:
    """Return the source of an adapter's base, whose `hf:` may be left out."""
    return name if name.startswith((HF, TIMM)) else HF + name


def check_exists(argument: EncoderSource) -> None:
    """Refuse an encoder that names a missing file, or the twin of one."""
    EncoderSpec.parse(argument).check_exists()


def check_run_or_encoder_exists(argument: EncoderSource) -> None:
    """Refuse a missing encoder, but accept any folder, since that of a frozen task's run holds no encoder file."""
    spec = EncoderSpec.parse(argument)
    if not Path(spec.source).expanduser().is_dir():
        spec.check_exists()


def format_options(options: Mapping[str, str]) -> str:
    """Write options as `KEY=VALUE, ...`, for a message."""
    return ", ".join(f"{name}={value}" for name, value in options.items())


def identity(content_hash: str, options: Mapping[str, str]) -> str:
    """Tell apart the encoders of one content hash, which leaves out their input size, resampling and layer."""
    marks = []
    if options.get("antialias") == "false":
        marks.append("aliased")
    if "size" in options:
        marks.append(options["size"])
    if "layer" in options:
        marks.append(f"layer {options['layer']}")
    return fingerprint([content_hash, *marks]) if marks else content_hash


def _split_argument(argument: str) -> tuple[str, str]:
    target, equals, value = argument.partition("=")
    if not equals:
        raise ConfigError(f"--encoder-option {argument!r} has no value. Write [NAME.]KEY=VALUE.")
    return target, value


def _normalize(options: Mapping[str, object]) -> dict[str, str]:
    """Validate options, and return them as the text that a source string holds."""
    texts = {}
    for name, value in options.items():
        if name not in OPTIONS:
            raise ConfigError(f"Unknown encoder option {name!r}. Choose from: {', '.join(OPTIONS)}.")
        if value is None:
            continue
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if name not in _VERBATIM:
            text = re.sub(r"[\s()\[\]]", "", text).lower()
        try:
            typed = _convert(name, text)
        except (ValueError, msgspec.ValidationError):
            raise ConfigError(f"The encoder option {name} is {value!r}. Give {OPTIONS[name]}.") from None
        # `identity` hashes the text of `size` and `antialias`, so each of their values has one spelling.
        texts[name] = str(typed).lower() if isinstance(typed, int) else text
    return texts


def _convert(name: str, text: str) -> Any:
    """Convert the text of one option to its type."""
    value: object = text
    if name == "eps":
        value = float(text)  # msgspec reads only JSON's numbers, which `.5` is not.
    elif name == "preprocessing":
        Preprocessing.parse(text)
    elif name == "layer":
        value = [part if part == BEST else int(part) for part in text.split(",")]
    elif name in ("mean", "std"):
        channels = [float(part) for part in text.split(",")]
        value = channels * 3 if len(channels) == 1 else channels
    return getattr(msgspec.convert({name: value}, EncoderOptions, strict=False), name)


def _join(source: str, given: Mapping[str, str]) -> str:
    query = urlencode(sorted(given.items()), safe=",:", quote_via=quote)
    return f"{source}?{query}" if query else source


def _original(source: str) -> str:
    return re.sub(f"^({RANDOM})+", "", source)


def _absolute(source: str) -> str:
    if source.startswith(PY):
        return PY + _absolute_function(source.removeprefix(PY))
    if source.startswith(RANDOM):
        original = source.removeprefix(RANDOM)
        return source if original in NAMED_ARCHITECTURES else RANDOM + _absolute(original)
    for prefix in (HF, TIMM_FOLDER):
        if source.startswith(prefix):
            folder = Path(source.removeprefix(prefix)).expanduser()
            return prefix + str(folder.absolute()) if folder.is_dir() else source
    if source.startswith(TIMM):
        return source
    path = Path(source).expanduser().absolute()
    return str(path / ENCODER_NAME if path.is_dir() else path)


def _absolute_function(function: str) -> str:
    is_file = function.rpartition(":")[0].endswith(".py") or is_pickle(function)
    return str(Path(function).expanduser().absolute()) if is_file else function


def _layer_suffix(given: Mapping[str, str]) -> str:
    """Return what the option `layer` adds to an encoder's default name."""
    layer = given.get("layer")
    if layer is None:
        return ""
    return ":best-layer" if layer == BEST else f":layer{layer}"


def _default_name(source: str) -> str:
    if source.startswith(RANDOM):
        return RANDOM + _default_name(source.removeprefix(RANDOM))
    if source.startswith(PY):
        return source.rpartition(":")[2]
    if "@" in source and is_on_hub(source):
        model, _, revision = source.partition("@")
        short = re.sub(r"^([0-9a-f]{7})[0-9a-f]{33}$", r"\1", revision)
        return f"{_default_name(model)}@{short.replace('/', '-')}"
    path = Path(source.removeprefix(HF).removeprefix(TIMM_FOLDER).removeprefix(TIMM)).expanduser().absolute()
    if path.name == ENCODER_NAME:
        return path.parent.name
    return path.name.removesuffix(".safetensors").removesuffix(".pth")
