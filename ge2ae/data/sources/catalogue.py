"""The catalogue: the datasets that `@NAME` stands for, from catalogue.toml, plug-ins and the user's own files."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from ge2ae.data.options import typed_values
from ge2ae.data.sources.entry import Entry, EntryTable
from ge2ae.utils.errors import ConfigError, format_list
from ge2ae.utils.plugins import broken_plugins, plugins

__all__ = ["Entry", "all_entries", "find_entry", "own_entries"]

VARIABLE = "GE2AE_CATALOGUE"
OURS = Path(__file__).with_suffix(".toml")
#: A name is a folder of the cache, and stands before the dot of `--data-option NAME.KEY=VALUE`.
NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
PINNED = re.compile(r"[\w.-]+/[\w.-]+@[0-9a-f]{40}", re.ASCII)


@cache
def own_entries() -> Mapping[str, Entry]:
    """Return the entries that ship with ge2ae."""
    return _read(OURS, origin=None)


def all_entries() -> dict[str, Entry]:
    """Return ge2ae's entries and the plug-ins'. Those of the files in `GE2AE_CATALOGUE` add to them or replace them."""
    entries = dict(own_entries())
    for plugin in plugins():
        path = getattr(plugin.module, "CATALOGUE", None)
        if path is None:
            continue
        try:
            added = _read(Path(path), origin=str(path))
        except (ConfigError, TypeError) as error:
            plugin.report(f"its CATALOGUE is no readable file of entries ({error})")
            continue
        if taken := sorted(added.keys() & entries.keys()):
            plugin.report(f"its CATALOGUE has names that are taken: {format_list(taken)}")
        entries = added | entries
    for path in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
        entries |= _read(Path(os.path.expanduser(path)), origin=path)  # noqa: PTH111 (a user may have no home)
    return entries


def find_entry(name: str) -> Entry:
    """Return the entry that `@NAME` stands for. It also takes the `source` that a record holds, less its `@`."""
    entries = all_entries()
    bare, *rest = re.split(r"(?=[+@])", name, maxsplit=1)
    entry = entries.get(bare)
    if entry is None:
        wanted = bare.lower()
        near = [each for each in entries if len(wanted) > 2 and wanted in each]
        near = list(dict.fromkeys([*difflib.get_close_matches(wanted, entries), *near]))
        guess = f" Did you mean {' or '.join(f'@{each}' for each in near[:4])}?" if near else ""
        raise ConfigError(f"The catalogue has no @{bare}.{guess} `ge2ae data list` shows all.{broken_plugins()}")
    if rest and rest[0].startswith("@"):
        other = f" For another revision, write hf:{entry.hub.partition('@')[0]}{rest[0]}." if entry.hub else ""
        raise ConfigError(f"@{bare} is pinned, and takes no revision.{other}")
    if rest and entry.source != f"@{name}":
        raise ConfigError(
            f"@{name} is an entry from someone's own catalogue, and here @{bare} stands for other files. "
            f"Install the plug-in that has that entry, or name its file in {VARIABLE}."
        )
    return entry


def _read(path: Path, origin: str | None) -> dict[str, Entry]:
    """Read a TOML file that has a table for each dataset."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        cure = f"Correct its path in {VARIABLE}, or in the plug-in that names it."
        raise ConfigError(f"The catalogue {path} cannot be read: {error.strerror}. {cure}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The catalogue {path} cannot be read: {error}. It must be UTF-8 TOML.") from error
    entries = {}
    for name, table in tables.items():
        try:
            entries[name] = _entry(name, table, origin)
        except (msgspec.ValidationError, ConfigError) as error:
            raise ConfigError(f"The entry {name!r} of the catalogue {path} is invalid. {error}") from error
    return entries


def _entry(name: str, content: object, origin: str | None) -> Entry:
    if not NAME.fullmatch(name):
        raise ConfigError("Name it with up to 64 lower-case letters, digits, - and _.")
    table = msgspec.convert(content, EntryTable)
    if bool(table.files) == bool(table.hub):
        raise ConfigError("Give it either files or hub.")
    if table.hub and not PINNED.fullmatch(table.hub):
        raise ConfigError("Write its hub as ORG/NAME@COMMIT, with all 40 digits of the commit.")
    for split, rows in table.leave_out.items():
        if max(rows, default=0) >= table.splits.get(split, 0):
            raise ConfigError(f"Its leave_out names {split!r}, for which its splits must count more than those rows.")
    if of_tasks := sorted(table.options.keys() & {"folds", "resize", "shots"}):
        raise ConfigError(f"The option {of_tasks[0]} says how a task uses the data. Give it in a suite's step.")
    values = msgspec.structs.asdict(table)
    values["options"] = typed_values(table.options)
    if isinstance(values["options"].get("eval_split"), tuple):
        raise ConfigError("Its eval_split lists several splits. Name one, or join them with +.")
    return Entry(name=name, origin=origin, **values)
