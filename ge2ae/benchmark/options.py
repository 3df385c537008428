"""The typed arguments of a benchmark: a task on its data, Slurm's options, and how the jobs are launched."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self

import msgspec

from ge2ae.utils.errors import ConfigError
from ge2ae.utils.values import to_plain

Preset = Literal["smoke", "quick", "paper"]

#: The options of sbatch that follow from a job's devices, time and dependencies.
RESERVED_SBATCH_OPTIONS = ("time", "nodes", "ntasks", "ntasks_per_node", "cpus_per_task", "dependency", "job_name")


class TaskSpec(NamedTuple):
    """A transfer task on a dataset."""

    kind: str
    #: A folder, or a name in the suite's `data`.
    data: str

    @classmethod
    def parse(cls, task: str | tuple[str, str | os.PathLike[str]]) -> "TaskSpec":
        """Read `KIND:DATA_DIR`, or a pair of the two."""
        from ge2ae.tasks import all_tasks
        from ge2ae.utils.plugins import broken_plugins

        kinds = [name for name, each in all_tasks().items() if each.presets]
        match task.split(":", 1) if isinstance(task, str) else to_plain(task):
            case [str(kind), str(data)] if kind in kinds and data:
                return cls(kind, data)
        raise ConfigError(f"{task!r} is not KIND:DATA_DIR, with KIND one of {', '.join(kinds)}.{broken_plugins()}")


class SlurmOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What a benchmark asks of a Slurm cluster.

    Attributes:
        gpus_per_node: The GPUs of a node. 0 runs on CPUs, on one node.
        cpus_per_device: The cores for each GPU or process.
        minutes: The time limit, at which a job saves and is requeued.
        sbatch: Any other option of `sbatch`, by its long name. `True` is a flag without a value.
    """

    gpus_per_node: Annotated[int, msgspec.Meta(ge=0)] = 8
    cpus_per_device: Annotated[int, msgspec.Meta(ge=1)] = 8
    minutes: Annotated[int, msgspec.Meta(ge=1)] = 24 * 60
    sbatch: dict[str, str | bool] = {}

    @classmethod
    def parse(cls, options: Mapping[str, object] | Iterable[str]) -> Self:
        """Read a dictionary, or `KEY[=VALUE]` texts. A value of `None` or `False` leaves an option out."""
        if isinstance(options, str):
            options = [options]
        pairs = to_plain(options).items() if isinstance(options, Mapping) else map(_split_argument, options)
        own_types = {each.name: each.type for each in msgspec.structs.fields(cls) if each.name != "sbatch"}
        own: dict[str, Any] = {}
        sbatch: dict[str, str | bool] = {}
        for given_key, value in pairs:
            key = given_key.lstrip("-").replace("-", "_")
            if value is None or value is False:
                continue
            if key in own_types:
                own[key] = _whole_number(key, value, own_types[key])
            else:
                sbatch[key] = _sbatch_value(key, value)
        return cls(**own, sbatch=sbatch)

    def nodes(self, devices: int) -> int:
        """Return the number of nodes for a run on this many devices."""
        nodes = math.ceil(devices / self.gpus_per_node) if self.gpus_per_node else 1
        if devices % nodes:
            raise ConfigError(f"{devices} devices do not spread evenly over {nodes} nodes. Change --devices.")
        return nodes


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """How a benchmark's jobs are launched.

    Attributes:
        devices: The GPUs or processes of each run whose step names no count.
        at_once: How many runs go side by side, or `None` for as many as fill the GPUs.
        slurm: The cluster's options, or `None` to run on this machine.
        wait: Whether to wait for Slurm's jobs.
        dry_run: Whether to list the jobs, and start none.
        overrides: Config keys for all recipes that read them.
        print_tables: Whether to print the leaderboard, or `None` to do so only on a terminal and in a notebook.
        print_gains: Whether the summary on a terminal has a table of the gains over the baseline.
        shipped: Whether the leaderboard shows the known encoders.
    """

    devices: int = 1
    at_once: int | None = None
    slurm: SlurmOptions | None = None
    wait: bool = True
    dry_run: bool = False
    overrides: Mapping[str, Any] = field(default_factory=dict)
    print_tables: bool | None = True
    print_gains: bool = True
    shipped: bool = True

    def __post_init__(self) -> None:
        if self.at_once is not None and (not isinstance(self.at_once, int) or self.at_once < 1):
            raise ConfigError(f"jobs is {self.at_once!r}. Give a positive whole number.")


def _split_argument(argument: str) -> tuple[str, object]:
    key, equals, value = argument.partition("=")
    return key, value if equals else True


def _whole_number(key: str, value: object, kind: object) -> int:
    try:
        return int(msgspec.convert(value, kind, strict=False))
    except msgspec.ValidationError:
        raise ConfigError(f"--slurm-option {key} is {value!r}. Give a whole number.") from None


def _sbatch_value(key: str, value: object) -> str | bool:
    """Return the value as a job script holds it. sbatch separates the items of a list by commas."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if not re.fullmatch(r"[a-z_]+", key) or "\n" in text:
        raise ConfigError(f"--slurm-option {f'{key}={text}'!r} is not KEY=VALUE on one line.")
    if key in RESERVED_SBATCH_OPTIONS:
        raise ConfigError(f"ge2ae sets sbatch's {key} itself. Use --devices, minutes or cpus_per_device.")
    return True if value is True else text
