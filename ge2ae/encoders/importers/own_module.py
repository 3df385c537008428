"""`py:MODULE:FUNCTION`: a user's own module, which trial passes describe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import cloudpickle
import torch
from timm.data import resolve_data_config
from torch import Tensor, nn

from ge2ae.encoders.importers.assembly import guessing
from ge2ae.encoders.importers.module_checks import check_depends_on_image_alone, trial_images
from ge2ae.encoders.importers.module_code import UNCOMPILED, fingerprint_module
from ge2ae.encoders.importers.module_trace import Trace, find_classifier
from ge2ae.encoders.preprocessing import Preprocessing, of_timm
from ge2ae.encoders.spec import PY, EncoderOptions, EncoderSpec
from ge2ae.encoders.stored import Provenance, StoredEncoder
from ge2ae.models.architecture import DEFAULT_SIZE, Grid, ModuleArchitecture, Normalization, as_grid, evaluated_size
from ge2ae.models.encoder import Encoder
from ge2ae.models.own_module import build_module, outputs_of, running_user_code, unpickle
from ge2ae.models.vit import ViT
from ge2ae.utils.errors import CheckpointError, ConfigError, UserError
from ge2ae.utils.logging import warn
from ge2ae.utils.storage import fingerprint, write_bytes

WANTED = "a vector (B, C), a map (B, C, H, W), or a list of maps"
#: The digits that count of a number which a module computes outside PyTorch. Later ones differ by machine.
DIGITS = 3


def read(function: str, options: EncoderOptions) -> StoredEncoder:
    """Import the module that `py:function` builds, and refuse one whose score would mislead."""
    encoder, module = _read(function, options, f"{PY}{function}")
    if any(isinstance(each, ViT) and each.architecture.aliases_positions for each in module.modules()):
        warn(
            f"py:{function} holds a ViT that resamples its positions without antialiasing, unlike a run of "
            "its source. To compare the two, load it with antialias=True."
        )
    return encoder


def _read(function: str, options: EncoderOptions, name: str) -> tuple[StoredEncoder, nn.Module]:
    """Build, describe and check a module, which messages call `name`."""
    module = build_module(function)
    if any(map(nn.parameter.is_lazy, module.state_dict().values())):
        raise ConfigError(f"{name} has lazy layers without weights. Call it once on a batch of images first.")
    code = fingerprint_module(module, function)
    stated_size, normalization = _stated_input(module)
    tensors = {f"model.{key}": tensor for key, tensor in module.state_dict().items()}
    if not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
        raise ConfigError(f"The state dict of {name} holds more than tensors, as a quantised model's does.")
    tensors = {key: tensor.clone() for key, tensor in tensors.items()}  # The function may hand out one module.
    usual_size = as_grid(options.size or evaluated_size(min(stated_size or [DEFAULT_SIZE])))
    try:
        architecture, classifier = _measure(module, function, usual_size, name)
    except UserError:
        if options.size or not stated_size:
            raise
        architecture, classifier = _measure(module, function, stated_size, name)

    images = trial_images(architecture.image_size)
    with _trying(name, architecture.image_size):
        check_depends_on_image_alone(module, images, name)
    if classifier and not options.allow_classifier:
        raise ConfigError(
            f"{name} ends in {classifier}, whose output of width {architecture.width:,} looks like scores of classes. "
            "Put nn.Identity() in its place, and drop any softmax. If you mean to score these outputs, "
            "add --encoder-option allow_classifier=true."
        )
    architecture = replace(architecture, code=code)
    encoder = StoredEncoder(architecture, normalization or Normalization(), tensors, Provenance("py"))
    encoder = replace(encoder, preprocessing=_stated_preprocessing(module))
    unstated_size = {} if stated_size else {"size": str(DEFAULT_SIZE)}
    unstated = () if normalization else ("mean", "std")
    return guessing(encoder, *unstated, **unstated_size), module


def hash_of_pickle(pickled: Path, options: Mapping[str, object], name: str) -> str:
    """Check a pickled module, which messages call `name`, and return its content hash."""
    spec = EncoderSpec.parse(f"{PY}{pickled}", options)
    encoder, _ = _read(str(pickled), spec.options, name)
    return encoder.content_hash


def write_pickle(module: nn.Module, path: Path) -> None:
    """Pickle a CPU copy of a module for other processes, with the code of classes that a notebook or script defines."""
    try:
        content = cloudpickle.dumps(unpickle(cloudpickle.dumps(module)).cpu())
    except Exception as error:  # Pickling fails with errors of many kinds.
        raise ConfigError(
            f"This {type(module).__name__} cannot be pickled for the process that runs it ({error!r}). "
            "Give it as py:MODULE:FUNCTION."
        ) from error
    write_bytes(path, content)


def with_present_code(stored: ModuleArchitecture, source: object) -> ModuleArchitecture:
    """Describe the module of a file as its code is now, and refuse code that no longer computes what it did."""
    function = stored.function
    module = build_module(function)
    code = fingerprint_module(module, function)
    present, _ = _measure(module, function, stored.image_size, stored.display_name)
    is_edited = stored.code not in (None, code)
    if is_edited and present.responses != stored.responses:
        raise CheckpointError(
            f"py:{function} has been edited since {source} was written, and computes otherwise than what these "
            "weights were fitted to. Put the earlier code back."
        )
    if stored.code is None and present.operations != stored.operations:
        warn(f"Warning: py:{function} computes otherwise than when {source} was written. Its code or PyTorch changed.")
    return replace(stored, operations=present.operations, responses=present.responses, code=code)


def _stated_input(module: nn.Module) -> tuple[Grid | None, Normalization | None]:
    """Return the input size and normalisation that a module states, as our encoders and timm's do."""
    if isinstance(module, Encoder):
        return module.architecture.image_size, module.normalization
    stated = getattr(module, "pretrained_cfg", None) or {}
    if stated.keys() >= {"input_size", "mean", "std"}:
        return as_grid(stated["input_size"][1:]), Normalization(tuple(stated["mean"]), tuple(stated["std"]))
    return None, None


