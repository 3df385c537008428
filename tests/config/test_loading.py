"""An override reaches the recipes that read it."""

import pytest

from ge2ae.benchmark.recipes import load_recipes
from ge2ae.benchmark.suite import Suite, TransferStep
from tests.helpers.advice import Advice

KINDS = ("knn", "finetune", "mask-rcnn", "upernet")


def value_at(recipe, key):
    for word in key.split("."):
        recipe = (recipe or {}).get(word)
    return recipe


@pytest.mark.parametrize(
    ("key", "value", "readers"),
    [
        ("model.backbone.frozen", True, KINDS),
        ("optim_wrapper.paramwise_cfg.layer_decay", 0.123, KINDS[1:]),
        ("optim_wrapper.clip_grad.max_norm", 3.0, KINDS[1:]),
        ("param_scheduler.floor", 0.123, KINDS[1:]),
        ("model.backbone.window_size", 7, KINDS[2:]),
        ("model.backbone.output", "cls", KINDS[:2]),
        ("train_cfg.max_epochs", 7, KINDS[1:3]),
        ("model.head.k", 7, KINDS[:1]),
    ],
)
def test_an_override_reaches_every_task_that_reads_it(key, value, readers, capsys):
    suite = Suite(tasks=[TransferStep(kind=kind, data="any") for kind in KINDS], preset="paper")
    recipes = load_recipes(suite, {key: value})[1]
    assert tuple(recipe.task for recipe in recipes if value_at(recipe, key) == value) == readers
    said = capsys.readouterr().err
    assert (f"is set for {', '.join(readers)}, and not for" in said) == (readers != KINDS)
    if readers != KINDS:
        Advice(" is set for ").in_text(said)


def test_the_precision_is_for_every_recipe_though_one_states_its_own():
    suite = Suite(tasks=[TransferStep(kind=kind, data="any") for kind in ("few-shot", "knn", "finetune")])
    assert [recipe.precision for recipe in load_recipes(suite, {"precision": "bf16"})[1]] == ["bf16"] * 3
