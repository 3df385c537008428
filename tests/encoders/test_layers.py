"""The encoder option `layer`, against what timm and transformers give for the same weights."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers

from ge2ae import embed, load_encoder
from ge2ae.encoders.backbone import Ge2AEBackbone, build_vit
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.spec import EncoderSpec, has_default_name
from ge2ae.inference.export import export
from ge2ae.models.layers import layer_count
from ge2ae.utils.errors import UserError
from tests.encoders.test_transformers_models import PLAIN, output_of, saved
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, noise, save_image, scrambled

IMAGES = torch.randn(2, 3, 64, 64)
MODULES = """
from torch import nn

class Stages(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 2, 2)
        self.second = nn.Conv2d(8, 16, 4, 4)

    def forward(self, images):
        return [first := self.first(images), self.second(first)]

def vector():
    return nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def modules(tmp_path):
    (tmp_path / "nets.py").write_text(MODULES)
    return f"py:{tmp_path / 'nets.py'}"


def timm_model(name, folder, **arguments):
    model = scrambled(timm.create_model(name, num_classes=0, **arguments)).eval()
    model.pretrained_cfg["input_size"] = (3, 64, 64)
    timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model, f"timm:local-dir:{folder}"


def assert_layers_are(source, expected):
    """Check each layer alone, and all from one pass. `expected` lacks the last, which is the usual embedding."""
    stored = open_encoder(source)
    usual = stored.build().eval().requires_grad_(False)(IMAGES)
    assert layer_count(stored.architecture) == len(expected) + 1
    for layer, embedding in enumerate(expected, 1):
        shortened = stored.at_layer(layer).build().eval()
        torch.testing.assert_close(shortened(IMAGES), embedding, atol=1e-4, rtol=1e-4)
        assert shortened.architecture.width == shortened.last_map(IMAGES).shape[1] == embedding.shape[1]
        assert shortened.last_map(IMAGES).shape == shortened.forward_maps(IMAGES)[-1].shape
        assert shortened.last_map(IMAGES).shape[2] == 64 // shortened.architecture.map_strides[-1]
    backbone = Ge2AEBackbone(stored, "pooled", frozen=True).eval()
    with backbone.reading(range(1, len(expected) + 2)):
        *earlier, last = backbone(IMAGES)
    torch.testing.assert_close(earlier, expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(last, usual)


def test_a_block_of_dinov2_is_its_hidden_state_after_the_final_norm(tmp_path):
    theirs = saved("Dinov2Model", tmp_path, num_hidden_layers=3)
    states = theirs(IMAGES, output_hidden_states=True).hidden_states
    assert_layers_are(f"hf:{tmp_path}", [theirs.layernorm(tokens)[:, 0] for tokens in states[1:3]])
    # Its backbone does what the authors' `get_intermediate_layers` does with `norm` and `reshape`.
    backbone = transformers.Dinov2Backbone.from_pretrained(tmp_path, out_indices=[2]).eval()
    ours = load_encoder(f"hf:{tmp_path}", layer=-2, pooling="mean")
    torch.testing.assert_close(ours.last_map(IMAGES), backbone(IMAGES).feature_maps[0])
    torch.testing.assert_close(ours(IMAGES), backbone(IMAGES).feature_maps[0].mean((2, 3)))


@pytest.mark.parametrize(
    ("name", "pool"),
    [
        ("CLIPModel", lambda model, tokens: model.vision_model.post_layernorm(tokens[:, 0])),
        ("SiglipModel", lambda model, tokens: model.vision_model.post_layernorm(tokens).mean(1)),
        ("BeitForImageClassification", lambda model, tokens: model.beit.pooler.layernorm(tokens[:, 1:].mean(1))),
        ("DINOv3ViTModel", lambda model, tokens: model.norm(tokens[:, 0])),
    ],
)
def test_a_block_of_a_transformers_model_is_its_hidden_state(name, pool, tmp_path):
    theirs = saved(name, tmp_path)
    vision = getattr(theirs, "vision_model", None) or getattr(theirs, "beit", theirs)
    tokens = vision(IMAGES, output_hidden_states=True).hidden_states[1]
    assert_layers_are(f"hf:{tmp_path}", [pool(theirs, tokens)])


@pytest.mark.parametrize("name", ["ResNetForImageClassification", "ConvNextV2Model", "DINOv3ConvNextModel"])
def test_a_stage_of_a_transformers_model_is_the_mean_of_its_hidden_state(name, tmp_path):
    states = saved(name, tmp_path)(IMAGES, output_hidden_states=True).hidden_states
    assert_layers_are(f"hf:{tmp_path}", [maps.mean((2, 3)) for maps in states[1:4]])


@pytest.mark.parametrize("name", ["SwinForImageClassification", "Swinv2Model"])
def test_a_stage_of_swin_is_read_before_its_patches_are_merged(name, tmp_path):
    theirs = saved(name, tmp_path)
    merged = []
    for stage in getattr(theirs, "swin", theirs).encoder.layers[:3]:
        stage.downsample.register_forward_pre_hook(lambda _, inputs: merged.append(inputs[0]))
    output_of(theirs, IMAGES)
    assert_layers_are(f"hf:{tmp_path}", [tokens.mean(1) for tokens in merged])


def test_the_stages_of_a_timm_resnet_have_its_own_numbers(tmp_path):
    theirs, source = timm_model("test_resnet", tmp_path)
    maps = {}
    for number in (1, 2, 3):
        getattr(theirs, f"layer{number}").register_forward_hook(lambda *hook, key=number: maps.update({key: hook[2]}))
    theirs(IMAGES)
    assert_layers_are(source, [each.mean((2, 3)) for each in maps.values()])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("test_vit", {}),
        ("test_vit", {"global_pool": "avg"}),
        ("eva02_tiny_patch14_224", {"patch_size": 16, "embed_dim": 24}),
        ("eva02_tiny_patch14_224", {"patch_size": 16, "embed_dim": 24, "global_pool": "token"}),
    ],
)
def test_a_block_of_a_timm_transformer_is_what_it_gives_without_the_later_ones(name, arguments, tmp_path):
    theirs, source = timm_model(name, tmp_path, img_size=64, depth=3, **arguments)
    maps = theirs.forward_intermediates(IMAGES, indices=[1], norm=True, intermediates_only=True)
    torch.testing.assert_close(load_encoder(source, layer=2).last_map(IMAGES), maps[0], atol=1e-4, rtol=1e-4)
    expected = []
    for depth in (2, 1):
        theirs.blocks = theirs.blocks[:depth]
        expected.insert(0, theirs(IMAGES))
    assert_layers_are(source, expected)


