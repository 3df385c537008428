"""Adapters as peft saves them, each against peft's own output before any merging."""

import json
import re
import shutil

import peft
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.importers.unmerged import with_merged_adapters
from ge2ae.encoders.spec import NO_OPTIONS, EncoderSpec, assign_options
from ge2ae.utils.errors import UserError
from tests.helpers.adapters import IMAGES, TEXT, VIT, assert_gives, embedding, lora, saved_base, trained
from tests.helpers.advice import Advice
from tests.helpers.references import classify
from tests.helpers.support import scrambled

QV = {"target_modules": ["q_proj", "v_proj"]}
STAGES = {"hidden_sizes": [8, 12], "depths": [1, 1], "image_size": 32}
SWIN = {"embed_dim": 4, "depths": [2, 1], "num_heads": [1, 2], "window_size": 2, "image_size": 32}
TIMM_VIT = {"img_size": 32, "embed_dim": 64, "depth": 2, "num_heads": 1}
UNSTATED = {"heads": 1, "mean": 0.5, "std": 0.5}


def opened(source, **options):
    return open_encoder(EncoderSpec.parse(source, options))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rename_tensors(folder, *renamings):
    path = folder / "adapter_model.safetensors"
    tensors = {name: each.clone() for name, each in load_file(path).items()}
    for old, new in renamings:
        tensors = {re.sub(old, new, name): each for name, each in tensors.items()}
    save_file(tensors, path)


@pytest.fixture
def base(tmp_path):
    return saved_base(tmp_path / "base")


@pytest.fixture
def model(base, tmp_path):
    """An adapted model, whose adapter lies alone in `lora`."""
    adapted = trained(base)
    adapted.save_pretrained(tmp_path / "lora")
    assert not torch.allclose(embedding(adapted), embedding(base), atol=1e-2)
    return adapted


def test_an_adapter_beside_its_base_is_merged(base, model, tmp_path):
    plain = opened(f"hf:{tmp_path}/base")
    model.save_pretrained(tmp_path / "base")
    encoder = opened(f"hf:{tmp_path}/base")
    assert_gives(encoder, embedding(model))
    assert_gives(encoder, embedding(transformers.AutoModel.from_pretrained(tmp_path / "base")))
    assert (encoder.guesses, encoder.provenance.base) == ({}, None)
    assert encoder.content_hash != plain.content_hash == opened(f"hf:{tmp_path}/base", adapter=False).content_hash


@pytest.mark.parametrize(
    "config",
    [
        lora(use_rslora=True, rank_pattern={"^layers.1.attention.q_proj": 2}, alpha_pattern={"v_proj": 3}),
        lora(use_dora=True, target_modules=["projection", "fc1"]),
        lora(bias="all", modules_to_save=["layernorm"], layers_to_transform=[1], layers_pattern="layers"),
        lora(bias="lora_only", lora_bias=True, target_modules="all-linear"),
        lora(init_lora_weights="pissa"),
        lora(init_lora_weights="olora"),
        peft.AdaLoraConfig(**QV, init_r=4, target_r=2, total_step=10),
        peft.LoHaConfig(**QV, r=4, alpha=8),
        peft.LoKrConfig(target_modules=["q_proj", "projection"], r=2, alpha=8),
        peft.IA3Config(target_modules=["v_proj", "fc2"], feedforward_modules=["fc2"]),
        peft.OFTConfig(**QV, oft_block_size=4),
        peft.HRAConfig(**QV, r=4),
        peft.FourierFTConfig(**QV, n_frequency=20),
        peft.LNTuningConfig(target_modules=["layernorm_before"]),
    ],
    ids=lambda config: config.peft_type.value,
)
def test_each_method_and_setting_computes_what_peft_does(config, base, tmp_path):
    model = trained(base, config)
    model.save_pretrained(tmp_path / "lora", safe_serialization=config.peft_type != "LOHA")
    encoder = opened(f"hf:{tmp_path}/lora")
    assert_gives(encoder, embedding(model))
    assert encoder.provenance.base == f"hf:{tmp_path}/base"


