"""The one ViT behind pre-training, classification, detection and segmentation. Its names are timm's."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from timm.layers import Mlp, PatchEmbed, SwiGLUPacked
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ge2ae.models.architecture import Grid, Normalization, ViTArchitecture
from ge2ae.models.attention import QuickAttention
from ge2ae.models.encoder import Encoder
from ge2ae.models.patches import init_linear, patchify, resample_positions, select, sincos_positions
from ge2ae.models.windows import RelativeBias, WindowBlock


class ViT(Encoder):
    """Takes images of any size, which it pads at the right and bottom to whole patches."""

    architecture: ViTArchitecture

    def __init__(
        self,
        architecture: ViTArchitecture,
        normalization: Normalization | None = None,
        drop_path: float = 0.0,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.normalization = normalization or Normalization()
        self.checkpointing = checkpointing
        width, depth = architecture.width, architecture.depth
        norm = partial(nn.LayerNorm, eps=architecture.norm_eps)

        self.patch_embed = PatchEmbed(None, architecture.patch_size, embed_dim=width, dynamic_img_pad=True)
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width)) if architecture.class_token else None
        self.reg_token = None
        if architecture.registers:
            self.reg_token = nn.Parameter(0.02 * torch.randn(1, architecture.registers, width))
        self.pos_embed = nn.Parameter(sincos_positions(architecture.grid, width, architecture.class_token))
        self.blocks = nn.ModuleList(
            WindowBlock(
                width,
                architecture.heads,
                architecture.mlp_ratio,
                qkv_bias=True,
                init_values=1.0 if architecture.layer_scale else None,
                drop_path=drop_path * index / max(depth - 1, 1),
                act_layer=nn.SiLU if architecture.swiglu else nn.GELU,
                norm_layer=norm,
                mlp_layer=SwiGLUPacked if architecture.swiglu else Mlp,
                attn_layer=QuickAttention,
            )
            for index in range(depth)
        )
        self.norm = norm(width)

        self.apply(init_linear)
        nn.init.xavier_uniform_(self.patch_embed.proj.weight.view(width, -1))

    def no_weight_decay(self) -> set[str]:
        return {"cls_token", "reg_token", "pos_embed"}

    def layers_above(self, parameter: str) -> int:
        owner, _, rest = parameter.partition(".")
        if owner == "blocks":
            return len(self.blocks) - int(rest.partition(".")[0])
        return 0 if owner == "norm" else len(self.blocks) + 1

    def positions(self, grid: Grid) -> Tensor:
        """(1, 1 + N, C): the class token's position if there is one, then those of the patches in `grid`."""
        return resample_positions(self.pos_embed, self.architecture.grid, grid, self.architecture.antialias_positions)

    def embedding(self, features: Tensor, pooling: str | None = None) -> Tensor:
        pooled = self.pool(features, pooling)
        return self.norm(pooled) if self.architecture.norm_after_pooling else pooled

    def pool(self, tokens: Tensor, pooling: str | None = None) -> Tensor:
        if (pooling or self.architecture.pooling) == "cls":
            return tokens[:, 0]
        return tokens[:, self.architecture.prefix_tokens :].mean(1)

    def forward_features(self, images: Tensor) -> Tensor:
        """(B, prefix + N, C): all tokens after the final norm, the class token first."""
        tokens = self.forward_blocks(images)
        return tokens if self.architecture.norm_after_pooling else self.norm(tokens)

    def forward_blocks(self, images: Tensor) -> Tensor:
        tokens = self._embed(images)
        for block in self.blocks:
            tokens = self._run(block, tokens)
        return tokens

    def class_embedding(self, images: Tensor) -> Tensor:
        """The embedding with the pooling `cls`, in evaluation. The last block leaves out the patches."""
        *earlier, last = self.blocks
        tokens = self._embed(images)
        for block in earlier:
            tokens = block(tokens)
        return self.norm(cast(WindowBlock, last).first_token(tokens))

    def forward_visible(self, images: Tensor, visible: Tensor) -> Tensor:
        """(B, prefix + V, C): the tokens of the patches whose indices are in `visible`, (B, V)."""
        tokens = self._embed_visible(images, visible)
        tokens = self._with_prefix(tokens + self._patch_positions(images)[0][visible])
        for block in self.blocks:
            tokens = self._run(block, tokens)
        return self.norm(tokens)

    def forward_maps(self, images: Tensor) -> list[Tensor]:
        return self.forward_taps(images, range(len(self.blocks)))

    def last_map(self, images: Tensor) -> Tensor:
        return self.forward_features(images)[:, self.architecture.prefix_tokens :].mT.unflatten(2, self.grid_of(images))

    def forward_taps(
        self,
        images: Tensor,
        taps: Sequence[int],
        windows: Sequence[int | None] = (),
        biases: Sequence[RelativeBias] = (),
    ) -> list[Tensor]:
        """(B, C, H/p, W/p) after each block in `taps`, without the final norm.

        `windows` and `biases` are empty or have an entry for each block. If any block has a window
        size, the prefix tokens are dropped, since they belong to no window.
        """
        grid, prefix = self.grid_of(images), self.architecture.prefix_tokens
        tokens = self._embed(images)
        if any(windows):
            tokens, prefix = tokens[:, prefix:], 0
        expanded: dict[RelativeBias, Tensor] = {}  # Blocks that share a table share its expansion.
        maps = {}
        for index, block in enumerate(self.blocks):
            window, bias = windows[index] if windows else None, None
            span = (min(window, grid[0]), min(window, grid[1])) if window else grid
            if biases:
                if biases[index] not in expanded:
                    expanded[biases[index]] = biases[index](span, prefix)
                bias = expanded[biases[index]]
            tokens = self._run(block, tokens, bias, grid, span)
            if index in taps:
                maps[index] = tokens[:, prefix:].transpose(1, 2).unflatten(2, grid)
        return [maps[index] for index in taps]

    def grid_of(self, images: Tensor) -> Grid:
        patch_size = self.architecture.patch_size
        return -(-images.shape[2] // patch_size), -(-images.shape[3] // patch_size)

    def _embed(self, images: Tensor) -> Tensor:
        return self._with_prefix(self.patch_embed(images) + self._patch_positions(images))

    def _patch_positions(self, images: Tensor) -> Tensor:
        return self.positions(self.grid_of(images))[:, int(self.architecture.class_token) :]

    def _embed_visible(self, images: Tensor, visible: Tensor) -> Tensor:
        """A plain convolution is applied to the visible patches alone. One with an adapter or a hook is called."""
        projection = self.patch_embed.proj
        is_hooked = any(each._forward_hooks or each._forward_pre_hooks for each in self.patch_embed.modules())
        if type(projection) is not nn.Conv2d or is_hooked:
            return select(self.patch_embed(images), visible)
        patches = select(patchify(images, self.architecture.patch_size), visible)
        return F.linear(patches, projection.weight.permute(0, 2, 3, 1).flatten(1), projection.bias)

    def _with_prefix(self, tokens: Tensor) -> Tensor:
        prefix = self.pos_embed[:, :0] if self.cls_token is None else self.cls_token + self.pos_embed[:, :1]
        if self.reg_token is not None:
            prefix = torch.cat([prefix, self.reg_token], dim=1)
        return torch.cat([prefix.expand(tokens.shape[0], -1, -1), tokens], dim=1)

    def _run(self, block: nn.Module, *inputs: Tensor | Grid | None) -> Tensor:
        if self.checkpointing and torch.is_grad_enabled():
            return checkpoint(block, *inputs, use_reentrant=False)
        return block(*inputs)
