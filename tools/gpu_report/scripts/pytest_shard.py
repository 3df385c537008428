"""A plug-in of pytest that runs one share of the tests, and notes each outcome at once, so that a kill loses none."""

import json
import re
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--shard", help="INDEX/COUNT: run every COUNT-th test, from INDEX on")
    parser.addoption("--outcomes", type=Path, help="the file for the outcomes, each a line of JSON")


def pytest_configure(config: pytest.Config) -> None:
    index, count = map(int, config.getoption("--shard").split("/"))
    config.pluginmanager.register(Shard(index, count, config.getoption("--outcomes")))


class Shard:
    """Writes a line of a test's name, its status and the reason. A later line of a test replaces an earlier one."""

    def __init__(self, index: int, count: int, path: Path) -> None:
        self.share = slice(index, None, count)
        self.path = path

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items[self.share]:
            self._note(item.nodeid, "unfinished")
        items[:] = items[self.share]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._note(report.nodeid, report.outcome, _reason(report))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._note(report.nodeid, report.outcome, _reason(report))

    def _note(self, test: str, status: str, reason: str = "") -> None:
        with self.path.open("a") as file:
            file.write(json.dumps([test, status, reason]) + "\n")


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return next(iter(re.findall(r"^E +(.+)", report.longreprtext, re.MULTILINE)), "")
