"""An ONNX graph from normalised `images` of one size to an encoder's `features` and `embedding`, or a head's output."""

import json
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from ge2ae.encoders.keys import pop_prefix
from ge2ae.encoders.preprocessing import Preprocessing
from ge2ae.encoders.stored import CLASSIFIER, StoredEncoder
from ge2ae.models.architecture import Grid, Normalization
from ge2ae.models.encoder import Encoder
from ge2ae.models.readouts import Embedding
from ge2ae.utils.errors import ConfigError, UserError


class _BothOutputs(nn.Module):
    def __init__(self, encoder: Encoder, readout: Embedding) -> None:
        super().__init__()
        self.readout = readout
        self.encoder = encoder

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder.forward_features(images)
        return features, self.readout.project(self.encoder.embedding(features))


def write(encoder: StoredEncoder, path: Path) -> str:
    """Write a graph that gives the encoder's `features` and `embedding`, after the projection if it has one."""
    graph = _BothOutputs(encoder.build(), Embedding(projection=encoder.projection))
    outputs = ["features", "embedding"]
    return write_graph(graph, outputs, encoder.architecture.image_size, encoder.normalization, {}, path)


def write_classifier(encoder: StoredEncoder, path: Path) -> str:
    """Write a graph that gives the `scores` of the classes, after a softmax."""
    classifier = encoder.parts[CLASSIFIER]
    head = nn.Linear(encoder.architecture.width, len(classifier.settings["classes"]))
    head.load_state_dict(pop_prefix(dict(classifier.tensors), "head."))
    graph = nn.Sequential(encoder.build(), head, nn.Softmax(1))
    facts = {"classes": classifier.settings["classes"], **resizing_facts(encoder.own_preprocessing)}
    return write_graph(graph, ["scores"], encoder.architecture.image_size, encoder.normalization, facts, path)


def resizing_facts(preprocessing: Preprocessing) -> dict[str, object]:
    """Return the metadata that says how a classifier's images are resized and cropped."""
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
    if find_spec("onnxscript") is None:
        raise UserError("Exporting to ONNX needs two more packages: pip install onnx onnxscript")
    try:
        program = torch.onnx.export(
            module.eval(),
            (torch.zeros(2, 3, *size),),  # A batch of one would become a constant.
            input_names=["images"],
            output_names=list(outputs),
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:  # As with transformers' Swin.
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise ConfigError(f"PyTorch cannot export this model to ONNX ({cause}). Choose another --format.") from error
    assert program is not None
    from onnx_ir.passes.common import NameFixPass  # onnxscript brings it.

    NameFixPass()(program.model)  # The result of an `nn.Embedding`, as in CLIP, has the name of our output.
    metadata = {"mean": normalization.mean, "std": normalization.std, **facts}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    program.save(path)
    return "onnxruntime.InferenceSession(PATH)"
