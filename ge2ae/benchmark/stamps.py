"""Stamps of files, of the software and of the environment: cheap to take, and different after any change."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from ge2ae.config.paths import shipped_configs
from ge2ae.utils.storage import fingerprint

OWN_CODE = Path(__file__).parents[1]
#: How the names begin of the variables that we, or a library under the planner, may read.
VARIABLES = ("GE2AE_", "HF_", "HUGGING", "TRANSFORMERS_", "TIMM_", "TORCH_", "CUDA_", "MMENGINE_", "XDG_CACHE_", "HOME")
#: How the names end of what an installer leaves for each package.
INSTALLED = (".dist-info", ".egg-info", ".egg-link")


class Stamp(NamedTuple):
    """A file's status. No program can set `ctime_ns`, so it shows an edit that keeps the size and the `mtime_ns`."""

    path: str
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def file_stamps(paths: Iterable[str | Path]) -> list[Stamp]:
    """Stamp these files, and those at any depth of these folders. Links are followed, and a missing file has none."""
    seen: set[tuple[int, int]] = set()
    return [stamp for path in paths for stamp in _stamps_under(os.fspath(path), seen)]


@cache  # A process keeps the code that it has imported.
def software_stamp() -> str:
    """Return a fingerprint of Python, of the installed packages, and of our own code."""
    installed = []
    # Importing setuptools adds its `_vendor` to the path, and its own version stands for that.
    for folder in dict.fromkeys(Path(each).resolve() for each in sys.path if Path(each).name != "_vendor"):
        with suppress(OSError), os.scandir(folder) as entries:
            packages = (each for each in entries if each.name.endswith(INSTALLED))
            installed += sorted((each.path, each.stat().st_ctime_ns) for each in packages)
    return fingerprint([sys.version, sys.prefix, installed, file_stamps([OWN_CODE])])


def environment_stamp() -> str:
    """Return a fingerprint of the software, the shipped configs, the variables and the working directory."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(VARIABLES)}
    return fingerprint([software_stamp(), file_stamps([shipped_configs()]), variables, str(Path.cwd())])


def _stamps_under(path: str, seen: set[tuple[int, int]]) -> Iterator[Stamp]:
    try:
        status = os.stat(path)  # noqa: PTH116 (a `Path` for each file is slow)
        names = sorted(os.listdir(path)) if S_ISDIR(status.st_mode) else None  # noqa: PTH208
    except OSError:
        return
    if names is None:
        yield Stamp(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    elif (status.st_dev, status.st_ino) not in seen:
        seen.add((status.st_dev, status.st_ino))
        for name in names:
            if name != "__pycache__":
                yield from _stamps_under(f"{path}/{name}", seen)
