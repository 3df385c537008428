"""`samples/`: the pictures that a run keeps of its predictions."""

from pathlib import Path

from mmengine.structures import BaseDataElement
from PIL import Image

from ge2ae.data.class_names import class_name
from ge2ae.data.drawing import MIN_SHOWN_SCORE, colour
from ge2ae.data.images import sample_rgb
from ge2ae.data.reduction import working_copy
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.records.result import PANELS, SAMPLES_NAME, Caption, write_captions
from ge2ae.runs.plan import Plan
from ge2ae.utils.logging import warn_on_error
from ge2ae.utils.storage import atomic_path

#: The longest side of a sample's picture, in pixels.
MAX_PICTURE = 512


def write_samples(plan: Plan, runner: Ge2AERunner, predictions: dict[int, BaseDataElement], folder: Path) -> None:
    """Draw the `predictions`, which are keyed by their index in the scored split."""
    behaviour = plan.task.load_behaviour()
    classes = plan.dataset.classes
    captions = {}
    for number, (index, prediction) in enumerate(sorted(predictions.items())):
        sample = runner.val_dataloader.dataset.get_data_info(index)
        # Boxes and masks are in the pixels of the full image.
        rgb = working_copy(sample).pixels if plan.task.label_kind.annotates == "images" else sample_rgb(sample)
        picture = behaviour.draw(rgb, prediction, classes, MIN_SHOWN_SCORE)
        if not picture:
            continue
        _save(picture, folder / SAMPLES_NAME / f"{number}.jpg")
        with warn_on_error("the truth beside a prediction"):
            if compared := behaviour.compare(rgb, prediction, classes, MIN_SHOWN_SCORE):
                for panel, drawn in zip(PANELS, (compared.truth, compared.errors), strict=True):
                    if drawn:
                        _save(drawn, folder / SAMPLES_NAME / panel / f"{number}.jpg")
                legend = [(class_name(label, classes), colour(label)) for label in compared.labels]
                captions[str(number)] = Caption(compared.text, compared.is_wrong, legend, list(compared.error_legend))
    if captions:
        write_captions(captions, folder)


def _save(picture: Image.Image, path: Path) -> None:
    picture.thumbnail((MAX_PICTURE, MAX_PICTURE))
    with atomic_path(path) as partial:
        picture.convert("RGB").save(partial, "JPEG", subsampling=0)  # Or the labels' colours would smear their text.
