"""Train from a config, and score the result."""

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
from ge2ae.utils.logging import log
from ge2ae.utils.values import drop_none


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, trains=True)
    parser.add_argument("--seed", type=int, help="the random seed (default: the config's, which is 0)")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="go on from the folder's last checkpoint, if it has one, or from this one",
    )
    parser.add_argument(
        "--no-validate", action="store_true", help="train or fit the model and write it, but do not score it"
    )
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate with the batch size, as our configs do anyway",
    )


def run(args: argparse.Namespace) -> None:
    check_config_arguments(args)
    from ge2ae.compat.distributed import dist_timeout, join_process_group

    from ge2ae.config.loading import load_config
    from ge2ae.runs import series, stock
    from ge2ae.runs.folder import RunFolder
    from ge2ae.runs.resume import stored_pins

    cfg = load_config(args.config, config_overrides(args) | drop_none({"randomness.seed": args.seed}))
    folder = args.work_dir or Path(cfg.get("work_dir") or Path("work_dirs", Path(args.config).stem))
    if args.auto_scale_lr and cfg.get("auto_scale_lr"):
        cfg.auto_scale_lr.enable = True
    resume = bool(args.resume or cfg.get("resume"))
    checkpoint = None if args.resume in (None, "auto") else Path(args.resume)
    validate = not args.no_validate
    if "task" in cfg:
        set_inputs(cfg, args)
        join_process_group(args.launcher, dist_timeout(cfg))
        fits = series.plan_runs(cfg, stored_pins(cfg, RunFolder(folder), checkpoint))
        for variant, record in series.train(fits, folder, resume, args.launcher, validate, checkpoint):
            print_scores(record.metrics, variant)
    else:
        set_stock_inputs(cfg, args)
        scores = stock.train(cfg, folder, resume, launcher=args.launcher, validate=validate, checkpoint=checkpoint)
        print_scores(scores)
    log(f"The run is in {folder}.")
