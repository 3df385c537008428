"""In every format, an exported encoder gives the embedding that was scored."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers
from matplotlib import cbook
from PIL import Image
from safetensors.torch import load_file

from ge2ae import embed, export
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.stored import CLASSIFIER, Part, Provenance, StoredEncoder
from tests.helpers.support import ge2ae, scrambled, small_vit

pytestmark = pytest.mark.slow

PUBLISHERS = Preprocessing("crop", 0.875, "bilinear", rounds_down=True)


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    """Like DINOv2, it has positions for 518 px, runs at 224, and comes with a processor that crops."""
    torch.manual_seed(0)
    vit = small_vit(518, patch_size=14, depth=2, layer_scale=True, pooling="cls", antialias_positions=False)
    vit.pos_embed.data.normal_()
    head = {"head.weight": torch.randn(2, 32), "head.bias": torch.zeros(2)}
    parts = {CLASSIFIER: Part({"output": "pooled", "classes": ["a", "b"]}, head)}
    path = tmp_path_factory.mktemp("dinov2") / "encoder.safetensors"
    write_encoder(replace(StoredEncoder.of(scrambled(vit), Provenance("test"), parts), preprocessing=PUBLISHERS), path)
    return path


@pytest.fixture(scope="module")
def portrait():
    return Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((300, 420))


@torch.no_grad()
def exported_embedding(source, kind, image, path):
    """Export, and embed an image with nothing but the other library and what the export says."""
    export(source, path, format=kind.removeprefix("raw "), with_preprocessing=kind == "raw onnx")
    if kind == "timm":
        model = timm.create_model(f"local-dir:{path}", pretrained=True).eval()
        return model(timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)[None])[0].numpy()
    if kind == "hf":
        inputs = transformers.AutoImageProcessor.from_pretrained(path, backend="pil")(image, return_tensors="pt")
        model = transformers.AutoModel.from_pretrained(path)
        tokens = model(**inputs).last_hidden_state[0]
        return (tokens[0] if model.config.ge2ae_pooling == "cls" else tokens[1:].mean(0)).numpy()
    session = onnxruntime.InferenceSession(path)
    if kind == "raw onnx":
        return session.run(["embedding"], {"image": np.asarray(image)})[0]
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert (facts["resize"], facts["crop_ratio"], facts["interpolation"]) == ("squash", 1, "bicubic")
    pixels = (np.asarray(image.resize(session.get_inputs()[0].shape[2:])) / 255 - facts["mean"]) / facts["std"]
    return session.run(["embedding"], {"images": pixels.transpose(2, 0, 1)[None].astype(np.float32)})[0][0]


@pytest.mark.parametrize("kind", ["onnx", "raw onnx", "timm", "hf"])
def test_an_encoder_alone_embeds_as_embed_does(kind, dinov2, portrait, tmp_path):
    found = exported_embedding(dinov2, kind, portrait, tmp_path / "out")
    assert found == pytest.approx(embed(dinov2, portrait)[0], abs=1e-4)


@pytest.mark.parametrize(("kind", "prefix"), [("timm", "timm:local-dir:"), ("hf", "hf:")])
def test_few_shot_still_finds_the_publishers_resizing(kind, prefix, dinov2, tmp_path):
    export(dinov2, tmp_path, format=kind)
    assert open_encoder(f"{prefix}{tmp_path}").own_preprocessing == PUBLISHERS


@pytest.fixture(scope="module")
def knn(dinov2, portrait, tmp_path_factory):
    """A run with another size, resizing, layer and pooling than its encoder's, and the portrait's row of its bank."""
    home = tmp_path_factory.mktemp("knn")
    for number, name in enumerate(["train/a/0", "train/b/1", "val/a/2", "val/b/3"]):
        (home / "data" / name).parent.mkdir(parents=True)
        portrait.rotate(90 * number, expand=True).save(home / f"data/{name}.png")
    inputs = ["--encoder", f"{dinov2}?layer=1", "--data-root", home / "data", "--data-option", "resize=crop"]
    options = ["--precision", "fp32", "--cfg-options", "image_size=70", "model.backbone.output=mean"]
    assert ge2ae("train", "classification/knn_quick.py", *inputs, "--work-dir", home / "run", *options) == 0
    return home / "run", load_file(home / "run/model.safetensors")["fitted.head.bank"][0].numpy()


@pytest.mark.parametrize("kind", ["raw onnx", "timm", "hf"])
def test_a_frozen_runs_encoder_embeds_as_that_run_did(kind, knn, portrait, tmp_path):
    run, scored = knn
    found = exported_embedding(run, kind, portrait, tmp_path / "out")
    assert found / np.linalg.norm(found) == pytest.approx(scored, abs=1e-4)


def test_an_encoders_own_classifier_takes_raw_images_as_its_publisher_does(dinov2, portrait, tmp_path):
    export(dinov2, tmp_path / "hf", format="hf", keep_head=True)
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path / "hf", backend="pil")(
        portrait, return_tensors="pt"
    )
    logits = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "hf")(**inputs).logits
    assert inputs["pixel_values"].shape == (1, 3, 224, 224)
    session = onnxruntime.InferenceSession(export(dinov2, tmp_path / "m.onnx", keep_head=True, with_preprocessing=True))
    (scores,) = session.run(None, {"image": np.asarray(portrait)})
    assert scores == pytest.approx(logits.softmax(1)[0].tolist(), abs=1e-4)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
@torch.no_grad()
def test_a_wrapped_model_of_transformers_is_exported_at_the_given_size(family, portrait, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}VisionConfig")(**sizes, image_size=32, patch_size=8)
    scrambled(transformers.AutoModel.from_config(config)).save_pretrained(tmp_path / "own")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "own")
    source = f"hf:{tmp_path / 'own'}"
    path = export(source, tmp_path / "out", format="hf", size=48)
    inputs = transformers.AutoImageProcessor.from_pretrained(path, backend="pil")(portrait, return_tensors="pt")
    found = transformers.AutoModel.from_pretrained(path)(**inputs).pooler_output[0]
    assert found.numpy() == pytest.approx(embed(source, portrait, size=48)[0], abs=1e-4)
