"""Between images and sequences of patches, in MAE's order: rows of patches, channels last."""

import torch
import torch.nn.functional as F
from einops import rearrange
from timm.layers import build_sincos2d_pos_embed
from torch import Tensor, nn

from ge2ae.models.architecture import Grid


def patchify(images: Tensor, patch_size: int) -> Tensor:
    return rearrange(images, "b c (h p) (w q) -> b (h w) (p q c)", p=patch_size, q=patch_size)


def unpatchify(patches: Tensor, patch_size: int, grid: Grid) -> Tensor:
    return rearrange(patches, "b (h w) (p q c) -> b c (h p) (w q)", h=grid[0], p=patch_size, q=patch_size)


def select(tokens: Tensor, indices: Tensor) -> Tensor:
    """(B, N, C) and (B, V) -> (B, V, C)."""
    return tokens.gather(1, indices.unsqueeze(-1).expand(-1, -1, tokens.shape[-1]))


def sincos_positions(grid: Grid, width: int, class_token: bool) -> Tensor:
    """(1, N, width), after a row of zeros if there is a class token."""
    table = build_sincos2d_pos_embed(list(grid), width, interleave_sin_cos=True)
    return torch.cat([table.new_zeros(int(class_token), width), table]).unsqueeze(0)


def resample_positions(table: Tensor, own_grid: Grid, grid: Grid, antialias: bool) -> Tensor:
    """Bicubically, after any prefix rows. timm's helper leaves a table alone if only the grid's shape differs."""
    if grid == own_grid:
        return table
    prefix, patches = table.tensor_split([-own_grid[0] * own_grid[1]], dim=1)
    resampled = F.interpolate(patches.mT.unflatten(2, own_grid), grid, mode="bicubic", antialias=antialias)
    return torch.cat([prefix, resampled.flatten(2).mT], dim=1)


def init_linear(module: nn.Module) -> None:
    """MAE's initialisation, for `Module.apply`."""
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)
