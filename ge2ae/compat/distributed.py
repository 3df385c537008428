"""Defect: mmengine's distributed training assumes CUDA, and lets the ranks' buffers drift apart."""

import atexit
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, ClassVar, get_args
from weakref import WeakKeyDictionary

from ge2ae.compat.gloo_exit import let_gloo_finish_at_exit
from ge2ae.compat.gloo_interface import gloo_interface

import torch
from mmengine.dist import broadcast, get_dist_info, init_dist, is_distributed
from mmengine.hooks import Hook
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.runner import Runner
from submitit.slurm.slurm import SlurmJobEnvironment
from torch import nn
from torch.distributed import PrefixStore, ProcessGroup
from torch.distributed.distributed_c10d import _get_default_store

from ge2ae.utils.errors import ConfigError
from ge2ae.utils.exits import is_clean_exit
from ge2ae.utils.gpus import refuse_unusable_gpus
from ge2ae.utils.launcher import Launcher
from ge2ae.utils.slurm_port import port_of_job

DEFAULT_DIST_TIMEOUT = timedelta(minutes=30)
_host_groups: WeakKeyDictionary[ProcessGroup, Any] = WeakKeyDictionary()


def dist_timeout(cfg: Mapping[str, Any], otherwise: timedelta = DEFAULT_DIST_TIMEOUT) -> timedelta:
    """Return how long a rank waits for another, by the config or else `otherwise`."""
    seconds = cfg.get("env_cfg", {}).get("dist_cfg", {}).get("timeout")
    if seconds is not None and (not isinstance(seconds, int | float) or seconds <= 0):
        raise ConfigError(f"env_cfg.dist_cfg.timeout is {seconds!r}. Give a positive number of seconds.")
    return timedelta(seconds=seconds) if seconds else otherwise


def join_process_group(launcher: str, timeout: timedelta = DEFAULT_DIST_TIMEOUT) -> None:
    """Join the other ranks, over NCCL on GPUs and over gloo without. mmengine leaves a group that exists alone.

    Args:
        launcher: What started the ranks, as a `Launcher` names it. With `none`, this process is alone.
        timeout: How long a rank waits for another.
    """
    if launcher not in get_args(Launcher):
        raise ConfigError(f"Unknown launcher {launcher!r}. Choose from: {', '.join(get_args(Launcher))}.")
    refuse_unusable_gpus()
    if launcher == "none" or is_distributed():
        return
    if launcher == "slurm":
        os.environ.update(_variables_from_slurm())
        launcher = "pytorch"
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise ConfigError("--launcher pytorch needs torchrun's variables. Start it by tools/dist_train.sh.")
    if torch.cuda.is_available():
        _join_over_nccl(launcher, timeout)
        host_group(timeout)
    elif launcher == "pytorch":
        _join_over_gloo(timeout)
    else:
        raise ConfigError(f"--launcher {launcher} needs GPUs. Without them, use tools/dist_train.sh.")
    let_gloo_finish_at_exit()


def host_group(timeout: timedelta = DEFAULT_DIST_TIMEOUT) -> ProcessGroup | None:
    """Return a group of all ranks over gloo for values on the host, or `None` if the default group will do.

    NCCL would queue such values behind the GPU's work, and wait for that.
    """
    if not is_distributed() or torch.distributed.get_backend() != "nccl":
        return None
    world: Any = torch.distributed.group.WORLD
    if world not in _host_groups:
        with gloo_interface(_get_default_store(), *get_dist_info()):
            _host_groups[world] = torch.distributed.new_group(backend="gloo", timeout=timeout)
    return _host_groups[world]


def _join_over_gloo(timeout: timedelta) -> None:
    """Do as `init_process_group` does, but meet at the store first, since the interface is agreed on there."""
    store, rank, ranks = next(torch.distributed.rendezvous("env://", timeout=timeout))
    store.set_timeout(timeout)
    store = PrefixStore("default_pg", store)
    with gloo_interface(store, rank, ranks):
        torch.distributed.init_process_group("gloo", timeout=timeout, store=store, rank=rank, world_size=ranks)


def _join_over_nccl(launcher: str, timeout: timedelta) -> None:
    if int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > torch.cuda.device_count():
        raise ConfigError(f"This machine has {torch.cuda.device_count()} GPUs. Start one process for each.")
    if launcher == "pytorch":  # `init_dist` would choose to spawn workers, and each rank then warn that it forks them.
        gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(gpu)
        torch.distributed.init_process_group("nccl", timeout=timeout, device_id=gpu)
    else:
        init_dist(launcher, backend="nccl", timeout=int(timeout.total_seconds()))
    atexit.register(_leave_process_group)


def _leave_process_group() -> None:
    """Leave on a clean exit only. After a failure, NCCL would wait for collectives that the others never join."""
    if is_distributed() and is_clean_exit():
        torch.distributed.destroy_process_group()


class _SlurmStep(SlurmJobEnvironment):
    """The environment of a Slurm step, which may run on only some of its job's nodes."""

    _env: ClassVar = {**SlurmJobEnvironment._env, "nodes": "SLURM_STEP_NODELIST"}


def _variables_from_slurm() -> dict[str, str]:
    """Derive torchrun's variables from srun's. mmengine's own reading needs CUDA, and gives every job the same port."""
    if "SLURM_PROCID" not in os.environ:
        raise ConfigError("--launcher slurm needs srun's variables. Start it by tools/slurm_train.sh.")
    job = _SlurmStep() if "SLURM_STEP_NODELIST" in os.environ else SlurmJobEnvironment()
    visible_gpus = torch.cuda.device_count()  # With --gpus-per-task, a task sees its own alone, as number 0.
    return {
        "RANK": str(job.global_rank),
        "LOCAL_RANK": str(job.local_rank % visible_gpus if visible_gpus else job.local_rank),
        "WORLD_SIZE": str(job.num_tasks),
        "MASTER_ADDR": os.environ.get("MASTER_ADDR", job.hostnames[0]),
        "MASTER_PORT": os.environ.get("MASTER_PORT", port_of_job(job.raw_job_id, os.environ.get("SLURM_STEP_ID", "0"))),
    }


def wrap_for_cpu(model: nn.Module, find_unused_parameters: bool) -> nn.Module:
    """Wrap a model in DDP without device ids, and with plain BatchNorm, since SyncBN has no CPU kernel."""
    return MMDistributedDataParallel(
        revert_sync_batchnorm(model), broadcast_buffers=False, find_unused_parameters=find_unused_parameters
    )


class BroadcastBuffersHook(Hook):
    """Validates with rank 0's BatchNorm statistics, which are the ones that a checkpoint holds."""

    def before_val(self, runner: Runner) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)
