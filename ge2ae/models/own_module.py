"""Any `nn.Module` as an encoder: `py:MODULE:FUNCTION`, or a live one that `evaluate` has pickled for its workers."""

import importlib
import importlib.util
import io
import pickle
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ge2ae.models.architecture import ModuleArchitecture, is_pickle
from ge2ae.models.encoder import LayerOutput
from ge2ae.models.wrapped import WrappedEncoder
from ge2ae.utils.errors import ConfigError, UserError
from ge2ae.utils.locks import PROCESS_STATE
from ge2ae.utils.logging import warn
from ge2ae.utils.randomness import preserve_random_state
from ge2ae.utils.storage import fingerprint


class ModuleEncoder(WrappedEncoder):
    """A user's own module as an encoder. Its embedding is the module's vector, or else the mean of its last map."""

    architecture: ModuleArchitecture

    def _build_model(self, drop_path: float, checkpointing: bool) -> None:
        # The module runs as its author built it, so neither argument has an effect.
        self.model = build_module(self.architecture.function)
        self.eval()  # Its tensors were taken in this mode.

    def prepare_for_training(self) -> None:
        """Check that the module can be trained. What its author froze stays frozen."""
        name = self.architecture.display_name
        frozen = [not each.requires_grad for each in self.parameters()]
        if self.architecture.merges_weights:
            raise ConfigError(
                f"{name} changes its tensors between train() and eval(), so its checkpoints would be misread. "
                "For a task that trains it, switch that off, as with loralib's merge_weights=False."
            )
        if all(frozen):
            raise ConfigError(f"This task trains its encoder, and {name} has no parameter with requires_grad=True.")
        if any(frozen):
            warn(f"{sum(frozen)} of the {len(frozen)} parameters of {name} are frozen by its own code, and stay so.")

    def embedding(self, features: Tensor) -> Tensor:
        return features if features.ndim == 2 else features.mean((2, 3))

    def forward_features(self, images: Tensor) -> Tensor:
        features = outputs_of(self.model(images))[-1]
        return features[None] if features.ndim == 1 else features  # A `squeeze()` also drops a batch of one.

    def forward_maps(self, images: Tensor) -> list[Tensor]:
        return outputs_of(self.model(images))

    def forward_layers(self, images: Tensor, layers: Sequence[int]) -> list[LayerOutput]:
        *earlier, last = self.forward_maps(images)
        outputs = [*map(LayerOutput.of_map, earlier), LayerOutput(last)]
        return [outputs[layer - 1] for layer in layers]

    def layers_above(self, parameter: str) -> int:
        return 0  # Nothing tells its layers, so all get the full learning rate.


def outputs_of(returned: object) -> list[Tensor]:
    """List the tensors that a module returned. torchvision's feature extractors give them in a dictionary."""
    if isinstance(returned, Mapping):
        return list(returned.values())
    return list(returned) if isinstance(returned, list | tuple) else [cast(Tensor, returned)]


def build_module(function: str) -> nn.Module:
    """Build or unpickle the module that `py:function` names, on the CPU, in fp32 and in eval mode.

    It is seeded, so that untrained weights are the same in every process.
    """
    try:
        with running_user_code():
            module = unpickle(Path(function).read_bytes()) if is_pickle(function) else _call(function)
    except UserError:
        raise
    except Exception as error:  # It is the user's code, and may raise anything.
        raise ConfigError(f"py:{function} cannot be loaded: {error!r}.") from error
    if not isinstance(module, nn.Module):
        raise ConfigError(f"py:{function} returns {type(module).__name__}. It must return an nn.Module.")
    module.cpu().float().eval()  # Many OpenMMLab backbones return nothing from `eval`.
    return module


@contextmanager
def running_user_code() -> Iterator[None]:
    """Seed the generators and make the working directory importable, for the block and for one thread at a time."""
    with PROCESS_STATE, preserve_random_state(), _working_directory_importable():
        seed_generators(0)
        yield


def seed_generators(seed: int) -> None:
    """Seed Python, NumPy and PyTorch's CPU generator."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def unpickle(content: bytes) -> Any:
    """Load a pickled module, with copies of the classes that the pickle defines.

    cloudpickle would write those into a script's own classes, which then no longer see changes to its variables.
    """
    return _Unpickler(io.BytesIO(content)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_make_skeleton_class":
            return found
        return lambda kind, title, bases, members, tracking_id, extra: found(kind, title, bases, members, None, extra)


def module_name(function: str) -> str:
    """Return the name under which the module of `MODULE:FUNCTION` or `FILE.py:FUNCTION` is imported."""
    module = function.rpartition(":")[0]
    if not module.endswith(".py"):
        return module
    path = Path(module).absolute()
    return f"{path.stem}_{fingerprint(str(path))}"


def _call(function: str) -> object:
    module, _, name = function.rpartition(":")
    if not module or not name.isidentifier():
        raise ConfigError(f"py:{function} names no function. Write py:MODULE:FUNCTION, or py:FILE.py:FUNCTION.")
    if module == "__main__":
        raise ConfigError(f"Other processes cannot import py:{function}. Put {name} in a file of its own.")
    is_file = module.endswith(".py")
    imported = _import_file(Path(module), module_name(function)) if is_file else importlib.import_module(module)
    return getattr(imported, name)()


def _import_file(path: Path, name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module  # Dataclasses and pickle look it up there.
    # The loader's cached bytecode would miss an edit of the same length within one second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@contextmanager
def _working_directory_importable() -> Iterator[None]:
    """Put the working directory on `sys.path`, as `python` does and the `ge2ae` command does not."""
    folder = str(Path.cwd())
    sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        del sys.path[max(index for index, each in enumerate(sys.path) if each == folder)]
