"""timm's attention, with a faster way through short sequences on a CPU in bf16."""

import torch
from timm.layers import Attention
from torch import Tensor

#: Beyond this the fused kernel wins, and its smaller memory matters.
MOST_TOKENS = 256
#: Few enough to stay in the cache, and to be allocated without fresh pages.
SCORES_AT_ONCE = 2_500_000


class QuickAttention(Attention):
    """On a CPU, the fused kernel's backward pass in bf16 takes three times as long as plain products."""

    def forward(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        tokens, trains_in_bf16 = x.shape[1], torch.is_autocast_enabled("cpu") and torch.is_grad_enabled()
        if not (trains_in_bf16 and x.is_cpu and tokens <= MOST_TOKENS) or attn_mask is not None or is_causal:
            return super().forward(x, attn_mask, is_causal)
        attended = []
        for images in self.qkv(x).split(max(SCORES_AT_ONCE // (self.num_heads * tokens**2), 1)):
            q, k, v = images.unflatten(2, (3, self.num_heads, -1)).transpose(1, 3).unbind(2)  # (B, heads, N, C)
            attended.append((((q * self.scale) @ k.mT).softmax(-1) @ v).transpose(1, 2))
        return self.proj(torch.cat(attended).flatten(2))