def test_hiera_gives_its_stages_and_its_last_map(tmp_path):
    theirs, source = timm_model("hiera_tiny_224", tmp_path, img_size=(64, 64), embed_dim=8)
    maps = theirs.forward_intermediates(IMAGES, intermediates_only=True)
    assert_layers_are(source, [each.mean((2, 3)) for each in maps[:3]])
    torch.testing.assert_close(load_encoder(source).last_map(IMAGES), maps[3])


def test_a_block_of_a_gfnet_is_normed_only_in_the_last_stage():
    whole = load_encoder("random:gfnet-h-ti")
    maps = whole.forward_maps(IMAGES)
    stored = open_encoder("random:gfnet-h-ti")
    for layer, width in ((3, 64), (4, 128), (17, 512)):
        tokens = maps[layer - 1].flatten(2).mT
        shortened = stored.at_layer(layer).build().eval()
        torch.testing.assert_close(shortened(IMAGES), (whole.norm(tokens) if layer == 17 else tokens).mean(1))
        assert (shortened.architecture.depth, shortened.architecture.width) == (layer, width)


def test_each_map_of_a_module_is_a_layer_and_a_vector_has_none(modules):
    first = load_encoder(f"{modules}:Stages").model.first
    assert_layers_are(f"{modules}:Stages", [first(IMAGES).mean((2, 3))])
    with pytest.raises(UserError, match="gives only a vector"):
        load_encoder(f"{modules}:vector", layer=1)


