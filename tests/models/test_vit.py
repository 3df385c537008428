import itertools

import pytest
import timm
import torch
from timm.models.vision_transformer import VisionTransformer

from ge2ae.models.architecture import ViTArchitecture
from ge2ae.models.vit import ViT
from ge2ae.models.windows import RelativeBias
from tests.helpers.support import scrambled, small_vit


@pytest.mark.parametrize("size", [(32, 32), (48, 24), (27, 41)])
@pytest.mark.parametrize("layer_scale", [False, True])
def test_tokens_equal_timms_at_any_size(size, layer_scale):
    ours = scrambled(small_vit(layer_scale=layer_scale)).eval()
    sizes = {"embed_dim": 32, "depth": 4, "num_heads": 2, "init_values": 1.0 if layer_scale else None}
    theirs = VisionTransformer(32, 8, num_classes=0, dynamic_img_size=True, dynamic_img_pad=True, **sizes)
    theirs.load_state_dict(ours.state_dict())
    images = torch.randn(2, 3, *size)
    torch.testing.assert_close(ours.forward_features(images), theirs.eval().forward_features(images))


@pytest.mark.parametrize(("arch", "patch"), [("tiny", 16), ("small", 16), ("base", 16), ("large", 16), ("huge", 14)])
def test_named_sizes_are_timms(arch, patch):
    with torch.device("meta"):
        ours = ViT(ViTArchitecture.named(arch))
        theirs = timm.create_model(f"vit_{arch}_patch{patch}_224", num_classes=0)
    assert {k: v.shape for k, v in ours.state_dict().items()} == {k: v.shape for k, v in theirs.state_dict().items()}
    assert ours.blocks[0].attn.num_heads == theirs.blocks[0].attn.num_heads


def test_with_every_patch_visible_the_masked_mode_is_the_whole_one():
    model = scrambled(small_vit(registers=2))
    images = torch.randn(2, 3, 32, 32)
    visible = torch.arange(16).expand(2, -1)
    torch.testing.assert_close(model.forward_visible(images, visible), model.forward_features(images))


def test_windows_are_global_attention_under_a_block_mask():
    block = scrambled(small_vit()).blocks[0]
    tokens = torch.randn(2, 4 * 6, 32)
    window_of = torch.tensor([(row // 2) * 10 + column // 3 for row in range(4) for column in range(6)])
    same_window = window_of[:, None] == window_of[None]
    torch.testing.assert_close(block(tokens, None, (4, 6), (2, 3)), block(tokens, same_window))


def test_a_grid_that_windows_do_not_divide_keeps_its_whole_windows_exact():
    block = scrambled(small_vit()).blocks[0]
    tokens = torch.randn(1, 5, 7, 32)
    whole = block(tokens.flatten(1, 2), None, (5, 7), (3, 3)).unflatten(1, (5, 7))
    torch.testing.assert_close(whole[:, :3, 3:6].flatten(1, 2), block(tokens[:, :3, 3:6].flatten(1, 2)))


def test_relative_bias_depends_on_the_offset_alone():
    bias = scrambled(RelativeBias(2, (3, 4)))
    expanded = bias((3, 4), prefix_tokens=1)[0]
    places = list(itertools.product(range(3), range(4)))
    for (i, query), (j, key) in itertools.product(enumerate(places, 1), repeat=2):
        assert torch.equal(expanded[:, i, j], bias.table[:, query[0] - key[0] + 2, query[1] - key[1] + 3])
    assert not expanded[:, 0].any()
    assert not expanded[:, :, 0].any()


def test_activation_checkpointing_changes_no_gradient():
    model = scrambled(small_vit())
    images = torch.randn(2, 3, 40, 40)
    gradients = []
    for model.checkpointing in (False, True):
        loss = sum(tap.square().mean() for tap in model.forward_taps(images, [1, 3], windows=[2, None, 2, None]))
        gradients.append(torch.autograd.grad(loss, list(model.blocks.parameters())))
    torch.testing.assert_close(*gradients)


def test_padding_a_window_equals_attending_to_zero_tokens():
    block = scrambled(small_vit()).blocks[0]
    tokens = torch.randn(2, 3, 3, 32)
    corner = torch.cat([tokens[:, 2, 2:], torch.zeros(2, 3, 32)], 1)
    found = block.attn(tokens.flatten(1, 2), grid=(3, 3), window=(2, 2))
    torch.testing.assert_close(found[:, -1], block.attn(corner)[:, 0])


@pytest.mark.parametrize(
    "changes", [{}, {"registers": 2, "layer_scale": True}, {"norm_after_pooling": True}, {"depth": 1}]
)
def test_the_shortcut_to_the_class_embedding_is_exact(changes):
    vit = scrambled(small_vit(pooling="cls", **changes)).eval()
    images = torch.randn(3, 3, 40, 24)
    torch.testing.assert_close(vit.class_embeddings(images, [len(vit.blocks)])[0], vit(images))
