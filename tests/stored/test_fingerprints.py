"""A changed fingerprint takes stored results out of their tables, and a changed run key has finished runs done again.

`fingerprints.json` has the released values, and `fingerprints_added.json` those of new and of corrected recipes.
`fingerprints_whole_image.json` has those of the quick recipes since they see the whole image, and of what runs them.
`fingerprints_mieb.json` has those of `few-shot` since it takes each encoder's own processor, and MIEB's draws,
and of the recipe and the suite that changed with it. Any further `fingerprints_*.json` only adds recipes.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ge2ae.benchmark.recipes import load_recipes
from ge2ae.benchmark.suite import read_suite
from ge2ae.config.loading import load_config
from ge2ae.config.sweep import with_sweep
from ge2ae.runs.planning import plan_run
from ge2ae.tasks import find_task
from ge2ae.utils.storage import fingerprint
from tests.helpers.support import ROOT

HERE = Path(__file__).parent
CONFIGS = ROOT / "mm_configs"
RECIPES = sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.rglob("*.py") if path.parent.name != "_base_")
#: Those with a version are left to test_suite_versions.py.
SUITES = sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.rglob("*.toml") if not read_suite(str(path)).version)
RELEASED = json.loads((HERE / "fingerprints.json").read_text())
ADDED = json.loads((HERE / "fingerprints_added.json").read_text())
WHOLE_IMAGE = json.loads((HERE / "fingerprints_whole_image.json").read_text())
MIEB = json.loads((HERE / "fingerprints_mieb.json").read_text())
#: The files above are among these, and their order decides between them.
LATER = {key: value for path in HERE.glob("fingerprints_*.json") for key, value in json.loads(path.read_text()).items()}
#: Beside those, the only recipes that may differ from a release, and why.
CORRECTED = {
    "classification/gfnet/finetune_384px_30e_in1k.py": "its authors resize to 438 before they crop",
    **dict.fromkeys(
        [
            *(f"segmentation/upernet_{name}_160k_ade20k.py" for name in ("vit-base", "vit-large", "multi-scale")),
            "segmentation/upernet_paper.py",
            "suites/table5.toml: upernet on ade20k",
        ],
        "the learning rates are those with published results",
    ),
}

pytestmark = pytest.mark.slow


def write_data(root):
    """As BMP, whose sizes, and so the data's fingerprint, depend on no compressor."""
    for offset, split in enumerate(("train", "val")):
        coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "a"}]}
        for index in range(10):
            pixels, name = np.full((16, 16, 3), 10 * offset + index, np.uint8), f"{index}.bmp"
            for path, content in {
                f"classes/{split}/{'ab'[index % 2]}/{name}": pixels,
                f"instances/{split}/{name}": pixels,
                f"multi-label/{split}/{name}": pixels,
                f"numbers/{split}/{name}": pixels,
                f"masks/images/{split}/{name}": pixels,
                f"masks/masks/{split}/{name}": np.tile(np.arange(16, dtype=np.uint8), (16, 1)) // 4,
            }.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(content).save(root / path)
            coco["images"].append({"id": index, "file_name": name, "width": 16, "height": 16})
            outline = {"bbox": [1, 1, 8, 8], "segmentation": [[1, 1, 9, 1, 9, 9]], "area": 32}
            coco["annotations"].append({"id": index, "image_id": index, "category_id": 1, **outline})
        (root / "instances" / split / "coco.json").write_text(json.dumps(coco))
        for kind, header, cells in (("multi-label", "labels", ("a", "a|b")), ("numbers", "target", (0.5, 2.5))):
            rows = [f"{split}/{index}.bmp,{cells[index % 2]}\n" for index in range(10)]
            (root / kind / f"{split}.csv").write_bytes("".join([f"image,{header}\n", *rows]).encode())
    return root


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("pinned"))


def keys(recipe, data):
    labels = find_task(recipe.task).labels
    folders = {**dict.fromkeys(("none", "matches", "queries"), "classes"), "boxes": "instances"}
    recipe.data_root = str(data / folders.get(labels, labels))
    recipe.encoder = None if labels == "none" else str(HERE / "v1/encoder.safetensors")
    plan = plan_run(recipe)
    return f"{fingerprint(plan.protocol)} {plan.run_key}"


def current(name, data):
    """A suite's steps may grow in number, so each has an entry of its own."""
    if name.endswith(".py"):
        return {name: keys(load_config(name), data)}
    suite = read_suite(name)
    for step in suite.tasks:
        if isinstance(step.data_options.get("eval_split"), list):  # The data here has one split to score.
            step.data_options["eval_split"] = "val"
    titles = [*(step.name for step in suite.pretrain), *(f"{step.kind} on {step.data}" for step in suite.tasks)]
    recipes = [recipe for steps in load_recipes(suite, {}) for recipe in steps]
    return {f"{name}: {title}": keys(recipe, data) for title, recipe in zip(titles, recipes, strict=True)}


@pytest.mark.parametrize("name", [*RECIPES, *SUITES])
def test_a_shipped_recipe_keeps_its_protocol_fingerprint_and_run_key(name, data):
    pinned = LATER | RELEASED | ADDED | WHOLE_IMAGE | MIEB
    own = {key: value for key, value in pinned.items() if key.partition(":")[0] == name}
    assert current(name, data) == own


def test_a_swept_recipe_keeps_its_protocol(data):
    recipe = with_sweep(load_config("classification/finetune_quick.py"), 3)
    recipe.tuning = {"rate": 2e-3}
    assert keys(recipe, data) == WHOLE_IMAGE["finetune_quick.py with --sweep 3"]


def test_only_a_corrected_recipe_has_new_values():
    assert RELEASED.keys() & ADDED.keys() == CORRECTED.keys()


def test_published_protocols_stay_as_they_are():
    assert [name for name in WHOLE_IMAGE if re.search(r"few-shot|published|paper|224px|table|_vit-", name)] == []
    assert WHOLE_IMAGE["pinned/linear.py"] == RELEASED["classification/linear_quick.py"]
