"""What a finished run leaves for the leaderboard's page: its curves, and pictures of a few predictions."""

from pathlib import Path
from typing import Any

from ge2ae.benchmark.plan import Plan
from ge2ae.benchmark.records import CURVES_NAME, FORMAT_VERSION, SAMPLES_NAME
from ge2ae.data.drawing import draw_prediction
from ge2ae.data.images import sample_rgb
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.storage import atomic_path, write_json

LARGEST_PICTURE = 384


def write_exhibits(plan: Plan, runner: Ge2AERunner, predictions: dict[int, Any], folder: Path) -> None:
    if "loss" in (measured := runner.history.curves):
        curves = {"loss": measured["loss"]}
        for name, key in plan.task.metrics.items():
            curves[name] = [[step, round(score * plan.task.to_percent, 2)] for step, score in measured.get(key, [])]
        write_json(folder / CURVES_NAME, {"format_version": FORMAT_VERSION, "curves": curves}, indent=None)
    for number, (index, prediction) in enumerate(sorted(predictions.items())):
        rgb = sample_rgb(runner.val_dataloader.dataset.get_data_info(index))
        picture = draw_prediction(rgb, prediction, plan.dataset.classes)
        picture.thumbnail((LARGEST_PICTURE, LARGEST_PICTURE))
        with atomic_path(folder / SAMPLES_NAME / f"{number}.jpg") as partial:
            picture.save(partial, "JPEG")
