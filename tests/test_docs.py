"""The manual names only pages, configs and flags that exist."""

import re
import shlex

import pytest

from ge2ae.cli import build_parser
from ge2ae.jobs.recipes import load_recipes
from ge2ae.jobs.suite import read_suite
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_paths_and_commands(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    for path in re.findall(r"(?<![\w/])(?:mm_configs|tools|tests|ge2ae)/[\w./-]+\.(?:py|sh|toml)", text):
        assert (ROOT / path).is_file(), path
    for line in re.findall(r"^ge2ae (.*)", text.replace("\\\n", ""), re.M):
        assert build_parser().parse_args(shlex.split(line, comments=True)).run


def test_the_example_suite_loads(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/benchmarks.md").read_text(), re.S)
    (tmp_path / "suite.toml").write_text(example)
    (_, mae), (upernet,) = load_recipes(read_suite(str(tmp_path / "suite.toml")), {})
    assert (mae.model.terms, upernet.data_options) == (("pix-re",), {"ignore_index": 11})
