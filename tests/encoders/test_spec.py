"""An `EncoderSpec` has typed options, and gives back the source string that configs and records store."""

import pytest

from ge2ae.encoders.spec import EncoderOptions, EncoderSpec, assign_options, options_of_each, split_name
from ge2ae.utils.errors import ConfigError
from tests.helpers.advice import Advice


@pytest.mark.parametrize(
    "stored",
    [
        "hf:facebook/dinov2-small",
        "random:timm:resnet50?size=112",
        "/a.pth?antialias=false&eps=1e-6&heads=12&mean=.5&std=1,0.20,0.3",
        "/a.pth?key=Teacher&prefix=",
        "/a.safetensors?py=%2Fcode%2Fnets.py:build",
    ],
)
def test_a_stored_source_is_given_back_as_it_was_written(stored):
    assert str(EncoderSpec.parse(stored)) == stored


def test_text_and_python_values_give_the_same_spec():
    values = {"std": (0.1, 0.2, 0.3), "mean": 0.5, "heads": 12, "antialias": False, "key": None}
    spec = EncoderSpec.parse("moco=a.pth?heads=3", values)
    assert spec == EncoderSpec.parse("moco=a.pth?antialias=False&heads=12&mean=0.5&std=0.1,0.2,0.3")
    assert spec.name == "moco"
    assert str(spec) == "a.pth?antialias=false&heads=12&mean=0.5&std=0.1,0.2,0.3"
    assert spec.options == EncoderOptions(heads=12, antialias=False, mean=(0.5, 0.5, 0.5), std=(0.1, 0.2, 0.3))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("heads", 0),
        ("heads", 1.5),
        ("size", "big"),
        ("mean", (0.1, 0.2)),
        ("mean", -0.5),
        ("std", "nan"),
        ("antialias", "maybe"),
        ("key", "a/b"),
        ("py", ""),
    ],
)
def test_a_bad_value_is_refused_with_its_options_name(name, value):
    with pytest.raises(ConfigError, match=f"The encoder option {name} is .* Give "):
        EncoderSpec.parse("a.pth", {name: value})


def test_a_path_that_exists_may_look_like_a_name_and_options(tmp_path):
    path = tmp_path / "lr=0.1?seed=2"
    path.touch()
    assert EncoderSpec.parse(path) == EncoderSpec(str(path), path.name)


def test_an_option_goes_to_the_encoder_that_it_names_and_to_its_twin():
    assigned = assign_options(["v1.2=a.pth", "random:a.pth", "b.pth"], ["v1.2.pooling=cls", "pooling=mean"])
    assert list(map(split_name, assigned)) == [
        ("v1.2", "a.pth?pooling=cls"),
        ("random:a", "random:a.pth?pooling=cls"),
        ("b", "b.pth?pooling=mean"),
    ]
    with pytest.raises(ConfigError, match="names no encoder"):
        assign_options(["a.pth"], ["c.heads=3"])


def test_options_are_assigned_from_python_values_too():
    assigned = options_of_each([("a", "a.pth"), ("b", "b.pth")], {"a.mean": [0, 0.5, 1], "mean": 0.5})
    assert assigned == [{"mean": "0,0.5,1"}, {"mean": "0.5"}]


def test_a_name_is_given_or_taken_from_the_path(tmp_path):
    (tmp_path / "lr=1.safetensors").touch()
    assert split_name("mine=a/lr=1/e.safetensors") == ("mine", "a/lr=1/e.safetensors")
    assert split_name(f"{tmp_path}/lr=1.safetensors") == ("lr=1", f"{tmp_path}/lr=1.safetensors")
    assert split_name("random:runs/first/encoder.safetensors")[0] == "random:first"


@pytest.mark.parametrize(
    ("argument", "advice"),
    [("heads", Advice("has no value. Write [NAME.]KEY")), ("mine.heads=2", Advice("names no encoder. They are"))],
)
def test_a_faulty_option_is_told_how_to_name_its_encoder(argument, advice):
    encoders = ["a=random:micro", "b=random:tiny"]
    advice.refusing(assign_options, encoders, [argument])
    assert assign_options(encoders, ["a.heads=2"]) == ["a=random:micro?heads=2", "b=random:tiny"]
