"""`model.safetensors`: all that prediction needs of a finished run."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec
import torch
from mmengine import Config, ConfigDict
from mmengine.device import get_device
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ge2ae.config.loading import as_literal, from_literal
from ge2ae.data.grouping.seen import SeenImages
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.file import checksum, describe, from_description
from ge2ae.encoders.keys import pop_prefix
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.encoders.stored import PROJECTION_PREFIX, StoredEncoder, check_tensors
from ge2ae.engine.inputs import OpenInputs
from ge2ae.evaluation.heads import FittedHead
from ge2ae.models.architecture import is_pickle
from ge2ae.records.result import MODEL_NAME, PICKLE_NAME
from ge2ae.runs.folder import folder_of_run
from ge2ae.runs.plan import Plan
from ge2ae.runs.seen_images import images_of_run, numbered_mask_classes
from ge2ae.tasks import find_task
from ge2ae.utils.errors import CheckpointError, ConfigError
from ge2ae.utils.logging import warn, warn_on_error
from ge2ae.utils.storage import check_format_version, write_bytes
from ge2ae.utils.torch_files import write_safetensors

FORMAT_VERSION = 1
METADATA_KEY = "ge2ae_model"
FITTED_PREFIX = "fitted."
SEEN_PREFIX = "seen."
ENCODER_PREFIX = "backbone.encoder."


@dataclass(frozen=True)
class ModelMetadata:
    """The JSON in a model file's header.

    Attributes:
        config: The resolved config, as a Python literal.
        classes: The names of the classes.
        image_size: The side of the input, in pixels.
        encoder: The encoder's description, as an encoder file has it.
        function: What follows `py:`, for a user's own module.
        checksum: The checksum of the tensors.
        is_whole: Whether the tensors hold all that the fit has learnt, as far as can be told.
        mask_classes: Each value of the run's masks with its class, if those held numbers.
        has_gallery: Whether it searched a split of its own for each scored image's matches.
    """

    config: str
    classes: list[str]
    image_size: int
    encoder: str | None
    function: str | None
    checksum: str
    is_whole: bool = True
    mask_classes: list[tuple[int, int]] = field(default_factory=list)
    has_gallery: bool = False


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    """The contents of a model file. `tensors` is the state dict, and `fitted` has those of each probe's head.

    `seen` describes the training images, and is `None` in the file of an earlier release.
    """

    config: Config
    classes: list[str]
    image_size: int
    encoder: StoredEncoder | None
    tensors: dict[str, Tensor]
    fitted: dict[str, Tensor]
    is_whole: bool
    seen: SeenImages | None = None
    mask_classes: dict[int, int] = field(default_factory=dict)
    has_gallery: bool = False


def unstored_state(model: BaseModel) -> dict[str, object]:
    """Describe what a model file would not keep of a plug-in's heads. A fit that changes this is not wholly stored."""
    of_any_head = {*vars(FittedHead()), *FittedHead.__annotations__}
    state: dict[str, object] = {}
    for path, head in model.named_modules():
        if isinstance(head, FittedHead) and not type(head).__module__.startswith("ge2ae."):
            own = {name: value for name, value in vars(head).items() if name not in of_any_head}
            plain = {name: repr(value) for name, value in own.items() if not isinstance(value, Tensor | None)}
            state[path] = (plain, list(head.state_dict()))
    return state


def fitted_tensors(model: BaseModel) -> dict[str, Tensor]:
    """Return what the heads of a probe have fitted, under the path of each head."""
    heads = ((path, head) for path, head in model.named_modules() if isinstance(head, FittedHead))
    return {f"{path}.{name}": getattr(head, name) for path, head in heads for name in head.fitted}


def write_model(model: BaseModel, plan: Plan, folder: Path, is_whole: bool = True) -> None:
    """Write the model file into a run's folder, unless the config holds a Python object."""
    try:
        config = as_literal(plan.config)
    except ConfigError as error:
        warn(f"Warning: {MODEL_NAME} is left out, so predictions need config.py and a checkpoint. {error}")
        return
    tensors = dict(model.state_dict())
    tensors |= {FITTED_PREFIX + name: tensor for name, tensor in fitted_tensors(model).items()}
    with warn_on_error("the description of the training images"):
        arrays = vars(_seen_by(plan))
        tensors |= {SEEN_PREFIX + name: torch.from_numpy(array) for name, array in arrays.items() if array.size}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}

    encoder = function = None
    backbone = getattr(model, "backbone", None)
    if isinstance(backbone, Ge2AEBackbone) and plan.encoder:
        origin = plan.encoder.provenance if backbone.frozen else plan.provenance
        stored = StoredEncoder.of(backbone.encoder, origin).at_layer(backbone.layer)
        if backbone.frozen:
            stored = replace(stored, preprocessing=plan.encoder.preprocessing, projection=plan.encoder.projection)
            tensors |= {ENCODER_PREFIX + name: tensor for name, tensor in stored.projection_tensors().items()}
        encoder = describe(stored)
        function = backbone.encoder.architecture.user_function
    if function and is_pickle(function):
        write_bytes(folder / PICKLE_NAME, Path(function).read_bytes())

    description = ModelMetadata(
        config=config,
        classes=list(plan.dataset.classes),
        image_size=plan.image_size,
        encoder=encoder,
        function=function,
        checksum=checksum(tensors),
        is_whole=is_whole,
        mask_classes=sorted(numbered_mask_classes(plan.dataset).items()),
        has_gallery=plan.dataset.has_gallery,
    )
    metadata = {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(description)})}
    write_safetensors(folder / MODEL_NAME, tensors, metadata)


