"""The Hugging Face models that become our ViT, each against transformers."""

import json
import re
import shutil

import pytest
import torch
import transformers

from ge2ae import load_encoder
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.spec import EncoderSpec
from ge2ae.models.architecture import Normalization
from ge2ae.models.decoders import PixelDecoder
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.references import classify
from tests.helpers.support import scrambled

HF_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}


def hf_tokens(model, images):
    options = {} if "dinov2" in model.config.model_type else {"interpolate_pos_encoding": True}
    if model.config.model_type == "vit_mae":  # Ascending noise keeps the patches in order.
        model.config.mask_ratio, count = 0.0, images[0, 0].numel() // model.config.patch_size**2
        options["noise"] = torch.arange(count).expand(len(images), -1)
    return model.base_model(images, **options).last_hidden_state


def saved_for_hf(folder, model, **options):
    scrambled(model).eval().save_pretrained(folder, **options)
    transformers.ViTImageProcessor(image_mean=[0.1, 0.2, 0.3], image_std=[0.5] * 3).save_pretrained(folder)
    return f"hf:{folder}"


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("facebook/vit-mae-base", [(224, 224), (128, 160)]),
        ("google/vit-base-patch16-224", [(224, 224), (128, 160)]),
        ("facebook/dinov2-small", [(518, 518), (224, 168)]),
    ],
)
@torch.no_grad()
def test_real_tokens_match_transformers(name, sizes, hub):
    ours = load_encoder(f"hf:{hub(name)}")
    theirs = transformers.AutoModel.from_pretrained(name).eval()
    assert ours.normalization.mean == tuple(transformers.AutoImageProcessor.from_pretrained(name).image_mean)
    for size in sizes:
        images = torch.randn(1, 3, *size)
        difference = (ours.forward_features(images) - hf_tokens(theirs, images)).abs().max()
        print(f"{name} at {size}: {difference:.1e}")
        assert difference < 1e-3


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViTModel", {"intermediate_size": 48}),
        ("ViTForImageClassification", {"intermediate_size": 48, "id2label": dict(enumerate("abcdefghijkl"))}),
        (
            "ViTMAEForPreTraining",
            {"intermediate_size": 64, "decoder_hidden_size": 32, "decoder_intermediate_size": 128},
        ),
        ("Dinov2ForImageClassification", {}),
        ("Dinov2Model", {"use_swiglu_ffn": True}),
        ("IJepaForImageClassification", {"intermediate_size": 48}),
        ("Dinov2WithRegistersModel", {"num_register_tokens": 3}),
    ],
)
def test_what_transformers_saves(kind, options, tmp_path):
    model = getattr(transformers, kind)(getattr(transformers, kind).config_class(**HF_SIZES, **options))
    stored = open_encoder(saved_for_hf(tmp_path, model, max_shard_size="100KB"))
    assert stored.normalization == Normalization((0.1, 0.2, 0.3), (0.5, 0.5, 0.5))
    for images in (torch.randn(2, 3, 32, 32), torch.randn(2, 3, 16, 24)):
        torch.testing.assert_close(stored.build().forward_features(images), hf_tokens(model, images))
    images = torch.randn(2, 3, 32, 32)
    if kind in ("ViTForImageClassification", "IJepaForImageClassification"):
        torch.testing.assert_close(classify(stored, images), model(images).logits)
    if kind == "ViTForImageClassification":
        assert stored.parts["classifier"].settings["classes"] == list("abcdefghijkl")
    if kind == "ViTMAEForPreTraining":
        part = stored.parts["pixel_decoder"]
        noise = torch.rand(2, 16)
        model.config.mask_ratio = 0.75
        decoder = PixelDecoder(stored.architecture, **{k: v for k, v in part.settings.items() if k != "norm_pix"})
        decoder.load_state_dict(part.tensors)
        visible = noise.argsort(1)[:, :4]
        predicted = decoder(stored.build().forward_visible(images, visible), visible)
        torch.testing.assert_close(predicted, model(images, noise=noise).logits)


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("---\nlicense: cc-by-nc-4.0\n---\n# A model", "cc-by-nc-4.0"),
        ("---\r\nlicense: [mit, apache-2.0]\r\n---\r\n", "mit, apache-2.0"),
        ("---\nlicense: other\nlicense_name: own-terms\n---\n", "own-terms"),
        ("---\nlicense: [\n---\n", None),
        ("No header", None),
    ],
)
def test_the_licence_is_that_of_the_model_card_and_not_its_twins(card, licence, tmp_path):
    source = saved_for_hf(tmp_path, transformers.ViTModel(transformers.ViTConfig(**HF_SIZES, intermediate_size=48)))
    (tmp_path / "README.md").write_bytes(card.encode())
    assert [open_encoder(each).provenance.licence for each in (source, f"random:{source}")] == [licence, None]


