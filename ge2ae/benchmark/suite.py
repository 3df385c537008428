"""A suite: the encoders and tasks of a benchmark, from a TOML file, from the arguments of `evaluate`, or both.

Nothing here imports torch, unless an encoder is a live module.
"""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec

from ge2ae.benchmark.live_modules import stored_source
from ge2ae.benchmark.options import Preset, TaskSpec
from ge2ae.config.paths import find_file, shipped_configs
from ge2ae.config.placeholders import leaves
from ge2ae.data.options import DataOptionsInput, check_dataset_names, options_for, typed_values
from ge2ae.encoders.spec import PY, RANDOM, EncoderSpec, options_of_each
from ge2ae.utils.errors import ConfigError, format_list
from ge2ae.utils.values import drop_none, to_plain

Count = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
Text = Annotated[str, msgspec.Meta(min_length=1)]


class Step(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What a pre-training step and a transfer step share.

    Attributes:
        data: A name in the suite's `data`, or a folder.
        data_options: The options of that dataset.
        config: A config in place of the preset's or the method's.
        options: Overrides of the config's keys, as nested tables.
        seeds: How many times the step is run.
        devices: The GPUs or processes of each run.
    """

    data: Text
    data_options: dict[str, Any] = {}
    config: Text | None = None
    options: dict[str, Any] = {}
    seeds: Count | None = None
    devices: Count | None = None

    def overrides(self) -> dict[str, Any]:
        """Return `options` by dotted keys. Lists become tuples, which OpenMMLab wants and TOML lacks."""
        flat = leaves(self.options) if self.options else ()
        return {key: tuple(value) if isinstance(value, list) else value for key, value in flat}


class PretrainStep(Step, kw_only=True):
    """A `[[pretrain]]` table. Without a `config`, it has the defaults of its `method`."""

    name: Text
    method: Text | None = None


class TransferStep(Step, kw_only=True):
    """A `[[tasks]]` table, which is run for each encoder."""

    kind: Text


class NamedEncoder(msgspec.Struct, forbid_unknown_fields=True):
    """An encoder as a table, for a name that `NAME=SOURCE` could not hold."""

    name: Text
    source: Text


class Suite(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The content of a suite file.

    Attributes:
        data: A folder for each name of a dataset.
        pretrain: The encoders to pre-train first.
        encoders: Further encoders. `random:NAME` is the untrained twin of the pre-training step of that name.
        tasks: The tasks that each encoder is scored on.
        preset: The recipes of the tasks that name no config.
        seeds: How many times each task that trains is run.
        sweep: How many learning rates each encoder first tries.
        baseline: The encoder over which gains are shown.
        metric: The metric that ranks each table that has it.
    """

    data: dict[str, Text] = {}
    pretrain: list[PretrainStep] = []
    encoders: list[Text | NamedEncoder] = []
    tasks: list[TransferStep] = []
    preset: Preset = "quick"
    seeds: Count = 1
    sweep: Annotated[int, msgspec.Meta(ge=2, le=100)] | None = None
    baseline: str | None = None
    metric: Text | None = None

    @property
    def steps(self) -> list[Step]:
        return [*self.pretrain, *self.tasks]

    def root(self, step: Step) -> str:
        """Return a step's dataset: a folder or a name. As a `Path`, `./@name` would turn into a name."""
        return self.data.get(step.data, step.data)

    def encoder_specs(self) -> list[EncoderSpec]:
        """Parse `encoders`."""
        return [
            EncoderSpec.parse(each) if isinstance(each, str) else _named(each.name, each.source)
            for each in self.encoders
        ]

    def is_twin(self, spec: EncoderSpec) -> bool:
        """Tell whether this is the untrained twin of one of the suite's pre-training steps."""
        return any(str(spec) == RANDOM + step.name for step in self.pretrain)

    def check(self) -> None:
        """Refuse a suite that has nothing to run, or whose pre-training steps are ambiguous."""
        if not self.steps:
            raise ConfigError("There is nothing to run. Give a SUITE, or --task KIND:DATA_DIR and --encoder.")
        if not self.encoders and not self.pretrain:
            raise ConfigError("There is no encoder. Add --encoder, or a pre-training step to the suite.")
        for step in self.pretrain:
            if step.method and step.config:
                raise ConfigError(f"The pre-training step {step.name} has both a method and a config. Keep one.")
        names = [step.name for step in self.pretrain]
        repeated = sorted({name for name in names if names.count(name) > 1})
        if repeated:
            raise ConfigError(f"Several pre-training steps are named {format_list(repeated)}. Give each its own name.")


class SuiteSettings(TypedDict):
    """The arguments that replace a suite's own settings, unless they are `None`."""

    seeds: int | None
    preset: Preset | None
    sweep: int | None
    baseline: str | None
    metric: str | None
    devices: int | None


def read_suite(name: str) -> Suite:
    """Read a TOML file, or a shipped suite by its name."""
    path = find_file(name) or find_file(f"suites/{name.removesuffix('.toml')}.toml")
    if path is None:
        shipped = sorted(path.stem for path in (shipped_configs() / "suites").glob("*.toml"))
        raise ConfigError(f"The suite {name} does not exist. Give a TOML file, or one of: {', '.join(shipped)}.")
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Suite)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The suite {path} cannot be read: {error}. It must be UTF-8 TOML.") from error


