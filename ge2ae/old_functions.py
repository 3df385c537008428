"""Released functions whose work a task's behaviour now does. Only `old_names.py` leads here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from PIL import Image

from ge2ae.data.drawing import THRESHOLD
from ge2ae.encoders.file import from_description
from ge2ae.encoders.importers.own_checkpoint import encoder_tensors
from ge2ae.encoders.stored import Part, Provenance, StoredEncoder
from ge2ae.engine.resources import memory_errors_explained
from ge2ae.recipes.keys import refused_keys_named
from ge2ae.recipes.plan import Plan
from ge2ae.tasks.behaviours.classification import Classification
from ge2ae.tasks.behaviours.detection import Detection
from ge2ae.tasks.behaviours.segmentation import Segmentation

WRITERS = {"classes": Classification.predict, "instances": Detection.predict, "masks": Segmentation.predict}


def provenance_of(plan: Plan) -> Provenance:
    return plan.provenance


def encoder_layout(model: BaseModel, plan: Plan) -> dict[str, object]:
    layout = plan.task.load_behaviour().encoder_layout(model, plan)
    return layout.for_checkpoints() if layout else {}


def trained_encoder(model: BaseModel, layout: dict[str, Any], path: Path) -> StoredEncoder | None:
    if not layout:
        return None
    tensors = encoder_tensors(model.state_dict(), layout["encoder_prefixes"])
    return from_description(layout["encoder_description"], tensors, path)


def own_classifier(plan: Plan) -> Part:
    return plan.task.load_behaviour().stored_head(plan)


def draw_prediction(
    rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float = THRESHOLD
) -> Image.Image:
    if "pred_instances" in sample:
        return Detection.draw(rgb, sample, classes, threshold)
    return (Segmentation if "pred_sem_seg" in sample else Classification).draw(rgb, sample, classes, threshold)


@contextmanager
def explained() -> Iterator[None]:
    with refused_keys_named(), memory_errors_explained():
        yield
