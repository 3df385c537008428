from contextlib import nullcontext

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from ge2ae.evaluation.cpu_kernels import OneDnnMode
from tests.helpers.support import scrambled, small_vit

needs_bf16 = pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="needs a CPU with bf16")


@torch.no_grad()
def rounding(function, kernels):
    exact = function()
    with torch.autocast("cpu", torch.bfloat16), kernels:
        return ((function() - exact).norm() / exact.norm()).item()


@needs_bf16
@pytest.mark.parametrize("name", ["ours", "test_vit", "test_convnext", "swin_tiny_patch4_window7_224", "weight_norm"])
def test_a_model_is_rounded_about_as_by_autocast_alone(name):
    own = {"ours": small_vit, "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(32, 8))}
    model = scrambled(own[name]() if name in own else timm.create_model(name)).eval()
    images, kernels = torch.randn(2, *getattr(model, "default_cfg", {}).get("input_size", (3, 32, 32))), OneDnnMode()
    for batch in (images, images[:1]):
        assert 0 < rounding(lambda b=batch: model(b), kernels) < 2 * rounding(lambda b=batch: model(b), nullcontext())
    assert bool(kernels.packed) == (name != "weight_norm")  # A weight that is made anew for each call is not kept.


@pytest.mark.parametrize("options", [{}, {"scale": 1.0}, {"is_causal": True}, {"attn_mask": torch.eye(9).bool()}])
def test_attention_heeds_its_options(options):
    query, key, value = torch.randn(3, 2, 4, 9, 16)
    assert rounding(lambda: F.scaled_dot_product_attention(query, key, value, **options), OneDnnMode()) < 0.02


def test_attention_loses_little_to_what_all_keys_share():
    query, key, value = torch.randn(3, 2, 4, 9, 16).bfloat16().float()
    key = (key + 30).bfloat16().float()
    assert rounding(lambda: F.scaled_dot_product_attention(query, key, value), OneDnnMode()) < 0.02


@needs_bf16
def test_a_bias_is_added_before_anything_is_rounded():
    layer, rows = nn.Linear(1, 1), torch.tensor([[100.0]])
    layer.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([-100.2])})
    assert rounding(lambda: layer(rows), OneDnnMode()) < 0.004


def test_a_part_that_switches_autocast_off_stays_exact():
    layer, rows = nn.Linear(8, 8), torch.randn(4, 8)
    assert rounding(torch.autocast("cpu", enabled=False)(lambda: layer(rows)), OneDnnMode()) == 0


@torch.no_grad()
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(4, 8), (2, 3, 8), (2, 3, 5, 8)])
def test_fp32_differs_only_in_the_order_of_sums(bias, shape):
    layer, kernels = nn.Linear(8, 6, bias), OneDnnMode(torch.float32)
    for rows in (torch.randn(shape), torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))[1:]):
        expected = layer(rows)
        with kernels:
            torch.testing.assert_close(layer(rows), expected)
    assert len(kernels.packed) == 1


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, "autocast"])
def test_fp32_leaves_other_types_and_a_part_with_autocast_to_pytorch(dtype):
    layer, rows, kernels = nn.Linear(8, 8), torch.randn(4, 8), OneDnnMode(torch.float32)
    if dtype == "autocast":
        layer = torch.autocast("cpu", torch.bfloat16)(layer.forward)
    else:
        layer, rows = layer.to(dtype), rows.to(dtype)
    expected = layer(rows)
    with kernels:
        torch.testing.assert_close(layer(rows), expected, rtol=0, atol=0)
    assert not kernels.packed


@torch.no_grad()
def test_fp32_serves_a_part_that_switches_autocast_off():
    layer, rows, kernels = nn.Linear(8, 8), torch.randn(4, 8), OneDnnMode(torch.float32)
    expected = layer(rows)
    with kernels, torch.autocast("cpu", enabled=False):
        torch.testing.assert_close(layer(rows), expected)
    assert kernels.packed
