"""The options of a config that say how a run is carried out, and are no part of its protocol."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec

from ge2ae.data.label_kinds import CLASSES
from ge2ae.data.options import check_data
from ge2ae.utils.errors import ConfigError

Precision = Literal["fp32", "bf16", "fp16"]
#: The visualiser's backend for each value of `log_to`.
VIS_BACKENDS = {"tensorboard": "TensorboardVisBackend", "wandb": "Ge2AEWandbBackend", "mlflow": "MLflowVisBackend"}
Gigabytes = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A top-level section of a config, named by `key`."""

    key: ClassVar[str]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """Parse the section of `config`. A section that is absent has its defaults."""
        section = config.get(cls.key) or {}
        try:
            return msgspec.convert(section.to_dict() if hasattr(section, "to_dict") else section, cls)
        except msgspec.ValidationError as error:
            fields = ", ".join(cls.__struct_fields__)
            raise ConfigError(f"{cls.key} does not fit: {error}. It takes {fields}.") from error


class CacheLimits(Section, frozen=True):
    """The room that a probe may take for tokens or patches.

    Attributes:
        memory_gb: The limit in the device's memory, for each process. By default, it depends on the device.
        disk_gb: The limit on disk, for each process.
        folder: Where what exceeds the memory goes. By default, that is the folder of the feature cache.
    """

    key = "token_cache"
    memory_gb: Gigabytes | None = None
    disk_gb: Gigabytes = 64
    folder: str | None = None


class OnlineEvalOptions(Section, frozen=True):
    """How the encoder is evaluated during pre-training.

    Attributes:
        every: The interval in epochs, or 0 for no evaluation.
        images: The most images that an evaluation takes from each split.
        data: A labelled dataset for kNN.
        data_options: The data options of that dataset.
    """

    key = "watch"
    every: Annotated[int, msgspec.Meta(ge=0)] = 10
    images: Annotated[int, msgspec.Meta(ge=2)] = 10_000
    data: str | None = None
    data_options: dict[str, Any] = {}

    def is_due(self, epoch: int, epochs: int) -> bool:
        """Tell whether an evaluation follows `epoch`, which counts from 1."""
        return bool(self.every) and (epoch % self.every == 0 or epoch == epochs)


def check_operational(config: Mapping[str, Any]) -> None:
    """Check the sections `token_cache`, `watch` and `log_to`."""
    CacheLimits.of(config)
    watch = OnlineEvalOptions.of(config)
    if watch.data:
        if not watch.every:
            raise ConfigError("With --watch-every 0, the folder of --watch would never be scored. Leave one out.")
        check_data(watch.data, watch.data_options, CLASSES.name)
    check_loggers(config)


def check_loggers(config: Mapping[str, Any]) -> list[str]:
    """Return the packages that `log_to` names, after checking that each is known and installed."""
    named = config.get("log_to") or []
    packages = [named] if isinstance(named, str) else list(named)
    for package in packages:
        if package not in VIS_BACKENDS:
            raise ConfigError(f"log_to has {package!r}. Choose from: {', '.join(VIS_BACKENDS)}.")
        if find_spec(package) is None:
            raise ConfigError(f"--log-to {package} needs that package. Run: pip install {package}")
    return packages
