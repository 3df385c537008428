"""Reads and writes how the image processors of `transformers` resize, without importing that library."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from ge2ae.data.options import CROP, SQUASH
from ge2ae.encoders.preprocessing import EXPORTED_KEY, UNMATCHED, UNSTATED, Interpolation, Preprocessing

#: In the order of Pillow's numbers, by which an image processor names them.
INTERPOLATIONS = get_args(Interpolation)

_SQUASHES = {"size": 224, "default_to_square": True, "do_center_crop": False, "crop_size": 224, "resample": 3}
_CROPS = _SQUASHES | {"default_to_square": False, "do_center_crop": True}
#: The defaults of each class of processors, by the start of its name.
DEFAULTS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("Beit", "Pvt"), _SQUASHES),
    **dict.fromkeys(("ViT", "DINOv3ViT"), _SQUASHES | {"resample": 2}),
    **dict.fromkeys(("Bit", "CLIP", "ChineseCLIP", "Levit"), _CROPS),
    **dict.fromkeys(("MobileNetV1", "MobileNetV2"), _CROPS | {"size": 256, "resample": 2}),
    "Siglip": _SQUASHES | {"size": {"height": 224, "width": 224}, "default_to_square": False},
    "DeiT": _SQUASHES | {"size": 256, "do_center_crop": True},
    "ConvNext": _CROPS | {"size": 384, "do_center_crop": False, "crop_pct": 224 / 256},
    "PoolFormer": _CROPS | {"crop_pct": 0.9},
}
#: The model types of each class, for a file that names none. Those of the class's own name are not listed.
MODEL_TYPES = {
    "ViT": ("vit_mae", "vit_msn", "ijepa", "swin", "swinv2", "dinat", "swiftformer"),
    "Bit": ("dinov2", "dinov2_with_registers", "focalnet", "hiera"),
    "CLIP": ("aimv2", "altclip", "metaclip_2", "mlcd"),
    "ConvNext": ("convnextv2", "cvt", "regnet", "resnet"),
    "Beit": ("data2vec-vision",),
    "Pvt": ("pvt_v2",),
    "DINOv3ViT": ("dinov3_convnext",),
}
#: From this size on, ConvNeXt's processor squashes.
CONVNEXT_SQUASHES = 384


def of_processor(processor: Mapping[str, Any], model_type: str) -> tuple[Preprocessing, int | None]:
    """Read a processor's settings. Return how it resizes, and the side of its result if we can reproduce that."""
    named = processor.get("image_processor_type") or processor.get("feature_extractor_type")
    kind = re.sub(r"(ImageProcessor|FeatureExtractor).*", "", str(named)) if named else _kind_of(model_type)
    settings = DEFAULTS.get(kind, _SQUASHES) | {name: value for name, value in processor.items() if value is not None}
    side: int | None
    try:
        mode, scale, side = _steps(kind, settings)
        interpolation = INTERPOLATIONS[settings["resample"]]
        found = Preprocessing.of_arguments(side, mode, scale, interpolation=interpolation, rounds_down=True)
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return Preprocessing("squash", 1.0, rounds_down=True, doubt=UNMATCHED), None
    # SigLIP 2's NaFlex, for one, keeps the shape of each image.
    if kind not in DEFAULTS or not settings.get("do_resize", True) or settings.get("do_pad"):
        found, side = replace(found, doubt=UNMATCHED), None
    return found.updated(settings.get(EXPORTED_KEY, {})), side


def guess_for(model_type: str) -> Preprocessing:
    """Return the likeliest preprocessing of a model whose processor is unknown."""
    # The published models of other classes do not keep to the defaults.
    is_usual = _kind_of(model_type) in ("ViT", "DINOv3ViT", "Beit", "CLIP", "Siglip")
    return replace(of_processor({}, model_type)[0] if is_usual else Preprocessing(), doubt=UNSTATED)


def as_processor(preprocessing: Preprocessing, height: int, width: int, own: Preprocessing) -> dict[str, object]:
    """Return the settings of a processor that does the same, or else the nearest that it can. ge2ae reads `own`."""
    scale = preprocessing.arguments(max(height, width))["scale"]
    result = {"height": height, "width": width}
    settings: dict[str, object] = {"resample": INTERPOLATIONS.index(preprocessing.interpolation)}
    if preprocessing.mode != CROP and scale == max(height, width):
        settings |= {"image_processor_type": "ViTImageProcessor", "size": result}
    else:
        size = {"shortest_edge": scale} if preprocessing.mode == CROP else {"height": scale, "width": scale}
        settings |= {"image_processor_type": "BitImageProcessor", "size": size, "crop_size": result}
        settings["do_center_crop"] = True
    return settings | own.beyond(of_processor(settings, "")[0], preprocessing)


def _kind_of(model_type: str) -> str:
    name = model_type.removesuffix("_vision_model")
    fits = (kind for kind in DEFAULTS if kind.lower() == name.replace("_", "") or name in MODEL_TYPES.get(kind, ()))
    return next(fits, "")


def _steps(kind: str, settings: Mapping[str, Any]) -> tuple[str, int, int]:
    """Return the mode of the resize, the edge that it gives, and the side of the result."""
    size = settings["size"]
    if isinstance(size, int) and not settings["default_to_square"]:
        size = {"shortest_edge": size}
    by_edge = isinstance(size, dict) and {name for name, value in size.items() if value} == {"shortest_edge"}
    mode, scale = (CROP, size["shortest_edge"]) if by_edge else (SQUASH, _side(size))
    side = None if by_edge else scale
    if kind == "ConvNext":
        side = scale
        mode, scale = (CROP, int(scale / settings["crop_pct"])) if scale < CONVNEXT_SQUASHES else (SQUASH, scale)
    elif kind == "PoolFormer":
        mode, scale, side = CROP, int(scale / settings["crop_pct"]), None
    elif kind == "Levit" and by_edge:
        scale = int(256 / 224 * scale)
    if settings["do_center_crop"]:
        side = _side(settings["crop_size"])
    if side is None:
        raise ValueError("the result has the shape of the image")
    return mode, scale, side


def _side(size: Any) -> int:
    """Return the side of a square size, in any of its forms."""
    edges = (size["height"], size["width"]) if isinstance(size, dict) else size
    (side,) = {edges} if isinstance(edges, int) else set(edges)
    return side