def test_the_class_token_in_bf16_is_the_same_alone_and_beside_other_layers(encoder_file):
    backbone = Ge2AEBackbone(f"{encoder_file}?pooling=cls", "pooled", frozen=True).eval()
    backbone.readout.skips_patches = True
    exact = load_encoder(encoder_file, pooling="cls", layer=2)(IMAGES)
    with torch.autocast("cpu", torch.bfloat16):
        (alone,) = backbone(IMAGES)
        with backbone.reading([2, 4]):
            second, last = backbone(IMAGES)
    assert torch.equal(last, alone)
    torch.testing.assert_close(second, exact, atol=0.1, rtol=0)


@pytest.mark.parametrize("layer", [0, 5, -5])
def test_a_layer_out_of_range_is_refused_with_the_range(layer, encoder_file):
    with pytest.raises(UserError, match="from 1 to 4, or from -4 to -1"):
        load_encoder(encoder_file, layer=layer)
    cure = Advice("is its usual embedding").refusing(load_encoder, encoder_file, layer=layer)
    assert open_encoder(EncoderSpec.parse(encoder_file, cure)).identity == open_encoder(encoder_file).identity


def test_only_a_benchmark_takes_several_layers_or_the_best(encoder_file):
    cure = Advice("Only a benchmark takes several").refusing(load_encoder, encoder_file, layer=[2, 3])
    assert load_encoder(encoder_file, **cure).architecture.depth == 2
    cure = Advice("can choose the best layer").refusing(load_encoder, encoder_file, layer="best")
    assert load_encoder(encoder_file, **cure).architecture.depth == 3
    for text in ("last", "1.5", "", "2,"):
        with pytest.raises(UserError, match="The encoder option layer"):
            load_encoder(encoder_file, layer=text)


def test_layers_share_the_content_hash_and_nothing_else(encoder_file):
    whole, second, again, best = (open_encoder(f"{encoder_file}?layer={layer}") for layer in (4, 2, -3, "best"))
    assert len({each.content_hash for each in (whole, second, best)}) == 1
    for name in ("identity", "group", "kind"):
        assert len({getattr(each, name) for each in (whole, second, best)}) == 3
        assert getattr(second, name) == getattr(again, name)
        assert getattr(whole, name) == getattr(open_encoder(encoder_file), name)


@pytest.mark.parametrize("source", ["micro", "timm:test_resnet", None])
def test_a_twin_is_read_at_the_same_layer(source, encoder_file):
    twin = f"random:{source or encoder_file}"
    expected = load_encoder(twin).layer_embeddings(IMAGES, [2])[0]
    assert torch.equal(load_encoder(twin, layer=2)(IMAGES), expected)


def test_a_default_name_tells_the_layer():
    names = {
        "hf:a/vit?layer=8": ["vit:layer8"],
        "random:hf:a/vit?layer=best&size=64": ["random:vit:best-layer"],
        "hf:a/vit?layer=4,-2,4,best": ["vit:layer4", "vit:layer-2", "vit:best-layer"],
        "mine=hf:a/vit?layer=8": ["mine"],
        "mine=hf:a/vit?layer=4,8": ["mine:layer4", "mine:layer8"],
    }
    for text, expected in names.items():
        specs = EncoderSpec.parse(text).for_each_layer()
        assert [spec.name for spec in specs] == expected
        assert all(has_default_name(str(spec), spec.name) != text.startswith("mine") for spec in specs)
    assert EncoderSpec.parse("hf:a/vit?layer=4", {"layer": 8}).name == "vit:layer8"


def test_what_trains_or_analyses_the_encoder_refuses_a_layer(encoder_file, shapes, tmp_path, capsys):
    source = f"{encoder_file}?layer=2"
    cure = Advice("for the whole encoder").refusing(Ge2AEBackbone, source, "pooled")
    assert cure == {"layer": "-1"}
    assert len(build_vit(init=f"{encoder_file}?layer=-1", image_size=32).blocks) == 4
    with pytest.raises(UserError, match="trains its encoder"):
        build_vit(init=source)
    with pytest.raises(UserError, match="chooses its own layers"):
        Ge2AEBackbone(source, "pyramid", frozen=True)
    assert ge2ae("analyze", "reconstruct", shapes["none"], "--encoder", source, "--out", tmp_path / "figure") == 2
    assert "An analysis is of all layers" in capsys.readouterr().err


