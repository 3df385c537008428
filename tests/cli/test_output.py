"""What the commands show on a terminal, in a log and in a notebook."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers.processes import free_port
from tests.helpers.support import ge2ae, record
from tests.helpers.terminals import Terminal, shown

pytestmark = pytest.mark.slow

#: An encoder that takes its time over real images, and makes each library warn in the way that it does.
NOISY = """
import logging, time, warnings, torch
from huggingface_hub.utils import logging as hub_logging
from mmengine.logging import print_log
from transformers.utils import logging as transformers_logging

LOGGERS = [logging.getLogger("timm.models"), transformers_logging.get_logger(), hub_logging.get_logger()]

class Noisy(torch.nn.Conv2d):
    def forward(self, images):
        if images.shape[2] == 24 and len(images) == 2:
            time.sleep(0.2)
            torch.nn.Linear(0, 1)
            for library in LOGGERS:
                library.handle(library.makeRecord(library.name, 30, torch.__file__, 1, "library chatter", (), None))
            print_log("mmengine chatter", "current", logging.WARNING)
            warnings.warn("my_own_[red]warning\\x1b[2J")
        return super().forward(images)

def build(width=8):
    return Noisy(3, width, 8, 8)

def wide():
    return build(12)
"""
NOISE = ("zero-element tensors", "library chatter", "mmengine chatter")
#: One word, since the path before it decides where a terminal wraps the line.
OWN_WARNING = r"my_own_[red]warning\x1b[2J"
SLOWLY = ["--precision", "fp32", "--cfg-options", "image_size=24", "val_dataloader.batch_size=2"]
SLOWLY += ["val_cfg.fit_dataloader.batch_size=2"]
TINY = ["--arch", "micro", "--image-size", 16, "--patch-size", 4, "--batch-size", 8, "--watch-every", 0]
TIME_LEFT = r" +[━╸╺]+ +\d+/\d+ +\d:\d\d:\d\d left"


@pytest.fixture
def nets(tmp_path):
    (tmp_path / "nets.py").write_text(NOISY)
    return f"py:{tmp_path / 'nets.py'}"


def has_seen(terminal, pattern):
    return any(re.match(pattern, line) for line in terminal.seen)


def test_a_benchmark_shows_bars_and_leaves_each_note_once_and_the_summary(nets, shapes, tmp_path):
    encoders = [f"--encoder=[b]one={nets}:build", f"--encoder=two={nets}:wide"]
    tasks = [f"--task={kind}:{shapes['classes']}" for kind in ("knn", "linear")]
    terminal = shown("benchmark", *encoders, *tasks, "--out", tmp_path / "out", *SLOWLY, columns=60)

    assert has_seen(terminal, rf"runs{TIME_LEFT}")
    assert has_seen(terminal, r"\[b\]one, knn on shapes-classes")
    assert has_seen(terminal, rf"  features, batches{TIME_LEFT}")
    assert not re.search("━|spent|Finished|Log: ", terminal.text)
    assert terminal.text.count("Groups: ") == 1
    assert terminal.text.count(OWN_WARNING) == 1
    for noise in NOISE:
        assert noise.encode() not in terminal.raw
    for run in tmp_path.glob("out/runs/*"):
        (row,) = (line for line in terminal.lines if line.startswith(record(run)["encoder"]["name"] + "  "))
        assert f"{record(run)['metrics']['top1']:.1f}" in row
    for job in tmp_path.glob("out/jobs/knn*"):
        assert {path.name for path in job.iterdir()} == {"job.json", "state.json", "log.txt", "lock"}
        assert all(each in (job / "log.txt").read_text() for each in (*NOISE, "Encoding 16 images"))


def test_a_log_gets_whole_lines_and_standard_output_only_markdown(nets, shapes, tmp_path, capfd):
    tasks = [f"--task={kind}:{shapes['classes']}" for kind in ("knn", "linear")]
    assert ge2ae("benchmark", f"--encoder=one={nets}:build", *tasks, "--out", tmp_path / "out", *SLOWLY) == 0
    printed = capfd.readouterr()
    assert printed.out.strip() == (tmp_path / "out/leaderboard.md").read_text().partition("<!-- ge2ae-")[0].strip()
    assert not re.search(f"[\r\x1b]|{'|'.join(NOISE)}", printed.err)
    assert printed.err.count("Groups: ") == printed.err.count(OWN_WARNING) == 1
    assert "\n[2/2] Finished: one, linear on shapes-classes" in printed.err


@pytest.mark.parametrize("flags", [[], ["--verbose"]])
def test_what_a_run_holds_back_is_in_its_log_file_and_shown_if_verbose(flags, nets, shapes, tmp_path):
    inputs = ["--encoder", f"{nets}:build", "--data-root", shapes["classes"], "--work-dir", tmp_path / "run"]
    terminal = shown("train", "classification/knn_quick.py", *inputs, *flags, *SLOWLY, piped=tmp_path / "scores")
    (log,) = tmp_path.glob("run/*/*.log")
    for held_back in (*NOISE, "Encoding 16 images", "System environment"):
        assert held_back in log.read_text()
        assert (held_back.encode() in terminal.raw) == bool(flags)
    assert OWN_WARNING.encode() in terminal.raw
    (scores,) = (tmp_path / "scores").read_text().splitlines()
    assert scores.startswith(f"top1 {record(tmp_path / 'run')['metrics']['top1']:.4g}  ")


def test_ctrl_c_saves_and_leaves_the_cursor_and_no_bar(shapes, tmp_path):
    workers = ["--cfg-options", "train_dataloader.num_workers=1", "train_dataloader.persistent_workers=False"]
    with Terminal("pretrain", shapes["none"], "--out", tmp_path, *TINY, "--epochs", 5000, *workers) as terminal:
        terminal.wait_until(lambda: has_seen(terminal, rf"step{TIME_LEFT}"))
        assert not terminal.screen.cursor.hidden  # So even a kill leaves it.
        terminal.press_ctrl_c()
        assert terminal.finish() == 130
    assert not terminal.screen.cursor.hidden
    assert "━" not in terminal.text
    assert "Saving at the next step" in terminal.text
    assert terminal.lines[-1] == "ge2ae: stopped by SIGINT."


def test_two_ranks_share_a_terminal(shapes, tmp_path):
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    places = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(2)]
    flags = [*TINY, "--epochs", 20, "--launcher", "pytorch", "--cfg-options", "train_dataloader.num_workers=0"]
    terminal = shown("pretrain", shapes["none"], "--out", tmp_path, *flags, places=places)
    assert has_seen(terminal, rf"step{TIME_LEFT}")
    assert "━" not in terminal.text
    for once in ("× 2 devices", "step 40/40", "The encoder is"):
        assert terminal.text.count(once) == 1


def test_a_dumb_terminal_gets_lines(shapes, tmp_path):
    terminal = shown("pretrain", shapes["none"], "--out", tmp_path, *TINY, "--epochs", 1, places=[{"TERM": "dumb"}])
    assert not re.search(rb"\x1b|\r(?!\n)", terminal.raw)
    assert "step 2/2" in terminal.text


def test_a_notebook_gets_bars_without_widgets_and_each_board_once(nets, shapes, tmp_path):
    options = {"image_size": 24, "val_dataloader.batch_size": 2, "val_cfg.fit_dataloader.batch_size": 2}
    evaluate = (
        f"ge2ae.evaluate({{'<b>one': '{nets}:build'}}, ['knn:{shapes['classes']}'], out='board', cfg_options={options})"
    )
    sizes = "arch='micro', image_size=16, patch_size=4, batch_size=8, epochs=20, watch_every=0"
    cells = [
        f"import sys, ge2ae; sys.modules['ipywidgets'] = None; ge2ae.pretrain('{shapes['none']}', out='run', {sizes});",
        f"board = {evaluate}",
        evaluate,
    ]
    frames = []

    class Client(NotebookClient):
        def process_message(self, message, cell, cell_index):
            frames.append((cell_index, message["content"].get("data", {}).get("text/html", "")))
            return super().process_message(message, cell, cell_index)

    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    Client(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    def has_drawn(cell, pattern):
        return any(
            re.search(rf"<progress value[^<]*</progress> {pattern}.* left", html) for at, html in frames if at == cell
        )

    assert has_drawn(0, "step")
    assert has_drawn(1, "&lt;b&gt;one, knn on shapes-classes.*features")
    for cell, boards in zip(notebook.cells, (0, 1, 1), strict=True):
        html = "".join(output.get("data", {}).get("text/html", "") for output in cell.outputs)
        assert html.count("<table") == boards
        assert "<progress" not in html
        assert not re.search(f"[\r\x1b]|{'|'.join(NOISE)}", "".join(output.get("text", "") for output in cell.outputs))
    warned = [output.text for cell in notebook.cells for output in cell.outputs if output.get("name") == "stderr"]
    assert OWN_WARNING in "".join(warned)
    assert "Groups: " not in "".join(warned)
