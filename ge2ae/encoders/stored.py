"""An encoder at rest: its tensors, and all that is needed to use them."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ge2ae.errors import UserError, some_of
from ge2ae.models.architecture import Normalization, ViTArchitecture
from ge2ae.models.vit import ViT
from ge2ae.storage import fingerprint


@dataclass(frozen=True)
class Provenance:
    method: str
    data: str | None = None
    epochs: int | None = None
    seed: int | None = None
    #: Equal for encoders whose training differed in nothing but the seed.
    group: str | None = None
    #: The content hash of the encoder that training started from.
    parent: str | None = None


@dataclass(frozen=True)
class Part:
    """A classifier or a decoder that travels with an encoder."""

    settings: dict[str, Any]
    tensors: Mapping[str, Tensor]


@dataclass(frozen=True)
class StoredEncoder:
    architecture: ViTArchitecture
    normalization: Normalization
    tensors: Mapping[str, Tensor]
    provenance: Provenance
    parts: Mapping[str, Part] = field(default_factory=dict)

    @classmethod
    def of(cls, model: ViT, provenance: Provenance, parts: Mapping[str, Part] | None = None) -> "StoredEncoder":
        return cls(model.architecture, model.normalization, model.state_dict(), provenance, parts or {})

    def check(self, source: object) -> None:
        """Refuse tensors that are not exactly those of the architecture."""
        check_tensors(self._skeleton(), self.tensors, source)

    def build(self, drop_path: float = 0.0, checkpointing: bool = False) -> ViT:
        model = self._skeleton(drop_path, checkpointing).to_empty(device="cpu")
        model.load_state_dict(self.tensors)
        return model

    def all_tensors(self) -> dict[str, Tensor]:
        """The encoder's tensors, and those of each part under its name."""
        extra = {f"{name}.{key}": t for name, part in self.parts.items() for key, t in part.tensors.items()}
        return {name: t.detach().cpu().contiguous() for name, t in {**self.tensors, **extra}.items()}

    @property
    def parameter_count(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors.values())

    @cached_property
    def content_hash(self) -> str:
        # Fields at their defaults are left out, so that adding a field changes no older file's hash.
        values = ((f.name, getattr(self.architecture, f.name), f.default) for f in fields(self.architecture))
        architecture = {name: value for name, value, default in values if value != default}
        digest = hashlib.sha256(fingerprint([architecture, asdict(self.normalization)]).encode())
        for name, tensor in sorted(self.all_tensors().items()):
            digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _skeleton(self, drop_path: float = 0.0, checkpointing: bool = False) -> ViT:
        with torch.device("meta"):
            return ViT(self.architecture, self.normalization, drop_path, checkpointing)


def check_tensors(model: nn.Module, tensors: Mapping[str, Tensor], source: object) -> None:
    """Refuse any missing, unused or mis-shaped tensor, by name."""
    wanted = model.state_dict()
    faults = {
        "missing": sorted(wanted.keys() - tensors.keys()),
        "unused": sorted(tensors.keys() - wanted.keys()),
        "mis-shaped": [
            f"{name} is {list(tensors[name].shape)} for {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ],
    }
    if found := [f"{kind}: {some_of(names)}" for kind, names in faults.items() if names]:
        raise UserError(
            f"The tensors of {source} do not fit the model ({'; '.join(found)}). "
            "Use a file that was written for this architecture."
        )
