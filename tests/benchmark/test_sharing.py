"""Several names and several callers in one benchmark's folder."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch import nn

import ge2ae
from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.leaderboard import Leaderboard
from ge2ae.leaderboard.load import Run
from ge2ae.utils.locks import lock
from tests.helpers.results import result, with_encoder
from tests.helpers.support import python

#: It ends without waiting for its threads. Its module has no tensors, as an encoder that is yet to be trained has none.
TWO_THREADS = """
import sys, threading, ge2ae
from torch import nn

def evaluate(module, task, out):
    board = ge2ae.evaluate({"mine": module}, [task], out=out, encoder_options={"size": 8})
    sys.stdout.write(f"{board.run_folder('mine', 'knn')} ")

module = nn.AvgPool2d(4)
for _ in range(2):
    threading.Thread(target=evaluate, args=(module, *sys.argv[1:])).start()
"""


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        (["a", "b"], {"a": 60, "b": 80}),
        (["a", "a"], {"a": 70}),
        (["p0", "p1"], {"p0": 70}),
        (["a", "p1"], {"a": 60, "p1": 80}),
    ],
)
def test_seeds_of_one_method_share_a_row_unless_the_user_names_them_apart(names, rows):
    records = [
        with_encoder(result(60 + 20 * seed, name, group="method", pretrain_seed=seed), source=f"p{seed}?size=32")
        for seed, name in enumerate(names)
    ]
    runs = [Run(each, Path(f"run{each.pretrain_seed}")) for each in records]
    board = Leaderboard(build_board(runs), {each.run_key: each.encoder.name for each in records})
    assert {row["encoder"]: row["mean"] for row in board.rows} == rows
    for name in names:
        assert board.run_folder(name, "finetune") == Path(f"run{names.index(name)}")


def test_a_lock_keeps_out_another_thread(tmp_path):
    def gets_it():
        with lock(tmp_path / "lock", wait=False) as held:
            return held

    with ThreadPoolExecutor(1) as pool:
        with lock(tmp_path / "lock", wait=True):
            assert not pool.submit(gets_it).result()
        assert pool.submit(gets_it).result()


@pytest.mark.slow
def test_two_threads_with_one_module_share_a_run_which_is_then_finished(shapes, tmp_path, capsys):
    task = f"knn:{shapes['classes']}"
    done = python("-c", TWO_THREADS, task, tmp_path)
    (run,) = tmp_path.glob("runs/*")
    assert done.stdout.split() == [str(run)] * 2, done.stderr
    (log,) = tmp_path.glob("jobs/*/log.txt")
    assert log.read_text().count("Log: ") == 1
    ge2ae.evaluate({"mine": nn.AvgPool2d(4)}, [task], out=tmp_path, encoder_options={"size": 8}, dry_run=True)
    assert "1 done, 0 to run" in capsys.readouterr().out
    assert len(list(tmp_path.glob("modules/*"))) == 1
