import numpy as np
import pytest

from ge2ae.benchmark.recipes import load_recipes
from ge2ae.benchmark.request import SuiteSettings, build_suite
from ge2ae.benchmark.suite import add_encoders, first_present, read_suite
from ge2ae.utils.errors import UserError
from tests.helpers.support import ROOT

SHIPPED = sorted(path.stem for path in (ROOT / "mm_configs/suites").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_suite_names_its_data_and_configs_that_exist(name):
    suite = read_suite(name)
    assert {step.data for step in (*suite.pretrain, *suite.tasks)} == set(suite.data)
    assert [recipe.task for recipe in load_recipes(suite, {})[1]] == [task.kind for task in suite.tasks]


def test_a_suite_as_notepad_saves_it(tmp_path):
    text = 'encoders = ["模型=a.safetensors"]\n[[tasks]]\nkind = "knn"\ndata = "my data"\n'
    (tmp_path / "suite.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    suite = read_suite(str(tmp_path / "suite.toml"))
    assert suite.encoders == ["模型=a.safetensors"]
    assert suite.tasks[0].data == "my data"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "unknown field `seed`"),
        ("seeds = 0", r"\$\.seeds"),
        ("[[tasks]]\nkind='knn'", "`data`"),
        ("a", "TOML"),
        ("version = '1'", r"\$\.version"),
        ("data.coco = []", r"\$\.data"),
        ("tasks = [{kind='knn', data='a', tier='a,b'}]", r"\.tier"),
        ("tasks = [{kind='knn', data='a', gpu_hours=nan}]", r"\.gpu_hours"),
    ],
)
def test_a_mistake_in_a_suite_is_named(text, message, tmp_path):
    (tmp_path / "suite.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_suite(str(tmp_path / "suite.toml"))


def test_a_folder_in_the_home_of_an_unknown_user_is_absent():
    assert first_present(["~nobody9/coco", "@coco"]) == "@coco"


def suite_with(tmp_path, data_options=(), **settings):
    text = """
        encoders = ["a=a.pth"]
        [[tasks]]
        kind = "knn"
        data = "pets"
        seeds = 5
        data_options = { classes = ["dog, puppy", "house"], train_split = "all", hold_out = true }
    """
    (tmp_path / "suite.toml").write_text(text)
    settings = dict.fromkeys(SuiteSettings.__annotations__) | settings
    return build_suite(tmp_path / "suite.toml", [], {}, data_options, settings)


def test_a_suites_data_options_reach_the_recipe_and_arguments_override_them(tmp_path):
    suite = suite_with(tmp_path, {"train_split": None, "pets.hold_out": False})
    _, (recipe,) = load_recipes(suite, {})
    assert recipe.data_options == {"classes": ("dog, puppy", "house"), "hold_out": False}


def test_settings_replace_those_of_the_suite_and_of_its_steps(tmp_path):
    assert suite_with(tmp_path).tasks[0].seeds == 5
    (task,) = suite_with(tmp_path, seeds=np.int64(2), devices=4).tasks
    assert task.seeds == 2
    assert task.devices == 4


def test_encoder_options_are_for_the_suites_encoders_too(tmp_path):
    suite = suite_with(tmp_path)
    add_encoders(suite, {"b=c": tmp_path / "b.pth"}, {"heads": 6, "a.mean": [0.5, 0.4, 0.3], "eps": None}, tmp_path)
    first, second = suite.encoder_specs()
    assert first.options.mean == (0.5, 0.4, 0.3)
    assert first.options.heads == 6
    assert second.name == "b=c"
    assert str(second) == f"{tmp_path}/b.pth?heads=6"
