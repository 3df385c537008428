"""Each encoder's own image processor: its pixels against its library's, and its way through files and exports."""

import json
from argparse import Namespace
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from timm.models import save_for_hf
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from ge2ae.data.pipeline.resize import resize_and_crop
from ge2ae.encoders.exporters import export
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.image_processors import DEFAULTS, MODEL_TYPES, of_processor
from ge2ae.encoders.preprocessing import UNMATCHED, UNSTATED, Preprocessing, of_timm
from ge2ae.utils.errors import ConfigError
from tests.helpers.support import small_vit

GENERATOR = np.random.default_rng(0)
SHAPES = [(37, 53), (301, 250), (64, 64), (90, 47), (45, 48)]
IMAGES = [Image.fromarray(GENERATOR.integers(256, size=(*shape, 3), dtype=np.uint8)) for shape in SHAPES]
FILL = [124, 116, 104]
TINY = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SQUARE = {"height": 32, "width": 32}


def pixels(preprocessing, size):
    return np.stack([resize_and_crop(image, size, FILL, **preprocessing.arguments(size)) for image in IMAGES])


def pixels_of_processor(folder):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    found = processor(IMAGES, do_rescale=False, do_normalize=False, return_tensors="pt")
    return found["pixel_values"].permute(0, 2, 3, 1).numpy()


def pixels_of_timm(data):
    transform = timm.data.create_transform(**data, normalize=False)
    return np.stack([transform(image).permute(1, 2, 0) for image in IMAGES])


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        *(("vit", {"image_processor_type": f"{kind}ImageProcessor"}) for kind in DEFAULTS if kind != "DINOv3ViT"),
        ("vit_mae", {"size": 32, "resample": 2}),
        ("vit", {"size": [32, 32], "resample": 1, "crop_size": 24}),
        ("swin", {"feature_extractor_type": "ViTFeatureExtractor", "size": 32, "resample": 3}),
        ("dinov2", {"size": {"shortest_edge": 37}, "crop_size": SQUARE}),
        ("dinov2", {"image_processor_type": "BitImageProcessorFast", "size": 27, "crop_size": 32}),
        ("clip", {"feature_extractor_type": "CLIPFeatureExtractor", "size": 32, "crop_size": 32}),
        ("deit", {"size": 37, "crop_size": 32}),
        ("deit", {"size": 32, "do_center_crop": False}),
        ("beit", {"size": 32, "crop_size": 24, "do_center_crop": False, "resample": 2}),
        ("resnet", {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.875}),
        ("convnextv2", {"size": {"shortest_edge": 383}, "crop_pct": 0.95}),
        ("convnext", {"size": 384, "crop_pct": None}),
        ("poolformer", {"size": 32, "crop_size": 32, "crop_pct": 0.95}),
        ("poolformer", {"size": SQUARE, "crop_size": SQUARE}),
        ("levit", {"size": 33, "crop_size": 32}),
        ("siglip", {"size": SQUARE, "resample": 2}),  # As in SigLIP 2 at a fixed size.
    ],
)
def test_the_pixels_are_those_of_transformers(model_type, settings, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    preprocessing, side = of_processor(settings, model_type)
    assert preprocessing.doubt is None
    assert np.array_equal(pixels(preprocessing, side), pixels_of_processor(tmp_path))


def test_each_model_type_has_the_class_that_transformers_gives_it():
    for kind, types in MODEL_TYPES.items():
        for name in IMAGE_PROCESSOR_MAPPING_NAMES.keys() & set(types):
            assert IMAGE_PROCESSOR_MAPPING_NAMES[name]["torchvision"] == f"{kind}ImageProcessor"


def test_dinov3_differs_only_by_the_rounding_of_pixels():
    """Its processor has no form for Pillow, and resizes floats."""
    theirs = transformers.DINOv3ViTImageProcessor(size=SQUARE)(IMAGES, do_normalize=False, return_tensors="pt")
    ours = pixels(*of_processor({"size": SQUARE}, "dinov3_vit"))
    assert np.abs(255 * theirs["pixel_values"].permute(0, 2, 3, 1).numpy() - ours).max() <= 1.01


@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "Siglip2ImageProcessor", "max_num_patches": 256, "resample": 2},
        {"size": 32, "do_resize": False},
        {"size": {"shortest_edge": 32}},
        {"size": {"height": 32, "width": 48}},
        {"size": {"shortest_edge": 32, "longest_edge": 40}, "do_center_crop": True, "crop_size": 32},
        {"size": {"longest_edge": 32}},
        {"size": 32, "resample": "bicubic"},
        {"size": 32, "image_processor_type": "MyImageProcessor"},
    ],
)
def test_a_processor_that_we_cannot_reproduce_opens_with_a_doubt(settings, tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**TINY, image_size=32)).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings | {"do_normalize": False}))
    assert open_encoder(f"hf:{tmp_path}").own_preprocessing.doubt == UNMATCHED


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize(
    ("crop_pct", "interpolation"), [(0.875, "bilinear"), (0.96, "bicubic"), (1, "bicubic"), (1.15, "bicubic")]
)
def test_the_pixels_are_those_of_timm(crop_mode, crop_pct, interpolation):
    for size in (32, 35):
        data = {
            "input_size": (3, size, size),
            "crop_mode": crop_mode,
            "crop_pct": crop_pct,
            "interpolation": interpolation,
        }
        assert np.array_equal(pixels(of_timm(data), size), pixels_of_timm(data))