def test_a_hugging_face_variant_is_refused_by_name(tmp_path):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**HF_SIZES, hidden_act="quick_gelu"))
    with pytest.raises(UserError, match="hidden_act='quick_gelu'"):
        open_encoder(saved_for_hf(tmp_path, model))


@pytest.fixture
def vit(tmp_path):
    """A ViT that is saved in `vit`."""
    model = transformers.ViTModel(transformers.ViTConfig(**HF_SIZES, intermediate_size=48))
    saved_for_hf(tmp_path / "vit", model)
    return model


def assert_is(stored, model):
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(stored.build().forward_features(images), hf_tokens(model, images))
    assert stored.normalization == Normalization((0.1, 0.2, 0.3), (0.5, 0.5, 0.5))


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        (None, Advice("Save its image processor beside it")),
        ({"image_mean": None}, Advice("states no mean and std")),
        ({"do_rescale": False}, Advice("does not rescale, yet its std")),
    ],
)
def test_a_normalisation_that_is_in_doubt_can_be_given(changes, advice, vit, tmp_path):
    path = tmp_path / "vit/preprocessor_config.json"
    processor = json.loads(path.read_text())
    path.write_text(json.dumps(processor | changes)) if changes else path.unlink()
    options = advice.refusing(open_encoder, f"hf:{path.parent}") or {"mean": "0.1,0.2,0.3", "std": 0.5}
    assert_is(open_encoder(EncoderSpec.parse(f"hf:{path.parent}", options)), vit)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "is damaged.*git lfs pull"),
        ("config.json", b"<html>", "is damaged.*Download it again"),
        ("config.json", b'{"model_type": "vit"}', "has a damaged file.*Download it again"),
        ("config.json", None, "has no config.json"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("preprocessor_config.json", None, "Save its image processor beside it"),
    ],
)
def test_a_file_that_is_lost_or_damaged_is_named(name, content, message, vit, tmp_path):
    folder = shutil.copytree(tmp_path / "vit", tmp_path / "copy")
    (folder / name).write_bytes(content) if content else (folder / name).unlink()
    with pytest.raises(UserError, match=message):
        open_encoder(f"hf:{folder}")
    shutil.copy(tmp_path / "vit" / name, folder)
    assert_is(open_encoder(f"hf:{folder}"), vit)


def test_shards_of_pickles_under_the_names_of_today(vit, tmp_path):
    folder = tmp_path / "vit"
    (folder / "model.safetensors").unlink()
    shards = {name: f"pytorch_model-{index % 2}.bin" for index, name in enumerate(vit.state_dict())}
    for shard in set(shards.values()):
        torch.save({name: each for name, each in vit.state_dict().items() if shards[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_is(open_encoder(f"hf:{folder}"), vit)


def test_a_model_that_is_refused_runs_as_a_function(vit, tmp_path):
    path = tmp_path / "vit/preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"do_flip_channel_order": True}))
    with pytest.raises(UserError, match=re.escape("a function that builds it, as py:MODULE:FUNCTION")):
        open_encoder(f"hf:{path.parent}")
    (tmp_path / "flipped.py").write_text(f"""
import torch, transformers

class Flipped(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.vit = transformers.ViTModel.from_pretrained({str(path.parent)!r}, add_pooling_layer=False)

    def forward(self, images):
        return self.vit(images.flip(1)).last_hidden_state[:, 0]

def build():
    return Flipped()
""")
    images = torch.randn(2, 3, 32, 32)
    ours = load_encoder(f"py:{tmp_path}/flipped.py:build", size=32)
    torch.testing.assert_close(ours(images), hf_tokens(vit, images.flip(1))[:, 0])
