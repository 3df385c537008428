"""What makes a plain ViT fit for large images: windowed attention and relative position bias."""

import torch
import torch.nn.functional as F
from einops import rearrange
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from ge2ae.models.architecture import Grid


class WindowBlock(Block):
    """timm's block, whose attention can be confined to windows of a grid of patch tokens."""

    def forward(
        self, x: Tensor, bias: Tensor | None = None, grid: Grid | None = None, window: Grid | None = None
    ) -> Tensor:
        """Transform tokens, (B, N, C). The attention adds `bias`, and stays within each `window` of the `grid`."""
        is_global = grid is None or window in (None, grid)
        windows = {} if is_global else {"grid": grid, "window": window}
        attended = self.attn(self.norm1(x), attn_mask=bias, **windows)
        x = x + self.drop_path1(self.ls1(attended))
        return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))

    def first_token(self, x: Tensor) -> Tensor:
        """Compute the first token of what `forward` gives in evaluation, (B, C), at a quarter of the cost."""
        x = x[:, 0] + self.ls1(self.attn.of_first_token(self.norm1(x)))
        return x + self.ls2(self.mlp(self.norm2(x)))


class RelativeBias(nn.Module):
    """A learned attention bias for each head and offset between two patches. It starts as a no-op.

    Args:
        heads: The number of attention heads.
        grid: The rows and columns of patches that the table is sized for.
    """

    def __init__(self, heads: int, grid: Grid) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(heads, 2 * grid[0] - 1, 2 * grid[1] - 1))

    def no_weight_decay(self) -> set[str]:
        return {"table"}

    def forward(self, grid: Grid, prefix_tokens: int) -> Tensor:
        """Expand the table to a bias (1, heads, N, N) for any grid. Pairs with a prefix token get none."""
        table: Tensor = self.table
        offsets = (2 * grid[0] - 1, 2 * grid[1] - 1)
        if table.shape[1:] != offsets:
            table = F.interpolate(table[None], offsets, mode="bilinear", align_corners=True)[0]
        if torch.compiler.is_exporting():  # `unfold` would tie the graph to one grid.
            rows, columns = (torch.arange(side)[:, None] - torch.arange(side) + side - 1 for side in grid)
            pairs = table[:, rows][..., columns].transpose(2, 3)
        else:
            # A view whose entry [i, j, k, l] is table[i + k, j + l]: no (N, N) index is ever built.
            pairs = table.unfold(1, grid[0], 1).unfold(2, grid[1], 1).flip(3, 4)
        bias = rearrange(pairs, "heads i j k l -> 1 heads (i j) (k l)")
        return F.pad(bias, (prefix_tokens, 0, prefix_tokens, 0)) if prefix_tokens else bias


def attention_span(grid: Grid, window_size: int | None) -> Grid:
    """Return the rows and columns of patches that attend to each other: a window, or the whole grid without one."""
    return (min(window_size, grid[0]), min(window_size, grid[1])) if window_size else grid
