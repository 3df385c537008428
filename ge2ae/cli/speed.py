"""Time a pre-training step against mmpretrain's MAE, and estimate how long a recipe would take."""

import argparse
import json

from ge2ae.cli.arguments import positive
from ge2ae.models.architecture import VIT_SIZES
from ge2ae.utils.imports import loading

IMAGENET_IMAGES = 1_281_167


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--arch", choices=VIT_SIZES, default="base", help="the size of the ViT (default: base)")
    parser.add_argument("--batch-size", type=positive, help="images in a step (default: 128 on a GPU, 16 on a CPU)")
    parser.add_argument("--rounds", type=positive, default=5, help="timed turns of each, after a warm-up (default: 5)")
    parser.add_argument(
        "--precision",
        choices=("auto", "bf16", "fp16", "fp32"),
        default="auto",
        help="the precision of our step (default: auto)",
    )
    parser.add_argument("--compile", action="store_true", help="time compiled steps too, which takes minutes more")
    parser.add_argument("--profile", action="store_true", help="list the operators that take most of our step's time")
    parser.add_argument("--recipe", help="the pre-training config to estimate (default: the paper's)")
    parser.add_argument(
        "--images",
        type=positive,
        default=IMAGENET_IMAGES,
        help="the number of images for the estimate (default: ImageNet's)",
    )
    parser.add_argument(
        "--devices", type=positive, default=1, help="the devices to assume in the estimate (default: 1)"
    )


def run(args: argparse.Namespace) -> None:
    with loading():
        from ge2ae.speed.report import SpeedOptions, as_text, measure

    options = SpeedOptions(
        arch=args.arch,
        batch_size=args.batch_size,
        rounds=args.rounds,
        precision=args.precision,
        compile=args.compile,
        profile=args.profile,
        recipe=args.recipe,
        images=args.images,
        devices=args.devices,
    )
    report = measure(options)
    print(json.dumps(report, indent=2) if args.json else as_text(report))
