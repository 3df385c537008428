"""Small models of transformers, and adapters for them that peft itself writes."""

import copy

import peft
import torch
import transformers

from tests.helpers.support import scrambled

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
WIDTHS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = {**WIDTHS, "image_size": 32, "patch_size": 16}
TEXT = {"text_config": {**WIDTHS, "vocab_size": 4, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}}


def saved_base(folder, kind="ViTModel", settings=VIT):
    """Save a model with its processor, and return it as a user would load it."""
    kind = getattr(transformers, kind)
    scrambled(kind(kind.config_class(**settings))).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return kind.from_pretrained(folder)


def lora(**settings):
    return peft.LoraConfig(**{"r": 4, "lora_alpha": 16, "target_modules": ["q_proj", "v_proj"]} | settings)


@torch.no_grad()
def trained(model, config=None, name="default"):
    """Return an adapted copy, in which all that would be trained has moved."""
    adapted = peft.get_peft_model(copy.deepcopy(model), config or lora(), name)
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.add_(0.1 * torch.randn_like(parameter))
    return adapted.eval()


@torch.no_grad()
def embedding(model):
    """Return what a model of transformers gives as the embedding, with any adapter still apart from its weights."""
    model = model.get_base_model() if isinstance(model, peft.PeftModel) else model
    vision = getattr(model, "vision_model", None) or getattr(model, model.config.model_type, model)
    output = vision(IMAGES)
    is_vit = vision.config.model_type in ("vit", "dinov2")
    return output.last_hidden_state[:, 0] if is_vit else output.pooler_output.flatten(1)


@torch.no_grad()
def assert_gives(encoder, expected):
    torch.testing.assert_close(encoder.build().eval()(IMAGES), expected, atol=1e-4, rtol=1e-4)
