"""Cuts a table in CSV, JSON, Parquet or plain text into lines of cells, whatever they mean."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ge2ae.data.labels.text import read_lines, read_text
from ge2ae.data.listing import is_image_name
from ge2ae.utils.errors import DataError

DELIMITERS = ",;\t|"
#: A title, or notes, may stand above the header.
MAX_HEADER_LINE = 20
#: What is left around a table that was copied from Markdown.
CODE_FENCE = "```"
LINE_WITH_END = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Line(NamedTuple):
    """The cells of one row, and the number of its first line in the file."""

    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """Return a cell. Spreadsheets may leave out the empty ones at the end."""
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    """One way to cut a file into cells.

    Attributes:
        lines: Yields the lines that are not empty.
        delimiter: What stands between the cells, in a CSV file.
    """

    lines: Callable[[], Iterator[Line]]
    delimiter: str | None = None

    @cached_property
    def head(self) -> list[Line]:
        """The first lines, as far as they can be cut in this way. A wrong delimiter may make a cell too long."""
        head: list[Line] = []
        with suppress(DataError):
            head.extend(islice(self.lines(), MAX_HEADER_LINE + 1))
        return head

    def lines_from(self, index: int) -> list[Line]:
        """Return the line with an index in `head`, and all that follow."""
        return list(islice(self.lines(), index, None))


def read_sheets(path: Path, reads_lists: bool = False) -> list[Sheet]:
    """Return the ways to cut a file: one for each delimiter, or the only one of its format.

    With `reads_lists`, a JSON object that has a list for each image is a table too.
    """
    if path.suffix.lower() == ".parquet":
        return [Sheet(partial(_parquet_lines, path, _parquet_columns(path)))]
    if path.suffix.lower() == ".jsonl":
        return [Sheet(partial(iter, _json_lines(path)))]
    if path.suffix.lower() == ".json":
        return [Sheet(partial(iter, _json_records(path, reads_lists)))]
    text = read_text(path)
    sheets = [Sheet(partial(_csv_lines, text, delimiter, path), delimiter) for delimiter in DELIMITERS]
    return [*sheets, Sheet(partial(_listed_lines, text))] if path.suffix.lower() == ".txt" else sheets


def _listed_lines(text: str) -> Iterator[Line]:
    """Cut each line at its last space, as Caffe's lists of a path and a class have it."""
    for number, line in enumerate(map(str.strip, LINE_WITH_END.findall(text)), 1):
        if line:
            cells = line.rsplit(None, 1)
            is_bare_path = is_image_name(line) and not cells[0].isdecimal()  # As `sea lion/1.jpg`.
            yield Line(number, [line] if is_bare_path else cells)


def _csv_lines(text: str, delimiter: str, path: Path) -> Iterator[Line]:
    lines = (match[0] for match in LINE_WITH_END.finditer(text))  # `StringIO` would copy the text, fourfold.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not cells[0].startswith(CODE_FENCE):
                yield Line(number, [cell.strip() for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"Line {number} of {path} is not valid CSV ({error}). See that its quotes close.") from error


def _json_lines(path: Path) -> list[Line]:
    """Return JSON Lines as a table, whose header is all of the keys."""
    rows: dict[int, dict[str, object]] = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line or line.startswith(CODE_FENCE):
            continue
        try:
            rows[number] = dict(json.loads(line).items())
        except (ValueError, AttributeError, RecursionError) as error:
            problem = f"Line {number} of {path} is not a JSON object ({error})."
            raise DataError(f"{problem} Write one on each line.") from error
    return _lines_of_objects(rows)


def _json_records(path: Path, reads_lists: bool) -> list[Line]:
    """Return a list of objects, or one object with a label for each image, as a table. Other JSON gives no lines."""
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Mend it.") from error
    if isinstance(content, list) and all(isinstance(row, dict) for row in content):
        return _lines_of_objects(dict(enumerate(content, 1)))
    if isinstance(content, dict) and not any(isinstance(value, dict | list) for value in content.values()):
        return [Line(number, [key, _as_cell(value)]) for number, (key, value) in enumerate(content.items(), 1)]
    if reads_lists and isinstance(content, dict) and all(map(_is_flat_list, content.values())):
        return [Line(number, [key, json.dumps(value)]) for number, (key, value) in enumerate(content.items(), 1)]
    return []


def _is_flat_list(value: object) -> bool:
    return isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)


def _lines_of_objects(rows: dict[int, dict[str, object]]) -> list[Line]:
    header = list(dict.fromkeys(key for row in rows.values() for key in row))
    body = (Line(number, [_as_cell(row.get(key)) for key in header]) for number, row in rows.items())
    return [Line(0, header), *body]


def _parquet_columns(path: Path) -> list[str]:
    """Return the columns to read, which are no embeddings. A file that holds images is a shard, and has none."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _broken_parquet(path, error) from error
    kinds = {field.name: str(field.type) for field in schema}
    if any("binary" in kind for kind in kinds.values()):
        return []
    return [name for name, kind in kinds.items() if not re.search(r"list<.*(float|double)", kind)]


def _parquet_lines(path: Path, columns: list[str]) -> Iterator[Line]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not columns:
        return
    yield Line(0, columns)
    try:
        with pq.ParquetFile(path) as file:
            batches = file.iter_batches(batch_size=1024, columns=columns, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Line(number, [_as_cell(row[name]) for name in columns])
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _broken_parquet(path, error) from error


def _broken_parquet(path: Path, error: Exception) -> DataError:
    return DataError(f"{path} is no whole Parquet file ({error}). Download it again.")


def _as_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) <= 1:
        return _as_cell(value[0]) if value else ""
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, default=str)
