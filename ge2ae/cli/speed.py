"""Time pre-training against mmpretrain's MAE on this machine, and estimate how long a recipe would take."""

import argparse
import json
from dataclasses import fields

from ge2ae.cli.arguments import positive
from ge2ae.models.architecture import VIT_SIZES

IMAGENET_IMAGES = 1_281_167


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--arch", choices=VIT_SIZES, default="base", help="default: base")
    parser.add_argument("--batch-size", type=positive, help="default: 128 on a GPU, 16 on a CPU")
    parser.add_argument("--rounds", type=positive, default=5, help="timed turns of each, after warm-up (default: 5)")
    parser.add_argument("--precision", choices=("auto", "bf16", "fp16", "fp32"), default="auto", help="default: auto")
    parser.add_argument("--transfer", action="store_true", help="time the dense backbones and the frozen probe too")
    parser.add_argument("--recipe", help="the pre-training config to estimate (default: the paper's)")
    parser.add_argument(
        "--images", type=positive, default=IMAGENET_IMAGES, help="for the estimate (default: ImageNet's)"
    )
    parser.add_argument("--devices", type=positive, default=1, help="for the estimate (default: 1)")


def run(args: argparse.Namespace) -> None:
    from ge2ae.speed.report import Settings, as_text, measure

    report = measure(Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)}))
    print(json.dumps(report, indent=2) if args.json else as_text(report))
