"""Draw and write a trained model's predictions for some images, or an encoder's embeddings."""

import argparse
from pathlib import Path

from ge2ae.cli.arguments import add_data_option, add_encoder_option, model_argument
from ge2ae.data.options import options_for
from ge2ae.utils.errors import DataError
from ge2ae.utils.imports import loading
from ge2ae.utils.logging import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a finished run's folder, or an encoder")
    parser.add_argument("images", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument("--out", type=Path, required=True, help="a new folder, or one that predict wrote")
    parser.add_argument("--threshold", type=float, default=0.3, help="the least score of a detection (default: 0.3)")
    add_data_option(parser, keys=("bits", "background", "bands"))
    add_encoder_option(parser)


def run(args: argparse.Namespace) -> None:
    model = model_argument(args, args.model)
    options = options_for(args.images[0], args.data_option)
    for path in args.images:
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
    with loading():
        from ge2ae.inference.predict import predict

    written = predict(model, args.images, args.out, args.threshold, options)
    log(f"Wrote {written}.")
