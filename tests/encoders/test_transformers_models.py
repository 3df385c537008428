"""The Hugging Face families that run on transformers' own code, each against that library."""

import json
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from ge2ae import load_encoder
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.exporters import export
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import write_encoder
from ge2ae.inference.embed import embed_images
from ge2ae.models.architecture import Normalization
from ge2ae.utils.errors import UserError
from tests.helpers.support import ge2ae, record, scrambled

IMAGES = torch.randn(2, 3, 64, 64)
WIDTHS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
PLAIN = {**WIDTHS, "image_size": 64, "patch_size": 16}
TEXT = {"text_config": {**WIDTHS, "vocab_size": 4, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}}
STAGES = {"hidden_sizes": [8, 12, 16, 20], "depths": [1, 1, 2, 1], "image_size": 64}
SWIN = {"embed_dim": 4, "depths": [2, 1, 2, 2], "num_heads": [1, 1, 2, 2], "window_size": 2, "image_size": 64}
#: The settings of a small model, and its pooling.
MODELS = {
    "CLIPModel": ({"vision_config": PLAIN, **TEXT}, "cls"),
    "CLIPVisionModelWithProjection": (PLAIN, "cls"),
    "SiglipModel": ({"vision_config": PLAIN, **TEXT}, "pooler"),
    "Siglip2Model": ({"vision_config": {**WIDTHS, "num_patches": 16}, **TEXT}, "pooler"),
    "ResNetForImageClassification": ({**STAGES, "embedding_size": 8}, "mean"),
    "ConvNextForImageClassification": (STAGES, "pooler"),
    "ConvNextV2Model": (STAGES, "pooler"),
    "SwinForImageClassification": (SWIN, "mean"),
    "Swinv2Model": (SWIN, "mean"),
    "BeitForImageClassification": ({**PLAIN, "use_relative_position_bias": True}, "pooler"),
    "DINOv3ViTModel": ({**PLAIN, "num_register_tokens": 2}, "cls"),
    "DINOv3ConvNextModel": (STAGES, "cls"),
}


def saved(name, folder, **changes):
    kind = getattr(transformers, name)
    model = scrambled(kind(kind.config_class(**MODELS.get(name, [PLAIN])[0] | changes))).eval()
    model.save_pretrained(folder)
    transformers.ViTImageProcessor(image_mean=[0.1, 0.2, 0.3], image_std=[0.5] * 3).save_pretrained(folder)
    return model


def output_of(model, images):
    vision = getattr(model, "vision_model", None) or getattr(model, model.config.model_type, model)
    if "Siglip2" in type(model).__name__:
        steps = {"do_resize": False, "do_rescale": False, "do_normalize": False}
        processor = transformers.Siglip2ImageProcessor(**steps, max_num_patches=50)
        return vision(**processor(list(images), return_tensors="pt"))
    is_resampled = images.shape[2:] != (64, 64) and type(model).__name__.startswith(("CLIP", "Siglip", "Beit"))
    return vision(images, **({"interpolate_pos_encoding": True} if is_resampled else {}))


@pytest.mark.parametrize("name", MODELS)
def test_a_family_gives_what_transformers_does_and_trains(name, tmp_path):
    theirs = saved(name, tmp_path)
    stored = open_encoder(f"hf:{tmp_path}")
    assert stored.normalization == Normalization((0.1, 0.2, 0.3), (0.5, 0.5, 0.5))
    assert stored.guesses == {}
    path = tmp_path / "encoder.safetensors"
    write_encoder(stored, path)
    assert open_encoder(path).content_hash == stored.content_hash
    ours = load_encoder(path)
    # The largest comes first, since a smaller image changes transformers' Swin for good.
    for images in (torch.randn(2, 3, 96, 128), torch.randn(2, 3, 64, 64)):
        torch.testing.assert_close(ours(images), output_of(theirs, images).pooler_output.flatten(1))
    assert ours.last_map(images).shape == ours.forward_maps(images)[-1].shape
    if "Classification" in name:
        head = stored.parts["classifier"].tensors
        torch.testing.assert_close(
            F.linear(ours(images), head["head.weight"], head["head.bias"]), theirs(images).logits
        )
    depths = [ours.layers_above(each) for each, _ in ours.named_parameters()]
    assert depths == sorted(depths, reverse=True) and len(set(depths)) >= 4

    for output in ("mean_norm", "pyramid"):
        backbone = Ge2AEBackbone(stored, output, drop_path=0.1, checkpointing=True, window_size=14).train()
        features = backbone(torch.randn(2, 3, 70, 100))
        sum(each.square().mean() for each in features).backward()
        assert [each for each, p in backbone.named_parameters() if p.requires_grad and p.grad is None] == []
    assert [tuple(each.shape[2:]) for each in features] == [(18, 25), (9, 13), (5, 7), (3, 4)]
    assert backbone.load_report()["pooling"] == MODELS[name][1]


