"""Draw one of the papers' analyses for some encoders, and write the numbers behind it."""

import argparse
from pathlib import Path

from ge2ae.analysis import KINDS
from ge2ae.cli.arguments import DATA_HELP, ENCODER_HELP, add_data_option, add_encoder_option, data_options, positive
from ge2ae.data.options import check_data
from ge2ae.encoders.spec import assign_options, check_run_or_encoder_exists
from ge2ae.utils.imports import loading
from ge2ae.utils.logging import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "; ".join(f"{kind}: {about}" for kind, (_, about) in KINDS.items())
    parser.add_argument("kind", choices=KINDS, metavar="KIND", help=kinds)
    parser.add_argument("images", nargs="?", help=f"{DATA_HELP}; labelled for resolution, and unused by filters")
    parser.add_argument("--encoder", action="append", required=True, help=f"{ENCODER_HELP} (repeatable)")
    parser.add_argument("--out", type=Path, required=True, help="a folder, which gets KIND.{png,pdf,json}")
    parser.add_argument("--limit", type=positive, help="evenly spaced images to use (default: all, or a few to show)")
    parser.add_argument(
        "--image-size", type=positive, help="the input size for power-law, cka and attention (default: the encoder's)"
    )
    parser.add_argument(
        "--mask-ratio",
        type=float,
        default=0.75,
        help="the share of patches that the decoders must predict (default: 0.75)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the masks (default: 0)")
    parser.add_argument("--paste", action="store_true", help="for reconstruct: show the true visible patches")
    parser.add_argument(
        "--class",
        action="append",
        default=[],
        dest="classes",
        help="a class for attention (default: the two likeliest)",
    )
    parser.add_argument(
        "--sizes", nargs="+", type=positive, default=[], help="the input sizes for resolution (default: 128 to 448)"
    )
    add_data_option(parser)
    add_encoder_option(parser)


def run(args: argparse.Namespace) -> None:
    encoders = assign_options(args.encoder, args.encoder_option)
    options = data_options(args, args.images) if args.images else {}
    for encoder in encoders:
        check_run_or_encoder_exists(encoder)
    if args.images and args.kind != "filters":
        check_data(args.images, options)
    with loading():
        from ge2ae.analysis.figures import analyze
        from ge2ae.analysis.request import AnalysisRequest

    request = AnalysisRequest(
        encoders,
        data_options=options,
        images=args.images,
        limit=args.limit,
        image_size=args.image_size,
        seed=args.seed,
        mask_ratio=args.mask_ratio,
        paste=args.paste,
        classes=args.classes,
        sizes=args.sizes,
    )
    for line in analyze(args.kind, request, args.out).summary:
        print(line)
    log(f"Wrote {args.out / args.kind}.{{png,pdf,json}}.")
