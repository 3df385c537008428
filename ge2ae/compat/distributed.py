"""Defect: mmengine's distributed training assumes CUDA, and lets the ranks' buffers drift apart."""

import os
from datetime import timedelta

from ge2ae.compat.gloo_exit import let_gloo_finish_at_exit

import torch
from mmengine.dist import broadcast, init_dist, is_distributed
from mmengine.hooks import Hook
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.runner import Runner
from submitit.slurm.slurm import SlurmJobEnvironment
from torch import nn

from ge2ae.utils.errors import UserError
from ge2ae.utils.slurm_port import port_of_job


def join_process_group(launcher: str, patience: timedelta = timedelta(minutes=30)) -> None:
    """Use NCCL on GPUs and gloo without. mmengine leaves a group that exists alone.

    `patience` is how long a rank waits for another.
    """
    if launcher == "none" or is_distributed():
        return
    if launcher == "slurm":
        os.environ.update(_variables_from_slurm())
        launcher = "pytorch"
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise UserError("--launcher pytorch needs torchrun's variables. Start it by tools/dist_train.sh.")
    if torch.cuda.is_available():
        if int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > torch.cuda.device_count():
            raise UserError(f"This machine has {torch.cuda.device_count()} GPUs. Start one process for each.")
        init_dist(launcher, backend="nccl", timeout=int(patience.total_seconds()))
    elif launcher == "pytorch":
        torch.distributed.init_process_group("gloo", timeout=patience)
        let_gloo_finish_at_exit()
    else:
        raise UserError(f"--launcher {launcher} needs GPUs. Without them, use tools/dist_train.sh.")


def _variables_from_slurm() -> dict[str, str]:
    """Those that torchrun would set. mmengine's own reading needs CUDA, and gives every job the same port."""
    if "SLURM_PROCID" not in os.environ:
        raise UserError("--launcher slurm needs srun's variables. Start it by tools/slurm_train.sh.")
    job = SlurmJobEnvironment()
    return {
        "RANK": str(job.global_rank),
        "LOCAL_RANK": str(job.local_rank),
        "WORLD_SIZE": str(job.num_tasks),
        "MASTER_ADDR": os.environ.get("MASTER_ADDR", job.hostnames[0]),
        "MASTER_PORT": os.environ.get("MASTER_PORT", port_of_job(job.raw_job_id)),
    }


def wrap_for_cpu(model: nn.Module, find_unused_parameters: bool) -> nn.Module:
    """DDP without device ids, and with plain BatchNorm, since SyncBN has no CPU kernel."""
    return MMDistributedDataParallel(
        revert_sync_batchnorm(model), broadcast_buffers=False, find_unused_parameters=find_unused_parameters
    )


class BroadcastBuffersHook(Hook):
    """Validates with rank 0's BatchNorm statistics, which are the ones that a checkpoint holds."""

    def before_val(self, runner: Runner) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)
