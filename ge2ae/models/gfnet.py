"""GFNet (Rao et al., "Global Filter Networks"), plain or hierarchical. A plain one is a single stage."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import torch
from timm.layers import PatchEmbed, trunc_normal_
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ge2ae.models.architecture import GFNetArchitecture, Grid, Normalization
from ge2ae.models.encoder import Encoder
from ge2ae.models.fourier import FourierBlock, FourierFilter
from ge2ae.models.patches import resample_positions


class GFNet(Encoder):
    """Takes images of any size: each stage pads to whole patches, and positions and filters are resampled."""

    architecture: GFNetArchitecture

    def __init__(
        self,
        architecture: GFNetArchitecture,
        normalization: Normalization | None = None,
        drop_path: float = 0.0,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.architecture, self.normalization = architecture, normalization or Normalization()
        self.checkpointing = checkpointing
        widths, depths, grids = architecture.widths, architecture.depths, architecture.grids
        self.patch_embed = nn.ModuleList(
            PatchEmbed(
                None, 2 if stage else architecture.patch_size, before, width, flatten=False, dynamic_img_pad=True
            )
            for stage, (before, width) in enumerate(pairwise((3, *widths)))
        )
        self.pos_embed = nn.Parameter(trunc_normal_(torch.empty(1, grids[0][0] * grids[0][1], widths[0]), std=0.02))
        rates = (drop_path * index / max(architecture.depth - 1, 1) for index in range(architecture.depth))
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                FourierBlock(grid, width, True, True, architecture.layer_scale, next(rates)) for _ in range(depth)
            )
            for grid, width, depth in zip(grids, widths, depths, strict=True)
        )
        self.norm = nn.LayerNorm(architecture.width, eps=1e-6)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                trunc_normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def no_weight_decay(self) -> set[str]:
        return {"pos_embed"}

    def layers_above(self, parameter: str) -> int:
        """A stage's embedding goes with the block before it."""
        owner, *place = parameter.split(".")
        if owner == "norm":
            return 0
        stage = 0 if owner == "pos_embed" else int(place[0])
        below = [0, *accumulate(self.architecture.depths)][stage] + (int(place[1]) if owner == "blocks" else -1)
        return self.architecture.depth - below

    def embedding(self, features: Tensor) -> Tensor:
        return features.mean(1)

    def forward_features(self, images: Tensor) -> Tensor:
        """(B, N, C): the last stage's tokens, after the final norm. There is no class token."""
        return self.last_map(images).flatten(2).mT

    def forward_maps(self, images: Tensor) -> list[Tensor]:
        return list(self._after_each_block(images))

    def last_map(self, images: Tensor) -> Tensor:
        for maps in self._after_each_block(images):
            last = maps
        return self.norm(last.movedim(1, -1)).movedim(-1, 1)

    def state_at(self, image_size: Grid) -> tuple[GFNetArchitecture, dict[str, Tensor]]:
        """This encoder with positions and filters of the right size for other images, to be trained at that size."""
        resized = replace(self.architecture, image_size=image_size)
        tensors = {**self.state_dict(), "pos_embed": self._positions(resized.grids[0])}
        for name, module in self.named_modules():
            if isinstance(module, FourierFilter):
                tensors[f"{name}.complex_weight"] = module.complex_weight_for(resized.grids[int(name.split(".")[1])])
        return resized, {name: tensor.detach() for name, tensor in tensors.items()}

    def _after_each_block(self, images: Tensor) -> Iterator[Tensor]:
        maps = images
        for stage, embed in enumerate(self.patch_embed):
            maps = embed(maps)
            tokens, grid = maps.flatten(2).mT, (maps.shape[2], maps.shape[3])
            tokens = tokens.to(self.pos_embed.dtype) if stage else tokens + self._positions(grid)
            for block in self.blocks[stage].children():
                recompute = self.checkpointing and torch.is_grad_enabled()
                tokens = checkpoint(block, tokens, grid, use_reentrant=False) if recompute else block(tokens, grid)
                yield (maps := tokens.mT.unflatten(2, grid))

    def _positions(self, grid: Grid) -> Tensor:
        return resample_positions(self.pos_embed, self.architecture.grids[0], grid, antialias=False)
