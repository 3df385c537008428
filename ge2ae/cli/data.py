"""List the datasets that go by a name, or download some ahead of time."""

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ge2ae.cli.arguments import add_data_option, add_verbose
from ge2ae.data.options import check_dataset_names, format_value, options_for
from ge2ae.data.sources.parse import CATALOGUE, HUB, parse_source
from ge2ae.data.sources.progress import format_size
from ge2ae.data.sources.types import Source
from ge2ae.utils.errors import ConfigError, format_setting
from ge2ae.utils.logging import log

if TYPE_CHECKING:
    from ge2ae.data.sources.entry import Entry
    from ge2ae.data.sources.store import RemoteFile

LIST_HELP = "List the catalogue of datasets, and say which are in the cache. It needs no network."
GET_HELP = "Download datasets into the cache, and print the folder of each."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)
    listing = actions.add_parser("list", help=LIST_HELP, description=LIST_HELP)
    listing.add_argument("names", nargs="*", metavar="NAME", help="show the source, credit and terms of these")
    listing.add_argument("--json", action="store_true", help="print all that is known of each, as JSON")
    getting = actions.add_parser("get", help=GET_HELP, description=GET_HELP)
    getting.add_argument("names", nargs="+", metavar="NAME", help="a name of the catalogue, or hf:ORG/NAME[@REVISION]")
    getting.add_argument("--dry-run", action="store_true", help="say how much would be downloaded, and stop")
    add_data_option(getting)
    add_verbose(getting)


def run(args: argparse.Namespace) -> None:
    if args.action == "list":
        _list(args.names, args.json)
    else:
        _get(args.names, args.data_option, args.dry_run)


def _list(names: Sequence[str], as_json: bool) -> None:
    from ge2ae.data.sources.catalogue import all_entries, find_entry
    from ge2ae.data.sources.store import data_home

    entries = [find_entry(name.removeprefix(CATALOGUE)) for name in names]
    entries = entries or [entry for _, entry in sorted(all_entries().items())]
    if as_json:
        print(json.dumps([_as_plain(entry) for entry in entries], indent=2))
    elif names:
        print("\n\n".join("\n".join(_details(entry)) for entry in entries))
    else:
        header = ("Name", "Labels", "Classes", "Images", "Download", "Cached", "Title")
        print("\n".join(_aligned([header, *map(_row, entries)])))
        print(f"\nThe cache is {data_home()}. `ge2ae data list NAME` shows a dataset's source, credit and terms.")


def _get(names: Sequence[str], data_options: Sequence[str], dry_run: bool) -> None:
    from ge2ae.data.sources.entry import Entry

    texts = dict.fromkeys(name if name.startswith((CATALOGUE, HUB)) else CATALOGUE + name for name in names)
    # A mistake in the last name or option is found before the first download.
    wanted = [(text, _source(text), options_for(text, data_options)) for text in texts]
    check_dataset_names(texts, data_options)
    for _, source, _ in wanted:
        if isinstance(source, Entry):
            source.check_obtainable()
    if dry_run:
        sizes = {text: source.missing_bytes(options) for text, source, options in wanted}
        print("\n".join(_download_lines(sizes)))
        return
    for text, source, options in wanted:
        if isinstance(source, Entry) and source.terms:
            log(f"Terms of {text}: {source.terms}")
        print(source.fetch(options).folder, flush=True)


def _source(text: str) -> Source:
    source = parse_source(text)
    if source is None:
        raise ConfigError(f"{text} is a folder here, which needs no download. Rename it, or run this elsewhere.")
    return source


def _download_lines(sizes: dict[str, int | None]) -> Iterator[str]:
    for text, size in sizes.items():
        if size == 0:
            yield f"{text} needs no download."
        else:
            yield f"{text} needs a download of {format_size(size) if size else 'unknown size'}."
    if len(sizes) > 1:
        bound = "at least " if None in sizes.values() else ""
        yield f"That is {bound}{format_size(sum(filter(None, sizes.values())))} in all."


def _row(entry: "Entry") -> tuple[str, ...]:
    title = f"{entry.title} (from {entry.origin})".strip() if entry.origin else entry.title
    classes = f"{entry.classes:,}" if entry.classes else ""
    cached = "yes" if entry.is_cached() else "no"
    splits = entry.describe_splits()
    return f"@{entry.name}", entry.labels or "", classes, splits, entry.describe_download(), cached, title


def _details(entry: "Entry") -> Iterator[str]:
    files = list(map(_describe_file, entry.files))
    options = (format_setting(name, format_value(value)) for name, value in entry.options.items())
    facts: dict[str, Sequence[object]] = {
        "Labels": [entry.labels],
        "Classes": [entry.classes],
        "Images": [entry.describe_splits()],
        "Left out": [f"{split}: rows {', '.join(map(str, sorted(rows)))}" for split, rows in entry.leave_out.items()],
        "Metric": [entry.metric],
        "Source": files or [f"{HUB}{entry.hub}"],
        "By hand": list(dict.fromkeys(file.manual for file in entry.files)),
        "Options": [" ".join(options)],
        "MIEB task": [entry.mieb_task],
        "Credit": [entry.credit],
        "Terms": [entry.terms],
        "Page": [entry.page],
        "Declared in": [entry.origin],
        "Cached": ["yes" if entry.is_cached() else "no"],
    }
    yield f"{entry.source}  {entry.title}".rstrip()
    for label, values in facts.items():
        for line, value in enumerate(filter(None, values)):
            yield f"  {'' if line else label:13}{value}"


def _describe_file(file: "RemoteFile") -> str:
    facts = {"size": file.size and format_size(file.size), "md5": file.md5, "sha256": file.sha256}
    return "  ".join([file.url or file.file_name, *(f"{name} {value}" for name, value in facts.items() if value)])


def _as_plain(entry: "Entry") -> dict[str, Any]:
    content = msgspec.to_builtins(entry)
    return {"name": entry.name, "source": entry.source, "cached": entry.is_cached(), **content}


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
