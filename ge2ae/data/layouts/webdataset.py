"""WebDataset: tars in which neighbouring members, such as `7.jpg` and `7.cls`, are one sample up to their first dot."""

import json
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ge2ae.data.labels.tabular import COLUMNS
from ge2ae.data.labels.text import decode_text
from ge2ae.data.listing import IMAGE_SUFFIXES, is_ignored, may_be_image
from ge2ae.data.options import DataOptions
from ge2ae.data.shards.dataset import ShardFormat
from ge2ae.data.shards.index import IndexEntry, ShardIndex, as_cell, as_label, could_be_labels, damaged_shard
from ge2ae.data.shards.reader import Label
from ge2ae.data.types import FILE_NAME_COLUMN
from ge2ae.utils.errors import DataError, format_list

#: The usual names of a label, as an extension or as a key in a sample's JSON.
LABEL_NAMES = ("cls", *COLUMNS["label"])
#: A block ends at either limit.
BLOCK_IMAGES = 100
BLOCK_BYTES = 2**22
MAX_LABEL_BYTES = 2**20
MAX_UNUSED_KEPT = 100
COMPRESSED_SHARD = re.compile(r"(.*[-_])?\d{3,}\.(tar\.gz|tgz)")

#: A sample's members by their extension.
Members = dict[str, tarfile.TarInfo]


class _FoundLabel(NamedTuple):
    """A sample's label, the extension of the member that holds it, its value of `label_column`, and its place."""

    value: Label
    extension: str
    column: str
    source: str


def scan(path: Path, options: DataOptions) -> ShardIndex:
    """List the images and labels of one tar. A compressed archive that is not numbered like a shard has none."""
    if path.suffix.lower() != ".tar":
        if COMPRESSED_SHARD.fullmatch(path.name):
            raise DataError(f"{path} is compressed, and so cannot be read in place. Run gunzip on each shard.")
        return ShardIndex([])
    try:
        with tarfile.open(path, "r:", errors="backslashreplace") as archive:
            return _index(archive, path, options)
    except (OSError, tarfile.TarError) as error:
        raise damaged_shard(path, "and uncompressed tar file", error) from error


def _index(archive: tarfile.TarFile, path: Path, options: DataOptions) -> ShardIndex:
    index = ShardIndex([])
    sources: set[str] = set()
    unused: set[str] = set()
    labels_without_image = []
    in_other_formats = []
    rows: list[dict[str, object]] = []
    block = block_start = block_images = 0
    for key, members in _samples(archive, path, unused):
        label = _label(archive, members, options)
        image = _image(members, f"{path}/{key}", options)
        if not image:
            if label:
                labels_without_image.append(key)
                others = {each for each in members if each != label.extension and may_be_image(f".{each}")}
                in_other_formats += [f"{key}.{extension}" for extension in sorted(others)]
                sources.update([label.source] if others else [])
            unused.update(f".{extension}" for extension in members)
            continue
        if block_images == BLOCK_IMAGES or image.offset_data - block_start >= BLOCK_BYTES:
            block += 1
            block_start = image.offset_data
            block_images = 0
        block_images += 1
        value = label.value if label else None
        content = _content(archive, image)
        index.entries.append(IndexEntry.of(image.name, value, block=block, offset=image.offset_data, content=content))
        rows.append({**_json(archive, members), FILE_NAME_COLUMN: image.name})
        others = {extension for extension, member in members.items() if extension and member is not image}
        if label:
            sources.add(label.source)
            index.label_column = label.column
            others.discard(label.extension)
        unused.update(f".{extension}" for extension in others)

    index.columns = _columns(rows, index.label_column)
    index.label_source = format_list(sorted(sources))
    index.unused = sorted(unused)[:MAX_UNUSED_KEPT]
    if in_other_formats:
        index.label_problem = (
            f"In {path}, {in_other_formats[0]} has a label, and is in no image format that is read. "
            "Convert such files to PNG or JPEG."
        )
    elif labels_without_image and index.entries:
        index.label_problem = (
            f"In {path}, the label of {labels_without_image[0]} has no image beside it. Keep each sample's files "
            "together, as tar --sort=name does."
        )
    elif not sources:
        rest = format_list([*index.unused, *map(repr, filter(None, index.columns))], 10)
        index.label_problem = (
            f"{path} has no labels, such as 7.cls beside 7.jpg. Name their extension or their key in the JSON with "
            f"--data-option label_column=NAME. Beside the images, it has {rest or 'nothing'}."
        )
    return index


