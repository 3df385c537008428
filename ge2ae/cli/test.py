"""Score a finished run on new labelled data. With a config, score a checkpoint or the encoder's own classifier."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ge2ae.cli.arguments import (
    add_config_arguments,
    check_config_arguments,
    config_overrides,
    data_options,
    print_scores,
    set_inputs,
    set_stock_inputs,
)
from ge2ae.data.options import check_data
from ge2ae.records.result import CONFIG_NAME, MODEL_NAME, RECORD_NAME
from ge2ae.utils.errors import CheckpointError, ConfigError
from ge2ae.utils.imports import import_openmmlab
from ge2ae.utils.logging import is_first_rank, log
from ge2ae.utils.screens import print_fitted

if TYPE_CHECKING:
    from ge2ae.inference.testing import Test
    from ge2ae.runs.testing.data import Request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, trains=False)
    parser.add_argument(
        "checkpoint", nargs="?", type=Path, help="after a config: a .pth file, or a run's folder for its last one"
    )
    parser.add_argument(
        "--rename-class",
        action="append",
        default=[],
        metavar="CLASS=NAME",
        help="read a class of the data as the model's class NAME",
    )
    parser.add_argument(
        "--skip-unknown-classes", action="store_true", help="do not score the classes that the model does not know"
    )


def run(args: argparse.Namespace) -> None:
    if folder := _finished_run(args):
        _test_run(args, folder)
    else:
        _test_config(args)


def _finished_run(args: argparse.Namespace) -> Path | None:
    """Return the folder of the run whose stored model the arguments mean, or `None` if they mean a config's model."""
    first = Path(args.config)
    if args.checkpoint is None:
        if first.suffix == ".pth":
            config = first.with_name(CONFIG_NAME)
            raise ConfigError(f"{first} is a checkpoint, which needs a config: `ge2ae test {config} {first}`.")
        if first.is_dir():
            return first
        is_own_config = first.name == CONFIG_NAME and not args.encoder and first.with_name(RECORD_NAME).is_file()
        return first.parent if first.name in (MODEL_NAME, RECORD_NAME) or is_own_config else None
    if first.is_dir():
        raise ConfigError(f"{first} is a folder, so it takes no checkpoint. Name the new data with --data-root DIR.")
    if args.checkpoint.name == MODEL_NAME:
        return args.checkpoint.parent
    has_no_checkpoint = (args.checkpoint / RECORD_NAME).is_file() and not any(args.checkpoint.glob("*.pth"))
    return args.checkpoint if has_no_checkpoint else None


def _test_run(args: argparse.Namespace, folder: Path) -> None:
    if args.encoder or args.encoder_option:
        raise ConfigError(f"The model in {folder} has its own encoder. Leave out --encoder and its options.")
    if not (folder / RECORD_NAME).is_file():
        raise CheckpointError(
            f"{folder} has no {RECORD_NAME}. Give the folder of a finished run, as a benchmark has them in runs/. For "
            "a run that has not finished, give its config and then its folder."
        )
    if args.data_root:
        check_data(args.data_root, data_options(args, args.data_root))
    import_openmmlab()
    from ge2ae.inference import testing

    if args.checkpoint:
        _check_is_recipe_of(args.config, folder)
    if args.config.endswith(".py"):
        log(f"The model in {folder} is scored with the recipe that it keeps.")
    name = args.data_root or testing.finished_record(folder).dataset.name
    _print(testing.test_run(folder, _request(args, name), args.work_dir, config_overrides(args), args.launcher))


def _check_is_recipe_of(config: str, folder: Path) -> None:
    """Refuse a config that would not build or score a run's stored model as that run did."""
    from ge2ae.config.files import read_config
    from ge2ae.inference.testing import finished_record

    recipe = read_config(config)
    record = finished_record(folder)
    is_named_alike = recipe.get("protocol_name", "custom").split(", ")[0] == record.protocol.preset
    if not (recipe.get("task") == record.task and is_named_alike):
        raise ConfigError(
            f"{config} is not the recipe of {folder}, whose model is scored with its own: `ge2ae test {folder}`."
        )


def _test_config(args: argparse.Namespace) -> None:
    check_config_arguments(args)
    from ge2ae.compat.distributed import dist_timeout, join_process_group

    from ge2ae.config.loading import load_config
    from ge2ae.engine.checkpoint import LAST_CHECKPOINT_NAME, last_checkpoint
    from ge2ae.engine.dist import run_on_rank_zero
    from ge2ae.inference import testing
    from ge2ae.runs import checkpoints, stock

    cfg = load_config(args.config, config_overrides(args))
    checkpoint = args.checkpoint
    if checkpoint and checkpoint.is_dir():
        checkpoint = last_checkpoint(checkpoint) or checkpoint / LAST_CHECKPOINT_NAME
    beside = checkpoint.parent if checkpoint else Path("work_dirs", Path(args.config).stem)
    if "task" not in cfg:
        set_stock_inputs(cfg, args)
        print_scores(stock.test(cfg, args.work_dir or beside / testing.TESTS, checkpoint, args.launcher))
        return
    if checkpoint and not cfg.get("encoder"):
        cfg.update(checkpoints.checkpoint_inputs(checkpoint))
    set_inputs(cfg, args)
    join_process_group(args.launcher, dist_timeout(cfg))
    if checkpoint:  # A wrong path must cost no download.
        run_on_rank_zero(lambda: checkpoints.read_details(checkpoint))
    request = _request(args, cfg.get("data_root"))
    _print(testing.test_recipe(cfg, checkpoint, request, args.work_dir, beside, args.launcher))


def _request(args: argparse.Namespace, root: str | None) -> "Request":
    from ge2ae.data.class_matching import ClassChoices
    from ge2ae.runs.testing.data import Request

    if plain := [each for each in args.rename_class if "=" not in each]:
        raise ConfigError(f"{plain[0]!r} renames no class. Write the data's name, then =, and then the model's.")
    renamed = dict(each.split("=", 1) for each in args.rename_class)
    options = data_options(args, root) if root else {}
    return Request(root=args.data_root, options=options, choices=ClassChoices(renamed, args.skip_unknown_classes))


def _print(tests: Iterable["Test"]) -> None:
    from ge2ae.inference.testing import describe

    for test in tests:
        for line in describe(test) if is_first_rank() else ():
            print_fitted(line)
        log(f"The test is in {test.folder}.")