@pytest.mark.parametrize(
    ("kind", "settings", "targets"),
    [
        ("Dinov2Model", {**VIT, "use_swiglu_ffn": True}, "all-linear"),
        ("CLIPModel", {"vision_config": VIT, **TEXT}, ["q_proj", "visual_projection", "position_embedding"]),
        ("CLIPVisionModel", VIT, ["v_proj"]),
        ("SiglipModel", {"vision_config": VIT, **TEXT}, ["k_proj", "attention"]),
        ("DINOv3ViTModel", VIT, "all-linear"),
        ("SwinForImageClassification", SWIN, "all-linear"),
        ("ResNetModel", {**STAGES, "embedding_size": 8}, ["convolution"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_family_takes_an_adapter(kind, settings, targets, tmp_path):
    model = trained(saved_base(tmp_path / "base", kind, settings), lora(target_modules=targets))
    model.save_pretrained(tmp_path / "lora", save_embedding_layers=False)
    assert_gives(opened(f"hf:{tmp_path}/lora"), embedding(model))


@pytest.mark.parametrize("kind", ["ViTModel", "ViTForImageClassification", "SiglipVisionModel"])
def test_a_classifier_that_was_trained_with_the_adapter_is_kept(kind, tmp_path):
    saved_base(tmp_path / "base", kind)
    if "Siglip" in kind:
        saved_base(tmp_path / "base", "SiglipModel", {"vision_config": VIT, **TEXT})
    loader = transformers.AutoModelForImageClassification
    fresh = loader.from_pretrained(tmp_path / "base", num_labels=5, ignore_mismatched_sizes=True)
    model = trained(fresh, lora(modules_to_save=["classifier"], bias="all"))
    model.save_pretrained(tmp_path / "lora")
    torch.testing.assert_close(classify(opened(f"hf:{tmp_path}/lora"), IMAGES), model(IMAGES).logits)

    fresh.config.id2label = dict(enumerate("abcde"))
    fresh.config.save_pretrained(tmp_path / "lora")
    assert opened(f"hf:{tmp_path}/lora").parts["classifier"].settings["classes"] == list("abcde")


@pytest.mark.parametrize("has_old_base", [True, False])
def test_the_names_of_transformers_4_and_of_a_wrapper_are_understood(has_old_base, base, tmp_path):
    model = trained(base, lora(target_modules=["q_proj", "o_proj", "fc2"], alpha_pattern={"q_proj": 2}))
    model.save_pretrained(tmp_path / "lora")
    base.save_pretrained(tmp_path / "base", save_original_format=has_old_base)
    older = [("layers", "encoder.layer"), ("q_proj", "attention.query"), ("o_proj", "output.dense")]
    rename_tensors(tmp_path / "lora", *older, ("mlp.fc2", "output.dense"), (r"\.model\.", ".model.backbone."))
    edit(tmp_path / "lora/adapter_config.json", target_modules=["query", "output.dense"], alpha_pattern={"query": 2})
    assert_gives(opened(f"hf:{tmp_path}/lora"), embedding(model))


def test_a_merged_model_beside_its_adapter_is_not_adapted_twice(base, model, tmp_path):
    expected = embedding(model)
    folder = shutil.copytree(tmp_path / "base", tmp_path / "lora", dirs_exist_ok=True)
    assert_gives(opened(f"hf:{folder}"), expected)
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    shutil.copy(tmp_path / "merged/model.safetensors", folder)
    assert_gives(opened(f"hf:{folder}"), expected)


def beside_its_adapter(model, is_merged, tmp_path):
    """Leave one folder, with the adapter and either its base or the merged model."""
    model.save_pretrained(tmp_path / "base")
    if is_merged:
        model.merge_and_unload().save_pretrained(tmp_path / "base")
    return f"hf:{(tmp_path / 'base').rename(tmp_path / 'moved')}"


@pytest.mark.parametrize("is_merged", [False, True])
def test_without_the_named_base_the_weights_show_whether_they_are_merged(is_merged, base, tmp_path):
    model = trained(base, lora(target_modules="all-linear", modules_to_save=["layernorm"]))
    expected = embedding(model)
    encoder = opened(beside_its_adapter(model, is_merged, tmp_path))
    assert_gives(encoder, expected)
    assert encoder.guesses == {}


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize("config", [lora(use_dora=True), lora(lora_alpha=0.1)], ids=["dora", "faint"])
def test_weights_that_do_not_show_it_are_refused(config, is_merged, base, tmp_path):
    model = trained(base, config)
    expected = embedding(model)
    source = beside_its_adapter(model, is_merged, tmp_path)
    Advice("may be the base of its adapter or the merged model").refusing(opened, source)
    assert_gives(opened(source, adapter=not is_merged), expected)


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_state_dict_that_was_saved_after_merge_adapter_is_not_adapted_twice(is_merged, tmp_path):
    model = trained(scrambled(timm.create_model("test_vit", **TIMM_VIT)), lora(target_modules=["qkv"]))
    expected = model.forward_features(IMAGES)[:, 0].detach()
    if is_merged:
        model.merge_adapter()
    torch.save(model.state_dict(), tmp_path / "last.pth")
    assert_gives(opened(tmp_path / "last.pth", lora_alpha=16, **UNSTATED), expected)


def test_a_folder_without_its_prefix_is_told_the_source_to_give(model, tmp_path):
    with pytest.raises(UserError, match="was written by save_pretrained") as caught:
        opened(tmp_path / "lora")
    assert_gives(opened(str(caught.value).rpartition(" ")[2]), embedding(model))


def test_a_checkpoint_of_trainer_takes_the_processor_above_it(base, tmp_path):
    models = {step: trained(base) for step in (500, 1000)}
    for step, model in models.items():
        model.save_pretrained(tmp_path / f"out/checkpoint-{step}")
    transformers.ViTImageProcessor(image_mean=[0.1] * 3, size=32).save_pretrained(tmp_path / "out")
    options = Advice("Choose one, as with --encoder-option subfolder=").refusing(opened, f"hf:{tmp_path}/out")
    assert_gives(opened(f"hf:{tmp_path}/out", **options), embedding(models[1000]))

    models[1000].merge_and_unload().save_pretrained(tmp_path / "out")
    encoder = opened(f"hf:{tmp_path}/out/checkpoint-500")
    assert_gives(encoder, embedding(models[500]))
    assert encoder.normalization.mean == (0.1,) * 3
    assert_gives(opened(f"hf:{tmp_path}/out"), embedding(models[1000]))


def test_a_named_adapter_lies_in_a_subfolder(base, tmp_path):
    model = trained(base, name="birds")
    model.save_pretrained(tmp_path / "lora")
    assert_gives(opened(f"hf:{tmp_path}/lora"), embedding(model))
    model.save_pretrained(tmp_path / "base")
    options = Advice("For an adapted model, add").refusing(opened, f"hf:{tmp_path}/base")
    assert_gives(opened(f"hf:{tmp_path}/base", subfolder=options["subfolder"]), embedding(model))
    assert_gives(opened(f"hf:{tmp_path}/base", adapter=options["adapter"]), embedding(base))


@pytest.mark.parametrize("named", [None, "/content/gone"])
def test_a_base_that_is_not_found_can_be_named(named, model, tmp_path):
    edit(tmp_path / "lora/adapter_config.json", base_model_name_or_path=named)
    Advice("If the base is elsewhere").refusing(opened, f"hf:{tmp_path}/lora")
    assert_gives(opened(f"hf:{tmp_path}/lora?base=hf:{tmp_path}/base"), embedding(model))


def test_a_relative_base_is_found_from_another_working_directory(model, tmp_path):
    edit(tmp_path / "lora/adapter_config.json", base_model_name_or_path="./base")
    assert_gives(opened(f"hf:{tmp_path}/lora"), embedding(model))


@pytest.mark.parametrize(
    ("kind", "settings", "advice"),
    [
        ("ViTModel", VIT | {"num_hidden_layers": 1}, Advice("Name the one that it was trained on")),
        ("ViTModel", VIT | {"hidden_size": 8}, Advice("Name the one that it was trained on")),
        ("ResNetModel", STAGES, Advice("If that is not its base")),
    ],
)
def test_another_base_is_refused(kind, settings, advice, model, tmp_path):
    saved_base(tmp_path / "other", kind, settings)
    advice.refusing(opened, f"hf:{tmp_path}/lora", base=tmp_path / "other")
    assert_gives(opened(f"hf:{tmp_path}/lora", base=tmp_path / "base"), embedding(model))


def test_an_adapter_of_the_text_model_alone_is_not_taken_for_one_of_the_images(tmp_path):
    base = saved_base(tmp_path, "CLIPModel", {"vision_config": VIT, **TEXT})
    trained(base, lora(target_modules=r"text_model.*q_proj")).save_pretrained(tmp_path)
    options = Advice("To score the base itself").refusing(opened, f"hf:{tmp_path}")
    assert_gives(opened(f"hf:{tmp_path}", adapter=options["adapter"]), embedding(base))


@pytest.mark.parametrize(
    ("config", "reason"),
    [(peft.VeraConfig(**QV, r=4), "its method is VERA"), (lora(init_lora_weights="pissa_niter_2"), "pissa_niter_2")],
)
def test_what_is_not_merged_here_is_refused_and_merges_in_peft(config, reason, base, tmp_path):
    model = trained(base, config)
    expected = embedding(model)
    model.save_pretrained(tmp_path / "base")
    with pytest.raises(UserError, match=rf"{reason}.*merge_and_unload"):
        opened(f"hf:{tmp_path}/base")
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert_gives(opened(f"hf:{tmp_path}/merged", mean=0.5, std=0.5), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"r": 2}, "size mismatch"),
        ({"use_dora": True}, "do not fit its adapter_config.json"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "sets layer_replication"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "sets megatron_config"),
        ({"peft_version": "99.0", "use_more": True}, "sets use_more.*peft>=99.0"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(changes, message, model, tmp_path):
    edit(tmp_path / "lora/adapter_config.json", **changes)
    with pytest.raises(UserError, match=message):
        opened(f"hf:{tmp_path}/lora")


@pytest.mark.parametrize("lost", ["adapter_config.json", "adapter_model.safetensors"])
def test_half_an_adapter_is_not_passed_over(lost, model, tmp_path):
    model.save_pretrained(tmp_path / "base")
    (tmp_path / "base" / lost).unlink()
    with pytest.raises(UserError, match=f"has no {lost}. Copy all files"):
        opened(f"hf:{tmp_path}/base")
    shutil.copy(tmp_path / "lora" / lost, tmp_path / "base")
    assert_gives(opened(f"hf:{tmp_path}/base"), embedding(model))


def timm_embedding(model):
    return model.forward_head(model.forward_features(IMAGES), pre_logits=True).detach()


@pytest.mark.parametrize(
    ("name", "settings", "targets"),
    [("vit_tiny_patch16_224", TIMM_VIT, ["qkv"]), ("test_resnet", {}, r".*\.conv[12]")],
)
def test_an_adapter_of_a_timm_model(name, settings, targets, tmp_path):
    base = scrambled(timm.create_model(name, num_classes=3, **settings))
    save_for_hf(base, tmp_path / "base", model_args=settings, safe_serialization=True)
    base.reset_classifier(5)
    model = trained(base, lora(target_modules=targets, modules_to_save=[base.pretrained_cfg["classifier"]]))
    model.save_pretrained(tmp_path / "lora")
    Advice("If the base is elsewhere").refusing(opened, f"hf:{tmp_path}/lora")
    encoder = opened(f"hf:{tmp_path}/lora", base=f"timm:local-dir:{tmp_path}/base")
    torch.testing.assert_close(classify(encoder, IMAGES), model(IMAGES))
    model.save_pretrained(tmp_path / "base")
    assert opened(f"timm:local-dir:{tmp_path}/base").content_hash == encoder.content_hash


def test_an_adapter_of_a_timm_model_that_transformers_wraps(tmp_path):
    save_for_hf(scrambled(timm.create_model("test_resnet")), tmp_path / "base", safe_serialization=True)
    edit(tmp_path / "base/config.json", model_args={})
    model = trained(transformers.AutoModel.from_pretrained(tmp_path / "base"), lora(target_modules=["conv2"]))
    model.save_pretrained(tmp_path / "lora")
    assert_gives(opened(f"hf:{tmp_path}/lora"), model(IMAGES).pooler_output)


def test_layers_that_standardise_their_weights_are_refused(tmp_path):
    base = timm.create_model("test_nfnet")
    save_for_hf(base, tmp_path, safe_serialization=True)
    # Only older releases of peft take such a layer.
    base.stem.conv1 = torch.nn.Conv2d(3, base.stem.conv1.out_channels, 3)
    trained(base, lora(target_modules=["stem.conv1"])).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="standardise their weights"):
        opened(f"timm:local-dir:{tmp_path}")


@pytest.fixture
def vit():
    return scrambled(timm.create_model("vit_tiny_patch16_224", num_classes=3, **TIMM_VIT)).eval()


def save_checkpoint(model, path):
    torch.save({"epoch": 1, "state_dict": {f"net.{name}": each for name, each in model.state_dict().items()}}, path)
    return path


@pytest.mark.parametrize("settings", [{"rank_pattern": {"0.attn.qkv": 2}}, {"use_dora": True}])
def test_a_checkpoint_with_unmerged_layers_needs_their_scale(settings, vit, tmp_path):
    model = trained(vit, lora(target_modules=["qkv"], modules_to_save=["head", "norm"], **settings))
    path = save_checkpoint(model, tmp_path / "last.ckpt")
    assert "lora_alpha" in Advice("without rsLoRA and alpha_pattern").refusing(opened, path)
    encoder = opened(path, lora_alpha=16, **UNSTATED)
    torch.testing.assert_close(classify(encoder, IMAGES), model(IMAGES))
    assert_gives(opened(path, adapter=False, **UNSTATED), timm_embedding(vit))


@pytest.mark.parametrize(
    "config",
    [
        lora(
            target_modules=["fc1"], use_rslora=True, alpha_pattern={"^blocks.0.mlp.fc1": 3}, init_lora_weights="pissa"
        ),
        peft.LoHaConfig(target_modules=["qkv"], r=2, alpha=4),
    ],
)
def test_a_checkpoint_takes_the_scale_from_the_config_beside_it(config, vit, tmp_path):
    model = trained(vit, config, name="mine")
    path = save_checkpoint(model, tmp_path / "last.ckpt")
    with pytest.raises(UserError, match=r"Put its adapter_config.json beside it"):
        opened(path)
    config.save_pretrained(tmp_path)
    assert_gives(opened(path, **UNSTATED), timm_embedding(model))


def test_a_folder_whose_weights_are_unmerged(model, tmp_path):
    save_file(model.state_dict(), tmp_path / "base/model.safetensors")
    assert_gives(opened(f"hf:{tmp_path}/base", lora_alpha=16), embedding(model))


def test_an_adapters_file_leads_to_its_folder(model, tmp_path):
    with pytest.raises(UserError, match="without its base") as caught:
        opened(tmp_path / "lora/adapter_model.safetensors")
    assert_gives(opened(re.search(r"as (hf:.*)\.$", str(caught.value))[1]), embedding(model))


def test_one_of_several_adapters_in_a_checkpoint_is_read_from_its_folder(model, tmp_path):
    model.add_adapter("second", lora())
    with pytest.raises(UserError, match=r"the adapters default, second.*give the folder of one adapter"):
        opened(save_checkpoint(model, tmp_path / "last.ckpt"))
    model.save_pretrained(tmp_path / "both")
    assert_gives(opened(f"hf:{tmp_path}/both"), embedding(model.eval()))


def test_a_base_is_given_to_its_own_adapter(base, model, tmp_path):
    sources = [f"hf:{tmp_path}/lora", f"hf:{tmp_path}/base"]
    Advice("has no adapter, and so no base").refusing(opened, assign_options(sources, [f"base={sources[1]}"])[1])
    for source, expected in zip(assign_options(sources, [f"lora.base={sources[1]}"]), (model, base), strict=True):
        assert_gives(opened(source), embedding(expected))


def test_a_checkpoint_whose_adapter_has_lost_its_name(vit, tmp_path):
    model = trained(vit, lora(target_modules=["qkv"]))
    save_file(
        {name.replace(".default", ""): each for name, each in model.state_dict().items()}, tmp_path / "a.safetensors"
    )
    assert_gives(opened(tmp_path / "a.safetensors", lora_alpha=16, **UNSTATED), timm_embedding(model))


def test_our_own_checkpoint_of_a_module_keeps_its_layers(model, tmp_path):
    checkpoint = {"meta": {"ge2ae": {}}, "state_dict": model.state_dict()}
    assert with_merged_adapters(checkpoint, tmp_path / "epoch_1.pth", NO_OPTIONS) is checkpoint


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        (torch.nn.Sequential(torch.nn.Linear(16, 4), torch.nn.Linear(4, 5)), {"modules_to_save": ["classifier"]}),
        (torch.nn.Linear(16, 5), {"target_modules": ["q_proj", "classifier"]}),
    ],
)
def test_a_head_that_cannot_be_rebuilt_is_left_out_with_that_of_the_base(head, settings, tmp_path):
    base = saved_base(tmp_path / "base", "ViTForImageClassification")
    base.classifier = head
    model = trained(base, lora(**settings))
    model.save_pretrained(tmp_path / "lora")
    encoder = opened(f"hf:{tmp_path}/lora")
    assert_gives(encoder, embedding(model))
    assert (encoder.parts, encoder.left_out) == ({}, ("classifier.*",))


def test_an_adapter_that_transformers_saves_itself(base, tmp_path):
    base.add_adapter(lora(init_lora_weights=False))
    base.save_pretrained(tmp_path / "lora")
    assert_gives(opened(f"hf:{tmp_path}/lora"), embedding(base))


def test_a_damaged_config_of_the_base_is_refused(model, tmp_path):
    edit(tmp_path / "base/config.json", hidden_act=None)
    with pytest.raises(UserError, match="hidden_act"):
        opened(f"hf:{tmp_path}/lora")
