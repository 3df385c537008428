"""The same weights give the same score: each fact about an encoder is read, given, or guessed aloud."""

import pytest
import timm
import torch
import transformers
from timm.models import save_for_hf
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from ge2ae import load_encoder
from ge2ae.config.resolve import encoder_values
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.stored import Part, Provenance, StoredEncoder
from ge2ae.engine.optim import parameter_groups
from ge2ae.inference.embed import embed_images
from ge2ae.models.architecture import Normalization, TimmArchitecture
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, record, scrambled, small_vit


def timm_vit(width=384, heads=12, **options):
    model = VisionTransformer(32, 16, embed_dim=width, depth=2, num_heads=heads, num_classes=0, **options)
    return scrambled(model).eval()


def saved(path, checkpoint):
    torch.save(checkpoint, path)
    return path


@torch.no_grad()
def test_heads_and_pooling_are_guessed_aloud_and_can_be_given(tmp_path, capsys):
    theirs = timm_vit()
    images = torch.randn(2, 3, 32, 32)
    path = saved(tmp_path / "moco.pth", {"model": theirs.state_dict()})
    assert not torch.allclose(load_encoder(path, pooling="cls")(images), theirs(images), atol=0.01)
    load_encoder(path)
    assert "guessed: heads=6, pooling=mean, mean=0.485,0.456,0.406" in capsys.readouterr().err
    given = load_encoder(path, heads=12, pooling="cls", mean=0.5, std=(0.1, 0.2, 0.3))
    torch.testing.assert_close(given(images), theirs(images))
    assert given.normalization == Normalization((0.5,) * 3, (0.1, 0.2, 0.3))
    assert capsys.readouterr().err == ""


def test_an_unusual_width_needs_its_heads_and_an_export_keeps_what_is_still_guessed(tmp_path):
    path = saved(tmp_path / "a.pth", timm_vit(48, 3).state_dict())
    out = tmp_path / "a.safetensors"
    assert ge2ae("export", path, "--format", "ge2ae", "--out", out) == 2
    assert ge2ae("export", path, "--format", "ge2ae", "--out", out, "--encoder-option", "heads=3") == 0
    assert open_encoder(out).architecture.heads == 3
    assert list(open_encoder(out).guesses) == ["pooling", "mean", "std"]


def test_of_two_networks_the_choice_is_a_guess(tmp_path):
    student, teacher = (timm_vit().state_dict() for _ in range(2))
    path = saved(tmp_path / "dino.pth", {"student": student, "teacher": teacher})
    assert open_encoder(path).guesses["key"] == "teacher"
    assert torch.equal(load_encoder(path, key="student").cls_token, student["cls_token"])


def test_dinov2s_tensors_are_read_alike_under_any_key(tmp_path):
    tensors = timm_vit(heads=6, init_values=0.5).state_dict()
    files = [saved(tmp_path / f"{n}.pth", each) for n, each in enumerate([tensors, {"model": tensors}])]
    assert len({open_encoder(path).content_hash for path in files}) == 1


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {"heads": 4}, "states that it has 2 heads"),
        (None, {"head": 4}, "Unknown encoder option 'head'"),
        (None, {"pooling": "max"}, "Give cls, mean"),
        (None, {"mean": "124,116,104"}, "Divide it by 255"),
        (None, {"std": 0}, "positive deviations"),
        (None, {"key": "teacher"}, "holds one encoder"),
        ("random:gfnet-micro", {"pooling": "cls"}, "for plain ViTs"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(source, options, message, encoder_file):
    with pytest.raises(UserError, match=message):
        load_encoder(source or encoder_file, **options)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_weight_that_is_no_number_is_refused_by_name(value, shapes, tmp_path, capsys):
    tensors = timm_vit().state_dict()
    tensors["blocks.1.mlp.fc1.weight"][0, 0] = value
    flags = ["--encoder", saved(tmp_path / "a.pth", {"model": tensors}), "--task", f"knn:{shapes['classes']}"]
    assert ge2ae("benchmark", *flags, "--out", tmp_path / "out") == 2
    assert "infinite values in blocks.1.mlp.fc1.weight" in capsys.readouterr().err


@pytest.mark.slow
def test_one_models_files_from_two_libraries_give_a_run_the_same_features(shapes, tmp_path, capsys):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 240, "patch_size": 8}
    scrambled(transformers.Dinov2Model(transformers.Dinov2Config(**sizes))).save_pretrained(tmp_path / "hf")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "hf")
    hf = f"hf:{tmp_path / 'hf'}"
    other = f"timm:local-dir:{tmp_path / 'timm'}?size=224"
    assert ge2ae("export", f"{hf}?size=240", "--format", "timm", "--out", tmp_path / "timm") == 0  # All its positions.
    small = torch.randn(2, 3, 32, 32)  # `load_encoder` keeps each library's own way.
    assert not torch.allclose(load_encoder(hf)(small), load_encoder(other)(small), atol=0.01)

    paths = [str(path) for path in sorted(shapes["classes"].glob("val/star/*"))]
    assert embed_images(hf, paths) == pytest.approx(embed_images(other, paths), abs=1e-5)
    assert embed_images(f"{hf}?antialias=false", paths) != pytest.approx(embed_images(other, paths), abs=1e-5)
    flags = ["classification/knn_quick.py", "--data-root", shapes["classes"], "--cfg-options", "image_size=32"]
    for name, source in {"hf": hf, "timm": other, "aliased": f"aliased={hf}?antialias=false"}.items():
        assert ge2ae("train", *flags, "--encoder", source, "--work-dir", tmp_path / "runs" / name) == 0
    first, second, aliased = (record(tmp_path / "runs" / name) for name in ("hf", "timm", "aliased"))
    assert first["metrics"] == second["metrics"]
    assert first["adjustments"] == {"model.backbone.antialias": True}
    assert first["protocol_fingerprint"] == second["protocol_fingerprint"] == aliased["protocol_fingerprint"]
    assert ge2ae("train", tmp_path / "runs/hf/config.py", "--work-dir", tmp_path / "again") == 0
    assert record(tmp_path / "again")["run_key"] == first["run_key"] != aliased["run_key"]
    capsys.readouterr()
    assert ge2ae("leaderboard", tmp_path / "runs") == 0
    assert "aliased: it was read with antialias=false" in capsys.readouterr().out