@pytest.mark.parametrize("name", ["SwinForImageClassification", "ResNetForImageClassification", "DINOv3ViTModel"])
@torch.no_grad()
def test_the_maps_are_those_of_transformers_backbone(name, tmp_path):
    config = saved(name, tmp_path).config
    images = torch.randn(1, 3, 96, 128)
    options = {"out_indices": list(range(1, len(config.stage_names)))}
    options |= {"apply_layernorm": False} if "DINOv3" in name else {}
    theirs = transformers.MODEL_FOR_BACKBONE_MAPPING[type(config)].from_pretrained(tmp_path, **options).eval()
    ours = load_encoder(f"hf:{tmp_path}")
    ours(torch.randn(1, 3, 32, 32))  # It must leave no trace.
    expected = theirs(images).feature_maps
    maps = ours.forward_maps(images)[-len(expected) :]
    if "DINOv3" in name:  # Its backbone gives the last after the final norm.
        maps[-1] = ours.last_map(images)
    for found, wanted in zip(maps, expected, strict=True):
        if "Swin" in name:  # Its backbone adds an untrained norm to each.
            found = F.layer_norm(found.movedim(1, 3), found.shape[1:2]).movedim(3, 1)
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_clips_options_twin_and_export(tmp_path):
    theirs = saved("CLIPModel", tmp_path).vision_model
    source = f"hf:{tmp_path}"
    stored = open_encoder(source)
    images = torch.randn(2, 3, 64, 64)
    assert stored.left_out == ("logit_scale", "text_model.*", "text_projection.*")
    tokens = theirs.post_layernorm(theirs(images).last_hidden_state)
    torch.testing.assert_close(load_encoder(source, pooling="mean")(images), tokens[:, 1:].mean(1))
    twin = open_encoder(f"random:{source}")
    assert twin.architecture == stored.architecture
    assert stored.content_hash != twin.content_hash == open_encoder(f"random:{source}").content_hash
    export(stored, "hf", tmp_path / "out")
    assert torch.equal(transformers.AutoModel.from_pretrained(tmp_path / "out")(images)[0], theirs(images)[0])

    table = theirs.embeddings.position_embedding.weight[None]
    halved = F.interpolate(table[:, 1:].mT.unflatten(2, (4, 4)), 2, mode="bicubic", antialias=True)
    theirs.embeddings.interpolate_pos_encoding = lambda *_: torch.cat([table[:, :1], halved.flatten(2).mT], 1)
    small = images[..., :32, :32]
    expected = theirs(small, interpolate_pos_encoding=True).pooler_output
    torch.testing.assert_close(load_encoder(source, antialias=True)(small), expected)
    assert not torch.allclose(load_encoder(source)(small), expected, atol=1e-4)


@torch.no_grad()
def test_embed_antialiases_as_runs_do(tmp_path):
    saved("CLIPVisionModelWithProjection", tmp_path, image_size=448)
    pictures = [Image.effect_noise((64, 64), 50)]
    expected = load_encoder(f"hf:{tmp_path}", antialias=True)
    rows = expected(expected.preprocess(pictures)).numpy()
    assert embed_images(f"hf:{tmp_path}", pictures) == pytest.approx(rows, abs=1e-5)
    assert embed_images(f"hf:{tmp_path}?antialias=false", pictures) != pytest.approx(rows, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViTModel", {"hidden_act": "quick_gelu"}),
        ("DeiTModel", {}),
        ("BeitForMaskedImageModeling", {"use_mask_token": True, "use_mean_pooling": True, "vocab_size": 4}),
    ],
)
@torch.no_grad()
def test_without_a_trained_pooler_the_pooling_is_a_guess(name, settings, tmp_path):
    theirs = saved(name, tmp_path, **settings)
    images = torch.randn(2, 3, 64, 64)
    stored = open_encoder(f"hf:{tmp_path}")
    tokens = theirs.base_model(images).last_hidden_state
    pooling, expected = ("mean", tokens[:, 1:].mean(1)) if "Masked" in name else ("cls", tokens[:, 0])
    assert stored.guesses == {"pooling": pooling}
    torch.testing.assert_close(stored.build().eval()(images), expected)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("convnext.layernorm.bias", None, r"missing: layernorm\.bias"),
        ("convnext.encoder.stages.0.layers.1.dwconv.bias", torch.ones(8), r"unused: encoder\.stages\.0\.layers\.1"),
        ("convnext.layernorm.bias", torch.ones(3), r"layernorm\.bias is \[3\] for \[20\]"),
        ("convnext.layernorm.bias", torch.full((20,), torch.nan), r"infinite values in layernorm\.bias"),
    ],
)
def test_one_wrong_tensor_is_refused_by_name(name, tensor, message, tmp_path):
    saved("ConvNextForImageClassification", tmp_path)
    path = tmp_path / "model.safetensors"
    tensors = load_file(path) | {name: tensor}
    save_file({key: each.clone() for key, each in tensors.items() if each is not None}, path)
    with pytest.raises(UserError, match=message):
        open_encoder(f"hf:{tmp_path}")


