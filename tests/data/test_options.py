"""Data options, from Python values and from text."""

import ast
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from ge2ae import ConfigError
from ge2ae.data.options import DataOptions, format_value, options_for

#: The normalised values enter fingerprints, so their types count too.
CASES = [
    ("classes", ["dog, puppy", "house"], ("dog, puppy", "house")),
    ("classes", ("dog, puppy",), ("dog, puppy",)),
    ("classes", np.array(["a", "b"]), ("a", "b")),
    ("classes", "a, b", ("a", "b")),
    ("classes", '["dog, puppy", "house"]', ("dog, puppy", "house")),
    ("classes", [10, 20], ("10", "20")),
    ("classes", "3", ("0", "1", "2")),
    ("classes", np.int64(2), ("0", "1")),
    ("ignore_index", [], ()),
    ("ignore_index", "None", ()),
    ("ignore_index", None, None),
    ("ignore_index", 0, (0,)),
    ("ignore_index", "255, 11", (11, 255)),
    ("ignore_index", np.array([255, 11], np.uint8), (11, 255)),
    ("train_split", None, None),
    ("train_split", 2017, "2017"),
    ("train_split", "None", "None"),
    ("train_split", "train+val", "train+val"),
    ("eval_split", ["val", "test"], "val,test"),
    ("eval_classes", "Split", "split"),
    ("eval_classes", "all", None),
    ("hold_out", np.True_, True),
    ("hold_out", "TRUE", True),
    ("hold_out", False, None),
    ("hold_out", "false", None),
    ("hold_out", "2", 2),
    ("labels_from", Path("a,b.csv"), ("a,b.csv",)),
    ("labels_from", [Path("a,b.csv"), "folders"], ("a,b.csv", "folders")),
    ("colour_table", Path("meta/colours.txt"), "meta/colours.txt"),
    ("background", "NONE", "none"),
    ("background", np.uint8(0), 0),
    ("first_pixel", "0", 0),
    ("max_duplicates", ".5", 0.5),
    ("max_duplicates", 1, 1.0),
    ("max_duplicates", np.float32(0.1), 0.1),
    ("group_by", "Folder", "folder"),
    ("group_by", r"regex:(\D{1,3})", r"regex:(\D{1,3})"),
    ("resize", "Pad", "pad"),
]


@pytest.mark.parametrize(("name", "given", "expected"), CASES)
def test_a_value_is_normalised(name, given, expected):
    parsed = DataOptions.parse({name: given})
    assert repr(getattr(parsed, name)) == repr(expected)
    assert DataOptions.parse(asdict(parsed)) == parsed


@pytest.mark.parametrize(("name", "given", "expected"), CASES)
def test_a_value_survives_a_job_file_and_a_repeated_command(name, given, expected):
    typed = options_for(Path("pets"), {name: given})
    assert getattr(DataOptions.parse(ast.literal_eval(repr(typed))), name) == expected
    if given is not None:
        assert options_for(Path("pets"), [f"{name}={format_value(typed[name])}"]) == typed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_spilt": "val"}, "Unknown data option 'eval_spilt'. Choose from: train_split, "),
        ({"hold_out": "yes"}, "hold_out is 'yes'. Give true or false."),
        ({"keep_masks": 1}, "Give true or false."),
        ({"classes": {"a", "b"}}, "Give a list of names."),
        ({"classes": ["a", None]}, "Give a list of names."),
        ({"split_column": ["a", "b"]}, "Give one name."),
        ({"ignore_index": -1}, "Give mask values, such as 255, or 'none'."),
        ({"ignore_index": ""}, "Give mask values"),
        ({"bits": 17}, "Give a number from 8 to 16."),
        ({"background": True}, "Give a grey from 0 to 255"),
        ({"first_pixel": True}, "Give 0 or 1."),
        ({"max_duplicates": "nan"}, "Give a share from 0 to 1."),
        ({"shots": 1.5}, "Give a positive whole number."),
        ({"folds": 1}, "Give a whole number from 2 to 100."),
        ({"group_by": ""}, "group_by is empty."),
        ({"group_by": "regex:("}, "no regular expression"),
        (["shots"], "has no value"),
    ],
)
def test_a_wrong_value_is_refused_with_the_right_ones(options, message):
    with pytest.raises(ConfigError, match=message):
        options_for(Path("pets"), options)


def test_an_option_that_names_its_data_set_wins():
    options = {"v1.2.shots": 1, "shots": 2, "other.bits": 12}
    assert options_for(Path("data/v1.2"), options) == {"shots": 1}
    assert options_for(Path("data/other"), options) == {"shots": 2, "bits": 12}
