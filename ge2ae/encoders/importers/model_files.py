"""The files that `save_pretrained` writes, in a folder or at one commit of the Hub."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load
from safetensors import SafetensorError
from safetensors.torch import load_file

from ge2ae.data.labels.text import decode_text
from ge2ae.encoders.importers.searching import without_wrappers
from ge2ae.encoders.keys import Tensors
from ge2ae.encoders.spec import HF
from ge2ae.utils import hub
from ge2ae.utils.errors import CheckpointError, UserError, format_list
from ge2ae.utils.logging import log
from ge2ae.utils.torch_files import load_checkpoint

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
#: The folders that the `Trainer` of `transformers` writes as it goes.
TRAINER_FOLDER = re.compile(r"checkpoint-\d+|last-checkpoint")


@dataclass(frozen=True)
class ModelFiles:
    """A folder or a repository, or a subfolder of one. `str()` gives a source that opens it."""

    root: Path | hub.Snapshot
    subfolder: str = ""

    @classmethod
    def open(cls, name: str, subfolder: str | None = None) -> "ModelFiles":
        """Open `FOLDER` or `ORG/NAME[@REVISION]`. If its only model lies in a subfolder, open that."""
        inner = (subfolder or ".").strip("/")
        configs = [Path(inner, each).as_posix() for each in (CONFIG, ADAPTER_CONFIG)]
        root = Path(name) if Path(name).is_dir() else hub.resolve(name, configs)
        if root and any(map(cls(root).find, configs)):
            return cls(root, "" if inner == "." else inner)
        others = _subfolders_with(name, (CONFIG, ADAPTER_CONFIG))
        if len(others) == 1 and subfolder is None:
            log(f"The model of {HF}{name} is in its subfolder {others[0]}.")
            return cls.open(name, others[0])
        if others:
            raise CheckpointError(
                f"{HF}{name} has no {configs[0]}, and has models in {format_list(others, 10)}. "
                f"Choose one, as with --encoder-option subfolder={others[-1]}."
            )
        raise CheckpointError(
            f"{HF}{name} has no {configs[0]}. Give a model's name on huggingface.co, "
            "or a folder into which both the model and its image processor were saved."
        )

    def __str__(self) -> str:
        if isinstance(self.root, Path):
            return f"{HF}{self.root / self.subfolder}"
        return f"{HF}{self.root}" + (f"?subfolder={self.subfolder}" if self.subfolder else "")

    @property
    def folder(self) -> Path | None:
        """Its folder, unless it is on the Hub."""
        return self.root / self.subfolder if isinstance(self.root, Path) else None

    @property
    def commit(self) -> str | None:
        return None if isinstance(self.root, Path) else self.root.revision

    @property
    def is_checkpoint(self) -> bool:
        """Whether a training wrote it on its way."""
        return bool(TRAINER_FOLDER.fullmatch((self.folder or Path(self.subfolder)).name))

    @property
    def with_enclosing(self) -> list["ModelFiles"]:
        """Itself, and the folder that it was saved into as one of several adapters or checkpoints."""
        if self.subfolder:
            return [self, replace(self, subfolder="")]
        if self.folder and self.is_checkpoint:
            return [self, ModelFiles(self.folder.parent)]
        return [self]

    def adapter_folders(self) -> list[str]:
        """List the subfolders of a folder that hold adapters, apart from a training's checkpoints."""
        found = _subfolders_with(str(self.folder), (ADAPTER_CONFIG,)) if self.folder else []
        return [each for each in found if not TRAINER_FOLDER.fullmatch(each)]

    def find(self, *names: str) -> Path | None:
        """Return the path of the first of these files that it has."""
        for name in names:
            inner = Path(self.subfolder, name)
            path = self.root / inner if isinstance(self.root, Path) else self.root.find(inner.as_posix())
            if path and path.is_file():
                return path
        return None

    def needed(self, *names: str) -> Path:
        """Return the path of the first of these files that it has, and refuse it if it has none."""
        path = self.find(*names)
        if path is None:
            self.check_reached()
            raise CheckpointError(f"{self} has no {names[0]}. Copy all files that save_pretrained wrote.")
        return path

    def check_reached(self) -> None:
        """Refuse to call a needed file absent, if the Hub could not be asked for it."""
        if isinstance(self.root, hub.Snapshot):
            self.root.check_reached()

    def settings(self, name: str) -> dict[str, Any] | None:
        """Read a JSON file, or return `None` if it has no such file."""
        path = self.find(name)
        return read_settings(path) if path else None

    def tensors(self, names: tuple[str, ...] = WEIGHTS) -> Tensors:
        """Read the first of these files of weights, or all the shards that it lists."""
        path = self.needed(*names)
        shards = set(read_settings(path).get("weight_map", {}).values()) if path.suffix == ".json" else ()
        tensors: Tensors = {}
        for each in [self.needed(shard) for shard in sorted(shards)] or [path]:
            try:
                tensors |= load_file(each) if each.suffix == ".safetensors" else load_checkpoint(each)
            except SafetensorError as error:
                raise _damaged(each, error) from error
        return without_wrappers(tensors)

    def licence(self) -> str | None:
        """Read the licence from the model card. A card that is absent or cannot be read states none."""
        try:
            path = self.find("README.md")
            card = (metadata_load(path) or {}) if path else {}
        except (OSError, ValueError, yaml.YAMLError, UserError):
            return None
        stated = card.get("license_name") or card.get("license") or []
        return ", ".join(map(str, stated if isinstance(stated, list) else [stated]))


def read_settings(path: Path) -> dict[str, Any]:
    """Read a JSON file of settings."""
    try:
        settings = json.loads(decode_text(path.read_bytes(), path))
        if not isinstance(settings, dict):
            raise ValueError("it holds no JSON object")
    except ValueError as error:
        raise _damaged(path, error) from error
    return settings


def _damaged(path: Path, error: Exception) -> CheckpointError:
    return CheckpointError(f"{path} is damaged ({error}). Download it again, in a Git clone with `git lfs pull`.")


def _subfolders_with(name: str, configs: tuple[str, ...]) -> list[str]:
    """List the subfolders that have one of these files, with `checkpoint-500` before `checkpoint-1000`."""
    patterns = [f"*/{config}" for config in configs]
    root = Path(name) if Path(name).is_dir() else hub.fetch_matching(name, patterns)
    folders = {path.parent.name for pattern in patterns for path in root.glob(pattern)}
    return sorted(folders, key=lambda folder: (len(folder), folder))
