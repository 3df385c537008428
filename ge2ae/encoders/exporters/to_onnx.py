"""An ONNX graph from normalised `images` of one size to an encoder's `features` and `embedding`, or a head's output."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from keyword import iskeyword
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ge2ae.encoders.keys import pop_prefix
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.stored import CLASSIFIER, StoredEncoder
from ge2ae.models.architecture import Grid, Normalization, native_grid
from ge2ae.models.encoder import Encoder
from ge2ae.models.readouts import Embedding
from ge2ae.utils.errors import ConfigError, UserError

if TYPE_CHECKING:
    from onnx_ir import Model

PACKAGES = ("onnx", "onnxscript", "onnxruntime")
#: The most characters of a failed trace's message that are shown.
MAX_CAUSE = 200


class _BothOutputs(nn.Module):
    def __init__(self, encoder: Encoder, readout: Embedding) -> None:
        super().__init__()
        self.readout = readout
        self.encoder = encoder

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder.forward_features(images)
        return features, self.readout.project(self.encoder.embedding(features))


class _EmbeddingAlone(nn.Module):
    def __init__(self, encoder: Encoder, readout: Embedding) -> None:
        super().__init__()
        self.both = _BothOutputs(encoder, readout)

    def forward(self, images: Tensor) -> Tensor:
        return self.both(images)[1]


def write(encoder: StoredEncoder, path: Path, resizing: Preprocessing | None = None) -> str:
    """Write a graph that gives the encoder's `features` and `embedding`, after the projection if it has one."""
    graph = _BothOutputs(encoder.build(), Embedding(projection=encoder.projection))
    facts = resizing_facts(resizing or encoder.own_preprocessing)
    size = native_grid(encoder.architecture)
    return write_graph(graph, ["features", "embedding"], size, encoder.normalization, facts, path)


def write_classifier(encoder: StoredEncoder, path: Path) -> str:
    """Write a graph that gives the `scores` of the classes, after a softmax."""
    facts = {"classes": encoder.parts[CLASSIFIER].settings["classes"], **resizing_facts(encoder.own_preprocessing)}
    size = native_grid(encoder.architecture)
    return write_graph(classifier_module(encoder), ["scores"], size, encoder.normalization, facts, path)


def embedding_module(encoder: StoredEncoder) -> nn.Module:
    """Return the module from normalised images to the encoder's embeddings, after the projection if it has one."""
    return _EmbeddingAlone(encoder.build(), Embedding(projection=encoder.projection)).eval()


def classifier_module(encoder: StoredEncoder) -> nn.Module:
    """Return the module from normalised images to the probabilities that the encoder's own classifier gives."""
    classifier = encoder.parts[CLASSIFIER]
    head = nn.Linear(encoder.architecture.width, len(classifier.settings["classes"]))
    head.load_state_dict(pop_prefix(dict(classifier.tensors), "head."))
    return nn.Sequential(encoder.build(), head, nn.Softmax(1)).eval()


def resizing_facts(preprocessing: Preprocessing) -> dict[str, object]:
    """Return the metadata that says how the graph's images are to be resized and cropped."""
    return {
        "crop_ratio": preprocessing.crop_ratio,
        "resize": preprocessing.mode,
        "interpolation": preprocessing.interpolation,
    }


def write_graph(
    module: nn.Module,
    outputs: Sequence[str],
    size: Grid,
    normalization: Normalization,
    facts: Mapping[str, object],
    path: Path,
) -> str:
    """Write a module as an ONNX graph that takes batches of any length.

    Args:
        module: The model, which takes normalised images.
        outputs: The names of its outputs.
        size: The height and width of its images.
        normalization: The mean and std, which go into the graph's metadata.
        facts: Further metadata. Each value is stored as JSON.
        path: The file to write.
    """
    example = torch.zeros(2, 3, *size)  # A batch of one would become a constant.
    model = trace(
        module, (example,), input_names=["images"], output_names=list(outputs), dynamic_shapes=({0: "batch"},)
    )
    return save(model, {"mean": normalization.mean, "std": normalization.std, **facts}, path)


def check_is_installed() -> None:
    """Refuse to go on without the packages of the `onnx` extra."""
    if not all(map(find_spec, PACKAGES)):
        raise UserError(f"Exporting to ONNX needs more packages: pip install {' '.join(PACKAGES)}")


def trace(module: nn.Module, examples: tuple[Tensor, ...], **options: Any) -> "Model":
    """Trace a module on examples of its inputs. The options are those of `torch.onnx.export`."""
    from onnx_ir.passes.common import NameFixPass

    try:
        with _without_keywords(module):
            program = torch.onnx.export(module.eval(), examples, verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:  # As with transformers' Swin.
        cause = shorten(str(error.__cause__ or error).partition("\n")[0], MAX_CAUSE)
        raise ConfigError(f"PyTorch cannot export this model to ONNX ({cause}). Choose another --format.") from error
    assert program is not None
    NameFixPass()(program.model)  # The result of an `nn.Embedding`, as in CLIP, has the name of our output.
    return program.model


@contextmanager
def _without_keywords(module: nn.Module) -> Iterator[None]:
    """Rename for the block each part whose name is a keyword, as the bias `global` is. A trace spells it as code."""
    children = {parent: parent._modules for parent in module.modules() if any(map(iskeyword, parent._modules))}
    for parent, own in children.items():
        parent._modules = {f"{name}_" if iskeyword(name) else name: child for name, child in own.items()}
    try:
        yield
    finally:
        for parent, own in children.items():
            parent._modules = own


def save(model: "Model", facts: Mapping[str, object], path: Path) -> str:
    """Write a graph, with each of `facts` as JSON in its metadata. Weights of over 2 GB get a file of their own."""
    model.metadata_props.update({key: json.dumps(value) for key, value in facts.items()})
    torch.onnx.ONNXProgram(model, None).save(path)
    return "onnxruntime.InferenceSession(PATH)"
