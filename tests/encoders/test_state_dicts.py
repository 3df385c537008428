"""Files from people's own training, laid out as the code of DINOv2, MoCo v3, I-JEPA and timm writes them."""

from argparse import Namespace

import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.optim.swa_utils import AveragedModel

from ge2ae import load_encoder
from ge2ae.encoders.backbone import Ge2AEBackbone, build_vit
from ge2ae.encoders.exporters import export
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import write_encoder
from ge2ae.models.architecture import Normalization
from ge2ae.models.ge2ae import Ge2AE
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.checkpoints import IMAGES, under, vit
from tests.helpers.support import scrambled

LARGE_IMAGES = torch.randn(2, 3, 64, 64)
NO_CLASS_TOKEN = {"class_token": False, "global_pool": "avg", "fc_norm": False}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU, "mlp_ratio": 5.375}


def dinov2_teacher(model, chunked=False):
    tensors = model.state_dict() | {"mask_token": torch.zeros(1, 128)}
    if "reg_token" in tensors:  # The class token has a position there, and the registers have none.
        first = torch.randn(1, 1, 128)
        tensors["register_tokens"] = tensors.pop("reg_token")
        tensors |= {"cls_token": model.cls_token - first, "pos_embed": torch.cat([first, model.pos_embed], 1)}
    teacher = {"dino_head.mlp.0.weight": torch.ones(8, 128), "ibot_head.last_layer.weight_g": torch.ones(4, 1)}
    for name, tensor in tensors.items():
        if chunked and name.startswith("blocks."):
            name = f"blocks.{int(name.split('.')[1]) // 2}.{name.removeprefix('blocks.')}"
        if isinstance(model.blocks[0].mlp.act, nn.SiLU):
            name = name.replace("fc1", "w12").replace("fc2", "w3")
        teacher[f"backbone.{name}"] = tensor
    return {"teacher": teacher}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("options", [{}, {"reg_tokens": 3, "no_embed_class": True}, SWIGLU])
def test_dinov2s_teacher(options, chunked, saved):
    theirs = vit(depth=4, init_values=0.5, **options)
    path = saved(dinov2_teacher(theirs, chunked))
    ours = load_encoder(path)
    torch.testing.assert_close(ours.forward_features(IMAGES), theirs.forward_features(IMAGES))
    torch.testing.assert_close(ours(IMAGES), theirs(IMAGES))
    left_out = ["teacher.backbone.mask_token", "teacher.dino_head.*", "teacher.ibot_head.*"]
    assert Ge2AEBackbone(str(path), "pooled").load_report()["left_out"] == left_out


def test_every_guess_is_printed_and_has_an_option(saved, capsys):
    theirs = vit(heads=2, norm_layer=lambda width, **_: nn.LayerNorm(width, eps=0.01))
    path = saved({"network": under("model.", theirs)})
    guesses = open_encoder(path).guesses
    assert list(guesses) == ["heads", "pooling", "mean", "std", "eps", "antialias"]
    assert open_encoder(path).resampling(True).guesses["antialias"] == "true"
    printed = Advice("does not say, so these are guessed").in_text(capsys.readouterr().err)
    assert printed == guesses
    given = load_encoder(path, **{**printed, "heads": 2, "eps": 0.01})
    torch.testing.assert_close(given(IMAGES), theirs(IMAGES))
    assert capsys.readouterr().err == ""


def moco(base, momentum, head):
    tensors = under("module.predictor.", nn.Sequential(nn.Linear(4, 4)))
    for name, model in (("base_encoder", base), ("momentum_encoder", momentum)):
        projector = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4))
        tensors |= under(f"module.{name}.", model) | under(f"module.{name}.{head}.", projector)
    return {"epoch": 1, "state_dict": tensors, "optimizer": {"state": {0: {"mu": torch.ones(3)}}}}


def test_mocos_small_vit_has_twelve_heads_and_its_two_encoders_are_listed(saved):
    base = vit(384, 12, 1)
    momentum = vit(384, 12, 1)
    path = saved(moco(base, momentum, "head") | {"arch": "vit_small"}, "checkpoint_0299.pth.tar")
    with pytest.raises(UserError, match=r"prefix=module.momentum_encoder.* --encoder-option prefix=module.base_enc"):
        open_encoder(path)
    torch.testing.assert_close(load_encoder(path, prefix="module.base_encoder.")(IMAGES), base(IMAGES))
    torch.testing.assert_close(load_encoder(path, prefix="momentum_encoder")(IMAGES), momentum(IMAGES))
    with pytest.raises(UserError, match=r"no encoder at prefix=encoder.*prefix=module.base_encoder"):
        load_encoder(path, prefix="encoder")


