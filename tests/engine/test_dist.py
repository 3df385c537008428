"""Runs over several nodes, and ranks that fail, die or fall silent."""

import os
import re
import shutil
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch

from ge2ae.engine import dist
from tests.engine.support import ENDLESS, dist_train
from tests.helpers.processes import TIMEOUT_SECONDS, Ranks, free_port, last_saved, run, wait_until
from tests.helpers.support import ROOT, record

pytestmark = pytest.mark.slow

FAILING_HOOK = """
import os, signal
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class FailOnRankOne(Hook):
    def after_train_iter(self, runner, **outputs):
        if runner.rank == 1 and runner.iter == 2:
            if os.environ["HOW"] == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError("a bad GPU")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks in /proc")
def test_when_one_rank_dies_the_launch_ends(pretraining, tmp_path):
    with dist_train(pretraining(tmp_path, ENDLESS), 2) as launcher:
        wait_until(lambda: last_saved(tmp_path) or launcher.poll())
        ranks = [
            pid for path in Path(f"/proc/{launcher.pid}/task").glob("*/children") for pid in path.read_text().split()
        ]
        os.kill(int(ranks[-1]), signal.SIGKILL)
        printed = launcher.communicate(timeout=60)[1]
    assert launcher.returncode == 128 + signal.SIGKILL
    assert "ended by SIGKILL" in printed
    assert not any(Path("/proc", pid).exists() for pid in ranks)


def test_two_nodes_with_no_folder_in_common_score_as_one_does(shapes, encoder_file, tmp_path):
    def command(node):
        data = shutil.copytree(shapes["masks"], tmp_path / node / "data")
        inputs = ["--encoder", shutil.copy(encoder_file, data.parent), "--data-root", data]
        small = ["--cfg-options", "image_size=32", "train_cfg.max_iters=6", "model.decode_head.channels=8"]
        return ["train", "segmentation/upernet_quick.py", *inputs, "--work-dir", tmp_path / node / "run", *small]

    shared = {"NNODES": "2", "MASTER_ADDR": "127.0.0.1", "PORT": str(free_port())}
    for launcher in [dist_train(command(f"node{rank}"), 1, NODE_RANK=str(rank), **shared) for rank in (0, 1)]:
        printed = launcher.communicate(timeout=TIMEOUT_SECONDS)[1]
        assert launcher.returncode == 0, printed
    run(2, *command("one"))
    two_nodes, one = record(tmp_path / "node0/run"), record(tmp_path / "one/run")
    assert two_nodes["metrics"] == one["metrics"]
    assert two_nodes["hardware"]["devices"] == 2


def test_when_a_rank_on_another_node_fails_or_is_killed_this_node_ends_with_the_cause(
    pretraining, tmp_path, monkeypatch
):
    (tmp_path / "failing.py").write_text(FAILING_HOOK)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    base, imports = str(ROOT / "mm_configs/pretrain/ge2ae_own-images.py"), ["ge2ae.plugin", "failing"]
    (config := tmp_path / "config_that_fails.py").write_text(f"_base_ = {base!r}\ncustom_imports = dict({imports=})")
    for how, cause in (("raise", r"rank 1 on \S+ failed: ValueError\('a bad GPU'\)"), ("kill", "was killed")):
        shared = {"NNODES": "2", "MASTER_ADDR": "127.0.0.1", "PORT": str(free_port()), "HOW": how}
        line = ["train", config, *pretraining(tmp_path / how, ENDLESS, "default_hooks.fail.type=FailOnRankOne")[2:]]
        nodes = [dist_train(line, 1, NODE_RANK=str(rank), **shared) for rank in (0, 1)]
        first, _ = (node.communicate(timeout=TIMEOUT_SECONDS)[1] for node in nodes)
        assert [node.returncode for node in nodes] == [1, 1 if how == "raise" else 128 + signal.SIGKILL], first
        assert re.search(f"ge2ae: rank 0 on .* ends, since .*{cause}", first), first
        assert "Traceback" not in first


def test_a_rank_waits_for_a_silent_one_as_long_as_the_config_says(pretraining, tmp_path):
    with Ranks(2, *pretraining(tmp_path, ENDLESS, "env_cfg.dist_cfg.timeout=10")) as ranks:
        ranks.wait_until(lambda: last_saved(tmp_path))
        os.kill(ranks.processes[1].pid, signal.SIGSTOP)
        ranks.processes[0].join(60)
        assert ranks.processes[0].exitcode == 1


def _decide_beside_a_gpu_group(arguments):
    """Any use of the default group, which stands for NCCL, fails on the second rank."""
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=60))
    on_host = torch.distributed.new_group(backend="gloo")
    dist.host_group = lambda: on_host
    torch.distributed.group.WORLD.set_timeout(timedelta(seconds=0.1))
    assert dist.run_on_rank_zero(lambda: time.sleep(1) or "decided") == "decided"
    torch.distributed.barrier(on_host)
    os._exit(0)


def test_ranks_wait_for_a_decision_on_the_host_where_they_notice_a_signal_or_a_lost_peer():
    with Ranks(2, main=_decide_beside_a_gpu_group) as ranks:
        assert ranks.statuses() == [0, 0]
