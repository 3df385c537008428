"""Tells a dataset's name from a folder."""

import os
from pathlib import Path

from ge2ae.data.sources.types import Source

CATALOGUE = "@"
HUB = "hf:"


def is_named(text: str | os.PathLike[str]) -> bool:
    """Tell whether this is `@NAME` or `hf:ORG/NAME[@REVISION]`. A folder that exists is always that folder."""
    return os.fspath(text).startswith((CATALOGUE, HUB)) and not Path(text).is_dir()


def parse_source(text: str | os.PathLike[str]) -> Source | None:
    """Return the dataset that goes by this name, or `None` for a folder. It needs no network."""
    if not is_named(text):
        return None
    name = os.fspath(text)
    if name.startswith(HUB):
        from ge2ae.data.sources.hub import HubDataset

        return HubDataset(name.removeprefix(HUB))
    from ge2ae.data.sources.catalogue import find_entry

    return find_entry(name.removeprefix(CATALOGUE))
