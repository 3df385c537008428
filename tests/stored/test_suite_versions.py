"""A suite's version stands for its datasets and protocols. `suites/` has an unchanging file for each version."""

import json
from pathlib import Path

import pytest

from ge2ae.benchmark.recipes import load_recipes
from ge2ae.benchmark.suite import read_suite
from ge2ae.config.protocol import protocol_of
from ge2ae.data.sources.parse import parse_source
from ge2ae.runs.plan import uses_seed
from ge2ae.utils.storage import fingerprint
from tests.helpers.support import ROOT

PINS = Path(__file__).with_name("suites")
VERSIONED = sorted(path.stem for path in (ROOT / "mm_configs/suites").iterdir() if read_suite(str(path)).version)
#: Data options that decide whether a dataset is accepted, and change no score.
CHECKS = ("max_duplicates",)


def dataset_pin(entry):
    """Its files by their checksums, so that a mirror may replace a host, and what is read of them."""
    files = sorted(file.checksum for file in entry.files)
    options = {key: value for key, value in entry.options.items() if key not in CHECKS}
    left_out = {split: sorted(rows) for split, rows in entry.leave_out.items()}
    return {"source": entry.hub or files, "options": options, "leave_out": left_out}


def current(name):
    suite = read_suite(name)
    tasks = [
        {
            "task": f"{task.kind} on {task.data}",
            "tier": task.tier,
            "seeds": (task.seeds or suite.seeds) if uses_seed(recipe) else 1,
            "protocol": fingerprint(protocol_of(recipe.to_dict())),
            "precision": recipe.get("precision", "auto"),
        }
        for task, recipe in zip(suite.tasks, load_recipes(suite, {})[1], strict=True)
    ]
    datasets = {task.data: dataset_pin(parse_source(suite.candidates(task)[-1])) for task in suite.tasks}
    return json.loads(json.dumps({"tasks": tasks, "datasets": datasets}))


@pytest.mark.parametrize("name", VERSIONED)
def test_a_suite_is_what_its_version_stands_for(name):
    stored = PINS / f"{name}-{read_suite(name).version}.json"
    found = current(name)
    assert stored.is_file(), f"add {stored.name} with {json.dumps(found, indent=2)}"
    assert found == json.loads(stored.read_text()), "scores could move, so raise the suite's version"


@pytest.mark.parametrize("path", sorted(PINS.iterdir()), ids=lambda path: path.stem)
def test_every_version_still_runs_as_it_did(path):
    name, _, version = path.stem.rpartition("-")
    assert current(f"{name}@{version}") == json.loads(path.read_text())
