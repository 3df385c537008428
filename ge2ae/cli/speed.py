"""Time pre-training against mmpretrain's MAE and estimate a recipe, or time a frozen table against a plain script."""

import argparse
import json
from dataclasses import fields
from pathlib import Path

from ge2ae.cli.arguments import positive
from ge2ae.models.architecture import VIT_SIZES
from ge2ae.utils.errors import UserError

IMAGENET_IMAGES, FROZEN_IMAGES = 1_281_167, 2000
FROZEN_ENCODER = "hf:facebook/dinov2-small"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--arch", choices=VIT_SIZES, default="base", help="the size of the ViT (default: base)")
    parser.add_argument("--batch-size", type=positive, help="images in a step (default: 128 on a GPU, 16 on a CPU)")
    parser.add_argument(
        "--rounds", type=positive, help="timed turns of each (default: 5 after a warm-up, or 1 with --frozen)"
    )
    parser.add_argument(
        "--precision",
        choices=("auto", "bf16", "fp16", "fp32"),
        default="auto",
        help="the precision of our step (default: auto)",
    )
    parser.add_argument("--transfer", action="store_true", help="time the dense backbones and the frozen probe too")
    parser.add_argument("--compile", action="store_true", help="time compiled steps too, which takes minutes more")
    parser.add_argument("--recipe", help="the pre-training config to estimate (default: the paper's)")
    parser.add_argument(
        "--images",
        type=positive,
        help=f"the number of images for the estimate (default: ImageNet's), or for --frozen ({FROZEN_IMAGES})",
    )
    parser.add_argument(
        "--devices", type=positive, default=1, help="the devices to assume in the estimate (default: 1)"
    )
    parser.add_argument("--frozen", action="store_true", help="time a kNN and a linear score in place of pre-training")
    parser.add_argument("--encoder", metavar="hf:NAME", help=f"for --frozen (default: {FROZEN_ENCODER})")
    parser.add_argument("--data", type=Path, help="for --frozen: a labelled folder (default: generated images)")


def run(args: argparse.Namespace) -> None:
    if args.frozen and (args.transfer or args.recipe or args.batch_size or args.compile):
        raise UserError("--frozen times no training. Leave out --transfer, --compile, --recipe and --batch-size.")
    if not args.frozen and (args.encoder or args.data):
        raise UserError("--encoder and --data need --frozen.")
    if args.frozen:
        from ge2ae.speed import frozen

        encoder, images = args.encoder or FROZEN_ENCODER, args.images or FROZEN_IMAGES
        report = frozen.measure(encoder, args.data, images, args.rounds or 1, args.precision)
        text = frozen.as_text(report)
    else:
        from ge2ae.speed.report import Settings, as_text, measure

        args.rounds, args.images = args.rounds or 5, args.images or IMAGENET_IMAGES
        report = measure(Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)}))
        text = as_text(report)
    print(json.dumps(report, indent=2) if args.json else text)
