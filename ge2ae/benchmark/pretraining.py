"""The recipe behind `ge2ae pretrain`, for a folder of any size and an encoder of any size."""

import math
from collections.abc import Mapping
from typing import Any

from mmengine.dist import get_world_size

from ge2ae.benchmark.configs import load_config, override
from ge2ae.benchmark.plan import Plan, plan_run
from ge2ae.data.reading import read_dataset
from ge2ae.encoders.sources import open_encoder
from ge2ae.encoders.stored import DECODERS
from ge2ae.errors import UserError
from ge2ae.models.architecture import named_architecture

CONFIG = "pretrain/ge2ae_own-images.py"
PAPER_PEAK, PAPER_BATCH, PAPER_WIDTH = 2.4e-3, 4096, 768


def peak_rate(batch_size: int, width: int) -> float:
    """The paper's peak, lowered by the square root for a smaller batch and raised for a narrower encoder.

    Linear scaling down from 4,096 leaves a small model on a small batch almost untrained.
    """
    return PAPER_PEAK * min(math.sqrt(batch_size / PAPER_BATCH) * max(PAPER_WIDTH / width, 1), 1)


def plan_pretraining(flags: Mapping[str, Any], cfg_options: Mapping[str, Any]) -> Plan:
    """`flags` are config keys, as the command's own flags set them."""
    recipe = load_config(CONFIG, flags)
    dataset = read_dataset("none", recipe.data_root, recipe.data_options)
    encoder = open_encoder(recipe.encoder) if recipe.get("encoder") else None
    if encoder and {"model.backbone.arch", "model.backbone.patch_size"} & flags.keys():
        raise UserError("--init brings its own architecture. Leave out --arch and --patch-size.")
    if "effective_batch_size" not in flags:
        devices = get_world_size()
        recipe.effective_batch_size = (
            max(min(recipe.effective_batch_size, len(dataset.train.samples)) // devices, 1) * devices
        )
    width = encoder.architecture.width if encoder else named_architecture(recipe.model.backbone.arch).width
    recipe.auto_scale_lr.base_batch_size = recipe.effective_batch_size
    recipe.optim_wrapper.optimizer.lr = peak_rate(recipe.effective_batch_size, width)
    for name, part in encoder.parts.items() if encoder else ():
        if name in DECODERS:  # A decoder continues only with its own size and target.
            recipe.model[name] = dict(part.settings)
            recipe.model.norm_pix = recipe.model[name].pop("norm_pix")
    override([recipe], cfg_options)
    return plan_run(recipe, encoder, dataset)
