"""Pre-train an encoder on any folder of images. The same command again resumes."""

import argparse
from pathlib import Path

from ge2ae.cli.arguments import add_run_arguments, cfg_options, data_options, given, positive, with_encoder_options
from ge2ae.console import say
from ge2ae.models.architecture import NAMED_ARCHITECTURES, VIT_SIZES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", help="a folder of images, at any depth")
    parser.add_argument("--out", type=Path, required=True, help="gets encoder.safetensors and the checkpoints")
    parser.add_argument("--arch", choices=NAMED_ARCHITECTURES, metavar="|".join(VIT_SIZES), help="default: base")
    parser.add_argument("--image-size", type=positive, help="default: 224")
    parser.add_argument("--patch-size", type=positive, help="default: 16, or 14 for huge")
    parser.add_argument("--epochs", type=positive, help="default: 100")
    parser.add_argument("--batch-size", type=positive, help="images for each step, over all devices (default: 256)")
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument("--init", metavar="ENCODER", help="continue from this encoder, and its decoders")
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ge2ae.compat.distributed import join_process_group

    from ge2ae.benchmark import run
    from ge2ae.benchmark.pretraining import plan_pretraining

    flags = {
        "data_root": args.images,
        "data_options": data_options(args, args.images),
        "encoder": with_encoder_options(args, args.init),
        "model.backbone.arch": args.arch,
        "model.backbone.patch_size": args.patch_size,
        "image_size": args.image_size,
        "train_cfg.max_epochs": args.epochs,
        "effective_batch_size": args.batch_size,
        "randomness.seed": args.seed,
    }
    join_process_group(args.launcher)
    plan = plan_pretraining(given(flags), cfg_options(args))
    record = run.train(plan, args.out, resume=True, launcher=args.launcher)
    say(f"The encoder is {args.out / Path(record.encoder.source).name}.")
