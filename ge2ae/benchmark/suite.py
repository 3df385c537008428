"""A suite: the encoders and tasks of a benchmark, and how they are read from a TOML file.

Nothing here imports torch, unless an encoder is a live module.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ge2ae.benchmark.live_modules import stored_source
from ge2ae.benchmark.options import Preset
from ge2ae.config.paths import find_file, shipped_configs
from ge2ae.config.placeholders import leaves
from ge2ae.data.sources.parse import is_named
from ge2ae.encoders.spec import PY, RANDOM, EncoderSpec, options_of_each
from ge2ae.records.job import SuitePlace
from ge2ae.utils.errors import ConfigError, format_list

Count = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
Text = Annotated[str, msgspec.Meta(min_length=1)]


class Step(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What a pre-training step and a transfer step share.

    Attributes:
        data: A name in the suite's `data`, a folder or a named dataset.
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
    """A `[[tasks]]` table, which is run for each encoder.

    Attributes:
        kind: The task.
        tier: One word for several steps, to which the suite can be cut.
        gpu_hours: An estimate for one run of a ViT-B on an H100, which is announced before the start.
        added_in: The suite's version that added it, if that and all later versions have only added tasks.
    """

    kind: Text
    tier: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*\Z")] | None = None
    gpu_hours: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    added_in: Count | None = None


class VersionedStep(TransferStep, kw_only=True):
    """A task of a suite that has a version, with what the leaderboard says of it."""

    place: SuitePlace


class NamedEncoder(msgspec.Struct, forbid_unknown_fields=True):
    """An encoder as a table, for a name that `NAME=SOURCE` could not hold."""

    name: Text
    source: Text


class Suite(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The content of a suite file.

    Attributes:
        version: It rises whenever a change to the suite could change a score.
        about: A sentence that the command prints, and with a version the leaderboard too.
        data: The folder or named dataset of each name. Of a list, the first that exists is taken.
        pretrain: The encoders to pre-train first.
        encoders: Further encoders. `random:NAME` is the untrained twin of the pre-training step of that name.
        tasks: The tasks that each encoder is scored on.
        preset: The recipes of the tasks that name no config.
        seeds: How many times each task that trains is run.
        sweep: How many learning rates each encoder first tries.
        baseline: The encoder over which gains are shown.
        metric: The metric that ranks each table that has it.
    """

    version: Count | None = None
    about: Text | None = None
    data: dict[str, Text | Annotated[list[Text], msgspec.Meta(min_length=1)]] = {}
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
        return first_present(self.candidates(step))

    def candidates(self, step: Step) -> list[str]:
        """List the places of a step's dataset, in the order in which they are tried."""
        given = self.data.get(step.data, step.data)
        return [given] if isinstance(given, str) else given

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


def first_present(candidates: Sequence[str]) -> str:
    """Return the first of some datasets that is named or whose folder is there, or else the last."""
    present = (each for each in candidates if is_named(each) or not _is_absent(each))
    return next(present, candidates[-1])


def _is_absent(text: str) -> bool:
    """Tell whether nothing is at this path. A broken link on the way, or a closed folder, may hide the user's copy."""
    folder = Path(os.path.expanduser(text))  # noqa: PTH111  `Path.expanduser` raises for an unknown user.
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return nearest != folder and nearest.is_dir() and os.access(nearest, os.X_OK)


def find_suite(name: str) -> Path:
    """Find a TOML file, or a shipped suite by its name."""
    path = find_file(name) or find_file(f"suites/{name.removesuffix('.toml')}.toml")
    if path is None:
        shipped = sorted(path.stem for path in (shipped_configs() / "suites").glob("*.toml"))
        raise ConfigError(f"The suite {name} does not exist. Give a TOML file, or one of: {', '.join(shipped)}.")
    return path


def read_suite(name: str) -> Suite:
    """Read a TOML file, or a shipped suite by its name. `NAME@VERSION` gives that version, or is refused."""
    name, version = split_version(name)
    path = find_suite(name)
    try:
        suite = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Suite)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The suite {path} cannot be read: {error}. It must be UTF-8 TOML.") from error
    if version is not None and suite.version is None:
        raise ConfigError(f"The suite {name} has no version. Give it without @{version}.")
    if version is None:
        return suite
    latest = suite.version
    while suite.version and version != str(suite.version) and any(t.added_in == suite.version for t in suite.tasks):
        suite.tasks = [task for task in suite.tasks if task.added_in != suite.version]
        suite.version -= 1
    if version != str(suite.version):
        raise ConfigError(
            f"The suite {name} is at version {latest} here, and not {version}. Give {name}@{latest}, "
            "or install the release of ge2ae that has the other version, whose scores may differ."
        )
    return suite


def split_version(text: str) -> tuple[str, str | None]:
    """Split `NAME[@VERSION]`. The path of a file may hold an `@` too."""
    match = None if find_file(text) else re.fullmatch(r"(.+)@([\w.]+)(?<!\.toml)", text)
    return (match[1], match[2]) if match else (text, None)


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
        module = modules.get(spec)
        given_name = spec.name
        spec = spec.with_options(own)
        if module is not None:
            spec = replace(spec, source=stored_source(module, given_name, own, out))
        suite.encoders += [NamedEncoder(each.name, str(each)) for each in spec.for_each_layer()]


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