def _stated_preprocessing(module: nn.Module) -> Preprocessing | None:
    stated = getattr(module, "pretrained_cfg", None) or {}
    return of_timm(resolve_data_config(pretrained_cfg=stated)) if "crop_pct" in stated else None


@contextmanager
def _trying(name: str, size: Grid) -> Iterator[None]:
    """Run trial passes of a module, and refuse it if one fails."""
    try:
        with running_user_code(), torch.no_grad():
            yield
    except UserError:
        raise
    except Exception as error:  # It is the user's code, and may raise anything.
        raise ConfigError(
            f"{name} fails on images of {size[0]}×{size[1]}: {error!r}. "
            "For another input size, add --encoder-option size=N."
        ) from error


def _measure(module: nn.Module, function: str, size: Grid, name: str) -> tuple[ModuleArchitecture, str | None]:
    """Describe a module by trial passes on images of `size`, and name its last layer if that is like a classifier."""
    # Plain attributes, such as the rates of dropout, may act only in training and so leave no trace.
    settings = [
        sorted((key, value) for key, value in vars(each).items() if type(value) in (int, float, bool))
        for each in module.modules()
        if UNCOMPILED not in vars(each)
    ]
    with _trying(name, size):
        blank = torch.zeros(2, 3, *size)
        module(blank)  # Some fill a cache in their first pass.
        with Trace(blank, module) as trace:
            outputs = outputs_of(module(blank))
        maps = _checked_maps(outputs, size, name)
        responses = _responses(module, trial_images(size))
    width = outputs[-1].shape[1]
    architecture = ModuleArchitecture(
        function,
        size,
        width=width,
        map_strides=tuple(round(size[1] / each.shape[3]) for each in maps),
        map_widths=tuple(each.shape[1] for each in maps),
        operations=fingerprint([trace.steps, trace.names(outputs), repr(settings)]),
        merges_weights=_merges_weights(module),
        responses=responses,
    )
    last_step = trace.origins.get(id(outputs[0])) if len(outputs) == 1 else None
    return architecture, find_classifier(last_step, width) if last_step else None


def _responses(module: nn.Module, images: Tensor) -> str:
    """Fingerprint the operations on each of some images, with the numbers that come back from outside PyTorch."""
    steps = []
    for pair in images.split(2):  # A trace holds every tensor of its pass.
        with Trace(pair, module, DIGITS) as trace:
            outputs = outputs_of(module(pair))
        steps += [trace.steps, trace.names(outputs)]
    return fingerprint(steps)


def _merges_weights(module: nn.Module) -> bool:
    in_eval_mode = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    module.train()
    changed = any(not torch.equal(tensor, in_eval_mode[name]) for name, tensor in module.state_dict().items())
    module.eval()
    return changed


def _checked_maps(outputs: Sequence[Tensor], size: Grid, name: str) -> Sequence[Tensor]:
    """Return the feature maps among a module's outputs, which are none if it gives a vector.

    Tokens, and maps with their channels last, are refused, since they would be pooled over the wrong axis.
    """
    shapes = [list(each.shape) if isinstance(each, Tensor) else [] for each in outputs]
    if len(shapes) == 1 and len(shapes[0]) == 2 and shapes[0][0] == 2:
        return []
    for shape in shapes or [[]]:
        if len(shape) != 4 or shape[0] != 2 or abs(shape[2] - shape[3] * size[0] / size[1]) >= 1:
            found = ", ".join(str(shape or type(each).__name__) for shape, each in zip(shapes, outputs, strict=True))
            raise ConfigError(f"For 2 images, {name} gives {found or 'nothing'}. Wrap it so that it gives {WANTED}.")
    return [] if shapes[-1][2:] == [1, 1] and len(shapes) == 1 else outputs
