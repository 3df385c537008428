import torch
from timm.layers import Attention

from ge2ae.models.attention import QuickAttention


def test_in_bf16_it_is_as_near_the_exact_result_as_the_fused_kernel():
    quick, fused = QuickAttention(64, 16, qkv_bias=True), Attention(64, 16, qkv_bias=True)
    fused.load_state_dict(quick.state_dict())
    tokens, upstream = (2 * torch.randn(9, 197, 64)).requires_grad_(), torch.randn(9, 197, 64)

    def results(layer, bf16):
        with torch.autocast("cpu", enabled=bf16):
            output = layer(tokens).float()
        return output, *torch.autograd.grad(output, [tokens, layer.qkv.weight], upstream)

    for exact, ours, theirs in zip(results(fused, False), results(quick, True), results(fused, True), strict=True):
        assert 0 < (ours - exact).norm() < 1.5 * (theirs - exact).norm()
        assert not torch.equal(ours, theirs)
