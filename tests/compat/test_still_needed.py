"""Each test shows a defect of the unrepaired stack. When one fails, its repair can go."""

import os
import runpy
import sys
from importlib.util import find_spec
from types import SimpleNamespace

from ge2ae.compat import opencv

import mmcv
import numpy as np
import pytest
import torch
from mmengine.dist import init_dist
from mmengine.optim import AmpOptimWrapper
from torch.nn.modules._functions import SyncBatchNorm

from ge2ae.utils.errors import UserError
from tests.helpers.support import python

needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="shows only without a GPU")

UNREPAIRED_IMPORTS = """
for name in ("mmcv.ops", "mmpretrain.models"):
    try:
        __import__(name)
    except Exception as error:
        print(name, repr(error))
"""
SPAWNED_WORKERS = """
import multiprocessing, sys, ge2ae.compat, mmengine.runner, mmseg.models, torch
for method in ("fork", "spawn"):
    cfg = dict(env_cfg=dict(mp_cfg=dict(mp_start_method=method)), log_level="ERROR", experiment_name=method)
    mmengine.runner.Runner(torch.nn.Identity(), sys.argv[1], **cfg)
    worker = multiprocessing.get_context("spawn").Process(target=id, args=(mmseg.models.UPerHead,))
    worker.start()
    worker.join()
    print(worker.exitcode)
"""


def skip_with_compiled_mmcv():
    if find_spec("mmcv._ext").loader is not None:
        pytest.skip("compiled mmcv is installed")


@pytest.mark.slow
def test_the_stock_packages_do_not_import():
    skip_with_compiled_mmcv()
    printed = python("-c", UNREPAIRED_IMPORTS).stdout
    assert "mmcv.ops ModuleNotFoundError" in printed
    assert "mmpretrain.models TypeError" in printed


@pytest.mark.slow
def test_a_spawned_worker_needs_the_repairs_and_gets_them_from_a_runner_that_spawns(tmp_path):
    skip_with_compiled_mmcv()
    assert python("-c", SPAWNED_WORKERS, tmp_path).stdout.split() == ["1", "0"]


@needs_no_gpu
def test_mixed_precision_refuses_the_cpu():
    with pytest.raises(AssertionError, match="only available"):
        AmpOptimWrapper(optimizer=torch.optim.SGD([torch.zeros(1)]))


@needs_no_gpu
def test_the_pytorch_launcher_wants_cuda_even_for_gloo(monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "RANK": "0", "LOCAL_RANK": "0"})
    monkeypatch.setattr("torch.multiprocessing.set_start_method", lambda method: None)
    with pytest.raises((RuntimeError, AttributeError), match=r"(?i)cuda|nvidia"):
        init_dist("pytorch", backend="gloo")


def test_a_broken_opencv_names_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(UserError, match="opencv-python-headless"):
        opencv.require()


def test_sync_batch_norm_sends_an_empty_inputs_own_type(monkeypatch):
    def send(gathered, statistics, *others, **options):
        raise LookupError(statistics.dtype)

    monkeypatch.setattr(torch.distributed, "all_gather", send)
    group, empty = SimpleNamespace(_get_backend_name=lambda: "gloo"), torch.zeros(0, 3, 2, 2, dtype=torch.bfloat16)
    with pytest.raises(LookupError, match="bfloat16"):
        SyncBatchNorm.apply(empty, None, None, None, None, 1e-5, 0.1, group, 2)


def test_mmcv_rescales_a_strip_to_nothing():
    unrepaired = runpy.run_path(mmcv.image.geometric.__file__, run_name="mmcv.image.unrepaired")
    assert unrepaired["rescale_size"]((50_000, 1), (1024, 1024)) == (1024, 0)
    assert mmcv.imrescale(np.zeros((1, 50_000, 3), np.uint8), (1024, 1024)).shape == (1, 1024, 3)