def test_the_same_weights_read_in_two_ways_are_pointed_out(shapes, tmp_path, capsys):
    tensors = timm_vit().state_dict()
    files = [saved(tmp_path / "bare.pth", tensors), saved(tmp_path / "held.pth", {"model": tensors})]
    flags = [*(f"--encoder={path}" for path in files), "--task", f"knn:{shapes['classes']}", "--dry-run"]
    assert ge2ae("benchmark", *flags, "--out", tmp_path / "out") == 0
    warning = capsys.readouterr().err
    assert "held has the weights of bare, and is read differently: pooling mean against cls" in warning
    assert "--encoder-option held.pooling=cls" in warning
    assert Advice("To read both alike").in_text(warning) == {"pooling": "cls"}
    assert ge2ae("benchmark", *flags, "--out", tmp_path / "out", "--encoder-option", "held.pooling=cls") == 0
    assert "held has the weights of bare, and runs read both alike" in capsys.readouterr().err


@torch.no_grad()
def test_a_file_with_the_trained_norm_in_its_classifier_opens_as_it_is_and_can_give_that_embedding(tmp_path, capsys):
    vit = scrambled(small_vit())
    norm = scrambled(nn.LayerNorm(32, eps=1e-6))
    images = torch.randn(2, 3, 32, 32)
    tensors = nn.ModuleDict({"fc_norm": norm, "head": nn.Linear(32, 2)}).state_dict()
    parts = {"classifier": Part({"output": "mean_norm", "classes": ["a", "b"]}, tensors)}
    stored = StoredEncoder.of(vit, Provenance("finetune"), parts)
    path = tmp_path / "a.safetensors"
    write_encoder(stored, path)
    assert open_encoder(path).content_hash == stored.content_hash
    options = Advice("is not the one that it was fine-tuned with").in_text(capsys.readouterr().err)
    expected = norm(vit.forward_blocks(images)[:, 1:].mean(1))
    torch.testing.assert_close(load_encoder(path, **options)(images), expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet50", "base"),
        ("vit_base_patch16_clip_224", "base"),
        ("vit_large_patch14_clip_224", "large"),
        ("vit_huge_patch14_clip_224", "huge"),
    ],
)
def test_a_wrapped_model_gets_the_recipe_of_its_size(name, expected):
    encoder = StoredEncoder(
        TimmArchitecture(name, (224, 224), 8, "native", False, (), ()), Normalization(), {}, Provenance("")
    )
    with torch.device("meta"):  # Building a ViT-H on a CPU takes a minute.
        vars(encoder)["parameter_count"] = sum(each.numel() for each in timm.create_model(name).parameters())
    recipe = {"image_size": 224, "by_size": {"size": {size: size for size in ("base", "large", "huge")}}}
    assert encoder_values(recipe, encoder)["size"] == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test_resnet", "convnext_atto", "gfnet-h-ti", "tiny"])
def test_every_encoders_first_layer_gets_the_rate_of_vit_bs(name, tmp_path):
    source = f"random:{name}"
    if timm.is_model(name):
        save_for_hf(timm.create_model(name), tmp_path, safe_serialization=True)
        source = f"timm:local-dir:{tmp_path}"
    model = nn.ModuleDict({"backbone": Ge2AEBackbone(source, "pooled"), "head": nn.Linear(2, 2)})
    rates = sorted({group["lr"] for group in parameter_groups(model, 1.0, 0.05, layer_decay=0.65)})
    assert rates[0] == pytest.approx(0.65**13)
    assert rates[-1] == 1
    assert len(rates) > 4
