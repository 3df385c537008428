"""One look for all figures, and the files that an analysis writes."""

import importlib
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ge2ae.analysis import KINDS
from ge2ae.analysis.request import AnalysisRequest, AnalysisResult
from ge2ae.engine.devices import without_tf32
from ge2ae.utils.ownership import check_may_replace, guarding_edits
from ge2ae.utils.storage import atomic_path, write_json

FORMAT_VERSION = 1
OTHER_OUT = "Give another --out."
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


@without_tf32()
def analyze(kind: str, request: AnalysisRequest, out: Path) -> AnalysisResult:
    """Run one kind of analysis, and write `KIND.png`, `KIND.pdf` and `KIND.json` into `out`."""
    json_path = out / f"{kind}.json"
    figure_paths = [out / f"{kind}.png", out / f"{kind}.pdf"]
    mark = f'"analysis": "{kind}"'
    paths = [json_path, *figure_paths]
    check_may_replace(paths, json_path, mark, writer="analyze", cure=OTHER_OUT)
    module_name, _ = KINDS[kind]
    guard = guarding_edits(out / f".ge2ae-{kind}", *(path.name for path in paths), cure=OTHER_OUT)
    with guard, matplotlib.rc_context(STYLE):
        result = importlib.import_module(f"ge2ae.analysis.{module_name}").analyze(request)
        write_json(json_path, {"format_version": FORMAT_VERSION, "analysis": kind, **result.numbers}, indent=None)
        for path in figure_paths:
            with atomic_path(path) as partial:
                result.figure.savefig(partial, format=path.suffix[1:])
    return result


def new_figure(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    """Return a figure and its axes (rows, columns). `width` and `height` are the inches of one panel."""
    figure = Figure((columns * width + 0.3, rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def show(axes: Any, picture: Any, **options: Any) -> None:
    """Draw a picture, (3, H, W) or (H, W), with no frame."""
    array = np.asarray(picture)
    axes.imshow(array.transpose(1, 2, 0) if array.ndim == 3 else array, **options)
    axes.set(xticks=[], yticks=[], frame_on=False)


def escape_label(text: str) -> str:
    """Keep a user's name as text in a figure.

    Matplotlib reads `$…$` as a formula, and leaves a label that starts with `_` out of a legend.
    """
    escaped = text.replace("$", r"\$")
    return f" {escaped}" if text.startswith("_") else escaped
