import pytest
import timm
import torch

from ge2ae.encoders.exporters import write_atomically
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.stored import Provenance, StoredEncoder
from ge2ae.models.architecture import Normalization
from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, python, scrambled, small_vit

VARIANTS = {
    "plain": {},
    "dinov2": {"layer_scale": True, "pooling": "cls"},
    "registers": {"registers": 2, "mlp_ratio": 2.0},
    "other-epsilon": {"norm_eps": 1e-2, "image_size": (16, 24)},
    "fine-tuned-mae": {"norm_after_pooling": True},
}
#: Runs the very line that `export` printed, in a process that never imports ge2ae.
CHECK = """
import functools, sys, onnxruntime, timm, torch, transformers

for kind, line, images, features, embedding, mean in torch.load(sys.argv[1]):
    model = eval(line)
    if kind == "timm":
        found = model.eval().forward_features(images), model(images)
        assert tuple(model.pretrained_cfg["mean"]) == mean, line
        assert tuple(model.pretrained_cfg["input_size"]) == images.shape[1:], line
    elif kind == "hf":
        found = model.eval()(images).last_hidden_state, embedding
        assert tuple(transformers.AutoImageProcessor.from_pretrained(model.name_or_path).image_mean) == mean, line
    else:
        found = tuple(map(torch.from_numpy, model.run(["features", "embedding"], {"images": images.numpy()})))
        assert tuple(eval(model.get_modelmeta().custom_metadata_map["mean"])) == mean, line
    torch.testing.assert_close(found, (features, embedding), atol=1e-4, rtol=0, msg=lambda text: line + text)
    print(kind)
assert "ge2ae" not in sys.modules
"""


def stored_variant(name, folder):
    model = scrambled(small_vit(depth=2, **VARIANTS[name]))
    model.normalization = Normalization((0.1, 0.2, 0.3))
    write_encoder(StoredEncoder.of(model, Provenance("test")), folder / f"{name}.safetensors")
    return folder / f"{name}.safetensors"


@pytest.mark.slow
@torch.no_grad()
def test_each_export_gives_the_same_output_in_its_own_library(tmp_path, capsys):
    sources = {name: stored_variant(name, tmp_path) for name in VARIANTS} | {"resnet": "random:timm:test_resnet"}
    exports = [("timm", name) for name in sources] + [("hf", name) for name in list(VARIANTS)[:-1]]
    sources["gfnet"] = "random:gfnet-micro"
    cases = []
    for kind, name in [*exports, ("onnx", "registers"), ("onnx", "resnet"), ("onnx", "gfnet")]:
        assert ge2ae("export", sources[name], "--format", kind, "--out", tmp_path / f"{kind}-{name}") == 0
        line = capsys.readouterr().out.split("Load it with: ")[1]
        model = open_encoder(sources[name]).build().eval()
        images = torch.randn(3, 3, *model.architecture.image_size)
        cases.append((kind, line, images, model.forward_features(images), model(images), model.normalization.mean))
    torch.save(cases, tmp_path / "cases.pth")
    done = python("-c", CHECK, tmp_path / "cases.pth")
    assert done.stdout.split() == [case[0] for case in cases], done.stderr
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("kind", "out", "prefix"),
    [("hf", "hf", "hf:"), ("timm", "timm", "timm:local-dir:"), ("ge2ae", "e.safetensors", "")],
)
def test_an_export_imports_again_and_is_never_overwritten(kind, out, prefix, tmp_path, capsys):
    source = stored_variant("other-epsilon", tmp_path)
    images = torch.randn(2, 3, 16, 24)
    assert ge2ae("export", source, "--format", kind, "--out", tmp_path / out) == 0
    torch.testing.assert_close(
        open_encoder(f"{prefix}{tmp_path / out}").build()(images), open_encoder(source).build()(images)
    )
    assert ge2ae("export", source, "--format", kind, "--out", tmp_path / out) == 2
    Advice("exists already").in_text(capsys.readouterr().err)


def test_what_a_format_cannot_hold_is_refused_and_leaves_nothing(tmp_path):
    source = stored_variant("fine-tuned-mae", tmp_path)
    assert ge2ae("export", source, "--format", "hf", "--out", tmp_path / "hf") == 2
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("advice", "changes", "asked", "mended"),
    [
        (Advice("no model that computes exactly this"), {"norm_after_pooling": True}, "hf", "timm"),
        (Advice("needs a square input"), {"layer_scale": True, "image_size": (16, 24)}, "hf", "timm"),
        (Advice("writes no ViT with SwiGLU"), {"swiglu": True}, "hf", "timm"),
        (Advice("writes no ViT with SwiGLU"), {"class_token": False}, "hf", "timm"),
        (Advice("name ends in .safetensors"), {}, "ge2ae", "ge2ae"),
        (Advice("timm has no GFNet"), None, "timm", "ge2ae"),
    ],
)
@torch.no_grad()
def test_the_format_that_a_refusal_names_holds_the_encoder(advice, changes, asked, mended, tmp_path, capsys):
    source = "random:gfnet-micro"
    if changes is not None:
        source = tmp_path / "source.safetensors"
        write_encoder(StoredEncoder.of(scrambled(small_vit(depth=2, **changes)), Provenance("test")), source)
    assert ge2ae("export", source, "--format", asked, "--out", tmp_path / "out") == 2
    advice.in_text(capsys.readouterr().err)
    path = tmp_path / "out.safetensors"
    assert ge2ae("export", source, "--format", mended, "--out", path) == 0
    found = timm.create_model(f"local-dir:{path}", pretrained=True) if mended == "timm" else open_encoder(path).build()
    model = open_encoder(source).build().eval()
    images = torch.randn(2, 3, *model.architecture.image_size)
    torch.testing.assert_close(found.eval()(images), model(images), atol=1e-4, rtol=0)


def test_an_export_of_two_files_overwrites_neither(tmp_path):
    def write(path):
        path.write_text("graph")
        path.with_name("m.onnx.data").write_text("weights")
        return "PATH"

    (tmp_path / "m.onnx.data").write_text("mine")
    Advice("exists already").refusing(write_atomically, write, tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    write_atomically(write, tmp_path / "new" / "m.onnx")
    assert sorted(path.read_text() for path in (tmp_path / "new").iterdir()) == ["graph", "weights"]


def test_what_pytorch_cannot_export_to_onnx_goes_into_another_format(tmp_path, monkeypatch, capsys):
    def fail(*arguments, **options):
        raise torch.onnx.OnnxExporterError("no such operator")

    monkeypatch.setattr(torch.onnx, "export", fail)
    source = stored_variant("plain", tmp_path)
    assert ge2ae("export", source, "--format", "onnx", "--out", tmp_path / "out") == 2
    Advice("Choose another --format").in_text(capsys.readouterr().err)
    assert ge2ae("export", source, "--format", "timm", "--out", tmp_path / "out") == 0
    assert open_encoder(f"timm:local-dir:{tmp_path / 'out'}").architecture.width == 32
