"""Score a checkpoint, or without one the encoder's own classifier."""

import argparse
from pathlib import Path

from ge2ae.cli.arguments import (
    add_config_arguments,
    check_config_arguments,
    config_overrides,
    print_scores,
    set_inputs,
    set_stock_inputs,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, trains=False)
    parser.add_argument("checkpoint", nargs="?", type=Path, help="a .pth file, or a run's folder for its last one")


def run(args: argparse.Namespace) -> None:
    check_config_arguments(args)
    from ge2ae.compat.distributed import dist_timeout, join_process_group

    from ge2ae.config.loading import load_config
    from ge2ae.engine.checkpoint import LAST_CHECKPOINT_NAME, last_checkpoint
    from ge2ae.engine.dist import run_on_rank_zero
    from ge2ae.runs import checkpoints, series, stock

    cfg = load_config(args.config, config_overrides(args))
    checkpoint = args.checkpoint
    if checkpoint and checkpoint.is_dir():
        checkpoint = last_checkpoint(checkpoint) or checkpoint / LAST_CHECKPOINT_NAME
    beside = checkpoint.parent if checkpoint else Path("work_dirs", Path(args.config).stem)
    folder = args.work_dir or beside / "test"
    if "task" in cfg:
        if checkpoint and not cfg.get("encoder"):
            cfg.update(checkpoints.checkpoint_inputs(checkpoint))
        set_inputs(cfg, args)
        join_process_group(args.launcher, dist_timeout(cfg))
        if checkpoint:  # A wrong path must cost no download.
            run_on_rank_zero(lambda: checkpoints.read_details(checkpoint))
        for variant, record in series.test(series.plan_runs(cfg), folder, checkpoint, args.launcher):
            print_scores(record.metrics, variant)
    else:
        set_stock_inputs(cfg, args)
        print_scores(stock.test(cfg, folder, checkpoint, args.launcher))
