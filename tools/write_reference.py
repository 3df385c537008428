"""Writes the manual's reference of the command line from the parser of `ge2ae --help`, and its table of datasets."""

import argparse
import html
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from ge2ae.cli import build_parser
from ge2ae.data.sources.catalogue import Entry, own_entries

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "cli.md"
CATALOGUE_PAGE = PAGE.with_name("catalogue.md")
CATALOGUE_START = "<!-- From here to the next comment, written by tools/write_reference.py from catalogue.toml. -->"
CATALOGUE_END = "<!-- The end of what is written from catalogue.toml. -->"
NOTICE = "<!-- Written by tools/write_reference.py. Change the code, and run that again. -->"
#: The help of these flags lists their keys. The manual has a page that also explains them.
LINKED_HELP = {
    "data_option": "set a [data option](data-options.md)",
    "encoder_option": "set an [encoder option](encoders.md#encoder-options)",
}


def cli_page() -> str:
    """Return the Markdown of the page."""
    paragraphs = [
        "# Command line",
        "`ge2ae COMMAND --help` prints the same. A command exits with 2 after an error in its input.",
    ]
    for name, parser in command_parsers().items():
        paragraphs += _section(name, parser)
    return "\n\n".join([*paragraphs, NOTICE]) + "\n"


def command_parsers(parser: argparse.ArgumentParser | None = None) -> dict[str, argparse.ArgumentParser]:
    """Return the parser of each command by its words, such as `train` or `data get`."""
    parser = parser or build_parser()
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    if not groups:
        return {"": parser}
    return {
        f"{name} {rest}".strip(): leaf
        for name, command in groups[0].choices.items()
        for rest, leaf in command_parsers(command).items()
    }


def catalogue_page() -> str:
    """Return the page of the catalogue, with its tables written anew."""
    before, _, rest = CATALOGUE_PAGE.read_text(encoding="utf-8").partition(CATALOGUE_START)
    after = rest.partition(CATALOGUE_END)[2]
    entries = sorted(own_entries().items())
    facts = _table(
        ["Name", "Dataset", "Labels", "Images", "Its source's metric"], [_facts(each) for _, each in entries]
    )
    sources = _table(["Name", "Fetched from", "Credit", "Terms"], [_provenance(each) for _, each in entries])
    return (
        before + "\n\n".join([CATALOGUE_START, facts, "## Sources, credit and terms", sources, CATALOGUE_END]) + after
    )


def _facts(entry: Entry) -> list[str]:
    labels = f"{entry.classes:,} classes" + ("" if entry.labels == "classes" else f", as {entry.labels}")
    return [f"`@{entry.name}`", f"[{entry.title}]({entry.page})", labels, entry.describe_splits(), entry.metric]


def _provenance(entry: Entry) -> list[str]:
    if entry.hub:
        repository, _, commit = entry.hub.partition("@")
        place = f"`{repository}` at `{commit[:8]}`, for MIEB's {entry.mieb_task or 'clustering'}"
    else:
        host = urlsplit(entry.files[0].url or entry.page).hostname
        place = f"{host}: {entry.describe_download()}"
    return [f"`@{entry.name}`", place, entry.credit, entry.terms]


def _table(header: list[str], rows: list[list[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])


def _section(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    arguments = [each for each in parser._actions if each.help != argparse.SUPPRESS and each.dest != "help"]
    required = [_usage(each) for each in arguments if each.required or not each.option_strings]
    usage = " ".join(["ge2ae", name, *required, "[OPTIONS]"])
    # A bar would end the table's cell.
    rows = [f"| `{_usage(each).replace('|', ',')}` | {_help(each).replace('|', ',')} |" for each in arguments]
    yield f"## ge2ae {name}"
    yield str(parser.description)
    yield f"```text\n{usage}\n```"
    yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])


def _usage(argument: argparse.Action) -> str:
    """Return how the argument is typed, such as `--rows NAME...`."""
    choices = argument.choices and "{" + ",".join(map(str, argument.choices)) + "}"
    value = str(argument.metavar or choices or argument.dest.upper())
    value = {0: "", "?": f"[{value}]", "+": f"{value}...", "*": f"[{value}...]"}.get(argument.nargs, value)
    return " ".join([*argument.option_strings[:1], value]).strip()


def _help(argument: argparse.Action) -> str:
    """Return the argument's help in its own case, since it may begin with a value such as `tex`."""
    if argument.dest in LINKED_HELP:
        return LINKED_HELP[argument.dest]
    if not argument.help:
        raise SystemExit(f"{_usage(argument)} has no help.")
    choices = ", ".join(map(str, argument.choices or ()))
    return html.escape(argument.help % {"default": argument.default, "choices": choices}, quote=False)


if __name__ == "__main__":
    PAGE.write_text(cli_page(), encoding="utf-8")
    CATALOGUE_PAGE.write_text(catalogue_page(), encoding="utf-8")
