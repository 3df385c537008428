"""Each piece of advice about a checkpoint or an encoder option, followed to the right output."""

import pytest
import timm
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ge2ae import load_encoder
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import CHECKSUM_KEY, write_encoder
from ge2ae.encoders.spec import assign_options
from ge2ae.models.architecture import Normalization
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.checkpoints import IMAGES, assert_embeds_like, under, vit
from tests.helpers.support import scrambled


def timm_model(name, **options):
    return scrambled(timm.create_model(name, num_classes=0, **options)).eval()


@pytest.mark.parametrize(
    ("advice", "name", "sizes", "given"),
    [
        (Advice("For the weights of a timm model, add"), "test_convnext", {}, {}),
        (Advice("If it is a variant that timm has"), "test_vit3", {"img_size": 32}, {"heads": 3}),
        (Advice("If it is a variant that timm has"), "seresnet18", {}, {}),
        (Advice("Give the model that it was trained as with"), "test_convnext", {}, {"timm": "test_convnext2"}),
        (Advice("Give the model that it was trained as with"), "test_coatnet", {"img_size": 32}, {"size": 64}),
    ],
)
def test_naming_the_timm_model(advice, name, sizes, given, saved):
    theirs = timm_model(name, **sizes)
    path = saved(theirs.state_dict())
    assert "timm" in advice.refusing(load_encoder, path, **given | ({"timm": name} if "size" in given else {}))
    assert_embeds_like(load_encoder(path, timm=name, size=32), theirs)


def test_giving_the_size_of_a_model_that_takes_no_other(saved):
    theirs = timm_model("test_coatnet", img_size=32)
    ours = load_encoder(saved(theirs.state_dict()), timm="test_coatnet", size=32)
    with pytest.raises(UserError, match="image_size=32") as caught:
        ours(torch.zeros(1, 3, 64, 64))
    Advice("Use it for classification, with").in_text(str(caught.value))
    assert_embeds_like(ours, theirs)


def test_giving_the_function_of_a_module(tmp_path):
    source = "from torch import nn\n\ndef build():\n    return nn.Sequential(nn.Conv2d(3, 64, 8, 8))\n"
    (tmp_path / "nets.py").write_text(source)
    stored = open_encoder(f"py:{tmp_path / 'nets.py'}:build?size=32")
    write_encoder(stored, tmp_path / "encoder.safetensors")
    options = Advice("If you trust that code, add").refusing(load_encoder, tmp_path)
    assert torch.equal(load_encoder(tmp_path, **options)(IMAGES), stored.build().eval()(IMAGES))


def test_giving_the_heads(saved):
    theirs = vit(48, 3)
    path = saved(theirs.state_dict())
    assert "heads" in Advice("does not say how many heads").refusing(load_encoder, path)
    assert_embeds_like(load_encoder(path, heads=3), theirs)


def test_giving_a_classifiers_normalisation(saved):
    theirs = scrambled(timm.create_model("test_vit", img_size=32)).eval()
    path = saved({"state_dict": under("net.", theirs)})
    options = Advice("does not say how its images were normalised").refusing(load_encoder, path, heads=2)
    by_values = load_encoder(path, heads=2, mean=options["mean"], std=options["std"])
    by_name = load_encoder(path, timm="test_vit")
    assert (by_values.normalization, by_name.normalization.mean) == (Normalization(), theirs.pretrained_cfg["mean"])
    assert_embeds_like(by_values, theirs)
    assert_embeds_like(by_name, theirs)


def test_giving_both_a_key_and_a_prefix(saved):
    models = [vit() for _ in range(4)]
    path = saved({key: under("a.", models.pop()) | under("b.", first := models.pop()) for key in ("x", "y")})
    with pytest.raises(UserError, match="--encoder-option key=x --encoder-option prefix=a"):
        load_encoder(path)
    assert_embeds_like(load_encoder(path, key="y", prefix="b"), first)


def test_choosing_a_pooling_where_there_is_no_classifier(saved):
    theirs = vit()
    path = saved({"model": theirs.state_dict()})
    Advice("needs a classifier, and").refusing(load_encoder, path, pooling="trained")
    assert_embeds_like(load_encoder(path, pooling="cls"), theirs)


@pytest.mark.parametrize(
    ("advice", "option", "other"),
    [
        (Advice("heads, and the option says"), "heads=8", None),
        (Advice("is for plain ViTs, and"), "heads=8", "random:gfnet-micro"),
        (Advice("holds one encoder and says which"), "key=net", None),
    ],
)
def test_naming_the_encoder_that_an_option_is_for(advice, option, other, saved, encoder_file):
    theirs = vit(heads=8 if "heads" in option else 4)
    other = str(other or encoder_file)
    encoders = [f"mine={saved({'net': theirs.state_dict()})}", f"other={other}"]
    advice.refusing(load_encoder, assign_options(encoders, [option])[1])
    mine, untouched = map(load_encoder, assign_options(encoders, [f"mine.{option}"]))
    assert_embeds_like(mine, theirs)
    assert torch.equal(untouched(IMAGES), load_encoder(other)(IMAGES))


def test_dividing_the_mean_by_255(encoder_file):
    with pytest.raises(UserError, match="Divide it by 255"):
        load_encoder(encoder_file, mean="51,102,153")
    assert load_encoder(encoder_file, mean=[51 / 255, 102 / 255, 153 / 255]).normalization.mean == (0.2, 0.4, 0.6)


def test_an_edited_encoder_file_opens_without_its_checksum(saved, tmp_path):
    theirs = vit()
    path = tmp_path / "encoder.safetensors"
    write_encoder(open_encoder(saved(theirs.state_dict())), path)
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    theirs.norm.bias.data += 1
    tensors = load_file(path) | {"norm.bias": theirs.norm.bias.data}
    save_file(tensors, tmp_path / "edited.safetensors", metadata)
    with pytest.raises(UserError, match=f"save it without the entry {CHECKSUM_KEY}"):
        load_encoder(tmp_path / "edited.safetensors")
    del metadata[CHECKSUM_KEY]
    save_file(tensors, tmp_path / "edited.safetensors", metadata)
    assert_embeds_like(load_encoder(tmp_path / "edited.safetensors"), theirs)
