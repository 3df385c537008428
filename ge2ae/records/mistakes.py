"""`samples/mistakes/`: small pictures of a run's mistakes. `docs/reference/formats.md` specifies it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ge2ae.records.result import SAMPLES_NAME, Count
from ge2ae.utils.storage import read_json, write_json

FORMAT_VERSION = 1
FOLDER = Path(SAMPLES_NAME, "mistakes")
INDEX_NAME = "index.json"

Colour = tuple[int, int, int]
#: An object that was detected, one that was not, and a detection of nothing.
BoxKind = Literal["found", "missed", "false"]


@dataclass(frozen=True)
class Box:
    """A box on a picture."""

    kind: BoxKind
    text: str
    #: Left, top, right and bottom, as shares of the picture's width and height.
    edges: tuple[float, float, float, float]


@dataclass(frozen=True)
class Tag:
    """A class's name on its segment, centred on a point that is given in shares of the picture's sides."""

    text: str
    x: float
    y: float
    colour: Colour


@dataclass(frozen=True)
class Panel:
    """What is laid over an image in one of its pictures."""

    name: Literal["prediction", "truth", "errors"]
    #: What each colour means.
    legend: list[tuple[str, Colour]]
    #: Whether it has a translucent PNG.
    has_tint: bool = False
    tags: list[Tag] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)


@dataclass(frozen=True)
class Mistake:
    """One image of which a picture is kept."""

    #: Its place in the run's outcomes.
    index: Count
    #: From the data's folder.
    path: str
    truth: str
    prediction: str
    confidence: float | None
    #: The picture's width and height.
    size: tuple[Annotated[int, Meta(ge=1)], Annotated[int, Meta(ge=1)]]
    #: None for a task that labels whole images.
    panels: list[Panel]


@dataclass(frozen=True)
class Mistakes:
    """The contents of the folder."""

    #: The number of images in the run's outcomes.
    scored_images: Count
    #: Those that a page can least do without come first.
    images: list[Mistake]


def picture_path(run: Path, index: int, panel: str | None = None) -> Path:
    """Return the file of an image's picture, or that of the tint of one of its panels."""
    return run / FOLDER / (f"{index}-{panel}.png" if panel else f"{index}.jpg")


def has_mistakes(run: Path) -> bool:
    """Tell whether a run's folder holds pictures of its mistakes."""
    return (run / FOLDER / INDEX_NAME).is_file()


def read_mistakes(run: Path) -> Mistakes:
    """Read and validate the index."""
    return read_json(run / FOLDER / INDEX_NAME, Mistakes, FORMAT_VERSION)


def write_mistakes(mistakes: Mistakes, run: Path) -> None:
    """Write the index, once the pictures that it names are whole."""
    write_json(run / FOLDER / INDEX_NAME, {"format_version": FORMAT_VERSION, **asdict(mistakes)}, indent=None)


def remove_mistakes(run: Path) -> None:
    """Remove the index and the pictures that it names, which would belie the outcomes of a later scoring."""
    if not has_mistakes(run):
        return
    try:
        mistakes = read_mistakes(run)
    finally:
        (run / FOLDER / INDEX_NAME).unlink()
    for image in mistakes.images:
        for panel in (None, *(each.name for each in image.panels)):
            picture_path(run, image.index, panel).unlink(missing_ok=True)
