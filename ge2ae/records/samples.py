"""A run's `samples/`: a few predictions, each beside the truth. `docs/formats.md` specifies the folder."""

from dataclasses import asdict, dataclass
from pathlib import Path

from ge2ae.records.result import SAMPLES_NAME
from ge2ae.utils.storage import read_json, write_json

FORMAT_VERSION = 1
CAPTIONS_NAME = "captions.json"
#: Each is a folder of pictures beside those of the predictions.
PANELS = ("truth", "errors")


@dataclass(frozen=True)
class Caption:
    text: str
    is_wrong: bool
    #: The name and the RGB colour of each class in the pictures.
    legend: list[tuple[str, tuple[int, int, int]]]


@dataclass(frozen=True)
class _Captions:
    #: By the stem of the picture's name.
    captions: dict[str, Caption]


def write_captions(captions: dict[str, Caption], run: Path) -> None:
    write_json(run / SAMPLES_NAME / CAPTIONS_NAME, {"format_version": FORMAT_VERSION, **asdict(_Captions(captions))})


def read_captions(run: Path) -> dict[str, Caption]:
    return read_json(run / SAMPLES_NAME / CAPTIONS_NAME, _Captions, FORMAT_VERSION).captions
