"""The pictures that the page shows of each cell's predictions."""

import base64
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ge2ae.records.result import PANELS, SAMPLES_NAME, Caption, read_captions
from ge2ae.utils.errors import UserError


def read_samples(run: Path) -> list[tuple[str, dict[str, Any]]]:
    """Return each picture of a prediction, with its caption and the pictures that go beside it."""
    folder = run / SAMPLES_NAME
    if not folder.is_dir():
        return []
    captions: dict[str, Caption] = {}
    with suppress(UserError):
        captions = read_captions(run)
    samples = []
    for path in sorted(folder.glob("[0-9].jpg")):
        panels = {panel: folder / panel / path.name for panel in PANELS}
        comparison = {"panels": {panel: _data_url(other) for panel, other in panels.items() if other.is_file()}}
        if path.stem in captions:
            comparison.update(asdict(captions[path.stem]))
        samples.append((_data_url(path), comparison))
    return samples


def _data_url(path: Path) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}"
