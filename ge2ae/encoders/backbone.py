"""`Ge2AEBackbone`: any encoder as the backbone of an mmdet, mmseg or mmpretrain model."""

import logging
import math
from collections.abc import Sequence
from typing import Any, Self

from mmcv.cnn import build_norm_layer
from mmengine.logging import print_log
from mmengine.model import BaseModule
from torch import Tensor, nn

from ge2ae.encoders.sources import open_encoder
from ge2ae.errors import UserError
from ge2ae.models.architecture import Grid, as_grid
from ge2ae.models.pyramid import STRIDES, FeaturePyramid
from ge2ae.models.windows import RelativeBias

POOLED_OUTPUTS = ("pooled", "cls", "mean", "mean_norm")


class Ge2AEBackbone(BaseModule):
    """Four maps at strides 4 to 32, or one vector for each image. `docs/openmmlab.md` has the options."""

    def __init__(
        self,
        encoder: str,
        output: str = "pyramid",
        frozen: bool = False,
        drop_path: float = 0.0,
        checkpointing: bool = False,
        taps: Sequence[float] = (1 / 4, 2 / 4, 3 / 4, 1),
        window_size: int | None = None,
        relative_bias: str | None = None,
        image_size: int | Grid | None = None,
        norm_cfg: dict[str, Any] | None = None,
        pretrained: str | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if pretrained or init_cfg:  # mmseg hands a stock config's ResNet weights to any backbone.
            print_log(f"Ge2AEBackbone loads {encoder}, not {pretrained or init_cfg}.", "current", logging.WARNING)
        if output not in ("pyramid", *POOLED_OUTPUTS):
            raise UserError(f"Unknown backbone output {output!r}. Use pyramid, {', '.join(POOLED_OUTPUTS)}.")
        self.source, self.output, self.frozen, self.window_size = encoder, output, frozen, window_size
        self.encoder = open_encoder(encoder).build(drop_path, checkpointing).requires_grad_(not frozen)
        architecture = self.encoder.architecture

        # What an output bypasses is frozen, since DDP refuses parameters without a gradient.
        if output in ("pyramid", "mean_norm"):
            self.encoder.norm.requires_grad_(False)
        if output == "mean_norm":
            self.fc_norm = nn.LayerNorm(architecture.width, eps=architecture.norm_eps)
        if output == "pyramid":
            if len(taps) != len(STRIDES) or min(taps) <= 0 or max(taps) != 1:
                raise UserError(f"taps is {taps}. Give four fractions of the depth, the largest being 1.")
            self.taps = [max(round(tap * architecture.depth), 1) - 1 for tap in taps]
            self.pyramid = FeaturePyramid(
                architecture.width,
                architecture.patch_size,
                lambda width: build_norm_layer(norm_cfg or _group_norm(width), width)[1],
            )
            self._add_relative_bias(relative_bias, as_grid(image_size or architecture.image_size))
            for token in (self.encoder.cls_token, self.encoder.reg_token):
                if window_size and token is not None:
                    token.requires_grad_(False)

    def _add_relative_bias(self, kind: str | None, image_size: Grid) -> None:
        if kind not in (None, "shared", "per_block"):
            raise UserError(f"Unknown relative_bias {kind!r}. Use 'shared', 'per_block' or None.")
        architecture = self.encoder.architecture
        rows, columns = (math.ceil(side / architecture.patch_size) for side in image_size)
        self.biases = nn.ModuleDict()
        self.bias_of_block: list[RelativeBias] = []
        tables: dict[str, RelativeBias] = {}
        for index in range(architecture.depth if kind else 0):
            window = None if index in self.taps else self.window_size
            name = str(index) if kind == "per_block" else "windowed" if window else "global"
            span = (min(window, rows), min(window, columns)) if window else (rows, columns)
            self.bias_of_block.append(tables.setdefault(name, RelativeBias(architecture.heads, span)))
        self.biases.update(tables)

    def init_weights(self) -> None:
        """Load the encoder again, since a parent's `init_cfg` has just had the chance to overwrite it."""
        self.encoder.load_state_dict(open_encoder(self.source).tensors)
        self.is_init = True

    def load_report(self) -> dict[str, Any]:
        """Which tensors came from the encoder, which of them this task bypasses, and which it adds."""
        bypassed = [name for name, p in self.encoder.named_parameters() if not p.requires_grad]
        return {
            "loaded": len(self.encoder.state_dict()),
            "bypassed": [] if self.frozen else bypassed,
            "added": [name for name, _ in self.named_parameters() if not name.startswith("encoder.")],
        }

    def layers_above(self, parameter: str) -> int:
        """A block's own bias table decays with the block; all else that a task adds is at the top."""
        owner, _, rest = parameter.partition(".")
        if owner == "biases" and rest[0].isdigit():
            return self.encoder.layers_above(f"blocks.{rest}")
        return self.encoder.layers_above(rest) if owner == "encoder" else 0

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.output == "pyramid":
            maps = self.encoder.forward_taps(images, self.taps, self.window_size, self.bias_of_block)
            return self.pyramid(maps, images.shape[2:])
        if self.output == "mean_norm":
            tokens = self.encoder.forward_features(images, final_norm=False)
            return (self.fc_norm(self.encoder.pool(tokens, "mean")),)
        pooling = None if self.output == "pooled" else self.output
        return (self.encoder.pool(self.encoder.forward_features(images), pooling),)


def _group_norm(width: int) -> dict[str, Any]:
    return {"type": "GN", "num_groups": math.gcd(32, width)}
