"""Turns a resolved config, which holds for any device count, into the one that this launch runs."""

import copy
import shutil
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size

from ge2ae.data.pipeline.large_images import without_working_copies
from ge2ae.engine.compiling import check_compiler
from ge2ae.engine.devices import OPTIM_WRAPPERS, choose_precision, default_workers
from ge2ae.engine.options import VIS_BACKENDS, check_loggers
from ge2ae.engine.sampler import BatchPlan, plan_batches
from ge2ae.utils.cores import processes_on_node
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.logging import log

SHARED_MEMORY = Path("/dev/shm")
#: PyTorch's default, for each worker.
PREFETCHED_BATCHES = 2
#: The share of the free space that prefetching may take. The rest is for the batches in use, and for a second loader.
USABLE_SHARE = 0.5
#: The norm layers in OpenMMLab's registry whose statistics are over all ranks.
SYNC_BATCH_NORMS = ("SyncBN", "MMSyncBN")


def launch_config(resolved: Config, train: bool) -> Config:
    """Return a copy of the config with the precision, batch sizes and loader workers of this launch.

    Without `train`, the copy has no training sections.
    """
    # mmengine renders the config for each log and checkpoint; formatting it takes a second each time.
    cfg = Config(copy.deepcopy(resolved.to_dict()), format_python_code=False)
    cfg.precision_is_automatic = cfg.get("precision", "auto") == "auto"
    cfg.precision = choose_precision(cfg.get("precision", "auto"))
    if train and cfg.get("train_cfg"):
        _set_up_training(cfg)
    else:
        cfg.train_cfg = cfg.train_dataloader = cfg.optim_wrapper = cfg.param_scheduler = None
    checkpoint_hook = cfg.get("default_hooks", {}).get("checkpoint")
    if checkpoint_hook and checkpoint_hook.get("type") == "CheckpointHook":
        checkpoint_hook.type = "Ge2AECheckpointHook"
    # Here and not in the recipes, whose fingerprints it would change while it changes none of their scores.
    if "task" in cfg and _is_plain_accuracy(cfg.get("val_evaluator")):
        cfg.val_evaluator.type = "Ge2AEAccuracy"
    logger_hook = cfg.get("default_hooks", {}).get("logger")
    if logger_hook and logger_hook.get("type") == "LoggerHook":
        # Losses are logged by iteration. mmengine would log scores by epoch, which stays 0 in a schedule of steps.
        logger_hook.setdefault("log_metric_by_epoch", False)
    if cfg.get("log_to"):
        _add_vis_backends(cfg)
    fit_loader = (cfg.get("val_cfg") or {}).get("fit_dataloader")
    for loader in (cfg.get("train_dataloader"), cfg.get("val_dataloader"), fit_loader):
        if loader:
            set_workers(loader, cfg.get("image_size"))
            if cfg.get("full_decoding"):
                without_working_copies(loader.dataset)
    return cfg


def plan_config_batches(cfg: Config, devices: int) -> BatchPlan:
    """Split the config's effective batch over `devices` and steps of accumulation."""
    return plan_batches(cfg.effective_batch_size, devices, cfg.train_dataloader.batch_size)


def _is_plain_accuracy(evaluator: object) -> bool:
    """Tell whether the evaluator is mmpretrain's `Accuracy` with only the options that ours has too."""
    return (
        isinstance(evaluator, dict)
        and evaluator.get("type") == "Accuracy"
        and evaluator.keys() <= {"type", "topk", "collect_device", "prefix"}
    )


def _set_up_training(cfg: Config) -> None:
    if not cfg.get("optim_wrapper"):
        raise ConfigError("train_cfg is set, but this task does not train. Leave it out.")
    if cfg.optim_wrapper.get("type", "OptimWrapper") in ("OptimWrapper", "AmpOptimWrapper"):
        for amp_only in ("loss_scale", "dtype"):
            cfg.optim_wrapper.pop(amp_only, None)
        cfg.optim_wrapper.update(OPTIM_WRAPPERS[cfg.precision])
    if cfg.get("compile_model"):
        check_compiler()
    if "effective_batch_size" in cfg:
        _keep_effective_batch(cfg)