def _seen_by(plan: Plan) -> SeenImages:
    """Describe a run's training images, with those of the run that has fine-tuned its encoder."""
    seen = images_of_run(plan.config, plan.dataset)
    folder = folder_of_run(plan.config.encoder)
    earlier, _ = read_seen(folder) if folder and (folder / ENCODER_NAME).is_file() else (None, {})
    return seen.joined(earlier) if earlier else seen


def read_seen(folder: Path) -> tuple[SeenImages | None, dict[int, int]]:
    """Read only `seen` and `mask_classes` of the model file in a run's folder, if there is such a file."""
    path = folder / MODEL_NAME
    with suppress(SafetensorError, OSError, ValueError, KeyError, TypeError), safe_open(path, "pt") as file:
        stored = msgspec.json.decode((file.metadata() or {})[METADATA_KEY], type=ModelMetadata)
        names = [name for name in file.keys() if name.startswith(SEEN_PREFIX)]  # noqa: SIM118
        return _pop_seen({name: file.get_tensor(name) for name in names}), dict(stored.mask_classes)
    return None, {}


def _pop_seen(tensors: dict[str, Tensor]) -> SeenImages | None:
    arrays = {name: tensor.numpy() for name, tensor in pop_prefix(tensors, SEEN_PREFIX).items()}
    return SeenImages(**arrays) if arrays else None


def read_model(folder: Path) -> StoredModel:
    """Read and verify the model file in a run's folder."""
    path = folder / MODEL_NAME
    try:
        with safe_open(path, framework="pt") as file:
            content = json.loads((file.metadata() or {})[METADATA_KEY])
            check_format_version(path, content["format_version"], FORMAT_VERSION)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        stored = msgspec.convert(content, ModelMetadata)
        if stored.checksum != checksum(tensors):
            raise ValueError("its tensors have changed since it was written")
        config = from_literal(stored.config)
        seen = _pop_seen(tensors)
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, SyntaxError) as error:
        raise CheckpointError(f"{path} is damaged or is no run's model ({error!r}). Copy it again.") from error

    encoder = None
    if stored.encoder:
        function = str(folder.absolute() / PICKLE_NAME) if is_pickle(stored.function or "") else stored.function
        encoder = from_description(stored.encoder, pop_prefix(dict(tensors), ENCODER_PREFIX), path, function)
        pop_prefix(tensors, ENCODER_PREFIX + PROJECTION_PREFIX)  # It is no part of the model's state.
    # A head computes with these very tensors, and a product's last bit depends on their alignment in the mapped file.
    fitted = {name: tensor.clone() for name, tensor in pop_prefix(tensors, FITTED_PREFIX).items()}
    return StoredModel(
        config=config,
        classes=stored.classes,
        image_size=stored.image_size,
        encoder=encoder,
        tensors=tensors,
        fitted=fitted,
        is_whole=stored.is_whole,
        seen=seen,
        mask_classes=dict(stored.mask_classes),
        has_gallery=stored.has_gallery,
    )


def load_weights(model: BaseModel, stored: StoredModel, folder: Path) -> None:
    """Put the tensors of the model file in `folder` into a model, and move it to the device."""
    check_tensors(model, stored.tensors, folder / MODEL_NAME)
    model.load_state_dict(stored.tensors)
    for path, head in model.named_modules():
        if isinstance(head, FittedHead):
            head.restore(pop_prefix(dict(stored.fitted), f"{path}."))
    model.to(get_device())


def build_model(config: Config, inputs: OpenInputs) -> BaseModel:
    """Build a run's model in eval mode, without its trained weights."""
    find_task(config.task)  # Its plug-in may register the model.
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = MODELS.build(ConfigDict(inputs.bound(config.model)))
        return revert_sync_batchnorm(model).eval()
