"""Checkpoints under their authors' names, which timm's filters convert, and the activation of CLIP's models."""

import json

import open_clip
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.data import OPENAI_CLIP_MEAN
from timm.models import save_for_hf
from torch import nn

from ge2ae import load_encoder
from ge2ae.encoders.exporters import export
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import METADATA_KEY, describe, write_encoder
from ge2ae.encoders.stored import Provenance, StoredEncoder
from ge2ae.models.architecture import Normalization, TimmArchitecture
from ge2ae.models.wrapped import TimmEncoder
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.checkpoints import IMAGES, assert_embeds_like, renamed, under
from tests.helpers.support import scrambled

TINY_CLIP = "vit_xsmall_patch16_clip_224"
TEXT = {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
ITS_NAME = Advice("Its tensors are those of")


def clip(quick_gelu=False, **vision):
    vision = {"image_size": 32, "layers": 10, "width": 256, "patch_size": 16} | vision
    return scrambled(open_clip.CLIP(12, vision, TEXT, quick_gelu=quick_gelu)).eval()


@torch.no_grad()
def assert_is_the_tower(ours, theirs):
    """Our embedding is the one before CLIP's projection."""
    torch.testing.assert_close(ours(IMAGES) @ theirs.visual.proj, theirs.encode_image(IMAGES), rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def quick():
    return clip(quick_gelu=True)


def test_open_clips_training_checkpoint(saved):
    theirs = clip()
    stored = open_encoder(f"{saved({'epoch': 1, 'state_dict': under('module.', theirs)})}?timm={TINY_CLIP}")
    assert_is_the_tower(stored.build().eval(), theirs)
    assert stored.normalization.mean == OPENAI_CLIP_MEAN
    assert stored.parts == {}
    assert "state_dict.module.transformer.*" in stored.left_out
    assert not any("visual" in name for name in stored.left_out)


def test_the_hub_config_beside_open_clips_weights_is_read(quick, tmp_path):
    save_file(quick.state_dict(), tmp_path / "open_clip_model.safetensors")
    config = {"model_cfg": {"quick_gelu": True}, "preprocess_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    ours = load_encoder(tmp_path / "open_clip_model.safetensors", timm=TINY_CLIP)
    assert_is_the_tower(ours, quick)
    assert ours.normalization == Normalization((0.5,) * 3, (0.25,) * 3)


def test_the_log_of_open_clips_training_is_read(quick, saved, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "params.txt").write_text("force_quick_gelu: True\nimage_mean: [0.5]\nimage_std: None\nmodel: mine\n")
    ours = load_encoder(saved({"state_dict": quick.state_dict()}, "checkpoints/epoch_1.pt"), timm=TINY_CLIP)
    assert_is_the_tower(ours, quick)
    assert ours.normalization.mean == (0.5,) * 3


@pytest.mark.filterwarnings("ignore")
def test_openais_torchscript_archive_is_quick_gelu_also_when_stored_and_exported(quick, tmp_path):
    class Archive(nn.Module):
        def __init__(self):
            super().__init__()
            self.visual = quick.visual
            for name in ("input_resolution", "context_length", "vocab_size"):
                self.register_buffer(name, torch.tensor(32))

        def forward(self, images):
            return self.visual.conv1(images)

    torch.jit.trace(Archive(), IMAGES, check_trace=False).save(tmp_path / "ViT.pt")
    stored = open_encoder(f"{tmp_path / 'ViT.pt'}?timm={TINY_CLIP}")
    write_encoder(stored, tmp_path / "encoder.safetensors")
    assert_is_the_tower(load_encoder(tmp_path), quick)
    export(stored, "timm", tmp_path / "timm")
    assert_is_the_tower(timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True).eval(), quick)


def test_a_clip_whose_activation_nothing_states_is_refused_with_both_names(quick, saved, monkeypatch):
    """timm's smallest such pair has 88 million parameters, so this one is registered for the test."""
    entry = timm.models.model_entrypoint(TINY_CLIP)
    variant = "vit_xsmall_patch16_clip_quickgelu_224"
    registry = timm.models._registry

    def build(**given):
        model = entry(act_layer="quick_gelu", **given)
        model.pretrained_cfg["architecture"] = variant
        return model

    monkeypatch.setitem(registry._model_entrypoints, variant, build)
    monkeypatch.setattr(timm, "list_models", lambda patterns: [variant, TINY_CLIP])
    path = saved(under("image_encoder.", quick.visual))
    options = Advice("differ in what no tensor shows").refusing(load_encoder, path)
    assert_is_the_tower(load_encoder(path, **options), quick)


def test_open_clip_with_a_trunk_of_timms(saved):
    vision = {"image_size": 32, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"}
    theirs = scrambled(open_clip.CLIP(12, vision, TEXT)).eval()
    assert_embeds_like(load_encoder(saved(theirs.state_dict()), timm="test_convnext", size=32), theirs.visual.trunk)


def dinov3(name, bias):
    """A timm model that reads its class token, and its tensors as DINOv3's code saves them."""
    model = scrambled(timm.create_model(name, global_pool="token")).eval()
    tensors = renamed(model.state_dict(), (r"gamma_(\d)", r"ls\1.gamma"), ("reg_token", "storage_tokens"))
    for index in range(len(model.blocks)):
        query, value = (tensors.pop(f"blocks.{index}.attn.{part}_bias").mul_(bias) for part in "qv")
        tensors[f"blocks.{index}.attn.qkv.bias"] = torch.cat([query, 0 * query, value])
        tensors[f"blocks.{index}.attn.qkv.bias_mask"] = torch.tensor([1.0, 0, 1]).repeat_interleave(len(query))
    return model, tensors | {"mask_token": torch.ones(1, model.embed_dim), "rope_embed.periods": torch.ones(16)}


def test_dinov3s_file_shows_its_model_and_gives_the_class_token(saved):
    theirs, tensors = dinov3("vit_tiny_patch16_dinov3_qkvb", bias=1)
    stored = open_encoder(f"{saved(tensors)}?size=32")
    assert_embeds_like(stored.build().eval(), theirs)
    assert stored.guesses["timm"] == "vit_tiny_patch16_dinov3_qkvb"
    assert stored.guesses["pooling"] == "cls"
    theirs.global_pool = "avg"
    assert_embeds_like(load_encoder(saved(tensors), size=32, pooling="mean"), theirs)


def test_biases_that_the_filter_drops_must_be_zero(saved):
    theirs, tensors = dinov3("vit_small_patch16_dinov3_qkvb", bias=1)
    path = saved(tensors)
    with pytest.raises(UserError, match=r"unused: blocks\.0\.attn\.qkv\.bias") as caught:
        load_encoder(path, timm="vit_small_patch16_dinov3", size=32)
    assert_embeds_like(load_encoder(path, size=32, **ITS_NAME.in_text(str(caught.value))), theirs)
    for tensor in [tensors[name] for name in tensors if name.endswith("qkv.bias")]:
        tensor.zero_()
    assert open_encoder(f"{saved(tensors)}?timm=vit_small_patch16_dinov3&size=32").architecture.width == 384


def test_a_filter_may_not_resample_the_patches_of_another_model(saved):
    with pytest.raises(UserError, match=r"conv1\.weight is \[256, 3, 8, 8\], for another size"):
        load_encoder(saved(clip(image_size=16, patch_size=8).state_dict()), timm=TINY_CLIP)


def test_convnexts_authors_file_with_its_classifier(saved):
    theirs = scrambled(timm.create_model("test_convnext", num_classes=3)).eval()
    rules = [("stem", "downsample_layers.0"), (r"stages\.(\d)\.downsample", r"downsample_layers.\1"), (r"blocks\.", "")]
    rules += [("conv_dw", "dwconv"), ("mlp.fc", "pwconv"), ("head.norm", "norm"), ("head.fc", "head")]
    path = saved({"model": renamed(theirs.state_dict(), *rules)})
    stored = open_encoder(f"{path}?timm=test_convnext&size=32")
    assert_embeds_like(stored.build().eval(), theirs)
    assert torch.equal(stored.parts["classifier"].tensors["head.bias"], theirs.head.fc.bias)


def noted_clip(**options):
    sizes = {"img_size": 32, "embed_dim": 48, "depth": 1, "num_classes": 0}
    return scrambled(timm.create_model("vit_base_patch32_clip_224.openai", **sizes | options)).eval()


@pytest.mark.parametrize("has_notes", [True, False])
def test_a_model_that_is_noted_as_quick_gelu_runs_with_it(has_notes, tmp_path):
    plain = noted_clip()
    theirs = noted_clip(act_layer="quick_gelu")
    theirs.load_state_dict(plain.state_dict())
    if not has_notes:  # As on the Hub.
        del plain.pretrained_cfg["notes"]
    save_for_hf(plain, tmp_path, safe_serialization=True)
    assert_embeds_like(load_encoder(f"timm:local-dir:{tmp_path}"), theirs)


def test_a_noted_tag_in_the_option_timm_means_quick_gelu(quick, saved, monkeypatch):
    name = f"{TINY_CLIP}.tinyclip_yfcc15m"
    monkeypatch.setattr(timm.models._registry._model_pretrained_cfgs[name], "notes", ("natively QuickGELU",))
    assert_is_the_tower(load_encoder(saved(quick.state_dict()), timm=name), quick)


def test_a_noted_model_that_timm_fine_tuned_keeps_the_activation_of_that_training(tmp_path):
    theirs = noted_clip(num_classes=3)
    save_for_hf(theirs, tmp_path, safe_serialization=True)
    assert_embeds_like(load_encoder(f"timm:local-dir:{tmp_path}"), theirs)


def test_an_encoder_file_of_a_noted_model_with_gelu_stays_so(tmp_path):
    theirs = noted_clip()
    sizes = json.dumps({"depth": 1, "embed_dim": 48})
    name = "vit_base_patch32_clip_224.openai"
    model = TimmEncoder(
        TimmArchitecture(name, (32, 32), 48, "dynamic", True, (32,), (48,), True, sizes), Normalization()
    )
    model.model.load_state_dict(theirs.state_dict())
    write_encoder(StoredEncoder.of(model, Provenance("imported:timm")), tmp_path / "encoder.safetensors")
    assert_embeds_like(load_encoder(tmp_path), theirs)
    export(open_encoder(tmp_path), "timm", tmp_path / "timm")
    assert_embeds_like(load_encoder(f"timm:local-dir:{tmp_path / 'timm'}"), theirs)


def test_an_encoder_file_cannot_make_timm_load_another(tmp_path):
    stored = open_encoder("random:timm:test_convnext")
    write_encoder(stored, tmp_path / "encoder.safetensors")
    description = json.loads(describe(stored))
    assert "settings" not in description["architecture"]
    description["architecture"]["settings"] = json.dumps({"checkpoint_path": str(tmp_path / "other.pth")})
    tensors = load_file(tmp_path / "encoder.safetensors")
    save_file(tensors, tmp_path / "changed.safetensors", {METADATA_KEY: json.dumps(description)})
    with pytest.raises(UserError, match="checkpoint_path is no setting"):
        open_encoder(tmp_path / "changed.safetensors")
