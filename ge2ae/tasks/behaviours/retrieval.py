"""The nearest gallery images of each query."""

from collections.abc import Sequence

import numpy as np
from mmengine.structures import BaseDataElement
from PIL import Image, ImageOps

from ge2ae.data.drawing import Drawing
from ge2ae.data.images import read_rgb
from ge2ae.data.matches import METRICS
from ge2ae.data.reduction import working_copy
from ge2ae.evaluation.retrieval import Neighbour
from ge2ae.records.outcomes import Outcome
from ge2ae.tasks.behaviours.base import Behaviour, Comparison, Target
from ge2ae.utils.errors import UserError
from ge2ae.utils.spreadsheets import Row

#: The picture is a square of so many tiles a side: the query, and then its nearest images.
TILES = 3
TILE_SIZE = 170
GAP = 4


class Retrieval(Behaviour):
    """A sample has its `nearest` gallery images, and if it was scored, its `outcome`."""

    def outcome(self, sample: BaseDataElement) -> dict[str, np.ndarray]:
        return dict(sample.outcome)

    def columns(self, outcome: Outcome, classes: Sequence[str]) -> Row:
        """Give the classes of the query and of its nearest image, and the scores of a query that has a match."""
        matches = outcome["matches"].item()
        scores = outcome["scores"][0].tolist() if matches else [""] * len(METRICS)
        return {
            "label": classes[outcome["label"].item()],
            "predicted": classes[outcome["nearest"].item()],
            "matches": matches,
            **dict(zip(METRICS, scores, strict=True)),
        }

    @staticmethod
    def predict(sample: BaseDataElement, target: Target) -> dict[str, object]:
        nearest = [
            {"path": each.path, "class": target.classes[each.label], "similarity": each.similarity}
            for each in sample.nearest
        ]
        return {"nearest": nearest}

    @staticmethod
    def draw(rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Image.Image:
        """Draw the query at the top left, and then its nearest images, each with its class and its similarity."""
        nearest = sample.nearest[: TILES**2 - 1]
        corners = [(place % TILES * TILE_SIZE, place // TILES * TILE_SIZE) for place in range(len(nearest) + 1)]
        sheet = Image.new("RGB", (TILES * TILE_SIZE, corners[-1][1] + TILE_SIZE), "white")
        for corner, pixels in zip(corners, [rgb, *(_pixels(each, sample) for each in nearest)], strict=True):
            sheet.paste(ImageOps.pad(Image.fromarray(pixels), (TILE_SIZE - GAP,) * 2, color="white"), corner)
        drawing = Drawing(np.array(sheet), classes)
        for corner, each in zip(corners[1:], nearest, strict=True):
            drawing.caption(each.label, each.similarity, *corner)
        return drawing.image

    def compare(self, rgb: np.ndarray, sample: BaseDataElement, classes: Sequence[str], threshold: float) -> Comparison:
        label = int(sample.outcome["label"][0])
        matches = int(sample.outcome["matches"][0])
        query = f"The query, at the top left, is {classes[label]}."
        if not matches:
            return Comparison(f"{query} It has no match, and is not scored.")
        shown = [each.label == label for each in sample.nearest[: TILES**2 - 1]]
        return Comparison(f"{query} Its matches among these: {sum(shown)} of {matches}.", is_wrong=not shown[0])


def _pixels(neighbour: Neighbour, sample: BaseDataElement) -> np.ndarray:
    """Read a gallery image. One that has moved since the run, or that has no file, is grey."""
    try:
        if "gallery_sample" in sample:
            return working_copy(sample.gallery_sample(neighbour.row)).pixels
        return read_rgb(neighbour.path)
    except UserError:
        return np.full((1, 1, 3), 200, np.uint8)