def _keep_effective_batch(cfg: Config) -> None:
    """Set the batch size and the accumulation that give the recipe's effective batch on these devices."""
    plan = plan_config_batches(cfg, get_world_size())
    check_batch_norm(cfg, plan)
    if cfg.optim_wrapper.get("accumulative_counts", plan.accumulation) != plan.accumulation:
        raise ConfigError(
            "optim_wrapper.accumulative_counts follows from effective_batch_size and "
            "train_dataloader.batch_size. Set those two, and leave it out."
        )
    cfg.train_dataloader.batch_size = plan.per_device
    cfg.optim_wrapper.accumulative_counts = plan.accumulation
    if "max_iters" in cfg.train_cfg:  # The recipe counts optimiser steps, and mmengine counts batches.
        cfg.train_cfg.max_iters *= plan.accumulation
        cfg.train_cfg.val_interval = cfg.train_cfg.get("val_interval", 1000) * plan.accumulation
        if cfg.default_hooks.get("checkpoint"):
            cfg.default_hooks.checkpoint.interval *= plan.accumulation


def check_batch_norm(cfg: Config, plan: BatchPlan) -> None:
    """Refuse a batch that gives BatchNorm fewer images than the config's `min_batch_norm_images`."""
    images = plan.per_device
    # On a CPU, SyncBN becomes plain BatchNorm. mmengine's `sync_bn` converts every BatchNorm of the model.
    if torch.cuda.is_available() and (cfg.get("sync_bn") or _has_sync_batch_norm(cfg.model)):
        images *= plan.devices
    if images < cfg.get("min_batch_norm_images", 1):
        raise ConfigError(
            f"This model's BatchNorm cannot train on one image, and the batch is {plan}. "
            "Raise effective_batch_size or train_dataloader.batch_size, or use fewer devices."
        )


def _has_sync_batch_norm(node: object) -> bool:
    """Tell whether a part of a config, at any depth, has the `type` of a synchronised BatchNorm."""
    if isinstance(node, dict):
        type_name = str(node.get("type")).rpartition(".")[2]
        return type_name in SYNC_BATCH_NORMS or any(map(_has_sync_batch_norm, node.values()))
    return isinstance(node, list | tuple) and any(map(_has_sync_batch_norm, node))


def _add_vis_backends(cfg: Config) -> None:
    cfg.visualizer = {"type": "Visualizer", "vis_backends": [{"type": "LocalVisBackend"}], **cfg.get("visualizer", {})}
    for package in check_loggers(cfg):
        cfg.visualizer.vis_backends.append({"type": VIS_BACKENDS[package]})


def set_workers(loader: dict[str, Any], image_size: object) -> None:
    """Fill in a loader's workers and memory pinning, where the user has not set them.

    Args:
        loader: The loader's config, which is changed in place.
        image_size: The side of an 8-bit RGB crop, if the config states one.
    """
    if "num_workers" not in loader:
        loader["num_workers"] = default_workers()
        if isinstance(image_size, int) and "prefetch_factor" not in loader and SHARED_MEMORY.is_dir():
            _fit_shared_memory(loader, batch_bytes=loader.get("batch_size", 1) * 3 * image_size**2)
    loader["persistent_workers"] = loader["num_workers"] > 0 and loader.get("persistent_workers", True)
    loader.setdefault("pin_memory", get_device() != "cpu")


def _fit_shared_memory(loader: dict[str, Any], batch_bytes: int) -> None:
    """Prefetch less, and then start fewer workers, until the batches fit this process's part of shared memory."""
    free = shutil.disk_usage(SHARED_MEMORY).free
    workers = loader["num_workers"]
    batches = int(USABLE_SHARE * free / processes_on_node() / batch_bytes)
    if batches >= workers * PREFETCHED_BATCHES:
        return
    loader["num_workers"] = min(workers, batches)
    if batches:
        loader["prefetch_factor"] = 1
    if batches < workers:
        log(
            f"A loader gets {batches} workers in place of {workers}, since {SHARED_MEMORY} has only {free / 1e9:.2f} "
            "GB free. Give a container more with --shm-size, or set the loader's num_workers."
        )
