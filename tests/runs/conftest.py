"""A fixture that plans a run on the generated classes."""

import pytest

from ge2ae.config.loading import load_config
from ge2ae.config.sweep import with_sweep
from ge2ae.runs.planning import plan_run


@pytest.fixture
def plan(shapes, encoder_file):
    def make(config, overrides=None, sweep=None, encoder=encoder_file):
        recipe = load_config(config, overrides)
        recipe.update(encoder=str(encoder), data_root=str(shapes["classes"]))
        return plan_run(with_sweep(recipe, sweep) if sweep else recipe)

    return make