@torch.no_grad()
def test_mocos_resnet_is_torchvisions(saved):
    theirs = scrambled(torchvision.models.resnet18()).eval()
    theirs.fc = nn.Identity()
    checkpoint = moco(theirs, theirs, "fc")
    checkpoint["state_dict"]["module.momentum_encoder.bn1.bias"] = torch.ones(64)
    stored = open_encoder(f"{saved(checkpoint)}?prefix=base_encoder&size=64")
    torch.testing.assert_close(stored.build().eval()(IMAGES), theirs(IMAGES))
    assert stored.guesses["timm"] == "resnet18"
    assert stored.architecture.image_size == (64, 64)
    assert stored.left_out == tuple(
        f"state_dict.module.{name}.*" for name in ("base_encoder.fc", "momentum_encoder", "predictor")
    )


def test_ijepa_has_no_class_token(saved):
    context = vit(**NO_CLASS_TOKEN, dynamic_img_size=True)
    target = vit(**NO_CLASS_TOKEN, dynamic_img_size=True)
    predictor = under("module.predictor_blocks.", context.blocks) | {"module.predictor_pos_embed": torch.ones(1)}
    networks = {"encoder": under("module.", context), "target_encoder": under("module.", target)}
    path = saved({**networks, "predictor": predictor, "scaler": None, "epoch": 3})
    with pytest.raises(UserError, match=r"several encoders.*key=encoder .*--encoder-option key=target_encoder"):
        open_encoder(path)
    torch.testing.assert_close(load_encoder(path, key="encoder")(IMAGES), context(IMAGES))
    ours = load_encoder(path, key="target_encoder", antialias=True)
    wide = torch.randn(1, 3, 24, 48)
    torch.testing.assert_close(ours.forward_features(wide), target.forward_features(wide))
    with pytest.raises(UserError, match="no class token"):
        load_encoder(path, key="encoder", pooling="cls")
    backbone = Ge2AEBackbone(f"{path}?key=target_encoder", "cls", frozen=True)
    torch.testing.assert_close(backbone(IMAGES)[0], target(IMAGES))
    assert backbone.load_report()["left_out"] == ["encoder.*", "predictor.*"]


@pytest.mark.parametrize("options", [NO_CLASS_TOKEN, SWIGLU, NO_CLASS_TOKEN | SWIGLU])
def test_such_a_vit_is_stored_exported_and_trained_like_any_other(options, saved, tmp_path):
    theirs = vit(**options)
    stored = open_encoder(saved(dinov2_teacher(theirs)))
    path = tmp_path / "encoder.safetensors"
    write_encoder(stored, path)
    assert open_encoder(path).content_hash == stored.content_hash
    export(stored, "timm", tmp_path / "timm")
    exported = timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True).eval()
    torch.testing.assert_close(exported(IMAGES), theirs(IMAGES))
    read_back = load_encoder(f"timm:local-dir:{tmp_path / 'timm'}")
    assert read_back.architecture.family == "vit"
    torch.testing.assert_close(read_back(IMAGES), theirs(IMAGES))
    with pytest.raises(UserError, match="--format timm"):
        export(stored, "hf", tmp_path / "hf")

    backbone = Ge2AEBackbone(f"random:{path}", window_size=3, global_blocks=(1,), relative_bias="shared")
    sum(features.square().mean() for features in backbone(torch.randn(2, 3, 56, 72))).backward()
    assert [name for name, p in backbone.named_parameters() if p.requires_grad and p.grad is None] == []
    losses = Ge2AE(build_vit(image_size=32, init=str(path))).loss(IMAGES)
    assert all(loss.isfinite() for loss in losses.values())


def compiled_and_checkpointed(model):
    model.blocks[0] = checkpoint_wrapper(model.blocks[0])
    return {f"module._orig_mod.{name}": tensor for name, tensor in model.named_parameters()}


