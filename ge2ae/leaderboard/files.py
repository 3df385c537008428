"""Writes a leaderboard into a file, with a checksum that later tells whether its user has edited it."""

import csv
import hashlib
import io
import re
from itertools import chain, repeat
from pathlib import Path

from ge2ae.leaderboard.render.data import FIRST_COLUMNS
from ge2ae.leaderboard.render.grid import SIGNATURE
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.logging import log
from ge2ae.utils.spreadsheets import for_excel
from ge2ae.utils.storage import write_bytes, write_text

LABEL = "ge2ae-checksum:"
CHECKSUM = re.compile(rf"{LABEL}([0-9a-f]{{16}})")
BLANK_CHECKSUM = LABEL + "0" * 16
#: A whole leaderboard without a checksum, as standard output gives it, in each format.
RENDERED = re.compile(
    rf"""\# {SIGNATURE}\n\n(.*\n\n)?Scores are percentages(?s:.*)\n\| (?s:.*)"""
    rf"""|\s*<!doctype html>(?s:.{{,99}})<title>{SIGNATURE}</title>(?s:.*)"""
    rf"""|% {SIGNATURE}\n(?s:.*)\\end\{{document\}}\n"""
    rf"""|% {SIGNATURE}\. It needs (?s:.*)\\end\{{table\}}\n"""
    rf"""|\{{"format_version": \d+, "title": "{SIGNATURE}",(?s:.*)"""
    rf"""|{",".join(FIRST_COLUMNS)},(?s:.*)"""
)


def check_may_overwrite(path: Path) -> None:
    """Refuse a path that holds anything but a leaderboard, or one that has been edited."""
    if path.is_dir():
        raise ConfigError(f"{path} is a folder. Give a file for the leaderboard.")
    text = _read(path)
    if _is_unedited(text) or (RENDERED.fullmatch(text) and not CHECKSUM.search(text)):
        return
    problem = "has been edited since ge2ae wrote it" if CHECKSUM.search(text) else "is no leaderboard of ge2ae's"
    raise ConfigError(f"{path} {problem}, and would be lost. Move it, or give another --out.")


def write_leaderboard(path: Path, text: str, kind: str) -> None:
    """Write a rendered board in the format `kind`. What it replaces is kept beside it, unless that is unedited."""
    earlier = _read(path)
    if earlier != text and not _is_unedited(earlier):
        copy = path.with_name(f"{path.name}.{_checksum(earlier)[:8]}.bak")
        write_bytes(copy, path.read_bytes())
        log(f"{path} may have been edited, so it is kept as {copy.name}.")
    text = _with_blank_checksum(text, kind)
    start, _, end = text.rpartition(BLANK_CHECKSUM)
    text = f"{start}{LABEL}{_checksum(text)}{end}"
    write_text(path, for_excel(text) if kind == "csv" else text)


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="backslashreplace") if path.is_file() else ""


def _is_unedited(text: str) -> bool:
    """Tell whether a text is empty, or still has the checksum that it states."""
    return not text or _checksum(text) in CHECKSUM.findall(text)


def _checksum(text: str) -> str:
    """Hash all but the stated checksum and the white space, which git and editors change unasked."""
    words = CHECKSUM.sub("", text).split()
    return hashlib.sha256("".join(words).encode(errors="backslashreplace")).hexdigest()[:16]


def _with_blank_checksum(text: str, kind: str) -> str:
    if kind == "json":
        return text.removesuffix("}\n") + f',\n"checksum": "{BLANK_CHECKSUM}"}}\n'
    if kind == "csv":
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        checksums = chain(["checksum", BLANK_CHECKSUM], repeat(""))
        for (*cells, verdict), checksum in zip(csv.reader(io.StringIO(text, newline="")), checksums, strict=False):
            writer.writerow([*cells, checksum, verdict])
        return table.getvalue()
    comment = f"% {BLANK_CHECKSUM}" if kind.startswith("tex") else f"\n<!-- {BLANK_CHECKSUM} -->"
    return f"{text}{comment}\n"