def test_the_tokens_and_maps_of_a_frozen_task_are_those_of_the_layer(tmp_path):
    theirs, source = timm_model("test_resnet", tmp_path)
    (expected,) = theirs.forward_intermediates(IMAGES, indices=[3], intermediates_only=True)
    stored = open_encoder(f"{source}?layer=3")
    embedding, tokens = Ge2AEBackbone(stored, "tokens", frozen=True).eval()(IMAGES)
    torch.testing.assert_close(tokens, expected.flatten(2).mT)
    torch.testing.assert_close(embedding, expected.mean((2, 3)))
    for output in ("map", "late_maps"):
        torch.testing.assert_close(Ge2AEBackbone(stored, output, frozen=True).eval()(IMAGES)[0], expected)


def test_only_the_last_layer_of_a_clip_is_projected(tmp_path):
    theirs = saved("CLIPVisionModelWithProjection", tmp_path, projection_dim=8)
    backbone = Ge2AEBackbone(f"hf:{tmp_path}?layer=1", "pooled", frozen=True, projected=True).eval()
    with backbone.reading([1, 2]):
        first, last = backbone(IMAGES)
    assert torch.equal(first, backbone(IMAGES)[0]) and first.shape[1] == PLAIN["hidden_size"]
    torch.testing.assert_close(last, theirs(IMAGES).image_embeds)


def test_an_exported_vit_ends_at_its_layer(encoder_file, tmp_path):
    source = f"{encoder_file}?layer=2"
    images = torch.randn(2, 3, 32, 32)
    export(source, "timm", tmp_path / "timm")
    theirs = timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True).eval()
    torch.testing.assert_close(theirs(images), load_encoder(source)(images))
    export(source, "ge2ae", tmp_path / "cut.safetensors")
    assert len(build_vit(init=str(tmp_path / "cut.safetensors"), image_size=32).blocks) == 2
    with pytest.raises(UserError, match="can choose the best layer"):
        export(f"{encoder_file}?layer=best", "timm", tmp_path / "best")
    with pytest.raises(UserError, match="reads its last layer"):
        export(source, "timm", tmp_path / "head", keep_head=True)


def test_another_encoder_keeps_its_layer_in_onnx_and_in_our_file(tmp_path):
    source = f"{timm_model('test_resnet', tmp_path)[1]}?layer=2"
    expected = load_encoder(source)(IMAGES)
    Advice("can end only a plain ViT").refusing(export, source, "timm", tmp_path / "timm")
    export(source, "onnx", tmp_path / "stage.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "stage.onnx").run(["embedding"], {"images": IMAGES.numpy()})
    np.testing.assert_allclose(found, expected, atol=1e-4)

    export(source, "ge2ae", path := tmp_path / "stage.safetensors")
    assert torch.equal(load_encoder(path)(IMAGES), expected)
    assert open_encoder(path).options == {"layer": "2"}
    assert load_encoder(path, layer=-1).architecture.width > expected.shape[1]


@pytest.mark.parametrize("source", ["random:micro", "random:gfnet-micro", "random:timm:test_resnet", "CLIPModel", "py"])
def test_embed_heeds_the_layer_and_the_size_of_any_encoder(source, modules, tmp_path):
    if source == "CLIPModel":
        saved(source, tmp_path)
    source = {"CLIPModel": f"hf:{tmp_path}", "py": f"{modules}:Stages"}.get(source, source)
    path = save_image(tmp_path / "image.png", noise(0, 40))
    stored = open_encoder(source).resampling(True)
    shortened = replace(stored, layer=1).build().eval()
    expected = shortened(shortened.preprocess([path], size=96))
    np.testing.assert_allclose(embed(source, [path], layer=1, size=96), expected, atol=1e-5)
    assert embed(source, [], layer=1).shape == (0, expected.shape[1])
