"""The one ViT behind pre-training, classification, detection and segmentation. Its tensors have timm's names.

In shapes, N is the number of patches, V that of the visible ones, and `prefix` that of the class and register tokens.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from timm.layers import Mlp, PatchEmbed, SwiGLUPacked
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ge2ae.models.architecture import Grid, Normalization, ViTArchitecture, padded_grid
from ge2ae.models.attention import QuickAttention
from ge2ae.models.encoder import Encoder, LayerOutput
from ge2ae.models.patches import init_linear, patchify, resample_positions, select, sincos_positions
from ge2ae.models.windows import RelativeBias, WindowBlock, attention_span


class ViT(Encoder):
    """A plain Vision Transformer, initialised as in MAE.

    It takes images of any size, which it pads at the right and bottom to whole patches. Classification reads
    `forward_features`, masked pre-training `forward_visible`, and dense tasks `forward_taps`, which is
    timm's `forward_intermediates`. The prefix is the class token and any registers.

    Args:
        architecture: Its sizes and variant, such as `ViTArchitecture.named("base")`.
        normalization: The mean and std that its images are normalised with. The default is ImageNet's.
        drop_path: The rate of stochastic depth in the last block. It rises linearly from 0 in the first.
        checkpointing: Whether each block's activations are recomputed in the backward pass, to save memory.
    """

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
        width = architecture.width
        depth = architecture.depth
        norm = partial(nn.LayerNorm, eps=architecture.norm_eps)

        self.patch_embed = PatchEmbed(
            img_size=None, patch_size=architecture.patch_size, embed_dim=width, dynamic_img_pad=True
        )
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width)) if architecture.class_token else None
        self.reg_token = None
        if architecture.registers:
            self.reg_token = nn.Parameter(0.02 * torch.randn(1, architecture.registers, width))
        self.pos_embed = nn.Parameter(sincos_positions(architecture.grid, width, architecture.class_token))
        self.blocks = nn.ModuleList(
            WindowBlock(
                dim=width,
                num_heads=architecture.heads,
                mlp_ratio=architecture.mlp_ratio,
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
        nn.init.xavier_uniform_(self.patch_embed.proj.weight.view(width, -1))  # As a linear layer, as in MAE.

    def no_weight_decay(self) -> set[str]:
        return {"cls_token", "reg_token", "pos_embed"}

    def layers_above(self, parameter: str) -> int:
        owner, _, rest = parameter.partition(".")
        if owner == "blocks":
            return len(self.blocks) - int(rest.partition(".")[0])
        return 0 if owner == "norm" else len(self.blocks) + 1

    def positions(self, grid: Grid) -> Tensor:
        """Return the position embeddings for `grid`: (1, N, C), or (1, 1 + N, C) with a class token."""
        return resample_positions(self.pos_embed, self.architecture.grid, grid, self.architecture.antialias_positions)

    def embedding(self, features: Tensor, pooling: str | None = None) -> Tensor:
        """Pool the output of `forward_features` into (B, C), by `"cls"`, `"mean"` or else its own pooling."""
        pooled = self.pool(features, pooling)
        return self.norm(pooled) if self.architecture.norm_after_pooling else pooled

    layer_embedding = embedding

    def pool(self, tokens: Tensor, pooling: str | None = None) -> Tensor:
        """Take the class token or the mean of the patch tokens, (B, prefix + N, C) -> (B, C)."""
        if (pooling or self.architecture.pooling) == "cls":
            return tokens[:, 0]
        return tokens[:, self.architecture.prefix_tokens :].mean(1)

    def forward_features(self, images: Tensor) -> Tensor:
        """Return all tokens, (B, prefix + N, C), after the final norm unless that follows the pooling."""
        return self._as_features(self.forward_blocks(images))

    def forward_layers(self, images: Tensor, layers: Sequence[int]) -> Iterator[LayerOutput]:
        tokens = self._embed(images)
        for layer, block in enumerate(self.blocks[: layers[-1]], 1):
            tokens = self._run_block(block, tokens)
            if layer in layers:
                yield LayerOutput(self._as_features(tokens), self.grid_of(images))

    def forward_blocks(self, images: Tensor) -> Tensor:
        """Return all tokens before the final norm, (B, prefix + N, C)."""
        tokens = self._embed(images)
        for block in self.blocks:
            tokens = self._run_block(block, tokens)
        return tokens

    def class_embeddings(self, images: Tensor, layers: Sequence[int]) -> list[Tensor]:
        """Compute `layer_embeddings` with the pooling `cls`, in evaluation. The last block skips the patches."""
        *earlier, last = self.blocks
        tokens = self._embed(images)
        embeddings = []
        for layer, block in enumerate(earlier[: layers[-1]], 1):
            tokens = block(tokens)
            if layer in layers:
                embeddings.append(self.norm(tokens[:, 0]))
        if len(self.blocks) in layers:
            embeddings.append(self.norm(cast(WindowBlock, last).first_token(tokens)))
        return embeddings

    def forward_visible(self, images: Tensor, visible: Tensor) -> Tensor:
        """Encode the visible patches alone, as MAE does.

        Args:
            images: Normalised RGB images, (B, 3, H, W).
            visible: The indices of the visible patches, (B, V).

        Returns:
            The tokens after the final norm, (B, prefix + V, C).
        """
        tokens = self._embed_visible(images, visible)  # (B, V, C)
        tokens = tokens + self._patch_positions(images)[0][visible]
        tokens = self._with_prefix(tokens)  # (B, prefix + V, C)
        for block in self.blocks:
            tokens = self._run_block(block, tokens)
        return self.norm(tokens)

    def forward_maps(self, images: Tensor) -> list[Tensor]:
        return self.forward_taps(images, range(len(self.blocks)))

    def last_map(self, images: Tensor) -> Tensor:
        patches = self.forward_features(images)[:, self.architecture.prefix_tokens :]  # (B, N, C)
        return patches.mT.unflatten(2, self.grid_of(images))

    def forward_taps(
        self,
        images: Tensor,
        taps: Sequence[int],
        windows: Sequence[int | None] = (),
        biases: Sequence[RelativeBias] = (),
    ) -> list[Tensor]:
        """Return the feature maps after some of the blocks, without the final norm.

        Args:
            images: Normalised RGB images, (B, 3, H, W).
            taps: The indices of the blocks to read.
            windows: Empty, or for each block the side of its attention windows in patches, or `None` for global
                attention. If any block has windows, the prefix tokens are dropped, since they belong to none.
            biases: Empty, or the relative position bias of each block.

        Returns:
            A map (B, C, H / p, W / p) for each tap.
        """
        grid = self.grid_of(images)
        prefix = self.architecture.prefix_tokens
        tokens = self._embed(images)
        if any(windows):
            tokens = tokens[:, prefix:]
            prefix = 0

        expanded: dict[RelativeBias, Tensor] = {}  # Blocks that share a table share its expansion.
        maps = {}
        for index, block in enumerate(self.blocks):
            span = attention_span(grid, windows[index] if windows else None)
            bias = None
            if biases:
                if biases[index] not in expanded:
                    expanded[biases[index]] = biases[index](span, prefix)
                bias = expanded[biases[index]]
            tokens = self._run_block(block, tokens, bias, grid, span)
            if index in taps:
                maps[index] = tokens[:, prefix:].transpose(1, 2).unflatten(2, grid)
        return [maps[index] for index in taps]

    def grid_of(self, images: Tensor) -> Grid:
        """Return the rows and columns of patches that `images` are cut into."""
        return padded_grid((images.shape[2], images.shape[3]), self.architecture.patch_size)

    def _as_features(self, tokens: Tensor) -> Tensor:
        return tokens if self.architecture.norm_after_pooling else self.norm(tokens)

    def _embed(self, images: Tensor) -> Tensor:
        return self._with_prefix(self.patch_embed(images) + self._patch_positions(images))

    def _patch_positions(self, images: Tensor) -> Tensor:
        return self.positions(self.grid_of(images))[:, int(self.architecture.class_token) :]

    def _embed_visible(self, images: Tensor, visible: Tensor) -> Tensor:
        """Embed the visible patches, (B, V, C).

        A plain convolution is applied to those alone. One with an adapter or a hook is called on the whole image.
        """
        projection = self.patch_embed.proj
        is_hooked = any(each._forward_hooks or each._forward_pre_hooks for each in self.patch_embed.modules())
        if type(projection) is not nn.Conv2d or is_hooked:
            return select(self.patch_embed(images), visible)
        patches = select(patchify(images, self.architecture.patch_size), visible)  # (B, V, 3p²)
        weight = projection.weight.permute(0, 2, 3, 1).flatten(1)  # (C, 3p²)
        return F.linear(patches, weight, projection.bias)

    def _with_prefix(self, tokens: Tensor) -> Tensor:
        prefix = self.pos_embed[:, :0]  # Empty, (1, 0, C)
        if self.cls_token is not None:
            prefix = self.cls_token + self.pos_embed[:, :1]
        if self.reg_token is not None:
            prefix = torch.cat([prefix, self.reg_token], dim=1)
        return torch.cat([prefix.expand(tokens.shape[0], -1, -1), tokens], dim=1)

    def _run_block(self, block: nn.Module, *inputs: Tensor | Grid | None) -> Tensor:
        """Call a block, through gradient checkpointing if that is on."""
        if self.checkpointing and torch.is_grad_enabled():
            return checkpoint(block, *inputs, use_reentrant=False)
        return block(*inputs)
