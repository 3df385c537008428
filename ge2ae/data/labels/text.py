"""Reads the text files that people write: tables, lists and the names of classes."""

import re
from pathlib import Path
from unicodedata import normalize

from ftfy import guess_bytes

from ge2ae.utils.errors import DataError
from ge2ae.utils.limits import read_annotations

#: On Windows, a program that writes `\r\n` in text mode leaves `\r\r\n`.
LINE_END = re.compile(r"\r{0,2}\n|\r")


def decode_text(content: bytes, source: object) -> str:
    """Decode UTF-8, UTF-16 with its byte order mark, or Windows-1252. `source` is what an error calls the bytes."""
    try:
        text, _ = guess_bytes(content)
    except UnicodeDecodeError as error:
        raise DataError(f"{source} is cut short or damaged: {error}.") from error
    return text.removeprefix("\ufeff")


def read_text(path: Path) -> str:
    """Read a user's file as text."""
    return decode_text(read_annotations(path), path)


def read_lines(path: Path) -> list[str]:
    """Read a file's lines, stripped. Blank lines stay, so that the others keep their numbers, but not at the end."""
    text = read_text(path).rstrip()
    return [line.strip() for line in LINE_END.split(text)] if text else []


def read_class_names(path: Path) -> list[str]:
    """Read a file such as `classes.txt`, whose first line names class 0.

    A blank line before a name is refused, since some tools count it as a class and others skip it.
    """
    names = [normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ") for name in read_lines(path)]
    if "" in names:
        index = names.index("")
        raise DataError(
            f"Line {index + 1} of {path} is blank, so the numbers of the classes after it are in doubt. "
            f"Write a name for class {index} on that line, or delete the line if it is no class."
        )
    return names
