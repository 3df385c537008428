"""The manual names only pages, configs and flags that exist."""

import inspect
import json
import re
import shlex
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver import Keys

import ge2ae
from ge2ae.benchmark.recipes import load_recipes
from ge2ae.benchmark.suite import read_suite
from ge2ae.cli import build_parser
from ge2ae.data.options import OPTION_NAMES
from tests.helpers.browsing import find, texts
from tests.helpers.processes import wait_until
from tests.helpers.support import ROOT, python
from tools.write_reference import CATALOGUE_PAGE, PAGE, catalogue_page, cli_page, command_parsers

READMES = ["README.md", "CONTRIBUTING.md", "results/README.md", "examples/plugin/README.md", "work_dirs/README.md"]
PAGES = [*(ROOT / name for name in READMES), *sorted(ROOT.glob("docs/**/*.md"))]
#: Each launcher, as the command that it runs.
LAUNCHERS = {
    r"ge2ae (.*)": r"\1",
    r"tools/launch.sh \d+ (.*)": r"\1",
    r"tools/slurm.sh \S+ \S+ (.*)": r"\1",
    r"tools/dist_train.sh (\S+) \d+(.*)": r"train \1\2",
    r"tools/dist_test.sh (\S+ \S+) \d+(.*)": r"test \1\2",
}
#: Flags of Docker and pip that the manual mentions.
OTHERS_FLAGS = ("--shm-size", "--index-url", "--extra-index-url")
#: The parser refuses a task whose plug-in is not installed. `tests/examples/` runs these.
PLUGIN_TASKS = re.compile(r"(?<=--task )(?:depth|centroid|KIND)\b")


def commands(text):
    shell = "".join(re.findall(r"```bash\n(.*?)```", text, re.S))
    shell = PLUGIN_TASKS.sub("knn", shell)
    for pattern, command in LAUNCHERS.items():
        for found in re.finditer(rf"^(?:\w+=\S+ )*{pattern}", shell.replace("\\\n", ""), re.M):
            yield shlex.split(found.expand(command), comments=True)


def known_flags():
    parsers = command_parsers().values()
    return {*OTHERS_FLAGS, *(flag for parser in parsers for flag in parser._option_string_actions)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_paths_and_commands(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, file
    for path in re.findall(
        r"(?<![\w/])(?:examples|mm_configs|tools|tests|results|ge2ae)/[\w./-]+\.(?:py|sh|toml)|`(?=ge2ae/)[\w/]+/`",
        text,
    ):
        assert (ROOT / path.strip("`")).exists(), path
    for words in commands(text):
        args = build_parser().parse_args(words)
        suite = getattr(args, "suite", None)
        if suite and f"# {suite}\n" not in text:  # Unless the page writes it.
            assert read_suite(suite)
    assert set(re.findall(r"`(--[a-z][a-z-]+)", text)) - known_flags() == set()


def test_the_example_suite_loads(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/benchmarks.md").read_text(), re.S)
    (tmp_path / "suite.toml").write_text(example)
    (_, mae), (upernet,) = load_recipes(read_suite(str(tmp_path / "suite.toml")), {})
    assert mae.model.terms == ("pix-re",)
    assert upernet.data_options == {"ignore_index": 11}


def test_the_reference_of_the_command_line_is_up_to_date():
    assert PAGE.read_text() == cli_page(), "run python tools/write_reference.py"


def test_the_reference_of_the_catalogue_is_up_to_date():
    assert CATALOGUE_PAGE.read_text() == catalogue_page(), "run python tools/write_reference.py"


def test_each_data_option_is_explained():
    first_cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs/reference/data-options.md").read_text(), re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set(OPTION_NAMES)


def test_each_exported_name_is_in_the_reference():
    pages = "".join((ROOT / f"docs/reference/{name}.md").read_text() for name in ("python", "plugins"))
    assert set(ge2ae.__all__) - set(re.findall(r"^::: \S*\.(\w+)$", pages, re.M)) == {"__version__"}


@pytest.mark.parametrize(
    "function",
    [
        ge2ae.evaluate,
        ge2ae.load_results,
        ge2ae.pretrain,
        ge2ae.load_encoder,
        ge2ae.embed,
        ge2ae.load_model,
        ge2ae.export,
    ],
)
def test_each_argument_of_the_api_is_described(function):
    section = inspect.getdoc(function).partition("Args:\n")[2].partition("\n\n")[0]
    described = re.findall(r"^    \**(\w+): ", section, re.M)
    assert described == list(inspect.signature(function).parameters)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = python("-m", "mkdocs", "build", "--strict", "--site-dir", folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(params=["files", "served"])
def site_address(request, site):
    if request.param == "files":
        yield site.as_uri()
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_the_search_finds_flags_and_words_with_colons(browser, site_address):
    def search(query):
        find(browser, "#mkdocs-search-query").send_keys(Keys.CONTROL, "a", Keys.NULL, query)
        return texts(browser, "#mkdocs-search-results mark")

    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    browser.set_window_size(1400, 900)
    browser.get(f"{site_address}/reference/cli.html")
    browser.get_log("browser")
    find(browser, "#rtd-search-form input").send_keys("--data-root", Keys.ENTER)
    wait_until(lambda: texts(browser, "#mkdocs-search-results mark"))
    assert texts(browser, "#mkdocs-search-results mark")[0] == "--data-root"
    for query in ("knn:photos", "hf:", "‡", "[low, high]"):
        assert search(query)[0] == query
    assert search("exporting onnx") and search("the")
    assert search("<img src=x> zzzz~^") == []
    assert texts(browser, "#mkdocs-search-results") == ["No results found"]
    search("superseded results")
    find(browser, "#mkdocs-search-results a").click()
    assert browser.current_url == f"{site_address}/reference/leaderboard.html#superseded-results"
    assert [each for each in browser.get_log("browser") if each["source"] == "javascript"] == []


def test_the_site_builds_with_no_broken_link_and_can_be_searched(site):
    assert (site / "index.html").is_file()
    entries = json.loads((site / "search/search_index.json").read_text())["docs"]
    assert {"reference/glossary.html", "encoders.html"} <= {
        each["location"].partition("#")[0] for each in entries if "twin" in each["text"].lower()
    }