def test_the_normalisation_is_the_processors_or_given(tmp_path):
    saved("ConvNextV2Model", tmp_path)
    source = f"hf:{tmp_path}"
    path = tmp_path / "preprocessor_config.json"
    processor = json.loads(path.read_text())
    path.write_text(json.dumps(processor | {"do_flip_channel_order": True}))
    with pytest.raises(UserError, match="has do_flip_channel_order"):
        open_encoder(source)
    path.unlink()
    with pytest.raises(UserError, match="give mean and std"):
        open_encoder(source)
    assert load_encoder(source, mean=0.4, std=0.2).normalization == Normalization((0.4,) * 3, (0.2,) * 3)
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": processor}))
    assert open_encoder(source).normalization.mean == (0.1, 0.2, 0.3)


def test_what_cannot_be_built_here_is_refused_with_the_cause(tmp_path, monkeypatch):
    saved("ConvNextV2Model", tmp_path)
    source = f"hf:{tmp_path}"
    stored = open_encoder(source)
    config = json.loads((tmp_path / "config.json").read_text())
    with pytest.raises(UserError, match="no class token"):
        load_encoder(source, pooling="cls")
    for changes, message in [
        ({"settings": '{"_attn_implementation": "eager"}'}, "has no _attn_implementation"),
        ({"settings": '{"depths": [1000000000, 1, 1, 1]}'}, "damaged description"),
        ({"settings": '{"depths": [1, 1, 2, 1], "hidden_sizes": [8, 12, 16, 10000000]}'}, "mis-shaped"),
        ({"settings": '{"hidden_act": []}'}, "refuses the settings"),
        ({"name": "timm_wrapper"}, "no vision model 'timm_wrapper'"),
    ]:
        write_encoder(replace(stored, architecture=replace(stored.architecture, **changes)), tmp_path / "a.safetensors")
        with pytest.raises(UserError, match=message):
            open_encoder(tmp_path / "a.safetensors")
    for kind, message in {"bert": "no image encoder", "detr": "no image encoder", "mine": "No code from"}.items():
        (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": kind}))
        with pytest.raises(UserError, match=message):
            open_encoder(source)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match="pip install transformers"):
        open_encoder(source)


@pytest.mark.slow
def test_fine_tuning_writes_an_encoder_file_of_the_same_family(shapes, tmp_path):
    saved("SiglipModel", tmp_path / "hf")
    flags = ["--encoder", f"hf:{tmp_path / 'hf'}", "--data-root", shapes["classes"], "--work-dir", tmp_path / "run"]
    side = open_encoder(f"hf:{tmp_path / 'hf'}").architecture.image_size[0]  # At another, positions are resampled.
    assert ge2ae("train", "classification/finetune_smoke.py", *flags, "--cfg-options", f"image_size={side}") == 0
    before = open_encoder(f"hf:{tmp_path / 'hf'}")
    after = open_encoder(tmp_path / "run")
    assert after.architecture == before.architecture
    assert not torch.equal(after.tensors["model.head.probe"], before.tensors["model.head.probe"])
    report = record(tmp_path / "run")["load_report"]
    assert report["pooling"] == "pooler"
    assert "text_model.*" in report["left_out"]


def test_a_fine_tuned_siglip_has_the_embedding_that_it_was_trained_with(tmp_path):
    theirs = saved("SiglipForImageClassification", tmp_path, vision_config=PLAIN, **TEXT)
    stored = open_encoder(f"hf:{tmp_path}")
    head = stored.parts["classifier"].tensors
    logits = F.linear(stored.build().eval()(IMAGES), head["head.weight"], head["head.bias"])
    torch.testing.assert_close(logits, theirs(IMAGES).logits)
    assert stored.guesses == {}


def test_the_pooling_of_a_fine_tuned_clip_is_a_guess(tmp_path):
    saved("CLIPForImageClassification", tmp_path, vision_config=PLAIN, **TEXT)
    assert open_encoder(f"hf:{tmp_path}").guesses == {"pooling": "cls"}


def test_a_last_map_of_one_cell_does_not_hide_the_pooling(tmp_path):
    theirs = saved("DINOv3ConvNextModel", tmp_path, image_size=32)
    torch.testing.assert_close(load_encoder(f"hf:{tmp_path}")(IMAGES), theirs(IMAGES).pooler_output)


def test_a_vit_from_masked_image_modelling(tmp_path):
    theirs = saved("ViTForMaskedImageModeling", tmp_path)
    expected = theirs.vit(IMAGES).last_hidden_state[:, 1:].mean(1)
    torch.testing.assert_close(load_encoder(f"hf:{tmp_path}")(IMAGES), expected)


@pytest.mark.parametrize("name", ["ViTModel", "ConvNextForImageClassification"])
def test_a_compiled_model_of_transformers(name, tmp_path):
    saved(name, tmp_path)
    expected = open_encoder(f"hf:{tmp_path}").content_hash
    path = tmp_path / "model.safetensors"
    save_file({f"_orig_mod.{key}": tensor.clone() for key, tensor in load_file(path).items()}, path)
    assert open_encoder(f"hf:{tmp_path}").content_hash == expected
