"""GFNet: Rao et al., "Global Filter Networks for Image Classification", https://arxiv.org/abs/2107.00645."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

import torch
from timm.layers import PatchEmbed, trunc_normal_
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ge2ae.models.architecture import GFNetArchitecture, Grid, Normalization
from ge2ae.models.encoder import Encoder, LayerOutput
from ge2ae.models.fourier import FourierBlock, FourierFilter
from ge2ae.models.patches import resample_positions


class GFNet(Encoder):
    """A network that mixes its tokens by learned filters on their spectrum, in place of attention.

    A plain GFNet is a single stage, and a hierarchical one has several. It takes images of any size: each stage pads
    to whole patches, and positions and filters are resampled.

    Args:
        architecture: Its sizes, such as `GFNetArchitecture.named("gfnet-xs")`.
        normalization: The mean and std that its images are normalised with. The default is ImageNet's.
        drop_path: The rate of stochastic depth in the last block. It rises linearly from 0 in the first.
        checkpointing: Whether each block's activations are recomputed in the backward pass, to save memory.
    """

    architecture: GFNetArchitecture

    def __init__(
        self,
        architecture: GFNetArchitecture,
        normalization: Normalization | None = None,
        drop_path: float = 0.0,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.normalization = normalization or Normalization()
        self.checkpointing = checkpointing

        self.patch_embed = nn.ModuleList(
            PatchEmbed(
                img_size=None,
                patch_size=2 if stage else architecture.patch_size,
                in_chans=in_width,
                embed_dim=width,
                flatten=False,
                dynamic_img_pad=True,
            )
            for stage, (in_width, width) in enumerate(pairwise((3, *architecture.widths)))
        )
        rows, columns = architecture.grids[0]
        self.pos_embed = nn.Parameter(trunc_normal_(torch.empty(1, rows * columns, architecture.widths[0]), std=0.02))
        block = partial(FourierBlock, complex_filter=True, single_residual=True, layer_scale=architecture.layer_scale)
        rates = (drop_path * index / max(architecture.depth - 1, 1) for index in range(architecture.depth))
        self.blocks = nn.ModuleList(
            nn.ModuleList(block(grid, width, drop_path=next(rates)) for _ in range(depth))
            for grid, width, depth in zip(architecture.grids, architecture.widths, architecture.depths, strict=True)
        )
        self.norm = nn.LayerNorm(architecture.width, eps=1e-6)

        for module in self.modules():
            if isinstance(module, nn.Linear):
                trunc_normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def no_weight_decay(self) -> set[str]:
        return {"pos_embed"}

    def layers_above(self, parameter: str) -> int:
        owner, *place = parameter.split(".")
        if owner == "norm":
            return 0
        stage = 0 if owner == "pos_embed" else int(place[0])
        block = int(place[1]) if owner == "blocks" else -1  # A stage's embedding goes with the block before it.
        return sum(self.architecture.depths[stage:]) - block

    def embedding(self, features: Tensor) -> Tensor:
        return features.mean(1)

    def forward_features(self, images: Tensor) -> Tensor:
        """Return the last stage's tokens, (B, N, C), after the final norm. There is no class token."""
        return self.last_map(images).flatten(2).mT

    def forward_maps(self, images: Tensor) -> list[Tensor]:
        return list(self._after_each_block(images))

    def forward_layers(self, images: Tensor, layers: Sequence[int]) -> Iterator[LayerOutput]:
        before_last_stage = sum(self.architecture.depths[:-1])
        for layer, maps in enumerate(islice(self._after_each_block(images), layers[-1]), 1):
            if layer in layers:
                tokens, grid = LayerOutput.of_map(maps)
                yield LayerOutput(self.norm(tokens) if layer > before_last_stage else tokens, grid)

    def last_map(self, images: Tensor) -> Tensor:
        for maps in self._after_each_block(images):  # Only one map is held at a time.
            last = maps
        return self.norm(last.movedim(1, -1)).movedim(-1, 1)

    def state_at(self, image_size: Grid) -> tuple[GFNetArchitecture, dict[str, Tensor]]:
        """Return the architecture and tensors for training at `image_size`, with positions and filters resampled."""
        resized = replace(self.architecture, image_size=image_size)
        tensors = {**self.state_dict(), "pos_embed": self._positions(resized.grids[0])}
        for name, module in self.named_modules():
            if isinstance(module, FourierFilter):
                stage = int(name.split(".")[1])
                tensors[f"{name}.complex_weight"] = module.complex_weight_for(resized.grids[stage])
        return resized, {name: tensor.detach() for name, tensor in tensors.items()}

    def _after_each_block(self, images: Tensor) -> Iterator[Tensor]:
        maps = images
        for stage, embed in enumerate(self.patch_embed):
            maps = embed(maps)  # (B, C, h, w)
            grid = (maps.shape[2], maps.shape[3])
            tokens = maps.flatten(2).mT  # (B, N, C)
            # Only the first stage has positions. Their sum keeps the residual stream in fp32 under autocast.
            tokens = tokens.to(self.pos_embed.dtype) if stage else tokens + self._positions(grid)
            for block in self.blocks[stage].children():
                recompute = self.checkpointing and torch.is_grad_enabled()
                tokens = checkpoint(block, tokens, grid, use_reentrant=False) if recompute else block(tokens, grid)
                maps = tokens.mT.unflatten(2, grid)
                yield maps

    def _positions(self, grid: Grid) -> Tensor:
        return resample_positions(self.pos_embed, self.architecture.grids[0], grid, antialias=False)