@pytest.mark.parametrize(
    "wrap",
    [
        compiled_and_checkpointed,
        lambda model: AveragedModel(model).state_dict(),
        lambda model: {"state_dict": under("net.trunk.", model) | {"net.queue": torch.ones(4)}, "loops": {}},
        lambda model: {"app": {"ema": under("_fsdp_wrapped_module.", model) | {"decay": 0.9}}},
        lambda model: under("", model) | under("projection_head.", nn.Linear(2, 2)),
        lambda model: under("online.", model) | under("alias.", model),
    ],
)
def test_any_wrapping_gives_the_same_encoder(wrap, saved):
    model = vit()
    expected = open_encoder(saved(model.state_dict(), "bare.pth")).content_hash
    assert open_encoder(saved(wrap(model))).content_hash == expected


def test_an_encoder_that_holds_its_own_average_is_two(saved):
    model = vit()
    average = vit()
    path = saved(under("", model) | under("ema.", AveragedModel(average)))
    with pytest.raises(UserError, match=r"\[prefix=\], \[prefix=ema.module\]"):
        open_encoder(path)
    torch.testing.assert_close(load_encoder(path, prefix="")(IMAGES), model(IMAGES))
    torch.testing.assert_close(load_encoder(path, prefix="ema")(IMAGES), average(IMAGES))


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("blocks.1.attn.proj.bias", None),
        ("cls_token", None),
        ("norm_pre.weight", torch.ones(128)),
        ("blocks.0.attn.q_norm.weight", torch.ones(32)),
        ("norm.bias", torch.ones(7)),
        ("norm.bias", torch.full((128,), torch.nan)),
    ],
)
@pytest.mark.parametrize("options", [{}, {"timm": "test_vit"}])
def test_loading_stays_strict_about_the_encoders_own_tensors(name, tensor, options, saved):
    model = timm.create_model("test_vit") if options else vit()
    if tensor is not None and len(tensor) == 128:
        tensor = tensor[: model.embed_dim]
    tensors = model.state_dict() | {name: tensor}
    path = saved({f"net.{key}": each for key, each in tensors.items() if each is not None})
    with pytest.raises(UserError, match=name):
        load_encoder(path, **options)


def test_a_gfnet_is_found_under_a_prefix(saved):
    theirs = load_encoder("random:gfnet-micro")
    assert torch.equal(load_encoder(saved({"state_dict": under("model.", theirs)}))(IMAGES), theirs(IMAGES))


def test_a_bare_safetensors_file(tmp_path):
    theirs = vit()
    save_file(under("encoder.", theirs), tmp_path / "a.safetensors")
    torch.testing.assert_close(load_encoder(tmp_path / "a.safetensors")(IMAGES), theirs(IMAGES))
    transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[8], depths=[1])).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=f"try hf:{tmp_path}"):
        open_encoder(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "settings"),
    [("test_convnext", {}), ("test_efficientnet", {"num_classes": 0}), ("test_vit", {"img_size": 64})],
)
@torch.no_grad()
def test_the_state_dict_of_a_timm_model(name, settings, tmp_path):
    theirs = scrambled(timm.create_model(name, **{"num_classes": 5, **settings})).eval()
    path = tmp_path / "a.safetensors"
    save_file(under("model.", theirs), path)
    stored = open_encoder(f"{path}?timm={name}&size=64")
    images = torch.randn(2, 3, 64, 64)
    embedding = stored.build().eval()(images)
    torch.testing.assert_close(embedding, theirs.forward_head(theirs.forward_features(images), pre_logits=True))
    assert stored.normalization.mean == theirs.pretrained_cfg["mean"]
    assert {"mean", "std"} <= stored.guesses.keys()
    assert stored.provenance.licence is None
    if theirs.num_classes:
        head = stored.parts["classifier"].tensors
        torch.testing.assert_close(embedding @ head["head.weight"].T + head["head.bias"], theirs(images))


