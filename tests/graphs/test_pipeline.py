"""A graph's preprocessing gives the pixels of the transforms themselves, which Pillow and OpenCV compute."""

import ge2ae.plugin  # noqa: F401

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from ge2ae.graphs.builder import Builder
from ge2ae.graphs.pipeline import NoGraph, prepare

SIZES = [(20, 20), (48, 48), (96, 96), (21, 67), (67, 22), (101, 102), (333, 500), (512, 251), (1, 9), (300, 23)]
FILL = [10, 120, 250]


def crop(size):
    return {"type": "CenterCrop", "crop_size": size}


def publishers(mode, scale, interpolation, rounds_down=False):
    resize = {"mode": mode, "scale": scale, "interpolation": interpolation, "rounds_down": rounds_down}
    return [{"type": "Ge2AEPreprocess", "size": 48, "resize": resize, "fill": FILL}]


PIPELINES = {
    **{
        f"{mode} to {scale}": [{"type": "Ge2AEResize", "mode": mode, "scale": scale, "fill": FILL}, crop(48)]
        for mode in ("squash", "pad", "crop")
        for scale in (48, 55)
    },
    "paper": [{"type": "ResizeEdge", "scale": 55, "backend": "pillow", "interpolation": "bicubic"}, crop(48)],
    "stock": [{"type": "ResizeEdge", "scale": 55}, crop((48, 40))],
    **{name: publishers("crop", 56, name) for name in ("nearest", "box", "bilinear", "hamming", "lanczos")},
    "transformers": publishers("crop", 55, "bicubic", rounds_down=True),
    "border": publishers("pad", 51, "bicubic"),
    "beyond the image": publishers("squash", 41, "bicubic"),
    "frozen maps": [{"type": "Resize", "scale": (48, 40), "backend": "pillow", "interpolation": "bicubic"}],
    "detection": [{"type": "Resize", "scale": (48, 48), "keep_ratio": True}],
    "semantic-fpn": [
        {"type": "Resize", "scale": (192, 48), "keep_ratio": True},
        {"type": "ResizeToMultiple", "size_divisor": 32},
    ],
}


def differences(pipeline, sizes):
    """Yield by how many levels the graph's pixels differ from the transforms', on noise of each size."""
    graph = Builder()
    pixels = prepare(graph, pipeline, {}).pixels.with_shape(1, 3, "h", "w")
    model = onnx_ir.to_proto(graph.model({"pixels": pixels}))
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    scope = "mmseg" if pipeline[0]["type"] == "Resize" else "mmpretrain"
    with DefaultScope.overwrite_default_scope(scope):
        transforms = Compose(pipeline)
    for size in sizes:
        rgb = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
        expected = transforms({"img": rgb[..., ::-1].copy()})["img"]
        found = session.run(None, {"image": rgb})[0][0].transpose(1, 2, 0)
        assert found.shape == expected.shape, size
        yield np.abs(found - expected).max()


@pytest.mark.parametrize("name", PIPELINES)
def test_the_pixels_are_those_of_the_transforms(name):
    assert list(differences(PIPELINES[name], SIZES)) == [0] * len(SIZES)


@pytest.mark.parametrize("name", ["squash to 48", "detection"])
def test_so_are_those_of_twelve_megapixels(name):
    assert list(differences(PIPELINES[name], [(3000, 4000), (4032, 3024)])) == [0, 0]


@pytest.mark.parametrize("name", ["crop to 55", "pad to 48", "detection"])
def test_a_long_strip_is_off_by_a_rounding_at_most(name):
    assert max(differences(PIPELINES[name], [(2, 20_000), (20_000, 2), (20, 900)])) <= 1


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ({"type": "Equalize"}, "the transform Equalize"),
        ({"type": "ResizeEdge", "scale": 55, "edge": "long"}, "the setting edge of ResizeEdge"),
        ({"type": "Resize", "scale": 55, "interpolation": "area"}, "cv2's area interpolation"),
    ],
)
def test_what_has_no_counterpart_is_refused_by_name(step, named):
    with pytest.raises(NoGraph, match=named):
        prepare(Builder(), [step], {})
