"""Pre-train an encoder on any folder of images. The same command again resumes."""

import argparse
from pathlib import Path

from ge2ae import api
from ge2ae.cli.arguments import add_run_arguments, cfg_options, positive, with_encoder_options
from ge2ae.models.architecture import NAMED_ARCHITECTURES, VIT_SIZES
from ge2ae.tasks.methods import DEFAULT_METHOD
from ge2ae.utils.logging import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", help="a folder of images at any depth, @NAME or hf:ORG/NAME[@REVISION]")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the encoder and the checkpoints")
    parser.add_argument(
        "--method", default=DEFAULT_METHOD, help="a plug-in's pre-training method (default: %(default)s)"
    )
    parser.add_argument(
        "--arch", choices=NAMED_ARCHITECTURES, metavar="|".join(VIT_SIZES), help="the size of the ViT (default: base)"
    )
    parser.add_argument("--image-size", type=positive, help="the side of the crops in pixels (default: 224)")
    parser.add_argument("--patch-size", type=positive, help="the side of a patch (default: 16, or 14 for huge)")
    parser.add_argument("--epochs", type=positive, help="passes over the images (default: 100)")
    parser.add_argument("--batch-size", type=positive, help="images for each step, over all devices (default: 256)")
    parser.add_argument("--seed", type=int, help="the seed of the weights, the order and the masks (default: 0)")
    parser.add_argument("--init", metavar="ENCODER", help="continue from this encoder, and its decoders")
    parser.add_argument(
        "--reduced-decoding",
        action="store_true",
        help="decode large JPEGs at a smaller scale; it changes the pixels",
    )
    parser.add_argument("--watch", metavar="DATA_DIR", help="a labelled dataset, for a kNN score during the training")
    parser.add_argument(
        "--watch-every",
        type=int,
        metavar="EPOCHS",
        help="the epochs between two RankMe and kNN scores, or 0 for none (default: 10)",
    )
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> None:
    encoder = api.pretrain(
        args.images,
        out=args.out,
        method=args.method,
        arch=args.arch,
        image_size=args.image_size,
        patch_size=args.patch_size,
        epochs=args.epochs,
        batch_size=args.batch_size,
        seed=args.seed,
        init=with_encoder_options(args, args.init),
        data_options=args.data_option,
        cfg_options=cfg_options(args),
        precision=args.precision,
        compile=args.compile,
        log_to=args.log_to,
        reduced_decoding=args.reduced_decoding,
        launcher=args.launcher,
        watch=args.watch,
        watch_every=args.watch_every,
    )
    log(f"The encoder is {encoder}.")
