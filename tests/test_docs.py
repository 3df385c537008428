"""The manual names only pages, configs and flags that exist."""

import re
import shlex

import pytest

from ge2ae.cli import build_parser
from ge2ae.jobs.recipes import load_recipes
from ge2ae.jobs.suite import read_suite
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
#: Each launcher, as the command that it runs.
LAUNCHERS = {
    r"ge2ae (.*)": r"\1",
    r"tools/launch.sh \d+ (.*)": r"\1",
    r"tools/dist_train.sh (\S+) \d+(.*)": r"train \1\2",
    r"tools/dist_test.sh (\S+ \S+) \d+(.*)": r"test \1\2",
}


def commands(text):
    for pattern, command in LAUNCHERS.items():
        for found in re.finditer(rf"^(?:\w+=\S+ )*{pattern}", text.replace("\\\n", ""), re.M):
            yield shlex.split(found.expand(command), comments=True)


def known_flags():
    parsers = build_parser()._subparsers._group_actions[0].choices.values()
    return {"--shm-size", *(flag for parser in parsers for flag in parser._option_string_actions)}  # One is Docker's.


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_paths_and_commands(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    for path in re.findall(
        r"(?<![\w/])(?:examples|mm_configs|tools|tests|results|ge2ae)/[\w./-]+\.(?:py|sh|toml)", text
    ):
        assert (ROOT / path).is_file(), path
    for words in commands(text):
        args = build_parser().parse_args(words)
        assert not getattr(args, "suite", None) or read_suite(args.suite)
    assert set(re.findall(r"`(--[a-z][a-z-]+)", text)) - known_flags() == set()


def test_the_example_suite_loads(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/benchmarks.md").read_text(), re.S)
    (tmp_path / "suite.toml").write_text(example)
    (_, mae), (upernet,) = load_recipes(read_suite(str(tmp_path / "suite.toml")), {})
    assert (mae.model.terms, upernet.data_options) == (("pix-re",), {"ignore_index": 11})