def test_a_ratio_gives_back_the_scale_that_it_was_made_from():
    for size in (32, 224, 384):
        for scale in range(size // 2, 2 * size):
            found = Preprocessing.of_arguments(size, "crop", scale)
            assert found.arguments(size)["scale"] == Preprocessing.parse(str(found)).arguments(size)["scale"] == scale


@pytest.mark.parametrize("kind", ["ge2ae", "hf", "timm"])
@pytest.mark.parametrize(
    "stated",
    [
        None,
        Preprocessing("squash", 1.0, "bilinear", rounds_down=True),
        Preprocessing("crop", 0.9, "bilinear", rounds_down=True),
        Preprocessing("squash", 0.9, doubt=UNSTATED),
        Preprocessing("pad", 1.0),
    ],
)
def test_an_export_resizes_alike_for_us_and_for_its_library(kind, stated, encoder_file, tmp_path):
    original = replace(open_encoder(encoder_file), preprocessing=stated)
    path = tmp_path / ("export.safetensors" if kind == "ge2ae" else "export")
    export(original, kind, path)
    again = open_encoder({"ge2ae": "", "hf": "hf:", "timm": "timm:local-dir:"}[kind] + str(path))
    own = original.own_preprocessing
    assert again.reading == original.reading
    assert again.own_preprocessing.doubt == own.doubt
    if kind == "hf" and own.mode != "pad":
        assert np.array_equal(pixels_of_processor(path), pixels(replace(own, rounds_down=True), 32))
    if kind == "timm":
        data = timm.data.resolve_model_data_config(timm.create_model(f"local-dir:{path}"))
        assert np.array_equal(pixels_of_timm(data), pixels(replace(own, rounds_down=False), 32))


def test_it_stays_through_options_twins_and_modules(tmp_path):
    inputs = {"input_size": (3, 32, 32), "crop_mode": "squash", "crop_pct": 0.9, "interpolation": "bilinear"}
    model = timm.create_model("test_vit", img_size=32, pretrained_cfg_overlay=inputs)
    save_for_hf(model, tmp_path, model_args={"img_size": 32}, safe_serialization=True)
    code = f"import timm\ndef build():\n    return timm.create_model('local-dir:{tmp_path}', num_classes=0)\n"
    (tmp_path / "net.py").write_text(code)
    source = f"timm:local-dir:{tmp_path}"
    for each in (source, f"{source}?size=64&pooling=mean", f"random:{source}", f"py:{tmp_path}/net.py:build"):
        assert open_encoder(each).own_preprocessing == Preprocessing("squash", 0.9, "bilinear")


def test_a_state_dict_has_that_of_its_tag_or_its_training_and_else_a_guess(saved):
    tensors = timm.create_model("test_resnet").state_dict()
    published = of_timm(timm.data.resolve_model_data_config(timm.create_model("test_resnet.r160_in1k")))
    assert open_encoder(f"{saved(tensors)}?timm=test_resnet.r160_in1k").own_preprocessing == published
    assert open_encoder(f"{saved(tensors)}?timm=test_resnet").own_preprocessing == replace(published, doubt=UNSTATED)
    arguments = Namespace(model="test_resnet", crop_pct=0.8, interpolation="bilinear")
    trained = saved({"arch": "test_resnet", "state_dict": tensors, "args": arguments, "version": 2})
    assert open_encoder(trained).own_preprocessing == Preprocessing("crop", 0.8, "bilinear")
    bare = saved(small_vit().state_dict())
    assert open_encoder(f"{bare}?heads=2").own_preprocessing == Preprocessing(doubt=UNSTATED)


@pytest.mark.parametrize("stated", [None, {"resize_mode": "squash", "interpolation": "bilinear"}])
def test_the_pixels_are_those_of_open_clip(stated, tmp_path):
    vision = {"image_size": 32, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"}
    text = {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
    save_file(open_clip.CLIP(12, vision, text).state_dict(), tmp_path / "open_clip_model.safetensors")
    if stated:
        (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": {}, "preprocess_cfg": stated}))
    ours = open_encoder(f"{tmp_path}/open_clip_model.safetensors?timm=test_convnext&size=32").own_preprocessing
    transform = open_clip.image_transform(32, False, mean=(0, 0, 0), std=(1, 1, 1), **stated or {})
    assert ours.doubt is None
    assert np.array_equal(
        pixels(ours, 32), (255 * torch.stack([transform(each) for each in IMAGES])).round().permute(0, 2, 3, 1)
    )


@pytest.mark.parametrize("text", ["stretch", "crop,0", "crop,nan", "crop,0.9,sinc", "crop,0.9,bicubic,1"])
def test_a_bad_option_is_refused(text, encoder_file):
    with pytest.raises(ConfigError, match="crop, squash or pad"):
        open_encoder(f"{encoder_file}?preprocessing={text}")
