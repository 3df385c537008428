"""Flags that several commands share."""

import argparse
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from ge2ae.config.flags import LogBackend, PrecisionFlag, with_run_flags
from ge2ae.data.options import OPTION_NAMES, check_dataset_names, options_for
from ge2ae.encoders.spec import OPTIONS, assign_options, check_run_or_encoder_exists
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.imports import import_openmmlab, importing
from ge2ae.utils.launcher import Launcher, default_launcher
from ge2ae.utils.logging import is_first_rank
from ge2ae.utils.screens import print_fitted
from ge2ae.utils.values import drop_none

if TYPE_CHECKING:
    from mmengine import Config

ENCODER_HELP = (
    "an encoder file, run folder or checkpoint, hf:ORG/NAME, timm:NAME, py:MODULE:FUNCTION, random:ARCH or "
    "random:ENCODER. NAME= before it gives it a name"
)
DATA_HELP = "a dataset's folder, @NAME of the catalogue, or hf:ORG/NAME[@REVISION] of the Hub"


def positive(text: str) -> int:
    """Read a positive whole number, as the `type` of an argument."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_data_option(parser: argparse.ArgumentParser, keys: Sequence[str] = OPTION_NAMES) -> None:
    """Add `--data-option`, whose help lists the `keys` that the command takes."""
    parser.add_argument(
        "--data-option",
        action="append",
        default=[],
        metavar="[DATASET.]KEY=VALUE",
        help=f"state what the files cannot say. The keys are {', '.join(keys)}",
    )


def add_encoder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoder-option",
        action="append",
        default=[],
        metavar="[NAME.]KEY=VALUE",
        help=f"state what a checkpoint cannot say. The keys are {', '.join(OPTIONS)}",
    )


def with_encoder_options(args: argparse.Namespace, encoder: str | None) -> str | None:
    """Return the source of a command's only encoder, if it has one, with the `--encoder-option`s in it."""
    sources = assign_options([encoder] if encoder else [], args.encoder_option)
    return sources[0] if sources else None


def model_argument(args: argparse.Namespace, model: str) -> str:
    """Return the source of an encoder or a finished run's folder, which must exist."""
    source = with_encoder_options(args, model) or model
    check_run_or_encoder_exists(source)
    return source


def add_run_arguments(parser: argparse.ArgumentParser, *, launcher: bool = True, trains: bool = True) -> None:
    """Add the flags of the commands that start runs."""
    add_data_option(parser)
    add_encoder_option(parser)
    parser.add_argument(
        "--precision",
        choices=get_args(PrecisionFlag),
        help="the precision of training and of frozen features (default: auto)",
    )
    if trains:
        parser.add_argument(
            "--compile", action="store_true", help="train through torch.compile, which needs a compiler"
        )
    else:
        parser.set_defaults(compile=False)
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change keys of the recipe, as in train_cfg.max_epochs=5",
    )
    if launcher:
        add_launcher(parser)
    parser.add_argument(
        "--log-to",
        action="append",
        choices=get_args(LogBackend),
        help="send the curves to this logger too",
    )


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--verbose", action="store_true", help="show every detail, with the logs and warnings of the libraries"
    )


def add_launcher(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--launcher",
        choices=get_args(Launcher),
        default=default_launcher(),
        help="what started the processes (default: pytorch under torchrun, else none)",
    )


def add_config_arguments(parser: argparse.ArgumentParser, *, trains: bool) -> None:
    """Add the arguments that `train` and `test` share."""
    config = "a config file, or the path of a shipped one within mm_configs/"
    if trains:
        parser.add_argument("config", help=config)
    else:
        parser.add_argument("config", metavar="RUN|CONFIG", help=f"a finished run's folder, or else {config}")
    parser.add_argument("--encoder", help=ENCODER_HELP)
    parser.add_argument("--data-root", help=DATA_HELP)
    parser.add_argument("--work-dir", type=Path, help="the folder to write to")
    add_run_arguments(parser, trains=trains)
    parser.add_argument("--amp", action="store_true", help="accepted for OpenMMLab's sake; already the default")
    parser.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)


def cfg_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return `--cfg-options` as OpenMMLab reads them."""
    return _parse_cfg_options(args.cfg_options) if args.cfg_options else {}


def _parse_cfg_options(arguments: Sequence[str]) -> dict[str, Any]:
    with importing():
        from mmengine import DictAction

    for argument in arguments:
        if "=" not in argument:
            raise ConfigError(f"--cfg-options {argument!r} has no value. Write KEY=VALUE.")
    parsed = argparse.Namespace()
    try:
        DictAction([], "options")(None, parsed, arguments)
    except AssertionError as error:
        raise ConfigError(f"--cfg-options cannot be read: {error}") from error
    return parsed.options


def config_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Return all config keys that the flags of `train` and `test` set."""
    return with_run_flags(cfg_options(args), precision=args.precision, compile=args.compile, log_to=args.log_to)


def check_config_arguments(args: argparse.Namespace) -> None:
    """Refuse what is plainly wrong in the arguments of `train` or `test`, and only then import OpenMMLab."""
    with importing():
        from ge2ae.config import preflight

    encoder = with_encoder_options(args, args.encoder) if args.encoder else None
    options = data_options(args, args.data_root) if args.data_root else None
    inputs = drop_none({"encoder": encoder, "data_root": args.data_root, "data_options": options})
    preflight.check_run(args.config, config_overrides(args) | inputs)
    import_openmmlab()


def set_inputs(cfg: "Config", args: argparse.Namespace) -> None:
    """Put `--encoder`, `--data-root` and their options into a recipe."""
    if args.encoder:
        cfg.update(encoder=args.encoder, encoder_name=None)
    if args.encoder_option:
        name = cfg.get("encoder_name") if cfg.get("encoder") else None
        cfg.encoder = with_encoder_options(args, f"{name}={cfg.encoder}" if name else cfg.get("encoder"))
    cfg.update(drop_none({"data_root": args.data_root}))
    if cfg.get("data_root"):
        cfg.data_options = {**cfg.get("data_options", {}), **data_options(args, cfg.data_root)}


def set_stock_inputs(cfg: "Config", args: argparse.Namespace) -> None:
    """Put `--encoder` into a config without a `task`, which names its own data."""
    from ge2ae.runs import stock

    names_data = bool(args.data_root or args.data_option)
    stock.set_inputs(cfg, with_encoder_options(args, args.encoder), names_data)


def data_options(args: argparse.Namespace, root: str | Path) -> dict[str, Any]:
    """Return the typed values of the `--data-option`s of a command with one dataset."""
    check_dataset_names([root], args.data_option)
    return options_for(root, args.data_option)


def print_scores(scores: dict[str, Any], variant: Sequence[str] = ()) -> None:
    """Print the numbers among `scores` in one line on the first rank, after what tells their run from others."""
    if scores and is_first_rank():
        line = "  ".join(f"{name} {score:.4g}" for name, score in scores.items() if isinstance(score, Real))
        print_fitted(f"{', '.join(variant)}: {line}" if variant else line)
