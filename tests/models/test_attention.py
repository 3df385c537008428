import pytest
import torch
from timm.layers import Attention

from ge2ae.models.attention import QuickAttention
from ge2ae.models.windows import RelativeBias
from tests.helpers.support import scrambled


@pytest.mark.parametrize("biased", [False, True])
def test_in_bf16_it_errs_little_more_than_the_fused_kernel(biased):
    """With a bias that kernel computes in fp32, so its only rounding is of inputs and outputs."""
    quick = QuickAttention(64, 16, qkv_bias=True)
    fused = Attention(64, 16, qkv_bias=True)
    fused.load_state_dict(quick.state_dict())
    tokens = (2 * torch.randn(9, 197, 64)).requires_grad_()
    upstream = torch.randn(9, 197, 64)
    bias = [torch.randn(1, 16, 197, 197, requires_grad=True)] * biased

    def results(layer, bf16):
        with torch.autocast("cpu", enabled=bf16):
            output = layer(tokens, *bias).float()
        return output, *torch.autograd.grad(output, [tokens, layer.qkv.weight, *bias], upstream)

    for exact, ours, theirs in zip(results(fused, False), results(quick, True), results(fused, True), strict=True):
        assert 0 < (ours - exact).norm() < (2 if biased else 1.5) * (theirs - exact).norm()
        assert not torch.equal(ours, theirs)


def test_a_trace_for_any_grid_has_the_relative_bias_of_training():
    class OnMaps(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = scrambled(RelativeBias(2, (4, 4)))

        def forward(self, maps):
            return self.bias(maps.shape, 1)

    module = OnMaps()
    any_grid = [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)]
    traced = torch.export.export(module, (torch.zeros(5, 7),), dynamic_shapes=any_grid).module()
    torch.testing.assert_close(traced(torch.zeros(3, 6)), module(torch.zeros(3, 6)))
