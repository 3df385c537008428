"""An encoder at rest: its tensors, and all that is needed to use them."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ge2ae.encoders.image_processors import guess_for
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.spec import identity
from ge2ae.models.architecture import (
    Architecture,
    GFNetArchitecture,
    ModuleArchitecture,
    Normalization,
    TimmArchitecture,
    TransformersArchitecture,
    ViTArchitecture,
    native_size,
    stated_fields,
)
from ge2ae.models.encoder import Encoder
from ge2ae.models.gfnet import GFNet
from ge2ae.models.layers import BEST, Layer, ending_at
from ge2ae.models.own_module import ModuleEncoder
from ge2ae.models.shortened import ShortenedEncoder
from ge2ae.models.transformers_model import TransformersEncoder
from ge2ae.models.uninitialised import WithoutRandomWeights
from ge2ae.models.vit import ViT
from ge2ae.models.wrapped import TimmEncoder
from ge2ae.utils.errors import CheckpointError, ConfigError, format_list
from ge2ae.utils.storage import fingerprint

#: The classes of the architecture and of the module, by the `family` in an encoder file.
FAMILIES: dict[str, tuple[Any, Any]] = {
    "vit": (ViTArchitecture, ViT),
    "gfnet": (GFNetArchitecture, GFNet),
    "timm": (TimmArchitecture, TimmEncoder),
    "transformers": (TransformersArchitecture, TransformersEncoder),
    "module": (ModuleArchitecture, ModuleEncoder),
}
CLASSIFIER = "classifier"
PROJECTION_PREFIX = "projection."
DECODERS = ("pixel_decoder", "frequency_decoder")
NO_LAYER_IS_CHOSEN = (
    "Only a task on the embeddings of training images, such as knn or the quick linear, can choose the best layer. "
    "Give a layer's number, such as layer=-2."
)


def new_encoder(
    architecture: Architecture, normalization: Normalization, drop_path: float = 0.0, checkpointing: bool = False
) -> Encoder:
    """Build the module of an architecture, with untrained weights."""
    _, module_class = FAMILIES[architecture.family]
    return module_class(architecture, normalization, drop_path, checkpointing)


@dataclass(frozen=True)
class Provenance:
    """How an encoder came to be."""

    method: str
    data: str | None = None
    epochs: int | None = None
    seed: int | None = None
    #: Equal for encoders whose training differed in nothing but the seed.
    group: str | None = None
    #: The content hash of the encoder that training started from.
    parent: str | None = None
    #: The licence of the weights, as the source that they were imported from states it.
    licence: str | None = None
    #: A hash of the images that it was trained on, if it was with labels or a part of its data was held out.
    training_images: str | None = None
    #: The commit that it was read from, if it was imported from the Hub.
    revision: str | None = None
    #: The source of the model that its adapter was merged into, unless that lay beside the adapter.
    base: str | None = None


@dataclass(frozen=True)
class Part:
    """A classifier or a decoder that travels with an encoder."""

    settings: dict[str, Any]
    tensors: Mapping[str, Tensor]


@dataclass(frozen=True)
class StoredEncoder:
    """An encoder's tensors and description, from which `build` makes a module.

    Attributes:
        architecture: Its family and sizes.
        normalization: The mean and std that its images are normalised with.
        tensors: The state dict of its module.
        provenance: How it was trained or imported.
        parts: Its classifier and decoders, by name.
        guesses: What its file does not say, as the encoder options that would override it.
        given: The encoder options that the user gave, as text.
        left_out: The tensors of its source that are no part of it.
        preprocessing: How its publisher resizes and crops an image, if its source says.
        projection: The `weight` and any `bias` of a CLIP's projection. It is empty for a CLIP that came without.
            Like `preprocessing`, it is no part of the content hash, since only `few-shot` reads it.
        layer: The layer that is read if that is not the last, or `BEST`. The architecture, the tensors and the content
            hash are those of the whole encoder, so that all its layers can share one pass.
    """

    architecture: Architecture
    normalization: Normalization
    tensors: Mapping[str, Tensor]
    provenance: Provenance
    parts: Mapping[str, Part] = field(default_factory=dict)
    guesses: Mapping[str, str] = field(default_factory=dict)
    given: Mapping[str, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    projection: Mapping[str, Tensor] | None = None
    layer: Layer | None = None

    @classmethod
    def of(cls, model: Encoder, provenance: Provenance, parts: Mapping[str, Part] | None = None) -> "StoredEncoder":
        """Describe a module. Its tensors are shared, and not copied."""
        return cls(model.architecture, model.normalization, model.state_dict(), provenance, parts or {})

    def check(self, source: object) -> None:
        """Refuse tensors that are not exactly those of the architecture."""
        check_tensors(self._outline(), self.tensors, self.architecture.describe_source(source))
        classifier = self.parts.get(CLASSIFIER)
        if classifier is not None:
            width = self.architecture.width
            norm = {"fc_norm": nn.LayerNorm(width)} if classifier.settings["output"] == "mean_norm" else {}
            head = nn.Linear(width, len(classifier.settings["classes"]), device="meta")
            check_tensors(nn.ModuleDict({**norm, "head": head}), classifier.tensors, f"the classifier in {source}")
        if self.projection:
            outputs = len(self.projection["weight"])
            layer = nn.Linear(self.architecture.width, outputs, "bias" in self.projection, device="meta")
            check_tensors(layer, self.projection, f"the projection in {source}")

    def build(self, drop_path: float = 0.0, checkpointing: bool = False) -> Encoder:
        """Build the module on the CPU, with these weights. It ends at the layer that is read."""
        if self.layer == BEST:
            raise ConfigError(NO_LAYER_IS_CHOSEN)
        # Initialising a large ViT takes longer than loading it.
        model = self._blank(self.architecture.stores_all_tensors, drop_path, checkpointing)
        if any(parameter.is_meta for parameter in model.parameters()):
            model.to_empty(device="cpu")
        model.load_state_dict(self.tensors)
        return ShortenedEncoder(model, self.layer) if self.layer else model

    def at_layer(self, layer: Layer | None) -> "StoredEncoder":
        """Return a copy that is read at a layer which `resolve_layer` has given."""
        changed = replace(self, layer=layer)
        known = {name: value for name, value in vars(self).items() if name in ("content_hash", "parameter_count")}
        vars(changed).update(known)  # They take time, and do not depend on the layer.
        return changed

    def check_is_whole(self, reason: str) -> None:
        """Refuse an encoder that is read at another layer than its last. `reason` says what needs all of it."""
        if self.layer:
            raise ConfigError(f"{reason}, so it takes no other layer. Give layer=-1 for the whole encoder.")

    def resampling(self, antialias: bool | None) -> "StoredEncoder":
        """Return a copy that resamples its positions with or without antialiasing. `None` keeps its own way."""
        if antialias is None:
            return self
        guesses = dict(self.guesses)
        if "antialias" in guesses:
            guesses["antialias"] = str(antialias).lower()
        return replace(self, architecture=self.architecture.with_antialias(antialias), guesses=guesses)

    def at_size(self, side: int) -> "StoredEncoder":
        """Return a copy whose native input size is `side`. Its weights and its content hash stay as they are."""
        if side == native_size(self.architecture):
            return self
        return replace(self, architecture=replace(self.architecture, input_size=side))

    def under_licence(self, licence: str | None) -> "StoredEncoder":
        """Return a copy whose provenance states the licence of its weights."""
        return replace(self, provenance=replace(self.provenance, licence=licence or None))

    def all_tensors(self) -> dict[str, Tensor]:
        """Return the encoder's tensors, and those of each part under its name."""
        extra = {f"{name}.{key}": t for name, part in self.parts.items() for key, t in part.tensors.items()}
        return {name: t.detach().cpu().contiguous() for name, t in {**self.tensors, **extra}.items()}

    def projection_tensors(self) -> dict[str, Tensor]:
        """Return the projection's tensors, under the names that they have in a file."""
        return {PROJECTION_PREFIX + name: t.detach().cpu().contiguous() for name, t in (self.projection or {}).items()}

    @property
    def read_architecture(self) -> Architecture:
        """The architecture as far as it is read, which has the width and the maps that a head gets."""
        return ending_at(self.architecture, self.layer) if isinstance(self.layer, int) else self.architecture

    @property
    def options(self) -> dict[str, str]:
        """The options that it is read with: those given, but with the layer as it was resolved."""
        others = {name: value for name, value in self.given.items() if name != "layer"}
        return others | ({"layer": str(self.layer)} if self.layer else {})

    @property
    def is_imported(self) -> bool:
        return self.provenance.method.startswith("imported")

    @property
    def own_preprocessing(self) -> Preprocessing:
        """The preprocessing that it states, or else ours if ge2ae made it, or else a guess that says so."""
        if self.preprocessing:
            return self.preprocessing
        if self.is_imported or self.provenance.method == "py":
            return guess_for(self.provenance.method.removeprefix("imported:"))
        return Preprocessing()

    @cached_property
    def projection_hash(self) -> str | None:
        """A hash of the projection, if it has one."""
        return _digest([], self.projection_tensors())[:16] if self.projection else None

    @property
    def reading(self) -> str:
        """A fingerprint of the preprocessing and the projection, in which encoders of one identity may differ."""
        return fingerprint([self.own_preprocessing.arguments(native_size(self.architecture)), self.projection_hash])

    @property
    def group(self) -> str:
        """A hash that is equal for encoders which differ in nothing but the seed of their training."""
        return identity(self.provenance.group or self.content_hash, self._options_beside_hash)

    @property
    def identity(self) -> str:
        """A hash of the content, and of the options that change scores without changing the content."""
        return identity(self.content_hash, self._options_beside_hash)

    @property
    def _options_beside_hash(self) -> Mapping[str, str]:
        # A `size` that shaped the architecture is in the hash already, and one that is native changes nothing.
        return {name: value for name, value in self.options.items() if name != "size" or self.architecture.input_size}

    @property
    def kind(self) -> str:
        """A fingerprint of all that a config depends on, and the tensors do not show."""
        architecture = self.architecture.without_code()
        compared = {f.name: getattr(architecture, f.name) for f in stated_fields(architecture) if f.compare}
        return fingerprint([compared, asdict(self.normalization), *filter(None, [self.layer])])

    @cached_property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self._outline().parameters())

    @cached_property
    def content_hash(self) -> str:
        """The SHA-256 of the architecture, the normalisation and all tensors."""
        # Fields at their defaults are left out, so that adding a field changes no older file's hash.
        architecture = {
            f.name: getattr(self.architecture, f.name)
            for f in fields(self.architecture)
            if f.compare and getattr(self.architecture, f.name) != f.default
        }
        return _digest([architecture, asdict(self.normalization)], self.all_tensors())

    def _outline(self) -> Encoder:
        """Build the module for its shapes alone, so that a file with huge ones is refused before they take memory."""
        return self._blank(self.architecture.builds_on_meta)

    def _blank(self, on_meta: bool, drop_path: float = 0.0, checkpointing: bool = False) -> Encoder:
        # A user's code may compute more from its first weights than the stored tensors replace.
        undrawn = nullcontext() if self.architecture.user_function else WithoutRandomWeights()
        with torch.device("meta" if on_meta else "cpu"), torch.random.fork_rng(devices=[]), undrawn:
            return new_encoder(self.architecture, self.normalization, drop_path, checkpointing)