def _columns(rows: list[dict[str, object]], label_column: str | None) -> dict[str, list[str]]:
    """Turn the samples' JSON into columns, without the labels."""
    keys = dict.fromkeys(key for row in rows for key, value in row.items() if as_cell(value) and key != label_column)
    return {key: [as_cell(row.get(key)) for row in rows] for key in keys}


def _samples(archive: tarfile.TarFile, path: Path, unused: set[str]) -> Iterator[tuple[str, Members]]:
    """Yield each sample's key and members, and add the links that are passed over to `unused`."""

    def files() -> Iterator[tuple[str, str, tarfile.TarInfo]]:
        for member in archive:
            folder, slash, name = member.name.rpartition("/")
            if member.isdir() or is_ignored(name) or "__MACOSX" in folder:
                continue
            if member.isreg() and not member.issparse():
                stem, _, extension = name.partition(".")
                yield folder + slash + stem, extension.lower(), member
            else:  # A link is never followed.
                unused.add(f"the link {member.name}")
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes damage for the end.
            raise tarfile.ReadError(f"it breaks off at byte {archive.offset}")

    for key, group in groupby(files(), key=lambda file: file[0]):
        members: Members = {}
        for _, extension, member in group:
            if members.setdefault(extension, member) is not member:
                raise DataError(f"{path} has {member.name} twice in a row. Give each sample its own key.")
        yield key, members


def _image(members: Members, where: str, options: DataOptions) -> tarfile.TarInfo | None:
    found = [extension for extension in members if f".{extension}".endswith(IMAGE_SUFFIXES)]
    wanted = (options.image_column or "").lower().removeprefix(".")
    if (wanted and found and wanted not in found) or (not wanted and len(found) > 1):
        raise DataError(
            f"{where} has images with the extensions {format_list(found)}. "
            f"Name one, as with --data-option image_column={found[0]}."
        )
    return members[wanted or found[0]] if found else None


def _label(archive: tarfile.TarFile, members: Members, options: DataOptions) -> _FoundLabel | None:
    """Find a sample's label in a member of its own, or else in its JSON."""
    small = {extension: member for extension, member in members.items() if member.size <= MAX_LABEL_BYTES}
    names = [options.label_column.removeprefix(".")] if options.label_column else LABEL_NAMES
    extensions = [extension for name in names for extension in (name, f"{name}.cls", f"{name}.txt")]
    dotted = [extension for extension in small if extension.endswith(".cls")]  # As in `a.rf.7.cls`.
    if len(dotted) == 1 and not options.label_column:
        extensions += dotted
    for extension in extensions:
        if extension and extension in small:
            text = decode_text(_content(archive, small[extension]), small[extension].name)
            return _FoundLabel(as_label(text), extension, extension, f"each .{extension}")
    content = _json(archive, members)
    if not options.label_column:
        names = [*names, *filter(could_be_labels, content)]
    for name in names:
        if name and name in content:
            return _FoundLabel(as_label(content[name]), "json", name, f"{name!r} in each .json")
    return None


def _json(archive: tarfile.TarFile, members: Members) -> dict[str, object]:
    """Return a sample's JSON object, or an empty one if it is absent, large, damaged or no object."""
    member = members.get("json")
    if member is None or member.size > MAX_LABEL_BYTES:
        return {}
    with suppress(ValueError, RecursionError, DataError):
        content = json.loads(decode_text(_content(archive, member), member.name))
        return content if isinstance(content, dict) else {}
    return {}


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    assert file is not None
    return file.read()


LAYOUT = ShardFormat((".tar", ".tar.gz", ".tgz"), scan).layout(
    "WebDataset: train-*.tar and val-*.tar, with .cls labels"
)
