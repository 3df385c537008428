"""What the tests of several probes share."""

from collections import Counter

from safetensors.torch import load_file

from ge2ae.config.loading import load_config
from ge2ae.runs.plan import plan_run
from tests.helpers.scenes import scene
from tests.helpers.support import save_image

SHORT = {"model.head.min_steps": 10, "model.head.epochs": 1, "model.head.rates": (0.003, 0.03)}


def fitted(folder):
    return {name: tensor for name, tensor in load_file(folder / "model.safetensors").items() if "fitted." in name}


def write_unbalanced(root, good=160, bad=40, start=0):
    for number in range(start, start + good + bad):
        is_bad = number - start >= good
        save_image(root / ("bad" if is_bad else "good") / f"{number}.png", scene(number, is_bad, tint=12))
    return root


def planned(encoder, root, config="classification/knn_quick.py", **options):
    return plan_run(load_config(config, {"encoder": encoder, "data_root": str(root), **options}))


def cached_images(folder):
    """Count the rows of each entry of a feature cache, the fewest first. The verdicts on precision are left out."""
    counts = Counter()
    for part in folder.glob("*/[0-9]*.safetensors"):
        rows, width = load_file(part)["vectors"].shape
        counts[part.parent] += rows * (width > 1)
    return sorted(filter(None, counts.values()))
