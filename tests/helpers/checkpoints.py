"""Small models, for the tests of checkpoint files."""

import re

import torch
from timm.models.vision_transformer import VisionTransformer

from tests.helpers.support import scrambled

IMAGES = torch.randn(2, 3, 32, 32)


def vit(width=128, heads=4, depth=2, classes=0, **options):
    model = VisionTransformer(32, 8, embed_dim=width, depth=depth, num_heads=heads, num_classes=classes, **options)
    return scrambled(model).eval()


def under(prefix, model):
    return dict(model.state_dict(prefix=prefix))


def renamed(tensors, *rules):
    """Rename tensors by pairs of a pattern and its replacement."""
    for pattern, replacement in rules:
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


@torch.no_grad()
def assert_embeds_like(ours, theirs, images=IMAGES):
    """Compare with the embedding of a timm model."""
    expected = theirs.forward_head(theirs.forward_features(images), pre_logits=True)
    torch.testing.assert_close(ours(images), expected, rtol=1e-4, atol=1e-4)
