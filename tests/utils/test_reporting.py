"""The output of one command or call: what is said once, when a line of progress is due, and what is left as it was."""

import logging
import re
import threading
import time
import warnings
from types import SimpleNamespace

import pytest
from mmengine.logging import MMLogger
from mmengine.runner.checkpoint import load_state_dict
from torch import nn

from ge2ae.data.sources.progress import ByteProgress
from ge2ae.utils.logging import Progress, detail, log, logger, track_progress, warn
from ge2ae.utils.reporting import reporting
from tests.helpers.support import python
from tests.helpers.terminals import shown

UNTOUCHED = """
import logging, sys, warnings

def state():
    hooks = warnings.showwarning, warnings.formatwarning, logging.getLogRecordFactory(), sys.stdout, sys.stderr
    return hooks, list(warnings.filters), logging.root.level, [*logging.root.handlers, *logging.lastResort.filters]

before = state()
import ge2ae, ge2ae.cli
from ge2ae.utils.reporting import reporting

ge2ae.cli.build_parser()
assert not {"rich", "torch"} & set(sys.modules)
assert state() == before
with reporting():
    timm = logging.getLogger("timm")
    timm.handle(timm.makeRecord("timm", logging.WARNING, logging.__file__, 1, "unseen", (), None))
    logging.getLogger("mine").warning("my own")
assert state() == before
logging.getLogger("timm").warning("afterwards")
"""


def test_importing_and_calling_leave_the_programs_warnings_and_logging_as_they_were():
    done = python("-c", UNTOUCHED)
    assert (done.returncode, done.stderr) == (0, "my own\nafterwards\n")


def test_a_note_is_shown_once_in_each_call_and_an_error_always(capsys):
    for _ in range(2):
        with reporting():
            log("a. b.", covers=["b."])
            with reporting():
                for _ in range(2):
                    log("b.")
                    warn("c.")
                    detail("d.")
                    logger.error("e.")
            warn("c.")
        assert capsys.readouterr().err.split("\n") == ["a. b.", "c.", "e.", "e.", ""]


def test_verbose_shows_all_and_ends_with_its_call(capsys):
    with reporting(verbose=True):
        for say in (log, log, detail):
            say("a")
    detail("b")
    assert capsys.readouterr().err == "a\na\na\n"
    assert logger.level == logging.INFO


def test_calls_that_overlap_in_threads_restore_the_hooks():
    before = warnings.showwarning, logging.getLogRecordFactory(), logger.level
    has_entered, may_leave = threading.Event(), threading.Event()

    def call():
        with reporting(verbose=True):
            has_entered.set()
            may_leave.wait()

    thread = threading.Thread(target=call)
    with reporting(verbose=True):
        thread.start()
        has_entered.wait()
    may_leave.set()
    thread.join()
    assert (warnings.showwarning, logging.getLogRecordFactory(), logger.level) == before


def test_mmengines_errors_and_its_word_on_unloaded_weights_are_shown(capsys):
    MMLogger.get_instance("a logger of this test")
    with reporting():
        load_state_dict(nn.Linear(1, 1), {}, logger="current")
        MMLogger.get_current_instance().error("it broke")
    printed = capsys.readouterr()
    assert "missing keys in source state_dict: weight, bias" in printed.err
    assert "it broke" in printed.err
    assert printed.out == ""


@pytest.mark.parametrize(("seconds", "lines"), [(9, []), (15, [10, 15]), (300, [10, 20, 40, 80, 140, 200, 260, 300])])
def test_lines_of_progress_thin_out_to_one_a_minute(seconds, lines, monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("ge2ae.utils.logging.time", clock)
    progress = Progress("step", seconds)
    for clock.now in range(1, seconds + 1):
        progress.update(clock.now)
    found = re.findall(r"step (\d+)/\d+  .* spent, 0:(\d\d):(\d\d) left\n", capsys.readouterr().err)
    assert [(int(done), 60 * int(minutes) + int(rest)) for done, minutes, rest in found] == [
        (done, seconds - done) for done in lines
    ]


def _download_and_give_up(arguments):
    with reporting():
        download = ByteProgress("a.tar", 10**7)
        for step in range(1, 7):
            time.sleep(0.2)
            download.update(step * 10**6)
            log(f"note {step}")
        del download
        for item in track_progress(range(100), "files", 100):
            time.sleep(0.2)
            if item == 5:
                break
        print("result")


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_download_has_a_bar_and_work_that_is_given_up_leaves_none(encoding):
    terminal = shown(main=_download_and_give_up, encoding=encoding)
    bar = "[━╸╺]+" if encoding == "utf-8" else "[- ]+"
    assert any(re.match(rf"a.tar +{bar} +\d.0 MB/10.0 MB +0:00:\d\d left +[\d.]+ .B/s", line) for line in terminal.seen)
    assert any(re.match(rf"files +{bar} +\d/100", line) for line in terminal.seen)
    assert terminal.lines == [*(f"note {step}" for step in range(1, 7)), "result"]