def test_a_timm_name_is_read_from_the_file_or_given_and_must_fit(saved, encoder_file):
    tensors = timm.create_model("test_convnext").state_dict()
    assert open_encoder(saved({"arch": "test_convnext", "state_dict": tensors})).guesses["timm"] == "test_convnext"
    path = saved(tensors)
    for options, message in [
        ({}, "add --encoder-option timm=NAME"),
        ({"timm": "resnet19"}, "has no model 'resnet19'"),
        ({"timm": "hf-hub:a/b"}, "Give the name of the timm model"),
        ({"timm": "resnet18"}, "lacks most tensors of timm's resnet18"),
        ({"timm": "test_convnext2"}, "mis-shaped"),
    ]:
        with pytest.raises(UserError, match=message):
            load_encoder(path, **options)
    with pytest.raises(UserError, match="the option timm is not for it"):
        load_encoder(encoder_file, timm="resnet18")


@pytest.mark.parametrize("settings", [{}, {"global_pool": "avg"}, {"num_classes": 0}])
def test_a_vit_that_names_its_arch_is_read_as_that_model(settings, saved):
    theirs = scrambled(timm.create_model("test_vit", **{"img_size": 64, "num_classes": 5, **settings})).eval()
    stored = open_encoder(saved({"arch": "test_vit", "state_dict": theirs.state_dict()}))
    assert stored.normalization.mean == theirs.pretrained_cfg["mean"] != Normalization().mean
    expected = theirs.forward_head(theirs.forward_features(LARGE_IMAGES), pre_logits=True)
    torch.testing.assert_close(stored.build().eval()(LARGE_IMAGES), expected)


def test_the_arguments_of_timms_training_are_read(saved):
    checkpoint = {"arch": "test_convnext", "state_dict": timm.create_model("test_convnext").state_dict()}
    arguments = Namespace(mean=[0.1, 0.2, 0.3], std=[0.25], img_size=64, input_size=None, gp=None)
    stored = open_encoder(saved(checkpoint | {"args": arguments}))
    assert stored.normalization == Normalization((0.1, 0.2, 0.3), (0.25, 0.25, 0.25))
    assert stored.architecture.image_size == (64, 64)
    assert list(stored.guesses) == ["timm"]
    assert "mean" in open_encoder(saved(checkpoint | {"args": Namespace(mean="imagenet")})).guesses


@torch.no_grad()
def test_a_wrapped_model_that_was_built_for_another_size(saved, tmp_path):
    name = "eva02_tiny_patch14_224"
    images = LARGE_IMAGES[..., :56, :56]
    theirs = scrambled(timm.create_model(name, img_size=56, num_classes=0)).eval()
    stored = open_encoder(f"{saved(theirs.state_dict())}?timm={name}&size=56")
    path = tmp_path / "encoder.safetensors"
    write_encoder(stored, path)
    torch.testing.assert_close(load_encoder(path)(images), theirs(images))
    export(stored, "timm", tmp_path / "timm")
    exported = timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True).eval()
    torch.testing.assert_close(exported(images), theirs(images))


@pytest.mark.parametrize("options", [{}, {"timm": "resnet18"}])
@torch.no_grad()
def test_a_resnet_as_a_sequence_of_its_children(options, saved):
    theirs = scrambled(nn.Sequential(*list(torchvision.models.resnet18().children())[:-1])).eval()
    path = saved({"state_dict": under("backbone.", theirs) | under("projection_head.", nn.Linear(2, 2))})
    torch.testing.assert_close(load_encoder(path, size=64, **options)(LARGE_IMAGES), theirs(LARGE_IMAGES).flatten(1))


@pytest.mark.parametrize(("extra_width", "bias"), [(0, False), (8, True)])
@pytest.mark.parametrize("options", ["", "?timm=test_vit"])
def test_a_head_that_is_no_classifier_is_left_out(extra_width, bias, options, saved):
    model = timm.create_model("test_vit", num_classes=0) if options else vit()
    model.head = nn.Linear(model.embed_dim + extra_width, 3, bias=bias)
    stored = open_encoder(f"{saved(under('net.', model))}{options}")
    assert stored.left_out == ("net.head.*",)
    assert stored.parts == {}


def test_a_prefixed_vit_in_the_entry_model_is_not_taken_for_an_mae(saved):
    tensors = under("teacher.backbone.", vit())
    hashes = {open_encoder(saved({key: tensors})).content_hash for key in ("model", "state_dict")}
    assert len(hashes) == 1


def test_an_unknown_checkpoint_is_refused(tmp_path):
    torch.save({"state_dict": torch.nn.Linear(2, 2).state_dict()}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="no checkpoint that ge2ae can import"):
        open_encoder(tmp_path / "other.pth")
