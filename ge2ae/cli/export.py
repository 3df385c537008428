"""Write an encoder, without its classifier or decoders, in another library's format."""

import argparse
from pathlib import Path

from ge2ae.cli.arguments import ENCODER_HELP, add_encoder_option, with_encoder_options
from ge2ae.encoders.exporters import MODULES, export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("encoder", help=ENCODER_HELP)
    parser.add_argument("--format", choices=MODULES, required=True, help="ge2ae is an encoder file, with all its parts")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for timm and hf, else a new file")
    add_encoder_option(parser)


def run(args: argparse.Namespace) -> None:
    from ge2ae.encoders.sources import open_encoder

    encoder = open_encoder(with_encoder_options(args, args.encoder) or args.encoder)
    print(f"Load it with: {export(encoder, args.format, args.out)}")
