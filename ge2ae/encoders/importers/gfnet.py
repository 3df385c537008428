"""The checkpoints that GFNet's authors publish."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ge2ae.encoders.importers.assembly import classifier, guessing
from ge2ae.encoders.importers.searching import GFNET, differ, search
from ge2ae.encoders.keys import pop_prefix
from ge2ae.encoders.spec import NO_OPTIONS, EncoderOptions
from ge2ae.encoders.stored import CLASSIFIER, Provenance, StoredEncoder
from ge2ae.models.architecture import GFNET_SIZES, GFNetArchitecture, Normalization
from ge2ae.utils.errors import CheckpointError


def read_checkpoint(
    checkpoint: dict[str, Any], path: Path, options: EncoderOptions = NO_OPTIONS
) -> StoredEncoder | None:
    """Import a GFNet, or return `None` for a checkpoint in another format."""
    held = checkpoint.get(options.key or "model", checkpoint)
    if not isinstance(held, Mapping) or not all(isinstance(tensor, Tensor) for tensor in held.values()):
        return None
    tensors = {name.removeprefix("module."): tensor.float() for name, tensor in held.items()}
    if not any(name.startswith("blocks.") and name.endswith(".filter.complex_weight") for name in tensors):
        return None
    if not options.key and differ(search(checkpoint, GFNET)):
        return None  # The search lists them.
    if any(re.fullmatch(r"blocks\.\d+\.filter\.complex_weight", name) for name in tensors):  # A plain one is stage 0.
        tensors = {re.sub(r"^(blocks|patch_embed)\.", r"\1.0.", name): tensor for name, tensor in tensors.items()}
    parts = {CLASSIFIER: classifier(pop_prefix(tensors, "head."), None)} if "head.weight" in tensors else {}
    encoder = StoredEncoder(_measure(tensors, path), Normalization(), tensors, Provenance("imported:gfnet"), parts)
    encoder.check(path)
    return guessing(encoder, "mean", "std")


def _measure(tensors: dict[str, Tensor], path: Path) -> GFNetArchitecture:
    blocks = Counter(match.groups() for name in tensors if (match := re.match(r"blocks\.(\d+)\.(\d+)\.", name)))
    # A lone tensor is named as unused.
    stages = Counter(int(stage) for (stage, _), count in blocks.items() if count > 1)
    embeddings = [f"patch_embed.{stage}.proj.weight" for stage in range(max(len(stages), 1))]
    for name, axes in {"pos_embed": 3, **dict.fromkeys(embeddings, 4)}.items():
        if name not in tensors or tensors[name].ndim != axes:
            raise CheckpointError(
                f"The tensor {name} is missing or mis-shaped in {path}. Use a whole GFNet checkpoint."
            )
    widths = tuple(len(tensors[name]) for name in embeddings)
    depths = tuple(stages[stage] for stage in range(len(embeddings)))
    patch_size = tensors[embeddings[0]].shape[-1]
    side = math.isqrt(tensors["pos_embed"].shape[1]) * patch_size
    # No tensor shows the value that LayerScale started from, which only an untrained twin needs.
    initial = next((size[3] for size in GFNET_SIZES.values() if size[:2] == (widths, depths)), None) or 1e-5
    has_scale = sum(name.endswith(".gamma") for name in tensors) > 1
    return GFNetArchitecture(widths, depths, patch_size, (side, side), initial if has_scale else None)
