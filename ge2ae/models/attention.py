"""timm's attention, with windows, and a faster way to train on a CPU in bf16."""

import torch
import torch.nn.functional as F
from einops import rearrange
from timm.layers import Attention
from torch import Tensor

from ge2ae.models.architecture import Grid

#: Beyond this many tokens the fused kernel wins, and its smaller memory matters.
MAX_TOKENS = 256
#: Few enough attention scores to stay in the cache, and to be allocated without fresh pages.
SCORES_AT_ONCE = 2_500_000


class QuickAttention(Attention):
    """timm's attention, which can also be confined to windows.

    It trains with plain matrix products on a CPU in bf16. There, the fused kernel is a third as fast, and with a
    learned bias it falls back to fp32.
    """

    def forward(
        self,
        x: Tensor,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        grid: Grid | None = None,
        window: Grid | None = None,
    ) -> Tensor:
        """Attend over tokens, (B, N, C). With a `window`, the tokens of `grid` attend only within their own."""
        if grid and window:
            return self.proj(self._attend_in_windows(x, attn_mask, grid, window))
        if is_causal or not self.fused_attn:
            return super().forward(x, attn_mask, is_causal)
        return self.proj(self.attend(self.qkv(x), attn_mask))

    def of_first_token(self, x: Tensor) -> Tensor:
        """Compute the output for the first token alone, (B, N, C) -> (B, C)."""
        q, k, v = self._by_head(self.qkv(x))
        return self.proj(F.scaled_dot_product_attention(q[:, :, :1], k, v).flatten(1))

    def attend(self, qkv: Tensor, bias: Tensor | None) -> Tensor:
        """Apply multi-head attention, (B, N, 3C) -> (B, N, C). All images share the bias, (1, heads, N, N)."""
        if bias is not None and torch.compiler.is_exporting():  # With a bias, the fused kernel's strides fail to trace.
            q, k, v = self._by_head(qkv)
            return (((q * self.scale) @ k.mT + bias).softmax(-1) @ v).transpose(1, 2).flatten(2)
        tokens = qkv.shape[1]
        trains_on_cpu_in_bf16 = qkv.is_cpu and qkv.dtype == torch.bfloat16 and qkv.requires_grad
        matmul_is_faster = tokens <= MAX_TOKENS if bias is None else bias.requires_grad
        if not (trains_on_cpu_in_bf16 and matmul_is_faster):
            return F.scaled_dot_product_attention(*self._by_head(qkv), attn_mask=bias).transpose(1, 2).flatten(2)

        if bias is not None:
            bias = bias.to(qkv.dtype)
        chunk_size = max(SCORES_AT_ONCE // (self.num_heads * tokens**2), 1)
        attended = []
        for chunk in qkv.split(chunk_size):
            q, k, v = self._by_head(chunk)
            scores = (q * self.scale) @ k.mT  # (chunk, heads, N, N)
            if bias is not None:
                scores.add_(bias)
            attended.append((scores.softmax(-1) @ v).transpose(1, 2))
        return torch.cat(attended).flatten(2)

    def _attend_in_windows(self, x: Tensor, bias: Tensor | None, grid: Grid, window: Grid) -> Tensor:
        padding = (-grid[0] % window[0], -grid[1] % window[1])
        qkv = self._padded_qkv(x, grid, padding)  # (B, rows, columns, 3C)
        counts = {"b": len(qkv), "m": qkv.shape[1] // window[0], "h": window[0], "w": window[1]}
        x = self.attend(rearrange(qkv, "b (m h) (n w) c -> (b m n) (h w) c", **counts), bias)
        x = rearrange(x, "(b m n) (h w) c -> b (m h) (n w) c", **counts)
        return x[:, : grid[0], : grid[1]].flatten(1, 2)

    def _padded_qkv(self, x: Tensor, grid: Grid, padding: Grid) -> Tensor:
        """Project the tokens, and pad their grid at the right and bottom.

        The padding is attended to like any token, as in the published detectors. One zero token stands for it.
        """
        if not any(padding):
            return self.qkv(x).unflatten(1, grid)
        qkv, padding_qkv = self.qkv(F.pad(x, (0, 0, 0, 1))).split([x.shape[1], 1], dim=1)
        qkv = torch.cat([qkv.unflatten(1, grid), padding_qkv[:, None].expand(-1, grid[0], padding[1], -1)], dim=2)
        return torch.cat([qkv, padding_qkv[:, None].expand(-1, padding[0], qkv.shape[2], -1)], dim=1)

    def _by_head(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split (B, N, 3C) into queries, keys and values, each (B, heads, N, C / heads)."""
        q, k, v = qkv.unflatten(2, (3, self.num_heads, self.head_dim)).permute(2, 0, 3, 1, 4).unbind(0)
        return q, k, v