def build_suite(
    name: str | os.PathLike[str] | None,
    tasks: Sequence[TaskSpec],
    folders: Mapping[str, str | os.PathLike[str]],
    data_options: DataOptionsInput,
    settings: SuiteSettings,
) -> Suite:
    """Read the suite of this name, or start an empty one, and apply the arguments of `evaluate` to it."""
    suite = read_suite(os.fspath(name)) if name else Suite()
    for key, folder in folders.items():
        if key not in suite.data or not folder:
            known = format_list(suite.data, 20) or "none"
            raise ConfigError(f"--data takes NAME=DIR, and the suite's names are: {known}.")
        suite.data[key] = os.fspath(folder)
    suite.tasks += [TransferStep(kind=task.kind, data=task.data) for task in tasks]

    check_dataset_names(map(suite.root, suite.steps), data_options)
    for step in suite.steps:
        step.data_options = typed_values(step.data_options | options_for(suite.root(step), data_options))

    _apply_settings(suite, drop_none(to_plain(settings)))
    try:
        msgspec.convert(msgspec.to_builtins(suite), Suite)
    except (msgspec.ValidationError, TypeError) as error:
        raise ConfigError(f"An argument does not fit: {error}.") from error
    return suite


def _apply_settings(suite: Suite, given: Mapping[str, Any]) -> None:
    if given.get("sweep") == 1:
        raise ConfigError("--sweep 1 leaves nothing to choose. Give 3 or more.")
    for key in given.keys() - {"devices"}:
        setattr(suite, key, given[key])
    for step in suite.steps:
        step.devices = given.get("devices", step.devices)
    for task in suite.tasks:
        task.seeds = given.get("seeds", task.seeds)


def add_encoders(suite: Suite, encoders: object, options: Mapping[str, object] | Iterable[str], out: Path) -> None:
    """Add the `encoders` of `evaluate` to a suite, and give each encoder its options.

    Args:
        suite: The suite to change.
        encoders: Sources or live modules: one, several, or a dictionary of them by name.
        options: The encoder options. They are for the suite's own encoders too, but not for the twins of those that
            it pre-trains.
        out: The benchmark's folder, into which live modules are pickled.
    """
    given = _with_names(encoders)
    if not given:
        suite.check()
    specs = suite.encoder_specs()
    modules = {}
    for name, encoder in given:
        if isinstance(encoder, str | os.PathLike):
            specs.append(EncoderSpec.parse(encoder) if name is None else _named(name, encoder))
            continue
        name = type(encoder).__name__ if name is None else name
        if any(name == spec.name for spec in specs):
            raise ConfigError(f"Several encoders are named {name}. Give them in a dictionary, each by its own name.")
        specs.append(EncoderSpec(PY + name, name))  # A stand-in, until its options are known.
        modules[specs[-1]] = encoder

    receivers = [(spec.name, spec.source) for spec in specs if not suite.is_twin(spec)]
    assigned = iter(options_of_each(receivers, [options] if isinstance(options, str) else options))
    suite.encoders = []
    for spec in specs:
        own = {} if suite.is_twin(spec) else next(assigned)
        if spec in modules:
            spec = replace(spec, source=stored_source(modules[spec], spec.name, own, out))
        suite.encoders.append(NamedEncoder(spec.name, str(spec.with_options(own))))


def _with_names(encoders: object) -> list[tuple[str | None, object]]:
    """Pair each encoder with the name that a dictionary gives it, or with `None`."""
    if isinstance(encoders, Mapping):
        return [(str(name), encoder) for name, encoder in encoders.items()]
    # A module such as `nn.Sequential` is iterable too.
    if isinstance(encoders, str) or callable(encoders) or not isinstance(encoders, Iterable):
        return [(None, encoders)]
    return [(None, encoder) for encoder in encoders]


def _named(name: str, source: str | os.PathLike[str]) -> EncoderSpec:
    return replace(EncoderSpec.parse(source), name=name)
