"""The result record, `result.json`, and the files beside it. `docs/reference/formats.md` specifies them.

A record stores the names of its protocol and its split as display text. This module alone parses them.
"""

import ast
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from ge2ae.encoders.spec import identity
from ge2ae.models.architecture import PICKLE_SUFFIX
from ge2ae.utils.errors import CheckpointError
from ge2ae.utils.storage import decode_json, encode_json, read_json, write_bytes, write_json

FORMAT_VERSION = 1
SAMPLES_FORMAT_VERSION = 1

#: How the note on a run that trained in the order of the classes begins. Stored records hold these words.
SORTED_SHARDS = "The training shards are sorted by class"
RECORD_NAME = "result.json"
CONFIG_NAME = "config.py"
CURVES_NAME = "curves.json"
MODEL_NAME = "model.safetensors"
#: Stands in place of a model file that `ge2ae clean` has freed.
FREED_NAME = "model_freed.txt"
#: A live module's code, which no tensor holds.
PICKLE_NAME = f"encoder{PICKLE_SUFFIX}"
LAST_CHECKPOINT_NAME = "last_checkpoint"
OUTCOMES_NAME = "outcomes.npz"
PREDICTIONS_NAME = "predictions.csv"
#: Holds the content digest of the data that the run in this folder began with.
DIGEST_NAME = "data_digest.txt"
SAMPLES_NAME = "samples"
CAPTIONS_NAME = "captions.json"
#: The folders in `samples/` whose pictures go beside those of the predictions.
PANELS = ("truth", "errors")

