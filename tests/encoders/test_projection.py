"""CLIP's projection from each source, against that library's own image features."""

from dataclasses import replace

import open_clip
import peft
import pytest
import timm
import torch
import transformers
from timm.models import save_for_hf

from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.exporters import export
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.projection import EXPORTED_NAME, lacks_projection
from tests.helpers.advice import Advice
from tests.helpers.support import scrambled

IMAGES = torch.randn(2, 3, 32, 32)
VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"image_size": 32, "patch_size": 16, "projection_dim": 6}
TEXT = {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
TRUNK = {"timm_model_name": "test_convnext", "timm_pool": ""}


@torch.no_grad()
def assert_projects_to(source, expected):
    ours = Ge2AEBackbone(source, "pooled", frozen=True, projected=True).eval()
    torch.testing.assert_close(ours(IMAGES)[0], expected, rtol=1e-4, atol=1e-4)


@pytest.fixture
def tower(tmp_path):
    model = scrambled(transformers.CLIPVisionModelWithProjection(transformers.CLIPVisionConfig(**VISION))).eval()
    model.save_pretrained(tmp_path / "clip")
    transformers.CLIPImageProcessorPil(size=32, crop_size=32).save_pretrained(tmp_path / "clip")
    return model


def test_it_survives_files_and_exports_and_leaves_the_hash_alone(tower, tmp_path):
    stored = open_encoder(f"hf:{tmp_path / 'clip'}")
    assert stored.content_hash == replace(stored, projection=None).content_hash
    assert stored.left_out == ()
    assert Ge2AEBackbone(stored, "pooled", frozen=True)(IMAGES)[0].shape == (2, 16)
    export(stored, "ge2ae", tmp_path / "clip.safetensors")
    export(stored, "hf", tmp_path / "export")
    for again in map(open_encoder, (tmp_path / "clip.safetensors", f"hf:{tmp_path / 'export'}")):
        assert_projects_to(again, tower(IMAGES).image_embeds)
        assert (again.content_hash, again.reading) == (stored.content_hash, stored.reading)
        assert not lacks_projection(again)
    (tmp_path / "export" / EXPORTED_NAME).unlink()
    assert lacks_projection(open_encoder(f"hf:{tmp_path / 'export'}"))


def test_a_twin_has_an_untrained_one(tower, tmp_path):
    twin, again = (open_encoder(f"random:hf:{tmp_path / 'clip'}") for _ in range(2))
    assert twin.projection_hash == again.projection_hash
    assert twin.projection["weight"].shape == (6, 16)
    assert not torch.allclose(twin.projection["weight"], tower.visual_projection.weight)


def test_an_adapter_is_merged_into_it(tower, tmp_path):
    lora = peft.LoraConfig(r=2, target_modules=["q_proj", "visual_projection"], init_lora_weights=False)
    adapted = peft.get_peft_model(tower, lora).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    stored = open_encoder(f"hf:{tmp_path / 'adapter'}?base=hf:{tmp_path / 'clip'}")
    assert_projects_to(stored, adapted(IMAGES).image_embeds)
    assert stored.preprocessing == open_encoder(f"hf:{tmp_path / 'clip'}").preprocessing


@pytest.mark.parametrize(
    ("name", "vision"),
    [
        ("vit_xsmall_patch16_clip_224", {"layers": 10, "width": 256, "patch_size": 16}),
        ("test_convnext", TRUNK | {"timm_proj": "linear", "timm_proj_bias": True}),
        ("test_convnext", TRUNK | {"timm_proj": None, "timm_pool": "avg"}),
    ],
)
def test_open_clips_checkpoint_gives_its_image_features(name, vision, saved, tmp_path):
    theirs = scrambled(open_clip.CLIP(12, {"image_size": 32, **vision}, TEXT)).eval()
    stored = open_encoder(f"{saved({'state_dict': theirs.state_dict()})}?timm={name}&size=32")
    assert_projects_to(stored, theirs.encode_image(IMAGES))
    if name == "test_convnext":
        export(stored, "timm", tmp_path / "export")
        assert_projects_to(f"timm:local-dir:{tmp_path / 'export'}", theirs.encode_image(IMAGES))


def test_a_projection_that_is_no_linear_layer_counts_as_lacking(saved, tmp_path):
    theirs = open_clip.CLIP(12, {"image_size": 32, "timm_proj": "mlp", **TRUNK}, TEXT)
    export(
        open_encoder(f"{saved(theirs.state_dict())}?timm=test_convnext&size=32"), "ge2ae", tmp_path / "a.safetensors"
    )
    assert lacks_projection(open_encoder(tmp_path / "a.safetensors"))


@pytest.mark.parametrize("classes", [512, 0, 3])
def test_timms_head_is_the_projection_unless_it_was_replaced(classes, tmp_path):
    sizes = {"img_size": 32, "embed_dim": 48, "depth": 1, "num_classes": classes}
    theirs = scrambled(timm.create_model("vit_base_patch32_clip_224.laion2b", **sizes)).eval()
    save_for_hf(theirs, tmp_path, safe_serialization=True)
    stored = open_encoder(f"timm:local-dir:{tmp_path}")
    assert_projects_to(stored, theirs.forward_head(theirs.forward_features(IMAGES), pre_logits=classes != 512))
    assert lacks_projection(stored) == (classes == 0)
    assert lacks_projection(replace(stored, projection=None)) == (classes != 3)  # As in an older encoder file.


def test_only_a_frozen_embedding_is_projected(encoder_file):
    Advice("Only the embedding of a frozen").refusing(Ge2AEBackbone, str(encoder_file), "tokens", True, projected=True)
    assert len(Ge2AEBackbone(str(encoder_file), "tokens", True, projected=False)(IMAGES)) == 2