def _digest(description: object, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(fingerprint(description).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def check_tensors(model: nn.Module, tensors: Mapping[str, Tensor], source: object) -> None:
    """Refuse any missing, unused or mis-shaped tensor, by name."""
    wanted = model.state_dict()
    refuse_faults(
        source,
        missing=sorted(wanted.keys() - tensors.keys()),
        unused=sorted(tensors.keys() - wanted.keys()),
        misshaped=[
            f"{name} is {list(tensors[name].shape)} for {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ],
    )


def refuse_faults(source: object, missing: Sequence[str], unused: Sequence[str], misshaped: Sequence[str]) -> None:
    """Raise an error that lists the faulty tensors of `source`, if there are any."""
    faults = {"missing": missing, "unused": unused, "mis-shaped": misshaped}
    if found := [f"{kind}: {format_list(names)}" for kind, names in faults.items() if names]:
        raise CheckpointError(
            f"The tensors of {source} do not fit the model ({'; '.join(found)}). "
            "Use a file that was written for this architecture."
        )


def _is_finite(tensor: Tensor) -> bool:
    """Tell whether all values are finite. A finite sum shows that many times as quickly."""
    has_sum = tensor.dtype == torch.float32
    return bool((has_sum and tensor.sum().isfinite()) or tensor.isfinite().all())


def check_finite(tensors: Mapping[str, Tensor], source: object) -> None:
    """Refuse tensors that hold NaN or infinity, by name."""
    if broken := [name for name, tensor in tensors.items() if not _is_finite(tensor)]:
        raise CheckpointError(
            f"{source} has NaN or infinite values in {format_list(broken)}. "
            "Its training diverged or the file is damaged, so use an earlier checkpoint."
        )
