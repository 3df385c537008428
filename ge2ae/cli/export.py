"""Write an encoder in another library's format, or with --keep-head a run's whole model."""

import argparse
from pathlib import Path

from ge2ae.cli.arguments import ENCODER_HELP, add_encoder_option, model_argument
from ge2ae.encoders.exporters import MODULES
from ge2ae.utils.imports import loading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("encoder", help=ENCODER_HELP)
    parser.add_argument("--format", choices=MODULES, required=True, help="ge2ae is an encoder file, with all its parts")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for timm and hf, else a new file")
    parser.add_argument(
        "--keep-head", action="store_true", help="keep a run's classifier, or for onnx also its segmenter or detector"
    )
    parser.add_argument(
        "--with-preprocessing",
        action="store_true",
        help="let the ONNX graph take one RGB image of any size, and resize and normalise it as evaluation did",
    )
    parser.add_argument(
        "--check",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="run that graph on the images in these folders, and write it only if it agrees with the model",
    )
    add_encoder_option(parser)


def run(args: argparse.Namespace) -> None:
    source = model_argument(args, args.encoder)
    with loading():
        from ge2ae.inference.export import export

    usage = export(source, args.format, args.out, args.keep_head, args.with_preprocessing, args.check)
    print(f"Wrote {args.out}. Load it with: {usage}")