PERCENT = "%"
#: Scores are bounded, so that no sum or square of them overflows.
MAX_SCORE = 1e18
Score = Annotated[float, Meta(ge=-MAX_SCORE, le=MAX_SCORE)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
#: In a `test`, existing weights were only scored. A `trial` tries one rate of a sweep.
RecordMode = Literal["train", "test", "trial"]


@dataclass(frozen=True)
class ProtocolName:
    """The parts of a stored protocol name, such as `quick, 5 shots (changed: image_size=64)`."""

    text: str
    #: The name without its changes: `quick, 5 shots`.
    recipe: str
    #: The recipe's first word, which for a shipped recipe is its preset: `quick`.
    preset: str
    #: The rest of the recipe's name, such as `tuned` and `5 shots`.
    qualifiers: tuple[str, ...]
    shots: int | None
    #: The first few changes to the shipped recipe. `Record.protocol_changes` has all of them.
    changes: tuple[str, ...]

    @property
    def is_smoke(self) -> bool:
        return self.preset.startswith("smoke")

    @property
    def is_demo(self) -> bool:
        return self.preset.startswith("demo")

    @property
    def is_plain_preset(self) -> bool:
        """Whether the preset and the number of shots say all that the recipe's name does."""
        return len(self.qualifiers) == (0 if self.shots is None else 1)


@cache
def parse_protocol_name(text: str) -> ProtocolName:
    """Parse the `protocol_name` of a record or a job."""
    recipe, _, listed = text.partition(" (changed: ")
    preset, *qualifiers = recipe.split(", ")
    shots = re.search(r", (\d+) shots?$", recipe)
    # A value may hold commas too, so a change starts only at `no KEY` or `KEY=`.
    changes = re.split(r", (?=no |[\w.]+=)", listed.removesuffix(")")) if listed else []
    return ProtocolName(
        text=text,
        recipe=recipe,
        preset=preset,
        qualifiers=tuple(qualifiers),
        shots=int(shots[1]) if shots else None,
        changes=tuple(changes),
    )


@dataclass(frozen=True)
class EncoderEntry:
    """The encoder of a run."""

    name: str
    source: str
    content_hash: str
    parameters: Count
    method: str
    #: Shared by encoders that differ only in their pre-training seed.
    group: str
    #: The options that its file does not state, and that were guessed.
    guesses: dict[str, str] = field(default_factory=dict)
    #: The options that the user gave, as `--encoder-option`.
    options: dict[str, str] = field(default_factory=dict)
    #: The licence that its source states.
    licence: str | None = None
    #: The commit of the Hub that it was read from.
    revision: str | None = None
    #: The source of the model that its adapter was merged into.
    base: str | None = None
    #: A fingerprint of its image processor and its projection, in a run that uses them.
    reading: str | None = None

    @property
    def identity(self) -> str:
        """A hash of its weights, and of the options that change its features."""
        return identity(self.content_hash, self.options)


@dataclass(frozen=True)
class DatasetEntry:
    """The dataset of a run. `digest` and the fields after it are `None` or empty in an older record."""

    name: str
    fingerprint: str
    synthetic: bool
    classes: int
    train_split: str
    train_size: int
    eval_split: str | None
    eval_size: int
    #: A hash of the files' contents.
    digest: str | None = None
    unused_files: Count | None = None
    #: How many scored images have the bytes of a training image.
    duplicate_images: Count | None = None
    #: What the run printed about how it read the files.
    notes: list[str] = field(default_factory=list)
    #: How many bits of its 16-bit images hold data, if it has any.
    bits: int | None = None
    #: The grey behind transparent pixels.
    background: int | None = 128
    #: The options that the user gave, as `--data-option`.
    options: dict[str, str] = field(default_factory=dict)
    #: A fingerprint of its path and options. It tells a dataset that has changed from another of the same name.
    origin: str | None = None
    #: How many groups the scored images form.
    groups: Count | None = None
    #: How many scored images show an item that is also trained on.
    leaked_images: Count | None = None
    #: The warnings that go beside every score on this data.
    cautions: list[str] = field(default_factory=list)
    #: A fingerprint of its path alone. Tables on one folder may be corrections of each other.
    folder: str | None = None
    #: If it was fetched by name, the text that names these very files: `hf:ORG/NAME@COMMIT` or `@NAME`.
    source: str | None = None

    @property
    def folds(self) -> int | None:
        """The number of folds, if the scores are cross-validated."""
        match = re.match(r"(\d+)-fold cross-validation of ", self.eval_split or "")
        return int(match[1]) if match else None

    @property
    def is_cross_validated(self) -> bool:
        return self.folds is not None

    @property
    def is_held_out(self) -> bool:
        """Whether the scored images were held out of the training split."""
        return (self.eval_split or "").startswith("20% held out of")

    @property
    def has_derived_split(self) -> bool:
        """Whether the scored images come from the training split, and are no split of the dataset's own."""
        return self.is_held_out or self.is_cross_validated


@dataclass(frozen=True)
class MetricInfo:
    """A metric's unit and direction. With these in the record, a table is ranked without the plug-in that made it."""

    unit: str = PERCENT
    higher_is_better: bool = True


PERCENTAGE = MetricInfo()


@dataclass(frozen=True)
class Hardware:
    """What a run ran on, and in which precision."""

    device: str
    devices: Count
    cores: Count
    precision: str


@dataclass(frozen=True)
class Timing:
    """How a record's `latency_ms` was measured."""

    #: The model of the GPU or the CPU.
    processor: str
    #: `None` on a GPU.
    threads: Count | None
    passes: Count
    #: The fastest pass, or 0 if other processes have disturbed every one.
    fastest_ms: Amount
    #: A fingerprint of the input size and the backbone's settings. With the encoder, it says what was timed.
    network: str

    @property
    def machine(self) -> str:
        """What two latencies must share to be compared."""
        if self.threads is None:
            return self.processor
        return f"{self.processor} with {self.threads} thread{'' if self.threads == 1 else 's'}"


@dataclass(frozen=True)
class Tuning:
    """A sweep's grid, the headline score of each value on held-out training data, and the value that won."""

    setting: str
    candidates: Annotated[list[float], Meta(min_length=1)]
    #: `None` where training diverged.
    scores: list[float | None]
    chosen: float

    def __post_init__(self) -> None:
        if len(self.scores) != len(self.candidates):
            raise ValueError("a sweep needs one score for each candidate")

    @property
    def is_at_edge(self) -> bool:
        """Whether the chosen value is the first or the last of the grid."""
        return self.chosen in (self.candidates[0], self.candidates[-1])


@dataclass(frozen=True)
class LayerChoice:
    """The layer that `layer=best` chose for the stored model, and the held-out training scores that decided."""

    #: One for each layer from the first, and higher is better. `None` if no training image could be held out.
    scores: list[Score | None]
    chosen: Count
    #: In cross-validation, the layer that each fold chose from its own training images, and was scored with.
    folds: list[Count] = field(default_factory=list)

    def __str__(self) -> str:
        if all(score is None for score in self.scores):
            text = f"it read its last layer, {self.chosen}, since too few training images were there to choose on."
        else:
            text = f"layer {self.chosen} of {len(self.scores)} was chosen on held-out training images."
        if set(self.folds) - {self.chosen}:
            text += f" The folds were scored with their own choices: {', '.join(map(str, self.folds))}."
        return text


@dataclass(frozen=True)
class ClassScores:
    """The score of each class, which a record thus keeps when it is copied without its outcomes."""

    names: list[str]
    #: Percentages by measure, such as `IoU`, in the order of `names`. `None` for a class with nothing to score.
    measures: dict[str, list[Score | None]]

    def __post_init__(self) -> None:
        if any(len(scores) != len(self.names) for scores in self.measures.values()):
            raise ValueError("each measure needs one score for each class")


@dataclass(frozen=True)
class FitEntry:
    """What a run has in common with those that score the same fit on other splits."""

    #: The same for all runs of one recipe on one set of training images, whichever encoder, seed and scored split.
    key: str
    #: The scored split's place in the list that the user gave, from 0.
    split_number: Count


@dataclass(frozen=True)
class LeftOut:
    """How many images a test has not scored, since they were not new to the model."""

    #: They have the bytes of a training image.
    copies: Count = 0
    #: They are training images that were encoded or resized again.
    near_copies: Count = 0
    #: They show an item that was trained on, such as a patient.
    same_items: Count = 0


@dataclass(frozen=True)
class Tested:
    """The weights that a test has scored."""

    #: The run's folder, the checkpoint or the encoder.
    weights: str
    #: That of the finished run whose model they are, or `None` for any other weights.
    run_key: str | None
    #: `None` if their training images are not known.
    left_out: LeftOut | None


@dataclass(frozen=True)
class Record:
    """A finished run: what was run on what, its scores, and their cost."""

    task: str
    mode: RecordMode
    encoder: EncoderEntry
    dataset: DatasetEntry
    protocol_name: str
    protocol_fingerprint: str
    run_key: str
    image_size: int
    pretrain_seed: int | None
    #: `None` for pre-training, and for a task in which nothing is random.
    transfer_seed: int | None
    #: The headline metric first.
    metrics: dict[str, Score]
    trained_steps: int
    wall_seconds: Amount
    hardware: Hardware
    versions: dict[str, str]
    load_report: dict[str, Any] | None
    tuning: Tuning | None = None
    #: The training images that could not be read.
    skipped_images: Count = 0
    #: How the recipe differs from the shipped one of its name, each as `KEY=VALUE` or `no KEY`.
    protocol_changes: list[str] = field(default_factory=list)
    #: The config keys that were added for this encoder.
    adjustments: dict[str, Any] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    #: An older record has none, and only percentages.
    metric_info: dict[str, MetricInfo] = field(default_factory=dict)
    #: The backbone's throughput on one device, in evaluation. `None` if all features came from the cache.
    images_per_second: Amount | None = None
    #: In seconds since 1970.
    finished_at: Amount | None = None
    class_scores: ClassScores | None = None
    #: A fingerprint of the user's own code that the recipe ran, if any.
    user_code: str | None = None
    #: Only for an encoder with the option `layer=best`.
    layer_choice: LayerChoice | None = None
    #: `None` in an older record, and for a run that scores no split of the dataset's own.
    fit: FitEntry | None = None
    #: Only in a test, and not in an older record.
    tested: Tested | None = None
    #: The backbone's median time for one image in fp32. `None` in an older record, and for a run that shared its GPU.
    latency_ms: Amount | None = None
    timing: Timing | None = None

    def info(self, metric: str) -> MetricInfo:
        """Return a metric's unit and direction."""
        return self.metric_info.get(metric, PERCENTAGE)

    @property
    def protocol(self) -> ProtocolName:
        return parse_protocol_name(self.protocol_name)

    @property
    def removes_keys(self) -> bool:
        """Whether the recipe lacks a key of the shipped one, which no override can express."""
        return any(change.startswith("no ") for change in self.protocol_changes)

    @property
    def headline(self) -> float | None:
        """The score in the first metric. Pre-training has none."""
        return next(iter(self.metrics.values()), None)

    @property
    def device_hours(self) -> float:
        return self.wall_seconds * self.hardware.devices / 3600


def write_record(record: Record, folder: Path) -> None:
    """Write `result.json` into a run's folder."""
    write_bytes(folder / RECORD_NAME, encode_record(record))


def encode_record(record: Record) -> bytes:
    """Return the bytes of a record's `result.json`."""
    return encode_json({"format_version": FORMAT_VERSION, **asdict(record)})


def decode_record(text: bytes, path: Path, cure: str) -> Record:
    """Validate the bytes of a `result.json`. `path` and `cure` go into the message about a damaged one."""
    return decode_json(text, path, Record, FORMAT_VERSION, cure)


def read_record(path: Path) -> Record:
    """Read and validate a `result.json`."""
    return read_json(path, Record, FORMAT_VERSION, "Delete it to have the run scored again.")


def read_digest(folder: Path) -> str | None:
    """Return the digest of the data that a run's folder notes, if any."""
    path = folder / DIGEST_NAME
    return path.read_text(errors="replace").strip() if path.is_file() else None


def check_model_is_kept(folder: Path) -> None:
    """Refuse a run whose model `ge2ae clean` has freed."""
    if (folder / FREED_NAME).is_file() and not (folder / MODEL_NAME).is_file():
        raise CheckpointError(freed_message(folder))


def freed_message(folder: Path) -> str:
    """Say what has become of the model in a run's folder, and how to get it back."""
    config = shlex.quote(str(folder / CONFIG_NAME))
    return (
        f"`ge2ae clean` has freed the model of this run. Fit it again with `ge2ae train {config} --work-dir NEW`, "
        "and use the folder NEW."
    )


def parse_config_inputs(config: str, keys: Sequence[str] = ("encoder", "data_root")) -> dict[str, str]:
    """Find the top-level strings of some `keys` in the text of a run's `config.py`, without running it."""
    inputs = {}
    for key, literal in re.findall(rf"^({'|'.join(keys)}) = (['\"].*['\"])$", config, re.MULTILINE):
        with suppress(ValueError, SyntaxError):
            inputs[key] = str(ast.literal_eval(literal))
    return inputs


@dataclass(frozen=True)
class _Curves:
    curves: dict[str, list[tuple[float, float]]]


def read_curves(run: Path) -> dict[str, list[tuple[float, float]]]:
    """Read a run's training curves, each a list of (step, value)."""
    return read_json(run / CURVES_NAME, _Curves, FORMAT_VERSION).curves


@dataclass(frozen=True)
class Caption:
    """What goes under the picture of one prediction."""

    text: str
    is_wrong: bool
    #: The name and the RGB colour of each class in the pictures.
    legend: list[tuple[str, tuple[int, int, int]]]
    #: What each colour in the picture of the errors means. An older file has none.
    error_legend: list[tuple[str, tuple[int, int, int]]] = field(default_factory=list)


@dataclass(frozen=True)
class _Captions:
    #: By the stem of the picture's name.
    captions: dict[str, Caption]


def write_captions(captions: dict[str, Caption], run: Path) -> None:
    """Write the captions of a run's sample pictures, by the stems of their names."""
    content = {"format_version": SAMPLES_FORMAT_VERSION, **asdict(_Captions(captions))}
    write_json(run / SAMPLES_NAME / CAPTIONS_NAME, content)


def read_captions(run: Path) -> dict[str, Caption]:
    """Read the captions of a run's sample pictures, by the stems of their names."""
    return read_json(run / SAMPLES_NAME / CAPTIONS_NAME, _Captions, SAMPLES_FORMAT_VERSION).captions
